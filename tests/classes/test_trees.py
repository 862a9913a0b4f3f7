"""Stumps and trees against the table of every member."""

import jax
import numpy as np
import pytest

import radjax as rj
from tests.support import oracles
from tests.support.marks import mark_slow
from tests.support.oracles import assert_close
from tests.support.random_classes import build_tree_table


@pytest.mark.further_cases_slow
@pytest.mark.parametrize("kind", ["rademacher", "gaussian"])
@pytest.mark.parametrize(("n", "level_count"), [(1, 1), mark_slow(65, 3), (1000, 400)])
def test_stumps_never_split_equal_values(kind, n, level_count, rng):
    x = rng.integers(0, level_count, (n, 3))
    multipliers = rj.multipliers(1, 30, n, kind)
    expected = oracles.compute_finite_suprema(oracles.build_stump_table(x), multipliers)
    assert_close(getattr(rj, kind)(rj.Stumps(), x, key=1, draws=30).suprema, expected)
    assert_close(jax.jit(rj.suprema)(rj.Stumps(), x, multipliers), expected)


def test_stumps_split_gaussians_that_exceed_the_batch_memory(rng, monkeypatch):
    x = rng.normal(size=(100, 2))
    draws = rj.multipliers(0, 70, 100, "gaussian")
    expected = oracles.compute_finite_suprema(oracles.build_stump_table(x), draws)
    monkeypatch.setattr("radjax._ops.multipliers.get_batch_bytes", lambda: 2**13)
    assert_close(rj.gaussian(rj.Stumps(), x, key=0, draws=70).suprema, expected)


def test_stumps_separate_values_that_float32_would_merge():
    timestamps = 1.7e9 + np.arange(10.0)
    expected = oracles.compute_finite_suprema(
        oracles.build_stump_table(timestamps[:, None]), oracles.enumerate_signs(10)
    ).mean()
    assert rj.rademacher(rj.Stumps(), timestamps, key=0, draws="all").value == pytest.approx(
        expected
    )


def test_stumps_order_values_that_differ_in_their_last_bits(rng):
    steps = rng.permutation(10) - 4
    signs = oracles.enumerate_signs(10)
    for x in (1 + steps * 2.0**-52, -1 - steps * 2.0**-52, 2**62 + steps):
        assert_close(
            rj.suprema(rj.Stumps(), x, signs),
            oracles.compute_finite_suprema(oracles.build_stump_table(steps[:, None]), signs),
        )


def test_stump_sums_do_not_overflow_int16():
    n = 70_000
    signs = np.where(np.arange(n) < 40_000, 1, -1)[None]
    assert rj.suprema(rj.Stumps(), np.arange(n), signs)[0] == pytest.approx(2)


@pytest.mark.further_cases_slow
@pytest.mark.parametrize("depth", [1, 2, 3])
def test_tree_complexity_lies_between_search_and_counting_bound(depth, rng):
    for x in (rng.normal(size=(7, 2)), rng.integers(0, 3, (7, 2)), np.ones((7, 2))):
        expected = oracles.compute_finite_suprema(
            build_tree_table(x, depth), oracles.enumerate_signs(7)
        ).mean()
        estimate = rj.rademacher(rj.Trees(depth), x, key=0, draws="all")
        assert estimate.exact == (depth < 3)
        assert (
            expected * (1 - 1e-6 if estimate.exact else 0.97)
            <= estimate.value
            <= expected * (1 + 1e-6)
        )
        assert (
            expected * (1 - 1e-6) <= estimate.upper <= rj.upper_bound(rj.Trees(depth), x) <= 2.00001
        )


@pytest.mark.slow
def test_trees_match_recursion_with_real_multipliers_and_ties(rng):
    x = rng.integers(0, 6, (40, 3))
    weights = rng.normal(size=(8, 40))
    depth_2, depth_3 = (2 / 40 * oracles.compute_tree_sums(x, weights, depth) for depth in (2, 3))
    assert_close(rj.suprema(rj.Trees(2), x, weights), depth_2)
    actual = rj.suprema(rj.Trees(3), x, weights)
    assert (actual >= depth_2 - 1e-6).all() and (actual <= depth_3 + 1e-6).all()
    assert actual.mean() > 0.9 * depth_3.mean()


def test_deep_tree_labels_every_distinct_row_and_no_more(rng):
    x = np.repeat(rng.normal(size=(20, 3)), 2, 0)
    signs = oracles.sample_signs(8, 40)
    oracles.assert_close(
        rj.suprema(rj.Trees(1000), x, signs), 2 / 40 * abs(signs[:, ::2] + signs[:, 1::2]).sum(1)
    )


@pytest.mark.xla_optimized
@pytest.mark.slow
def test_greedy_search_lies_between_stumps_and_counting_bound(rng):
    n = 3000
    d = 3
    x = rng.normal(size=(n, d))
    estimate = rj.rademacher(rj.Trees(2), x, key=0, draws=32)
    assert not estimate.exact
    assert (estimate.suprema > rj.suprema(rj.Stumps(), x, rj.multipliers(0, 32, n))).all()
    assert (
        estimate.value < estimate.upper < 2 * np.sqrt(2 * np.log(2 * (2 * d * n) ** 3 * 2.0**4) / n)
    )
