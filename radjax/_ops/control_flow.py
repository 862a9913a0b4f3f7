"""Control flow that runs in Python on concrete values, and as XLA operations under a trace.

A pass over the data is written once with these. Called directly, it is a sequence of short device
calls, so Ctrl-C is prompt and a branch that is not taken is never compiled. Under `jit`, it is one
program whose `fold_range` and `map_range` loops have static trip counts.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .._core.checks import is_traced, is_tracing
from .._core.pytree import stack_leaves
from .._core.types import AnyArray, DynamicInt, PyTree
from .program import copy_to_host


def fold_range[Carry](
    step: Callable[[Any, Carry], Carry], count: int | DynamicInt, carry: Carry
) -> Carry:
    """Apply carry = step(index, carry) for each int32 index below `count`."""
    if is_tracing() and (is_traced(count) or count > 1):
        trip_count = count if is_traced(count) else int(count)
        return lax.fori_loop(
            0, trip_count, lambda index, carry: step(jnp.int32(index), carry), carry
        )
    for index in range(count):
        carry = wait_for_previous(carry, step(np.int32(index), carry))
    return carry


def map_range[Result](function: Callable[[Any], Result], count: int) -> Result:
    """Stack `function(index)` for each int32 index below `count`; in NumPy unless traced."""
    if not is_tracing():
        return stack_leaves([copy_to_host(function(np.int32(index))) for index in range(count)])
    if count == 1:
        return jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], function(np.int32(0)))
    return lax.map(function, np.arange(count, dtype=np.int32))


def wait_for_previous[Result](previous: PyTree, result: Result) -> Result:
    """Return `result` once `previous` is ready, so that one iteration is queued at a time."""
    if not is_tracing():
        jax.block_until_ready(previous)
    return result


def select_branch[Result](
    predicate: AnyArray | np.bool_ | bool,
    if_true: Callable[[], Result],
    if_false: Callable[[], Result],
) -> Result:
    """As `lax.cond`. With a concrete `predicate`, only the selected branch is traced."""
    if is_traced(predicate):
        return lax.cond(predicate, if_true, if_false)
    return if_true() if predicate else if_false()


def run_while[State](
    should_continue: Callable[[State], Any], step: Callable[[State], State], state: State
) -> State:
    """As `lax.while_loop`, or outside a trace a Python loop."""
    if is_tracing():
        return lax.while_loop(should_continue, step, state)
    while should_continue(state):
        state = step(state)
    return state
