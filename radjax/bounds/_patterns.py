"""The VC entropy and VC dimension of a table of binary predictions."""

import math

import numpy as np
from numpy.typing import ArrayLike

from .._core.arrays import convert_to_table
from ._arguments import require_concrete

MAX_VISITED_ENTRIES = 2**28  # in the search for shattered sets
OVERHEAD_ENTRIES = 2**13  # the fixed cost of extending one set


def find_distinct_labelings(labels: ArrayLike) -> np.ndarray:
    """Return the distinct columns as a Boolean array of shape (n, labeling_count)."""
    table = np.asarray(convert_to_table("labels", require_concrete("labels", labels)))
    values = np.unique(table)
    if len(values) > 2:
        raise ValueError(
            f"labels must take at most two values, such as -1 and +1, but take {len(values):,}"
        )
    return _remove_repeated_rows((table == values[0]).T).T


def _remove_repeated_rows(table: np.ndarray) -> np.ndarray:
    """Compare each Boolean row as one string of packed bits."""
    packed = np.ascontiguousarray(np.packbits(table, axis=1))
    return table[np.unique(packed.view(f"V{packed.shape[1]}"), return_index=True)[1]]


def empirical_vc_entropy(labels: ArrayLike) -> float:
    """Compute the VC entropy of a finite class on a sample.

    Args:
        labels: An `(n, k)` table of two-valued predictions, with one column per classifier.

    Returns:
        The base-2 logarithm of the number of distinct columns.

    Examples:
        >>> from radjax import bounds
        >>> bounds.empirical_vc_entropy([[1, 1, -1, -1], [1, -1, 1, -1]])
        2.0
    """
    return math.log2(find_distinct_labelings(labels).shape[1])


def empirical_vc_dimension(labels: ArrayLike) -> int:
    """Compute the VC dimension of a finite class on a sample.

    The search extends shattered sets row by row, since every subset of one is shattered too. It
    takes exponential time. `empirical_vc_entropy` is fast, and gives a bound at least as tight.

    Args:
        labels: An `(n, k)` table of two-valued predictions, with one column per classifier.

    Returns:
        The size of the largest set of rows on which the columns take every labeling.

    Raises:
        ValueError: If the search needs more than `2^28` steps.

    Examples:
        >>> from radjax import bounds
        >>> bounds.empirical_vc_dimension([[1, 1, -1, -1], [1, -1, 1, -1], [1, 1, 1, -1]])
        2
    """
    lower, upper = bound_shattered_size(find_distinct_labelings(labels))
    if lower < upper:
        raise ValueError(
            "labels is too large to search for shattered sets (the dimension is at least "
            f"{lower}); use empirical_vc_entropy, which gives a bound at least as tight, or "
            "rj.compute_vc_dimension, which gives a lower and an upper limit"
        )
    return lower


def bound_shattered_size(
    labelings: np.ndarray, upper: float = math.inf, max_entries: int = MAX_VISITED_ENTRIES
) -> tuple[int, int]:
    """Return limits on the VC dimension of distinct Boolean columns, which is at most `upper`.

    They are equal unless the search for shattered sets stops after `max_entries` steps.
    """
    labelings = _remove_repeated_rows(labelings)
    labeling_count = labelings.shape[1]
    upper = int(min(upper, labeling_count.bit_length() - 1))
    visited_entries = 0

    def extend_set(codes: np.ndarray, size: int, rows: np.ndarray, max_size: int) -> int:
        """Try each of `rows` on a shattered set, on which `codes` holds each column's labeling."""
        nonlocal visited_entries
        if size + len(rows) <= max_size or max_size >= upper:
            return max_size
        visited_entries += OVERHEAD_ENTRIES + len(rows) * labeling_count
        if visited_entries > max_entries and size:
            return max_size
        new_codes = 2 * codes + labelings[rows]
        has_code = np.zeros((len(rows), 2 ** (size + 1)), bool)
        has_code[np.arange(len(rows))[:, None], new_codes] = True
        shattered = np.flatnonzero(has_code.all(1))
        for index, row in enumerate(shattered):
            later_rows = rows[shattered[index + 1 :]]
            max_size = extend_set(new_codes[row], size + 1, later_rows, max(max_size, size + 1))
        return max_size

    lower = extend_set(np.zeros(labeling_count, np.int32), 0, np.arange(len(labelings)), 0)
    return lower, upper if visited_entries > max_entries else lower
