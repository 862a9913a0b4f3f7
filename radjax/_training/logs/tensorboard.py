"""A log in TensorBoard's event files."""

import functools
import importlib.util
import os
import weakref
from pathlib import Path

lazy from tensorboard.summary import Writer

from .json_lines import Record


class TensorBoardWriter:
    def __init__(self, directory: str | os.PathLike) -> None:
        if importlib.util.find_spec("tensorboard") is None:
            raise ImportError(
                "tensorboard= needs TensorBoard, which radjax's `tensorboard` extra installs"
            )
        self.directory = Path(directory).expanduser().absolute()
        self.directory.mkdir(parents=True, exist_ok=True)

    @functools.cached_property
    def _writer(self) -> Writer:
        """Created on first use, so that only a process that writes has an event file."""
        writer = Writer(str(self.directory))
        weakref.finalize(self, writer.close)
        return writer

    def __call__(self, record: Record) -> None:
        step = record.pop("step")
        for name, value in record.items():
            self._writer.add_scalar(name, value, step)
        self._writer.flush()

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return TensorBoardWriter, (self.directory,)
