"""Elementwise products and quotients: gates, trainable scales and frozen batch normalization."""

import math
from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array

from ..._core.numerics import compute_norm
from ..enclosure import Enclosure, Magnitude, find_minimum, multiply, multiply_ranges
from ..nodes import Node, Values, derive_node
from .base import Operation
from .bilinear import Bilinear


class Product(Bilinear):
    """An entry of one operand multiplies a slice of the other, along the axes where it repeats.

    So an operand's operator norm is the largest norm of such a slice. It is divided by the square
    root of the copies that the other operand's array holds, since its radius counts each copy.
    """

    def bound_operator_norm(self, side: int, array: Array) -> Array:
        axes = self._find_repeated_axes(1 - side)
        norms = compute_norm(jnp.broadcast_to(array, self.node.shape), axis=axes)
        return norms.max() / math.sqrt(self._count_stored_copies(1 - side))

    def bound_operator_radius(self, side: int, enclosure: Enclosure) -> Magnitude:
        shared_axes = set(self._find_repeated_axes(0)) & set(self._find_repeated_axes(1))
        shared_count = math.prod(self.node.shape[axis] for axis in shared_axes)
        stored_count = self._count_stored_copies(0) * self._count_stored_copies(1)
        return find_minimum(
            multiply(math.sqrt(shared_count / stored_count), enclosure.radius),
            multiply(self._get_entry_gain(side), enclosure.entry_radius),
        )

    def get_max_operator_norm(self, side: int, enclosure: Enclosure) -> float:
        return self._get_entry_gain(side) * max(map(abs, enclosure.value_range))

    def propagate(self, inputs: Sequence[Enclosure], values: Values) -> Enclosure:
        left, right = inputs
        left_max, right_max = (jnp.abs(values[operand]).max() for operand in self.operands)
        entry_radius = multiply(left_max + left.entry_radius, right.entry_radius)
        entry_radius += multiply(right_max, left.entry_radius)
        value_range = multiply_ranges(left.value_range, right.value_range)
        result = super().propagate(inputs, values)
        return result._replace(entry_radius=entry_radius, value_range=value_range)

    def _get_entry_gain(self, side: int) -> float:
        """Return the operator norm of an operand whose entries are all one."""
        slice_size = math.prod(self.node.shape[axis] for axis in self._find_repeated_axes(1 - side))
        return math.sqrt(slice_size / self._count_stored_copies(1 - side))

    def _find_repeated_axes(self, side: int) -> tuple[int, ...]:
        operand = self.operands[side]
        return _find_constant_axes(operand) if operand.shape else tuple(range(len(self.node.shape)))

    def _count_stored_copies(self, side: int) -> int:
        operand = self.operands[side]
        return math.prod(operand.shape[axis] for axis in _find_constant_axes(operand))


def _find_constant_axes(node: Node) -> tuple[int, ...]:
    """Return the axes of size one, and those that a broadcast has filled."""
    if node.name != "broadcast_in_dim":
        return tuple(axis for axis, size in enumerate(node.shape) if size == 1)
    constant_axes = _find_constant_axes(node.inputs[0])
    targets = enumerate(node.params["broadcast_dimensions"])
    varying_axes = {target for axis, target in targets if axis not in constant_axes}
    return tuple(axis for axis in range(len(node.shape)) if axis not in varying_axes)


def match_product(node: Node) -> Operation | None:
    if node.name == "div":
        dividend, divisor = node.inputs
        reciprocal = derive_node(
            "integer_pow", jnp.reciprocal, (divisor,), divisor.shape, params={"y": -1}
        )
        product = derive_node("mul", jnp.multiply, (dividend, reciprocal), node.shape)
        return Product(product, product.inputs)
    return Product(node, node.inputs) if node.name == "mul" else None
