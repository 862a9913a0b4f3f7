"""Maximize sum_i s_i sign(w.x_i) over directions w, by ascent on a surrogate that sharpens.

The rows x_i must be about isotropic, so that a unit w has scores of root mean square about 1. Every
function runs in NumPy or in JAX, depending on its arguments.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from .._core.array_api import apply_repeatedly, get_namespace
from .._core.numerics import ceil_divide, guard_divisor, multiply_matrices
from .._core.types import AnyArray, DynamicInt, Numeric
from .._ops.backend import get_backend
from .._ops.control_flow import fold_range
from .._ops.program import jit_unless_on_host
from .._ops.tiling import floor_power_of_two

STEPS_PER_ROUND = 16
MIN_PRODUCT_WIDTH = 32  # restarts in one matrix product
MOMENTUM = 0.85
STEP_SIZE = 0.2  # relative to the temperature
MIN_TEMPERATURE = 0.005
# A start that was selected for its value begins at a low temperature, to stay in its basin.
FITTED_TEMPERATURE, SCREENED_TEMPERATURE = 1.0, 0.15
# The surrogate is steepest at the margin -shift * temperature, so it moves toward the rows that are
# slightly misclassified. A shift above about 2 d / (n sqrt(temperature)) favors a constant score.
SHIFT_FACTOR = 2.0
INITIAL_MAX_SHIFT, FINAL_MAX_SHIFT = 0.9, 0.4


class AnnealingProblem(NamedTuple):
    """The temperature of each restart falls geometrically over `step_count` steps."""

    rows: AnyArray
    initial_temperatures: AnyArray  # (restarts,)
    final_temperature: Numeric
    step_count: DynamicInt
    dimension_ratio: Numeric  # d / n; 0 keeps the surrogate symmetric
    min_margin: Numeric  # a row with a smaller margin counts as misclassified


class AnnealingState(NamedTuple):
    """Every array but `step` has the leading axes (draws, restarts)."""

    step: Any
    directions: AnyArray
    velocities: AnyArray
    best_directions: AnyArray
    best_errors: AnyArray  # the sum of |s_i| over the misclassified rows


def anneal_directions(
    problem: AnnealingProblem, multipliers: AnyArray, starts: AnyArray, draw_count: int
) -> AnyArray:
    """Return the best unit vector that each of the (draws, restarts, d) `starts` passes through.

    Draws run in blocks of one size. A block past `draw_count` is padding, and keeps its starts.
    """
    group_width, restart_count, dimension = starts.shape
    count_by_cost = get_backend().search_step_cost / (len(problem.rows) * (dimension + 32))
    max_block_size = max(count_by_cost, MIN_PRODUCT_WIDTH) / restart_count
    block_size = floor_power_of_two(max_block_size, 1, group_width & -group_width)
    round_count = ceil_divide(int(problem.step_count), STEPS_PER_ROUND)
    problem = problem._replace(step_count=np.asarray(problem.step_count, starts.dtype))

    def anneal_block(block_index: Any, directions: AnyArray) -> AnyArray:
        block_multipliers, state = _create_state(multipliers, directions, block_index, block_size)
        state = fold_range(
            lambda _, state: _run_round(problem, block_multipliers, state), round_count, state
        )
        return _store_block(directions, state.best_directions, block_index)

    return fold_range(anneal_block, ceil_divide(draw_count, block_size), starts)


def _normalize_vectors(vectors: AnyArray) -> AnyArray:
    xp = get_namespace(vectors)
    return vectors / guard_divisor(xp.sqrt(xp.square(vectors).sum(-1, keepdims=True)))


@jit_unless_on_host
def _create_state(
    multipliers: AnyArray, starts: AnyArray, block_index: Any, block_size: int
) -> tuple[AnyArray, AnnealingState]:
    xp = get_namespace(multipliers, starts, block_index)
    indices = block_index * block_size + xp.arange(block_size, dtype=np.int32)
    directions = _normalize_vectors(starts[indices])
    errors = xp.full(directions.shape[:2], np.inf, starts.dtype)
    step = xp.zeros((), starts.dtype)
    state = AnnealingState(step, directions, xp.zeros_like(directions), directions, errors)
    return multipliers[indices, None], state


@jit_unless_on_host
def _store_block(directions: AnyArray, block: AnyArray, block_index: Any) -> AnyArray:
    xp = get_namespace(directions, block)
    blocks = directions.reshape(-1, *block.shape)
    is_selected = (xp.arange(len(blocks)) == block_index)[:, None, None, None]
    return xp.where(is_selected, block, blocks).reshape(directions.shape)


@jit_unless_on_host
def _run_round(
    problem: AnnealingProblem, multipliers: AnyArray, state: AnnealingState
) -> AnnealingState:
    xp = get_namespace(multipliers)
    take_step = functools.partial(
        _take_step, problem, multipliers, xp.sign(multipliers), xp.abs(multipliers)
    )
    return apply_repeatedly(take_step, STEPS_PER_ROUND, state)


def _take_step(
    problem: AnnealingProblem,
    multipliers: AnyArray,
    signs: AnyArray,
    magnitudes: AnyArray,
    state: AnnealingState,
) -> AnnealingState:
    """Take a normalized step along the sphere. The surrogate's slope is 1 / (1 + u^2)^2."""
    xp = get_namespace(multipliers)
    directions = state.directions
    draw_count, restart_count, dimension = directions.shape
    progress = xp.minimum(state.step / xp.maximum(problem.step_count - 1, 1), 1)
    initial = problem.initial_temperatures[:, None]
    temperatures = initial ** (1 - progress) * problem.final_temperature**progress
    max_shift = INITIAL_MAX_SHIFT + (FINAL_MAX_SHIFT - INITIAL_MAX_SHIFT) * progress
    shifts = xp.minimum(max_shift, SHIFT_FACTOR * problem.dimension_ratio / xp.sqrt(temperatures))

    scores = multiply_matrices((directions / temperatures).reshape(-1, dimension), problem.rows.T)
    margins = scores.reshape(draw_count, restart_count, -1) * signs
    errors = (magnitudes * (margins <= problem.min_margin / temperatures)).sum(2)
    is_better = (errors < state.best_errors) & (state.step <= problem.step_count)

    slopes = multipliers / xp.square(1 + xp.square(margins + shifts))
    gradients = (slopes.reshape(scores.shape) @ problem.rows).reshape(directions.shape)
    gradients -= directions * (gradients * directions).sum(2, keepdims=True)
    velocities = MOMENTUM * state.velocities + _normalize_vectors(gradients)
    return AnnealingState(
        step=state.step + 1,
        directions=_normalize_vectors(directions + STEP_SIZE * temperatures * velocities),
        velocities=velocities,
        best_directions=xp.where(is_better[..., None], directions, state.best_directions),
        best_errors=xp.where(is_better, errors, state.best_errors),
    )
