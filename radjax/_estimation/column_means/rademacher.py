"""One deviation bound for all scaled columns, from their Rademacher complexity and variance."""

import math
from typing import NamedTuple

import numpy as np
lazy import psutil
lazy from scipy import special

from ..._classes.finite import Finite
from ..._core.arrays import split_row_chunks
from ..._core.tables import Table, count_row_entries
from ..._ops.random import Key, get_key_words
from ...bounds._inequalities import add_self_bounding_term, bound_mean_absolute_sum
from ...bounds._variance import MAX_VARIANCE, bound_largest_variance, compute_bousquet_term
from ..estimators import rademacher
from .scaled_table import ColumnMoments, ScaledTable
from .union import ROUNDING_MARGIN, ColumnLimits

DELTA_FRACTION = 1 / 4  # of the caller's delta
# Of that: for each side of Bousquet's inequality, and for each of the three other events.
SIDE_FRACTION, AUXILIARY_FRACTION = 2 / 5, 1 / 15
MAX_WIDTH_RATIO = 0.9
PILOT_COLUMN_COUNT, PILOT_DRAW_COUNT = 64, 128
PILOT_CHUNK_ENTRIES = 2**20
RTOL = 0.02
FLOAT32_RTOL = 2.0**-22  # the effect on R of rounding the entries, relative to the largest
BYTES_PER_ENTRY = 16  # the float32 copy, the estimator's own, and a sparse table's indices


class DeviationBound(NamedTuple):
    """A bound on max_j |sample mean - mu_j| with probability 1 - delta, for columns in [0, 1].

    Let R = E_s max_j (2/n) sum_i s_i (z_ij - mu_j), which is the complexity of the columns centered
    at their true means. Centering changes no gap or variance, so `compute_bousquet_term` bounds
    each side with E R. Three more events bound its arguments:

    1. `bound_largest_variance` holds.
    2. Subtracting a number from each row does not change R, and the centered entries of a row lie
       in an interval of length c = 1 + max mu - min mu. So nR / c is self-bounding, and
       `add_self_bounding_term` bounds E R with u = c ln(1/delta') / n.
    3. The estimate bounds C, the complexity of the columns minus any offsets o_j. For each draw,
       the two maxima differ by at most max_j (o_j - mu_j) sum_i s_i, and that sum is symmetric. So
       R <= C + (max_j - min_j)(mu_j - o_j) E|sum_i s_i| / n, even if o depends on the rows.

    The unknown mu enters through the limits of the union bound, whose failure is already counted.
    """

    row_count: int
    delta: float
    variance: float = MAX_VARIANCE
    row_range: float = 1.0  # c

    def compute_deviation(self, complexity: float) -> float:
        """Return the bound, which increases with `complexity`, an upper bound on R."""
        auxiliary_u = (
            self.row_range * _compute_nats(self.delta, AUXILIARY_FRACTION) / self.row_count
        )
        expected_complexity = add_self_bounding_term(complexity, complexity, auxiliary_u)
        u = _compute_nats(self.delta, SIDE_FRACTION) / self.row_count
        return expected_complexity + compute_bousquet_term(expected_complexity, self.variance, u)


def _compute_nats(delta: float, fraction: float) -> float:
    return -math.log(delta) - math.log(fraction)


def allocate_delta(row_count: int, column_count: int, delta: float) -> float:
    """Return the part of `delta` for the Rademacher bound. No entry of the table affects it.

    It is zero unless, for identical columns of the largest variance, that bound would be 10%
    narrower than Bonferroni's intervals in the normal approximation.
    """
    allocated = DELTA_FRACTION * delta
    if not AUXILIARY_FRACTION * allocated:
        return 0.0
    quantile = -special.ndtri_exp(math.log(delta) - math.log(2 * column_count))
    union_deviation = quantile * math.sqrt(MAX_VARIANCE / row_count)
    min_deviation = DeviationBound(row_count, allocated).compute_deviation(0)
    return allocated if min_deviation <= MAX_WIDTH_RATIO * union_deviation else 0.0


