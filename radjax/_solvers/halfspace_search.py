"""The search over the signs of a linear class on dense rows."""

import math
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core.numerics import compute_norm, guard_divisor, rescale_to_norm, stop_gradient
from .._core.types import AnyArray
from .._ops.program import copy_to_host, jit
from .._ops.tiling import floor_power_of_two
from .annealing import (
    FITTED_TEMPERATURE,
    MIN_TEMPERATURE,
    SCREENED_TEMPERATURE,
    AnnealingProblem,
    anneal_directions,
)
from .ascent import Ascent, choose_schedule_length
from .coordinate_ascent import SearchResult
from .objective import CorrelationObjective
from .parameterizations.affine import AffineParameterization
from .parameterizations.base import TERM_ROUNDING, Parameterization
from .parameterizations.pointwise import SignParameterization
from .starts import create_composite_starts
from .stopping import AGREEMENT_RTOL

DEFAULT_STEP_COUNT = 64


def supports_annealing(parameterization: Parameterization, solver: Ascent) -> bool:
    """Whether a materialized `parameterization` is the signs of whitened rows."""
    return (
        solver.optimizer is None
        and isinstance(parameterization, SignParameterization)
        and type(parameterization.parts[0]) is AffineParameterization
    )


def choose_annealed_restart_count(parameterization: Parameterization) -> int:
    """Restarts end at similar values in high dimension, and at very different ones in low."""
    dimension = parameterization.cost_per_row
    count_by_cost = 2**20 / (parameterization.row_count * (dimension + 32))
    return floor_power_of_two(max(count_by_cost, min(512 / dimension, 4)), 1, 16)


def search_halfspaces(
    parameterization: Parameterization,
    multipliers: Array,
    restart_count: int,
    draw_count: int,
    solver: Ascent,
    key: AnyArray,
    either_sign: bool,
) -> SearchResult:
    """Maximize for (draws, n) `multipliers`, and with `either_sign` also for their negatives."""
    starts, *_ = create_composite_starts(parameterization, multipliers, restart_count, key)
    ((slopes, _),) = starts.params
    problem, scaled_multipliers = _create_problem(parameterization, multipliers, restart_count)
    step_count = choose_schedule_length(solver, DEFAULT_STEP_COUNT)
    problem = problem._replace(step_count=np.int32(step_count))
    directions = anneal_directions(problem, scaled_multipliers, stop_gradient(slopes), draw_count)
    best, agreed = copy_to_host(
        _evaluate_directions(parameterization, multipliers, directions, either_sign)
    )
    converged = np.full(len(best), step_count >= DEFAULT_STEP_COUNT)
    return SearchResult(best, None, converged, agreed)


@jit
def _create_problem(
    parameterization: Parameterization, multipliers: Array, restart_count: int
) -> tuple[AnnealingProblem, Array]:
    """Give all rows one norm, which changes no sign. Also rescale each draw's multipliers."""
    (operand,) = cast(SignParameterization, parameterization).parts
    rows = cast(AffineParameterization, operand).features.high
    row_count, column_count = rows.shape
    rank = jnp.square(rows).sum()  # the columns are orthonormal, or zero
    is_fitted = jnp.arange(restart_count) < restart_count - restart_count // 2
    problem = AnnealingProblem(
        rows=rescale_to_norm(rows, compute_norm(rows, axis=1, keepdims=True), jnp.sqrt(rank)),
        initial_temperatures=jnp.where(is_fitted, FITTED_TEMPERATURE, SCREENED_TEMPERATURE),
        final_temperature=jnp.asarray(MIN_TEMPERATURE, rows.dtype),
        step_count=jnp.int32(0),
        dimension_ratio=rank / row_count,
        # Twice the margin below which the evaluation treats a sign as ambiguous.
        min_margin=jnp.asarray(2 * TERM_ROUNDING * math.sqrt(column_count), rows.dtype),
    )
    scales = guard_divisor(jnp.abs(multipliers).max(1, keepdims=True))
    return stop_gradient((problem, multipliers / scales))


@jit
def _evaluate_directions(
    parameterization: Parameterization, multipliers: Array, directions: AnyArray, either_sign: bool
) -> tuple[Array, Array]:
    """Return each draw's best attained value, and whether a second restart came near it.

    The negated direction serves for the negated multipliers. Zero weights give the constant +1.
    """
    intervals = parameterization.compute_intervals()
    objective = CorrelationObjective(parameterization, parameterization.row_count, intervals)

    def evaluate_direction(direction: AnyArray, multipliers: Array) -> Array:
        value = objective.compute_value(((direction, jnp.zeros((), direction.dtype)),), multipliers)
        return jnp.maximum(value, multipliers.sum())

    evaluate_restarts = jax.vmap(jax.vmap(evaluate_direction, (0, None)))
    values = evaluate_restarts(directions, multipliers)
    if either_sign:
        values = jnp.maximum(values, evaluate_restarts(-directions, -multipliers))
    best = values.max(1)
    return best, (values >= (best - AGREEMENT_RTOL * jnp.abs(best))[:, None]).sum(1) > 1
