"""The projected gradient ascent of all searched classes, batched over draws and restarts."""

from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from .._core import checks
from .._core.module import Module
from .._core.pytree import partition_pytree
from .._core.types import AnyArray
from .._ops.backend import get_backend
from .._ops.control_flow import run_while
from .._ops.program import copy_to_device, copy_to_host
from .._ops.tiling import floor_power_of_two
from .constraints import Params
from .objective import CorrelationObjective
from .parameterizations.base import Parameterization, RowIntervals
from .starts import Starts
from .step import (
    AscentProblem,
    OptionalOptimizer,
    RestartPool,
    create_pool,
    evaluate_restarts,
    run_fixed_steps,
    run_round,
)
from .stopping import (
    AGREEMENT_RTOL,
    MEDIUM_PROBLEM_CONFIG,
    OVERSHOOTS_PER_STALL,
    SMALL_PROBLEM_CONFIG,
    USER_OPTIMIZER_FACTOR,
    RestartStatus,
    StoppingConfig,
    StoppingRules,
)

MAX_SMALL_COST = 2**20  # rows times weights; a small problem is cheap, and has many local maxima
# The columns of all active restarts together. A narrower matrix product is memory-bound.
MIN_PRODUCT_WIDTH = 16
STEP_LIMIT_DIVISOR = 8  # a high `Ascent.steps` lengthens a schedule to this fraction of it
# An ascent has diverged if the last quarter of its steps added DIVERGENCE_RTOL of the value, or if
# each of the SCALE_FACTORS on the weights adds SCALING_GAIN_RTOL of it.
DIVERGENCE_RTOL = 0.1
SCALING_GAIN_RTOL = 0.02


