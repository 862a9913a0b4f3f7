"""The elementwise maximum and minimum: ReLU, clipping and maxout."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array, lax

from ..._core.numerics import compute_norm, guard_divisor
from ..enclosure import Enclosure, Magnitude, add_enclosures, multiply
from ..nodes import Node, Values, derive_node
from .base import Operation
from .movement import broadcast_inputs

DUAL_GRID = (1.0, 0.5, 0.25, 0.1)


class Extremum(Operation):
    """An entry's displacement is at most the sum of the operands' displacements."""

    @property
    def has_remainder_bound(self) -> bool:
        return True

    def propagate(self, inputs: Sequence[Enclosure], values: Values) -> Enclosure:
        select = min if self.node.name == "min" else max
        low, high = map(select, zip(*(term.value_range for term in inputs), strict=True))
        terms = broadcast_inputs(self, inputs)
        return add_enclosures(terms, (low, high))

    def bound_remainder(
        self, inputs: Sequence[Enclosure], values: Values, cotangent: Array
    ) -> Magnitude:
        # max(a, b) = b + relu(a - b), and `propagate` also bounds the displacement of a - b.
        gaps = values[self.operands[0]] - values[self.operands[1]]
        return bound_kink_remainder(gaps, self.propagate(inputs, values), cotangent)


def bound_kink_remainder(center: Array, enclosure: Enclosure, cotangent: Array) -> Magnitude:
    """Bound the remainder of ReLU, with any derivative in [0, 1] at zero.

    The remainder of entry j is at most (|x_j| - |center_j|)+ for a displacement x. By weak duality,
    for any m > 0, the sum weighted by c = |cotangent| over |x| <= d is at most
    m d^2 + sum_j (c_j^2 / 4m - c_j |center_j|)+. The grid has m = t |c| / 2d.
    """
    distances = jnp.abs(center).ravel()
    can_cross = distances < enclosure.entry_radius
    weights = jnp.where(can_cross, jnp.abs(cotangent).ravel(), 0)
    norm = compute_norm(weights)
    unit_weights = weights / guard_divisor(norm)
    unit_distances = jnp.where(can_cross, distances, 0) / guard_divisor(enclosure.radius)
    grid = jnp.array(DUAL_GRID, weights.dtype)
    terms = unit_weights * jnp.maximum(unit_weights / (2 * grid[:, None]) - unit_distances, 0)
    return multiply(norm * (grid / 2 + terms.sum(1)).min(), enclosure.radius)


def match_extremum(node: Node) -> Operation | None:
    if node.name == "clamp":
        low, operand, high = node.inputs
        raised = derive_node("max", lax.max, (operand, low), node.shape)
        return Extremum(derive_node("min", lax.min, (raised, high), node.shape), (raised, high))
    return Extremum(node, node.inputs) if node.name in ("max", "min") else None
