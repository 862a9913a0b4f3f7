"""A file's matrix of features, which is a NumPy array or, if large and sparse, a CSR array."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
lazy from scipy import sparse

from .limits import check_dense_size, check_fits

# A sparse matrix is stored densely if that takes at most this many entries: in total, or for each
# stored entry.
MAX_DENSE_ENTRIES = 2**22
MAX_DENSE_RATIO = 4

type Matrix = Any  # SciPy's arrays have no type annotations


@dataclasses.dataclass(frozen=True)
class SparseColumns(Sequence[Any]):
    """The columns of a sparse file. Each becomes a dense array when it is read."""

    matrix: Matrix  # in canonical CSC form
    other_columns: Mapping[int, Any]  # by index; they are empty in `matrix`
    is_matrix: bool  # as `FileTable.is_matrix`

    @classmethod
    def from_matrix(cls, matrix: Matrix) -> SparseColumns:
        check_fits(8 * sum(matrix.shape) + 40 * matrix.nnz)
        columns = sparse.csc_array(matrix)
        columns.sum_duplicates()
        return cls(columns, {}, is_matrix=True)

    def __len__(self) -> int:
        return self.matrix.shape[1]

    def __getitem__(self, index: Any) -> Any:
        if index in self.other_columns:
            return self.other_columns[index]
        return get_column(self.matrix, index)

    def select_features(self, indices: list[int], parsed: Mapping[int, np.ndarray]) -> Matrix:
        """Select the columns at `indices`. `parsed` has the numbers of those in `other_columns`."""
        matrix = self.matrix
        if parsed:
            row_count = matrix.shape[0]
            coordinates = (
                np.tile(np.arange(row_count), len(parsed)),
                np.repeat([*parsed], row_count),
            )
            values = np.concatenate([*parsed.values()])
            matrix = matrix + sparse.csc_array((values, coordinates), matrix.shape)
        matrix = (matrix if indices == list(range(len(self))) else matrix[:, indices]).tocsr()
        is_small = math.prod(matrix.shape) <= max(MAX_DENSE_ENTRIES, MAX_DENSE_RATIO * matrix.nnz)
        return densify_if_fits(matrix) if is_small else matrix


class IndexedColumns(Mapping[int, np.ndarray]):
    """The columns of `values` by their `indices` in the file, read one at a time."""

    def __init__(self, indices: list[int], values: Matrix) -> None:
        self._positions = {index: position for position, index in enumerate(indices)}
        self._values = values if isinstance(values, np.ndarray) else values.tocsc()

    def __getitem__(self, index: int) -> np.ndarray:
        return get_column(self._values, self._positions[index])

    def __iter__(self) -> Iterator[int]:
        return iter(self._positions)

    def __len__(self) -> int:
        return len(self._positions)


def get_column(values: Matrix, index: int) -> np.ndarray:
    if isinstance(values, np.ndarray):
        return values[:, index]
    if values.format != "csc":
        return values[:, [index]].toarray().ravel()
    entries = slice(values.indptr[index], values.indptr[index + 1])
    column = np.zeros(values.shape[0], values.dtype)
    column[values.indices[entries]] = values.data[entries]
    return column


def map_entries(function: Callable[[np.ndarray], np.ndarray], values: Matrix) -> Matrix:
    """Apply an elementwise `function`, which must map 0 to 0 if `values` is sparse."""
    if isinstance(values, np.ndarray):
        return function(values)
    return sparse.csr_array((function(values.data), values.indices, values.indptr), values.shape)


def densify_matrix(values: Matrix, cause: str) -> np.ndarray:
    """Convert `values` to an array. If that exceeds the memory, the error starts with `cause`."""
    if isinstance(values, np.ndarray):
        return values
    try:
        check_dense_size(*values.shape)
    except ValueError as error:
        raise ValueError(f"{cause}, and {str(error).partition('; ')[0]}") from None
    return values.toarray(order="C")


def densify_if_fits(values: Matrix) -> Matrix:
    with contextlib.suppress(ValueError):
        return densify_matrix(values, "")
    return values


def densify_for_class(values: Matrix, function_class: Any) -> Matrix:
    """Convert `values` to an array, unless `function_class` takes sparse rows."""
    if isinstance(values, np.ndarray) or getattr(function_class, "accepts_sparse", True):
        return values
    cause = (
        f"{function_class!r} needs dense rows, unlike the linear, finite and kernel classes, but "
        "the data is sparse"
    )
    return densify_matrix(values, cause)
