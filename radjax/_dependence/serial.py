"""Detection of adjacent rows that are far closer than distant ones.

Time series and tables of repeated measurements have such rows.
"""

import numpy as np

from .tables import RowSample, convert_to_finite, count_distinct_values

MIN_LAG, LAG_DIVISOR = 16, 32
MIN_LAGS_PER_TABLE = 10
MIN_CLOSER_FRACTION = 0.7  # for Gaussian features, a correlation of 0.74 between adjacent rows
# A single feature is enough if it is this persistent, and changes direction as a random walk does.
MIN_WALK_CLOSER_FRACTION, MIN_WALK_TURN_FRACTION = 0.82, 0.3
MAX_CATEGORY_LEVELS = 64
MIN_Z_SCORE = 4.5
MIN_TIED_PAIRS, MIN_TIED_LAG = 16, 4
MAX_KEY_CORRELATION = 0.95
MAX_SMOOTH_TURN_FRACTION = 0.15
MAX_RUNS_PER_LABEL = 4  # in a table that is a few tables sorted by label, one after another


def describe_serial_dependence(sample: RowSample, labels: np.ndarray | None = None) -> str | None:
    """Describe the evidence that adjacent rows are dependent, or return None if there is none.

    Each feature gets a sign test: is a row closer to the next row, or to one a 32nd of the table
    away? Sorting by a label or a feature brings both about equally close, so a sorted table of
    independent rows passes.

    Args:
        labels: The class index of each row of the whole table.
    """
    if len(sample.rows) < 2 * MIN_LAG:
        return None
    rows = convert_to_finite(sample.rows)
    successors = convert_to_finite(sample.successors)
    row_labels = np.zeros(len(rows), int) if labels is None else labels[sample.indices]
    is_label_change = row_labels[1:] != row_labels[:-1]
    max_change_count = min(MAX_RUNS_PER_LABEL * len(np.unique(row_labels)), len(rows) / 2)
    is_sorted_by_label = is_label_change.sum() < max_change_count
    is_boundary = is_label_change & is_sorted_by_label
    is_key = _find_sort_keys(rows, is_boundary) | _find_category_keys(rows)
    has_time_key = _has_time_key(rows[:, is_key], sample.indices)
    is_tested = ~(is_key | _find_functions_of_keys(rows, is_key, has_time_key))
    paired = sample.paired
    distant = _find_distant_rows(is_boundary, 2)[paired]
    is_compared = np.ones(len(paired), bool)
    if is_key.any():
        # A stable sort leaves tied rows in their earlier order, which may be by class, so they get
        # a shorter lag.
        is_tied = (rows[paired][:, is_key] == successors[:, is_key]).all(1)
        is_key_change = np.diff(rows[:, is_key], axis=0).any(1)
        distant = np.where(
            is_tied, _find_distant_rows(is_boundary | is_key_change, 8)[paired], distant
        )
        is_compared = ~is_tied | (np.abs(distant - paired) >= MIN_TIED_LAG)
    triples = (array[is_compared] for array in (rows[paired], successors, rows[distant]))
    closer_fractions, is_informative = _compare_distances(*triples)
    is_close = closer_fractions >= MIN_CLOSER_FRACTION
    turns_often = _count_turns(rows) >= MIN_WALK_TURN_FRACTION * len(rows)
    is_walk = turns_often & (closer_fractions >= MIN_WALK_CLOSER_FRACTION)
    close_count = (is_close & is_tested).sum()
    tested_count = (is_informative & is_tested).sum()
    if 2 * close_count > tested_count or (is_walk & is_tested).any():
        return (
            f"adjacent rows are far closer than distant ones in {close_count} of the "
            f"{tested_count} features tested"
        )
    if labels is None or is_sorted_by_label or (is_key.any() and not has_time_key):
        return None
    other_labels = np.array([labels[sample.indices[paired] + 1], row_labels[distant]])
    adjacent_differs, distant_differs = (other_labels != row_labels[paired])[..., None]
    closer_fractions, _ = _compare_distances(0, adjacent_differs, distant_differs)
    is_persistent = closer_fractions[0] >= MIN_CLOSER_FRACTION
    return "adjacent rows share a label far more often than distant ones" if is_persistent else None


