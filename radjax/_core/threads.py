"""NumPy work on all the cores of the host."""

import contextlib
import contextvars
import functools
import math
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
lazy from concurrent.futures import ThreadPoolExecutor

lazy import threadpoolctl

MAX_THREAD_COUNT = 16  # beyond it, the threads mostly wait for memory or for the GIL
MIN_PARALLEL_COST = 2**22  # multiplications, from which threads save more than they cost

_pool_lock = threading.Lock()


def count_threads() -> int:
    return min(os.process_cpu_count() or 1, MAX_THREAD_COUNT)


def get_thread_pools() -> threadpoolctl.ThreadpoolController:
    """Return the controller of the loaded BLAS and OpenMP libraries."""
    return _find_thread_pools(len(sys.modules))


@contextlib.contextmanager
def limit_thread_pools(user_api: str | None = None) -> Iterator[None]:
    """Limit the libraries to one thread. One that another caller has limited is not restored.

    Small matrix products also run under this limit. After each, BLAS's idle threads would
    otherwise spin for about 25 ms, on the cores that `map_on_cores` needs next.
    """
    pools = get_thread_pools()
    paths = [pool["filepath"] for pool in pools.info() if pool["num_threads"] != 1]
    with pools.select(filepath=paths).limit(limits=1, user_api=user_api):
        yield


@functools.lru_cache(1)
def _find_thread_pools(module_count: int) -> threadpoolctl.ThreadpoolController:
    """The scan of the loaded libraries takes milliseconds, so it is cached by `module_count`."""
    return threadpoolctl.ThreadpoolController()


def map_on_cores[Part, Result](
    function: Callable[[Part], Result], parts: Iterable[Part], cost: float = math.inf
) -> list[Result]:
    """Run `map`, in threads if `cost`, in multiplications, is at least MIN_PARALLEL_COST.

    `function` must not use JAX, whose settings are thread-local. BLAS is limited to one thread
    during the call, to avoid oversubscription. That limit is global, so a call that overlaps
    another runs serially.
    """
    parts = list(parts)
    thread_count = min(len(parts), count_threads()) if cost >= MIN_PARALLEL_COST else 1
    if thread_count < 2 or not _pool_lock.acquire(blocking=False):
        return list(map(function, parts))
    context = contextvars.copy_context()  # includes NumPy's error state
    try:
        with (
            limit_thread_pools("blas"),
            ThreadPoolExecutor(thread_count) as executor,
        ):
            return list(executor.map(lambda part: context.copy().run(function, part), parts))
    finally:
        _pool_lock.release()
