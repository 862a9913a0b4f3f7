"""The confidence term of the uniform bounds, against enumeration of small populations."""

import math

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from radjax import bounds
from radjax.bounds._uniform import compute_confidence_term
from tests.support.discrete_populations import (
    compute_gaps,
    compute_suprema,
    draw_population,
    enumerate_samples,
    enumerate_signs,
)


def get_difference(theorem, n):
    """The bounded difference, times n, that the theorem's confidence term assumes."""
    bound = theorem(0, 0, n=n, convention="bartlett", delta=math.exp(-2))
    return bound.terms["confidence"] * math.sqrt(n)


def compute_largest_difference(costs, probabilities, multipliers):
    """n times the most that replacing one row moves the largest gap minus the mean supremum."""
    n = multipliers.shape[1]
    samples = enumerate_samples(len(costs), n)
    complexities = compute_suprema(costs, samples, multipliers).mean(-1)
    return n * np.ptp(compute_gaps(costs, probabilities, samples) - complexities, axis=0).max()


def test_dominating_cost_covers_the_differences_of_random_populations(rng):
    for n in rng.integers(1, 6, 200).tolist():
        difference = compute_largest_difference(*draw_population(rng), enumerate_signs(n))
        assert difference <= get_difference(bounds.dominating_cost, n) + 1e-9


def test_dominating_cost_has_a_difference_that_is_attained():
    """A row at the first point has the gap 1 and no complexity; at the second, the reverse."""
    costs, probabilities = np.array([[0.0, 0.0], [1, 0], [1, 0]]), np.array([0.0, 0.5, 0.5])
    difference = compute_largest_difference(costs, probabilities, enumerate_signs(1))
    assert difference == pytest.approx(get_difference(bounds.dominating_cost, 1))


def test_classification_by_discrepancy_covers_differences_above_two(rng):
    differences = []
    for n in rng.choice([2, 4], 200).tolist():
        signs = enumerate_signs(n)
        splits = signs[signs.sum(1) == 0]
        differences.append(compute_largest_difference(*draw_population(rng), splits))
    assert 2.5 < max(differences) <= get_difference(bounds.classification_by_discrepancy, 4) + 1e-9


def test_signed_complexity_is_self_bounding(rng):
    for n in rng.integers(1, 8, 100):
        costs, signs = draw_population(rng, n)[0], enumerate_signs(n)
        total = 2 * (signs @ costs).max(1).mean()
        drops = np.array([total - 2 * (signs * row @ costs).max(1).mean() for row in 1 - np.eye(n)])
        assert drops.min() >= -1e-12 and drops.max() <= 1 + 1e-12 and drops.sum() <= total + 1e-9


@pytest.mark.parametrize("self_bounding", [False, True])
def test_confidence_term_has_an_exact_failure_rate_below_delta(self_bounding):
    """For the class {0, f} with binary f, both the gap and R depend on one binomial count."""
    n = 200
    counts = np.arange(n + 1)
    sums = np.abs(2 * counts - counts[:, None])
    complexities = (stats.binom.pmf(counts, counts[:, None], 0.5) * sums).sum(1) / n
    for delta in (0.9, 0.5, 0.05):
        terms = compute_confidence_term(complexities, n, -math.log(delta), self_bounding)
        for risk in np.linspace(0.01, 0.99, 50):
            has_failed = risk > counts / n + complexities + terms
            assert stats.binom.pmf(counts, n, risk)[has_failed].sum() <= delta


def test_self_bounding_term_is_at_most_the_default_at_half_delta():
    complexities = np.array([0, 0.05, 0.3, 5, np.inf])
    terms = compute_confidence_term(complexities, 10_000, 3.0, True)
    assert terms[1] < compute_confidence_term(0, 10_000, 3.0, False)
    assert terms[2:] == pytest.approx(compute_confidence_term(0, 10_000, 3 + math.log(2), False))
    traced = compute_confidence_term(jnp.asarray(complexities), 10_000, 3.0, True)
    assert np.asarray(traced) == pytest.approx(terms)
