"""A table's norms in one pass. The bounds of `Linear` and `Finite` follow from them."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from .._core.array_api import get_namespace
from .._core.numerics import (
    bound_max_eigenvalue,
    ceil_divide,
    compute_norm,
    compute_safe_root,
    guard_divisor,
    multiply_matrices,
    stop_gradient,
)
from .._core.types import AnyArray, DynamicInt
from .backend import get_backend
from .control_flow import map_range
from .program import jit_unless_on_host
from .table import CenteredTable
from .table_factory import Table
lazy from .sparse_norms import measure_sparse_table

MAX_GRAM_COLUMNS = 256  # up to this many columns, X'X costs no more than one group of draws


class TableNorms(NamedTuple):
    column_norms: AnyArray  # the Euclidean norm of each column
    deviation_norms: AnyArray  # the Euclidean norm of each column minus the mean column
    mean_column_norm: AnyArray
    mixed_norm: AnyArray  # the Euclidean norm of the rows' lq norms
    max_row_norm: AnyArray  # in lq
    operator_norm: Any  # at least the largest singular value
    min_value: AnyArray
    max_value: AnyArray


def compute_table_norms(
    table: Table,
    q: float,
    *,
    centered: bool,
    with_operator_norm: bool = False,
    with_range: bool = False,
) -> TableNorms:
    """Compute the norms of `table`, with its rows measured in the lq norm.

    If `centered`, the norms are those of the table minus a constant for each column. Without
    `with_range`, the minimum and maximum are minus and plus the largest magnitude.
    """
    with_gram = with_operator_norm and table.shape[1] <= MAX_GRAM_COLUMNS
    if not isinstance(table, CenteredTable):
        return TableNorms(**measure_sparse_table(table, q, centered, with_gram, with_range))
    chunks = table.chunks
    shift = -table.device_offsets if centered else table.host_offsets

    def compute_chunk_norms(index: DynamicInt) -> tuple[TableNorms, Any]:
        rows = chunks.get_chunk(index)
        return _measure_chunk(rows, shift, chunks.count_rows(index), q, with_gram, with_range)

    results = map_range(compute_chunk_norms, chunks.tiles.count)
    xp = get_namespace(results)
    if xp is np:
        results = jax.tree.map(lambda field: field.astype(np.float64), results)
    stacked, scaled_grams = results
    column_norms, deviation_norms, mean_column_norm, mixed_norm = (
        compute_norm(field, axis=0) for field in stacked[:4]
    )
    operator_norm = compute_norm(column_norms)
    if with_gram:
        chunk_maxima = stop_gradient(xp.maximum(stacked.max_value, -stacked.min_value))
        max_abs_value = chunk_maxima.max()
        chunk_weights = xp.square(chunk_maxima / guard_divisor(max_abs_value))
        gram = (scaled_grams * chunk_weights[:, None, None]).sum(0)
        spectral_bound = max_abs_value * compute_safe_root(bound_max_eigenvalue(gram))
        operator_norm = xp.minimum(operator_norm, spectral_bound)
    return TableNorms(
        column_norms=column_norms,
        # Subtracting nearly equal columns leaves a rounding error relative to their own norms.
        deviation_norms=deviation_norms + 4 * np.finfo(table.dtype).eps * column_norms,
        mean_column_norm=mean_column_norm,
        mixed_norm=mixed_norm,
        max_row_norm=stacked.max_row_norm.max(),
        operator_norm=operator_norm,
        min_value=stacked.min_value.min(),
        max_value=stacked.max_value.max(),
    )


@jit_unless_on_host
def _measure_chunk(
    rows: AnyArray,
    shift: AnyArray,
    row_count: DynamicInt,
    q: float,
    with_gram: bool,
    with_range: bool,
) -> tuple[TableNorms, Any]:
    """Compute the norms of the first `row_count` rows.

    The other rows are copies, so they change no minimum or maximum. `operator_norm` is None. The
    second result is X'X divided by the square of the largest magnitude, or None unless `with_gram`.
    """
    xp = get_namespace(rows)
    chunk_rows, column_count = rows.shape
    slice_count = 1 if xp is np else get_backend().reduction_slice_count

    def reduce_each_row(
        combine: Callable[[Any, Any], Any], transform: Callable[[Any], Any]
    ) -> AnyArray:
        """Combine slices of the columns elementwise. The last slice may overlap the previous."""
        size = ceil_divide(column_count, slice_count)
        starts = [min(start, column_count - size) for start in range(0, column_count, size)]
        slices = [slice(start, start + size) for start in starts]
        return functools.reduce(
            combine, (transform(rows[:, part] + shift[part]) for part in slices)
        )

    row_maxima = reduce_each_row(xp.maximum, xp.abs).max(1)
    max_abs_value = stop_gradient(row_maxima.max())
    min_value = reduce_each_row(xp.minimum, xp.positive).min() if with_range else -max_abs_value
    max_value = reduce_each_row(xp.maximum, xp.positive).max() if with_range else max_abs_value
    # Entries are divided by the largest magnitude, so that their squares stay in range.
    is_row = xp.arange(chunk_rows) < row_count
    weights = xp.where(is_row, 1 / guard_divisor(max_abs_value), 0)[:, None]
    scaled = (rows + shift) * weights
    # The bounds hold about any vector, so the rounding of this mean column does not matter.
    mean_weights = xp.full(column_count, 1 / column_count, rows.dtype)
    row_means = multiply_matrices(rows, mean_weights)[:, None] + shift.mean()

    def compute_column_norms(centers: AnyArray) -> AnyArray:
        size = chunk_rows // slice_count
        slices = [slice(start, start + size) for start in range(0, chunk_rows, size)]
        squares = (
            xp.square((rows[part] + shift - centers[part]) * weights[part]) for part in slices
        )
        return max_abs_value * compute_safe_root(functools.reduce(xp.add, squares).sum(0))

    if q == math.inf:
        row_norms = weights[:, 0] * row_maxima
    elif q == 2:
        row_norms = compute_safe_root(xp.square(scaled).sum(1))
    else:
        row_norms = compute_norm(scaled, q, axis=1)
    scaled_gram = multiply_matrices(scaled.T, scaled) if with_gram else None
    return TableNorms(
        column_norms=compute_column_norms(xp.zeros_like(row_means)),
        deviation_norms=compute_column_norms(row_means),
        mean_column_norm=max_abs_value * compute_safe_root(xp.square(row_means * weights).sum()),
        mixed_norm=max_abs_value * compute_safe_root(xp.square(row_norms).sum()),
        max_row_norm=max_abs_value * row_norms.max(),
        operator_norm=None,
        min_value=min_value,
        max_value=max_value,
    ), scaled_gram
