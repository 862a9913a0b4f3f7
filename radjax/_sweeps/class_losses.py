"""The `loss` group of a config, and the loss class on the labels of a cell's sample."""

from typing import Any

import numpy as np

from .components import Component, CreationInputs, load_reference, resolve_component, split_name
from .errors import ConfigError
from .registry import LOSSES
from .settings import exclude_keys, is_function_reference
from .user_code import UserModules
lazy from .._classes.base import FunctionClass
lazy from .._classes.operators import loss_class
lazy from .._losses.base import Loss
lazy from .._losses.classification import ClassificationLoss

LOSS_OPTIONS = ("value_range", "lipschitz")  # of `Loss`, for a user's function of one row


def resolve_loss(group: object, modules: UserModules) -> Component:
    """Validate a `loss` group, or raise a ConfigError.

    A user's function of one row becomes a `Loss` if the group has its `value_range`.
    """
    name, arguments = split_name(group, "loss: {name: ramp}")
    options = {}
    if is_function_reference(name):
        function = load_reference("name", name, modules)
        keys = [key for key in LOSS_OPTIONS if not function.accepts_keyword(key)]
        options = {key: arguments[key] for key in keys if key in arguments}
    group = {"name": name} | exclude_keys(arguments, *options)
    component = resolve_component("loss", group, LOSSES, ("prediction", "label"), modules)
    if not options:
        return component
    if "value_range" not in options:
        raise ConfigError(("value_range", "is required with loss.lipschitz"))
    try:
        Loss(max, **options)
    except (TypeError, ValueError) as error:
        raise ConfigError(("", str(error))) from error
    return Component(
        component.settings | options, lambda inputs: Loss(component.create(inputs), **options)
    )


def encode_labels(inputs: CreationInputs, consumer: str, as_indices: bool = False) -> np.ndarray:
    """Return the sample's labels, of which text is numbered in sorted order."""
    if inputs.y is None or inputs.classes is None:
        raise ValueError(
            f"{consumer} needs labels; set data.label to their column, or pass --label COLUMN"
        )
    has_indices = as_indices or inputs.y.dtype.kind not in "biuf"
    return np.searchsorted(inputs.classes, inputs.y) if has_indices else inputs.y


def apply_loss(loss: Any, function_class: FunctionClass, inputs: CreationInputs) -> FunctionClass:
    is_classification = isinstance(loss, ClassificationLoss)
    labels = encode_labels(inputs, "a loss", is_classification)
    assert inputs.classes is not None
    class_count = len(inputs.classes)
    output_count = function_class.output_count
    if is_classification and class_count != max(output_count, 2):
        raise ValueError(
            f"the loss {loss!r} needs one output for each of the data's {class_count:,} distinct "
            f"labels, or one for two labels, but the class has output_count={output_count}"
        )
    return loss_class(loss, function_class, labels)
