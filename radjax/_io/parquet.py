"""Parquet files, and directories of them."""

import functools
import re
from pathlib import Path
from typing import Any  # for pyarrow objects, which have no type stubs

import numpy as np
import pyarrow as pa
from pyarrow import compute, dataset, types

from .formats import check_plain_directory
from .limits import check_fits, check_width, translate_errors
from .table import Column, FileTable, OpaqueColumn, build_typed_table, split_columns

_FORMAT_NAME = "Parquet"
_SAMPLED_ROW_COUNT = 16
_LIST_TYPES = (
    pa.ListType,
    pa.LargeListType,
    pa.FixedSizeListType,
    pa.ListViewType,
    pa.LargeListViewType,
)


def read_parquet(path: Path) -> FileTable:
    table = _read_arrow_table(path)
    with translate_errors(_FORMAT_NAME):
        table.validate(full=True)
        index_entries = (table.schema.pandas_metadata or {}).get("index_columns", ())
        index_names = [entry for entry in index_entries if isinstance(entry, str)]
        while any(map(types.is_struct, table.schema.types)):
            table = table.flatten()
        fields = [(field.name, _get_pandas_type(field)) for field in table.schema]
    named_columns: list[tuple[str, Column]] = []
    for (name, pandas_type), column in zip(fields, table.columns, strict=True):
        if pandas_type:
            named_columns.append((name, _build_opaque_column(column, pandas_type)))
        else:
            named_columns += _convert_column(name, column)
    check_width(len(named_columns))
    indices = [i for i, (name, _) in enumerate(named_columns) if name in index_names]
    return build_typed_table(named_columns, len(table))._replace(index_columns=indices)


def _read_arrow_table(path: Path) -> Any:
    """Read a file or a directory.

    A directory's files are read in natural order of their names, and `year=2020` in a path is a
    column.
    """
    path.stat()  # a missing file is not a damaged one
    if path.is_dir():
        check_plain_directory(path)
    with translate_errors("a directory of Parquet files" if path.is_dir() else _FORMAT_NAME):
        file_format = dataset.ParquetFileFormat(page_checksum_verification=True)
        source = dataset.dataset(
            path.absolute(), format=file_format, partitioning="hive" if path.is_dir() else None
        )
        files = sorted(
            source.get_fragments(),
            key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(20), file.path),
        )
        byte_count = sum(map(_estimate_bytes, files))
        schemas = [file.physical_schema for file in files]
        names = [set(schema.names) for schema in schemas]
    if not files:
        raise ValueError("it is a directory with no Parquet files")
    check_fits(byte_count)
    for file, file_names in zip(files, names, strict=True):
        if unmatched := file_names ^ names[0]:
            raise ValueError(
                f"only one of {files[0].path} and {file.path} has the column {min(unmatched)!r}"
            )
    with translate_errors(_FORMAT_NAME):
        schema = pa.unify_schemas([source.schema, *schemas], promote_options="permissive")
        table = pa.concat_tables(file.to_table(schema=schema) for file in files)
        if len(table) != sum(file.metadata.num_rows for file in files):
            raise ValueError("it does not have as many rows as it declares")
        return table


def _estimate_bytes(file: Any) -> int:
    """The larger of the size of a file's values as floats and the size of its pages.

    The size of lists is extrapolated from their first rows. Each column declares its value count,
    but if that record is damaged, reading it with pyarrow aborts the process.
    """
    metadata = file.metadata
    groups = [metadata.row_group(i) for i in range(metadata.num_row_groups)]
    row_count = max(metadata.num_rows, sum(abs(group.num_rows) for group in groups))
    row_bytes = 8 * metadata.num_columns
    if lists := [
        field.name for field in file.physical_schema if isinstance(field.type, _LIST_TYPES)
    ]:
        first = file.head(
            _SAMPLED_ROW_COUNT, columns=lists, batch_size=_SAMPLED_ROW_COUNT, batch_readahead=0
        )
        row_bytes += first.nbytes // max(len(first), 1)
    return max(row_count * row_bytes, sum(abs(group.total_byte_size) for group in groups))


