"""The default optimizer, which has no learning rate and is invariant to the problem scale."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from .._core.numerics import guard_divisor
from .constraints import Constraint, Params

INITIAL_STEP_SIZE = 0.4
MAX_STEP_SIZE = 10.0
GROWTH_FACTOR = 1.2
SHRINK_FACTOR = 0.7
MOMENTUM = 0.8
EXTRAPOLATION = 0.7
SCHEDULED_MOMENTUM = 0.88
SCHEDULED_STEP_SIZES = 0.12, 0.015  # the first and the last
MIN_PREDICTED_GAIN = 0.25  # of a step that may be rejected, relative to the loss
MIN_GAIN_RATIO = 0.25  # the fraction of its predicted gain that such a step must achieve
BACKTRACK_FACTOR = 0.25


class MomentumState(NamedTuple):
    history: Params  # the velocity; with `extrapolate`, the previous point before its extrapolation
    step_size: Array
    loss: Array


class NormalizedMomentum(NamedTuple):
    """Normalized gradient descent with momentum, with Optax's `init` and `update`.

    Each block moves by `step_size` times its own norm. The step size grows while the loss
    decreases, and shrinks otherwise. Only directions and comparisons enter, so rescaling the loss
    or a block changes nothing.

    With `extrapolate`, the momentum is in the projected points, as in Nesterov's method, and a loss
    that increases resets it. In Euclidean balls long steps act as a power iteration, which that
    accelerates and an average of gradients delays. In spectral and l1 balls it ends at lower
    values.
    """

    constraint: Constraint
    extrapolate: bool = False

    def init(self, params: Params) -> MomentumState:
        dtype = jnp.result_type(jnp.float32, *jax.tree.leaves(params))
        step_size = jnp.asarray(INITIAL_STEP_SIZE / GROWTH_FACTOR, dtype)
        loss = jnp.asarray(jnp.inf, dtype)
        return MomentumState(jax.tree.map(jnp.zeros_like, params), step_size, loss)

    def update(
        self, gradient: Params, state: MomentumState, params: Params, *, value: Array, **_: object
    ) -> tuple[Params, MomentumState]:
        loss = value.astype(state.loss.dtype)
        has_improved = loss < state.loss
        factor = jnp.where(has_improved, GROWTH_FACTOR, SHRINK_FACTOR)
        step_size = jnp.minimum(state.step_size * factor, MAX_STEP_SIZE)

        if not self.extrapolate:
            velocity = _add_direction(self.constraint, state.history, MOMENTUM, gradient)
            step = _compute_step(self.constraint, params, velocity, step_size)
            return step, MomentumState(velocity, step_size, loss)
        step = _compute_step(self.constraint, params, gradient, step_size)
        point = self.constraint.project(apply_updates(params, step))
        weight = jnp.where(has_improved & jnp.isfinite(state.loss), EXTRAPOLATION, 0)
        updates = jax.tree.map(
            lambda new, old, leaf: new + weight * (new - old) - leaf, point, state.history, params
        )
        return updates, MomentumState(point, step_size, loss)


class ScheduledMomentum(NamedTuple):
    """Normalized gradient descent with momentum, whose step size falls geometrically.

    It ignores the loss, which a surrogate that changes at each step makes incomparable.
    """

    constraint: Constraint
    step_count: Array

    def init(self, params: Params) -> tuple[Params, Array]:
        dtype = jnp.result_type(jnp.float32, *jax.tree.leaves(params))
        return jax.tree.map(jnp.zeros_like, params), jnp.asarray(SCHEDULED_STEP_SIZES[0], dtype)

    def update(
        self, gradient: Params, state: tuple[Params, Array], params: Params, **_: object
    ) -> tuple[Params, tuple[Params, Array]]:
        velocity, step_size = state
        velocity = _add_direction(self.constraint, velocity, SCHEDULED_MOMENTUM, gradient)
        scales = self.constraint.compute_step_scales(params)
        updates = jax.tree.map(lambda leaf, scale: -step_size * scale * leaf, velocity, scales)
        first, last = SCHEDULED_STEP_SIZES
        decay = (last / first) ** (1 / self.step_count)
        return updates, (velocity, step_size * decay.astype(step_size.dtype))


def _normalize_blocks(constraint: Constraint, tree: Params) -> Params:
    norms = constraint.compute_block_norms(tree)
    return jax.tree.map(lambda leaf, norm: leaf / guard_divisor(norm), tree, norms)


def _add_direction(
    constraint: Constraint, velocity: Params, momentum: float, gradient: Params
) -> Params:
    units = _normalize_blocks(constraint, gradient)
    return jax.tree.map(lambda old, new: momentum * old + new, velocity, units)


def _compute_step(
    constraint: Constraint, params: Params, direction: Params, step_size: Array
) -> Params:
    scales = constraint.compute_step_scales(params)
    units = _normalize_blocks(constraint, direction)
    return jax.tree.map(lambda unit, scale: -step_size * scale * unit, units, scales)


def apply_updates(params: Params, updates: Params) -> Params:
    """As `optax.apply_updates`, without the slow import of Optax."""
    return jax.tree.map(lambda leaf, update: (leaf + update).astype(leaf.dtype), params, updates)


class BacktrackingState(NamedTuple):
    """The state at the latest accepted point."""

    momentum: MomentumState
    params: Params
    gradient: Params


class Backtracking(NamedTuple):
    """`optimizer`, with a step shortened again if it gains far less than the gradient predicted.

    One long step can saturate a bounded output or a loss on every row, where no gradient leads
    back. A step is only shortened if its predicted gain is large, so convergence is unaffected.
    """

    optimizer: NormalizedMomentum

    def init(self, params: Params) -> BacktrackingState:
        zeros = jax.tree.map(jnp.zeros_like, params)
        return BacktrackingState(self.optimizer.init(params), params, zeros)

    def update(
        self,
        gradient: Params,
        state: BacktrackingState,
        params: Params,
        *,
        value: Array,
        **_: object,
    ) -> tuple[Params, BacktrackingState]:
        step = jax.tree.map(jnp.subtract, params, state.params)
        predicted_gain = -sum(jax.tree.leaves(jax.tree.map(jnp.vdot, state.gradient, step)))
        previous_loss = state.momentum.loss
        is_large = predicted_gain > MIN_PREDICTED_GAIN * jnp.abs(previous_loss)
        is_rejected = is_large & (previous_loss - value < MIN_GAIN_RATIO * predicted_gain)

        updates, momentum = self.optimizer.update(gradient, state.momentum, params, value=value)
        shortened = state.momentum._replace(step_size=BACKTRACK_FACTOR * state.momentum.step_size)
        return jax.tree.map(
            functools.partial(jnp.where, is_rejected),
            (
                jax.tree.map(lambda leaf: (BACKTRACK_FACTOR - 1) * leaf, step),
                state._replace(momentum=shortened),
            ),
            (updates, BacktrackingState(momentum, params, gradient)),
        )
