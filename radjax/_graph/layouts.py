"""Which arrays of weights are convolution kernels."""

import collections
import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
from jax import Array

from .._core.types import PyTree
from .._ops.convolution import ConvolutionLayout
from .nodes import Node, UnsupportedOperationError, list_ancestors
from .operations.convolution import Convolution, match_convolution
from .operations.movement import changes_only_unit_axes
from .reader import TracedFunction, trace_function


class KernelUse(NamedTuple):
    """An array's convolution, and its layout in terms of the array's own axes."""

    operation: Convolution
    layout: ConvolutionLayout


def find_convolution_layouts(
    function: Callable[[PyTree, PyTree], Array], params: PyTree, row: PyTree
) -> list[ConvolutionLayout | None]:
    """Find each array's layout as a kernel, in the order of `jax.tree.leaves(params)`.

    An array has None unless its only use, after any transposes and flips, is as the kernel of
    convolutions with equal settings and input shapes. `row` may hold `jax.ShapeDtypeStruct` leaves.
    """
    try:
        traced = trace_function(function, params, row)
    except UnsupportedOperationError:
        return [None] * len(jax.tree.leaves(params))
    return [use and use.layout for use in find_kernel_uses(traced)]


def find_kernel_uses(traced: TracedFunction) -> list[KernelUse | None]:
    consumers: dict[Node, list[Node]] = collections.defaultdict(list)
    for node in list_ancestors([traced.output]):
        for source in node.inputs:
            consumers[source].append(node)

    return [_find_kernel_use(weight, consumers) for weight in traced.weights]


def _find_kernel_use(weight: Node, consumers: dict[Node, list[Node]]) -> KernelUse | None:
    uses = {}
    long_axes = _list_long_axes(weight)
    # Each entry has a rearrangement of `weight`, the axis of `weight` behind each of its axes of
    # size above one, and the axes of `weight` that are flipped.
    stack = [(weight, dict(zip(long_axes, long_axes, strict=True)), frozenset[int]())]
    while stack:
        kernel, origins, flipped_axes = stack.pop()
        for node in consumers[kernel]:
            operation = match_convolution(node)
            if node.name == "transpose":
                order = enumerate(node.params["permutation"])
                permuted = {axis: origins[source] for axis, source in order if source in origins}
                stack.append((node, permuted, flipped_axes))
            elif node.name == "rev":
                flipped = {origins[axis] for axis in node.params["dimensions"] if axis in origins}
                stack.append((node, origins, flipped_axes ^ flipped))
            elif changes_only_unit_axes(node):
                moved = dict(zip(_list_long_axes(node), origins.values(), strict=True))
                stack.append((node, moved, flipped_axes))
            elif isinstance(operation, Convolution) and node.inputs[0] is not kernel:
                if len(kernel.shape) != len(weight.shape):
                    return None
                unit_axes = (axis for axis, size in enumerate(weight.shape) if size == 1)
                axes = [
                    origins[a] if a in origins else next(unit_axes)
                    for a in range(len(kernel.shape))
                ]
                kernel_axes = tuple(axes[axis] for axis in operation.layout.kernel_axes)
                layout = dataclasses.replace(operation.layout, kernel_axes=kernel_axes)
                uses[layout, node.params["padding"], flipped_axes] = KernelUse(operation, layout)
            else:
                return None
    return next(iter(uses.values())) if len(uses) == 1 else None


def _list_long_axes(node: Node) -> list[int]:
    return [axis for axis, size in enumerate(node.shape) if size != 1]
