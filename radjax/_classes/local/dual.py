"""The supremum of s.f over a Hilbert ball with a bias, subject to |f| <= max_norm, by duality.

Let the ball's Gram matrix, times its squared radius, be U diag(g) U'. In units of `max_norm`, put
gamma_j = g_j / max_norm^2, c = U's and u = bias U'1 / max_norm. The problem is to maximize c.f for
f_j = sqrt(gamma_j) w_j + u_j b, subject to |w| <= 1, |b| <= 1 and |f| <= 1.

For any t in (0, 1), replace the first and the last constraint by t |w|^2 + (1 - t) |f|^2 <= 1.
That only enlarges the feasible set, so **every t gives an upper bound**. The problem is convex and
0 is strictly feasible, so the least of these bounds is the supremum, and they are unimodal in t.
With p_j = t + (1 - t) gamma_j, completing the square in w leaves the maximum over |b| <= 1 of

    sqrt(A (1 - D b^2)) + N b,    A = sum gamma_j c_j^2 / p_j,    N = |sum c_j u_j t / p_j|,
                                  D = (1 - t) sum u_j^2 t / p_j.

With several outputs, A and N^2 are sums over the outputs. All arrays are NumPy float64.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..._core.numerics import guard_divisor

GOLDEN_FRACTION = (3 - math.sqrt(5)) / 2
ENDPOINT_RTOL = 1e-12  # the maximum error from ending the grid of t short of 0 and 1
MIN_RELEVANT_GAMMA = 1e-60

# Maps ln(t / (1 - t)) to bounds. Its argument is (points, 1) for all draws, or else (draws,).
type DualFunction = Callable[[np.ndarray], np.ndarray]


class Spectrum(NamedTuple):
    """A ball in an orthonormal basis of eigenvectors, whose span includes the bias's direction."""

    eigenvalues: np.ndarray  # (k,) values of g, none of them negative
    bias_coordinates: np.ndarray  # (k,) values of bias U'1

    def compute_suprema(self, coordinates: np.ndarray, max_norm: float, rtol: float) -> np.ndarray:
        """Bound each supremum from above, within `rtol`, for (k, draws, outputs) values of U's."""
        gammas, offsets = self._divide_by_norm_limit(max_norm)
        squares = gammas[:, None] * np.einsum("jdo,jdo->jd", coordinates, coordinates)
        has_bias = bool(offsets.any())
        products = coordinates * offsets[:, None, None] if has_bias else coordinates

        def compute_bounds(log_odds: np.ndarray) -> np.ndarray:
            odds = np.exp(log_odds)
            inverses = np.add.outer(gammas, odds.ravel())
            inverses = np.reciprocal(inverses, out=inverses)  # (1 - t) / p_j
            is_shared = odds.ndim == 2
            sums = inverses.T @ squares if is_shared else np.einsum("jd,jd->d", inverses, squares)
            if not has_bias:
                return np.sqrt((1 + odds) * sums)
            if is_shared:
                slopes = np.tensordot(inverses, products, (0, 0))
            else:
                slopes = np.einsum("jd,jdo->do", inverses, products)
            curvatures = (np.square(offsets) @ inverses).reshape(odds.shape) * odds / (1 + odds)
            slope_norms = odds * np.linalg.norm(slopes, axis=-1)
            return _maximize_over_bias((1 + odds) * sums, slope_norms, curvatures)

        # Without a bias the bound is smooth, so its error is quadratic in that of its argument.
        tolerance = rtol if has_bias else math.sqrt(rtol)
        return max_norm * _minimize_bounds(compute_bounds, _build_grid(gammas, offsets), tolerance)

    def bound_root_mean_square(self, max_norm: float, output_count: int) -> float:
        """Bound sqrt(E S^2), for uncorrelated multipliers of variance 1.

        A squared bound is a minimum of linear functions of (A, N^2), one for each weight on the
        constraint |b| <= 1. So by Jensen's inequality their means may replace them, which is to put
        E c_j c_k = 1 for j = k and 0 otherwise. The same linear function bounds the sum over rows i
        of the squared supremum for the multipliers e_i, so the result also bounds the envelope.
        """
        gammas, offsets = self._divide_by_norm_limit(max_norm)

        def compute_bounds(log_odds: np.ndarray) -> np.ndarray:
            odds = np.exp(log_odds.ravel())
            inverses = 1 / np.add.outer(gammas, odds)
            return _maximize_over_bias(
                (1 + odds) * (gammas @ inverses),
                odds * np.linalg.norm(offsets[:, None] * inverses, axis=0),
                odds / (1 + odds) * (np.square(offsets) @ inverses),
            ).reshape(log_odds.shape)

        (bound,) = _minimize_bounds(compute_bounds, _build_grid(gammas, offsets), 1e-6)
        return math.sqrt(output_count) * max_norm * float(bound)

    def _divide_by_norm_limit(self, max_norm: float) -> tuple[np.ndarray, np.ndarray]:
        return self.eigenvalues / max_norm**2, self.bias_coordinates / max_norm


def _maximize_over_bias(sums: np.ndarray, slopes: np.ndarray, curvatures: np.ndarray) -> np.ndarray:
    """The maximum of sqrt(A (1 - D b^2)) + N b over |b| <= 1, for arrays of A, N and D.

    With no limit on b, the Cauchy-Schwarz inequality gives M = sqrt(A + N^2 / D), at b = N / (D M).
    """
    interior = np.sqrt(sums + np.square(slopes) / guard_divisor(curvatures))
    boundary = np.sqrt(sums * (1 - curvatures).clip(0)) + slopes
    return np.where(slopes < curvatures * interior, interior, boundary)


def _build_grid(gammas: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Integer values of ln(t / (1 - t)), beyond which one constraint has a negligible weight."""
    min_gamma = max(gammas.min(where=gammas > 0, initial=1), MIN_RELEVANT_GAMMA)
    min_odds = ENDPOINT_RTOL * min_gamma / (1 + np.square(offsets).sum())
    return np.arange(math.floor(math.log(max(min_odds, 1e-300))), 1 - math.log(ENDPOINT_RTOL))


def _minimize_bounds(function: DualFunction, grid: np.ndarray, tolerance: float) -> np.ndarray:
    """The minimum found for each draw: on `grid`, and then by golden-section search."""
    on_grid = function(grid[:, None])
    best, best_values = grid[on_grid.argmin(0)], on_grid.min(0)
    low, high = best - 1, best + 1
    while (high - low).max() > tolerance:
        farther_limit = np.where(high - best > best - low, high, low)
        trial = best + GOLDEN_FRACTION * (farther_limit - best)
        values = function(trial)
        is_better = values < best_values
        limit = np.where(is_better, best, trial)
        best, best_values = np.where(is_better, trial, best), np.minimum(values, best_values)
        low, high = np.where(limit < best, limit, low), np.where(limit < best, high, limit)
    return best_values
