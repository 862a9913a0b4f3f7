"""A log in JSON Lines: one object per record, with its step first.

JSON has no infinity and no NaN. Infinity is written as null, and NaN and -inf are omitted.
"""

import codecs
import json
import math
import os
from collections import defaultdict
from pathlib import Path
from typing import Any

import jax
import numpy as np

RECORD_PREFIX = b'{"step": '
MAX_STEP = 2**63 - 1

type Record = dict[str, Any]  # "step", an int, and then floats


class JsonLinesWriter:
    """Appends each record in one write and keeps no file open, so a killed process loses none."""

    def __init__(self, path: str | os.PathLike) -> None:
        self.path = Path(path).expanduser().absolute()
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with open(self.path, "a+b") as file:
            _, partial_record_offset = _parse_records(self.path)
            if partial_record_offset is not None:
                file.truncate(partial_record_offset)
            if size := file.seek(0, os.SEEK_END):
                file.seek(size - 1)
                if file.read() != b"\n":
                    file.write(b"\n")

    def __call__(self, record: Record) -> None:
        entries = {
            name: None if value == math.inf else value
            for name, value in record.items()
            if value > -math.inf
        }
        line = json.dumps(entries).encode() + b"\n"
        with open(self.path, "ab", buffering=0) as file:
            written_bytes = file.write(line)
            if written_bytes != len(line):
                file.truncate(file.tell() - written_bytes)
                raise OSError(f"no space is left for another record in {self.path}")


def _parse_records(path: Path) -> tuple[list[Record], int | None]:
    """Return the records, and the offset of a last one that a crash left incomplete, or None."""
    records = []
    with open(path, "rb") as file:
        for line_number, line in enumerate(file, 1):
            text = line.removeprefix(codecs.BOM_UTF8).strip()
            if not text:
                continue
            try:
                record = json.loads(text)
            except ValueError, RecursionError:
                has_prefix = RECORD_PREFIX.startswith(text[: len(RECORD_PREFIX)])
                if has_prefix and b"}" not in text and not line.endswith(b"\n"):
                    return records, file.tell() - len(line)
                record = None
            step = record.get("step") if isinstance(record, dict) else None
            if type(step) is not int or abs(step) > MAX_STEP:
                raise ValueError(
                    f"{path} is not a log: line {line_number:,} is not a JSON object "
                    'with an integer "step"'
                )
            records.append(record)
    return records, None


def read_log(path: str | os.PathLike) -> dict[str, np.ndarray]:
    """Read a JSON Lines file that `Log` wrote.

    If a metric's step decreases, as when a run resumes from an older checkpoint, its later values
    replace those from that step on. The file keeps them all.

    Args:
        path: the log file.

    Returns:
        A dict of columns of equal length: `step`, in ascending order, and one for each metric. A
        metric is NaN at the steps that lack it. Entries that are not numbers are skipped.

    Raises:
        ValueError: if a line is not a JSON object with an integer `step`.

    Examples:
        >>> import tempfile
        >>> import radjax as rj
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     log = rj.Log(f"{directory}/run.jsonl")
        ...     log({"bound": float("inf")}, 0)
        ...     log({"bound": 0.5, "loss": 2.0}, 10)
        ...     rj.read_log(f"{directory}/run.jsonl")
        {'step': array([ 0, 10]), 'bound': array([inf, 0.5]), 'loss': array([nan,  2.])}
    """
    jax.effects_barrier()  # wait for the records that compiled code has yet to write
    series: dict[str, dict[int, float]] = defaultdict(dict)  # each in ascending order of step
    for record in _parse_records(Path(path).expanduser())[0]:
        step = record.pop("step")
        for name, value in record.items():
            if value is None or isinstance(value, int | float):
                points = series[name]
                while points and next(reversed(points)) >= step:
                    points.popitem()
                points[step] = math.inf if value is None else value
    steps = sorted(set().union(*series.values()))
    return {"step": np.array(steps, int)} | {
        name: np.array([points.get(step, math.nan) for step in steps], float)
        for name, points in series.items()
    }
