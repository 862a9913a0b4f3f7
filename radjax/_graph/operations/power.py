"""Powers, exponentials and logarithms, whose Lipschitz constants depend on the interval."""

import dataclasses
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..enclosure import UNBOUNDED, Enclosure, Magnitude, Range
from ..nodes import Node, Values
from .activation import bound_smooth_remainder
from .base import Operation

type Function = Callable[[Array], Array]

NON_NEGATIVE: Range = (0.0, math.inf)
# Each function, with its range and the closed interval on which it has no bounded derivative.
FUNCTIONS: dict[str, tuple[Function, Range, Range | None]] = {
    "exp": (jnp.exp, NON_NEGATIVE, None),
    "expm1": (jnp.expm1, (-1.0, math.inf), None),
    "square": (jnp.square, NON_NEGATIVE, None),
    "log": (jnp.log, UNBOUNDED, (-math.inf, 0.0)),
    "log1p": (jnp.log1p, UNBOUNDED, (-math.inf, -1.0)),
    "sqrt": (jnp.sqrt, NON_NEGATIVE, (-math.inf, 0.0)),
    "rsqrt": (lax.rsqrt, NON_NEGATIVE, (-math.inf, 0.0)),
}
INTERVAL_ALLOWANCE = 1 + 2**-10  # near a singularity, the rounding of a radius is amplified


@dataclasses.dataclass(frozen=True, eq=False)
class Power(Operation):
    """On an interval that avoids `singularity`, each derivative is largest at an endpoint."""

    function: Function
    value_range: Range
    singularity: Range | None

    @property
    def has_remainder_bound(self) -> bool:
        return True

    def propagate(self, inputs: Sequence[Enclosure], values: Values) -> Enclosure:
        slope = self._bound_derivative(_differentiate(self.function), inputs[0], values).max()
        return inputs[0].scale(slope, slope)._replace(value_range=self.value_range)

    def bound_remainder(
        self, inputs: Sequence[Enclosure], values: Values, cotangent: Array
    ) -> Magnitude:
        derivative = _differentiate(_differentiate(self.function))
        curvature = self._bound_derivative(derivative, inputs[0], values)
        return bound_smooth_remainder(curvature, inputs[0], cotangent)

    def _bound_derivative(self, derivative: Function, operand: Enclosure, values: Values) -> Array:
        center, radius = values[self.operands[0]], operand.entry_radius * INTERVAL_ALLOWANCE
        limits = jnp.clip(jnp.stack([center - radius, center + radius]), *operand.value_range)
        is_singular = jnp.zeros(center.shape, bool)
        if self.singularity is not None:
            is_singular = (limits[0] <= self.singularity[1]) & (limits[1] >= self.singularity[0])
        bounds = jnp.abs(derivative(jnp.where(is_singular, 1, limits))).max(0)
        return jnp.where(is_singular, jnp.inf, bounds)


def _differentiate(function: Function) -> Function:
    return jax.grad(lambda array: function(array).sum())


def match_power(node: Node) -> Operation | None:
    name = "square" if node.name == "mul" and len(set(node.inputs)) == 1 else node.name
    if name in FUNCTIONS:
        return Power(node, node.inputs[:1], *FUNCTIONS[name])
    if name not in ("integer_pow", "pow") or node.inputs[0].shape != node.shape:
        return None
    exponent = node.inputs[1].scalar if name == "pow" else node.params["y"]
    if exponent is None or not math.isfinite(exponent):
        return None
    if exponent != int(exponent):
        return Power(node, node.inputs[:1], lambda x: x**exponent, NON_NEGATIVE, (-math.inf, 0.0))
    degree = int(exponent)
    value_range = UNBOUNDED if degree % 2 else NON_NEGATIVE
    singularity = (0.0, 0.0) if degree < 0 else None
    return Power(node, node.inputs[:1], lambda x: x**degree, value_range, singularity)
