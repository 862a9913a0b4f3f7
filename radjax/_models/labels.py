"""Labels of any type, and the decoding of a model's outputs into class indices."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._core.array_api import get_namespace
from .._core.arrays import detach_tensor
from .._core.types import Numeric
from .representation import select_classes

MAX_FORMATTED_LABELS = 8
MULTILABEL_MESSAGE = "`model` predicts several labels for each row, but a certificate is for one"
REGRESSION_ADVICE = (
    "pass loss=rj.losses.Absolute((low, high)) with the range of all possible labels, or another "
    "of rj.losses"
)

type OutputDecoder = Callable[[np.ndarray], np.ndarray]


def convert_labels(name: str, y: object, row_count: int | None = None) -> np.ndarray:
    """Return one label per row. A column is flattened, and one-hot rows become column indices."""
    try:
        labels = np.asarray(detach_tensor(y))
    except ValueError as error:
        raise ValueError(
            f"{name} must hold one label per row, but its rows differ in length"
        ) from error
    if labels.shape[1:] == (1,):
        labels = labels[:, 0]
    elif _is_one_hot(labels):
        labels = labels.argmax(1)
    if labels.ndim != 1 or not len(labels):
        raise ValueError(f"{name} must hold one label per row, but has shape {labels.shape}")
    if row_count not in (None, len(labels)):
        raise ValueError(f"{name} has {len(labels):,} labels, but there are {row_count:,} rows")
    if labels.dtype.kind in "fO":
        is_present = list(map(_is_label, labels)) if labels.dtype == object else np.isfinite(labels)
        if not np.all(is_present):
            raise ValueError(f"{name} has a missing label at row {np.argmin(is_present)}")
    if labels.dtype == object and len({isinstance(label, str) for label in labels}) > 1:
        raise ValueError(f"{name} mixes text with numbers; convert its labels to one type")
    return labels


def _is_one_hot(labels: np.ndarray) -> bool | np.bool_:
    is_matrix = labels.ndim == 2 and labels.dtype.kind in "biuf"
    return is_matrix and np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all()


def _is_label(value: object) -> bool:
    if isinstance(value, float | np.floating):
        return math.isfinite(value)
    return isinstance(value, str | bytes | int | np.integer | np.bool_)


def validate_classes(classes: object) -> np.ndarray:
    """Return a copy of `classes`, which results may keep while the caller overwrites it."""
    labels = convert_labels("classes", classes)
    if not 2 <= len(np.unique(labels)) == len(labels):
        raise ValueError(
            f"classes must hold two or more distinct labels, but is [{format_labels(labels)}]"
        )
    return labels.copy()


def format_labels(labels: np.ndarray) -> str:
    text = ", ".join(map(repr, labels[:MAX_FORMATTED_LABELS].tolist()))
    return f"{text}, ..." if len(labels) > MAX_FORMATTED_LABELS else text


def encode_labels(classes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return each label's index in `classes`, or -1. As in Python, 1, 1.0 and True are equal."""
    if labels.ndim != 1:
        raise ValueError(MULTILABEL_MESSAGE)
    indices = {label: index for index, label in enumerate(classes.tolist())}
    # Objects of mixed types cannot be sorted, so they are looked up one by one.
    keys, inverse = (
        (labels, ...) if labels.dtype == object else np.unique(labels, return_inverse=True)
    )
    return np.array([indices.get(key, -1) for key in keys.tolist()], np.intp)[inverse]


def _infer_classes(y: np.ndarray, class_count: int | None) -> np.ndarray:
    """Return the sorted labels of `y`. If some are absent, try 0, 1, 2, ... and then -1, 1."""
    distinct = np.unique(y)
    if len(distinct) == class_count:
        return distinct
    if distinct.dtype.kind == "f" and (distinct != distinct.round()).any():
        raise ValueError(
            "y holds fractions, but without loss= a certificate bounds a classifier's error; "
            f"{REGRESSION_ADVICE}"
        )
    if class_count is None and len(distinct) > 1:
        return distinct
    for classes in _list_standard_codes(class_count or 2):
        if (encode_labels(classes, distinct) >= 0).all():
            return classes
    raise ValueError(
        f"the model has {class_count or 'several'} classes, but y has {len(distinct):,} "
        f"({format_labels(distinct)}); pass classes= with the label of each of its outputs"
    )


