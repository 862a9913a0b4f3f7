"""The fits of a batch of draws, in this process and in joblib's worker processes.

A thread of this process starts to fit at once. If the remaining fits are predicted to take long
enough, the workers start meanwhile, and take over when they have imported the learner. So a cheap
learner never waits for a process, and the calling thread stays responsive to Ctrl-C.
"""

import collections
import contextlib
import multiprocessing
import os
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor
from typing import Any

import joblib
import numpy as np

from .._core.progress import ReportProgress, show_progress
from .._core.seeding import preserve_global_generators
from .._core.threads import limit_thread_pools
from .._ops.program import raise_if_cancelled
from .learner_fit import Fitter, Sample, initialize_worker, load_fitter, predict_in_worker

POLL_SECONDS = 0.01
# The predicted time of the remaining fits above which workers are started, and are used.
MIN_START_SECONDS = 1.0
MIN_DISPATCH_SECONDS = 0.1
WARNING_MODULES = "builtins", "numpy", "sklearn"

_run_lock = threading.RLock()  # the threads of several devices share the cores and the generators
_worker_starter = ThreadPoolExecutor(1)
_has_workers = threading.Event()


def predict_draws(
    fitter: Fitter, x: Sample, multipliers: np.ndarray, key: int, n_jobs: int
) -> np.ndarray:
    """Return the (draws, n) int8 predictions for nonzero draws.

    Unless `n_jobs` is 1, each fit uses one thread wherever it runs, so that its rounding does not
    depend on the number of workers.
    """
    run = _BatchRun(fitter.prepare_run(is_single_threaded=n_jobs != 1), x, multipliers, key)
    if isinstance(threading.current_thread(), _FitThread):  # a learner that calls another
        run.fit_locally(lambda: None)
        return run.predictions
    with _run_lock, show_progress("fits") as report:
        if n_jobs == 1:
            run.fit_locally(lambda: run.report_progress(report))
        else:
            _fit_in_parallel(run, _count_workers(n_jobs, len(multipliers)), report)
    return run.predictions


class _BatchRun:
    """The state that the local thread and the workers share. Each takes draws from `pending`."""

    def __init__(self, fitter: Fitter, x: Sample, multipliers: np.ndarray, key: int) -> None:
        self.fitter = fitter
        self.x = x
        self.multipliers = multipliers
        self.key = key
        self.predictions = np.empty(multipliers.shape, np.int8)
        self.pending = collections.deque(range(len(multipliers)))
        self.finished_indices: list[int] = []
        self.is_dispatched = False
        self._start_time = time.monotonic()

    def take_indices(self, is_local: bool) -> Iterator[int]:
        with contextlib.suppress(IndexError):
            while not (is_local and self.is_dispatched):
                yield self.pending.popleft()

    def store_result(self, index: int, predictions: np.ndarray) -> None:
        self.predictions[index] = predictions
        self.finished_indices.append(index)

    def fit_locally(self, on_result: Callable[[], None]) -> None:
        with preserve_global_generators():
            for index in self.take_indices(is_local=True):
                draw = self.multipliers[index]
                self.store_result(index, self.fitter.predict_draw(self.x, draw, self.key))
                on_result()

    def report_progress(self, report: ReportProgress) -> None:
        raise_if_cancelled()
        report(len(self.finished_indices), len(self.multipliers))

    def predict_remaining_seconds(self) -> float:
        """The time of the pending fits in one process, if the running fit were to finish now."""
        fit_seconds = (time.monotonic() - self._start_time) / (len(self.finished_indices) + 1)
        return fit_seconds * len(self.pending)


class _FitThread(threading.Thread):
    """A daemon, since after Ctrl-C a fit in native code cannot be stopped."""

    def __init__(self, batch_run: _BatchRun) -> None:
        super().__init__(daemon=True)
        self.batch_run = batch_run
        self.error: BaseException | None = None

    def run(self) -> None:
        try:
            with _limit_threads():
                self.batch_run.fit_locally(lambda: None)
        except BaseException as error:
            self.error = error
            self.batch_run.pending.clear()


