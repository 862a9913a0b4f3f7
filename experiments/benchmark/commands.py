"""Whole `radjax estimate` processes on the penguins, with a cold and a warm compilation cache."""

import tempfile

import numpy as np

import radjax as rj
from experiments.tables import print_header, print_row

from .measure import time_python_command

REPEAT_COUNT = 5
REFERENCE_COMMAND = "-c", "import jax; jax.numpy.ones(3) + 1"
# By `--class` option: the cold and the warm target, as multiples of the reference command's time.
TARGETS = {
    "linear": (1.5, 1.5),
    "linear --estimator gaussian": (1.5, 1.5),
    "linear --estimator discrepancy": (1.5, 1.5),
    "kernel": (1.5, 1.5),
    "stumps": (1.5, 1.5),
    "trees --set depth=4": (3, 2),
    "two-layer": (3, 2),
    "mlp --set widths=32,32": (4, 2),
}


def time_commands(options: str) -> list[float]:
    """Return the seconds of the reference command, and of the first and the second estimate."""
    arguments = f"--draws 32 --class {options}".split()
    command = "-m", "radjax", "estimate", rj.datasets.PENGUINS_CSV, *arguments
    with tempfile.TemporaryDirectory() as directory:
        return [
            time_python_command(*arguments, cache_directory=directory)
            for arguments in (REFERENCE_COMMAND, command, command)
        ]


def print_table() -> None:
    print_header(
        "`--class`", "Empty cache", "Multiple", "Target", "Second run", "Multiple", "Target"
    )
    for options, targets in TARGETS.items():
        repeats = [time_commands(options) for _ in range(REPEAT_COUNT)]
        reference_seconds, *run_seconds = np.min(repeats, axis=0)
        cells = []
        for seconds, target in zip(run_seconds, targets, strict=True):
            cells += f"{seconds:.2f} s", f"{seconds / reference_seconds:.2f}", target
        print_row(f"`{options}`", *cells)
