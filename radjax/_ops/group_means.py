"""Means over groups of rows: of a table, or implicitly, through one multiplier for each group."""

from typing import Any, NamedTuple

import numpy as np

from .._core.array_api import pad_last_axis
from .._core.arrays import is_sparse, split_row_chunks
from .._core.types import AnyArray, DynamicInt
from .multipliers import MultiplierBatch, MultiplierGroup, MultiplierTile, load_unpacked_tile
from .program import jit_unless_on_host
from .tiling import MAX_HOST_ROWS, round_up_to_bucket, slice_rows
lazy from .._core.sparse import SparseRows, limit_column_count

CHUNK_ENTRIES = 2**19


def compute_group_means(table: AnyArray, rows: np.ndarray, group_indices: np.ndarray) -> Any:
    """Compute (groups, d) means in float64. `table[rows[i]]` is in group `group_indices[i]`."""
    sizes = np.bincount(group_indices)
    if is_sparse(table):
        shape = len(sizes), len(table)
        membership = SparseRows((np.ones(len(rows)), (group_indices, rows)), shape)
        means: Any = SparseRows(membership @ limit_column_count(table).astype(float, copy=False))
        means.data /= sizes.repeat(np.diff(means.indptr))
        means.sort_indices()
        return means
    table = np.asarray(table)
    order = np.argsort(group_indices, kind="stable")
    sums = np.zeros((len(sizes), table.shape[1]))
    for chunk in split_row_chunks(order, CHUNK_ENTRIES, row_size=table.shape[1]):
        groups, starts = np.unique(group_indices[chunk], return_index=True)
        sums[groups] += np.add.reduceat(table[rows[chunk]].astype(np.float64), starts)
    sums /= sizes[:, None]
    return sums


class SharedMultipliers(NamedTuple):
    """Row i has weights[i] times the multiplier of source_rows[i] in `source`."""

    source: MultiplierTile  # unpacked
    source_rows: np.ndarray
    weights: np.ndarray
    draw_count: int

    @property
    def width(self) -> int:
        return self.source.values.shape[1]

    @property
    def is_integral(self) -> bool:
        return self.source.values.dtype == self.weights.dtype == np.int8

    def get_tile(self, first_row: DynamicInt, row_count: int) -> MultiplierTile:
        source_rows = slice_rows(self.source_rows, first_row, row_count)
        weights = slice_rows(self.weights, first_row, row_count, pad_with_zeros=True)
        values = _gather_rows(self.source.values, source_rows, weights)
        return MultiplierTile(values, np.int32(row_count), np.int32(self.draw_count))

    def select_draws(self, start: int, width: int) -> SharedMultipliers:
        draw_count = min(self.draw_count - start, width)
        values = pad_last_axis(self.source.values[:, start : start + width], width)
        return self._replace(source=self.source._replace(values=values), draw_count=draw_count)


def share_multipliers(
    batch: MultiplierBatch, source_rows: np.ndarray, weights: np.ndarray
) -> MultiplierBatch:
    """Build a batch whose row i is `weights[i]` times row `source_rows[i]` of `batch`.

    Int8 weights must be 0 or 1, and keep the batch integral.
    """

    def share_group(group: MultiplierGroup) -> SharedMultipliers:
        on_host = len(weights) <= MAX_HOST_ROWS
        source = load_unpacked_tile(group, round_up_to_bucket(batch.row_count), on_host)
        return SharedMultipliers(source, source_rows, weights, group.draw_count)

    return batch._replace(groups=tuple(map(share_group, batch.groups)), row_count=len(weights))


@jit_unless_on_host
def _gather_rows(values: AnyArray, rows: AnyArray, weights: AnyArray) -> AnyArray:
    dtype = np.result_type(values.dtype, weights.dtype)
    return values[rows].astype(dtype) * weights.astype(dtype)[:, None]
