"""An upper bound for decision trees, by a recursion on the moment generating function.

Let the multipliers s_i be independent signs or standard Gaussians, fix a rate r > 0, and write
phi = E exp(r s) and t = E sinh(r |s|) / phi, so that E exp(-r |s|) / phi = 1 - t. For a set S of
rows, Z_k(S) is the largest sum of s_i f(x_i) over S among the trees f of depth k. The recursion
finds a function N_k such that, for every set S,

    E exp(r Z_k(S)) <= N_k(|S|) phi^|S|.

Jensen's inequality then gives E Z_k <= (ln N_k(n) + n ln phi) / r. With the number of trees for
N_k that is Massart's lemma. Here N_k is smaller for two reasons: a node has only as many cuts as it
has rows, and adjacent cuts give strongly correlated sums.

Throughout, feature f has c_f inner cuts on the whole sample, and so at most c_f on any S. The
negative of a tree is a tree, so an absolute value does not change Z_k.
"""

import math
from typing import NamedTuple

import numpy as np

RATE_FACTORS = np.geomspace(0.5, 1.6, 11)  # of the rate that is optimal in Massart's lemma
MIN_SLOPE = 1e-30  # avoids a division by zero; every feature then takes its cut count
RECURSION_ROUNDING = 2.0**-20  # covers the cancellation in `lgamma`, and a cast to float32


class WalkConstants(NamedTuple):
    """The constants of one distribution of multipliers, with one entry for each rate r.

    Let S_j be the sum of the first j of m multipliers, R = max_j (2 S_j - S_m) for 0 <= j <= m, and
    H(m) = E exp(r R) / phi^m.
    """

    tilt: np.ndarray  # at least t
    intercept: np.ndarray  # H(m) <= intercept + slope * m
    slope: np.ndarray

    @classmethod
    def for_signs(cls, tilt: np.ndarray) -> WalkConstants:
        """For signs, `tilt` is t = tanh r, and H(m) <= (1 + t^2 m) / p with p = (1 + t) / 2.

        By reflection, P(max_j S_j = k, R = v) = P(S_m = v) - P(S_m = v + 2) for k = 0, ..., v. With
        v = 2 K - m, the sum over k is P(S_m = v) (2 K - m + 1)^2 / (K + 1). The weight
        exp(r v) / phi^m makes K binomial with parameters m and p. Add the terms with v < 0, expand
        the square in K + 1, and use E 1 / (K + 1) <= 1 / ((m + 1) p).
        """
        intercept = 2 / (1 + tilt)
        return cls(tilt, intercept, intercept * tilt**2)

    @classmethod
    def for_gaussians(cls, rates: np.ndarray) -> WalkConstants:
        """For Gaussians, t^2 <= 1 - exp(-2 r^2 / pi) and H(m) <= 2 + 2 r^2 m.

        Here t = P(|s| <= r), so t^2 is the Gaussian measure of a square, which is at most that of
        the centered disk of equal area. R only grows if S_j is extended to a Brownian motion. By
        reflection, R then has the density of S_m times 2 v^2 / m at v >= 0. The weight
        exp(r v) / phi^m moves the mean of S_m to r m. Add the integral over v < 0.
        """
        tilt = np.sqrt(-np.expm1(-2 / math.pi * rates**2))
        return cls(tilt, np.full_like(rates, 2), 2 * rates**2)


class MomentBound(NamedTuple):
    """N(m) = exp(log_value) (1 + slope (m - size))^exponent, for all m >= 0.

    The base is positive at m = 0, and `slope` is not negative. Any `size` gives a valid bound. It
    is the number of rows at which the bound is tightest: that of a node in a balanced tree.
    """

    log_value: np.ndarray
    slope: np.ndarray
    size: float
    exponent: int


