"""Elementwise functions with a global Lipschitz constant.

An activation is recognized by comparing the graph, primitive by primitive, with the graph of a
reference implementation. Any other expression is bounded one primitive at a time.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..enclosure import UNBOUNDED, Enclosure, Magnitude, Range, multiply
from ..nodes import Node, Values
from ..reader import trace_function
from .base import Operation
from .extremum import bound_kink_remainder

WILDCARD = 0.4375  # in a reference graph, this constant matches any number


class ActivationSpec(NamedTuple):
    """A function with upper bounds on its derivatives.

    Attributes:
        slope: its Lipschitz constant.
        curvature: the Lipschitz constant of its derivative, if that is finite.
        kink: the jump of its derivative at zero, if it is linear on both sides.
    """

    function: Callable[[Array], Array]
    slope: float
    curvature: float | None = None
    value_range: Range = UNBOUNDED
    kink: float | None = None

    @property
    def is_zero_at_zero(self) -> bool:
        with jax.ensure_compile_time_eval():
            return float(self.function(jnp.zeros((), jnp.float32))) == 0


def _build_leaky_specs(slope: float) -> list[ActivationSpec]:
    functions = [
        lambda x: jax.nn.leaky_relu(x, slope),
        lambda x: jnp.where(x > 0, x, slope * x),
        lambda x: jnp.where(x < 0, slope * x, x),
        lambda x: jnp.maximum(x, slope * x),
    ]
    return [ActivationSpec(f, max(1, abs(slope)), kink=abs(1 - slope)) for f in functions]


def _build_specs(parameter: float) -> list[ActivationSpec]:
    """List the known activations. `parameter` is the slope or the scale of those that have one."""
    gelu = (1.13, 0.8, (-0.171, math.inf))
    elu_curvature = 1.0 if parameter == 1 else None
    return [
        ActivationSpec(jnp.tanh, 1.0, 0.77, (-1.0, 1.0)),
        ActivationSpec(lax.logistic, 0.25, 0.0963, (0.0, 1.0)),
        ActivationSpec(lambda x: 1 / (1 + jnp.exp(-x)), 0.25, None, (0.0, 1.0)),
        ActivationSpec(lax.erf, 1.129, 0.968, (-1.0, 1.0)),
        ActivationSpec(lax.erfc, 1.129, 0.968, (0.0, 2.0)),
        ActivationSpec(jnp.arctan, 1.0, 0.65, (-1.571, 1.571)),
        ActivationSpec(jnp.sin, 1.0, 1.0, (-1.0, 1.0)),
        ActivationSpec(jnp.cos, 1.0, 1.0, (-1.0, 1.0)),
        ActivationSpec(jnp.abs, 1.0, None, (0.0, math.inf), kink=2.0),
        ActivationSpec(lambda x: jnp.where(x > 0, x, 0), 1.0, None, (0.0, math.inf), kink=1.0),
        ActivationSpec(jax.nn.gelu, *gelu),
        ActivationSpec(lambda x: jax.nn.gelu(x, approximate=False), *gelu),
        ActivationSpec(lambda x: 0.5 * x * (1 + lax.erf(x / math.sqrt(2))), *gelu),
        ActivationSpec(jax.nn.silu, 1.1, 0.5, (-0.279, math.inf)),
        ActivationSpec(jax.nn.mish, 1.09, 0.65, (-0.309, math.inf)),
        ActivationSpec(jax.nn.softplus, 1.0, 0.25, (0.0, math.inf)),
        ActivationSpec(jax.nn.soft_sign, 1.0, 2.0, (-1.0, 1.0)),
        ActivationSpec(jax.nn.hard_tanh, 1.0, None, (-1.0, 1.0)),
        ActivationSpec(jax.nn.hard_swish, 1.5, None, (-0.375, math.inf)),
        ActivationSpec(lambda x: jax.nn.elu(x, parameter), max(1, abs(parameter)), elu_curvature),
        *_build_leaky_specs(parameter),
    ]


@dataclasses.dataclass(frozen=True, eq=False)
class LipschitzActivation(Operation):
    spec: ActivationSpec

    @property
    def has_remainder_bound(self) -> bool:
        return self.spec.curvature is not None or self.spec.kink is not None

    def propagate(self, inputs: Sequence[Enclosure], values: Values) -> Enclosure:
        result = inputs[0].scale(self.spec.slope, self.spec.slope)
        return result._replace(value_range=self.spec.value_range)

    def bound_remainder(
        self, inputs: Sequence[Enclosure], values: Values, cotangent: Array
    ) -> Magnitude:
        if self.spec.kink is None:
            return bound_smooth_remainder(self.spec.curvature, inputs[0], cotangent)
        remainder = bound_kink_remainder(values[self.operands[0]], inputs[0], cotangent)
        return multiply(self.spec.kink, remainder)

    def apply(self, operands: Sequence[Array], constants: Values) -> Array:
        # Differentiating the primitives of softplus gives a wrong value at zero.
        return self.spec.function(operands[0])


def bound_smooth_remainder(
    curvature: Magnitude, enclosure: Enclosure, cotangent: Array
) -> Magnitude:
    """By Taylor's theorem, an entry's remainder is at most curvature * displacement^2 / 2."""
    weights = multiply(curvature, jnp.abs(cotangent) / 2)
    return jnp.minimum(
        multiply(multiply(weights.max(), enclosure.radius), enclosure.radius),
        multiply(multiply(weights.sum(), enclosure.entry_radius), enclosure.entry_radius),
    )


@functools.cache
def _trace_references() -> list[Node]:
    argument = jax.ShapeDtypeStruct((2,), jnp.float32)
    return [
        trace_function(lambda x, _, spec=spec: spec.function(x), argument, None).output
        for spec in _build_specs(WILDCARD)
    ]


class _Bindings(NamedTuple):
    operand: Node | None = None
    parameter: float | None = None


def _unify(reference: Node, node: Node, bindings: _Bindings | None) -> _Bindings | None:
    """Extend `bindings` so that `reference` is the same expression as `node`, if possible."""
    if bindings is None:
        return None
    if reference.name == "weight":
        return bindings._replace(operand=node) if bindings.operand in (None, node) else None
    if reference.scalar is not None:
        if node.scalar is None or not math.isfinite(node.scalar):
            return None
        if reference.scalar == WILDCARD and bindings.parameter in (None, node.scalar):
            return bindings._replace(parameter=node.scalar)
        is_equal = math.isclose(reference.scalar, node.scalar, rel_tol=2e-7)
        return bindings if is_equal and reference.scalar != WILDCARD else None
    signatures = [(n.name, len(n.inputs), n.params.get("y")) for n in (reference, node)]
    if signatures[0] != signatures[1] or (node.dtype != bool and node.dtype.itemsize < 4):
        return None
    is_commutative = node.name in ("add", "mul", "max")
    for inputs in (node.inputs, node.inputs[::-1])[: 1 + is_commutative]:
        result = bindings
        for pair in zip(reference.inputs, inputs, strict=True):
            result = _unify(*pair, result)
        if result is not None:
            return result
    return None


def match_activation(node: Node) -> Operation | None:
    for index, reference in enumerate(_trace_references()):
        operand, parameter = _unify(reference, node, _Bindings()) or _Bindings()
        if operand is not None and operand.shape == node.shape:
            return LipschitzActivation(node, (operand,), _build_specs(parameter or 0.0)[index])
    return None
