"""The layout of a table in a text file or a sheet: its titles, its header and its body."""

import bisect
import collections
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from .fields import is_number, is_numeric, is_text, starts_with_number
from .limits import check_dense_size
from .options import ReadOptions
from .sections import select_section
from .selection import format_list
from .table import HEAD_ROW_COUNT, Column, FileTable, RowBlock, format_rows

BLOCK_FIELD_COUNT = 2**16  # the fields that are held as strings at one time


class Records(NamedTuple):
    by_row_number: dict[int, Any]  # None for an empty row
    split_record: Callable[[Any], list[str]]
    # From records, their expected width and the indices of numeric columns to the columns; None to
    # split each record.
    parse_batch: Callable[[list[Any], int, set[int]], Sequence[Column] | None] = lambda *_: None
    # Consecutive data rows that `by_row_number` omits, and their parser, which takes the last two
    # arguments of `parse_batch`.
    unlisted_numbers: range = range(0)
    read_unlisted: Callable[[int, set[int]], Iterable[RowBlock]] = lambda *_: ()


class Row(NamedTuple):
    number: int
    fields: list[str]

    @property
    def filled_count(self) -> int:
        return sum(map(bool, self.fields))


def build_table(records: Records, options: ReadOptions, row_format: str) -> FileTable:
    def get_fields(number: int) -> list[str]:
        return [field.strip() for field in records.split_record(records.by_row_number[number])]

    empty_rows = [number for number, record in records.by_row_number.items() if record is None]
    numbers = [number for number, record in records.by_row_number.items() if record is not None]
    if not numbers:
        raise ValueError("the file is empty")
    numbers, notes = select_section(numbers, empty_rows, get_fields, options, row_format)
    head = [Row(number, get_fields(number)) for number in numbers[:HEAD_ROW_COUNT]]
    widths = collections.Counter(len(row.fields) for row in reversed(head[len(head) // 2 :]))
    width = widths.most_common(1)[0][0]
    header, titles, body = _split_head(head, width, options, row_format)
    if not body:
        raise ValueError("it has no rows of data")
    header = _normalize_header(header, width)
    check_dense_size(len(numbers) + len(records.unlisted_numbers), len(header))
    if titles:
        texts = [
            f"{format_rows(row_format, [number])} ({' '.join(filter(None, fields))[:40]!r})"
            for number, fields in titles
        ]
        notes.insert(0, f"titles left out: {format_list(texts)}")
    if inner_rows := [number for number in empty_rows if body[0].number < number < numbers[-1]]:
        notes.append(f"empty rows left out: {format_rows(row_format, inner_rows)}")

    def read_listed(row_numbers: list[int], float_indices: set[int]) -> Iterator[RowBlock]:
        batch_size = max(BLOCK_FIELD_COUNT // width, 64)
        for batch in itertools.batched(row_numbers, batch_size, strict=False):
            batch_records = [records.by_row_number[number] for number in batch]
            if columns := records.parse_batch(batch_records, len(header), float_indices):
                yield RowBlock(batch, columns)
            else:
                yield _build_block([Row(number, get_fields(number)) for number in batch], header)

    def read_remaining(float_indices: set[int]) -> Iterator[RowBlock]:
        remaining = numbers[HEAD_ROW_COUNT:]
        index = bisect.bisect(remaining, records.unlisted_numbers.start)
        yield from read_listed(remaining[:index], float_indices)
        yield from records.read_unlisted(len(header), float_indices)
        yield from read_listed(remaining[index:], float_indices)

    return FileTable(header, _build_block(body, header), read_remaining, row_format, notes)


def _build_block(rows: list[Row], header: list[str]) -> RowBlock:
    width = len(header)
    field_counts = [
        len(fields) if any(fields[width:]) else min(len(fields), width) for _, fields in rows
    ]
    columns = zip(
        *((fields + [""] * (width - len(fields)))[:width] for _, fields in rows), strict=True
    )
    return RowBlock([row.number for row in rows], list(columns), field_counts)


def _split_head(
    rows: list[Row], width: int, options: ReadOptions, row_format: str
) -> tuple[list[str], list[Row], list[Row]]:
    """The header, the titles and the body.

    The rows above the first data row are titles, except for the one with the most fields.
    """
    second_half = itertools.zip_longest(
        *(row.fields[:width] for row in rows[len(rows) // 2 :]), fillvalue=""
    )
    numeric_indices = [i for i, column in enumerate(second_half) if any(map(is_number, column))]

    def get_values(row: Row) -> list[str]:
        return [row.fields[i] for i in numeric_indices if i < len(row.fields)]

    def is_data(row: Row) -> bool:
        values = get_values(row) if len(row.fields) >= width else []
        if row is rows[0]:
            return any(map(is_numeric, values))
        if _is_dashed_units(values, row):
            return False
        is_mistyped = bool(values) and all(values) and not any(map(is_text, values))
        return is_mistyped or any(map(is_numeric, values))

    if (first := next((i for i, row in enumerate(rows) if is_data(row)), None)) is None:
        raise ValueError("no column of plain numbers was found")
    above = rows[:first]
    body = rows[first:]
    if options.header is False:
        return [], above, body
    if candidate := _find_header_candidate(above, width):
        names = ["", *candidate.fields] if _lacks_index_name(candidate, body) else candidate.fields
        if (
            len(names) >= len(_trim_fields(body[0]))
            and candidate.filled_count >= len(numeric_indices) - 1
        ):
            # Below the header, only units and comments are skipped, so that one mistyped field is
            # still an error.
            start = above.index(candidate) + 1
            while start < first and (
                _is_units(get_values(rows[start])) or _is_comment(rows[start], width)
            ):
                start += 1
            return names, [row for row in rows[:start] if row is not candidate], rows[start:]
    if options.header or _is_numbered_header(body):
        return body[0].fields, above, body[1:]
    with_header = options.format_option("header", True)
    no_header = options.format_option("header", False)
    is_title = (
        candidate
        and candidate.filled_count == 1
        and width > 2
        and body[0].number > above[-1].number + 1
    )
    if candidate and not (is_title or candidate.fields[0].startswith("#")):
        raise ValueError(
            f"{format_rows(row_format, [candidate.number])} has {candidate.filled_count} names, "
            f"but the rows below have {width} fields. Name every column, or use {no_header} if "
            "that line is only a title"
        )
    has_text = not all(not value or is_numeric(value) for value in get_values(body[0]))
    if has_text or _is_range(body[0]) or _is_year_range(body[0]):
        location = format_rows(row_format, [body[0].number])
        raise ValueError(
            f"{location} may be a header or a row of data; use {with_header} or {no_header}"
        )
    return [], above, body


def _find_header_candidate(above: list[Row], width: int) -> Row | None:
    """The row with the most filled fields, preferably `width` of them.

    Titles tend to end before the last column, and to have an empty row below.
    """

    def get_rank(index: int) -> tuple[int, ...]:
        row = above[index]
        return (
            row.filled_count == width,
            row.filled_count,
            len(_trim_fields(row)),
            row.number - index * (width > 1),
        )

    return above[max(range(len(above)), key=get_rank)] if above else None


def _normalize_header(header: list[str], width: int) -> list[str]:
    names = list(itertools.dropwhile(operator.not_, reversed(header)))[::-1]
    # NumPy's savetxt puts "# " before the header.
    if len(names) > width and names[0] == "#":
        del names[0]
    names = [name.removeprefix("# ") for name in names]
    return names + [""] * (width - len(names))


def _is_units(values: list[str]) -> bool:
    has_units = sum(map(bool, values)) > 1 or any(
        value == "-" or value.startswith(("(", "[")) for value in values
    )
    return has_units and not any(map(is_number, values))


def _is_dashed_units(values: list[str], row: Row) -> bool:
    """Whether the row holds units, with a dash for each dimensionless column.

    A row with a number, or a named row of only dashes, is data.
    """
    units = set(values) - {"", "-"}
    return (
        "-" in values
        and len(values) > 1
        and (all(map(is_text, units)) if units else set(row.fields) <= {"", "-"})
    )


def _is_comment(row: Row, width: int) -> bool:
    is_prose = all(map(is_text, row.fields)) and not starts_with_number(row.fields[0])
    return len(row.fields) < width and (row.fields[0].startswith("#") or is_prose)


def _lacks_index_name(header: Row, body: list[Row]) -> bool:
    """Whether the header has no field above the row names, as in R's `write.table`.

    Two bare integers may instead be one number with a decimal comma.
    """
    has_extra_field = all(len(row.fields) == len(header.fields) + 1 for row in body)
    if header.fields[0].startswith("#") or not has_extra_field:
        return False
    index = [row.fields[0] for row in body]
    if len(set(index)) < len(index) or not any(row.fields[-1] for row in body):
        return False
    if len(header.fields) == 1 and all(row.fields[1].isdecimal() for row in body):
        return False
    is_increasing = all(map(str.isdecimal, index)) and index == sorted(index, key=float)
    return is_increasing or all(map(is_text, index))


def _trim_fields(row: Row) -> list[str]:
    """Without the empty field that a trailing separator leaves."""
    return row.fields if row.fields[-1] else row.fields[:-1]


def _is_range(row: Row) -> bool:
    """Whether the row is 0, 1, ..., as pandas names the columns of a bare array."""
    fields = list(itertools.dropwhile(operator.not_, _trim_fields(row)))
    return fields == [str(i) for i in range(len(fields))]


def _is_year_range(row: Row) -> bool:
    years = [float(field) if field.isdecimal() else 0 for field in row.fields if is_number(field)]
    return (
        len(years) > 1
        and 1900 <= years[0] <= 2100
        and all(b == a + 1 for a, b in itertools.pairwise(years))
    )


def _is_numbered_header(body: list[Row]) -> bool:
    has_fractions_below = len(body) > 1 and all("." in field for field in body[1].fields)
    return _is_range(body[0]) and (has_fractions_below or not body[0].fields[0])
