"""Classification and conversion of one text field."""

import math
import re
from collections.abc import Iterable

_NUMBER = re.compile(r"[-+−]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+−]?\d+)?|(?ai:true|false)")
_MISSING = re.compile(r"|[-+]?nan|#?n/?a|<na>|null|none|[-.?]", re.IGNORECASE | re.ASCII)
# Infinity, and spreadsheet errors such as #DIV/0! and #NAME?.
_INVALID = re.compile(r"[-+]?inf(inity)?|#[a-z/0]+[!?]", re.IGNORECASE | re.ASCII)
_GROUPED = re.compile(r"[-+−]?[1-9]\d{0,2},\d{3}")
MONTH_PATTERN = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_MONTH_NAME = rf"({MONTH_PATTERN})[a-z]*\.?"
_DAY = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.](\d\d?|[a-z]{3,9})[-/.]\d\d(\d\d)?"
    rf"|\d\d?\.? {_MONTH_NAME} \d{{4}}"
)
_PERIOD = r"\d{4}([-/]\d\d?|[- ]?[QMW]\d\d?)|(\d\d?/|Q\d[- ])\d{4}"
_DATE = (
    rf"(?ai)([a-z]{{3,9}}, )?({_DAY}|{_MONTH_NAME}[- ](\d\d?,? )?\d\d(\d\d)?)(,?[T ].*)?|{_PERIOD}"
    r"|\d{8}[T ]\d\d:?\d\d.*|\d\d?(:\d\d)+(\.\d+)?( ?[AP]M)?"
)
# A number with a currency, unit, digit grouping or bracket: "$5", "39 mm" or "(1 200)", but not
# "3rd" or "Pier 7".
_QUANTITY = (
    r"""[^\w<>≤≥#]*([A-Z]{3} |[A-Z]{1,2}\$ ?)?-?\d[\d.,'’_\s]*([eEdD][-+]?\d+)?"""
    r"(?!(st|nd|rd|th)$)(-|±.*|[^-–+\d\s]{1,12}[\d.]*)?"
)
_BOOLEANS = {"true": 1.0, "false": 0.0}


def is_number(field: str) -> bool:
    return _NUMBER.fullmatch(field) is not None


def is_missing(field: str) -> bool:
    return _MISSING.fullmatch(field) is not None


def is_missing_or_invalid(field: str) -> bool:
    """Missing, infinite or a spreadsheet's error value."""
    return is_missing(field) or _INVALID.fullmatch(field) is not None


def is_numeric(field: str) -> bool:
    """A number, or a marker that replaces one."""
    return is_number(field) or (bool(field) and is_missing_or_invalid(field))


def starts_with_number(field: str) -> bool:
    """True for a data row with the wrong separators, which is not a comment or a footer."""
    return re.match(r"[-+−.]?\d", field) is not None


def is_date(field: str) -> bool:
    return field[-1:].isalnum() and not field.isalpha() and re.fullmatch(_DATE, field) is not None


def is_text(field: str) -> bool:
    """A word, a category, an identifier or a date, as opposed to a number in any notation."""
    if is_number(field) or is_missing_or_invalid(field):
        return False
    return field.isalpha() or is_date(field) or re.fullmatch(_QUANTITY, field[:100]) is None


def has_decimal_commas(fields: Iterable[str]) -> bool:
    """Whether most fractions have a comma. 1,234 alone may have a thousands separator instead."""
    fields = list(fields)
    with_comma = [field for field in fields if "," in field and is_number(field)]
    if all(map(_GROUPED.fullmatch, with_comma)):
        return False
    return len(with_comma) > sum("." in field and is_number(field) for field in fields)


def parse_number(field: str, decimal_commas: bool | None = None) -> float:
    """Convert `field`, or return NaN for a missing value.

    `decimal_commas=None` accepts either decimal mark. An error message completes the sentence
    "column c has ...".
    """
    if not is_number(field):
        if is_missing(field):
            return math.nan
        raise ValueError(f"{field[:40]!r}, which is not a plain number; correct it")
    if decimal_commas is not None and ("." if decimal_commas else ",") in field:
        raise ValueError(
            f"{field[:40]!r}, whose mark may be a decimal one or a thousands separator; "
            "write every number with a decimal point and no grouping"
        )
    text = field.lower()
    return _BOOLEANS[text] if text in _BOOLEANS else float(text.replace(",", ".").replace("−", "-"))
