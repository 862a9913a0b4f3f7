"""The device side of the ascent: a pool of restarts, and one round of steps for some of them."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree
lazy import optax

from .._core.numerics import compute_norm
from .._core.pytree import PartitionedPytree, index_leaves
from .._core.types import DynamicInt, PyTree
from .._ops.program import jit
from .constraints import Params
from .normalized_momentum import Backtracking, NormalizedMomentum, ScheduledMomentum, apply_updates
from .objective import CorrelationObjective
from .parameterizations.model import count_weights
from .starts import Starts

STEPS_PER_ROUND = 4
SUMMARY_SIZE = STEPS_PER_ROUND + 1  # the leading columns of the pool, which the stopping rules read
# A restart is near the best one within this fraction of the best's norm.
DUPLICATE_DISTANCE_RTOL = 0.3

# None is the default optimizer. A field evaluates its annotation, and the alias defers the import.
type OptionalOptimizer = optax.GradientTransformation | None


class RestartState(NamedTuple):
    """The state of one restart. The field order is the column order of `RestartPool.floats`."""

    step_count: Array
    recent_values: Array  # the objective at each step of the latest round
    best_value: Array  # NaN once any value was not finite
    best_params: Params
    params: Params  # projected at the start of the next step
    sign: Array  # the restart maximizes the objective for `sign` times the multipliers
    optimizer_state: PyTree


class RestartPool(NamedTuple):
    """The packed states, with one row for each draw and restart.

    A round gathers `floats` in one operation, and scatters it in another.
    """

    floats: Array
    other_leaves: PyTree  # of an optimizer's state, such as counters


class AscentProblem(NamedTuple):
    """The inputs that stay constant during an ascent."""

    objective: CorrelationObjective
    step_objective: CorrelationObjective  # `objective`, possibly in bfloat16
    multipliers: Array  # (draws, rows, ...)
    starts: Starts
    row_count: Any  # without padding; the optimizer minimizes minus the objective over this
    max_steps: DynamicInt
    optimizer: OptionalOptimizer
    extrapolate: bool  # an option of the default optimizer, like `backtrack`
    backtrack: bool

    @property
    def step_precision(self) -> str:
        return "BF16_BF16_F32" if self.step_objective.in_bfloat16 else "highest"

    def build_optimizer(self) -> Any:
        if self.objective.schedule_length is not None:
            return ScheduledMomentum(self.objective.constraint, self.objective.schedule_length)
        if self.optimizer is None:
            optimizer = NormalizedMomentum(self.objective.constraint, self.extrapolate)
            return Backtracking(optimizer) if self.backtrack else optimizer
        return optax.with_extra_args_support(self.optimizer)

    def create_state(self, params: Params, sign: Array) -> RestartState:
        dtype = self.multipliers.dtype
        # A user's optimizer may keep a copy of the first point, which must be feasible.
        params = params if self.optimizer is None else self.objective.constraint.project(params)
        return RestartState(
            step_count=jnp.zeros((), dtype),
            recent_values=jnp.zeros(STEPS_PER_ROUND, dtype),
            best_value=jnp.full((), -jnp.inf, dtype),
            best_params=params,
            params=params,
            sign=sign.astype(dtype),
            optimizer_state=self.build_optimizer().init(params),
        )

    def build_unpacker(self) -> Callable[[RestartPool], RestartState]:
        """Build the inverse of `_pack_state`, for one restart."""
        first_start = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape[2:], leaf.dtype), self.starts)
        unravel = ravel_pytree(eqx.filter(self.create_state(*first_start), eqx.is_inexact_array))[1]
        return lambda packed: eqx.combine(unravel(packed.floats), packed.other_leaves)


def _pack_state(state: RestartState) -> RestartPool:
    floats, other_leaves = eqx.partition(state, eqx.is_inexact_array)
    return RestartPool(ravel_pytree(floats)[0], other_leaves)


@jit
def create_pool(problem: AscentProblem) -> RestartPool:
    starts = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), problem.starts)
    return jax.vmap(lambda params, sign: _pack_state(problem.create_state(params, sign)))(*starts)


@functools.partial(jit, donate_first=True, sequential_sums=True)
def run_round(
    pool: RestartPool, partitioned: PartitionedPytree, indices: Array, find_duplicates: bool
) -> tuple[RestartPool, Array]:
    """Advance the restarts at `indices` by STEPS_PER_ROUND steps, ignoring indices past the pool.

    Return the new pool and a summary. The summary has each restart's step count and recent values,
    and with `find_duplicates`, whether it ran and is near the best restart of its draw.
    """
    problem: AscentProblem = partitioned.value
    unpack_state = problem.build_unpacker()
    draw_count, restart_count = problem.starts.signs.shape

    def advance_restart(packed: RestartPool, multipliers: Array) -> RestartPool:
        state = unpack_state(packed)
        signed_multipliers = state.sign * multipliers

        def scan_step(carry: RestartState, offset: Array) -> tuple[RestartState, Array]:
            return _take_step(problem, carry, signed_multipliers, state.step_count + offset)

        offsets = jnp.arange(STEPS_PER_ROUND, dtype=state.step_count.dtype)
        final, values = lax.scan(scan_step, state, offsets)
        step_count = state.step_count + STEPS_PER_ROUND
        return _pack_state(final._replace(step_count=step_count, recent_values=values))

    draw_indices = indices // restart_count
    active = jax.tree.map(lambda leaf: _take_clipped(leaf, indices), pool)
    with jax.default_matmul_precision(problem.step_precision):
        active = jax.vmap(advance_restart)(active, _take_clipped(problem.multipliers, draw_indices))
    pool = jax.tree.map(lambda leaf, rows: leaf.at[indices].set(rows, mode="drop"), pool, active)
    floats = pool.floats.reshape(draw_count, restart_count, -1)
    if not find_duplicates:
        return pool, floats[..., :SUMMARY_SIZE]
    weight_count = count_weights(problem.starts.params) // problem.starts.signs.size
    # After the summary come the columns of `best_value`, and then those of `best_params`.
    best_params = pool.floats[:, SUMMARY_SIZE + 1 : SUMMARY_SIZE + 1 + weight_count]
    best_restarts = floats[..., SUMMARY_SIZE].argmax(1) + restart_count * jnp.arange(draw_count)
    pair_indices = jnp.stack([indices, _take_clipped(best_restarts, draw_indices)])
    pairs = _take_clipped(best_params, pair_indices)
    distances, best_norms = compute_norm(jnp.stack([pairs[0] - pairs[1], pairs[1]]), axis=2)
    is_near_best = (distances < DUPLICATE_DISTANCE_RTOL * best_norms).astype(floats.dtype)
    flags = jnp.zeros_like(pool.floats[:, 0]).at[indices].set(is_near_best, mode="drop")
    summary = [floats[..., :SUMMARY_SIZE], flags.reshape(draw_count, restart_count, 1)]
    return pool, jnp.concatenate(summary, -1)


def run_fixed_steps(problem: AscentProblem, step_count: int) -> tuple[Array, Params]:
    """Take `step_count` steps from each draw's first start, in a trace, with no stopping rule.

    Return the best value of each draw, and its point. The last point needs no gradient.
    """
    objective = problem.objective

    def ascend_draw(inputs: tuple[Starts, Array]) -> tuple[Array, Params]:
        start, multipliers = inputs
        state = problem.create_state(*index_leaves(start, 0))
        multipliers = state.sign * multipliers
        with jax.default_matmul_precision(problem.step_precision):
            state, _ = lax.scan(
                lambda state, step: _take_step(problem, state, multipliers, step),
                state,
                jnp.arange(step_count, dtype=state.step_count.dtype),
            )
        # After a long step, one projection can be slightly infeasible.
        params = objective.constraint.project(objective.constraint.project(state.params))
        value = objective.compute_value(params, multipliers)
        value, params = jax.tree.map(
            functools.partial(jnp.where, value > state.best_value),
            (value, params),
            (state.best_value, state.best_params),
        )
        if problem.step_objective.in_bfloat16:
            value = objective.compute_value(params, multipliers)
        return value, params

    with jax.default_matmul_precision("highest"):
        return lax.map(ascend_draw, (problem.starts, problem.multipliers))


def _take_clipped(array: Array, indices: Array) -> Array:
    return array.at[indices].get(mode="clip")


def _take_step(
    problem: AscentProblem, state: RestartState, multipliers: Array, step: Array
) -> tuple[RestartState, Array]:
    objective = problem.step_objective
    dtype = state.best_value.dtype
    params = objective.constraint.project(state.params)
    value, surrogate_value, gradient = objective.compute_value_and_grad(params, multipliers, step)
    value = jnp.where(jnp.isfinite(value), value, jnp.nan).astype(dtype)
    # Once the best value is NaN, it fails every comparison and stays NaN.
    is_better = (step <= problem.max_steps) & ((value > state.best_value) | jnp.isnan(value))
    loss_scale = -1 / problem.row_count.astype(dtype)

    def convert_to_loss_gradient(leaf: Array) -> Array:
        # A gradient can be infinite at a finite value, as that of a square root is at zero.
        return jnp.where(jnp.isfinite(leaf), leaf * loss_scale.astype(leaf.dtype), 0)

    gradient = jax.tree.map(convert_to_loss_gradient, gradient)
    updates, optimizer_state = problem.build_optimizer().update(
        gradient,
        state.optimizer_state,
        params,
        value=loss_scale * surrogate_value.astype(dtype),
        grad=gradient,
        value_fn=lambda params: loss_scale * objective.compute_value(params, multipliers),
    )
    state = state._replace(
        best_value=jnp.where(is_better, value, state.best_value),
        best_params=jax.tree.map(
            functools.partial(jnp.where, is_better), params, state.best_params
        ),
        params=apply_updates(params, updates),
        optimizer_state=optimizer_state,
    )
    return state, value


@jit
def evaluate_restarts(
    pool: RestartPool, partitioned: PartitionedPytree, indices: Array
) -> tuple[Array, Params, Array, Array | None]:
    """Evaluate one restart of each draw in full precision.

    Return the values, the parameters, the signs, and the result of `compute_scaling_gains`, which
    is None for a bounded constraint.
    """
    problem: AscentProblem = partitioned.value
    objective = problem.objective
    unpack_state = problem.build_unpacker()

    def evaluate_restart(
        packed: RestartPool, multipliers: Array
    ) -> tuple[Array, Params, Array, Array | None]:
        state = unpack_state(packed)
        # After a long step, one projection can be slightly infeasible. Two are exact to rounding.
        params = objective.constraint.project(state.best_params)
        multipliers = state.sign * multipliers
        gains = None
        if not objective.constraint.is_bounded:
            gains = objective.compute_scaling_gains(params, multipliers)
        return objective.compute_value(params, multipliers), params, state.sign, gains

    with jax.default_matmul_precision("highest"):
        return jax.vmap(evaluate_restart)(index_leaves(pool, indices), problem.multipliers)
