"""One pass over the rows, in tiles of bounded memory."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._core.numerics import ceil_divide, compute_norm_of_bounds
from .._core.types import DynamicInt, PyTree
from .._ops.backend import get_backend
from .._ops.tiling import Tiles


def map_rows(
    function: Callable[[PyTree], tuple[PyTree, PyTree]],
    rows: PyTree,
    row_count: DynamicInt,
    entries_per_row: int,
) -> tuple[PyTree, PyTree]:
    """Apply `function`, which returns two pytrees, to each of the first `row_count` rows.

    Returns:
        The first pytree, stacked over the rows, with zeros for padding. The second, whose entries
        must be non-negative, reduced to each entry's Euclidean norm over the rows.
    """
    padded_count = len(jax.tree.leaves(rows)[0])
    max_size = max(get_backend().search_tile_entries // entries_per_row, 1)
    tile_count = ceil_divide(padded_count, max_size)
    tiles = Tiles(tile_count, ceil_divide(padded_count, tile_count))

    @jax.jit
    def process_tile(index: Array) -> tuple[PyTree, PyTree]:
        is_real = index * tiles.size + jnp.arange(tiles.size) < row_count

        def mask_padding(array: Array) -> Array:
            return jnp.where(jnp.expand_dims(is_real, range(1, array.ndim)), array, 0)

        stacked, reduced = jax.tree.map(mask_padding, jax.vmap(function)(tiles.take(rows, index)))
        return stacked, jax.tree.map(_reduce_rows, reduced)

    first_index = jnp.zeros((), jnp.int32)
    if tiles.count == 1:
        return process_tile(first_index)

    @jax.checkpoint
    def accumulate_tile(norms: PyTree, index: Array) -> tuple[PyTree, PyTree]:
        stacked, tile_norms = process_tile(index)
        return jax.tree.map(lambda *pair: _reduce_rows(jnp.stack(pair)), norms, tile_norms), stacked

    zeros = jax.tree.map(jnp.zeros_like, process_tile.eval_shape(first_index)[1])
    norms, stacked = lax.scan(accumulate_tile, zeros, jnp.arange(tiles.count, dtype=jnp.int32))
    return jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:])[:padded_count], stacked), norms


def _reduce_rows(bounds: Array) -> Array:
    return compute_norm_of_bounds(bounds, axis=0)
