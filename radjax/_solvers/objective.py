"""The function that every gradient ascent maximizes."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._core.checks import is_tracing
from .._core.numerics import round_to_dtype
from .._core.types import AnyArray, DynamicInt, PyTree
from .._ops.control_flow import fold_range
from .._ops.tiling import Tiles
from .constraints import Constraint, Params
from .parameterizations.base import Outputs, Parameterization, RowIntervals, RowwiseParameterization

INITIAL_TEMPERATURE = 0.2
TEMPERATURE_DECAY = 0.975
MIN_TEMPERATURE = 0.003
SCHEDULED_TEMPERATURES = 1.5, 0.02  # the first and the last
SCALE_FACTORS = (1, 2**6, 2**12, 2**18)


class CorrelationObjective(NamedTuple):
    """sum_i multiplier_i * f(x_i), as a function of the parameters of the member f."""

    parameterization: Parameterization
    max_tile_rows: int  # limits the activations of a `RowwiseParameterization`
    intervals: RowIntervals | None = None  # required where outputs may have ambiguous signs
    centered_steps: int = 0  # the first steps' surrogate has the multipliers minus their mean
    in_bfloat16: bool = False
    schedule_length: Any = None  # if set, the temperature falls between SCHEDULED_TEMPERATURES

    @property
    def constraint(self) -> Constraint:
        return self.parameterization.constraint

    def round_to_bfloat16(self) -> CorrelationObjective:
        """Return the objective for steps with bfloat16 products. Parameters keep their dtype."""
        return self._replace(
            parameterization=self.parameterization.round_to_bfloat16(), in_bfloat16=True
        )

    def compute_value(self, params: Params, multipliers: Array) -> Array:
        def evaluate_tile(tile: Parameterization, multipliers: Array) -> Array:
            return self._compute_correlation(tile.compute_outputs(params, 0.0), multipliers)

        return self._sum_over_tiles(evaluate_tile, multipliers)

    def compute_value_and_grad(
        self, params: Params, multipliers: Array, step: Array
    ) -> tuple[Array, Array, Params]:
        """Return the value, its differentiable surrogate, and the surrogate's gradient."""
        temperature = self._compute_temperature(step)
        is_rounded = self.in_bfloat16 and isinstance(self.parameterization, RowwiseParameterization)
        point = params
        if is_rounded:
            point = jax.tree.map(lambda leaf: round_to_dtype(leaf, jnp.bfloat16), params)

        @functools.partial(jax.value_and_grad, has_aux=True)
        def differentiate_tile(
            point: Params, tile: Parameterization, pair: tuple[Array, Array]
        ) -> tuple[Array, Array]:
            multipliers, surrogate_multipliers = pair
            outputs = tile.compute_outputs(point, temperature)
            surrogate_value = (surrogate_multipliers * outputs.differentiable_values).sum()
            return surrogate_value, self._compute_correlation(outputs, multipliers)

        surrogate_multipliers = multipliers
        if self.centered_steps:
            is_row = multipliers != 0
            means = multipliers.sum(0) / jnp.maximum(is_row.sum(0), 1)
            surrogate_multipliers -= jnp.where(is_row & (step < self.centered_steps), means, 0)
        (surrogate_value, value), gradient = self._sum_over_tiles(
            functools.partial(differentiate_tile, point), (multipliers, surrogate_multipliers)
        )
        if not is_rounded:
            return value, surrogate_value, gradient

        # Rounding the weights adds noise as large as the stopping tolerances. The gradient at the
        # rounded point removes it to first order.
        def compute_correction(leaf_gradient: Array, leaf: Array, rounded_leaf: Array) -> Array:
            return (leaf_gradient * (leaf - rounded_leaf)).sum()

        corrections = jax.tree.map(compute_correction, gradient, params, point)
        value += jnp.nan_to_num(sum(jax.tree.leaves(corrections)), posinf=0, neginf=0)
        return value, surrogate_value if self.centered_steps else value, gradient

    def compute_scaling_gains(self, params: Params, multipliers: Array) -> Array:
        """Compute the gain in value from each of SCALE_FACTORS on the weights to the next.

        This detects unbounded growth that is too slow for the steps to follow.
        """

        def evaluate_scaled(factor: Array) -> Array:
            scaled = jax.tree.map(lambda leaf: (factor * leaf).astype(leaf.dtype), params)
            return self.compute_value(self.constraint.project(scaled), multipliers)

        return jnp.diff(lax.map(evaluate_scaled, jnp.asarray(SCALE_FACTORS, jnp.float32)))

    def _compute_temperature(self, step: Array) -> Array:
        if self.schedule_length is None:
            decay = TEMPERATURE_DECAY ** step.astype(jnp.float32)
            return jnp.maximum(INITIAL_TEMPERATURE * decay, MIN_TEMPERATURE)
        first, last = SCHEDULED_TEMPERATURES
        return first * (last / first) ** (step / self.schedule_length).astype(jnp.float32)

    def _compute_correlation(self, outputs: Outputs, multipliers: Array) -> Array:
        """Compute an attained value: a row with an ambiguous sign takes its worst value."""
        if outputs.ambiguous_sign_mask is None:
            return (multipliers * outputs.values).sum()
        assert self.intervals is not None
        limit = np.finfo(np.float32).max / len(multipliers) / 16
        worst_values = jnp.where(multipliers > 0, self.intervals.low, self.intervals.high)
        worst_values = worst_values.clip(-limit, limit)
        values = jnp.where(outputs.ambiguous_sign_mask, worst_values, outputs.values)
        return (multipliers * values).sum()

    def _sum_over_tiles(
        self, function: Callable[[Parameterization, PyTree], PyTree], multipliers: PyTree
    ) -> PyTree:
        """Sum `function(parameterization, multipliers)`, with both restricted to each row tile."""
        parameterization = self.parameterization
        if not isinstance(parameterization, RowwiseParameterization):
            return function(parameterization, multipliers)

        def evaluate_rows(rows: Array, multipliers: Array) -> PyTree:
            return function(eqx.tree_at(lambda node: node.x, parameterization, rows), multipliers)

        return sum_over_row_tiles(
            evaluate_rows, parameterization.x, multipliers, self.max_tile_rows
        )


def sum_over_row_tiles(
    function: Callable[[Any, Any], Any], x: AnyArray, multipliers: AnyArray, max_tile_rows: int
) -> Any:
    """Sum `function(rows, multipliers)` over tiles of the first axis, with a static trip count."""
    tiles = Tiles.from_divisors(len(x), max_tile_rows)
    if tiles.count == 1:
        return function(x, multipliers)

    def evaluate_tile(index: int | DynamicInt) -> AnyArray:
        return function(tiles.take(x, index), tiles.take(multipliers, index, pad_with_zeros=True))

    if not is_tracing():
        return sum(map(evaluate_tile, range(tiles.count)))
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(evaluate_tile, np.int32(0)))
    return fold_range(
        lambda index, sums: jax.tree.map(jnp.add, sums, evaluate_tile(index)), tiles.count, zeros
    )
