"""Validators for users' arguments. Each takes the parameter's name, which its errors cite."""

import annotationlib
import inspect
import math
import numbers
from collections.abc import Callable, Collection
from typing import Any, TypeGuard

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from jax.extend.core import find_top_trace

# Inside these limits, sums over any sample stay within float32's range.
MIN_MAGNITUDE = 1e-30
MAX_MAGNITUDE = 1e30


def is_traced(*trees: object) -> bool:
    """Whether any leaf of `trees` is a tracer, whose value is unknown until run time."""
    return any(isinstance(leaf, Tracer) for leaf in jax.tree.leaves(trees))


def is_tracing() -> bool:
    """Whether the caller is inside a JAX transformation, such as `jit`, `vmap` or `grad`."""
    return type(find_top_trace(())).__name__ != "EvalTrace"


def validate_real(name: str, value: object) -> float:
    if isinstance(value, Tracer):
        raise TypeError(
            f"{name} is traced, but must be a concrete number; set it outside jit, vmap and grad"
        )
    if isinstance(value, np.ndarray | jax.Array) and value.ndim == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    try:
        return float(value)
    except OverflowError:
        raise ValueError(f"{name} is too large to be a floating-point number") from None


def validate_radius(name: str, value: object) -> Any:
    """Return a non-negative scalar as an array, so that a new value causes no recompilation.

    A traced value cannot be checked, and becomes NaN if it is negative.
    """
    if isinstance(value, Tracer):
        if value.shape:
            raise ValueError(f"{name} must be one number, but has shape {value.shape}")
        return jnp.where(value >= 0, value, jnp.nan)
    if isinstance(value, bool | np.bool_):
        raise TypeError(
            f"{name} must be a number, not a flag ({value}); pass {name}={float(value)}"
        )
    number = validate_real(name, value)
    if number < 0:
        raise ValueError(f"{name} must not be negative, but is {number:g}")
    if not math.isfinite(number):
        raise ValueError(f"{name} must be finite, but is {number}")
    if number and not MIN_MAGNITUDE <= number <= MAX_MAGNITUDE:
        raise ValueError(
            f"{name} must be 0 or between {MIN_MAGNITUDE:g} and {MAX_MAGNITUDE:g}, "
            f"but is {number:g}"
        )
    return np.asarray(number)


def validate_factor(name: str, value: object) -> Any:
    """As `validate_radius`, for a scalar of either sign."""
    if isinstance(value, Tracer):
        return jnp.sign(value) * validate_radius(name, jnp.abs(value))
    number = validate_real(name, value)
    magnitude = validate_radius(f"the magnitude of {name}", abs(number))
    return np.asarray(math.copysign(magnitude, number))


def validate_radii(name: str, value: Any) -> Any:
    """Apply `validate_radius` to a scalar, or to each entry of a sequence, which gives a tuple."""
    if isinstance(value, list | tuple) or np.ndim(value) == 1:
        return tuple(validate_radius(name, entry) for entry in value)
    return validate_radius(name, value)


def format_radii(value: object) -> str:
    texts = [f"{entry:g}" for entry in jax.tree.leaves(value)]
    return texts[0] if len(set(texts)) == 1 else f"({', '.join(texts)})"


def broadcast_radii(name: str, value: object, count: int, item_name: str) -> tuple[Any, ...]:
    """Expand a result of `validate_radii` to `count` radii. `item_name` names what is counted."""
    if not isinstance(value, tuple):
        return (value,) * count
    if len(value) != count:
        raise ValueError(f"{name} has {len(value)} entries, but there are {count} {item_name}")
    return value


def is_integer(value: object) -> TypeGuard[int]:
    """Whether `value` is a Python or NumPy integer, and not a Boolean."""
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def validate_count(name: str, value: object, maximum: int, minimum: int = 1) -> int:
    if not is_integer(value):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if not minimum <= int(value) <= maximum:
        raise ValueError(f"{name} must be between {minimum} and {maximum:,}, but is {value}")
    return int(value)


def validate_flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def validate_fraction(name: str, value: object) -> float:
    number = validate_real(name, value)
    if not 0 < number < 1:
        raise ValueError(f"{name} must lie strictly between 0 and 1, but is {number:g}")
    return number


def validate_interval(name: str, value: Any) -> tuple[float, float]:
    if np.shape(value) != (2,):
        raise TypeError(f"{name} must be a pair (low, high), not {value!r}")
    low, high = (validate_real(f"each limit of {name}", limit) for limit in value)
    if not -math.inf < low <= high < math.inf:
        raise ValueError(f"{name} must be finite with low <= high, but is ({low:g}, {high:g})")
    return low, high


def validate_exponent(name: str, value: object) -> float:
    """Return the exponent p of an lp norm: a number from 1 to infinity, or the string "inf"."""
    if isinstance(value, str) and value.lower() == "inf":
        return math.inf
    number = validate_real(name, value)
    if not number >= 1:
        raise ValueError(f"{name} must be the p of an lp norm, from 1 to inf, but is {number:g}")
    return number


def validate_choice(name: str, value: object, options: Collection[str]) -> str:
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}")
    return value


def get_signature(function: Callable[..., Any]) -> inspect.Signature:
    """Return the signature of a user's function, even if its annotations name undefined types."""
    return inspect.signature(function, annotation_format=annotationlib.Format.FORWARDREF)
