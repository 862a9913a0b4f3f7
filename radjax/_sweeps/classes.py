"""From the `class` and `loss` groups of a config or a command line to a function class."""

import contextlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .class_losses import LOSS_OPTIONS, apply_loss, resolve_loss
from .components import (
    ROW_SHAPE,
    Component,
    CreationInputs,
    bind_settings,
    has_row_shape,
    load_reference,
    resolve_component,
    split_name,
)
from .errors import ConfigError, prefix_errors
from .localization import LOCAL_RADIUS, resolve_localized
from .registry import CLASSES, CONSTRAINTS, KERNELS, LOSSES, build_class, get_config_parameters
from .settings import (
    COMPOSITE_NAMES,
    Settings,
    exclude_keys,
    expand_group,
    get_nested,
    is_composite,
    is_function_reference,
    iterate_classes,
    normalize_key,
    normalize_name,
    normalize_settings,
    remove_nested,
)
from .user_code import UserFunction, UserModules
lazy from .._classes.base import FunctionClass
lazy from .._classes.kernels.ball import Kernel
lazy from .._classes.learner import Learner, validate_job_count
lazy from .._classes.parametric import Parametric
lazy from .._classes.validation import validate_class
lazy from . import composite_functions, composites

# The settings of each class that wraps a user's object. The first names the object's function,
# which receives every setting that is not listed here.
WRAPPER_SETTINGS = {
    "learner": ("estimator", "n_jobs", ROW_SHAPE),
    "parametric": ("model", "apply", "constraint", ROW_SHAPE),
}
_EXAMPLE_REFERENCES = {"estimator": "sklearn.svm:SVC", "model": "models:build_cnn"}
# The settings of each class that may hold a reference, and where in them it is.
_COMPONENT_SETTINGS = WRAPPER_SETTINGS | {
    "kernel": ("kernel",),
    "boolean": ("function",),
    "compose": ("function",),
    "loss-class": ("loss",),
}
_NESTED_REFERENCE_KEYS = (
    "estimator",
    "model",
    "apply",
    "constraint.name",
    "kernel.name",
    "function.name",
    "loss.name",
)


def resolve_class(group: object, modules: UserModules) -> Component:
    """Validate a `class` group, or raise a ConfigError."""
    name, arguments = split_name(group, "class: {name: linear}")
    return resolve_localized(arguments, lambda others: _resolve_named_class(name, others, modules))


def _resolve_named_class(name: str, arguments: Settings, modules: UserModules) -> Component:
    if is_function_reference(name):
        return _resolve_class_function(name, arguments, modules)
    registered_name = normalize_name(name)
    if registered_name in COMPOSITE_NAMES:
        arguments = exclude_keys(expand_group("class", {"name": name} | arguments), "name")
        return composites.resolve_composite(registered_name, arguments, modules, resolve_class)
    has_user_kernel = is_function_reference(get_nested(arguments, "kernel.name"))
    if registered_name in WRAPPER_SETTINGS:
        settings, create = _resolve_wrapper(registered_name, arguments, modules)
    elif registered_name == "kernel" and has_user_kernel:
        settings, create = _resolve_user_kernel(arguments, modules)
    else:
        function_class, settings = build_class(name, normalize_settings(arguments))
        return Component({"name": registered_name} | settings, lambda inputs: function_class)
    return Component({"name": registered_name} | settings, create)


def _resolve_class_function(name: str, arguments: Settings, modules: UserModules) -> Component:
    function = load_reference("name", name, modules)
    keywords = arguments
    if not function.accepts_keyword(ROW_SHAPE):
        keywords = exclude_keys(arguments, ROW_SHAPE)
    return Component({"name": name} | arguments, bind_settings(function, keywords))


def _resolve_user_kernel(arguments: Settings, modules: UserModules) -> Component:
    with prefix_errors("kernel"):
        group = get_nested(arguments, "kernel")
        kernel = resolve_component("kernel", group, KERNELS, ("a", "b"), modules)
    _, defaults = build_class("kernel", normalize_settings(remove_nested(arguments, "kernel")))
    options = exclude_keys(defaults, "kernel")
    return Component(
        options | {"kernel": kernel.settings},
        lambda inputs: Kernel(kernel.create(inputs), **options),
    )


def _resolve_wrapper(name: str, arguments: Settings, modules: UserModules) -> Component:
    wrapper_keys = WRAPPER_SETTINGS[name]
    reference_key = wrapper_keys[0]
    normalized = {normalize_key(key): value for key, value in arguments.items()}
    wrapper_settings = {key: normalized[key] for key in wrapper_keys if key in normalized}
    forwarded = {key: arguments[key] for key in arguments if normalize_key(key) not in wrapper_keys}
    # A config expands `kernel: rbf` to a group, but here it is a parameter such as an SVC's.
    if isinstance(kernel := forwarded.get("kernel"), dict) and list(kernel) == ["name"]:
        forwarded["kernel"] = kernel["name"]
    if reference_key not in wrapper_settings:
        example = f"{reference_key}={_EXAMPLE_REFERENCES[reference_key]}"
        message = f"the {name} class needs a Python function or class, as in {example}"
        raise ConfigError((reference_key, message))
    function = load_reference(reference_key, wrapper_settings[reference_key], modules)
    if name == "learner":
        settings, create = _resolve_learner(function, wrapper_settings, forwarded)
    else:
        settings, create = _resolve_parametric(function, wrapper_settings, forwarded, modules)
    return Component(settings | forwarded, create)


