"""The supported activation functions, for NumPy and JAX arrays, and their constants."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from .._core.array_api import get_namespace, get_special_functions
from .._core.types import AnyArray


class Activation(NamedTuple):
    """An activation phi = value_at_zero + psi.

    Attributes:
        function: phi.
        lipschitz: The Lipschitz constant L of phi.
        contraction_factor: The most by which psi multiplies E sup |sum_i s_i f_i|. It is L if psi
            is odd, 3L/2 for ReLU and leaky ReLU, and otherwise 2L.
        value_at_zero: phi(0).
        amplitude: The supremum of |psi|.
        is_homogeneous: Whether phi(ct) = c phi(t) for c > 0.
        is_increasing: Whether phi is non-decreasing.
    """

    function: Callable[[Any], Any]
    lipschitz: float
    contraction_factor: float
    value_at_zero: float = 0
    amplitude: float = math.inf
    is_homogeneous: bool = False
    is_increasing: bool = True

    def __call__(self, t: Any) -> Any:
        return self.function(t)

    @property
    def is_odd(self) -> bool:
        """Whether phi itself is odd."""
        return self.contraction_factor == self.lipschitz and not self.value_at_zero


def _apply_sigmoid(t: AnyArray) -> AnyArray:
    return get_special_functions(t).expit(t)


def _apply_tanh_gelu(t: AnyArray) -> AnyArray:
    return t * _apply_sigmoid(math.sqrt(8 / math.pi) * (t + 0.044715 * t * t * t))


def _apply_elu(t: AnyArray) -> AnyArray:
    xp = get_namespace(t)
    return xp.maximum(t, 0) + xp.expm1(xp.minimum(t, 0))


def _build_leaky_relu(slope: float) -> Activation:
    return RELU._replace(function=lambda t: get_namespace(t).maximum(t, slope * t))


IDENTITY = Activation(lambda t: t, 1, 1)
RELU = Activation(lambda t: get_namespace(t).maximum(t, 0), 1, 1.5, is_homogeneous=True)
# A compressed model's code stores an index into this table, so its order and length are part of
# the code format.
ACTIVATIONS = {
    "relu": RELU,
    "tanh": Activation(lambda t: get_namespace(t).tanh(t), 1, 1, amplitude=1),
    "sigmoid": Activation(_apply_sigmoid, 0.25, 0.25, value_at_zero=0.5, amplitude=0.5),
    "gelu": Activation(
        lambda t: t * get_special_functions(t).ndtr(t), 1.13, 2.26, is_increasing=False
    ),
    "gelu_tanh": Activation(_apply_tanh_gelu, 1.13, 2.26, is_increasing=False),
    "silu": Activation(lambda t: t * _apply_sigmoid(t), 1.1, 2.2, is_increasing=False),
    "elu": Activation(_apply_elu, 1, 2),
    "softplus": Activation(lambda t: get_namespace(t).logaddexp(t, 0), 1, 2, math.log(2)),
    **{f"leaky_relu({slope})": _build_leaky_relu(slope) for slope in (0.01, 0.1, 0.2, 0.3)},
}
