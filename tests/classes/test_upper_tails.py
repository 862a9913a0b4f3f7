"""Estimates whose upper bound comes from an upper tail, or from boxes of linear functions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import radjax as rj
from experiments.evidence.contraction import compute_tail_mean
from radjax._classes.composite.linear_cover import cover_parameters
from tests.support import oracles

ANGLES = 2 * np.pi * np.arange(10) / 10
CIRCLE_ROWS = np.column_stack([np.cos(ANGLES), np.sin(ANGLES)])
SIGNS = oracles.enumerate_signs(10)


def compute_ramp(prediction, label):
    return jnp.clip(1 - prediction * label, 0, 1)


@pytest.mark.parametrize(
    ("draws", "max_ratio"), [("all", 1.001), pytest.param(8, 1.05, marks=pytest.mark.slow)]
)
def test_relu_network_upper_bound_is_the_tail_mean_of_the_linear_class(draws, max_ratio):
    estimate = rj.rademacher(rj.MLP((2,), radius=(2, 3)), CIRCLE_ROWS, key=0, draws=draws)
    expected = 6 * compute_tail_mean(oracles.compute_linear_suprema(CIRCLE_ROWS, SIGNS), 1)
    assert expected <= estimate.upper <= max_ratio * expected
    assert "the upper tail of Linear" in estimate.explain()


def test_relu_network_closed_form_has_the_depth_factor(penguins):
    linear = 2 * np.linalg.norm(penguins) / len(penguins)
    assert rj.upper_bound(rj.MLP((16, 16)), penguins) == pytest.approx(1.299 * linear, rel=1e-3)


def test_relu_composite_closed_form_is_below_that_of_another_function(penguins):
    relu, absolute = (rj.compose(f, rj.Linear(), lipschitz=1) for f in (jax.nn.relu, jnp.abs))
    linear = rj.upper_bound(rj.Linear(), penguins)
    assert linear < rj.upper_bound(relu, penguins) < 1.501 * linear
    assert rj.upper_bound(absolute, penguins) > 1.9 * linear


@pytest.mark.parametrize("p", [1, 2, np.inf])
def test_boxes_contain_the_ball_and_the_bias_interval(p, rng):
    for norms in ([1, 1, 1], [3, 0.2, 1], [1, 0, 1e-9]):
        centers, half_sides = cover_parameters(np.array(norms, float), 2, p, 300)
        points = rng.uniform(-1, 1, (500, 3))
        points[:250, :2] /= np.linalg.norm(points[:250, :2], p, axis=1, keepdims=True)
        points = points[np.linalg.norm(points[:, :2], p, axis=1) <= 1 + 1e-12]
        assert 100 < len(centers) <= 300
        assert (abs(points[:, None] - centers) <= half_sides + 1e-12).all(2).any(1).all()


@pytest.mark.slow
@pytest.mark.parametrize("convention", ["bartlett", "mohri"])
def test_boxes_bound_a_ramp_loss_closely(convention):
    y = np.where(np.arange(10) % 3, 1.0, -1.0)
    cls = rj.loss_class(compute_ramp, rj.Linear(2.0), y, lipschitz=1)
    estimate = rj.rademacher(cls, CIRCLE_ROWS, key=0, draws="all", convention=convention)
    grid = np.mgrid[-2:2:101j, -2:2:101j].reshape(2, -1)
    weights = grid * 2 / np.maximum(np.linalg.norm(grid, axis=0), 2)
    table = np.clip(1 - y[:, None] * (CIRCLE_ROWS @ weights), 0, 1)
    expected = oracles.compute_finite_suprema(table, SIGNS, convention).mean()
    assert expected <= estimate.upper < 1.35 * expected
    assert "boxes of linear functions" in estimate.explain()
