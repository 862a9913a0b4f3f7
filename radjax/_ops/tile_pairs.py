"""Passes over all pairs of rows, as one program that holds one tile, also in its backward pass."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .._core.array_api import get_namespace
from .._core.checks import is_tracing
from .._core.types import AnyArray, DynamicInt, PyTree
from .backend import get_backend
from .control_flow import fold_range, map_range
from .program import copy_to_device
from .tiling import Tiles

MAX_TILE_ROWS = 1024


class WeightedRows(NamedTuple):
    """Rows with their weights. Padding rows have weight zero."""

    rows: PyTree
    weights: AnyArray  # (rows,) or (rows, draws)

    def take_tile(self, tiles: Tiles, index: DynamicInt) -> WeightedRows:
        weights = tiles.take(self.weights, index, pad_with_zeros=True)
        return WeightedRows(tiles.take(self.rows, index), weights)


def get_pair_tile_rows() -> int:
    """Return the side of a tile whose backward pass fits in a CPU's cache."""
    return min(get_backend().kernel_tile_rows // 4, MAX_TILE_ROWS)


def sum_symmetric_tiles(
    function: Callable[[WeightedRows, WeightedRows], PyTree],
    operand: WeightedRows,
    max_tile_rows: int,
) -> Any:
    """Sum `function(left, right)` over all pairs of tiles, by evaluating only the upper triangle.

    `function` must be symmetric, and linear in `left.weights`.
    """
    tiles = Tiles.from_divisors(len(operand.weights), max_tile_rows)
    pairs = np.stack(np.triu_indices(tiles.count), 1).astype(np.int32)

    def evaluate_pair(index: DynamicInt) -> PyTree:
        row, column = (copy_to_device(pairs) if is_tracing() else pairs)[index]
        left = operand.take_tile(tiles, row)
        multiplicity = (1 + (row != column)).astype(left.weights.dtype)
        left = left._replace(weights=multiplicity * left.weights)
        return function(left, operand.take_tile(tiles, column))

    return function(operand, operand) if tiles.count == 1 else _sum_range(evaluate_pair, len(pairs))


def sum_tile_columns(
    function: Callable[[PyTree, WeightedRows], AnyArray], operand: WeightedRows, max_tile_rows: int
) -> Any:
    """For each tile of rows, sum `function(rows, right)` over all tiles; join the sums."""
    row_count = len(operand.weights)
    tiles = Tiles.from_divisors(row_count, max_tile_rows)
    if tiles.count == 1:
        return function(operand.rows, operand)

    def sum_columns(row: DynamicInt) -> AnyArray:
        rows = tiles.take(operand.rows, row)
        return _sum_range(
            lambda column: function(rows, operand.take_tile(tiles, column)), tiles.count
        )

    sums = map_range(sum_columns, tiles.count)
    return sums.reshape(-1, *sums.shape[2:])[:row_count]


def _sum_range(function: Callable[[Any], PyTree], count: int) -> Any:
    """Sum `function(index)` for each index below `count`. A backward pass recomputes each term."""
    if not is_tracing():
        terms = map_range(function, count)
        return jax.tree.map(lambda leaf: get_namespace(leaf).sum(leaf, 0), terms)
    compute_term = jax.checkpoint(function, prevent_cse=False)
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(compute_term, np.int32(0)))
    return fold_range(
        lambda index, sums: jax.tree.map(jnp.add, sums, compute_term(index)), count, zeros
    )
