"""The rule that dense layers, convolutions and elementwise products share."""

import abc
import functools
import math
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array

from ..._core.numerics import compute_norm
from ..enclosure import Enclosure, Magnitude, find_minimum, multiply
from ..nodes import Node, Values, derive_node
from .base import Operation

# For an array that depends on the row, the spectral norm is within m^(1/16) for a smaller side m.
ROW_SQUARING_COUNT = 2


class Bilinear(Operation):
    """A map B(a, b) that is linear in each operand, so that each is an operator on the other.

    With displacements x and y from the centers, B(a + x, b + y) - B(a, b) is
    B(a, y) + B(x, b) + B(x, y). Between two points of the set, the difference is B(a', b' - b'') +
    B(a' - a'', b''), so each operand's Lipschitz constants gain the other's largest operator norm.
    """

    @abc.abstractmethod
    def bound_operator_norm(self, side: int, array: Array) -> Array:
        """Bound the operator norm of `array` as operand number `side`."""

    @abc.abstractmethod
    def bound_operator_radius(self, side: int, enclosure: Enclosure) -> Magnitude:
        """Bound the operator norm of the displacement of operand number `side`."""

    def get_max_operator_norm(self, side: int, enclosure: Enclosure) -> float:
        """Return a bound on the operand's operator norm that follows from its range."""
        return math.inf

    @functools.cached_property
    def _norms(self) -> dict[int, tuple[Node, Node]]:
        """The operator and Euclidean norms of each operand whose other operand varies."""
        norms = {}
        for side, operand in enumerate(self.operands):
            if self.operands[1 - side].is_varying:
                # A matrix product may have an integer or 16-bit operand.
                inputs = (_convert_node(operand, self.node.dtype),)
                norms[side] = (
                    derive_node("norm", functools.partial(self.bound_operator_norm, side), inputs),
                    derive_node("norm", compute_norm, inputs),
                )
        return norms

    @property
    def statistics(self) -> tuple[Node, ...]:
        return sum(self._norms.values(), ())

    @property
    def is_affine(self) -> bool:
        return len(self._norms) == 1

    @property
    def has_remainder_bound(self) -> bool:
        return True

    def propagate(self, inputs: Sequence[Enclosure], values: Values) -> Enclosure:
        operator_radii = [self.bound_operator_radius(*pair) for pair in enumerate(inputs)]
        radius, lipschitz = self._bound_cross_term(inputs), 0.0
        for side, (operator_norm, euclidean_norm) in self._norms.items():
            other = inputs[1 - side]
            radius += find_minimum(
                multiply(values[operator_norm], other.radius),
                multiply(values[euclidean_norm], operator_radii[1 - side]),
            )
            gain = values[operator_norm] + operator_radii[side]
            if (max_gain := self.get_max_operator_norm(side, inputs[side])) < math.inf:
                gain = find_minimum(gain, max_gain)
            lipschitz += multiply(gain, other.lipschitz)
        return Enclosure(radius, radius, lipschitz)

    def bound_remainder(
        self, inputs: Sequence[Enclosure], values: Values, cotangent: Array
    ) -> Magnitude:
        return multiply(compute_norm(cotangent), self._bound_cross_term(inputs))

    def _bound_cross_term(self, inputs: Sequence[Enclosure]) -> Magnitude:
        left, right = inputs
        return find_minimum(
            multiply(self.bound_operator_radius(0, left), right.radius),
            multiply(self.bound_operator_radius(1, right), left.radius),
        )


def _convert_node(node: Node, dtype: np.dtype) -> Node:
    if node.dtype == dtype:
        return node
    convert = functools.partial(jnp.asarray, dtype=dtype)
    return derive_node("convert_element_type", convert, (node,), node.shape, dtype=dtype)
