"""Operators that move entries. An index out of range gives NaN, where PyTorch raises."""

import itertools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

PAD_MODES = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def index_axis(x: Array, axis: int, index: int | slice | Array) -> Array:
    return x[(slice(None),) * (axis % x.ndim) + (index,)]


def slice_axis(x: Array, axis: int, start: int | None, stop: int | None, step: int) -> Array:
    start, stop, step = slice(start, stop, step).indices(x.shape[axis])
    return lax.slice_in_dim(x, start, max(start, stop), step, axis % x.ndim)


def split_axis(x: Array, sizes: int | Sequence[int], axis: int) -> list[Array]:
    if isinstance(sizes, int):
        return jnp.split(x, list(range(sizes, x.shape[axis], sizes)), axis)
    return jnp.split(x, list(itertools.accumulate(sizes[:-1])), axis)


def concatenate_arrays(arrays: Sequence[Array], axis: int) -> Array:
    """PyTorch skips arrays of shape (0,), whatever the rank of the others."""
    return jnp.concatenate([array for array in arrays if array.shape != (0,)] or arrays, axis)


def unfold_axis(x: Array, axis: int, size: int, step: int) -> Array:
    indices = np.arange(0, x.shape[axis] - size + 1, step)[:, None] + np.arange(size)
    return jnp.moveaxis(jnp.take(x, indices, axis), axis % x.ndim + 1, -1)


def pad_array(x: Array, widths: Sequence[int], mode: str, value: float | None) -> Array:
    """`widths` starts at the last axis, and a negative width crops."""
    pairs = [(0, 0)] * (x.ndim - len(widths) // 2) + list(itertools.batched(widths, 2))[::-1]  # noqa: B911
    if mode == "constant":
        return lax.pad(x, jnp.asarray(value or 0, x.dtype), [(low, high, 0) for low, high in pairs])
    padded = jnp.pad(x, np.maximum(pairs, 0), PAD_MODES[mode])
    return padded[tuple(slice(max(-low, 0), high if high < 0 else None) for low, high in pairs)]


def invalidate_negative_indices(indices: Array, size: int) -> Array:
    """Move negative indices out of range, since JAX would count them from the end."""
    return jnp.where(indices < 0, size, indices)


def select_indices(x: Array, axis: int, indices: Array) -> Array:
    return jnp.take(x, invalidate_negative_indices(indices, x.shape[axis]), axis, mode="fill")


def look_up_embedding(table: Array, indices: Array, padding_index: int, *_: bool) -> Array:
    vectors = select_indices(table, 0, indices)
    if padding_index < 0:
        return vectors
    return jnp.where((indices == padding_index)[..., None], lax.stop_gradient(vectors), vectors)


def reduce_embedding_bags(
    table: Array,
    indices: Array,
    offsets: Array,
    _scale_gradient: bool,
    mode: int,
    _is_sparse: bool,
    weights: Array | None,
    include_last_offset: bool,
    padding_index: int | None,
) -> Array:
    """`mode` is 0 for the sum, 1 for the mean and 2 for the maximum. An empty bag gives zeros."""
    bag_count = len(offsets) - include_last_offset
    bags = jnp.searchsorted(offsets, jnp.arange(len(indices)), side="right") - 1
    if padding_index is not None:
        bags = jnp.where(indices == padding_index % len(table), bag_count, bags)
    is_member = bags == jnp.arange(bag_count)[:, None]
    sizes = is_member.sum(1, keepdims=True)
    vectors = select_indices(table, 0, indices)
    if mode == 2:
        return jnp.where(sizes > 0, jnp.where(is_member[..., None], vectors, -jnp.inf).max(1), 0)
    sums = (is_member if weights is None else is_member * weights) @ vectors
    return sums / jnp.maximum(sizes, 1) if mode == 1 else sums


def encode_one_hot(indices: Array, class_count: int) -> Array:
    if class_count < 0:
        raise NotImplementedError("its shape depends on the data unless num_classes is given")
    return select_indices(jnp.eye(class_count, dtype=int), 0, indices)


def build_entry_index(x: Array, axis: int, indices: Array) -> tuple[Array, ...]:
    """Return the index of the entries that `gather` reads and `scatter` writes."""
    grids = list(jnp.indices(indices.shape, sparse=True))
    grids[axis] = invalidate_negative_indices(indices, x.shape[axis])
    return tuple(grids)


def scatter_entries(
    x: Array, axis: int, indices: Array, source: Array | float, reduce: str = "set"
) -> Array:
    if isinstance(source, jax.Array):
        source = source[tuple(map(slice, indices.shape))]
    return getattr(x.at[build_entry_index(x, axis, indices)], reduce)(source)


def convert_indices(indices: Sequence[Array | None]) -> tuple[Array | slice, ...]:
    return tuple(slice(None) if index is None else index for index in indices)


def put_entries(
    x: Array, indices: Sequence[Array | None], values: Array, accumulate: bool
) -> Array:
    mask = indices[0]
    if mask is not None and mask.dtype == bool:  # `x[mask] = scalar`
        mask = mask.reshape(mask.shape + (1,) * (x.ndim - mask.ndim))
        return jnp.where(mask, values.reshape(()) + (x if accumulate else 0), x)
    entries = x.at[convert_indices(indices)]
    return entries.add(values) if accumulate else entries.set(values)


def overwrite_entries(x: Array, source: Array, indices: Array) -> Array:
    """Apply a write through an alias. Not in ATen; an index of -1 keeps the entry of `x`."""
    return jnp.where(indices < 0, x, source.ravel()[indices])


OPERATORS = {
    "view": jnp.reshape,
    "expand": jnp.broadcast_to,
    "t": jnp.transpose,
    "transpose": lambda x, first, second: jnp.swapaxes(x, first, second) if x.ndim else x,
    "permute": jnp.transpose,
    "select": index_axis,
    "slice": slice_axis,
    "split": split_axis,
    "split_with_sizes": split_axis,
    "unbind": lambda x, axis: jnp.unstack(x, axis=axis),
    "cat": concatenate_arrays,
    "stack": jnp.stack,
    "repeat": jnp.tile,
    "flip": jnp.flip,
    "roll": lambda x, shifts, axes: jnp.roll(x, shifts, axes or None),
    "tril": jnp.tril,
    "triu": jnp.triu,
    "diagonal": jnp.diagonal,
    "unfold": unfold_axis,
    "pad": pad_array,
    "constant_pad_nd": lambda x, widths, value: pad_array(x, widths, "constant", value),
    "embedding": look_up_embedding,
    "embedding_bag.padding_idx": reduce_embedding_bags,
    "one_hot": encode_one_hot,
    "index_select": lambda x, axis, indices: select_indices(x, axis, indices.ravel()),
    "index": lambda x, indices: x.at[convert_indices(indices)].get(mode="fill"),
    "_unsafe_index": lambda x, indices: x[convert_indices(indices)],
    "index_put": put_entries,
    "gather": lambda x, axis, indices, sparse_grad: x.at[build_entry_index(x, axis, indices)].get(
        mode="fill"
    ),
    "scatter": scatter_entries,
    "scatter_add": lambda *args: scatter_entries(*args, reduce="add"),
    "overwrite_entries": overwrite_entries,
}
