"""A partition of the hidden units into regions, in which a unit is nearly a mixture of corners.

A region is a box of coordinates (t, a_1, ..., a_(d-1), b) and a simplex P_1, ..., P_d on the unit
l1 sphere. It represents the weights radius * t * (a_1 P_1 + (1 - a_1)(a_2 P_2 + ...)) and the bias
bias * b. A unit's input is linear in each coordinate, so it equals the multilinear interpolation of
the corners' inputs. The unit's output differs from the same interpolation of the corners' outputs
by a second-order residual. `_CoverProblem.bound_residuals` bounds its effect on the complexity.
"""

import functools
import itertools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..._core.arrays import subsample_rows
from ..._core.pytree import concatenate_leaves, index_leaves
from ..._core.types import AnyArray
from ..._ops.program import jit
from ..._ops.tiling import Tiles, sample_row_indices
from .architecture import Activation, Architecture

# Regions are split until their residuals add at most this fraction of the largest output norm.
COARSE_RTOL = 0.015
FINE_RTOL = 0.003
MAX_FINE_REGIONS = 2**12  # FINE_RTOL applies while there are fewer regions
REGIONS_PER_BATCH = 1024
SAMPLED_ROW_COUNT = 512
MAX_ROUND_COUNT = 200
# Regions are aligned with a principal axis whose singular value exceeds the others by this factor.
MIN_SINGULAR_VALUE_RATIO = 3
TANH_MAX_CURVATURE_INPUT = math.atanh(1 / math.sqrt(3))
INPUT_ROUNDING = 4 * np.finfo(np.float32).eps


class UnitCover(NamedTuple):
    units: np.ndarray  # (count, d + 1) weights and biases
    residual: float  # an upper bound on what all other units add to the mean supremum


class _Regions(NamedTuple):
    low: np.ndarray  # (regions, d + 1)
    high: np.ndarray
    simplex: np.ndarray  # (regions, d, d)

    def bisect_along(self, axes: np.ndarray) -> _Regions:
        is_split = np.arange(self.low.shape[1]) == axes[:, None]
        middle = (self.low + self.high) / 2
        lower_halves = self._replace(high=np.where(is_split, middle, self.high))
        upper_halves = self._replace(low=np.where(is_split, middle, self.low))
        return concatenate_leaves([lower_halves, upper_halves])

    def compute_corners(self, radius: float, bias: float) -> np.ndarray:
        """Return (corners, regions, d + 1) weights and biases. With bias=0, b is not varied."""
        bias_choices = (False, True) if bias else (False,)
        choices = itertools.product(*[(False, True)] * self.simplex.shape[1], bias_choices)
        is_high = np.array(list(choices))[:, None]
        t, *fractions, b = np.moveaxis(np.where(is_high, self.high, self.low), -1, 0)[..., None]
        weights = self.simplex[:, -1]
        for index, fraction in reversed(list(enumerate(fractions))):
            weights = weights + fraction * (self.simplex[:, index] - weights)
        # Adding 0.0 turns -0.0 into 0.0, so that equal corners have equal bytes.
        return np.concatenate([radius * t * weights, bias * b], -1) + 0.0


class _RegionStatistics(NamedTuple):
    """Sums over the rows, for each region: JAX arrays for one tile, and NumPy arrays in total."""

    residuals: Any  # of the upper bound on the residual
    squared_residuals: Any
    squared_input_ranges: Any
    squared_outputs: Any  # of one corner
    residuals_per_axis: Any  # (regions, axes)

    def compute_max_output_norm(self, row_weight: float) -> float:
        return max(math.sqrt(row_weight * self.squared_outputs.max()), 1e-12)


