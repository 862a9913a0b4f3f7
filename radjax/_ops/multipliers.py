"""Batches of multipliers, which an operation reads one tile of rows at a time."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import DTypeLike

from .._core.array_api import get_namespace, pad_last_axis
from .._core.checks import is_tracing
from .._core.memory import check_fits, get_batch_bytes
from .._core.numerics import ceil_divide
from .._core.types import AnyArray, DynamicInt, PyTree
from .backend import get_backend
from .program import copy_to_device, copy_to_host, jit, jit_unless_on_host
from .tiling import WORD_BITS, floor_power_of_two, slice_rows, view_on_host

HOST_GROUP_WIDTH = 1024
SIGNS_OF_BYTE = 1 - 2 * (np.arange(256)[:, None] >> np.arange(8) & 1)


class BatchShape(NamedTuple):
    """The largest batch of draws that a function class processes in one call.

    A batch has up to `group_count` groups, and the draws of one group are the columns of one matrix
    product. The host loops over the groups in use, so a new number of draws causes no
    recompilation.

    Attributes:
        group_count: The maximum number of groups in a batch, a power of two.
        group_width: The number of draws in a full group, a power of two.

    Examples:
        >>> from radjax.extend import BatchShape
        >>> shape = BatchShape(group_count=4, group_width=128)
        >>> shape.draw_count
        512
        >>> shape.fit_to_memory(bytes_per_draw=1024)
        BatchShape(group_count=4, group_width=128)
    """

    group_count: int
    group_width: int

    @property
    def draw_count(self) -> int:
        """The number of draws in a full batch."""
        return self.group_count * self.group_width

    def divide_width(self, output_count: int) -> BatchShape:
        """Reduce the width, for a class that takes one column for each draw and output.

        Args:
            output_count: The number of outputs.

        Returns:
            A shape whose groups have at most `group_width` columns, or else one draw.
        """
        width = floor_power_of_two(self.group_width / output_count, 1, self.group_width)
        max_group_count = self.draw_count / (width * output_count)
        return BatchShape(floor_power_of_two(max_group_count, 1, self.group_count), width)

    def fit_to_memory(self, bytes_per_draw: float) -> BatchShape:
        """Reduce the number of groups, and then their width, until a batch fits its memory budget.

        The budget is 1/16 of an accelerator's memory, and at least 256 MiB.

        Args:
            bytes_per_draw: The peak memory that the computation needs for each draw.

        Returns:
            A shape with at least one draw, and no more draws than this one.

        Raises:
            ValueError: If one draw exceeds the total memory of the device.
        """
        check_fits(bytes_per_draw, "one draw", "use a smaller model, fewer restarts or fewer rows")
        max_draw_count = get_batch_bytes() / max(bytes_per_draw, 1)
        draw_count = floor_power_of_two(max_draw_count, 1, self.draw_count)
        group_width = min(self.group_width, draw_count)
        return BatchShape(draw_count // group_width, group_width)


class MultiplierTile(NamedTuple):
    """The multipliers of one group on consecutive rows.

    `values` is (rows, width), or (words, width) in uint32 for packed signs, where a set bit is -1.
    Multipliers are zero from `row_count` on, so padding rows change no supremum. Results for the
    columns from `draw_count` on are discarded.
    """

    values: Any
    row_count: DynamicInt
    draw_count: DynamicInt

    @property
    def is_packed(self) -> bool:
        return self.values.dtype == np.uint32

    def take_rows(self, first_row: int | DynamicInt, row_count: int) -> MultiplierTile:
        """Slice rows. `row_count` must divide the tile's rows and be a multiple of WORD_BITS."""
        step = WORD_BITS if self.is_packed else 1
        values = slice_rows(self.values, first_row // step, row_count // step)
        valid_row_count = (self.row_count - first_row).clip(0, row_count)
        return MultiplierTile(values, valid_row_count, self.draw_count)

    def unpack(self, dtype: DTypeLike) -> Any:
        """Return the (rows, width) multipliers in `dtype`."""
        if not self.is_packed:
            return self.values.astype(dtype)
        words = self.values
        width = self.values.shape[1]
        if get_namespace(self) is np:
            packed_bytes = np.ascontiguousarray(words.T, "<u4").view(np.uint8)
            signs = SIGNS_OF_BYTE.astype(dtype).take(packed_bytes, axis=0).reshape(width, -1)
            signs[:, self.row_count :] = 0
            return signs.T
        if dtype == np.int8 and get_backend().platform == "cpu":
            # One vector instruction unpacks four times as many signs from bytes as from words.
            shifts = jnp.arange(0, WORD_BITS, 8, dtype=np.uint32)[:, None]
            packed_bytes = (words[:, None] >> shifts).astype(np.uint8)
            words = lax.optimization_barrier(packed_bytes.reshape(-1, width))
        bit_count = 8 * words.dtype.itemsize
        masks = np.ones((), words.dtype) << np.arange(bit_count, dtype=words.dtype)[:, None]
        rows = jnp.arange(len(words) * bit_count, dtype=np.int32).reshape(-1, bit_count, 1)
        is_row = rows < self.row_count
        signs = jnp.where(words[:, None] & masks, -jnp.ones((), dtype), is_row.astype(dtype))
        return signs.reshape(-1, width)

    def compute_totals(self, dtype: DTypeLike) -> Any:
        """Sum each draw's multipliers. In packed words, the bits past `row_count` are clear."""
        if not self.is_packed:
            return self.values.sum(0, dtype=dtype)
        negative_count = get_namespace(self).bitwise_count(self.values).sum(0, dtype=np.int32)
        return (self.row_count - 2 * negative_count).astype(dtype)

    def compute_square_sums(self, dtype: DTypeLike) -> Any:
        xp = get_namespace(self)
        if self.is_packed:
            return xp.full(self.values.shape[1], self.row_count, dtype)
        return xp.square(self.values.astype(dtype)).sum(0)


def apply_to_draws(function: Callable[..., Any], *tiles: MultiplierTile) -> Any:
    """Call `function(*tiles)` on the narrowest supported width that holds the draws in use.

    The last axis of the result is the draws, and is padded with zeros to the full width.
    """
    width = tiles[0].values.shape[1]
    draw_count = tiles[0].draw_count

    def apply_to_columns(column_count: int) -> AnyArray:
        narrow_tiles = [tile._replace(values=tile.values[:, :column_count]) for tile in tiles]
        return pad_last_axis(function(*narrow_tiles), width)

    if get_namespace(tiles) is np:
        return apply_to_columns(int(draw_count))
    narrow_widths = [narrow for narrow in get_backend().narrow_group_widths if 4 * narrow <= width]
    branches = [functools.partial(apply_to_columns, count) for count in (*narrow_widths, width)]
    return lax.switch((draw_count > np.array(narrow_widths, np.int32)).sum(), branches)


class MultiplierGroup(Protocol):
    """The multipliers of up to `width` draws on all rows."""

    @property
    def width(self) -> int: ...

    @property
    def draw_count(self) -> int: ...

    @property
    def is_integral(self) -> bool:
        """Whether every multiplier is -1, 0 or 1."""
        ...

    def get_tile(self, first_row: DynamicInt, row_count: int) -> MultiplierTile:
        """Return `row_count` rows from `first_row`, as NumPy or JAX arrays.

        `first_row` is a multiple of `row_count`, which is a multiple of WORD_BITS.
        """
        ...

    def select_draws(self, start: int, width: int) -> MultiplierGroup:
        """Return the group of `width` columns from `start`, which is below `draw_count`."""
        ...


def load_tile(
    group: MultiplierGroup, first_row: DynamicInt, row_count: int, on_host: bool
) -> MultiplierTile:
    tile = group.get_tile(first_row, row_count)
    return copy_to_host(tile) if on_host else copy_to_device(tile)


def load_unpacked_tile(group: MultiplierGroup, row_count: int, on_host: bool) -> MultiplierTile:
    """Load the first `row_count` rows of `group`, with packed signs converted to int8."""
    tile = load_tile(group, np.int32(0), row_count, on_host)
    return _unpack_to_int8(tile) if tile.is_packed else tile


@jit_unless_on_host
def _unpack_to_int8(tile: MultiplierTile) -> MultiplierTile:
    # In NumPy, `ravel` makes the layout row-major, which a gather of rows needs to be fast.
    return tile._replace(values=tile.unpack(np.int8).ravel().reshape(-1, tile.values.shape[1]))


def load_dense_draws(
    group: MultiplierGroup, row_count: int, dtype: DTypeLike, on_host: bool = False
) -> Any:
    """Load the (width, row_count) multipliers of `group`. Rows past the sample are zero."""
    tile = load_tile(group, np.int32(0), ceil_divide(row_count, WORD_BITS) * WORD_BITS, on_host)
    return _unpack_draws(tile, row_count, np.dtype(dtype))


@jit_unless_on_host
def _unpack_draws(tile: MultiplierTile, row_count: int, dtype: np.dtype) -> AnyArray:
    return tile.unpack(dtype)[:row_count].T


class StoredGroup(NamedTuple):
    """Multipliers that exist as an (n, draw_count) array."""

    values: AnyArray
    width: int

    @property
    def draw_count(self) -> int:
        return self.values.shape[1]

    @property
    def is_integral(self) -> bool:
        return self.values.dtype == np.int8

    def get_tile(self, first_row: DynamicInt, row_count: int) -> MultiplierTile:
        values = slice_rows(self.values, first_row, row_count, pad_with_zeros=True)
        values = pad_last_axis(values, self.width)
        return MultiplierTile(values, np.int32(row_count), np.int32(self.draw_count))

    def select_draws(self, start: int, width: int) -> StoredGroup:
        return StoredGroup(self.values[:, start : start + width], width)


class WeightedGroup(NamedTuple):
    """The multipliers of `group`, each times the weight of its row."""

    group: MultiplierGroup
    weights: AnyArray

    @property
    def width(self) -> int:
        return self.group.width

    @property
    def draw_count(self) -> int:
        return self.group.draw_count

    @property
    def is_integral(self) -> bool:
        return self.group.is_integral and self.weights.dtype == np.int8

    def get_tile(self, first_row: DynamicInt, row_count: int) -> MultiplierTile:
        weights = slice_rows(self.weights, first_row, row_count, pad_with_zeros=True)
        return _multiply_rows(self.group.get_tile(first_row, row_count), weights)

    def select_draws(self, start: int, width: int) -> WeightedGroup:
        return self._replace(group=self.group.select_draws(start, width))


@jit_unless_on_host
def _multiply_rows(tile: MultiplierTile, weights: AnyArray) -> MultiplierTile:
    dtype = weights.dtype if tile.is_packed else np.result_type(weights.dtype, tile.values.dtype)
    return tile._replace(values=tile.unpack(dtype) * weights[:, None])


class SelectedOutputs(NamedTuple):
    """The columns of `group` that belong to the outputs in `indices`, out of `output_count`."""

    group: MultiplierGroup
    output_count: int
    indices: range

    @property
    def width(self) -> int:
        return self.group.width // self.output_count * len(self.indices)

    @property
    def draw_count(self) -> int:
        return self.group.draw_count // self.output_count * len(self.indices)

    @property
    def is_integral(self) -> bool:
        return self.group.is_integral

    def get_tile(self, first_row: DynamicInt, row_count: int) -> MultiplierTile:
        tile = self.group.get_tile(first_row, row_count)
        columns = np.arange(self.group.width).reshape(-1, self.output_count)[:, self.indices]
        values = _take_columns(tile.values, columns.ravel().astype(np.int32))
        return MultiplierTile(values, tile.row_count, np.int32(self.draw_count))

    def select_draws(self, start: int, width: int) -> SelectedOutputs:
        counts = (count // len(self.indices) * self.output_count for count in (start, width))
        return self._replace(group=self.group.select_draws(*counts))


@jit_unless_on_host
def _take_columns(values: AnyArray, columns: AnyArray) -> AnyArray:
    return values[:, columns]


class MultiplierBatch(NamedTuple):
    """The multipliers of consecutive draws, which a function class receives to compute suprema.

    The draws are divided into groups of equal width. Random multipliers are generated when they are
    read, so a batch may be larger than the device's memory. Most classes need only `map_draws`.
    Under a JAX transformation, a batch has one full group.

    Attributes:
        groups: The groups of draws. Only the last may be partly filled.
        row_count: The number n of rows in the sample.
        output_count: The number K of multipliers for each row and draw. A group's columns hold the
            K outputs of its first draw, then those of its second, and so on.

    Examples:
        >>> import numpy as np
        >>> from radjax.extend import MultiplierBatch
        >>> signs = np.array([[1, 1, 1], [1, -1, 1], [-1, -1, 1]], np.int8)
        >>> batch = MultiplierBatch.from_array(signs, group_width=2)
        >>> def compute_suprema(multipliers, x):
        ...     return abs(multipliers @ x)
        >>> batch.map_draws(compute_suprema, np.array([1.0, 2.0, 4.0])).tolist()
        [7.0, 3.0, 1.0]
    """

    groups: tuple[MultiplierGroup, ...]
    row_count: int
    output_count: int = 1

    @classmethod
    def from_array(cls, multipliers: AnyArray, group_width: int) -> MultiplierBatch:
        """Build a batch from explicit multipliers.

        Args:
            multipliers: A (draws, n) or (draws, n, K) array. In int8, it holds only -1, 0 and 1.
            group_width: The number of draws in each group.

        Returns:
            A batch that refers to `multipliers`, with no copy unless there are several outputs.
        """
        values = view_on_host(multipliers)
        row_count = values.shape[1]
        output_count = math.prod(values.shape[2:])
        columns = values.swapaxes(0, 1).reshape(row_count, -1)
        width = group_width * output_count
        slices = (columns[:, start : start + width] for start in range(0, columns.shape[1], width))
        return cls(tuple(StoredGroup(part, width) for part in slices), row_count, output_count)

    @property
    def is_integral(self) -> bool:
        """Whether every multiplier is known to be -1, 0 or 1."""
        return self.groups[0].is_integral

    @property
    def draw_count(self) -> int:
        """The number of draws, excluding the padding of the last group."""
        return sum(map(self.count_draws, self.groups))

    def count_draws(self, group: MultiplierGroup) -> int:
        """Count the draws of a group, excluding its padding.

        Args:
            group: One of `groups`.

        Returns:
            The number of its columns in use, divided by `output_count`.
        """
        return group.draw_count // self.output_count

    def select_outputs(self, indices: range) -> MultiplierBatch:
        """Keep the multipliers of some outputs.

        Args:
            indices: The outputs to keep.

        Returns:
            A batch of the same draws, with `len(indices)` outputs.
        """
        groups = tuple(SelectedOutputs(group, self.output_count, indices) for group in self.groups)
        return MultiplierBatch(groups, self.row_count, len(indices))

    def separate_outputs(self) -> MultiplierBatch:
        """Treat each output of each draw as a draw of its own.

        Returns:
            A batch with one output, whose results can be reshaped to `(draws, output_count)`.
        """
        return self._replace(output_count=1)

    def load_draws(self, group: MultiplierGroup, row_count: int, dtype: DTypeLike) -> Any:
        """Load a group's multipliers as one array on the device.

        Args:
            group: One of `groups`.
            row_count: At least n. The multipliers of further rows are zero.
            dtype: The dtype of the result.

        Returns:
            A `(draws, row_count)` array, with a last axis of outputs if there are several. It may
            end with padding draws.
        """
        columns = load_dense_draws(group, row_count, dtype)
        return columns if self.output_count == 1 else _group_outputs(columns, self.output_count)

    def multiply_rows(self, weights: AnyArray) -> MultiplierBatch:
        """Multiply the multipliers of each row by a weight.

        Args:
            weights: An (n,) array. Int8 weights must be -1, 0 or 1, and keep a batch integral.

        Returns:
            A batch of the same shape, whose products are computed when it is read.
        """
        weights = view_on_host(weights)
        return self._replace(groups=tuple(WeightedGroup(group, weights) for group in self.groups))

    def negate(self, condition: bool | np.bool_ | AnyArray = True) -> MultiplierBatch:
        """Negate every multiplier.

        Args:
            condition: A Boolean scalar, possibly traced. If it is false, no multiplier changes.

        Returns:
            A batch of the same shape.
        """
        xp = get_namespace(condition)
        if xp is np and not condition:
            return self
        sign = xp.where(condition, -1, 1).astype(np.int8)
        return self.multiply_rows(xp.broadcast_to(sign, (self.row_count,)))

    def concatenate[Result](self, results: Sequence[Result]) -> Result:
        """Concatenate the results of the groups, and discard those of padding draws.

        Args:
            results: One pytree of arrays for each group. The last axis of each array is the draws.

        Returns:
            A pytree whose arrays have a last axis of `draw_count` entries; in NumPy unless traced.
        """
        if is_tracing():
            (result,) = results
            return result

        def concatenate_draws(*leaves: np.ndarray) -> np.ndarray:
            pairs = zip(leaves, self.groups, strict=True)
            return np.concatenate(
                [leaf[..., : self.count_draws(group)] for leaf, group in pairs], -1
            )

        return jax.tree.map(concatenate_draws, *copy_to_host(results))

    def map_groups[Result](self, function: Callable[[MultiplierGroup], Result]) -> Result:
        """Apply a function to each group, without `jit`.

        Args:
            function: Maps a group to a pytree of arrays whose last axis is the draws.

        Returns:
            The results, joined as by `concatenate`.
        """
        return self.concatenate([function(group) for group in self.groups])

    def map_draws(self, function: Callable[..., PyTree], *arguments: object) -> PyTree:
        """Apply a function to the dense multipliers of each group, under `jit`.

        The function is compiled once for each shape. Pass the same function object in every call,
        and pass data as `arguments`: a new closure is compiled again.

        Args:
            function: Called as `function(multipliers, *arguments)`, where `multipliers` is a
                float32 array as from `load_draws`. It returns an array, or a pytree of arrays,
                whose last axis is the draws.
            *arguments: Pytrees. Their arrays are traced, and their other leaves are static.

        Returns:
            The results, joined as by `concatenate`.
        """

        def apply_to_group(group: MultiplierGroup) -> PyTree:
            multipliers = self.load_draws(group, self.row_count, np.float32)
            return _call_function(function, multipliers, *arguments)

        return self.map_groups(apply_to_group)


def split_groups(batch: MultiplierBatch, max_width: int) -> MultiplierBatch:
    """Divide the groups of a batch with one output. A traced batch keeps its single group."""
    if batch.groups[0].width <= max_width or is_tracing():
        return batch
    groups = tuple(
        group.select_draws(start, max_width)
        for group in batch.groups
        for start in range(0, group.draw_count, max_width)
    )
    return batch._replace(groups=groups)


@jit
def _group_outputs(columns: AnyArray, output_count: int) -> AnyArray:
    return columns.reshape(-1, output_count, columns.shape[1]).swapaxes(1, 2)


@jit
def _call_function(function: Callable[..., PyTree], *arguments: object) -> PyTree:
    """Call `function`, which is part of the cache key of `jit`."""
    return function(*arguments)
