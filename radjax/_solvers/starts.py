"""Initial points for the ascent: candidates for generic classes, and selection among them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import ArrayLike

from .._core.array_api import find_top_indices, get_namespace
from .._core.arrays import subsample_rows
from .._core.numerics import ceil_divide
from .._core.pytree import index_leaves
from .._core.types import AnyArray
from .._ops.backend import get_backend
from .._ops.program import jit
from .._ops.tiling import floor_power_of_two
from .constraints import Params
from .objective import sum_over_row_tiles
from .parameterizations.base import InitConfig, Parameterization, RowIntervals
from .parameterizations.model import ModelParameterization, count_weights, generate_noise_like

HOST_TILE_ENTRIES = 2**18  # keeps the temporary arrays of NumPy in the cache
SHRINK_FACTORS = tuple(4.0**-power for power in range(16))
SATURATION_ROW_COUNT = 32
MODEL_CANDIDATE_COUNT = 512
MAX_SCREENED_COST = 2**14  # multiplications for each row; a larger model gets no random candidates
# The noise fraction and scale of the starts that are fitted to each draw, in their order of use.
FITTED_INIT_CONFIGS = (
    (0, 1),
    (0.1, 0.2),
    (0.3, 1),
    (0.1, 0.02),
    (0.6, 0.5),
    (0.1, 1),
    (0.4, 0.1),
    (0.6, 1),
)
RANDOM_INIT_CONFIGS = ((1, 1), (1, 1), (1, 0.3), (1, 0.05))
MAX_CANDIDATE_COUNT = 4096


class Starts(NamedTuple):
    """Every array has the leading axes (draws, restarts)."""

    params: Params
    signs: Any  # +1 or -1: a restart maximizes the objective for this times the multipliers

    def concatenate(self, other: Starts) -> Starts:
        xp = get_namespace(self, other)

        def concatenate_leaves(first: AnyArray, second: AnyArray) -> AnyArray:
            return xp.concatenate([first, second.astype(first.dtype)], 1)

        return jax.tree.map(concatenate_leaves, self, other)


def select_top_starts(
    compute_outputs: Callable[[Any], Any],
    x: AnyArray,
    multipliers: AnyArray,
    candidate_count: int,
    count: int,
    either_sign: bool,
) -> tuple[Any, Any]:
    """Return the (draws, count) indices and signs of the candidates that best fit each draw.

    `compute_outputs(rows)` gives the (rows, candidate_count) outputs on some rows of `x`. They do
    not depend on the draw, so one matrix product scores them for all (draws, n) `multipliers`.
    For a class with several outputs, both arrays have a last axis for those.
    """

    def score_tile(rows: AnyArray, weights: AnyArray) -> AnyArray:
        outputs = compute_outputs(rows).astype(weights.dtype)
        if weights.ndim == 2:
            return weights.T @ outputs
        return xp.tensordot(weights, outputs, ((0, 2), (0, 2)))

    xp = get_namespace(x, multipliers)
    tile_entries = HOST_TILE_ENTRIES if xp is np else get_backend().search_tile_entries
    scores = sum_over_row_tiles(
        score_tile, x, multipliers.swapaxes(0, 1), tile_entries // candidate_count
    )
    indices = find_top_indices(xp.abs(scores) if either_sign else scores, count)
    is_negative = (xp.take_along_axis(scores, indices, 1) < 0) & either_sign
    return indices, xp.where(is_negative, -1, 1).astype(multipliers.dtype)


def is_model_screened(model: ModelParameterization, restart_count: int) -> bool:
    """Whether some starts are selected for each draw. If not, none depends on the multipliers."""
    return restart_count >= 8 and model.cost_per_row <= MAX_SCREENED_COST


def create_model_starts(
    model: ModelParameterization,
    multipliers: Array,
    restart_count: int,
    either_sign: bool,
    key: AnyArray,
) -> Starts:
    """Create starts from the initial model, unsaturated random models, and screened candidates.

    Only a small model has candidates. With `either_sign`, each start that all draws share is used
    with both signs.
    """
    is_screened = is_model_screened(model, restart_count)
    screened_count = min(restart_count // 2, MODEL_CANDIDATE_COUNT // 8) if is_screened else 0
    sign_count = 1 + either_sign
    shared_indices = jnp.arange(max(restart_count - screened_count, sign_count))
    distinct_count = ceil_divide(len(shared_indices), sign_count)
    point_count = distinct_count + MODEL_CANDIDATE_COUNT * is_screened

    def create_point(noise: Params, index: Array) -> Params:
        return model.create_random_params(noise, on_boundary=index % 2 == 1)

    noise = generate_noise_like(key, model.initial_params, point_count)
    points = jax.vmap(create_point)(noise, jnp.arange(point_count))
    distinct = index_leaves(model.initial_params, None)
    if distinct_count > 1:
        random = index_leaves(points, slice(1, distinct_count))
        random = jax.vmap(lambda params: _shrink_saturated_arrays(model, params))(random)
        distinct = jax.tree.map(lambda *leaves: jnp.concatenate(leaves), distinct, random)
    params = index_leaves(distinct, shared_indices // sign_count)
    shared = Starts(params, (1 - 2 * (shared_indices % sign_count)).astype(multipliers.dtype))
    shared = jax.tree.map(lambda leaf: lax.broadcast(leaf, (len(multipliers),)), shared)
    if not is_screened:
        return shared
    candidates = jax.vmap(model.constraint.project)(
        index_leaves(points, slice(distinct_count, None))
    )

    def compute_outputs(rows: Array) -> Array:
        return jax.vmap(model.predict_rows, (0, None), 1)(candidates, rows)

    # Without centering, the candidates that are constant on the sample would fill all the starts.
    is_row = (multipliers != 0).any(0)
    totals = multipliers.sum(1, keepdims=True)
    centered = multipliers - is_row * totals / jnp.maximum(is_row.sum(0), 1)
    output_count = MODEL_CANDIDATE_COUNT * model.activation_count
    indices, signs = select_top_starts(
        compute_outputs, model.x, centered, output_count, screened_count, either_sign
    )
    return shared.concatenate(Starts(index_leaves(candidates, indices), signs))


def _shrink_saturated_arrays(model: ModelParameterization, params: Params) -> Params:
    """Scale each array in turn by the smallest factor that keeps half the maximum output spread.

    A bounded activation saturates on large inputs, so its weights shrink until it does not. An
    array that the output is proportional to, or does not depend on, keeps its scale.
    """
    rows = subsample_rows(model.x, SATURATION_ROW_COUNT)
    leaves, structure = jax.tree.flatten(params)
    shrink_factors = jnp.asarray(SHRINK_FACTORS, jnp.float32)

    def scale_params(factors: Array) -> Params:
        return structure.unflatten(
            [leaf * factors[index].astype(leaf.dtype) for index, leaf in enumerate(leaves)]
        )

    def compute_spread(factors: Array) -> Array:
        outputs = model.predict_rows(scale_params(factors), rows)
        return jnp.nan_to_num(jnp.abs(outputs - outputs[0]).mean(), posinf=0)

    def shrink_array(index: Array, factors: Array) -> Array:
        spreads = lax.map(
            lambda factor: compute_spread(factors.at[index].set(factor)), shrink_factors
        )
        keeps_half_spread = spreads >= spreads.max() / 2
        has_no_effect = keeps_half_spread[-1]
        min_factor = jnp.where(keeps_half_spread, shrink_factors, 1).min()
        return factors.at[index].set(jnp.where(has_no_effect, 1, min_factor))

    factors = lax.fori_loop(0, len(leaves), shrink_array, jnp.ones(len(leaves), jnp.float32))
    return scale_params(factors)


@jit
def create_composite_starts(
    parameterization: Parameterization, multipliers: Array, restart_count: int, key: AnyArray
) -> tuple[Starts, Array, RowIntervals | None]:
    """Create starts of which half are fitted to each draw, and half are its best candidates.

    Also return each draw's correlation with the mean of the random candidates, and the row
    intervals if signs may be ambiguous. In that case the mean may lie outside the convex hull of
    the class.
    """
    zero_params = parameterization.create_zero_params()
    row_count = parameterization.row_count
    screened_count = restart_count // 2
    fitted_count = restart_count - screened_count
    candidate_size = row_count * parameterization.activation_count + count_weights(zero_params)
    candidate_cost = row_count * parameterization.cost_per_row
    # With no screened start, the candidates only give the baseline.
    max_count = min(2**23 / candidate_size, 2**29 / candidate_cost) if screened_count else 1
    candidate_count = max(floor_power_of_two(max_count, 32, MAX_CANDIDATE_COUNT), screened_count)
    noise = generate_noise_like(key, zero_params, candidate_count + fitted_count)

    def create_points(weights: Array, first: int, count: int, init_configs: ArrayLike) -> Params:
        """Create `count` points from the noise at index `first` on, cycling over `init_configs`."""

        def create_point(noise: Params, init_config: InitConfig) -> Params:
            point = parameterization.create_start(weights, noise, init_config)
            return jax.tree.map(lambda leaf, zero: leaf.astype(zero.dtype), point, zero_params)

        selected_noise = index_leaves(noise, slice(first, first + count))
        cycled = jnp.asarray(np.resize(init_configs, (count, 2)), jnp.float32)
        return jax.vmap(create_point)(selected_noise, InitConfig(*cycled.T))

    def create_fitted_points(weights: Array) -> Params:
        return create_points(weights, candidate_count, fitted_count, FITTED_INIT_CONFIGS)

    zero_weights = jnp.zeros_like(multipliers[0])
    candidates = create_points(zero_weights, 0, candidate_count, RANDOM_INIT_CONFIGS)
    candidates = jax.vmap(parameterization.constraint.project)(candidates)
    outputs = jax.vmap(lambda params: parameterization.compute_outputs(params, 1.0))(candidates)
    mask = outputs.ambiguous_sign_mask
    values = (outputs.values if mask is None else outputs.values * ~mask).T
    indices, signs = select_top_starts(
        lambda rows: rows, values, multipliers, 1, screened_count, either_sign=False
    )
    fitted_points = jax.vmap(create_fitted_points)(multipliers)
    fitted = Starts(fitted_points, jnp.ones((len(multipliers), fitted_count), multipliers.dtype))
    starts = fitted.concatenate(Starts(index_leaves(candidates, indices), signs))
    baseline = (multipliers * values.mean(1)).sum(1).astype(multipliers.dtype)
    return starts, baseline, None if mask is None else parameterization.compute_intervals()
