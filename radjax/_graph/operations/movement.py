"""Operations that move, drop or repeat the entries of one array."""

from collections.abc import Sequence

from ..enclosure import Enclosure
from ..nodes import Node, Values
from .base import AffineOperation, Operation

SUBARRAYS = {"transpose", "rev", "squeeze", "slice", "dynamic_slice", "split", "unstack"}
REPETITIONS = {"broadcast_in_dim", "tile", "reshape", "convert_element_type"}


class Movement(AffineOperation):
    """Each entry is used at most once, or each is used equally often."""

    def propagate(self, inputs: Sequence[Enclosure], values: Values) -> Enclosure:
        node, (source,), (enclosure,) = self.node, self.operands, inputs
        # A transpose or a submatrix has no larger spectral norm.
        if node.name in SUBARRAYS or changes_only_unit_axes(node):
            return enclosure
        return enclosure.broadcast(node.size / source.size)


def changes_only_unit_axes(node: Node) -> bool:
    """Whether `node` is its input, with axes of size one added or removed."""
    if node.name == "reshape":
        is_ordered = node.params["dimensions"] is None
    elif node.name == "broadcast_in_dim":
        axes = list(node.params["broadcast_dimensions"])
        is_ordered = axes == sorted(axes)
    else:
        is_ordered = node.name == "squeeze"
    sizes = [[size for size in array.shape if size != 1] for array in (node, *node.inputs[:1])]
    return is_ordered and sizes[0] == sizes[1]


def broadcast_inputs(operation: Operation, inputs: Sequence[Enclosure]) -> list[Enclosure]:
    """Enclose each operand of an elementwise `operation` in the shape of its result."""
    return [
        enclosure.broadcast(operation.node.size / max(operand.size, 1))
        for enclosure, operand in zip(inputs, operation.operands, strict=True)
    ]


def match_movement(node: Node) -> Operation | None:
    is_movement = node.name in REPETITIONS | SUBARRAYS
    if is_movement and not any(index.is_varying for index in node.inputs[1:]):
        return Movement(node, node.inputs[:1])
    return None
