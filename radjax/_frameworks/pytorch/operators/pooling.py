"""Maximum, average and adaptive pooling over the last `rank` axes."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ...._core.numerics import ceil_divide
from .layers import expand_sizes
from .reductions import compute_maximum


class PoolingAxis(NamedTuple):
    size: int
    kernel: int
    stride: int
    padding: int
    dilation: int
    ceil_mode: bool

    @property
    def extent(self) -> int:
        return self.dilation * (self.kernel - 1) + 1

    @property
    def window_count(self) -> int:
        span = self.size + 2 * self.padding - self.extent
        if not self.ceil_mode:
            return span // self.stride + 1
        # The last window must start inside the input or its left padding.
        max_count = ceil_divide(self.size + self.padding, self.stride)
        return min(ceil_divide(span, self.stride) + 1, max_count)

    @property
    def right_padding(self) -> int:
        return max(
            (self.window_count - 1) * self.stride + self.extent - self.size - self.padding, 0
        )

    @property
    def is_partition(self) -> bool:
        """Whether the windows are disjoint, adjacent and inside the input."""
        is_padded = self.padding or self.right_padding
        return self.kernel == self.stride == self.extent and not is_padded

    def count_entries(self, include_padding: bool) -> np.ndarray:
        """Return the size of each window. The padding that `ceil_mode` adds never counts."""
        starts = np.arange(self.window_count) * self.stride - self.padding
        margin = self.padding * include_padding
        return np.minimum(starts + self.kernel, self.size + margin) - np.maximum(starts, -margin)


def describe_axes(
    x: Array, rank: int, ceil_mode: bool, kernel: Sequence[int], *options: Sequence[int]
) -> list[PoolingAxis]:
    """`options` are the stride, which is the kernel size if empty, the padding and the dilation."""
    columns = [expand_sizes(sizes, rank) for sizes in (kernel, options[0] or kernel, *options[1:])]
    rows = zip(x.shape[-rank:], *columns, strict=True)
    return [PoolingAxis._make((*row, ceil_mode)) for row in rows]


def reduce_windows(x: Array, axes: Sequence[PoolingAxis], *, is_maximum: bool) -> Array:
    batch_shape = x.shape[: -len(axes)]
    if is_maximum and all(axis.is_partition for axis in axes):
        # The gradient of this form needs no select-and-scatter, which is slow.
        x = x[..., *(slice(axis.window_count * axis.kernel) for axis in axes)]
        sizes = [size for axis in axes for size in (axis.window_count, axis.kernel)]
        return compute_maximum(x.reshape(*batch_shape, *sizes), tuple(range(1 - len(sizes), 0, 2)))
    axes = [*(PoolingAxis(size, 1, 1, 0, 1, False) for size in batch_shape), *axes]
    if is_maximum and any(axis.dilation > 1 for axis in axes):
        return functools.reduce(reduce_dilated_windows, enumerate(axes), x)
    return lax.reduce_window(
        x,
        -np.inf if is_maximum else 0.0,
        lax.max if is_maximum else lax.add,
        [axis.kernel for axis in axes],
        [axis.stride for axis in axes],
        [(axis.padding, axis.right_padding) for axis in axes],
    )


def reduce_dilated_windows(x: Array, indexed_axis: tuple[int, PoolingAxis]) -> Array:
    """Take maxima along one axis. JAX cannot differentiate a dilated `reduce_window`."""
    index, axis = indexed_axis
    widths = [(0, 0)] * x.ndim
    widths[index] = axis.padding, axis.right_padding
    starts = np.arange(axis.window_count)[:, None] * axis.stride
    indices = starts + np.arange(axis.kernel) * axis.dilation
    windows = jnp.take(jnp.pad(x, widths, constant_values=-np.inf), indices, index)
    return compute_maximum(windows, index + 1)


def apply_max_pool(
    rank: int,
    x: Array,
    kernel: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    ceil_mode: bool,
) -> Array:
    axes = describe_axes(x, rank, ceil_mode, kernel, stride, padding, dilation)
    return reduce_windows(x, axes, is_maximum=True)


def apply_average_pool(
    rank: int,
    x: Array,
    kernel: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int] = (0,),
    ceil_mode: bool = False,
    include_padding: bool = True,
    divisor: int | None = None,
) -> Array:
    axes = describe_axes(x, rank, ceil_mode, kernel, stride, padding, (1,))
    sums = reduce_windows(x, axes, is_maximum=False)
    counts = np.asarray(math.prod(np.ix_(*(axis.count_entries(include_padding) for axis in axes))))
    if divisor is not None or counts.min() == counts.max():
        return sums / (divisor or int(counts.max()))
    return sums / counts.astype(x.dtype)


def reduce_adaptive_windows(
    reduce: Callable[..., Array], x: Array, output_shape: Sequence[int]
) -> Array:
    """Window `i` of `count` spans `floor(i * size / count)` to `ceil((i + 1) * size / count)`."""
    for axis, count in enumerate(output_shape, x.ndim - len(output_shape)):
        size = x.shape[axis]
        bounds = [(i * size // count, ceil_divide((i + 1) * size, count)) for i in range(count)]
        windows = [lax.slice_in_dim(x, start, stop, axis=axis) for start, stop in bounds]
        x = jnp.stack([reduce(window, axis) for window in windows], axis)
    return x


def apply_adaptive_pool(is_maximum: bool, rank: int, x: Array, shape: Sequence[int]) -> Array:
    shape = expand_sizes(shape, rank)
    reduce = compute_maximum if is_maximum else jnp.mean
    if math.prod(shape) == 1:
        return reduce(x, tuple(range(-rank, 0)), keepdims=True)
    kernel, remainders = np.divmod(x.shape[-rank:], shape)
    if remainders.any():
        return reduce_adaptive_windows(reduce, x, shape)
    if is_maximum:
        return apply_max_pool(rank, x, kernel.tolist(), (), (0,), (1,), False)
    return apply_average_pool(rank, x, kernel.tolist(), ())


OPERATORS = {
    name: operator
    for rank in (1, 2, 3)
    for name, operator in {
        f"max_pool{rank}d": functools.partial(apply_max_pool, rank),
        f"max_pool{rank}d_with_indices": functools.partial(apply_max_pool, rank),
        f"avg_pool{rank}d": functools.partial(apply_average_pool, rank),
        f"adaptive_avg_pool{rank}d": functools.partial(apply_adaptive_pool, False, rank),
        f"adaptive_max_pool{rank}d": functools.partial(apply_adaptive_pool, True, rank),
    }.items()
}
