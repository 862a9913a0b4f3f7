"""A specialized JAX baseline for the supremum over per-feature RBF gammas."""

from functools import partial

import jax
import jax.numpy as jnp
import optax


@partial(jax.jit, static_argnames="step_count")
def compute_ard(x, signs, low, high, learning_rate, step_count=200):
    """Projected Adam in ln gamma on the whole Gram matrix, from the center of the box.

    Returns each draw's best value over the steps, scaled by 2/n.
    """
    adam = optax.adam(learning_rate)
    log_low, log_high = jnp.log(low), jnp.log(high)

    def compute_loss(log_gammas, draw):
        scaled = x * jnp.exp(log_gammas / 2)
        squares = jnp.square(scaled).sum(1)
        return -jnp.sqrt(draw @ jnp.exp(2 * scaled @ scaled.T - squares[:, None] - squares) @ draw)

    def compute_supremum(draw):
        def run_step(carry, _):
            log_gammas, state = carry
            loss, gradient = jax.value_and_grad(compute_loss)(log_gammas, draw)
            updates, state = adam.update(gradient, state)
            return ((log_gammas + updates).clip(log_low, log_high), state), -loss

        start = jnp.full(x.shape[1], (log_low + log_high) / 2, x.dtype)
        return jax.lax.scan(run_step, (start, adam.init(start)), length=step_count)[1].max()

    return 2 / len(x) * jax.vmap(compute_supremum)(signs)
