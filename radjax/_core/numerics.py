"""Arithmetic that neither overflows nor rounds a positive bound down to zero, in NumPy or JAX."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import Tracer
from jax.typing import DTypeLike

from .array_api import apply_repeatedly, get_namespace
from .types import AnyArray, Numeric, PyTree

Axis = int | tuple[int, ...] | None


def multiply_matrices(a: Any, b: Any) -> Any:
    """Compute `a @ b` with unrounded inputs and at least float32 accumulation.

    JAX's default precision rounds the inputs on GPUs and TPUs.
    """
    if get_namespace(a, b) is np:
        return a @ b
    dtype = jnp.promote_types(jnp.result_type(a, b), jnp.float32)
    return jnp.matmul(a, b, precision=lax.Precision.HIGHEST, preferred_element_type=dtype)


def round_to_dtype(values: Array, dtype: DTypeLike) -> Array:
    """Round `values` to the mantissa of a narrower `dtype`, keeping their own dtype.

    XLA may eliminate a cast to `dtype` and back, but does not eliminate this operation.
    """
    if values.dtype == dtype:
        return values
    return lax.reduce_precision(values, jnp.finfo(values.dtype).nexp, jnp.finfo(dtype).nmant)


def stop_gradient(tree: PyTree) -> Any:
    """Apply `lax.stop_gradient` to the tracers of `tree`, and keep its other leaves unchanged."""
    return jax.tree.map(
        lambda leaf: lax.stop_gradient(leaf) if isinstance(leaf, Tracer) else leaf, tree
    )


def ceil_divide(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def guard_divisor(divisor: Numeric) -> Any:
    """Replace the zeros of a non-negative `divisor` by ones, so that 0 / 0 becomes 0."""
    return get_namespace(divisor).where(divisor > 0, divisor, 1)


def compute_safe_root(value: Any, degree: float = 2) -> Any:
    """Compute value^(1/degree) for value >= 0, with gradient 0 at 0."""
    xp = get_namespace(value)
    is_zero = value <= 0
    positive = xp.where(is_zero, 1, value)
    return xp.where(is_zero, 0, xp.sqrt(positive) if degree == 2 else positive ** (1 / degree))


def compute_norm(values: Numeric, p: float = 2, axis: Axis = None, keepdims: bool = False) -> Any:
    """Compute the lp norm, scaled by the largest entry so that no power overflows or underflows."""
    xp = get_namespace(values)
    magnitudes = xp.abs(values)
    if p == 1:
        return magnitudes.sum(axis, keepdims=keepdims)
    if p == math.inf or magnitudes.size == 1:
        return magnitudes.max(axis, keepdims=keepdims)
    max_abs_value = stop_gradient(magnitudes.max(axis, keepdims=True))
    ratios = magnitudes / guard_divisor(max_abs_value)
    powers = xp.square(ratios) if p == 2 else ratios**p
    result = max_abs_value * compute_safe_root(powers.sum(axis, keepdims=True), p)
    return result if keepdims else result.squeeze(axis)


def compute_norm_of_bounds(bounds: AnyArray, p: float = 2, axis: Axis = None) -> Any:
    """As `compute_norm`, for non-negative entries that may be infinite."""
    xp = get_namespace(bounds)
    is_infinite = bounds == math.inf
    finite_norm = compute_norm(xp.where(is_infinite, 0, bounds), p, axis)
    return xp.where(is_infinite.any(axis), math.inf, finite_norm)


def rescale_to_norm(values: AnyArray, current_norm: Numeric, target_norm: Numeric) -> Any:
    """Scale `values` from `current_norm` to `target_norm`. A zero vector stays zero."""
    return (values / guard_divisor(current_norm) * target_norm).astype(values.dtype)


def bound_max_eigenvalue(gram: AnyArray, squaring_count: int = 5) -> Any:
    """Compute an upper bound on the largest eigenvalue of a positive semidefinite (d, d) matrix.

    The bound is the Schatten p-norm for p = 2^(squaring_count + 1), which exceeds the eigenvalue by
    a factor of at most d^(1/p).
    """
    xp = get_namespace(gram)

    def square_matrix(state: tuple[Any, Any, Any]) -> tuple[Any, Any, Any]:
        matrix, bound, exponent = state
        frobenius_norm = compute_safe_root(xp.square(matrix).sum())
        normalized = matrix / guard_divisor(frobenius_norm)
        squared = multiply_matrices(normalized, normalized)
        return squared, bound * frobenius_norm**exponent, exponent / 2

    one = xp.ones((), gram.dtype)
    return apply_repeatedly(square_matrix, squaring_count + 1, (gram, one, one))[1]


def multiply_bounds(a: Any, b: Any) -> Any:
    """Compute a * b for non-negative bounds, with 0 * inf = 0 and no underflow to zero."""
    xp = get_namespace(a, b)
    has_infinity = (a == math.inf) | (b == math.inf)
    # An infinite factor is excluded from the product, where it would make a zero gradient NaN.
    product = xp.where(a == math.inf, 1, a) * xp.where(b == math.inf, 1, b)
    product = xp.where(has_infinity & (product > 0), math.inf, product)
    min_positive = np.finfo(np.float32).tiny
    return xp.where((a > 0) & (b > 0) & (product < min_positive), min_positive, product)


def get_dual_exponent(p: float) -> float:
    """Return the q with 1/p + 1/q = 1."""
    if p in (1, math.inf):
        return math.inf if p == 1 else 1
    return p / (p - 1)