def bound_trees(
    cut_counts: np.ndarray, row_count: int, depth: int, is_for_signs: bool
) -> np.ndarray:
    """Bound the logarithm of the number of distinct trees, and E Z_depth on all rows.

    The second bound holds for signs, and also for Gaussians unless `is_for_signs`. Every rate gives
    a valid one, so the best on a grid is taken.
    """
    cut_counts = cut_counts.astype(np.float64)
    log_count = _count_trees(cut_counts.sum(), row_count, depth)
    if 2 ** (depth - 1) >= row_count:  # the recursion's factors of 2 alone reach 2^n
        return np.array([log_count, np.inf])
    log_count = min(log_count, bound_log_count(cut_counts, row_count, depth))
    rates = math.sqrt(2 * log_count / row_count) * RATE_FACTORS

    def minimize_bound(walk: WalkConstants, log_phis: np.ndarray) -> float:
        log_moments = bound_log_moment(cut_counts, row_count, depth, walk)
        return ((log_moments + row_count * log_phis) / rates).min()

    bound = minimize_bound(WalkConstants.for_signs(np.tanh(rates)), np.log(np.cosh(rates)))
    if not is_for_signs:
        bound = max(bound, minimize_bound(WalkConstants.for_gaussians(rates), rates**2 / 2))
    return np.array([log_count, bound])


def _count_trees(cut_count: float, row_count: int, depth: int) -> float:
    """Bound ln T_depth, where T_(k+1) <= 2 + c T_k^2 counts the constants and c cuts' subtrees."""
    log_count = math.log(2 * cut_count + 2)
    # The logarithm doubles at each level, so it exceeds n ln 2 after log2(n) of them.
    for _ in range(min(depth - 1, row_count.bit_length())):
        log_count = 2 * log_count + math.log(cut_count + 2 * math.exp(-2 * log_count))
    return min(log_count, row_count * math.log(2))


def bound_log_count(cut_counts: np.ndarray, row_count: int, depth: int) -> float:
    """Bound the logarithm of the number of distinct trees by the limit of the recursion.

    For signs, E exp(r Z) / phi^n is the sum of exp(r Z) / (2 cosh r)^n over all sign vectors. As r
    grows, it tends to the number of those with Z = n, which are the trees, and t tends to 1.
    """
    walk = WalkConstants.for_signs(np.ones(()))
    return float(bound_log_moment(cut_counts, row_count, depth, walk))


def bound_log_moment(
    cut_counts: np.ndarray, row_count: int, depth: int, walk: WalkConstants
) -> np.ndarray:
    """Compute ln N_depth(row_count) for each entry of `walk`."""
    bound = _bound_stumps(cut_counts, row_count / 2 ** (depth - 1), walk)
    for _ in range(depth - 1):
        bound = _add_level(bound, cut_counts, walk.tilt)
    return bound.log_value * (1 + RECURSION_ROUNDING)


def _bound_stumps(cut_counts: np.ndarray, size: float, walk: WalkConstants) -> MomentBound:
    """N_1(m) = 2 (1 + sum_f w_f), where w_f is any of c_f, t m and a bound on H(m) - 1.

    Order S by feature f, breaking ties arbitrarily, and let Y_j = exp(r (2 S_j - S_m)) / phi^m. Y_0
    belongs to the constant -1 and has mean 1. The maximum over that constant and over the stumps
    that are +1 below their cut is at most Y_0 + sum_f X_f, where X_f is the largest (Y_j - Y_0)_+
    at an inner cut of f. E X_f <= c_f, since each Y_j has mean 1. X_f <= max_j Y_j - Y_0, which has
    mean H(m) - 1, and is at most the sum of the (Y_j - Y_(j-1))_+, each of mean t. The negated
    functions give the factor 2.
    """
    reflected, telescoped = walk.intercept - 1 + walk.slope * size, walk.tilt * size
    weight_slope = np.where(reflected < telescoped, walk.slope, walk.tilt)
    factor, slope = _sum_over_features(cut_counts, np.minimum(reflected, telescoped), weight_slope)
    return MomentBound(np.log(2 * factor), slope, size, 1)


