"""Sums of multipliers against the columns of a table, for `Linear` and `Finite`."""

import functools
import operator
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from .._core.array_api import get_namespace
from .._core.arrays import Rows, get_float_dtype, loses_precision, subsample_rows
from .._core.memory import get_batch_bytes
from .._core.numerics import compute_norm, multiply_matrices
from .._core.types import AnyArray, DynamicInt, Numeric
from .backend import get_backend
from .control_flow import fold_range, select_branch
from .fixed_point import ERROR_SCALES, FixedPointRows, decode_sums
from .multipliers import (
    HOST_GROUP_WIDTH,
    BatchShape,
    MultiplierBatch,
    MultiplierTile,
    apply_to_draws,
    load_tile,
)
from .program import copy_to_host, jit_unless_on_host
from .row_centering import center_rows
from .row_chunks import RowChunks, estimate_column_means
from .tiling import MIN_LOW_PRECISION_ROWS, Tiles, should_run_on_host, view_on_host

MAX_HOST_ENTRIES = 2**19
MAX_CHUNK_ROWS = 2**18
GROUP_COUNT = 8  # groups that share one read of the table


class ColumnSums(NamedTuple):
    columns: AnyArray  # (d, width) sums of multiplier times entry
    totals: AnyArray  # (width,) sums of multipliers


class ReducedSums(NamedTuple):
    """Each array has one entry for each draw."""

    values: Any
    totals: Any  # the sum of the multipliers
    is_rounded: Any = None  # the table was rounded to fixed point
    projections: Any = None  # of the column sums, on the table's `direction`


class PreparedChunk(NamedTuple):
    """A centered chunk in the layout of the matrix product, shared by all groups."""

    tiles: AnyArray  # (tile count, columns, tile rows); in fixed point there are 2 d columns
    step_sizes: AnyArray | None = None


