"""The exact maximum over Boolean functions of two stumps, in NumPy.

For each value of the first stump, the gate is an affine function of the second. So once the first
is fixed, the best second stump follows from the extreme prefix sums of reweighted multipliers. When
the first stump's cut passes a row, only that row's weight changes. A segment tree over the second
feature then gives the extrema for all cuts of the first in O(n log n) operations. Its indices do
not depend on the multipliers, so all draws share them.
"""

import numpy as np

from .._core.array_api import pad_last_axis
from .._ops.prefix_scan import PrefixExtrema
from .._ops.sorted_features import SortedFeatures


def count_leaves(row_count: int) -> int:
    return 1 << (row_count - 1).bit_length()


def maximize_stump_pairs(
    features: SortedFeatures, table: np.ndarray, multipliers: np.ndarray, absolute: bool
) -> np.ndarray:
    """Compute the supremum of g(a, b) for each column of the (n, draws) float `multipliers`.

    `table` has g at (a, b) = (-1, -1), (1, -1), (-1, 1) and (1, 1). A gate that depends on both
    inputs is an XOR, or is constant but for one input pair. Stumps can be negated, so either way
    swapping a and b gives the same class, and each pair of features is needed in one order only.
    """
    row_count, draw_count = multipliers.shape
    order, is_cut = (np.asarray(array)[:, :row_count] for array in features)
    low, high = table.astype(multipliers.dtype).reshape(2, 2)
    # The axes are (row is below the cut of a, sign of a, draws), and g = intercept + slope * b.
    intercepts, slopes = (
        np.stack([values, values[::-1]])[..., None]
        for values in ((high + low) / 2, (high - low) / 2)
    )
    suprema = np.full(draw_count, -np.inf, multipliers.dtype)
    for first in range(len(order)):
        is_first_cut = np.r_[True, is_cut[first]]
        sums = np.pad(multipliers[order[first]].cumsum(0, float), ((1, 0), (0, 0)))[:, None]
        offsets = intercepts[0] * (sums[-1] - sums) + intercepts[1] * sums
        offsets = (np.abs(offsets) if absolute else offsets).astype(multipliers.dtype)
        positions = np.argsort(order[first])
        for rows, is_second_cut in zip(order[first:], is_cut[first:], strict=True):
            weights = multipliers[rows, None, None] * slopes
            total, maximum, minimum = _sweep_extrema(weights, positions[rows], is_second_cut)
            stump_suprema = np.maximum(
                2 * np.maximum(maximum, 0) - total, total - 2 * np.minimum(minimum, 0)
            )
            suprema = np.maximum(suprema, (offsets + stump_suprema)[is_first_cut].max((0, 1)))
    return suprema


def _sweep_extrema(weights: np.ndarray, times: np.ndarray, is_cut: np.ndarray) -> PrefixExtrema:
    """Compute the extreme prefix sums at the cuts after each of 0, ..., n updates.

    Row i has `weights[i, 0]` until update `times[i]`, and then `weights[i, 1]`. A node with w rows
    stores its w + 1 successive states, consecutively on the first axis of each field.
    """
    row_count, leaf_count = len(times), count_leaves(len(times))
    times = np.r_[times, row_count:leaf_count]
    weights = np.pad(weights, ((0, leaf_count - row_count), (0, 0), (0, 0), (0, 0)))
    total = weights.reshape(2 * leaf_count, *weights.shape[2:])
    is_excluded = ~pad_last_axis(is_cut, leaf_count).repeat(2)
    maximum, minimum = total.copy(), total.copy()
    maximum[is_excluded], minimum[is_excluded] = -np.inf, np.inf
    for level in range(leaf_count.bit_length() - 1):
        width = 1 << level
        is_left = np.argsort(times.reshape(-1, 2 * width)) < width
        left_counts = np.cumulative_sum(is_left, axis=1, include_initial=True)
        starts = np.arange(len(is_left))[:, None] * 2 * (width + 1)
        left = (starts + left_counts).ravel()
        right = (starts + width + 1 + np.arange(2 * width + 1) - left_counts).ravel()
        left_total = total.take(left, 0)
        maximum = np.maximum(maximum.take(left, 0), left_total + maximum.take(right, 0))
        minimum = np.minimum(minimum.take(left, 0), left_total + minimum.take(right, 0))
        total = left_total + total.take(right, 0)
    return PrefixExtrema(*(field[: row_count + 1] for field in (total, maximum, minimum)))
