"""A kernel's ball as a linear class on Nystroem features, for searches over composites."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..._core.array_api import get_namespace
from ..._core.memory import get_batch_bytes
from ..._core.numerics import (
    ceil_divide,
    compute_norm,
    guard_divisor,
    multiply_matrices,
    stop_gradient,
)
from ..._core.pytree import index_leaves
from ..._core.types import AnyArray
from ..._ops.control_flow import map_range
from ..._ops.float64 import run_in_float64
from ..._ops.split_precision import SplitPrecisionArray
from ..._ops.tiling import Tiles, floor_power_of_two, sample_row_indices
from ..._solvers.parameterizations.affine import AffineParameterization
from ..._solvers.parameterizations.base import (
    TERM_ROUNDING,
    LazyParameterization,
    Parameterization,
    RowIntervals,
)
from .functions import KernelFunction

# A kernel with a larger eigenvalue tolerance may have been computed in float32.
FLOAT32_EIGENVALUE_RTOL = 2e-7
FLOAT32_FEATURE_ERROR = 1e-3
MIN_EIGENVALUE_RATIO = 30  # of a retained eigenvalue to the ridge


class KernelParameterization(LazyParameterization):
    """The ball within the span of the kernel functions of at most 2,048 landmark rows."""

    kernel: KernelFunction
    rows: SplitPrecisionArray
    radius: Array
    dtype: np.dtype = eqx.field(static=True)

    @property
    def row_count(self) -> int:
        return len(self.rows.high)

    @property
    def cost_per_row(self) -> int:
        """The number of landmark rows."""
        max_count = floor_power_of_two(get_batch_bytes() / 8 / self.row_count, 64, 2048)
        return min(self.row_count, max_count)

    @property
    def is_convex(self) -> bool:
        return True

    def compute_intervals(self) -> RowIntervals:
        max_abs_values = self.radius * self.kernel.compute_feature_norms(self.rows)
        return RowIntervals.from_limits(-max_abs_values, max_abs_values)

    def compute_dimension(self) -> float:
        return self.kernel.bound_dimension(self.rows.high.shape[1])

    def materialize(self, scale_free: bool = False) -> Parameterization:
        result_shape = jax.ShapeDtypeStruct((self.row_count, self.cost_per_row), self.dtype)
        kernel, rows = stop_gradient((self.kernel, self.rows))
        features = run_in_float64(
            _compute_nystroem_features, result_shape, kernel, rows, self.cost_per_row, scale_free
        )
        # A rounding error e in the Gram matrix adds spurious features of size about sqrt(e).
        is_float32 = kernel.get_eigenvalue_rtol(self.cost_per_row) > FLOAT32_EIGENVALUE_RTOL
        relative_error = FLOAT32_FEATURE_ERROR if is_float32 else TERM_ROUNDING
        return AffineParameterization(
            SplitPrecisionArray(features, None), 2, self.radius, jnp.zeros(()), relative_error
        )


def _compute_nystroem_features(
    kernel: KernelFunction, rows: SplitPrecisionArray, landmark_count: int, scale_free: bool
) -> AnyArray:
    """Return K_nm L^-T, where L L' is K_mm plus a small ridge, which only shrinks the ball.

    If `scale_free`, any basis of the span is valid, so the basis consists of the eigenvectors of
    K_mm whose eigenvalues are well above its rounding error.
    """
    xp = get_namespace(rows)
    row_count = len(rows.high)
    origin = rows.high.mean(0)
    indices = sample_row_indices(row_count, landmark_count)
    tiles = Tiles(ceil_divide(row_count, landmark_count), landmark_count)
    landmarks = kernel.embed(index_leaves(rows, indices), origin, np.float64)
    gram = kernel.compute_tile(landmarks, landmarks, np.float64)
    ridge = kernel.get_eigenvalue_rtol(landmark_count) * compute_norm(gram)
    if scale_free:
        eigenvalues, vectors = xp.linalg.eigh(gram)
        is_kept = eigenvalues > MIN_EIGENVALUE_RATIO * ridge
        basis = vectors * (is_kept / xp.where(is_kept, eigenvalues, 1))
    else:
        factor = xp.linalg.cholesky(gram + guard_divisor(ridge) * xp.eye(landmark_count))
        basis = xp.linalg.inv(factor).T

    def compute_tile_features(index: int | Array) -> AnyArray:
        embedded = kernel.embed(tiles.take(rows, index), origin, np.float64)
        return multiply_matrices(kernel.compute_tile(embedded, landmarks, np.float64), basis)

    return map_range(compute_tile_features, tiles.count).reshape(-1, landmark_count)[:row_count]
