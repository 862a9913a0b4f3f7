"""Inequalities for sup |sum_i s_i f_i|, where the s_i are uniform signs or standard Gaussians.

The envelope of a class is sqrt(sum_i sup_f f_i^2), and its width is sup_f sqrt(sum_i f_i^2).
Results that may be a float, a NumPy array or a JAX array are typed `Any`.
"""

import math
from typing import Any

import numpy as np

from .._core.array_api import get_namespace
from .._core.numerics import compute_norm, multiply_bounds
from .._core.types import Numeric
from .._ops.table_norms import TableNorms


def bound_finite_maximum(max_norm: Numeric, log_count: Numeric) -> Any:
    """Bound E max_j s.v_j by `max_norm * sqrt(2 ln N)`, for N vectors (Massart's lemma).

    Each s.v_j is sub-Gaussian with scale `max_norm`. Bound exp(t max) by the sum of exp(t s.v_j),
    and optimize t. For the absolute value, count each vector and its negative.
    """
    return multiply_bounds(max_norm, compute_massart_factor(log_count))


def compute_massart_factor(log_count: Numeric) -> Any:
    return (2 * log_count) ** 0.5


def bound_largest_column(norms: TableNorms) -> dict[str, Any]:
    """Return named upper bounds on E max_j |s.column_j|.

    Massart's lemma applies to the 2d columns and their negatives, or to their deviations from any
    one vector c, which adds E|s.c| <= |c|. Jensen's inequality bounds the mean of the l2 norm.
    """
    log_count = math.log(2 * len(norms.column_norms))
    deviation_bound = bound_finite_maximum(norms.deviation_norms.max(), log_count)
    return {
        "Massart's lemma": bound_finite_maximum(norms.column_norms.max(), log_count),
        "Massart's lemma about the mean column": norms.mean_column_norm + deviation_bound,
        "Jensen's inequality": compute_norm(norms.column_norms),
    }


def bound_mean_absolute_sum(n: int) -> float:
    """Bound E|sum_i s_i|, which is the contribution of a bias of magnitude 1.

    It is sqrt(2n/pi) for Gaussians. For signs and even n it is n C(n, n/2) / 2^n, which is smaller
    by Wallis' product; an odd n has the same mean as n + 1. Jensen's inequality gives sqrt(n).
    """
    return math.sqrt(min(n, 2 * (n + n % 2) / math.pi))


def compute_khintchine_lower_bound(total_norm: Numeric) -> Any:
    """Bound E|sum_i s_i v_i| from below, for Hilbert space vectors with this sqrt(sum |v_i|^2).

    For signs this is the Khintchine-Kahane inequality with the constant of Latala and Oleszkiewicz
    (1994). For Gaussians, concavity of the square root in the eigenbasis gives the larger factor
    sqrt(2/pi).
    """
    return total_norm / math.sqrt(2)


def compute_khintchine_constant(q: float) -> float:
    """Return the c with (E|s.v|^q)^(1/q) <= c |v|_2.

    It is 1 for q <= 2 by Jensen's inequality. Above that it is the Gaussian's L_q norm, which also
    holds for signs (Haagerup, 1981).
    """
    if q <= 2:
        return 1.0
    return math.sqrt(2) * math.exp((math.lgamma((q + 1) / 2) - math.log(math.pi) / 2) / q)


def compute_sub_gaussian_scales(
    envelope: Numeric, width: Numeric, is_gaussian: bool
) -> tuple[Any, Any]:
    """Return two valid sub-Gaussian scales of a supremum about its mean, for both tails.

    For signs, McDiarmid's inequality gives the envelope, and Marton's gives twice the width
    (Boucheron, Lugosi and Massart, 2013, Theorem 8.6). Those also hold for Gaussians, where the
    supremum is Lipschitz with the width as its constant.
    """
    return envelope, width if is_gaussian else 2 * width


def bound_standard_deviation(envelope: Numeric, width: Numeric, is_gaussian: bool) -> Any:
    """Bound a supremum's standard deviation by the Efron-Stein or Gaussian Poincare inequality."""
    width_bound = width if is_gaussian else math.sqrt(2) * width
    return get_namespace(envelope, width).minimum(envelope, width_bound)


def add_self_bounding_term(total: Numeric, complexity: Numeric, u: Numeric) -> Any:
    """Add `u + sqrt(u^2 + 2uR)`, an upper bound on E R - R, where R is the observed `complexity`.

    If R / c is self-bounding in the rows, then E R - R <= sqrt(2u E R) with probability 1 - delta
    for u = c ln(1/delta) (Boucheron, Lugosi and Massart, 2013, Theorem 6.12). Solve that for E R.
    """
    return total + u + (u * (u + 2 * complexity)) ** 0.5


def compute_log_sauer_counts(n: int, dimension: int) -> np.ndarray:
    """Return ln sum_{i <= v} C(n, i), Sauer's bound, for v = 0, ..., min(dimension, n)."""
    sizes = np.arange(1, min(dimension, n) + 1, dtype=np.float64)
    log_binomials = np.cumsum(np.log((n - sizes + 1) / sizes))
    return np.logaddexp.accumulate(np.append(0.0, log_binomials))


def compute_split_factor(row_count: int) -> float:
    """Bound the ratio of the mean supremum over balanced splits to that over signs, for even n.

    Balance uniform signs by flipping a random |sum|/2 of the majority. The result is a uniform
    split, and given it the signs have mean c times the split, with c = 1 - E|sum| / n =
    1 - C(n, n/2) / 2^n. A supremum is convex, so Jensen's inequality gives the factor 1/c. Omitting
    a row of an odd sample cannot raise the mean over signs, by the same inequality.
    """
    if row_count <= 2**12:
        return 1 / (1 - math.comb(row_count, row_count // 2) / 2**row_count)
    # Wallis' product bounds C(n, n/2) / 2^n from above, with a relative error of about 1 / (4n).
    return 1 / (1 - math.sqrt(2 / (math.pi * row_count)))
