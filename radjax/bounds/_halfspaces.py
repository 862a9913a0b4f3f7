"""Bounds on E sup sum_i s_i sign(f(x_i)), where f ranges over a space of finite dimension.

They hold on every sample, for signs and for Gaussians, and are not divided by n. Massart's lemma
counts the sign patterns on all n rows. These count them on a random subset, of about sqrt(n) rows
for a small dimension, which removes up to half of the term ln(n).
"""

import functools
import math

import numpy as np

from ._inequalities import compute_log_sauer_counts, compute_massart_factor

MAX_TABULATED_DIMENSION = 2**12
EXPONENT_COUNT = 64
MAX_EXPONENT = 8.0


def bound_affine_halfspaces(n: int, feature_count: int) -> float:
    """Bound the mean supremum of sign(w.x + b). The absolute value does not change it."""
    dimension = min(feature_count + 1, n)
    log_count = compute_log_sauer_counts(n, dimension)[-1]
    bound = min(n, math.sqrt(n) * compute_massart_factor(log_count))
    if feature_count < min(n, MAX_TABULATED_DIMENSION):
        bound = min(bound, tabulate_sign_bounds(n, dimension, is_linear=True)[-1])
    return float(bound)


@functools.lru_cache(64)
def tabulate_sign_bounds(
    n: int, max_dimension: int, *, is_linear: bool, with_negatives: bool = False
) -> np.ndarray:
    """Bound the mean supremum for each dimension v = 0, ..., `max_dimension`, which is at most n.

    The functions f lie in an affine space of dimension v, which with `is_linear` contains zero.
    The sign of 0 is +1. `with_negatives` adds the negative of each pattern, as an absolute value
    does. A space that contains the constants needs none, since -sign(f) = sign(-f - e) for a small
    e > 0.

    Proof. Let Z be the supremum over a set of patterns p in {-1, +1}^n, and t > 0. For each row,

        exp(t s_i p_i) = exp(-t |s_i|) + 2 sinh(t |s_i|) [p_i = sign(s_i)].

    Expand the product over the rows into a sum over the subsets J that take the second term. Every
    term is non-negative, so exp(t Z) is at most the sum over J of

        prod_(i not in J) exp(-t |s_i|) prod_(i in J) 2 sinh(t |s_i|) [some p equals sign(s) on J].

    The signs of s are uniform and independent of |s|, so the last factor has the mean
    N(J) / 2^|J|, where N(J) counts the patterns on J. Put M = E cosh(t s_1) and
    h = E sinh(t |s_1|) / M, so that E exp(-t |s_1|) = M (1 - h). Then E exp(t Z) <= M^n E N(J),
    where J contains each row independently with probability h. By Jensen's inequality,

        E Z <= (n ln M + ln E N(J)) / t.

    For signs, M = cosh(t) and h = tanh(t). For Gaussians, M = exp(t^2 / 2) and h = erf(t / sqrt 2).
    The result is the larger of those two bounds, each minimized over a fixed grid of t.
    `_compute_log_pattern_counts` bounds E N(J).
    """
    exponents = np.geomspace(0.5 / math.sqrt(n), MAX_EXPONENT, EXPONENT_COUNT)
    sign_terms = np.log1p(2 * np.sinh(exponents / 2) ** 2), np.tanh(exponents)
    gaussian_terms = exponents**2 / 2, np.array([math.erf(t / math.sqrt(2)) for t in exponents])
    bounds = np.zeros(max_dimension + 1)
    for log_moments, probabilities in (sign_terms, gaussian_terms):
        log_counts = _compute_log_pattern_counts(n, max_dimension, probabilities, is_linear)
        log_counts += with_negatives * math.log(2)
        bounds = np.maximum(bounds, ((n * log_moments + log_counts) / exponents).min(1))
    bounds.flags.writeable = False
    return bounds


def _compute_log_pattern_counts(
    n: int, max_dimension: int, probabilities: np.ndarray, is_linear: bool
) -> np.ndarray:
    """Bound ln E N(J), for each dimension v (first axis) and inclusion probability h (second).

    An affine space of dimension v shatters no v + 1 rows. On those, some a != 0 has the same a.f
    for every f. The pattern sign(a) makes a.f >= 0 and its negative makes a.f <= 0, and one of the
    two is strict. By Sauer's lemma, N(J) <= sum_(i <= v) C(|J|, i), whose mean is
    S_v = sum_(i <= v) C(n, i) h^i.

    In a linear space, every pattern but that of f = 0 comes from some f != 0. Choose one for each,
    and a linear functional that vanishes at none of these finitely many. A positive factor, which
    changes no sign, brings the functional to +1 or -1. So those patterns come from two affine
    spaces of dimension v - 1, and E N(J) <= 1 + 2 S_(v - 1). No general position is assumed.
    """
    sizes = np.arange(1, max_dimension + 1)[:, None]
    log_terms = np.cumsum(np.log((n - sizes + 1) / sizes * probabilities), 0)
    log_counts = np.logaddexp.accumulate(np.vstack([np.zeros_like(probabilities), log_terms]))
    if is_linear:
        log_counts[1:] = np.minimum(log_counts[1:], np.logaddexp(0, math.log(2) + log_counts[:-1]))
    return log_counts
