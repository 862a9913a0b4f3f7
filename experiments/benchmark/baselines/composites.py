"""A specialized JAX baseline for each composite class, in the style of `with_jax`.

Every function returns one supremum per draw, scaled by 2/n. Those that are given signs take no absolute value.
"""

from functools import partial

import jax
import jax.numpy as jnp
import optax

from . import with_jax


@partial(jax.jit, static_argnames="draw_count")
def compute_union_of_sum(x, key, draw_count, gamma):
    total = with_jax.compute_linear_l1(x, key, draw_count) + with_jax.compute_stumps(x, key, draw_count)
    return jnp.maximum(total, with_jax.compute_kernel_rbf(x, key, draw_count, gamma, 4.0))


@partial(jax.jit, static_argnames="draw_count")
def compute_gamma_interval(x, key, draw_count, gamma):
    """The best of 32 gammas. It is no upper bound for the gammas between them."""
    gammas = jnp.geomspace(gamma / 10, gamma * 10, 32)
    return jax.lax.map(lambda gamma: with_jax.compute_kernel_rbf(x, key, draw_count, gamma), gammas).max(0)


def apply_ramp(prediction, label):
    return jnp.clip(1 - prediction * label, 0, 1)


def _run_projected_adam(apply_surrogate, apply_exact, parameter_count, signs, learning_rate, step_count=200):
    """Projected Adam in the unit ball from one random start per draw; keeps the best exact value seen."""
    adam = optax.adam(optax.cosine_decay_schedule(learning_rate, step_count))

    def compute_supremum(signs, key):
        def run_step(carry, _):
            weights, state = carry
            updates, state = adam.update(jax.grad(lambda w: -signs @ apply_surrogate(w))(weights), state)
            return (optax.projections.projection_l2_ball(weights + updates), state), signs @ apply_exact(weights)

        weights = optax.projections.projection_l2_ball(jax.random.normal(key, (parameter_count,)))
        return jax.lax.scan(run_step, (weights, adam.init(weights)), length=step_count)[1].max()

    return 2 / signs.shape[1] * jax.vmap(compute_supremum)(signs, jax.random.split(jax.random.key(0), len(signs)))


@jax.jit
def compute_ramp_loss(x, signs, y, learning_rate):
    def compute_losses(weights):
        return apply_ramp(x @ weights, y)

    return _run_projected_adam(compute_losses, compute_losses, x.shape[1], signs, learning_rate)


@jax.jit
def compute_halfspaces(x, signs, y, learning_rate):
    def compute_scores(weights):
        return x @ weights[1:] + weights[0]

    return _run_projected_adam(lambda w: jnp.tanh(30 * compute_scores(w)), lambda w: jnp.where(compute_scores(w) >= 0, 1.0, -1.0), x.shape[1] + 1, signs, learning_rate)


def _build_stump_solver(x):
    """Return a function from one draw's weights to the values of the best stump."""
    order = jnp.argsort(x, axis=0)
    sorted_x = jnp.take_along_axis(x, order, axis=0)
    is_threshold = jnp.concatenate([sorted_x[1:] > sorted_x[:-1], jnp.ones_like(x[:1], bool)])

    def find_best_stump(weights):
        scores = jnp.where(is_threshold, 2 * jnp.cumsum(weights[order], axis=0) - weights.sum(), 0)
        row_index, feature_index = jnp.unravel_index(jnp.abs(scores).argmax(), scores.shape)
        return jnp.where((x[:, feature_index] <= sorted_x[row_index, feature_index]) == (scores[row_index, feature_index] >= 0), 1.0, -1.0)

    return find_best_stump


@jax.jit
def compute_conjunctions(x, signs, batch_size=8):
    """The AND of three stumps, by four sweeps of coordinate ascent from the constant function."""
    find_best_stump = _build_stump_solver(x)

    def compute_supremum(signs):
        def update_stump(index, predictions):
            is_active = predictions.at[index % 3].set(1).min(0) > 0
            return predictions.at[index % 3].set(find_best_stump(signs * is_active))

        return signs @ jax.lax.fori_loop(0, 12, update_stump, jnp.ones((3, len(x)))).min(0)

    return 2 / len(x) * jax.lax.map(compute_supremum, signs, batch_size=batch_size)


@partial(jax.jit, static_argnames=("depth", "batch_size"))
def compute_trees(x, signs, depth=4, batch_size=8):
    """Greedy, a level at a time. Splits above the last separate each node's signs about their mean."""
    find_best_stump = _build_stump_solver(x)

    def compute_supremum(signs):
        nodes = jnp.ones((1, len(x)), bool)
        for level in range(depth):
            means = (nodes @ signs / jnp.maximum(nodes.sum(1), 1))[:, None] * (level < depth - 1)
            sides = jax.lax.map(find_best_stump, nodes * (signs - means)) > 0
            nodes = jnp.concatenate([nodes & sides, nodes & ~sides])
        return jnp.abs(nodes @ signs).sum()

    return 2 / len(x) * jax.lax.map(compute_supremum, signs, batch_size=batch_size)
