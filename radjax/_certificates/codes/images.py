"""The formats for a linear model on fixed features of images.

The features do not depend on the data, so a code only names them and the layout of the pixels.
"""

from typing import NamedTuple

import equinox as eqx
import numpy as np

from ..._core.tables import Table
from ..._models.representation import ModelRepresentation
from .arithmetic_coder import SymbolCoder, Thunk
from .image_features import EdgeFeatures, RidgeFeatures, list_image_layouts
from .layers import QuantizedLayer, Readout, code_readout
from .numbers import code_integers, code_signed

type ImageFeatures = EdgeFeatures | RidgeFeatures

# The bits that follow the escape symbol: 001 for `EdgeFeatures`, and 0001 for `RidgeFeatures`.
# They are those of a model in words whose kind word starts with 01 or 001, which no such model has.
ESCAPE_SUFFIX_BITS = 3
EDGE_SUFFIX, RIDGE_SUFFIX = 0b001, 0b000
STANDARD_LAYOUT_WEIGHT = 16  # every other layout has the weight 1


class ImageFeatureModel(ModelRepresentation):
    """An affine function of `features`."""

    features: ImageFeatures = eqx.field(static=True)
    weights: np.ndarray
    biases: np.ndarray

    @property
    def output_count(self) -> int:
        return len(self.biases)

    def compute_scores(self, x: Table) -> np.ndarray:
        scores = np.empty((len(x), self.output_count))
        for rows, values in self.features.generate_chunks(x):
            scores[rows] = values.T @ self.weights + self.biases
        return scores

    def describe(self) -> str:
        layout = self.features.layout
        return f"a linear model on edge features of {layout.height} x {layout.width} images"


class QuantizedImageReadout(NamedTuple):
    """With `RidgeFeatures`, the readout must have the form that `_code_sparse_readout` returns."""

    readout: Readout
    features: ImageFeatures

    def build_model(self, feature_count: int) -> ImageFeatureModel:
        is_one_vs_one = self.readout.output_layout > self.readout.class_count
        parameters = self.readout.dequantize()
        return ImageFeatureModel(self.features, *parameters, one_vs_one=is_one_vs_one)


def _code_sparse_readout(
    coder: SymbolCoder, source: Thunk[Readout], input_count: int, class_count: int
) -> Readout:
    """Code a readout that marks every input as used, and has one exponent for all of them.

    It has a score for each class, or one for two classes. Few inputs have more than one nonzero
    weight, so a mask of the inputs would cost more bits than it saves.
    """
    output_count, output_layout = (1, 0) if class_count == 2 else (class_count, class_count)
    exponent = code_signed(coder, lambda: source().layer.exponents[0])
    weights = code_integers(
        coder, lambda: source().layer.weights.ravel(), input_count * output_count
    )
    biases = code_integers(coder, lambda: source().layer.biases, output_count)
    table = np.append(weights, biases).reshape(-1, output_count)
    layer = QuantizedLayer.from_table(table, np.full(input_count, exponent))
    return Readout(layer, output_layout, class_count)


def code_image_readout(
    coder: SymbolCoder, source: Thunk[QuantizedImageReadout], feature_count: int, class_count: int
) -> QuantizedImageReadout:
    """Code what follows the escape symbol."""
    suffix = coder.code_choice(
        lambda: EDGE_SUFFIX if isinstance(source().features, EdgeFeatures) else RIDGE_SUFFIX,
        [1] * 2**ESCAPE_SUFFIX_BITS,
    )
    layouts = list_image_layouts(feature_count)
    if suffix == EDGE_SUFFIX:
        layouts = [layout for layout in layouts if layout.is_standard]
        create_features, code_weights = EdgeFeatures, code_readout
    else:
        layouts = layouts if suffix == RIDGE_SUFFIX and coder.code_choice(lambda: 1) else []
        create_features, code_weights = RidgeFeatures, _code_sparse_readout
    if not layouts:
        raise ValueError("it starts with the escape symbol, but is not a model of images")
    weights = [STANDARD_LAYOUT_WEIGHT if layout.is_standard else 1 for layout in layouts]
    index = coder.code_choice(lambda: layouts.index(source().features.layout), weights)
    features = create_features(layouts[index])
    readout = code_weights(coder, lambda: source().readout, features.feature_count, class_count)
    return QuantizedImageReadout(readout, features)