def _get_pandas_type(field: Any) -> str | None:
    """pandas stores a period as an integer, and names its type in one of two ways."""
    stored_name = (field.metadata or {}).get(b"ARROW:extension:name", b"")
    name = getattr(field.type, "extension_name", None) or stored_name.decode()
    return name if name.startswith("pandas.") else None


def _convert_column(name: str, column: Any) -> list[tuple[str, Column]]:
    """Convert a column. Lists of equal length, such as embeddings, give a column for each entry."""
    with translate_errors(_FORMAT_NAME):
        column = _unwrap_column(column)
        kind = column.type
        if kind in (pa.string(), pa.large_string(), pa.string_view()) or types.is_date(kind):
            return [(name, column.cast(pa.large_string()).fill_null("").to_pylist())]
    if not _is_numeric(kind):
        return [(name, _build_opaque_column(column, str(kind)))]
    # A null list has no values, so `is_present` marks the positions of the others.
    is_present = np.ones(len(column), bool)
    read_values = functools.partial(_read_opaque_values, column)
    while isinstance(column.type, _LIST_TYPES):
        is_present[is_present.copy()] = column.is_valid().to_numpy()
        lengths = compute.call_function("list_value_length", [column]).drop_null().to_numpy()
        if not lengths.any() or (lengths != lengths[0]).any():
            row = np.nonzero(is_present)[0][(lengths != lengths[0]).argmax()] if len(lengths) else 0
            description = f"lists that are empty or differ in length, at row {row} (from 0)"
            return [(name, OpaqueColumn(description, read_values, is_numeric=True))]
        check_fits(8 * is_present.size * int(lengths[0]))
        is_present = np.repeat(is_present[..., None], lengths[0], -1)
        column = compute.call_function("list_flatten", [column])
    # Casting through text gives a decimal the nearest float, as in a text file.
    if types.is_decimal(column.type) or types.is_null(column.type):
        column = column.cast(pa.large_string()).cast(pa.float64())
    if len(values := column.drop_null().to_numpy()) == is_present.size:
        return split_columns(name, values.reshape(is_present.shape))
    is_present[is_present.copy()] = column.is_valid().to_numpy()
    filled = np.zeros(is_present.shape, values.dtype)
    filled[is_present] = values
    return split_columns(name, filled, ~is_present)


def _build_opaque_column(column: Any, type_name: str) -> OpaqueColumn:
    is_temporal = (
        type_name == "pandas.period"
        or types.is_timestamp(column.type)
        or types.is_time(column.type)
    )
    read_values = functools.partial(_read_opaque_values, column)
    return OpaqueColumn(f"values of type {type_name}", read_values, is_temporal=is_temporal)


def _read_opaque_values(column: Any) -> np.ndarray | list[str]:
    with translate_errors(_FORMAT_NAME):
        column = _unwrap_column(column)
        if types.is_timestamp(column.type) or types.is_duration(column.type):
            return column.to_numpy()
        return ["" if value is None else str(value) for value in column.to_pylist()]


def _unwrap_column(column: Any) -> Any:
    """The values of a dictionary-encoded column, or the storage of an extension type."""
    if isinstance(column.type, pa.BaseExtensionType):
        return pa.chunked_array(
            [chunk.storage for chunk in column.chunks], column.type.storage_type
        )
    return column.cast(column.type.value_type) if types.is_dictionary(column.type) else column


def _is_numeric(kind: Any) -> bool:
    if isinstance(kind, _LIST_TYPES):
        return _is_numeric(kind.field(0).type)
    tests = types.is_integer, types.is_floating, types.is_decimal, types.is_boolean, types.is_null
    return any(test(kind) for test in tests)
