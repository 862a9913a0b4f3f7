"""Proved limits on a count, and those of a table of labelings."""

from typing import NamedTuple

import numpy as np

from ...bounds._patterns import bound_shattered_size

MAX_SEARCH_ENTRIES = 2**28


class CountLimits(NamedTuple):
    """Limits on the number of labelings or on the VC dimension, in exact integers."""

    lower: int
    upper: int
    method: str


def bound_table_dimension(labelings: np.ndarray) -> CountLimits:
    """`labelings` has one distinct Boolean column for each member."""
    lower, upper = bound_shattered_size(labelings, max_entries=MAX_SEARCH_ENTRIES)
    if lower == upper:
        return CountLimits(lower, upper, "a search for shattered sets")
    return CountLimits(lower, upper, "a partial search for shattered sets; the number of labelings")


def find_distinct_rows(x: np.ndarray) -> np.ndarray:
    """Return the distinct rows in their first order. Copies of a row always share its label."""
    rows = np.ascontiguousarray(x + 0.0)  # so that -0.0 and 0.0 have the same bytes
    keys = rows.view(f"V{rows.itemsize * rows.shape[1]}")
    return rows[np.sort(np.unique(keys, return_index=True)[1])]
