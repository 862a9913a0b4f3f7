"""Hashes of the inputs of users' functions that a cell's id does not cover.

A record stores them as `inputs`, and a later run compares them. A class or a loss function is
cheap, so it is called again and its result is compared. A model or a measure function is not called
again. Its inputs are the global variables that it references, the environment variables that its
source names, and the files that it reads.
"""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from .fingerprint import compute_fingerprint
from .settings import Settings, get_nested, is_function_reference
from .user_code import UserModules


def list_model_and_measure_references(settings: Settings) -> list[str]:
    names = get_nested(settings, "model.name"), settings["measure"]
    return list(filter(is_function_reference, names))


class InputHasher:
    """Computes and caches the input hashes for one run of a sweep."""

    def __init__(self, modules: UserModules) -> None:
        self._modules = modules
        self._directory = modules.config_directory
        self._function_hashes: dict[str, str] = {}
        self._file_hashes: dict[tuple[Path, int, int], str] = {}

    def hash_value(self, value: object) -> str:
        return compute_fingerprint(value, self._directory)

    def hash_functions(self, settings: Settings) -> dict[str, str]:
        """Return the hashes of a cell's model and measure functions, by reference.

        Call this before such a function first runs, since it may modify its global variables.
        """
        references = list_model_and_measure_references(settings)
        for reference in references:
            if reference not in self._function_hashes:
                function = self._modules.load_function(reference)
                variables = sorted(function.string_literals.intersection(os.environ))
                environment = {name: os.environ[name] for name in variables}
                self._function_hashes[reference] = self.hash_value((function.function, environment))
        return {reference: self._function_hashes[reference] for reference in references}

    def hash_files(self, paths: Iterable[str | Path]) -> dict[str, str | None]:
        """Return each file's hash, or None if it is unreadable.

        A key is relative if the file is in the config's directory, and otherwise absolute.
        """
        hashes = {}
        for path in sorted(self._directory / path for path in paths):
            is_local = path.is_relative_to(self._directory)
            key = path.relative_to(self._directory) if is_local else path
            hashes[str(key)] = self._hash_file(path)
        return hashes

    def _hash_file(self, path: Path) -> str | None:
        try:
            status = path.stat()
            key = path, status.st_mtime_ns, status.st_size
            if key not in self._file_hashes:
                with path.open("rb") as file:
                    self._file_hashes[key] = hashlib.file_digest(file, "sha256").hexdigest()
        except OSError:
            return None
        return self._file_hashes[key]
