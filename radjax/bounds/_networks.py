"""The norms of a network's weights, and the layer recursions that bound its complexity.

All functions take NumPy or JAX arrays. The recursions bound E sup |sum_i s_i f(x_i)|, for uniform
signs or standard Gaussians s_i. They are homogeneous, so any normalization of that sum works.
"""

import functools
import math
import sys
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from .._core.array_api import get_namespace, is_float32
from .._core.numerics import compute_norm_of_bounds, multiply_bounds, multiply_matrices
from .._core.types import AnyArray, Numeric
from ._activations import Activation
from ._inequalities import bound_finite_maximum
from ._tail_means import TailMean


def get_rounding_factor(like: Numeric) -> float:
    """Return a factor that covers a norm's rounding error: 16,384 roundings in float32."""
    return 1 + 2.0**-10 if is_float32(like) else 1 + 1e-9


def get_underflow_allowance(like: Numeric) -> float:
    """Return an upper bound on what underflow removes from a norm in the precision of `like`."""
    return 1e-30 if is_float32(like) else 1e-140


def bound_euclidean_norm(array: AnyArray, axis: int | None = None) -> Any:
    """Return the Euclidean norm plus the underflow allowance. Its gradient is zero at zero."""
    # XLA may multiply by the reciprocal of the largest entry, which underflows above 2^126.
    magnitudes = get_namespace(array).where(array == 0, 0, abs(array) / 4)
    return 4 * compute_norm_of_bounds(magnitudes, axis=axis) + get_underflow_allowance(array)


def bound_hypot(first: Numeric, second: Numeric) -> Any:
    """Bound `hypot(first, second)`. The gradient of `jnp.hypot` is NaN if the squares underflow."""
    xp = get_namespace(first, second)
    return bound_euclidean_norm(xp.stack(xp.broadcast_arrays(first, second)), 0)


def multiply_norms(norms: Iterable[Numeric], allowance: float = sys.float_info.min) -> Any:
    """Bound a product. Each step adds `allowance` for underflow, which a later norm amplifies."""
    return functools.reduce(lambda product, norm: product * norm + allowance, norms, 1.0)


def propagate_path_norms(
    path_norms: AnyArray, weights: AnyArray, biases: Numeric, allowance: Numeric
) -> Any:
    """Return the path norms of a layer's units from those of its inputs, along the last axis."""
    return multiply_matrices(path_norms, abs(weights)) + abs(biases) + allowance


class UnitBound(NamedTuple):
    """Upper bounds for a class F of units that contains the zero function.

    A unit's input lies in its l1 norm times the absolute convex hull of the previous layer's
    units. That hull has the same two bounds.

    Attributes:
        mean: Bounds E sup_f |sum_i s_i f(x_i)|.
        width: Bounds sup_f sqrt(sum_i f(x_i)^2).
    """

    mean: Any
    width: Any

    def scale(self, radius: Numeric, allowance: float | None = None) -> UnitBound:
        """Bound `radius * F`. Underflow is covered by `allowance`, or else by `multiply_bounds`."""
        if allowance is None:
            return UnitBound(*(multiply_bounds(radius, value) for value in self))
        return UnitBound(*(radius * value + allowance for value in self))

    def add_bias(self, bias: Numeric, constant: UnitBound) -> UnitBound:
        """Bound F + [-bias, bias], where `constant` holds the bounds for [-1, 1]."""
        return UnitBound(self.mean + bias * constant.mean, self.width + bias * constant.width)

    def apply_activation(self, activation: Activation) -> UnitBound:
        """Bound psi(F), for a symmetric F and psi = activation - activation(0).

        Let m and w be the two bounds, and L the Lipschitz constant. By contraction (Ledoux and
        Talagrand), the suprema of sum_i s_i psi(f_i) and of its negative each have mean at most
        L m. For an odd psi they are equal. Otherwise both are non-negative, with variance at most
        2 (L w)^2 by the Efron-Stein inequality, so the larger has mean at most
        L m + L min(m, sqrt(2) w). ReLU is (t + |t|) / 2, and only |t| incurs the second term, which
        halves it. The coefficient of |t| in a leaky ReLU is smaller.
        """
        mean = activation.lipschitz * self.mean
        if even_factor := activation.contraction_factor - activation.lipschitz:
            excess = get_namespace(self).minimum(self.mean, math.sqrt(2) * self.width)
            mean = mean + even_factor * excess
        return UnitBound(mean, activation.lipschitz * self.width)


def bound_by_l1_peeling(width: Numeric, feature_count: Numeric, relu_count: int) -> Any:
    """Return `width * sqrt(2 ln 2k + h ln 2)`, for k features and h layers of ReLUs.

    It holds for units of l1 norm 1, on columns whose Euclidean norms are at most `width`. The
    linear supremum is the largest of 2k sub-Gaussian sums, so its T_a is at most
    `width * sqrt(2 ln(2k / a))`. That is concave in ln(1/a), whose mean is h ln 2 / 2.
    """
    log_count = get_namespace(feature_count).log(2.0 * feature_count)
    return bound_finite_maximum(width, log_count + TailMean(relu_count).mean_level * math.log(2))


def bound_relu_biases(radii: Sequence[Numeric], biases: Sequence[Numeric]) -> Any:
    """Bound what the hidden biases add to a ReLU network's complexity, in units of sqrt(n).

    `biases` has one entry for each layer of ReLUs, and `radii` has the l1 norms of the units of the
    layer after each. A bias b adds b |sum_i s_i| to the supremum of a unit's input. Tail means are
    subadditive, so that term passes through its own ReLU and all later ones separately.
    """
    total = 0.0
    for layer, (radius, bias) in enumerate(zip(radii, biases, strict=True)):
        total = multiply_bounds(radius, total + TailMean(len(biases) - layer).hilbert_factor * bias)
    return total


def bound_by_mean_square(envelope: Numeric, radii: Sequence[Numeric], bias: Numeric) -> Any:
    """Bound E sup |sum_i s_i h(x_i)|_2 after ReLU layers with the Frobenius norms `radii`.

    Let N bound the root mean square of that supremum for a layer's inputs, from N = |X|_F, and let
    `bias` be sqrt(n) times the biases' norm b. For any t, homogeneity bounds the layer's supremum
    by sqrt(M^2 + b^2/t^2) times that of one unit of norm 1 on the input (h, t), whose input has the
    mean square N^2 + t^2 n. The best t gives M N + `bias`. By contraction for each sign of |t| in
    (t + |t|) / 2, the ReLU multiplies that by (1 + sqrt(2)) / 2. The last needs only a mean.
    """
    factors = [(1 + math.sqrt(2)) / 2] * (len(radii) - 1) + [TailMean(1).compute_density_norm(2)]
    for radius, factor in zip(radii, factors, strict=True):
        envelope = factor * (multiply_bounds(radius, envelope) + bias)
    return envelope
