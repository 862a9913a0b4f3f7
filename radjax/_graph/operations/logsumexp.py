"""The logarithm of a sum of exponentials, computed with a shift, over any axes."""

from collections.abc import Sequence

import numpy as np

from ..enclosure import Enclosure
from ..nodes import Node, Values
from ..views import View, enumerate_slices, skip_rearrangements
from .base import Operation


class LogSumExp(Operation):
    """Each group's gradient is a probability vector, whose l1 and l2 norms are at most one."""

    def propagate(self, inputs: Sequence[Enclosure], values: Values) -> Enclosure:
        return inputs[0].scale(1.0, 1.0)


def match_logsumexp(node: Node) -> Operation | None:
    """Match `log(sum(exp(logits - shift))) + shift`, for any shift that is constant in groups."""
    if node.name != "add":
        return None
    names = [skip_rearrangements(source).name for source in node.inputs]
    if "log" not in names:
        return None
    result, position = View.from_node(node), names.index("log")
    total, offset = result.get_input(position).get_input(0), result.get_input(1 - position)
    if total.name == "abs":
        total = total.get_input(0)
    if total.name != "reduce_sum" or not total.is_permutation:
        return None
    (operand,) = total.node.inputs
    terms = View.from_node(operand)
    if operand.size == 0 or terms.name != "exp" or (exponent := terms.get_input(0)).name != "sub":
        return None
    logits, shift = exponent.get_input(0), exponent.get_input(1)
    labels = enumerate_slices(operand.shape, total.node.params["axes"]).ravel()
    expected_shift = View(offset.node, offset.indices[np.argsort(total.indices)][labels])
    if logits.is_permutation and shift.is_same(expected_shift):
        return LogSumExp(node, (logits.node,))
    return None
