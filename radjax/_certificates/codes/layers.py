"""Formats for linear models, dense networks and RBF models with fixed-point parameters."""

import math
from typing import Any, NamedTuple

import numpy as np

from ..._core.tables import Table, count_row_entries, is_scipy_sparse
from ..._models.activations import ACTIVATIONS
from ..._models.dense_network import DenseNetwork
from ..._models.kernel_machine import KernelMachine
from ..._models.representation import (
    compute_chunk_size,
    convert_to_float64,
    map_row_chunks_on_cores,
)
from .arithmetic_coder import BetaPrior, SymbolCoder, Thunk
from .bases import build_basis, count_bases
from .numbers import code_integers, code_median_centered, code_natural, code_signed

# Radii of a quantization box, in quantization steps.
HALF_STEP = 0.5 + 1e-6  # the excess covers the rounding error of a division by the step
NARROW_RADIUS = 2.0**-12  # for weights that are already on the grid

USED_INPUT_PRIOR: BetaPrior = (2, 1)
# The encodings of a layer, and the probability weight of each. DENSE uses every input, and its
# exponents are 0.
DENSE, SHARED_EXPONENT, PER_INPUT_EXPONENTS = range(3)
LAYER_ENCODING_WEIGHTS = (2, 1, 1)


class QuantizedLayer(NamedTuple):
    """An affine layer with integer parameters.

    Attributes:
        is_used: A mask of the inputs that have weights. All other weights are exactly zero.
        exponents: The exponent of each used input.
        weights: (used inputs, outputs) integers, in steps of `2^(exponents + scale_exponent)`.
        biases: Integers, in steps of `2^scale_exponent`.
    """

    is_used: np.ndarray
    exponents: np.ndarray
    weights: np.ndarray
    biases: np.ndarray
    scale_exponent: int = 0

    @classmethod
    def from_table(
        cls, table: np.ndarray, exponents: np.ndarray, scale_exponent: int = 0
    ) -> QuantizedLayer:
        """A layer that uses every input. `table` has the weights, and then a row of biases."""
        return cls(np.ones(len(exponents), bool), exponents, table[:-1], table[-1], scale_exponent)

    @property
    def encoding(self) -> int:
        if self.is_used.all() and not self.exponents.any():
            return DENSE
        return PER_INPUT_EXPONENTS if len(set(self.exponents)) > 1 else SHARED_EXPONENT

    def dequantize(self) -> tuple[np.ndarray, np.ndarray]:
        """The (inputs, outputs) weights and the biases, in float64."""
        weights = np.zeros((len(self.is_used), len(self.biases)))
        exponents = self.exponents[:, None] + self.scale_exponent
        weights[self.is_used] = np.ldexp(self.weights, exponents)
        return weights, np.ldexp(self.biases, self.scale_exponent)

    def drop_zero_rows(self) -> QuantizedLayer:
        """For a layer that uses every input, mark those whose weights are all zero as unused."""
        is_used = self.weights.any(1)
        return self._replace(
            is_used=is_used, exponents=self.exponents[is_used], weights=self.weights[is_used]
        )

    def delete_unused_inputs(self) -> QuantizedLayer:
        """The same layer as a function of only the used inputs."""
        return self._replace(is_used=np.ones(len(self.exponents), bool))

    def bound_output_error(self, input_magnitudes: Table, weight_radius: float) -> np.ndarray:
        """An (n, outputs) upper bound on the change of the outputs within the box."""
        steps = np.zeros((len(self.is_used), 1))
        steps[self.is_used, 0] = np.ldexp(1.0, self.exponents)
        error = np.ldexp(
            weight_radius * (input_magnitudes @ steps) + HALF_STEP, self.scale_exponent
        )
        return error.repeat(len(self.biases), 1)


def code_layer(
    coder: SymbolCoder, source: Thunk[QuantizedLayer], input_count: int, output_count: int
) -> QuantizedLayer:
    """Code every field but `scale_exponent`."""
    encoding = coder.code_choice(lambda: source().encoding, LAYER_ENCODING_WEIGHTS)
    if encoding == DENSE:
        table = code_integers(
            coder,
            lambda: np.append(source().weights, source().biases),
            (input_count + 1) * output_count,
        )
        exponents = np.zeros(input_count, np.int64)
        return QuantizedLayer.from_table(table.reshape(-1, output_count), exponents)
    is_used = coder.code_flags(lambda: source().is_used, input_count, USED_INPUT_PRIOR)
    used_count = int(is_used.sum())
    if encoding == SHARED_EXPONENT and used_count:
        exponents = np.full(used_count, code_signed(coder, lambda: source().exponents[0]))
    else:
        exponents = code_median_centered(coder, lambda: source().exponents, used_count)
    weights = code_integers(coder, lambda: source().weights.ravel(), used_count * output_count)
    biases = code_integers(coder, lambda: source().biases, output_count)
    return QuantizedLayer(is_used, exponents, weights.reshape(used_count, output_count), biases)


