"""Affine functions of a fixed feature matrix."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
lazy from jax.scipy import linalg as jax_linalg

from ..._core.array_api import get_namespace
from ..._core.numerics import (
    compute_norm,
    get_dual_exponent,
    guard_divisor,
    multiply_matrices,
    rescale_to_norm,
    stop_gradient,
)
from ..._core.types import AnyArray, Numeric
from ..._ops.float64 import run_in_float64
from ..._ops.split_precision import SplitPrecisionArray
from ..constraints import Ball, Constraint, LayerBalls
from ..product_constraints import Product
from .base import (
    TERM_ROUNDING,
    InitConfig,
    Outputs,
    Parameterization,
    RoundingErrors,
    RowIntervals,
    mix_with_noise,
)

MIN_RELATIVE_VARIANCE = 1e-12  # of a direction that whitening keeps, relative to the largest
MIN_CHOLESKY_COLUMNS = 256  # from here on, an eigendecomposition takes as long as the search


def find_aligned_direction(scores: Array, noise: Array, p: float, noise_fraction: Array) -> Array:
    """Return an lp unit vector; with no noise, the one that maximizes its product with `scores`."""
    direction = mix_with_noise(scores, noise, noise_fraction)
    max_abs_value = jnp.abs(direction).max()
    ratios = jnp.abs(direction) / guard_divisor(max_abs_value)
    maximizer = ratios >= 1 if p == 1 else ratios ** (get_dual_exponent(p) - 1)
    weights = jnp.sign(direction) * jnp.where(noise_fraction > 0, ratios, maximizer)
    return rescale_to_norm(weights, compute_norm(weights, p), jnp.ones(()))


class AffineParameterization(Parameterization):
    """The functions radius * w.x + bias * b, for |w|_p <= 1 and |b| <= 1."""

    features: SplitPrecisionArray
    p: float
    radius: Array
    bias: Array
    relative_error: float = TERM_ROUNDING  # of the features, relative to a row's norm

    @property
    def row_count(self) -> int:
        return len(self.features.high)

    @property
    def cost_per_row(self) -> int:
        return self.features.high.shape[1]

    @property
    def is_convex(self) -> bool:
        return True

    def compute_intervals(self) -> RowIntervals:
        row_norms = compute_norm(self.features.high, get_dual_exponent(self.p), axis=1)
        max_abs_values = self.radius * row_norms + self.bias
        return RowIntervals.from_limits(-max_abs_values, max_abs_values)

    def compute_intervals_and_errors(self) -> tuple[RowIntervals, RoundingErrors]:
        intervals = self.compute_intervals()
        return intervals, RoundingErrors.from_intervals(intervals, self.relative_error)

    def compute_dimension(self) -> Any:
        return self.features.high.shape[1] * (self.radius > 0) + (self.bias > 0)

    def materialize(self, scale_free: bool = False) -> Parameterization:
        """If `scale_free`, whiten the features, which conditions the ascent best.

        Up to scale a ball is all of space, so any basis gives the same class.
        """
        if not scale_free:
            return self
        x = self.features.high
        result = jax.ShapeDtypeStruct((len(x), min(len(x), x.shape[1] + 1)), x.dtype)
        inputs = stop_gradient((self.features, self.radius, self.bias))
        whitened = SplitPrecisionArray(run_in_float64(_whiten_features, result, *inputs), None)
        return AffineParameterization(whitened, p=2, radius=jnp.ones(()), bias=jnp.zeros(()))

    @property
    def constraint(self) -> Constraint:
        return Product((Ball(1.0, self.p), LayerBalls(1.0, math.inf)))

    def create_zero_params(self) -> tuple[Array, Array]:
        x = self.features.high
        return jnp.zeros(x.shape[1], x.dtype), jnp.zeros((), x.dtype)

    def create_start(
        self, weights: Array, noise: tuple[Array, Array], init_config: InitConfig
    ) -> tuple[Array, Array]:
        noise_fraction, scale = init_config
        scores = self._correlate_columns(weights)
        slope = scale * find_aligned_direction(scores, noise[0], self.p, noise_fraction)
        # A random member is zero at a random row, if the bias is large enough for that.
        row_index = (jnp.abs(noise[1]) * 1e6).astype(jnp.int32) % self.row_count
        product = self._multiply_row(slope, row_index)
        crossing_bias = -self.radius * product / guard_divisor(self.bias)
        is_random = noise_fraction > 0.5
        return slope, jnp.where(is_random, crossing_bias, scale * jnp.sign(weights.sum()))

    def compute_outputs(self, params: tuple[Array, Array], temperature: Numeric) -> Outputs:
        slope, intercept = params
        return Outputs(self.radius * self._multiply_rows(slope) + self.bias * intercept)

    def _correlate_columns(self, weights: Array) -> Array:
        return weights @ self.features.high

    def _multiply_rows(self, slope: Array) -> Array:
        return multiply_matrices(self.features.high, slope)

    def _multiply_row(self, slope: Array, row_index: Array) -> Array:
        return slope @ self.features.high[row_index]


def whiten_rows(rows: AnyArray, gram: AnyArray) -> AnyArray:
    """Return `rows @ inverse(L).T`, for the Cholesky factor L of a positive definite `gram`."""
    xp = get_namespace(rows, gram)
    factor = xp.linalg.cholesky(gram)
    if xp is np:
        return np.linalg.solve(factor, rows.T).T
    return jax_linalg.solve_triangular(factor, rows.T, lower=True).T


def _whiten_features(features: SplitPrecisionArray, radius: AnyArray, bias: AnyArray) -> AnyArray:
    """Return orthonormal columns that span the members."""
    xp = get_namespace(features)
    x = features.combine(np.float64) * (radius > 0)
    columns = xp.concatenate([x - x.mean(0) * (bias > 0), xp.ones_like(x[:, :1]) * (bias > 0)], 1)
    columns = rescale_to_norm(columns, compute_norm(columns, axis=0), 1)
    is_wide = columns.shape[1] > len(columns)
    left, right = (columns, columns.T) if is_wide else (columns.T, columns)
    gram = multiply_matrices(left, right)
    if not is_wide and len(gram) >= MIN_CHOLESKY_COLUMNS:
        # The trace bounds the largest variance, so the ridge damps what would be dropped below.
        return whiten_rows(columns, gram + MIN_RELATIVE_VARIANCE * len(gram) * xp.eye(len(gram)))
    variances, axes = xp.linalg.eigh(gram)
    is_kept = variances > MIN_RELATIVE_VARIANCE * variances[-1]
    deviations = xp.sqrt(xp.where(is_kept, variances, 1))
    # Multiplying by the columns again keeps a row of zeros exactly zero.
    axes = multiply_matrices(columns.T, axes / deviations) if is_wide else axes
    return multiply_matrices(columns, axes * (is_kept / deviations))
