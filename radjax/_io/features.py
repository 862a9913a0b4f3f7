"""Selection of the feature columns. Each exclusion has a note, and ambiguity is an error."""

import itertools
import re
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from .dates import (
    find_date_components,
    find_scale,
    has_ordered_text_dates,
    is_time_name,
    is_time_ordered,
    may_be_dates,
    parse_numeric_dates,
)
from .fields import is_date, is_missing, is_missing_or_invalid, is_number, is_text, parse_number
from .matrices import IndexedColumns, get_column, map_entries
from .missing_codes import match_codes
from .options import ReadOptions
from .parsing import ParsedTable, get_head, parse_table
from .selection import format_list
from .table import ARRAY_ROWS, HEAD_ROW_COUNT, Column, FileTable, OpaqueColumn

MIN_COUNTER_LENGTH = 10  # fewer rows may count up by chance
# The names that pandas and readr give a saved index when they read it.
_INDEX_NAME = re.compile(r"Unnamed: 0(\.\d+)?|\.\.\.1")
_NO_VALUES = "since it has no values"
_COUNTER_NAMES = ("index", "level_0", "id")  # an index if its values increase


class FeatureSelection(NamedTuple):
    parsed: ParsedTable
    notes: list[str]
    time_column: str | None


def read_features(
    table: FileTable, options: ReadOptions, reserved: Collection[int]
) -> FeatureSelection:
    """Parse the feature columns. The label and group columns, `reserved`, stay unconverted."""
    names = table.names
    selected = [i for i in options.select_columns(names) if i not in reserved]

    def replace_codes(values: np.ndarray) -> np.ndarray:
        is_code = match_codes(values, options.missing_values)
        return np.where(is_code, np.nan, values) if is_code.any() else values

    def parse_features(
        excluded: Collection[int], required: Collection[int], optional: Collection[int]
    ) -> ParsedTable:
        indices = [i for i in selected if i not in excluded]
        parsed = parse_table(table, options, indices, required, optional)
        if options.missing_values:
            return parsed._replace(values=map_entries(replace_codes, parsed.values))
        return parsed

    if table.is_matrix:
        return FeatureSelection(parse_features((), reserved, ()), [], None)
    is_automatic = options.columns is None
    index_columns = _find_index_columns(table)
    reasons = {
        i: reason
        for i in selected
        if is_automatic and (reason := _explain_exclusion(table, i, index_columns))
    }
    inferred = [i for i in reasons if i not in index_columns and i not in table.excluded_columns]
    for i in selected:
        if i not in reasons and isinstance(column := table.head.columns[i], OpaqueColumn):
            raise ValueError(
                f"column {names[i]!r} holds {column.description}; {options.format_ignore_hint()}"
            )
    unselected = set(range(len(names))) - set(selected)
    optional = {
        *reasons,
        *(i for i in unselected if _may_hold_dates(table.header[i], table.head.columns[i])),
    }

    # If no row reaches a named column, the header and the rows may be misaligned.
    required = {*reserved, *(i for i in reasons if reasons[i] == _NO_VALUES and table.header[i])}
    parsed = parse_features(reasons, required, optional)
    if late_columns := {i for i in inferred if _has_late_numbers(table, options, parsed, i)}:
        reasons = {i: reason for i, reason in reasons.items() if i not in late_columns}
        parsed = parse_features(reasons, required - late_columns, optional - late_columns)

    time_indices = [
        i
        for i, column in parsed.other_columns.items()
        if _is_time_column(table, i, column, index_columns)
    ]
    notes = []
    if is_automatic:
        numeric_reasons, ordered_indices = _find_non_features(table, parsed)
        reasons |= numeric_reasons
        time_indices += ordered_indices
        if numeric_reasons:
            is_kept = [i not in reasons for i in parsed.feature_indices]
            values, is_dense = parsed.values, isinstance(parsed.values, np.ndarray)
            parsed = parsed._replace(
                feature_indices=list(itertools.compress(parsed.feature_indices, is_kept)),
                values=values.compress(is_kept, 1) if is_dense else values[:, is_kept],
            )
        notes = _check_first_column(table, options, parsed)
    text_names = [
        names[i]
        for i in parsed.feature_indices
        if not isinstance(table.head.columns[i], np.ndarray)
    ]
    if text_names and table.row_format == ARRAY_ROWS:
        notes.append(f"columns stored as text are read as numbers: {format_list(text_names)}")
    notes[:0] = [
        f"column {names[i]!r} is left out {reasons[i]}; {options.format_option('columns')} "
        "chooses the columns"
        for i in sorted(reasons)
        if table.header[i] or reasons[i] != _NO_VALUES or i < len(names) - 1
    ]
    return FeatureSelection(parsed, notes, names[min(time_indices)] if time_indices else None)


def _find_index_columns(table: FileTable) -> set[int]:
    """The columns that hold a row index. pandas and R write it first, with no name."""
    header = table.header
    columns = table.head.columns
    indices = {
        *table.index_columns,
        *(i for i, name in enumerate(header) if _INDEX_NAME.fullmatch(name)),
    }
    if len(header) > 1 and header[0].casefold() in _COUNTER_NAMES and _is_increasing(columns[0]):
        indices.add(0)
    for i, name in enumerate(header if any(header) else ()):
        if name or isinstance(columns[i], np.ndarray | OpaqueColumn):
            break
        if any(get_head(columns[i])):
            return indices | {i}
    return indices


def _is_increasing(column: Column) -> bool:
    """Whether the first rows hold increasing integers."""
    if isinstance(column, OpaqueColumn):
        return False
    if not isinstance(column, np.ndarray):
        head = get_head(column)
        if not all(map(str.isdecimal, head)):
            return False
        column = np.array(list(map(float, head)))
    values = column[:HEAD_ROW_COUNT]
    return len(values) > 1 and bool((values % 1 == 0).all() and np.diff(values).min() > 0)


