"""Upper bounds for norm-bounded networks, from a bound for the linear class on their inputs.

All bound an expectation over the multipliers, hold for signs and for Gaussians, and are not
divided by n. `linear` is the profile of the unit lp ball on the inputs. The proofs of the layer
recursions are in `radjax.bounds._networks` and `radjax.bounds._tail_means`.
"""

import functools
import math
from collections.abc import Callable

from jax import Array

from ..._core.array_api import get_namespace
from ..._core.numerics import compute_norm, multiply_bounds
from ..._core.types import AnyArray
from ...bounds._halfspaces import bound_affine_halfspaces
from ...bounds._inequalities import bound_mean_absolute_sum
from ...bounds._networks import (
    UnitBound,
    bound_by_l1_peeling,
    bound_by_mean_square,
    bound_relu_biases,
)
from ...bounds._tail_means import TailMean
from ..profile import BoundRule, Profile
from .architecture import Architecture

FINITE_DIFFERENCE_STEP = 1e-6  # relative; for the factor that `explain` shows


def compute_network_profile(net: Architecture, n: int, children: tuple[Profile, ...]) -> Profile:
    """Return every bound that applies. Each omits the output bias, which is added at the end.

    `children` are the profile of the linear class; for ReLU, that of its upper tail; and that of
    the first hidden layer's units, if a cover of them has given one.
    """
    xp = get_namespace(net, children)
    linear = children[0]
    is_relu = net.activation.is_homogeneous
    envelope = bound_output_envelope(net, n, linear.envelope)
    radii = [net.radii[0], *map(net.bound_unit_l1_norm, range(1, len(net.radii)))]
    width = _bound_by_contraction(net, n, linear, radii).width
    bounds = {"the range of the outputs": math.sqrt(n) * envelope}
    output_bias = net.bias * bound_mean_absolute_sum(n)
    rules = {}

    def add_rule(name: str, compute_bound: Callable[[Profile], Array], index: int) -> None:
        """Record a bound, and for `explain` its linearization in the bound of `children[index]`."""
        dependency = children[index]
        bound, perturbed = (
            compute_bound(dependency._replace(bounds={"": dependency.bound * scale}))
            for scale in (1, 1 + FINITE_DIFFERENCE_STEP)
        )
        slope = (perturbed - bound) / (FINITE_DIFFERENCE_STEP * dependency.bound)
        slope = xp.nan_to_num(slope, posinf=0)
        intercept = bound - slope * dependency.bound
        intercept = xp.where(intercept > 1e-5 * bound, intercept, 0)
        bounds[name] = bound
        rules[name] = BoundRule(slope, (index,), intercept + output_bias)

    if net.norm == "l1" and not net.activation.value_at_zero:
        bounds["the row-norm bound"] = _bound_by_row_norms(net, n, linear, width)
    if is_relu and net.norm != "l1":
        hidden_radii = list(map(net.bound_frobenius_norm, range(len(net.radii) - 1)))
        hidden = bound_by_mean_square(linear.envelope, hidden_radii, net.bias * math.sqrt(n))
        bounds["Frobenius peeling in mean square"] = multiply_bounds(net.radii[-1], hidden)
        bounds["Frobenius peeling"] = _peel_frobenius_norms(net, n, linear)
    if is_relu:
        add_rule(
            "contraction onto the linear class",
            lambda tail: _bound_by_upper_tail(net, n, tail, radii),
            1,
        )
    else:
        add_rule(
            "contraction onto the linear class",
            lambda linear: _bound_by_contraction(net, n, linear, radii).mean,
            0,
        )
    if len(children) > 1 + is_relu:
        add_rule(
            "the hull rule on the hidden units",
            lambda units: _bound_by_contraction(net, n, linear, radii, units.bound).mean,
            len(children) - 1,
        )
    return Profile(
        bounds={name: bound + output_bias for name, bound in bounds.items()},
        envelope=envelope + net.bias * math.sqrt(n),
        width=xp.minimum(width, envelope) + net.bias * math.sqrt(n),
        steps=rules,
    )


def bound_output_envelope(net: Architecture, n: int, envelope: Array) -> Array:
    """Bound the envelope of the outputs, without their bias, from that of the linear class.

    A layer multiplies the norm of its input by at most its radius. That is the l-inf norm under
    "l1", and the Euclidean norm otherwise.
    """
    xp = get_namespace(net, envelope)
    activation = net.activation
    for radius, unit_count in zip(net.radii, net.sizes[1:-1], strict=False):
        ones_norm = math.sqrt(n * (1 if net.norm == "l1" else unit_count))
        inputs = multiply_bounds(radius, envelope) + net.bias * math.sqrt(n)
        centered = xp.minimum(activation.lipschitz * inputs, activation.amplitude * ones_norm)
        envelope = centered + activation.value_at_zero * ones_norm
    return multiply_bounds(net.radii[-1], envelope)


