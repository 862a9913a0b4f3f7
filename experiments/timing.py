"""Wall-clock timing of single calls."""

import time
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

type Run = Callable[[], ArrayLike]  # returns one supremum per draw, or a single value


def time_call[T](function: Callable[[], T]) -> tuple[float, T]:
    """Return the seconds that `function` takes, and its result."""
    start_time = time.perf_counter()
    result = function()
    return time.perf_counter() - start_time, result


def time_run(run: Run) -> tuple[float, np.ndarray]:
    """Time `run` and the copy of its result to the host, which waits for the device."""
    return time_call(lambda: np.asarray(run()))
