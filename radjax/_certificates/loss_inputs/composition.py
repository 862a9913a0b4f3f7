"""From any model that predicts to its loss on each row.

A cost matrix gets the predicted class, as the classification error does. The ramp loss and the
cross-entropy get the scores of `bind_scores`. A regression loss and a user's loss get the result of
`predict`, or of a call. Only training rows determine how the outputs are interpreted, so the
composition is independent of held-out rows.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..._losses.base import AbstractLoss
from ..._losses.classification import ClassificationLoss, CostMatrix
from ..._losses.evaluation import compute_row_losses
from ..._losses.regression import RegressionLoss
from ..._models.labels import REGRESSION_ADVICE, Labels, encode_labels, format_labels
from ..._models.read import count_rows, map_user_chunks, parse_model
from ..._models.readers.adapter import get_model_name, slice_user_rows
from ..holdout import encode_holdout_labels
from ..loss_labels import convert_loss_labels, has_real_labels, is_regressor, is_text
from .outputs import OutputFunction, bind_outputs, bind_scores

MAX_PROBE_ROWS = 256  # training rows from which the meaning of the outputs is inferred


class ModelLoss(NamedTuple):
    """A model, composed with a loss.

    Attributes:
        compute_losses: Maps rows and the result of `convert_loss_labels` to each row's loss.
        labels: The training labels, as the loss takes them.
        output_count: The length of the prediction that the loss receives.
        classes: The label of each class. It is empty if the labels are used as numbers.
        name: That of the model's class or function.
        notes: The assumptions under which the outputs are interpreted.
        conversion: As in `OutputFunction`.
    """

    compute_losses: Callable[[Any, np.ndarray], np.ndarray]
    labels: np.ndarray
    output_count: int
    classes: np.ndarray
    name: str
    notes: tuple[str, ...]
    conversion: str = ""


def compose_with_loss(
    model: object, x: Any, y: object, loss: AbstractLoss, classes: object, activation: str | None
) -> ModelLoss:
    """Call `model` on at most MAX_PROBE_ROWS of the training rows `x`, to interpret its outputs."""
    if isinstance(loss, ClassificationLoss) and is_regressor(model):
        raise TypeError(
            f"{get_model_name(model)} is a regressor, but loss={loss!r} is for a classifier; "
            f"{REGRESSION_ADVICE}"
        )
    row_count = count_rows("x", x)
    labels = convert_loss_labels(loss, "y", y, row_count)
    probe_rows = slice(None, None, math.ceil(row_count / MAX_PROBE_ROWS))
    probes = slice_user_rows(x, probe_rows)
    if has_real_labels(loss, labels):
        if classes is not None:
            raise ValueError(
                f"classes= is for a classification loss, but loss={loss!r} takes y as numbers"
            )
        outputs = bind_outputs(model, probes, activation, labels[0].size)
        if hasattr(model, "classes_"):
            note = "The loss is of the predicted label, and not of a score or a probability."
            outputs = outputs._replace(notes=(*outputs.notes, note))
        return _compose_with_numbers(outputs, labels, loss)

    class_labels = Labels.from_arguments(model, y, row_count, classes)
    declared = class_labels.declared_classes
    known_classes = np.unique(labels) if declared is None else declared
    class_count = len(known_classes)
    if isinstance(loss, CostMatrix):
        if class_count > len(loss.costs) or (
            declared is not None and class_count < len(loss.costs)
        ):
            raise ValueError(
                f"costs is for {len(loss.costs)} classes, but there are {class_count:,} "
                f"({format_labels(known_classes)})"
            )
        return _compose_with_decisions(model, probes, probe_rows, class_labels, loss, activation)
    if not isinstance(loss, ClassificationLoss):
        outputs = bind_outputs(model, probes, activation, class_count)
        return _compose_with_text_labels(outputs, class_labels, loss)
    scores = bind_scores(model, probes, activation, class_count, loss)
    if is_text(scores.probe_outputs) or (scores.output_count == 1 and class_count > 2):
        raise TypeError(
            f"loss={loss!r} needs a score for each of the {class_count:,} classes, but "
            f"{scores.name} returns one value for a row; pass a model with decision_function or "
            "predict_proba, or a function that returns scores"
        )
    ordered = class_labels.resolve_classes(max(scores.output_count, 2))
    suffix = "; a single score is for the second" if scores.output_count == 1 else ""
    note = (
        f"The model's scores are the {scores.source}, for the labels {format_labels(ordered)}, in "
        f"that order{suffix}."
    )
    return _compose_with_classes(scores, ordered, labels, loss, note)


def _evaluate_in_chunks(
    loss: AbstractLoss, outputs: OutputFunction, x: Any, labels: np.ndarray
) -> np.ndarray:
    def compute_chunk(chunk: Any, rows: slice) -> np.ndarray:
        values = outputs.compute(chunk)
        return compute_row_losses(loss, values.reshape(-1, outputs.output_count), labels[rows])

    return map_user_chunks(compute_chunk, x, outputs.output_count)


def _compose_with_numbers(
    outputs: OutputFunction, labels: np.ndarray, loss: AbstractLoss
) -> ModelLoss:
    if is_text(outputs.probe_outputs):
        raise TypeError(
            f"loss={loss!r} takes y as numbers, but {outputs.name} returns text such as "
            f"{format_labels(outputs.probe_outputs.ravel()[:3])}"
        )
    if isinstance(loss, RegressionLoss) and outputs.output_count != labels[0].size:
        raise ValueError(
            f"loss={loss!r} needs one prediction for each label, but {outputs.name} returns "
            f"{outputs.output_count:,} for a row, and y has {labels[0].size:,}"
        )

    def compute_losses(x: Any, y: np.ndarray) -> np.ndarray:
        return _evaluate_in_chunks(loss, outputs, x, y)

    return ModelLoss(
        compute_losses, labels, outputs.output_count, np.empty(0), outputs.name, outputs.notes
    )


def _compose_with_classes(
    outputs: OutputFunction, classes: np.ndarray, labels: np.ndarray, loss: AbstractLoss, note: str
) -> ModelLoss:
    """The loss takes class indices. A label outside `classes` has the largest loss."""

    def compute_losses(x: Any, y: np.ndarray) -> np.ndarray:
        indices = encode_holdout_labels(classes, y)
        values = _evaluate_in_chunks(loss, outputs, x, indices.clip(0))
        return np.where(indices >= 0, values, loss.value_range[1])

    return ModelLoss(
        compute_losses,
        encode_labels(classes, labels),
        outputs.output_count,
        classes,
        outputs.name,
        (*outputs.notes, note),
        outputs.conversion,
    )


def _compose_with_text_labels(
    outputs: OutputFunction, labels: Labels, loss: AbstractLoss
) -> ModelLoss:
    """A user's loss gets every label, true or predicted, as its class index."""
    classes = labels.resolve_classes(outputs.output_count if outputs.output_count > 1 else None)
    predict = outputs.compute

    def predict_indices(x: Any) -> np.ndarray:
        indices = encode_labels(classes, predict(x))
        return np.where(indices >= 0, indices, np.nan)

    if is_text(outputs.probe_outputs):
        outputs = outputs._replace(compute=predict_indices)
    note = f"The loss takes each label as its index in {format_labels(classes)}."
    return _compose_with_classes(outputs, classes, labels.y, loss, note)


def _compose_with_decisions(
    model: object,
    probes: Any,
    probe_rows: slice,
    labels: Labels,
    loss: CostMatrix,
    activation: str | None,
) -> ModelLoss:
    """A label or a prediction outside the classes has the largest cost."""
    classes = labels.resolve_classes(len(loss.costs))
    parsed = parse_model(
        model, probes, labels.y[probe_rows], classes, activation, allow_black_box=True
    )

    def compute_losses(x: Any, y: np.ndarray) -> np.ndarray:
        expected, predicted = encode_holdout_labels(classes, y), parsed.predict_class_indices(x)
        is_known = (expected >= 0) & (predicted >= 0)
        return np.where(is_known, loss.compute_costs(predicted, expected), loss.value_range[1])

    # The notes of a model that was read are about its representation, which is not used here.
    notes = () if parsed.sample else parsed.notes
    note = (
        f"The rows of the costs are the labels {format_labels(classes)}, in that order, and the "
        "columns are the predictions."
    )
    indices = encode_labels(classes, labels.y)
    return ModelLoss(compute_losses, indices, len(classes), classes, parsed.name, (*notes, note))
