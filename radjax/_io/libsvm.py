"""LIBSVM and SVMlight text, parsed by scikit-learn."""

import io
import itertools
import re
from typing import Any

lazy from sklearn.datasets import load_svmlight_file

from .limits import check_width, translate_errors
from .matrices import SparseColumns
from .options import ReadOptions
from .selection import find_index
from .table import LINES, FileTable, RowBlock

SAMPLED_LINE_COUNT = 20
_SIDE_COLUMNS = ["label", "qid"]
_RECORD = re.compile(r"[-+.,\w]*((^|\s+)(qid|\d+):[^\s:]+)+")
_NUMBER_AND_TIME = re.compile(r"\S+(\s+\d\d?:[0-5]\d)+")


def is_libsvm(lines: list[str]) -> bool:
    """Whether most of the first lines with features consist of a label and index:value pairs."""
    records = itertools.islice(filter(None, map(_strip_comment, lines)), SAMPLED_LINE_COUNT)
    records = [record for record in records if len(record.split(maxsplit=1)) > 1]
    matches = [record for record in records if _RECORD.fullmatch(record)]
    return 2 * len(matches) > len(records) and not all(map(_NUMBER_AND_TIME.fullmatch, matches))


def parse_libsvm(lines: list[str], options: ReadOptions) -> FileTable:
    """Parse the lines. Columns are named by their indices, and the labels are always returned."""
    requested = options._replace(label=options.label or "label").identifier_names
    side_indices = {
        option: find_index(name, _SIDE_COLUMNS, "non-feature column")
        for option, name in requested.items()
    }
    line_numbers = [number for number, line in enumerate(lines, 1) if _strip_comment(line)]
    with translate_errors("LIBSVM text with one numeric label in each line"):
        file = io.BytesIO("\n".join(map(_strip_comment, lines)).encode())
        keywords: dict[str, Any] = {"zero_based": True, "query_id": 1 in side_indices.values()}
        arrays: Any = load_svmlight_file(file, **keywords)
    matrix, *side_columns = arrays
    if len(side_columns[-1]) != len(line_numbers):
        raise ValueError(
            f"only {len(side_columns[-1]):,} of its {len(line_numbers):,} rows have a qid"
        )
    check_width(matrix.shape[1])
    # In LIBSVM's format for a precomputed kernel, index 0 holds the row number.
    first_column = matrix[:, :1].toarray().ravel().tolist()
    is_kernel = len(line_numbers) > 2 and first_column == list(range(1, len(line_numbers) + 1))
    first_index = int(is_kernel or not (matrix.indices == 0).any())
    return FileTable(
        [str(index) for index in range(first_index, matrix.shape[1])],
        RowBlock(line_numbers, SparseColumns.from_matrix(matrix[:, first_index:])),
        row_format=LINES,
        notes=[
            f"the file is read as LIBSVM text, with indices from {first_index}; its labels are no "
            "feature"
        ],
        side_columns={option: side_columns[index] for option, index in side_indices.items()},
    )


def _strip_comment(line: str) -> str:
    return line.partition("#")[0].strip()
