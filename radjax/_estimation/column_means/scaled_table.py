"""A dense or sparse table whose columns are mapped to [0, 1] one tile at a time, in float64."""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ..._core.tables import Table, is_scipy_sparse, split_table

TILE_ENTRIES = 2**15  # so that a tile's temporary arrays stay in the cache
MAX_TILE_COLUMNS = 256
MIN_SPARSE_CHUNK_ENTRIES = 2**18

# It maps scaled values and an index of their columns to arrays with the shape of the values.
type ElementwiseFunction = Callable[[np.ndarray, slice | np.ndarray], tuple[np.ndarray, ...]]


class ColumnMoments(NamedTuple):
    """Statistics of each scaled column."""

    mean: np.ndarray
    variance: np.ndarray  # with the divisor n
    fractional_count: np.ndarray  # of the entries that are neither 0 nor 1


class ScaledTable(NamedTuple):
    """The table (values - low) / width, with one `low` and one positive `width` for each column."""

    values: Table
    low: np.ndarray
    width: np.ndarray

    def compute_moments(self) -> ColumnMoments:
        row_count = len(self.values)
        if self.values.dtype == bool:
            mean = self.values.sum(0) / row_count
            return ColumnMoments(mean, mean * (1 - mean), np.zeros_like(mean))
        sums, square_sums, counts = self.compute_sums(lambda z, _: (z, z * z, (z > 0) & (z < 1)))
        mean = sums / row_count
        return ColumnMoments(mean, np.maximum(square_sums / row_count - mean**2, 0), counts)

    def compute_sums(self, function: ElementwiseFunction) -> np.ndarray:
        """Sum each result of `function` over the rows. The shape is (results, columns)."""
        row_count, column_count = self.values.shape
        zero_terms = np.array(function(self._scale(np.zeros(column_count), np.s_[:]), np.s_[:]))
        sums = np.zeros(zero_terms.shape)
        if not is_scipy_sparse(self.values):
            for rows, columns in self._iterate_tiles():
                terms = function(self._scale(self.values[rows, columns], columns), columns)
                sums[:, columns] += [term.sum(0) for term in terms]
            return sums
        zero_counts = np.full(column_count, row_count)
        for chunk in split_table(self.values, max(MIN_SPARSE_CHUNK_ENTRIES, column_count)):
            terms = function(self._scale(chunk.data, chunk.indices), chunk.indices)
            sums += [np.bincount(chunk.indices, term, column_count) for term in terms]
            zero_counts -= np.bincount(chunk.indices, minlength=column_count)
        return sums + zero_counts * zero_terms

    def select_columns(self, indices: np.ndarray) -> ScaledTable:
        return ScaledTable(self.values[:, indices], self.low[indices], self.width[indices])

    def subtract_offsets(self, mean: np.ndarray) -> tuple[Table, np.ndarray]:
        """Return the scaled table minus an offset for each column, in float32, and the offsets.

        They are the scaled `mean` for a dense table, and the scaled zero for a sparse one.
        """
        if is_scipy_sparse(self.values):
            rows = self.values
            entries = (rows.data / self.width[rows.indices]).astype(np.float32)
            shifted = type(rows)((entries, rows.indices, rows.indptr), rows.shape)
            return shifted, -self.low / self.width
        shifted = np.empty(self.values.shape, np.float32)
        for rows, columns in self._iterate_tiles():
            tile = self._scale(self.values[rows, columns], columns)
            shifted[rows, columns] = tile - mean[columns]
        return shifted, mean

    def _scale(self, values: np.ndarray, columns: slice | np.ndarray) -> np.ndarray:
        scaled = values - self.low[columns]
        scaled /= self.width[columns]
        return scaled.clip(0, 1, out=scaled)  # a group's mean may be rounded out of the range

    def _iterate_tiles(self) -> Iterator[tuple[slice, slice]]:
        row_count, column_count = self.values.shape
        tile_width = min(column_count, MAX_TILE_COLUMNS)
        tile_height = TILE_ENTRIES // tile_width
        starts = range(0, row_count, tile_height), range(0, column_count, tile_width)
        for row, column in itertools.product(*starts):
            yield slice(row, row + tile_height), slice(column, column + tile_width)
