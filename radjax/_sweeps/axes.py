"""Expansion of a config's `grid` and `ablate` sections into the settings of each cell."""

import itertools
import json
import math
from collections.abc import Callable, Iterator

from .errors import ErrorList, collect_errors
from .schema import AxisRange, validate_settings
from .settings import (
    NAME_KEYS,
    NAMED_GROUPS,
    PRESENTATION_KEYS,
    SWEEP_SECTIONS,
    Settings,
    expand_group,
    get_group_kind,
    get_nested,
    is_within,
    normalize_key,
    remove_from_group,
    set_nested,
)

MAX_CELL_COUNT = 100_000
_MAX_RANGE_MAGNITUDE = 1e300  # Python integers are unbounded, but a range is computed in floats
_COUNT_KEYS = ("rows", "features", "draws", "widths", "steps", "restarts", "batch", "leaves")

Axes = dict[str, list]  # the values of each swept dotted key
# (group key, group, setting) -> whether that class, model, kernel or loss has the setting
SettingPredicate = Callable[[str, Settings, str], bool]


def serialize_canonically(value: object) -> str:
    """Return JSON with sorted keys, in which 1 equals 1.0 and infinity equals "inf"."""

    def parse_float(text: str) -> float:
        number = float(text)
        return int(number) if number.is_integer() else number

    normalized = json.loads(
        json.dumps(value), parse_float=parse_float, parse_constant=lambda text: str(float(text))
    )
    return json.dumps(normalized, sort_keys=True)


def expand_axes(config: Settings, errors: ErrorList) -> tuple[Axes, Axes]:
    """Return the grid and the ablations, with each range expanded to a list."""
    axes: dict[str, Axes] = {section: {} for section in SWEEP_SECTIONS}
    grid, ablations = axes.values()
    for section in SWEEP_SECTIONS:
        for key, values in config[section].items():
            with collect_errors(errors, f"{section}.{key}"):
                values = axes[section][key] = _expand_axis(key, values)
                if len(set(map(serialize_canonically, values))) < len(values):
                    raise ValueError("has the same value twice")
            # Checked after each axis, so that an oversized config fails before it is expanded.
            point_count = math.prod(map(len, grid.values()))
            cell_count = point_count * (1 + sum(map(len, ablations.values())))
            if cell_count > MAX_CELL_COUNT:
                raise ValueError(
                    f"the config has at least {cell_count:,} cells, "
                    f"but a sweep may have at most {MAX_CELL_COUNT:,}"
                )
    errors += [
        (f"ablate.{key}", "is in the grid too")
        for key in ablations
        if normalize_key(key) in map(normalize_key, grid)
    ]
    for (group, values), key in itertools.product((grid | ablations).items(), grid):
        if is_within(key, group) and not is_within(group, key):
            with collect_errors(errors, f"grid.{key}"):
                swept_groups = (expand_group(group, value) for value in values)
                subkey = key[len(group) + 1 :]
                if any(get_nested(settings, subkey) is not None for settings in swept_groups):
                    raise ValueError(f"the swept values of {group} set it too")
    return grid, ablations


def _expand_axis(key: str, values: object) -> list:
    if key.partition(".")[0] in SWEEP_SECTIONS + PRESENTATION_KEYS:
        raise ValueError("cannot be swept")
    if isinstance(values, dict):
        numbers = _expand_range(validate_settings(AxisRange, values))
        if normalize_key(key).rpartition(".")[2] in _COUNT_KEYS:
            return list(dict.fromkeys(map(round, numbers)))
        return [
            number if isinstance(number, int) else float(f"{number:.12g}") for number in numbers
        ]
    if not isinstance(values, list) or not values:
        raise ValueError(
            f"must be a list of values, or a range such as {{from: 1, to: 8}}, not {values!r}"
        )
    return values


