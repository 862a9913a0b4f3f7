"""The middle of a large text file, which Arrow parses on all cores if each line is a full row.

Only the lines before and after it are decoded, and they determine the layout. Where the result
might differ from that of reading every line, ValueError is raised, and the caller reads them all.
"""

import codecs
from collections.abc import Iterator
from typing import NamedTuple, cast

import numpy as np
lazy import pyarrow as pa
lazy from pyarrow import csv

from .table import HEAD_ROW_COUNT, Column, RowBlock

MIN_BODY_BYTES = 2**22  # a smaller one takes less time than the import of Arrow
EDGE_LINE_COUNT = 2 * HEAD_ROW_COUNT  # on each side of the body
BLOCK_BYTES = 2**20
MISSING_FIELDS = ("", "NA", "N/A", "#N/A", "NULL", "null", "None", "?", "nan", "NaN")


class RegularBody(NamedTuple):
    content: memoryview
    line_numbers: range

    def renumber_records[Record](self, records: dict[int, Record]) -> dict[int, Record]:
        """From numbers among the edge lines to those in the file.

        An empty row near the body might start a table, which the edge lines alone cannot show.
        """
        start = self.line_numbers.start
        if not all(map(records.get, range(start - HEAD_ROW_COUNT, start + HEAD_ROW_COUNT))):
            raise ValueError("the lines next to the body are not one record each")
        count = len(self.line_numbers)
        return {number + count * (number >= start): text for number, text in records.items()}

    def read_blocks(
        self, separator: str, width: int, float_indices: set[int]
    ) -> Iterator[RowBlock]:
        if separator == " ":
            raise ValueError("Arrow does not merge consecutive spaces")
        types = {str(i): pa.float64() if i in float_indices else pa.string() for i in range(width)}
        table = csv.read_csv(
            pa.BufferReader(self.content),
            csv.ReadOptions(column_names=list(types), block_size=BLOCK_BYTES),
            csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            csv.ConvertOptions(column_types=types, null_values=MISSING_FIELDS),
        )
        if len(table) != len(self.line_numbers):
            raise ValueError("a record of the body is not one line")
        remaining_numbers = self.line_numbers
        for batch in table.to_batches():
            columns = list(map(_convert_column, batch.columns))
            _check_no_empty_rows(columns)
            yield RowBlock(remaining_numbers[: len(batch)], columns)
            remaining_numbers = remaining_numbers[len(batch) :]


def split_regular_body(content: bytes) -> tuple[bytes, RegularBody] | None:
    """The edge lines and the body between them, or None for a small file."""
    start, stop = 0, len(content)
    for _ in range(EDGE_LINE_COUNT):
        start = content.find(b"\n", start) + 1
        stop = content.rfind(b"\n", 0, stop - 1) + 1
        if stop - start < MIN_BODY_BYTES:
            return None
    # Arrow would keep the quotation marks of a field that starts with a space.
    if b'"' in content and b' "' in content:
        return None
    if content.startswith(codecs.BOM_UTF8, start):  # Arrow would skip it
        return None
    first_number = len(content[:start].splitlines()) + 1
    view = memoryview(content)[start:stop]
    body = RegularBody(view, range(first_number, first_number + _count_lines(view)))
    return content[:start] + content[stop:], body


def _count_lines(content: memoryview) -> int:
    """Ten times as fast as `bytes.count`."""
    chunks = np.array_split(np.frombuffer(content, np.uint8), 1 + len(content) // BLOCK_BYTES)
    return sum(int(np.count_nonzero(chunk == ord("\n"))) for chunk in chunks)


def _convert_column(array: pa.Array) -> Column:
    if array.type == pa.string():
        fields = array.to_pylist()
        # Arrow closes an open quotation at the end of the body, and keeps a carriage return.
        if "\n" in (text := "".join(fields)) or "\r" in text:
            raise ValueError("a field of the body has a line break")
        return fields
    numbers = array.to_numpy(zero_copy_only=False)
    if np.count_nonzero(np.isnan(numbers)) > array.null_count:  # Arrow also parses "nan(ind)"
        raise ValueError("a NaN of the body is not in MISSING_FIELDS")
    return numbers


def _check_no_empty_rows(columns: list[Column]) -> None:
    """Raise for a row that has no number, or without a float column, for an empty first field."""
    floats = [column for column in columns if isinstance(column, np.ndarray)]
    if not floats:
        has_empty_row = not all(map(str.strip, cast(list[str], columns[0])))
    else:
        has_empty_row = np.isnan(floats[0]).any() and np.isnan(np.stack(floats)).all(0).any()
    if has_empty_row:
        raise ValueError("the body may have an empty row")
