"""Means and standard deviations over the cells that differ only in some settings."""

import json
import math
import statistics
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import NamedTuple

from ..._core.suggestions import describe_unknown_name
from ..settings import Settings, find_existing_key, normalize_key
from ..table_fields import SEED_KEYS, format_setting, get_rounding_sign

type ColumnNames = str | Iterable[str]


class MeanAndStd(NamedTuple):
    mean: float
    std: float  # with Bessel's correction; NaN for one value, or if the mean is not finite


def compute_mean_and_std(values: Sequence[float], rounding_sign: int = 0) -> MeanAndStd:
    """The exact mean is rounded up if `rounding_sign` is 1, and down if it is -1."""
    if non_finite := [value for value in values if not math.isfinite(value)]:
        return MeanAndStd(sum(non_finite), math.nan)
    if len(values) == 1:
        return MeanAndStd(float(values[0]), math.nan)
    exact_mean = statistics.mean(map(Fraction, values))
    mean = float(exact_mean)
    std = math.hypot(*(value - mean for value in values)) / math.sqrt(len(values) - 1)
    if rounding_sign * (exact_mean - Fraction(mean)) > 0:
        mean = math.nextafter(mean, rounding_sign * math.inf)
    return MeanAndStd(mean, std)


class SummaryRow(NamedTuple):
    """The cells with the same values of the settings that are not averaged over."""

    settings: Settings
    results: list[Settings]  # of the finished cells
    statuses: list[str]  # of all cells

    def get_values(self, column: str) -> list:
        """Return one value per finished cell, or an empty list if a cell has none."""
        values = [result.get(column) for result in self.results]
        if column.startswith("terms.") and any(value is not None for value in values):
            # A cell's theorem may lack the term. The means still add up to that of the bound.
            return [value or 0.0 for value in values]
        return [] if None in values else values

    def aggregate_column(self, column: str) -> MeanAndStd | None:
        values = self.get_values(column)
        return compute_mean_and_std(values, get_rounding_sign(column)) if values else None


class SweepSummary(NamedTuple):
    keys: list[str]  # the swept keys that identify a row
    averaged_keys: list[str]
    rows: list[SummaryRow]

    @property
    def varying_keys(self) -> list[str]:
        return [key for key in self.keys if len(self.list_setting_values(key)) > 1]

    @property
    def needs_counts(self) -> bool:
        """Whether a table must state the number of cells in each mean."""
        sizes = {size for row in self.rows for size in (len(row.results), len(row.statuses))}
        return len(sizes) > 1 and max(sizes) > 1

    def list_setting_values(self, key: str) -> list[str]:
        return list(dict.fromkeys(format_setting(row.settings[key]) for row in self.rows))

    def list_columns(self, leading_columns: Iterable[str] = ()) -> list[str]:
        names = (name for row in self.rows for result in row.results for name in result)
        return list(dict.fromkeys([*leading_columns, *names]))

    def get_column_types(self, column: str) -> set[type]:
        values = (result.get(column) for row in self.rows for result in row.results)
        return {type(value) for value in values if value is not None}

    def resolve_columns(self, columns: ColumnNames, leading_columns: Iterable[str]) -> list[str]:
        """Return the requested keys and result columns, as they are spelled in the table."""
        names = _convert_to_names("columns", columns)
        if not names:
            raise ValueError("columns must not be empty; omit it for the default columns")
        known = {name: name for name in [*self.keys, *self.list_columns(leading_columns), "count"]}
        known = {name.removeprefix("measure."): name for name in known} | known
        resolved = []
        for name in names:
            spelling = name if name in known else find_existing_key(known, name)
            if spelling in known:
                resolved.append(known[spelling])
            elif normalize_key(name) in map(normalize_key, self.averaged_keys):
                raise ValueError(
                    f"columns has {name!r}, but the table averages over that setting; "
                    "remove it from columns, or pass over=() to to_latex"
                )
            else:
                raise ValueError(f"columns: {describe_unknown_name('column', name, known)}")
        return list(dict.fromkeys(resolved))

    def to_records(self, leading_columns: Iterable[str]) -> list[Settings]:
        """Return the rows of `Sweep.summarize`."""
        columns = [
            column
            for column in self.list_columns(leading_columns)
            if str not in self.get_column_types(column) and column not in ("theorem", "convention")
        ]
        records = []
        for row in self.rows:
            record = dict(row.settings)
            for column in columns:
                mean, std = row.aggregate_column(column) or (math.nan, math.nan)
                record |= {f"{column}_mean": mean, f"{column}_std": std}
            counts = {"count": len(row.results), "failed_count": row.statuses.count("failed")}
            records.append(record | counts)
        return records


def build_summary(cells: list[Settings], over: ColumnNames = SEED_KEYS) -> SweepSummary:
    """Group `cells` by their swept settings other than `over`, in order of first occurrence."""
    swept = cells[0]["swept"]
    averaged_keys = []
    for name in _convert_to_names("over", over):
        if (key := find_existing_key(swept, name)) in swept:
            averaged_keys.append(key)
        elif normalize_key(name) not in SEED_KEYS:
            candidates = dict.fromkeys([*swept, "seed"])
            raise ValueError(f"over: {describe_unknown_name('swept key', name, candidates)}")
    keys = [key for key in swept if key not in averaged_keys]
    rows: dict[str, SummaryRow] = {}
    for cell in cells:
        settings = {key: cell["swept"][key] for key in keys}
        # A setting may be a list or a dict, which is not hashable.
        row = rows.setdefault(json.dumps(settings, sort_keys=True), SummaryRow(settings, [], []))
        row.statuses.append(cell["status"])
        if cell["status"] == "done":
            row.results.append(cell["result"])
    return SweepSummary(keys, averaged_keys, list(rows.values()))


def _convert_to_names(parameter: str, value: ColumnNames) -> list[str]:
    names = [value] if isinstance(value, str) or not isinstance(value, Iterable) else list(value)
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"{parameter} must be a name or a list of names, not {value!r:.60}")
    return names
