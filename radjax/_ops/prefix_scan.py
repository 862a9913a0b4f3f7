"""The extreme prefix sums of multipliers in each feature's order, for stumps and trees.

With S_t the sum over the first t rows, a feature's best stump attains the largest |S_n - 2 S_t|
over its cuts. Runs of RUN_LENGTH sorted rows are scanned in parallel in int8, and then merged.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .._core.array_api import get_namespace
from .._core.checks import is_tracing
from .._core.numerics import ceil_divide
from .._core.threads import count_threads
from .._core.types import AnyArray, DynamicInt
from .backend import get_backend
from .control_flow import fold_range, map_range
from .multipliers import MultiplierGroup, MultiplierTile, apply_to_draws, load_unpacked_tile
from .program import jit_unless_on_host, map_in_threads
from .sorted_features import SortedFeatures
from .tiling import Tiles

RUN_LENGTH = 64  # a sum of this many signs fits in int8
MIN_THREADED_ENTRIES = 2**25  # rows times features times draws
HOST_PARALLEL_RUNS = 256
NO_RUN = -1


class PrefixExtrema(NamedTuple):
    """The sum of the multipliers of consecutive rows, and their extreme prefix sums at a cut."""

    total: AnyArray
    maximum: AnyArray
    minimum: AnyArray


class ScanState(NamedTuple):
    """The extrema of the runs so far, and optionally the index of a run that attains each.

    Zero is always a prefix sum, and its run is NO_RUN.
    """

    extrema: PrefixExtrema
    extreme_runs: tuple[AnyArray, AnyArray] | None  # of the maximum and of the minimum

    def append_runs(self, runs: PrefixExtrema, has_cut: AnyArray, first_run: Any) -> ScanState:
        """Append the consecutive runs on the first axis of `runs`."""
        xp = get_namespace(runs)
        total, maximum, minimum = self.extrema
        totals, maxima, minima = (field.astype(total.dtype) for field in runs)
        inclusive_sums = total + xp.cumsum(totals, axis=0, dtype=totals.dtype)
        exclusive_sums = inclusive_sums - totals
        maxima = xp.where(has_cut, exclusive_sums + maxima, 0)
        minima = xp.where(has_cut, exclusive_sums + minima, 0)
        extrema = PrefixExtrema(
            inclusive_sums[-1],
            xp.maximum(maximum, maxima.max(0)),
            xp.minimum(minimum, minima.min(0)),
        )
        if self.extreme_runs is None:
            return ScanState(extrema, None)

        def update_run(values: AnyArray, has_changed: AnyArray, run: AnyArray) -> AnyArray:
            offset = values.argmax(0) if len(values) > 1 else 0
            return xp.where(has_changed, first_run + offset, run).astype(run.dtype)

        maximum_run, minimum_run = self.extreme_runs
        maximum_run = update_run(maxima, extrema.maximum > maximum, maximum_run)
        minimum_run = update_run(-minima, extrema.minimum < minimum, minimum_run)
        return ScanState(extrema, (maximum_run, minimum_run))

    @property
    def side_suprema(self) -> tuple[AnyArray, AnyArray]:
        """The suprema over the stumps that are +1 below their cut, and over their negatives."""
        total, maximum, minimum = self.extrema
        return 2 * maximum - total, total - 2 * minimum


def load_row_multipliers(features: SortedFeatures, group: MultiplierGroup) -> MultiplierTile:
    """Load the unpacked multipliers of all rows, in int8 if they are integral."""
    on_host = isinstance(features.order, np.ndarray)
    return load_unpacked_tile(group, features.padded_row_count, on_host)


def compute_stump_suprema(features: SortedFeatures, group: MultiplierGroup) -> Any:
    """Compute each draw's supremum over the stumps of all features, with shape (width,)."""
    multipliers = load_row_multipliers(features, group)
    backend = get_backend()
    entry_count = features.order.size * group.width
    # XLA runs the scan on one CPU core, so a large one is split among threads.
    is_large = entry_count >= MIN_THREADED_ENTRIES
    is_threaded = backend.platform == "cpu" and is_large and not is_tracing()
    thread_count = count_threads() if is_threaded else 1
    call_count = max(ceil_divide(entry_count, backend.stump_call_entries), thread_count)
    features_per_call = ceil_divide(features.feature_count, call_count)
    call_count = ceil_divide(features.feature_count, features_per_call)

    def scan_features(index: DynamicInt) -> AnyArray:
        first_feature = np.int32(features_per_call) * index
        return _maximize_over_features(features, multipliers, first_feature, features_per_call)

    if thread_count > 1:
        suprema = map_in_threads(scan_features, range(call_count), thread_count=thread_count)
        return np.max(suprema, 0)
    return map_range(scan_features, call_count).max(0)