def _fit_in_parallel(run: _BatchRun, worker_count: int, report: ReportProgress) -> None:
    thread = _FitThread(run)
    startup: Future[object] | None = None
    thread.start()
    try:
        while thread.is_alive():
            thread.join(POLL_SECONDS)
            run.report_progress(report)
            seconds = run.predict_remaining_seconds()
            if worker_count == 1 or seconds < MIN_DISPATCH_SECONDS:
                continue
            if startup is None and (_has_workers.is_set() or seconds >= MIN_START_SECONDS):
                startup = _worker_starter.submit(_start_workers, run.fitter, worker_count)
            elif startup and startup.done():
                if error := startup.exception():
                    _warn_about_serial_fits(run.fitter, error)
                    worker_count = 1
                else:
                    _fit_in_workers(run, worker_count, report)
    except ValueError:
        run.pending.clear()
        thread.join()  # it restores the global generators and the thread limits
        raise
    finally:
        run.pending.clear()
    if thread.error:
        raise thread.error


def _start_workers(fitter: Fitter, worker_count: int) -> None:
    list(_run_tasks(load_fitter, [(fitter,)] * worker_count, worker_count))
    _has_workers.set()


def _fit_in_workers(run: _BatchRun, worker_count: int, report: ReportProgress) -> None:
    run.is_dispatched = True
    # To unpickle another category, a worker would import its library, such as JAX.
    filters = [
        entry for entry in warnings.filters if entry[2].__module__.startswith(WARNING_MODULES)
    ]
    tasks = (
        (filters, index, run.fitter, run.x, run.multipliers[index], run.key)
        for index in run.take_indices(is_local=False)
    )
    try:
        for result in _run_tasks(predict_in_worker, tasks, worker_count):
            run.store_result(*result)
            run.report_progress(report)
    except BrokenExecutor as error:
        raise ValueError(
            f"a worker process died while it fitted the learner {run.fitter.description}, from a "
            f"crash or a lack of memory with {worker_count} workers; lower n_jobs. {error}"
        ) from error


def _run_tasks(
    function: Callable[..., Any], arguments: Iterable[tuple[Any, ...]], worker_count: int
) -> Iterable[Any]:
    """Yield the results in any order. joblib shares each array above 1 MB as one memory map."""
    with joblib.parallel_config(
        "loky",
        inner_max_num_threads=1,
        initializer=initialize_worker,
        initargs=(os.getpid(), _get_code_version()),
    ):
        parallel = joblib.Parallel(worker_count, return_as="generator_unordered")
    return parallel(joblib.delayed(function)(*task) for task in arguments)


def _get_code_version() -> object:
    """A value that changes when a running worker could import other code than this process has."""
    library_prefixes = sys.prefix, sys.base_prefix, os.path.dirname(os.path.dirname(__file__))
    modification_times = {}
    for module in list(sys.modules.values()):
        path = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(path, str) and not path.startswith(library_prefixes):
            with contextlib.suppress(OSError):
                modification_times[path] = os.stat(path).st_mtime_ns
    return os.getcwd(), sys.path.copy(), modification_times


def _count_workers(n_jobs: int, draw_count: int) -> int:
    if multiprocessing.current_process().daemon:  # such as a Dask worker; it cannot have children
        return 1
    worker_count = n_jobs if n_jobs > 0 else joblib.cpu_count() + 1 + n_jobs
    return max(min(worker_count, draw_count), 1)


def _warn_about_serial_fits(fitter: Fitter, error: BaseException) -> None:
    warnings.warn(
        f"the learner {fitter.description} cannot be sent to worker processes, so it runs on one "
        f"core ({type(error).__name__}: {error}). Make it picklable, or pass n_jobs=1",
        stacklevel=2,
    )


@contextlib.contextmanager
def _limit_threads() -> Iterator[None]:
    """Limit BLAS, OpenMP and PyTorch to one thread, as they are in a worker."""
    with contextlib.ExitStack() as stack:
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
        stack.enter_context(limit_thread_pools())
        yield
