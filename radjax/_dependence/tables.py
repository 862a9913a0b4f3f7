"""Conversion of rows of any type to a numeric table, row hashes, and the tested subsample."""

import functools
import hashlib
import math
from typing import Any, NamedTuple

import numpy as np
lazy from scipy import sparse

from .._core.arrays import detach_tensor, split_row_chunks
from .._core.numerics import ceil_divide
from .._core.tables import (
    Table,
    convert_to_canonical_rows,
    convert_to_dense,
    find_nonconstant_vectors,
    is_scipy_sparse,
    select_stored_columns,
    split_table,
)
from .._core.threads import map_on_cores
from .._core.types import AnyArray
from .._ops.program import jit
from .._ops.tiling import sample_row_indices, view_on_host

HASH_CHUNK_ENTRIES = 2**18
SPARSE_BUCKET_COUNT = 64
MIN_SAMPLED_ROWS, MAX_SAMPLED_ROWS = 4096, 2**15
MAX_SAMPLED_COLUMNS = 32
MAX_ADJACENT_PAIRS = 1024
SCREENED_ROWS = 32
MIN_DENSITY = 0.1
MAX_COLUMN_COUNT = 2**24 + 43  # a prime; the tests hold arrays with one entry for each column


def convert_to_comparable_table(x: Any) -> Table:
    """An (n, d) table in which two rows are equal if and only if those of `x` are.

    Text is hashed, so that holds apart from hash collisions. Sparse rows stay sparse, and
    their column indices are hashed if there are too many.
    """
    if is_scipy_sparse(x):
        rows = convert_to_canonical_rows(x)
        if rows.shape[1] <= MAX_COLUMN_COUNT:
            return rows
        arrays = rows.data, rows.indices % MAX_COLUMN_COUNT, rows.indptr
        return convert_to_canonical_rows(sparse.csr_array(arrays, (len(rows), MAX_COLUMN_COUNT)))
    if hasattr(x, "iloc") and x.ndim == 2 and any(dtype.kind not in "biuf" for dtype in x.dtypes):
        return np.column_stack([_encode_column(np.asarray(column)) for _, column in x.items()])
    try:
        rows = np.asarray(detach_tensor(x))
    except ValueError:  # rows of different lengths
        rows = np.array([str(row) for row in x], object)
    rows = rows.reshape(len(rows), -1)
    return rows if rows.dtype.kind in "biuf" else np.column_stack(list(map(_encode_column, rows.T)))


def _encode_column(column: np.ndarray) -> np.ndarray:
    try:
        return column.astype(np.float64)
    except TypeError, ValueError:
        digests = (
            hashlib.blake2b(repr(value).encode(), digest_size=6).digest()
            for value in column.tolist()
        )
        return np.array([int.from_bytes(digest) for digest in digests], np.float64)


def _fold_columns(table: Table, rows: np.ndarray) -> np.ndarray:
    """Feature hashing of `table[rows]`, with a random weight for each column."""
    column_count = table.shape[1]
    weights = np.random.default_rng(0).normal(size=column_count)
    buckets = np.arange(column_count) % SPARSE_BUCKET_COUNT
    projection = sparse.csr_array((weights, buckets, np.arange(column_count + 1)))
    chunks = [rows] if is_scipy_sparse(table) else split_row_chunks(rows, row_size=column_count)
    matrices = (sparse.csr_array(table[chunk], dtype=float) for chunk in chunks)
    return np.concatenate(
        [convert_to_dense(matrix.astype(np.float32) @ projection) for matrix in matrices]
    )


def choose_hash_dtype(*tables: Table) -> type:
    """The dtype in which rows still match if only one of `tables` was converted to float32."""
    has_single_precision = any(table.dtype in (np.float16, np.float32) for table in tables)
    if has_single_precision or all(table.dtype.itemsize <= 2 for table in tables):
        return np.float32
    return np.float64


def hash_rows(table: Table, dtype: type | None = None) -> np.ndarray:
    """A uint64 for each row, equal for rows that are equal in `dtype`.

    The last 16 bits of a float64 are rounded off. The hash is linear in 32-bit words, and a zero
    contributes nothing, so a sparse row has the hash of the equal dense row.
    """
    dtype = dtype or choose_hash_dtype(table)
    word_count = table.shape[1] * np.dtype(dtype).itemsize // 4
    multipliers = 2 * np.random.default_rng(0).integers(0, 2**63, word_count, np.uint64) + 1

    def convert_to_words(values: np.ndarray) -> np.ndarray:
        # Adding zero turns -0.0 into 0.0.
        words = np.add(values, 0, dtype=dtype, order="C", casting="unsafe")
        if dtype is np.float64:
            words = (words.view(np.uint64) + 2**15) >> 16
        return words.view(np.uint32)

    def hash_dense_chunk(rows: np.ndarray) -> np.ndarray:
        return np.einsum("ij,j", convert_to_words(rows), multipliers, dtype=np.uint64)

    def hash_sparse_chunk(rows: Table) -> np.ndarray:
        factors = multipliers.reshape(rows.shape[1], -1).take(rows.indices, 0)
        words = convert_to_words(rows.data[:, None])
        terms = np.einsum("ij,ij->i", words, factors, dtype=np.uint64)
        return np.diff(np.cumulative_sum(terms, include_initial=True)[rows.indptr])

    with np.errstate(over="ignore"):
        if is_scipy_sparse(table):
            hashes = list(map(hash_sparse_chunk, split_table(table, HASH_CHUNK_ENTRIES)))
        else:
            chunks = split_row_chunks(table, HASH_CHUNK_ENTRIES, word_count)
            hashes = map_on_cores(hash_dense_chunk, chunks, table.size)
    return np.concatenate(hashes)


