"""Comparisons and risk theorems on stacks, their composition, and enumerated intervals."""

import copy
import json
import math
import pickle

import numpy as np
import pytest

import radjax as rj
from radjax import bounds
from tests.support import oracles

X = np.random.default_rng(0).normal(size=(12, 2))
MARGINS = np.linspace(-0.5, 1, len(X))


def enumerate_stack(tables, convention):
    """Return the Rademacher complexity and the discrepancy of a stack of tables, in float64."""
    row_count = len(tables[0])
    factor = 1 + (convention == "bartlett")
    return (
        sum(
            oracles.compute_finite_suprema(
                table, oracles.enumerate_signs(row_count), convention
            ).mean()
            for table in tables
        ),
        sum(
            factor
            * oracles.compute_finite_suprema(
                table, oracles.enumerate_splits(row_count), "mohri"
            ).mean()
            for table in tables
        ),
    )


@pytest.mark.parametrize("convention", ["bartlett", "koltchinskii", "mohri"])
@pytest.mark.parametrize("row_count", [7, 8])
@pytest.mark.parametrize("columns", ["constant", "balanced"])
def test_comparisons_hold_for_a_stack(columns, row_count, convention):
    table = (
        np.tile([1.0, -1.0], (row_count, 1))
        if columns == "constant"
        else np.sign(oracles.enumerate_splits(row_count).T)
    )
    rademacher, discrepancy = enumerate_stack([table] * 10, convention)
    stack = rj.stack([rj.Finite(table)] * 10)
    options = {"key": 0, "draws": "all", "convention": convention}
    assert (
        bounds.rademacher_from_discrepancy(rj.discrepancy(stack, table, **options), magnitude=1)
        >= rademacher
    )
    assert (
        bounds.discrepancy_from_rademacher(rj.rademacher(stack, table, **options), magnitude=1)
        >= discrepancy
    )
    options = {"n": row_count, "convention": convention, "magnitude": 1, "output_count": 10}
    assert bounds.rademacher_from_discrepancy(max(discrepancy, 0), **options) >= rademacher
    assert bounds.discrepancy_from_rademacher(rademacher, **options) >= discrepancy


def test_magnitude_term_is_proportional_to_the_output_count():
    options = {"n": 100, "convention": "bartlett", "magnitude": 0.01}
    assert bounds.discrepancy_from_rademacher(1, output_count=3, **options) == pytest.approx(1.006)
    assert bounds.rademacher_from_discrepancy(1, output_count=3, **options) == pytest.approx(1.012)
    with pytest.raises(ValueError, match="output_count=3 contradicts"):
        bounds.discrepancy_from_rademacher(rj.rademacher(rj.Stumps(), X, key=0), output_count=3)


SCALAR_THEOREMS = {
    "dominating_cost": lambda value: bounds.dominating_cost(0.1, value),
    "regression": lambda value: bounds.regression(0.1, value, largest_loss=1, lipschitz=1),
    "classification": lambda value: bounds.classification(0.1, value),
    "by_discrepancy": lambda value: bounds.classification_by_discrepancy(
        0, bounds.discrepancy_from_rademacher(value)
    ),
    "leaf_weighted_tree": lambda value: bounds.leaf_weighted_tree([0.5, 0.4], value, depth=1),
    "margin": lambda value: bounds.margin(MARGINS, value, margin=1),
    "voting_margin": lambda value: bounds.voting_margin(MARGINS, value, margin=1),
    "network_margin": lambda value: bounds.network_margin(
        MARGINS, value, margin=1, radii=[1, 1], activation="relu"
    ),
    "two_layer": lambda value: bounds.two_layer_margin(
        MARGINS, value, margin=1, output_radius=1, activation="relu"
    ),
}


@pytest.mark.parametrize("name", SCALAR_THEOREMS)
def test_scalar_theorem_rejects_a_stack(name):
    estimate = rj.rademacher(rj.stack(rj.Finite(X > 0), rj.Finite(X > 1)), X, key=0, draws=8)
    for complexity in (
        estimate,
        bounds.rademacher_from_gaussian(bounds.gaussian_from_rademacher(estimate)),
    ):
        with pytest.raises(ValueError, match="one output, but stack.* has output_count=2"):
            SCALAR_THEOREMS[name](complexity)


