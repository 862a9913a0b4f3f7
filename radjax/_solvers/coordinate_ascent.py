"""Coordinate ascent over discrete classes: each in turn is maximized with the others fixed."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._core.types import AnyArray
from .._ops.control_flow import run_while
from .._ops.program import copy_to_host, jit
from .._ops.random import generate_noise
from .ascent import Ascent
from .parameterizations.base import Parameterization
from .parameterizations.discrete import DiscreteParameterization
from .parameterizations.pointwise import combine_leaves, list_leaves
from .stopping import AGREEMENT_RTOL

MAX_SWEEP_COUNT = 8
LOOKAHEAD_SWEEPS = 4  # a restart stops if its gap to the best exceeds this times its latest gain


class SearchResult(NamedTuple):
    """Each array has one entry for each draw."""

    value: Any
    baseline: Any  # the correlation with a fixed point of the class's convex hull, or None
    converged: Any
    agreed: Any
    diverged: Any = None


class CoordinateState(NamedTuple):
    """Every array has the leading axes (draws, restarts)."""

    leaf_values: tuple[Array, ...]  # (..., n) for each leaf
    value: Array
    is_improving: Array


def find_coordinate_leaves(
    parameterization: Parameterization,
) -> list[DiscreteParameterization]:
    """Return the leaves of a pointwise composite; empty unless all support coordinate ascent."""
    leaves = list_leaves(parameterization)
    supported = [
        leaf
        for leaf in leaves
        if isinstance(leaf, DiscreteParameterization) and leaf.supports_coordinate_ascent
    ]
    return supported if len(supported) == len(leaves) else []


def run_coordinate_ascent(
    parameterization: Parameterization,
    multipliers: Array,
    restart_count: int,
    solver: Ascent,
    key: AnyArray,
) -> SearchResult:
    """Maximize for (draws, n) `multipliers`. Each sweep over the leaves is one device call."""
    max_sweep_count = min(solver.steps, MAX_SWEEP_COUNT)

    def should_continue(carry: tuple[CoordinateState, Any]) -> AnyArray:
        state, sweep_count = carry
        return copy_to_host(state.is_improving).any() & (sweep_count < max_sweep_count)

    def run_next_sweep(carry: tuple[CoordinateState, Any]) -> tuple[CoordinateState, Any]:
        return _run_sweep(parameterization, multipliers, carry[0]), carry[1] + 1

    initial, baseline = _create_state(parameterization, multipliers, restart_count, key)
    final, _ = run_while(should_continue, run_next_sweep, (initial, 0))
    values, is_improving, baseline = copy_to_host((final.value, final.is_improving, baseline))
    best = values.max(1)
    is_near_best = values >= (best - AGREEMENT_RTOL * (best - baseline))[:, None]
    converged = (~is_improving & is_near_best).any(1)
    return SearchResult(best, baseline, converged, is_near_best.sum(1) > 1)


@jit
def _create_state(
    parameterization: Parameterization, multipliers: Array, restart_count: int, key: AnyArray
) -> tuple[CoordinateState, Array]:
    """Return random initial members, which all draws share, and the baseline.

    The first two restarts are as close to the constants +1 and -1 as the leaves allow.
    """
    leaves = find_coordinate_leaves(parameterization)
    noise = generate_noise(key, (len(leaves), restart_count, parameterization.row_count))
    restarts = jnp.arange(restart_count)[:, None]
    weights = jnp.where(restarts < 2, 1 - 2 * restarts, noise).astype(jnp.float32)
    starts = [jax.vmap(leaf.find_best_member)(weights[i]) for i, leaf in enumerate(leaves)]
    members = jax.vmap(lambda start: combine_leaves(parameterization, iter(start)))(starts)
    values = (multipliers[:, None] * members).sum(2)
    leaf_values = tuple(lax.broadcast(start, (len(multipliers),)) for start in starts)
    return CoordinateState(leaf_values, values, jnp.ones(values.shape, bool)), values.mean(1)


@jit
def _run_sweep(
    parameterization: Parameterization, multipliers: Array, states: CoordinateState
) -> CoordinateState:
    def sweep_coordinates(state: CoordinateState, row_multipliers: Array) -> CoordinateState:
        leaf_values, value = list(state.leaf_values), state.value
        for index, leaf in enumerate(find_coordinate_leaves(parameterization)):
            current = leaf_values[index]

            def compute_terms(values: Array, index: int = index) -> Array:
                replaced = leaf_values.copy()
                replaced[index] = values.astype(replaced[index].dtype)
                return row_multipliers * combine_leaves(parameterization, iter(replaced))

            solution = leaf.solve_coordinate(compute_terms).astype(current.dtype)
            new_value = compute_terms(solution).sum()
            # A tie is accepted, which crosses plateaus. A NaN is kept, so that it is reported.
            is_accepted = state.is_improving & ~(new_value < value) & ~jnp.isnan(value)
            leaf_values[index] = jnp.where(is_accepted, solution, current)
            value = jnp.where(is_accepted, new_value, value)
        return CoordinateState(tuple(leaf_values), value, value > state.value)

    result = jax.vmap(jax.vmap(sweep_coordinates, (0, None)))(states, multipliers)
    projected_values = result.value + LOOKAHEAD_SWEEPS * (result.value - states.value)
    is_dominated = projected_values < result.value.max(1, keepdims=True)
    return result._replace(is_improving=result.is_improving & ~is_dominated)
