"""From a user's model to a representation of the values that a loss is applied to."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._core.arrays import detach_tensor
from .._core.tables import Table, is_scipy_sparse, map_dense_tiles
from .._frameworks.detection import is_instance
from .dense_network import DenseNetwork
from .forest import Forest
from .kernel_machine import KernelMachine
from .labels import Labels, encode_labels
from .plain_model import PlainModel
from .read import (
    compute_scores_and_call,
    count_rows,
    describe_agreement,
    map_user_chunks,
    parse_model,
)
from .readers.adapter import FrameworkAdapter, ModelInputs, get_model_name
from .readers.frameworks import find_adapter
from .readers.weight_arrays import WeightArrayAdapter, read_orientations
from .representation import (
    ModelMismatchError,
    ModelRepresentation,
    UnsupportedModelError,
    reduce_binary_scores,
)
lazy from .readers.sklearn_regressors import SklearnRegressorAdapter

# A representation's outputs may differ from the model's by the sum of these two amounts.
SPREAD_RTOL = 1e-3  # of the outputs' standard deviation
SCALE_RTOL = 1e-5  # of the length of the labels' range, or else of the mean absolute output


class ModelOutputs(NamedTuple):
    """A model on its training rows.

    Attributes:
        name: that of the model's class.
        notes: the assumptions under which the model was read.
        representation: what it was read as.
        x: the rows, as a matrix.
        scores: those of `representation`, of shape (row count, output count).
        own_outputs: the model's own values for `scores`; or from `read_decisions`, class indices.
        classes: the label of each class, for a classifier.
        class_indices: the index of each row's label, for a classifier.
    """

    name: str
    notes: tuple[str, ...]
    representation: ModelRepresentation
    x: Table
    scores: np.ndarray
    own_outputs: np.ndarray
    classes: np.ndarray | None = None
    class_indices: np.ndarray | None = None


def read_predictions(
    model: Any, x: Any, label_width: int, activation: str | None, target_length: float | None
) -> ModelOutputs:
    """Read a regressor, or the raw outputs of a module or of a list of weights.

    Args:
        model: the user's model.
        x: the training rows, in the user's own type.
        label_width: the number of entries in a label, which disambiguates a list of weights.
        activation: as in `certify`.
        target_length: the length of the labels' range, if the loss declares it.
    """
    adapter = find_adapter(model, activation)
    inputs = ModelInputs(x, label_width, activation, raw_outputs=True)
    if isinstance(adapter, WeightArrayAdapter):
        network, note = read_orientations(model, inputs)[0]
        network.check_finite()
        scores = network.compute_scores(inputs.rows)
        return ModelOutputs("weights", (note,), network, inputs.rows, scores, scores)
    if isinstance(model, PlainModel):
        raise UnsupportedModelError("a PlainModel predicts classes, and not real values")
    if _is_sklearn(model):
        adapter = SklearnRegressorAdapter()
    adapter.validate_model(model)
    representation = _build_representation(adapter, model, inputs)
    call = functools.partial(adapter.call_model, model)
    return _compare_outputs(adapter, model, inputs, representation, call, target_length)


def read_decisions(
    model: object, x: Any, y: object, classes: object, activation: str | None
) -> ModelOutputs:
    """Read a classifier, whose scores need only select the classes that it predicts."""
    parsed = parse_model(model, x, y, classes, activation)
    if error := parsed.unsupported_error:
        raise ModelMismatchError(str(error)) from error
    assert parsed.sample is not None
    representation, rows, class_indices, scores, _ = parsed.sample
    predictions = representation.predict_class_indices(scores)
    if parsed.checked_predictions is not None:
        predictions[:: parsed.check_stride] = parsed.checked_predictions
    return ModelOutputs(
        parsed.name,
        parsed.notes,
        center_class_scores(representation),
        rows,
        scores,
        predictions,
        parsed.classes,
        class_indices,
    )


def read_class_scores(
    model: object, x: Any, y: object, classes: object, activation: str | None
) -> ModelOutputs:
    """Read a classifier's scores, up to a shift that is common to all the classes on a row."""
    adapter = find_adapter(model, activation)
    if isinstance(adapter, WeightArrayAdapter) or isinstance(model, PlainModel):
        outputs = read_decisions(model, x, y, classes, activation)
        _check_has_class_scores(outputs.representation)
        return outputs._replace(own_outputs=outputs.scores)
    labels = Labels.from_arguments(model, y, count_rows("x", x), classes)
    adapter.validate_model(model)
    inputs = ModelInputs(x)
    representation = None
    if not _is_sklearn(model):
        # A final log-softmax is only a shift, so such a model is read again without `raw_outputs`.
        with contextlib.suppress(UnsupportedModelError):
            representation = _build_representation(adapter, model, ModelInputs(x, raw_outputs=True))
    representation = representation or _build_representation(adapter, model, inputs)
    _check_has_class_scores(representation)
    representation = center_class_scores(representation)

    def compute_own_scores(rows: Any) -> np.ndarray:
        if _is_sklearn(model):
            scores = _compute_sklearn_scores(model, rows)
        else:
            scores = detach_tensor(adapter.call_model(model, rows))
        scores = np.asarray(scores, np.float64)
        return _center_columns(scores.reshape(len(scores), -1))

    outputs = _compare_outputs(adapter, model, inputs, representation, compute_own_scores, None)
    class_labels = labels.resolve_classes(representation.class_count)
    class_indices = encode_labels(class_labels, labels.y)
    return outputs._replace(classes=class_labels, class_indices=class_indices)


