"""Sums at indices that do not depend on the weights, as in `segment_sum`."""

from collections.abc import Sequence

import jax.numpy as jnp

from ..enclosure import UNBOUNDED, Enclosure, add_enclosures
from ..nodes import Node, Values
from .base import AffineOperation, Operation


class ScatterSum(AffineOperation):
    """The updates' squared gain is the largest number of them that one entry receives."""

    def propagate(self, inputs: Sequence[Enclosure], values: Values) -> Enclosure:
        target, updates = (values[operand] for operand in self.operands)
        assert self.node.function is not None
        indices = values[self.node.inputs[1]]
        count = self.node.function(jnp.zeros_like(target), indices, jnp.ones_like(updates)).max()
        return add_enclosures([inputs[0], inputs[1].scale(jnp.sqrt(count), count)], UNBOUNDED)


def match_scatter_sum(node: Node) -> Operation | None:
    if node.name == "scatter-add" and not node.inputs[1].is_varying:
        return ScatterSum(node, node.inputs[::2])
    return None
