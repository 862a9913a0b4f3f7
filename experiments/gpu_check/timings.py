"""Cold and warm times of radjax and of the baselines, on the benchmark's cases."""

import functools
from typing import NamedTuple

import jax
import numpy as np

from experiments.benchmark.cases import CASES, EXACT_CASES, get_baseline_name
from experiments.benchmark.cases.base import Size
from experiments.timing import time_run

from .report import Row, Status, Table, format_error, format_size
from .runner import free_device_memory

MIN_WARM_CALL_COUNT = 2
MAX_STANDARD_ERRORS = 6
BASELINE_RTOL = 2e-3  # the baselines multiply in TF32

TIMING_TABLE = Table(
    "Timings",
    "Cold is the first call, with compilation. Warm is the fastest later call. Ratio is the faster "
    "baseline's warm time over radjax's; a ratio under its target is not a failure. Means are of "
    "the suprema: an exact class fails if they differ by more than sampling error, and a search's "
    "baseline has the best of four learning rates.",
    (
        "n × d, draws",
        "radjax cold",
        "radjax warm",
        "jax cold",
        "jax warm",
        "torch cold",
        "torch warm",
        "Ratio",
        "Target",
        "Mean",
        "Baseline mean",
    ),
)


class Measurement(NamedTuple):
    cold_seconds: float
    warm_seconds: float
    suprema: np.ndarray  # of the run with the highest mean


def format_duration(seconds: float) -> str:
    return f"{seconds * 1000:.2f} ms" if seconds < 1 else f"{seconds:.2f} s"


@functools.cache
def measure_case(case_name: str, library: str, size: Size, min_seconds: float) -> Measurement:
    """Call each of the case's runs at least once, and repeat for `min_seconds` of warm calls."""
    free_device_memory()
    runs = CASES[case_name].build_runs(library, size)
    cold_seconds, suprema = time_run(runs[0])
    warm_seconds: list[float] = []
    results = [suprema]
    min_call_count = max(MIN_WARM_CALL_COUNT, len(runs) - 1)
    while len(warm_seconds) < min_call_count or sum(warm_seconds) < min_seconds:
        seconds, suprema = time_run(runs[(len(warm_seconds) + 1) % len(runs)])
        warm_seconds.append(seconds)
        if len(results) < len(runs):
            results.append(suprema)
    best_suprema = max(results, key=lambda result: np.nan_to_num(result.mean()))
    return Measurement(cold_seconds, min(warm_seconds), best_suprema)


def is_torch_on_backend() -> bool:
    """Whether PyTorch is importable and would compute on the same kind of device as JAX."""
    try:
        import torch
    except ImportError:
        return False
    return jax.default_backend() == ("gpu" if torch.cuda.is_available() else "cpu")


def are_means_consistent(first: np.ndarray, second: np.ndarray) -> bool:
    standard_error = np.sqrt(first.var(ddof=1) / len(first) + second.var(ddof=1) / len(second))
    tolerance = MAX_STANDARD_ERRORS * standard_error + BASELINE_RTOL * abs(second.mean())
    return bool(abs(first.mean() - second.mean()) <= tolerance)


def time_case(name: str, size: Size, with_baselines: bool, min_seconds: float, row: Row) -> Status:
    def record_measurement(case_name: str, library: str) -> Measurement:
        measurement = measure_case(
            case_name, library, size._replace(target_speedup=None), min_seconds
        )
        row.cells[f"{library} cold"] = format_duration(measurement.cold_seconds)
        row.cells[f"{library} warm"] = format_duration(measurement.warm_seconds)
        return measurement

    row.cells["n × d, draws"] = format_size(size)
    row.cells["Target"] = f"{size.target_speedup:g}×" if size.target_speedup else ""
    result = record_measurement(name, "radjax")
    row.cells["Mean"] = f"{result.suprema.mean():.5g}"
    if not np.isfinite(result.suprema).all():
        row.notes.append("the suprema are not all finite")
        return Status.FAILED

    baselines = []
    # PyTorch runs first: it can return its device memory, whereas JAX's pool only grows.
    for library in ("torch", "jax") if with_baselines else ():
        try:
            if library in CASES[name].libraries and (library == "jax" or is_torch_on_backend()):
                baselines.append(record_measurement(get_baseline_name(name), library))
        except Exception as error:
            row.notes.append(f"the {library} baseline raised {format_error(error)}")
    if not baselines:
        return Status.PASSED
    baseline = min(baselines, key=lambda measurement: measurement.warm_seconds)
    row.cells["Ratio"] = f"{baseline.warm_seconds / result.warm_seconds:.2f}×"
    row.cells["Baseline mean"] = f"{baseline.suprema.mean():.5g}"
    if name in EXACT_CASES and not are_means_consistent(result.suprema, baseline.suprema):
        row.notes.append("the means differ by more than sampling error")
        return Status.FAILED
    return Status.PASSED
