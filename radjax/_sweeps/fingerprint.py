"""A content hash of a Python value from users' code, which is the same in every process."""

import dataclasses
import functools
import hashlib
import os
import sys
import types
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._core.arrays import detach_tensor, hash_arrays
from .._core.pytree import PartitionedPytree
from .user_code import LIBRARY_DIRECTORIES

MAX_DEPTH = 250


def compute_fingerprint(value: object, config_directory: Path) -> str:
    """Hash numbers, strings, arrays, containers, dataclasses, and users' objects and functions.

    A function's hash includes its defaults, its closure and the globals that it references. For
    most objects from libraries, only the type is included. Paths are made relative to
    `config_directory`, so that a project can be moved.
    """
    visited: dict[int, tuple[int, object]] = {}  # the reference prevents reuse of the object's id

    def hash_value(value: object, depth: int) -> str:
        if isinstance(value, str | os.PathLike):
            return repr(os.fsdecode(value).removeprefix(str(config_directory)))
        if value is None or isinstance(value, int | float | complex | bytes | range | np.dtype):
            return repr(value)
        if isinstance(value, set | frozenset):
            return repr(sorted(compute_fingerprint(entry, config_directory) for entry in value))
        if id(value) in visited:
            return f"reference {visited[id(value)][0]}"
        # Whether equal tuples are the same object depends on the bytecode compiler.
        if not isinstance(value, tuple):
            visited[id(value)] = len(visited), value
        if not isinstance(value, type | types.ModuleType) and hasattr(type(value), "__array__"):
            return _hash_array(value)
        children = _list_contents(value) if depth < MAX_DEPTH else []
        contents = [hash_value(child, depth + 1) for child in children]
        return hashlib.sha256(repr([type(value).__qualname__, *contents]).encode()).hexdigest()

    return hash_value(value, 0)


def _hash_array(value: object) -> str:
    if isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    try:
        array = np.asarray(detach_tensor(value))
    except TypeError, ValueError, RuntimeError, OSError:  # a donated buffer or a closed file
        return type(value).__qualname__
    if not array.size:
        return str(array.shape)
    return hash_arrays(array.astype(str) if array.dtype == object else array)


def _list_contents(value: object) -> list[object]:
    """Return the values that the hash of `value` depends on."""
    match value:
        case PartitionedPytree():
            return [value.value]
        case Mapping():
            return [] if value is os.environ else list(value.items())
        case list() | tuple():
            return list(value)
        case functools.partial():
            return [value.func, value.args, value.keywords]
        case types.MethodType():
            return [value.__func__, value.__self__]
        case types.FunctionType():
            return _list_function_contents(value)
        case property():
            return [value.fget]
        case type():
            return [value.__qualname__, *_list_attributes(value, value.__module__, "_abc_")]
        case types.ModuleType():
            return [value.__name__, *_list_attributes(value, value.__name__, "__")]
    return _list_object_contents(value)


def _list_attributes(owner: object, module_name: str, excluded_prefix: str) -> list[object]:
    """Return the (name, value) pairs of a user's class or module, and none for a library's."""
    attributes = vars(owner).items() if _is_user_module(module_name) else ()
    return [item for item in attributes if not item[0].startswith(excluded_prefix)]


def _list_object_contents(value: Any) -> list[object]:
    value_type = type(value)
    if dataclasses.is_dataclass(value):
        fields = [
            (field.name, getattr(value, field.name, None)) for field in dataclasses.fields(value)
        ]
        return [value_type, *(field for field in fields if field[1] is not None)]
    if hasattr(value_type, "state_dict") and hasattr(value_type, "named_parameters"):
        return [value_type, value.state_dict()]  # a PyTorch module
    is_namespace = value_type.__name__.endswith("Namespace")  # as from argparse
    if is_namespace or hasattr(value_type, "get_params") or _is_user_module(value_type.__module__):
        return [value_type, getattr(value, "__dict__", None)]
    if callable(value):  # a ufunc, or a function under jax.jit or functools.cache
        return [getattr(value, "__name__", None), getattr(value, "__wrapped__", None)]
    children, structure = jax.tree.flatten(value)
    return [] if jax.tree_util.treedef_is_leaf(structure) else children


def _list_function_contents(function: types.FunctionType) -> list[object]:
    if not _is_user_module(function.__globals__.get("__name__")):
        return [function.__qualname__, getattr(function, "__wrapped__", None)]
    closure = [
        cell.cell_contents for cell in function.__closure__ or () if cell != types.CellType()
    ]
    names = sorted({name for code in _iterate_code(function.__code__) for name in code.co_names})
    variables = {name: function.__globals__[name] for name in names if name in function.__globals__}
    return [
        function.__qualname__,
        function.__defaults__,
        function.__kwdefaults__,
        closure,
        variables,
    ]


def _iterate_code(code: types.CodeType) -> Iterator[types.CodeType]:
    """Yield a code object and those nested in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _iterate_code(constant)


def _is_user_module(name: str | None) -> bool:
    path = getattr(sys.modules.get(name or ""), "__file__", None)
    if name is None or path is None:
        return False
    is_library = name.partition(".")[0] in ("radjax", *sys.stdlib_module_names)
    return not is_library and LIBRARY_DIRECTORIES.isdisjoint(Path(path).parts)
