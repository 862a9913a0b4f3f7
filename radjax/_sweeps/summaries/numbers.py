"""The entries of a summary's columns, rounded to common decimals. Bounds are rounded outward."""

import decimal
import math
from decimal import Decimal
from typing import NamedTuple

from ..table_fields import format_setting, get_rounding_sign
from .aggregation import MeanAndStd, SummaryRow, SweepSummary

# Powers of ten. A column with values outside this range uses scientific notation.
MIN_FIXED_EXPONENT = -4
MAX_FIXED_EXPONENT = 5
MAX_COMMON_EXPONENT_RANGE = 2  # with a wider range, each value has its own decimals
_ROUNDING_MODES = {1: decimal.ROUND_CEILING, 0: decimal.ROUND_HALF_EVEN, -1: decimal.ROUND_FLOOR}


class RoundedNumber(NamedTuple):
    """The value (mean ± std) × 10^exponent."""

    mean: str  # a decimal number, "inf", "-inf" or "nan"
    std: str = ""  # empty if it is undefined
    exponent: int = 0

    def format_text(self) -> str:
        text = self.mean.replace("inf", "∞").replace("nan", "NaN")
        if self.std:
            text = f"({text} ± {self.std})" if self.exponent else f"{text} ± {self.std}"
        return f"{text}e{self.exponent}" if self.exponent else text

    def format_latex(self) -> str:
        text = self.mean.replace("inf", r"\infty").replace("nan", r"\mathrm{NaN}")
        if self.std:
            text = rf"({text} \pm {self.std})" if self.exponent else rf"{text} \pm {self.std}"
        return rf"${text} \times 10^{{{self.exponent}}}$" if self.exponent else f"${text}$"


type SummaryEntry = RoundedNumber | str | None  # None if a row has no value


def format_setting_column(summary: SweepSummary, key: str) -> list[str]:
    """Shorten long floats, as from a range with a factor, if the values remain distinct."""
    values = [row.settings[key] for row in summary.rows]
    texts = list(map(format_setting, values))
    short_texts = [
        f"{value:.4g}" if isinstance(value, float) and float(f"{value:.8g}") != value else text
        for value, text in zip(values, texts, strict=True)
    ]
    return short_texts if len(set(short_texts)) == len(set(texts)) else texts


def round_column(summary: SweepSummary, column: str, digits: int) -> list[SummaryEntry]:
    """Return the entry of each row. The column's largest mean has at least `digits` digits."""
    if column == "count":
        return [RoundedNumber(str(len(row.results))) for row in summary.rows]
    types = summary.get_column_types(column)
    if types & {str, bool}:
        return [_describe_values(row, column) for row in summary.rows]
    entries = [row.aggregate_column(column) for row in summary.rows]
    finite = [entry for entry in entries if entry and math.isfinite(entry.mean)]
    exponents = [_get_exponent(entry.mean) for entry in finite if entry.mean] or [0]
    if types == {int} and not any(entry.mean % 1 or entry.std > 0 for entry in finite):
        return [entry and RoundedNumber(str(int(entry.mean))) for entry in entries]
    common_decimals = _select_common_decimals(column, min(exponents), max(exponents), digits)
    sign = get_rounding_sign(column)
    return [entry and _round_entry(entry, sign, digits, common_decimals) for entry in entries]


def _select_common_decimals(
    column: str, min_exponent: int, max_exponent: int, digits: int
) -> int | None:
    """Return the decimals of all entries, or None if the range of the means is too wide."""
    # Means on both sides of 1, 10 or 100 get one more decimal, as in 0.947 and 1.000.
    decimals = max(digits - 1 - max_exponent + (0 <= max_exponent > min_exponent), 0)
    if column in ("training_error", "test_error"):
        return decimals
    is_fixed = min_exponent >= MIN_FIXED_EXPONENT and max_exponent <= MAX_FIXED_EXPONENT
    if is_fixed and max_exponent - min_exponent <= MAX_COMMON_EXPONENT_RANGE:
        return max(decimals, -min_exponent)
    return None


def _describe_values(row: SummaryRow, column: str) -> str | None:
    """Return the distinct texts, or how many of the boolean values are true."""
    values = row.get_values(column)
    if values and isinstance(values[0], bool):
        if len(set(values)) > 1:
            return f"{sum(values)} of {len(values)}"
        return "yes" if values[0] else "no"
    return ", ".join(dict.fromkeys(map(str, values))) or None


def _get_exponent(value: float) -> int:
    return Decimal(repr(value)).adjusted() if value else 0


def _round_entry(entry: MeanAndStd, sign: int, digits: int, decimals: int | None) -> RoundedNumber:
    """If `decimals` is None, the entry has `digits` significant digits."""
    if not math.isfinite(entry.mean):
        return RoundedNumber(str(entry.mean))
    exponent = 0
    if decimals is None:
        mean_exponent = _get_exponent(entry.mean)
        if not MIN_FIXED_EXPONENT <= mean_exponent <= MAX_FIXED_EXPONENT:
            exponent = mean_exponent
        decimals = max(digits - 1 - mean_exponent + exponent, 0)

    def format_decimal(value: float, rounding_sign: int) -> str:
        with decimal.localcontext(decimal.Context(28, _ROUNDING_MODES[rounding_sign])):
            return f"{Decimal(repr(value)).scaleb(-exponent):z.{decimals}f}"

    std = format_decimal(entry.std, 0) if math.isfinite(entry.std) else ""
    return RoundedNumber(format_decimal(entry.mean, sign), std, exponent)
