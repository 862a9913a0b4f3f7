"""The norms of a sparse matrix minus a constant for each row and one for each column.

Each is computed in float64 from the stored entries. The other entries contribute a sum over all
entries minus that over the stored ones, and a bound on that difference's rounding error is added.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from .._core.numerics import bound_max_eigenvalue, compute_norm, guard_divisor
from .._core.sparse import split_by_entries
from .._core.threads import map_on_cores
from .sparse_table import SparseTable

CHUNK_ENTRIES = 2**20
CHUNKS_PER_ROUND = 8  # whose results, each with one entry per column, are in memory at once
EPSILON = np.finfo(float).eps


class EntryChunk(NamedTuple):
    """The stored entries of consecutive rows."""

    row_range: slice
    counts: np.ndarray  # of the entries in each row
    columns: np.ndarray
    values: np.ndarray  # in float64

    def reduce_rows(self, function: np.ufunc, terms: np.ndarray, identity: float) -> np.ndarray:
        """Reduce the `terms` of each row's entries. A row with none gives `identity`."""
        result = np.full(len(self.counts), identity, float)
        is_stored = self.counts > 0
        result[is_stored] = function.reduceat(
            terms, (self.counts.cumsum() - self.counts)[is_stored]
        )
        return result


def _map_chunks[Result](function: Callable[[EntryChunk], Result], rows: Any) -> Iterator[Result]:
    def apply_to_range(row_range: slice) -> Result:
        indptr = rows.indptr[row_range.start : row_range.stop + 1]
        entries = slice(indptr[0], indptr[-1])
        values = rows.data[entries].astype(float)
        return function(EntryChunk(row_range, np.diff(indptr), rows.indices[entries], values))

    ranges = split_by_entries(rows.indptr, CHUNK_ENTRIES)
    for start in range(0, len(ranges), CHUNKS_PER_ROUND):
        yield from map_on_cores(apply_to_range, ranges[start : start + CHUNKS_PER_ROUND])


def compute_row_norms(rows: Any, q: float, center: np.ndarray | None = None) -> np.ndarray:
    """Compute the lq norm of each row minus the (d,) `center`; from above if there is a center."""
    max_center = 0 if center is None else np.abs(center).max()
    center_norm = 0 if center is None else compute_norm(center, q)

    def measure_chunk(chunk: EntryChunk) -> np.ndarray:
        centers = 0 if center is None else center[chunk.columns]
        magnitudes = np.abs(chunk.values - centers)
        is_partial = chunk.counts < rows.shape[1]
        maxima = np.maximum(chunk.reduce_rows(np.maximum, magnitudes, 0), max_center * is_partial)
        if q == math.inf:
            return maxima
        divisors = guard_divisor(maxima)
        entry_divisors = divisors.repeat(chunk.counts)
        powers = chunk.reduce_rows(np.add, (magnitudes / entry_divisors) ** q, 0)
        if center is not None:
            total = (center_norm / divisors) ** q * (1 + (chunk.counts + 64 + 8 * q) * EPSILON)
            stored = chunk.reduce_rows(np.add, (np.abs(centers) / entry_divisors) ** q, 0)
            powers += np.where(is_partial, (total - stored).clip(0), 0)
        return maxima * powers ** (1 / q)

    return np.concatenate(list(_map_chunks(measure_chunk, rows)))


def _compute_column_norms(
    rows: Any, counts: np.ndarray, row_offsets: np.ndarray | None, center: np.ndarray | None
) -> np.ndarray:
    """Bound the Euclidean norm of each column of `rows - row_offsets[:, None] - center`."""
    row_count, column_count = rows.shape

    def sum_squares(chunk: EntryChunk) -> np.ndarray:
        centers = 0 if center is None else center[chunk.columns]
        if row_offsets is None:
            return np.bincount(chunk.columns, np.square(chunk.values - centers), column_count)
        shifts = row_offsets[chunk.row_range].repeat(chunk.counts) + centers
        terms = np.square(chunk.values - shifts)
        # A partly stored column gets the shifts' squares on all rows below.
        terms -= np.square(shifts) * (is_partial[chunk.columns] if has_full_column else 1)
        return np.bincount(chunk.columns, terms, column_count)

    is_partial = counts < row_count
    has_full_column = not is_partial.all()
    squares = functools.reduce(np.add, _map_chunks(sum_squares, rows))
    shift = 0 if center is None else center
    if row_offsets is None:
        return np.sqrt(squares + (row_count - counts) * np.square(shift))
    mean = row_offsets.mean()
    total = np.square(row_offsets - mean).sum() + row_count * np.square(shift + mean)
    return np.sqrt((squares + is_partial * total * (1 + 4 * (counts + 64) * EPSILON)).clip(0))


