"""The search over a monotone function of one linear class in high dimension, by smoothing.

Restarts end at similar values there, so one start follows a fixed schedule. Its slopes are secants
whose width falls, so they are nonzero even where a bounded loss has a zero gradient.
"""

from typing import TypeGuard

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._core.checks import is_tracing
from .._core.numerics import guard_divisor
from .._core.types import Numeric
from .._ops.program import jit
from .ascent import Ascent
from .constraints import Params
from .parameterizations.affine import AffineParameterization
from .parameterizations.base import TERM_ROUNDING, InitConfig, Outputs, Parameterization
from .parameterizations.pointwise import PointwiseParameterization, RowMap

STEP_COUNT = 80
MAX_RELATIVE_BIAS = 0.25  # of the mean range of the inputs; a larger one saturates the function
MIN_NOISE_FRACTION = 0.1
GRID_SIZE = 32  # even, so that a jump at zero lies inside one segment
MAX_SEGMENT_FRACTION = 0.9  # of a row's total variation; above it, the function acts as a threshold
MIN_FEATURE_COUNT = 128
MIN_COST = 2**19  # rows times features; below it, many restarts are cheap


class SmoothedParameterization(PointwiseParameterization):
    """The surrogate has the slope of a secant, of half-width `temperature` times the mean input."""

    def create_start(self, weights: Array, noise: Params, init_config: InitConfig) -> Params:
        """Start with no intercept, and with some noise in case the fitted slope is zero."""
        config = InitConfig(
            jnp.maximum(init_config.noise_fraction, MIN_NOISE_FRACTION), init_config.scale
        )
        ((slope, intercept),) = super().create_start(weights, noise, config)
        return ((slope, jnp.zeros_like(intercept)),)

    def compute_outputs(self, params: Params, temperature: Numeric) -> Outputs:
        inputs = self.parts[0].compute_outputs(params[0], temperature).values
        width = temperature * jnp.abs(inputs).mean()
        differences = self.function(inputs + width) - self.function(inputs - width)
        # The secant may leave the function's domain.
        slopes = jnp.where(jnp.isfinite(differences), differences, 0) / guard_divisor(2 * width)
        return Outputs(self.function(inputs), inputs * lax.stop_gradient(slopes))


def supports_smoothing(
    parameterization: Parameterization, solver: Ascent
) -> TypeGuard[PointwiseParameterization]:
    """Whether a materialized `parameterization` is a monotone function of a large l2 ball."""
    if is_tracing() or type(parameterization) is not PointwiseParameterization:
        return False
    operand, *others = parameterization.parts
    return (
        solver.optimizer is None
        and solver.restarts is None
        and not (others or parameterization.function.is_affine)
        and type(operand) is AffineParameterization
        and operand.p == 2
        and operand.cost_per_row >= max(MIN_FEATURE_COUNT, MIN_COST / operand.row_count)
        and bool(_is_monotone_and_unsaturated(parameterization.function, operand))
    )


@jit
def _is_monotone_and_unsaturated(function: RowMap, operand: AffineParameterization) -> Array:
    """Test `function` on GRID_SIZE inputs for each row, and the bias against MAX_RELATIVE_BIAS.

    If a test fails, one start can end far below the best of several.
    """
    limits = operand.compute_intervals().high
    values = jax.vmap(function)(jnp.linspace(-limits, limits, GRID_SIZE))
    differences = jnp.diff(values, axis=0)
    tolerance = TERM_ROUNDING * jnp.abs(values).max(0)
    is_monotone = (differences >= -tolerance).all(0) | (differences <= tolerance).all(0)
    is_steep = jnp.abs(differences).max(0) > MAX_SEGMENT_FRACTION * jnp.abs(values[-1] - values[0])
    has_small_bias = operand.bias <= MAX_RELATIVE_BIAS * limits.mean()
    return is_monotone.all() & (is_steep.mean() < 0.5) & has_small_bias
