"""The norms of the training rows, on which the complexity of a network depends."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from ..._core.array_api import convert_to_float, take_maximum
from ..._core.module import Module
from ..._core.tables import Table, compute_squared_norms, is_scipy_sparse
from ..._core.types import AnyArray
from ..._dependence.units import Units
from ..._models.representation import CHUNK_ENTRIES, iterate_row_slices, map_float64_chunks
from ...bounds._networks import bound_euclidean_norm

MIN_CHUNK_COLUMNS = 16


def compute_row_norms(x: Table) -> np.ndarray:
    return np.sqrt(np.concatenate(map_float64_chunks(compute_squared_norms, x)))


def _sum_column_squares(x: Table) -> np.ndarray:
    if is_scipy_sparse(x):
        return np.bincount(x.indices, np.square(x.data, dtype=np.float64), x.shape[1])
    return np.sum(map_float64_chunks(lambda rows: np.einsum("ij,ij->j", rows, rows), x), 0)


def _sum_sparse_group_maxima(x: Table, group_indices: np.ndarray) -> np.ndarray:
    """For each column, the sum over groups of the largest square, to which zeros add nothing."""
    order = np.argsort(group_indices, kind="stable")
    entries = x[order].tocsc().tocoo(copy=False)  # by column, and within a column by group
    groups = group_indices[order][entries.row]
    starts = np.flatnonzero(np.diff(entries.col, prepend=-1) | np.diff(groups, prepend=-1))
    maxima = np.maximum.reduceat(np.square(entries.data, dtype=np.float64), starts)
    return np.bincount(entries.col[starts], maxima, x.shape[1])


class InputNorms(Module):
    """Root mean squares over the rows, which fit in float32 whenever the rows do.

    Attributes:
        n: The number of independent units.
        feature_count: The number of columns.
        rms_row_norm: The root mean square of the rows' Euclidean norms.
        max_column_rms: The largest root mean square of a column.
    """

    n: int = eqx.field(static=True)
    feature_count: int = eqx.field(static=True)
    rms_row_norm: Any
    max_column_rms: Any

    @classmethod
    def from_array(cls, x: AnyArray | Table) -> InputNorms:
        n, feature_count = x.shape
        if isinstance(x, np.ndarray) or is_scipy_sparse(x):
            column_norms = np.sqrt(_sum_column_squares(x))
            norm = np.linalg.norm(column_norms)
        else:
            column_norms = bound_euclidean_norm(convert_to_float(x), 0)
            norm = bound_euclidean_norm(column_norms)
        return cls(n, feature_count, norm / math.sqrt(n), take_maximum(column_norms) / math.sqrt(n))

    @classmethod
    def from_units(cls, x: Table, units: Units) -> InputNorms:
        """Measure the rows that `units` uses. For groups, bound a sample of one row from each.

        The mean squared norm is the expected one of that random sample. A maximum over columns is
        not concave, so each group contributes its largest entry to a column.
        """
        if units.weights is None:
            return cls.from_array(x)
        if is_scipy_sparse(x):
            row_square = units.weights @ np.square(compute_row_norms(x))
            column_square = _sum_sparse_group_maxima(x, units.group_indices).max() / units.count
            return cls(units.count, x.shape[1], np.sqrt(row_square), np.sqrt(column_square))
        order = np.argsort(units.group_indices, kind="stable")
        group_starts = np.searchsorted(units.group_indices[order], np.arange(units.count))
        chunk_size = max(CHUNK_ENTRIES // len(x), MIN_CHUNK_COLUMNS)
        row_square = column_square = 0.0
        for columns in iterate_row_slices(x.shape[1], chunk_size):
            squares = np.square(x[order, columns], dtype=np.float64)
            row_square += units.weights[order] @ squares.sum(1)
            group_maxima = np.maximum.reduceat(squares, group_starts)
            column_square = max(column_square, group_maxima.mean(0).max())
        return cls(units.count, x.shape[1], np.sqrt(row_square), np.sqrt(column_square))

    def astype(self, dtype: DTypeLike) -> InputNorms:
        return jax.tree.map(lambda norm: jnp.asarray(norm, dtype), self)
