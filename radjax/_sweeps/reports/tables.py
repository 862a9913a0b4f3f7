"""The tables of a report. A table that is wider than the page is split into several."""

import itertools
import re
from collections.abc import Iterable
from typing import NamedTuple

from ..results import Sweep, select_by_status, select_main_columns
from ..summaries.aggregation import SweepSummary, build_summary
from ..summaries.numbers import RoundedNumber, format_setting_column, round_column
from ..table_fields import format_assignments, format_field, get_display_name

MAX_TABLE_ROWS = 5000
SUMMARY_DIGITS = 3
# Widths in CSS pixels. A character's is that of a digit in DejaVu Sans, a wide system font.
PAGE_WIDTH = 1190
CHARACTER_WIDTH = 8.4
COLUMN_PADDING = 18
MAX_WORD_LENGTH = 16  # a longer header wraps after underscores and dots
MAX_TEXT_LENGTH = 24  # longer text wraps anywhere
_HIDDEN_COLUMNS = ("status", "error", "cell", "description", "capped", "agreement")
# Stated once below the first table, if all finished cells have the same value.
_SUMMARIZED_COLUMNS = (
    "convention",
    "multipliers",
    "delta",
    "draws",
    "n",
    "d",
    "exact",
    "test_rows",
    "guessing_error",
    "loss_description",
)
_DETAIL_COLUMNS = ("vacuous", "theorem", "constant_loss", "stderr", "closed_form", "converged")


class TableColumn(NamedTuple):
    header: str
    texts: list[str]
    is_text: bool  # aligned to the left

    @property
    def header_parts(self) -> list[str]:
        """The header, split where a line may break."""
        if len(self.header) <= MAX_WORD_LENGTH:
            return [self.header]
        return re.split(r"(?<=[_.])", self.header)

    @property
    def header_class(self) -> str | None:
        return self._select_classes(self.header_parts)

    @property
    def css_class(self) -> str | None:
        return self._select_classes(self.texts) if self.is_text else None

    @property
    def width(self) -> float:
        """An estimate of the width below which the column is hard to read."""
        words = [word for part in self.header_parts for word in part.split()]
        header_length = 1.1 * max(map(len, words), default=0)  # in bold
        length = min(max(header_length, *map(len, self.texts)), MAX_TEXT_LENGTH)
        return COLUMN_PADDING + CHARACTER_WIDTH * length

    def _select_classes(self, texts: list[str]) -> str | None:
        is_long = max(map(len, texts)) > MAX_TEXT_LENGTH
        return " ".join(["text"] * self.is_text + ["long"] * is_long) or None


type Table = list[TableColumn]


class ReportTables(NamedTuple):
    main: list[Table]
    sections: dict[str, list[Table]]  # by heading
    constants: str
    seed_count: int


def build_tables(sweep: Sweep, plots: list[list[str]]) -> ReportTables:
    """If there are several seeds, the main table and the measures are means over them."""
    columns, constants = _select_columns(sweep)
    main_columns = select_main_columns(sweep)
    details = [
        column
        for column in columns
        if column in (*_DETAIL_COLUMNS, *_SUMMARIZED_COLUMNS, "draws.asked")
        or column.startswith("terms.")
    ]
    measures = [column for column in columns if column not in (*main_columns, *details)]
    vacuous_columns = [column for column in ("vacuous",) if column in details]
    leading_columns = list(dict.fromkeys(itertools.chain(main_columns, vacuous_columns, *plots)))
    summary = build_summary(sweep.cells)
    seed_count = max(len(row.statuses) for row in summary.rows)
    status = ["status"] if any(row["status"] != "done" for row in sweep.rows) else []
    if seed_count > 1:
        counts = ["count"] if summary.needs_counts else []
        main = _build_mean_tables(sweep, summary, [*leading_columns, *counts])
        sections = {
            "Measures": _build_mean_tables(sweep, summary, measures),
            "Cells": _build_cell_tables(sweep, [*status, *main_columns, *details]),
        }
    else:
        main = _build_cell_tables(sweep, [*leading_columns, *status])
        details = [column for column in details if column not in leading_columns]
        sections = {
            "Measures": _build_cell_tables(sweep, measures),
            "Details": _build_cell_tables(sweep, details),
        }
    if set(measures) <= set(leading_columns):
        del sections["Measures"]
    return ReportTables(main, sections, format_assignments(constants, sweep.labels), seed_count)


def _select_columns(sweep: Sweep) -> tuple[list[str], dict[str, str]]:
    """Return the result columns that have values, and the formatted constant columns."""
    done_rows = select_by_status(sweep.rows, "done")
    columns = [
        column
        for column in sweep.rows[0]
        if column not in (*_HIDDEN_COLUMNS, *sweep.keys)
        and not column.startswith("candidates.")
        and any(row[column] is not None for row in done_rows)
    ]
    constants = {}
    for column in _SUMMARIZED_COLUMNS:
        if column in columns and len({row[column] for row in done_rows}) == 1:
            constants[column] = format_field(column, done_rows[0], ())
            columns.remove(column)
    return columns, constants


def _build_mean_tables(sweep: Sweep, summary: SweepSummary, names: list[str]) -> list[Table]:
    keys = summary.varying_keys
    summary = summary._replace(rows=summary.rows[:MAX_TABLE_ROWS])

    def build_column(name: str) -> TableColumn:
        if name in keys:
            texts = format_setting_column(summary, name)
        else:
            texts = [
                entry.format_text() if isinstance(entry, RoundedNumber) else entry or ""
                for entry in round_column(summary, name, SUMMARY_DIGITS)
            ]
        return TableColumn(get_display_name(sweep.labels, name), texts, name in keys)

    return _split_columns(list(map(build_column, keys)), map(build_column, names))


def _build_cell_tables(sweep: Sweep, names: list[str]) -> list[Table]:
    keys = build_summary(sweep.cells, over=()).varying_keys
    rows = sweep.rows[:MAX_TABLE_ROWS]

    def build_column(name: str) -> TableColumn:
        texts = [format_field(name, row, keys) for row in rows]
        is_text = name in keys or any(isinstance(row[name], str) for row in rows)
        return TableColumn(get_display_name(sweep.labels, name), texts, is_text)

    return _split_columns(list(map(build_column, keys)), map(build_column, names))


def _split_columns(key_columns: Table, result_columns: Iterable[TableColumn]) -> list[Table]:
    """Return tables that fit the page, each with `key_columns` and some of the result columns."""
    tables: list[Table] = []
    for column in result_columns:
        if not tables or sum(other.width for other in [*tables[-1], column]) > PAGE_WIDTH:
            tables.append(list(key_columns))
        tables[-1].append(column)
    return tables
