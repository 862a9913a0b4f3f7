"""`bits=` with an estimate, whose upper bound must hold at the class's fraction of delta."""

import math

import numpy as np
import pytest

import radjax as rj
from radjax import bounds
from radjax.bounds._confidence import StoppingRule, Truncation, compute_lower_limit_and_slope

X = np.random.default_rng(0).normal(size=(100, 20))
REGRESSION = {"largest_loss": 1, "lipschitz": 1}


def estimate_linear_class(delta=0.05):
    return rj.rademacher(rj.Linear(norm=1), X, key=0, draws=1024, delta=delta)


def test_regression_raises_the_estimate_to_its_fraction_of_delta():
    estimate = estimate_linear_class()
    plain, one, many = (bounds.regression(0.1, estimate, bits=b, **REGRESSION) for b in (0, 1, 8))
    assert plain.terms["complexity"] == estimate.upper < one.terms["complexity"]
    assert one.terms["confidence"] == pytest.approx(2 * math.sqrt(math.log(2 / 0.025) / 200))
    expected = estimate_linear_class(0.05 / 2**8).upper
    assert many.terms["complexity"] - estimate.upper == pytest.approx(
        expected - estimate.upper, rel=0.3
    )
    assert bounds.regression(0.1, estimate, bits=math.inf, **REGRESSION) == math.inf
    capped = bounds.regression(0.1, estimate, bits=2000, **REGRESSION)
    assert capped.terms["complexity"] == pytest.approx(estimate.closed_form)


def test_regression_keeps_an_estimate_that_holds_at_its_fraction_of_delta():
    estimate = estimate_linear_class(0.0125)
    bound = bounds.regression(0.1, estimate, delta=0.05, bits=2, **REGRESSION)
    assert bound.terms["complexity"] == estimate.upper


def test_comparison_keeps_the_slope_of_its_estimate():
    complexity = bounds.gaussian_from_rademacher(estimate_linear_class())
    complexity = bounds.rademacher_from_gaussian(complexity)
    factor = bounds.regression(0, complexity, bits=3, **REGRESSION).terms["complexity"] / complexity
    estimate = estimate_linear_class()
    direct = bounds.regression(0, estimate, bits=3, **REGRESSION).terms["complexity"]
    assert factor == pytest.approx(direct / estimate.upper)


def test_limit_slope_is_that_of_the_gaussian_likelihood_ratio():
    values = np.random.default_rng(1).normal(size=50)
    counts = StoppingRule(50, 50).predict_block_draw_counts(values)
    limit, slope = compute_lower_limit_and_slope(values, 1.0, Truncation(), counts, 0.1)
    weight = math.sqrt(2 * math.log(10) / 50)
    log_ratio = (weight * (values - (limit - 3 * slope)) - weight**2 / 2).sum()
    assert log_ratio == pytest.approx(math.log(10) + 3)
