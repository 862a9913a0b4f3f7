"""Nested dicts of settings, addressed by case-insensitive dotted keys. No function mutates one."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

Settings = dict[str, Any]

SWEEP_SECTIONS = ("grid", "ablate")
PRESENTATION_KEYS = ("title", "plots", "labels", "log")
# For these groups, a string is short for a name or a path.
NAMED_GROUPS = ("data", "class", "model", "class.kernel", "loss")
NAME_KEYS = ("name", "path")
_VARIADIC_COMPOSITES = ("sum", "union", "stack", "boolean")  # with `operands`, not one `operand`
COMPOSITE_NAMES = (
    *_VARIADIC_COMPOSITES,
    "hull",
    "sign",
    "scale",
    "shift",
    "compose",
    "loss-class",
    "power-loss",
)
_OPERAND_PREFIX = re.compile(r"class(\.operands\.[^.]+|\.operand(?![^.]))*")
_FUNCTION_REFERENCE = re.compile(r"[^\W\d]\w*(\.\w+)*:[^\W\d]\w*")


def is_function_reference(name: object) -> bool:
    """Return whether `name` has the form module:function."""
    return bool(_FUNCTION_REFERENCE.fullmatch(str(name)))


def normalize_key(key: str) -> str:
    """Return the spelling of `key` that stored settings use."""
    return key.lower().replace("-", "_").replace("standardize", "standardise")


def normalize_name(name: object) -> str:
    """Return the name of a class, model, dataset or choice in kebab case."""
    return str(name).lower().replace("_", "-")


def normalize_settings(value: Any) -> Any:
    """Recursively normalize the keys, and convert string values to lower case."""
    if isinstance(value, dict):
        return {normalize_key(key): normalize_settings(entry) for key, entry in value.items()}
    return value.lower() if isinstance(value, str) else value


def find_existing_key(settings: Settings, key: str) -> str:
    """Return the spelling of `key` in `settings`, or `key` itself if it is absent."""
    return next((other for other in settings if normalize_key(other) == normalize_key(key)), key)


def is_within(key: str, group: str) -> bool:
    """Return whether the dotted `key` is `group` or one of its descendants."""
    return normalize_key(f"{key}.").startswith(normalize_key(f"{group}."))


def get_nested(value: Any, key: str) -> Any:
    """Return the entry of `value` at the dotted `key`, or None if there is none."""
    for name in key.split("."):
        if not isinstance(value, dict):
            return None
        value = value.get(find_existing_key(value, name))
    return value


def set_nested(
    settings: Settings, key: str, value: object, overwrite: bool = True, prefix: str = ""
) -> Settings:
    """Return a copy of `settings` with the dotted `key` set, and dotted keys in `value` nested.

    An existing key keeps its spelling. Without `overwrite`, setting it again is an error.
    `prefix` is the dotted key of `settings` within the config, with a trailing dot.
    """
    name, _, subkey = key.partition(".")
    name = find_existing_key(settings, name if prefix else normalize_key(name))
    full_key = normalize_key(prefix + name)
    if subkey:
        entries = {subkey: value}
    elif isinstance(value, str) and full_key in NAMED_GROUPS:
        is_path = full_key == "data" and re.search(r"[./\\]", value)
        entries = {"path" if is_path and not is_function_reference(value) else "name": value}
    elif isinstance(value, dict) and not full_key.endswith("arguments"):
        entries = value
    elif name in settings and not overwrite:
        raise ValueError(f"{full_key} is given twice")
    else:
        return settings | {name: value}

    group = settings.get(name)
    if group is None or (overwrite and not subkey):
        group = {}
    if not isinstance(group, dict):
        raise ValueError(f"{full_key} is {group!r}, so it cannot also be a group of settings")
    for entry_key, entry in entries.items():
        if full_key == "class" and "." in entry_key:
            group = _expand_composite(group)
        group = set_nested(group, entry_key, entry, overwrite and bool(subkey), f"{full_key}.")
    return settings | {name: _expand_composite(group) if full_key == "class" else group}


def is_composite(class_group: object) -> bool:
    return normalize_name(get_nested(class_group, "name")) in COMPOSITE_NAMES


def _expand_composite(group: Settings) -> Settings:
    """Return a class with a group for each operand, so that dotted keys reach its settings.

    Any other class is unchanged, since a user's function may have parameters of the same names.
    """
    if not is_composite(group):
        return group
    expanded = {}
    for name, value in group.items():
        key = normalize_key(name)
        if key in ("function", "loss") and isinstance(value, str):
            value = {"name": value}
        expanded[name] = expand_group(f"class.{key}", value) if "operand" in key else value
    return expanded


def expand_group(key: str, value: object) -> Any:
    """Return `value` as `set_nested` stores it at `key`. Operands in a list are named by index."""
    kind = get_group_kind(key)
    if kind == "class.operands" and isinstance(value, list | dict):
        entries = list(value.items() if isinstance(value, dict) else enumerate(value))
        if all(str(name).isdecimal() for name, _ in entries):
            entries.sort(key=lambda entry: int(entry[0]))
        return {str(name): expand_group("class", entry) for name, entry in entries}
    key = kind if kind in NAMED_GROUPS else key
    return get_nested(set_nested({}, key, value), key)


def get_group_kind(key: str) -> str:
    """Return the key that a group within an operand would have in a class that is not nested."""
    key = normalize_key(key)
    if match := _OPERAND_PREFIX.match(key):
        key = "class" + key[match.end() :]
    return {"class.loss": "loss", "class.function": "function"}.get(key, key)


def list_operands(class_group: Settings) -> Settings:
    """Return a class's operands by their dotted keys within it, except null and `none`."""
    if not is_composite(class_group):
        return {}
    operands = {"operand": get_nested(class_group, "operand")}
    if normalize_name(get_nested(class_group, "name")) in _VARIADIC_COMPOSITES:
        group = get_nested(class_group, "operands")
        entries = group.items() if isinstance(group, dict) else ()
        operands = {f"operands.{name}": operand for name, operand in entries}
    return {
        key: operand
        for key, operand in operands.items()
        if normalize_name(get_nested(operand, "name") or operand) != "none"
    }


def iterate_classes(class_group: object) -> Iterator[Settings]:
    """Yield a class and, recursively, its operands."""
    if isinstance(class_group, dict):
        yield class_group
        for operand in list_operands(class_group).values():
            yield from iterate_classes(operand)


def remove_nested(settings: Settings, key: str) -> Settings:
    """Return a copy of `settings` without the dotted `key`."""
    name, _, subkey = normalize_key(key).partition(".")
    result = {}
    for existing_key, entry in settings.items():
        if normalize_key(existing_key) != name:
            result[existing_key] = entry
        elif subkey:
            is_group = isinstance(entry, dict)
            result[existing_key] = remove_nested(entry, subkey) if is_group else entry
    return result


def remove_from_group(group: str, value: object, keys: Iterable[str]) -> object:
    """Return `value`, which is a value of `group`, without those dotted `keys` that are in it."""
    for key in keys:
        is_group = isinstance(value, dict) or get_group_kind(group) == "class.operands"
        if (
            is_group
            and is_within(key, group)
            and isinstance(nested := expand_group(group, value), dict)
        ):
            value = remove_nested(nested, key[len(group) + 1 :])
    return value


def exclude_keys(settings: Settings, *keys: str) -> Settings:
    """Return a copy of `settings` without the top-level `keys`, which must match exactly."""
    return {key: value for key, value in settings.items() if key not in keys}