class Ascent(Module):
    """Settings of the projected gradient ascent that finds suprema with no closed form.

    Pass an `Ascent`, or a bare Optax optimizer, as the `solver` argument of an estimator. The
    ascent serves networks, `Parametric` models and nonlinear composites. It is batched over draws
    and restarts, returns the best feasible point, and searches both signs where the convention has
    an absolute value. The search is local, so each value is a lower bound on the supremum. It is
    least accurate where a model saturates on large, uncentered inputs, so standardize them. Use
    more `restarts` when an estimate's `agreement` is low.

    **Steps.** The default optimizer takes normalized steps with momentum, sized relative to the
    weights, so it has no learning rate and does not depend on the scale of the data. The size of a
    problem is its number of rows times its number of weights. A `Parametric` of size above `2**26`
    in Euclidean balls uses Nesterov's momentum. For any `Parametric`, a long step that gains under
    a quarter of what the gradient predicts is shortened, so that a bounded output or loss does not
    saturate. Such a bounded class also follows centered multipliers for its first 16 steps, which
    keeps it from becoming constant. A convolution's weights count once for each position. On an
    accelerator, the steps of a float32 problem of size above `2**20` multiply in bfloat16, and the
    best point is evaluated again in float32.

    **Initial points.** A two-layer network is searched through one hidden unit, which suffices at
    any width. Where the radius barely constrains a tanh or sigmoid unit on at most 1,024 features,
    one initial point is the least-squares fit. A deep network starts from copies of such units,
    mixed with random networks. With ReLU under the Frobenius or l1 norm, a subnetwork of at most 2
    to 16 units in each layer is searched, which is a member of the class. `Parametric` shrinks its
    random points out of saturation, and for a small model also takes each draw's best of 512 random
    points.

    **Halfspaces.** The default optimizer searches the signs of a linear class on dense rows by
    annealing: 64 steps on whitened rows, along a surrogate that sharpens at each step, with 1 to 16
    restarts. A `steps` above 512 lengthens that schedule to an eighth of it. A two-layer tanh or
    sigmoid network on at most 1,024 features adds 32 such steps if its unit saturates, which for
    tanh means that the radius times the root mean square of `x` exceeds 64 and `4 sqrt(d)`.
    Those steps are omitted if the radius or `x` is traced.

    **A monotone function of a linear class.** A loss or other function that is monotone and not
    saturated is searched from one start, if the class is a Euclidean `Linear` with a small bias, at
    least 128 features and a size of at least `2**19`. It takes 80 steps, or an eighth of `steps` if
    that is more, along secants that narrow at each step, and `agreement` is uninformative. With
    `optimizer` or `restarts`, or under a JAX transformation, the general search runs instead. That
    takes three times as long, and can end up to 5% higher.

    **Restarts.** By default each draw has 4 to 32 restarts, more on small problems. After a warm-up
    only the best quarter continue, and at least two.

    **Stopping.** Restarts run in rounds of 4 steps, and stop between rounds. A restart has
    converged after the number of steps below without the given improvement. A step whose value is
    well below the restart's best counts as a fifth of a step.

    | Problem size | Warm-up | Converged after | Early pruning |
    |---|---|---|---|
    | A `Parametric` with a bounded output or loss | 20 steps | 16 steps under 0.1% | no |
    | Up to `2**20`, or any with `restarts` set | 12 steps | 10 steps under 0.03% | no |
    | A larger `MLP`, unless l1 with one hidden layer | 8 steps | 10 steps under 0.03% | yes |
    | A `Parametric` above `2**26` | 4 steps | 4 steps under 0.3% | yes |
    | Any other | 8 steps | 8 steps under 0.1% | yes |

    For a `Parametric` above `2**26`, only one restart continues after the warm-up, so `agreement`
    is uninformative. Early pruning stops a restart in two cases. Either its gap to the best value
    exceeds 50 times its recent change per step, or that gap is under 1% and its distance from the
    best weights is under 30% of their norm. With an `optimizer`, there is no early pruning, and the
    warm-up and the steps to convergence are five times as long.

    Args:
        optimizer: An Optax optimizer, or None for the default. It minimizes minus the mean of
            multiplier times output. Adam's per-coordinate scaling conflicts with a Euclidean
            projection, so it tends to end a few percent lower.
        steps: The maximum number of steps of a restart, which stops earlier once it converges.
        restarts: The number of restarts for each draw, none of which is pruned. None chooses it
            from the size of the problem.

    Raises:
        TypeError: If `optimizer` has no `init` and `update`, or a count is not an integer.
        ValueError: If `steps` is outside 1 to 1,000,000, or `restarts` outside 1 to 4,096.

    Examples:
        >>> import optax
        >>> import radjax as rj
        >>> solver = rj.Ascent(optax.sgd(0.5, momentum=0.9), steps=200, restarts=4)
        >>> solver.steps, solver.restarts
        (200, 4)
    """

    optimizer: OptionalOptimizer = eqx.field(static=True)
    steps: int = eqx.field(static=True)
    restarts: int | None = eqx.field(static=True)

    def __init__(
        self,
        optimizer: OptionalOptimizer = None,
        *,
        steps: int = 500,
        restarts: int | None = None,
    ) -> None:
        is_optimizer = hasattr(optimizer, "init") and hasattr(optimizer, "update")
        if optimizer is not None and not is_optimizer:
            raise TypeError(
                "a solver's optimizer must be an Optax optimizer such as optax.adam(0.01), "
                f"not {optimizer!r}"
            )
        self.optimizer = optimizer
        self.steps = checks.validate_count("steps", steps, 10**6)
        self.restarts = (
            None if restarts is None else checks.validate_count("restarts", restarts, 4096)
        )


def convert_to_solver(solver: Ascent | OptionalOptimizer) -> Ascent:
    """Convert a `solver` argument to an `Ascent`."""
    return solver if isinstance(solver, Ascent) else Ascent(solver)