def _explain_exclusion(table: FileTable, index: int, index_columns: set[int]) -> str | None:
    """The reason to exclude the column, based on the first rows, or None if it may be a feature."""
    column = table.head.columns[index]
    if index in index_columns or index in table.excluded_columns:
        return table.excluded_columns.get(index, "as an index")
    if isinstance(column, OpaqueColumn):
        return None if column.is_numeric else f"since it holds {column.description}"
    if isinstance(column, np.ndarray) or any(map(is_number, head := get_head(column))):
        return None
    if all(map(is_missing, head)):
        return _NO_VALUES
    filled = [field for field in dict.fromkeys(head) if not is_missing_or_invalid(field)]
    texts = list(filter(is_text, filled))
    # Mostly numbers with units are not excluded, so that parsing raises an error.
    if 2 * len(texts) < len(filled) or not texts:
        return None
    location = table.format_row(table.head.row_numbers[head.index(texts[0])])
    return f"since it holds text ({texts[0][:40]!r} on {location})"


def _has_late_numbers(
    table: FileTable, options: ReadOptions, parsed: ParsedTable, index: int
) -> bool:
    """Whether a named column is empty in the first rows and has numbers later.

    Numbers below text raise ValueError.
    """
    column: Any = parsed.other_columns[index]
    if isinstance(column, OpaqueColumn):
        return False
    if not (numbers := {field for field in set(column) if is_number(field.strip())}):
        return False
    head = get_head(table.head.columns[index])
    if all(map(is_missing, head)) and (table.header[index] or any(head)):
        return True
    row_number = next(
        number for number, field in zip(parsed.row_numbers, column, strict=True) if field in numbers
    )
    raise ValueError(
        f"{table.format_field(row_number, index)} has a number below text or empty fields; "
        f"correct it, or {options.format_ignore_hint()}"
    )


def _find_non_features(table: FileTable, parsed: ParsedTable) -> tuple[dict[int, str], list[int]]:
    """The reason to exclude each numeric non-feature, and the indices of sorted date columns."""
    columns = IndexedColumns(parsed.feature_indices, parsed.values)
    if not columns:
        return {}, []
    components = find_date_components({i: table.header[i] for i in columns}, columns)
    reasons = dict.fromkeys(components, "since it holds a part of a date")
    ordered_indices = components[:1]
    for i, column in columns.items():
        first_value = next((value for value in column if value == value), None)
        if first_value is None:
            reasons[i] = _NO_VALUES
        elif i in reasons or not may_be_dates(table.header[i], first_value):
            continue
        elif (keys := parse_numeric_dates(table.header[i], column)) is not None:
            reasons[i] = f"since it holds dates (such as {first_value:.15g})"
            if is_time_ordered(keys):
                ordered_indices.append(i)
    return reasons, ordered_indices


def _may_hold_dates(name: str, column: Column) -> bool:
    if isinstance(column, np.ndarray | OpaqueColumn):
        return True
    first = next((field for field in get_head(column) if not is_missing(field)), "")
    if is_number(first):
        return may_be_dates(name, parse_number(first))
    return is_date(first) or is_time_name(name)


def _is_time_column(table: FileTable, index: int, column: Column, index_columns: set[int]) -> bool:
    """Whether a non-feature column holds dates that order the rows."""
    if isinstance(column, OpaqueColumn):
        if not (column.is_temporal or column.is_numeric):
            return False
        if isinstance(values := column.read_values(), np.ndarray):
            return is_time_ordered(values[~np.isnan(values)])
        if column.is_temporal and all(value.lstrip("-").isdecimal() for value in values if value):
            return is_time_ordered(np.array([int(value) for value in values if value]))
        column = values
    if not isinstance(column, np.ndarray):
        if not _may_hold_dates(table.header[index], column):
            return False
        texts = [text for text in map(str.strip, column) if not is_missing(text)]
        if not all(map(is_number, texts)):
            return has_ordered_text_dates(texts)
        column = np.array(list(map(parse_number, texts)))
    keys = parse_numeric_dates(table.header[index], column, is_index=index in index_columns)
    return keys is not None and is_time_ordered(keys)


def _check_first_column(table: FileTable, options: ReadOptions, parsed: ParsedTable) -> list[str]:
    """Return a note if the first feature looks like row numbers or dates.

    Those would dominate the real features, so an unnamed such column raises ValueError.
    """
    if len(parsed.feature_indices) < 2:
        return []
    column = get_column(parsed.values, 0)
    values = column[:HEAD_ROW_COUNT].astype(float)
    if len(values) < 5 or not np.isfinite(values).all():
        return []
    index = parsed.feature_indices[0]
    name = table.header[index]
    hint = f"but is used; {options.format_option('ignore')} leaves it out"
    steps = np.diff(values)
    if len(values) >= MIN_COUNTER_LENGTH and (steps == 1).all() and not values[0] % 1:
        if name or values[0] > 1:
            return [f"column {table.names[index]!r} counts the rows, {hint}"]
        suspicion = "may be an index, since it counts the rows"
    elif not find_scale(values):
        return []
    elif not name and ((steps > 0).all() or (steps < 0).all()):
        suspicion = f"may hold dates, since it is sorted and has values such as {values[0]:.15g}"
    elif is_time_name(name) and is_time_ordered(column):
        return [f"column {name!r} may hold dates, {hint}"]
    else:
        return []
    raise ValueError(
        f"column {index} {suspicion}; {options.format_ignore_hint()} {index}, "
        f"or keep it by naming the columns in {options.format_option('columns')}"
    )