def _resolve_learner(
    function: UserFunction, wrapper_settings: Settings, forwarded: Settings
) -> Component:
    create_estimator = bind_settings(function, forwarded, ("x", "labels", "weights"))
    try:
        n_jobs = validate_job_count(wrapper_settings.get("n_jobs", -1))
    except (TypeError, ValueError) as error:
        raise ConfigError(("n_jobs", str(error))) from error
    return Component(wrapper_settings, lambda inputs: Learner(create_estimator(inputs), n_jobs))


def _resolve_parametric(
    function: UserFunction, wrapper_settings: Settings, forwarded: Settings, modules: UserModules
) -> Component:
    create_model = bind_settings(function, forwarded)
    apply_reference = wrapper_settings.get("apply")
    apply = apply_reference and load_reference("apply", apply_reference, modules).function
    with prefix_errors("constraint"):
        settings, create_constraint = _resolve_constraint(wrapper_settings, modules)

    def create_parametric(inputs: CreationInputs) -> FunctionClass:
        model = create_model(inputs)
        return Parametric(model, create_constraint(inputs, model), apply)

    return Component(wrapper_settings | {"constraint": settings}, create_parametric)


def _resolve_constraint(
    arguments: Settings, modules: UserModules
) -> tuple[Settings | None, Callable[[CreationInputs, object], Any]]:
    """Return the constraint's settings, and the function that creates it for a model."""
    if "constraint" not in arguments:
        raise ValueError(
            "the parametric class needs a constraint, as in constraint.name=layer-balls and "
            "constraint.radius=1; null leaves the weights free"
        )
    if (group := arguments["constraint"]) is None:
        return None, lambda inputs, model: None
    name, options = split_name(group, "constraint.name=layer-balls")
    if is_function_reference(name):
        settings, create = resolve_component("constraint", group, CONSTRAINTS, ("params",), modules)
        return settings, lambda inputs, model: create(inputs)
    options = normalize_settings(options)
    if not isinstance(has_center := options.pop("center", False), bool):
        message = f"center must be true, for the initial weights, or false, not {has_center!r}"
        raise ConfigError(("center", message))
    settings, _ = resolve_component(
        "constraint", options | {"name": name}, CONSTRAINTS, (), modules
    )
    constructor = CONSTRAINTS[settings["name"]]()
    return (
        settings | {"center": has_center},
        lambda inputs, model: constructor(**options, center=model if has_center else None),
    )


def reshape_rows(class_settings: Settings, x: Any, modules: UserModules) -> np.ndarray:
    """Give each row of `x` the class's `row_shape`, if it has one."""
    if not has_row_shape(class_settings, modules):
        return x
    shape = class_settings[ROW_SHAPE]
    sizes = shape if isinstance(shape, list) else [shape]
    row_size = math.prod(x.shape[1:])
    if not all(type(size) is int and size > 0 for size in sizes) or math.prod(sizes) != row_size:
        message = (
            "row_shape must be a list of positive integers whose product is the number of entries "
            f"in a row, {row_size:,}, but is {shape!r}"
        )
        raise ConfigError((ROW_SHAPE, message))
    dense = x if isinstance(x, np.ndarray) else x.toarray()  # a sparse matrix has only two axes
    return dense.reshape(len(dense), *sizes)


def create_class(
    settings: Settings,
    inputs: CreationInputs,
    y: np.ndarray | None,
    classes: np.ndarray | None,
    modules: UserModules,
) -> FunctionClass:
    """Create the class of validated `settings`, or its loss class if they have a `loss`.

    `classes` has the sorted labels of the whole dataset, of which `y` may be a subsample.
    """
    if classes is None and y is not None and is_composite(settings["class"]):
        classes = np.unique(y)
    inputs = inputs._replace(y=y, classes=classes)
    function_class = resolve_class(settings["class"], modules).create(inputs)
    if not settings.get("loss"):
        return function_class
    function_class = validate_class(function_class)
    loss = resolve_loss(settings["loss"], modules).create(inputs)
    return apply_loss(loss, function_class, inputs)


def list_references(settings: Settings) -> list[str]:
    """Return each module:function from which a cell's validated class and loss are created."""
    groups = list(iterate_classes(settings.get("class")))
    names = [*(group.get("name") for group in groups), get_nested(settings, "loss.name")]
    for group in groups:
        setting_keys = _COMPONENT_SETTINGS.get(group.get("name", ""), ())
        keys = [key for key in _NESTED_REFERENCE_KEYS if key.split(".")[0] in setting_keys]
        names += [get_nested(group, key) for key in keys]
    return list(filter(is_function_reference, names))


def has_setting(kind: str, group: Any, setting: str, modules: UserModules) -> bool:
    """Return whether a `class`, `class.kernel`, `loss` or `function` group can have `setting`.

    The result is True for an unknown name, which validation reports.
    """
    name = get_nested(group, "name")
    if kind == "class" and normalize_key(setting) == LOCAL_RADIUS:
        return True
    if kind == "class" and is_composite(group):
        return normalize_key(setting) in composites.SCHEMAS[normalize_name(name)].model_fields
    if kind == "function" and composite_functions.is_built_in(name):
        return False
    if kind == "class" and (wrapper_keys := WRAPPER_SETTINGS.get(normalize_name(name))):
        if normalize_key(setting) in wrapper_keys:
            return True
        name = get_nested(group, wrapper_keys[0])
    if is_function_reference(name):
        with contextlib.suppress(ValueError):
            is_option = setting in {"class": (ROW_SHAPE,), "loss": LOSS_OPTIONS}.get(kind, ())
            return is_option or modules.load_function(str(name)).accepts_keyword(setting)
    registry = {"class": CLASSES, "class.kernel": KERNELS, "loss": LOSSES}.get(kind, {})
    if get_constructor := registry.get(normalize_name(name)):
        return normalize_key(setting) in get_config_parameters(get_constructor())
    return True
