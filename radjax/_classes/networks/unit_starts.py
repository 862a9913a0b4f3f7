"""Initial points for one hidden unit phi(v.x + b), with |v|_p <= radius and |b| <= bias.

Every function runs in NumPy or in JAX, depending on its arguments.
"""

import math
from typing import NamedTuple

import numpy as np
from jax import Array
lazy from jax.scipy import linalg as jax_linalg

from ..._core.array_api import get_namespace
from ..._core.arrays import subsample_rows
from ..._core.numerics import compute_norm, multiply_matrices, rescale_to_norm
from ..._ops.control_flow import select_branch
from ..._solvers.starts import Starts, select_top_starts
from .architecture import Architecture

SAMPLED_ROW_COUNT = 512
MAX_LEAST_SQUARES_FEATURES = 1024
RIDGE = 1e-3
MAX_SCALE_RATIO = 1e15  # between two features, so that the ratio stays finite
SATURATED_INPUT_STD = 16  # the standard deviation of its inputs at which a unit is nearly a sign
RANDOM_CANDIDATE_COUNT = 2048
MAX_SCREENED_FEATURES = 64  # with more, random candidates are no better than those on the axes


class UnitParams(NamedTuple):
    weights: Array
    bias: Array


def get_noise_shape(feature_count: int, restart_count: int) -> tuple[int, int]:
    """Return the shape of `noise`: one row per random candidate, and then one per restart."""
    random_count = RANDOM_CANDIDATE_COUNT if feature_count <= MAX_SCREENED_FEATURES else 0
    return random_count + restart_count, feature_count + 1