def _expand_range(axis_range: AxisRange) -> list[float]:
    fields = axis_range.model_dump().values()
    start, stop, step, factor = fields
    is_finite = all(abs(number or 0) < _MAX_RANGE_MAGNITUDE for number in fields)
    if not is_finite or stop < start or (factor and start <= 0):
        raise ValueError(
            "a range must increase between finite numbers, which must be positive if it has a "
            f"factor, but has from={start!s:.20} and to={stop!s:.20}"
        )
    if (step and factor) or not (step or factor or start % 1 == stop % 1 == 0):
        raise ValueError(
            "a range needs either a step or a factor, and may omit both only if from and to are "
            "integers"
        )
    step = step or 1
    step_count = math.log(stop / start, factor) if factor else (stop - start) / step
    if step_count >= MAX_CELL_COUNT:
        raise ValueError(f"the range has more than {MAX_CELL_COUNT:,} values")
    indices = range(int(step_count + 1e-9) + 1)
    return [start * factor**index if factor else start + step * index for index in indices]


def iterate_changes(grid: Axes, ablations: Axes) -> Iterator[tuple[Settings, str | None]]:
    """Yield each cell's changes to the base settings, and its ablated key if it has one."""
    for values in itertools.product(*grid.values()):
        point = dict(zip(grid, values, strict=True))
        yield point, None
        for key, alternatives in ablations.items():
            for value in alternatives:
                yield point | {key: value}, key


def apply_changes(
    base: Settings, changes: Settings, has_setting: SettingPredicate, errors: ErrorList
) -> Settings:
    """Return one cell's settings.

    A swept group inherits each setting of the base group that it supports and does not set.
    """

    def inherit_settings(settings: Settings, key: str) -> Settings:
        base_group = get_nested(base, key)
        group = get_nested(settings, key)
        if not (isinstance(base_group, dict) and isinstance(group, dict)):
            return settings
        group_key = get_group_kind(key)
        explicit_keys = set(map(normalize_key, group))
        is_named_group = group_key in (*NAMED_GROUPS, "function")
        has_name = is_named_group and not explicit_keys.isdisjoint(NAME_KEYS)
        inherited = {
            name: entry
            for name, entry in base_group.items()
            if normalize_key(name) not in explicit_keys
        }
        for setting, value in base_group.items():
            if normalize_key(setting) in explicit_keys:
                settings = inherit_settings(settings, f"{key}.{setting}")
            elif group_key == "class.operands":
                continue  # swept operands are the complete list
            elif not has_name or (
                normalize_key(setting) not in NAME_KEYS
                and has_setting(group_key, group | inherited, setting)
            ):
                settings = set_nested(settings, f"{key}.{setting}", value)
        return settings

    settings = base
    # A whole group is set before any setting in it.
    for key in sorted(changes, key=lambda key: key.count(".")):
        with collect_errors(errors, key):
            settings = inherit_settings(set_nested(settings, key, changes[key]), key)
    return settings


def find_unused_settings(base: Settings, grid: Axes, cells: list[Settings]) -> ErrorList:
    """Return an error for each setting of a swept base group that no cell inherits."""
    return [
        (key, f"none of the values of grid.{axis} has this setting")
        for axis in grid
        for key in _iterate_leaf_keys(get_nested(base, axis), axis)
        if key != axis
        and normalize_key(key).rpartition(".")[2] not in NAME_KEYS
        and all(get_nested(cell, key) is None for cell in cells)
    ]


def _iterate_leaf_keys(value: object, key: str) -> Iterator[str]:
    if isinstance(value, dict):
        for name, entry in value.items():
            yield from _iterate_leaf_keys(entry, f"{key}.{name}")
    elif value is not None:
        yield key


def get_swept_value(key: str, changes: Settings, base: Settings, settings: Settings) -> object:
    """Return a cell's value of a swept key, which the cell may leave at its base value."""
    if key in changes:
        return changes[key]
    base_value = get_nested(base, key)
    if base_value is None or any(is_within(key, group) for group in changes):
        return get_nested(settings, key)
    return remove_from_group(key, base_value, changes)
