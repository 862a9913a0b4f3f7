"""A kernel's `gamma` argument: a number, an interval, or an array with one entry per feature."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from ..._core import checks
from ..._core.arrays import convert_to_array
from ..._core.types import AnyArray

MAX_FORMATTED_GAMMAS = 8


def parse_gamma(gamma: ArrayLike) -> tuple[Array, Array | None]:
    """Return (low, high) for a tuple or list, and (gamma, None) for a number or a (d,) array."""
    if not isinstance(gamma, list | tuple):
        if np.ndim(gamma):
            return _parse_feature_gammas(gamma), None
        return _validate_positive(gamma), None
    if len(gamma) != 2:
        raise ValueError(
            f"gamma must be one number or an interval (low, high), but has {len(gamma)} entries; "
            "for one gamma per feature, pass a NumPy array, and for a few separate gammas, pass "
            "Kernel a list of kernels"
        )
    low, high = map(_validate_positive, gamma)
    if checks.is_traced(low, high):
        return low, jnp.where(low <= high, high, jnp.nan)
    if high < low:
        raise ValueError(
            f"gamma must be an interval (low, high) with low <= high, but is ({low:g}, {high:g})"
        )
    return low, high


def _validate_positive(value: object) -> Array:
    gamma = checks.validate_radius("gamma", value)
    if not checks.is_traced(gamma) and gamma == 0:
        raise ValueError("gamma must be positive, but is 0")
    return gamma


def _parse_feature_gammas(value: ArrayLike) -> Any:
    gammas = _parse_non_negative_array("gamma", value)
    if not checks.is_traced(gammas) and not gammas.any():
        raise ValueError("gamma must have a positive entry, but all are 0")
    return gammas


def _parse_non_negative_array(name: str, value: ArrayLike) -> Any:
    """Return a (d,) array with no negative entry. A traced negative entry becomes NaN."""
    gammas = convert_to_array(name, value)
    if gammas.ndim != 1:
        raise ValueError(
            f"an array {name} must have shape (d,), one entry per feature, but has {gammas.shape}"
        )
    if checks.is_traced(gammas):
        return jnp.where(gammas >= 0, gammas, jnp.nan)
    entries = enumerate(gammas.tolist())
    return np.array([checks.validate_radius(f"{name}[{index}]", entry) for index, entry in entries])


def check_gamma_count(gamma: AnyArray, feature_count: int) -> None:
    if gamma.ndim and len(gamma) != feature_count:
        raise ValueError(
            f"gamma is an array of length {len(gamma):,}, but x has {feature_count:,} features. "
            "An array has one gamma per feature; for an interval, pass a tuple (low, high)"
        )


def format_gamma(gamma: AnyArray, max_gamma: AnyArray | None = None) -> str:
    if not gamma.ndim:
        return checks.format_radii((gamma, max_gamma))
    entries = gamma.tolist()
    if len(entries) > MAX_FORMATTED_GAMMAS:
        return f"array({len(entries):,} entries from {min(entries):g} to {max(entries):g})"
    return f"array([{', '.join(f'{entry:g}' for entry in entries)}])"


def parse_gamma_box(low: ArrayLike, high: ArrayLike) -> tuple[Any, Any]:
    """Return the limits of a box of gammas, each a scalar or a (d,) array."""
    lows, highs = _parse_gamma_limit("low", low), _parse_gamma_limit("high", high)
    if lows.ndim and highs.ndim and len(lows) != len(highs):
        raise ValueError(
            f"low and high must have one entry per feature, but have {len(lows):,} and "
            f"{len(highs):,}"
        )
    if checks.is_traced(lows, highs):
        return lows, jnp.where(lows <= highs, highs, jnp.nan)
    for index, (first, second) in enumerate(np.broadcast(lows, highs)):
        if first > second:
            location = f" for feature {index}" if lows.ndim or highs.ndim else ""
            raise ValueError(f"low must not exceed high, but {first:g} > {second:g}{location}")
    if not highs.any():
        raise ValueError("high must be positive for some feature, but is 0 for all")
    return lows, highs


def _parse_gamma_limit(name: str, value: ArrayLike) -> Any:
    is_sequence = isinstance(value, list | tuple) or np.ndim(value)
    return (_parse_non_negative_array if is_sequence else checks.validate_radius)(name, value)
