"""An upper confidence limit for a `TailMean` of the suprema, from their draws."""

import functools
import math

import numpy as np

from ..bounds._confidence import Truncation, compute_lower_limit_and_slope
from ..bounds._tail_means import TailMean
from .sampling import DrawnSuprema

MIN_PILOT_DRAW_COUNT = 32
PILOT_FRACTION = 1 / 16  # of the draw count that the first draws predict


def compute_tail_limit(
    drawn: DrawnSuprema, tail_mean: TailMean, max_mean: float, scale: float, delta: float
) -> tuple[float, float]:
    """Return the limit and its slope in ln(1/delta). `max_mean` is a proved bound on E S.

    The first draws choose a convex majorant G, and the later ones bound E G(S) by betting, which
    needs values with an upper bound:

    * If c^2 >= E S^2 is known, G(S) - (S^2 - c^2) / 2c has at least the mean of G(S). On a line of
      G with the slope a and the intercept b, it is at most b + c (a^2 + 1) / 2.
    * Otherwise S is clipped, using its sub-Gaussian `scale`. That lowers E G(S) by at most the
      largest slope of G times what it removes from E S.
    """
    values = np.asarray(drawn.result.upper, np.float64)
    if drawn.stopping_rule is None:
        return float(_evaluate_lines(*tail_mean.compute_majorant(values), values).mean()), 0.0
    predicted_count = drawn.predict_draw_counts(
        lambda rule, draws: rule.predict_draw_count(draws[:MIN_PILOT_DRAW_COUNT])
    )
    pilot_count = max(MIN_PILOT_DRAW_COUNT, int(PILOT_FRACTION * predicted_count))
    pilot, values = values[:pilot_count], values[pilot_count:]
    if not (len(values) and math.isfinite(max_mean + scale)):
        return math.inf, 0.0
    slopes, intercepts = tail_mean.compute_majorant(pilot)
    majorants = _evaluate_lines(slopes, intercepts, values)
    if drawn.control_variate and (root := sum(drawn.control_variate.root_mean_squares)):
        majorants -= (values - root) * ((values + root) / (2 * root))
        truncation = Truncation(-(intercepts + root * (np.square(slopes) + 1) / 2).max())
    else:
        floor, bias = Truncation.from_sub_gaussian(-max_mean, scale, drawn.stopping_rule)
        truncation = Truncation(-(intercepts - slopes * floor).max(), slopes[-1] * bias)
    limit, slope = compute_lower_limit_and_slope(
        -majorants, math.inf, truncation, predicted_count - pilot_count, delta
    )
    return -limit, slope


def _evaluate_lines(slopes: np.ndarray, intercepts: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the maximum over the lines at each of `values`."""
    return functools.reduce(
        np.maximum, (a * values + b for a, b in zip(slopes, intercepts, strict=True))
    )
