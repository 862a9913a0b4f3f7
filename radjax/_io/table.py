"""The representation into which every format is read, before any rule is applied."""

import functools
import math
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from .limits import check_fits, check_width
from .matrices import SparseColumns
from .selection import format_list

LINES, SHEET_ROWS, ARRAY_ROWS = "line{s} {}", "row{s} {}", "row{s} {} (from 0)"
HEAD_ROW_COUNT = 200  # the rows from which the layout and the types of text columns are inferred
MAX_EXACT_INTEGER = 2**53


class OpaqueColumn(NamedTuple):
    """A typed column that can be neither a feature nor the label, but can identify groups."""

    description: str
    read_values: Callable[[], np.ndarray | Sequence[str]]  # NaT or "" where a value is missing
    is_numeric: bool = False  # if so, it is never excluded automatically
    is_temporal: bool = False


Column = np.ndarray | Sequence[str] | OpaqueColumn  # in an array, NaN is a missing value


class RowBlock(NamedTuple):
    """Consecutive rows, stored by column."""

    row_numbers: Sequence[int]  # as messages show them
    columns: Sequence[Column] | np.ndarray  # a matrix is stored transposed
    field_counts: Sequence[int] = ()  # of each row, if they may differ


class FileTable(NamedTuple):
    header: list[str]  # "" for an unnamed column
    head: RowBlock  # all rows of a typed file, or the first rows of text
    # Its argument holds the indices of the columns that may be converted to floats. The caller may
    # remove indices between blocks.
    read_remaining: Callable[[set[int]], Iterable[RowBlock]] = lambda _: ()
    row_format: str = ARRAY_ROWS
    notes: Sequence[str] = ()
    index_columns: Sequence[int] = ()  # those that the file declares
    # The columns that the format marks as non-features, each with the reason.
    excluded_columns: Mapping[int, str] = {}
    # The columns that are stored apart from the table, keyed by option: "label" or "groups".
    side_columns: Mapping[str, Column] = {}

    @property
    def is_matrix(self) -> bool:
        """Whether it is a bare array, which may be memory-mapped and so is not inspected.

        Such an array has no header, index, dates or totals.
        """
        columns = self.head.columns
        return (
            columns.is_matrix
            if isinstance(columns, SparseColumns)
            else isinstance(columns, np.ndarray)
        )

    @property
    def names(self) -> list[str]:
        """The header, with the index instead of each missing name."""
        return [name or str(index) for index, name in enumerate(self.header)]

    def format_row(self, row_number: int) -> str:
        return format_rows(self.row_format, [row_number])

    def format_field(self, row_number: int, index: int) -> str:
        return f"{self.format_row(row_number)}, column {self.names[index]!r}"

    def prepend_notes(self, notes: Iterable[str]) -> FileTable:
        return self._replace(notes=[*notes, *self.notes])


def format_rows(row_format: str, row_numbers: Sequence[int], max_count: int = 12) -> str:
    return row_format.format(format_list(row_numbers, max_count), s="s" * (len(row_numbers) > 1))


def build_typed_table(named_columns: Sequence[tuple[str, Column]], row_count: int) -> FileTable:
    header = [name.strip() for name, _ in named_columns]
    return FileTable(header, RowBlock(range(row_count), [column for _, column in named_columns]))


def split_columns(
    name: str, values: np.ndarray, is_null: np.ndarray | None = None
) -> list[tuple[str, Column]]:
    """Convert a column of a typed file. A row with several numbers gives a column for each."""
    width = math.prod(values.shape[1:])
    check_width(width)
    column = _convert_column(values, is_null)
    if not isinstance(column, np.ndarray) or values.ndim == 1:
        return [(name, column)]
    columns = column.reshape(len(values), width).T
    return [(f"{name}[{index}]", entries) for index, entries in enumerate(columns)]


def _convert_column(values: np.ndarray, is_null: np.ndarray | None) -> Column:
    kind = values.dtype.kind
    read_values = functools.partial(_read_opaque_values, values, is_null)
    if kind in "US" and values.ndim == 1:
        return convert_to_strings(values)
    if kind not in "biuf":
        descriptions = {"M": "dates", "m": "durations", "c": "complex numbers"}
        description = descriptions.get(kind, f"values of type {values.dtype}")
        return OpaqueColumn(
            description, read_values, is_numeric=kind == "c", is_temporal=kind == "M"
        )
    if (
        kind in "iu"
        and values.size
        and max(int(values.max()), -int(values.min())) > MAX_EXACT_INTEGER
    ):
        return OpaqueColumn(
            "integers beyond 2**53, which floating point would round", read_values, is_numeric=True
        )
    check_fits(8 * values.size)
    numbers = values.astype(
        np.float32 if kind == "f" and values.itemsize <= 4 else np.float64, copy=False
    )
    return numbers if is_null is None or not is_null.any() else np.where(is_null, np.nan, numbers)


def _read_opaque_values(values: np.ndarray, is_null: np.ndarray | None) -> np.ndarray | list[str]:
    if values.dtype.kind in "Mm" and values.ndim == 1:
        return values
    texts = list(map(str, values.tolist()))
    if is_null is not None:
        for row in np.nonzero(is_null)[0]:
            texts[row] = ""
    return texts


def convert_to_strings(values: np.ndarray) -> list[str]:
    if values.dtype.kind == "S":
        return np.strings.decode(values, "utf-8").tolist()
    # NumPy stores any code point, even one that is invalid in a Python string.
    code_points = np.ascontiguousarray(values, values.dtype.newbyteorder("=")).view(np.uint32)
    if code_points.max(initial=0) > sys.maxunicode:
        raise ValueError("it is damaged: its text is not Unicode")
    return values.tolist()
