"""Boolean functions of two stumps against the table of every member."""

import itertools

import jax
import numpy as np
import pytest

import radjax as rj
from radjax._ops.sorted_features import SortedFeatures
from radjax._solvers.stump_pairs import maximize_stump_pairs
from tests.support import oracles
from tests.support.random_classes import combine_columns, deduplicate_columns

SHAPE = 50, 3  # too many pairs for `rj.boolean` to enumerate


def build_gate(outputs):
    return lambda a, b: np.array(outputs)[(a > 0) + 2 * (b > 0)]


@pytest.mark.parametrize("row_count", [1, 2, 3, 8, 13, 64, 65])
def test_pair_solver_matches_table_for_every_gate(row_count, rng):
    x = rng.integers(0, (1, 2, 5, 20), (row_count, 4))
    features = SortedFeatures.from_array(x, on_host=True)
    stumps = deduplicate_columns(oracles.build_stump_table(x))
    multipliers = rng.normal(size=(row_count, 16))
    for outputs in itertools.product((-1, 1), repeat=4):
        if outputs[:2] == outputs[2:] or outputs[::2] == outputs[1::2]:
            continue  # the gate ignores an input
        sums = multipliers.T @ combine_columns(build_gate(outputs), stumps, stumps)
        for absolute, expected in ((False, sums.max(1)), (True, abs(sums).max(1))):
            actual = maximize_stump_pairs(features, np.array(outputs), multipliers, absolute)
            oracles.assert_close(actual, expected)


@pytest.mark.slow
def test_signed_suprema_of_stump_pairs_match_table_under_jit(rng):
    x = rng.integers(0, 6, SHAPE).astype(float)
    stumps = deduplicate_columns(oracles.build_stump_table(x))
    multipliers = rng.normal(size=(5, len(x)))
    cls = rj.boolean(np.maximum, rj.Stumps(), rj.Trees(1))
    actual = jax.jit(lambda x: rj.suprema(cls, x, multipliers, convention="mohri"))(x)
    sums = multipliers @ combine_columns(np.maximum, stumps, stumps)
    oracles.assert_close(actual, sums.max(1) / len(x))


@pytest.mark.slow
def test_conjunction_of_two_stumps_has_exact_estimate(rng):
    x = rng.integers(0, 12, SHAPE)
    stumps = deduplicate_columns(oracles.build_stump_table(x))
    table = combine_columns(np.minimum, stumps, stumps)
    estimate = rj.rademacher(rj.boolean(np.minimum, rj.Stumps(), rj.Stumps()), x, key=0, draws=256)
    expected = oracles.compute_finite_suprema(table, rj.multipliers(0, 256, len(x)))
    oracles.assert_close(estimate.suprema, expected)
    assert estimate.exact
    assert estimate.upper < 1.1 * estimate.value
