"""Rows that equal other rows, and which of them may be copies."""

import math
from typing import NamedTuple

import numpy as np

from .._core.tables import Table, is_scipy_sparse
from .discreteness import MAX_UNTESTED_FRACTION, is_explained_by_chance
from .real_labels import has_continuous_noise
from .tables import Patterns, hash_rows

FALSE_ALARM_RATE = 1e-6
SCREENED_COLUMNS = 16
SCREEN_POSITIONS = (0.5, 0.3, 0.7)  # of the screened columns, as fractions of the width


class Repeats(NamedTuple):
    row_count: int = 0  # of the rows that equal an earlier one, label included
    # If repeats may be copies, the ascending indices of the rows that remain without them.
    original_rows: np.ndarray | None = None


def hash_with_screening(table: Table) -> np.ndarray | None:
    """A uint64 for each row, equal for equal rows; or None if the rows are distinct.

    Only the rows that match another on a few columns are hashed in full.
    """
    row_count, column_count = table.shape
    candidates = np.arange(row_count)
    # Few sparse rows differ on any given columns, so more screens would not exclude them.
    is_wide = not is_scipy_sparse(table) and column_count >= 8 * SCREENED_COLUMNS
    positions = SCREEN_POSITIONS if is_wide else SCREEN_POSITIONS[:1]
    starts = [int(position * max(column_count - SCREENED_COLUMNS, 0)) for position in positions]
    screens = [slice(start, start + SCREENED_COLUMNS) for start in starts]
    hashes = np.zeros(row_count, np.uint64)
    for columns in screens + [slice(None)] * (column_count > SCREENED_COLUMNS):
        if 2 * len(candidates) > row_count:  # selecting the rows would copy most of the table
            hashes = hash_rows(table[:, columns])[candidates]
        else:
            hashes = hash_rows(table[candidates, columns])
        is_repeated = find_repeated_values(hashes)
        candidates, hashes = candidates[is_repeated], hashes[is_repeated]
        if not len(candidates):
            return None
    all_hashes = np.random.default_rng(1).integers(2**64, size=row_count, dtype=np.uint64)
    all_hashes[candidates] = hashes
    return all_hashes


def find_repeated_values(hashes: np.ndarray) -> np.ndarray:
    """A mask of the entries that equal another."""
    ordered = np.sort(hashes)
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    if not len(repeated):
        return np.zeros(len(hashes), bool)
    return repeated.take(np.searchsorted(repeated, hashes), mode="clip") == hashes


def find_repeats(
    table: Table,
    labels: np.ndarray,
    sampled_fraction: float = 1.0,
    values: np.ndarray | None = None,
) -> Repeats:
    """Count the repeated rows, and find the originals if the repeats may be copies.

    They may be copies unless discrete features explain them and their counts have no common
    divisor.

    Args:
        labels: The class index of each row. A copy has the label of its original.
        sampled_fraction: The fraction of a larger table that `table` holds. Repeats are less
            frequent in `table` by that factor.
        values: If `labels` are bins of real labels, the index of each row's distinct label.
    """
    if (hashes := hash_with_screening(table)) is None:
        return Repeats()
    values = labels if values is None else values
    patterns = Patterns.from_hashes(hashes + values.astype(np.uint64))
    if not (repeat_count := len(table) - len(patterns.counts)):
        return Repeats()
    is_rare = repeat_count <= MAX_UNTESTED_FRACTION * sampled_fraction * len(table)
    has_noisy_labels = values is not labels and has_continuous_noise(hashes, patterns, values)
    if is_rare or has_noisy_labels or not is_explained_by_chance(table, hashes, labels):
        return Repeats(repeat_count, np.sort(patterns.first_rows))
    return Repeats(repeat_count, _divide_by_copy_count(patterns, labels))


def count_uniform_copies(table: Table) -> int:
    """The number of copies in sparse rows that all occur a multiple of c > 1 times, or else 0.

    The counts of the rows' first columns are then multiples of c too, which is tested first.
    """
    first_columns = table.indices[table.indptr[:-1][np.diff(table.indptr) > 0]]
    if np.gcd.reduce(np.unique_counts(first_columns).counts) <= 1:
        return 0
    patterns = Patterns.from_hashes(hash_rows(table))
    originals = _divide_by_copy_count(patterns, np.zeros(len(table), int))
    return 0 if originals is None else len(table) - len(originals)


def _divide_by_copy_count(patterns: Patterns, labels: np.ndarray) -> np.ndarray | None:
    """The indices of one row in c if all counts are multiples of c, or else None.

    For k independent counts, that has a probability near c^-k. Each label is also tested alone.
    """
    pattern_labels = labels[patterns.first_rows]
    copy_counts = np.ones_like(patterns.counts)
    label_masks = [pattern_labels == label for label in np.unique(pattern_labels)]
    for selected in [slice(None), *label_masks]:
        counts = patterns.counts[selected]
        divisor = np.gcd.reduce(counts)
        if len(counts) > 2 and (len(counts) - 1) * math.log(divisor) > -math.log(FALSE_ALARM_RATE):
            copy_counts[selected] = divisor
    if copy_counts.max() == 1:
        return None
    order = np.argsort(patterns.indices, kind="stable")
    starts = np.cumsum(patterns.counts) - patterns.counts
    ranks = np.arange(len(order)) - np.repeat(starts, patterns.counts)
    return np.sort(order[ranks % np.repeat(copy_counts, patterns.counts) == 0])
