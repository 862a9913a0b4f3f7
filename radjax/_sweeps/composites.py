"""Composite classes in a config: their settings, and their construction from their operands."""

import functools
import operator
from collections.abc import Callable
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field

from .._classes import operators
from .._classes.base import FunctionClass
from .._classes.validation import validate_class
from .class_losses import apply_loss, encode_labels, resolve_loss
from .components import ROW_SHAPE, Component, CreationInputs, has_row_shape
from .composite_functions import LIPSCHITZ_FUNCTIONS, resolve_function
from .errors import ConfigError, ErrorList, collect_errors
from .schema import FiniteFloat, NonNegativeFloat, SettingsGroup, validate_settings
from .settings import Settings, get_nested, iterate_classes, list_operands
from .user_code import UserModules

MAX_CLASS_COUNT = 1024  # in one composite, including nested ones
_LABEL_SIGNS = {"labels": 1, "-labels": -1}


def _validate_offset(value: object) -> object:
    """A list is rejected, since a sweep selects and shuffles the rows."""
    if str(value).lower() in _LABEL_SIGNS:
        return str(value).lower()
    if not isinstance(value, int | float) or isinstance(value, bool) or not abs(value) < 1e300:
        raise ValueError(f"must be a finite number, labels or -labels, not {value!r:.60}")
    return value


def _validate_norm(value: object) -> object:
    if str(value).lower() not in ("2", "2.0", "inf"):
        raise ValueError(f"must be 2 or inf, not {value!r:.60}")
    return "inf" if str(value).lower() == "inf" else 2


Offset = Annotated[Any, BeforeValidator(_validate_offset)]


class UnaryCompositeSettings(SettingsGroup):
    operand: Any
    row_shape: Any = None


class VariadicCompositeSettings(SettingsGroup):
    operands: Any
    row_shape: Any = None


class ScaleSettings(UnaryCompositeSettings):
    factor: FiniteFloat


class ShiftSettings(UnaryCompositeSettings):
    h: Offset


class PowerLossSettings(UnaryCompositeSettings):
    h: Offset = "labels"
    q: FiniteFloat = Field(ge=1, le=operators.MAX_POWER)


class ComposeSettings(UnaryCompositeSettings):
    function: Any
    lipschitz: NonNegativeFloat | None = None
    norm: Annotated[Any, BeforeValidator(_validate_norm)] = 2
    value_range: Annotated[list[FiniteFloat], Field(min_length=2, max_length=2)] | None = None


class LossClassSettings(UnaryCompositeSettings):
    loss: Any


class BooleanSettings(VariadicCompositeSettings):
    function: Any


SCHEMAS: dict[str, type[SettingsGroup]] = {
    "sum": VariadicCompositeSettings,
    "union": VariadicCompositeSettings,
    "stack": VariadicCompositeSettings,
    "boolean": BooleanSettings,
    "hull": UnaryCompositeSettings,
    "sign": UnaryCompositeSettings,
    "scale": ScaleSettings,
    "shift": ShiftSettings,
    "compose": ComposeSettings,
    "loss-class": LossClassSettings,
    "power-loss": PowerLossSettings,
}


def resolve_composite(
    name: str,
    arguments: Settings,
    modules: UserModules,
    resolve_class: Callable[[object, UserModules], Component],
) -> Component:
    """Validate a composite's settings and its operands, or raise a ConfigError with every error."""
    _check_operand_structure({"name": name} | arguments)
    errors: ErrorList = []
    settings: Settings = {}
    with collect_errors(errors):
        settings = validate_settings(SCHEMAS[name], arguments).model_dump()
    groups = list_operands({"name": name} | arguments)
    operands: dict[str, Component] = {}
    for key, group in groups.items():
        with collect_errors(errors, key):
            _check_operand_name(group, list(groups))
            operands[key] = resolve_class(group, modules)
            if has_row_shape(operands[key].settings, modules):
                message = f"all operands get the same rows; write class.{ROW_SHAPE} instead"
                raise ConfigError((ROW_SHAPE, message))
    if settings and not groups:
        key = "operand" if "operand" in settings else "operands"
        expected = "a class" if key == "operand" else "a list of classes, or a group of named ones"
        errors.append((key, f"must be {expected}, not {settings[key]!r:.60}"))
    function = None
    for key in settings.keys() & {"loss", "function"}:
        with collect_errors(errors, key):
            if key == "loss":
                function = resolve_loss(settings[key], modules)
            else:
                function = resolve_function(name, settings[key], len(groups), modules)
            settings[key] = function.settings
    if errors:
        raise ConfigError(*errors)

    if "operand" in settings:
        settings["operand"] = operands["operand"].settings
    else:
        settings["operands"] = {
            key.removeprefix("operands."): operand.settings for key, operand in operands.items()
        }
    if settings[ROW_SHAPE] is None:
        del settings[ROW_SHAPE]
    if name == "compose" and settings["lipschitz"] is None:
        built_in = LIPSCHITZ_FUNCTIONS.get(settings["function"]["name"])
        settings["lipschitz"] = built_in and built_in.lipschitz
    settings = {"name": name} | settings
    return Component(settings, functools.partial(_create_composite, settings, operands, function))


def _check_operand_structure(group: Settings) -> None:
    if (class_count := sum(1 for _ in iterate_classes(group))) > MAX_CLASS_COUNT:
        raise ValueError(
            f"a composite may contain {MAX_CLASS_COUNT:,} classes, but this has {class_count:,}"
        )
    if get_nested(group, "operands.name") is not None:
        message = "must be a list of classes, as in [{name: linear}, {name: stumps}], not one class"
        raise ConfigError(("operands", message))


def _check_operand_name(group: object, keys: list[str]) -> None:
    """A misspelled operand in a dotted key creates a group without a name."""
    if len(keys) > 1 and isinstance(group, dict) and get_nested(group, "name") is None:
        names = ", ".join(key.removeprefix("operands.") for key in keys)
        message = f"is required for each operand, as in name: linear; the operands are {names:.200}"
        raise ConfigError(("name", message))


def _create_composite(
    settings: Settings,
    operands: dict[str, Component],
    function: Component | None,
    inputs: CreationInputs,
) -> FunctionClass:
    classes = []
    for key, operand in operands.items():
        try:
            classes.append(validate_class(operand.create(inputs)))
        except ConfigError as error:
            raise error.add_prefix(key) from error
    created_function = function and function.create(inputs)
    try:
        return _apply_operation(settings, classes, created_function, inputs)
    except (TypeError, ValueError) as error:
        raise ConfigError(("", str(error))) from error


def _apply_operation(
    settings: Settings, classes: list[FunctionClass], function: Any, inputs: CreationInputs
) -> FunctionClass:
    h = settings.get("h", 0)
    if h in _LABEL_SIGNS:
        h = _LABEL_SIGNS[h] * encode_labels(inputs, f"h: {h}").astype(np.float64)
    match settings["name"]:
        case "sum":
            return functools.reduce(operator.add, classes)
        case "scale":
            return classes[0] * settings["factor"]
        case "shift":
            return operators.shift(classes[0], h)
        case "power-loss":
            return operators.power_loss(classes[0], h, settings["q"])
        case "boolean":
            return operators.boolean(function, classes)
        case "compose":
            options = {key: settings[key] for key in ("lipschitz", "norm", "value_range")}
            return operators.compose(function, classes[0], **options)
        case "loss-class":
            return apply_loss(function, classes[0], inputs)
        case name:
            return getattr(operators, name)(*classes)
