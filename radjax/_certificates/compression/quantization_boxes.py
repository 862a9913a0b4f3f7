"""The description of an unchanged model by a quantization box that contains it.

"Some model in the box might misclassify this row" is a 0/1 loss that depends on the codeword
alone, and is never below the loss of a model in the box. So the Occam bound for that loss is an
upper bound on the risk of the model itself.
"""

import itertools
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from ..._core.tables import Table
from ..._core.threads import limit_thread_pools
from ..._dependence.units import Units
from ..._models.activations import ACTIVATIONS
from ..._models.dense_network import DenseNetwork
from ..._models.forest import Branches, Forest
from ..._models.representation import convert_to_float64
from ..._models.scored_sample import ScoredSample
from ..codes.codec import bound_code_length, count_uncompressed_bits
from ..codes.forests import QuantizedForest
from ..codes.layers import NARROW_RADIUS, QuantizedLayer, QuantizedNetwork, Readout
from ..codes.numbers import DyadicIntervals
from .objective import CompressionObjective, draw_sorted_subsample

MAX_SEARCH_ROWS = 1024
COARSE_PRECISIONS = np.arange(0.0, 25, 3)  # in bits
# Each refinement tries these offsets from the best precision so far.
PRECISION_REFINEMENTS = ((-2, -1, 1, 2), (-0.6, -0.4, -0.2, 0.2, 0.4, 0.6))
MAX_INTEGER = 2.0**40  # so that floating-point error stays far below half a step
MAX_LEVEL_COUNT = 512  # on each side of zero, in a model that is already quantized
VACUOUS_THRESHOLD = 0.995
MAX_EXPONENT_RANGE = 30  # between the steps of two inputs

type QuantizationBox = QuantizedNetwork | QuantizedForest
# From a precision in bits to a box, or to None if its integers would be too large.
type Quantizer = Callable[[float], QuantizationBox | None]


class DescriptionCost(NamedTuple):
    """The two arguments of the Occam bound."""

    bits: int
    possible_errors: float  # a row count, or the sum over groups of the fraction of their rows


class PrecisionTrial(NamedTuple):
    """The box that `quantize` returns for `precision`."""

    bound: float  # estimated from a subsample
    quantize: Quantizer
    precision: float
    box: QuantizationBox


def describe_model(
    sample: ScoredSample,
    units: Units,
    objective: CompressionObjective,
    generator: np.random.Generator,
) -> DescriptionCost:
    """The cost of the model's best box, or of its 64-bit words if those give a smaller bound."""
    error_count = units.compute_total(~(sample.build_pairwise_margins().min(1) > 0))
    uncompressed = DescriptionCost(count_uncompressed_bits(sample.representation), error_count)
    box = _find_box(sample, objective, generator)
    if box is None:
        return uncompressed
    quantized = DescriptionCost(
        bound_code_length(box, objective.feature_count, objective.class_count),
        units.compute_total(box.find_possible_errors(sample.x, sample.y) | sample.is_error),
    )

    def estimate_bound(cost: DescriptionCost) -> float:
        bound = objective.estimate_bound(cost.possible_errors / objective.row_count, cost.bits)
        return min(float(bound), VACUOUS_THRESHOLD)

    # If both are vacuous, the uncompressed one is returned, since it shows by how much.
    return min(uncompressed, quantized, key=estimate_bound)


@limit_thread_pools("blas")
def _find_box(
    sample: ScoredSample, objective: CompressionObjective, generator: np.random.Generator
) -> QuantizationBox | None:
    """The best box, or None for a kernel machine or a model whose boxes are vacuous."""
    model = sample.representation
    subsample = draw_sorted_subsample(sample, MAX_SEARCH_ROWS, generator)
    if isinstance(model, DenseNetwork):
        if sum(map(np.count_nonzero, model.weights)) > objective.bit_budget:
            return None
        subsample = subsample._replace(x=convert_to_float64(subsample.x))
        quantizers = [
            build_network_quantizer(model, subsample.x, per_input) for per_input in (False, True)
        ]
        return _search_precision([*quantizers, build_grid_quantizer(model)], subsample, objective)
    if isinstance(model, Forest):
        if len(model.values) * (1 + np.log2(objective.feature_count) / 2) > objective.bit_budget:
            return None
        quantize = build_forest_quantizer(model, find_empty_intervals(model.branches, sample.x))
        if model.weights is not None and np.ptp(model.weights) == 0:
            return quantize(None)
        return _search_precision([quantize], subsample, objective)
    return None


