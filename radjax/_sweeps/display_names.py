"""The `labels` section of a config, which maps swept keys and columns to display names."""

from collections.abc import Iterable, Iterator

from .._core.suggestions import describe_unknown_name
from .errors import ConfigError
from .settings import Settings, find_existing_key, get_nested
from .table_fields import find_display_name
lazy from .results import Sweep, select_by_status

MAX_DISPLAY_NAME_LENGTH = 200


def add_display_names(names: Settings, key: str, value: object, is_override: bool) -> Settings:
    """Return a copy of `names` with `value` at `key`, which is empty for the whole section.

    The result has dotted keys and no groups, so that `class` and `class.radius` can both have a
    name. None removes a name.
    """
    if not (key or value is None or isinstance(value, dict)):
        raise ValueError(
            "labels must map keys and columns to display names, as in "
            f"labels: {{class.radius: Radius}}, not {value!r:.60}. "
            "The setting for the column of class labels is data.label"
        )
    names = {} if is_override and not key else dict(names)
    for dotted_key, name in _flatten_groups(key, value):
        dotted_key = find_existing_key(names, dotted_key)
        if dotted_key in names and not is_override:
            raise ValueError(f"labels.{dotted_key} is given twice")
        names[dotted_key] = name
    return {key: name for key, name in names.items() if name is not None}


def _flatten_groups(key: str, value: object) -> Iterator[tuple[str, object]]:
    """TOML parses a dotted key as nested tables."""
    if isinstance(value, dict):
        for name, entry in value.items():
            yield from _flatten_groups(f"{key}.{name}" if key else name, entry)
    else:
        yield key, value


def validate_display_names(names: Settings, swept_keys: Iterable[str]) -> dict[str, str]:
    """Return `names` as strings, with each swept key spelled as it is in the table.

    Other keys are kept, since the columns of a user's measure are unknown before it runs.
    """
    errors = [(key, error) for key, name in names.items() if (error := _find_name_error(name))]
    if errors:
        raise ConfigError(*errors)
    columns = dict.fromkeys(swept_keys)
    return {find_existing_key(columns, key): str(name).strip() for key, name in names.items()}


def describe_unused_names(sweep: Sweep) -> list[str]:
    """Return a note for each key of `labels` that names no column, summary column or setting.

    The columns are unknown until a cell is done.
    """
    if not (done_cells := select_by_status(sweep.cells, "done")):
        return []
    columns = [*sweep.rows[0], "count"]
    names = [column + suffix for column in columns for suffix in ("", "_mean", "_std")]
    groups = sweep.config, done_cells[0].get("settings")
    return [
        f"labels.{key} is unused: "
        + describe_unknown_name("key or column", key, columns, "check its spelling")
        for key, label in sweep.labels.items()
        if not any(find_display_name({key: label}, name) for name in names)
        and all(get_nested(group, key) is None for group in groups)
    ]


def _find_name_error(name: object) -> str | None:
    if isinstance(name, bool | list):
        return f"must be a string, not {name!r:.60}; put the display name in quotes"
    text = str(name).strip()
    if not 1 <= len(text) <= MAX_DISPLAY_NAME_LENGTH:
        return f"must have 1 to {MAX_DISPLAY_NAME_LENGTH} characters, but has {len(text):,}"
    if any(character < " " or "\x7f" <= character <= "\x9f" for character in text):
        return f"must be one line without control characters, not {text!r:.60}"
    return None
