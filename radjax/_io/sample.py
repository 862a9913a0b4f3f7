"""Conversion of a table of any format to features, labels and groups, without incomplete rows."""

from typing import NamedTuple

import numpy as np

from .features import read_features
from .fields import is_number, parse_number
from .labels import convert_groups, convert_labels, find_non_numeric_label, normalize_identifiers
from .matrices import Matrix, get_column, map_entries
from .missing_codes import find_undeclared_code, match_codes
from .options import ReadOptions
from .parsing import ParsedTable
from .selection import find_index
from .table import Column, FileTable, OpaqueColumn, format_rows

MAX_LISTED_ROWS = 100
_SUMMARY_NAMES = ("total", "totals", "grand total", "sum", "mean")


class FileSample(NamedTuple):
    values: Matrix
    columns: list[str]
    notes: list[str]  # what was excluded, converted or reshaped
    labels: np.ndarray | None
    dropped: list[int]  # the rows with missing values, as the file numbers them
    groups: np.ndarray | None  # for each row of `values`, a number, a string or a datetime64
    time_column: str | None  # a non-feature column of dates or times that orders the rows


class _Identifiers(NamedTuple):
    """The labels or the groups."""

    name: str
    values: np.ndarray
    is_missing: np.ndarray


def build_sample(table: FileTable, options: ReadOptions) -> FileSample:
    if not table.head.row_numbers:
        raise ValueError("it has no rows of data")
    if conflicts := set(options.missing_values) & set(options.real_values):
        both = (
            f"{options.format_option('missing_values')} and {options.format_option('real_values')}"
        )
        raise ValueError(f"{min(conflicts):g} is in both {both}")
    names = table.names
    reserved = {
        option: find_index(name, names, "column")
        for option, name in options.identifier_names.items()
        if option not in table.side_columns
    }
    parsed, feature_notes, time_column = read_features(table, options, reserved.values())
    if not parsed.feature_indices:
        raise ValueError("; ".join(["no numbers are left to use", *feature_notes[:3]]))
    identifiers = {
        option: _read_identifiers(option, names[i], parsed.other_columns[i], options)
        for option, i in reserved.items()
    }
    for option, column in table.side_columns.items():
        name = getattr(options, option) or option
        identifiers[option] = _read_identifiers(option, name, column, options)
    if not table.is_matrix:
        _check_missing_codes(table, options, parsed)
        _check_summary_row(table, parsed)

    dropped = _find_incomplete_rows(table, options, parsed, identifiers)
    dropped_rows = [parsed.row_numbers[i] for i in dropped]
    row_count = len(parsed.row_numbers)
    notes = [*table.notes, *feature_notes]
    if dropped_rows:
        rows = format_rows(table.row_format, dropped_rows, MAX_LISTED_ROWS)
        notes.append(f"{len(dropped):,} of {row_count:,} rows dropped for missing values: {rows}")
    values = (
        parsed.values[np.delete(np.arange(row_count), dropped)] if dropped_rows else parsed.values
    )
    labels = groups = None
    if "label" in identifiers:
        labels = np.delete(identifiers["label"].values, dropped)
        if (row := find_non_numeric_label(labels)) is not None:
            location = table.format_row(np.delete(parsed.row_numbers, dropped)[row])
            notes.append(
                f"the labels are read as text, since {labels[row][:40]!r} on {location} is no "
                "number"
            )
        labels = convert_labels(labels, parsed.decimal_commas)
    if "groups" in identifiers:
        groups, group_notes = convert_groups(np.delete(identifiers["groups"].values, dropped))
        notes += group_notes
    columns = [names[i] for i in parsed.feature_indices]
    return FileSample(values, columns, notes, labels, dropped_rows, groups, time_column)


def _read_identifiers(option: str, name: str, column: Column, options: ReadOptions) -> _Identifiers:
    if option == "label" and isinstance(column, OpaqueColumn):
        raise ValueError(f"column {name!r} holds {column.description}, which cannot be labels")
    values, is_missing = normalize_identifiers(column)
    if option == "label" and options.missing_values:
        numbers = values
        if values.dtype == object:
            numbers = np.array(
                [parse_number(text) if is_number(text) else np.nan for text in values]
            )
        is_missing |= match_codes(numbers, options.missing_values)
    return _Identifiers(name, values, is_missing)


