"""An upper bound on the spectral norm that needs only matrix products."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._core.numerics import (
    bound_max_eigenvalue,
    compute_norm,
    compute_safe_root,
    guard_divisor,
    multiply_matrices,
)

SQUARING_COUNTS = {1024: 3, 256: 5, 0: 7}  # above each size of the Gram matrix


def bound_spectral_norm(matrices: Array, squaring_count: int | None = None) -> Array:
    """Bound the largest spectral norm among real `matrices` of shape (count, rows, columns).

    For a smaller side m, the bound exceeds the norm by a factor of at most m^(1/p), with
    p = 2^(squaring_count + 2). By default, that is 1.1% up to m = 256 and 5.6% up to 1,024.
    """
    if matrices.shape[1] > matrices.shape[2]:
        matrices = matrices.mT
    size = matrices.shape[1]
    if size == 1:
        return compute_norm(matrices, axis=(1, 2)).max()
    if squaring_count is None:
        squaring_count = next(count for limit, count in SQUARING_COUNTS.items() if size > limit)
    scale = lax.stop_gradient(jnp.abs(matrices).max())
    scaled = matrices / guard_divisor(scale)
    grams = multiply_matrices(scaled, scaled.mT)
    eigenvalues = jax.vmap(lambda gram: bound_max_eigenvalue(gram, squaring_count))(grams)
    return scale * compute_safe_root(eigenvalues.max())
