"""The search over a nonlinear composite of classes."""

from jax import Array

from .._core.types import AnyArray
from .._ops.program import copy_to_host
from .._ops.tiling import floor_power_of_two
from .ascent import Ascent, run_ascent
from .coordinate_ascent import SearchResult, find_coordinate_leaves, run_coordinate_ascent
from .halfspace_search import choose_annealed_restart_count, search_halfspaces, supports_annealing
from .parameterizations.base import Parameterization
from .smoothed_search import STEP_COUNT, SmoothedParameterization, supports_smoothing
from .starts import create_composite_starts
from .stopping import MEDIUM_PROBLEM_CONFIG, SATURATING_MODEL_CONFIG


def choose_restart_count(parameterization: Parameterization, solver: Ascent) -> int:
    if supports_annealing(parameterization, solver):
        return solver.restarts or choose_annealed_restart_count(parameterization)
    cost = parameterization.row_count * (parameterization.cost_per_row + 32)
    return solver.restarts or floor_power_of_two(2**24 / cost, 4, 16)


def search_composite(
    parameterization: Parameterization,
    multipliers: Array,
    draw_count: int,
    solver: Ascent,
    key: AnyArray,
    absolute: bool = False,
) -> SearchResult:
    """Maximize over a materialized `parameterization`.

    Use annealing for halfspaces, coordinate ascent if every leaf supports it, and otherwise
    gradient ascent. Only the annealing uses `absolute`, and then covers both signs.
    """
    restart_count = choose_restart_count(parameterization, solver)
    if supports_annealing(parameterization, solver):
        return search_halfspaces(
            parameterization, multipliers, restart_count, draw_count, solver, key, absolute
        )
    if find_coordinate_leaves(parameterization):
        return run_coordinate_ascent(parameterization, multipliers, restart_count, solver, key)
    config = SATURATING_MODEL_CONFIG if parameterization.is_opaque else MEDIUM_PROBLEM_CONFIG
    if supports_smoothing(parameterization, solver):
        parameterization = SmoothedParameterization(
            parameterization.parts, parameterization.function
        )
        config = config._replace(scheduled_steps=STEP_COUNT)
        restart_count = 1
    starts, baseline, intervals = create_composite_starts(
        parameterization, multipliers, restart_count, key
    )
    result = run_ascent(
        parameterization,
        multipliers,
        starts,
        solver,
        draw_count=draw_count,
        row_count=parameterization.row_count,
        baseline=baseline,
        intervals=intervals,
        config=config,
    )
    baseline = copy_to_host(baseline) if intervals is None else None
    return SearchResult(result.value, baseline, result.converged, result.agreed, result.diverged)