@jit
def _compute_tile_statistics(
    activation: Activation, corners: AnyArray, rows: Array
) -> _RegionStatistics:
    """Return the statistics of one tile. The last column of `rows` is 1, or 0 on padding.

    Along one axis, the interpolation error is at most (range of the input)^2 / 8 * max |phi''|.
    """
    mask = rows[:, -1]
    inputs: list[Any] = [
        sum(corner[:, j, None] * rows[:, j] for j in range(rows.shape[1])) for corner in corners
    ]
    # Two corners whose indices differ in one bit share an edge along that bit's axis.
    squared_ranges = []
    for axis in reversed(range(len(inputs).bit_length() - 1)):
        bit = 1 << axis
        edges = [inputs[k] - inputs[k | bit] for k in range(len(inputs)) if not k & bit]
        squared_ranges.append(functools.reduce(jnp.maximum, map(jnp.square, edges)))
    squared_range_sum = sum(squared_ranges)
    rounding_error = INPUT_ROUNDING * jnp.matmul(
        jnp.abs(corners).max(0), jnp.abs(rows).T, precision="highest"
    )
    low = functools.reduce(jnp.minimum, inputs) - rounding_error
    high = functools.reduce(jnp.maximum, inputs) + rounding_error
    width = high - low
    if activation.is_homogeneous:
        # The chord of ReLU is furthest from it at the kink.
        slope = 1
        residual = jnp.maximum(-low, 0) * (jnp.maximum(high, 0) / jnp.where(high > low, width, 1))
    else:
        # Up to a constant, the activation is amplitude * tanh(rate * input).
        amplitude = activation.amplitude
        rate = activation.lipschitz / amplitude
        min_abs_input = jnp.maximum(jnp.maximum(low, -high), 0)
        max_abs_input = jnp.maximum(-low, high)
        tanh = jnp.tanh(
            jnp.clip(TANH_MAX_CURVATURE_INPUT, rate * min_abs_input, rate * max_abs_input)
        )
        curvature = amplitude * rate**2 * 2 * tanh * (1 - tanh * tanh + INPUT_ROUNDING)
        residual = jnp.minimum(
            curvature * jnp.minimum(squared_range_sum, jnp.square(width)) / 8,
            activation.function(high) - activation.function(low),
        )
        slope = activation.lipschitz * jnp.minimum(1, 4 * jnp.exp(-2 * rate * min_abs_input))
    residual = (residual + slope * rounding_error) * mask
    total = jnp.maximum(squared_range_sum, np.finfo(np.float32).tiny)
    return _RegionStatistics(
        residual.sum(1),
        jnp.square(residual).sum(1),
        (jnp.square(width) * mask).sum(1),
        (jnp.square(activation.function(inputs[-1])) * mask).sum(1),
        jnp.stack([(residual * (square / total)).sum(1) for square in squared_ranges], 1),
    )


class _CoverProblem(NamedTuple):
    activation: Activation
    x: np.ndarray
    radius: float
    bias: float
    scale: float  # divides the inputs so that their squares stay in range, which ReLU allows
    signs_only: bool

    def compute_statistics(self, regions: _Regions, rows: np.ndarray) -> _RegionStatistics:
        tiles = Tiles.from_buckets(len(rows), SAMPLED_ROW_COUNT)
        padded = np.zeros((tiles.count * tiles.size, rows.shape[1] + 1), np.float32)
        padded[: len(rows)] = np.c_[rows, np.ones(len(rows))]
        row_tiles = jax.device_put(np.split(padded, tiles.count))
        batches = []
        for start in range(0, len(regions.low), REGIONS_PER_BATCH):
            batch = index_leaves(regions, slice(start, start + REGIONS_PER_BATCH))
            corners = batch.compute_corners(self.radius, self.bias) / self.scale
            padding = (0, 0), (0, REGIONS_PER_BATCH - len(batch.low)), (0, 0)
            corners = np.pad(corners.astype(np.float32), padding)
            batches.append(
                [_compute_tile_statistics(self.activation, corners, tile) for tile in row_tiles]
            )
        sums = [
            jax.tree.map(lambda *arrays: np.sum(arrays, 0, np.float64), *batch)
            for batch in jax.device_get(batches)
        ]
        return index_leaves(concatenate_leaves(sums), slice(len(regions.low)))

    def bound_residuals(
        self, statistics: _RegionStatistics, row_weight: float
    ) -> tuple[np.ndarray, float]:
        """Return a high quantile of each region's sum_i s_i residual_i, and a bound on E max.

        Each region has a grid so fine that every residual is within `grid_error` of one at a grid
        point on each row, and Massart's lemma applies to those. For signs, sum_i |residual_i| is
        a bound too. `statistics` are sums over 1 / `row_weight` of the rows.
        """
        row_count = len(self.x)
        axis_count = statistics.residuals_per_axis.shape[1]
        grid_error = FINE_RTOL / 10 * statistics.compute_max_output_norm(row_weight) / row_count
        input_ranges = np.sqrt(statistics.squared_input_ranges)
        points_per_axis = 1 + self.activation.lipschitz * axis_count * input_ranges / grid_error
        z_score = math.sqrt(2 * math.log(2 * (points_per_axis**axis_count).sum()))
        quantiles = z_score * np.sqrt(row_weight * statistics.squared_residuals)
        if self.signs_only:
            quantiles = np.minimum(quantiles, row_weight * statistics.residuals)
        return quantiles, quantiles.max() * (1 + z_score**-2) + grid_error * row_count

    def create_initial_regions(self) -> _Regions:
        feature_count = self.x.shape[1]
        # The negative of an odd unit is a unit, so half of the orthants are enough.
        simplices = [
            np.diag(signs)
            for signs in itertools.product((1.0, -1.0), repeat=feature_count)
            if signs[0] > 0 or not self.activation.is_odd
        ]
        rows = subsample_rows(self.x, SAMPLED_ROW_COUNT).astype(np.float64)
        _, (largest, *others), axes = np.linalg.svd(rows, full_matrices=False)
        if feature_count == 3 and largest > MIN_SINGULAR_VALUE_RATIO * max(others, default=0):
            simplices = [half for face in simplices for half in _split_triangle(face, axes[0])]
        intervals = [((0, 1), (-1, 1))]  # of the coordinates t and b
        if self.activation.is_homogeneous:
            # A ReLU unit's correlation is largest on the boundary, where t = 1 or |b| = 1.
            intervals = [((1, 1), (-1, 1))]
            intervals += [((0, 1), (b, b)) for b in (-1, 1) if self.bias]
        inner = [(0, 1)] * (feature_count - 1)
        boxes = [np.array([t, *inner, b], float).T for t, b in intervals]
        regions = [(*box, simplex) for box in boxes for simplex in simplices]
        return _Regions(*map(np.array, zip(*regions, strict=True)))


