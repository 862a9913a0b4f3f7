"""One entry point for every format."""

import contextlib
from pathlib import Path

import numpy as np

from .arff import is_arff, parse_arff
from .delimited import parse_delimited
from .formats import check_text_suffix
from .libsvm import is_libsvm, parse_libsvm
from .options import ReadOptions
from .regular_body import split_regular_body
from .sample import FileSample, build_sample
from .selection import escape_control_characters
from .table import FileTable
lazy from .arrays import read_npy, read_npz
lazy from .parquet import read_parquet
lazy from .text import decode_lines, read_content
lazy from .workbook import read_workbook

_FORMATS = {
    ".parquet": "parquet",
    ".pq": "parquet",
    ".parq": "parquet",
    ".xlsx": "workbook",
    ".xlsm": "workbook",
    ".npy": "npy",
    ".npz": "npz",
}
_OPTION_SCOPES = {
    "sheet": (("workbook",), ".xlsx files"),
    "array": (("npz",), ".npz files"),
    "table": (("text", "workbook"), "text and .xlsx files"),
    "encoding": (("text",), "text files"),
}


def read_sample(path: Path, options: ReadOptions) -> FileSample:
    try:
        with np.errstate(all="ignore"):  # the checks run before NaN and infinity are rejected
            return _read_file(path, options)
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror or error}") from error
    except MemoryError as error:
        raise ValueError(f"{path} does not fit in memory; a .npy file may be larger") from error
    except ValueError as error:
        raise ValueError(escape_control_characters(f"{path}: {error}")) from error


def _read_file(path: Path, options: ReadOptions) -> FileSample:
    format_name = "parquet" if path.is_dir() else _FORMATS.get(path.suffix.lower(), "text")
    for option, (format_names, description) in _OPTION_SCOPES.items():
        if getattr(options, option) is not None and format_name not in format_names:
            raise ValueError(f"{options.format_option(option)} is only for {description}")
    match format_name:
        case "parquet":
            table = read_parquet(path)
        case "workbook":
            table = read_workbook(path, options)
        case "npy":
            table = read_npy(path, options)
        case "npz":
            table = read_npz(path, options)
        case _:
            return _read_text(path, options)
    return build_sample(table, options)


def _read_text(path: Path, options: ReadOptions) -> FileSample:
    check_text_suffix(path)
    content, notes = read_content(path)
    if not (options.encoding or options.table):
        with contextlib.suppress(ValueError):
            return build_sample(_parse_around_body(content, options).prepend_notes(notes), options)
    lines, encoding_notes = decode_lines(content, options)
    del content
    if is_arff(lines):
        table = parse_arff(lines)
    else:
        table = (parse_libsvm if is_libsvm(lines) else parse_delimited)(lines, options)
    return build_sample(table.prepend_notes(notes + encoding_notes), options)


def _parse_around_body(content: bytes, options: ReadOptions) -> FileTable:
    if (parts := split_regular_body(content)) is None:
        raise ValueError("it has no large, regular body")
    edges, body = parts
    lines, encoding_notes = decode_lines(edges, options)
    if encoding_notes or is_arff(lines) or is_libsvm(lines):
        raise ValueError("it is not delimited text in UTF-8")
    return parse_delimited(lines, options, body)
