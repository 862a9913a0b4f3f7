"""Numbers that stand for missing values, such as -99.99 and 9999."""

import collections
from collections.abc import Sequence

import numpy as np

from .matrices import Matrix, get_column, map_entries

MIN_CODE_MAGNITUDE = 99
MIN_SPIKE_COUNT = 5
_NINES = [
    float("9" * digits + fraction)
    for digits in range(2, 10)
    for fraction in ("", ".9", ".99", ".999", ".9999")
]
# The others are the defaults of LAS well logs, 16-bit and 32-bit rasters, CMIP, GrADS, Surfer and
# netCDF.
_NEGATIVE_CODES = [
    *_NINES,
    888,
    8888,
    999.25,
    32767,
    32768,
    2**31 - 1,
    2**31,
    9.99e8,
    1e20,
    1e30,
    3.4028235e38,
]
COMMON_CODES = [*(-code for code in _NEGATIVE_CODES), *_NINES, 1e20, 1e30, 1.70141e38, 9.96921e36]


def match_codes(values: np.ndarray, codes: Sequence[float]) -> np.ndarray:
    """The mask of the values that equal a code, also if they were once rounded to float32."""
    rounded = np.array(codes, values.dtype if values.dtype == np.float16 else np.float32)
    # An integer code has no rounded form in data: 99999999 must not match 1e8.
    is_kept = np.isfinite(rounded) & (
        (np.mod(codes, 1) != 0) | (np.abs(codes) > 2**53) | (values.dtype != np.float64)
    )
    return np.isin(values, [*codes, *rounded[is_kept & (values.dtype.kind == "f")].tolist()])


def find_undeclared_code(values: Matrix, real_values: Sequence[float]) -> tuple[int, int] | None:
    """The row and column of a common code that is implausible as a measurement in its column."""

    def find_codes(entries: np.ndarray) -> np.ndarray:
        is_code = (entries >= MIN_CODE_MAGNITUDE) | (entries <= -MIN_CODE_MAGNITUDE)
        if is_code.any():
            large = entries[is_code]
            is_code[is_code] = match_codes(large, COMMON_CODES) & ~match_codes(large, real_values)
        return is_code

    is_code = map_entries(find_codes, values)
    if not is_code.max():
        return None
    for index in np.flatnonzero(is_code.sum(0)).tolist():
        column = get_column(values, index).astype(float)
        mask = get_column(is_code, index)
        others = column[~mask & ~np.isnan(column)]
        for code, count in collections.Counter(column[mask].tolist()).items():
            is_implausible = _is_negative_code if code < 0 else _is_positive_code
            if is_implausible(code, count, others):
                return int((column == code).argmax()), int(index)
    return None


def _is_negative_code(code: float, count: int, others: np.ndarray) -> bool:
    """Whether `code` is far below all other values, or far more frequent than its neighbors."""
    if not len(others) or others.min() >= 0:
        return True
    # By chance, a value is -99 much more often than it is -99.99 or -9999.
    max_ratio = 0.95 if code % 1 or code < -999 or count > 1 else 0.5
    minimum = others.min()
    if minimum > max_ratio * code and (
        max_ratio < 0.9 or code % 1 or minimum - code > others.std()
    ):
        return True
    distinct, counts = np.unique(others, return_counts=True)
    neighbors = np.argsort(np.abs(distinct - code))[:10]
    neighbor_count = int(counts[neighbors].max())
    if code < minimum and code % 1:
        return count >= 2 * neighbor_count
    return count >= max(MIN_SPIKE_COUNT, 4 * neighbor_count)


def _is_positive_code(code: float, count: int, others: np.ndarray) -> bool:
    """Whether `code` exceeds 5 times all other values, and those are not prices such as 4.99."""
    if not others.any() or code <= 5 * np.abs(others).max() or (code < 999 and count < 2):
        return False
    cents = np.round(others * 100)
    return bool(np.mean((cents % 100 == 99) | (cents % 100 == 95) | (cents % 1000 == 900)) < 0.5)
