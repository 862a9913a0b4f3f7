"""Upper bounds for the union of the unit RBF balls over a box of per-feature gammas.

The supremum is S = max sqrt(q) over the box, where q = s'Ks. Each bound below is on E max q, whose
root bounds E S by Jensen's inequality. All hold for random signs and for standard Gaussians. The
trace bound, E q = n, holds for one kernel and is false for the maximum.
"""

import math
from typing import NamedTuple

import jax
import numpy as np

from ..._core import checks
from ..._core.array_api import get_namespace
from ..._core.numerics import compute_norm, compute_safe_root, guard_divisor
from ..._core.types import AnyArray, Numeric
from ..._ops.differentiable_forms import DrawKernels, KernelSample, compute_draw_roots
from ..._ops.program import copy_to_host
from ...bounds._inequalities import compute_khintchine_lower_bound
from ..profile import Profile
from .functions import KernelFunction
from .radial import RBF

MAX_SUMMED_ROWS = 2**14  # above this, the bounds take every entry of K to be anywhere in [0, 1]
SUM_RTOL = 1e-5  # covers the rounding of a sum of entries, and that of the formulas in float32
TRUNCATION_ERROR = 0.01  # the maximum that raising small gammas adds to E max q, over n
PART_LENGTHS = 2.0 ** np.arange(-20, 8, 0.5)  # in ln gamma; the last leaves each interval whole
MAX_DOMINATION_FACTOR = 2.0  # above this, sampling the dominating kernel rarely lowers the bound
MAX_LOG_BOUND = 60.0


class GammaBox(NamedTuple):
    low: AnyArray  # (features,)
    high: AnyArray
    sample: KernelSample

    def find_dominating_kernel(self) -> tuple[KernelFunction, float] | None:
        """For gamma <= high, K_gamma <= prod_k (high_k / gamma_k)^(1/2) K_high as matrices.

        The spectral density of exp(-g t^2) is (4 pi g)^(-1/2) exp(-w^2 / 4g). Its second factor
        grows with g, and s'Ks is the integral of a non-negative function against the density.
        """
        if checks.is_tracing():
            return None
        low, high = np.asarray(self.low, np.float64), np.asarray(self.high, np.float64)
        with np.errstate(all="ignore"):  # a zero in `low` gives infinity
            factor = float(np.prod(np.where(high > low, high / low, 1) ** 0.25))
        return (RBF(high), factor) if factor <= MAX_DOMINATION_FACTOR else None

    def compute_profile(self, row_count: int) -> Profile:
        """Each entry of K lies between those at `high` and at `low`, which are non-negative.

        So the Frobenius norm at `low` bounds that of every K, and with it every eigenvalue.
        """
        n = row_count
        entry_range, frobenius_norm = self._sum_entries(n)
        lengths, truncation = self._truncate_box(n)
        mean_forms = {
            "the range of each entry of the Gram matrix": n + entry_range / 2,
            "the trace bound, with the variation in the gammas": (
                bound_by_variation(n, lengths) + truncation
            ),
            "a union bound over parts of the box of gammas": (
                bound_by_partition(n, lengths, frobenius_norm) + truncation
            ),
        }
        return Profile(
            bounds={name: (form * (1 + SUM_RTOL)) ** 0.5 for name, form in mean_forms.items()},
            envelope=math.sqrt(n),
            width=frobenius_norm**0.5,
            floor=compute_khintchine_lower_bound(math.sqrt(n)),
            seen=(-1.0, 1.0),
        )

    def _sum_entries(self, n: int) -> tuple[Numeric, Numeric]:
        """Bound sum_ij (K_low - K_high)_ij and |K_low|_F from above.

        With midpoints M and half-ranges H, q <= s'Ms + sum_ij |s_i s_j| H_ij. The first term has
        mean n, and E|s_i s_j| <= 1. The squared entries at `low` are the entries at `2 low`.
        """
        if n > MAX_SUMMED_ROWS:
            return float(n * n), float(n)
        rows = self.sample.rows.high
        gammas = get_namespace(self.low, self.high).stack([self.low, self.high, 2 * self.low])
        kernels = DrawKernels(jax.tree_util.Partial(RBF.replace_gamma, RBF()), gammas)
        ones = np.tile(np.arange(len(rows)) < n, (3, 1)).astype(rows.dtype)
        roots = compute_draw_roots(kernels, self.sample, ones, rows.dtype)
        margin = 1 + SUM_RTOL
        return margin * roots[0] ** 2 - roots[1] ** 2, margin * roots[2]

    def _truncate_box(self, n: int) -> tuple[AnyArray, AnyArray]:
        """Raise a tiny `low`. Return the new lengths in ln gamma, and the error in E max q.

        Raising gamma_k by e_k lowers an entry by at most sum_k e_k (x_ik - x_jk)^2. Summed over all
        pairs with E|s_i s_j| <= 1, that is at most 2n sum_k e_k |x_k - c|^2, for any center c.
        """
        sample = copy_to_host(self.sample)
        xp = get_namespace(sample, self.low, self.high)
        dtype = np.float64 if xp is np else sample.rows.high.dtype
        norms = compute_norm(sample.rows.combine(dtype, sample.origin)[:n], axis=0)
        low, high = self.low.astype(dtype), self.high.astype(dtype)
        # Roots of gammas stay in the range of float32 on any sample.
        max_root = math.sqrt(TRUNCATION_ERROR / (2 * len(norms))) / guard_divisor(norms)
        low_root, high_root = compute_safe_root(low), compute_safe_root(high)
        is_constant = (norms == 0) | (max_root >= high_root)
        raised = xp.where(is_constant, high_root, xp.maximum(max_root, low_root))
        is_raised = raised > low_root
        increases = xp.square(xp.where(is_raised, raised, 0) * norms)
        increases -= xp.square(xp.where(is_raised, low_root, 0) * norms)
        log_ratios = xp.log(guard_divisor(high_root)) - xp.log(guard_divisor(raised))
        return 2 * log_ratios.clip(0), 2 * n * increases.sum()


