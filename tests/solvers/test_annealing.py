"""The searches over halfspaces and saturated units, and the intervals that they give."""

import jax
import numpy as np
import pytest

import radjax as rj
from radjax._classes.networks.unit_annealing import has_saturated_units, search_saturated_unit
from radjax._ops.program import isolate_settings
from radjax._ops.split_precision import SplitPrecisionArray
from radjax._solvers.parameterizations.affine import MIN_CHOLESKY_COLUMNS, _whiten_features
from radjax.bounds._halfspaces import bound_affine_halfspaces
from tests.support import oracles
from tests.support.halfspaces import enumerate_sign_patterns

ROW_COUNT = 8
SIGNS = oracles.enumerate_signs(ROW_COUNT)


def search_unit(cls, x, multipliers):
    """Run the annealing alone, which compiles nothing."""
    x, multipliers = x.astype(np.float32), multipliers.astype(np.float32)
    starts = np.random.default_rng(0).normal(size=(len(multipliers), 32, 1, x.shape[1]))
    starts = starts.astype(np.float32)
    with isolate_settings():
        net = cls._build_architecture(x.shape[1])
        return search_saturated_unit(net, x, multipliers, starts, len(multipliers), 500)


@pytest.mark.slow
@pytest.mark.parametrize("bias", [0, 1])
def test_halfspace_interval_contains_enumerated_suprema(rng, bias):
    cls = rj.sign(rj.Linear(bias=bias))
    for limit in (0, 1, 2, 30):
        x = rng.integers(-limit, limit + 1, (ROW_COUNT, 2))
        table = enumerate_sign_patterns(np.c_[x, np.full(ROW_COUNT, bias)])
        for convention in ("bartlett", "mohri"):
            expected = oracles.compute_finite_suprema(table, SIGNS, convention)
            actual = rj.suprema(cls, x, SIGNS, convention=convention)
            # Without a bias, some patterns need scores of exactly zero, which no search finds.
            min_fraction = 0.97 if bias or limit in (0, 30) else 0.7
            assert np.mean(actual) >= min_fraction * expected.mean() - 1e-6
            assert (actual <= expected + 1e-5).all()
            assert expected.mean() <= rj.upper_bound(cls, x, convention=convention)


@pytest.mark.parametrize("activation", ["tanh", "sigmoid"])
@pytest.mark.parametrize("bias", [0, 300])
def test_saturated_unit_is_near_the_optimum_on_a_grid(rng, activation, bias):
    x = rng.normal(size=(40, 1 if bias else 2))
    multipliers = rng.normal(size=(32, 40))
    directions = oracles.build_circle_grid(4000)
    if bias:
        inputs = 300 * np.c_[x, np.ones(40)] @ (directions / np.abs(directions).max(0))
    else:
        inputs = 300 * x @ (directions / np.abs(directions).sum(0))
    function = {"tanh": np.tanh, "sigmoid": lambda t: (1 + np.tanh(t / 2)) / 2}[activation]
    expected = np.abs(multipliers @ function(inputs)).max(1)
    actual = search_unit(rj.TwoLayer(300, activation, bias=bias), x, multipliers)
    oracles.assert_near_optimum(actual, expected, 0.93, max_excess=0.01)


def test_saturated_unit_is_invariant_to_the_scale_of_the_rows(rng):
    x = rng.normal(size=(200, 1)) + 0.1 * rng.normal(size=(200, 20))
    x = np.c_[x, x[:, 0], np.zeros(200)]
    signs = oracles.sample_signs(16, 200)
    means = [search_unit(rj.TwoLayer(1e5 / c), c * x, signs).mean() for c in (1, 1e-20, 1e20)]
    np.testing.assert_allclose(means, means[0], rtol=0.02)
    assert 1 < bound_affine_halfspaces(200, 20) / means[0] < 1.5


def test_saturation_needs_a_large_radius_and_a_bounded_activation(standardized):
    classes = rj.TwoLayer(20), rj.TwoLayer(1000, "relu"), rj.TwoLayer(1000)
    flags = [has_saturated_units(cls._build_architecture(4), standardized) for cls in classes]
    assert flags == [False, False, True]


@pytest.mark.slow
def test_saturated_network_interval_is_narrow_directly_and_under_jit(standardized):
    signs = oracles.sample_signs(32, len(standardized))

    def compute_mean(signs):
        return rj.suprema(rj.TwoLayer(1000), standardized, signs).mean()

    upper = rj.upper_bound(rj.TwoLayer(1000), standardized)
    for mean in (compute_mean(signs), jax.jit(compute_mean)(signs)):
        assert 1 < upper / mean < 1.95


def test_cholesky_whitening_keeps_the_span_of_dependent_columns(rng):
    rank = 40
    x = rng.integers(-3, 4, (300, rank)) @ rng.integers(-3, 4, (rank, MIN_CHOLESKY_COLUMNS))
    x[0] = 0
    whitened = _whiten_features(
        SplitPrecisionArray(x.astype(np.float32), None), np.ones(()), np.zeros(())
    )
    np.testing.assert_allclose(whitened @ whitened.T, x @ np.linalg.pinv(x, 1e-10), atol=1e-6)
    assert not whitened[0].any()
