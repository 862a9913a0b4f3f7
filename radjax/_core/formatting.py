"""Number formatting. Bounds are rounded outward, so that a printed bound is still valid."""

import decimal
import math


def format_upper_bound(bound: float) -> str:
    return _format_rounded(float(bound), decimal.ROUND_CEILING)


def format_lower_bound(bound: float) -> str:
    return _format_rounded(float(bound), decimal.ROUND_FLOOR)


def format_confidence(delta: float) -> str:
    return f"{100 * (1 - delta):.10g}%" if delta > 1e-8 else f"1 - {delta:g}"


def _format_rounded(value: float, rounding: str) -> str:
    if not math.isfinite(value):
        return "infinity"
    rounded = decimal.Context(prec=4, rounding=rounding).create_decimal(repr(value))
    return f"{float(rounded):.4g}"
