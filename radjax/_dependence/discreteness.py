"""Heuristics for whether discrete features explain a table's repeated rows.

A pattern is a distinct row.
"""

import numpy as np
lazy from scipy import special

from .._core.tables import Table, convert_to_dense, find_nonconstant_vectors, is_scipy_sparse
from .tables import Patterns, choose_rows, convert_to_finite, count_distinct_values, hash_rows

MAX_UNTESTED_FRACTION = 0.02  # so few repeats are treated as copies, which hardly changes a bound
MAX_CUT_COUNT = 64
MAX_CATEGORY_COUNT = 32
MAX_COMPARED_PATTERNS = 512
# With more columns, a row with several labels is likelier to be one item that was labeled several
# times.
MAX_CONFLICT_COLUMNS = 3
MIN_TESTED_PATTERNS, MAX_TESTED_LABELS = 12, 16
# Of the patterns that random pairing forms, the fraction that must occur. One label's rows fill
# only part of a grid.
MIN_GAIN_RATIO, MIN_LABEL_GAIN_RATIO = 0.6, 0.3


def is_explained_by_chance(table: Table, hashes: np.ndarray, labels: np.ndarray) -> bool:
    """Whether independent rows would repeat as those of `table` do.

    `hashes` has the hash of each row, and `labels` its class index.
    """
    patterns = Patterns.from_hashes(hashes)
    if table.shape[1] <= MAX_CONFLICT_COLUMNS and _has_conflicting_labels(patterns, labels):
        return True
    # Oversampling of one label is diluted by the other labels' rows, so the labels that repeat most
    # are tested alone too.
    first_rows = Patterns.from_hashes(hashes + labels.astype(np.uint64)).first_rows
    pattern_counts = np.bincount(labels[first_rows])
    repeat_counts = np.bincount(labels) - pattern_counts
    is_tested = (4 * repeat_counts > repeat_counts.max()) & (pattern_counts > MIN_TESTED_PATTERNS)
    tested_labels = np.flatnonzero(is_tested & (len(pattern_counts) > 1))[:MAX_TESTED_LABELS]
    subsets = (labels == label for label in tested_labels)
    return _is_discrete(table, hashes, MIN_GAIN_RATIO) and all(
        _is_discrete(table[rows], hashes[rows], MIN_LABEL_GAIN_RATIO) for rows in subsets
    )


def _has_conflicting_labels(patterns: Patterns, labels: np.ndarray) -> bool:
    """Whether most repeated patterns have several labels, which copies of one row cannot have."""
    is_conflict = labels != labels[patterns.first_rows][patterns.indices]
    conflicting = np.unique(patterns.indices[is_conflict])
    return 2 * len(conflicting) > int(np.count_nonzero(patterns.counts > 1))


def _is_discrete(table: Table, hashes: np.ndarray, min_gain_ratio: float) -> bool:
    patterns = Patterns.from_hashes(hashes)
    if len(patterns.counts) == 1 or _is_explained_by_columns(table, patterns, min_gain_ratio):
        return True
    if table.shape[1] == 1:
        return _is_overdispersed(patterns.counts)
    distinct_rows = table[
        patterns.first_rows[choose_rows(len(patterns.counts), MAX_COMPARED_PATTERNS)]
    ]
    has_few_values = _count_max_column_values(distinct_rows) <= max(len(distinct_rows) / 4, 2)
    return bool(
        has_few_values
        and _is_overdispersed(patterns.counts)
        and np.bincount(patterns.counts).argmax() == 1
    )


def _count_max_column_values(table: Table) -> int:
    """The largest number of distinct values in a column."""
    if not is_scipy_sparse(table):
        return int(count_distinct_values(table).max())
    is_nonzero = table.data != 0
    columns, values = table.indices[is_nonzero], table.data[is_nonzero]
    order = np.lexsort((values, columns))
    columns, values = columns[order], values[order]
    is_first = np.ones(len(order), bool)
    is_first[1:] = (columns[1:] != columns[:-1]) | (values[1:] != values[:-1])
    has_zero = np.bincount(columns, minlength=1) < len(table)
    return int((np.bincount(columns[is_first], minlength=1) + has_zero).max())


def _is_overdispersed(counts: np.ndarray) -> bool:
    """Whether the largest count is too large for a Poisson distribution.

    Resampling gives all rows Poisson counts with one mean. Discrete features give a few large
    counts and many counts of 1.
    """
    return bool(len(counts) * special.pdtrc(max(counts.max() - 2, 0), counts.mean() - 1) < 1e-3)


