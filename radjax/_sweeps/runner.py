"""Execution of the cells that are not yet stored in the output directory."""

import contextlib
import os
from collections.abc import Generator

from .._core.compilation_cache import use_compilation_cache
from .._core.progress import show_progress
from .._io.selection import print_note
from .compute import compute_record
from .config import ConfigSource, Overrides, load_config
from .display_names import describe_unused_names
from .interrupts import call_on_interrupt
from .outdated import find_outdated_cells
from .plan import SweepCell, SweepContext, build_plan
from .results import Sweep, load_results, print_outdated_notes
from .settings import Settings
from .sinks import CellLogger
from .store import SweepStore, write_atomically
lazy from .._training.logs.log import LogTarget
lazy from .cluster import compute_on_cluster, connect_client


def sweep(
    config: ConfigSource,
    out: str | os.PathLike | None = None,
    *,
    overrides: Overrides = (),
    log: LogTarget | None = None,
    scheduler: object = None,
    dry_run: bool = False,
    cache: bool = True,
) -> Sweep:
    """Run each cell of a config that is not yet stored in `out`, and write `results.csv` there.

    A cell that fails is recorded, is listed in the result's `failed`, and is retried by the next
    call. A stored cell is recomputed if a later release corrected it, or if the inputs of its
    functions have changed. Results that are removed from the table are first copied to the
    subdirectory `archive`.

    Args:
        config: the path of a YAML or TOML file, a dict, or a Hydra or OmegaConf config. Paths in
            it are relative to the file, or otherwise to the working directory.
        out: the output directory. It is optional only for a dry run.
        overrides: dotted keys and their values, as in `{"class.radius": 2}`, or strings in the
            format of `--set`.
        log: a `Log`, or one of its sinks, such as `wandb.log`. It receives one dict of numbers for
            each cell: first for the stored cells, then for each other as soon as it is stored. An
            exception in a sink is printed as a note, and the sweep continues.
        scheduler: a Dask scheduler address, cluster or client. By default, the cells run in this
            process.
        dry_run: whether to only validate the config and list its cells.
        cache: whether to store the programs that this process compiles in the user's cache
            directory, for later runs.

    Returns:
        The config, its cells and their results.

    Raises:
        ValueError: if the config has errors. All are listed, and no cell runs.
        OSError: if `out` cannot be written, or the scheduler disconnects.

    Examples:
        >>> import tempfile
        >>> import radjax as rj
        >>> config = {"data": "penguins", "class": "linear", "grid": {"class.radius": [1, 2]}}
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     results = rj.sweep(config, directory, overrides={"draws": 8})
        >>> results
        Sweep(2 cells: 2 done)
        >>> results.rows[1]["value"] / results.rows[0]["value"]
        2.0
    """
    if out is None and not dry_run:
        raise ValueError(
            "`out` is required when dry_run=False, but got out=None. Set it to the output "
            "directory (--out on the command line)."
        )
    settings, config_directory = load_config(config, overrides)
    context = SweepContext(config_directory)
    manifest, planned_cells, notes, sink_factories = build_plan(settings, context)
    for note in notes:
        print_note(note)
    if out is None:
        return load_results(manifest, None)
    store = SweepStore(out)
    cells = _sort_distinct_cells(planned_cells)
    if dry_run:
        store.check_ownership()
        outdated = find_outdated_cells(cells, store, context)
        print_outdated_notes(outdated.values(), "a run will recompute")
        return load_results(manifest, store, outdated_ids=outdated)

    with (
        use_compilation_cache(cache),
        contextlib.nullcontext() if scheduler is None else connect_client(scheduler) as client,
        store.acquire_lock(
            on_wait=lambda: print_note(f"another sweep is using {store.directory}; waiting for it")
        ),
    ):
        logs: list[LogTarget] = [] if log is None else [log]
        logs += [create_log(store.directory) for create_log in sink_factories]
        logger = CellLogger(logs, manifest, store)
        missing_cells = _prepare_store(store, manifest, cells, context)
        if client is None:
            records = _compute_locally(missing_cells, context, store)
        else:
            records = compute_on_cluster(client, missing_cells, config_directory)
        with (
            contextlib.closing(records),
            call_on_interrupt(lambda: _write_partial_table(manifest, store)),
        ):
            logger.send_stored_cells(store)
            _write_records(records, len(missing_cells), store, logger)
            logger.print_undelivered_counts()
            results = _write_table(manifest, store, len(missing_cells))
    for note in describe_unused_names(results):
        print_note(note)
    return results


def _sort_distinct_cells(cells: list[SweepCell]) -> list[SweepCell]:
    """Make cells with the same sample adjacent, so that each sample is loaded once."""
    distinct_cells = {cell.id: cell for cell in cells}.values()
    return sorted(distinct_cells, key=lambda cell: (cell.request.source, cell.data_digest))


def _prepare_store(
    store: SweepStore, manifest: Settings, cells: list[SweepCell], context: SweepContext
) -> list[SweepCell]:
    """Archive superseded results, store the manifest, and return the cells to compute."""
    outdated = find_outdated_cells(cells, store, context)
    print_outdated_notes(outdated.values(), "recomputing")
    if archive := store.archive_results({cell.id for cell in cells}, outdated):
        print_note(f"{store.table_path} will be replaced; the earlier results are in {archive}")
    has_changed = store.write_manifest(manifest)
    missing_cells = [cell for cell in cells if not store.is_done(cell.id)]
    if (has_changed or missing_cells) and store.report_path.exists():
        print_note(f"{store.report_path} shows an earlier run; `radjax report` regenerates it")
    # A cell that may have crashed an earlier process runs last, so that it blocks no other.
    ranks = {cell_id: rank for rank, cell_id in enumerate(store.read_interrupted_ids())}
    return sorted(missing_cells, key=lambda cell: ranks.get(cell.id, -1))


def _compute_locally(
    cells: list[SweepCell], context: SweepContext, store: SweepStore
) -> Generator[Settings]:
    pending_ids = {cell.id for cell in cells}
    interrupted_ids = [
        cell_id for cell_id in store.read_interrupted_ids() if cell_id in pending_ids
    ]
    for cell in cells:
        interrupted_ids = [cell_id for cell_id in interrupted_ids if cell_id != cell.id]
        store.mark_running([*interrupted_ids, cell.id])
        yield compute_record(cell, context)
    store.mark_running([])


def _write_records(
    records: Generator[Settings], total_count: int, store: SweepStore, logger: CellLogger
) -> None:
    if total_count:
        store.delete_table()
    with show_progress("cells", log_if_redirected=True) as report_progress:
        report_progress(0, total_count)
        for done_count, record in enumerate(records, 1):
            store.write_record(record)
            logger.send_cell(record)
            report_progress(done_count, total_count)


def _write_table(manifest: Settings, store: SweepStore, computed_count: int) -> Sweep:
    results = load_results(manifest, store, computed_count)
    write_atomically(store.table_path, results.to_csv().encode(errors="backslashreplace"))
    return results


def _write_partial_table(manifest: Settings, store: SweepStore) -> None:
    with contextlib.suppress(OSError):
        _write_table(manifest, store, 0)
    print_note("the finished cells are stored, and the same command resumes the sweep")
