"""Operators along an axis: reductions, scans, softmax and sorting."""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax import Array
from numpy.lib.array_utils import normalize_axis_tuple

type Axes = int | Sequence[int] | None

MAX_UNROLLED_SIZE = 4


def compute_maximum(x: Array, axis: Axes = None, keepdims: bool = False) -> Array:
    """As `jnp.max`, but the first maximal entry gets the whole gradient, as in PyTorch's pools.

    JAX finds the maximal entries by comparing `x` with the result. XLA may compute `x` again for
    that comparison and round it differently, and the gradient is then silently lost.
    """
    axes = normalize_axis_tuple(tuple(range(x.ndim)) if axis is None else axis, x.ndim)
    is_float = jnp.issubdtype(x.dtype, jnp.floating)
    maximum = _reduce_maximum(x, axes) if is_float else x.max(axes)
    return jnp.expand_dims(maximum, axes) if keepdims else maximum


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _reduce_maximum(x: Array, axes: tuple[int, ...]) -> Array:
    return x.max(axes)


@_reduce_maximum.defjvp
def _differentiate_maximum(
    axes: tuple[int, ...], primals: tuple[Array], tangents: tuple[Array]
) -> tuple[Array, Array]:
    (x,), (tangent,) = primals, tangents
    for axis in sorted(axes, reverse=True):
        if x.shape[axis] > MAX_UNROLLED_SIZE:
            is_first = jax.nn.one_hot(x.argmax(axis), x.shape[axis], dtype=bool, axis=axis)
            x, tangent = x.max(axis), jnp.where(is_first, tangent, 0).sum(axis)
            continue
        pairs = zip(jnp.unstack(x, axis=axis), jnp.unstack(tangent, axis=axis), strict=True)
        x, tangent = next(pairs)
        for other, other_tangent in pairs:
            x, tangent = jnp.maximum(x, other), jnp.where(other > x, other_tangent, tangent)
    return x, tangent


def create_reduction(reduce: Callable[..., Array]) -> Callable[..., Array]:
    """Adapt a reduction of `jax.numpy`. In ATen, an empty list of axes means all of them."""

    def reduce_axes(x: Array, axes: Axes = None, keepdim: bool = False, **options: float) -> Array:
        axes = None if axes == () or x.ndim == 0 else axes
        return reduce(x, axis=axes, keepdims=keepdim, **options)

    return reduce_axes


def create_moment(reduce: Callable[..., Array]) -> Callable[..., Array]:
    def compute_moment(x: Array, axes: Axes, correction: float | None, keepdim: bool) -> Array:
        correction = 1 if correction is None else correction
        return create_reduction(reduce)(x, axes, keepdim, correction=correction)

    return compute_moment


def compute_root(total: Array, order: float = 2) -> Array:
    """Return `total ** (1 / order)`, with PyTorch's gradient of zero where `total` is zero."""
    return jnp.where(total == 0, 0, jnp.where(total == 0, 1, total) ** (1 / order))


def compute_vector_norm(x: Array, order: float, axes: Axes, keepdim: bool) -> Array:
    if order == 0:
        return create_reduction(jnp.sum)(x != 0, axes, keepdim)
    if abs(order) == jnp.inf:
        return create_reduction(jnp.max if order > 0 else jnp.min)(jnp.abs(x), axes, keepdim)
    powers = jnp.square(x) if order == 2 else jnp.abs(x) ** order
    return compute_root(create_reduction(jnp.sum)(powers, axes, keepdim), order)


def sort_axis(x: Array, axis: int, descending: bool, stable: object = None) -> tuple[Array, Array]:
    indices = jnp.argsort(x, axis, descending=descending)
    return jnp.take_along_axis(x, indices, axis), indices


def select_top_k(x: Array, count: int, axis: int, largest: bool, _sorted: bool) -> list[Array]:
    return [jax.lax.slice_in_dim(part, 0, count, axis=axis) for part in sort_axis(x, axis, largest)]


REDUCTIONS = {
    name: create_reduction(getattr(jnp, name))
    for name in ("sum", "mean", "prod", "amin", "any", "all", "argmax", "argmin")
}
REDUCTIONS["amax"] = create_reduction(compute_maximum)
compute_variance = create_moment(jnp.var)

OPERATORS = {
    **REDUCTIONS,
    "max.default": compute_maximum,
    "min.default": jnp.min,
    "max.dim": lambda *args: (REDUCTIONS["amax"](*args), REDUCTIONS["argmax"](*args)),
    "min.dim": lambda *args: (REDUCTIONS["amin"](*args), REDUCTIONS["argmin"](*args)),
    "logsumexp": create_reduction(jax.nn.logsumexp),
    "var.correction": compute_variance,
    "std.correction": lambda *args, **options: compute_root(compute_variance(*args, **options)),
    "linalg_vector_norm": compute_vector_norm,
    "cumsum": jnp.cumsum,
    "cumprod": jnp.cumprod,
    "_softmax": lambda x, axis, _half_to_float: jax.nn.softmax(x, axis),
    "_log_softmax": lambda x, axis, _half_to_float: jax.nn.log_softmax(x, axis),
    "sort": sort_axis,
    "topk": select_top_k,
}
