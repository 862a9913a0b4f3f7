"""Time each library in its own process, which isolates its cold time and its peak memory."""

import contextlib
import functools
import multiprocessing
import os
import resource
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

lazy import jax

from experiments.timing import Run, time_call, time_run

from .cases import CASES
from .cases.base import LEARNING_RATES
from .roofline import Work, measure_throughput

ROUND_SECONDS = 0.7


class Job(NamedTuple):
    case_name: str
    library: str  # "radjax", or one of the case's `libraries`


class TimedCall(NamedTuple):
    seconds: float
    mean: float
    standard_deviation: float


class Measurement(NamedTuple):
    cold_seconds: float  # the first call, with compilation
    warm_seconds: float  # the fastest later call, because other load can only add time
    value: float  # the mean result; of the best learning rate, if there are several
    standard_deviation: float  # over the draws of one call
    peak_bytes: int


def start_worker() -> ProcessPoolExecutor:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the processes share any GPU
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def run_in_subprocess[T](function: Callable[..., T], *arguments: object) -> T:
    with start_worker() as worker:
        return worker.submit(function, *arguments).result()


def time_python_command(*arguments: object, cache_directory: str) -> float:
    command = [sys.executable, *map(str, arguments)]
    env = os.environ | {"XDG_CACHE_HOME": cache_directory}
    return time_call(lambda: subprocess.run(command, check=True, capture_output=True, env=env))[0]


def measure_jobs(jobs: list[Job], on_gpu: bool) -> tuple[dict[Job, Measurement], list[Work]]:
    """Return each job's measurement, and the machine's throughputs if the case counts its work.

    The jobs run in interleaved rounds, so that a temporary slowdown of the machine affects all of
    them. A job that fails is omitted.
    """
    calls_by_job: dict[Job, list[TimedCall]] = {job: [] for job in jobs}
    throughputs = []
    measurements = {}
    with contextlib.ExitStack() as stack:
        workers = {job: stack.enter_context(start_worker()) for job in jobs}
        probe_worker = stack.enter_context(start_worker())
        for round_index in range(len(LEARNING_RATES)):
            if hasattr(CASES[jobs[0].case_name], "count_work"):
                throughputs.append(probe_worker.submit(measure_throughput, on_gpu).result())
            for job, calls in list(calls_by_job.items()):
                try:
                    calls += workers[job].submit(run_round, job, round_index, on_gpu).result()
                except RuntimeError as error:  # usually out of memory
                    message = f"{job.library} failed on {job.case_name}: {str(error)[:200]}"
                    print(message, file=sys.stderr)
                    del calls_by_job[job]
        for job, calls in calls_by_job.items():
            first_call, *later_calls = calls
            best_mean = max(call.mean for call in calls)
            measurements[job] = Measurement(
                cold_seconds=first_call.seconds,
                warm_seconds=min(call.seconds for call in later_calls),
                value=best_mean
                if workers[job].submit(count_runs, job, on_gpu).result() > 1
                else first_call.mean,
                standard_deviation=first_call.standard_deviation,
                peak_bytes=workers[job].submit(get_peak_bytes, job.library, on_gpu).result(),
            )
    return measurements, throughputs


@functools.cache
def build_job_runs(job: Job, on_gpu: bool) -> list[Run]:
    case = CASES[job.case_name]
    return case.build_runs(job.library, case.get_size(on_gpu))


def count_runs(job: Job, on_gpu: bool) -> int:
    return len(build_job_runs(job, on_gpu))


def run_round(job: Job, round_index: int, on_gpu: bool) -> list[TimedCall]:
    runs = build_job_runs(job, on_gpu)
    return repeat_run(runs[round_index % len(runs)], ROUND_SECONDS)


def repeat_run(run: Run, min_seconds: float) -> list[TimedCall]:
    calls = []
    while sum(call.seconds for call in calls) < min_seconds:
        seconds, values = time_run(run)
        calls.append(TimedCall(seconds, float(values.mean()), float(values.std())))
    return calls


def format_duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.{1 if seconds < 0.1 else 0}f} ms"
    return f"{seconds:.{2 if seconds < 10 else 1}f} s"


def format_megabytes(byte_count: int) -> str:
    return f"{byte_count / 1e6:,.0f}"


def get_peak_bytes(library: str = "radjax", on_gpu: bool = False) -> int:
    """Return the accelerator's peak memory, or on a CPU the process's, with libraries and data."""
    if not on_gpu:
        unit_bytes = 1 if sys.platform == "darwin" else 1024
        return unit_bytes * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    if library == "torch":
        import torch

        return torch.cuda.max_memory_allocated()
    if library in ("jax", "radjax"):
        return jax.local_devices()[0].memory_stats()["peak_bytes_in_use"]
    return 0


def get_device_info() -> tuple[str, str]:
    """Return JAX's backend, and a description of its first device."""
    return jax.default_backend(), f"{jax.devices()[0].device_kind}, JAX {jax.__version__}"
