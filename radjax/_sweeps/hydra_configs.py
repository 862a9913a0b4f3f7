"""Conversion of Hydra and OmegaConf configs. Neither library is imported unless the user has."""

import enum
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .settings import SWEEP_SECTIONS, Settings, is_within, normalize_key, remove_nested

MISSING = "???"
_HYDRA_KEYS = ("hydra", "defaults")
_INTERPOLATION = r"(?<!\\)\$\{\s*(\.*)([\w.-]+)\s*[}\[]"  # of a key; a resolver has a colon


def is_omegaconf_container(value: object) -> bool:
    omegaconf = sys.modules.get("omegaconf")
    return omegaconf is not None and isinstance(value, omegaconf.Container)


def get_original_directory() -> Path:
    """Return the working directory from before Hydra's `job.chdir`."""
    module = sys.modules.get("hydra.core.hydra_config")
    if module and module.HydraConfig.initialized():
        return Path(module.HydraConfig.get().runtime.cwd)
    return Path.cwd()


def resolve_container(container: Any, allow_missing: bool = False) -> Any:
    """Return a `DictConfig` or `ListConfig` as built-in types, with interpolations resolved."""
    omegaconf = sys.modules["omegaconf"]
    try:
        return omegaconf.OmegaConf.to_container(
            container, resolve=True, throw_on_missing=not allow_missing, enum_to_str=True
        )
    except omegaconf.errors.OmegaConfBaseException as error:
        raise _convert_error(error) from error


def _convert_error(error: Any) -> ValueError:
    cause = str(error).partition("\n")[0]
    return ValueError(f"OmegaConf cannot resolve {error.full_key or 'the config'}: {cause}")


def resolve_document(container: Any) -> Settings:
    """Return the top-level settings other than Hydra's, with `MISSING` for each missing value."""
    omegaconf = sys.modules["omegaconf"]
    document = {}
    for key in container:
        if key == "hydra":
            continue  # not resolved, since it has missing values outside a multirun
        try:
            value = MISSING if omegaconf.OmegaConf.is_missing(container, key) else container[key]
        except omegaconf.errors.OmegaConfBaseException as error:
            raise _convert_error(error) from error
        if is_omegaconf_container(value):
            value = resolve_container(value, allow_missing=True)
        document[key] = value.name if isinstance(value, enum.Enum) else value
    _check_defaults(document.pop("defaults", None) or [])
    return document


def _check_defaults(defaults: object) -> None:
    """Hydra removes `defaults` when it composes a config, so any remaining entry is unapplied."""
    for entry in defaults if isinstance(defaults, list) else [defaults]:
        name = str(next(iter(entry), "") if isinstance(entry, dict) else entry)
        if name != "_self_" and not re.match(r"(override |optional )*/?hydra/", name):
            raise ValueError(
                f"defaults has the entry {entry!r:.60}, which Hydra has not composed, so its "
                "settings are absent; pass the config from @hydra.main or hydra.compose"
            )


def _iterate_strings(value: object, key: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, dict | list):
        for name, entry in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _iterate_strings(entry, f"{key}.{name}" if key else str(name))
    elif isinstance(value, str):
        yield key, value


def list_interpolations(container: Any) -> list[tuple[str, str]]:
    """Return pairs (key, the key that its value references), both relative to `container`."""
    unresolved = sys.modules["omegaconf"].OmegaConf.to_container(container)
    pairs = []
    for key, text in _iterate_strings(unresolved):
        for dots, target in re.findall(_INTERPOLATION, text):
            parents = key.split(".")[: -len(dots)] if dots else []
            pairs.append((key, ".".join([*parents, target])))
    return pairs


def describe_stale_interpolations(
    interpolations: list[tuple[str, str]], changed_keys: list[str]
) -> Iterator[str]:
    """Yield a note for each interpolation that does not follow a swept or overridden key."""
    for key, target in interpolations:
        is_setting = key.partition(".")[0] not in (*_HYDRA_KEYS, *SWEEP_SECTIONS)
        is_replaced = any(is_within(key, changed) for changed in changed_keys)
        if is_setting and not is_replaced and any(is_within(target, key) for key in changed_keys):
            yield (
                f"{key} references ${{{target}}}, which is swept or overridden; it is resolved "
                "once, so every cell has the value from the base config"
            )


def remove_missing_values(config: Settings) -> Settings:
    """Remove each `MISSING` that the grid supplies, and raise ValueError for all others."""
    missing_keys = []
    for key, text in list(_iterate_strings(config)):
        if text != MISSING:
            continue
        # A missing group has been expanded to a name.
        group_key = normalize_key(key).removesuffix(".name")
        if any(is_within(key, axis) or is_within(axis, group_key) for axis in config["grid"]):
            config = remove_nested(config, key)
        else:
            missing_keys.append(key)
    if missing_keys:
        raise ValueError(
            f"the config has no value ({MISSING}) for {', '.join(missing_keys)}; set each in the "
            "config, in an override or in the grid"
        )
    return config
