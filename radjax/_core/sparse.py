"""Sparse samples. Import this module lazily, since `scipy.sparse` is slow to import."""

import dataclasses
import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse
lazy import pandas as pd

from . import checks
from .arrays import check_magnitude, detach_tensor, hash_arrays

MAX_INDEXED_COLUMNS = 2**24  # up to here, an array may have one entry for each column


class SparseRows(sparse.csr_array):
    """A validated sample in canonical CSR form. It has a length, and is never densified."""

    def __len__(self) -> int:  # pyright: ignore[reportIncompatibleMethodOverride]
        return len(self.indptr) - 1

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        if dtype == np.object_:  # `sparse.hstack` puts its blocks in an array of objects
            element = np.empty((), object)
            element[()] = self
            return element
        raise TypeError(f"a sparse sample of shape {self.shape} must not be converted to an array")


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class FrozenRows:
    """A private copy of sparse rows. It is a constant under `jit`, compared by its contents."""

    rows: Any = dataclasses.field(compare=False, repr=False)
    digest: str

    @classmethod
    def from_rows(cls, rows: SparseRows) -> FrozenRows:
        return cls(rows.copy(), hash_sparse_rows(rows))


def convert_to_sparse_rows(name: str, values: Any) -> SparseRows:
    """Validate a sparse matrix of SciPy, JAX, PyTorch or pandas. A 1-D input becomes one column.

    Canonical CSR input is not copied, and no input is modified.
    """
    matrix = _convert_to_scipy(name, values)
    if matrix.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, not {matrix.dtype}")
    if matrix.ndim > 2:
        raise ValueError(
            f"{name} must have shape (n, d), but has shape {matrix.shape}; "
            f"flatten each row with {name}.reshape({name}.shape[0], -1)"
        )
    if 0 in matrix.shape:
        raise ValueError(f"{name} is empty: its shape is {matrix.shape}")
    _check_indices(name, matrix)
    rows = canonicalize_rows(matrix)

    def locate_entry(position: int) -> tuple[int, int]:
        row = np.searchsorted(rows.indptr, position, "right") - 1
        return int(row), int(rows.indices[position])

    if rows.dtype.kind == "f" and rows.nnz:
        check_magnitude(name, rows.data, getattr(values, "columns", None), locate_entry)
    return rows


def canonicalize_rows(matrix: Any) -> SparseRows:
    """Flatten each row, sort its entries and sum duplicates. `matrix` is not modified."""
    rows = SparseRows(matrix if matrix.ndim == 2 else matrix.reshape(matrix.shape[0], -1))
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    return rows


def list_entry_rows(matrix: Any) -> np.ndarray:
    """Return the row index of each stored entry of a CSR `matrix`."""
    return np.arange(matrix.shape[0]).repeat(np.diff(matrix.indptr))


def hash_sparse_rows(rows: Any) -> str:
    """Return the SHA-256 of the shape and the stored entries, for any dtype of the indices."""
    structure = (np.asarray(part, np.int64) for part in (rows.shape, rows.indptr, rows.indices))
    return hash_arrays(*structure, rows.data)


def drop_empty_columns(rows: Any) -> SparseRows:
    """Keep the columns with a stored entry, then one empty column if `rows` has any."""
    if rows.shape[1] > MAX_INDEXED_COLUMNS:
        columns, indices = np.unique(rows.indices, return_inverse=True)
        stored_count = len(columns)
    else:
        is_stored = np.zeros(rows.shape[1], bool)
        is_stored[rows.indices] = True
        stored_count = int(is_stored.sum())
        indices = (is_stored.cumsum(dtype=np.int32) - 1)[rows.indices]
    shape = rows.shape[0], min(stored_count + 1, rows.shape[1])
    return SparseRows((rows.data, indices, rows.indptr), shape)


def limit_column_count(rows: Any) -> SparseRows:
    """Apply `drop_empty_columns` above MAX_INDEXED_COLUMNS, as for hashed features."""
    return drop_empty_columns(rows) if rows.shape[1] > MAX_INDEXED_COLUMNS else rows


