"""Every function class and operator, each with a float64 oracle that shares no code with radjax.

To put a new class under the contracts in tests/contracts/test_classes.py, add it to `CASES`.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

import radjax as rj
from tests.support import local_oracles, oracles
from tests.support.kernel_families import build_box_grams, compute_log_rbf, compute_roots
from tests.support.learners import fit_best_stump
from tests.support.random_classes import combine_columns, compute_signs, compute_zero_one_loss

# From a float64 sample and (draws, n) multipliers to sup_f sum_i s_i f(x_i) for each draw.
type Oracle = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Case(NamedTuple):
    """A class and its oracle.

    Attributes:
        create_class: From a float64 sample and a radius to the class. The oracle is for radius 1.
        oracle: For a searched class, it needs a sample with two features of ordinary magnitude.
        public_names: The names in `radjax` of which this is the main case.
        has_radius: Whether the radius is used. If so, radius 0 leaves only the zero function.
        is_exact: The expected `Estimate.exact` on a small sample.
        has_upper_bound: Whether `rj.upper_bound` is finite.
        has_fixed_exactness: Whether `Estimate.exact` is the same on every sample.
        subset_oracle: Only for a searched class: the suprema over a few members, on any sample.
        search_rtol: How far the mean supremum may be below the oracle's.
        oracle_rtol: How far the oracle may be below the supremum, because it uses a grid.
        max_input: Samples with larger entries overflow float32, and must be rejected.
    """

    create_class: Callable[[np.ndarray, float], rj.FunctionClass]
    oracle: Oracle
    public_names: tuple[str, ...] = ()
    has_radius: bool = False
    is_exact: bool = True
    has_upper_bound: bool = True
    has_fixed_exactness: bool = True
    subset_oracle: Oracle | None = None
    search_rtol: float = 0.0
    oracle_rtol: float = 0.0
    max_input: float = np.inf

    @property
    def is_searched(self):
        return self.subset_oracle is not None


def compute_suprema(oracle, x, multipliers, convention="bartlett"):
    """Return the oracle's suprema in the units of `convention`."""
    x = np.asarray(x, np.float64)
    multipliers = np.asarray(multipliers, np.float64)
    sums = oracle(x, multipliers)
    if convention != "mohri":
        sums = np.maximum(sums, oracle(x, -multipliers))
    return sums * (2 if convention == "bartlett" else 1) / len(x)


def create_table_oracle(build_table):
    return lambda x, multipliers: (multipliers @ build_table(x)).max(1)


def create_linear_oracle(**options):
    return lambda x, multipliers: (
        len(x) / 2 * oracles.compute_linear_suprema(x, multipliers, **options)
    )


def create_kernel_oracle(compute_gram):
    return lambda x, multipliers: (
        len(x) / 2 * oracles.compute_kernel_suprema(compute_gram(x), multipliers)
    )


def combine_oracles(function, first, second):
    return lambda x, multipliers: function(first(x, multipliers), second(x, multipliers))


def create_linear_case(*public_names, radius=1.0, norm=2, bias=0.0):
    return Case(
        lambda x, scale: rj.Linear(scale * radius, norm, scale * bias),
        create_linear_oracle(radius=radius, norm=norm, bias=bias),
        public_names,
        has_radius=True,
    )


def create_kernel_case(create_kernel, compute_gram, *public_names, **options):
    return Case(
        lambda x, radius: rj.Kernel(create_kernel(x), radius),
        create_kernel_oracle(compute_gram),
        public_names,
        has_radius=True,
        **options,
    )


def create_local_oracle(build_features):
    return lambda x, multipliers: local_oracles.solve_ball(build_features(x), multipliers, 0.1)


def get_largest_magnitude(x):
    return float(np.abs(x).max()) or 1.0


def create_matern_case(nu, *public_names):
    return create_kernel_case(
        lambda x: rj.Matern(1.0, nu), lambda x: oracles.compute_matern_gram(x, 1, nu), *public_names
    )


def create_gamma_interval_case(low, high, gamma_count, **options):
    def compute_sums(x, multipliers):
        arguments = oracles.compute_rbf_gram, x, multipliers, low, high, gamma_count
        return len(x) / 2 * oracles.compute_gamma_interval_suprema(*arguments)

    return Case(
        lambda x, radius: rj.Kernel(rj.RBF((low, high)), radius),
        compute_sums,
        has_radius=True,
        is_exact=False,
        **options,
    )


