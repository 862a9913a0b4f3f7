"""A lower estimate of the complexity of the ball that contains a model's weights.

It comes from gradient ascent, so it must never enter a risk bound.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from .._core.module import Module
from .._core.numerics import compute_norm, guard_divisor, rescale_to_norm
from .._dependence.units import Units
from .._ops.random import multipliers
from .._solvers.ascent import Ascent, continue_ascent, run_ascent
from .._solvers.constraints import LayerBalls, Params
from .._solvers.parameterizations.model import (
    ModelParameterization,
    count_costs,
    generate_noise_like,
)
from .._solvers.starts import Starts, create_model_starts
from .._solvers.stopping import LARGE_MODEL_CONFIG

COLD_START_RESTART_COUNT = 4
MIN_COLD_START_STEP_COUNT = 28
COLD_START_STEP_FACTOR = 4  # relative to the step count of a warm start


class WarmStartState(NamedTuple):
    """The final point of each draw's ascent. The field names are keys in users' checkpoints.

    Attributes:
        shares: each array of weights, divided by the radius of its ball.
        sides: the sign of the objective that each draw maximized.
    """

    shares: list[Array]
    sides: Array


class ComplexityLowerEstimator(Module):
    key: Array
    draw_count: int = eqx.field(static=True)
    step_count: int = eqx.field(static=True)

    def __call__(
        self,
        weights: Params,
        predict: Callable[[Params, Array], Array],
        x: Array,
        units: Units,
        state: WarmStartState | None,
    ) -> tuple[dict[str, Array], WarmStartState]:
        """Estimate (2/n) E sup |sum of s_ik f_k(x_i)|, with one sign per unit i and output k.

        Each array of weights ranges over the Euclidean ball of its current norm. The signs are the
        same on every call, so the previous maximizers are good starting points, and differences
        between calls have no sampling noise.
        """
        arrays, structure = jax.tree.flatten(weights)
        norms = jnp.stack(list(map(compute_norm, arrays)))
        is_finite = jnp.isfinite(sum(array.sum() for array in arrays) + norms.sum())
        radii = list(jnp.where(is_finite, norms, 0))
        arrays = [jnp.where(is_finite, array, 0) for array in arrays]

        def predict_row(arrays: list[Array], row: Array) -> Array:
            return predict(structure.unflatten(arrays), row)

        draw_count = self.draw_count
        (output_count,) = jax.eval_shape(predict_row, arrays, x[0]).shape
        signs = multipliers(self.key, draw_count, units.count * output_count)
        signs = signs.reshape(draw_count, -1, output_count).astype(norms.dtype)
        if units.weights is not None:
            row_weights = units.count * units.weights[:, None]
            signs = signs[:, units.group_indices] * row_weights.astype(signs.dtype)
        costs = count_costs(predict_row, arrays, x)
        model = ModelParameterization(x, predict_row, arrays, LayerBalls(radii), costs)
        if state is None:
            starts = create_model_starts(model, signs, COLD_START_RESTART_COUNT, True, self.key)
            solver = Ascent(
                steps=max(MIN_COLD_START_STEP_COUNT, COLD_START_STEP_FACTOR * self.step_count)
            )
            values, params, sides, *_ = run_ascent(
                model,
                signs,
                starts,
                solver,
                draw_count=draw_count,
                row_count=len(x),
                config=LARGE_MODEL_CONFIG,
            )
        else:
            starts = _create_warm_starts(
                state, radii, generate_noise_like(self.key, arrays, draw_count)
            )
            values, params = continue_ascent(model, signs, starts, self.step_count)
            sides = state.sides

        # Zero is a lower bound on an absolute value, so it replaces the result of a failed ascent.
        is_valid = is_finite & jnp.isfinite(values)
        values = jnp.where(is_valid, abs(values), 0) * (2 / units.count)
        mean = values.mean()
        standard_error = compute_norm(values - mean) / math.sqrt(draw_count * (draw_count - 1))
        metrics = {"complexity_from_below": mean, "complexity_from_below_stderr": standard_error}
        normalized = [
            array / guard_divisor(radius) for array, radius in zip(params, radii, strict=True)
        ]
        return metrics, WarmStartState(normalized, sides.astype(signs.dtype))


def _create_warm_starts(state: WarmStartState, radii: list[Array], noise: list[Array]) -> Starts:
    """Rescale the state to `radii`. An array that is zero or has diverged restarts from `noise`."""

    def rescale_array(normalized: Array, noise: Array, radius: Array) -> Array:
        random_start = rescale_to_norm(noise, compute_norm(noise), radius)
        return jnp.where(abs(normalized).sum() > 0, normalized * radius, random_start)

    actual, expected = (list(map(jnp.shape, arrays)) for arrays in (state.shares, noise))
    if actual != expected:
        raise ValueError(
            f"`state` has arrays of shapes {actual}, but this model and `draws` need {expected}"
        )
    params = [
        jax.vmap(rescale_array, (0, 0, None))(*arguments)[:, None]
        for arguments in zip(state.shares, noise, radii, strict=True)
    ]
    return Starts(params, state.sides[:, None])
