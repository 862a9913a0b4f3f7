"""The speedup over the baselines on a CPU, at fewer draws than in the main table."""

import functools

lazy import jax

from experiments.tables import print_header, print_row
from experiments.timing import time_run

from .cases import CASES, EXACT_CASES, NETWORK_CASES, get_baseline_name
from .measure import format_duration, repeat_run, run_in_subprocess

DRAW_COUNTS = 1, 8, 100
WARM_SECONDS = 2
MAX_REPEATED_SECONDS = 20


def time_warm_call(name: str, library: str, draw_count: int) -> float:
    """Return the seconds of the fastest warm call.

    A first call that exceeds `MAX_REPEATED_SECONDS` is not repeated: its compilation time is
    subtracted instead.
    """
    case = CASES[name]
    run = case.build_runs(library, case.cpu_size._replace(draw_count=draw_count))[0]
    compile_seconds = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, duration_secs, **metadata: compile_seconds.append(duration_secs)
    )
    cold_seconds, _ = time_run(run)
    if cold_seconds > MAX_REPEATED_SECONDS:
        return cold_seconds - sum(compile_seconds)
    return min(call.seconds for call in repeat_run(run, WARM_SECONDS))


@functools.cache
def time_fastest_baseline(name: str, draw_count: int) -> float:
    return min(
        run_in_subprocess(time_warm_call, name, library, draw_count)
        for library in CASES[name].libraries
    )


def print_table() -> None:
    print_header("Case", *(f"Draws: {draw_count}" for draw_count in DRAW_COUNTS))
    for name in EXACT_CASES | NETWORK_CASES:
        cells = []
        for draw_count in DRAW_COUNTS:
            baseline_seconds = time_fastest_baseline(get_baseline_name(name), draw_count)
            seconds = run_in_subprocess(time_warm_call, name, "radjax", draw_count)
            cells.append(f"{format_duration(seconds)}, {baseline_seconds / seconds:.3g}×")
        print_row(name, *cells)
