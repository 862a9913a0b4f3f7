"""Limits for each scaled column by itself, and a union bound over the columns and both sides."""

import math
from typing import NamedTuple

import numpy as np
lazy from scipy import special

from ...bounds._tails import compute_kl_upper_limit
from .scaled_table import ColumnMoments, ScaledTable

SELECTION_FRACTION = 1 / 32  # of a limit's delta; see `compute_union_limits`
MIN_BET, MAX_BET = 2.0**-16, 1 - 2.0**-16
KL_BISECTION_STEPS = 24
QUANTILE_RTOL = 2.0**-20  # of a tail probability
ROUNDING_MARGIN = 2.0**-34  # above the float64 error of a scaled mean, variance or limit


class ColumnLimits(NamedTuple):
    """Simultaneous limits for the scaled means, and the method that gave each column's."""

    lower: np.ndarray
    upper: np.ndarray
    method: np.ndarray


def compute_union_limits(
    table: ScaledTable, moments: ColumnMoments, is_boolean: np.ndarray, delta: float
) -> ColumnLimits:
    """Return 2k limits for k columns. Each fails with probability at most d = delta / (2k).

    A column that `is_boolean` gets the binomial limit at d. Any other column may hold only 0 and 1
    by chance, so choosing its method from the sample needs a proof. Let e = d/32, and let N be the
    number of its entries that are neither 0 nor 1. With M = exp(1) ln(1/e), its limit is

        binomial at d - 2e if N = 0,    betting at e if 0 < N <= M,    betting at d - 2e if N > M.

    If P(N = 0) <= e, then except with probability e the limit is at least as wide as betting at
    d - 2e. Otherwise E N < ln(1/e), so P(N > M) <= e by Chernoff's bound. The second case fails
    with probability at most e. For the first, replace each entry z by a Bernoulli(z) variable. That
    keeps the mean, changes nothing if N = 0, and gives a binomial sum, whose limit fails with
    probability at most d - 2e. Either way the total is at most d.
    """
    row_count, column_count = table.values.shape
    nats = math.log(2 * column_count) - math.log(delta)
    selection_nats = nats - math.log(SELECTION_FRACTION)
    remaining_nats = nats - math.log1p(-2 * SELECTION_FRACTION)
    is_binary = moments.fractional_count == 0
    # Row 0 is for the columns 1 - z, whose upper limits give the lower ones.
    means = np.stack([1 - moments.mean, moments.mean])
    limits = np.ones_like(means)
    if not is_binary.all():
        has_few = moments.fractional_count <= math.e * selection_nats
        budget = np.where(has_few, selection_nats, remaining_nats) / row_count
        limits = _compute_betting_limits(table, means, moments.variance, budget)
    for selected, column_nats in ((is_boolean, nats), (is_binary & ~is_boolean, remaining_nats)):
        counts = np.rint(row_count * means[:, selected])
        limits[:, selected] = compute_binomial_limits(counts, row_count, column_nats)
    limits = np.minimum(np.maximum(limits, means) + ROUNDING_MARGIN, 1)
    return ColumnLimits(1 - limits[0], limits[1], np.where(is_binary, "binomial", "betting"))


def compute_binomial_limits(counts: np.ndarray, n: int, log_inverse_delta: float) -> np.ndarray:
    """Return the Clopper-Pearson upper limit for each count, as `bounds.holdout` does for one.

    Each quantile is verified with the distribution function, and else replaced by the kl limit.
    """
    distinct_counts, indices = np.unique(counts, return_inverse=True)
    level = math.exp(-log_inverse_delta)
    shapes = distinct_counts + 1, n - distinct_counts
    limits = special.betainccinv(*shapes, level * (1 - QUANTILE_RTOL))
    is_invalid = ~(special.betaincc(*shapes, limits) < level)
    limits[distinct_counts == n], is_invalid[distinct_counts == n] = 1, False
    if is_invalid.any():
        limits[is_invalid] = compute_kl_upper_limit(
            distinct_counts[is_invalid] / n, log_inverse_delta / n
        )
    return limits[indices]


def _compute_betting_limits(
    table: ScaledTable, means: np.ndarray, variance: np.ndarray, budget: np.ndarray
) -> np.ndarray:
    """Bound the least U(t) of `compute_betting_upper_limit` from above, in one pass over `table`.

    The bet t is the best one for normally distributed values. It can be far too large for skewed
    values, where `_bound_betting_limits` is tight.
    """
    rates = np.sqrt(2 * budget)
    bets = np.clip(rates / (np.sqrt(variance + ROUNDING_MARGIN) + rates * means), MIN_BET, MAX_BET)
    log_sums = table.compute_sums(
        lambda z, columns: (
            np.log(1 - bets[0, columns] * (1 - z)),
            np.log(1 - bets[1, columns] * z),
        )
    )
    limits = -np.expm1(log_sums / len(table.values) - budget) / bets
    return np.minimum(limits, _bound_betting_limits(means, variance, budget))


def _bound_betting_limits(
    means: np.ndarray, variance: np.ndarray, budget: np.ndarray
) -> np.ndarray:
    """Bound the least U(t) from the sample's mean m and an upper bound v on its variance.

    The distribution on a = m - v / (1 - m) and 1, with p = v / (v + (1 - m)^2) on 1, has the mean m
    and the variance v. The parabola that is tangent to ln(1 - tz) at a and meets it at 1 is concave
    and lies below it on [0, 1], since the third derivative is negative. So that distribution has
    the least mean of ln(1 - tz), and the largest U(t). Its least U(t) is at most a + (1 - a) times
    the kl limit of p, since the ratios (1 - z) / (1 - mean) are those of a Bernoulli(p) variable.
    """
    gaps = np.maximum(1 - means, ROUNDING_MARGIN)
    variance = np.minimum(variance + ROUNDING_MARGIN, means * gaps)
    low_point = means - variance / gaps
    kl_limits = compute_kl_upper_limit(variance / (variance + gaps**2), budget, KL_BISECTION_STEPS)
    return low_point + (1 - low_point) * kl_limits
