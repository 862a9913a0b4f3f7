"""Classes with several outputs, against float64 closed forms, enumeration and dense searches."""

import itertools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import radjax as rj
from tests.support import oracles

RNG = np.random.default_rng(0)
X = RNG.standard_normal((5, 2))
DRAWS = RNG.standard_normal((16, 5, 3))
ALL_SIGNS = oracles.enumerate_signs(15).reshape(-1, 5, 3)


def compute_linear_sums(x, draws, radius=1.0, norm=2, bias=0.0):
    sums = np.einsum("bnk,nd->bkd", draws, x)
    dual = {1: np.inf, 2: 2, 3: 1.5, np.inf: 1}[norm]
    outer = 2 if norm == 2 else 1
    slopes = np.linalg.norm(np.linalg.norm(sums, dual, axis=2), outer, axis=1)
    return radius * slopes + bias * np.linalg.norm(draws.sum(1), outer, axis=1)


def compute_relu_sums(x, draws):
    """The Frobenius class with one hidden layer: the best direction of a single unit."""
    units = np.maximum(x @ oracles.build_circle_grid(721), 0)
    return np.linalg.norm(np.einsum("bnk,nu->bku", draws, units), axis=1).max(1)


def apply_matrix(weights, row):
    return weights @ row


@pytest.mark.parametrize("norm", [2, 1, 3, np.inf])
def test_linear_suprema_match_closed_form(norm):
    actual = rj.suprema(rj.Linear(2.0, norm, 0.5, output_count=3), X, DRAWS)
    oracles.assert_close(actual, 2 / 5 * compute_linear_sums(X, DRAWS, 2.0, norm, 0.5))


@pytest.mark.parametrize("norm", [2, 1])
def test_linear_interval_equals_enumerated_complexity(norm):
    cls = rj.Linear(2.0, norm, 0.5, output_count=3)
    expected = 2 / 5 * compute_linear_sums(X, ALL_SIGNS, 2.0, norm, 0.5).mean()
    estimate = rj.rademacher(cls, X, key=0, draws="all")
    assert estimate.exact and estimate.draws == 2**15 and estimate.n == 5
    assert estimate.lower <= expected <= estimate.upper <= expected * 1.0001
    assert expected <= rj.upper_bound(cls, X)
    for rtol in (0.01, 0.003):
        sampled = rj.rademacher(cls, X, key=0, rtol=rtol, delta=1e-3)
        assert sampled.lower <= expected <= sampled.upper < 1.15 * expected


@pytest.mark.further_cases_slow
@pytest.mark.parametrize(
    "kind, row_count",
    [("rademacher", 30), *itertools.product(["rademacher", "gaussian", "discrepancy"], [701])],
)
def test_estimate_uses_public_multipliers(kind, row_count, rng):
    x = rng.standard_normal((row_count, 4))
    cls = rj.Linear(bias=0.3, output_count=10)
    draws = np.asarray(rj.multipliers(3, 150, row_count, kind, output_count=10), np.float64)
    expected = 2 / row_count * compute_linear_sums(x, draws, bias=0.3)
    oracles.assert_close(getattr(rj, kind)(cls, x, key=3, draws=150).suprema, expected)


def test_discrepancy_enumerates_one_split_for_each_output():
    splits = oracles.enumerate_splits(4)
    draws = np.array([np.stack(pair, 1) for pair in itertools.product(splits, splits)])
    estimate = rj.discrepancy(rj.Linear(output_count=2), X[:4], key=0, draws="all")
    assert estimate.value == pytest.approx(compute_linear_sums(X[:4], draws).mean() / 2)


def test_groups_of_copies_give_complexity_of_distinct_rows():
    cls = 2 * rj.Linear(output_count=3)
    grouped = rj.rademacher(cls, X.repeat(4, 0), key=0, draws=64, groups=np.arange(5).repeat(4))
    oracles.assert_close(grouped.suprema, rj.rademacher(cls, X, key=0, draws=64).suprema)
    assert grouped.upper >= 4 / 5 * compute_linear_sums(X, ALL_SIGNS).mean()


def test_linear_suprema_work_under_jit_and_grad():
    def compute_mean(radius):
        return rj.suprema(rj.Linear(radius, output_count=3), X, DRAWS).mean()

    expected = 2 / 5 * compute_linear_sums(X, DRAWS).mean()
    assert jax.jit(jax.grad(compute_mean))(2.0) == pytest.approx(expected, rel=1e-5)


