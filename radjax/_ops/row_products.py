"""The product of a few weight vectors with every row of a sample: the first layer of a network."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from .backend import get_backend

# With fewer features, transposing the result takes longer than repacking the sample.
MIN_REPACKED_FEATURES = 512


@jax.custom_vjp
def multiply_with_rows(weights: Array, rows: Array) -> Array:
    """Compute `weights @ rows.T`, differentiable in `weights` only.

    The forward and backward passes round their other operand to the dtype of `rows`.
    """
    if get_backend().platform != "cpu" or rows.shape[1] < MIN_REPACKED_FEATURES:
        return _multiply_operands(weights.astype(rows.dtype), rows.T)
    # A CPU product repacks its right operand, which doubles the time if that is the transposed
    # sample. The barrier keeps XLA from swapping the operands back.
    return lax.optimization_barrier(_multiply_operands(rows, weights.astype(rows.dtype).T)).T


def _multiply_operands(left: Array, right: Array) -> Array:
    dtype = jnp.promote_types(left.dtype, jnp.float32)
    return jnp.matmul(left, right, preferred_element_type=dtype)


def _compute_forward(weights: Array, rows: Array) -> tuple[Array, Array]:
    return multiply_with_rows(weights, rows), rows


def _compute_backward(rows: Array, cotangent: Array) -> tuple[Array, None]:
    return _multiply_operands(cotangent.astype(rows.dtype), rows), None


multiply_with_rows.defvjp(_compute_forward, _compute_backward)