def choose_schedule_length(solver: Ascent, default_step_count: int) -> int:
    return min(solver.steps, max(default_step_count, solver.steps // STEP_LIMIT_DIVISOR))


class AscentResult(NamedTuple):
    """The best feasible point of each draw. `value` is NaN if a restart had a non-finite value."""

    value: Any
    params: Params
    sign: Any
    converged: Any
    agreed: Any  # a second restart came within AGREEMENT_RTOL
    diverged: Any
    step_count: Any  # of all restarts together


def run_ascent(
    parameterization: Parameterization,
    multipliers: Any,
    starts: Starts,
    solver: Ascent,
    *,
    draw_count: int,
    row_count: int,
    baseline: Any = None,
    incumbent: AnyArray | None = None,
    intervals: RowIntervals | None = None,
    config: StoppingConfig = MEDIUM_PROBLEM_CONFIG,
    extrapolate: bool = False,
    objective_type: type[CorrelationObjective] = CorrelationObjective,
) -> AscentResult:
    """Maximize the correlation with each draw of the (draws, rows, ...) `multipliers`.

    Each round is one device call that advances a fixed number of running restarts.

    Args:
        starts: The (draws, restarts) initial points.
        draw_count: The number of draws that take steps. Later draws are padding.
        row_count: The number of rows, excluding padding.
        baseline: For each draw, the value from which tolerances are measured. The default is zero.
        incumbent: For each draw, a value from another search. Restarts far below it are pruned,
            except for the best one.
        intervals: Required if the outputs may have ambiguous signs.
        config: The stopping rules. Unless they center the multipliers, a small problem, or one
            with `solver.restarts`, has its own.
        extrapolate: As in `NormalizedMomentum`.
        objective_type: A subclass may maximize over some of the coordinates in closed form.
    """
    backend = get_backend()
    group_width, restart_count = starts.signs.shape
    is_small = _is_small(parameterization)
    xp: Any = jnp if checks.is_tracing() else np
    baseline = (
        xp.zeros(group_width, multipliers.dtype) if baseline is None else copy_to_host(baseline)
    )
    if (solver.restarts or is_small) and not (config.centered_steps or config.scheduled_steps):
        config = SMALL_PROBLEM_CONFIG
    rules = _build_rules(solver, config, restart_count, baseline[:, None])
    if incumbent is not None:
        rules = rules._replace(incumbent=incumbent[:, None])
    active_count = _choose_active_count(parameterization, group_width * rules.top_k)
    row_entries = max(active_count, group_width) * parameterization.activation_count
    max_tile_rows = backend.search_tile_entries // row_entries
    objective = objective_type(parameterization, max_tile_rows, intervals, config.centered_steps)
    if config.scheduled_steps:
        objective = objective._replace(schedule_length=np.float32(rules.max_steps))
    problem = AscentProblem(
        objective=objective,
        step_objective=_choose_step_objective(objective, multipliers),
        multipliers=multipliers,
        starts=starts,
        row_count=np.int32(row_count),
        max_steps=np.int32(rules.max_steps),
        optimizer=solver.optimizer,
        extrapolate=extrapolate,
        backtrack=parameterization.is_opaque,
    )
    problem = copy_to_device(problem)
    partitioned = partition_pytree(problem)  # once, so that no round flattens it again
    half_count = active_count // 2
    can_narrow = xp is np and not (is_small or config.scheduled_steps) and half_count > 0

    def run_next_round(
        state: tuple[RestartPool, RestartStatus],
    ) -> tuple[RestartPool, RestartStatus]:
        pool, status = state
        indices = rules.select_restarts(status, active_count)
        # The last few restarts of a large problem run in a second program of half the width.
        if can_narrow and status.step_count.any() and indices[half_count] == status.step_count.size:
            indices = indices[:half_count]
        pool, summary = run_round(pool, partitioned, indices, rules.config.prune_early)
        return pool, rules.update_status(status, copy_to_host(summary))

    initial = create_pool(problem), rules.create_status(restart_count, draw_count, xp)
    pool, status = run_while(
        lambda state: rules.is_running(state[1]).any(), run_next_round, initial
    )

    best_restarts = xp.where(xp.isnan(status.best_value), np.inf, status.best_value).argmax(1)
    best_indices = (xp.arange(group_width) * restart_count + best_restarts).astype(np.int32)
    best = RestartStatus(*(field.ravel()[best_indices] for field in status))
    value, params, sign, scaling_gains = evaluate_restarts(pool, partitioned, best_indices)
    scale = xp.abs(best.best_value - baseline)
    converged = rules.has_converged(best) | (0 < config.scheduled_steps <= solver.steps)
    diverged = xp.zeros_like(converged)
    if scaling_gains is not None:
        late_gain = best.best_value - best.three_quarter_value
        is_rising = ~converged & (late_gain > DIVERGENCE_RTOL * scale)
        gains_from_scaling = copy_to_host(scaling_gains) > SCALING_GAIN_RTOL * scale[:, None]
        diverged = is_rising | gains_from_scaling.all(1)
    is_near_best = status.best_value >= (best.best_value - AGREEMENT_RTOL * scale)[:, None]
    return AscentResult(
        value=xp.where(xp.isnan(best.best_value), np.nan, copy_to_host(value)),
        params=params,
        sign=sign,
        converged=converged,
        agreed=is_near_best.sum(1) > 1,
        diverged=diverged,
        step_count=status.step_count.sum(1),
    )


def continue_ascent(
    parameterization: Parameterization, multipliers: Any, starts: Starts, step_count: int
) -> tuple[Any, Params]:
    """Take a few steps from one start for each draw, which is near a maximum; see `run_ascent`."""
    max_tile_rows = get_backend().search_tile_entries // parameterization.activation_count
    objective = CorrelationObjective(parameterization, max_tile_rows)
    problem = AscentProblem(
        objective=objective,
        step_objective=_choose_step_objective(objective, multipliers),
        multipliers=multipliers,
        starts=starts,
        row_count=np.int32(parameterization.row_count),
        max_steps=np.int32(step_count),
        optimizer=None,
        extrapolate=False,
        backtrack=parameterization.is_opaque,
    )
    return run_fixed_steps(copy_to_device(problem), step_count)


def _is_small(parameterization: Parameterization) -> bool:
    return parameterization.row_count * parameterization.cost_per_row <= MAX_SMALL_COST


def _choose_step_objective(
    objective: CorrelationObjective, multipliers: Any
) -> CorrelationObjective:
    is_large_float32 = multipliers.dtype == np.float32 and not _is_small(objective.parameterization)
    in_bfloat16 = get_backend().searches_in_bfloat16 and is_large_float32
    return objective.round_to_bfloat16() if in_bfloat16 else objective


def _build_rules(
    solver: Ascent, config: StoppingConfig, restart_count: int, baseline: AnyArray
) -> StoppingRules:
    factor = 1 if solver.optimizer is None else USER_OPTIMIZER_FACTOR
    prune_early = config.prune_early and solver.optimizer is None and restart_count > 1
    top_k = max(restart_count // 4, config.min_top_k)
    max_steps = solver.steps
    max_stall_count = factor * config.max_steps_without_improvement * OVERSHOOTS_PER_STALL
    if config.scheduled_steps:
        # The initial point is step 0, so the default schedule fills whole rounds.
        max_steps = max(choose_schedule_length(solver, config.scheduled_steps) - 1, 1)
        max_stall_count = (max_steps + 1) * OVERSHOOTS_PER_STALL
    return StoppingRules(
        config=config._replace(warmup_steps=factor * config.warmup_steps, prune_early=prune_early),
        max_steps=max_steps,
        max_stall_count=max_stall_count,
        top_k=restart_count if solver.restarts else min(top_k, restart_count),
        baseline=baseline,
    )


def _choose_active_count(parameterization: Parameterization, max_count: int) -> int:
    """Choose the number of restarts in a round: the fewest that saturate the device.

    A round computes a fixed number of restarts, whether or not they are still running.
    """
    cost = parameterization.row_count * (parameterization.cost_per_row + 32)
    count_by_cost = get_backend().search_step_cost / cost
    count_by_width = MIN_PRODUCT_WIDTH / parameterization.product_width
    return floor_power_of_two(max(count_by_cost, count_by_width), 1, max_count)
