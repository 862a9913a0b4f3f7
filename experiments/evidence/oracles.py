"""Exact expected suprema, in float64 and without radjax. A "mean" is not yet divided by n."""

import itertools
import math

import numpy as np
from scipy import stats

HALF_NORMAL_MEAN = math.sqrt(2 / math.pi)  # E|g|


def enumerate_signs(row_count: int) -> np.ndarray:
    return np.array(list(itertools.product((-1.0, 1.0), repeat=row_count)))


def enumerate_splits(row_count: int) -> np.ndarray:
    """The sign vectors that split the rows into equal halves."""
    signs = enumerate_signs(row_count)
    return signs[signs.sum(1) == 0]


def compute_table_mean(multipliers: np.ndarray, table: np.ndarray, absolute: bool = True) -> float:
    """The mean supremum of the finite class whose functions are the columns of `table`."""
    sums = multipliers @ table
    return float((np.abs(sums) if absolute else sums).max(1).mean())


def compute_kernel_ball_mean(grams: np.ndarray) -> float:
    """The mean supremum of the union of the unit balls of (kernels, n, n) Gram matrices."""
    signs = enumerate_signs(grams.shape[-1])
    return float(np.sqrt(np.vecdot(signs @ grams, signs).max(0).clip(0)).mean())


def compute_rbf_grams(x: np.ndarray, gammas: np.ndarray) -> np.ndarray:
    return np.exp(-gammas[:, None, None] * np.square(x[:, None] - x).sum(-1))


def enumerate_stumps(x: np.ndarray) -> np.ndarray:
    """All stumps' values, up to sign. The threshold at a column's maximum gives the constant."""
    return np.hstack([np.where(column[:, None] > column, 1.0, -1.0) for column in x.T])


def compute_two_value_mean(values: tuple[float, float], counts: tuple[int, int]) -> float:
    """E|sum of s_i x_i| over uniform signs, where x contains `values[j]` `counts[j]` times."""
    sums, probabilities = [], []
    for value, count in zip(values, counts, strict=True):
        positive_counts = np.arange(count + 1)
        sums.append(value * (2 * positive_counts - count))
        probabilities.append(stats.binom.pmf(positive_counts, count, 0.5))
    return float(probabilities[0] @ np.abs(np.add.outer(*sums)) @ probabilities[1])


def compute_bin_mean(kind: str, row_count: int, probability: float) -> float:
    """E|sum of the multipliers of the rows in a bin|, if each row is in it with `probability`."""
    if kind == "discrepancy":
        counts = np.arange(row_count // 2 + 1)
        probabilities = stats.binom.pmf(counts, row_count // 2, probability)
        return float(probabilities @ np.abs(counts[:, None] - counts) @ probabilities)
    counts = np.arange(row_count + 1)
    if kind == "gaussian":
        means = HALF_NORMAL_MEAN * np.sqrt(counts)
    else:
        means = [compute_two_value_mean((1, 0), (count, 0)) for count in counts]
    return float(stats.binom.pmf(counts, row_count, probability) @ means)


def compute_histogram_complexity(kind: str, row_count: int, bin_count: int) -> float:
    """The expected complexity, scaled by 2/n, of all functions from equiprobable bins to [-1, 1].

    A supremum is the sum over the bins of |sum of the bin's multipliers|.
    """
    return 2 * bin_count * compute_bin_mean(kind, row_count, 1 / bin_count) / row_count
