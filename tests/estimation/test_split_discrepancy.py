"""The discrepancy of one given split, and the risk bound that uses it."""

import math

import numpy as np
import pytest

import radjax as rj
from radjax import bounds
from tests.support.discrete_populations import (
    compute_gaps,
    compute_suprema,
    draw_population,
    enumerate_samples,
)

LOSSES = np.random.default_rng(0).random((41, 30))


def compute_discrepancy(split=None, losses=LOSSES, **options):
    return rj.compute_split_discrepancy(rj.Finite(), losses, split, **options)


def compute_reference(losses, mask):
    return (losses[mask].mean(0) - losses[~mask].mean(0)).max()


def test_split_discrepancy_is_the_largest_difference_of_means(rng):
    assert compute_discrepancy().value == pytest.approx(
        compute_reference(LOSSES, np.arange(41) < 20), abs=1e-6
    )
    for size in (1, 7, 40):
        indices = rng.permutation(41)[:size]
        mask = np.isin(np.arange(41), indices)
        result, expected = compute_discrepancy(indices), compute_reference(LOSSES, mask)
        assert result.exact and result.sizes == (size, 41 - size)
        assert expected <= result.upper <= expected + 1e-4
        halved = compute_discrepancy(mask, convention="mohri")
        assert halved.value == pytest.approx(expected / 2, abs=1e-6)


def test_split_discrepancy_keeps_groups_whole():
    groups = np.arange(40) % 10
    result = compute_discrepancy(groups < 3, LOSSES[:40], groups=groups)
    assert result.value == pytest.approx(compute_reference(LOSSES[:40], groups < 3), abs=1e-6)
    assert result.sizes == (3, 7) and "3 and 7 groups" in result.explain()
    with pytest.raises(ValueError, match="separates row 10"):
        compute_discrepancy([0, 1], LOSSES[:40], groups=groups)


def test_risk_bound_covers_the_differences_of_every_split_size(rng):
    """McDiarmid's term is sqrt(sum of squared differences) at delta = exp(-2)."""
    ratios = []
    for n in rng.integers(2, 6, 100).tolist():
        costs, probabilities = draw_population(rng)
        size = int(rng.integers(1, n))
        result = compute_discrepancy(np.arange(size), LOSSES[:n], exchangeable=True, groups="rows")
        term = bounds.classification_by_discrepancy(0, result, delta=math.exp(-2)).terms
        samples = enumerate_samples(len(costs), n)
        multipliers = np.where(np.arange(n) < size, 1 / size, 1 / (size - n))[None] * n / 2
        excess = compute_gaps(costs, probabilities, samples)
        excess -= compute_suprema(costs, samples, multipliers)[..., 0]
        assert (probabilities[samples].prod(-1) * excess).sum() <= 1e-12
        differences = [np.ptp(excess, axis=row).max() for row in range(n)]
        ratios.append(np.linalg.norm(differences) / term["confidence"])
    assert 0.9 < max(ratios) <= 1 + 1e-9


def test_risk_bound_has_the_constant_three_for_equal_halves():
    result = compute_discrepancy(losses=LOSSES[:40], exchangeable=True)
    assert bounds.classification_by_discrepancy(0.1, result) == pytest.approx(
        0.1 + result.upper + 3 * math.sqrt(math.log(20) / 80)
    )


class SearchedColumns(rj.FunctionClass):
    def signed_suprema(self, x, multipliers):
        return multipliers @ x[:, 0]


@pytest.mark.parametrize(
    ("cls", "x", "exchangeable", "message"),
    [
        (rj.Finite(), LOSSES, False, "exchangeable=True"),
        (rj.Finite(), np.vstack([LOSSES, LOSSES]), True, "duplicate"),
        (rj.Finite(), np.vstack([LOSSES, LOSSES[:3]]), True, "duplicate"),
        (rj.Stumps(), LOSSES, True, "rj.loss_class"),
        (SearchedColumns(), LOSSES, True, "may be too small"),
    ],
)
def test_risk_bound_rejects_an_unsafe_discrepancy(cls, x, exchangeable, message):
    result = rj.compute_split_discrepancy(cls, x, exchangeable=exchangeable)
    with pytest.raises(ValueError, match=message):
        bounds.classification_by_discrepancy(0.1, result)


def test_comparison_rejects_the_discrepancy_of_one_split():
    with pytest.raises(ValueError, match="kind='split discrepancy'"):
        bounds.rademacher_from_discrepancy(compute_discrepancy(exchangeable=True), magnitude=1)


@pytest.mark.parametrize(
    ("split", "message"),
    [
        ([], "selects 0 of 41 rows"),
        (np.ones(41, bool), "selects 41 of 41 rows"),
        (np.ones(40, bool), "40 entries"),
        (np.arange(41) % 2, "repeats the row index 0"),
        ([-1], "row index -1"),
        ([41], "row index 41"),
        (0.5, "Boolean mask"),
    ],
)
def test_split_discrepancy_rejects_an_invalid_split(split, message):
    with pytest.raises((TypeError, ValueError), match=message):
        compute_discrepancy(split)
