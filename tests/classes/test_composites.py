"""Exact composites against tables of their members, and their error messages."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import radjax as rj
from tests.support import oracles
from tests.support.marks import mark_slow
from tests.support.random_classes import (
    combine_columns,
    compute_ramp_loss,
    compute_signs,
    compute_zero_one_loss,
    deduplicate_columns,
)

N = 8
RNG = np.random.default_rng(3)
X = RNG.normal(size=(N, 2)).round(1)
A = RNG.normal(1, 1, (N, 3))
B = RNG.normal(size=(N, 3))
H = RNG.normal(size=(N, 1))
Y = compute_signs(H)
F = rj.Finite(A)
G = rj.Finite(B)
STUMPS = rj.Stumps()
STUMP_TABLE = deduplicate_columns(oracles.build_stump_table(X))
L1_TABLE = np.concatenate([X, -X], 1)


EXACT_COMPOSITES = {
    "negative multiple": (-3 * F, -3 * A),
    "difference and quotient": (F - G / 2, combine_columns(np.subtract, A, B / 2)),
    "sum with symmetric parts": (
        sum([F, rj.Linear(norm=1), STUMPS]),
        combine_columns(lambda *t: sum(t), A, L1_TABLE, STUMP_TABLE),
    ),
    "hull of a shifted union": (
        rj.hull(rj.shift(rj.union(F, STUMPS), H)),
        np.concatenate([A, STUMP_TABLE], 1) + H,
    ),
    "function of a table": (
        rj.compose(jnp.cos, F + G, lipschitz=1),
        combine_columns(lambda a, b: np.cos(a + b), A, B),
    ),
    "0-1 loss": (rj.loss_class(compute_zero_one_loss, STUMPS, Y[:, 0]), (STUMP_TABLE != Y) * 1.0),
    "power loss of stumps": (rj.power_loss(2 * STUMPS, H, 3), abs(2 * STUMP_TABLE - H) ** 3),
    "conjunction": (
        rj.boolean(lambda a, b: (a > 0) & (b > 0), STUMPS, rj.sign(G)),
        combine_columns(np.minimum, STUMP_TABLE, compute_signs(B)),
    ),
}


@pytest.mark.parametrize("name", EXACT_COMPOSITES)
@pytest.mark.parametrize("convention", ["bartlett", "mohri"])
def test_exact_composite_matches_enumeration(name, convention):
    cls, table = EXACT_COMPOSITES[name]
    estimate = rj.rademacher(cls, X, key=0, draws="all", convention=convention)
    expected = oracles.compute_finite_suprema(table, oracles.enumerate_signs(N), convention).mean()
    assert estimate.exact
    assert (estimate.lower, estimate.value, estimate.upper) == pytest.approx(
        (expected,) * 3, rel=1e-5
    )
    assert rj.upper_bound(cls, X, convention=convention) >= expected * (1 - 1e-6)


@pytest.mark.parametrize("kind", ["rademacher", "gaussian", mark_slow("discrepancy")])
def test_operands_receive_the_same_multipliers(kind, standardized):
    """The row count is odd, and exceeds the 32 signs of one packed word."""
    x = standardized[:45]
    y = compute_signs(x[:, :1])
    cls = rj.union(
        -2 * rj.Finite() + rj.shift(rj.Linear(norm=1), x[:, 0]),
        rj.loss_class(compute_zero_one_loss, STUMPS, y),
    )
    first = combine_columns(np.add, -2 * x, np.concatenate([x, -x], 1)) + x[:, :1]
    table = np.concatenate([first, oracles.build_stump_table(x) != y], 1)
    draws = rj.multipliers(5, 200, len(x), kind)
    expected = 2 * oracles.compute_finite_suprema(
        table, draws, "mohri" if kind == "discrepancy" else "koltchinskii"
    )
    oracles.assert_close(getattr(rj, kind)(cls, x, key=5, draws=200).suprema, expected)


def test_small_classes_have_known_complexities():
    def enumerate_estimate(cls, x, convention="mohri"):
        return rj.rademacher(cls, x, key=0, draws="all", convention=convention)

    halfspaces = enumerate_estimate(rj.sign(rj.Linear()), [[1, 0], [0, 1], [1, 1], [1, -1]])
    assert 0.7499 < halfspaces.lower <= halfspaces.value == 0.75 <= halfspaces.upper
    plus = rj.Finite([[1.0]])
    minus = rj.Finite([[-1.0]])
    values = [enumerate_estimate(cls, [0.0]).value for cls in (plus, minus, rj.union(plus, minus))]
    assert values == [0, 0, 1]
    assert rj.upper_bound(rj.union(plus, minus), [0.0], convention="mohri") >= 1
    single = [
        enumerate_estimate(rj.Finite(), [1, -1, 1, -1], name).value
        for name in ("mohri", "koltchinskii", "bartlett")
    ]
    assert single == [0, 0.375, 0.75]


def test_stack_has_independent_signs_for_each_output():
    a = A[:4]
    b = B[:4]
    multipliers = oracles.enumerate_signs(8)
    expected = (
        oracles.compute_finite_suprema(a, multipliers[:, :4], "mohri")
        + oracles.compute_finite_suprema(b, multipliers[:, 4:], "mohri")
    ).mean()
    stack = rj.stack(rj.Finite(a), rj.Finite(b))
    estimate = rj.rademacher(stack, a, key=0, draws="all", convention="mohri")
    assert estimate.upper == pytest.approx(expected, 1e-5)
    doubled = rj.rademacher(
        rj.shift(2 * stack, a[:, :2]), a, key=0, draws="all", convention="mohri"
    )
    assert doubled.value == pytest.approx(2 * expected)
    # A declared range is that of one output.
    two_outputs = rj.rademacher(rj.stack(STUMPS, STUMPS), a, key=0, draws="all")
    assert two_outputs.expected((-1, 1)) == two_outputs.expected()
    assert two_outputs.expected()[1] >= two_outputs.value > 2


def test_signed_estimate_stays_accurate_with_a_large_shift(standardized):
    cls = rj.shift(rj.Linear(), 1000 * standardized[:, 0])
    estimate = rj.rademacher(cls, standardized, key=0, convention="mohri")
    expected = (
        oracles.compute_linear_suprema(
            standardized, oracles.sample_signs(50_000, len(standardized))
        ).mean()
        / 2
    )
    assert not estimate.capped
    assert 0.9 * expected < estimate.lower < expected < estimate.upper < 1.05 * expected
    assert "the shift rule" in estimate.explain()


def test_interval_covers_cancellation_between_operands(rng):
    offset = 1e5 * rng.normal(size=(N, 1))
    estimate = rj.rademacher(rj.shift(rj.Finite(A + offset), -offset), X, key=0, draws="all")
    assert (
        estimate.lower
        <= oracles.compute_finite_suprema(A, oracles.enumerate_signs(N)).mean()
        <= estimate.upper
    )


def test_sign_distinguishes_zero_from_tiny_negative_values():
    table = np.array([[0.0, -1e-12, 5.0]] * N)
    table[::2, 2] = 7.3
    actual = rj.suprema(rj.sign(rj.Finite(table)), X, -np.ones((1, N)), convention="mohri")
    assert actual[0] == 1


@pytest.mark.slow
def test_explain_lists_rules_with_constants_and_splits_delta(standardized):
    linear = rj.Linear()
    cls = 3 * rj.compose(jnp.tanh, linear + linear + rj.Stumps() / 10, lipschitz=1)
    estimate = rj.rademacher(cls, standardized, key=0, draws=32)
    text = estimate.explain()
    for rule in (
        "by scaling: 3 *",
        "by contraction: 1 *",
        "by the draws, plus a confidence margin",
    ):
        assert rule in text
    indents = [line.index("+-") for line in text.splitlines() if "+-" in line]
    assert indents == sorted(set(indents)) and len(indents) == 2
    assert estimate.upper < 0.95 * rj.upper_bound(cls, standardized)

    text = rj.rademacher(
        rj.TwoLayer(0.1) + rj.Linear(), standardized, key=0, draws=32, delta=0.1
    ).explain()
    assert text.count("delta 0.025)") == 2


@pytest.mark.further_cases_slow
@pytest.mark.parametrize(
    "cls",
    [
        rj.compose(lambda t: 3 * t, F, lipschitz=1),
        rj.compose(jnp.square, rj.Finite(A[:, :1]), lipschitz=0.1),
        rj.compose(jnp.square, rj.Linear(2), lipschitz=2),
        rj.compose(lambda t: jnp.tanh(2 * (t - 77)), rj.Linear(1000), lipschitz=1),
        rj.compose(jnp.sign, rj.TwoLayer(), lipschitz=10),
        rj.compose(jnp.sum, rj.stack(rj.Linear(), rj.Linear()), lipschitz=1.2),
        rj.compose(jnp.sum, rj.stack(rj.Linear(), rj.Linear()), lipschitz=1.5, norm="inf"),
        rj.loss_class(compute_ramp_loss, rj.Kernel(rj.RBF()), 2 * Y, lipschitz=1),
        rj.loss_class(compute_zero_one_loss, STUMPS, Y, lipschitz=0.4),
        rj.loss_class(compute_ramp_loss, rj.Linear(1e-7), Y, lipschitz=0.5),
    ],
    ids=repr,
)
def test_contradicted_lipschitz_constant_is_an_error(cls):
    for call in (rj.upper_bound, functools.partial(rj.rademacher, key=0)):
        with pytest.raises(ValueError, match="lipschitz=.* is contradicted: .* has slope"):
            call(cls, X)


@pytest.mark.slow
def test_lipschitz_constant_need_hold_only_on_attained_values():
    for cls in (
        rj.compose(jnp.square, rj.compose(jnp.tanh, rj.Linear(50), 1), lipschitz=2),
        rj.compose(jnp.log, rj.shift(rj.Kernel(rj.RBF()), 2), lipschitz=1),
        rj.compose(lambda t: jnp.sin(t + 1000), rj.Linear(), lipschitz=1),
        rj.compose(jax.nn.softplus, rj.Linear(1e-6), lipschitz=0.501),
        rj.loss_class(lambda p, y: jnp.abs(p - y), rj.Linear(), 1e6 + H, lipschitz=1),
    ):
        assert 0 < rj.upper_bound(cls, X) < np.inf


@pytest.mark.slow
def test_upper_bound_is_infinite_without_lipschitz_constant():
    estimate = rj.rademacher(
        rj.compose(jnp.sin, rj.Linear(), value_range=(-1, 1)) + rj.compose(jnp.exp, rj.Linear()),
        X,
        key=0,
        draws=8,
    )
    assert 0 < estimate.value < estimate.upper == np.inf
    assert "lipschitz=" in estimate.explain()


def test_boolean_loss_has_a_range_by_construction():
    estimate = rj.rademacher(EXACT_COMPOSITES["0-1 loss"][0], X, key=0, draws="all")
    assert estimate.expected() == estimate.expected(value_range=(0, 1))


def test_loss_accepts_label_as_first_parameter():
    def compute_loss(prediction, label):
        return jnp.maximum(prediction - 2 * label, 0)

    def compute_label_first_loss(y: KnownOnlyToTypeCheckers, a):  # noqa: F821
        return compute_loss(a, y)

    classes = [
        rj.loss_class(loss, F, H, lipschitz=1) for loss in (compute_loss, compute_label_first_loss)
    ]
    for cls in classes:
        oracles.assert_close(
            rj.suprema(cls, X, B.T), oracles.compute_finite_suprema(np.maximum(A - 2 * H, 0), B.T)
        )


@pytest.mark.slow
def test_composites_trace_and_differentiate():
    def compute_bound(radius, lipschitz=1.0):
        return rj.upper_bound(
            rj.loss_class(compute_ramp_loss, -2 * rj.Linear(radius), Y, lipschitz=lipschitz),
            X,
            convention="mohri",
        )

    assert jax.jit(jax.grad(compute_bound))(0.01) == pytest.approx(
        float(compute_bound(0.01)) / 0.01, rel=1e-4
    )
    assert np.isnan(jax.jit(compute_bound)(0.01, 0.5))
    cls, table = EXACT_COMPOSITES["0-1 loss"]
    oracles.assert_close(
        jax.jit(rj.suprema)(cls, X, B.T), oracles.compute_finite_suprema(table, B.T)
    )


def test_new_numeric_arguments_compile_nothing(compilations):
    def run_estimator(scale):
        cls = scale * rj.union(
            rj.shift(rj.Linear(scale), scale * H), rj.Kernel(rj.RBF((0.1, 10 * scale)))
        )
        rj.rademacher(cls, X, key=0, draws=int(10 * scale))

    run_estimator(1.0)
    compilations.clear()
    run_estimator(30.0)
    assert not compilations


@pytest.mark.slow
def test_complexity_grows_with_the_class(standardized):
    """It holds on every draw, since these suprema are exact."""
    x = standardized[:45]
    draws = oracles.sample_signs(64, 45)
    small = rj.Linear(norm=1)
    other = rj.Kernel(rj.RBF(0.1), 2)
    chains = [
        (small, rj.Linear(), rj.union(rj.Linear(), other), rj.Linear() + other),
        (other, rj.Kernel([rj.RBF(0.1), rj.RBF(1.0)], 2), rj.Kernel(rj.RBF((0.05, 2.0)), 2)),
        (STUMPS, rj.Trees(2), rj.Trees(3)),
    ]
    for chain in chains:
        values = [rj.suprema(cls, x, draws) for cls in chain]
        for smaller, larger in itertools.pairwise(values):
            assert (smaller <= larger * (1 + 1e-4)).all()
            assert smaller.mean() < larger.mean()


@pytest.mark.filterwarnings("ignore:Passing more than 2 positional")
@pytest.mark.parametrize(
    ("create_class", "message"),
    [
        (lambda: F + 1.0, "use rj.shift"),
        (lambda: F * G, "by a number only"),
        (lambda: np.nan * F, "must be finite"),
        (lambda: rj.union(), "takes 1 to"),
        (lambda: rj.union(F, A), "expected a function class"),
        (lambda: rj.union(F, rj.stack(F, G)), "takes no stack"),
        (lambda: rj.stack(F, G) + F, "cannot be added"),
        (lambda: rj.shift(F, A), "one entry per row"),
        (lambda: rj.shift(F, H[:3]), "h has 3 entries, but x has 8 rows"),
        (lambda: rj.shift(F, jnp.sin), "not a function"),
        (lambda: rj.loss_class(compute_ramp_loss, F, Y[:3]), "y has 3 entries"),
        (lambda: rj.power_loss(F, H, 0.5), "q must be between 1"),
        (lambda: rj.compose(F, jnp.tanh), "the function comes first"),
        (lambda: rj.compose(jnp.tanh, F, lipschitz=-1), "must not be negative"),
        (lambda: rj.compose(np.tanh, F), "written with jax.numpy"),
        (lambda: rj.compose(jnp.tanh, rj.stack(F, G)), "must return one number"),
        (lambda: rj.compose(jnp.log, G), "not finite"),
        (
            lambda: rj.compose(jnp.exp, F, value_range=(0, 1)),
            r"value_range=\(0, 1\) is contradicted",
        ),
        (lambda: rj.boolean(jnp.minimum, STUMPS, rj.Linear()), "wrap it in rj.sign"),
        (lambda: rj.boolean(jnp.minimum, STUMPS, F), "wrap it in rj.sign"),
        (lambda: rj.boolean(jnp.add, STUMPS, STUMPS), r"g\(-1, -1\) is -2"),
        (lambda: rj.boolean(jnp.logical_and, STUMPS, STUMPS), "count as true"),
        (lambda: rj.boolean(np.minimum, STUMPS, STUMPS, STUMPS), "must take 3 arrays"),
        (lambda: rj.boolean(lambda *t: t[0], *[STUMPS] * 40), "at most 16 inputs"),
        (lambda: functools.reduce(lambda cls, _: rj.hull(cls), range(99), F), "nested at most"),
        (lambda: rj.Trees(0), "depth must be between"),
        (lambda: rj.RBF((2, 1)), "low <= high"),
        (lambda: rj.RBF((1, 2, 3)), "a list of kernels"),
        (lambda: rj.Kernel([]), "must hold 1 to"),
    ],
)
def test_invalid_composite_error_names_the_cause(create_class, message):
    with pytest.raises((ValueError, TypeError), match=message):
        rj.upper_bound(create_class(), X)
