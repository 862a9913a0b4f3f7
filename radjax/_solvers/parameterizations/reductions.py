"""Members that reduce the K outputs of one class to a number on each row, as a loss does."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..._core.numerics import compute_norm, guard_divisor
from ..._core.types import AnyArray, Numeric
from ..constraints import Params
from .base import InitConfig, Outputs, Parameterization, RoundingErrors, RowIntervals
from .pointwise import PointwiseParameterization, RowMap


class VectorMap(RowMap):
    """A function of the outputs of a single part, in the order that `outputs.py` describes."""

    output_count: int

    def reduce_errors(self, errors: Array) -> Array:
        return errors.reshape(self.output_count, -1).sum(0)


class ReducedParameterization(PointwiseParameterization):
    function: VectorMap

    @property
    def row_count(self) -> int:
        return self.parts[0].row_count // self.function.output_count

    @property
    def cost_per_row(self) -> int:
        return self.function.output_count * super().cost_per_row

    @property
    def activation_count(self) -> int:
        return self.function.output_count * super().activation_count

    def list_row_values(self) -> None:
        """Return None, since the number of combinations is exponential in `output_count`."""

    def create_start(self, weights: Array, noise: Params, init_config: InitConfig) -> Params:
        """Fit the part to `weights` times the function's gradient at the part's midpoints."""
        (part,) = self.parts
        intervals = part.compute_intervals()
        midpoints = (intervals.attained_low + intervals.attained_high) / 2
        slopes = jax.grad(lambda inputs: weights @ self.function.apply_surrogate(inputs))(midpoints)
        return (part.create_start(jnp.nan_to_num(slopes), noise[0], init_config),)

    def compute_outputs(self, params: Params, temperature: Numeric) -> Outputs:
        outputs = super().compute_outputs(params, temperature)
        return outputs._replace(ambiguous_sign_mask=self._reduce_mask(outputs))

    def _reduce_mask(self, outputs: Outputs) -> Array | None:
        mask = outputs.ambiguous_sign_mask
        return None if mask is None else mask.reshape(self.function.output_count, -1).any(0)


class DecisionMap(VectorMap):
    """The cost of the output with the largest score; among equal scores, of the first."""

    costs: AnyArray  # (K, n)

    def __call__(self, *inputs: Array) -> Array:
        scores = inputs[0].reshape(self.output_count, -1)
        costs = jnp.take_along_axis(jnp.asarray(self.costs), scores.argmax(0)[None], 0)[0]
        return jnp.where(jnp.isnan(scores).any(0), jnp.nan, costs).astype(scores.dtype)

    def apply_surrogate(self, *inputs: Array) -> Array:
        scores = inputs[0].reshape(self.output_count, -1)
        return (jax.nn.softmax(scores, 0) * self.costs).sum(0).astype(scores.dtype)

    def bound_slope(self, *intervals: RowIntervals) -> Any:
        return 0.0

    def is_homogeneous(self) -> bool:
        """It is even invariant to a positive factor, which is what `materialize` needs."""
        return True

    def compute_intervals(self, *intervals: RowIntervals) -> RowIntervals:
        dtype = intervals[0].low.dtype
        costs = jnp.asarray(self.costs, dtype)
        low, high = (limits.reshape(costs.shape) for limits in intervals[0][2:])
        midpoints = (low + high) / 2
        values = self(midpoints.ravel())
        # A class is predicted where its score is at its upper limit and the others at midpoints.
        attained = jnp.where(high > midpoints.max(0), costs, values)
        return RowIntervals(costs.min(0), costs.max(0), attained.min(0), attained.max(0))


class DecisionParameterization(ReducedParameterization):
    """The costs of one class's decisions, under `DecisionMap`."""

    input_errors: Any = None  # the rounding errors of the scores on each row, set by `materialize`

    def materialize(self, scale_free: bool = False) -> Parameterization:
        part = self.parts[0].materialize(scale_free=True)
        errors: RoundingErrors = part.compute_intervals_and_errors()[1]
        max_errors = errors.total_error.reshape(self.function.output_count, -1).max(0)
        return DecisionParameterization((part,), self.function, max_errors)

    def compute_outputs(self, params: Params, temperature: Numeric) -> Outputs:
        """Mask the rows on which rounding may have decided between the two largest scores."""
        inputs = self.parts[0].compute_outputs(params[0], temperature)
        surrogate_scores = inputs.differentiable_values.reshape(self.function.output_count, -1)
        surrogate_scores -= surrogate_scores.mean(0)
        width = temperature * compute_norm(surrogate_scores) / math.sqrt(surrogate_scores.size)
        surrogate = self.function.apply_surrogate(
            surrogate_scores.ravel() / guard_divisor(2 * width)
        )
        scores = lax.stop_gradient(inputs.values).reshape(surrogate_scores.shape)
        # Steps use twice the margin, so that their best point is unambiguous when reevaluated.
        margin = 2 * self.input_errors * jnp.where(temperature > 0, 2, 1)
        mask = (scores > scores.max(0) - margin).sum(0) > 1
        input_mask = self._reduce_mask(inputs)
        mask = mask if input_mask is None else mask | input_mask
        return Outputs(self.function(inputs.values), surrogate, mask)
