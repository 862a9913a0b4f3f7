"""Delivery of a sweep's cells to the sinks of a `Log`. No sink can change or lose a result."""

import collections
import dataclasses
import functools
import os
import re
from collections.abc import Callable
from pathlib import Path

from .._io.selection import escape_control_characters, print_note
from .axes import serialize_canonically
from .settings import Settings, is_function_reference, normalize_key
from .store import SweepStore
from .user_code import UserFunction, UserModules
lazy from .._training.logs.json_lines import JsonLinesWriter, Record
lazy from .._training.logs.log import Log, LogTarget, list_sinks

MAX_CONSECUTIVE_FAILURES = 3  # a sink whose server is unreachable may block on every call
_UNSUPPORTED_CHARACTERS = r"[^\w./ -]"  # in the name of an MLflow metric

type SinkFactory = Callable[[Path], Log]  # of the output directory


def resolve_sinks(setting: object, modules: UserModules) -> list[SinkFactory]:
    """Validate a config's `log`, and create no file."""
    entries = setting if isinstance(setting, list) else [] if setting is None else [setting]
    return [_resolve_sink(entry, modules) for entry in entries]


def _resolve_sink(entry: object, modules: UserModules) -> SinkFactory:
    if is_function_reference(entry):
        function = modules.load_function(str(entry))
        function.check_arguments({}, positional=("record",), injected=("step",))
        return lambda directory: Log(functools.partial(_call_with_step, function))
    if isinstance(entry, str) and entry.lower().endswith((".jsonl", ".ndjson")):
        return lambda directory: Log(directory / os.path.expanduser(entry))
    if isinstance(entry, dict) and list(map(normalize_key, entry)) == ["tensorboard"]:
        (path,) = entry.values()
        if isinstance(path, str):
            return lambda directory: Log(tensorboard=directory / os.path.expanduser(path))
    raise ValueError(
        "must be a .jsonl file, a module:function such as mlflow:log_metrics, "
        f"{{tensorboard: DIRECTORY}}, or a list of those, not {entry!r:.60}"
    )


def _call_with_step(function: UserFunction, record: Record) -> None:
    function(record, settings={}, step=record["step"])


@dataclasses.dataclass
class _SinkState:
    sink: Callable[[Settings], object]
    delivered_count: int = 0
    consecutive_failures: int = 0
    has_failed: bool = False


class CellLogger:
    """Sends one record of numbers for each row of the table, with steps that count from 0."""

    def __init__(self, logs: list[LogTarget], manifest: Settings, store: SweepStore) -> None:
        sinks = [sink for log in logs for sink in list_sinks(log)]
        for sink in sinks:
            if isinstance(sink, JsonLinesWriter):
                store.check_unreserved(sink.path)
        self._states = list(map(_SinkState, sinks))
        self._step = 0
        self._rows: dict[str, list[Record]] = collections.defaultdict(list)
        if sinks:
            cells = manifest["cells"]
            for cell, row in zip(cells, _encode_swept_settings(cells), strict=True):
                self._rows[cell["id"]].append(row)

    def send_stored_cells(self, store: SweepStore) -> None:
        for cell_id in self._rows:
            if (record := store.read_record(cell_id)).get("status") == "done":
                self.send_cell(record)

    def send_cell(self, cell_record: Settings) -> None:
        for row in self._rows.get(cell_record["id"], ()):
            fields = row | cell_record.get("result", {})
            fields["failed"] = cell_record["status"] == "failed"
            record = {"step": self._step} | {
                re.sub(_UNSUPPORTED_CHARACTERS, "_", name): float(value)
                for name, value in fields.items()
                if isinstance(value, int | float)
            }
            self._step += 1
            for number, state in enumerate(self._states, 1):
                if state.consecutive_failures < MAX_CONSECUTIVE_FAILURES:
                    _deliver_record(record, state, number)

    def print_undelivered_counts(self) -> None:
        for number, state in enumerate(self._states, 1):
            if state.has_failed:
                print_note(
                    f"log sink {number} received {state.delivered_count:,} of {self._step:,} "
                    "cells; the results are stored, and running the sweep again sends all of them"
                )


def _deliver_record(record: Record, state: _SinkState, number: int) -> None:
    try:
        state.sink(dict(record))
    except (Exception, SystemExit) as error:
        if not state.has_failed:
            cause = escape_control_characters(f"{type(error).__name__}: {error!s:.300}")
            print_note(f"log sink {number} raised {cause}; the sweep continues")
        state.has_failed = True
        state.consecutive_failures += 1
    else:
        state.delivered_count += 1
        state.consecutive_failures = 0


def _encode_swept_settings(cells: list[Settings]) -> list[Record]:
    """Return each cell's row index and swept settings as numbers.

    A setting with any other value becomes KEY_index: the index among its distinct values.
    """
    rows: list[Record] = [{"row": index} for index in range(len(cells))]
    for key in cells[0]["swept"]:
        values = [cell["swept"][key] for cell in cells]
        name = key
        if not all(isinstance(value, int | float) for value in values):
            indices: dict[str, int] = {}
            texts = map(serialize_canonically, values)
            values = [indices.setdefault(text, len(indices)) for text in texts]
            name = f"{key}_index"
        for row, value in zip(rows, values, strict=True):
            row[name] = value
    return rows
