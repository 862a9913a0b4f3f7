"""The layer sizes, radii and activation of a class of networks."""

import math
from typing import NamedTuple

import jax
from jax import Array

from ..._core import checks
from ..._core.array_api import get_namespace
from ...bounds import _activations
from ...bounds._activations import Activation

# The activations that a class may have: each is ReLU, or is bounded, increasing and odd about its
# value at zero. The solvers need ReLU's derivative at 0 to be 0; `jnp.maximum` gives 1/2.
ACTIVATIONS = {
    "tanh": _activations.ACTIVATIONS["tanh"],
    "relu": _activations.RELU._replace(function=lambda t: get_namespace(t).where(t > 0, t, 0)),
    "sigmoid": _activations.ACTIVATIONS["sigmoid"],
}


def get_activation_name(activation: object) -> str:
    """Return a supported activation's name, from the name or from the function in `jax.nn`."""
    if not callable(activation):
        return checks.validate_choice("activation", activation, ACTIVATIONS)
    for name in ACTIVATIONS:
        if activation is getattr(jax.nn, name):
            return name
    raise ValueError(
        f"activation must be one of {', '.join(map(repr, ACTIVATIONS))}, whose bounds are known, "
        f"not {activation!r}; for any other, use Parametric"
    )


class Architecture(NamedTuple):
    """Layer j maps sizes[j] values to sizes[j + 1], with weights in a ball of radius radii[j].

    A layer's biases lie in a ball of radius `bias`: elementwise under the "l1" norm, which
    constrains each unit separately, and in Euclidean norm under "frobenius" and "spectral".
    """

    sizes: tuple[int, ...]
    radii: tuple[Array, ...]
    norm: str
    activation: Activation
    bias: Array

    @property
    def p(self) -> int:
        """Each unit's weights lie in the lp ball of its layer's radius."""
        return 1 if self.norm == "l1" else 2

    def bound_unit_l1_norm(self, layer: int) -> Array:
        """Return the largest l1 norm of one unit's weights."""
        return self.radii[layer] * (1 if self.norm == "l1" else math.sqrt(self.sizes[layer]))

    def bound_frobenius_norm(self, layer: int) -> Array:
        """Return a layer's largest Frobenius norm, under the "frobenius" or "spectral" norm."""
        rank = min(self.sizes[layer : layer + 2]) if self.norm == "spectral" else 1
        return self.radii[layer] * math.sqrt(rank)