class Readout(NamedTuple):
    """An output layer. A positive scale changes no prediction, so its `scale_exponent` is 0.

    Attributes:
        output_layout: What the layer's outputs are. A class index means the scores of the other
            classes minus that class's, `class_count` means one score for each class, and
            `class_count + 1` means one-versus-one scores. It is always 0 for two classes.
    """

    layer: QuantizedLayer
    output_layout: int
    class_count: int

    def insert_reference_class(self, array: np.ndarray) -> np.ndarray:
        """Add a column of zeros for the class that has no output, unless there are two classes."""
        if self.class_count > 2 and self.output_layout < self.class_count:
            return np.insert(array, self.output_layout, 0, -1)
        return array

    def dequantize(self) -> tuple[np.ndarray, ...]:
        return tuple(map(self.insert_reference_class, self.layer.dequantize()))


def code_readout(
    coder: SymbolCoder, source: Thunk[Readout], input_count: int, class_count: int
) -> Readout:
    layout = 0
    if class_count > 2:
        layout = coder.code_choice(lambda: source().output_layout, [8] * class_count + [3, 1])
    if layout < class_count:
        output_count = class_count - 1
    else:
        output_count = class_count if layout == class_count else math.comb(class_count, 2)
    layer = code_layer(coder, lambda: source().layer, input_count, output_count)
    return Readout(layer, layout, class_count)


class QuantizedNetwork(NamedTuple):
    """A linear model or dense network with integer parameters, and the quantization box around it.

    The box holds every network with weights within `weight_radius` steps of these, and with biases
    within half a step. `basis_index` selects the input transform of a linear model.
    """

    readout: Readout
    hidden_layers: tuple[QuantizedLayer, ...] = ()
    activations: tuple[str, ...] = ()
    basis_index: int = 0
    weight_radius: float = HALF_STEP

    def build_model(self, feature_count: int) -> DenseNetwork:
        layers = [layer.dequantize() for layer in (*self.hidden_layers, self.readout)]
        weights, biases = zip(*layers, strict=True)
        if self.basis_index:
            weights = (build_basis(self.basis_index, feature_count) @ weights[0],)
        is_one_vs_one = self.readout.output_layout > self.readout.class_count
        return DenseNetwork(weights, biases, self.activations, one_vs_one=is_one_vs_one)

    @property
    def input_layer(self) -> QuantizedLayer:
        return self.hidden_layers[0] if self.hidden_layers else self.readout.layer

    def replace_input_layer(self, layer: QuantizedLayer) -> QuantizedNetwork:
        if self.hidden_layers:
            return self._replace(hidden_layers=(layer, *self.hidden_layers[1:]))
        return self._replace(readout=self.readout._replace(layer=layer))

    def enclose_scores(self, network: DenseNetwork, rows: Table) -> tuple[np.ndarray, np.ndarray]:
        """The centers and radii of intervals that contain the scores of every network in the box.

        `network` is the result of `build_model`, and `rows` are in float64.
        """
        center: Any = rows
        radius: Any = None  # the inputs are exact
        for index, layer in enumerate((*self.hidden_layers, self.readout.layer)):
            if radius is not None:
                center, radius = _propagate_interval(self.activations[index - 1], center, radius)
            weights = network.weights[index]
            magnitudes = abs(center) if radius is None else abs(center) + radius
            error = layer.bound_output_error(magnitudes, self.weight_radius)
            if index == len(self.hidden_layers):
                error = self.readout.insert_reference_class(error)
            radius = error if radius is None else error + radius @ np.abs(weights)
            center = center @ weights + network.biases[index]
        return center, radius

    def find_possible_errors(self, x: Table, y: np.ndarray) -> np.ndarray:
        """A mask that includes every row that some network in the box misclassifies.

        It uses interval arithmetic in midpoint-radius form, and requires `basis_index == 0`.
        """
        if is_scipy_sparse(x) and not (is_used := self.input_layer.is_used).all():
            compact = self.replace_input_layer(self.input_layer.delete_unused_inputs())
            return compact.find_possible_errors(x[:, np.flatnonzero(is_used)], y)
        network = self.build_model(x.shape[1])

        def find_in_chunk(rows: slice) -> np.ndarray:
            center, radius = self.enclose_scores(network, convert_to_float64(x[rows]))
            return ~(network.compute_pairwise_margins(center, y[rows], radius).min(1) > 0)

        max_width = max(count_row_entries(x), *map(len, network.biases))
        return map_row_chunks_on_cores(find_in_chunk, len(x), compute_chunk_size(max_width))


