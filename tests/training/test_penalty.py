"""The penalty is the complexity term of the theorems, and is differentiable."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

import radjax as rj
from tests.support.degenerate_samples import ARCHITECTURE_CASES, ARCHITECTURES, X, create_layers
from tests.support.models import create_blobs, fit_network


def test_penalty_matches_closed_forms(rng):
    x = rng.standard_normal((50, 4))
    weights = rng.standard_normal((4, 3))
    output = rng.standard_normal(3)
    rate = 2 * np.linalg.norm(x) / 50
    assert rj.penalty(weights[:, 0], x) == pytest.approx(
        rj.upper_bound(rj.Linear(np.linalg.norm(weights[:, 0])), x)
    )
    centered = np.linalg.norm(weights - weights.mean(1, keepdims=True))
    assert rj.penalty(weights, x) == pytest.approx(2 * centered * rate, rel=1e-5)
    path_norm = np.linalg.norm(weights, axis=0) @ np.abs(output)
    assert rj.penalty([(weights, None), (output, None)], x) == pytest.approx(
        path_norm * rate * 65 / 64, rel=1e-5
    )


def test_penalty_on_a_minibatch_approximates_the_training_set():
    x, y = create_blobs(3)
    model = fit_network(3)
    expected = float(rj.penalty(model, x))
    assert (
        rj.Monitor(x, y).penalty(model) == pytest.approx(expected) == jax.jit(rj.penalty)(model, x)
    )
    assert rj.penalty(model, x[:300], n=3000) == pytest.approx(expected, rel=0.03)


@pytest.mark.further_cases_slow
@pytest.mark.parametrize(
    ("classes", "hidden", "activation"), [(3, (), "relu"), (3, (5, 5), "relu"), (2, (5, 5), "tanh")]
)
def test_penalty_gradient_matches_finite_differences_and_is_finite_at_zero(
    classes, hidden, activation, rng
):
    x = create_blobs(classes)[0]
    start, unravel = ravel_pytree(fit_network(classes, hidden))
    compute_value_and_grad = jax.jit(
        jax.value_and_grad(lambda flat: rj.penalty(unravel(flat), x, activation=activation))
    )
    start, step = (
        start + rng.normal(0, 0.5, len(start)),
        jnp.asarray(rng.normal(0, 1e-3, len(start))),
    )
    difference = (
        float(compute_value_and_grad(start + step)[0] - compute_value_and_grad(start - step)[0]) / 2
    )
    assert (
        compute_value_and_grad(start)[1] @ step == pytest.approx(difference, rel=0.02)
        and difference != 0
    )
    for mask in (
        0,
        np.arange(len(start)) < 20,
        np.arange(len(start)) >= 25,
        rng.random(len(start)) < 0.3,
    ):
        assert np.isfinite(compute_value_and_grad(start * mask)[1]).all()


def test_penalty_gradient_is_finite_with_zero_layers():
    first, *middle, last = fit_network(2, (5,) * 7)
    model = [first, *((0 * weights, bias) for weights, bias in middle), last]
    assert np.isfinite(
        ravel_pytree(jax.value_and_grad(rj.penalty)(model, create_blobs(2)[0]))[0]
    ).all()


@pytest.mark.parametrize(("hidden", "activation"), [*ARCHITECTURE_CASES[:2], ARCHITECTURES[2]])
def test_traced_penalty_is_proportional_to_the_scales(hidden, activation):
    compute_value_and_grad = jax.jit(
        jax.value_and_grad(functools.partial(rj.penalty, activation=activation))
    )

    def compute_scaled(x_scale, *scales):
        model = [
            (scale * w, 0 * b)
            for (w, b), scale in zip(create_layers(hidden, X), (*scales, 1, 1, 1), strict=False)
        ]
        value, gradient = compute_value_and_grad(model, x_scale * X)
        return float(value), all(np.isfinite(array).all() for array in jax.tree.leaves(gradient))

    unscaled = compute_scaled(1)[0]
    for x_scale, scale in [
        (1e25, 1e-25),
        (1e-25, 1e25),
        (1e25, 1),
        (1e-25, 1),
        (1, 1e25),
        (1, 1e-25),
    ]:
        assert compute_scaled(x_scale, scale) == (
            pytest.approx(unscaled * x_scale * scale, rel=1e-3, abs=0),
            True,
        )
    assert compute_scaled(0)[1] and compute_scaled(1, 0, 0, 0)[1]
    if hidden:
        assert compute_scaled(1e-25, 1e-14, 1e25, 1e14)[0] >= unscaled
    for invalid in (np.nan, np.inf):
        assert compute_scaled(invalid)[0] == compute_scaled(1, invalid)[0] == math.inf


def test_penalty_gradient_is_zero_at_a_zero_intercept(rng):
    gradient = jax.grad(rj.penalty)((jnp.ones(3), jnp.zeros(1)), rng.normal(size=(300, 3)))
    assert gradient[1].tolist() == [0]


def test_penalty_is_finite_where_one_constant_feature_overflows(rng):
    layers = [(jnp.ones((3, 4)), jnp.full(4, 1e29)), (jnp.full((4, 1), 1e-29), jnp.zeros(1))]
    assert 0 < rj.penalty(layers, 1e-8 * rng.normal(size=(3000, 3))) < 1