OFFSETS = RNG.standard_normal((5, 3))
LINEAR = rj.Linear(output_count=3)
L1_BALLS = rj.Linear(0.7, 1, output_count=3)
COMPOSITES = {
    "sum with a stack": (
        LINEAR + rj.stack([rj.Linear(0.7, 1)] * 3),
        lambda draws: compute_linear_sums(X, draws) + compute_linear_sums(X, draws, 0.7, 1),
    ),
    "union": (
        rj.union(rj.hull(LINEAR), L1_BALLS),
        lambda draws: np.maximum(
            compute_linear_sums(X, draws), compute_linear_sums(X, draws, 0.7, 1)
        ),
    ),
    "shift": (
        rj.shift(-2 * LINEAR, OFFSETS),
        lambda draws: compute_linear_sums(X, draws, 2.0) + abs((draws * OFFSETS).sum((1, 2))),
    ),
    "stack": (
        rj.stack(rj.Linear(), rj.Linear(output_count=2)),
        lambda draws: sum(compute_linear_sums(X, part) for part in np.split(draws, [1], 2)),
    ),
}


@pytest.mark.parametrize("name", COMPOSITES)
def test_composite_matches_closed_form(name):
    cls, compute_sums = COMPOSITES[name]
    oracles.assert_close(rj.suprema(cls, X, DRAWS), 2 / 5 * compute_sums(DRAWS))
    expected = 2 / 5 * compute_sums(ALL_SIGNS).mean()
    estimate = rj.rademacher(cls, X, key=0, delta=1e-3)
    assert estimate.lower <= expected <= min(estimate.upper, rj.upper_bound(cls, X))


def test_stack_takes_shared_or_separate_multipliers():
    cls = rj.stack([rj.Linear(0.7, 1)] * 3)
    oracles.assert_close(rj.suprema(cls, X, DRAWS), rj.suprema(L1_BALLS, X, DRAWS))
    shared = DRAWS[..., :1].repeat(3, 2)
    oracles.assert_close(rj.suprema(cls, X, DRAWS[..., 0]), rj.suprema(L1_BALLS, X, shared))


def test_frobenius_network_reaches_grid_optimum_below_its_bound():
    cls = rj.MLP((4,), output_count=3)
    oracles.assert_near_optimum(
        rj.suprema(cls, X, DRAWS), 2 / 5 * compute_relu_sums(X, DRAWS), 0.99, 1e-3
    )
    expected = 2 / 5 * compute_relu_sums(X, ALL_SIGNS[::37]).mean()
    assert expected < rj.upper_bound(cls, X) < 2.5 * expected


@pytest.mark.slow
def test_l1_network_with_enough_units_equals_stack():
    cls = rj.MLP((3,), norm="l1", activation="tanh", bias=0.2, output_count=3)
    stacked = rj.stack([rj.MLP((3,), norm="l1", activation="tanh", bias=0.2)] * 3)
    oracles.assert_close(rj.suprema(cls, X, DRAWS), rj.suprema(stacked, X, DRAWS), 1e-3)
    assert float(rj.upper_bound(cls, X)) == pytest.approx(
        float(rj.upper_bound(stacked, X)), rel=1e-5
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "norm, activation", [("spectral", "relu"), ("l1", "relu"), ("frobenius", "tanh")]
)
def test_network_search_matches_opaque_model_with_many_restarts(norm, activation):
    cls = rj.MLP((3, 2), 1.5, norm, activation, output_count=3)
    function = getattr(jax.nn, activation)
    weights = [jnp.ones(shape) for shape in [(3, 2), (2, 3), (3, 2)]]

    def apply_network(weights, row):
        return weights[2] @ function(weights[1] @ function(weights[0] @ row))

    opaque = rj.Parametric(weights, rj.LayerBalls(1.5, norm), apply_network)
    expected = rj.suprema(opaque, X, DRAWS, solver=rj.Ascent(restarts=32))
    assert float(rj.suprema(cls, X, DRAWS).mean()) == pytest.approx(
        float(expected.mean()), rel=0.03
    )
    gaussian = rj.gaussian(cls, X, key=0, draws=64)
    assert gaussian.value < gaussian.upper <= gaussian.closed_form * (1 + 1e-12)


