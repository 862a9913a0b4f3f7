"""Tail means, and the bounds that use them, against enumeration of all signs."""

import functools

import numpy as np
import pytest
from scipy import stats

from experiments.evidence import contraction
from experiments.evidence.contraction import compute_tail_mean
from experiments.evidence.failure_rates import CONTROL, DELTA, is_rate_exceeded, run_simulations
from radjax.bounds._tail_means import TailMean
from tests.support import oracles

TAIL_MEANS = [TailMean(1), TailMean(2), TailMean(5), TailMean(0, 1), TailMean(2, 1)]


@pytest.mark.parametrize("tail_mean", TAIL_MEANS, ids=str)
def test_majorant_is_exact_on_its_values_and_larger_on_others(tail_mean, rng):
    for _ in range(20):
        values, others = rng.exponential(size=(2, 64)).round(1)
        slopes, intercepts = tail_mean.compute_majorant(values)
        means = [(np.outer(each, slopes) + intercepts).max(1).mean() for each in (values, others)]
        assert means[0] == pytest.approx(compute_tail_mean(values, *tail_mean))
        assert means[1] >= compute_tail_mean(others, *tail_mean) - 1e-12


@pytest.mark.parametrize("tail_mean", TAIL_MEANS, ids=str)
def test_factors_are_attained_or_exceed_their_worst_cases(tail_mean):
    spike = np.eye(1, 64)[0]
    assert compute_tail_mean(spike, *tail_mean) == pytest.approx(tail_mean.max_density / 64)
    # The Cauchy-Schwarz inequality is an equality for the density itself.
    totals = [compute_tail_mean(1.0 * (np.arange(64) < size), *tail_mean) for size in range(65)]
    density = 64 * np.diff(totals)
    expected = density.mean() + tail_mean.deviation_factor * density.std()
    assert compute_tail_mean(density, *tail_mean) == pytest.approx(expected)
    gaussian = stats.norm.ppf((np.arange(2**14) + 0.5) / 2**14)
    assert compute_tail_mean(gaussian, *tail_mean) <= tail_mean.scale_factor
    assert compute_tail_mean(abs(gaussian), *tail_mean) <= tail_mean.hilbert_factor


def test_hilbert_factor_bounds_enumerated_sums(rng):
    signs = oracles.enumerate_signs(8)
    samples = [np.eye(8, 1).repeat(size, 0)[:8] / size**0.5 for size in range(1, 9)]
    samples += [contraction.draw_rows(rng) for _ in range(100)]
    for x in samples:
        norms = np.linalg.norm(signs @ x, axis=1)
        for count in range(9):
            assert compute_tail_mean(norms, count) <= TailMean(count).hilbert_factor + 1e-12


def test_hilbert_factor_has_the_derived_values_and_grows_like_a_root():
    factors = [TailMean(count).hilbert_factor for count in range(3)]
    assert factors == pytest.approx(np.sqrt([1, 5 / 4, 27 / 16]))
    for count in (3, 10, 64, 10**4):
        assert TailMean(count).hilbert_factor < 1 + np.sqrt(count * np.log(2))


@pytest.mark.parametrize("simulation", contraction.ENUMERATED_SIMULATIONS)
def test_bounds_exceed_the_enumerated_complexity_on_every_sample(simulation):
    trial_count = 100 if simulation is contraction.simulate_relu_networks else 25
    for result in run_simulations([simulation], trial_count):
        assert result.failures.any() == result.name.startswith(CONTROL), result.name


@pytest.mark.parametrize("p", [1, 2])
def test_sampled_tail_limit_fails_at_most_at_delta(p):
    simulation = functools.partial(contraction.simulate_sampled_tail, p)
    limit, control = run_simulations([simulation], 100)
    assert not is_rate_exceeded(limit.failures, DELTA / 2)
    assert is_rate_exceeded(control.failures, DELTA)
    assert np.median(limit.bounds / limit.true_values) < 1.15
