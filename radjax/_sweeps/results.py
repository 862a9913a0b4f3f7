"""The stored results of a sweep, and their formatting as a table."""

import collections
import csv
import dataclasses
import functools
import io
import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from .._core.result import MAX_DISPLAYED_ROWS, DataFrame, Result, create_dataframe
from .._io.selection import escape_control_characters, print_note
from .corrections import find_correction
from .settings import Settings, get_nested, is_within, normalize_name
from .store import SweepStore
from .table_fields import SEED_KEYS, format_cell_name, format_count, format_field, format_setting
lazy from .summaries.aggregation import build_summary
lazy from .summaries.latex import format_latex_table

MAX_LISTED_FAILURES = 10
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
_ESTIMATE_COLUMNS = ("value", "stderr", "lower", "upper", "exact", "convention", "draws", "n", "d")
_ERROR_COLUMNS = ("training_error", "test_error")
_LOSS_COLUMNS = ("training_loss", "test_loss", "constant_loss")
_MAIN_ESTIMATE_COLUMNS = ("value", "lower", "upper")
_MAIN_MODEL_COLUMNS = (*_ERROR_COLUMNS, "training_loss", "test_loss", "bound")


def select_by_status(cells: list[Settings], status: str) -> list[Settings]:
    return [cell for cell in cells if cell["status"] == status]


def group_failures(cells: list[Settings]) -> dict[str, list[Settings]]:
    """Return the failed cells by their error message, in order of first occurrence."""
    groups: dict[str, list[Settings]] = {}
    for cell in select_by_status(cells, "failed"):
        groups.setdefault(cell["error"], []).append(cell)
    return groups


def select_main_columns(sweep: Sweep) -> list[str]:
    """Return the default columns of a table, without those that no finished cell has."""
    columns = _MAIN_MODEL_COLUMNS if sweep.has_models else _MAIN_ESTIMATE_COLUMNS
    present = [name for name in columns if any(row.get(name) is not None for row in sweep.rows)]
    return present or [name for name in columns if name in sweep.rows[0]]


def print_outdated_notes(reasons: Iterable[str | None], action: str) -> None:
    """Print one note for each distinct reason, with the number of cells that have it."""
    for reason, count in collections.Counter(filter(None, reasons)).items():
        subject = "cells are" if count > 1 else "cell is"
        print_note(f"{count:,} stored {subject} outdated: {reason}; {action}")