def _is_explained_by_columns(table: Table, patterns: Patterns, min_gain_ratio: float) -> bool:
    distinct_rows = table[patterns.first_rows]
    is_varying = find_nonconstant_vectors(distinct_rows, 0)
    if not is_varying.any():
        return True
    first_columns = distinct_rows[:, np.flatnonzero(is_varying)[:MAX_CATEGORY_COUNT]]
    if (values := _find_single_variable(convert_to_dense(first_columns))) is not None:
        return len(values) <= MAX_CATEGORY_COUNT or any(map(_is_on_grid, values.T))
    if _has_adjacent_patterns(distinct_rows):
        return True
    for cut in _list_cuts(is_varying):
        sides = np.s_[:cut, cut:]
        left, right = (hash_rows(distinct_rows[:, columns])[patterns.indices] for columns in sides)
        if _is_independent_pairing(left, right, len(distinct_rows), min_gain_ratio):
            is_left_discrete = _is_discrete_part(table[:, :cut], left, min_gain_ratio)
            return is_left_discrete and _is_discrete_part(table[:, cut:], right, min_gain_ratio)
    return False


def _find_single_variable(distinct_rows: np.ndarray) -> np.ndarray | None:
    """The sorted rows if every column is strictly monotonic in the first, or else None."""
    ordered = convert_to_finite(distinct_rows[np.argsort(distinct_rows[:, 0])])
    steps = np.sign(np.diff(ordered, axis=0))
    return ordered if steps.all() and (steps == steps[0]).all() else None


def _is_discrete_part(table: Table, hashes: np.ndarray, min_gain_ratio: float) -> bool:
    distinct_count = count_distinct_values(hashes)
    return bool(
        distinct_count <= MAX_CATEGORY_COUNT
        or distinct_count >= (1 - MAX_UNTESTED_FRACTION) * len(table)
        or _is_discrete(table, hashes, min_gain_ratio)
    )


def _is_on_grid(values: np.ndarray) -> bool:
    gaps = np.diff(np.sort(values))
    return bool(np.mean(gaps <= 1.01 * gaps.min()) >= 0.3)


def _count_differences(table: Table, index: int) -> np.ndarray:
    """The Hamming distance from each row to the row at `index`."""
    row = table[np.full(len(table), index)] if is_scipy_sparse(table) else table[index]
    return (table != row).sum(1)


def _has_adjacent_patterns(distinct_rows: Table) -> bool:
    """Whether patterns differ in few entries, as in one-hot rows or a table of classifiers."""
    pattern_count, column_count = distinct_rows.shape
    references = distinct_rows[choose_rows(pattern_count, 8 * MAX_COMPARED_PATTERNS)]
    distances = np.array(
        [_count_differences(references, index) for index in choose_rows(len(references), 32)]
    )
    # The least distance is that of a row to itself.
    nearest = np.median(np.partition(distances, 1)[:, 1])
    return bool(
        nearest <= 0.1 * np.median(distances)
        or (nearest <= 2 and pattern_count <= column_count + 1)
    )


def _list_cuts(is_varying: np.ndarray) -> list[int]:
    """Column indices at which to split a table in two, from the middle outward."""
    cuts = np.flatnonzero(is_varying)[1:]
    distances = np.abs(np.arange(len(cuts)) - (len(cuts) - 1) / 2)
    max_count = MAX_CUT_COUNT if len(is_varying) <= 256 else 1
    return cuts[np.argsort(distances, kind="stable")[:max_count]].tolist()


def _is_independent_pairing(
    left: np.ndarray, right: np.ndarray, pattern_count: int, min_gain_ratio: float
) -> bool:
    """Whether pairing the two halves of the rows at random keeps repeats and adds few patterns."""
    min_pattern_count = max(count_distinct_values(left), count_distinct_values(right))
    gain = pattern_count - min_pattern_count
    if gain < min(pattern_count / 4, 16):
        return False
    # The odd factor keeps (a, b) apart from (b, a), where both parts have the same multipliers.
    shuffled_count = count_distinct_values(
        left * np.uint64(0x9E3779B97F4A7C15) + np.random.default_rng(0).permutation(right)
    )
    min_repeat_count = (min_gain_ratio - 0.1) * (len(left) - pattern_count)
    keeps_repeats = len(left) - shuffled_count >= min_repeat_count
    return bool(keeps_repeats and gain >= min_gain_ratio * (shuffled_count - min_pattern_count))
