"""The statistics of the rows that bound a graph's complexity, whatever the model."""

import math
from typing import Any

import equinox as eqx
import jax
import numpy as np

from .._core.array_api import convert_to_float, get_namespace
from .._core.module import Module
from .._core.numerics import compute_norm, guard_divisor
from .._core.types import AnyArray
from .._dependence.units import Units

BAND_COUNT = 16
MIN_EDGE_RATIO = 2.0**-8  # of the lowest band's edge to the largest norm
CHUNK_ENTRIES = 2**22


class RowBands(Module):
    """The rows, in `BAND_COUNT` bands of similar Euclidean norms.

    Attributes:
        unit_count: the number of independent units.
        fractions: each band's fraction of the rows. Every unit has the same total weight.
        norms: the largest norm of a row in each band.
        max_abs_value: the largest magnitude of an entry.
        column_rms: each entry's root mean square over the units, in the shape of a row. A group
            contributes its largest magnitude.
        row_dtype: the dtype of the rows in JAX.
    """

    unit_count: int = eqx.field(static=True)
    fractions: Any
    norms: Any
    max_abs_value: Any
    column_rms: Any
    row_dtype: np.dtype = eqx.field(static=True)

    @property
    def row_shape(self) -> tuple[int, ...]:
        return self.column_rms.shape

    @classmethod
    def from_array(cls, x: AnyArray, unit_count: int | None = None) -> RowBands:
        """Measure independent rows, which may be traced, or a minibatch of `unit_count` such."""
        if isinstance(x, np.ndarray):
            squares = _compute_squares(x.reshape(len(x), -1), Units(len(x)))
            row_norms, column_norms, max_abs_value = map(np.sqrt, squares)
        else:
            table = convert_to_float(x.reshape(len(x), -1))
            row_norms, column_norms = compute_norm(table, axis=1), compute_norm(table, axis=0)
            max_abs_value = abs(table).max()
        return cls(
            unit_count or len(x),
            *_compute_bands(row_norms, 1 / len(x)),
            max_abs_value,
            column_norms.reshape(x.shape[1:]) / math.sqrt(len(x)),
            jax.dtypes.canonicalize_dtype(x.dtype),
        )

    @classmethod
    def from_units(cls, x: np.ndarray, units: Units) -> RowBands:
        """Measure those of all the rows `x` that `units` uses."""
        x = units.select_rows(x)
        if units.weights is None:
            return cls.from_array(x)
        squares = _compute_squares(x.reshape(len(x), -1), units)
        row_norms, column_norms, max_abs_value = map(np.sqrt, squares)
        return cls(
            units.count,
            *_compute_bands(row_norms, units.weights),
            max_abs_value,
            column_norms.reshape(x.shape[1:]) / math.sqrt(units.count),
            jax.dtypes.canonicalize_dtype(x.dtype),
        )


def _compute_squares(table: np.ndarray, units: Units) -> tuple[np.ndarray, np.ndarray, Any]:
    """Return the squares of the rows' norms, the columns' norms and the largest entry."""
    row_squares, column_squares, maxima = np.zeros(len(table)), [], []
    order, starts = slice(None), None
    if units.weights is not None:
        order = np.argsort(units.group_indices, kind="stable")
        starts = np.searchsorted(units.group_indices[order], np.arange(units.count))
    width = max(CHUNK_ENTRIES // len(table), 16)
    for start in range(0, table.shape[1], width):
        squares = np.square(table[:, start : start + width], dtype=np.float64)
        row_squares += squares.sum(1)
        maxima.append(squares.max())
        if starts is not None:
            squares = np.maximum.reduceat(squares[order], starts)
        column_squares.append(squares.sum(0))
    return row_squares, np.concatenate(column_squares), np.max(maxima)


def _compute_bands(row_norms: Any, weights: Any) -> tuple[Any, Any]:
    """Return the fraction and the largest norm of each band. Their edges are geometric."""
    xp = get_namespace(row_norms)
    ratios = xp.maximum(row_norms / guard_divisor(row_norms.max()), MIN_EDGE_RATIO)
    depths = xp.nan_to_num(xp.log(ratios) / -guard_divisor(-xp.log(ratios.min())))
    indices = xp.clip(xp.floor(BAND_COUNT * depths), 0, BAND_COUNT - 1)
    is_member = indices == xp.arange(BAND_COUNT, dtype=indices.dtype)[:, None]
    return xp.where(is_member, weights, 0).sum(1), xp.where(is_member, row_norms, 0).max(1)
