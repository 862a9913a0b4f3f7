"""Norms and bounds neither overflow nor underflow, in NumPy and in JAX."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from radjax._core import array_api, numerics

for_each_namespace = pytest.mark.parametrize("xp", [np, jnp], ids=["numpy", "jax"])


@for_each_namespace
@pytest.mark.parametrize("p", [1, 2, 3.5, math.inf])
@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_compute_norm_matches_float64_at_extreme_scales(xp, p, scale, rng):
    values = rng.normal(size=(3, 5))
    actual = numerics.compute_norm(xp.asarray(scale * values, np.float32), p, axis=1)
    np.testing.assert_allclose(actual, scale * np.linalg.norm(values, p, axis=1), rtol=1e-5)


def test_compute_norm_has_zero_gradient_at_zero():
    np.testing.assert_array_equal(jax.grad(numerics.compute_norm)(jnp.zeros(3)), 0)


@for_each_namespace
def test_compute_norm_of_bounds_propagates_infinity(xp):
    bounds = xp.asarray([[3, 4], [1, np.inf]])
    np.testing.assert_allclose(numerics.compute_norm_of_bounds(bounds, axis=1), [5, np.inf])


@for_each_namespace
def test_multiply_bounds_handles_infinity_and_underflow(xp):
    left = xp.asarray([0, 2, np.inf, 2, 1e-30], np.float32)
    right = xp.asarray([np.inf, np.inf, np.inf, 3, 1e-30], np.float32)
    expected = [0, np.inf, np.inf, 6, np.finfo(np.float32).tiny]
    np.testing.assert_array_equal(numerics.multiply_bounds(left, right), expected)


@for_each_namespace
@pytest.mark.parametrize("rank", [0, 1, 6])
def test_bound_max_eigenvalue_is_an_upper_bound_within_its_factor(xp, rank, rng):
    factor = rng.normal(size=(6, rank))
    gram = factor @ factor.T
    expected = np.linalg.eigvalsh(gram)[-1]
    bound = float(numerics.bound_max_eigenvalue(xp.asarray(gram)))
    assert expected * (1 - 1e-6) <= bound <= expected * 6 ** (1 / 64)


@for_each_namespace
def test_rescale_to_norm_keeps_a_zero_vector(xp):
    values = xp.asarray([[3.0, 4.0], [0.0, 0.0]])
    rescaled = numerics.rescale_to_norm(values, xp.asarray([[5.0], [0.0]]), 10)
    np.testing.assert_allclose(rescaled, [[6, 8], [0, 0]], rtol=1e-6)


def test_round_to_dtype_rounds_under_jit():
    values = jnp.array([1 + 2.0**-10, 3.0])
    rounded = jax.jit(lambda values: numerics.round_to_dtype(values, jnp.bfloat16))(values)
    assert rounded.dtype == jnp.float32 and rounded.tolist() == [1, 3]


def test_get_dual_exponent_covers_the_limits():
    assert [numerics.get_dual_exponent(p) for p in (1, 2, 3, math.inf)] == [math.inf, 2, 1.5, 1]


@for_each_namespace
def test_find_top_indices_returns_descending_scores(xp):
    scores = xp.asarray([[1.0, 5, 3, 4], [2, 2, 0, 9]])
    assert array_api.find_top_indices(scores, 3).tolist() == [[1, 3, 2], [3, 0, 1]]


def test_apply_repeatedly_keeps_a_numpy_state_in_float64_under_jit():
    def compute_increment():
        return array_api.apply_repeatedly(lambda value: value + 1e-12, 3, np.float64(1)) - 1

    assert float(jax.jit(compute_increment)()) == pytest.approx(3e-12, rel=1e-3, abs=0)
