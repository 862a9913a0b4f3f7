"""The interface of a rule."""

import abc
import dataclasses
from collections.abc import Sequence

from jax import Array

from ..enclosure import Enclosure, Magnitude
from ..nodes import Node, Values, evaluate_nodes


@dataclasses.dataclass(frozen=True, eq=False)
class Operation(abc.ABC):
    """The rule for `node`, which depends on the weights only through `operands`.

    One operation may span several primitives, as a softmax does. In every method, `values` has the
    center of each node.
    """

    node: Node
    operands: tuple[Node, ...]

    @property
    def statistics(self) -> tuple[Node, ...]:
        """Further nodes that the rule reads. Those that ignore the row are evaluated only once."""
        return ()

    @property
    def is_affine(self) -> bool:
        """Whether the result is affine in the varying operands."""
        return False

    @property
    def has_remainder_bound(self) -> bool:
        return self.is_affine

    @abc.abstractmethod
    def propagate(self, inputs: Sequence[Enclosure], values: Values) -> Enclosure:
        """Enclose the result, given an enclosure of each operand."""

    def bound_remainder(
        self, inputs: Sequence[Enclosure], values: Values, cotangent: Array
    ) -> Magnitude:
        """Bound |<cotangent, result - its first-order expansion at the operands' centers>|.

        The expansion uses the derivative that JAX computes for `apply`.
        """
        raise NotImplementedError

    def apply(self, operands: Sequence[Array], constants: Values) -> Array:
        """Compute the result. `constants` has the nodes that do not depend on the weights."""
        known = constants | dict(zip(self.operands, operands, strict=True))
        return evaluate_nodes([self.node], known)[self.node]


class AffineOperation(Operation):
    @property
    def is_affine(self) -> bool:
        return True
