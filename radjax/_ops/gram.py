"""Passes over a Gram matrix that hold one tile of it at a time."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from .._core.array_api import get_namespace
from .._core.arrays import Rows, get_float_dtype
from .._core.checks import is_tracing
from .._core.memory import get_batch_bytes
from .._core.numerics import compute_safe_root, stop_gradient
from .._core.pytree import index_leaves
from .._core.types import AnyArray, DynamicInt, PyTree
from .backend import get_backend
from .control_flow import fold_range, map_range, wait_for_previous
from .float64 import run_in_float64
from .multipliers import HOST_GROUP_WIDTH, BatchShape
from .program import copy_to_device, jit_unless_on_host
from .row_chunks import RowChunks, estimate_column_means
from .split_precision import SplitPrecisionArray
from .surrogate_gradients import Surrogate
from .tile_pairs import WeightedRows, get_pair_tile_rows, sum_tile_columns
from .tiling import Tiles, floor_power_of_two, view_on_host

MAX_FLOAT64_ROWS = 2048  # up to here the matrix is one tile, and float64 adds only milliseconds
MIN_TILE_ROWS = 512


class TileKernel(Protocol):
    """A kernel whose methods accept NumPy and JAX arrays."""

    supports_float64: ClassVar[bool]  # tiles are in float64 on request, whatever JAX's x64 mode

    @property
    def supports_float32(self) -> bool:
        """Whether `is_accurate_in_float32` can ever hold."""
        ...

    def embed(self, rows: SplitPrecisionArray, origin: AnyArray | None, dtype: DTypeLike) -> Any:
        """Precompute the input of `compute_tile` for `rows`. `origin` is near the sample mean."""
        ...

    def compute_tile(self, left: PyTree, right: PyTree, dtype: DTypeLike) -> Any:
        """Compute the kernel matrix between two results of `embed` for the same `dtype`."""
        ...

    def compute_feature_norms(self, rows: SplitPrecisionArray) -> Any:
        """Compute sqrt(k(x, x)) for each row."""
        ...

    def is_accurate_in_float32(self, rows: SplitPrecisionArray, origin: AnyArray) -> Any:
        """Whether float32 gives entries of at most 1 with errors near 1e-6."""
        ...


class GramMatrix(NamedTuple):
    """The Gram matrix of a kernel on a sample, computed on demand.

    Each chunk of `rows` is one side of a block of `block_tiles` x `block_tiles` tiles.
    """

    kernel: Any  # a TileKernel, possibly with further attributes
    rows: RowChunks
    origin: AnyArray
    dtype: np.dtype  # of the results
    block_tiles: int

    @classmethod
    def from_rows(cls, kernel: TileKernel, x: Rows, dtype: DTypeLike, on_host: bool) -> GramMatrix:
        x = np.asarray(x) if on_host else view_on_host(x)
        backend = get_backend()
        block_tiles = 1
        if len(x) <= MAX_FLOAT64_ROWS:
            tile_rows = MAX_FLOAT64_ROWS
        elif on_host:
            tile_rows = MIN_TILE_ROWS
        else:
            # Diagonal tiles are computed in full, so the triangle needs several tiles on each side.
            min_tile_rows = max(MIN_TILE_ROWS, backend.kernel_tile_rows // 4)
            tile_rows = floor_power_of_two(len(x) / 8, min_tile_rows, backend.kernel_tile_rows)
            block_tiles = 1 if is_tracing() else backend.kernel_block_tiles
        convert = SplitPrecisionArray.from_host_array if on_host else SplitPrecisionArray.from_array
        origin = estimate_column_means(x).astype(np.float64 if on_host else get_float_dtype(x))
        rows = RowChunks.from_array(x, convert, tile_rows * block_tiles, on_host)
        return cls(kernel, rows, origin, np.dtype(dtype), block_tiles)

    @property
    def row_count(self) -> int:
        return self.rows.row_count

    @property
    def batch_shape(self) -> BatchShape:
        if self.rows.on_host:
            return BatchShape(1, HOST_GROUP_WIDTH)
        return BatchShape(get_backend().kernel_group_count, get_backend().kernel_group_width)

    def embed_block(self, index: DynamicInt, dtype: DTypeLike) -> Any:
        """Stack the kernel's embeddings of the tiles of the chunk at `index`."""
        return _embed_tiles(
            self.kernel, self.rows.get_chunk(index), self.origin, np.dtype(dtype), self.block_tiles
        )

    def compute_feature_norms(self) -> Any:
        """Compute sqrt(k(x_i, x_i)) for each row."""
        return self._map_chunks(_compute_feature_norms).ravel()[: self.row_count]

    def is_accurate_in_float32(self) -> Any:
        """Return a Boolean scalar, or None if the shapes and dtypes alone exclude float32."""
        is_large = self.row_count > MAX_FLOAT64_ROWS and not self.rows.on_host
        if not (is_large and self.dtype == np.float32 and self.kernel.supports_float32):
            return None
        return self._map_chunks(_is_accurate_in_float32, self.origin).all()

    def bound_operator_root(self) -> Any:
        """Bound sqrt(largest eigenvalue) from above, by Gershgorin's discs and the Frobenius norm.

        On a large sample this would cost as much as the estimate, so the result there is infinity.
        """
        if self.row_count > MAX_FLOAT64_ROWS:
            return np.asarray(np.inf)
        result = jax.ShapeDtypeStruct((), self.dtype)
        root = run_in_float64(_bound_operator_root, result, stop_gradient(self))
        if not is_tracing():
            return root
        in_float64 = self.kernel.supports_float64
        dtype = np.dtype(np.float64) if in_float64 else self.dtype
        surrogate = Surrogate(_bound_operator_root_in_tiles, in_float64)
        return root + surrogate.create_scalar_zero(
            self.dtype, self.kernel, self.rows.source, self.origin, dtype
        )

    def _map_chunks(self, function: Callable[..., AnyArray], *arguments: AnyArray) -> AnyArray:
        """Stack `function(kernel, chunk, *arguments)` over the chunks of rows."""
        return map_range(
            lambda index: function(self.kernel, self.rows.get_chunk(index), *arguments),
            self.rows.tiles.count,
        )