def _list_standard_codes(class_count: int) -> list[np.ndarray]:
    indices = np.arange(class_count)
    return [indices, np.array([-1, 1])] if class_count == 2 else [indices]


class Labels(NamedTuple):
    """The training labels, and what is known about the order of the classes.

    Attributes:
        y: one label per row.
        declared_classes: the model's `classes_` or the argument `classes`, as a sequence, or None.
        categories: those of a pandas categorical `y`, on whose codes a model is trained, or None.
    """

    y: np.ndarray
    declared_classes: Any
    categories: Any  # an array, or a tuple where it must be hashable

    @classmethod
    def from_arguments(cls, model: object, y: object, row_count: int, classes: Any) -> Labels:
        model_classes = getattr(model, "classes_", None)
        if isinstance(model_classes, list):
            raise ValueError(MULTILABEL_MESSAGE)
        if model_classes is not None:
            if classes is not None and list(model_classes) != list(classes):
                raise ValueError(f"classes={classes} differs from model.classes_={model_classes}")
            classes = model_classes
        if classes is not None:
            classes = validate_classes(classes)
        categories = getattr(getattr(y, "cat", y), "categories", None)
        if categories is not None:
            categories = np.asarray(categories)
        return cls(convert_labels("y", y, row_count), classes, categories)

    def resolve_classes(self, class_count: int | None) -> np.ndarray:
        """Return the label of each class of a model with `class_count` classes, if it is known."""
        if self.declared_classes is not None:
            classes = np.asarray(self.declared_classes)
        elif self.categories is not None and len(self.categories) == (class_count or 2):
            classes = np.asarray(self.categories)
        else:
            classes = _infer_classes(self.y, class_count)
        if class_count not in (None, len(classes)):
            raise ValueError(
                f"the model has {class_count} classes, "
                f"but classes= has {len(classes)}: {format_labels(classes)}"
            )
        unknown_labels = self.y[encode_labels(classes, self.y) < 0]
        if len(unknown_labels):
            raise ValueError(
                f"y has the label {format_labels(unknown_labels[:1])}, "
                f"but the model's classes are {format_labels(classes)}"
            )
        return classes


def decode_scores(outputs: Any, threshold: Numeric = 0.0) -> np.ndarray:
    """Return each row's class index, or -1 if it has a NaN. `outputs` may be traced.

    A single output selects the second class if it exceeds `threshold`.
    """
    xp = get_namespace(outputs)
    scores = xp.asarray(outputs, float).reshape(len(outputs), -1) - threshold
    return xp.where(xp.isnan(scores).any(1), -1, select_classes(scores))


def _has_scores(outputs: np.ndarray) -> bool | np.bool_:
    """Return whether any output is a fraction, or a float too large to have a fractional part."""
    if outputs.dtype.kind != "f":
        return False
    is_large = np.abs(outputs) >= 2.0 ** np.finfo(outputs.dtype).nmant
    return (is_large | (outputs != outputs.round())).any()


def infer_output_decoder(
    outputs: np.ndarray, classes: np.ndarray
) -> tuple[OutputDecoder, tuple[str, ...]]:
    """Infer from a black-box model's `outputs` on training rows how they encode `classes`.

    Returns the function from outputs to class indices, and notes that state the inference.
    """
    class_names = format_labels(classes)
    if outputs.ndim == 2:
        note = f"The model's largest output picks the label, in the order {class_names}."
        return decode_scores, (note,)
    decode_labels = functools.partial(encode_labels, classes)
    is_label = decode_labels(outputs) >= 0
    if is_label.all():
        return decode_labels, ()
    for codes in _list_standard_codes(len(classes)):
        if outputs.dtype.kind in "biuf" and np.isin(outputs, codes).all():
            note = f"The outputs {format_labels(codes)} mean {class_names}."
            return functools.partial(encode_labels, codes), (note,)
    if len(classes) == 2 and _has_scores(outputs):
        threshold = 0.0 if ((outputs < 0) | (outputs > 1)).any() else 0.5
        note = f"An output above {threshold:g} means {format_labels(classes[1:])}."
        return functools.partial(decode_scores, threshold=threshold), (note,)
    if is_label.any():
        return decode_labels, ("An output that is not one of the labels is an error.",)
    raise ValueError(
        f"`model` returns values such as {format_labels(outputs[:3])}, "
        f"which are not the labels {class_names}"
    )