def create_family_case(create_kernel, build_grams, *public_names):
    """The family must include the RBF kernel with gamma 1."""
    return Case(
        lambda x, radius: rj.Kernel(create_kernel(), radius),
        lambda x, multipliers: compute_roots(build_grams(x), multipliers),
        public_names,
        has_radius=True,
        is_exact=False,
        subset_oracle=RBF_BALL,
        search_rtol=1e-3,
        oracle_rtol=1e-3,
    )


def create_network_case(create_class, activation, build_table, *public_names, oracle_rtol=0.01):
    """`build_table` lists outputs up to their sign. The subset holds the units on the axes."""

    def build_axis_table(x):
        return oracles.ACTIVATIONS[activation](append_negatives(x))

    return Case(
        create_class,
        create_table_oracle(lambda x: append_negatives(build_table(x))),
        public_names,
        has_radius=True,
        is_exact=False,
        subset_oracle=create_table_oracle(lambda x: append_negatives(build_axis_table(x))),
        search_rtol=0.01,
        oracle_rtol=oracle_rtol,
    )


def append_negatives(table):
    return np.hstack([table, -table])


def create_labels(x):
    return np.where(np.arange(len(x)) % 3, 1.0, -1.0)


def create_feature_gammas(x):
    return 1 / np.arange(1.0, x.shape[1] + 1)


def build_tanh_table(x):
    return oracles.build_unit_table(x, 1.0, "tanh")


def build_biased_relu_table(x):
    """Hidden units with biases up to 0.5, of either sign, plus an output bias of 0.5."""
    return append_negatives(oracles.build_unit_table(x, 1.0, "relu", 0.5, steps=41)) + 0.5


def build_relu_table(x, direction_count=721):
    return np.maximum(x @ oracles.build_circle_grid(direction_count), 0)


def build_deep_relu_table(x):
    """The extreme points of `MLP((2, 2))`: relu(a u + b v) for first units u, v, |a| + |b| = 1."""
    units = build_relu_table(x, 61)
    # By symmetry, a >= 0, and b <= 1/2 suffices where b is positive.
    inputs = [
        (1 - abs(b)) * units[:, :, None] + b * units[:, None] for b in np.linspace(-1, 0.5, 19)
    ]
    return np.maximum(np.hstack(inputs), 0).reshape(len(x), -1)


def build_halfplane_table(x):
    """Every labeling by a line, for rows in general position."""
    projections = x @ oracles.build_circle_grid(721)
    return append_negatives(np.hstack([compute_signs(projections - row) for row in projections]))


def compute_pairwise_rbf(left, right):
    return jnp.exp(-jnp.square(left - right).sum())


def apply_first_weight(weights, row):
    return weights[0] * row[0]


@functools.cache
def create_affine_model(feature_count):
    with jax.ensure_compile_time_eval():
        return eqx.nn.Linear(feature_count, "scalar", dtype=jnp.float32, key=jax.random.key(0))


class FeatureMixtures(rj.FunctionClass):
    """A user's class: the convex combinations of the features."""

    exact = True

    def signed_suprema(self, x, multipliers):
        return jnp.matmul(multipliers, x, precision="highest").max(1)

    def profile(self, x, question, parts):
        return rj.Profile(envelope=jnp.abs(x).max(1).sum())


COLUMNS = create_table_oracle(lambda x: x)
STUMPS = create_table_oracle(oracles.build_stump_table)
L2_BALL = create_linear_oracle()
RBF_BALL = create_kernel_oracle(lambda x: oracles.compute_rbf_gram(x, 1))
FIRST_FEATURE = create_table_oracle(lambda x: append_negatives(x[:, :1]))
CONSTANTS = create_table_oracle(lambda x: append_negatives(np.ones((len(x), 1))))