def _bound_by_contraction(
    net: Architecture,
    n: int,
    linear: Profile,
    radii: list[Array],
    first_layer_bound: AnyArray | None = None,
) -> UnitBound:
    """Propagate the bounds for one unit through layers that scale them by `radii`.

    A bounded activation caps both bounds. If it is increasing, it is a mixture of thresholds, so
    the first layer is also bounded by the affine halfspaces.
    """
    xp = get_namespace(net, linear, first_layer_bound)
    activation = net.activation
    constant = UnitBound(bound_mean_absolute_sum(n), math.sqrt(n))
    unit = UnitBound(linear.bound, linear.width)
    for layer, radius in enumerate(radii[:-1]):
        unit = unit.scale(radius).add_bias(net.bias, constant).apply_activation(activation)
        if activation.amplitude < math.inf:
            thresholds = n if layer else bound_affine_halfspaces(n, net.sizes[0])
            unit = UnitBound(
                xp.minimum(unit.mean, activation.amplitude * thresholds),
                xp.minimum(unit.width, activation.amplitude * constant.width),
            ).add_bias(activation.value_at_zero, constant)
        if layer == 0 and first_layer_bound is not None:
            unit = unit._replace(mean=first_layer_bound)
    return unit.scale(radii[-1])


def _bound_by_upper_tail(net: Architecture, n: int, tail: Profile, radii: list[Array]) -> Array:
    """Multiply the linear class's `TailMean` by the units' l1 norms `radii`, for ReLU.

    Without biases, Frobenius norms serve instead: by homogeneity, the norm of a layer's summed
    outputs is at most its Frobenius norm times the supremum over one unit of norm 1.
    """
    biases = math.sqrt(n) * bound_relu_biases(radii[1:], [net.bias] * (len(radii) - 1))
    bound = functools.reduce(multiply_bounds, radii, tail.bound) + biases
    if net.norm == "l1":
        return bound
    frobenius_norms = map(net.bound_frobenius_norm, range(len(radii)))
    frobenius_bound = functools.reduce(multiply_bounds, frobenius_norms, tail.bound)
    xp = get_namespace(net, tail)
    return xp.where(net.bias == 0, xp.minimum(bound, frobenius_bound), bound)


def _bound_by_row_norms(net: Architecture, n: int, linear: Profile, width: Array) -> Array:
    """Apply l1 peeling to the product of the radii and the largest column norm r.

    Biases are the weights of one more input, a constant column of norm r. ReLU can propagate that
    constant through every layer, which makes the product the path norm, equal here to `width`. For
    tanh, the biases after the first layer must be zero. It is odd, so contraction adds nothing.
    """
    hidden_count = len(net.radii) - 1
    feature_count = net.sizes[0] + (net.bias > 0)
    if net.activation.is_homogeneous:
        return bound_by_l1_peeling(width, feature_count, hidden_count)
    product = multiply_bounds(net.radii[0], linear.width) + net.bias * math.sqrt(n)
    for radius in net.radii[1:]:
        product = multiply_bounds(radius, product)
    bound = bound_by_l1_peeling(product, feature_count, 0)
    return get_namespace(net, linear).where((hidden_count == 1) | (net.bias == 0), bound, math.inf)


def _peel_frobenius_norms(net: Architecture, n: int, linear: Profile) -> Array:
    """Multiply the closed form of the l2 ball's `TailMean` by the Frobenius norms M_j, for ReLU.

    Biases are the weights of a constant unit in each layer, so that M_j^2 gains bias^2 + 1, and X
    gains a column of ones.
    """
    xp = get_namespace(net, linear)
    hidden_count = len(net.radii) - 1
    constant = (net.bias > 0) * 1.0
    augmented_envelope = compute_norm(xp.stack([linear.envelope, constant * math.sqrt(n)]))
    bound = TailMean(hidden_count).hilbert_factor * augmented_envelope
    for layer in range(hidden_count):
        radius = compute_norm(xp.stack([net.bound_frobenius_norm(layer), net.bias, constant]))
        bound = multiply_bounds(radius, bound)
    return multiply_bounds(net.radii[-1], bound)