def _is_sklearn(model: object) -> bool:
    return is_instance(model, "sklearn.base", "BaseEstimator")


def _compute_sklearn_scores(model: Any, x: Any) -> np.ndarray:
    if hasattr(model, "steps"):  # a scaler with copy=False writes to its input
        x = x.copy() if hasattr(x, "copy") else x
    if hasattr(model, "decision_function"):
        return model.decision_function(x)
    with np.errstate(divide="ignore"):
        return np.log(model.predict_proba(x))


def _check_has_class_scores(representation: ModelRepresentation) -> None:
    if representation.one_vs_one or isinstance(representation, Forest):
        raise UnsupportedModelError(
            f"the model is {representation.describe()}, whose scores come from votes, so only a "
            "loss of the predicted class, such as losses.CostMatrix, has a bound from training rows"
        )


def _center_columns(scores: np.ndarray) -> np.ndarray:
    if scores.shape[-1] > 2:
        return scores - scores.mean(-1, keepdims=True)
    return reduce_binary_scores(scores)


def center_class_scores[Model: ModelRepresentation](model: Model) -> Model:
    """Subtract a network's mean score, or for two scores, keep only their difference."""
    if not isinstance(model, DenseNetwork) or model.one_vs_one:
        return model
    return dataclasses.replace(
        model,
        weights=(*model.weights[:-1], _center_columns(model.weights[-1])),
        biases=(*model.biases[:-1], _center_columns(model.biases[-1])),
    )


def _build_representation(
    adapter: FrameworkAdapter, model: object, inputs: ModelInputs
) -> ModelRepresentation:
    try:
        representation, _ = adapter.build_representation(model, inputs)
        representation.check_finite()
        inputs.rows  # noqa: B018, since the conversion rejects missing values
    except UnsupportedModelError:
        raise
    except (TypeError, ValueError) as error:
        raise ModelMismatchError(str(error)) from error
    return representation


def _compare_outputs(
    adapter: FrameworkAdapter,
    model: object,
    inputs: ModelInputs,
    representation: ModelRepresentation,
    call: Callable[[Any], Any],
    target_length: float | None,
) -> ModelOutputs:
    """Evaluate `representation`, and the model's own function `call`, on all the rows."""
    x = inputs.x
    if is_scipy_sparse(x) and not adapter.accepts_sparse_rows(model, x):
        call = functools.partial(map_dense_tiles, call)
    # A kernel model may build the whole Gram matrix of the rows of one call.
    width = len(representation.centers) if isinstance(representation, KernelMachine) else 1

    def call_on_chunk(chunk: Any, _: slice) -> np.ndarray:
        return np.asarray(detach_tensor(call(chunk)), np.float64)

    scores, own_outputs = compute_scores_and_call(
        representation, inputs.rows, lambda: map_user_chunks(call_on_chunk, x, width)
    )
    description = representation.describe()
    if own_outputs.size != scores.size:
        raise ModelMismatchError(
            f"read as {description}, the model has outputs of shape {scores.shape}, but it returns "
            f"shape {own_outputs.shape}"
        )
    own_outputs = own_outputs.reshape(scores.shape)
    errors = abs(own_outputs - scores).max(1)
    scale = target_length or abs(scores).mean()
    tolerance = SPREAD_RTOL * scores.std(0).max() + SCALE_RTOL * scale
    if (differs := ~(errors <= tolerance) | (tolerance == math.inf)).any():
        row = differs.argmax()
        raise ModelMismatchError(
            f"read as {description}, the model does not reproduce its own outputs on "
            f"{differs.sum():,} of {len(scores):,} rows; on row {row} they differ by "
            f"{errors[row]:.3g}. It computes another function, or has large rounding errors, as "
            "with 16-bit floats or large offsets"
        )
    notes = *adapter.notes, describe_agreement(description)
    return ModelOutputs(
        get_model_name(model), notes, representation, inputs.rows, scores, own_outputs
    )