@jit_unless_on_host
def _maximize_over_features(
    features: SortedFeatures,
    multipliers: MultiplierTile,
    first_feature: int | DynamicInt,
    feature_count: int,
) -> AnyArray:
    def maximize_tile(tile: MultiplierTile) -> AnyArray:
        return compute_feature_suprema(features, tile.values, first_feature, feature_count).max(0)

    return apply_to_draws(maximize_tile, multipliers)


def compute_feature_suprema(
    features: SortedFeatures,
    multipliers: AnyArray,
    first_feature: int | DynamicInt = 0,
    feature_count: int | None = None,
) -> Any:
    """Compute the (feature_count, draws) suprema for (padded rows, draws) `multipliers`."""
    feature_count = feature_count or features.feature_count
    state = _scan_features(features, multipliers, first_feature, feature_count, tracks_runs=False)
    suprema = get_namespace(state).maximum(*state.side_suprema)
    return suprema.astype(np.promote_types(multipliers.dtype, np.float32))


def find_best_cuts(features: SortedFeatures, multipliers: jax.Array) -> jax.Array:
    """Find the cut with the largest |S_n - 2 S_t| for each column of `multipliers`.

    A cut is an index into the flattened `features`. The scan finds its run, so only that run's
    rows are gathered for each column separately.
    """
    state = _scan_features(features, multipliers, 0, features.feature_count, tracks_runs=True)
    assert state.extreme_runs is not None
    best = jnp.concatenate(state.side_suprema).argmax(0).astype(jnp.int32)
    is_minimum, feature_indices = jnp.divmod(best, features.feature_count)
    runs = jnp.take_along_axis(jnp.concatenate(state.extreme_runs), best[None], 0)[0]
    first_cuts = feature_indices * features.padded_row_count
    cuts = first_cuts + runs.clip(0) * RUN_LENGTH + jnp.arange(RUN_LENGTH, dtype=jnp.int32)[:, None]
    rows, is_cut = (jnp.asarray(array).ravel()[cuts] for array in features)
    sums = jnp.take_along_axis(multipliers, rows, 0).cumsum(0, multipliers.dtype)
    scores = jnp.where(is_cut, jnp.where(is_minimum, -1.0, 1.0) * sums, -jnp.inf)
    # The cut after the last row gives a constant, as the empty prefix does.
    last_cuts = first_cuts + features.padded_row_count - 1
    return jnp.where(runs == NO_RUN, last_cuts, cuts[0] + scores.argmax(0).astype(jnp.int32))