@dataclasses.dataclass(frozen=True, repr=False)
class Sweep(Result):
    """The cells of a config and their stored results, from `sweep` or `read_sweep`.

    Attributes:
        folder: the output directory, or None for a dry run without one.
        config: the settings, after any overrides.
        cells: one dict per cell, with its `id`, its `swept` settings and its `status`, which is
            `"done"`, `"failed"` or `"pending"`. Unless it is pending, the dict also has every
            field of the cell's stored record.
        title: the title of the report, if the config sets one.
        plots: the columns of each additional figure of the report.
        ran: the number of cells computed by the call that returned this object.
        labels: the display names of keys and columns, from the config's `labels`.

    Examples:
        >>> import radjax as rj
        >>> config = {"data": "penguins", "class": "linear", "grid": {"class.radius": [1, 2]}}
        >>> results = rj.sweep(config, dry_run=True)
        >>> [(row["class.radius"], row["status"]) for row in results.rows]
        [(1, 'pending'), (2, 'pending')]
    """

    folder: Path | None
    config: Settings
    cells: list[Settings]
    title: str | None
    plots: list[list[str]]
    ran: int = 0
    labels: dict[str, str] = dataclasses.field(default_factory=dict)

    @property
    def keys(self) -> list[str]:
        """The dotted names of the swept settings."""
        return list(self.cells[0]["swept"])

    @property
    def has_models(self) -> bool:
        """Whether the cells are certified models, not estimates."""
        return bool(self.config.get("model")) or any(is_within(key, "model") for key in self.keys)

    @functools.cached_property
    def _leading_columns(self) -> tuple[str, ...]:
        if not self.has_models:
            return _ESTIMATE_COLUMNS
        has_loss = [self._has_loss(cell["swept"]) for cell in self.cells]
        error_columns = () if all(has_loss) else _ERROR_COLUMNS
        loss_columns = _LOSS_COLUMNS if any(has_loss) else ()
        return "bound", "vacuous", "theorem", *error_columns, *loss_columns, "n", "d"

    def _has_loss(self, swept: Settings) -> bool:
        """Return whether a cell, which may be pending, bounds a loss other than the error."""
        loss = swept.get("loss.name", swept.get("loss", self.config.get("loss")))
        return loss is not None and normalize_name(get_nested(loss, "name") or loss) != "zero-one"

    @functools.cached_property
    def rows(self) -> list[Settings]:
        """The rows of `results.csv`, as dicts. A field that a cell does not have is None."""
        results = [cell.get("result", {}) for cell in self.cells]
        columns = dict.fromkeys(
            [*self._leading_columns, *(key for result in results for key in result)]
        )
        # A swept `draws` of "all" or "auto" needs a column besides the resulting draw count.
        has_counts = all(isinstance(cell["swept"].get("draws", 0), int) for cell in self.cells)
        renamed = {} if has_counts else {"draws": "draws.asked"}
        rows = []
        for cell, result in zip(self.cells, results, strict=True):
            swept = {renamed.get(key, key): value for key, value in cell["swept"].items()}
            outcome = {"status": cell["status"], "error": cell.get("error"), "cell": cell["id"]}
            rows.append(dict.fromkeys([*swept, *columns]) | swept | result | outcome)
        return rows

    @property
    def failed(self) -> list[Settings]:
        """The rows of the cells that failed, each with its `error`."""
        return select_by_status(self.rows, "failed")

    def format_counts(self) -> str:
        """Count the cells by status.

        Returns:
            One line, such as `4 cells: 3 done, 1 failed`.
        """
        counts = collections.Counter(cell["status"] for cell in self.cells)
        # Alphabetical order is done, failed, pending.
        parts = ", ".join(f"{count:,} {status}" for status, count in sorted(counts.items()))
        return f"{format_count(len(self.cells), 'cell')}: {parts}"

    def format_cell_list(self) -> str:
        """List the cells, as `--dry-run` does.

        Returns:
            One line per cell with its status and swept settings, followed by the counts.
        """
        lines = [
            f"{cell['status']:<9}{escape_control_characters(format_cell_name(cell))}"
            for cell in self.cells
        ]
        return "\n".join([*lines, self.format_counts()])

    def format_summary(self) -> str:
        """Summarize the run, as `radjax sweep` does.

        Returns:
            The first distinct failures, the counts, and the path of the table.
        """
        failed_cells = select_by_status(self.cells, "failed")
        lines = []
        for error, (cell, *others) in group_failures(self.cells).items():
            suffix = f" (and {format_count(len(others), 'more cell')})" if others else ""
            line = f"failed: {format_cell_name(cell)}: {error:.500}{suffix}"
            lines.append(escape_control_characters(line))
        del lines[MAX_LISTED_FAILURES:]
        last_line = f"{self.format_counts()}; {self.ran:,} ran now."
        if self.folder:
            store = SweepStore(self.folder)
            if failed_cells:
                record_path = store.get_record_path(failed_cells[0]["id"])
                lines.append(f"Each cell's record has its traceback, as in {record_path}.")
            if store.table_path.exists():
                last_line += f" The table is {store.table_path}."
        return "\n".join([*lines, last_line])

    def to_csv(self) -> str:
        """Format the rows as CSV.

        Returns:
            The contents of `results.csv`.
        """
        text = io.StringIO()
        writer = csv.writer(text)
        writer.writerow(map(_escape_csv_formula, self.rows[0]))
        setting_columns = {*self.keys, "draws.asked"} - {"draws"}
        for row in self.rows:
            writer.writerow(
                _escape_csv_formula(format_setting(value) if key in setting_columns else value)
                for key, value in row.items()
            )
        return text.getvalue()

    def summarize(self, over: str | Iterable[str] = SEED_KEYS) -> DataFrame:
        """Average the finished cells that differ only in the settings `over`.

        The mean of an upper bound is rounded up, and that of a lower bound down. A mean over k
        cells holds with probability at least 1 - k * delta. It is NaN if a cell has NaN or lacks
        the column, except that a missing `terms.NAME` is 0. A boolean column gives a fraction.

        Args:
            over: a swept key, or several. `seed` and `data.seed` need not be swept.

        Returns:
            A pandas DataFrame with one row for each combination of the other swept settings. It
            has those settings, `COLUMN_mean` and `COLUMN_std` for each numeric column, `count`
            for the finished cells, and `failed_count`. The standard deviation divides by
            `count - 1`, and is NaN for one cell or an infinite value.

        Raises:
            ValueError: if `over` has a key that is not swept.
            ImportError: if pandas is not installed.

        Examples:
            >>> import tempfile
            >>> import radjax as rj
            >>> grid = {"class.radius": [1, 2], "seed": [0, 1, 2]}
            >>> config = {"data": "penguins", "class": "linear", "draws": 8, "grid": grid}
            >>> with tempfile.TemporaryDirectory() as directory:
            ...     results = rj.sweep(config, directory)
            >>> results.summarize(over="seed")[["class.radius", "count"]]
               class.radius  count
            0             1      3
            1             2      3
        """
        records = build_summary(self.cells, over).to_records(self._leading_columns)
        return create_dataframe(records, "summarize()")

    def to_latex(
        self,
        columns: str | Iterable[str] | None = None,
        *,
        over: str | Iterable[str] = SEED_KEYS,
        digits: int = 3,
    ) -> str:
        r"""Format the means and standard deviations of `summarize` as a LaTeX table.

        Upper bounds are rounded up, and lower bounds down. The headers are the config's `labels`,
        and all text is escaped. If a cell is unfinished, or the rows average different numbers of
        cells, a last column has each row's `count`.

        Args:
            columns: the result columns, in order. The default is `value`, `lower` and `upper`
                for estimates, and the training error, test error and bound for models. The swept
                settings come first; one with a single value is omitted unless it is named here.
            over: the swept keys to average over. With `()`, each cell is a row.
            digits: the minimum significant digits of a column's largest value, from 1 to 15.

        Returns:
            A `tabular` environment, which needs the package `booktabs`.

        Raises:
            ValueError: if `columns` or `over` has an unknown name, or `digits` is out of range.

        Examples:
            >>> import tempfile
            >>> import radjax as rj
            >>> config = {"data": "penguins", "class": "linear", "draws": 8}
            >>> config |= {"grid": {"seed": [0, 1]}, "labels": {"upper": "95% bound"}}
            >>> with tempfile.TemporaryDirectory() as directory:
            ...     table = rj.sweep(config, directory).to_latex(columns=["value", "upper"])
            >>> print(table.splitlines()[2])
            value & 95\% bound \\
        """
        summary = build_summary(self.cells, over)
        if columns is None:
            columns = select_main_columns(self)
        names = summary.resolve_columns(columns, self._leading_columns)
        return format_latex_table(summary, names, self.labels, digits)

    def explain(self) -> str:
        """Format the results for reading.

        Returns:
            A text table of the first 20 rows, followed by the summary.
        """
        rows = self._format_rows()
        table = [
            list(map(escape_control_characters, fields))
            for fields in (rows[0], *map(dict.values, rows))
        ]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = [
            "  ".join(map(str.ljust, fields, widths, strict=True)).rstrip() for fields in table
        ]
        return "\n".join([*lines, "", self.format_summary()])

    def to_dict(self) -> dict[str, Any]:
        """Convert the results to built-in types.

        Returns:
            A dict with the keys `title`, `config` and `rows`.
        """
        return {"title": self.title, "config": self.config, "rows": self.rows}

    def _get_records(self) -> list[Settings]:
        return self.rows

    def _format_rows(self) -> list[dict[str, str]]:
        columns = [*self.keys, *self._leading_columns, "status"]
        return [
            {column: format_field(column, row, self.keys) for column in columns}
            for row in self.rows[:MAX_DISPLAYED_ROWS]
        ]

    def __repr__(self) -> str:
        return f"Sweep({self.format_counts()})"