@jit_unless_on_host
def _embed_tiles(
    kernel: TileKernel,
    rows: SplitPrecisionArray,
    origin: AnyArray,
    dtype: np.dtype,
    tile_count: int,
) -> PyTree:
    tiles = Tiles(tile_count, len(rows.high) // tile_count)

    return map_range(lambda index: kernel.embed(tiles.take(rows, index), origin, dtype), tile_count)


@jit_unless_on_host
def _compute_feature_norms(kernel: TileKernel, rows: SplitPrecisionArray) -> AnyArray:
    return kernel.compute_feature_norms(rows)


@jit_unless_on_host
def _is_accurate_in_float32(
    kernel: TileKernel, rows: SplitPrecisionArray, origin: AnyArray
) -> AnyArray:
    return kernel.is_accurate_in_float32(rows, origin)


def _bound_operator_root(gram: GramMatrix) -> AnyArray:
    embedded = gram.embed_block(np.int32(0), np.float64)
    return _bound_tile_root(gram.kernel, embedded, np.int32(gram.row_count))


@jit_unless_on_host
def _bound_tile_root(kernel: TileKernel, embedded: PyTree, row_count: DynamicInt) -> AnyArray:
    embedded = index_leaves(embedded, 0)
    tile = kernel.compute_tile(embedded, embedded, np.float64)
    xp = get_namespace(tile)
    is_row = xp.arange(len(tile)) < row_count
    magnitudes = xp.where(is_row[:, None] & is_row, xp.abs(tile), 0)
    eigenvalue_bound = xp.minimum(magnitudes.sum(1).max(), xp.sqrt(xp.square(magnitudes).sum()))
    # The cast to float32 must not round the bound to zero.
    return xp.sqrt(eigenvalue_bound).clip(np.finfo(np.float32).tiny)


def _bound_operator_root_in_tiles(
    kernel: TileKernel, rows: SplitPrecisionArray, origin: AnyArray, dtype: np.dtype
) -> AnyArray:
    """As `_bound_operator_root`, with a backward pass that holds one small tile."""

    def sum_entries(left: SplitPrecisionArray, right: WeightedRows) -> AnyArray:
        first, second = (kernel.embed(side, origin, dtype) for side in (left, right.rows))
        magnitudes = abs(kernel.compute_tile(first, second, dtype)) * right.weights
        return jnp.stack([magnitudes.sum(1), jnp.square(magnitudes).sum(1)], 1)

    operand = WeightedRows(rows, jnp.ones(len(rows.high), dtype))
    sums, square_sums = sum_tile_columns(sum_entries, operand, get_pair_tile_rows()).T
    # An int64 index from `jnp.argmax` cannot be lowered once x64 mode is off again.
    max_sum = sums[jax.lax.argmax(sums, 0, np.int32)]
    return compute_safe_root(jnp.minimum(max_sum, compute_safe_root(square_sums.sum())))


def fold_block_pairs[Operand, Carry](
    load_operand: Callable[[Any], Operand],
    add_pair: Callable[[Carry, Operand, Operand, Any], Carry],
    count: int,
    carry: Carry,
) -> Carry:
    """Fold `add_pair(carry, load_operand(i), load_operand(j), weight)` over all i <= j < count.

    `weight` is 1 on the diagonal, and 2 above it, where a block also represents its transpose.
    Outside a trace, as many operands as fit in half the batch memory are cached, and the others are
    loaded one at a time.
    """
    if is_tracing():
        operands = map_range(load_operand, count)
        pairs = copy_to_device(np.stack(np.triu_indices(count), 1))

        def add_indexed_pair(index: DynamicInt, carry: Carry) -> Carry:
            row, column = pairs[index]
            left = index_leaves(operands, row)
            right = index_leaves(operands, column)
            return add_pair(carry, left, right, 2 - (row == column).astype(np.int8))

        return fold_range(add_indexed_pair, len(pairs), carry)
    first_row = 0
    while first_row < count:
        row_operands = [load_operand(np.int32(first_row))]
        operand_bytes = sum(leaf.nbytes for leaf in jax.tree.leaves(row_operands))
        end_row = min(first_row + max(get_batch_bytes() // 2 // operand_bytes, 1), count)
        row_operands += [load_operand(np.int32(row)) for row in range(first_row + 1, end_row)]
        for column in range(first_row, count):
            if column < end_row:
                right = row_operands[column - first_row]
            else:
                right = load_operand(np.int32(column))
            for row, left in zip(range(first_row, column + 1), row_operands, strict=False):
                weight = np.int8(1 if row == column else 2)
                carry = wait_for_previous(carry, add_pair(carry, left, right, weight))
        first_row = end_row
    return carry
