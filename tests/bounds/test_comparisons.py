"""The comparisons and counting bounds, against enumeration."""

import itertools
import math

import numpy as np
import pytest

import radjax as rj
from radjax import bounds
from tests.support import oracles

CONVENTIONS = ("bartlett", "koltchinskii", "mohri")


def generate_random_tables(rng, count):
    for _ in range(count):
        shape = rng.integers(2, 10), rng.integers(1, 12)
        yield rng.choice([-1.0, 1.0], shape, p=(probability := rng.uniform(), 1 - probability))
        yield rng.normal(rng.normal(), 1, shape) * (rng.uniform(size=shape) < 0.6)


@pytest.mark.parametrize("convention", CONVENTIONS)
def test_comparisons_and_massart_hold_on_random_tables(convention, rng):
    for table in generate_random_tables(rng, 40):
        n, count = table.shape
        magnitude = np.abs(table).max()
        rademacher = (
            oracles.compute_finite_suprema(table, oracles.enumerate_signs(n), convention).mean()
            + 1e-12
        )
        discrepancy = (
            oracles.compute_finite_suprema(table, oracles.enumerate_splits(n), "mohri").mean()
            * (1 + (convention == "bartlett"))
            + 1e-12
        )
        gaussians = rng.normal(size=(2000, n))
        draws = (
            oracles.compute_finite_suprema(table, gaussians, convention)
            + oracles.compute_finite_suprema(table, -gaussians, convention)
        ) / 2
        lower, upper = (
            draws.mean() + sign * (4 * draws.std() / math.sqrt(len(draws)) + 1e-12)
            for sign in (-1, 1)
        )
        options = {"n": n, "convention": convention}
        assert rademacher <= bounds.rademacher_from_gaussian(upper, convention=convention) + 1e-9
        assert lower <= bounds.gaussian_from_rademacher(rademacher, **options)
        assert (
            discrepancy
            <= bounds.discrepancy_from_rademacher(rademacher, magnitude=magnitude, **options) + 1e-9
        )
        assert (
            rademacher
            <= bounds.rademacher_from_discrepancy(discrepancy, magnitude=magnitude, **options)
            + 1e-9
        )
        max_rms = np.sqrt(np.square(table).mean(0)).max()
        assert (
            max(rademacher, lower)
            <= bounds.massart(count, n, magnitude=max_rms, convention=convention) + 1e-9
        )


def test_vc_quantities_match_brute_force(rng):
    for table in list(generate_random_tables(rng, 40))[::2]:
        n = len(table)
        columns = set(map(tuple, table.T))
        sets = (
            rows
            for count in range(min(n, 3) + 1)
            for rows in itertools.combinations(range(n), count)
        )
        dimension = max(
            len(rows)
            for rows in sets
            if len(set(map(tuple, table[list(rows)].T))) == 2 ** len(rows)
        )
        assert bounds.empirical_vc_dimension(table) == dimension
        assert 2 ** bounds.empirical_vc_entropy(table > 0) == pytest.approx(len(columns))
        assert (
            len(columns)
            <= bounds.sauer(dimension, n)
            == sum(math.comb(n, i) for i in range(dimension + 1))
        )
        expected = oracles.compute_finite_suprema(table, oracles.enumerate_signs(n)).mean()
        assert (
            expected
            <= bounds.vc_entropy(math.log2(len(columns)), n)
            <= bounds.vc_dimension(dimension, n) + 1e-12
        )
    assert bounds.empirical_vc_dimension(oracles.enumerate_signs(9).T) == 9
    assert bounds.empirical_vc_dimension(oracles.build_stump_table(np.arange(50.0)[:, None])) == 2


def test_counting_bounds_match_closed_forms_and_are_monotone():
    assert bounds.massart(10, 1000) == pytest.approx(2 * math.sqrt(2 * math.log(20) / 1000))
    assert bounds.massart(2**5000, 10**6, convention="mohri") == pytest.approx(
        bounds.vc_entropy(5000, 10**6, convention="mohri")
    )
    increasing = [
        bounds.vc_dimension(dimension, 10**8)
        for dimension in (0, 1, 5, 10**5, 10**5 + 1, 10**8, 10**9)
    ]
    assert increasing == sorted(increasing) and increasing[-1] == 2
    decreasing = [bounds.vc_dimension(5, n) for n in (1, 10, 100, 10**9)]
    assert decreasing == sorted(decreasing, reverse=True)


def test_comparison_uses_the_upper_bound_convention_and_n_of_an_estimate(standardized):
    estimate = rj.rademacher(rj.Linear(), standardized, key=0, draws=64, convention="mohri")
    as_number = bounds.discrepancy_from_rademacher(
        estimate.upper, n=342, convention="mohri", magnitude=0.01
    )
    assert bounds.discrepancy_from_rademacher(estimate, magnitude=0.01) == as_number
    for call, message in [
        (lambda: bounds.rademacher_from_gaussian(estimate), "starts from rj.gaussian"),
        (
            lambda: bounds.gaussian_from_rademacher(estimate, convention="bartlett"),
            "contradicts the estimate",
        ),
        (lambda: bounds.gaussian_from_rademacher(0.1, n=5), "needs its convention"),
        (lambda: bounds.gaussian_from_rademacher(0.1, convention="mohri"), "pass n="),
        (lambda: bounds.rademacher_from_gaussian(math.nan, convention="mohri"), "at least 0"),
        (lambda: bounds.massart(0, 5), "at least 1"),
        (lambda: bounds.sauer(1.5, 5), "non-negative integer"),
        (lambda: bounds.empirical_vc_entropy(standardized), "at most two values"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            call()


@pytest.mark.slow
def test_empirical_vc_dimension_rejects_an_intractable_search(rng):
    with pytest.raises(ValueError, match="too large to search"):
        bounds.empirical_vc_dimension(rng.choice([-1, 1], (300, 5000)))
