"""The summary at the top of a report: what was swept, the range of the results, and failures."""

import math
from typing import NamedTuple

from ..results import Sweep, group_failures, select_by_status, select_main_columns
from ..settings import Settings, remove_from_group
from ..summaries.aggregation import build_summary
from ..table_fields import (
    find_display_name,
    format_assignments,
    format_count,
    format_field,
    format_setting,
    get_display_name,
)
from .figures import find_common_vacuous_bound

MAX_LISTED_VALUES = 12
MAX_LISTED_CELLS = 100
MAX_FAILURE_GROUPS = 5
MAX_ERROR_LENGTH = 2000
_ESTIMATE_NAMES = {"value": "Estimate", "lower": "Lower bound", "upper": "Upper bound"}


class FailureGroup(NamedTuple):
    heading: str
    error: str
    cell_names: list[str]  # empty if the heading names the only cell


def describe_sweep(sweep: Sweep) -> list[tuple[str, str]]:
    """Return the name and the text of each line of the summary."""
    lines = [("Status", sweep.format_counts())]
    for key in ("data", "class", "model", "loss"):
        if key in sweep.config and key not in sweep.keys:
            group = remove_from_group(key, sweep.config[key], sweep.keys)
            if group:
                lines.append(
                    (find_display_name(sweep.labels, key) or key.title(), format_setting(group))
                )
    summary = build_summary(sweep.cells, over=())
    swept = [
        f"{get_display_name(sweep.labels, key)}: {_join_values(summary.list_setting_values(key))}"
        for key in sweep.keys
    ]
    lines += [("" if index else "Swept", text) for index, text in enumerate(swept)]
    results = [cell["result"] for cell in select_by_status(sweep.cells, "done")]
    for column in select_main_columns(sweep) if results else ():
        default_name = _ESTIMATE_NAMES.get(column, column.replace("_", " ").capitalize())
        name = find_display_name(sweep.labels, column) or default_name
        describe = _describe_bounds if column == "bound" else _describe_range
        lines.append((name, describe(column, results)))
    return lines


def _join_values(values: list[str]) -> str:
    if len(values) > MAX_LISTED_VALUES:
        return f"{', '.join(values[:3])}, …, {values[-1]} ({len(values):,} values)"
    return ("; " if any("," in value for value in values) else ", ").join(values)


def _describe_range(column: str, results: list[Settings]) -> str:
    """Describe the values of `column`, separately for each loss, since their units differ."""
    groups: dict[str, list[float]] = {}
    for result in results:
        if (value := result.get(column)) is not None:
            groups.setdefault(result.get("loss_description", "error"), []).append(value)
    texts = []
    for loss, values in groups.items():
        numbers = [value for value in values if not math.isnan(value)] or [math.nan]
        limits = (format_field(column, {column: limit(numbers)}, ()) for limit in (min, max))
        text = " to ".join(dict.fromkeys(limits))
        texts.append(f"{text} for {loss}" if len(groups) > 1 else text)
    return "; ".join(texts)


def _describe_bounds(column: str, results: list[Settings]) -> str:
    if bound := find_common_vacuous_bound(results):
        text = f"Every bound is {bound}, which is vacuous."
    else:
        vacuous_count = sum(bool(result.get("vacuous")) for result in results)
        subject = {0: "None is", len(results): "Each is"}.get(vacuous_count)
        subject = (
            subject
            or f"{vacuous_count:,} of {len(results):,} {'are' if vacuous_count > 1 else 'is'}"
        )
        text = f"{_describe_range(column, results)}. {subject} vacuous."
    has_holdout = any("holdout" in name for result in results for name in result)
    if all(result.get("vacuous") for result in results) and not has_holdout:
        text += " A config with “holdout: true” usually gives a tighter bound."
    return text


def describe_failures(sweep: Sweep) -> list[FailureGroup]:
    """Return one group for each distinct error message, with the largest group first."""
    varying_keys = build_summary(sweep.cells, over=()).varying_keys

    def format_name(cell: Settings, keys: list[str] = varying_keys) -> str:
        return format_assignments({key: cell["swept"][key] for key in keys}, sweep.labels)

    failures = sorted(group_failures(sweep.cells).items(), key=lambda item: -len(item[1]))
    groups = []
    for error, cells in failures[:MAX_FAILURE_GROUPS]:
        common_keys = [
            key for key in varying_keys if len({format_name(cell, [key]) for cell in cells}) == 1
        ]
        heading = f"{format_count(len(cells), 'cell')} failed"
        if common_keys:
            heading += f", {'all ' * (len(cells) > 1)}with {format_name(cells[0], common_keys)}"
        names = _limit_names(list(map(format_name, cells))) if len(cells) > 1 else []
        groups.append(FailureGroup(f"{heading}:", error[:MAX_ERROR_LENGTH], names))
    other_names = [
        f"{format_name(cell)}: {error:.{MAX_ERROR_LENGTH}}"
        for error, cells in failures[MAX_FAILURE_GROUPS:]
        for cell in cells
    ]
    if other_names:
        heading = f"{format_count(len(other_names), 'more cell')} failed with other errors."
        groups.append(FailureGroup(heading, "", _limit_names(other_names)))
    return groups


def _limit_names(names: list[str]) -> list[str]:
    if len(names) <= MAX_LISTED_CELLS:
        return names
    return [*names[:MAX_LISTED_CELLS], f"{len(names) - MAX_LISTED_CELLS:,} more are in results.csv"]
