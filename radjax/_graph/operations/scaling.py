"""Multiplication by a number that is known at trace time."""

import dataclasses
import math
from collections.abc import Sequence

from ..enclosure import Enclosure, multiply_ranges
from ..nodes import Node, Values
from .base import AffineOperation, Operation


@dataclasses.dataclass(frozen=True, eq=False)
class Scaling(AffineOperation):
    factor: float

    def propagate(self, inputs: Sequence[Enclosure], values: Values) -> Enclosure:
        value_range = multiply_ranges(inputs[0].value_range, (self.factor, self.factor))
        gain = abs(self.factor)
        return inputs[0].scale(gain, gain)._replace(value_range=value_range)


def match_scaling(node: Node) -> Operation | None:
    if node.name == "neg":
        return Scaling(node, node.inputs, -1.0)
    if node.name not in ("mul", "div"):
        return None
    operand, constant = node.inputs
    if node.name == "mul" and constant.scalar is None:
        operand, constant = constant, operand
    if not constant.scalar or not math.isfinite(constant.scalar) or operand.shape != node.shape:
        return None
    return Scaling(node, (operand,), constant.scalar ** (1 if node.name == "mul" else -1))
