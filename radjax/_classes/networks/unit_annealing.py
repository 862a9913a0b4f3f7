"""A search for one hidden unit with a bounded activation and an l1 ball so large that it saturates.

Such a unit is nearly a halfspace. Projected gradient steps stall there, since few rows have a
gradient and correlated features make it ill-conditioned. Every function runs in NumPy or in JAX,
depending on its arguments.
"""

import math

import jax
import numpy as np

from ..._core.array_api import get_namespace
from ..._core.arrays import Rows, subsample_rows
from ..._core.checks import is_traced, is_tracing
from ..._core.numerics import compute_norm, guard_divisor, multiply_matrices, stop_gradient
from ..._core.types import AnyArray
from ..._ops.backend import get_backend
from ..._ops.float64 import run_in_float64
from ..._ops.program import copy_to_device, copy_to_host, jit_unless_on_host
from ..._ops.tiling import view_on_host
from ..._solvers.annealing import (
    FITTED_TEMPERATURE,
    MIN_TEMPERATURE,
    SCREENED_TEMPERATURE,
    AnnealingProblem,
    anneal_directions,
)
from ..._solvers.parameterizations.affine import whiten_rows
from .architecture import Architecture
from .unit_starts import MAX_LEAST_SQUARES_FEATURES, SAMPLED_ROW_COUNT, SATURATED_INPUT_STD

STEP_COUNT = 32
RESTART_DIVISOR = 8  # of the ascent's number of restarts
# The ascent alone is as good unless the radius times the root mean square of x exceeds both
# MIN_AXIS_INPUT and MIN_DENSE_INPUT sqrt(d). Those are inputs of a unit with 1 and with d weights.
MIN_AXIS_INPUT, MIN_DENSE_INPUT = 64, 4
PROBED_ROW_COUNT = 64
MIN_BIAS = 8  # a smaller bias would keep a unit that uses it from saturating
TANH_WIDTH = 1.3  # the temperature at which the surrogate is closest to tanh
RELATIVE_RIDGE = 1e-7
MAX_SCALED_ENTRY = 1e12  # keeps the Gram matrix finite
MAX_GRAM_ROW_COUNT = 4096
MAX_UNSHIFTED_TEMPERATURE = 0.03  # a shifted surrogate gives margins too small for a smoother unit