def _add_level(subtree: MomentBound, cut_counts: np.ndarray, tilt: np.ndarray) -> MomentBound:
    """Derive N_(k+1) from N = N_k, which is proportional to (m + h)^a with h = 1 / slope - size.

    Order the m rows of S by feature f, breaking ties arbitrarily. Let U_j and V_j be Z_k of the
    first j rows and of the others, and Y_j = exp(r (U_j + V_j)) / phi^m. Disjoint rows have
    independent multipliers and ln N is concave, so E Y_j <= N(j) N(m - j) <= P = N(m / 2)^2. Y_0
    does not depend on f. As for stumps, exp(r Z_(k+1)) / phi^m <= Y_0 + sum_f X_f, and both
    E X_f <= c_f P and X_f <= sum_j (Y_j - Y_(j-1))_+ hold. It remains to bound that sum.

    1. Draw a tree g uniformly from those that attain V_j. Negating g and the multipliers after j
       preserves their distribution and V_j, so g(x_j) is a random sign that is independent of V_j
       and of s_1, ..., s_j. Also V_(j-1) >= V_j + s_j g(x_j) and |U_j - U_(j-1)| <= |s_j|.
    2. So Y_j <= Y_(j-1) if s_j g(x_j) = |s_j|. Otherwise, with probability 1/2,
       (Y_j - Y_(j-1))_+ <= exp(r V_j) (exp(r U_j) - exp(r U_(j-1) - r |s_j|)) / phi^m, which is not
       negative. With A_j = E exp(r U_j) / phi^j <= N(j), this gives
       2 E (Y_j - Y_(j-1))_+ <= N(m - j) (A_j - (1 - t) A_(j-1)).
    3. In the sum over j = 1, ..., m, the coefficient of A_0 is not positive. That of A_j is
       t N(m - j) + (1 - t) d_j >= 0, where d_j = N(m - j) - N(m - j - 1) and d_m = N(0). So twice
       the sum is at most t sum_j N(j) N(m - j) + (1 - t) sum_j N(j) d_j.
    4. Let b be the integral of (1 - v^2)^a over [0, 1], and integrate over -h <= y <= m + h. The
       first sum has unimodal terms, so it is at most P plus the integral of N(y) N(m - y), which is
       b (m + 2 h) P. N increases from N(-h) = 0, so the second is at most the integral of
       N'(y) N(m - y), which is (2 a + 1) b P. Both are beta integrals, and (2 a + 1) b >= 1.

    Hence E X_f <= w(m) P with w(m) = b (t (m + 2 h) + 2 a + 1) / 2, and
    N_(k+1)(m) = N(m / 2)^2 (1 + sum_f w_f) is valid, where w_f is either of c_f and w(m). That is a
    product of 2 a + 1 affine functions of m. Scale each to 1 at m = 2 size, and apply the
    inequality of arithmetic and geometric means.
    """
    exponent, new_exponent = subtree.exponent, 2 * subtree.exponent + 1
    log_ratio = math.lgamma(exponent + 1) - math.lgamma(exponent + 1.5)
    integral = math.sqrt(math.pi) / 2 * math.exp(log_ratio)
    weight = integral * (tilt / np.maximum(subtree.slope, MIN_SLOPE) + new_exponent / 2)
    factor, slope = _sum_over_features(cut_counts, weight, integral * tilt / 2)
    return MomentBound(
        log_value=2 * subtree.log_value + np.log(factor),
        slope=(exponent * subtree.slope + slope) / new_exponent,
        size=2 * subtree.size,
        exponent=new_exponent,
    )


def _sum_over_features(
    cut_counts: np.ndarray, weight: np.ndarray, weight_slope: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the value and the logarithmic derivative of 1 + sum_f w_f at one number of rows.

    There, an affine function has the value `weight`. Each w_f is that function if `weight` is below
    c_f, and otherwise the constant c_f.
    """
    factor = 1 + np.minimum(cut_counts, weight[..., None]).sum(-1)
    return factor, (weight[..., None] < cut_counts).sum(-1) * weight_slope / factor