CASES = {
    "finite": Case(lambda x, _: rj.Finite(), COLUMNS, ("Finite",)),
    "finite with values": Case(lambda x, _: rj.Finite(abs(x)), create_table_oracle(abs)),
    "l2": create_linear_case("Linear"),
    "l1": create_linear_case(radius=2.0, norm=1),
    "l1 with bias": create_linear_case(norm=1, bias=0.5),
    "l3": create_linear_case(norm=3),
    "linf with bias": create_linear_case(norm=np.inf, bias=0.5),
    "stumps": Case(lambda x, _: rj.Stumps(), STUMPS, ("Stumps",)),
    "trees of depth 1": Case(lambda x, _: rj.Trees(1), STUMPS, ("Trees",)),
    "trees of depth 2": Case(
        lambda x, _: rj.Trees(2),
        functools.partial(oracles.compute_tree_sums, depth=2),
        has_fixed_exactness=False,
    ),
    "trees of depth 3": Case(
        lambda x, _: rj.Trees(3),
        functools.partial(oracles.compute_tree_sums, depth=3),
        is_exact=False,
        subset_oracle=STUMPS,
        search_rtol=0.03,
    ),
    # Gamma depends on the radius so that it is traced with it.
    "rbf": Case(
        lambda x, radius: rj.Kernel(rj.RBF((1 + radius) / 2), radius),
        RBF_BALL,
        ("Kernel", "RBF"),
        has_radius=True,
    ),
    "rbf with feature gammas": create_kernel_case(
        lambda x: rj.RBF(create_feature_gammas(x)),
        lambda x: oracles.compute_rbf_gram(x * np.sqrt(create_feature_gammas(x)), 1),
    ),
    "laplacian": create_kernel_case(
        lambda x: rj.Laplacian(1.0), lambda x: oracles.compute_laplacian_gram(x, 1), "Laplacian"
    ),
    "matern 1/2": create_matern_case(0.5),
    "matern 3/2": create_matern_case(1.5, "Matern"),
    "matern 5/2": create_matern_case(2.5),
    "affine kernel": create_kernel_case(lambda x: rj.Polynomial(1), lambda x: x @ x.T + 1),
    "quadratic kernel": create_kernel_case(
        lambda x: rj.Polynomial(2), lambda x: (x @ x.T + 1) ** 2, "Polynomial", max_input=1e15
    ),
    "precomputed": create_kernel_case(
        lambda x: rj.Precomputed(oracles.compute_rbf_gram(x, 1)),
        lambda x: oracles.compute_rbf_gram(x, 1),
        "Precomputed",
    ),
    "kernel function": create_kernel_case(
        lambda x: compute_pairwise_rbf, lambda x: oracles.compute_rbf_gram(x, 1)
    ),
    "kernel list": Case(
        lambda x, radius: rj.Kernel([rj.RBF(1.0), rj.RBF(0.1)], radius),
        combine_oracles(
            np.maximum, RBF_BALL, create_kernel_oracle(lambda x: oracles.compute_rbf_gram(x, 0.1))
        ),
        has_radius=True,
    ),
    "narrow gamma interval": create_gamma_interval_case(1.0, 1.00001, 2),
    "gamma interval": create_gamma_interval_case(0.1, 1.0, 400, search_rtol=2e-4),
    "ard": create_family_case(lambda: rj.ARD(0, 1), lambda x: build_box_grams(x, 0, 1, 99), "ARD"),
    "kernel family": create_family_case(
        lambda: rj.KernelFamily(compute_log_rbf, 0.0, rj.Ball(1.0), max_diagonal=1),
        lambda x: [oracles.compute_rbf_gram(x, gamma) for gamma in np.exp(np.linspace(-1, 1, 99))],
        "KernelFamily",
    ),
    "two-layer tanh": create_network_case(
        lambda x, radius: rj.TwoLayer(radius), "tanh", build_tanh_table, "TwoLayer"
    ),
    "two-layer sigmoid": create_network_case(
        lambda x, radius: rj.TwoLayer(activation="sigmoid", output_radius=radius),
        "sigmoid",
        lambda x: oracles.build_unit_table(x, 1.0, "sigmoid"),
    ),
    "two-layer relu with bias": create_network_case(
        lambda x, radius: rj.TwoLayer(radius, "relu", bias=radius / 2),
        "relu",
        build_biased_relu_table,
        oracle_rtol=0.02,
    ),
    "frobenius mlp": create_network_case(
        lambda x, radius: rj.MLP((2, 2), radius),
        "relu",
        build_deep_relu_table,
        "MLP",
        oracle_rtol=0.03,
    ),
    "l1 mlp": create_network_case(
        lambda x, radius: rj.MLP((3,), radius, "l1", "tanh"), "tanh", build_tanh_table
    ),
    "spectral mlp": create_network_case(
        lambda x, radius: rj.MLP((1,), radius, "spectral"), "relu", build_relu_table
    ),
    "parametric function": Case(
        lambda x, radius: rj.Parametric(np.ones(1), rj.Ball(radius), apply_first_weight),
        FIRST_FEATURE,
        ("Parametric",),
        has_radius=True,
        is_exact=False,
        subset_oracle=FIRST_FEATURE,
        search_rtol=1e-3,
    ),
    "parametric module": Case(
        lambda x, radius: rj.Parametric(create_affine_model(x.shape[1]), rj.Ball(radius)),
        combine_oracles(np.hypot, L2_BALL, CONSTANTS),
        has_radius=True,
        is_exact=False,
        subset_oracle=L2_BALL,
        search_rtol=1e-3,
    ),
    "multiple": Case(
        lambda x, radius: -3 * radius * rj.Finite(),
        create_table_oracle(lambda x: -3 * x),
        ("__mul__", "__rmul__"),
        has_radius=True,
    ),
    "sum": Case(
        lambda x, radius: sum([rj.Linear(radius), rj.Linear(radius)]),
        create_linear_oracle(radius=2),
        ("__add__", "__radd__"),
        has_radius=True,
    ),
    "difference": Case(
        lambda x, _: -rj.Finite() - rj.Linear() / 2,
        combine_oracles(np.add, create_table_oracle(np.negative), create_linear_oracle(radius=0.5)),
        ("__neg__", "__sub__", "__truediv__"),
    ),
    "union": Case(
        lambda x, _: rj.union(rj.Finite(), rj.Stumps()),
        combine_oracles(np.maximum, COLUMNS, STUMPS),
        ("union",),
    ),
    "hull": Case(lambda x, _: rj.hull(rj.Finite()), COLUMNS, ("hull",)),
    "shift": Case(
        lambda x, _: rj.shift(rj.Stumps(), create_labels(x)),
        create_table_oracle(lambda x: oracles.build_stump_table(x) + create_labels(x)[:, None]),
        ("shift",),
    ),
    # A stack's complexity is the sum of those of its outputs.
    "stack": Case(
        lambda x, _: rj.stack(rj.Linear(), rj.Stumps()),
        combine_oracles(np.add, L2_BALL, STUMPS),
        ("stack",),
    ),
    "tanh of finite": Case(
        lambda x, _: rj.compose(jnp.tanh, rj.Finite(), lipschitz=1),
        create_table_oracle(np.tanh),
        ("compose",),
    ),
    "tanh of linear": create_network_case(
        lambda x, radius: rj.compose(jnp.tanh, rj.Linear(radius, norm=1), lipschitz=1),
        "tanh",
        build_tanh_table,
    ),
    "zero-one loss": Case(
        lambda x, _: rj.loss_class(compute_zero_one_loss, rj.Stumps(), create_labels(x)),
        create_table_oracle(lambda x: oracles.build_stump_table(x) != create_labels(x)[:, None]),
        ("loss_class",),
    ),
    "power loss": Case(
        lambda x, _: rj.power_loss(rj.Stumps(), create_labels(x) / 2, 3),
        create_table_oracle(
            lambda x: abs(oracles.build_stump_table(x) - create_labels(x)[:, None] / 2) ** 3
        ),
        ("power_loss",),
    ),
    "sign of finite": Case(
        lambda x, _: rj.sign(rj.Finite()), create_table_oracle(compute_signs), ("sign",)
    ),
    "sign of linear": Case(
        lambda x, _: rj.sign(rj.Linear(bias=1)),
        create_table_oracle(build_halfplane_table),
        is_exact=False,
        subset_oracle=CONSTANTS,
        search_rtol=0.03,
    ),
    "conjunction": Case(
        lambda x, _: rj.boolean(jnp.minimum, rj.Stumps(), rj.Stumps()),
        create_table_oracle(
            lambda x: combine_columns(np.minimum, *[oracles.build_stump_table(x)] * 2)
        ),
        ("boolean",),
        has_fixed_exactness=False,
    ),
    "local finite": Case(
        lambda x, _: rj.localize(rj.Finite(), 0.5),
        create_table_oracle(lambda x: local_oracles.scale_columns(x, 0.5)),
        ("localize",),
    ),
    "local l2": Case(
        lambda x, _: rj.localize(rj.Linear(1 / get_largest_magnitude(x)), 0.1),
        create_local_oracle(lambda x: x / get_largest_magnitude(x)),
    ),
    "local rbf": Case(
        lambda x, _: rj.localize(rj.Kernel(rj.RBF(1.0)), 0.1),
        create_local_oracle(
            lambda x: local_oracles.compute_features(oracles.compute_rbf_gram(x, 1))
        ),
    ),
    "learner": Case(
        lambda x, _: rj.Learner(fit_best_stump, n_jobs=1),
        STUMPS,
        ("Learner",),
        is_exact=False,
        subset_oracle=CONSTANTS,
        search_rtol=1e-5,
    ),
    "user subclass": Case(lambda x, _: FeatureMixtures(), COLUMNS, ("FunctionClass",)),
}
