"""Operations that give the same result on a NumPy table and on `SparseRows`.

For sparse rows, their memory is proportional to the stored entries, the columns and the result.
Dense tables do not import `scipy.sparse`.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .arrays import split_row_chunks
from .memory import check_fits
from .numerics import ceil_divide
lazy from .sparse import canonicalize_rows

# A NumPy array of shape (n, d), or `SparseRows`, whose SciPy methods have no usable annotations.
type Table = Any

MAX_TILE_ENTRIES = 2**23  # of sparse rows that are dense at one time
WEIGHT_COPY_COUNT = 6  # the most float64 copies of the weights that a certificate holds


def is_scipy_sparse(values: object) -> bool:
    """Whether `values` is a SciPy sparse matrix or array."""
    return hasattr(values, "tocsr")


def convert_to_canonical_rows(matrix: Any) -> Table:
    """Return a sparse matrix as `SparseRows`, with no validation. `matrix` is not modified."""
    return canonicalize_rows(matrix)


def convert_to_dense(table: Table) -> np.ndarray:
    """The caller must bound the size of the result."""
    return table.toarray() if is_scipy_sparse(table) else table


def map_dense_tiles(function: Callable[[np.ndarray], np.ndarray], rows: Table) -> np.ndarray:
    """Concatenate the results of `function` on dense copies of consecutive sparse `rows`."""
    tiles = split_row_chunks(convert_to_canonical_rows(rows), MAX_TILE_ENTRIES)
    return np.concatenate([function(tile.toarray()) for tile in tiles])


def convert_weights_to_dense(weights: Any) -> Any:
    """Return a sparse matrix of a model's weights as a dense one, and any other value unchanged."""
    if is_scipy_sparse(weights):
        description = f"the sparse weights of shape {weights.shape}, which are used in dense form,"
        byte_count = WEIGHT_COPY_COUNT * 8 * math.prod(weights.shape)
        check_fits(byte_count, description, "use fewer columns or classes", on_host=True)
    return convert_to_dense(weights)


def count_row_entries(table: Table) -> int:
    """Return the mean number of stored entries in a row, rounded up to at least 1."""
    if is_scipy_sparse(table):
        return ceil_divide(table.nnz, table.shape[0]) or 1
    return table.shape[1]


def split_table(table: Table, max_entries: int) -> Iterator[Table]:
    """Yield consecutive rows of `table`, with about `max_entries` stored entries on average."""
    return split_row_chunks(table, max_entries, count_row_entries(table))


def gather_entries(table: Table, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return the entry at each pair (rows[i], columns[i])."""
    if is_scipy_sparse(table):
        return convert_to_dense(table[rows, columns])  # SciPy returns an empty result as sparse
    return table.reshape(-1).take(rows * table.shape[1] + columns)


def select_stored_columns(table: Table) -> tuple[Table, np.ndarray]:
    """Return the columns that have a stored entry, and their indices. A dense table has all."""
    if not is_scipy_sparse(table):
        return table, np.arange(table.shape[1])
    columns = np.flatnonzero(np.bincount(table.indices))
    return table[:, columns], columns


def compute_squared_norms(table: Table) -> Any:
    """Return the squared Euclidean norm of each row. A dense `table` may be traced."""
    if is_scipy_sparse(table):
        return table.power(2).sum(1)
    return table.__array_namespace__().vecdot(table, table)


def find_nonconstant_vectors(table: Table, axis: int) -> np.ndarray:
    """Return a mask of the columns (`axis=0`) or rows (`axis=1`) that have unequal entries."""
    if is_scipy_sparse(table):
        table = table.tocsc() if axis == 0 else table
        return table.max(axis).toarray() != table.min(axis).toarray()
    return (table != (table[:, :1] if axis else table[:1])).any(axis)
