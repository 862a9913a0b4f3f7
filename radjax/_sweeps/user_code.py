"""Loading of users' functions from module:function references, with a hash of their source."""

import ast
import contextlib
import copy
import functools
import hashlib
import importlib
import importlib.util
import inspect
import sys
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple
lazy import py_compile

from .._core.checks import get_signature
from .._core.suggestions import describe_unknown_name
from .errors import ConfigError
from .registry import find_argument_errors
from .settings import Settings

LIBRARY_DIRECTORIES = frozenset({"site-packages", "dist-packages"})

_import_lock = threading.RLock()
_imports_in_progress: set[str] = set()

SourceFiles = dict[str, tuple[Path, bytes]]  # the path and the contents, by module name
LoadedModule = tuple[ModuleType, str, frozenset[str]]  # with its digest and string literals


class UserFunction(NamedTuple):
    reference: str
    function: Callable[..., Any]
    digest: str  # of its module's source, and that of the local modules that this imports
    string_literals: frozenset[str]  # in the same source files

    @property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        return get_signature(self.function).parameters

    def check_arguments(
        self, settings: Settings, positional: tuple[str, ...] = (), injected: tuple[str, ...] = ()
    ) -> None:
        """Raise ValueError unless the function accepts `positional` arguments and `settings`.

        The `injected` keywords are optional: the sweep passes those that the function declares.
        """
        signature = get_signature(self.function)
        try:
            bound_names = signature.bind_partial(*positional).arguments
        except TypeError:
            raise ValueError(
                f"{self.reference} must take {' and '.join(positional)} as its first arguments"
            ) from None
        parameters = {
            name: parameter
            for name, parameter in signature.parameters.items()
            if name not in bound_names
        }
        keywords = settings | {name: None for name in injected if name in parameters}
        if errors := find_argument_errors(parameters, self.reference, keywords):
            raise ConfigError(*errors)

    def accepts_keyword(self, name: str) -> bool:
        return name not in dict(find_argument_errors(self.parameters, self.reference, {name: None}))

    def __call__(self, *arguments: object, settings: Settings, **injected: object) -> Any:
        """Call the function with a copy of `settings`, and the `injected` keywords it declares."""
        keywords = {name: injected[name] for name in injected if name in self.parameters}
        return self.function(*arguments, **keywords | copy.deepcopy(settings))


class UserModules:
    """The user's modules for one run of a sweep.

    Each run imports them again, since a notebook or a Dask worker outlives edits to them. They
    keep their regular names in `sys.modules`, which their imports of each other and pickle need.
    """

    def __init__(self, config_directory: Path) -> None:
        self.config_directory = config_directory
        self._loaded: dict[str, LoadedModule] = {}
        self._invalidated_names: set[str] = set()

    def load_function(self, reference: str) -> UserFunction:
        name, _, attribute = reference.partition(":")
        with _import_lock:
            if name not in self._loaded:
                is_main = name == "__main__"
                self._loaded[name] = _load_main_module() if is_main else self._import_module(name)
        module, digest, string_literals = self._loaded[name]
        function = getattr(module, attribute, None)
        if not callable(function):
            public_names = [
                key
                for key, value in vars(module).items()
                if callable(value) and not key.startswith("_")
            ]
            kind = f"function in {name} called"
            raise ValueError(describe_unknown_name(kind, attribute, public_names))
        return UserFunction(reference, function, digest, string_literals)

    def _import_module(self, name: str) -> LoadedModule:
        if name in _imports_in_progress:
            raise ValueError(
                f'importing {name} starts a sweep; put that under if __name__ == "__main__":'
            )
        _imports_in_progress.add(name)
        try:
            if sources := _collect_sources(self.config_directory, name, {}):
                directory = str(self.config_directory)
                sys.path[:] = [directory, *(entry for entry in sys.path if entry != directory)]
            elif project_directory := _find_project_directory(name):
                sources = _collect_sources(project_directory, name, {})
            self._invalidate_modules(sources)
            module = importlib.import_module(name)
        except (Exception, SystemExit) as error:
            message = f"cannot import {name}: {type(error).__name__}: {error}"
            if name.endswith(".py"):
                message += "; omit the .py"
            elif getattr(error, "name", None) == name:
                message += f"; it must be installed, or be in {self.config_directory}"
            raise ValueError(message) from error
        finally:
            _imports_in_progress.discard(name)
        path = Path(getattr(module, "__file__", None) or "")
        if not sources and path.is_file():
            sources = {name: (path, path.read_bytes())}
        return _summarize_module(module, sources)

    def _invalidate_modules(self, sources: SourceFiles) -> None:
        """Make the next import of each module execute its current source, once per run."""
        importlib.invalidate_caches()
        for name in set(sources) - self._invalidated_names:
            self._invalidated_names.add(name)
            sys.modules.pop(name, None)
            # A namespace package stays imported, and has the module as an attribute.
            package, _, attribute = name.rpartition(".")
            if package not in sources:
                getattr(sys.modules.get(package), "__dict__", {}).pop(attribute, None)
            _enable_bytecode_hash_check(str(sources[name][0]))


