"""The rules between rounds of the ascent: convergence, pruning, and which restarts run next.

They are elementwise on (draws, restarts) arrays, and run in NumPy unless the ascent is traced. A
restart stops based only on its own draw, so no result depends on the other draws of a batch.
"""

from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from .._core.array_api import get_namespace
from .._core.types import AnyArray
from .step import STEPS_PER_ROUND, SUMMARY_SIZE

# A value well below the best indicates an overshoot, and counts as 1/5 of a stalled step.
OVERSHOOTS_PER_STALL = 5
# Multiplies the warm-up and the stall limit, since a user's optimizer may start slowly.
USER_OPTIMIZER_FACTOR = 5
CHANGE_DECAY = 0.8  # per step, of the moving average `mean_abs_change`
# A restart is dominated if this many steps of its mean change would not reach the best.
LOOKAHEAD_STEPS = 50
# Below this fraction of another search's value, only the best restart continues after the warm-up.
MIN_INCUMBENT_FRACTION = 0.7
AGREEMENT_RTOL = 0.01  # restarts agree when they end within this fraction of the best


class StoppingConfig(NamedTuple):
    """Tolerances are fractions of the best value's distance from the baseline."""

    warmup_steps: int  # every restart takes these steps; then only the top quarter continue
    min_top_k: int
    max_steps_without_improvement: int
    improvement_rtol: float
    overshoot_rtol: float
    prune_early: bool  # stop dominated and duplicate restarts at any round
    centered_steps: int = 0  # the first steps follow the multipliers minus their mean
    scheduled_steps: int = 0  # if positive, the default length of a schedule that no rule stops


SMALL_PROBLEM_CONFIG = StoppingConfig(3 * STEPS_PER_ROUND, 2, 10, 3e-4, 1e-3, False)
MEDIUM_PROBLEM_CONFIG = StoppingConfig(2 * STEPS_PER_ROUND, 2, 8, 1e-3, 1e-3, True)
# The layers of a deep network improve slowly together, so it keeps a small problem's tolerances.
DEEP_NETWORK_CONFIG = SMALL_PROBLEM_CONFIG._replace(
    warmup_steps=2 * STEPS_PER_ROUND, prune_early=True
)
LARGE_MODEL_CONFIG = StoppingConfig(STEPS_PER_ROUND, 1, 4, 3e-3, 3e-2, True)
# A constant fits the multipliers' mean at once, and leaves a bounded output with no gradient.
SATURATING_MODEL_CONFIG = StoppingConfig(5 * STEPS_PER_ROUND, 1, 16, 1e-3, 1e-3, False, 16)


class RestartStatus(NamedTuple):
    step_count: AnyArray
    best_value: AnyArray
    reference_value: AnyArray  # the best value at the latest improvement
    # Since that improvement: 1 for each overshoot, and OVERSHOOTS_PER_STALL for each other step.
    stall_count: AnyArray
    three_quarter_value: AnyArray  # the best value after three quarters of the step limit
    mean_abs_change: AnyArray  # the mean distance of a step's value from the previous best


