"""Each call in the theory page's table of the statements of Bartlett and Mendelson (2002)."""

import math

import jax.numpy as jnp
import numpy as np
import pytest

import radjax as rj
from radjax import bounds

ROW_COUNT = 8
X = np.random.default_rng(0).uniform(-0.5, 0.5, (ROW_COUNT, 2))
Y = np.where(X[:, 0] > 0, 1, -1)
LOSSES = np.random.default_rng(1).integers(2, size=(ROW_COUNT, 5)).astype(float)
MARGINS = Y * X[:, 0]
DEVIATION = math.sqrt(math.log(20) / (2 * ROW_COUNT))
TABLE, STUMPS = rj.Finite(X), rj.Stumps()


def enumerate_complexity(cls, x=X, estimator=rj.rademacher):
    return estimator(cls, x, key=0, draws="all", groups="rows")


def estimate_gaussian(cls):
    return rj.gaussian(cls, X, key=0, draws=256)


def test_statement_1_bounds_the_risk_from_each_form_of_complexity():
    exact = enumerate_complexity(rj.Finite(), LOSSES)
    one_draw = rj.rademacher(rj.Finite(), LOSSES, key=0, draws=1, groups="rows")
    confidences = [
        bound.terms["confidence"] / DEVIATION
        for bound in (
            bounds.dominating_cost(0.1, 0.2, n=ROW_COUNT, convention="bartlett", expected=True),
            bounds.dominating_cost(0.1, exact),
            bounds.dominating_cost(0.1, one_draw, from_draws=True),
        )
    ]
    assert confidences == pytest.approx([1, 2, math.sqrt(8)])


def test_statement_2_defines_the_discrepancy_by_the_first_half():
    expected = (X[:4].mean(0) - X[4:].mean(0)).max()
    assert rj.compute_split_discrepancy(TABLE, X).value == pytest.approx(expected, abs=1e-6)


@pytest.mark.slow
def test_statement_3_bounds_each_composite():
    complexity, shift = enumerate_complexity(TABLE).value, 2 * 0.5 / math.sqrt(ROW_COUNT)
    for cls, bound in (
        (rj.hull(TABLE), complexity),
        (-3 * TABLE, 3 * complexity),
        (rj.compose(jnp.abs, TABLE, lipschitz=1), 2 * complexity),
        (rj.shift(TABLE, 0.5), complexity + shift),
        (rj.power_loss(TABLE, Y / 2, 2), 4 * (complexity + shift / 2)),
        (TABLE + TABLE, 2 * complexity),
    ):
        assert 0 < enumerate_complexity(cls).value <= bound * (1 + 1e-5)
    assert complexity <= enumerate_complexity(rj.union(TABLE, STUMPS)).value


@pytest.mark.slow
def test_statement_4_bounds_the_risk_of_several_outputs():
    def compute_cost(scores, label):
        return jnp.clip(label * (scores[0] - scores[1]), 0, 1)

    scores = rj.stack(TABLE, TABLE)
    costs = rj.loss_class(compute_cost, scores, Y, lipschitz=math.sqrt(2))
    assert rj.upper_bound(costs, X, convention="mohri") <= math.sqrt(2) * rj.upper_bound(scores, X)
    gaussian = estimate_gaussian(rj.Finite(LOSSES))
    complexity = bounds.dominating_cost(0.1, gaussian).terms["complexity"]
    assert gaussian.value < complexity <= math.sqrt(math.pi / 2) * gaussian.upper


def test_statement_5_bounds_the_expectation_from_one_draw():
    x = np.random.default_rng(0).random(500)
    estimate = rj.rademacher(STUMPS, x, key=0, draws=1)
    margin = math.sqrt(8 * math.log(2 / 0.05) / 500)
    assert estimate.expected()[1] == pytest.approx(estimate.value + margin)


def test_statement_6_bounds_a_kernel_ball():
    empirical = float(rj.upper_bound(rj.Kernel(rj.RBF(1.0), radius=3), X))
    expected = bounds.compute_expected_kernel_bound(3, 1, ROW_COUNT)
    bound = bounds.kernel_margin(MARGINS, margin=1, radius=3, trace=ROW_COUNT)
    assert [empirical, bound.terms["complexity"]] == pytest.approx([expected] * 2, rel=1e-5)


@pytest.mark.slow
def test_statement_7_bounds_boolean_functions_and_trees():
    stumps = enumerate_complexity(STUMPS)
    conjunctions = rj.boolean(np.minimum, STUMPS, STUMPS)
    assert stumps.value <= rj.upper_bound(conjunctions, X) <= 3 * rj.upper_bound(STUMPS, X)
    bound = bounds.leaf_weighted_tree([0.5, 0.25], stumps, depth=1)
    assert bound.terms["complexity"] == 0.75


@pytest.mark.slow
def test_statement_8_bounds_linear_functions_and_two_layers():
    longest_column = np.linalg.norm(X, axis=0).max()
    for cls, count in ((rj.Linear(norm=1), 4), (rj.TwoLayer(1, "tanh"), 8)):
        bound = 2 * longest_column * math.sqrt(2 * math.log(count)) / ROW_COUNT
        assert 0 < rj.upper_bound(cls, X) <= bound


def test_statement_9_compares_the_three_complexities():
    rademacher, gaussian = enumerate_complexity(TABLE), estimate_gaussian(TABLE)
    discrepancy = enumerate_complexity(TABLE, estimator=rj.discrepancy)
    assert discrepancy.value <= bounds.discrepancy_from_rademacher(rademacher)
    assert rademacher.value <= bounds.rademacher_from_discrepancy(discrepancy, magnitude=0.5)
    assert rademacher.value <= bounds.rademacher_from_gaussian(gaussian)
    assert gaussian.value <= bounds.gaussian_from_rademacher(rademacher)
    lower, upper = rj.discrepancy(TABLE, X, key=0, draws=1).expected((-0.5, 0.5))
    assert lower <= discrepancy.value <= upper


def test_statement_10_bounds_the_error_of_classifiers():
    split = rj.compute_split_discrepancy(rj.Finite(), LOSSES, exchangeable=True, groups="rows")
    bound = bounds.classification_by_discrepancy(0.1, split)
    assert bound == pytest.approx(0.1 + split.value + 3 * DEVIATION, abs=1e-4)
    bound = bounds.classification(0.1, 0.2, n=ROW_COUNT, convention="bartlett", expected=True)
    assert bound == pytest.approx(0.2 + DEVIATION)
    by_entropy = bounds.vc_entropy(rj.compute_vc_entropy(STUMPS, X).upper, ROW_COUNT)
    by_dimension = bounds.vc_dimension(rj.compute_vc_dimension(STUMPS, X).upper, ROW_COUNT)
    assert estimate_gaussian(STUMPS).value <= by_entropy <= by_dimension
