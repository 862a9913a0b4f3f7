"""`CenteredTable`'s sums for sparse rows, which SciPy computes on the host's cores."""

import dataclasses
import functools
from typing import Any

import numpy as np

from .._core.arrays import get_float_dtype
from .._core.sparse import center_frequent_columns, limit_column_count, list_entry_rows
from .._core.types import Numeric
from .host_calls import map_draws_on_host
from .multipliers import HOST_GROUP_WIDTH, BatchShape, MultiplierBatch
from .sparse_products import ColumnBlocks
from .table import GROUP_COUNT, ReducedSums
from .tiling import floor_power_of_two

CACHED_MULTIPLIERS = 2**22  # of one group, up to which it is wider than the minimum
MIN_GROUP_WIDTH = 128  # draws that share each entry's cache miss
MAX_FLOAT64_ENTRIES = 2**14
TILE_ENTRIES = 2**20


@dataclasses.dataclass(eq=False)
class SparseTable:
    """The table `rows - row_offsets[:, None]`. To JAX it is one leaf, which stays on the host."""

    rows: Any
    row_offsets: np.ndarray | None
    dtype: np.dtype  # of the results

    @classmethod
    def from_rows(cls, rows: Any) -> SparseTable:
        return cls(limit_column_count(rows), None, get_float_dtype(rows))

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.shape

    @property
    def batch_shape(self) -> BatchShape:
        return BatchShape(GROUP_COUNT, self._width).fit_to_memory(8 * self.shape[0])

    @functools.cached_property
    def column_counts(self) -> np.ndarray:
        """The number of stored entries in each column."""
        return np.bincount(self.rows.indices, minlength=self.shape[1])

    @functools.cached_property
    def centered(self) -> tuple[Any, np.ndarray]:
        """The result of `center_frequent_columns`."""
        return center_frequent_columns(self.rows, self.column_counts)

    def compute_max_sums(self, batch: MultiplierBatch) -> Any:
        """Compute each draw's largest column sum."""
        return self._reduce_sums(batch, None).values

    def compute_sum_norms(
        self, batch: MultiplierBatch, exponent: float, tolerance: Numeric | None
    ) -> ReducedSums:
        """Compute the lp norm of each draw's column sums, for p = `exponent`, at any tolerance."""
        assert self.row_offsets is None, "row offsets are subtracted from signed maxima only"
        return self._reduce_sums(batch, exponent)

    def subtract_mean_column(self) -> SparseTable | None:
        """Subtract each row's mean, if `has_dominant_mean_column` would hold on all rows."""
        row_count, column_count = self.shape
        data = self.rows.data.astype(float)
        row_indices = list_entry_rows(self.rows)
        means = np.bincount(row_indices, data, row_count) / column_count
        # |column - means|^2 - |means|^2 = column . (column - 2 means)
        terms = data * (data - 2 * means[row_indices])
        if np.bincount(self.rows.indices, terms, column_count).max() >= 0:
            return None
        return SparseTable(self.rows, means, self.dtype)

    def compute_gram(self, center: np.ndarray) -> np.ndarray:
        """Compute the float64 Gram matrix of [1, table - center], from tiles of bounded size."""
        row_count, column_count = self.shape
        gram = np.zeros((column_count + 1, column_count + 1))
        tile_rows = max(TILE_ENTRIES // column_count, 1)
        for start in range(0, row_count, tile_rows):
            part = slice(start, start + tile_rows)
            tile = self.rows[part].toarray() - center
            if self.row_offsets is not None:
                tile -= self.row_offsets[part, None]
            augmented = np.column_stack([np.ones(len(tile)), tile])
            gram += augmented.T @ augmented
        return gram

    def compute_column_means(self, rows: Any) -> np.ndarray:
        """Compute the column means of `rows - row_offsets[:, None]`."""
        sums = np.bincount(rows.indices, rows.data.astype(float), self.shape[1])
        offset = 0 if self.row_offsets is None else self.row_offsets.mean()
        return sums / self.shape[0] - offset

    @property
    def _width(self) -> int:
        max_width = CACHED_MULTIPLIERS / self.shape[0]
        return floor_power_of_two(max_width, MIN_GROUP_WIDTH, HOST_GROUP_WIDTH // 2)

    @functools.cached_property
    def _blocks(self) -> ColumnBlocks:
        # Subtracting the row offsets cancels digits of the sums.
        needs_float64 = self.rows.nnz <= MAX_FLOAT64_ENTRIES or self.row_offsets is not None
        dtype = np.dtype(float) if needs_float64 else self.dtype
        return ColumnBlocks.from_rows(*self.centered, self._width, dtype)

    def _reduce_sums(self, batch: MultiplierBatch, exponent: float | None) -> ReducedSums:
        # The blocks are a copy, so a traced program does not read the caller's matrix later.
        blocks, width, row_offsets = self._blocks, self._width, self.row_offsets

        def reduce_group(multipliers: np.ndarray) -> np.ndarray:
            parts = np.split(multipliers, range(width, multipliers.shape[1], width), 1)
            results = np.concatenate([blocks.reduce_sums(part, exponent) for part in parts], 1)
            if row_offsets is not None:
                results[0] -= row_offsets @ multipliers
            return results

        return ReducedSums(*map_draws_on_host(reduce_group, batch, 2, self.dtype))
