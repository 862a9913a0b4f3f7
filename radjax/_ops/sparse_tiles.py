"""Float64 inner products and distances between two tiles of sparse rows.

The work depends on the columns that both tiles store. Those that many pairs of rows share are
processed as dense blocks of bounded size.
"""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from scipy import sparse
lazy from scipy.spatial.distance import cdist

from .._core.sparse import list_entry_rows, split_by_entries

type Metric = Literal["product", "sqeuclidean", "cityblock"]

MIN_DENSE_FRACTION = 1 / 128  # of the pairs of rows that share a column, for a dense block
BLOCK_COLUMNS = 512
MAX_CHUNK_TERMS = 2**20
MIN_RELATIVE_DISTANCE = (
    1e-6  # to the rows' magnitudes; a smaller one is recomputed from differences
)


def compute_sparse_tile(
    rows: Any, metric: Metric, left_indices: np.ndarray, right_indices: np.ndarray
) -> np.ndarray:
    """Compute `metric` between `rows[left_indices]` and `rows[right_indices]`.

    A distance is the sum of both rows' magnitudes, minus twice their overlap on shared columns.
    """
    left, right = rows[left_indices], rows[right_indices]
    overlaps = _compute_overlaps(*_select_shared_columns(left, right), is_l1=metric == "cityblock")
    if metric == "product":
        return overlaps
    transform = np.abs if metric == "cityblock" else np.square
    magnitudes = _sum_rows(left, transform)[:, None] + _sum_rows(right, transform)
    distances = np.add(np.multiply(overlaps, -2, out=overlaps), magnitudes, out=overlaps)
    thresholds = np.multiply(magnitudes, MIN_RELATIVE_DISTANCE, out=magnitudes)
    first, second = np.divmod(np.flatnonzero(distances < thresholds), len(right_indices))
    distances[first, second] = 0
    is_distinct = left_indices[first] != right_indices[second]
    first, second = first[is_distinct], second[is_distinct]
    if len(first):
        for part in _split_by_terms(np.diff(left.indptr)[first] + np.diff(right.indptr)[second]):
            differences = left[first[part]] - right[second[part]]
            distances[first[part], second[part]] = _sum_rows(differences, transform)
    return distances


def _split_by_terms(term_counts: np.ndarray) -> list[slice]:
    return split_by_entries(np.append(0, term_counts.cumsum()), MAX_CHUNK_TERMS)


def _sum_rows(matrix: Any, transform: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    sums = np.bincount(list_entry_rows(matrix), transform(matrix.data), matrix.shape[0])
    return sums.astype(float, copy=False)  # with no entries, bincount returns integers


def _select_shared_columns(left: Any, right: Any) -> tuple[Any, Any]:
    """Return both tiles transposed, in CSR form, with only the columns that both store."""
    is_stored = np.zeros((2, left.shape[1]), bool)
    is_stored[0, left.indices] = is_stored[1, right.indices] = True
    is_shared = is_stored[0] & is_stored[1]
    shared = np.flatnonzero(is_shared)

    def select_columns(tile: Any) -> Any:
        is_kept = is_shared[tile.indices]
        coordinates = shared.searchsorted(tile.indices[is_kept]), list_entry_rows(tile)[is_kept]
        return sparse.csr_array((tile.data[is_kept], coordinates), (len(shared), tile.shape[0]))

    return select_columns(left), select_columns(right)


def _compute_overlaps(left: Any, right: Any, is_l1: bool) -> np.ndarray:
    """Sum a b, or if `is_l1` (|a| + |b| - |a - b|) / 2, over the rows of two transposed tiles."""
    pair_counts = np.diff(left.indptr).astype(np.int64) * np.diff(right.indptr)
    is_dense = pair_counts > MIN_DENSE_FRACTION * left.shape[1] * right.shape[1]
    sparse_tiles = (left[~is_dense], right[~is_dense]) if is_dense.any() else (left, right)
    overlaps = (
        _sum_l1_overlaps(*sparse_tiles)
        if is_l1
        else (sparse_tiles[0].T.tocsr() @ sparse_tiles[1]).toarray()
    )
    dense_columns = np.flatnonzero(is_dense)
    for start in range(0, len(dense_columns), BLOCK_COLUMNS):
        columns = dense_columns[start : start + BLOCK_COLUMNS]
        a, b = (tile[columns].T.toarray(order="C") for tile in (left, right))
        if is_l1:
            magnitudes = np.abs(a).sum(1)[:, None] + np.abs(b).sum(1)
            overlaps += (magnitudes - cdist(a, b, "cityblock")) / 2
        else:
            overlaps += a @ b.T
    return overlaps


def _sum_l1_overlaps(left: Any, right: Any) -> np.ndarray:
    """Pair each entry of `left` with every entry in the same row of `right`."""
    overlaps = np.zeros((left.shape[1], right.shape[1]))
    entry_rows = list_entry_rows(left)
    for part in _split_by_terms(np.diff(right.indptr)[entry_rows]):
        paired_rows = right[entry_rows[part]]
        counts = np.diff(paired_rows.indptr)
        a, b = left.data[part].repeat(counts), paired_rows.data
        terms = np.minimum(np.abs(a), np.abs(b)) * ((a > 0) == (b > 0))
        positions = (left.indices[part] * np.int64(right.shape[1])).repeat(counts)
        np.add.at(overlaps.reshape(-1), positions + paired_rows.indices, terms)
    return overlaps