def _summarize_rows(rows: Any, counts: np.ndarray, center: np.ndarray | None) -> np.ndarray:
    """Return each row's minimum from below and maximum from above, after subtracting `center`."""
    omitted = np.zeros(1) if center is None else -center[counts < rows.shape[0]]
    low, high = omitted.min(initial=math.inf), omitted.max(initial=-math.inf)

    def summarize_chunk(chunk: EntryChunk) -> np.ndarray:
        values = chunk.values if center is None else chunk.values - center[chunk.columns]
        is_partial = chunk.counts < rows.shape[1]
        minima = chunk.reduce_rows(np.minimum, values, math.inf)
        maxima = chunk.reduce_rows(np.maximum, values, -math.inf)
        return np.where(is_partial, [minima.clip(max=low), maxima.clip(high)], [minima, maxima])

    return np.concatenate(list(_map_chunks(summarize_chunk, rows)), 1)


def measure_sparse_table(
    table: SparseTable, q: float, centered: bool, with_gram: bool, with_range: bool
) -> dict[str, Any]:
    """Compute the fields of `TableNorms`. If `centered`, the exact column means are subtracted."""
    rows, counts, row_offsets = table.rows, table.column_counts, table.row_offsets
    column_count = table.shape[1]
    center, full_center = None, np.zeros(column_count)
    if centered:
        rows, offsets = table.centered
        counts = np.bincount(rows.indices, minlength=column_count) if offsets.any() else counts
        center = table.compute_column_means(rows)
        full_center = offsets + center
    row_shifts = 0 if row_offsets is None else row_offsets
    if q == math.inf or with_range:
        minima, maxima = _summarize_rows(rows, counts, center) - row_shifts
        row_maxima = np.maximum(-minima, maxima)
        limits = (minima.min(), maxima.max())
    else:
        row_maxima = None
        max_entry = max(-float(rows.data.min(initial=0)), float(rows.data.max(initial=0)))
        limits = (0, np.float64(max_entry + (0 if center is None else np.abs(center).max())))
    max_abs_value = max(-limits[0], limits[1])
    assert q == math.inf or row_offsets is None, "only Finite subtracts row offsets"
    row_norms: Any = row_maxima if q == math.inf else compute_row_norms(rows, q, center)

    column_norms = _compute_column_norms(rows, counts, row_offsets, center)
    row_sums = _map_chunks(lambda chunk: chunk.reduce_rows(np.add, chunk.values, 0), rows)
    row_means = np.concatenate(list(row_sums)) / column_count
    row_means -= 0 if center is None else center.mean()
    deviation_norms = _compute_column_norms(rows, counts, row_means, center)
    operator_norm = compute_norm(column_norms)
    if with_gram and operator_norm:
        gram = table.compute_gram(full_center)[1:, 1:] / operator_norm**2
        operator_norm *= min(math.sqrt(bound_max_eigenvalue(gram)), 1)
    return {
        "column_norms": column_norms,
        "deviation_norms": deviation_norms + 4 * np.finfo(table.dtype).eps * column_norms,
        "mean_column_norm": compute_norm(row_means - row_shifts),
        "mixed_norm": compute_norm(row_norms),
        "max_row_norm": row_norms.max(),
        "operator_norm": operator_norm,
        "min_value": limits[0] if with_range else -max_abs_value,
        "max_value": limits[1] if with_range else max_abs_value,
    }