def _check_missing_codes(table: FileTable, options: ReadOptions, parsed: ParsedTable) -> None:
    if (position := find_undeclared_code(parsed.values, options.real_values)) is None:
        return
    location = parsed.format_field(table, *position)
    value = parsed.values[position]
    # A value that was stored as float32 is shown in its shortest form in that type.
    is_small_integer = abs(value) < 2**32 and not value % 1
    code = f"{value:.15g}" if is_small_integer or value != np.float32(value) else np.float32(value)
    assignment = f"{'=' if options.config_section is None else ': '}{code!s}"
    raise ValueError(
        f"{location} has {code!s}, a common code for a missing value, which does not fit the rest "
        f"of the column; declare it with {options.format_option('missing_values')}{assignment}, "
        f"or if it is a real value, with {options.format_option('real_values')}{assignment}"
    )


def _check_summary_row(table: FileTable, parsed: ParsedTable) -> None:
    location = table.format_row(parsed.row_numbers[-1])
    remedy = "delete it, or if it is data, move it up"
    if _ends_with_sum(parsed.values):
        raise ValueError(f"{location}, the last, is the sum of the others; {remedy}")
    for column in parsed.other_columns.values():
        if isinstance(column, np.ndarray | OpaqueColumn):
            continue
        if (name := column[-1]).strip().casefold() in _SUMMARY_NAMES and name not in column[:-1]:
            raise ValueError(
                f"{location}, the last, is named {name!r}, like a summary of the others; {remedy}"
            )


def _ends_with_sum(values: Matrix) -> bool:
    """Whether the last row is the sum of the others, and the match is unlikely to be chance.

    That requires a sum much larger than its terms, or three significant digits in two columns.
    """
    is_dense = isinstance(values, np.ndarray)
    last_row = values[-1] if is_dense else values[-1:].toarray()[0]
    is_summed = np.isfinite(last_row)
    last = last_row[is_summed]
    terms = values[:-1]
    if np.isnan(sums := terms.sum(0, float)).any():
        terms = map_entries(lambda entries: np.where(np.isnan(entries), 0, entries), terms)
        sums = terms.sum(0, float)
    if terms.shape[0] <= 3 or not np.allclose(sums[is_summed], last, 1e-3, 0):
        return False
    max_term = abs(terms[:, is_summed]).max() if len(last) else 0
    precise_count = sum(not np.isclose(float(f"{value:.2g}"), value, atol=0) for value in last)
    return np.abs(last).max(initial=0) > 2 * max_term or precise_count >= 2


def _find_incomplete_rows(
    table: FileTable,
    options: ReadOptions,
    parsed: ParsedTable,
    identifiers: dict[str, _Identifiers],
) -> np.ndarray:
    """The indices of the rows that lack a value, a label or a group.

    Without `drop_missing`, such a row raises ValueError.
    """
    values = parsed.values
    is_incomplete = np.zeros(values.shape[0], bool)
    for column in identifiers.values():
        is_incomplete |= column.is_missing
    if values.dtype.kind == "f" and not np.isfinite(values.sum(dtype=float)):
        if (is_infinite := map_entries(np.isinf, values)).max():
            row = (is_infinite.sum(1) > 0).argmax()
            location = parsed.format_field(table, row, is_infinite[[row]].sum(0).argmax())
            raise ValueError(
                f"{location} has an infinite value; correct it, or {options.format_ignore_hint()}"
            )
        is_incomplete |= map_entries(np.isnan, values).sum(1) > 0
    rows = np.flatnonzero(is_incomplete)
    is_every_row = is_incomplete.all()
    if not len(rows) or (options.drop_missing and not is_every_row):
        return rows
    if is_every_row:
        advice = "every row has a missing value, so fill them in"
    else:
        option = options.format_option("drop_missing", True)
        advice = f"{option} drops such rows ({len(rows):,} of {values.shape[0]:,})"
    # If no row would remain, the column with the most missing values is the cause.
    missing_counts = map_entries(np.isnan, values if is_every_row else values[rows[:1]]).sum(0)
    if not missing_counts.any():
        option = next(key for key in identifiers if identifiers[key].is_missing[rows[0]])
        location = table.format_row(parsed.row_numbers[int(rows[0])])
        raise ValueError(
            f"{location}, column {identifiers[option].name!r} has no {option.removesuffix('s')}; "
            f"{advice}"
        )
    index = missing_counts.argmax()
    location = parsed.format_field(table, np.isnan(get_column(values, index)).argmax(), index)
    raise ValueError(f"{location} has a missing value; {advice}, or {options.format_ignore_hint()}")