def _propagate_interval(
    name: str, center: np.ndarray, radius: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The center and radius of an interval that contains the image under the activation `name`."""
    activation = ACTIVATIONS[name]
    if not activation.is_increasing:
        return activation(center), activation.lipschitz * radius
    lower = activation(center - radius)
    upper = activation(center + radius)
    return (lower + upper) / 2, (upper - lower) / 2


def code_linear(
    coder: SymbolCoder, source: Thunk[QuantizedNetwork], feature_count: int, class_count: int
) -> QuantizedNetwork:
    index = coder.code_choice(lambda: source().basis_index, [1] * count_bases(feature_count))
    input_count = build_basis(index, feature_count).shape[1] if index else feature_count
    readout = code_readout(coder, lambda: source().readout, input_count, class_count)
    return QuantizedNetwork(readout, basis_index=index)


def code_activations(coder: SymbolCoder, source: Thunk[tuple[str, ...]]) -> tuple[str, ...]:
    """Code the number of hidden layers, and the activation of each."""
    depth = coder.reserve_entries(1 + code_natural(coder, lambda: len(source()) - 1))
    names = list(ACTIVATIONS)
    weights = [16, 8] + [1] * (len(names) - 2)
    return tuple(
        names[coder.code_choice(lambda i=index: names.index(source()[i]), weights)]
        for index in range(depth)
    )


def code_scaled_layer(
    coder: SymbolCoder, source: Thunk[QuantizedLayer], input_count: int
) -> QuantizedLayer:
    width = coder.reserve_entries(1 + code_natural(coder, lambda: len(source().biases) - 1, 2))
    layer = code_layer(coder, source, input_count, width)
    return layer._replace(scale_exponent=code_signed(coder, lambda: source().scale_exponent))


def code_network(
    coder: SymbolCoder, source: Thunk[QuantizedNetwork], feature_count: int, class_count: int
) -> QuantizedNetwork:
    names = code_activations(coder, lambda: source().activations)
    layers = []
    width = feature_count
    for index in range(len(names)):
        layers.append(code_scaled_layer(coder, lambda i=index: source().hidden_layers[i], width))
        width = len(layers[-1].biases)
    readout = code_readout(coder, lambda: source().readout, width, class_count)
    return QuantizedNetwork(readout, tuple(layers), names)


class QuantizedRBF(NamedTuple):
    """A readout of `exp(-gamma |x / 2^exponents - center|^2)` for each of the integer `centers`.

    The kernel's `gamma` is `2^(gamma_index / 2)`.
    """

    readout: Readout
    exponents: np.ndarray
    centers: np.ndarray
    gamma_index: int

    def build_model(self, feature_count: int) -> KernelMachine:
        parameters = self.readout.dequantize()
        return build_rbf_model(self.exponents, self.centers, self.gamma_index, *parameters)


def build_rbf_model(
    exponents: np.ndarray,
    centers: np.ndarray,
    gamma_index: int,
    weights: np.ndarray,
    biases: np.ndarray,
) -> KernelMachine:
    """The kernel machine of a `QuantizedRBF`. Its origin is the first center, for precision."""
    sqrt_gamma = np.exp2(gamma_index / 4)
    origin = np.ldexp(centers[0], exponents)
    scale = np.ldexp(sqrt_gamma, -exponents)
    return KernelMachine(origin, scale, sqrt_gamma * (centers - centers[0]), weights, biases)


def code_rbf(
    coder: SymbolCoder, source: Thunk[QuantizedRBF], feature_count: int, class_count: int
) -> QuantizedRBF:
    """The centers are coded relative to their median, which absorbs any offset of the data."""
    count = coder.reserve_entries(1 + code_natural(coder, lambda: len(source().centers) - 1, 2))
    exponents = code_median_centered(coder, lambda: source().exponents, feature_count)
    gamma_index = code_signed(coder, lambda: source().gamma_index)
    median = code_integers(coder, lambda: np.sort(source().centers, 0)[count // 2], feature_count)
    offsets = code_integers(
        coder, lambda: (source().centers - median).ravel(), count * feature_count
    )
    readout = code_readout(coder, lambda: source().readout, count, class_count)
    return QuantizedRBF(readout, exponents, median + offsets.reshape(count, -1), gamma_index)
