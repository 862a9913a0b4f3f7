"""The recursion that bounds decision trees, against enumeration and quadrature."""

import math

import jax
import numpy as np
import pytest
from scipy import integrate, special, stats

import radjax as rj
from radjax._classes.trees.moment_bound import WalkConstants, bound_log_count, bound_log_moment
from tests.support import oracles

RATES = np.geomspace(0.02, 6, 12)


def count_cuts(x):
    return np.array([len(np.unique(feature)) - 1.0 for feature in x.T])


def compute_log_moments(suprema, rates, log_phis, row_count):
    log_means = special.logsumexp(rates[:, None] * suprema, 1) - math.log(len(suprema))
    return log_means - row_count * log_phis


@pytest.mark.parametrize(("depth", "max_row_count"), [(1, 12), (2, 11), (3, 8)])
def test_moment_bound_holds_for_enumerated_signs(depth, max_row_count, rng):
    walk = WalkConstants.for_signs(np.tanh(RATES))
    for _ in range(40):
        row_count = int(rng.integers(1, max_row_count + 1))
        x = rng.integers(0, rng.choice([1, 2, 4, 1000]), (row_count, rng.integers(1, 3)))
        suprema = oracles.compute_tree_sums(x, oracles.enumerate_signs(row_count), depth)
        expected = compute_log_moments(suprema, RATES, np.log(np.cosh(RATES)), row_count)
        assert (expected <= bound_log_moment(count_cuts(x), row_count, depth, walk)).all()
        log_count = bound_log_count(count_cuts(x), row_count, depth)
        assert math.log(np.sum(suprema == row_count)) <= log_count


@pytest.mark.parametrize("depth", [1, 2])
def test_moment_bound_holds_for_sampled_gaussians(depth, rng):
    rates = np.array([0.1, 0.3, 0.5])
    for row_count in (1, 2, 5, 12):
        x = rng.normal(size=(row_count, 1))
        suprema = oracles.compute_tree_sums(x, rng.normal(size=(20_000, row_count)), depth)
        expected = compute_log_moments(suprema, rates, rates**2 / 2, row_count)
        walk = WalkConstants.for_gaussians(rates)
        assert (expected <= bound_log_moment(count_cuts(x), row_count, depth, walk)).all()


def test_sign_constants_bound_enumerated_walks():
    walk = WalkConstants.for_signs(np.tanh(RATES))
    for row_count in range(1, 14):
        sums = np.pad(oracles.enumerate_signs(row_count).cumsum(1), ((0, 0), (1, 0)))
        maxima = 2 * sums.max(1) - sums[:, -1]
        expected = np.exp(compute_log_moments(maxima, RATES, np.log(np.cosh(RATES)), row_count))
        assert (expected <= (walk.intercept + walk.slope * row_count) * (1 + 1e-9)).all()
        assert (expected <= (1 + walk.tilt * row_count) * (1 + 1e-9)).all()


@pytest.mark.parametrize("rate", [0.05, 1.0, 4.0])
def test_gaussian_constants_bound_brownian_motion(rate):
    """Over a time of 1, twice the maximum minus the final value has Maxwell's distribution."""
    walk = WalkConstants.for_gaussians(np.array(rate))
    expected, _ = integrate.quad(
        lambda value: np.exp(rate * value - rate**2 / 2) * stats.maxwell.pdf(value), 0, 20
    )
    assert expected <= (walk.intercept + walk.slope) * (1 + 1e-9)
    assert 1 <= walk.tilt / special.erf(rate / math.sqrt(2)) <= 1.01


@pytest.mark.parametrize("depth", [1, 2, 3, 6])
@pytest.mark.parametrize("row_count", [100, 10**4, 10**7])
def test_count_bound_is_nearly_attained_on_one_feature(depth, row_count):
    """The worst case. These trees are the labelings with fewer than 2^depth changes of sign."""
    expected = math.log(2 * sum(math.comb(row_count - 1, count) for count in range(2**depth)))
    actual = bound_log_count(np.array([row_count - 1.0]), row_count, depth)
    assert expected <= actual <= expected + 4 ** (depth + 1) / row_count + 1e-4 * expected


def test_upper_bound_of_trees_is_below_massart_bound(rng):
    row_count, feature_count = 2000, 8
    log_count = 15 * math.log(row_count * feature_count) + 16 * math.log(2)
    bound = rj.upper_bound(rj.Trees(4), rng.normal(size=(row_count, feature_count)))
    assert bound < 0.8 * 2 * math.sqrt(2 * log_count / row_count)


def test_upper_bound_of_trees_covers_signs_and_gaussians():
    restriction = rj.Trees(4).restrict_to_sample(rj.datasets.penguins()[0])
    signs, gaussians, both = (
        restriction.compute_profile(rj.extend.BoundQuery(sampled_kind=kind), ()).bound
        for kind in ("rademacher", "gaussian", None)
    )
    assert signs < gaussians == both


@pytest.mark.slow
def test_upper_bound_of_trees_is_the_same_under_jit(rng):
    x = np.column_stack([rng.normal(size=300), rng.integers(0, 3, 300), np.ones(300)])
    compute_bound = jax.jit(lambda x: rj.upper_bound(rj.Trees(3), x))
    for sample in (x, x[:, [1, 1, 2]], x[:, [2, 2, 2]]):
        expected = float(rj.upper_bound(rj.Trees(3), sample))
        assert float(compute_bound(sample)) == pytest.approx(expected, rel=1e-5)
