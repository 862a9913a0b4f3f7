"""Means of a supremum's upper tail, which bound the complexity after ReLUs and absolute values.

T_a(S) = min over t of t + E(S - t)_+ / a is the mean of the largest fraction a of S. It is
positively homogeneous and subadditive, and does not increase with a (Rockafellar and Uryasev,
2000). Let S(s) = sup_f sum_i s_i f_i, and A(s) the same for phi_i(f_i), where each phi_i is
1-Lipschitz with phi_i(0) = 0. Contraction holds for every convex increasing function of a supremum
(Ledoux and Talagrand, 1991, proof of Theorem 4.12), and for Gaussians conditionally on their
magnitudes. So E(A - t)_+ <= E(S - t)_+ for all t, and T_a(A) <= T_a(S).

* The absolute supremum is max(A(s), A(-s)). Its excess over t is at most the sum of the two
  excesses, so its T_a is at most T_(a/2)(S).
* ReLU is (t + |t|) / 2, and only |t| needs that step. For a symmetric class, the absolute supremum
  after a ReLU therefore has a T_a of at most (T_a(S) + T_(a/2)(S)) / 2. A leaky ReLU has a smaller
  coefficient of |t|, so it has the same bound.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from .._core.numerics import multiply_bounds
from .._core.types import Numeric
from ._inequalities import compute_khintchine_constant, compute_massart_factor

MOMENT_ORDER_COUNT = 32  # the orders q that are tried, from 2 up to about twice the depth


class TailMean(NamedTuple):
    """The mean of T_(2^-j)(S), for j = `union_count` + Binomial(`relu_count`, 1/2).

    It is the integral of g(u) Q(u) over u in (0, 1], where Q(u) is the quantile that S exceeds with
    probability u, and the density g(u) is the sum of P(j) 2^j over all j with u <= 2^-j.
    """

    relu_count: int = 0
    union_count: int = 0

    @property
    def levels(self) -> np.ndarray:
        """The values of j."""
        return self.union_count + np.arange(self.relu_count + 1)

    @property
    def log_weights(self) -> np.ndarray:
        """ln P(j) for each of `levels`."""
        counts = np.arange(1, self.relu_count + 1)
        log_binomials = np.cumsum(np.log((self.relu_count + 1 - counts) / counts))
        return np.append(0, log_binomials) - self.relu_count * math.log(2)

    @property
    def mean_level(self) -> float:
        return self.union_count + self.relu_count / 2

    @property
    def max_density(self) -> float:
        """The largest value of g. The tail mean of S >= 0 is at most that times E S."""
        return self.compute_density_norm(math.inf)

    @property
    def deviation_factor(self) -> float:
        """The most by which the tail mean exceeds E S, in standard deviations of S.

        It is the L2 norm of g - 1, by the Cauchy-Schwarz inequality, since g integrates to 1.
        """
        norm = self.compute_density_norm(2)
        return math.sqrt(max(norm * norm - 1, 0))

    @property
    def scale_factor(self) -> float:
        """The most by which the tail mean exceeds E S, in sub-Gaussian scales of S.

        By Jensen's inequality, exp(t T_a) <= E exp(t S) / a, so T_a exceeds E S by at most
        sqrt(2 ln(1/a)) scales.
        """
        return float(np.exp(self.log_weights) @ compute_massart_factor(self.levels * math.log(2)))

    @property
    def hilbert_factor(self) -> float:
        """Bound the tail mean of |sum_i s_i x_i|, for vectors with sum_i |x_i|^2 = 1.

        For q >= 2, the Minkowski and Khintchine inequalities bound its L_q norm by that of a
        standard Gaussian. Hoelder's inequality multiplies that by the dual norm of g. With q = 2,
        the result is 1.118 and 1.299 for one and two ReLUs, and a larger q is better for more.
        """
        return _compute_hilbert_factor(self)

    def compute_density_norm(self, p: float) -> float:
        """Return the L_p norm of g, which may overflow to infinity."""
        log_fractions = -math.log(2) * self.levels
        log_densities = np.logaddexp.accumulate(self.log_weights - log_fractions)
        log_norm = log_densities[-1]
        if p < math.inf:
            log_lengths = log_fractions - math.log(2) * (self.levels < self.levels[-1])
            log_norm = np.logaddexp.reduce(p * log_densities + log_lengths) / p
        with np.errstate(over="ignore"):
            return float(np.exp(log_norm))

    def bound_excesses(self, deviation: Numeric, scale: Numeric) -> tuple[Any, Any]:
        """Return two bounds on the tail mean minus E S: from each of the two spreads of S."""
        return (
            multiply_bounds(self.deviation_factor, deviation),
            multiply_bounds(self.scale_factor, scale),
        )

    def compute_majorant(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the slopes and intercepts of lines whose maximum G has E G(S) >= the tail mean.

        G(S) is the mean over j of t_j + 2^j (S - t_j)_+, or of S for j = 0. Any increasing t_j are
        valid. These are the quantiles of `values`, so equality holds if S is uniform on `values`.
        """
        weights, factors = np.exp(self.log_weights), np.exp2(self.levels)
        thresholds = np.quantile(values, 1 - 1 / factors, method="inverted_cdf")
        slopes = np.append(0, np.cumsum(weights * factors))
        intercepts = weights @ thresholds - np.append(0, np.cumsum(weights * factors * thresholds))
        first = 0 if self.union_count else 1
        return slopes[first:], intercepts[first:]


@functools.cache
def _compute_hilbert_factor(tail_mean: TailMean) -> float:
    orders = np.geomspace(2, 2 + 4 * tail_mean.mean_level, MOMENT_ORDER_COUNT)
    return min(
        compute_khintchine_constant(q) * tail_mean.compute_density_norm(q / (q - 1)) for q in orders
    )
