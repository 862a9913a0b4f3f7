"""Parsing of a config file, and conversion of a dict, to JSON types of a bounded size."""

import functools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any
lazy import tomllib

lazy from ruamel.yaml import YAML, MappingNode, Node, ScalarNode, YAMLError

from .hydra_configs import is_omegaconf_container, resolve_container
from .settings import SWEEP_SECTIONS, Settings

MAX_FILE_BYTES = 2**21
MAX_VALUE_COUNT = 10**6
MAX_CHARACTER_COUNT = 2**25
MAX_KEY_COUNT = 1000
MAX_DEPTH = 16
_UNCONSTRUCTED_TAGS = ("tag:yaml.org,2002:merge", "tag:yaml.org,2002:value")
_SIZE_MESSAGE = (
    f"a config may hold {MAX_VALUE_COUNT:,} values and {MAX_CHARACTER_COUNT:,} characters, "
    f"nested at most {MAX_DEPTH} deep"
)


def read_config_file(path: Path) -> Mapping[str, object]:
    suffix = path.suffix.lower()
    if suffix not in (".yaml", ".yml", ".toml", ".json"):
        raise ValueError(f"config must be a .yaml, .yml, .toml or .json file, not {path}")
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(f"the file is larger than the limit of {MAX_FILE_BYTES // 2**20} MiB")
        text = path.read_text(encoding="utf-8-sig")
        document = tomllib.loads(text) if suffix == ".toml" else parse_yaml(text)
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror or error}") from error
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    except RecursionError:
        raise ValueError(f"{path}: {_SIZE_MESSAGE}") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    if not isinstance(document, Mapping):
        raise ValueError(f"{path} must hold settings, such as data and class")
    return document


def parse_yaml(text: str) -> object:
    """Parse YAML 1.2, in which 1e-3 is a number and a duplicate key is an error."""
    yaml = YAML(typ="safe", pure=True)
    try:
        root = yaml.compose(text)
        if root is None:
            return None
        _check_nodes(root, yaml)
        return yaml.constructor.construct_document(root)
    except YAMLError as error:
        message = str(getattr(error, "problem", None) or error)
        if "'\\t'" in message:
            message += "; indent with spaces"
        if mark := getattr(error, "problem_mark", None):
            message = f"line {mark.line + 1}: {message}"
        raise ValueError(message) from None
    except RecursionError:
        raise ValueError(_SIZE_MESSAGE) from None
    except TypeError, AssertionError, LookupError, AttributeError, OverflowError:
        raise ValueError("the text is not valid YAML with standard types") from None


def _check_nodes(root: Node, yaml: YAML) -> None:
    """Check the document's keys and its expanded size, before any collection is constructed.

    Aliases and merge keys can expand a small file exponentially.
    """

    @functools.cache
    def measure_node(node: Node) -> tuple[int, int]:
        """Return the counts of values and of characters. A key does not count as a value."""
        if isinstance(node, ScalarNode):
            return 1, len(node.value)
        children = node.value
        value_count = 1
        character_count = 0
        if isinstance(node, MappingNode):
            _check_unique_keys(node, yaml)
            children = [child for pair in node.value for child in pair]
            value_count -= len(node.value)
        for child_value_count, child_character_count in map(measure_node, children):
            value_count += child_value_count
            character_count += child_character_count
        if value_count > MAX_VALUE_COUNT or character_count > MAX_CHARACTER_COUNT:
            raise ValueError(_SIZE_MESSAGE)
        return value_count, character_count

    measure_node(root)


def _check_unique_keys(mapping: MappingNode, yaml: YAML) -> None:
    """ruamel.yaml skips this check in a mapping that has a merge key, or that is only merged."""
    keys = set()
    for node, _ in mapping.value:
        if isinstance(node, ScalarNode):
            is_literal = node.tag in _UNCONSTRUCTED_TAGS
            key = node.value if is_literal else yaml.constructor.construct_object(node)
            if key in keys:
                line_number = node.start_mark.line + 1
                raise ValueError(f"line {line_number}: found duplicate key {node.value!r}")
            keys.add(key)


def _check_gamma_array(array: object, path: tuple[str, ...]) -> None:
    """Reject an array of per-feature gammas, which would be stored as a list: an interval.

    A one-dimensional array is valid as the values of an axis.
    """
    key = _format_path(path)
    names = key.lower().split(".")
    if "class" in names and names[-1] == "gamma":
        is_axis = names[0] in SWEEP_SECTIONS and "" not in path
        if getattr(array, "ndim", 0) > is_axis:
            raise ValueError(
                f"{key} is an array, which means one gamma per feature, but a config stores it as "
                "a list, which means an interval. For an interval, write a list; otherwise build "
                'the kernel in a "module:function" class'
            )


def _format_path(path: tuple[str, ...]) -> str:
    return ".".join(filter(None, path))


def convert_to_json_types(document: Mapping[str, object]) -> Settings:
    """Return a copy of `document` that has only dicts, lists, strings, numbers and None.

    The size limits are checked during the traversal, since a dict may be cyclic or contain a
    long range.
    """
    value_count = 0

    def convert_value(value: Any, path: tuple[str, ...]) -> Any:
        """`path` has the key of each enclosing dict, and "" for each enclosing list."""
        nonlocal value_count
        value_count += 1
        # Keys under data.arguments are passed to the user's function, so dots do not nest them.
        dotted_key, user_arguments, _ = ".".join(path).lower().partition("data.arguments")
        depth = max(len(path), dotted_key.count(".") + 1)
        if value_count > MAX_VALUE_COUNT or depth > MAX_DEPTH:
            raise ValueError(_SIZE_MESSAGE)
        if is_omegaconf_container(value):
            value = resolve_container(value)
        if hasattr(value, "tolist") and path != ("data",):
            _check_gamma_array(value, path)
            value = value.tolist()
        if isinstance(value, Mapping):
            if len(value) > MAX_KEY_COUNT and not user_arguments:
                raise ValueError(
                    f"a group may have at most {MAX_KEY_COUNT:,} settings, "
                    f"but one has {len(value):,}"
                )
            return {
                str(key).strip(): convert_value(entry, (*path, str(key)))
                for key, entry in value.items()
            }
        if isinstance(value, list | tuple | range):
            return [convert_value(entry, (*path, "")) for entry in value]
        if isinstance(value, os.PathLike) or hasattr(value, "isoformat"):
            return str(value)
        if value is None or isinstance(value, str | int | float):
            return value
        raise TypeError(
            f"{_format_path(path)} has type {type(value).__name__}, but a config can hold only "
            "numbers, strings, lists and groups. Save data to a file, and reference code as "
            '"module:function"'
        )

    return convert_value(document, ())
