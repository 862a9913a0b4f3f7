"""A summary as a booktabs table."""

from collections.abc import Sequence

from ..._core.checks import validate_count
from ..table_fields import DisplayNames, get_display_name
from .aggregation import SweepSummary
from .latex_text import escape_latex, print_unsupported_note
from .numbers import RoundedNumber, SummaryEntry, format_setting_column, round_column

MAX_DIGITS = 15


def format_latex_table(
    summary: SweepSummary, columns: list[str], labels: DisplayNames, digits: int
) -> str:
    """Return a `tabular` with the swept settings, and then the result columns in `columns`."""
    digits = validate_count("digits", digits, MAX_DIGITS)
    named_keys = [name for name in columns if name in summary.keys]
    keys = [*named_keys, *summary.varying_keys] or summary.keys
    entries: dict[str, Sequence[SummaryEntry]] = {
        key: format_setting_column(summary, key) for key in keys
    }
    for column in [*columns, "count"] if summary.needs_counts else columns:
        if column not in entries:
            entries[column] = round_column(summary, column, digits)
    table = [[get_display_name(labels, name), *column] for name, column in entries.items()]
    print_unsupported_note(entry for column in table for entry in column if isinstance(entry, str))
    alignment = "".join(map(_get_alignment, entries.values()))
    header, *body = (
        " & ".join(map(_format_entry, row)) + r" \\" for row in zip(*table, strict=True)
    )
    lines = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", header, r"\midrule", *body]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])


def _get_alignment(entries: Sequence[SummaryEntry]) -> str:
    return "l" if any(isinstance(entry, str) for entry in entries) else "r"


def _format_entry(entry: SummaryEntry) -> str:
    if isinstance(entry, RoundedNumber):
        return entry.format_latex()
    return "--" if entry is None else escape_latex(entry)