def tighten_limits(
    table: ScaledTable, moments: ColumnMoments, limits: ColumnLimits, delta: float, key: Key
) -> tuple[ColumnLimits, str]:
    """Intersect the union bound's `limits` with the Rademacher bound, and describe the outcome.

    Returning `limits` unchanged is always valid, so skipping the draws needs no part of `delta`.
    """
    row_count, column_count = table.values.shape
    lower, upper, mean = limits.lower, limits.upper, moments.mean
    sample_variance = moments.variance.max() + ROUNDING_MARGIN
    nats = _compute_nats(delta, AUXILIARY_FRACTION)
    most_variable_means = np.clip(0.5, lower, upper)  # a variance is at most mu (1 - mu)
    variance = min(
        bound_largest_variance(sample_variance, row_count, nats),
        (most_variable_means * (1 - most_variable_means)).max(),
    )
    bound = DeviationBound(row_count, delta, variance, 1 + upper.max() - lower.min())
    union_deviation = np.maximum(upper - mean, mean - lower).max()
    if bound.compute_deviation(0) >= union_deviation:
        return limits, "skipped, since it would be wider even at a complexity of zero"

    if column_count > PILOT_COLUMN_COUNT:
        indices = np.linspace(0, column_count - 1, PILOT_COLUMN_COUNT).astype(int)
        pilot_table, _ = table.select_columns(indices).subtract_offsets(mean[indices])
        if bound.compute_deviation(_estimate_min_complexity(pilot_table, key)) >= union_deviation:
            return limits, f"skipped, since {len(indices)} of the columns already make it wider"
    byte_count = BYTES_PER_ENTRY * row_count * count_row_entries(table.values)
    if byte_count > psutil.virtual_memory().total:
        return limits, f"skipped, since it would need {byte_count / 1e9:,.1f} GB of memory"

    # `upper` is one side of the estimate's interval, and fails with half of its delta.
    options = {"delta": 2 * AUXILIARY_FRACTION * delta, "convention": "mohri", "groups": "rows"}
    shifted, offsets = table.subtract_offsets(mean)
    estimate = rademacher(Finite(), shifted, key=key, rtol=RTOL, **options)
    offset_range = (upper - offsets).max() - (lower - offsets).min()
    complexity = 2 * estimate.upper + offset_range * bound_mean_absolute_sum(row_count) / row_count
    deviation = bound.compute_deviation(complexity + FLOAT32_RTOL * (1 + abs(offsets).max()))
    lower, upper = np.maximum(lower, mean - deviation), np.minimum(upper, mean + deviation)
    is_tighter = (lower > limits.lower) | (upper < limits.upper)
    return (
        ColumnLimits(lower, upper, np.where(is_tighter, "rademacher", limits.method)),
        f"a half-width of {deviation:.3g} times a column's range, from {estimate.draws:,} draws",
    )


def _estimate_min_complexity(table: Table, key: Key) -> float:
    """Return the mean of a few suprema minus three standard errors, in the 2/n scale.

    It only decides whether to skip the draws, and uses NumPy so that skipping compiles nothing.
    """
    generator = np.random.default_rng(np.asarray(get_key_words(key)))
    sums = np.zeros((PILOT_DRAW_COUNT, table.shape[1]))
    for chunk in split_row_chunks(table, PILOT_CHUNK_ENTRIES, row_size=PILOT_DRAW_COUNT):
        bits = generator.integers(2, size=(PILOT_DRAW_COUNT, len(chunk)), dtype=bool)
        sums += (2 * bits.astype(np.float32) - 1) @ chunk
    suprema = (sums.max(1) - sums.min(1)) / len(table)  # the mean over each draw and its negative
    return max(suprema.mean() - 3 * suprema.std(ddof=1) / math.sqrt(len(suprema)), 0)
