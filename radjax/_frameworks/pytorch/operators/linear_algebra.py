"""Distances, and the matrix functions that orthogonal parametrizations call."""

import jax.numpy as jnp
from jax import Array, lax
lazy from jax.scipy import linalg

from .reductions import compute_vector_norm


def compute_distances(x: Array, y: Array, order: float, _compute_mode: int | None) -> Array:
    return compute_vector_norm(x[..., :, None, :] - y[..., None, :, :], order, -1, False)


def solve_system(matrix: Array, target: Array, left: bool) -> Array:
    if not left or target.ndim != matrix.ndim:
        raise NotImplementedError("it needs left=True, and two operands of one rank")
    return jnp.linalg.solve(matrix, target)


def multiply_reflectors(vectors: Array, scales: Array) -> Array:
    """Return the first columns of the product of `I - scales[i] v_i v_i^T`, as LAPACK's orgqr.

    `lax.linalg.householder_product` has no derivative.
    """
    identity = jnp.broadcast_to(jnp.eye(*vectors.shape[-2:], dtype=vectors.dtype), vectors.shape)
    reflectors = (jnp.tril(vectors, -1) + identity)[..., : scales.shape[-1]]

    def reflect_columns(product: Array, reflector: tuple[Array, Array]) -> tuple[Array, None]:
        vector, scale = reflector[0][..., None], reflector[1][..., None, None]
        return product - scale * vector * (vector.mT @ product), None

    steps = jnp.moveaxis(reflectors, -1, 0), jnp.moveaxis(scales, -1, 0)
    return lax.scan(reflect_columns, identity, steps, reverse=True)[0]


OPERATORS = {
    "cdist": compute_distances,
    "linalg_matrix_exp": lambda x: linalg.expm(x),
    "linalg_solve": solve_system,
    "linalg_householder_product": multiply_reflectors,
}
