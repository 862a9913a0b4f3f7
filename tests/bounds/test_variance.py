"""Bousquet's bound, against exact distributions on small sample spaces."""

import itertools
import math

import numpy as np
import pytest
from scipy import stats

import radjax as rj
from radjax.bounds._variance import bound_largest_variance, compute_bousquet_term

OPTIONS = {"n": 20_000, "convention": "bartlett"}
DELTAS = (0.9, 0.5, 0.1, 0.01)


def enumerate_samples(seed, n):
    """Return a random class on three points, its moments, and all samples' counts and weights."""
    generator = np.random.default_rng(seed)
    costs = generator.random((3, generator.integers(1, 5)))
    costs = costs.round() if seed % 2 else costs  # values of 0 and 1 are the worst case
    probabilities = generator.dirichlet(np.ones(3))
    pairs = itertools.combinations_with_replacement(range(n + 1), 2)
    counts = np.array([(first, second - first, n - second) for first, second in pairs])
    risks = probabilities @ costs
    variance = (probabilities @ (costs - risks) ** 2).max()
    return costs, risks, variance, counts, stats.multinomial.pmf(counts, n, probabilities)


@pytest.mark.parametrize("n", [1, 2, 10, 60])
def test_bousquet_term_fails_with_probability_at_most_delta(n):
    for seed in range(30):
        costs, risks, variance, counts, weights = enumerate_samples(seed, n)
        gaps = (risks - counts @ costs / n).max(1)
        expected_gap = max(weights @ gaps, 0)
        for delta in DELTAS:
            term = compute_bousquet_term(expected_gap, variance, -math.log(delta) / n)
            assert weights[gaps > expected_gap + term].sum() <= delta


@pytest.mark.parametrize("n", [1, 2, 10, 60])
def test_largest_variance_bound_fails_with_probability_at_most_delta(n):
    for seed in range(10):
        costs, _, variance, counts, weights = enumerate_samples(seed, n)
        sample_variances = (counts @ costs**2 / n - (counts @ costs / n) ** 2).max(1).clip(0)
        for delta in DELTAS:
            limits = [bound_largest_variance(s, n, -math.log(delta)) for s in sample_variances]
            assert weights[np.array(limits) < variance].sum() <= delta


@pytest.mark.parametrize(("name", "event_count"), [("variance", 2), ("sample_variance", 3)])
def test_bousquet_bound_matches_its_formula(name, event_count):
    n, variance = 20_000, 0.03
    u = math.log(event_count * 8 / 0.01) / n
    expected_complexity = 0.004 + u + math.sqrt(u**2 + 2 * u * 0.004)
    if name == "sample_variance":
        s, w = variance * n / (n - 1), u * n / (n - 1)
        variance = s + w + math.sqrt(w**2 + 2 * w * s)
    expected = expected_complexity + math.sqrt(2 * u * (variance + 2 * expected_complexity)) + u / 3
    options = {name: 0.03, "delta": 0.01, "bits": 3, "n": n, "convention": "mohri"}
    bound = rj.bounds.compute_bousquet_bound(0.1, 0.002, **options)
    assert bound == pytest.approx(0.1 + expected, rel=1e-12)
    assert list(bound.terms) == ["mean cost", "complexity", "confidence"]


def test_bousquet_bound_leaves_part_of_delta_to_an_estimate_and_to_mixing():
    costs = np.random.default_rng(0).random((400, 3)) / 10
    blocks = rj.TimeBlocks(size=4, beta=1e-4)
    estimate = rj.rademacher(rj.Finite(), costs, key=0, draws=64, groups=blocks)
    options = {"n": 100, "convention": "bartlett", "delta": 0.025 - 99e-4}
    expected = rj.bounds.compute_bousquet_bound(0.05, estimate.upper, variance=0.01, **options)
    bound = rj.bounds.compute_bousquet_bound(0.05, estimate, variance=0.01)
    assert bound == pytest.approx(expected)


def test_bousquet_bound_covers_the_rows_without_copies():
    distinct = np.random.default_rng(0).random((300, 3)) / 10
    costs = np.vstack([distinct, distinct[:60]])
    estimate = rj.rademacher(rj.Finite(), costs, key=0, draws=64)
    bound = rj.bounds.compute_bousquet_bound(0.05, estimate, sample_variance=0.001)
    options = {"sample_variance": 0.0012, "n": 300, "convention": "bartlett", "delta": 0.025}
    expected = rj.bounds.compute_bousquet_bound(0.06, 1.2 * estimate.upper, **options)
    assert "repeated rows" in bound.terms and bound == pytest.approx(expected)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({}, TypeError, "pass either"),
        ({"variance": 0.1, "sample_variance": 0.1}, TypeError, "pass either"),
        ({"variance": -0.1}, ValueError, "variance must be between 0 and 1"),
        ({"sample_variance": math.nan}, ValueError, "sample_variance must be between 0 and 1"),
    ],
)
def test_bousquet_bound_rejects_an_invalid_variance(arguments, error, message):
    with pytest.raises(error, match=message):
        rj.bounds.compute_bousquet_bound(0.1, 0.01, **OPTIONS, **arguments)