def _enable_bytecode_hash_check(source_path: str) -> None:
    """Make Python validate an existing .pyc file by the hash of its source (PEP 552).

    The default validation misses an edit within the same second that keeps the file size.
    """
    if Path(importlib.util.cache_from_source(source_path)).exists():
        with contextlib.suppress(OSError):
            mode = py_compile.PycInvalidationMode.CHECKED_HASH
            py_compile.compile(source_path, invalidation_mode=mode, quiet=2)


@functools.cache
def _load_main_module() -> LoadedModule:
    """The script cannot be imported again, so its first hash is kept, even after an edit."""
    module = sys.modules["__main__"]
    if hasattr(module, "__file__"):
        path = Path(str(module.__file__)).absolute()
        if sources := _collect_sources(path.parent, path.stem, {}):
            return _summarize_module(module, sources)
    raise ValueError(
        "__main__ has no source file, so changes to code in a notebook or at a prompt cannot be "
        "detected; put the function in a file"
    )


def _find_project_directory(name: str) -> Path | None:
    """Return the directory that contains the module's top-level package, unless it is a library."""
    package = name.partition(".")[0]
    spec = importlib.util.find_spec(package)
    if spec is None or package in sys.stdlib_module_names:
        return None
    origin = spec.origin if spec.has_location else None
    location = next(iter(spec.submodule_search_locations or ()), origin)
    if not location or LIBRARY_DIRECTORIES & set(Path(location).parts):
        return None
    return Path(location).parent


def _collect_sources(directory: Path, name: str, sources: SourceFiles) -> SourceFiles:
    """Add the module and its transitive imports to `sources`, if they are in `directory`."""
    if not name or name in sources or name.partition(".")[0] in ("radjax", "__main__"):
        return sources
    parent_name = name.rpartition(".")[0]
    _collect_sources(directory, parent_name, sources)
    stem = directory.joinpath(*name.split("."))
    candidates = stem / "__init__.py", stem.with_name(f"{stem.name}.py")
    path = next(filter(Path.is_file, candidates), None)
    if path is None or name in sources:
        return sources
    text = path.read_bytes()
    sources[name] = path, text
    package = name if path.name == "__init__.py" else parent_name
    for node in ast.walk(ast.parse(text, path)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = ""
            if isinstance(node, ast.ImportFrom):
                relative_name = "." * node.level + (node.module or "")
                prefix = f"{importlib.util.resolve_name(relative_name, package)}."
            for alias in node.names:
                _collect_sources(directory, prefix + alias.name, sources)
    return sources


def _summarize_module(module: ModuleType, sources: SourceFiles) -> LoadedModule:
    # Line endings differ between checkouts of the same code.
    texts = (text.replace(b"\r\n", b"\n") for _, (_, text) in sorted(sources.items()))
    digest = hashlib.sha256(b"\0".join(texts)).hexdigest()
    string_literals = frozenset(
        node.value
        for path, text in sources.values()
        if path.suffix == ".py"
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    )
    return module, digest, string_literals
