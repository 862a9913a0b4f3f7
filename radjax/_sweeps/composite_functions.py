"""The functions that a config names in a `compose` or `boolean` class."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from .._core.suggestions import describe_unknown_name
from .components import Component, bind_keywords, load_reference, split_name
from .errors import ConfigError
from .settings import is_function_reference, normalize_name
from .user_code import UserModules


class LipschitzFunction(NamedTuple):
    function: Callable[..., Array]
    lipschitz: float  # on all inputs; for a vector, in both the Euclidean and the maximum norm


LIPSCHITZ_FUNCTIONS = {
    "tanh": LipschitzFunction(jnp.tanh, 1),
    "sigmoid": LipschitzFunction(jax.nn.sigmoid, 0.25),
    "hard-tanh": LipschitzFunction(jax.nn.hard_tanh, 1),
    "relu": LipschitzFunction(jax.nn.relu, 1),
    "abs": LipschitzFunction(jnp.abs, 1),
    "sin": LipschitzFunction(jnp.sin, 1),
    "cos": LipschitzFunction(jnp.cos, 1),
    "max": LipschitzFunction(jnp.max, 1),
    "min": LipschitzFunction(jnp.min, 1),
}


def _create_symmetric_function(name: str, predicate: Callable[[Array, int], Array]) -> Callable:
    """Return the Boolean function `predicate(number of inputs that are +1, number of inputs)`."""

    def evaluate_inputs(*inputs: Array) -> Array:
        return predicate(sum((entry > 0 for entry in inputs), 0 * inputs[0]), len(inputs))

    evaluate_inputs.__name__ = name
    return evaluate_inputs


BOOLEAN_FUNCTIONS = {
    name: _create_symmetric_function(name, predicate)
    for name, predicate in {
        "and": lambda true_count, input_count: true_count == input_count,
        "or": lambda true_count, input_count: true_count > 0,
        "xor": lambda true_count, input_count: true_count % 2 == 1,
        "majority": lambda true_count, input_count: 2 * true_count > input_count,
    }.items()
}


def is_built_in(name: object) -> bool:
    return normalize_name(name) in BOOLEAN_FUNCTIONS | LIPSCHITZ_FUNCTIONS


def _get_built_in_functions(class_name: str) -> dict[str, Callable]:
    if class_name == "boolean":
        return BOOLEAN_FUNCTIONS
    return {name: entry.function for name, entry in LIPSCHITZ_FUNCTIONS.items()}


def resolve_function(
    class_name: str, group: object, operand_count: int, modules: UserModules
) -> Component:
    """Validate a `function` group. Its other settings are keywords of a user's function."""
    built_ins = _get_built_in_functions(class_name)
    name, arguments = split_name(group, f"function: {next(iter(built_ins))}")
    if is_function_reference(name):
        loaded = load_reference("name", name, modules)
        loaded.check_arguments(arguments, tuple(f"f{index}" for index in range(operand_count)))
        function = bind_keywords(loaded.function, arguments)
        return Component({"name": name} | arguments, lambda inputs: function)
    if (registered_name := normalize_name(name)) not in built_ins:
        message = describe_unknown_name("function", name, built_ins)
        raise ConfigError(("name", f"{message.rstrip('.')}. Your own is module:function"))
    if arguments:
        raise ConfigError(*((key, f"the function {name} has no settings") for key in arguments))
    return Component({"name": registered_name}, lambda inputs: built_ins[registered_name])
