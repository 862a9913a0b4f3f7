"""Loading of a config from a file or a dict, and application of its overrides."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from . import hydra_configs
from .display_names import add_display_names
from .documents import convert_to_json_types, parse_yaml, read_config_file
from .settings import (
    NAME_KEYS,
    SWEEP_SECTIONS,
    Settings,
    find_existing_key,
    is_within,
    normalize_key,
    remove_from_group,
    remove_nested,
    set_nested,
)
lazy from .._io.selection import print_note
lazy from .schema import TOP_LEVEL_KEYS

_RANGE_KEYS = {"from", "to", "start", "stop"}  # the last two are invalid, and get a suggestion
_TEXT_KEYS = ("title", "data.path", "data.sheet")  # a comma in their values separates nothing

ConfigSource = str | os.PathLike | Mapping[str, Any]
Overrides = Mapping[str, Any] | Iterable[str]


def load_config(source: ConfigSource, overrides: Overrides) -> tuple[Settings, Path]:
    """Return the config with its overrides, and the directory that its paths are relative to.

    The result is nested, and has dotted keys only in `grid`, `ablate` and `labels`.
    """
    interpolations = None
    if isinstance(source, Mapping) and hydra_configs.is_omegaconf_container(source):
        interpolations = hydra_configs.list_interpolations(source)
        document = _remove_variables(hydra_configs.resolve_document(source), interpolations)
        config_directory = hydra_configs.get_original_directory()
    elif isinstance(source, Mapping):
        document = source
        config_directory = Path.cwd()
    elif isinstance(source, str | os.PathLike):
        path = Path(os.path.expanduser(source))
        document = read_config_file(path)
        config_directory = path.absolute().parent
    else:
        raise TypeError(f"config must be a path or a dict, not {type(source).__name__}")
    config: Settings = {section: {} for section in SWEEP_SECTIONS}
    for key, value in convert_to_json_types(document).items():
        config = _add_setting(config, key, value, is_override=False)
    if isinstance(overrides, str):
        overrides = [overrides]
    if not isinstance(overrides, Mapping):
        overrides = dict(map(parse_assignment, overrides))
    overrides = convert_to_json_types(overrides)
    for key, value in overrides.items():
        config = _add_setting(config, key, value, is_override=True)
    if interpolations is not None:
        config = hydra_configs.remove_missing_values(config)
        changed_keys = [*config["grid"], *config["ablate"], *overrides]
        for note in hydra_configs.describe_stale_interpolations(interpolations, changed_keys):
            print_note(note)
    return config, config_directory


def _remove_variables(document: Settings, interpolations: list[tuple[str, str]]) -> Settings:
    """Remove each top-level key that is not a setting, and that an interpolation references."""
    variables = {target.partition(".")[0] for _, target in interpolations}
    return {
        key: value
        for key, value in document.items()
        if key not in variables or normalize_key(key) in TOP_LEVEL_KEYS
    }


def parse_assignment(text: str) -> tuple[str, object]:
    """Parse the KEY=VALUE argument of `--set`.

    The value is YAML. A list may also be written without brackets.
    """
    key, _, value = map(str.strip, text.partition("="))
    if not (key and value):
        raise ValueError(f"--set takes KEY=VALUE, not {text!r}")
    is_axis = key.lower().startswith(("grid.", "ablate."))
    if key.lower().startswith("labels.") and value[0] not in "'\"" and value != "null":
        return key, value  # a display name may contain YAML syntax, as in "Error: test, [%]"
    is_list = is_axis or ("," in value and key.lower() not in _TEXT_KEYS)
    if is_list and value[0] not in "[{'\"":
        value = f"[{value}]"
    try:
        return convert_to_json_types({key: parse_yaml(value)}).popitem()
    except ValueError as error:
        raise ValueError(f"--set {text}: {error}") from None


def _add_setting(config: Settings, key: str, value: object, is_override: bool) -> Settings:
    section, _, subkey = key.partition(".")
    section = normalize_key(section)
    if section == "labels":
        names = add_display_names(config.get(section, {}), subkey, value, is_override)
        return config | {section: names}
    if section not in SWEEP_SECTIONS:
        if is_override:
            return _override_setting(config, key, value)
        return set_nested(config, key, value, overwrite=False)
    if not (subkey or value is None or isinstance(value, dict)):
        raise ValueError(
            f"{section} must map each setting to its values, as in "
            f"{section}: {{class.radius: [1, 2]}}, not {value!r:.60}"
        )
    axes = {} if is_override and not subkey else dict(config[section])
    if subkey or value:
        for axis, values in _flatten_axes(subkey, value):
            axis = find_existing_key(axes, axis)
            if axis in axes and not is_override:
                raise ValueError(f"{section}.{axis} is given twice")
            axes[axis] = values
    return config | {section: axes}


def _override_setting(config: Settings, key: str, value: object) -> Settings:
    config = config | {name: _remove_swept_key(config[name], key) for name in SWEEP_SECTIONS}
    if isinstance(value, str) and normalize_key(key) in ("data", "data.name", "data.path"):
        # A new data source replaces the name or the path, and keeps the other data settings.
        source_key, value = set_nested({}, key, value)["data"].popitem()
        key = f"data.{source_key}"
        config = remove_nested(remove_nested(config, "data.name"), "data.path")
    return set_nested(config, key, value)


def _remove_swept_key(axes: Settings, key: str) -> Settings:
    """Return the axes that remain when `key` is fixed. It is removed from swept groups too."""
    group, _, name = normalize_key(key).rpartition(".")
    remaining = {}
    for axis, values in axes.items():
        if is_within(axis, key) or (name in NAME_KEYS and group == normalize_key(axis)):
            continue
        if is_within(key, axis) and isinstance(values, list):
            values = [remove_from_group(axis, value, [key]) for value in values]
            values = list({repr(value): value for value in values}.values())
        remaining[axis] = values
    return remaining


def _flatten_axes(key: str, value: object) -> Iterator[tuple[str, object]]:
    """Yield each axis as (dotted key, values). TOML parses a dotted key as nested tables."""
    if isinstance(value, dict) and value and _RANGE_KEYS.isdisjoint(value):
        for name, entry in value.items():
            yield from _flatten_axes(f"{key}.{name}" if key else name, entry)
    else:
        yield _normalize_axis_key(key), value


def _normalize_axis_key(key: str) -> str:
    """Normalize `key`, except for a part that may be a parameter of a user's function."""
    if "arguments." in key:
        return key
    group, dot, subkey = key.partition(".")
    group = normalize_key(group)
    return group + dot + (subkey if group in ("class", "model", "loss") else normalize_key(subkey))