def test_multiclass_margin_reads_the_kind_and_output_count_of_a_comparison():
    gaussian = bounds.gaussian_from_rademacher(rj.rademacher(rj.stack([rj.Linear()] * 3), X, key=0))
    bound = bounds.multiclass_margin(MARGINS, gaussian, margin=1)
    assert bound.terms["complexity"] == pytest.approx(math.sqrt(math.pi) * gaussian)
    scalar = bounds.gaussian_from_rademacher(rj.rademacher(rj.Linear(), X, key=0))
    with pytest.raises(ValueError, match="rj.stack"):
        bounds.multiclass_margin(MARGINS, scalar, margin=1)


@pytest.mark.parametrize("arguments", [{}, {"n": len(X), "convention": "bartlett"}])
@pytest.mark.parametrize(
    ("draws", "delta", "remaining"), [(64, None, 0.05), (64, 0.2, 0.15), ("all", None, 0.1)]
)
def test_chain_subtracts_the_failure_probability_of_its_estimate(
    arguments, draws, delta, remaining
):
    estimate = rj.discrepancy(rj.Stumps(), X, key=0, draws=draws, delta=0.1)
    direct = bounds.rademacher_from_discrepancy(estimate, magnitude=1)
    indirect = bounds.rademacher_from_gaussian(bounds.gaussian_from_rademacher(direct))
    for complexity in (direct, indirect, pickle.loads(pickle.dumps(direct)), copy.deepcopy(direct)):
        expected = 0.1 + complexity / 2 + 2 * math.sqrt(math.log(1 / remaining) / (2 * len(X)))
        assert bounds.classification(0.1, complexity, delta=delta, **arguments) == pytest.approx(
            expected
        )


def test_chain_checks_the_assumptions_of_its_theorem():
    complexity = bounds.rademacher_from_gaussian(rj.gaussian(rj.Linear(1e-6), X, key=0))
    for call, message in [
        (
            lambda: bounds.margin(MARGINS, complexity, margin=1, delta=0.01),
            "leaves nothing of delta",
        ),
        (lambda: bounds.margin(MARGINS, complexity, margin=1, convention="mohri"), "contradicts"),
        (lambda: bounds.classification(0.1, complexity), "rj.sign"),
        (
            lambda: bounds.classification_by_discrepancy(0.1, complexity),
            "starts from rj.discrepancy",
        ),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_comparison_of_a_number_is_a_float_that_never_fails():
    result = bounds.rademacher_from_gaussian(0.25, convention="mohri")
    number = 0.25 * math.sqrt(math.pi / 2)
    assert (result, repr(result), json.dumps(result)) == (number, repr(number), repr(number))
    assert bounds.classification(0.1, result, n=50) == bounds.classification(
        0.1, number, n=50, convention="mohri"
    )


@pytest.mark.parametrize("convention", ["bartlett", "mohri"])
@pytest.mark.parametrize("estimator", [rj.rademacher, rj.discrepancy])
def test_enumerated_interval_contains_the_float64_value(estimator, convention, rng):
    is_split = estimator is rj.discrepancy
    multipliers = oracles.enumerate_splits(6) if is_split else oracles.enumerate_signs(6)
    factor = 1 if convention == "bartlett" else 0.5
    for _ in range(10):
        x = rng.normal(size=(6, 3))
        table_values = 2 * oracles.compute_finite_suprema(
            x, multipliers, "mohri" if is_split or factor < 1 else "koltchinskii"
        )
        for cls, values in [
            (rj.Finite(), table_values),
            (0.3 * rj.Finite(), 0.3 * table_values),
            (rj.Linear(0.7), oracles.compute_linear_suprema(x, multipliers, 0.7)),
            (
                rj.Kernel(rj.RBF(0.3)),
                oracles.compute_kernel_suprema(oracles.compute_rbf_gram(x, 0.3), multipliers),
            ),
        ]:
            estimate = estimator(cls, x, key=0, draws="all", convention=convention)
            expected = factor * values.mean()
            assert (
                expected * (1 - 1e-5)
                < estimate.lower
                <= expected
                <= estimate.upper
                < expected * (1 + 1e-5)
            )
