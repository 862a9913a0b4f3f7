"""Check the fused RBF quadratic form against XLA on a Hopper GPU, and time both.

Errors are the largest of any draw, relative to the mean absolute value of the reference. The exit
status is 1 if a variant raises, is inaccurate or times out, and 2 if there is no GPU.
"""

import argparse
import faulthandler
import functools
import statistics
import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np

from experiments.tables import print_header, print_row
from experiments.timing import time_call

from .kernel import BlockConfig, compute_fused_quadratic_form
from .reference import compute_tiled_quadratic_form, generate_operands

TOLERANCE = 1e-3
WARM_CALL_COUNT = 7
DEFAULT_TIMEOUT_SECONDS = 85
COLUMNS = ("n × d, draws", "Version", "Warm ms", "Speedup", "Error vs XLA", "vs float64", "Status")


class Case(NamedTuple):
    shape: tuple[int, int, int]  # (row_count, feature_count, draw_count)
    configs: tuple[BlockConfig, ...]


CASES = (
    Case(
        (262_144, 32, 128),
        (
            BlockConfig(2, 128),
            BlockConfig(2, 64),
            BlockConfig(3, 64),
            BlockConfig(2, 128, max_split_count=4),
            BlockConfig(3, 64, max_split_count=4),
        ),
    ),
    Case((65_536, 128, 256), (BlockConfig(2, 64),)),
    Case((20_001, 50, 40), (BlockConfig(2, 128), BlockConfig(3, 64))),
)


def time_function(function: Callable[[], jax.Array]) -> tuple[float, np.ndarray]:
    """Return the median warm time in seconds, and the results of all calls, stacked."""
    calls = [time_call(lambda: function().block_until_ready()) for _ in range(1 + WARM_CALL_COUNT)]
    durations, results = zip(*calls, strict=True)
    return statistics.median(durations[1:]), np.stack(results)


def compute_relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    return float(np.abs(actual - expected).max() / np.abs(expected).mean())


def run_case(case: Case) -> bool:
    """Print a row for XLA and for each config. Return whether all configs are correct."""
    label = "{:,} × {}, {}".format(*case.shape)
    host_operands = generate_operands(*case.shape)
    with jax.enable_x64(True):
        float64_operands = (operand.astype(np.float64) for operand in host_operands)
        expected = np.asarray(compute_tiled_quadratic_form(*float64_operands))
    operands = jax.device_put(host_operands)
    xla_seconds, xla_results = time_function(lambda: compute_tiled_quadratic_form(*operands))
    xla_error = compute_relative_error(xla_results, expected)
    print_row(label, "XLA float16", f"{1000 * xla_seconds:.2f}", "", "", f"{xla_error:.1e}", "")

    are_all_correct = True
    for config in case.configs:
        name = f"fused {config.block_rows} × {config.block_columns}"
        name += f", up to {config.max_split_count} splits"
        try:
            function = functools.partial(compute_fused_quadratic_form, *operands, config=config)
            seconds, results = time_function(function)
        except Exception as error:
            message = f"ERROR {type(error).__name__}: {error}"
            print_row(label, name, "", "", "", "", message[:400])
            are_all_correct = False
            continue
        errors = [compute_relative_error(results, other) for other in (xla_results[0], expected)]
        if not all(error <= TOLERANCE for error in errors):
            status = "FAILED: inaccurate"
        elif (results != results[0]).any():
            status = "FAILED: the calls differ, which indicates a race"
        else:
            status = "ok"
        are_all_correct &= status == "ok"
        timing_cells = f"{1000 * seconds:.2f}", f"{xla_seconds / seconds:.2f}×"
        print_row(label, name, *timing_cells, *(f"{error:.1e}" for error in errors), status)
    return are_all_correct


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog=f"python -m {__package__}", description=__doc__)
    parser.add_argument("--timeout", type=float, default=DEFAULT_TIMEOUT_SECONDS, metavar="SECONDS")
    arguments = parser.parse_args(argv)
    if not arguments.timeout > 0:
        parser.error(f"--timeout must be positive, but got {arguments.timeout}")
    if jax.default_backend() != "gpu":
        print("JAX found no GPU. The kernel needs an H100 or another Hopper GPU.", file=sys.stderr)
        return 2
    # A deadlocked kernel never returns to Python, so the timeout must terminate the process.
    faulthandler.dump_traceback_later(arguments.timeout, exit=True)
    print(f"{jax.devices()[0].device_kind}, JAX {jax.__version__}\n")
    print_header(*COLUMNS)
    are_all_correct = True
    for case in CASES:
        try:
            are_all_correct &= run_case(case)
        except Exception as error:
            print(f"The reference for shape {case.shape} raised {error!r}", file=sys.stderr)
            are_all_correct = False
    faulthandler.cancel_dump_traceback_later()
    return 0 if are_all_correct else 1


if __name__ == "__main__":
    sys.exit(main())
