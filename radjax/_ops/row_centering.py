"""Splitting a table into its mean column and the deviations from it."""

from typing import Any

import numpy as np

from .._core.array_api import get_namespace
from .._core.arrays import Rows, split_row_chunks, subsample_rows
from .._core.types import AnyArray

MAX_SAMPLED_ENTRIES = 2**20


def center_rows(rows: Rows) -> Any:
    """Subtract from each row its mean; in float64 for a NumPy array."""
    differences = _subtract_first_column(rows)
    return differences - differences.mean(1, keepdims=True)


def compute_row_means(table: Rows) -> np.ndarray:
    """Compute the means that `center_rows` subtracts, in float64."""
    chunks = split_row_chunks(table, MAX_SAMPLED_ENTRIES)
    means = np.concatenate([np.asarray(_subtract_first_column(chunk).mean(1)) for chunk in chunks])
    return np.asarray(table[:, 0], np.float64) + means


def has_dominant_mean_column(table: Rows) -> bool:
    """Whether the mean column adds noise to a signed supremum that is comparable to its mean.

    The standard deviation of that noise is the mean column's norm. By Khintchine's inequality, the
    mean supremum is at least 0.35 times the largest norm of a column's deviation. A large table is
    subsampled.
    """
    max_row_count = max(MAX_SAMPLED_ENTRIES // table.shape[1], 8)
    rows = np.asarray(subsample_rows(table, max_row_count), np.float64)
    means = rows.mean(1)
    deviations = rows - means[:, None]
    return bool(means @ means > np.einsum("ij,ij->j", deviations, deviations).max())


def _subtract_first_column(rows: Rows) -> AnyArray:
    """Remove a common offset with no rounding error: the difference of close values is exact."""
    dtype = np.float64 if get_namespace(rows) is np else np.promote_types(rows.dtype, np.float32)
    rows = rows.astype(dtype)
    return rows - rows[:, :1]
