"""Sums and differences: biases and residual connections."""

from collections.abc import Sequence

from ..enclosure import Enclosure, add_enclosures
from ..nodes import Node, Values
from .base import AffineOperation, Operation
from .movement import broadcast_inputs


class Addition(AffineOperation):
    def propagate(self, inputs: Sequence[Enclosure], values: Values) -> Enclosure:
        (low, high), (other_low, other_high) = (term.value_range for term in inputs)
        if self.node.name == "sub":
            other_low, other_high = -other_high, -other_low
        terms = broadcast_inputs(self, inputs)
        return add_enclosures(terms, (low + other_low, high + other_high))


def match_addition(node: Node) -> Operation | None:
    return Addition(node, node.inputs) if node.name in ("add", "add_any", "sub") else None
