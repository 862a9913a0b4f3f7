"""Concatenation, padding and masking: each entry of the result comes from one of the operands."""

from collections.abc import Sequence

import jax.numpy as jnp

from ..._core.numerics import compute_norm_of_bounds
from ..enclosure import Enclosure, add_enclosures, join_ranges
from ..nodes import Node, Values
from .base import AffineOperation, Operation

OPERAND_SLICES = {
    "concatenate": slice(None),
    "stack": slice(None),
    "pad": slice(None),
    "dynamic_update_slice": slice(2),
    "scatter": slice(None, None, 2),
    "select_n": slice(1, None),
}


class Merging(AffineOperation):
    """The operands fill disjoint entries, so their squared radii add."""

    def propagate(self, inputs: Sequence[Enclosure], values: Values) -> Enclosure:
        if self.node.name == "pad":
            inputs = [inputs[0], inputs[1].broadcast(self.node.size)]
        value_range = join_ranges(term.value_range for term in inputs)
        terms = [term for term, node in zip(inputs, self.operands, strict=True) if node.is_varying]
        total = add_enclosures(terms, value_range)
        if len(terms) == 1:
            return total
        return total._replace(
            radius=compute_norm_of_bounds(jnp.stack([term.radius for term in terms])),
            entry_radius=jnp.stack([term.entry_radius for term in terms]).max(),
        )


def match_merging(node: Node) -> Operation | None:
    # `array.at[index].apply(function)` is a scatter whose `update_jaxpr` is that function.
    if node.name not in OPERAND_SLICES or node.params.get("update_jaxpr") is not None:
        return None
    operands = node.inputs[OPERAND_SLICES[node.name]]
    if any(source.is_varying and source not in operands for source in node.inputs):
        return None
    return Merging(node, operands)
