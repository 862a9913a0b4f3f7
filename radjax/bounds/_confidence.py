"""One-sided confidence limits for the mean of independent draws, valid under any stopping rule.

Draw i gets a weight t_i > 0 that depends on the earlier draws only, in one of two factors. If the
true mean is at most mu, each factor has a conditional mean of at most 1:

    sub-Gaussian    exp(t (X - mu) - t^2 s^2 / 2)      X has the sub-Gaussian scale s
    betting         exp(t (c - mu)) (1 + t (X - c))    X >= floor, t (c - floor) < 1, c predictable

The second holds because 1 + u <= exp(u). Their product is a supermartingale, so by Ville's
inequality it stays below 1/delta at all times with probability 1 - delta, and solving for mu gives
the limit. Each draw takes the factor that the earlier draws predict to be better, so the choice
needs no union bound. With the first alone and a fixed count m, the limit is the mean minus
s sqrt(2 ln(1/delta) / m). The second adapts to the observed variance, like the empirical Bernstein
bound, with smaller constants.
"""

import math
from typing import NamedTuple

import numpy as np

MAX_BET_FRACTION = 0.9  # of the weight that could make a betting factor zero
# The draws of a block share one weight. Blocks are single draws at first, and then 1/32 of the
# draws so far, up to more than any estimate takes.
BLOCK_STARTS = np.unique(np.append(0, (1 + 1 / 32) ** np.arange(640)).astype(np.int64))


class StoppingRule(NamedTuple):
    """When sampling stops. The limits use it only to tune the weights, and hold in any case."""

    min_draw_count: int
    max_draw_count: int
    rtol: float = 1.0

    @property
    def is_fixed(self) -> bool:
        return self.min_draw_count == self.max_draw_count

    def predict_draw_count(self, values: np.ndarray) -> np.ndarray:
        """The count at which the standard error would be `rtol` of the mean."""
        variance = values.var(ddof=1) if len(values) > 1 else np.float64(0)
        return self._solve_draw_count(values.mean(), variance)

    def predict_block_draw_counts(self, values: np.ndarray) -> np.ndarray:
        """`predict_draw_count` for each block, from the draws before it."""
        starts = _get_block_starts(len(values))
        means, square_sums = _compute_prefix_moments(values, starts)
        return self._solve_draw_count(means, square_sums / np.maximum(starts - 1, 1))

    def _solve_draw_count(self, mean: np.ndarray, variance: np.ndarray | np.floating) -> np.ndarray:
        with np.errstate(divide="ignore", invalid="ignore"):
            draw_count = np.nan_to_num(variance / np.square(self.rtol * mean), nan=0)
        return np.clip(draw_count, self.min_draw_count, self.max_draw_count)


class Truncation(NamedTuple):
    """A level to which draws are clipped from below, and how much that can raise their mean."""

    floor: float = -math.inf
    bias: float = 0.0

    @classmethod
    def from_sub_gaussian(cls, min_mean: float, scale: float, rule: StoppingRule) -> Truncation:
        """For an unbounded sub-Gaussian draw whose mean is at least `min_mean`.

        Clipping at c scales below that adds at most the integral of exp(-u^2 / (2 scale^2)) from
        c scale on, which is at most scale exp(-c^2 / 2) / c.
        """
        z_score = math.sqrt(2 * math.log(rule.max_draw_count + 1))
        return cls(min_mean - z_score * scale, scale * math.exp(-(z_score**2) / 2) / z_score)


def compute_lower_confidence_limit(
    values: np.ndarray, scale: float, truncation: Truncation, draw_counts: np.ndarray, delta: float
) -> float:
    """A number that the true mean exceeds with probability at least 1 - delta."""
    return compute_lower_limit_and_slope(values, scale, truncation, draw_counts, delta)[0]


def compute_lower_limit_and_slope(
    values: np.ndarray, scale: float, truncation: Truncation, draw_counts: np.ndarray, delta: float
) -> tuple[float, float]:
    """The lower limit at `delta`, and a slope s such that limit - s t is one at delta exp(-t).

    Ville's inequality holds for the same supermartingale at every threshold, which gives the slope.
    `values` may understate the draws, as a search does, since both factors increase with X.
    `draw_counts` has the count for which each block's weight is tuned, and must depend on the
    earlier draws only.
    """
    if scale == 0:
        return float(values.mean()), 0.0
    log_inverse_delta = -math.log(delta)
    starts = _get_block_starts(len(values))
    sizes = np.diff(starts, append=len(values))
    draw_counts = np.maximum(draw_counts, starts + 1)

    # For each block: the weight, and the logarithm of the product of its factors at mu = 0.
    rates = np.sqrt(2 * log_inverse_delta / draw_counts)
    weights = rates / scale
    log_factors = weights * np.add.reduceat(values, starts)
    if math.isfinite(scale):
        log_factors -= sizes * np.square(rates) / 2

    if math.isfinite(truncation.floor):
        clipped = np.maximum(values, truncation.floor)
        centers, square_sums = _compute_prefix_moments(clipped, starts)
        gaps = np.maximum(centers - truncation.floor, scale / 100 if math.isfinite(scale) else 0)
        can_bet = (starts >= np.clip(draw_counts / 16, 1, 16)) & (gaps > 0)
        gaps = np.where(can_bet, gaps, 1)
        # A prior of one wide draw keeps a few equal draws from suggesting zero variance.
        deviations = np.sqrt((square_sums + np.square(gaps) / 4) / np.maximum(starts, 1))
        bets = np.minimum(rates / deviations, MAX_BET_FRACTION / gaps)
        variances = square_sums / np.maximum(starts - 1, 1)
        margins = log_inverse_delta / (draw_counts * bets) + bets * variances / 2 + truncation.bias
        is_betting = can_bet & (margins < rates * scale)
        bets = np.where(is_betting, bets, 0)
        log_gains = np.log1p(bets.repeat(sizes) * (clipped - centers.repeat(sizes)))
        log_bets = sizes * bets * (centers - truncation.bias) + np.add.reduceat(log_gains, starts)
        weights = np.where(is_betting, bets, weights)
        log_factors = np.where(is_betting, log_bets, log_factors)
    if not weights.any():
        return -math.inf, 0.0
    total_weight = sizes @ weights
    return float((log_factors.sum() - log_inverse_delta) / total_weight), float(1 / total_weight)


def _get_block_starts(draw_count: int) -> np.ndarray:
    """The first draw of each block. More draws add blocks, and move none."""
    return BLOCK_STARTS[: np.searchsorted(BLOCK_STARTS, draw_count)]


def _compute_prefix_moments(
    values: np.ndarray, starts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each block, the mean of the draws before it and their sum of squared deviations."""
    shifted = values - values[0]
    sums = np.add.reduceat(shifted, starts)[:-1].cumsum()
    square_sums = np.add.reduceat(np.square(shifted), starts)[:-1].cumsum()
    means = values[0] + sums / starts[1:]
    deviations = np.maximum(square_sums - np.square(sums) / starts[1:], 0)
    return np.concatenate([[0.0], means]), np.concatenate([[0.0], deviations])
