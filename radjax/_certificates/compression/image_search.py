"""The search for a sparse linear model on the fixed features of images.

It uses only the rows and their labels, so it applies to every kind of model.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ..._core.tables import Table, is_scipy_sparse
from ..codes.image_features import ImageLayout, RidgeFeatures, list_image_layouts
from ..codes.images import QuantizedImageReadout
from ..codes.numbers import estimate_integer_bits
from .lattice import FeatureSet, Lattice
from .objective import CompressionObjective, draw_sorted_rows
from .quantization_boxes import round_to_exponents
from .readouts import MAX_DISTILLED_CLASSES, WARMUP_ROUNDS
from .robust_regression import RobustRegression, ScoredFit
from .sparse_columns import MAX_DENSIFIED_COLUMNS
from .sparse_regression import GROWTH_FACTOR, MAX_WEIGHT_COUNT, SparseFit

PROBE_ROW_COUNT = 64
MAX_ROUGHNESS = 0.9  # of flat rows that are read as images
ROWS_PER_CLASS, MIN_ROW_COUNT, MAX_ROW_COUNT = 3072, 2**13, 2**16
BITS_PER_VALUE = 5  # approximate, for a nonzero weight apart from its position
MIN_SIZE_STEP = 3
# The errors by which a weight improves the fitted rows more than as many other rows; approximate.
OVERFITTED_ERRORS_PER_WEIGHT = 2
# The size of each round after the growth, relative to that of the best fit so far.
EXCHANGE_SIZE_FACTORS = (1, 0.85, 1)


class ImageCandidate(NamedTuple):
    estimated_bound: float
    description: QuantizedImageReadout


def get_row_shape(x: Any) -> tuple[int, ...]:
    """The shape of a row of the caller's `x`, which is an array, a table or a sequence of rows."""
    return tuple(np.shape(x[0]) if isinstance(x, list | tuple) else np.shape(x)[1:])


def _measure_roughness(layout: ImageLayout, probes: Table) -> float:
    """The mean squared difference of neighboring pixels, over that of any two in one channel.

    Each pixel is standardized first, and the result is that of the rougher axis. It is about 1 for
    columns whose order has no meaning.
    """
    images = layout.reshape_rows(probes).astype(np.float64)
    stds = images.std(0)
    images = (images - images.mean(0)) / np.where(stds > 0, stds, np.inf)
    difference = max(float(np.square(np.diff(images, axis=axis)).mean()) for axis in (2, 3))
    variance = float(images.var((2, 3)).mean())
    return difference / (2 * variance) if variance > 0 else math.inf


def infer_image_layout(x: Table, row_shape: tuple[int, ...]) -> ImageLayout | None:
    """Return the smoothest layout that fits `row_shape`, or None if the rows are not images.

    Flat rows are images only if they are smooth in a standard layout. The code names the layout, so
    it may depend on the rows.
    """
    if is_scipy_sparse(x) and x.shape[1] > MAX_DENSIFIED_COLUMNS:
        return None
    shape = [length for length in row_shape if length > 1]
    is_flat = len(shape) < 2
    layouts = [
        layout
        for layout in list_image_layouts(x.shape[1])
        if (layout.is_standard if is_flat else shape == [side for side in layout.shape if side > 1])
    ]
    if not layouts:
        return None
    probes = x[np.arange(0, len(x), max(len(x) // PROBE_ROW_COUNT, 1))]
    roughness, layout = min((_measure_roughness(layout, probes), layout) for layout in layouts)
    return None if is_flat and roughness > MAX_ROUGHNESS else layout


class _ImageLattice(Lattice):
    """The readouts in the format for `RidgeFeatures`."""

    def estimate_bits(self, batch: np.ndarray) -> np.ndarray:
        weight_count = (len(self.exponents) - 1) * self.bias_count
        biases, weights = np.hsplit(batch, [self.bias_count])
        bits = estimate_integer_bits(weights, weight_count)
        return bits + estimate_integer_bits(biases, self.bias_count)


def _search_fit(
    regression: RobustRegression, objective: CompressionObjective, error_per_weight: float
) -> SparseFit:
    """Add weights until the estimated bound stops falling, and then exchange some of them.

    `error_per_weight` corrects the error on the fitted rows to that on all rows.
    """
    bias_count = len(regression.classes)
    position_count = (len(regression.features.stds) - 1) * bias_count

    def estimate_bound(scored: ScoredFit) -> float:
        size = len(scored.fit.inputs)
        bits = size * (BITS_PER_VALUE + math.log2(position_count / size))
        return float(objective.estimate_bound(scored.error + size * error_per_weight, bits))

    scored, size, fits = regression.fit_biases(), 0, []
    min_step = max(bias_count, MIN_SIZE_STEP)
    max_size = min(position_count // 2, MAX_WEIGHT_COUNT)
    while size < max_size:
        size = min(max(math.ceil(size * GROWTH_FACTOR), size + min_step), max_size)
        fits.append(scored := regression.reselect_weights(scored, size))
        if len(fits) > WARMUP_ROUNDS and min(fits, key=estimate_bound) is not scored:
            break
    for factor in EXCHANGE_SIZE_FACTORS:
        size = round(factor * (len(min(fits, key=estimate_bound).fit.inputs) - bias_count))
        fits.append(scored := regression.reselect_weights(scored, min(size, max_size)))
    fit = min(fits, key=estimate_bound).fit
    return fit.select_weights(np.argsort(fit.inputs > 0, stable=True))  # the biases come first


def search_image_readout(
    x: Table,
    y: np.ndarray,
    row_shape: tuple[int, ...],
    objective: CompressionObjective,
    generator: np.random.Generator,
) -> ImageCandidate | None:
    """Return the best readout that is found, or None if the rows are not images.

    Args:
        x: The flattened rows.
        y: Their class indices.
        row_shape: The shape of a row before it was flattened.
        generator: It is not advanced, so the other searches do not depend on this one.
    """
    if objective.class_count > MAX_DISTILLED_CLASSES:
        return None
    if not (layout := infer_image_layout(x, row_shape)):
        return None
    (generator,) = generator.spawn(1)
    row_count = min(max(ROWS_PER_CLASS * objective.class_count, MIN_ROW_COUNT), MAX_ROW_COUNT)
    rows = draw_sorted_rows(y, row_count, generator)
    image_features = RidgeFeatures(layout)
    values = np.ones((1 + image_features.feature_count, len(rows)), np.float32)
    for chunk, chunk_values in image_features.generate_chunks(x, rows):
        values[1:, chunk] = chunk_values
    features = FeatureSet.standardize_in_place(values, y[rows])
    if not np.isfinite(features.stds).all():  # the pixels overflow float32
        return None

    regression = RobustRegression(features, objective.class_count, objective.row_count, generator)
    error_per_weight = OVERFITTED_ERRORS_PER_WEIGHT * (1 / len(rows) - 1 / len(y))
    fit = _search_fit(regression, objective, error_per_weight)
    exponent = -round_to_exponents(features.stds[fit.inputs[fit.inputs > 0]], per_input=False)[0]
    exponents = np.append(0, np.full(image_features.feature_count, exponent))
    lattice = _ImageLattice(features, fit, exponents, objective)
    batch = lattice.round_fit(generator)
    point = lattice.run_local_search(batch[lattice.estimate_bounds(batch).argmin()])
    description = QuantizedImageReadout(lattice.build_readout(point), image_features)
    error = lattice.compute_errors(point[None])[0] + np.count_nonzero(point) * error_per_weight
    bound = objective.estimate_bound(error, objective.count_bits(description))
    return ImageCandidate(float(bound), description)
