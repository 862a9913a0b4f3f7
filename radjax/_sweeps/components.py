"""The parts of a class that a config names: estimators, models, kernels, constraints and losses.

Each is resolved in two steps. Its settings are validated with no data, and it is created later,
for one sample and seed.
"""

import copy
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from .._core.suggestions import describe_unknown_name
from .errors import ConfigError
from .registry import construct_object
from .settings import (
    Settings,
    get_nested,
    is_function_reference,
    normalize_name,
    normalize_settings,
    remove_nested,
)
from .user_code import UserFunction, UserModules
lazy from .._core.seeding import preserve_global_generators, seed_global_generators

INJECTED_KEYWORDS = ("seed", "features")
ROW_SHAPE = "row_shape"


class CreationInputs(NamedTuple):
    seed: int
    features: int
    y: np.ndarray | None = None
    classes: np.ndarray | None = None  # the sorted labels of the whole dataset

    def get_injected_keywords(self) -> dict[str, int]:
        return {name: getattr(self, name) for name in INJECTED_KEYWORDS}


class Component(NamedTuple):
    settings: Settings  # as they are stored and hashed: a built-in's include its defaults
    create: Callable[[CreationInputs], Any]


def split_name(group: object, example: str) -> tuple[str, Settings]:
    """Return the name and the other settings of a group. A string is short for a name."""
    if isinstance(group, str):
        return group, {}
    name = get_nested(group, "name")
    if not isinstance(group, dict) or not isinstance(name, str):
        raise ConfigError(("name", f"is required, as in {example}"))
    if "." in name and not is_function_reference(name):
        message = f"must reference your code as module:function, with no .py, not as {name!r}"
        raise ConfigError(("name", message))
    return name, remove_nested(group, "name")


def load_reference(key: str, reference: object, modules: UserModules) -> UserFunction:
    """Load the function that the setting `key` names."""
    if not is_function_reference(reference):
        raise ConfigError((key, f"{key} must have the form module:function, not {reference!r}"))
    try:
        return modules.load_function(str(reference))
    except ValueError as error:
        raise ConfigError((key, str(error))) from error


def has_row_shape(class_settings: Settings, modules: UserModules) -> bool:
    """Return whether a class sets `row_shape`, other than as its function's own parameter."""
    if class_settings.get(ROW_SHAPE) is None:
        return False
    name = class_settings["name"]
    return not (
        is_function_reference(name) and modules.load_function(name).accepts_keyword(ROW_SHAPE)
    )


def bind_settings(
    function: UserFunction, settings: Settings, call_arguments: tuple[str, ...] = ()
) -> Callable[[CreationInputs], Any]:
    """Return what creates a component from a user's function or Python class.

    If the function requires `call_arguments`, such as (a, b) for a kernel, it is the component,
    with `settings` as its keywords. Otherwise it is a factory, which is called with `settings`
    while the global generators are seeded, so that initial weights are reproducible.
    """
    required_names = [
        name
        for name, parameter in function.parameters.items()
        if parameter.default is parameter.empty
        and parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
        and name not in (*settings, *INJECTED_KEYWORDS)
    ]
    is_type = isinstance(function.function, type)
    if call_arguments and not is_type and len(required_names) >= len(call_arguments):
        # A learner receives a seed for each draw.
        function.check_arguments(settings, call_arguments, injected=("seed",))
        return lambda inputs: bind_keywords(function.function, settings)
    function.check_arguments(settings, injected=INJECTED_KEYWORDS)

    def call_factory(inputs: CreationInputs) -> Any:
        with preserve_global_generators():
            seed_global_generators(inputs.seed)
            return function(settings=settings, **inputs.get_injected_keywords())

    return call_factory


def bind_keywords(function: Callable[..., Any], settings: Settings) -> Callable[..., Any]:
    if not settings:
        return function  # a new function object would cause a recompilation
    bound: Any = functools.partial(function, **copy.deepcopy(settings))
    bound.__name__ = getattr(function, "__name__", type(function).__name__)
    return bound


def resolve_component(
    kind: str,
    group: object,
    built_ins: Mapping[str, Callable[[], Callable[..., object]]],
    call_arguments: tuple[str, ...],
    modules: UserModules,
) -> Component:
    """Resolve `{name: ..., settings}`, where the name is in `built_ins` or is module:function."""
    name, arguments = split_name(group, f"{kind}: {{name: {next(iter(built_ins))}}}")
    if is_function_reference(name):
        create = bind_settings(load_reference("name", name, modules), arguments, call_arguments)
        return Component({"name": name} | arguments, create)
    if (registered_name := normalize_name(name)) not in built_ins:
        raise ConfigError(("name", describe_unknown_name(kind, name, built_ins)))
    instance, settings = construct_object(
        built_ins[registered_name](), f"the {registered_name} {kind}", normalize_settings(arguments)
    )
    return Component({"name": registered_name} | settings, lambda inputs: instance)
