"""The distributions of the multipliers, and the batches that hold them."""

import jax
import numpy as np
import pytest
from scipy import stats

import radjax as rj
from radjax._ops import random
from radjax._ops.group_means import share_multipliers
from radjax._ops.multipliers import MultiplierBatch, split_groups

KINDS = ("rademacher", "gaussian", "discrepancy")


@pytest.mark.parametrize("kind", KINDS)
def test_draw_depends_only_on_key_and_index(kind):
    expected = np.asarray(rj.multipliers(7, 300, 45, kind))
    np.testing.assert_array_equal(rj.multipliers(jax.random.key(7), 3, 45, kind), expected[:3])
    np.testing.assert_array_equal(rj.multipliers(jax.random.PRNGKey(7), 3, 45, kind), expected[:3])
    with jax.enable_x64(True):
        np.testing.assert_array_equal(rj.multipliers(7, 3, 45, kind), expected[:3])
    assert (np.asarray(rj.multipliers(8, 3, 45, kind)) != expected[:3]).any()


def test_signs_are_uniform_and_uncorrelated():
    signs = np.asarray(rj.multipliers(0, 20_000, 70))
    assert set(np.unique(signs)) == {-1, 1}
    assert np.abs(signs.mean(0)).max() < 4.5 / np.sqrt(20_000)
    assert np.abs(signs.T @ signs / 20_000 - np.eye(70)).max() < 5 / np.sqrt(20_000)


def test_gaussians_are_standard_normal():
    assert stats.kstest(np.ravel(rj.multipliers(0, 300, 45, "gaussian")), "norm").pvalue > 1e-3


@pytest.mark.parametrize(("n", "split_count"), [(6, 20), (5, 30)])
def test_splits_are_balanced_and_uniform(n, split_count):
    draws = np.sign(rj.multipliers(0, 6000, n, "discrepancy"))
    assert (draws.sum(1) == 0).all()
    assert (np.abs(draws).sum(1) == n - n % 2).all()
    _, counts = np.unique(draws, axis=0, return_counts=True)
    assert len(counts) == split_count
    assert stats.chisquare(counts).pvalue > 1e-3


@pytest.mark.parametrize("kind", KINDS)
def test_estimate_uses_public_multipliers_across_batches(kind, rng):
    x = rng.normal(size=(45, 3))
    draws = 2500
    estimate = getattr(rj, kind)(rj.Linear(bias=1.0), x, key=3, draws=draws)
    expected = rj.suprema(rj.Linear(bias=1.0), x, rj.multipliers(3, draws, 45, kind))
    np.testing.assert_allclose(estimate.suprema, expected, rtol=1e-5)


def test_draws_match_jax_random():
    key = jax.random.fold_in(jax.random.key(7), 2)
    words = np.asarray(jax.random.bits(key, (2,), "uint32"))
    bits = np.unpackbits(words.view(np.uint8), bitorder="little")[:45]
    np.testing.assert_array_equal(rj.multipliers(7, 3, 45)[2], 1 - 2.0 * bits)
    np.testing.assert_allclose(
        rj.multipliers(7, 3, 45, "gaussian")[2], jax.random.normal(key, (45,)), rtol=1e-6
    )


def test_split_selects_sort_keys_below_median():
    key = jax.random.fold_in(jax.random.fold_in(jax.random.key(7), 2), 2)
    sort_keys = np.asarray(jax.random.bits(key, (5000,), "uint32"))
    np.testing.assert_array_equal(
        rj.multipliers(7, 3, 5000, "discrepancy")[2] > 0, sort_keys < np.median(sort_keys)
    )


def test_split_with_tie_at_median_is_redrawn(monkeypatch):
    generate_words = random.generate_words
    monkeypatch.setattr(
        random, "generate_words", lambda *arguments: generate_words(*arguments) >> 29
    )
    # With sort keys of three bits, ties are common.
    draws = np.asarray(rj.multipliers(0, 6000, 6, "discrepancy"))
    assert not draws.sum(1).any()
    assert stats.chisquare(np.unique(draws, axis=0, return_counts=True)[1]).pvalue > 1e-3


def compute_products_and_totals(multipliers, x, factor):
    assert multipliers.shape == (16, len(x)) and multipliers.dtype == np.float32
    return factor * (multipliers @ x).T, multipliers.sum(1)


@pytest.mark.parametrize("kind", KINDS)
def test_map_draws_concatenates_groups_and_discards_padding(kind, rng):
    x = rng.normal(size=(46, 3)).astype(np.float32)
    batch = random.draw_batch(random.get_key_words(7), kind, len(x), 0, 37, 16)
    products, totals = batch.map_draws(compute_products_and_totals, x, 2)
    expected = np.asarray(rj.multipliers(7, 37, len(x), kind))
    np.testing.assert_allclose(products, 2 * (expected @ x).T, atol=1e-4)
    np.testing.assert_allclose(totals, expected.sum(1), atol=1e-4)


def test_map_draws_compiles_a_function_once(compilations, rng):
    def compute_products(multipliers, x):
        trace_shapes.append(multipliers.shape)
        return multipliers @ x

    def map_new_batch(draw_count):
        batch = MultiplierBatch.from_array(rng.normal(size=(draw_count, 9)), 4)
        return batch.map_draws(compute_products, rng.normal(size=9))

    trace_shapes = []
    assert map_new_batch(6).shape == (6,)
    compilations.clear()
    assert map_new_batch(11).shape == (11,)
    assert trace_shapes == [(4, 9)] and not compilations


def test_map_draws_runs_under_jit(rng):
    def compute_totals(multipliers):
        return MultiplierBatch.from_array(multipliers, 4).map_draws(lambda draws: draws.sum(1))

    multipliers = rng.normal(size=(4, 9)).astype(np.float32)
    np.testing.assert_allclose(jax.jit(compute_totals)(multipliers), multipliers.sum(1), atol=1e-5)


@pytest.mark.parametrize("source", ["random", "stored", "weighted", "selected", "shared"])
def test_split_groups_keep_every_draw(source, rng):
    key, weights = np.zeros(2, np.uint32), rng.uniform(1, 2, 40).astype(np.float32)
    batch = random.draw_batch(key, "rademacher", 40, 3, 21, 16)
    batch = {
        "random": batch,
        "stored": MultiplierBatch.from_array(rng.normal(size=(21, 40)), 16),
        "weighted": batch.multiply_rows(weights),
        "selected": random.draw_batch(key, "rademacher", 40, 3, 21, 16, 3).select_outputs(
            range(1, 2)
        ),
        "shared": share_multipliers(batch, rng.integers(40, size=40), weights),
    }[source]

    def load_draws(batch):
        return batch.map_groups(lambda group: batch.load_draws(group, 40, np.float32).T)

    split = split_groups(batch, 4)
    assert [group.width for group in split.groups] == [4] * 6
    np.testing.assert_array_equal(load_draws(split), load_draws(batch))
