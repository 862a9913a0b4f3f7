"""Compilation of radjax's programs, and the JAX settings under which they run."""

import contextlib
import contextvars
import functools
import gc
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from pathlib import Path
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from .._core import race_workaround as race
from .._core.array_api import get_namespace
from .._core.arrays import remove_sharding
from .._core.checks import is_traced, is_tracing
from .._core.pytree import ARRAY_TYPES, PartitionedPytree, partition_pytree
from .backend import Backend, get_backend

MEMORY_MAPPINGS = Path("/proc/self/maps")
MAX_MAPPING_COUNT = 30_000  # Linux allows 65,530 by default

_cancellation: contextvars.ContextVar[threading.Event | None] = contextvars.ContextVar(
    "cancellation", default=None
)
_is_inside_program = contextvars.ContextVar("is_inside_program", default=False)
_has_new_programs = threading.Event()


def jit[Function: Callable[..., Any]](
    function: Function, *, donate_first: bool = False, sequential_sums: bool = False
) -> Function:
    """As `jax.jit`, for positional arguments and results whose non-array leaves are static.

    With `donate_first`, the call may overwrite the arrays of its first argument. With
    `sequential_sums`, a CPU does not split long sums into trees, which is faster and less accurate.
    """

    def trace_function(
        first: PartitionedPytree, rest: PartitionedPytree, backend: Backend
    ) -> PartitionedPytree:
        # `backend` is an argument because it must be part of the cache key.
        _has_new_programs.set()
        with allow_nested_programs(), allow_promotion():
            first, rest = jax.tree.map(remove_sharding, (first, rest))
            return partition_pytree(function(first.value, *rest.value))

    trace_function.__name__ = trace_function.__qualname__ = function.__name__

    @functools.cache
    def build_jitted(is_top_level_on_cpu: bool) -> Callable[..., PartitionedPytree]:
        options = {race.FUSION_OPTION: race.SAFE_FUSIONS} if race.IS_AFFECTED else {}
        if sequential_sums:
            options["xla_disable_hlo_passes"] = "tree_reduction_rewriter"
        return jax.jit(
            trace_function,
            static_argnums=2,
            donate_argnums=0 if donate_first else (),
            compiler_options=options if is_top_level_on_cpu else None,
        )

    @functools.wraps(function)
    def call_function(*arguments: object) -> Any:
        raise_if_cancelled()
        backend = get_backend()
        is_nested = is_tracing() and is_traced(jnp.zeros(()))
        if is_nested and not _is_inside_program.get():
            _check_outer_jit_is_safe()
        if _has_new_programs.is_set() and not is_nested:
            _has_new_programs.clear()
            clear_caches_near_mapping_limit()
        first = partition_pytree(arguments[0])
        rest = partition_pytree(arguments[1:])
        jitted = build_jitted(backend.platform == "cpu" and not is_nested)
        return jitted(first, rest, backend).value

    return cast(Function, call_function)


def raise_if_cancelled() -> None:
    """Stop a thread of `map_in_threads` whose caller was interrupted or has failed."""
    if (event := _cancellation.get()) and event.is_set():
        raise CancelledError


def jit_unless_on_host[Function: Callable[..., Any]](function: Function) -> Function:
    """As `jit`, but a call with only NumPy arrays runs in NumPy and compiles nothing."""
    jitted = jit(function)

    @functools.wraps(function)
    def call_function(*arguments: object) -> Any:
        is_on_host = get_namespace(arguments) is np and not is_tracing()
        return function(*arguments) if is_on_host else jitted(*arguments)

    return cast(Function, call_function)


def copy_to_device[Tree](tree: Tree) -> Tree:
    """Convert the NumPy leaves of `tree` to JAX arrays, which on a CPU may share their memory."""
    is_under_trace = is_tracing()

    def transfer_leaf(leaf: object) -> object:
        if is_under_trace and isinstance(leaf, ARRAY_TYPES):
            return jnp.asarray(leaf)
        return jax.device_put(leaf) if isinstance(leaf, np.ndarray | np.generic) else leaf

    return jax.tree.map(transfer_leaf, tree)


def copy_to_host[Tree](tree: Tree) -> Tree:
    """Convert the JAX leaves of `tree` to NumPy arrays, except under a JAX transformation."""
    if is_tracing():
        return tree
    leaves, structure = jax.tree.flatten(tree)
    for leaf in leaves:
        if isinstance(leaf, jax.Array):
            leaf.copy_to_host_async()
    return structure.unflatten(
        [np.asarray(leaf) if isinstance(leaf, jax.Array) else leaf for leaf in leaves]
    )


