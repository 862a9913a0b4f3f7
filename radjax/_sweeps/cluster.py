"""Execution of cells on a Dask cluster. Workers compute records, and the client stores them."""

import contextlib
import uuid
from collections.abc import Generator
from concurrent.futures import CancelledError
from pathlib import Path
from typing import Any

from .._io.selection import print_note
from .compute import build_failure_record, compute_record_on_worker
from .plan import SweepCell
from .settings import Settings

try:
    import distributed
except ImportError as error:
    raise ImportError("scheduler requires Dask; install radjax with its `dask` extra") from error


def connect_client(scheduler: Any) -> contextlib.AbstractContextManager[distributed.Client]:
    """Return a context manager for a Dask client. A client that the user passed stays open."""
    if isinstance(scheduler, distributed.Client):
        return contextlib.nullcontext(scheduler)
    try:
        return contextlib.closing(distributed.Client(scheduler, set_as_default=False))
    except (OSError, ValueError, TypeError) as error:
        raise ValueError(f"cannot reach a Dask scheduler at {scheduler}: {error}") from error


def compute_on_cluster(
    client: distributed.Client, cells: list[SweepCell], config_directory: Path
) -> Generator[Settings]:
    """Yield the cells' records in order of completion.

    Dask reassigns the cells of a dead worker, and fails a cell that repeatedly kills its worker.
    """
    if cells and not client.nthreads():
        print_note("the scheduler has no workers yet; waiting for one")
    run_id = uuid.uuid4().hex
    pending = {}
    for index, cell in enumerate(cells):
        future = client.submit(
            compute_record_on_worker,
            cell,
            config_directory,
            run_id,
            key=f"radjax-{cell.id}{run_id}",
            priority=-index,
        )
        pending[future] = cell
    try:
        completed: Any = distributed.as_completed(list(pending), loop=client.loop)
        for future in completed:
            try:
                record = future.result()
            except CancelledError as error:
                raise OSError(
                    f"the Dask scheduler disconnected or canceled the sweep: {error}"
                ) from error
            except Exception as error:
                record = build_failure_record(pending[future], error)
            del pending[future]
            future.release()
            yield record
    finally:
        for future in pending:
            future.release()
