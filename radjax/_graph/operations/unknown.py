"""Masks and indices whose values are unknown, such as those that depend on the row.

Their rules hold for every value. The center is the result for one arbitrary value, so the radius
also covers the distance to the result for any other. The Lipschitz constants are for a fixed value.
"""

import math
from collections.abc import Sequence

import jax.numpy as jnp

from ..._core.numerics import compute_norm, compute_norm_of_bounds
from ..enclosure import UNBOUNDED, Enclosure, add_enclosures, join_ranges
from ..nodes import Node, UnsupportedOperationError, Values
from .base import Operation

UNKNOWN = "unknown"


def create_unknown(like: Node, center: int = 0) -> Node:
    return Node(
        UNKNOWN, like.shape, like.dtype, (), lambda: jnp.full(like.shape, center, like.dtype)
    )


class UnknownSelection(Operation):
    """Each entry is within the sum over the cases of their radii and their centers' distances."""

    def propagate(self, inputs: Sequence[Enclosure], values: Values) -> Enclosure:
        center = values[self.node]
        distances = sum(
            jnp.where(values[case] == center, 0, jnp.abs(values[case] - center))
            for case in self.operands
        )
        offset = Enclosure(compute_norm_of_bounds(jnp.asarray(distances)), jnp.max(distances))
        return add_enclosures([*inputs, offset], join_ranges(case.value_range for case in inputs))


class UnknownLookup(Operation):
    """Each of the slices reads an entry of the table at most once."""

    def propagate(self, inputs: Sequence[Enclosure], values: Values) -> Enclosure:
        slice_count = self.node.size / math.prod(self.node.params["slice_sizes"])
        fill_value = self.node.params.get("fill_value")
        # The default fill value is NaN, for which the model has no output to bound.
        fill = 0.0 if fill_value is None or math.isnan(fill_value) else abs(float(fill_value))
        offset = 2 * math.sqrt(slice_count) * compute_norm(values[self.operands[0]])
        offset += fill * math.sqrt(self.node.size)
        terms = inputs[0].scale(math.sqrt(slice_count), 1.0), Enclosure(offset, offset)
        return add_enclosures(terms, UNBOUNDED)


def match_unknown(node: Node) -> Operation | None:
    if all(source.name != UNKNOWN for source in node.inputs):
        return None
    if node.name == "select_n" and not node.inputs[0].is_varying:
        return UnknownSelection(node, node.inputs[1:])
    is_lookup = node.name in ("gather", "dynamic_slice")
    if is_lookup and not any(index.is_varying for index in node.inputs[1:]):
        return UnknownLookup(node, node.inputs[:1])
    raise UnsupportedOperationError(f"{node.name} with integers that are stored or read from x")