def test_parametric_with_several_outputs_matches_linear():
    cls = rj.Parametric(np.ones((3, 2), np.float32), rj.Ball(1.0), apply_matrix)
    expected = 2 / 5 * compute_linear_sums(X, DRAWS)
    oracles.assert_near_optimum(rj.suprema(cls, X, DRAWS), expected, 0.999, 1e-5)
    combined = rj.suprema(rj.shift(2 * cls + LINEAR, 0.0), X, DRAWS)
    oracles.assert_near_optimum(combined, 3 * expected, 0.999, 1e-5)


def apply_to_tokens(table, row):
    return (table[row["ids"]] * row["mask"][:, None]).sum(0)


def test_parametric_takes_dict_rows(rng):
    rows = {"ids": rng.integers(0, 4, (5, 6)), "mask": rng.random((5, 6)) < 0.7}
    counts = (np.eye(4)[rows["ids"]] * rows["mask"][..., None]).sum(1)
    cls = rj.Parametric(np.zeros((4, 3), np.float32), rj.Ball(1.0), apply_to_tokens)
    expected = 2 / 5 * compute_linear_sums(counts, DRAWS)
    oracles.assert_near_optimum(rj.suprema(cls, rows, DRAWS), expected, 0.999, 1e-5)
    doubled = {name: array.repeat(2, 0) for name, array in rows.items()}
    estimate = rj.rademacher(cls, doubled, key=0, draws=8, groups=np.arange(5).repeat(2))
    reference = rj.rademacher(LINEAR, counts, key=0, draws=8)
    oracles.assert_near_optimum(estimate.suprema, reference.suprema, 0.999, 1e-5)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: rj.suprema(LINEAR, X, DRAWS[..., 0]), r"shape \(draws, 5, 3\)"),
        (lambda: rj.suprema(rj.Linear(), X, DRAWS), r"shape \(draws, 5\)"),
        (lambda: rj.Linear(output_count=0), "output_count"),
        (lambda: LINEAR + rj.Linear(), "3 and 1 outputs"),
        (lambda: rj.union(LINEAR, rj.Linear()), "one number of outputs"),
        (lambda: rj.rademacher(LINEAR, np.eye(7), key=0, draws="all"), "7 rows with 3 outputs"),
        (lambda: rj.upper_bound(LINEAR, {"ids": X}), "only rj.Parametric"),
        (lambda: measure_model(apply_to_tokens, {"a": X, "b": X[1:]}), "equal numbers of rows"),
        (lambda: measure_model(apply_to_tokens, {"a": X * np.nan}), r"x\['a'\] has NaN"),
        (lambda: measure_model(apply_to_tokens, {"a": X}), "fails on a row.*ids"),
        (lambda: measure_model(jnp.outer, X), r"output has shape \(4, 2\)"),
        (lambda: measure_model(lambda w, row: (w, row), X), "returned a tuple"),
        (lambda: measure_model(lambda w, row: (w @ row).argmax(), X), "floating-point"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def measure_model(apply, x):
    return rj.rademacher(rj.Parametric(np.ones((2, 2)), rj.Ball(1.0), apply), x, key=0)


def test_operation_on_model_copies_its_arguments():
    model = eqx.nn.Linear(2, 3, use_bias=False, key=jax.random.key(0))
    offsets = OFFSETS.copy()
    cls = rj.shift(rj.Parametric(model, rj.Ball(0.0)), offsets)
    offsets[:] = 0
    expected = 2 / 5 * abs((DRAWS * OFFSETS).sum((1, 2)))
    oracles.assert_close(rj.suprema(cls, X, DRAWS), expected)


class OutputSelections(rj.FunctionClass):
    """The constant functions that are +1 or -1 in one output, and 0 in the others."""

    exact = symmetric = True
    output_count = 64

    def signed_suprema(self, x, multipliers):
        return abs(multipliers.sum(1)).max(1)

    def profile(self, x, question, parts):
        return rj.Profile(width=len(x) ** 0.5)


def test_gaussian_comparison_counts_multipliers_of_all_outputs():
    rademacher = rj.rademacher(OutputSelections(), [[1.0]], key=0, draws=256)
    expected = 2 * abs(RNG.standard_normal((4000, 64))).max(1).mean()
    assert expected < rj.bounds.gaussian_from_rademacher(rademacher) < 2 * expected
