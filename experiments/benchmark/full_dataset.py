"""All 60,000 Fashion-MNIST training images, through `radjax estimate` and `rj.rademacher`."""

import tempfile
from pathlib import Path

import numpy as np

import radjax as rj
from experiments.fashion_mnist import load_images
from experiments.tables import print_header, print_row
from experiments.timing import time_run

from .measure import (
    format_duration,
    format_megabytes,
    get_peak_bytes,
    run_in_subprocess,
    time_python_command,
)
from .survey import evaluate_class

# (the command's options, the same class in Python, the draw count)
CASES = (
    ("linear --set norm=1", "Linear(norm=1)", 1024),
    ("kernel --set kernel.gamma=0.01", "Kernel(RBF(0.01))", 128),
    ("stumps", "Stumps()", 256),
    ("two-layer --set radius=2", "TwoLayer(2)", 32),
    ("mlp --set widths=128,128", "MLP((128, 128))", 32),
)


def measure_cold_call(expression: str, draw_count: int) -> tuple[str, str, str]:
    """Return the cells for a first call's time and value, and the process's peak memory."""
    x = load_images()
    function_class = evaluate_class(expression)
    seconds, suprema = time_run(
        lambda: rj.rademacher(function_class, x, key=0, draws=draw_count).suprema
    )
    return format_duration(seconds), f"{suprema.mean():.5f}", format_megabytes(get_peak_bytes())


def print_table() -> None:
    print_header("Class", "Draws", "Command", "Python, cold", "Value", "Peak MB")
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "fashion.npy"
        np.save(path, load_images())
        for options, expression, draw_count in CASES:
            arguments = f"--no-cache --draws {draw_count} --class {options}".split()
            seconds = time_python_command(
                "-m", "radjax", "estimate", path, *arguments, cache_directory=directory
            )
            cells = run_in_subprocess(measure_cold_call, expression, draw_count)
            print_row(f"`{expression}`", f"{draw_count:,}", format_duration(seconds), *cells)
