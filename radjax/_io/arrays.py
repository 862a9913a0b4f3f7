"""NumPy's .npy and .npz files, and SciPy's sparse .npz files. Nothing is ever unpickled."""

import math
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy
lazy from scipy import sparse

from .layout import Records, build_table
from .limits import check_fits, check_width, translate_errors
from .matrices import SparseColumns
from .options import ReadOptions
from .selection import find_index, find_matches
from .table import (
    ARRAY_ROWS,
    FileTable,
    RowBlock,
    build_typed_table,
    convert_to_strings,
    split_columns,
)

_FORMAT_NAME = "a NumPy file of plain numbers or text"
_SPARSE_MEMBERS = {"format", "shape", "data"}  # among the arrays that SciPy's save_npz writes


def read_npy(path: Path, options: ReadOptions) -> FileTable:
    """Memory-map the file, which rejects Python objects and checks the file's size."""
    path.open("rb").close()  # a missing file is not a damaged one
    with translate_errors(_FORMAT_NAME), np.errstate(over="raise"):
        values = np.asarray(npy.open_memmap(path, mode="r"))
    return _convert_array(values, options)


def read_npz(path: Path, options: ReadOptions) -> FileTable:
    """Read one array of an archive. `label` and `groups` may name other arrays in it."""
    with path.open("rb") as file:
        with translate_errors("an .npz file"):
            archive = zipfile.ZipFile(file)
        members = {
            member.filename.removesuffix(".npy"): member
            for member in archive.infolist()
            if member.filename.endswith(".npy")
        }
        names = list(members)
        side_names = {
            option: names[find_index(name, names, "array")]
            for option, name in options.identifier_names.items()
            if find_matches(name, names)
        }
        if set(names) >= _SPARSE_MEMBERS and options.array is None:
            check_fits(sum(member.file_size for member in members.values()))
            values = _read_sparse_matrix(path)
        else:
            name = options.select_name(
                "array", [name for name in names if name not in side_names.values()]
            )
            check_fits(sum(members[key].file_size for key in (name, *side_names.values())))
            values = _read_member(archive, members[name])
        is_dense = isinstance(values, np.ndarray)
        table = _convert_array(values, options) if is_dense else _convert_sparse_matrix(values)
        row_count = values.shape[0]
        side_columns = {}
        for option, name in side_names.items():
            column = _read_member(archive, members[name])
            if column.shape not in ((row_count,), (row_count, 1)) or values.dtype.kind in "US":
                noun = option.removesuffix("s")
                raise ValueError(
                    f"array {name!r} has shape {column.shape}, not one {noun} for each row of "
                    "numbers"
                )
            ((_, side_columns[option]),) = split_columns(name, column.ravel())
    return table._replace(side_columns=side_columns)


def _read_sparse_matrix(path: Path) -> Any:
    with translate_errors("a SciPy sparse matrix"):
        matrix: Any = sparse.load_npz(path)
        # The constructors do not check the indices, and a conversion would write out of bounds.
        if matrix.format in ("csr", "csc", "bsr"):
            matrix.check_format(full_check=True)
            if matrix.indptr.min() < 0 or (np.diff(matrix.indptr) < 0).any():
                raise ValueError("indptr must be non-decreasing")
    return matrix


def _convert_sparse_matrix(matrix: Any) -> FileTable:
    if 0 in matrix.shape:
        raise ValueError(f"the array is empty or a single value: its shape is {matrix.shape}")
    if matrix.dtype.kind not in "biuf":
        raise ValueError(f"the array holds values of type {matrix.dtype}, not real numbers")
    row_count, width = int(matrix.shape[0]), math.prod(map(int, matrix.shape[1:]))
    check_width(width)
    notes = [f"each row of shape {matrix.shape[1:]} is flattened"] if matrix.ndim > 2 else []
    columns = SparseColumns.from_matrix(matrix.reshape((row_count, width)))
    return FileTable([""] * width, RowBlock(range(row_count), columns), notes=notes)


def _read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> np.ndarray:
    with translate_errors(_FORMAT_NAME), archive.open(member) as file:
        # Version 3 differs from 2 only in the encoding of field names.
        read_header = (
            npy.read_array_header_1_0
            if npy.read_magic(file) == (1, 0)
            else npy.read_array_header_2_0
        )
        shape, _, dtype = read_header(file)
        byte_count = math.prod(shape) * max(dtype.itemsize, 1)
        if not dtype.hasobject and byte_count != member.file_size - file.tell():
            raise ValueError(f"the shape {shape} does not fit its {member.file_size:,} bytes")
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)


def _convert_array(values: np.ndarray, options: ReadOptions) -> FileTable:
    if values.ndim == 0 or values.nbytes == 0:
        raise ValueError(f"the array is empty or a single value: its shape is {values.shape}")
    if values.dtype.names:
        check_fits(values.nbytes)
        columns = [
            column for name in values.dtype.names for column in split_columns(name, values[name])
        ]
        return build_typed_table(columns, len(values))
    width = values.size // len(values)
    check_width(width)
    notes = [f"each row of shape {values.shape[1:]} is flattened"] if values.ndim > 2 else []
    values = values.reshape(len(values), width)
    if values.dtype.kind in "US":
        check_fits(values.nbytes)
        rows = {
            number: row if "".join(convert_to_strings(row)).strip() else None
            for number, row in enumerate(values)
        }
        table = build_table(Records(rows, convert_to_strings), options, ARRAY_ROWS)
    elif values.dtype.kind in "biuf":
        table = FileTable([""] * width, RowBlock(range(len(values)), values.T))
    else:
        raise ValueError(f"the array holds values of type {values.dtype}, not real numbers")
    return table.prepend_notes(notes)
