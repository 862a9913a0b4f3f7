"""Construction of a built-in function class from its name and settings.

Importing this module does not import JAX.
"""

import inspect
from collections.abc import Callable, Mapping

from .._core.suggestions import describe_unknown_name
from .errors import ConfigError, ErrorList, collect_errors
from .settings import COMPOSITE_NAMES, Settings, normalize_name
lazy from .. import losses
lazy from .._classes.base import FunctionClass
lazy from .._classes.finite import Finite
lazy from .._classes.kernels.ard import ARD
lazy from .._classes.kernels.ball import Kernel
lazy from .._classes.kernels.functions import Polynomial, Precomputed
lazy from .._classes.kernels.radial import RBF, Laplacian, Matern
lazy from .._classes.learner import Learner
lazy from .._classes.linear import Linear
lazy from .._classes.networks.feedforward import MLP, TwoLayer
lazy from .._classes.parametric import Parametric
lazy from .._classes.trees.decision_trees import Trees
lazy from .._classes.trees.stumps import Stumps
lazy from .._solvers.constraints import Ball, LayerBalls

# Each value returns a constructor, so that only the requested module is imported.
CLASSES = {
    "finite": lambda: Finite,
    "linear": lambda: Linear,
    "kernel": lambda: Kernel,
    "stumps": lambda: Stumps,
    "trees": lambda: Trees,
    "two-layer": lambda: TwoLayer,
    "mlp": lambda: MLP,
    "learner": lambda: Learner,  # `classes.py` builds these two, which wrap a user's object
    "parametric": lambda: Parametric,
}
CONSTRAINTS = {"layer-balls": lambda: LayerBalls, "ball": lambda: Ball}
LOSSES = {
    "ramp": lambda: losses.Ramp,
    "zero-one": lambda: losses.ZeroOne,
    "cross-entropy": lambda: losses.CrossEntropy,
    "cost-matrix": lambda: losses.CostMatrix,
    "absolute": lambda: losses.Absolute,
    "squared": lambda: losses.Squared,
    "huber": lambda: losses.Huber,
    "pinball": lambda: losses.Pinball,
}
KERNELS = {
    "rbf": lambda: RBF,
    "laplacian": lambda: Laplacian,
    "matern": lambda: Matern,
    "polynomial": lambda: Polynomial,
    "precomputed": lambda: Precomputed,
    "ard": lambda: ARD,
}
_KERNEL_PARAMETERS = ("coef0", "degree", "gamma", "high", "low", "nu")
_PYTHON_ONLY_PARAMETERS = ("values", "gram", "optimizer")  # the data file replaces the first two
# Valid values of the required parameters, for use while another setting is checked.
_PLACEHOLDER_ARGUMENTS = {
    "costs": [[0, 1]] * 2,
    "depth": 1,
    "high": 1e30,
    "kernel": max,
    "low": 0,
    "max_loss": 1,
    "radius": 1,
    "target_range": (0, 1),
    "widths": 1,
}


def build_class(name: str, settings: Settings) -> tuple[FunctionClass, Settings]:
    """Return the function class, and its settings including all defaults."""
    name = normalize_name(name)
    if name == "kernel":
        return _build_kernel_class(settings)
    if name in CLASSES:
        return construct_object(CLASSES[name](), f"the {name} class", settings)
    if name in KERNELS:
        message = (
            f"{name} is a kernel; write {{name: kernel, kernel: {name}}} in a config, "
            f"or --class kernel --set kernel={name}"
        )
    else:
        message = describe_unknown_name("class", name, [*CLASSES, *COMPOSITE_NAMES])
    raise ConfigError(("name", message))


def _build_kernel_class(settings: Settings) -> tuple[FunctionClass, Settings]:
    errors: ErrorList = []
    arguments = settings | {"kernel": _PLACEHOLDER_ARGUMENTS["kernel"]}
    kernel_settings = {}
    with collect_errors(errors, "kernel"):
        arguments["kernel"], kernel_settings = _build_kernel(settings.get("kernel", {}))
    for key in _KERNEL_PARAMETERS:
        if key in arguments:
            errors.append((key, f"{key} is a parameter of the kernel; write kernel.{key}"))
            del arguments[key]
    with collect_errors(errors):
        function_class, full_settings = construct_object(Kernel, "the kernel class", arguments)
        if not errors:
            return function_class, full_settings | {"kernel": kernel_settings}
    raise ConfigError(*errors)


def _build_kernel(settings: object) -> tuple[object, Settings]:
    arguments = dict(settings) if isinstance(settings, dict) else {"name": settings}
    name = normalize_name(arguments.pop("name", "rbf"))
    if name not in KERNELS:
        raise ConfigError(("name", describe_unknown_name("kernel", name, KERNELS)))
    kernel, full_settings = construct_object(KERNELS[name](), f"the {name} kernel", arguments)
    return kernel, {"name": name} | full_settings


def find_argument_errors(
    parameters: Mapping[str, inspect.Parameter], function_name: str, settings: Settings
) -> ErrorList:
    """Return an error for each unexpected setting and each missing required parameter."""
    named_parameters = {
        name: parameter
        for name, parameter in parameters.items()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    }
    errors = []
    if all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters.values()):
        kind = f"setting of {function_name} called"
        errors += [
            (name, describe_unknown_name(kind, name, named_parameters))
            for name in settings
            if name not in named_parameters
        ]
    return errors + [
        (name, f"{function_name} needs a value for {name}")
        for name, parameter in named_parameters.items()
        if parameter.default is parameter.empty and name not in settings
    ]


def get_config_parameters(constructor: Callable[..., object]) -> dict[str, inspect.Parameter]:
    """Return the parameters of `constructor` that a config can set."""
    parameters = inspect.signature(constructor).parameters
    return {key: parameters[key] for key in parameters if key not in _PYTHON_ONLY_PARAMETERS}


def construct_object[Instance](
    constructor: Callable[..., Instance], description: str, settings: Settings
) -> tuple[Instance, Settings]:
    """Return `constructor(**settings)`, and the settings including all defaults.

    If the constructor rejects the settings, each is tried separately, so that the ConfigError
    lists every invalid one.
    """
    parameters = get_config_parameters(constructor)
    defaults = {key: parameter.default for key, parameter in parameters.items()}

    def get_error_message(arguments: Settings) -> str | None:
        try:
            constructor(**arguments)
        except (TypeError, ValueError) as error:
            return str(error)
        return None

    errors = find_argument_errors(parameters, description, settings)
    if not errors and not get_error_message(settings):
        return constructor(**settings), defaults | settings
    required = {}
    for key, default in defaults.items():
        if default is inspect.Parameter.empty:
            # Prefer the user's value: the number of layers determines the number of radii.
            is_valid = key in settings and not get_error_message({key: settings[key]})
            required[key] = settings[key] if is_valid else _PLACEHOLDER_ARGUMENTS[key]
    for key, value in settings.items():
        if key in parameters and (message := get_error_message(required | {key: value})):
            errors.append((key, message))
    raise ConfigError(*errors or [("", get_error_message(settings))])