class StoppingRules(NamedTuple):
    config: StoppingConfig
    max_steps: int
    max_stall_count: int
    top_k: int
    baseline: AnyArray  # (draws, 1)
    incumbent: AnyArray | None = None  # (draws, 1) values that another search attained

    def create_status(self, restart_count: int, draw_count: int, xp: ModuleType) -> RestartStatus:
        """Create the initial status. Padding draws, from `draw_count` on, start as converged."""
        zeros = xp.zeros((len(self.baseline), restart_count), self.baseline.dtype)
        is_padding = xp.arange(len(self.baseline))[:, None] >= draw_count
        stall_count = xp.where(is_padding, self.max_stall_count, zeros)
        minus_infinity = zeros - np.inf
        return RestartStatus(
            zeros, minus_infinity, minus_infinity, stall_count, minus_infinity, zeros
        )

    def has_converged(self, status: RestartStatus) -> Any:
        return status.stall_count >= self.max_stall_count

    def is_running(self, status: RestartStatus) -> Any:
        return ~self.has_converged(status) & (status.step_count <= self.max_steps)

    def select_restarts(self, status: RestartStatus, count: int) -> Any:
        """Return the flat indices of up to `count` running restarts, lowest step count first.

        The result is padded with an index past the end. A restart waits for the others of its draw,
        so that they are compared after equal numbers of steps.
        """
        xp = get_namespace(status)
        is_running = self.is_running(status)
        is_ready = is_running & (status.step_count == self._find_min_step_count(status, is_running))
        priorities = xp.where(is_ready, status.step_count, np.inf).ravel()
        indices = xp.argsort(priorities, stable=True)[:count]
        return xp.where(priorities[indices] < np.inf, indices, len(priorities)).astype(np.int32)

    def update_status(self, status: RestartStatus, summary: AnyArray) -> RestartStatus:
        """Apply the summary of `run_round` to `status`, and prune."""
        xp = get_namespace(status)
        step_count = summary[..., 0]
        has_run = step_count > status.step_count
        _, best, reference, stall_count, three_quarter_value, change = status
        for offset in range(STEPS_PER_ROUND):
            step = status.step_count + offset
            value = summary[..., 1 + offset]
            is_counted = has_run & (step <= self.max_steps)
            new_change = CHANGE_DECAY * change + (1 - CHANGE_DECAY) * xp.abs(value - best)
            change = xp.where(is_counted & (step > 0), new_change, change)
            best = xp.where(is_counted & ((value > best) | xp.isnan(value)), value, best)
            scale = xp.abs(best - self.baseline)
            has_improved = is_counted & (best > reference + self.config.improvement_rtol * scale)
            is_overshoot = value < best - self.config.overshoot_rtol * scale
            increment = xp.where(is_overshoot, 1, OVERSHOOTS_PER_STALL)
            stall_count = xp.where(is_counted, stall_count + increment, stall_count)
            stall_count = xp.where(has_improved, 0, stall_count)
            reference = xp.where(has_improved, best, reference)
            three_quarter_value = xp.where(
                4 * step <= 3 * self.max_steps, best, three_quarter_value
            )
        status = RestartStatus(
            step_count.astype(best.dtype), best, reference, stall_count, three_quarter_value, change
        )
        if self.top_k == best.shape[1] and not self.config.prune_early:
            return status
        return self._prune_restarts(status, summary)

    def _prune_restarts(self, status: RestartStatus, summary: AnyArray) -> RestartStatus:
        xp = get_namespace(status)
        is_running = self.is_running(status)
        min_step_count = self._find_min_step_count(status, is_running)
        is_comparable = (status.step_count <= min_step_count).all(1, keepdims=True)
        ranks = _rank_restarts(status.best_value)
        should_stop = ranks >= self.top_k
        if self.incumbent is not None:
            is_below_incumbent = status.best_value < MIN_INCUMBENT_FRACTION * self.incumbent
            should_stop |= is_below_incumbent & (ranks > 0)
        should_stop &= min_step_count >= self.config.warmup_steps
        if self.config.prune_early:
            best = status.best_value.max(1, keepdims=True)
            gaps = best - status.best_value
            is_dominated = gaps > LOOKAHEAD_STEPS * status.mean_abs_change
            is_near_best = summary[..., SUMMARY_SIZE] > 0
            is_duplicate = is_near_best & (gaps < AGREEMENT_RTOL * xp.abs(best - self.baseline))
            should_stop |= (ranks > 0) & (is_dominated | is_duplicate)
        is_pruned = is_running & is_comparable & should_stop
        stall_count = xp.where(is_pruned, self.max_stall_count, status.stall_count)
        return status._replace(stall_count=stall_count)

    def _find_min_step_count(self, status: RestartStatus, is_running: AnyArray) -> AnyArray:
        step_counts = get_namespace(status).where(is_running, status.step_count, np.inf)
        return step_counts.min(1, keepdims=True)


def _rank_restarts(values: AnyArray) -> AnyArray:
    """Rank the restarts of each draw from 0: NaN first, then by descending value, then by index."""
    xp = get_namespace(values)
    indices = np.arange(values.shape[1])
    values = xp.where(xp.isnan(values), np.inf, values)
    others = values[:, None]
    values = values[..., None]
    is_ahead = (others > values) | ((others == values) & (indices < indices[:, None]))
    return is_ahead.sum(2, dtype=np.int32)
