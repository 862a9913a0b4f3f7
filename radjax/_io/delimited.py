"""CSV and other delimited text. NumPy's `loadtxt` is the parser."""

import contextlib
import functools
import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from .fields import is_number
from .layout import Records, build_table
from .options import ReadOptions
from .regular_body import RegularBody
from .table import HEAD_ROW_COUNT, LINES, Column, FileTable

# The comma comes late, because the others may separate numbers that have decimal commas.
SEPARATORS = "\t;|, "


def parse_delimited(
    lines: list[str], options: ReadOptions, body: RegularBody | None = None
) -> FileTable:
    """If there is a `body`, `lines` are only those before and after it."""
    separator = _detect_separator(lines[:HEAD_ROW_COUNT])
    records = Records(
        dict(_join_records(lines, separator)),
        functools.partial(_split_record, separator=separator),
        functools.partial(_parse_batch, separator=separator),
    )
    if body:
        records = records._replace(
            by_row_number=body.renumber_records(records.by_row_number),
            unlisted_numbers=body.line_numbers,
            read_unlisted=functools.partial(body.read_blocks, separator),
        )
    return build_table(records, options, LINES)


def _parse_lines(
    lines: Iterable[str], separator: str, dtype: np.dtype | type, max_rows: int | None = None
) -> np.ndarray:
    delimiter = None if separator == " " else separator
    return np.loadtxt(lines, dtype, None, delimiter, ndmin=1, max_rows=max_rows, quotechar='"')


def _split_record(record: str, separator: str) -> list[str]:
    return _parse_lines([record], separator, object).tolist()


def _parse_batch(
    records: list[str], width: int, float_indices: set[int], separator: str
) -> Sequence[Column] | None:
    """The columns, or None unless every record has `width` fields.

    If any conversion to float fails, all columns are strings.
    """
    for floats in (float_indices, ()):
        with contextlib.suppress(ValueError):
            dtype = np.dtype([("", float if i in floats else object) for i in range(width)])
            rows = _parse_lines(records, separator, dtype)
            columns = [
                rows[f"f{i}"] if i in floats else rows[f"f{i}"].tolist() for i in range(width)
            ]
            return columns if len(rows) == len(records) else None
    return None


def _join_records(lines: list[str], separator: str) -> Iterator[tuple[int, str | None]]:
    """Yield each record's first line number and its text, which is None for an empty row.

    A quoted field may span lines.
    """
    is_empty = re.compile(rf'[\s"\x1a{separator}]*').fullmatch
    strip_before_quote = functools.partial(re.compile(rf'(^|[{separator}]) +(?=")').sub, r"\1")
    numbered_lines = enumerate(lines, 1)

    def feed_parser(consumed: list[str]) -> Iterator[str]:
        yield consumed[0] + "\n"
        for _, line in numbered_lines:
            consumed.append(line)
            yield line + "\n"
        raise ValueError(
            f"line {number} opens a quotation that is never closed; remove the quotation mark"
        )

    for number, record in numbered_lines:
        if '"' in record:
            record = strip_before_quote(record) if ' "' in record else record
            if record.count('"') % 2:
                consumed = [record]
                fields = _parse_lines(feed_parser(consumed), separator, object, max_rows=1)
                if any(_contains_rows(field, separator, len(fields)) for field in fields):
                    raise ValueError(
                        f"line {number} opens a quotation that includes the rows below; remove "
                        "the mark"
                    )
                record = "\n".join(consumed)
        yield number, None if is_empty(record) else record


def _contains_rows(field: str, separator: str, width: int) -> bool:
    """Whether a multi-line field has the separators and the numbers of whole rows."""
    if "\n" not in field or separator not in field or field.count(separator) % max(width - 1, 1):
        return False
    return any(is_number(part.strip()) for part in re.split(f"[\n{separator}]", field))


def _detect_separator(lines: list[str]) -> str:
    """The first separator that splits a number off most lines of the second half, below titles."""
    lines = [line for line in lines if line.strip().strip(f'{SEPARATORS}"')]
    lines = lines[len(lines) // 2 :]
    for separator in SEPARATORS:
        rows = (_split_record(line, separator) for line in lines if separator in line)
        match_count = sum(len(row) > 1 and any(map(is_number, map(str.strip, row))) for row in rows)
        if 2 * match_count > len(lines):
            return separator
    return ","