class Patterns(NamedTuple):
    """The distinct values of an array of hashes."""

    first_rows: np.ndarray
    indices: np.ndarray  # for each row
    counts: np.ndarray

    @classmethod
    def from_hashes(cls, hashes: np.ndarray) -> Patterns:
        return cls(
            *np.unique(hashes, return_index=True, return_inverse=True, return_counts=True)[1:]
        )


def count_distinct_values(rows: np.ndarray) -> np.ndarray:
    """The number of distinct values along the first axis."""
    ordered = np.sort(rows, 0)
    return 1 + (ordered[1:] != ordered[:-1]).sum(0)


def find_constant_rows(table: Table) -> np.ndarray:
    """A mask of the rows whose entries are all equal, which repeat without being copies.

    Examples are padding, a day with no trades, and a row of zero losses.
    """
    return ~find_nonconstant_vectors(table, 1) & (table.shape[1] > 2)


def choose_columns(table: AnyArray | Table) -> np.ndarray:
    """At most `MAX_SAMPLED_COLUMNS` indices, evenly spaced in the half of most varying columns."""
    row_count, column_count = table.shape
    if column_count <= MAX_SAMPLED_COLUMNS:
        return np.arange(column_count)
    rows, columns = take_stored_columns(table, choose_rows(row_count, SCREENED_ROWS))
    spreads = np.zeros(column_count)
    spreads[columns] = np.abs(np.diff(convert_to_finite(rows), axis=0)).sum(0)
    candidates = np.sort(
        np.argsort(-spreads, kind="stable")[: max(column_count // 2, MAX_SAMPLED_COLUMNS)]
    )
    return candidates[np.linspace(0, len(candidates) - 1, MAX_SAMPLED_COLUMNS).astype(int)]


@functools.lru_cache(16)
def choose_rows(row_count: int, max_count: int) -> np.ndarray:
    """Ascending indices of at most `max_count` random rows."""
    if row_count <= max_count:
        return np.arange(row_count)
    return np.sort(sample_row_indices(row_count, max_count))


def take_stored_columns(table: AnyArray | Table, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A dense host copy of a few `rows` without their empty columns, and the columns' indices."""
    if is_scipy_sparse(table):
        entries, columns = select_stored_columns(table[rows])
        return convert_to_dense(entries), columns
    columns = np.arange(table.shape[1])
    return take_entries(table, rows, columns), columns


def take_entries(table: AnyArray | Table, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """A dense host copy of the submatrix at `rows` and `columns`."""
    if is_scipy_sparse(table):
        return convert_to_dense(table[rows][:, columns])
    if not isinstance(table, np.ndarray):
        return np.asarray(_take_device_entries(table, rows, columns))
    return table[rows] if len(columns) == table.shape[1] else table[rows[:, None], columns]


@jit
def _take_device_entries(table: AnyArray, rows: AnyArray, columns: AnyArray) -> AnyArray:
    return table[rows[:, None], columns]


def convert_to_finite(rows: np.ndarray) -> np.ndarray:
    return np.nan_to_num(rows.astype(np.float64), nan=0, posinf=0, neginf=0).clip(-1e100, 1e100)


class RowSample(NamedTuple):
    """A random subset of the rows of a table, in their order, on a subset of its columns."""

    rows: np.ndarray
    indices: np.ndarray  # of `rows` in the table
    paired: np.ndarray  # indices into `rows`
    successors: np.ndarray  # the row of the table that follows each of rows[paired]
    row_count: int  # of the table
    columns: np.ndarray | None  # of `rows` in the table, or None if all are hashed into buckets

    @classmethod
    def from_table(
        cls,
        table: AnyArray | Table,
        subset: np.ndarray | None = None,
        like: RowSample | None = None,
    ) -> RowSample:
        """Sample about 16 sqrt(n) rows of `table[subset]`, enough to include pairs of copies.

        With `like`, the sample has the same columns as that sample of another table.
        """
        table = view_on_host(table)
        row_count = len(table if subset is None else subset)
        max_count = min(max(16 * math.isqrt(row_count), MIN_SAMPLED_ROWS), MAX_SAMPLED_ROWS)
        indices = choose_rows(row_count, max_count)
        paired = np.arange(0, len(indices) - 1, ceil_divide(len(indices), MAX_ADJACENT_PAIRS))
        taken = np.concatenate([indices, indices[paired] + 1])
        taken = taken if subset is None else subset[taken]
        columns = like.columns if like else choose_columns(table)
        if columns is None:
            entries = _fold_columns(table, taken)
        else:
            entries = take_entries(table, taken, columns)
        is_on_host = isinstance(table, np.ndarray) or is_scipy_sparse(table)
        is_wide = like is None and is_on_host and table.shape[1] > SPARSE_BUCKET_COUNT
        # So few nonzero entries identify no row, so all columns are hashed into buckets instead.
        if is_wide and np.count_nonzero(entries) < MIN_DENSITY * entries.size:
            entries, columns = _fold_columns(table, taken), None
        rows, successors = np.split(entries, [len(indices)])
        return cls(rows, indices, paired, successors, row_count, columns)

    @property
    def sampled_fraction(self) -> float:
        return len(self.rows) / self.row_count
