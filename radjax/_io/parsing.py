"""Conversion of a table's blocks to one matrix."""

import contextlib
import itertools
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, SupportsIndex

import numpy as np

from . import fields
from .matrices import Matrix, SparseColumns, densify_matrix
from .options import ReadOptions
from .table import HEAD_ROW_COUNT, Column, FileTable, RowBlock


class ParsedTable(NamedTuple):
    feature_indices: list[int]
    values: Matrix  # NaN where a value is missing
    other_columns: dict[int, Column]  # unconverted, by index
    row_numbers: Sequence[int]
    decimal_commas: bool = False

    def format_field(self, table: FileTable, row: SupportsIndex, column: SupportsIndex) -> str:
        """The location in the file of `values[row, column]`."""
        return table.format_field(self.row_numbers[int(row)], self.feature_indices[column])


def parse_table(
    table: FileTable,
    options: ReadOptions,
    feature_indices: list[int],
    required: Collection[int],
    optional: Collection[int],
) -> ParsedTable:
    """Convert the feature columns, and collect the `required` and `optional` ones unconverted.

    A short row may lack only `optional` columns.
    """
    head = table.head
    other_indices = {*required, *optional}
    if isinstance(head.columns, np.ndarray):
        is_complete = feature_indices == list(range(len(table.header)))
        features = head.columns if is_complete else head.columns[feature_indices]
        others = {i: head.columns[i] for i in other_indices}
        return ParsedTable(feature_indices, features.T, others, head.row_numbers)
    dense_indices = feature_indices
    if isinstance(head.columns, SparseColumns):
        dense_indices = [i for i in feature_indices if i in head.columns.other_columns]
    texts = [
        get_head(head.columns[i])
        for i in dense_indices
        if not isinstance(head.columns[i], np.ndarray)
    ]
    decimal_commas = fields.has_decimal_commas(itertools.chain.from_iterable(texts))
    if isinstance(head.columns, SparseColumns):
        parsed = {i: _parse_column(table, options, head, i, decimal_commas) for i in dense_indices}
        values = head.columns.select_features(feature_indices, parsed)
        if 0 in options.missing_values:
            option = options.format_option("missing_values")
            values = densify_matrix(values, f"{option} has 0, which the sparse file omits")
        others = {i: head.columns[i] for i in other_indices}
        return ParsedTable(feature_indices, values, others, head.row_numbers, decimal_commas)
    last_required = max([*feature_indices, *required], default=0)
    blocks, row_numbers = [], []
    parts = {i: [] for i in other_indices}
    float_indices = set() if decimal_commas else set(feature_indices)
    for block in itertools.chain([head], table.read_remaining(float_indices)):
        _check_field_counts(table, block, last_required)
        columns = [_parse_column(table, options, block, i, decimal_commas) for i in feature_indices]
        blocks.append(columns)
        # One missing value makes the parser return a whole batch as strings, so such a column is
        # converted here.
        float_indices.difference_update(
            index
            for index, column in zip(feature_indices, columns, strict=True)
            if column is not block.columns[index] and np.isnan(column).any()
        )
        row_numbers.append(block.row_numbers)
        for i in other_indices:
            parts[i].append(block.columns[i])
    others = {i: _concatenate(parts[i]) for i in other_indices}
    dtype = np.result_type(*{column.dtype for column in blocks[0]} or [float])
    values = np.empty((sum(map(len, row_numbers)), len(feature_indices)), dtype)
    start = 0
    for columns, numbers in zip(blocks, row_numbers, strict=True):
        if columns:
            np.stack(columns, 1, out=values[start : start + len(numbers)])
        start += len(numbers)
    return ParsedTable(feature_indices, values, others, _concatenate(row_numbers), decimal_commas)


def get_head(column: Any) -> list[str]:
    return [field.strip() for field in column[:HEAD_ROW_COUNT]]


def _concatenate(parts: list[Any]) -> Any:
    return parts[0] if len(parts) == 1 else list(itertools.chain.from_iterable(parts))


def _check_field_counts(table: FileTable, block: RowBlock, last_required: int) -> None:
    """Reject short and long rows. A lost separator shifts the other fields, so it is an error."""
    width = len(table.header)
    for row, count in enumerate(block.field_counts):
        if last_required < count <= width:
            continue
        if count <= last_required:
            cause = f", so {table.names[last_required]!r} is missing; correct or delete it"
        elif not all(column[row] for column in list[Any](block.columns)):
            cause = (
                ". It has a repeated separator, which makes an empty field; delete the extra "
                "separator"
            )
        else:
            cause = "; correct it, or quote a field that contains the separator"
        location = table.format_row(block.row_numbers[row])
        raise ValueError(f"{location} has {count} fields, but the table has {width} columns{cause}")


def _parse_column(
    table: FileTable, options: ReadOptions, block: RowBlock, index: int, decimal_commas: bool
) -> np.ndarray:
    column: Any = block.columns[index]
    if isinstance(column, np.ndarray):
        return column
    # `float` is faster than `parse_number`, but it accepts 1_0 and inf.
    with contextlib.suppress(ValueError):
        if not decimal_commas and "_" not in "".join(column):
            numbers = np.array(column, float)
            if np.isfinite(numbers).all():
                return numbers
    numbers = np.empty(len(column))
    for row, field in enumerate(column):
        try:
            numbers[row] = fields.parse_number(field.strip(), decimal_commas)
        except ValueError as error:
            location = table.format_field(block.row_numbers[row], index)
            raise ValueError(f"{location} has {error}, or {options.format_ignore_hint()}") from None
    return numbers
