"""Progress reports on standard error for long runs."""

import contextlib
import contextvars
import datetime
import sys
import threading
import time
from collections.abc import Callable, Iterator

lazy from rich import console, progress

ReportProgress = Callable[[int, int], None]
DELAY_SECONDS = 1.5  # before a progress bar appears
LINE_SECONDS = 10  # between two log lines
_outer_bar: contextvars.ContextVar[progress.Progress | None] = contextvars.ContextVar(
    "progress bar", default=None
)


@contextlib.contextmanager
def show_progress(label: str, log_if_redirected: bool = False) -> Iterator[ReportProgress]:
    """Yield a function `report(completed, total)` that updates a progress display.

    On a terminal, a transient bar appears after DELAY_SECONDS. Otherwise nothing is shown, or with
    `log_if_redirected`, one line every LINE_SECONDS.
    """
    if not (sys.stderr and sys.stderr.isatty()):
        yield _create_line_reporter(label) if log_if_redirected else lambda completed, total: None
        return
    outer_bar = _outer_bar.get()
    bar = outer_bar or _create_bar()
    task = bar.add_task(label, total=None, visible=False)
    token = _outer_bar.set(bar)

    def show_bar() -> None:
        bar.update(task, visible=True)
        bar.start()

    timer = threading.Timer(DELAY_SECONDS, show_bar)
    timer.start()
    try:
        yield lambda completed, total: bar.update(task, completed=completed, total=total)
    finally:
        timer.cancel()
        timer.join()
        _outer_bar.reset(token)
        bar.remove_task(task)
        if outer_bar is None and bar.live.is_started:
            bar.stop()


def _create_bar() -> progress.Progress:
    return progress.Progress(
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TimeRemainingColumn(),
        console=console.Console(stderr=True),
        transient=True,
        refresh_per_second=4,
        redirect_stdout=False,
        speed_estimate_period=600,
    )


def _create_line_reporter(label: str) -> ReportProgress:
    start_time = last_time = time.monotonic()

    def report_progress(completed: int, total: int) -> None:
        nonlocal last_time
        now = time.monotonic()
        if 0 < completed < total and now - last_time >= LINE_SECONDS:
            last_time = now
            seconds = round((now - start_time) * (total - completed) / completed)
            remaining = datetime.timedelta(seconds=seconds)
            line = f"{completed:,} of {total:,} {label}, about {remaining} left"
            print(line, file=sys.stderr, flush=True)

    return report_progress