def _scan_features(
    features: SortedFeatures,
    multipliers: AnyArray,
    first_feature: int | DynamicInt,
    feature_count: int,
    tracks_runs: bool,
) -> ScanState:
    """Return the final state, whose arrays have the shape (feature_count, draws)."""
    xp = get_namespace(features, multipliers)
    draw_count = multipliers.shape[1]
    row_count = features.padded_row_count
    parallel_runs = HOST_PARALLEL_RUNS if xp is np else get_backend().stump_parallel_runs
    segments = Tiles.from_divisors(row_count // 2, parallel_runs * RUN_LENGTH // 2)
    runs_per_segment = 2 * segments.size // RUN_LENGTH
    max_block_size = max(parallel_runs * 256 // (runs_per_segment * max(draw_count, 256)), 1)
    block_count = ceil_divide(feature_count, max_block_size)
    block_size = ceil_divide(feature_count, block_count)

    def scan_block(block: DynamicInt) -> ScanState:
        indices = first_feature + block * block_size + xp.arange(block_size)
        indices = xp.minimum(indices, features.feature_count - 1)
        shape = block_size, segments.count, runs_per_segment, RUN_LENGTH
        # The axes become (segment, row of the run, run, feature).
        order, is_cut = (array[indices].reshape(shape).transpose(1, 3, 2, 0) for array in features)

        def add_segment(index: DynamicInt, state: ScanState) -> ScanState:
            runs = scan_prefix_extrema(multipliers, order[index], is_cut[index])
            has_cut = is_cut[index].any(0)[..., None]
            return _merge_runs(state, runs, has_cut, index * runs_per_segment)

        sum_dtype = np.int32 if multipliers.dtype == np.int8 else multipliers.dtype
        zeros = xp.zeros((block_size, draw_count), sum_dtype)
        no_runs = (xp.full(zeros.shape, NO_RUN, np.int32),) * 2 if tracks_runs else None
        initial = ScanState(PrefixExtrema(zeros, zeros, zeros), no_runs)
        return fold_range(add_segment, segments.count, initial)

    blocks = map_range(scan_block, block_count)
    return jax.tree.map(lambda leaf: leaf.reshape(-1, draw_count)[:feature_count], blocks)


def _merge_runs(
    state: ScanState, runs: PrefixExtrema, has_cut: AnyArray, first_run: DynamicInt
) -> ScanState:
    if get_namespace(runs) is np or not get_backend().has_cheap_control_flow:
        return state.append_runs(runs, has_cut, first_run)

    # XLA's cumulative sum on a CPU takes as long as the scan, and a loop over the runs far less.
    def append_run(index: DynamicInt, state: ScanState) -> ScanState:
        run, run_has_cut = jax.tree.map(lambda field: field[index][None], (runs, has_cut))
        return state.append_runs(run, run_has_cut, first_run + index)

    return fold_range(append_run, len(has_cut), state)


def scan_prefix_extrema(multipliers: Any, order: AnyArray, is_cut: AnyArray) -> PrefixExtrema:
    """Scan each run, in the dtype of `multipliers`. The other arrays are (RUN_LENGTH, *runs)."""
    xp = get_namespace(multipliers, order)
    unrolled_rows = 1 if xp is np else get_backend().stump_unrolled_rows
    order = order.reshape(-1, unrolled_rows, *order.shape[1:])
    is_cut = is_cut.reshape(order.shape)
    max_sum = RUN_LENGTH + 1 if multipliers.dtype == np.int8 else np.inf
    sentinel = np.asarray(max_sum, multipliers.dtype)

    def add_rows(index: DynamicInt, extrema: PrefixExtrema) -> PrefixExtrema:
        total, maximum, minimum = extrema
        if xp is np:
            rows = multipliers[order[index]]
        else:
            rows = multipliers.at[order[index]].get(mode="promise_in_bounds")
        for row, row_is_cut in zip(rows, is_cut[index], strict=True):
            total = total + row
            # Clipping excludes rows that are not cuts. NumPy would not vectorize a full `where`.
            limit = xp.where(row_is_cut[..., None], sentinel, -sentinel)
            maximum = xp.maximum(maximum, xp.minimum(total, limit))
            minimum = xp.minimum(minimum, xp.maximum(total, -limit))
        return PrefixExtrema(total, maximum, minimum)

    zeros = xp.zeros((*order.shape[2:], multipliers.shape[1]), multipliers.dtype)
    initial = PrefixExtrema(zeros, zeros - sentinel, zeros + sentinel)
    return fold_range(add_rows, len(order), initial)
