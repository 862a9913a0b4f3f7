"""The complete code: one symbol for the kind of model, followed by that kind's format."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from ..._core import checks
from ..._models.labels import validate_classes
from ..._models.plain_model import PlainModel
from ..._models.representation import ModelRepresentation
from .arithmetic_coder import ArithmeticDecoder, ArithmeticEncoder, BitCounter, SymbolCoder
from .forests import QuantizedForest, code_categorical_forest, code_ensemble, code_tree
from .images import QuantizedImageReadout, code_image_readout
from .layers import (
    NARROW_RADIUS,
    QuantizedNetwork,
    QuantizedRBF,
    code_linear,
    code_network,
    code_rbf,
)

type Description = QuantizedNetwork | QuantizedRBF | QuantizedForest | QuantizedImageReadout

FORMATS: Sequence[Callable[..., Description]] = (
    code_linear,
    code_tree,
    code_network,
    code_ensemble,
    code_rbf,
    code_image_readout,
)
FORMAT_WEIGHTS = (8, 3, 2, 1, 1, 1)  # the last is that of the escape symbol
# One bit after the escape symbol says what follows: a model in 64-bit words, or a codeword whose
# quantization box has NARROW_RADIUS.
ESCAPE_BITS = math.ceil(math.log2(sum(FORMAT_WEIGHTS) / FORMAT_WEIGHTS[-1])) + 1
WORD_BITS = 64
# A model in words starts with a word for its kind, whose first bits are 000. A 1 there starts a
# forest with categorical splits. Such a description only enters bounds: no compressed model has
# one. With 01 or 001, a readout on the features of images follows.
CATEGORICAL_PREFIX_BITS = ESCAPE_BITS + 1
MAX_CODEWORD_BITS = 2**20


def select_format(description: Description | None) -> Callable[..., Description]:
    if isinstance(description, QuantizedNetwork):
        return code_network if description.hidden_layers else code_linear
    if isinstance(description, QuantizedForest):
        return code_tree if description.is_tree else code_ensemble
    return code_image_readout if isinstance(description, QuantizedImageReadout) else code_rbf


def code_description(
    coder: SymbolCoder, description: Description | None, feature_count: int, class_count: int
) -> Description:
    """Encode, decode or measure a model. `description` is None when decoding."""
    index = coder.code_choice(lambda: FORMATS.index(select_format(description)), FORMAT_WEIGHTS)
    return FORMATS[index](coder, lambda: description, feature_count, class_count)


def compute_information_bits(
    description: Description, feature_count: int, class_count: int
) -> float:
    """-log2 of the description's probability. Its codeword is less than two bits longer."""
    counter = BitCounter()
    if isinstance(description, QuantizedForest) and description.categorical is not None:
        code_categorical_forest(counter, description, feature_count, class_count)
        return CATEGORICAL_PREFIX_BITS + counter.bits
    code_description(counter, description, feature_count, class_count)
    if isinstance(description, QuantizedNetwork) and description.weight_radius == NARROW_RADIUS:
        return ESCAPE_BITS + counter.bits
    return counter.bits


def bound_code_length(description: Description, feature_count: int, class_count: int) -> int:
    """An upper bound on the length of the codeword, computed without encoding."""
    return math.ceil(compute_information_bits(description, feature_count, class_count) + 1e-6) + 1


def count_uncompressed_bits(model: ModelRepresentation) -> int:
    """The length of the code that stores `model` in 64-bit words.

    It has one word for the kind of model and one for the number of arrays. Each array has four
    words for its shape and a setting, and one for each entry, stored or not.
    """
    return ESCAPE_BITS + WORD_BITS * (2 + sum(4 + math.prod(array.shape) for array in model.arrays))


def encode_description(description: Description, feature_count: int, class_count: int) -> str:
    encoder = ArithmeticEncoder()
    code_description(encoder, description, feature_count, class_count)
    return encoder.build_codeword()


def decode(code: str, features: int, classes: int | ArrayLike) -> PlainModel:
    """Rebuild a compressed model from its code, with no access to the data or the original model.

    The code is prefix-free, which is what the description-length bound of
    `rj.certify(..., compress=True)` relies on.

    Args:
        code: The `code` attribute of a compressed model, a string of 0s and 1s.
        features: The number of features in a row.
        classes: The labels in the order of the model's `classes_`, or their number if they are
            0, 1, 2, ...

    Returns:
        The compressed model, as a `PlainModel`.

    Raises:
        ValueError: If `code` is not exactly one codeword for these `features` and `classes`.

    Examples:
        >>> import radjax as rj
        >>> model = rj.decode("001010000", features=2, classes=["no", "yes"])
        >>> model.predict([[2.0, 1.0], [1.0, 2.0]]).tolist()
        ['yes', 'no']
    """
    if not isinstance(code, str) or not 0 < len(code) <= MAX_CODEWORD_BITS or code.strip("01"):
        raise ValueError(
            f"code must be a string of 1 to {MAX_CODEWORD_BITS:,} 0s and 1s, as in a compressed "
            f"model's `code`, but is {code!r:.40}"
        )
    features = checks.validate_count("features", features, 2**31)
    if not isinstance(classes, list | tuple) and np.ndim(classes) == 0:
        classes = np.arange(checks.validate_count("classes", classes, 2**16))
    labels = validate_classes(classes)
    prefix = f"code is not a codeword for {features:,} features and {len(labels)} classes"
    try:
        description = code_description(ArithmeticDecoder(code), None, features, len(labels))
        if encode_description(description, features, len(labels)) != code:
            raise ValueError("it has too few or too many bits")
        with np.errstate(over="raise", invalid="raise"):
            model = description.build_model(features)
    except ValueError as error:
        raise ValueError(f"{prefix}: {error}") from None
    except ArithmeticError:
        raise ValueError(f"{prefix}: its numbers are outside the range of float64") from None
    return PlainModel(model, labels.copy(), features, code)