class CenteredTable(NamedTuple):
    """A table with the approximate column means subtracted, so that an offset costs no precision.

    `host_offsets` are subtracted before a chunk is rounded to `dtype`, and `device_offsets` after.
    """

    chunks: RowChunks
    host_offsets: AnyArray
    device_offsets: AnyArray
    dtype: np.dtype  # of the results; NumPy computes in float64
    direction: AnyArray | None = None  # (d,)

    @classmethod
    def from_array(cls, x: Rows, *, subtract_row_means: bool = False) -> CenteredTable:
        """Wrap `x`. With `subtract_row_means`, rows are centered when read, before any rounding."""
        x = view_on_host(x)
        dtype = get_float_dtype(x)
        on_host = should_run_on_host(x.shape, MAX_HOST_ENTRIES)
        if on_host:
            x = np.asarray(x)
        chunk_dtype = np.dtype(np.float64) if on_host else dtype
        sample = center_rows(subsample_rows(x, 256)) if subtract_row_means else x
        host_offsets = estimate_column_means(sample).astype(chunk_dtype)
        device_offsets = np.zeros(x.shape[1], chunk_dtype)
        if subtract_row_means:
            host_offsets = np.asarray(host_offsets)
            convert = functools.partial(_center_rows_and_columns, host_offsets)
        elif on_host or loses_precision(x):
            convert = functools.partial(_subtract_offsets, host_offsets)
        else:
            # The conversion is exact, so the device can subtract the means.
            host_offsets, device_offsets = device_offsets, host_offsets
            convert = operator.methodcaller("astype", dtype, copy=False)
        backend = get_backend()
        # One group's float32 multipliers on a chunk take at most half the batch memory.
        max_chunk_rows = get_batch_bytes() // (8 * backend.table_group_width)
        chunk_rows = min(backend.table_chunk_entries // x.shape[1], max_chunk_rows, MAX_CHUNK_ROWS)
        chunks = RowChunks.from_array(x, convert, len(x) * 2 if on_host else chunk_rows, on_host)
        return cls(chunks, host_offsets, device_offsets, dtype)

    @property
    def shape(self) -> tuple[int, int]:
        return self.chunks.row_count, len(self.host_offsets)

    @property
    def batch_shape(self) -> BatchShape:
        width = HOST_GROUP_WIDTH if self.chunks.on_host else get_backend().table_group_width
        return BatchShape(GROUP_COUNT, width).fit_to_memory(16 * self.shape[1])

    def compute_max_sums(self, batch: MultiplierBatch) -> Any:
        """Compute each draw's largest column sum.

        It may cancel against the supremum of another class, so fixed point is never used.
        """
        return self._reduce_sums(batch, None, use_fixed_point=False)[0].values

    def compute_sum_norms(
        self, batch: MultiplierBatch, exponent: float, tolerance: Numeric | None
    ) -> ReducedSums:
        """Compute the lp norm of each draw's column sums, for p = `exponent`.

        With a `tolerance`, a large table is first summed in fixed point. That result is kept only
        if its error bound is within `tolerance` times the mean norm.
        """

        def compute_exact() -> ReducedSums:
            return self._reduce_sums(batch, exponent, use_fixed_point=False)[0]

        supports_fixed_point = (
            batch.is_integral
            and self.shape[0] >= MIN_LOW_PRECISION_ROWS
            and self.dtype == np.float32
            and get_backend().has_fast_low_precision_matmul
        )
        if tolerance is None or not supports_fixed_point:
            return compute_exact()
        rounded, error_scales = self._reduce_sums(batch, exponent, use_fixed_point=True)
        error_bound = compute_norm(ERROR_SCALES * error_scales, exponent)
        is_accurate = error_bound <= tolerance * rounded.values.mean()
        sums = select_branch(is_accurate, lambda: rounded, compute_exact)
        is_rounded = get_namespace(is_accurate).broadcast_to(is_accurate, sums.values.shape)
        return sums._replace(is_rounded=is_rounded)

    def _reduce_sums(
        self, batch: MultiplierBatch, exponent: float | None, use_fixed_point: bool
    ) -> tuple[ReducedSums, AnyArray]:
        """Return the reduced sums, and the (d,) sub-Gaussian scales of the fixed-point errors."""
        chunks = self.chunks
        width = batch.groups[0].width
        column_count = self.shape[1]
        # An int8 tile of multipliers has four times the rows in the same memory.
        tile_entries = get_backend().table_tile_entries * (4 if use_fixed_point else 1)
        tiles = Tiles.from_divisors(chunks.tiles.size, tile_entries // max(width, 32))

        def add_chunk(
            index: DynamicInt, carry: tuple[list[ColumnSums], Any]
        ) -> tuple[list[ColumnSums], AnyArray]:
            group_sums, error_scales = carry
            rows = chunks.get_chunk(index)
            first_row = index * chunks.tiles.size
            prepared, error_scales = _prepare_chunk(
                rows, self.device_offsets, error_scales, tiles, use_fixed_point
            )
            new_sums = []
            for sums, group in zip(group_sums, batch.groups, strict=True):
                multipliers = load_tile(group, first_row, chunks.tiles.size, chunks.on_host)
                new_sums.append(_add_products(sums, prepared, multipliers))
            return new_sums, error_scales

        xp = np if chunks.on_host else jnp
        dtype = self.host_offsets.dtype
        zeros = ColumnSums(xp.zeros((column_count, width), dtype), xp.zeros(width, dtype))
        initial = [zeros] * len(batch.groups), xp.zeros(column_count, dtype)
        group_sums, error_scales = fold_range(add_chunk, chunks.tiles.count, initial)
        offsets = self.host_offsets + self.device_offsets
        results = [
            _reduce_columns(sums, offsets, self.direction, exponent, self.dtype)
            for sums in group_sums
        ]
        return batch.concatenate(results), copy_to_host(error_scales)


def _subtract_offsets(offsets: AnyArray, rows: np.ndarray) -> np.ndarray:
    return np.subtract(rows, offsets, out=np.empty(rows.shape, offsets.dtype), casting="same_kind")


def _center_rows_and_columns(offsets: np.ndarray, rows: AnyArray) -> AnyArray:
    return (center_rows(rows) - offsets).astype(offsets.dtype)


@jit_unless_on_host
def _prepare_chunk(
    rows: AnyArray, offsets: AnyArray, error_scales: AnyArray, tiles: Tiles, use_fixed_point: bool
) -> tuple[PreparedChunk, AnyArray]:
    rows = rows - offsets
    step_sizes = None
    if use_fixed_point:
        fixed_point = FixedPointRows.from_rows(rows)
        # The barrier keeps the transposition out of the rounding, where it would not be vectorized.
        rows, step_sizes = lax.optimization_barrier(fixed_point)
        error_scales = jnp.hypot(error_scales, fixed_point.error_scales)
    transposed = rows.reshape(tiles.count, tiles.size, -1).mT if tiles.count > 1 else rows.T[None]
    return PreparedChunk(transposed, step_sizes), error_scales


@jit_unless_on_host
def _add_products(
    sums: ColumnSums, chunk: PreparedChunk, multipliers: MultiplierTile
) -> ColumnSums:
    tile_count, column_count, tile_rows = chunk.tiles.shape
    xp = get_namespace(chunk)
    is_fixed_point = chunk.step_sizes is not None
    sum_dtype = np.int32 if is_fixed_point else chunk.tiles.dtype

    def compute_products(multipliers: MultiplierTile) -> AnyArray:
        def add_tile(index: DynamicInt, products: AnyArray) -> AnyArray:
            values = multipliers.take_rows(index * tile_rows, tile_rows).unpack(chunk.tiles.dtype)
            tile = chunk.tiles[index]
            if is_fixed_point:
                return products + jnp.matmul(tile, values, preferred_element_type=sum_dtype)
            return products + multiply_matrices(tile, values)

        zeros = xp.zeros((column_count, multipliers.values.shape[1]), sum_dtype)
        return fold_range(add_tile, tile_count, zeros)

    products = apply_to_draws(compute_products, multipliers)
    if chunk.step_sizes is not None:
        products = decode_sums(products, chunk.step_sizes)
    columns = sums.columns + products
    return ColumnSums(columns, sums.totals + multipliers.compute_totals(sums.totals.dtype))


@jit_unless_on_host
def _reduce_columns(
    sums: ColumnSums,
    offsets: AnyArray,
    direction: AnyArray | None,
    exponent: float | None,
    dtype: np.dtype,
) -> ReducedSums:
    columns = sums.columns + offsets[:, None] * sums.totals
    values = columns.max(0) if exponent is None else compute_norm(columns, exponent, axis=0)
    projections = None if direction is None else multiply_matrices(direction, columns)
    return ReducedSums(values.astype(dtype), sums.totals.astype(dtype), projections=projections)
