"""Columns of labels and of group identifiers."""

import unicodedata

import numpy as np

from .fields import is_number, parse_number
from .table import MAX_EXACT_INTEGER, Column, OpaqueColumn

# "none" and "-" may be categories.
_MISSING_IDENTIFIERS = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "?")


def normalize_identifiers(column: Column) -> tuple[np.ndarray, np.ndarray]:
    """The values, with text in an object array, and the mask of the missing ones."""
    values = column.read_values() if isinstance(column, OpaqueColumn) else column
    if isinstance(values, np.ndarray):
        return values, np.isnan(values)
    texts = [unicodedata.normalize("NFC", text.strip()) for text in values]
    missing_mask = [text.lower() in _MISSING_IDENTIFIERS for text in texts]
    return np.array(texts, object), np.array(missing_mask, bool)


def find_non_numeric_label(labels: np.ndarray) -> int | None:
    """The index of the first text label, which may be a typo, if most labels are numbers."""
    if labels.dtype != object:
        return None
    texts = {text for text in set(labels) if not is_number(text)}
    is_text = np.array([label in texts for label in labels] if texts else [], bool)
    return int(is_text.argmax()) if 0 < 2 * is_text.sum() < len(labels) else None


def convert_labels(labels: np.ndarray, decimal_commas: bool) -> np.ndarray:
    """Numbers if all labels are, so that 1 and 1.0 are one label; otherwise strings."""
    if labels.dtype != object:
        return labels
    distinct = sorted(set(labels))
    if all(map(is_number, distinct)):
        return _parse_numbers(labels, decimal_commas)
    for text, other in _find_canonical_spellings(distinct).items():
        if other != text and len(text) > 1:
            raise ValueError(
                f"the labels {other!r} and {text!r} differ only in letter case, letter forms or a "
                "trailing period; make them identical or clearly distinct"
            )
    return labels.astype(str)


def convert_groups(groups: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """The group identifiers and the notes.

    Variant spellings are merged, since splitting a group would make a bound too small.
    """
    if groups.dtype != object:
        return groups, []
    distinct = list(dict.fromkeys(groups))
    if all(map(is_number, distinct)):
        numbers = _parse_numbers(groups)
        if np.abs(numbers).max() < MAX_EXACT_INTEGER:
            return numbers, []
    canonical = _find_canonical_spellings(distinct)
    notes = [
        f"the groups {first!r} and {text!r} count as one"
        for text, first in canonical.items()
        if first != text
    ]
    return np.array([canonical[text] for text in groups]), notes[:3]


def _parse_numbers(texts: np.ndarray, decimal_commas: bool | None = None) -> np.ndarray:
    numbers = {text: parse_number(text, decimal_commas) for text in dict.fromkeys(texts)}
    return np.array([numbers[text] for text in texts])


def _find_canonical_spellings(texts: list[str]) -> dict[str, str]:
    """Map each text to the first that equals it up to case, Unicode form and trailing periods."""
    first: dict[str, str] = {}
    return {
        text: first.setdefault(unicodedata.normalize("NFKC", text).casefold().rstrip("."), text)
        for text in texts
    }