def _compare_distances(
    rows: np.ndarray | int, adjacent: np.ndarray, distant: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Run the sign test on each column.

    Returns:
        The fraction of rows for which the adjacent row is closer, or 0 if it is not significant;
        and whether enough comparisons are not tied for it to be significant.
    """
    advantage = np.abs(distant - rows) - np.abs(adjacent - rows)
    closer_counts = (advantage > 0).sum(0)
    totals = np.count_nonzero(advantage, 0)
    is_significant = 2 * closer_counts - totals > MIN_Z_SCORE * np.sqrt(totals)
    return is_significant * closer_counts / np.maximum(totals, 1), totals > MIN_Z_SCORE**2


def _find_distant_rows(is_boundary: np.ndarray, run_divisor: int) -> np.ndarray:
    """For each row, the index of one that is a lag away in the same run.

    The lag is at most the run's length divided by `run_divisor`.
    """
    row_count = len(is_boundary) + 1
    starts = np.flatnonzero(np.append(True, is_boundary))
    lengths = np.diff(starts, append=row_count)
    lag = max(row_count // LAG_DIVISOR, min(MIN_LAG, row_count // MIN_LAGS_PER_TABLE))
    lags = np.repeat(np.minimum(lag, lengths // run_divisor), lengths)
    indices = np.arange(row_count)
    stops = np.repeat(starts + lengths, lengths)
    return indices + np.where(indices + lags < stops, lags, -lags)


def _find_sort_keys(rows: np.ndarray, is_boundary: np.ndarray) -> np.ndarray:
    """A mask of the columns that sort the rows, overall or within the ties of earlier keys."""
    steps = np.sign(np.diff(rows, axis=0))
    is_tied = ~is_boundary
    is_key = np.zeros(rows.shape[1], bool)
    while is_tied.sum() >= MIN_TIED_PAIRS:
        is_monotonic = (steps[is_tied] > 0).any(0) != (steps[is_tied] < 0).any(0)
        if not is_monotonic.any():
            break
        is_key |= is_monotonic
        is_tied &= ~steps[:, is_monotonic].any(1)
    return is_key


def _find_category_keys(rows: np.ndarray) -> np.ndarray:
    """A mask of one categorical column, or its indicators, whose values each form a single run."""
    change_counts = (rows[1:] != rows[:-1]).sum(0)
    value_counts = count_distinct_values(rows)
    is_category = (change_counts == value_counts - 1) & (value_counts > 2)
    is_category &= value_counts <= min(MAX_CATEGORY_LEVELS, len(rows) / 4)
    return (is_category & (is_category.sum() == 1)) | ((value_counts == 2) & (change_counts <= 2))


def _has_time_key(keys: np.ndarray, indices: np.ndarray) -> bool:
    """Whether a key advances evenly with the row index."""
    rates = np.abs(np.diff(keys, axis=0)) / np.diff(indices)[:, None]
    return bool((rates.std(0) <= 0.25 * rates.mean(0)).any())


def _count_turns(rows: np.ndarray) -> np.ndarray:
    steps = np.sign(np.diff(rows, axis=0))
    return (steps[1:] * steps[:-1] < 0).sum(0)


def _find_functions_of_keys(rows: np.ndarray, is_key: np.ndarray, has_time_key: bool) -> np.ndarray:
    """A mask of the columns that are strongly correlated with a key, or a smooth function of it.

    Sorting by the key orders them too.
    """
    if not is_key.any():
        return is_key
    centered = rows - rows.mean(0)
    unit_columns = centered / np.maximum(np.linalg.norm(centered, axis=0), 1e-300)
    is_correlated = np.abs(unit_columns.T @ unit_columns[:, is_key]).max(1) > MAX_KEY_CORRELATION
    if has_time_key:
        return is_correlated
    moved = rows[np.append(True, np.diff(rows[:, is_key], axis=0).any(1))]
    move_counts = np.count_nonzero(np.diff(moved, axis=0), 0)
    is_smooth = _count_turns(moved) < MAX_SMOOTH_TURN_FRACTION * move_counts
    return is_correlated | (is_smooth & (4 * len(moved) > len(rows)))
