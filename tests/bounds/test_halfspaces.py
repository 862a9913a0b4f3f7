"""The bounds that count sign patterns on a random subset of the rows."""

import math

import numpy as np
import pytest

import radjax as rj
from radjax.bounds._halfspaces import (
    _compute_log_pattern_counts,
    bound_affine_halfspaces,
    tabulate_sign_bounds,
)
from tests.support import oracles
from tests.support.halfspaces import enumerate_sign_patterns

SPACES = ("linear", "with constants", "affine")


def draw_patterns(rng, space):
    """Return a table of patterns and its dimension. Small entries give zero and collinear rows."""
    row_count, limit = rng.integers(1, 9), rng.choice([1, 2, 30])
    dimension = int(rng.integers(1, 3 if space == "affine" else 4))
    features = rng.integers(-limit, limit + 1, (row_count, dimension))
    if space == "with constants":
        features[:, 0] = 1
    offset = rng.integers(1, limit + 1, row_count) if space == "affine" else 0
    return enumerate_sign_patterns(features, offset), min(dimension, row_count)


def test_pattern_oracle_matches_covers_count():
    points = np.arange(8)
    assert enumerate_sign_patterns(points[:, None] ** np.arange(3)).shape[1] == 2 * (1 + 7 + 21)
    # Four cells, four rays and the origin.
    assert enumerate_sign_patterns(np.array([[1, 0], [-1, 0], [0, 1], [0, -1]])).shape[1] == 9


@pytest.mark.parametrize("space", SPACES)
def test_sign_bounds_exceed_enumerated_means(rng, space):
    for _ in range(25):
        table, dimension = draw_patterns(rng, space)
        n = len(table)
        for multipliers in (oracles.enumerate_signs(n), rng.normal(size=(2000, n))):
            sums = multipliers @ table
            for is_absolute in (False, True):
                with_negatives = is_absolute and space != "with constants"
                bounds = tabulate_sign_bounds(
                    n, dimension, is_linear=space != "affine", with_negatives=with_negatives
                )
                mean = (np.abs(sums) if is_absolute else sums).max(1).mean()
                assert mean <= bounds[-1] + 1e-12  # they are equal on a shattered sample


@pytest.mark.parametrize("space", SPACES)
def test_pattern_counts_bound_the_exponential_moment(rng, space):
    """This is the inequality before Jensen's, which has far less slack than the mean."""
    exponents = np.array([0.01, 0.3, 1.0, 4.0])
    for _ in range(25):
        table, dimension = draw_patterns(rng, space)
        n = len(table)
        suprema = (oracles.enumerate_signs(n) @ table).max(1)
        moments = np.exp(np.outer(suprema, exponents)).mean(0) / np.cosh(exponents) ** n
        counts = _compute_log_pattern_counts(n, dimension, np.tanh(exponents), space != "affine")
        assert (np.log(moments) <= counts[-1] + 1e-12).all()


def test_pattern_counts_are_attained_by_a_shattered_sample():
    n, exponent = 12, 0.7
    counts = _compute_log_pattern_counts(n, n, np.tanh([exponent]), is_linear=True)
    assert counts[-1, 0] == pytest.approx(n * (exponent - math.log(math.cosh(exponent))))


def test_halfspace_bound_exceeds_the_mean_for_thresholds_on_many_rows(rng):
    n = 4000
    for multipliers in (oracles.sample_signs(200, n), rng.normal(size=(200, n))):
        prefix_sums = multipliers.cumsum(1)
        mean = np.abs(2 * prefix_sums - prefix_sums[:, -1:]).max(1).mean()
        assert mean < bound_affine_halfspaces(n, 1) < 2.3 * mean


@pytest.mark.parametrize(
    ("n", "feature_count", "max_ratio"),
    [(1, 1, 1), (5, 9, 1), (342, 4, 0.8), (1000, 50, 0.89), (10**6, 3, 0.7), (10**5, 5000, 1)],
)
def test_halfspace_bound_is_below_sauers(n, feature_count, max_ratio):
    sauer_bound = n * rj.bounds.vc_dimension(feature_count + 1, n, convention="mohri")
    assert 0 < bound_affine_halfspaces(n, feature_count) <= max_ratio * sauer_bound * (1 + 1e-12)
