"""Softmax and its logarithm, over any axes."""

import dataclasses
import math
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np

from ..enclosure import Enclosure
from ..nodes import Node, Values
from ..views import GroupSum, View, match_group_sum, skip_rearrangements
from .base import Operation


@dataclasses.dataclass(frozen=True, eq=False)
class Softmax(Operation):
    """The Jacobian diag(p) - p p^T has absolute row sums 2 p_j (1 - p_j) <= 1/2, and is symmetric.

    Two probability vectors are at most sqrt(2) apart.
    """

    group_size: int

    def propagate(self, inputs: Sequence[Enclosure], values: Values) -> Enclosure:
        result = inputs[0].scale(0.5, 0.5)
        radius = jnp.minimum(result.radius, math.sqrt(2 * self.node.size / self.group_size))
        return result._replace(radius=radius, value_range=(0.0, 1.0))


@dataclasses.dataclass(frozen=True, eq=False)
class LogSoftmax(Operation):
    """The Jacobian I - 1 p^T is a projection of norm sqrt(group_size) |p| <= sqrt(group_size)."""

    group_size: int

    def propagate(self, inputs: Sequence[Enclosure], values: Values) -> Enclosure:
        result = inputs[0].scale(math.sqrt(self.group_size), 2.0)
        return result._replace(value_range=(-math.inf, 0.0))


def match_softmax(node: Node) -> Operation | None:
    if node.name not in ("div", "sub"):
        return None
    names = [skip_rearrangements(source).name for source in node.inputs]
    is_logarithm = node.name == "sub" and names[1] == "log"
    if not is_logarithm and (node.name, names[0]) != ("div", "exp"):
        return None
    result = View.from_node(node)
    left, right = result.get_input(0), result.get_input(1)
    exponent, total = (left, right.get_input(0)) if is_logarithm else (left.get_input(0), right)
    group_sum = match_group_sum(total, exponent)
    if group_sum is None or group_sum.factor != 1:
        return None
    logits = _remove_shift(exponent, group_sum)
    terms = _remove_mask(group_sum.terms, logits)
    if terms.name != "exp" or not terms.get_input(0).is_same(exponent):
        return None
    return (LogSoftmax if is_logarithm else Softmax)(node, (logits.node,), group_sum.group_size)


def _remove_shift(exponent: View, group_sum: GroupSum) -> View:
    """A term that is constant in each group, such as the maximum, does not change a softmax."""
    if exponent.name == "sub":
        logits, indices = exponent.get_input(0), exponent.get_input(1).indices
        if logits.is_permutation and np.array_equal(indices, indices[group_sum.groups]):
            return logits
    return exponent


def _remove_mask(terms: View, logits: View) -> View:
    """A mask changes nothing if it zeroes the terms whose logits it sets to minus infinity."""
    for view, fill_value in ((terms, 0), (logits, -math.inf)):
        inputs = view.node.inputs
        if view.name != "select_n" or len(inputs) != 3 or inputs[1].scalar != fill_value:
            return terms
    return terms.get_input(2) if terms.get_input(0).is_same(logits.get_input(0)) else terms
