"""A sweep's output directory. Each file is replaced atomically, so no reader sees a partial one."""

import contextlib
import errno
import json
import math
import os
import re
import shutil
import uuid
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

lazy import filelock

from .settings import Settings

FORMAT_VERSION = 1
_CELL_ID = re.compile(r"[0-9a-f]{24}")
_TEMPORARY_SUFFIX = ".radjax-partial"


@contextlib.contextmanager
def _describe_os_error(action: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message = f"cannot {action}: {error.strerror or error}"
        if action.startswith("lock") and error.errno in (errno.ENOSYS, errno.ENOLCK):
            message += "; its file system must support flock"
        raise OSError(message) from error


def write_atomically(path: Path, contents: bytes) -> None:
    temporary_path = path.with_name(f".{uuid.uuid4().hex}{_TEMPORARY_SUFFIX}")
    try:
        with _describe_os_error(f"write {path}"):
            with temporary_path.open("wb") as file:
                file.write(contents)
                file.flush()
                os.fsync(file.fileno())
            temporary_path.replace(path)
    finally:
        with contextlib.suppress(OSError):
            temporary_path.unlink()


def _link_or_copy(source: Path, destination: Path) -> None:
    """A hard link is equivalent to a copy, since a sweep replaces files and never modifies them."""
    try:
        destination.hardlink_to(source)
    except OSError:
        write_atomically(destination, source.read_bytes())


def _encode_non_finite(value: object) -> Any:
    """Replace infinity and NaN, which JSON cannot represent, by strings."""
    if isinstance(value, dict):
        return {key: _encode_non_finite(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_encode_non_finite, value))
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _encode_document(contents: Settings) -> Settings:
    return _encode_non_finite({"format": FORMAT_VERSION} | contents)


def _write_json(path: Path, contents: Settings) -> None:
    write_atomically(path, json.dumps(_encode_document(contents), indent=1).encode())


def _read_json(path: Path) -> Settings:
    """Return the file's contents, or an empty dict if it is missing or corrupt."""
    try:
        contents = json.loads(path.read_bytes())
    except FileNotFoundError, NotADirectoryError, ValueError:
        return {}
    if not (isinstance(contents, dict) and isinstance(contents.get("format"), int)):
        return {}
    if contents["format"] > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format {contents['format']}, but this release reads up to format "
            f"{FORMAT_VERSION}; upgrade radjax"
        )
    return contents


