"""Sums, maxima and minima over axes or over sliding windows."""

import dataclasses
import math
from collections.abc import Sequence

from ..enclosure import Enclosure, join_ranges, multiply_ranges
from ..nodes import Node, Values
from .base import Operation

REDUCTIONS = {"reduce_sum", "reduce_max", "reduce_min"}
WINDOW_REDUCTIONS = {"reduce_window_sum", "reduce_window_max", "reduce_window_min"}


@dataclasses.dataclass(frozen=True, eq=False)
class Pooling(Operation):
    """A sum changes by at most sqrt(window_size) times the norm of its window's displacement.

    A maximum changes by at most that norm. An entry lies in at most `overlap` windows.

    Attributes:
        axes: the axes of the operand along which entries are combined, moved or padded.
    """

    axes: tuple[int, ...]
    window_size: int
    overlap: int
    is_padded: bool = False

    @property
    def is_affine(self) -> bool:
        return self.node.name.endswith("sum")

    def propagate(self, inputs: Sequence[Enclosure], values: Values) -> Enclosure:
        (enclosure,) = inputs
        if self.is_padded:
            fill_value = {"sum": 0.0, "max": -math.inf, "min": math.inf}[self.node.name[-3:]]
            value_range = join_ranges([enclosure.value_range, (fill_value, fill_value)])
            enclosure = enclosure._replace(value_range=value_range)
        if not self.is_affine:
            return enclosure.broadcast(self.overlap)
        value_range = multiply_ranges(enclosure.value_range, (self.window_size, self.window_size))
        result = enclosure.scale(math.sqrt(self.window_size * self.overlap), self.window_size)
        return result._replace(value_range=value_range)


def count_overlap(
    window: Sequence[int], strides: Sequence[int], dilation: Sequence[int], sizes: Sequence[int]
) -> int:
    """Bound the number of windows that contain one entry, for an output of shape `sizes`.

    The taps that read one entry have offsets that are congruent modulo the stride.
    """
    return math.prod(
        min(math.ceil(width / (stride // math.gcd(stride, spacing))), size)
        for width, stride, spacing, size in zip(window, strides, dilation, sizes, strict=True)
    )


def match_pooling(node: Node) -> Operation | None:
    params = node.params
    if node.name in REDUCTIONS:
        window_size = math.prod(node.inputs[0].shape[axis] for axis in params["axes"])
        return Pooling(node, node.inputs, tuple(params["axes"]), window_size, 1)
    if node.name == "cumsum":
        size = node.shape[params["axis"]]
        return Pooling(node, node.inputs, (params["axis"],), size, size, is_padded=True)
    if node.name not in WINDOW_REDUCTIONS:
        return None
    window, strides = params["window_dimensions"], params["window_strides"]
    settings = zip(window, strides, params["base_dilation"], params["padding"], strict=True)
    axes = tuple(axis for axis, setting in enumerate(settings) if setting != (1, 1, 1, (0, 0)))
    overlap = count_overlap(window, strides, params["window_dilation"], node.shape)
    is_padded = any(map(any, params["padding"])) or math.prod(params["base_dilation"]) > 1
    return Pooling(node, node.inputs, axes, int(math.prod(window)), int(overlap), is_padded)