def _search_precision(
    quantizers: Iterable[Quantizer | None], sample: ScoredSample, objective: CompressionObjective
) -> QuantizationBox | None:
    """The box with the least estimated bound, by a coarse-to-fine grid search.

    Every box has at least the model's own errors, and a higher precision takes more bits. So the
    precisions of a quantizer stop at one that could not be the best even with no further error.
    """
    min_error = sample.is_error.mean()
    trials: list[PrecisionTrial] = []

    def try_precisions(quantize: Quantizer, precisions: Iterable[float]) -> None:
        for precision in precisions:
            if (box := quantize(precision)) is None:
                continue
            bits = objective.count_bits(box)
            limit = min(find_best_trial().bound, 1) if trials else math.inf
            if objective.estimate_bound(min_error, bits) > limit:
                return
            error = box.find_possible_errors(sample.x, sample.y).mean()
            bound = float(objective.estimate_bound(error, bits))
            trials.append(PrecisionTrial(bound, quantize, precision, box))

    def find_best_trial() -> PrecisionTrial:
        return min(trials, key=lambda trial: trial.bound)

    for quantize in filter(None, quantizers):
        try_precisions(quantize, COARSE_PRECISIONS)
    if not trials:
        return None
    for offsets in PRECISION_REFINEMENTS:
        best = find_best_trial()
        try_precisions(best.quantize, [best.precision + offset for offset in offsets])
    best = find_best_trial()
    return best.box if best.bound < VACUOUS_THRESHOLD else None


def round_to_exponents(magnitudes: np.ndarray, per_input: bool) -> np.ndarray:
    """The rounded log2 of each magnitude, or without `per_input`, of the mean nonzero one.

    A zero gets the exponent of the smallest nonzero magnitude.
    """
    if not magnitudes.any():
        return np.zeros(len(magnitudes), np.int64)
    # The annotations keep pyright from spending minutes on nested NumPy overloads.
    positive: np.ndarray = magnitudes[magnitudes > 0]
    if per_input:
        floor = max(float(positive.min()), float(positive.max()) * 2.0**-MAX_EXPONENT_RANGE)
        scales: np.ndarray = np.maximum(magnitudes, floor)
    else:
        scales = np.full(len(magnitudes), positive.mean())
    exponents: np.ndarray = np.log2(scales)
    return exponents.round().astype(np.int64)


def quantize_layer(
    weights: np.ndarray, biases: np.ndarray, exponents: np.ndarray, scale_exponent: int = 0
) -> QuantizedLayer | None:
    """Round to the nearest step. The result is None if an integer would exceed `MAX_INTEGER`."""
    is_used = weights.any(1)
    exponents = exponents[is_used]
    weights = np.ldexp(weights[is_used], -exponents[:, None] - scale_exponent)
    biases = np.ldexp(biases, -scale_exponent)
    if max(np.abs(weights).max(initial=0), np.abs(biases).max()) > MAX_INTEGER:
        return None
    weights, biases = (np.rint(array).astype(np.int64) for array in (weights, biases))
    return QuantizedLayer(is_used, exponents, weights, biases, scale_exponent)


def _reduce_output_layer(network: DenseNetwork) -> tuple[np.ndarray, np.ndarray, int]:
    """The output layer's weights, biases and `Readout.output_layout`.

    Multiclass scores are made relative to the class whose weights are closest to the median.
    """
    weights = network.weights[-1]
    biases = network.biases[-1]
    if network.one_vs_one:
        return weights, biases, network.class_count + 1
    if network.class_count == 2:
        return weights, biases, 0
    reference = int(np.abs(weights - np.median(weights, 1, keepdims=True)).sum(0).argmin())
    weights = np.delete(weights - weights[:, [reference]], reference, 1)
    return weights, np.delete(biases - biases[reference], reference), reference


def _find_grid_step(weights: np.ndarray) -> float | None:
    """A step of which all `weights` are multiples, or None.

    It assumes that the two closest magnitudes are at most 16 steps apart.
    """
    magnitudes = np.unique(np.append(0, np.abs(weights)))
    largest = magnitudes[-1]
    gaps = np.diff(magnitudes)
    gaps = gaps[gaps > largest / MAX_LEVEL_COUNT / 2]
    if not len(gaps):
        return None
    for steps_per_gap in range(1, 17):
        level_count = round(steps_per_gap * largest / gaps.min())
        levels = magnitudes * (level_count / largest)
        is_on_grid = np.abs(levels - np.rint(levels)).max() < NARROW_RADIUS / 4
        if level_count <= MAX_LEVEL_COUNT and is_on_grid:
            return largest / level_count
    return None


