"""Detection of a column of row numbers that leaks the labels of a table sorted by label."""

import numpy as np

from .._core.tables import Table
from .tables import SCREENED_ROWS, choose_rows, convert_to_finite, take_entries, take_stored_columns

MIN_EXPECTED_COLLISIONS = 20
MAX_RUN_FRACTION = 0.5


def find_label_ordered_counter(table: Table, subset: np.ndarray, labels: np.ndarray) -> int | None:
    """The index of a row-number column of `table[subset]` along which labels form long runs.

    Row numbers leak no label if their order is unrelated to the labels.
    """
    row_count = len(subset)
    if row_count < SCREENED_ROWS:
        return None
    rows = choose_rows(row_count, SCREENED_ROWS)
    entries, columns = take_stored_columns(table, subset[rows])
    screened = convert_to_finite(entries)
    rates = np.diff(screened, axis=0) / np.diff(rows)[:, None]
    gaps = np.diff(np.sort(screened, 0), axis=0)
    is_linear = np.ptp(rates, 0) < 0.01 * np.abs(rates[0])
    is_integral = (screened == screened.round()).all(0) & (gaps.sum(0) >= row_count / 4)
    is_candidate = is_linear | (is_integral & ((gaps == 0).sum(0) <= 1))
    label_fractions = np.bincount(labels) / row_count
    expected_changes = (row_count - 1) * (1 - label_fractions @ label_fractions)
    max_changes = min(
        MAX_RUN_FRACTION * expected_changes, expected_changes - 4 * abs(expected_changes) ** 0.5
    )
    for index in np.flatnonzero(is_candidate):
        column = convert_to_finite(take_entries(table, subset, columns[[index]])[:, 0])
        order = np.argsort(column)
        has_long_runs = np.count_nonzero(np.diff(labels[order])) < max_changes
        if has_long_runs and (is_linear[index] or _is_identifier(column[order])):
            return int(columns[index])
    return None


def _is_identifier(ordered: np.ndarray) -> bool:
    """Whether the sorted integers have too few collisions to be independent.

    n independent values on a grid of r points have about n^2 / 2r equal pairs or more.
    """
    gaps = np.diff(ordered)
    if (gaps != gaps.round()).any() or gaps.sum() > 2**53:
        return False
    expected_collisions = (
        len(ordered) ** 2 * np.gcd.reduce(gaps.astype(np.int64)).item() / (2 * gaps.sum())
    )
    collision_count = np.count_nonzero(gaps == 0)
    is_dense = expected_collisions >= MIN_EXPECTED_COLLISIONS * (1 + collision_count)
    return bool(is_dense and collision_count <= len(ordered) / 100)
