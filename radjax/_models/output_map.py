"""The monotone map from a network's scores to a module's outputs, and its rounding ties."""

import math
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from .._core.module import Module
from .activations import ACTIVATIONS

# XLA's and PyTorch's float32 tanh and sigmoid are accurate to a few ULPs.
APPROXIMATION_ULPS = 8
FLOAT32_EPS = 2.0**-23
FLOAT64_EPS = 2.0**-52


class Precision(NamedTuple):
    """The limits of the floating-point formats in which a module computes its outputs.

    Attributes:
        score_eps: the largest machine epsilon from the last matrix product to the outputs.
        max_score: the smallest overflow threshold over the same operations.
        output_eps: the largest machine epsilon from the last nonlinear function to the outputs.
    """

    score_eps: float = FLOAT64_EPS
    max_score: float = math.inf
    output_eps: float = FLOAT64_EPS

    def record_operation(self, finfo: Any, is_product: bool, is_nonlinear: bool) -> Precision:
        """Return the limits after an operation whose result has this JAX or PyTorch `finfo`."""
        score_eps, max_score, output_eps = Precision() if is_product else self
        eps = float(finfo.eps)
        return Precision(
            max(score_eps, eps),
            min(max_score, float(finfo.max)),
            eps if is_nonlinear else max(output_eps, eps),
        )


class OutputMap(Module):
    """What a module applies after its last affine layer, and `DenseNetwork` omits.

    In exact arithmetic it changes no prediction. In floating point, distinct scores can round to
    equal outputs.

    Attributes:
        reference_weights: the first output's column of the last layer, or None for a single output.
            `DenseNetwork` may hold only differences of scores, but rounding depends on their
            absolute size.
        reference_bias: the bias of that column.
        activation: the final "tanh" or "sigmoid", if any.
        softmax_input: (slope, offset), if a final softmax or log-softmax is applied to
            `slope * value + offset`.
        precision: the limits of the formats in which the module computes.
    """

    reference_weights: Any = None
    reference_bias: Any = None
    activation: str | None = eqx.field(static=True, default=None)
    softmax_input: tuple[float, float] | None = eqx.field(static=True, default=None)
    precision: Precision = eqx.field(static=True, default=Precision())

    @property
    def threshold(self) -> float:
        """The value of a single output that separates two classes.

        It is 0 for several outputs, since subtracting 0.5 would round tiny sigmoids to a tie.
        """
        is_sigmoid = self.activation == "sigmoid"
        return 0.5 if is_sigmoid and self.reference_weights is None else 0.0

    def find_ties(self, score: Array, margin: Array, class_count: int) -> Array:
        """Return where the outputs for `score` and `score - margin` may not be strictly ordered.

        `margin` must be positive. Two reals that round to one float differ by at most eps times the
        larger magnitude. That test is applied to the scores and after each stage of the map. Every
        stage is monotone, so only the second-largest score needs it. A softmax subtracts the
        maximum, and its logarithm then subtracts at most ln(class_count), so its resolution is
        absolute. The map's functions are assumed to be accurate to `APPROXIMATION_ULPS`.
        """
        score_eps, max_score, eps = self.precision
        approximation_error = APPROXIMATION_ULPS * min(eps, FLOAT32_EPS)
        magnitude = jnp.maximum(abs(score), abs(score - margin))
        max_score = min(max_score, float(jnp.finfo(score.dtype).max))
        is_tied = (magnitude > max_score) | (margin <= score_eps * magnitude)
        if self.activation is not None:
            upper, lower = map(ACTIVATIONS[self.activation], (score, score - margin))
            margin = upper - lower
            magnitude = jnp.maximum(abs(upper), abs(lower))
            is_tied |= margin <= eps * magnitude + approximation_error
        if self.softmax_input is not None:
            slope, offset = self.softmax_input
            input_error = score_eps * (slope * magnitude + abs(offset))
            resolution = input_error + eps * (1 + math.log(class_count)) + approximation_error
            is_tied |= slope * margin <= resolution
        return is_tied