def create_unit_starts(
    net: Architecture, x: Array, multipliers: Array, restart_count: int, noise: Array
) -> Starts:
    """Return starts of which half are the best of many fixed candidates, and half small and dense.

    The candidates are better where the activation is nearly linear or homogeneous. Where it
    saturates they have a small gradient, and the dense starts are better.
    """
    xp = get_namespace(x)
    noise = noise.astype(x.dtype)
    radius = net.radii[0].astype(x.dtype)
    net = net._replace(radii=(radius,), bias=net.bias.astype(x.dtype))
    feature_count = x.shape[1]
    # An odd activation has the same score on both directions of an axis, up to its sign.
    axis_weights = [radius] if net.activation.is_odd else [radius, -radius]
    axis_count = feature_count * len(axis_weights)
    random_count = len(noise) - restart_count
    candidate_count = axis_count + random_count
    screened_count = min(restart_count // 2, candidate_count)
    dense = _create_dense_starts(net, x, multipliers, noise[screened_count - restart_count :])
    if not screened_count:
        return dense
    random_units = _create_random_candidates(net, x, noise[:random_count]) if random_count else None

    def compute_outputs(rows: Array) -> Array:
        inputs = [weight * rows for weight in axis_weights]
        if random_units:
            inputs.append(rows @ random_units.weights.T + random_units.bias)
        return net.activation.function(xp.concatenate(inputs, 1))

    indices, signs = select_top_starts(
        compute_outputs, x, multipliers, candidate_count, screened_count, True
    )
    is_on_axis = indices[..., None] % feature_count == xp.arange(feature_count)
    weights = xp.where(indices < feature_count, radius, -radius)[..., None] * is_on_axis
    biases = xp.zeros_like(signs)
    if random_units:
        is_random = indices >= axis_count
        unit_indices = xp.maximum(indices - axis_count, 0)
        weights = xp.where(is_random[..., None], random_units.weights[unit_indices], weights)
        biases = is_random * random_units.bias[unit_indices]
    return dense.concatenate(Starts(UnitParams(weights, biases), signs))


def _rescale_to_boundary(net: Architecture, weights: Array) -> Array:
    norms = compute_norm(weights, net.p, axis=-1, keepdims=True)
    return rescale_to_norm(weights, norms, net.radii[0])


def _create_dense_starts(net: Architecture, x: Array, multipliers: Array, noise: Array) -> Starts:
    """Return unsaturated starts: two along the best linear direction, and the others at random.

    The first two have opposite signs, of which an odd activation needs only one. If the radius
    hardly constrains it, its second start is a saturated least-squares fit, which gradient steps
    would not reach on correlated features.
    """
    xp = get_namespace(x)
    activation = net.activation
    feature_count = x.shape[1]
    rows = subsample_rows(x, SAMPLED_ROW_COUNT)
    products = second_weights = multipliers @ x
    if activation.is_odd:
        second_weights = xp.broadcast_to(noise[1 % len(noise), 1:], products.shape)
    if activation.is_odd and feature_count <= MAX_LEAST_SQUARES_FEATURES:
        # A square that overflows or underflows still compares correctly.
        square_sum = xp.square(net.radii[0] * rows).sum()
        is_unconstrained = square_sum > len(rows) * feature_count ** (2 / net.p)
        second_weights = select_branch(
            is_unconstrained, lambda: _fit_least_squares(x, products), lambda: second_weights
        )
    indices = xp.arange(len(noise))[:, None]
    weights = xp.where(indices == 1, second_weights[:, None], noise[:, 1:])
    weights = _rescale_to_boundary(net, xp.where(indices == 0, products[:, None], weights))
    max_bias = net.bias
    if not activation.is_homogeneous:
        input_stds = math.sqrt(math.pi / 2) * xp.abs(weights @ rows.T).mean(-1, keepdims=True)
        is_saturated = activation.is_odd & (indices == 1)
        divisors = xp.where(is_saturated, input_stds / SATURATED_INPUT_STD, input_stds)
        weights = weights / xp.maximum(divisors, 1)
        max_bias = xp.minimum(max_bias, 1)
    # An odd activation reaches the other sign by negating the unit.
    signs = xp.where(activation.is_odd | (indices % 2 == 0), 1, -1).astype(x.dtype)
    shape = weights.shape[:2]
    biases = xp.broadcast_to(max_bias * xp.tanh(noise[:, 0]), shape)
    return Starts(UnitParams(weights * signs, biases), xp.broadcast_to(signs[:, 0], shape))


def _fit_least_squares(x: Array, products: Array) -> Array:
    """Return the ridge regression weights, up to a factor, from each draw's `multipliers @ x`.

    The ridge of each column is relative to its norm.
    """
    xp = get_namespace(x)
    scales = xp.abs(x).max(0)
    scaled = rescale_to_norm(x, scales, 1)
    gram = multiply_matrices(scaled.T, scaled)
    gram = xp.where(xp.eye(len(gram), dtype=bool), xp.maximum(gram, 1) * (1 + RIDGE), gram)
    targets = rescale_to_norm(products, scales, 1).T
    if xp is np:
        weights = np.linalg.solve(gram, targets)
    else:
        weights = jax_linalg.solve(gram, targets, assume_a="pos")
    return xp.nan_to_num(rescale_to_norm(weights.T, scales, scales.max()), posinf=0, neginf=0)


def _create_random_candidates(net: Architecture, x: Array, noise: Array) -> UnitParams:
    """Return units whose hyperplanes split the sample evenly, at any scaling of the features."""
    xp = get_namespace(x)
    rows = subsample_rows(x, SAMPLED_ROW_COUNT)
    max_abs_values = xp.abs(rows).max(0)
    scales = xp.maximum(max_abs_values, np.finfo(x.dtype).tiny)
    _, singular_values, axes = xp.linalg.svd(rows / scales, full_matrices=False)
    singular_values = xp.maximum(singular_values, 1e-4 * singular_values[0] + 1e-30)
    weights = (noise[:, : len(axes)] / singular_values) @ axes
    # A feature that is zero on every row would use the whole radius and change no output.
    weights *= xp.where(max_abs_values > 0, xp.minimum(scales.max() / scales, MAX_SCALE_RATIO), 0)
    weights = _rescale_to_boundary(net, weights)
    hyperplane_rows = rows[xp.arange(len(noise)) % len(rows)]
    return UnitParams(weights, xp.clip(-(weights * hyperplane_rows).sum(1), -net.bias, net.bias))
