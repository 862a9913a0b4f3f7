"""The risk bounds from a fixed number of draws, with no Monte Carlo correction."""

import math

import numpy as np
import pytest
from scipy import special

import radjax as rj
from radjax import bounds
from tests.support.discrete_populations import (
    compute_gaps,
    compute_suprema,
    draw_population,
    enumerate_samples,
    enumerate_signs,
)

COSTS = np.random.default_rng(0).random((100, 40))


def estimate_costs(**options):
    return rj.rademacher(rj.Finite(), COSTS, key=0, **options)


@pytest.mark.parametrize("draw_count", [1, 3])
def test_confidence_term_covers_the_moment_generating_function(draw_count, rng):
    """A term sqrt(2 v ln(1/delta)) needs ln E exp(t (gap - mean draw)) <= t^2 v / 2."""
    estimate = estimate_costs(draws=draw_count, delta=math.exp(-0.5))
    unit_variance = (
        100 * bounds.dominating_cost(0, estimate, from_draws=True).terms["confidence"] ** 2
    )
    ratios = []
    single_function = np.array([[0.0], [1.0]]), np.array([0.5, 0.5])
    for costs, probabilities in [single_function, *(draw_population(rng) for _ in range(60))]:
        n = int(rng.integers(1, 5))
        samples = enumerate_samples(len(costs), n)
        gaps = compute_gaps(costs, probabilities, samples)
        suprema = compute_suprema(costs - 0.5, samples, enumerate_signs(n))
        for rate in (0.1, 1, 10):
            draws = np.log(np.exp(-rate * suprema / draw_count).mean(-1)) * draw_count
            moment = special.logsumexp(rate * gaps + draws, b=probabilities[samples].prod(-1))
            ratios.append(moment / (rate**2 * unit_variance / (2 * n)))
    assert 0.4 < max(ratios) <= 1


@pytest.mark.parametrize(
    ("kind", "factor", "draw_count"),
    [("rademacher", 1, 1), ("rademacher", 1, 300), ("gaussian", math.sqrt(math.pi / 2), 3)],
)
def test_dominating_cost_uses_the_draws_of_the_centered_costs(kind, factor, draw_count):
    multipliers = np.asarray(rj.multipliers(0, draw_count, 100, kind))
    centered = factor * 2 * (multipliers @ (COSTS - 0.5)).max(1).mean() / 100
    confidence = 2 * math.sqrt((1 + factor**2 / draw_count) * math.log(4 / 0.05) / 200)
    for convention in ("mohri", "bartlett"):
        estimate = getattr(rj, kind)(
            rj.Finite(), COSTS, key=0, draws=draw_count, convention=convention
        )
        terms = bounds.dominating_cost(0.1, estimate, from_draws=True, bits=2).terms
        assert terms["confidence"] == pytest.approx(confidence)
        assert centered <= terms["complexity"]
        assert convention == "bartlett" or terms["complexity"] <= centered + 1e-4


def test_dominating_cost_uses_one_multiplier_for_each_group():
    groups = np.arange(100) // 2
    means = COSTS.reshape(50, 2, -1).mean(1)
    grouped = estimate_costs(draws=2, groups=groups)
    expected = rj.rademacher(rj.Finite(), means, key=0, draws=2)
    assert bounds.dominating_cost(0, grouped, from_draws=True) == pytest.approx(
        bounds.dominating_cost(0, expected, from_draws=True)
    )


def test_classification_uses_half_of_one_draw():
    estimate = rj.rademacher(rj.Stumps(), COSTS[:, :3], key=0, draws=1)
    bound = bounds.classification(0.1, estimate, from_draws=True)
    expected = 0.1 + estimate.value / 2 + math.sqrt(4 * math.log(20) / 100)
    assert expected <= bound <= expected + 1e-4
    assert bound < bounds.classification(0.1, estimate) + 0.1


def test_from_draws_keeps_an_enumerated_estimate():
    estimate = rj.rademacher(rj.Finite(), COSTS[:8], key=0, draws="all")
    assert bounds.dominating_cost(0, estimate, from_draws=True) == bounds.dominating_cost(
        0, estimate
    )


class SearchedColumns(rj.FunctionClass):
    def signed_suprema(self, x, multipliers):
        return multipliers @ x[:, 0]


@pytest.mark.parametrize(
    ("create_complexity", "options", "message"),
    [
        (lambda: rj.rademacher(SearchedColumns(), COSTS, key=0, draws=1), {}, "exact suprema"),
        (estimate_costs, {}, "fixed beforehand"),
        (lambda: 0.1, {"n": 100, "convention": "bartlett"}, "needs an Estimate"),
        (lambda: estimate_costs(draws=1).expected((0, 1)), {}, "needs an Estimate"),
        (lambda: estimate_costs(draws=1), {"self_bounding": True}, "omit self_bounding"),
        (lambda: estimate_costs(draws=1), {"expected": True}, "measured on one sample"),
    ],
)
def test_from_draws_rejects_what_the_proof_does_not_cover(create_complexity, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        bounds.dominating_cost(0.1, create_complexity(), from_draws=True, **options)