def _split_triangle(vertices: np.ndarray, direction: np.ndarray) -> list[np.ndarray]:
    """Return two triangles whose common base is orthogonal to `direction`.

    On uncentered rows, units change quickly only along the principal axis, so aligned regions need
    to be thin only along it.
    """
    projections = vertices @ direction
    first, second, third = vertices[projections.argsort()]
    low, middle, high = np.sort(projections)
    fraction = (middle - low) / (high - low) if high > low else 0
    crossing = first + (third - first) * fraction
    return [np.stack([apex, second, crossing]) for apex in (first, third)]


def build_unit_cover(
    net: Architecture, x: np.ndarray, max_region_count: int, signs_only: bool
) -> UnitCover | None:
    """Return a cover of the first hidden units, or None if it cannot improve on contraction.

    The regions with the largest residuals on a subsample are bisected until all meet the tolerance
    or there are `max_region_count`. The final bound uses every row. If `signs_only`, it need not
    hold for Gaussian multipliers.
    """
    activation = net.activation
    radius = float(net.radii[0])
    bias = float(net.bias)
    max_input = radius * float(np.abs(x).max()) + bias
    if not (max_input > 0 if activation.is_homogeneous else 1e-3 < max_input < 1e12):
        return None
    scale = max_input if activation.is_homogeneous else 1.0
    problem = _CoverProblem(activation, x, radius, bias, scale, signs_only)
    subsample = x[sample_row_indices(len(x), min(len(x), SAMPLED_ROW_COUNT))]
    row_weight = len(x) / len(subsample)
    regions = problem.create_initial_regions()
    statistics = problem.compute_statistics(regions, subsample)
    for _ in range(MAX_ROUND_COUNT):
        quantiles, _ = problem.bound_residuals(statistics, row_weight)
        rtol = FINE_RTOL if len(quantiles) < MAX_FINE_REGIONS else COARSE_RTOL
        threshold = max(rtol * statistics.compute_max_output_norm(row_weight), quantiles.max() / 2)
        indices = np.flatnonzero(quantiles > threshold)
        indices = indices[np.argsort(-quantiles[indices])[: max_region_count - len(quantiles)]]
        if not len(indices):
            break
        axes = statistics.residuals_per_axis[indices].argmax(1)
        halves = index_leaves(regions, indices).bisect_along(axes)
        kept_indices = np.delete(np.arange(len(quantiles)), indices)
        kept = index_leaves((regions, statistics), kept_indices)
        added = halves, problem.compute_statistics(halves, subsample)
        regions, statistics = concatenate_leaves([kept, added])
    if row_weight > 1:
        statistics = problem.compute_statistics(regions, x)
    _, residual = problem.bound_residuals(statistics, 1)
    if not residual < 2 * statistics.compute_max_output_norm(1):
        return None
    corners = regions.compute_corners(radius, bias).astype(np.float32).reshape(-1, x.shape[1] + 1)
    # Comparing rows as bytes is faster than np.unique(axis=0).
    units = np.unique(corners.view(f"V{corners[0].nbytes}")).view(np.float32)
    return UnitCover(units.reshape(-1, corners.shape[1]), 1.001 * residual * scale)
