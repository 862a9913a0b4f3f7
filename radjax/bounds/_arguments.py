"""Validation of the arguments of the functions in `radjax.bounds`."""

import math
import sys

import numpy as np

from .._core import checks
from .._core.arrays import convert_to_array

MAX_ROW_COUNT = 2**53


def require_concrete[Value](name: str, value: Value) -> Value:
    if checks.is_traced(value):
        raise TypeError(
            f"{name} is traced, but rj.bounds cannot run under jit, vmap or grad; use rj.Monitor"
        )
    return value


def _validate_range(name: str, value: object, low: float, high: float, requirement: str) -> float:
    number = checks.validate_real(name, value)
    if not low <= number <= high:
        raise ValueError(f"{name} must be {requirement}, but is {number:g}")
    return number


def validate_non_negative(name: str, value: object, allow_infinite: bool = False) -> float:
    if allow_infinite:
        return _validate_range(name, value, 0, math.inf, "at least 0")
    return _validate_range(name, value, 0, sys.float_info.max, "finite and at least 0")


def validate_probability(name: str, value: object) -> float:
    return _validate_range(name, value, 0, 1, "between 0 and 1")


def validate_positive(name: str, value: object) -> float:
    return _validate_range(name, value, math.ulp(0), sys.float_info.max, "positive and finite")


def validate_row_count(n: object) -> int:
    return checks.validate_count("n", n, MAX_ROW_COUNT)


def validate_class_count(classes: object) -> int:
    if (class_count := checks.validate_count("classes", classes, 2**31)) < 2:
        raise ValueError("classes must be at least 2, but is 1")
    return class_count


def convert_to_vector(name: str, values: object) -> np.ndarray:
    array = np.asarray(convert_to_array(name, require_concrete(name, values)), np.float64)
    if array.ndim != 1:
        raise ValueError(f"{name} must be one-dimensional, but has shape {array.shape}")
    return array


def compute_log_inverse_delta(delta: object, bits: object = 0.0) -> float:
    """Return `ln(1 / (delta 2^-bits))`, without the product, which underflows for many bits."""
    prior_nats = math.log(2) * validate_non_negative("bits", bits, allow_infinite=True)
    return prior_nats - math.log(checks.validate_fraction("delta", delta))
