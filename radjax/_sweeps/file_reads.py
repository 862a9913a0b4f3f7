"""Tracking of the data files that a user's function reads, by Python's `open` audit event."""

import contextlib
import contextvars
import functools
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax

from .user_code import LIBRARY_DIRECTORIES

_SYSTEM_DIRECTORIES = ("/dev", "/etc", "/proc", "/sys", "/usr/lib", "/usr/share")

_open_events: contextvars.ContextVar[list[tuple[str, int]] | None] = contextvars.ContextVar(
    "open_events", default=None
)


@contextlib.contextmanager
def record_file_reads(paths: set[Path]) -> Iterator[None]:
    """Add to `paths` each file that this thread tries to read, and does not also write."""
    _install_audit_hook()
    events: list[tuple[str, int]] = []
    with _open_events.set(events):
        yield
    written_paths = {path for path, flags in events if flags & (os.O_WRONLY | os.O_RDWR)}
    read_paths = {path for path, _ in events} - written_paths
    paths.update(filter(_is_data_file, map(Path, read_paths)))


@functools.cache
def _install_audit_hook() -> None:
    """A hook cannot be removed, so it is installed only when a user's function first needs it."""

    def record_open_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and (events := _open_events.get()) is not None:
            path, _, flags = arguments
            if not isinstance(path, int):  # a file descriptor
                events.append((os.path.abspath(os.fsdecode(path)), flags))

    sys.addaudithook(record_open_event)


def _is_data_file(path: Path) -> bool:
    """Exclude source files, which the cell's id covers, libraries and compiled programs."""
    is_code = path.suffix in (".py", ".pyc") or LIBRARY_DIRECTORIES & set(path.parts)
    if is_code or (path.exists() and not path.is_file()):
        return False
    cache_directory = jax.config.values["jax_compilation_cache_dir"]
    if cache_directory and path.is_relative_to(os.path.abspath(cache_directory)):
        return False
    return not any(map(path.is_relative_to, _SYSTEM_DIRECTORIES))
