"""Array operations that run both in NumPy, in float64 on the host, and in JAX under `jit`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import Tracer
from numpy.typing import ArrayLike
lazy from jax.scipy import special as jax_special
lazy from scipy import special as scipy_special

from .types import AnyArray

MAX_BATCH_ENTRIES = 2**22


def get_namespace(*trees: object) -> Any:
    """Return `jax.numpy` if any leaf of `trees` is a JAX array, and otherwise NumPy."""
    return jnp if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(trees)) else np


def get_special_functions(*trees: object) -> Any:
    """Return `scipy.special` or `jax.scipy.special`, to match `get_namespace(*trees)`."""
    return scipy_special if get_namespace(*trees) is np else jax_special


def convert_to_float(values: ArrayLike) -> Any:
    """Return a NumPy float64 copy of `values`, or for a tracer, promote it to at least float32."""
    if isinstance(values, Tracer):
        return jnp.asarray(values, jnp.promote_types(values.dtype, jnp.float32))
    return np.array(values, np.float64)


def is_float32(value: object) -> bool:
    """Whether `value` is an array or scalar of dtype float32."""
    return getattr(value, "dtype", None) == np.float32


def take_maximum(array: AnyArray) -> Any:
    """Return the maximum along the last axis, with a gradient that is never NaN.

    JAX differentiates `max` by finding the entries that equal it. XLA may recompute the entries
    with different rounding, so that none equals it and the gradient is 0 / 0.
    """
    return get_namespace(array).take_along_axis(array, array.argmax(-1, keepdims=True), -1)[..., 0]


def pad_last_axis(array: AnyArray, size: int) -> Any:
    """Append zeros to `array` along its last axis, up to length `size`."""
    if array.shape[-1] == size:
        return array
    xp = get_namespace(array)
    padding = xp.zeros((*array.shape[:-1], size - array.shape[-1]), array.dtype)
    return xp.concatenate([array, padding], -1)


def find_top_indices(scores: AnyArray, count: int) -> Any:
    """Return the indices of the `count` largest scores on the last axis, largest first."""
    if get_namespace(scores) is not np:
        return lax.top_k(scores, count)[1]
    indices = np.sort(np.argpartition(-scores, max(count - 1, 0), axis=-1)[..., :count], axis=-1)
    order = np.argsort(-np.take_along_axis(scores, indices, -1), axis=-1, kind="stable")
    return np.take_along_axis(indices, order, -1)


def apply_repeatedly[State](step: Callable[[State], State], count: int, state: State) -> State:
    """Apply `step` to `state` `count` times. A NumPy state stays in NumPy, even under a trace."""
    if get_namespace(state) is not np:
        return lax.fori_loop(0, count, lambda _, state: step(state), state)
    for _ in range(count):
        state = step(state)
    return state


def map_in_batches(function: Callable[[Any, Any], Any], entries: AnyArray, shared: AnyArray) -> Any:
    """Stack `function(entry, shared)` over `entries`.

    In JAX, the batch size is the largest divisor of `len(entries)` for which that many copies of
    `shared` have at most MAX_BATCH_ENTRIES entries.
    """
    if get_namespace(entries, shared) is np:
        return np.stack([function(entry, shared) for entry in entries])
    divisors = [size for size in range(1, len(entries) + 1) if len(entries) % size == 0]
    size = max((size for size in divisors if size * shared.size <= MAX_BATCH_ENTRIES), default=None)
    return lax.map(lambda entry: function(entry, shared), jnp.asarray(entries), batch_size=size)
