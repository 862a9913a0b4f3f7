"""A lookup at indices that do not depend on the weights."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..enclosure import Enclosure
from ..nodes import Node, Values
from .base import AffineOperation, Operation


class Embedding(AffineOperation):
    """The squared gain is the largest number of times that one entry of the table is read."""

    def propagate(self, inputs: Sequence[Enclosure], values: Values) -> Enclosure:
        return inputs[0].scale(jnp.sqrt(self._count_reads(values[self.node.inputs[1]]).max()), 1.0)

    def _count_reads(self, indices: Array) -> Array:
        """Count on a table in which each axis that is read whole has size one."""
        params, shape = self.node.params, list(self.operands[0].shape)
        numbers, slice_sizes = params["dimension_numbers"], list(params["slice_sizes"])
        for axis, size in enumerate(shape):
            if slice_sizes[axis] == size:
                shape[axis] = slice_sizes[axis] = 1

        def sum_entries(table: Array) -> Array:
            return lax.gather(table, indices, numbers, tuple(slice_sizes), mode="clip").sum()

        return jax.grad(sum_entries)(jnp.zeros(shape, self.node.dtype))


def match_embedding(node: Node) -> Operation | None:
    if node.name == "gather" and not node.inputs[1].is_varying:
        return Embedding(node, node.inputs[:1])
    return None
