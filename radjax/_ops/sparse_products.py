"""The product of a sparse matrix's columns with multipliers, reduced one block at a time."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from .._core.numerics import ceil_divide, compute_norm
from .._core.sparse import split_by_entries
from .._core.threads import map_on_cores

BLOCK_SUMS = 2**18  # the results of one block, which stay in cache until they are reduced
MIN_BLOCK_ENTRIES = 2**18
BLOCK_ENTRIES_PER_ROW = 8  # which share one read of that row's multipliers
SEGMENT_ENTRIES = 1024  # terms of one float32 sum, whose relative error is then about 1e-6
FOLDED_ROWS = 32  # rows of results that are viewed as one, since NumPy's short loops are slow


class ColumnBlock(NamedTuple):
    """Some columns, as the rows of a sparse matrix. A long column is divided into several rows."""

    segments: Any
    first_segments: np.ndarray | None = None  # of each column; None if each is one segment
    offsets: np.ndarray | None = None  # constants that were subtracted from those columns

    def compute_sums(self, multipliers: np.ndarray, totals: np.ndarray) -> np.ndarray:
        sums = self.segments @ multipliers
        if self.first_segments is None or self.offsets is None:
            return sums
        return np.add.reduceat(sums.astype(float), self.first_segments) + np.outer(
            self.offsets, totals
        )


class ColumnBlocks(NamedTuple):
    """The non-empty columns of `rows + offsets`, divided by `scale`."""

    blocks: list[ColumnBlock]
    scale: float  # a power of two, which keeps the squares of float32 sums in range
    has_empty_column: bool
    entry_count: int
    dtype: np.dtype  # of the products

    @classmethod
    def from_rows(cls, rows: Any, offsets: np.ndarray, width: int, dtype: np.dtype) -> ColumnBlocks:
        """Transpose `rows`, and divide the result for products with `width` draws."""
        low, high = float(rows.data.min(initial=0)), float(rows.data.max(initial=0))
        scale = math.ldexp(1, math.frexp(max(-low, high, 1e-100))[1])
        data = np.empty(rows.nnz, dtype)
        np.multiply(rows.data, np.float64(1 / scale), out=data, casting="same_kind")
        columns: Any = sparse.csr_array((data, rows.indices, rows.indptr), rows.shape).T.tocsr()
        counts = np.diff(columns.indptr)
        is_long = (counts > SEGMENT_ENTRIES) | (offsets != 0)
        is_short = (counts > 0) & ~is_long
        blocks = []
        if is_short.any():
            blocks += _split_short_columns(
                columns[is_short] if is_long.any() else columns, BLOCK_SUMS // width
            )
        if is_long.any():
            blocks += _split_long_columns(columns[is_long], offsets[is_long] / scale)
        return cls(blocks, scale, not (is_short | is_long).all(), rows.nnz, dtype)

    def reduce_sums(self, multipliers: np.ndarray, exponent: float | None) -> np.ndarray:
        """Compute the lp norm of each draw's column sums, or for `exponent=None` their maximum.

        `multipliers` is (n, draws). The result is (2, draws): those values, and each draw's total.
        """
        totals = multipliers.sum(0, float)
        multipliers = np.ascontiguousarray(multipliers, self.dtype)

        def reduce_block(block: ColumnBlock) -> np.ndarray:
            return _reduce_block(block.compute_sums(multipliers, totals), exponent)

        results = map_on_cores(reduce_block, self.blocks, self.entry_count * len(totals))
        stacked = np.array(results + [np.zeros(len(totals))] * self.has_empty_column)
        values = stacked.max(0) if exponent is None else compute_norm(stacked, exponent, axis=0)
        return np.stack([self.scale * values, totals])


def _slice_segments(columns: Any, indptr: np.ndarray) -> Any:
    """The matrix whose rows are the entries of `columns` between consecutive `indptr`.

    A CSR product gathers multipliers for each entry. A CSC product reads them once, in order, but
    visits every row of the sample.
    """
    entries = slice(indptr[0], indptr[-1])
    indptr = (indptr - indptr[0]).astype(columns.indices.dtype)
    arrays = columns.data[entries], columns.indices[entries], indptr
    segments = sparse.csr_array(arrays, (len(indptr) - 1, columns.shape[1]))
    return segments.tocsc() if segments.nnz >= 2 * columns.shape[1] else segments


def _split_into_blocks(indptr: np.ndarray, row_count: int) -> list[slice]:
    return split_by_entries(indptr, max(MIN_BLOCK_ENTRIES, BLOCK_ENTRIES_PER_ROW * row_count))


def _split_short_columns(columns: Any, max_column_count: int) -> list[ColumnBlock]:
    indptr = columns.indptr[np.append(np.diff(columns.indptr) > 0, True)]
    column_count = len(indptr) - 1
    parts = _split_into_blocks(indptr, columns.shape[1])
    # The limit on entries also balances the threads' work where there are few columns.
    size = min(max_column_count, ceil_divide(column_count, len(parts)))
    size += -size % FOLDED_ROWS
    return [
        ColumnBlock(_slice_segments(columns, indptr[start : start + size + 1]))
        for start in range(0, column_count, size)
    ]


def _split_long_columns(columns: Any, offsets: np.ndarray) -> list[ColumnBlock]:
    blocks = []
    for part in _split_into_blocks(columns.indptr, columns.shape[1]):
        limits = columns.indptr[part.start : part.stop + 1]
        segment_counts = np.maximum(-(-np.diff(limits) // SEGMENT_ENTRIES), 1)
        first_segments = segment_counts.cumsum() - segment_counts
        positions = np.arange(segment_counts.sum()) - first_segments.repeat(segment_counts)
        starts = limits[:-1].repeat(segment_counts) + SEGMENT_ENTRIES * positions
        segments = _slice_segments(columns, np.append(starts, limits[-1]))
        blocks.append(ColumnBlock(segments, first_segments, offsets[part]))
    return blocks


def _reduce_block(sums: np.ndarray, exponent: float | None) -> np.ndarray:
    """Reduce (columns, draws) `sums` to float64 (draws,) values. `sums` is overwritten."""
    width = sums.shape[1]
    folded = sums.reshape(-1, math.gcd(len(sums), FOLDED_ROWS) * width)
    if exponent is None:
        return folded.max(0).reshape(-1, width).max(0).astype(float)
    if len(folded) > SEGMENT_ENTRIES:
        folded = folded.astype(float, copy=False)
    if exponent == 2:
        partial = np.sqrt(np.einsum("ij,ij->j", folded, folded))
    elif exponent == 1:
        partial = np.abs(folded, out=folded).sum(0)
    elif exponent == math.inf:
        partial = np.abs(folded, out=folded).max(0)
    else:
        partial = compute_norm(folded, exponent, axis=0)
    return compute_norm(partial.reshape(-1, width).astype(float), exponent, axis=0)