class SweepStore:
    """The files of a sweep: a manifest with the latest config, and one record per cell."""

    def __init__(self, directory: str | os.PathLike) -> None:
        self.directory = Path(os.path.expanduser(directory))
        self.manifest_path = self.directory / "sweep.json"
        self.table_path = self.directory / "results.csv"
        self.report_path = self.directory / "report.html"
        self._cell_directory = self.directory / "cells"
        self._lock_path = self._cell_directory / ".lock"
        self._running_path = self._cell_directory / ".running"

    def get_record_path(self, cell_id: str) -> Path:
        return self._cell_directory / f"{cell_id}.json"

    def read_manifest(self) -> Settings:
        """Return the manifest, or an empty dict if there is no valid one."""
        manifest = _read_json(self.manifest_path)
        return manifest if {"config", "cells"} <= manifest.keys() else {}

    def write_manifest(self, manifest: Settings) -> bool:
        """Store `manifest`, and return whether it differs from the previous one."""
        has_changed = self.read_manifest() != _encode_document(manifest)
        if has_changed:
            self.delete_table()  # first, so that it is never attributed to the new manifest
            _write_json(self.manifest_path, manifest)
        return has_changed

    def read_record(self, cell_id: str) -> Settings:
        """Return a cell's record, or an empty dict if there is no valid one."""
        record = _read_json(self.get_record_path(cell_id)) if _CELL_ID.fullmatch(cell_id) else {}
        if record.get("id") != cell_id or record.keys().isdisjoint(("result", "error")):
            return {}
        record["result"] = {
            name: float(value) if value in ("inf", "-inf", "nan") else value
            for name, value in record.get("result", {}).items()
        }
        return record

    def is_done(self, cell_id: str) -> bool:
        return self.read_record(cell_id).get("status") == "done"

    def write_record(self, record: Settings) -> None:
        _write_json(self.get_record_path(record["id"]), record)

    def delete_table(self) -> None:
        self.table_path.unlink(missing_ok=True)

    def archive_results(
        self, current_ids: Collection[str], outdated_ids: Collection[str]
    ) -> Path | None:
        """Copy the stored sweep to archive/N, delete the outdated records, and return that path.

        If no cell is outdated and `current_ids` includes every finished cell of the manifest,
        nothing is copied and the result is None.
        """
        listed_ids = {cell["id"] for cell in self.read_manifest().get("cells", [])}
        if not outdated_ids and not any(map(self.is_done, listed_ids.difference(current_ids))):
            return None
        archive = self.directory / "archive"
        staging_directory = archive / _TEMPORARY_SUFFIX
        archived_ids = filter(_CELL_ID.fullmatch, listed_ids.union(outdated_ids))
        paths = self.manifest_path, self.table_path, *map(self.get_record_path, archived_ids)
        with _describe_os_error(f"archive the earlier results in {archive}"):
            shutil.rmtree(staging_directory, ignore_errors=True)
            (staging_directory / self._cell_directory.name).mkdir(parents=True)
            for path in filter(Path.exists, paths):
                _link_or_copy(path, staging_directory / path.relative_to(self.directory))
            numbers = [int(path.name) for path in archive.iterdir() if path.name.isdecimal()]
            destination = staging_directory.rename(archive / str(max(numbers, default=0) + 1))
        self.delete_table()
        for cell_id in outdated_ids:
            self.get_record_path(cell_id).unlink()
        return destination

    def check_ownership(self) -> None:
        """Raise ValueError if a sweep would overwrite a file that no sweep wrote."""
        if self.directory.exists() and not self.directory.is_dir():
            raise ValueError(f"out must be a directory, but {self.directory} is a file")
        if not (self.read_manifest() or self._lock_path.exists()):
            for path in (self.manifest_path, self.table_path, self.report_path):
                if path.exists():
                    raise ValueError(
                        f"{self.directory} has a {path.name} that no sweep wrote; "
                        "choose another output directory"
                    )

    def check_unreserved(self, log_path: Path) -> None:
        """Raise ValueError if `log_path` is one of the files that a sweep writes."""
        reserved_paths = self.manifest_path, self.table_path, self.report_path
        if log_path.resolve() in map(Path.resolve, reserved_paths):
            raise ValueError(f"log is {log_path}, which the sweep writes; choose another file")

    @contextlib.contextmanager
    def acquire_lock(self, on_wait: Callable[[], None]) -> Iterator[None]:
        """Hold an exclusive lock, which the operating system releases if the process dies."""
        self.check_ownership()
        with _describe_os_error(f"create {self.directory}"):
            self._cell_directory.mkdir(parents=True, exist_ok=True)
        # Without flock, the fallback would be a marker file, which outlives a killed process.
        lock = filelock.FileLock(self._lock_path, fallback_to_soft=False)
        with _describe_os_error(f"lock {self.directory}"):
            try:
                lock.acquire(blocking=False)
            except filelock.Timeout:
                on_wait()
                lock.acquire()
        try:
            for directory in (self.directory, self._cell_directory):
                for path in directory.glob(f".*{_TEMPORARY_SUFFIX}"):
                    path.unlink()
            yield
        finally:
            lock.release()

    def read_interrupted_ids(self) -> list[str]:
        """Return the cells that were running when a process died, oldest first."""
        path = self._running_path
        return _CELL_ID.findall(path.read_text()) if path.exists() else []

    def mark_running(self, cell_ids: list[str]) -> None:
        with contextlib.suppress(OSError):  # the file affects only the order of the next run
            self._running_path.write_text(" ".join(cell_ids))
