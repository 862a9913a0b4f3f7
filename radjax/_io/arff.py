"""Weka's ARFF, dense and sparse, parsed by the copy of LIAC-ARFF that scikit-learn maintains."""

import array
import math
import re
from typing import Any

import numpy as np
lazy from scipy import sparse
lazy from sklearn.externals import _arff

from .fields import is_number
from .limits import check_dense_size, check_width, translate_errors
from .matrices import SparseColumns
from .table import LINES, FileTable, RowBlock

_ATTRIBUTE = r"""(?i)(@attribute\s+(?:'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|[^\s{]+))\s*(.*)"""


def is_arff(lines: list[str]) -> bool:
    first_line = next(filter(_has_content, lines), "")
    return first_line.lstrip().lower().startswith("@relation")


def parse_arff(lines: list[str]) -> FileTable:
    data_start = next(
        (i + 1 for i, line in enumerate(lines) if line.lstrip().lower().startswith("@data")), None
    )
    if data_start is None:
        raise ValueError("it starts as an ARFF file, but has no @data line")
    line_numbers = [
        number for number, line in enumerate(lines, 1) if number > data_start and _has_content(line)
    ]
    is_sparse = all(lines[number - 1].lstrip().startswith("{") for number in line_numbers)
    with translate_errors("ARFF without relational attributes or instance weights"):
        normalized = [*map(_normalize_declaration, lines[:data_start]), *lines[data_start:]]
        content: Any = _arff.load(
            normalized, return_type=_arff.LOD_GEN if is_sparse else _arff.DENSE_GEN
        )
    attributes = content["attributes"]
    names = [name for name, _ in attributes]
    check_width(len(names))
    defaults = [_get_omitted_value(kind) for _, kind in attributes]
    dense_indices = [i for i, default in enumerate(defaults) if not is_sparse or default != 0]
    check_dense_size(len(line_numbers), len(dense_indices))
    columns: dict[int, Any] = {
        i: np.full(
            len(line_numbers), defaults[i], object if isinstance(defaults[i], str) else float
        )
        for i in dense_indices
    }
    values, indices, indptr = array.array("d"), array.array("i"), [0]
    filled_count = 0
    try:
        for row in content["data"]:
            for index, value in row.items() if is_sparse else enumerate(row):
                if index in columns:
                    columns[index][filled_count] = value  # a numeric column stores None as NaN
                else:
                    values.append(math.nan if value is None else float(value))
                    indices.append(range(len(names))[index])
            indptr.append(len(values))
            filled_count += 1
    except (_arff.ArffException, ValueError) as error:
        number = line_numbers[filled_count]
        raise ValueError(
            f"line {number} ({lines[number - 1][:60]!r}) does not match the {len(names):,} "
            f"declared attributes ({type(error).__name__}); correct its values, and remove any "
            "instance weight"
        ) from error
    excluded = {}
    for index, (name, kind) in enumerate(attributes):
        if isinstance(defaults[index], str):
            columns[index] = [str(value or "") for value in columns[index]]
            excluded[index] = "since it is no numeric attribute"
        # Weka's default class is the last attribute. As a feature, it would leak the label.
        if isinstance(kind, list) and (index == len(names) - 1 or name.casefold() == "class"):
            excluded[index] = "as the class attribute"
    block = RowBlock(line_numbers, list(columns.values()))
    if is_sparse:
        matrix = sparse.csr_array((values, indices, indptr), (len(line_numbers), len(names)))
        block = RowBlock(line_numbers, SparseColumns(matrix.tocsc(), columns, is_matrix=False))
    return FileTable(names, block, row_format=LINES, excluded_columns=excluded)


def _has_content(line: str) -> bool:
    return line.lstrip()[:1] not in ("", "%")


def _normalize_declaration(line: str) -> str:
    """Rewrite a declaration for LIAC-ARFF.

    It truncates the values of integer attributes, and rejects dates, ranges and tabs after
    keywords.
    """
    line = line.strip().replace("\t", " ")
    if line.lower().startswith("@relation"):
        return "@relation unnamed"
    if (match := re.fullmatch(_ATTRIBUTE, line)) is None:
        return line
    kind = re.sub(r"(?i)^(integer|real|numeric)\b.*", "numeric", match[2])
    return f"{match[1]} {re.sub(r'(?i)^date\b.*', 'string', kind)}"


def _get_omitted_value(kind: str | list[str]) -> float | str:
    """The value that a sparse row omits: 0, or a nominal attribute's first value."""
    if not isinstance(kind, list):
        return "" if kind == "STRING" else 0.0
    is_numeric = all(
        value and is_number(value) and not value.isalpha() and "," not in value for value in kind
    )
    return float(kind[0]) if is_numeric else kind[0] or ""
