"""Baseline certificates: one theorem each, in float32, with no validation of the weights."""

import jax
import jax.numpy as jnp
import numpy as np

DELTA = 0.05


@jax.jit
def _compute_margin_bound(margins, complexity):
    """The best margin on a grid of complexity / margin, with a union bound."""
    grid_indices = jnp.arange(48)
    penalties = 2.0 ** (-grid_indices / 4)
    ramps = jnp.clip(1 - margins[:, None] * penalties / complexity, 0, 1).mean(0)
    return (ramps + penalties + 3 * jnp.sqrt(jnp.log((grid_indices + 1) * (grid_indices + 2) / DELTA) / (2 * len(margins)))).min()


@jax.jit
def certify_layers(weights, biases, x, y):
    """The Frobenius bound for ReLU layers, with a constant unit for the biases."""
    rows, product = x, 1.0
    for layer_index, (w, b) in enumerate(zip(weights, biases)):
        rows = (jax.nn.relu(rows) if layer_index else rows) @ w + b
        product *= jnp.sqrt(jnp.square(w).sum() + jnp.square(b).sum() + (layer_index < len(weights) - 1))
    depth_factor = 1 + np.sqrt(2 * (len(weights) - 1) * np.log(2))
    return _compute_margin_bound(y * rows[:, 0], 2 * product * depth_factor * jnp.sqrt(jnp.square(x).sum() + len(x)) / len(x))


@jax.jit
def certify_kernel(centers, coefficients, bias, gamma, x, y):
    def compute_scores(rows):
        squared_distances = jnp.square(rows).sum(1)[:, None] + jnp.square(centers).sum(1) - 2 * rows @ centers.T
        return jnp.exp(-gamma * squared_distances) @ coefficients

    margins = y * (jax.lax.map(compute_scores, x.reshape(-1, 1000, x.shape[1])).ravel() + bias)
    return _compute_margin_bound(margins, 2 * (jnp.sqrt(coefficients @ compute_scores(centers)) + jnp.abs(bias)) / np.sqrt(len(x)))


def certify_trees(model, x, y):
    """The square-root Occam bound, for a feature and a float32 threshold at each split."""
    split_count = sum(tree.tree_.node_count // 2 for tree in getattr(model, "estimators_", [model]))
    nats = split_count * (np.log(x.shape[1]) + 35 * np.log(2)) + np.log(1 / DELTA)
    return np.mean(model.predict(x) != y) + np.sqrt(nats / (2 * len(x)))