def bound_by_variation(n: int, lengths: AnyArray) -> AnyArray:
    """Bound E max q by n (1 + (prod_k (1 + v_k) - 1) / sqrt 2), which suits a few features.

    In u = ln gamma, q is its value at `high` plus, for each non-empty set A of features, an
    integral of the mixed derivative in A over part of a face (the Hardy-Krause variation). That
    derivative is s'Ds for a matrix D with a zero diagonal, so its positive part has mean at most
    |D|_F / sqrt 2. An entry of D is at most prod_(k in A) t_k exp(-t_k), for t_k = gamma_k
    (x_ik - x_jk)^2. A factor is at most 1/e, and its square has integral at most 1/4 over u_k. By
    the Cauchy-Schwarz inequality, the integral of |D|_F is at most n prod_(k in A) v_k, with
    v_k = min(L_k / e, sqrt(L_k) / 2) for the length L_k.
    """
    xp = get_namespace(lengths)
    variations = xp.minimum(lengths / math.e, compute_safe_root(lengths) / 2)
    log_product = xp.log1p(variations).sum()
    # The cap is above n^2, which bounds E max q for any family with a unit diagonal.
    return n * (1 + xp.expm1(xp.minimum(log_product, MAX_LOG_BOUND / 2)) / math.sqrt(2))


def bound_by_partition(n: int, lengths: AnyArray, frobenius_norm: Numeric) -> AnyArray:
    """Bound E max q by c (n + 2 F sqrt(ln N) + 2 F ln N), which suits many features.

    Split interval k into m_k equal parts in ln gamma, which gives N = prod_k m_k boxes. In each, q
    is at most c = exp(sum_k L_k / 2 m_k) times its value at the upper corner, as in
    `find_dominating_kernel`. At a corner, E exp(t q) is at most its value for Gaussians,
    det(I - 2tK)^(-1/2): write exp(t q) as a Gaussian mean of exponentials that are linear in s. So
    ln E exp(t (q - n)) <= t^2 F^2 / (1 - 2tF), where F bounds the Frobenius norm and hence the
    eigenvalues. Bound exp(t max) by the sum over the corners, and optimize t.
    """
    xp = get_namespace(lengths, frobenius_norm)
    part_counts = xp.ceil(lengths / PART_LENGTHS[:, None].astype(lengths.dtype)).clip(1)
    log_factors = (lengths / part_counts).sum(1) / 2
    log_counts = xp.log(part_counts).sum(1)
    corner_bounds = n + 2 * frobenius_norm * (compute_safe_root(log_counts) + log_counts)
    return (xp.exp(xp.minimum(log_factors, MAX_LOG_BOUND / 2)) * corner_bounds).min()