@contextlib.contextmanager
def bind_variable[Value](variable: contextvars.ContextVar[Value], value: Value) -> Iterator[None]:
    """As `with variable.set(value)`, which the older Python of many GPU hosts lacks."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def allow_nested_programs() -> contextlib.AbstractContextManager[None]:
    """Skip `_check_outer_jit_is_safe`, in a trace that is radjax's own or is never executed."""
    return bind_variable(_is_inside_program, True)


@contextlib.contextmanager
def allow_promotion() -> Iterator[None]:
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield


@contextlib.contextmanager
def isolate_settings() -> Iterator[None]:
    """Suspend the caller's mesh and promotion rules, and NumPy's floating-point warnings."""
    mesh_context = contextlib.nullcontext() if is_tracing() else jax.set_mesh(None)
    with mesh_context, allow_promotion(), np.errstate(all="ignore"):
        yield


def map_in_threads[Result](
    function: Callable[..., Result], *iterables: Iterable[Any], thread_count: int
) -> list[Result]:
    """Run `map` in threads that inherit the caller's JAX settings.

    After Ctrl-C or an exception, each thread stops at its next device call.
    """
    is_x64 = jax.config.jax_enable_x64  # pyright: ignore[reportAttributeAccessIssue]
    device = jax.config.jax_default_device  # pyright: ignore[reportAttributeAccessIssue]
    cancel_event = threading.Event()
    context = contextvars.copy_context()  # it has the caller's progress bar

    def call_function(*arguments: object) -> Result:
        with (
            jax.enable_x64(is_x64),
            jax.default_device(device),
            isolate_settings(),
            bind_variable(_cancellation, cancel_event),
        ):
            return copy_to_host(function(*arguments))

    def call_in_context(*arguments: object) -> Result:
        return context.copy().run(call_function, *arguments)

    with ThreadPoolExecutor(thread_count) as executor:
        try:
            return list(executor.map(call_in_context, *iterables))
        finally:
            cancel_event.set()


def clear_caches_near_mapping_limit() -> None:
    """Clear JAX's caches if the process has more than MAX_MAPPING_COUNT memory mappings.

    A CPU program holds up to hundreds of mappings, and XLA aborts at the kernel's limit.
    """
    if MEMORY_MAPPINGS.exists() and MEMORY_MAPPINGS.read_bytes().count(b"\n") > MAX_MAPPING_COUNT:
        jax.clear_caches()
        gc.collect()


def protect_from_race[**Arguments, Result](
    function: Callable[Arguments, Result],
) -> Callable[Arguments, Result]:
    """Decorate an entry point, so that it avoids the faulty fusion under `grad` or `vmap`.

    There, without `jit`, JAX compiles each loop separately and with no `compiler_options`. If
    XLA_FLAGS does not disable the fusion, the whole call becomes one of radjax's programs.
    """

    @functools.wraps(function)
    def call_function(*arguments: Arguments.args, **keyword_arguments: Arguments.kwargs) -> Result:
        if is_tracing() and not _is_inside_program.get() and _is_exposed_to_race():
            return jit(lambda _: function(*arguments, **keyword_arguments))(None)
        return function(*arguments, **keyword_arguments)

    return call_function


def _is_exposed_to_race() -> bool:
    is_parallel_cpu = get_backend().platform == "cpu" and os.process_cpu_count() != 1
    return race.IS_AFFECTED and is_parallel_cpu and _has_faulty_fusion()


def _check_outer_jit_is_safe() -> None:
    """Raise unless XLA_FLAGS protects the caller's `jit`, which ignores `compiler_options`."""
    if _is_exposed_to_race():
        raise RuntimeError(
            f"JAX {jax.__version__} computes some fused products incorrectly on a CPU, and its "
            "backend started without the flag that prevents it, so radjax cannot run inside your "
            "jit or scan. Import radjax before the first JAX computation, or set "
            f"XLA_FLAGS={race.SAFE_FLAG}. Calls outside jit are not affected"
        )


@functools.cache
def _has_faulty_fusion() -> bool:
    """Compile the faulty pattern with the process's own flags, and look for its fusion."""
    matrix = jax.ShapeDtypeStruct((512, 512), jnp.float32)
    with jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ())):
        traced = jax.jit(lambda a, b: (a @ b * b).sum(0)).trace(matrix, matrix)
        lowered = traced.lower(lowering_platforms=("cpu",))
    computations = (lowered.compile().as_text() or "").split("\n}\n")
    return any(
        " dot(" in text and " reduce(" in text and "ENTRY" not in text for text in computations
    )
