"""Projections onto the constraints."""

import jax.numpy as jnp
import numpy as np
import pytest

import radjax as rj


@pytest.mark.parametrize("p", [1, 1.5, 2, 4, np.inf])
@pytest.mark.parametrize("scale", [0.01, 1, 1e4])
def test_ball_projects_to_nearest_point(p, scale, rng):
    """The projection u of v is the point of the ball that maximizes the product with v - u."""
    point = (scale * rng.normal(size=30)).astype(np.float32)
    projected = np.asarray(rj.Ball(2.0, p).project(jnp.asarray(point)), np.float64)
    assert np.linalg.norm(projected, p) <= 2 * (1 + 1e-6)
    if np.linalg.norm(point, p) <= 2:
        np.testing.assert_allclose(projected, point, rtol=1e-6)
    else:
        dual = np.inf if p == 1 else 1 / (1 - 1 / p)
        assert (point - projected) @ projected == pytest.approx(
            2 * np.linalg.norm(point - projected, dual), rel=1e-4
        )


@pytest.mark.parametrize("shape", [(4, 9), (9, 4)])
def test_spectral_projection_clips_singular_values(shape, rng):
    matrix = rng.normal(size=shape).astype(np.float32)
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    projected = rj.LayerBalls(2.5, "spectral").project(jnp.asarray(matrix))
    np.testing.assert_allclose(projected, left * np.minimum(values, 2.5) @ right, atol=1e-5)


def test_l1_layers_bound_each_unit(rng):
    layers = [jnp.asarray(rng.normal(size=shape), jnp.float32) for shape in ((5, 20), (3, 2, 4, 4))]
    for layer, radius in zip(rj.LayerBalls((1.0, 2.0), "l1").project(layers), (1, 2), strict=True):
        np.testing.assert_allclose(np.abs(layer).reshape(len(layer), -1).sum(1), radius, rtol=1e-5)


@pytest.mark.further_cases_slow
@pytest.mark.parametrize("platform", ["cpu", "gpu"])
@pytest.mark.parametrize("length", [2, 5, 784, 50_000])
def test_l1_projection_matches_sorting_in_float64(platform, length, rng, monkeypatch):
    monkeypatch.setattr("jax.default_backend", lambda: platform)
    vectors = np.stack(
        [rng.normal(size=length), rng.uniform(size=length), rng.exponential(size=length) ** 3]
    )
    for radius in (0.01, 0.5, 0.3 * np.abs(vectors).sum(1).min()):
        ordered = -np.sort(-np.abs(vectors), 1)
        thresholds = (
            ((ordered.cumsum(1) - radius) / np.arange(1, length + 1)).max(1, keepdims=True).clip(0)
        )
        expected = np.sign(vectors) * (np.abs(vectors) - thresholds).clip(0)
        projected = np.asarray(
            rj.LayerBalls(radius, "l1").project(jnp.asarray(vectors)), np.float64
        )
        assert np.abs(projected).sum(1).max() <= radius * (1 + 1e-5)
        assert np.abs(projected - expected).sum(1).max() <= 1e-3 * radius
