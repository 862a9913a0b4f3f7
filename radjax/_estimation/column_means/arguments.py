"""Validation of a table and of the declared range of each column."""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..._core import checks
from ..._core.arrays import convert_to_table, is_sparse, is_sparse_frame
from ..._core.tables import Table, convert_to_dense
lazy from ..._core.sparse import convert_to_sparse_rows

MAX_COLUMN_COUNT = 2**24  # the result has arrays with one entry for each column


class DeclaredTable(NamedTuple):
    """A dense or sparse table on the host, whose columns lie between `low` and `high`."""

    values: Table
    low: np.ndarray
    high: np.ndarray
    is_boolean: np.ndarray  # by dtype, for each column
    names: tuple[Hashable, ...] | range


def parse_table(table: Any, value_range: object) -> DeclaredTable:
    """Validate the arguments of `compute_mean_intervals` with these names."""
    if hasattr(table, "to_frame"):
        table = table.to_frame()
    is_frame = hasattr(table, "iloc")
    values = _convert_values(table, is_frame)
    column_count = values.shape[1]
    if column_count > MAX_COLUMN_COUNT:
        raise ValueError(
            f"table has {column_count:,} columns, above the limit of {MAX_COLUMN_COUNT:,}; split "
            "the columns and delta between several calls"
        )
    names = tuple(table.columns) if hasattr(table, "columns") else range(column_count)
    is_boolean = np.full(column_count, values.dtype == bool)
    if is_frame:
        is_boolean = np.array([dtype.kind == "b" for dtype in table.dtypes])
    low, high = _parse_ranges(value_range, names, is_boolean).T
    if values.dtype.kind == "f":
        # A value at a limit, such as 0.1, may have been rounded outward to the table's dtype.
        max_value = float(np.finfo(values.dtype).max)
        low = np.minimum(low, low.clip(-max_value, max_value).astype(values.dtype))
        high = np.maximum(high, high.clip(-max_value, max_value).astype(values.dtype))
    declared = DeclaredTable(values, low, high, is_boolean, names)
    if not is_boolean.all():
        _check_values(declared)
    return declared


def _convert_values(table: Any, is_frame: bool) -> Table:
    if is_sparse(table) or is_sparse_frame(table):
        return convert_to_sparse_rows("table", table)
    if is_frame and all(dtype.kind in "biuf" for dtype in table.dtypes):
        # Mixed or nullable dtypes would give an array of objects, which is slow to convert.
        dtypes = set(table.dtypes)
        if len(dtypes) > 1 or not all(isinstance(dtype, np.dtype) for dtype in dtypes):
            table = table.astype(np.float64)
    values = np.asarray(convert_to_table("table", table))
    return values if values.dtype.kind in "biuf" else values.astype(np.float32)  # bfloat16


def _parse_ranges(
    value_range: Any, names: tuple[Hashable, ...] | range, is_boolean: np.ndarray
) -> np.ndarray:
    """Return a (columns, 2) array. A Boolean column has the range (0, 1) in any case."""
    if value_range is None or isinstance(value_range, Mapping):
        ranges = _look_up_ranges(value_range or {}, names, is_boolean)
    else:
        ranges = _convert_pairs(value_range, len(names))
    low, high = ranges.T
    is_valid = (low >= -checks.MAX_MAGNITUDE) & (low <= high) & (high <= checks.MAX_MAGNITUDE)
    if not is_valid.all():
        index = int(is_valid.argmin())
        raise ValueError(
            f"value_range must have low <= high and magnitudes up to {checks.MAX_MAGNITUDE:g}, but "
            f"is ({low[index]:g}, {high[index]:g}) for column {names[index]!r}"
        )
    return np.where(is_boolean[:, None], (0.0, 1.0), ranges)


def _look_up_ranges(
    pairs: Mapping[Hashable, object], names: tuple[Hashable, ...] | range, is_boolean: np.ndarray
) -> np.ndarray:
    ranges = np.tile((0.0, 1.0), (len(names), 1))
    for index in np.flatnonzero(~is_boolean).tolist():
        if (name := names[index]) not in pairs:
            raise ValueError(
                f"value_range has no range for column {name!r} of table, whose dtype is not bool. "
                "Pass value_range=(low, high), or a dict of such pairs by column name, with limits "
                "that hold for every possible row and were not read from the table"
            )
        ranges[index] = checks.validate_interval(f"value_range[{name!r}]", pairs[name])
    return ranges


def _convert_pairs(value_range: Any, column_count: int) -> np.ndarray:
    requirement = (
        f"value_range must be a pair (low, high), a list of {column_count:,} pairs with one for "
        "each column, or a dict of pairs by column name"
    )
    if hasattr(value_range, "iloc"):  # its labels would be ignored
        raise TypeError(f"{requirement}, not a {type(value_range).__name__}")
    try:
        ranges = np.asarray(value_range, np.float64)
    except TypeError, ValueError:
        raise TypeError(f"{requirement}, not {value_range!r:.80}") from None
    if ranges.shape not in ((2,), (column_count, 2)):
        raise ValueError(f"{requirement}, but has shape {ranges.shape}")
    return np.broadcast_to(ranges, (column_count, 2))


def _check_values(table: DeclaredTable) -> None:
    values = table.values
    if table.low.max() <= values.min() and values.max() <= table.high.min():
        return
    minima, maxima = convert_to_dense(values.min(0)), convert_to_dense(values.max(0))
    if (is_outside := (minima < table.low) | (maxima > table.high)).any():
        index = int(is_outside.argmax())
        raise ValueError(
            f"column {table.names[index]!r} of table has values from {minima[index]} to "
            f"{maxima[index]}, outside value_range=({table.low[index]:g}, {table.high[index]:g}); "
            "pass the range of every possible value, or clip the table to a range fixed beforehand"
        )