def _escape_csv_formula(value: object) -> object:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    if isinstance(value, str) and re.match(r"\s*[-=+@]", value) and not _NUMBER.fullmatch(value):
        return f"'{value}"
    return value


def load_results(
    manifest: Settings,
    store: SweepStore | None,
    computed_count: int = 0,
    outdated_ids: Collection[str] = (),
) -> Sweep:
    """Combine the manifest's cells with their stored records. An outdated cell is pending."""
    cells = []
    for cell in manifest["cells"]:
        record = store and cell["id"] not in outdated_ids and store.read_record(cell["id"])
        cells.append((record or {"status": "pending"}) | cell)
    return Sweep(
        store and store.directory,
        manifest["config"],
        cells,
        manifest["title"],
        manifest["plots"],
        computed_count,
        manifest.get("labels", {}),
    )


def read_sweep(folder: str | os.PathLike) -> Sweep:
    """Read the stored results of the config that last ran in a directory, and compute nothing.

    The sweep may be unfinished or still running. If a later release has corrected a stored
    result, a note is printed to standard error.

    Args:
        folder: the output directory of a sweep, or one of its `archive/N` subdirectories.

    Returns:
        The sweep's config, cells and result rows.

    Raises:
        ValueError: if the directory has no readable `sweep.json`, or has a newer format.

    Examples:
        >>> import tempfile
        >>> import radjax as rj
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     _ = rj.sweep({"data": "penguins", "class": "linear", "draws": 8}, directory)
        ...     rj.read_sweep(directory)
        Sweep(1 cell: 1 done)
    """
    store = SweepStore(folder)
    manifest = store.read_manifest()
    if not manifest:
        raise ValueError(
            f"{folder} is not the output directory of a sweep: it has no readable sweep.json"
        )
    results = load_results(manifest, store)
    corrections = map(find_correction, select_by_status(results.cells, "done"))
    print_outdated_notes(corrections, "run the sweep again to recompute")
    return results
