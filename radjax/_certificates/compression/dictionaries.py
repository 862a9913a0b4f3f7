"""Compressed models that are a sparse readout on a dictionary of features.

The dictionary is the inputs in some basis, a network's quantized first layer, or RBF features.
"""

import math
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from ..._models.activations import ACTIVATIONS
from ..._models.dense_network import DenseNetwork
from ..codes.bases import build_basis, count_bases
from ..codes.layers import QuantizedLayer, QuantizedNetwork, QuantizedRBF, Readout, build_rbf_model
from ..codes.numbers import estimate_integer_bits
from .quantization_boxes import MAX_INTEGER, round_to_exponents

# From dictionaries, each as its (rows, features) values and the bits of each feature, to the best
# readouts with the indices of their dictionaries.
type ReadoutSearch = Callable[
    [Iterable[tuple[np.ndarray, np.ndarray]]], Iterator[tuple[int, Readout]]
]

MAX_HIDDEN_UNITS = 256
MAX_CENTER_COUNT, MAX_RBF_FEATURES = 160, 32
HIDDEN_PRECISIONS = (1, 2, 3)  # in bits below the standard deviation of a preactivation
RELATIVE_GAMMAS = (1, 4, 16)  # gamma times the mean squared distance between rows


def generate_linear_descriptions(
    x: np.ndarray, search: ReadoutSearch
) -> Iterator[QuantizedNetwork]:
    """Yield linear models on the inputs and, for images, on each fixed basis."""
    tables = (
        x @ build_basis(index, x.shape[1]) if index else x
        for index in range(count_bases(x.shape[1]))
    )
    for index, readout in search((table, np.zeros(table.shape[1])) for table in tables):
        for layer in (readout.layer, readout.layer.drop_zero_rows()):
            yield QuantizedNetwork(readout._replace(layer=layer), basis_index=index)


def _delete_unused_inputs(readout: Readout) -> tuple[Readout, np.ndarray]:
    """The readout on only the inputs with a nonzero weight, and the mask of those inputs."""
    layer = readout.layer.drop_zero_rows()
    compact_layer = layer.delete_unused_inputs()
    return readout._replace(layer=compact_layer), layer.is_used


def _choose_feature_exponents(x: np.ndarray) -> np.ndarray:
    """The rounded log2 of each feature's standard deviation, or a shared one if they are close."""
    stds = x.std(0)
    exponents = round_to_exponents(stds, per_input=True)
    if np.ptp(exponents) > 1 and len(stds) <= MAX_RBF_FEATURES:
        return exponents
    return round_to_exponents(stds, per_input=False)


def _round_to_distinct(values: np.ndarray, axis: int) -> np.ndarray:
    """The distinct rows or columns of `values`, after rounding to integers."""
    return np.unique(np.rint(values).clip(-MAX_INTEGER, MAX_INTEGER), axis=axis).astype(np.int64)


def generate_network_descriptions(
    network: DenseNetwork,
    x: np.ndarray,
    search: ReadoutSearch,
    can_improve: Callable[[float], bool],
) -> Iterator[QuantizedNetwork]:
    """Yield networks whose one hidden layer is a quantized subset of the first layer of `network`.

    The step is chosen so that the total rounding error of a unit's weights is a small fraction of
    its preactivation. `can_improve` says whether a code of some length could give the best bound.
    """
    activation = ACTIVATIONS[network.activations[0]]
    preactivations = x @ network.weights[0] + network.biases[0]
    importance = activation(preactivations).std(0) * np.linalg.norm(network.weights[1], axis=1)
    unit_count = min(MAX_HIDDEN_UNITS, np.count_nonzero(importance > 1e-4 * importance.max()))
    if not unit_count or not np.ptp(x, axis=0).any():
        return
    units = np.argsort(-importance)[:unit_count]
    preactivations = preactivations[:, units]
    stds = preactivations.std(0) + np.finfo(float).tiny ** 0.25
    # A positively homogeneous activation lets each unit be rescaled to unit variance.
    scales = 1 / stds if activation.is_homogeneous else 1
    base_step = np.median(stds * scales) / max(x.shape[1] / 4, 1) ** 0.5
    exponents = -_choose_feature_exponents(x)
    scaled_mean = np.ldexp(x.mean(0), exponents)

    layers, dictionaries = [], []
    for precision in HIDDEN_PRECISIONS:
        scale_exponent = round(np.log2(base_step)) - precision
        weights = network.weights[0][:, units] * scales
        weights = np.rint(np.ldexp(weights, -exponents[:, None] - scale_exponent))
        # Each bias preserves its unit's preactivation at the mean row.
        biases = np.ldexp(preactivations.mean(0) * scales, -scale_exponent) - scaled_mean @ weights
        table = _round_to_distinct(np.vstack([weights, biases]), axis=1)
        unit_bits = estimate_integer_bits(table.T, len(table))
        if can_improve(min(network.class_count, len(unit_bits)) * float(np.median(unit_bits))):
            layers.append(QuantizedLayer.from_table(table, exponents, scale_exponent))
            weights, biases = layers[-1].dequantize()
            dictionaries.append((activation(x @ weights + biases), unit_bits))

    for index, full_readout in search(dictionaries):
        readout, is_used = _delete_unused_inputs(full_readout)
        if is_used.any():
            layer = layers[index]
            layer = layer._replace(weights=layer.weights[:, is_used], biases=layer.biases[is_used])
            for variant in (layer, layer.drop_zero_rows()):
                yield QuantizedNetwork(readout, (variant,), network.activations[:1])


def generate_rbf_descriptions(
    x: np.ndarray, search: ReadoutSearch, generator: np.random.Generator
) -> Iterator[QuantizedRBF]:
    """Yield RBF models whose centers are random rows, rounded to a grid."""
    if x.shape[1] > MAX_RBF_FEATURES or not np.ptp(x, axis=0).any():
        return
    exponents = _choose_feature_exponents(x) - 1
    rows = generator.permutation(x)[:MAX_CENTER_COUNT]
    centers = _round_to_distinct(np.ldexp(rows, -exponents), axis=0)
    center_bits = estimate_integer_bits(centers - np.median(centers, 0).round(), x.shape[1])
    stds = np.ldexp(x.std(0), -exponents)
    mean_squared_distance = 2 * stds @ stds
    gamma_indices = [
        round(2 * math.log2(gamma / mean_squared_distance)) for gamma in RELATIVE_GAMMAS
    ]
    identity = np.eye(len(centers)), np.zeros(len(centers))
    dictionaries = (
        (build_rbf_model(exponents, centers, index, *identity).compute_scores(x), center_bits)
        for index in gamma_indices
    )
    for index, full_readout in search(dictionaries):
        readout, is_used = _delete_unused_inputs(full_readout)
        if is_used.any():
            yield QuantizedRBF(readout, exponents, centers[is_used], gamma_indices[index])
