"""Time as a function of the row count, and memory in addition to the data, on a CPU."""

import tempfile
import threading
from pathlib import Path

import numpy as np

import radjax as rj
from experiments.tables import print_header, print_row
from experiments.timing import time_run

from . import sparse_certificates
from .cases.base import Size, build_exact_classes
from .measure import format_megabytes, get_peak_bytes, run_in_subprocess

FEATURE_COUNT = 32
FAMILIES = {"linear": "linear_l1", "kernel": "kernel_rbf", "stumps": "stumps"}
# (class, row count, draw count). Each is also timed on a tenth of the rows.
CASES = ("linear", 10**7, 1024), ("kernel", 200_000, 128), ("stumps", 10**6, 256)
MAPPED_ROW_COUNT, MAPPED_DRAW_COUNT = 50_000_000, 256


def compute_suprema(name: str, x: np.ndarray, draw_count: int) -> np.ndarray:
    function_class = build_exact_classes(Size(*x.shape, draw_count))[FAMILIES[name]]
    return rj.rademacher(function_class, x, key=0, draws=draw_count).suprema


def measure_array(name: str, dtype: str, row_count: int, draw_count: int) -> tuple[float, int]:
    """Return the warm seconds, and the process's peak bytes less the data. They include JAX."""
    x = np.random.default_rng(0).standard_normal((row_count, FEATURE_COUNT), dtype)
    seconds = [time_run(lambda: compute_suprema(name, x, draw_count))[0] for _ in range(3)]
    return min(seconds[1:]), get_peak_bytes() - x.nbytes


def measure_mapped_file(path: Path) -> tuple[float, int]:
    """Return the cold seconds, and Linux's peak anonymous memory, which excludes mapped pages."""
    byte_counts = []
    finished = threading.Event()

    def poll_memory() -> None:
        while not finished.wait(0.02):
            status = Path("/proc/self/status").read_text()
            byte_counts.append(1024 * int(status.partition("RssAnon:")[2].split()[0]))

    threading.Thread(target=poll_memory, daemon=True).start()
    seconds, _ = time_run(
        lambda: compute_suprema("linear", np.load(path, mmap_mode="r"), MAPPED_DRAW_COUNT)
    )
    finished.set()
    return seconds, max(byte_counts)


def write_rows(path: Path) -> None:
    rows = np.lib.format.open_memmap(path, "w+", "float32", (MAPPED_ROW_COUNT, FEATURE_COUNT))
    generator = np.random.default_rng(0)
    for chunk in np.array_split(rows, 100):
        generator.standard_normal(dtype=np.float32, out=chunk)


def print_result(
    case: tuple[str, str, int, int], result: tuple[float, int], ratio: str = ""
) -> None:
    name, storage, row_count, draw_count = case
    seconds, byte_count = result
    counts = f"{row_count:,}", f"{draw_count:,}"
    print_row(name, storage, *counts, f"{seconds:.2f} s", ratio, format_megabytes(byte_count))


def print_table() -> None:
    ratio_column = "Ratio to a tenth of the rows"
    print_header("Class", "Data", "Rows", "Draws", "Time", ratio_column, "Peak MB above the data")
    for name, row_count, draw_count in CASES:
        case = name, "float32", row_count, draw_count
        small = run_in_subprocess(measure_array, name, "float32", row_count // 10, draw_count)
        large = run_in_subprocess(measure_array, *case)
        print_result(case, large, f"{large[0] / small[0]:.1f}×")
    for case in ("linear", "float32", 10**7, 4096), ("linear", "float64", 10**7, 1024):
        print_result(case, run_in_subprocess(measure_array, *case))
    for class_count in sparse_certificates.CLASS_COUNTS:
        case = f"certify, {class_count} classes", "sparse", sparse_certificates.ROW_COUNT, 0
        print_result(case, run_in_subprocess(sparse_certificates.measure_certificate, class_count))
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "rows.npy"
        run_in_subprocess(write_rows, path)
        case = "linear", "a mapped file", MAPPED_ROW_COUNT, MAPPED_DRAW_COUNT
        print_result(case, run_in_subprocess(measure_mapped_file, path))
