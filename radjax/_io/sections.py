"""The division of a text file or a sheet into tables and a footer, at empty rows."""

import bisect
import itertools
from collections.abc import Callable

from .fields import is_numeric, starts_with_number
from .options import ReadOptions
from .table import format_rows

CONTEXT_ROW_COUNT = 10  # the rows that are inspected on each side of an empty row
GetFields = Callable[[int], list[str]]  # from a row number to its stripped fields


def select_section(
    row_numbers: list[int],
    empty_rows: list[int],
    get_fields: GetFields,
    options: ReadOptions,
    row_format: str,
) -> tuple[list[int], list[str]]:
    """The numbers of the non-empty rows of the table to read, and the notes."""
    gaps = sorted(
        {bisect.bisect(row_numbers, number) for number in empty_rows} - {0, len(row_numbers)}
    )
    stop = _find_footer(row_numbers, gaps, get_fields)
    footer = row_numbers[stop:]
    notes = [f"footer left out: {format_rows(row_format, footer)}"] if footer else []
    starts = [0]
    for gap in gaps:
        above = row_numbers[max(starts[-1], gap - CONTEXT_ROW_COUNT) : gap]
        if _is_table_start(
            above, row_numbers[gap : min(gap + CONTEXT_ROW_COUNT, stop)], get_fields
        ):
            starts.append(gap)
    index = (options.table or 1) - 1
    if (options.table is None and len(starts) > 1) or not 0 <= index < len(starts):
        description = "1 table"
        if len(starts) > 1:
            location = format_rows(row_format, [row_numbers[starts[1]]])
            description = f"{len(starts)} tables, and the second starts on {location}"
        option = options.format_option("table")
        raise ValueError(f"it has {description}; choose one with {option}, from 1")
    start, stop = [*starts, stop][index : index + 2]
    return row_numbers[start:stop], notes


def _find_footer(row_numbers: list[int], gaps: list[int], get_fields: GetFields) -> int:
    """The index of the footer: short rows without numbers, below the data and an empty row."""
    max_field_count = 0
    for index in reversed(range(len(row_numbers))[-5 * CONTEXT_ROW_COUNT :]):
        fields = list(filter(None, get_fields(row_numbers[index])))
        if any(map(is_numeric, fields)) or any(map(starts_with_number, fields[:1])):
            return (
                index + 1
                if index + 1 in gaps and max_field_count < len(fields)
                else len(row_numbers)
            )
        max_field_count = max(max_field_count, len(fields))
    return len(row_numbers)


def _is_table_start(above: list[int], below: list[int], get_fields: GetFields) -> bool:
    """Whether `below` starts with a title or header, and `above` is data, not name-value pairs."""
    headings = list(
        itertools.takewhile(lambda fields: not any(map(is_numeric, fields)), map(get_fields, below))
    )
    if not headings or len(headings) == len(below):
        return False
    masks = [list(map(is_numeric, get_fields(number))) for number in above]
    last_mask = masks[-1]
    min_count = 2 if sum(last_mask) > 1 else CONTEXT_ROW_COUNT
    is_data = any(last_mask) and masks.count(last_mask) >= min_count
    # A data row whose numbers are all missing has text only where the other rows have text.
    return is_data and any(
        len(fields) != len(last_mask) or any(itertools.compress(fields, last_mask))
        for fields in headings
    )
