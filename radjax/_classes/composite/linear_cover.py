"""A finite cover of a Lipschitz function of a linear class with a few parameters.

Contraction treats the function as if it had its largest slope everywhere. A cover applies that
only to small boxes of parameters, and uses the function's own values at their centers.

Let N boxes with the centers c_j and a common shape contain the parameters, and let phi_i have the
Lipschitz constant L_i on row i. The supremum is at most that over the centers, plus the largest of

    A_j = sup over d in the box of sum_i s_i (phi_i(x_i.(c_j + d)) - phi_i(x_i.c_j)).

By contraction under the exponential function (Ledoux and Talagrand, proof of Theorem 4.12), the
moment generating function of A_j is at most that of sup_d sum_i s_i L_i x_i.d, which a box with k
axes attains at one of its 2^k corners. So Massart's lemma gives E max_j A_j <= r sqrt(2 ln(2^k N)),
where r is the largest norm of (L_i x_i.d)_i at a corner. The absolute value doubles N.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from ..._core.arrays import get_float_dtype
from ..._core.numerics import get_dual_exponent, multiply_bounds
from ..._solvers.parameterizations.affine import AffineParameterization
from ..._solvers.parameterizations.base import OFFSET_ROUNDING
from ..._solvers.parameterizations.pointwise import RowMap
from ...bounds._inequalities import bound_finite_maximum
from ..base import FunctionClass
from ..covered import CoveredRestriction
from ..finite import Finite
from .functions import apply_to_columns

MAX_COVERED_PARAMETERS = 5
MIN_BOX_COUNT, MAX_BOX_COUNT = 256, 4096
ENTRY_BUDGET = 2**23  # boxes times rows
MAX_GRID_RATIO = 8  # of the boxes that are tested to those that may be kept
RTOL_DIVISOR = 0.5  # the residual is much larger than the cover's confidence margin


class Boxes(NamedTuple):
    """Boxes of one shape: a row of `centers` for each, and half of their side along each axis."""

    centers: np.ndarray
    half_sides: np.ndarray


def cover_parameters(
    axis_norms: np.ndarray, ball_dimension: int, p: float, max_count: int
) -> Boxes:
    """Cover the unit lp ball on the first axes, times [-1, 1] on any other, with grid boxes.

    Each side, multiplied by its entry of `axis_norms`, has about the same length.
    """
    ratios = axis_norms / axis_norms.max()
    resolutions = np.geomspace(max_count, 1, 8 * max_count.bit_length())
    grids = np.maximum(np.round(resolutions[:, None] * ratios), 1).astype(int)
    for counts in grids[grids.prod(1, dtype=float) <= MAX_GRID_RATIO * max_count]:
        half_sides = 1 / counts
        centers = (2 * np.indices(counts).reshape(len(counts), -1).T + 1) * half_sides - 1
        nearest = np.maximum(abs(centers) - half_sides, 0)[:, :ball_dimension]
        is_kept = np.linalg.norm(nearest, p, axis=1) <= 1 + 1e-9
        if is_kept.sum() <= max_count:
            return Boxes(centers[is_kept], half_sides)
    raise AssertionError("the last grid is one box")


def restrict_to_cover(
    cls: FunctionClass,
    function: RowMap,
    linear: AffineParameterization,
    slopes: np.ndarray,
    signed: bool,
) -> CoveredRestriction | None:
    """Return the cover of `cls`, which is `function` of `linear`, if it may improve on contraction.

    `slopes` has the Lipschitz constant on each row, over the values that `linear` can take there.
    Clipping the centers' values to that range extends the function with the same constant.
    """
    row_count, feature_count = linear.features.high.shape
    box_count = min(ENTRY_BUDGET // row_count, MAX_BOX_COUNT)
    has_bias = bool(linear.bias)
    if feature_count + has_bias > MAX_COVERED_PARAMETERS or box_count < MIN_BOX_COUNT:
        return None
    x = sum(np.asarray(part, np.float64) for part in linear.features if part is not None)
    x = float(linear.radius) * np.asarray(x)
    max_values = np.linalg.norm(x, get_dual_exponent(linear.p), axis=1) + float(linear.bias)
    envelope = np.linalg.norm(multiply_bounds(slopes, max_values))
    if not 0 < envelope < math.inf:
        return None
    if linear.p == 2:  # the ball is invariant under rotation, so use the principal axes
        x = x @ np.linalg.eigh((slopes**2 * x.T) @ x).eigenvectors
    if has_bias:
        x = np.column_stack([x, np.full(row_count, float(linear.bias))])
    weighted = slopes[:, None] * x
    boxes = cover_parameters(np.linalg.norm(weighted, axis=0), feature_count, linear.p, box_count)
    corners = boxes.half_sides * list(itertools.product((-1, 1), repeat=x.shape[1]))
    log_count = math.log(len(corners) * len(boxes.centers) * (1 if signed else 2))
    residual = bound_finite_maximum(np.linalg.norm(weighted @ corners.T, axis=0).max(), log_count)
    if residual >= envelope:
        return None

    # Repeating centers gives the table one shape, so that a new radius compiles nothing.
    centers = np.resize(boxes.centers, (box_count, x.shape[1]))
    inputs = np.clip(x @ centers.T, -max_values[:, None], max_values[:, None])
    table = np.asarray(apply_to_columns(function, inputs.astype(get_float_dtype(inputs))))
    if not np.isfinite(table).all():
        return None
    rounding = OFFSET_ROUNDING * (slopes * max_values + abs(table).max(1)).sum()
    if signed:  # a fixed function's sum has mean zero, and would only add variance
        table = table - table.mean(1, keepdims=True)
    cover = Finite().restrict_to_sample(table)
    return CoveredRestriction(cls, row_count, cover, float(residual + rounding), RTOL_DIVISOR)