def center_frequent_columns(rows: Any, counts: np.ndarray) -> tuple[Any, np.ndarray]:
    """Subtract its mean from each column that more than half of the rows store.

    `counts` holds each column's number of stored entries. Return the new rows, which have at most
    twice the entries, and the (d,) subtracted offsets. No other column can have a mean above its
    standard deviation, so afterwards no offset costs precision.
    """
    row_count, column_count = rows.shape
    offsets = np.zeros(column_count)
    (columns,) = np.nonzero(2 * counts > row_count)
    if not len(columns):
        return rows, offsets
    offsets[columns] = np.bincount(rows.indices, rows.data.astype(float))[columns] / row_count
    arrays = (
        np.tile(offsets[columns], row_count),
        np.tile(columns.astype(rows.indices.dtype), row_count),
        np.arange(row_count + 1) * len(columns),
    )
    centered = rows.astype(float, copy=False) - sparse.csr_array(arrays, rows.shape)
    return SparseRows(centered), offsets


def split_by_entries(indptr: np.ndarray, max_entries: int) -> list[slice]:
    """Divide CSR rows into ranges of at most `max_entries` entries beyond their first row's."""
    starts = np.searchsorted(indptr, np.arange(max_entries, indptr[-1], max_entries), "right") - 1
    limits = np.unique([0, *starts, len(indptr) - 1]).tolist()
    return list(itertools.starmap(slice, itertools.pairwise(limits)))


def _convert_to_scipy(name: str, values: Any) -> Any:
    if sparse.issparse(values):
        return values
    if hasattr(values, "columns"):
        has_one_dtype = values.dtypes.nunique() == 1  # Booleans and numbers would become objects
        return (
            values if has_one_dtype else values.astype(pd.SparseDtype(float, 0))
        ).sparse.to_coo()
    if checks.is_traced(values):
        raise TypeError(
            f"{name} is a traced sparse array, but its entries must be concrete; close over "
            f"{name}, and do not pass it as an argument of jit, vmap or grad"
        )
    if hasattr(values, "detach"):
        tensor = detach_tensor(values).to_sparse_coo().coalesce()
        data, indices = tensor.values().numpy(), tensor.indices().numpy().T
    elif not (hasattr(values, "to_bcoo") or hasattr(values, "update_layout")):
        raise TypeError(
            f"{name} has the unsupported sparse type {type(values).__module__}."
            f"{type(values).__name__}; convert it to a scipy.sparse.csr_array"
        )
    else:
        with jax.ensure_compile_time_eval():
            array = values.to_bcoo() if hasattr(values, "to_bcoo") else values
            array = array.update_layout(n_batch=0, n_dense=0)
        data, indices = np.asarray(array.data), np.asarray(array.indices)
        is_entry = (indices < np.array(array.shape)).all(1)  # JAX pads with indices out of range
        data, indices = data[is_entry], indices[is_entry]
    if data.ndim > 1:
        raise ValueError(f"{name} has dense dimensions; convert it with to_dense().to_sparse()")
    if jnp.issubdtype(data.dtype, jnp.floating) and data.itemsize < 4:
        data = data.astype(np.float32)
    return sparse.coo_array((data, tuple(indices.T)), tuple(values.shape))


def _check_indices(name: str, matrix: Any) -> None:
    """SciPy's constructors check no compressed index, and its kernels would write out of bounds."""
    if matrix.format not in ("csr", "csc"):
        return
    size = matrix.shape[0 if matrix.format == "csc" else -1]
    indices = matrix.indices[: matrix.nnz]
    is_in_range = not len(indices) or 0 <= indices.min() <= indices.max() < size
    if not is_in_range or (np.diff(matrix.indptr) < 0).any():
        raise ValueError(
            f"{name} is not a valid sparse matrix of shape {matrix.shape}: its indices must lie "
            f"between 0 and {size - 1:,}, and its indptr must not decrease"
        )
