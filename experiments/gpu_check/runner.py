"""Run cases in one process, with a timeout, and save the report after each."""

import gc
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import jax

from .report import Row, Status, Table, format_error, format_report, format_result

EXIT_FAILED, EXIT_NO_ACCELERATOR, EXIT_TIMED_OUT = 1, 2, 3


class Task(NamedTuple):
    name: str
    table: Table
    run: Callable[[Row], Status]


def free_device_memory() -> None:
    gc.collect()
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()


def get_exit_status(rows: Sequence[Row]) -> int:
    statuses = {row.status for row in rows}
    if statuses & {Status.FAILED, Status.ERROR}:
        return EXIT_FAILED
    return EXIT_TIMED_OUT if statuses & {Status.TIMED_OUT, Status.NOT_REACHED} else 0


def run_task(task: Task, row: Row) -> None:
    row.status = Status.TIMED_OUT  # reported only if the process ends before the task does
    try:
        jax.clear_caches()  # so that a cold time does not depend on the preceding tasks
        free_device_memory()
        row.status = task.run(row)
    except Exception as error:
        traceback.print_exc()
        row.status = Status.ERROR
        row.notes.append(format_error(error))


def run_tasks(
    tasks: Sequence[Task],
    environment: Mapping[str, str],
    timeout_seconds: float,
    output_path: Path | None,
) -> int:
    """Print the report and return the exit status.

    A compilation or a device call cannot be interrupted, so after `timeout_seconds` a timer thread
    prints the report and terminates the process.
    """
    rows = [Row(task.name, task.table) for task in tasks]
    start_time = time.monotonic()
    report_lock = threading.RLock()

    def save_report() -> str:
        with report_lock:
            elapsed = {"Elapsed": f"{time.monotonic() - start_time:.0f} s"}
            report = format_report({**environment, **elapsed}, rows)
            if output_path:
                output_path.write_text(report, encoding="utf-8")
            return report

    def exit_on_timeout() -> None:
        with report_lock:
            print(save_report(), end="", flush=True)
            os._exit(get_exit_status(rows))

    save_report()
    timer = threading.Timer(timeout_seconds, exit_on_timeout)
    timer.start()
    try:
        for task, row in zip(tasks, rows, strict=True):
            run_task(task, row)
            save_report()
            print(f"[{time.monotonic() - start_time:3.0f} s] {format_result(row)}", file=sys.stderr)
    finally:
        timer.cancel()
        timer.join()
        print(save_report(), end="", flush=True)
    return get_exit_status(rows)
