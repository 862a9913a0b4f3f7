"""What is proved about an array as the weights range over their set."""

import functools
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._core.numerics import compute_norm, multiply_bounds

type Range = tuple[float, float]
# A non-negative array, or a Python float for a value that is known at trace time.
type Magnitude = Any

UNBOUNDED: Range = (-math.inf, math.inf)


class Enclosure(NamedTuple):
    """Bounds on an array z(w) of one row. Its center is z(w0), at the center w0 of the weights.

    The defaults describe an array that does not depend on the weights.

    Attributes:
        radius: a bound on the Euclidean norm of z(w) - z(w0).
        entry_radius: a bound on each entry of |z(w) - z(w0)|.
        lipschitz: a vector L with |z(w) - z(v)| <= sum_l L[l] |w_l - v_l| for all w and v in the
            set, in Euclidean norms. It has one entry for each array of weights.
        value_range: an interval that contains every entry.
        matrix_radius: a bound on the spectral norm of z(w) - z(w0), if z has at most two axes of
            size above one.
        kernel_radius: a bound on the operator norm of z(w) - z(w0), if z is used only as the
            kernel of one convolution or matrix product.
    """

    radius: Magnitude = 0.0
    entry_radius: Magnitude = 0.0
    lipschitz: Magnitude = 0.0
    value_range: Range = UNBOUNDED
    matrix_radius: Array | None = None
    kernel_radius: Array | None = None

    def scale(self, gain: Magnitude, entry_gain: Magnitude) -> Enclosure:
        """Apply a map with these Lipschitz constants in the Euclidean and the maximum norm."""
        return Enclosure(
            multiply(gain, self.radius),
            multiply(entry_gain, self.entry_radius),
            multiply(gain, self.lipschitz),
        )

    def broadcast(self, copy_count: float) -> Enclosure:
        """Repeat each entry `copy_count` times."""
        return self.scale(math.sqrt(copy_count), 1.0)._replace(value_range=self.value_range)

    def clip_to_range(self, center: Array) -> Enclosure:
        """Lower the radii to what `value_range` allows."""
        low, high = self.value_range
        if not math.isfinite(high - low):
            return self
        distances = jnp.maximum(high - center, center - low)
        return self._replace(
            radius=jnp.minimum(self.radius, compute_norm(distances)),
            entry_radius=jnp.minimum(self.entry_radius, distances.max()),
        )


def multiply(a: Magnitude, b: Magnitude) -> Magnitude:
    """As `multiply_bounds`, but a factor of zero or one known at trace time costs nothing."""
    for factor, other in ((a, b), (b, a)):
        if isinstance(factor, float | int) and math.isfinite(factor):
            return 0.0 if factor == 0 else other if factor == 1 else factor * other
    return _multiply_arrays(a, b)


@jax.jit
def _multiply_arrays(a: Array, b: Array) -> Array:
    # Without the barriers, XLA copies a chain of products into each of its consumers.
    return lax.optimization_barrier(multiply_bounds(*lax.optimization_barrier((a, b))))


def replace_nan_with_inf(bounds: Array) -> Array:
    return jnp.where(jnp.isnan(bounds), jnp.inf, bounds)


def find_minimum(*bounds: Magnitude) -> Magnitude:
    if any(isinstance(bound, float) and bound == 0 for bound in bounds):
        return 0.0
    return functools.reduce(jnp.minimum, bounds)


def add_enclosures(terms: Iterable[Enclosure], value_range: Range) -> Enclosure:
    """Apply the triangle inequality to arrays of one shape."""
    radii, entry_radii, constants, *_ = zip(*terms, strict=True)
    return Enclosure(sum(radii), sum(entry_radii), sum(constants), value_range)


def multiply_ranges(first: Range, second: Range) -> Range:
    products = [0.0 if 0 in (a, b) else a * b for a in first for b in second]
    return min(products), max(products)


def join_ranges(ranges: Iterable[Range]) -> Range:
    lows, highs = zip(*ranges, strict=True)
    return min(lows), max(highs)