def count_annealed_restarts(ascent_restart_count: int) -> int:
    return max(ascent_restart_count // RESTART_DIVISOR, 1)


def has_saturated_units(net: Architecture, x: Rows) -> bool:
    """Whether the annealing applies, and may exceed the ascent. It is False for a tracer.

    A conditional would instead lengthen every traced search's program by half.
    """
    activation = net.activation
    feature_count = x.shape[1]
    is_supported = not activation.is_homogeneous and feature_count <= MAX_LEAST_SQUARES_FEATURES
    if not is_supported or is_traced(net.radii[0], x):
        return False
    with jax.ensure_compile_time_eval():
        rows = np.asarray(subsample_rows(view_on_host(x), PROBED_ROW_COUNT), np.float64)
    slope = activation.lipschitz / activation.amplitude * float(net.radii[0])
    threshold = max(MIN_AXIS_INPUT, MIN_DENSE_INPUT * math.sqrt(feature_count))
    return slope * float(compute_norm(rows)) > threshold * math.sqrt(rows.size)


def search_saturated_unit(
    net: Architecture,
    x: AnyArray,
    multipliers: AnyArray,
    start_weights: AnyArray,
    draw_count: int,
    max_step_count: int,
) -> AnyArray:
    """Return an attained |sum_i s_i phi(v.x_i + b)| for each draw.

    `start_weights` are the (draws, restarts, 1, d) starts of the ascent, the screened ones last.
    On a CPU the search runs in NumPy, so that a new radius compiles nothing.
    """
    is_on_host = get_backend().shares_host_memory and not is_tracing()
    transfer = copy_to_host if is_on_host else copy_to_device
    inputs = stop_gradient(transfer((net, x, multipliers, start_weights)))
    net, x, multipliers, start_weights = inputs
    basis_shape = jax.ShapeDtypeStruct((x.shape[1] + 1,) * 2, x.dtype)
    basis = run_in_float64(_compute_basis, basis_shape, net, x)
    problem, scaled_multipliers, starts = _create_problem(net, x, multipliers, start_weights, basis)
    problem = problem._replace(step_count=np.int32(min(STEP_COUNT, max_step_count)))
    directions = anneal_directions(problem, scaled_multipliers, starts, draw_count)
    return copy_to_host(_evaluate_units(net, x, multipliers, directions, basis))


@jit_unless_on_host
def _compute_basis(net: Architecture, x: AnyArray) -> AnyArray:
    """Return the (d + 1, d + 1) matrix that maps a direction to the weights and then the bias.

    It maps the unit sphere to an ellipsoid, on which either the inputs have a root mean square of
    1, or SATURATED_INPUT_STD times the weights about reaches the radius. So it whitens the rows,
    except along directions of too little variance to saturate a unit.
    """
    xp = get_namespace(x)
    feature_count = x.shape[1]
    rows = subsample_rows(x, MAX_GRAM_ROW_COUNT).astype(np.float64)
    rows = xp.concatenate([rows, xp.ones_like(rows[:, :1])], 1)
    radius, bias = (xp.asarray(limit, np.float64) for limit in (net.radii[0], net.bias))
    limits = xp.full(feature_count, radius / math.sqrt(feature_count))
    limits = xp.append(limits, xp.where(bias >= MIN_BIAS, bias, 0)) / SATURATED_INPUT_STD
    scales = xp.abs(rows).max(0)
    limits = xp.minimum(limits, MAX_SCALED_ENTRY / guard_divisor(scales)) * (scales > 0)
    rows *= limits
    gram = multiply_matrices(rows.T, rows) / len(rows)
    gram += xp.diag(1 + RELATIVE_RIDGE * xp.diag(gram))
    return whiten_rows(xp.diag(limits), gram)


def _convert_to_units(
    net: Architecture, directions: AnyArray, basis: AnyArray
) -> tuple[AnyArray, AnyArray]:
    """Return the weights and bias of each direction, and the factor that fills their limits."""
    xp = get_namespace(directions, basis)
    units = multiply_matrices(directions, basis.T)
    weight_factors = net.radii[0] / guard_divisor(xp.abs(units[:, :-1]).sum(1))
    biases = xp.abs(units[:, -1])
    bias_factors = xp.where(biases > 0, net.bias / guard_divisor(biases), np.inf)
    return units, xp.minimum(weight_factors, bias_factors).astype(units.dtype)


@jit_unless_on_host
def _create_problem(
    net: Architecture, x: AnyArray, multipliers: AnyArray, start_weights: AnyArray, basis: AnyArray
) -> tuple[AnnealingProblem, AnyArray, AnyArray]:
    """Return the problem, the rescaled multipliers, and the starts.

    The first start is the ridge regression, and the others fit the signs of the best screened
    units. The temperature ends at the width of the activation, for a typical direction.
    """
    xp = get_namespace(x)
    rows = multiply_matrices(x, basis[:-1]) + basis[-1]
    sampled_x, sampled_rows = (subsample_rows(array, SAMPLED_ROW_COUNT) for array in (x, rows))
    variances = xp.square(sampled_rows).mean(0)
    variance_sum = guard_divisor(variances.sum())
    # The direction of a ridge regression on random signs has variances like these.
    expected_direction = xp.sqrt(variances / variance_sum)
    input_std = xp.sqrt(guard_divisor((variances * xp.square(expected_direction)).sum()))
    signs = np.random.default_rng(0).choice([-1, 1], (1, len(basis))).astype(x.dtype)
    _, (factor,) = _convert_to_units(net, signs * expected_direction, basis)
    slope = net.activation.lipschitz / net.activation.amplitude
    final_temperature = xp.clip(TANH_WIDTH / (slope * factor * input_std), MIN_TEMPERATURE, 1)

    multipliers = multipliers / guard_divisor(xp.abs(multipliers).max(1, keepdims=True))
    ascent_restart_count = start_weights.shape[1]
    restart_count = count_annealed_restarts(ascent_restart_count)
    starts = (multipliers @ rows)[:, None]
    if restart_count > 1:
        screened = start_weights[:, -(ascent_restart_count // 2) :][:, : restart_count - 1, 0]
        gram = sampled_rows.T @ sampled_rows + xp.eye(len(basis), dtype=x.dtype)
        fitted = screened @ xp.linalg.solve(gram, sampled_rows.T @ sampled_x).T
        fitted /= guard_divisor(xp.abs(fitted).max(2, keepdims=True))
        starts = xp.concatenate([starts, fitted], 1)
    temperatures = np.where(np.arange(restart_count), SCREENED_TEMPERATURE, FITTED_TEMPERATURE)
    is_shifted = final_temperature < MAX_UNSHIFTED_TEMPERATURE
    problem = AnnealingProblem(
        rows=rows / input_std,
        initial_temperatures=xp.maximum(temperatures.astype(x.dtype), final_temperature),
        final_temperature=final_temperature,
        step_count=np.int32(0),
        dimension_ratio=is_shifted * variance_sum / len(x),
        min_margin=final_temperature / 2,
    )
    return problem, multipliers, starts


@jit_unless_on_host
def _evaluate_units(
    net: Architecture, x: AnyArray, multipliers: AnyArray, directions: AnyArray, basis: AnyArray
) -> AnyArray:
    """Evaluate each direction at the largest feasible scale, and return each draw's best value.

    The activation is c plus an odd function, so the unit or its negative attains the sum of the
    absolute values of the two terms.
    """
    xp = get_namespace(x)
    units, factors = _convert_to_units(net, directions.reshape(-1, len(basis)), basis)
    units *= factors[:, None]
    inputs = multiply_matrices(units[:, :-1], x.T) + units[:, -1:]
    center = net.activation.value_at_zero
    outputs = (net.activation.function(inputs) - center).reshape(*directions.shape[:2], -1)
    values = xp.abs((outputs * multipliers[:, None]).sum(2))
    values = xp.where(xp.isfinite(values), values, 0).max(1)
    return (values + center * xp.abs(multipliers.sum(1))).astype(x.dtype)
