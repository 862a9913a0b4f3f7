"""The monitor as a wrapper around an Optax optimizer."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from .._core.checks import get_signature
from .._core.types import PyTree
from .._models.readers.frameworks import find_adapter
from .._ops.program import jit
from .complexity_estimator import WarmStartState
from .holdout_bound import limit_evaluations
from .logs.log import LogTarget, convert_to_log
from .margin_metrics import Metrics

type UpdateResult = tuple[Metrics, WarmStartState | None]


class WatchedState(NamedTuple):
    """The state of `Monitor.watch`. The field names are keys in users' checkpoints.

    Attributes:
        inner_state: the state of the wrapped optimizer.
        updates: the number of updates so far.
        metrics: the latest metrics, with the update count at which they were computed as `step`.
        search: the warm start of the complexity estimate.
    """

    inner_state: optax.OptState
    updates: Array
    metrics: Metrics
    search: WarmStartState | None


@jax.custom_batching.custom_vmap
def _reduce_any_across_vmap(flag: Array) -> Array:
    """Under `vmap`, a `cond` on a batched predicate would run both branches at every step."""
    return flag.any()


_reduce_any_across_vmap.def_vmap(lambda size, batched, flag: (_reduce_any_across_vmap(flag), False))


@jax.custom_batching.custom_vmap
def _count_ensemble_members(value: Array) -> Array:
    """Return the product of the sizes of the `vmap` axes along which `value` varies."""
    return jnp.float32(1)


_count_ensemble_members.def_vmap(
    lambda size, batched, value: (size * _count_ensemble_members(value), False)
)


def _add_extra_args_support(optimizer: Any) -> optax.GradientTransformationExtraArgs:
    """`optax.with_extra_args_support` tests the type, so it drops a `MultiSteps`' arguments."""
    kinds = [parameter.kind for parameter in get_signature(optimizer.update).parameters.values()]
    if len(kinds) > 3 or inspect.Parameter.VAR_KEYWORD in kinds:
        return optimizer
    return optax.with_extra_args_support(optimizer)


def wrap_optimizer(
    measure_model: Callable[[PyTree, WarmStartState | None], UpdateResult],
    optimizer: object,
    model: PyTree,
    interval: int,
    max_evaluations: int,
    log: LogTarget | None,
) -> optax.GradientTransformationExtraArgs:
    """Return `optimizer`, extended to call `measure_model` after every `interval` updates."""
    if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise TypeError(
            "optimizer must be an Optax optimizer such as optax.adam(0.01), "
            f"not a {type(optimizer).__name__}"
        )
    inner = _add_extra_args_support(optimizer)
    build_model = find_adapter(model).bind_frozen_parts(model)
    log_metrics = convert_to_log(log)

    def measure_at_step(
        params: PyTree, step: Array, warm_start: WarmStartState | None
    ) -> UpdateResult:
        metrics, warm_start = measure_model(build_model(params), warm_start)
        # The initial weights are the first evaluation of each member of an ensemble.
        member_count = _count_ensemble_members(metrics["bound"])
        count = (step // interval + 1).astype(jnp.float32) * member_count
        return limit_evaluations(metrics, count, max_evaluations) | {"step": step}, warm_start

    def init(params: PyTree) -> WatchedState:
        """Nothing is logged: a resumed run calls this too, and step 0 would replace its history."""
        metrics, warm_start = measure_at_step(params, jnp.int32(0), None)
        return WatchedState(inner.init(params), jnp.int32(0), metrics, warm_start)

    @jit
    def refresh_metrics(
        params: PyTree, updates: PyTree, step: Array, previous: UpdateResult
    ) -> UpdateResult:
        def apply_update(update: PyTree, param: PyTree) -> PyTree:
            return param if update is None else optax.apply_updates(param, update)

        def measure_and_log() -> UpdateResult:
            updated = jax.tree.map(apply_update, updates, params, is_leaf=lambda node: node is None)
            metrics, warm_start = measure_at_step(updated, step, previous[1])
            result = optax.tree.where(is_due, (metrics, warm_start), previous)
            if log_metrics is not None:
                log_metrics(result[0])
            return result

        is_due = step % interval == 0
        return lax.cond(_reduce_any_across_vmap(is_due), measure_and_log, lambda: previous)

    def update(
        updates: PyTree, state: WatchedState, params: PyTree = None, **extra_args: object
    ) -> tuple[PyTree, WatchedState]:
        if params is None:
            raise ValueError(
                "params is None, but a watched optimizer needs the weights: "
                "call optimizer.update(grads, state, params)"
            )
        updates, inner_state = inner.update(updates, state.inner_state, params, **extra_args)
        step = optax.safe_increment(state.updates)
        metrics, warm_start = refresh_metrics(params, updates, step, (state.metrics, state.search))
        return updates, WatchedState(inner_state, step, metrics, warm_start)

    return optax.GradientTransformationExtraArgs(init, update)  # pyright: ignore