def build_grid_quantizer(network: DenseNetwork) -> Quantizer | None:
    """The quantizer for a linear model whose weights are on a grid, or None for any other model.

    Its precision only applies to the biases, and its boxes have `NARROW_RADIUS`.
    """
    weights, biases, layout = _reduce_output_layer(network)
    if network.activations or (step := _find_grid_step(weights)) is None:
        return None

    def quantize(precision: float) -> QuantizedNetwork | None:
        exponent = round(precision) - 3
        layer = quantize_layer(
            np.ldexp(weights / step, exponent),
            np.ldexp(biases / step, exponent),
            np.full(len(weights), exponent),
        )
        if layer is None:
            return None
        readout = Readout(layer, layout, network.class_count)
        return QuantizedNetwork(readout, weight_radius=NARROW_RADIUS)

    return quantize


def build_network_quantizer(network: DenseNetwork, x: Table, per_input: bool) -> Quantizer:
    """A quantizer whose precision is relative to each layer's mean absolute output on `x`.

    The step of a weight is inversely proportional to the mean magnitude of its input, so that all
    weights add about the same error. Without `per_input`, the weights of a layer share one step.
    """
    weights = list(network.weights)
    biases = list(network.biases)
    weights[-1], biases[-1], layout = _reduce_output_layer(network)
    values = convert_to_float64(x)
    exponents, output_scales = [], []
    for weight, bias, name in itertools.zip_longest(weights, biases, network.activations):
        exponents.append(-round_to_exponents(abs(values).sum(0) / len(values), per_input))
        values = values @ weight + bias
        output_scales.append(float(np.abs(values).mean()) or 1.0)
        if name:
            values = ACTIVATIONS[name](values)

    def quantize(precision: float) -> QuantizedNetwork | None:
        if not np.isfinite(output_scales).all():
            return None
        scale_exponents = [round(np.log2(scale) - precision) for scale in output_scales[:-1]]
        layers = list(
            map(quantize_layer, weights, biases, exponents, scale_exponents, strict=False)
        )
        step = output_scales[-1] / 2**precision
        output_layer = quantize_layer(weights[-1] / step, biases[-1] / step, exponents[-1])
        if output_layer is None or not all(layers):
            return None
        readout = Readout(output_layer, layout, network.class_count)
        return QuantizedNetwork(readout, tuple(filter(None, layers)), network.activations)

    return quantize


def find_empty_intervals(branches: Branches, x: Table) -> DyadicIntervals:
    """For each threshold, the widest dyadic interval around it with no row strictly inside.

    Only the rows of `x` that reach the threshold's node count.
    """
    # For each node, the largest value that goes left and minus the smallest one that goes right.
    extremes = np.full(2 * len(branches.is_split), -np.inf)
    for start in branches.iterate_root_pairs(len(x)):
        for visit in branches.traverse_rows(x, *start):
            values = visit.values.astype(np.float64)
            signed_values = np.where(visit.goes_right, -values, values)
            np.maximum.at(extremes, 2 * visit.nodes + visit.goes_right, signed_values)
    has_threshold = branches.has_threshold
    max_left = extremes[::2][has_threshold]
    min_right = -extremes[1::2][has_threshold]
    thresholds = branches.threshold[has_threshold]
    finite_values = np.nan_to_num([max_left, thresholds, min_right], posinf=0, neginf=0)
    exponents = np.frexp(np.abs(finite_values).max(0))[1].astype(np.int64)
    while True:
        numerators = np.floor(np.ldexp(thresholds, -exponents)).astype(np.int64)
        intervals = DyadicIntervals(numerators, exponents)
        lower, upper = map(intervals.compute_points, (0, 1))
        is_too_wide = (lower < max_left) | (upper > min_right)
        if not is_too_wide.any():
            return intervals
        exponents -= is_too_wide


def build_forest_quantizer(
    forest: Forest, thresholds: DyadicIntervals
) -> Callable[[float | None], QuantizedForest]:
    """A quantizer of the tree weights or the leaf scores. A precision of None gives equal votes."""
    branches = forest.branches
    is_leaf = ~branches.is_split
    unweighted = QuantizedForest(
        forest.class_count,
        branches.is_split,
        branches.feature[branches.is_split],
        thresholds,
        forest.labels[is_leaf],
        categorical=branches.categorical,
    )
    scores = forest.values[is_leaf]
    if forest.output_count > 1:
        scores = scores[:, 1:] - scores[:, :1]

    def quantize(precision: float | None) -> QuantizedForest:
        if precision is None:
            return unweighted
        values = scores if forest.weights is None else forest.weights
        integers = np.rint(values * 2**precision / (np.abs(values).max() or 1)).astype(np.int64)
        if forest.weights is None:
            return unweighted._replace(labels=None, scores=integers)
        return unweighted._replace(votes=integers)

    return quantize
