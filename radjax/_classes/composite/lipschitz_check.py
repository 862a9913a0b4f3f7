"""A search for inputs that contradict a declared Lipschitz constant. It cannot prove one."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..._core.arrays import subsample_rows
from ..._core.numerics import compute_norm, get_dual_exponent, guard_divisor, stop_gradient
from ..._core.pytree import index_leaves, stack_leaves
from ..._ops.program import jit
from ..._solvers.parameterizations.base import Parameterization
from .functions import SEGMENT_COUNT, LipschitzMap

BISECTION_COUNT = 24  # of each row's steepest segment, to find a narrow ramp or a discontinuity
MAX_CHECKED_ENTRIES = 2**17
MAX_CROSS_ROW_VALUES = 2**12
SLOPE_RTOL = 1e-3
VALUE_ROUNDING = 2.0**-19  # relative to the magnitude of a function's inputs and outputs
DERIVATIVE_POSITION = 0.382  # along a segment; kinks tend to lie at simple fractions
RANDOM_PERIOD = 61  # random points repeat after this many rows

# The two endpoints of segments, each of shape (segments, inputs, rows).
type Segments = tuple[Array, Array]


class SteepestSegment(NamedTuple):
    """The two inputs, on one row, between which the function exceeds its constant the most."""

    excess: Array  # positive if the constant is contradicted
    first: Array
    second: Array
    slope: Array


@jit
def find_steepest_segment(
    function: LipschitzMap, parts: tuple[Parameterization, ...]
) -> SteepestSegment:
    """Check finite differences, and also derivatives unless the class has finitely many values."""
    function, parts = stop_gradient((function, parts))
    row_values = parts[0].list_row_values() if len(parts) * function.output_count == 1 else None
    if row_values is None:
        attained = [part.compute_intervals()[2:] for part in parts]
        function, low, high = _subsample_boxes(
            function, *map(function.stack_inputs, zip(*attained, strict=True))
        )
        segments = _append_bisections(function, *_create_segments(low, high))
        results = [
            _check_differences(function, *segments),
            _check_derivatives(function, *segments, low < high),
        ]
    else:
        values = subsample_rows(row_values.T, max(MAX_CHECKED_ENTRIES // len(row_values), 2))
        points = jnp.sort(values, 0)[:, None]
        results = [_check_differences(function, points, jnp.roll(points, 1, 0))]
        if function.labels is None:
            # Every row has the same function, so values on different rows can contradict it too.
            points = jnp.sort(subsample_rows(points.ravel(), MAX_CROSS_ROW_VALUES))[None, None]
            results.append(_check_differences(function, points, jnp.roll(points, 1, 2)))
    stacked = stack_leaves(results)
    return index_leaves(stacked, stacked.excess.argmax())


def _subsample_boxes(
    function: LipschitzMap, low: Array, high: Array
) -> tuple[LipschitzMap, Array, Array]:
    """Reduce a large sample to evenly spaced rows and the rows with the most extreme values."""
    if low.size <= MAX_CHECKED_ENTRIES:
        return function, low, high
    input_count, row_count = low.shape
    count = max(MAX_CHECKED_ENTRIES // input_count // 4, 1)
    extreme_rows = [lax.top_k(limit.sum(0), min(count, row_count))[1] for limit in (high, -low)]
    spaced_rows = subsample_rows(jnp.arange(row_count, dtype=jnp.int32), 2 * count)
    rows = jnp.concatenate([spaced_rows, *extreme_rows])
    if function.labels is not None:
        function = eqx.tree_at(lambda function: function.labels, function, function.labels[rows])
    return function, low[:, rows], high[:, rows]


def _evaluate_points(function: LipschitzMap, points: Array) -> Array:
    return jax.vmap(function.apply_to_stacked)(points)


def _create_segments(low: Array, high: Array) -> Segments:
    """Return segments in each row's box: a grid for one input, and random ones for several."""
    input_count, row_count = low.shape
    if input_count == 1:
        points = jnp.linspace(low, high, SEGMENT_COUNT + 1)
    else:
        fractions = np.random.default_rng(0).random((SEGMENT_COUNT + 1, input_count, RANDOM_PERIOD))
        fractions = jnp.asarray(fractions, jnp.float32)
        points = low + (high - low) * fractions[..., jnp.arange(row_count) % RANDOM_PERIOD]
    return points[:-1], points[1:]


def _append_bisections(function: LipschitzMap, first: Array, second: Array) -> Segments:
    """Return the segments, followed by the successive halves of each row's steepest one."""

    def compute_change(start: Array, end: Array) -> Array:
        return jnp.abs(_evaluate_points(function, start) - _evaluate_points(function, end))

    def bisect_segment(segment: Segments, _: None) -> tuple[Segments, Segments]:
        start, end = segment
        middle = (start + end) / 2
        is_first_steeper = (compute_change(start, middle) > compute_change(middle, end))[:, None]
        start = jnp.where(is_first_steeper, start, middle)
        end = jnp.where(is_first_steeper, middle, end)
        return (start, end), (start[0], end[0])

    lengths = compute_norm(first - second, function.p, axis=1)
    slopes = compute_change(first, second) / guard_divisor(lengths)
    indices = slopes.argmax(0)[None, None]
    initial = jnp.take_along_axis(first, indices, 0), jnp.take_along_axis(second, indices, 0)
    _, (starts, ends) = lax.scan(bisect_segment, initial, length=BISECTION_COUNT)
    return jnp.concatenate([first, starts]), jnp.concatenate([second, ends])


def _check_differences(function: LipschitzMap, first: Array, second: Array) -> SteepestSegment:
    """Compare finite differences with the constant, allowing for the function's rounding errors.

    Those may scale with its inputs, its labels, its outputs, 1, or its intermediate values.
    """
    values = _evaluate_points(function, first)
    changes = jnp.abs(values - _evaluate_points(function, second))
    lengths = compute_norm(first - second, function.p, axis=1)
    magnitudes = jnp.maximum(jnp.abs(first), jnp.abs(second)).max(1)
    if function.labels is not None:
        magnitudes += jnp.abs(1.0 * function.labels).reshape(first.shape[2], -1).max(1)
    error = VALUE_ROUNDING * (1 + jnp.abs(values).max(0) + function.lipschitz * magnitudes)
    max_changes = function.lipschitz * lengths + SLOPE_RTOL * jnp.ptp(values, 0) + error
    return _select_steepest(changes / max_changes, first, second, changes / lengths)


def _check_derivatives(
    function: LipschitzMap, first: Array, second: Array, is_varying: Array
) -> SteepestSegment:
    """Compare derivatives with the constant. They stay accurate where differences cancel."""
    points = first + DERIVATIVE_POSITION * (second - first)
    gradients = jax.grad(lambda points: _evaluate_points(function, points).sum())(points)
    # Bisection converges to a kink, where the derivative is only a convention.
    is_interior = ((points != first) & (points != second)).any(1, keepdims=True)
    gradients = jnp.where(is_varying & is_interior & jnp.isfinite(gradients), gradients, 0)
    slopes = compute_norm(gradients, get_dual_exponent(function.p), axis=1)
    max_slope = function.lipschitz * (1 + SLOPE_RTOL)
    return _select_steepest(slopes / max_slope, first, second, slopes)


def _select_steepest(ratios: Array, first: Array, second: Array, slopes: Array) -> SteepestSegment:
    excess = jnp.nan_to_num(ratios - 1, nan=-1)
    segment, row = jnp.unravel_index(excess.argmax(), excess.shape)
    return SteepestSegment(*(array[segment, ..., row] for array in (excess, first, second, slopes)))
