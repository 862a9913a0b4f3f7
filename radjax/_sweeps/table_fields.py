"""The text of a sweep's settings, column names and result fields."""

import json
import math
from collections.abc import Collection, Mapping

from .._core.formatting import format_lower_bound, format_upper_bound
from .settings import Settings, normalize_key

SEED_KEYS = ("seed", "data.seed")  # by default, their values are replicates

type DisplayNames = Mapping[str, str]  # a config's `labels`


def find_display_name(labels: DisplayNames, name: str) -> str | None:
    """Return the entry of `labels` for a key or column. The prefix `measure.` is optional."""
    if name in labels:
        return labels[name]
    normalized = {normalize_key(key): label for key, label in labels.items()}
    name = normalize_key(name)
    return normalized.get(name) or normalized.get(name.removeprefix("measure."))


def get_display_name(labels: DisplayNames, name: str) -> str:
    return find_display_name(labels, name) or name


def get_rounding_sign(column: str) -> int:
    """Return 1 for a column of upper bounds, -1 for one of lower bounds, and otherwise 0."""
    if column in ("upper", "bound", "closed_form") or column.startswith("candidates."):
        return 1
    return -1 if column == "lower" else 0


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_setting(value: object) -> str:
    """Return a compact form of a setting's value, such as `linear(norm=1)`."""
    match value:
        case dict():
            name = value.get("name", value.get("path", ""))
            arguments = ", ".join(
                format_setting(entry) if key == "kernel" else f"{key}={format_setting(entry)}"
                for key, entry in value.items()
                if entry is not name
            )
            if name and arguments:
                return f"{name}({arguments})"
            return str(name) or arguments or "default"
        case list():
            return f"[{', '.join(map(format_setting, value))}]"
        case bool():
            return json.dumps(value)
        case None:
            return "default"
    return str(value)


def format_assignments(settings: Settings, labels: DisplayNames) -> str:
    """Return text such as `Width = 8, seed = 0`."""
    return ", ".join(
        f"{get_display_name(labels, key)} = {format_setting(value)}"
        for key, value in settings.items()
    )


def format_cell_name(cell: Settings) -> str:
    assignments = (f"{key}={format_setting(value)}" for key, value in cell["swept"].items())
    return ", ".join(assignments) or "the only cell"


def format_field(column: str, row: Settings, swept_keys: Collection[str]) -> str:
    """Format one field of a row. A bound is rounded outward, so that it remains valid."""
    value = row[column]
    if column in swept_keys:
        return format_setting(value)
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int) or not math.isfinite(value):
        return f"{value:,}".replace("inf", "∞").replace("nan", "NaN")
    if sign := get_rounding_sign(column):
        return format_upper_bound(value) if sign > 0 else format_lower_bound(value)
    return format(value, ".2g" if column == "stderr" else ".4g")
