"""Row-count buckets, and the division of rows into tiles of one shape."""

import dataclasses
import math
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.typing import DTypeLike

from .._core.array_api import get_namespace
from .._core.checks import is_tracing
from .._core.numerics import ceil_divide
from .._core.types import AnyArray, DynamicInt, PyTree
from .backend import get_backend
from .program import copy_to_device, jit

WORD_BITS = 32  # signs in one random word; tiles start on word boundaries
MIN_BUCKET_ROWS = 64
BUCKETS_PER_OCTAVE = {2048: 8, 1024: 4, 256: 2, 1: 1}  # from each row count upward
MAX_HOST_ROWS = 512  # NumPy finishes a pass over this many rows long before XLA could compile it
MIN_LOW_PRECISION_ROWS = 8193  # from here, a 16-bit pass saves more than its error check costs


def round_up_to_bucket(row_count: int) -> int:
    """Return the padded row count, a multiple of 64. Samples in one bucket share programs.

    Padding adds under 1/8 above 2,048 rows, under 1/4 above 1,024, and under 1/2 above 256.
    """
    octave = 1 << max((row_count - 1).bit_length() - 1, 0)
    bucket_count = next(count for start, count in BUCKETS_PER_OCTAVE.items() if octave >= start)
    step = max(octave // bucket_count, MIN_BUCKET_ROWS)
    return ceil_divide(row_count, step) * step


def floor_power_of_two(value: float, minimum: int, maximum: int) -> int:
    """Return the largest power of two that is at most `value`, clipped to [minimum, maximum]."""
    return min(max(1 << max(int(value).bit_length() - 1, 0), minimum), maximum)


def should_run_on_host(shape: tuple[int, ...], max_entries: float) -> bool:
    """Whether a sample of this shape is small enough to be processed in NumPy."""
    return shape[0] <= MAX_HOST_ROWS and math.prod(shape) <= max_entries and not is_tracing()


def view_on_host(array: AnyArray) -> Any:
    """Convert `array` to NumPy, unless it is traced, or is large and on an accelerator.

    NumPy slices and pads with no compilation, where JAX compiles for every shape.
    """
    if not isinstance(array, jax.Array) or is_tracing():
        return array
    return np.asarray(array) if get_backend().shares_host_memory or array.size <= 2**16 else array


def pad_rows(array: AnyArray, row_count: int, dtype: DTypeLike) -> Any:
    """Cast `array` to `dtype`, and extend it to `row_count` rows with copies of its first rows."""
    if len(array) == row_count and array.dtype == dtype:
        return array
    array = view_on_host(array)
    repeat_rows = _repeat_rows if isinstance(array, np.ndarray) else _repeat_device_rows
    return repeat_rows(array, row_count, np.dtype(dtype))


def _repeat_rows(array: AnyArray, row_count: int, dtype: np.dtype) -> AnyArray:
    padding = [(0, row_count - len(array))] + [(0, 0)] * (array.ndim - 1)
    return get_namespace(array).pad(array.astype(dtype, copy=False), padding, mode="wrap")


_repeat_device_rows = jit(_repeat_rows)


def slice_rows(
    array: AnyArray, first_row: int | DynamicInt, row_count: int, *, pad_with_zeros: bool = False
) -> Any:
    """Return `row_count` rows from `first_row`. Rows past the end are zero or copy the last row.

    If `row_count` divides the length of `array`, `first_row` must be a multiple of it.
    """
    if isinstance(array, np.ndarray) and not is_tracing():
        rows = array[first_row : first_row + row_count]
        if len(rows) == row_count:
            return rows
        padding = [(0, row_count - len(rows))] + [(0, 0)] * (array.ndim - 1)
        return np.pad(rows, padding, mode="constant" if pad_with_zeros else "edge")
    if len(array) == row_count:
        return copy_to_device(array)
    return _slice_device_rows(array, np.int32(0) + first_row, row_count, pad_with_zeros)


@jit
def _slice_device_rows(
    array: Any, first_row: DynamicInt, row_count: int, pad_with_zeros: bool
) -> jax.Array:
    if len(array) % row_count == 0:
        return lax.dynamic_slice_in_dim(array, first_row, row_count)
    rows = array.at[first_row + lax.iota(np.int32, row_count)]
    return rows.get(mode="fill", fill_value=0) if pad_with_zeros else rows.get(mode="clip")


@dataclasses.dataclass(frozen=True)
class Tiles:
    """`count` consecutive ranges of `size` rows that cover a sample. The last may be padded."""

    count: int
    size: int

    @classmethod
    def from_buckets(cls, row_count: int, max_size: int) -> Tiles:
        """Choose tiles whose size is a bucket, for a host loop.

        `max_size` is rounded down to a power of two.
        """
        count = ceil_divide(row_count, floor_power_of_two(max_size, MIN_BUCKET_ROWS, 2**30))
        size = round_up_to_bucket(ceil_divide(row_count, count))
        return cls(ceil_divide(row_count, size), size)

    @classmethod
    def from_divisors(cls, row_count: int, max_size: int) -> Tiles:
        """Choose tiles for a compiled loop. If `row_count` is a bucket, they divide it exactly."""
        if row_count <= max(max_size, WORD_BITS):
            return cls(1, row_count)
        max_size = max(max_size // WORD_BITS, 1) * WORD_BITS
        count = ceil_divide(row_count, max_size)
        if row_count == round_up_to_bucket(row_count):
            while row_count % (count * WORD_BITS):
                count += 1
        return cls(count, ceil_divide(row_count, count))

    def take(self, tree: PyTree, index: int | DynamicInt, *, pad_with_zeros: bool = False) -> Any:
        """Slice the tile at `index` from each array of `tree`."""
        start = index * self.size
        return jax.tree.map(
            lambda array: slice_rows(array, start, self.size, pad_with_zeros=pad_with_zeros), tree
        )


def sample_row_indices(row_count: int, sample_size: int) -> np.ndarray:
    """Sample distinct row indices with a fixed seed. They are representative of any row order."""
    return np.random.default_rng(0).choice(row_count, sample_size, replace=False).astype(np.int32)
