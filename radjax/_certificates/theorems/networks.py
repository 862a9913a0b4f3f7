"""Margin theorems for networks of any width. The depth and the activations have a prior.

The last activation contributes only its Lipschitz constant, through the grid of sign fractions in
`bounds._rates`. For K > 2 classes, all the scores are in the same ball. The complexity of the
margin is at most twice the sum of theirs, and less if the first layer is in the l2 norm.

Every rate is proportional to the scale of the rows, so it is computed at scale 1 and multiplied.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..._core.array_api import get_namespace, take_maximum
from ..._core.numerics import guard_divisor
from ..._core.types import AnyArray, Numeric
from ..._models.dense_network import DenseNetwork
from ...bounds import _rates as rates
from ...bounds._activations import ACTIVATIONS, IDENTITY
from ...bounds._networks import (
    UnitBound,
    bound_euclidean_norm,
    bound_hypot,
    get_underflow_allowance,
    propagate_path_norms,
)
from ..codes.layers import code_activations
from .input_norms import InputNorms
from .inputs import ComplexityProvider, TheoremInputs, use_closed_form
from .margins import ComplexityTerms, DeferredMarginBound, defer_class_bound
from .priors import GeometricGrid, count_signed_bits, count_written_bits

RADIUS_GRID = GeometricGrid(8)
MIN_RADIUS = 2.0**-200
MIN_BIAS = 2.0**-4
CONSTANT_OCTAVES = np.arange(-10, 9)  # of the constant feature, relative to the scale of the rows


class ConstantFeature(NamedTuple):
    """A constant column whose weights are the biases.

    Attributes:
        value: The constant, which is a power of two.
        bits: Its code length.
        input_scale: The scale of the rows with that column.
        norm: The network's norm on those rows.
    """

    value: Any
    bits: Any
    input_scale: Any
    norm: Any


def _choose_constant_feature(
    scale: Numeric, compute_norms: Callable[[Any], Any], combine_scales: Callable[[Any, Any], Any]
) -> ConstantFeature:
    """Minimize the network's norm times the scale of the augmented rows."""
    xp = get_namespace(scale)
    octaves = xp.round(xp.log2(guard_divisor(scale))) + CONSTANT_OCTAVES
    constants = xp.exp2(octaves)
    norms = compute_norms(constants)
    scales = combine_scales(scale, constants)
    best = xp.argmin(norms * scales)
    bits = count_signed_bits(octaves[best])
    return ConstantFeature(constants[best], bits, scales[best], norms[best])


class CenteredNetwork(NamedTuple):
    """A network with the model's margins, whose activations are shifted to be zero at zero.

    Attributes:
        weights: The (inputs, outputs) matrix of each layer.
        biases: The biases of each layer.
        activation_names: The activation of each hidden layer.
        input_norms: The norms of the training rows.
        allowance: Covers underflow in a unit's norm, and in its output per unit of input scale.
        bounds_margins: Whether the classes' rates are those of the margins, or of one output.
    """

    weights: list[Any]
    biases: list[Any]
    activation_names: tuple[str, ...]
    input_norms: InputNorms
    allowance: Any
    bounds_margins: bool = True

    @classmethod
    def from_model(
        cls, model: DenseNetwork, input_norms: InputNorms, raw_outputs: bool = False
    ) -> CenteredNetwork:
        """Move each activation's value at zero into the next bias.

        Without `raw_outputs`, also subtract the median score.
        """
        xp = get_namespace(model)
        weights = list(model.weights)
        biases = list(model.biases)
        for layer, name in enumerate(model.activations, 1):
            if offset := ACTIVATIONS[name].value_at_zero:
                biases[layer] = biases[layer] + offset * weights[layer].sum(0)
        if model.output_count > 1 and not (model.one_vs_one or raw_outputs):
            for arrays in (weights, biases):
                arrays[-1] = arrays[-1] - xp.median(arrays[-1], -1, keepdims=True)
        scale = input_norms.max_column_rms
        allowance = get_underflow_allowance(weights[0])
        allowance /= xp.where((scale > 0) & (scale < 1), scale, 1)
        return cls(weights, biases, model.activations, input_norms, allowance)

    @property
    def inner_layer_count(self) -> int:
        """The number of activations before the last one."""
        return len(self.activation_names) - 1

    def compute_first_layer_norms(self, p: int) -> Any:
        weights = self.weights[0]
        norms = abs(weights).sum(0) if p == 1 else bound_euclidean_norm(weights, 0)
        return norms + self.allowance

    def compute_path_norms(self, p: int, constants: AnyArray) -> Any:
        """Return the path norm for each constant feature: lp in the first layer, then l1."""
        norms = self.compute_first_layer_norms(p)
        bias_weights = abs(self.biases[0]) / constants[:, None]
        norms = norms + bias_weights if p == 1 else bound_hypot(norms, bias_weights)
        for weights, biases in zip(self.weights[1:-1], self.biases[1:-1], strict=True):
            bias_weights = biases / constants[:, None]
            norms = propagate_path_norms(norms, weights, bias_weights, self.allowance)
        return take_maximum(propagate_path_norms(norms, self.weights[-1], 0, self.allowance))

    def compute_frobenius_products(self, constants: AnyArray) -> Any:
        """Return the product of the layers' Frobenius norms, for each constant feature.

        One more unit in each layer propagates a constant to the later biases. Any value of it is
        valid; this one balances its effect on this layer's norm and on the later ones.
        """
        xp = get_namespace(self.weights)
        norms = [bound_euclidean_norm(weights) for weights in self.weights[:-1]]
        biases = [bound_euclidean_norm(biases) for biases in self.biases[:-1]]
        norms[0] += self.allowance
        later_biases: list[Any] = [0.0]  # in the units of each layer's output, last layer first
        for norm, bias in zip(norms[:0:-1], biases[:0:-1], strict=True):
            later_biases.append((bias + later_biases[-1]) / norm)
        log_products = xp.log(take_maximum(bound_euclidean_norm(self.weights[-1], 0)))
        for norm, bias, later_bias in zip(norms[:-1], biases, later_biases[:0:-1], strict=False):
            layer_norms = xp.hypot(norm, bias / constants)
            next_constants = xp.sqrt(constants * layer_norms) * xp.sqrt(later_bias)
            next_constants += get_underflow_allowance(layer_norms)
            log_products = log_products + xp.log(xp.hypot(layer_norms, next_constants / constants))
            constants = next_constants
        last_norms = xp.hypot(norms[-1], biases[-1] / constants)
        return xp.exp(log_products + xp.log(last_norms)) + self.allowance

    def _get_margin_factor(self, p: int) -> float:
        """From the rate of one score to that of the margins, for a first layer in the lp norm."""
        output_count = len(self.biases[-1])
        if output_count == 1 or not self.bounds_margins:
            return 1.0
        if p == 2:
            return rates.compute_separate_margin_factor(output_count)
        return rates.RADEMACHER_MARGIN_FACTOR * output_count

    def _add_output_layer(self, norm: Numeric, rate: Numeric, bits: Numeric) -> ComplexityTerms:
        """Return the margins' class, from the `rate` of the input of a last hidden unit.

        `rate` includes the margin factor. The output biases are a separate term of each score.
        """
        names, n = self.activation_names, self.input_norms.n
        rate = rate * ACTIVATIONS[names[-1]].lipschitz * rates.SIGN_FRACTION_FACTOR
        bits = bits + count_written_bits(lambda coder: code_activations(coder, lambda: names))
        bits = bits + len(self.biases[-1]) * rates.SIGN_FRACTION_BITS
        bias_rate = min(
            self._get_margin_factor(1) * rates.bound_bias(n),
            self._get_margin_factor(2) * rates.bound_l2_ball(n, n),
        )
        return ComplexityTerms(norm, rate, bits, take_maximum(abs(self.biases[-1])), bias_rate)

    def bound_l1_path_class(
        self, provider: ComplexityProvider = use_closed_form, inputs: Any = None
    ) -> ComplexityTerms:
        """Bound the ball of the l1 path norm.

        `provider` may sample the l1 ball on the augmented rows of `inputs`. Contraction from that
        can be tighter than the closed form of its upper tail.
        """
        n = self.input_norms.n
        constant = _choose_constant_feature(
            self.input_norms.max_column_rms,
            functools.partial(self.compute_path_norms, 1),
            get_namespace(self.input_norms).maximum,
        )
        bound_class = functools.partial(
            rates.bound_l1_path_class, math.sqrt(n), self.input_norms.feature_count + 1, n=n
        )
        mean = provider(
            bound_class(0),
            lambda: (
                inputs.sample_l1_ball_complexity(constant.value, constant.bits)
                / constant.input_scale
            ),
        )
        linear = UnitBound(mean, rates.bound_l2_ball(n, n))
        contraction = rates.bound_relu_chain(linear, self.inner_layer_count)
        rate = self._get_margin_factor(1) * min(bound_class(self.inner_layer_count), contraction)
        return self._add_output_layer(constant.norm, constant.input_scale * rate, constant.bits)

    def bound_l2_class(self, compute_norms: Callable[[Any], Any] | None = None) -> ComplexityTerms:
        """Bound the ball of the l2 path norm, or of `compute_norms`, which must not be smaller."""
        n = self.input_norms.n
        constant = _choose_constant_feature(
            self.input_norms.rms_row_norm,
            compute_norms or functools.partial(self.compute_path_norms, 2),
            bound_hypot,
        )
        rate = self._get_margin_factor(2) * rates.bound_l2_path_class(n, self.inner_layer_count, n)
        return self._add_output_layer(constant.norm, constant.input_scale * rate, constant.bits)

    def bound_unit_norm_class(self, round_to_grids: bool) -> ComplexityTerms:
        """Bound the class with each layer's largest unit norm and bias, for any activation.

        Hidden layers cannot be rescaled, so each of those numbers has its own grid. Without the
        rounding the result is differentiable, but its `bits` omit them.

        With a first layer in the l2 norm and sqrt(m) for E|sum of m signs|, the recursion on a
        subset of m rows is concave, increasing and homogeneous in (sqrt(trace), sqrt(m)). That is
        all that the margin factor for that norm needs.
        """
        xp = get_namespace(self.weights)
        n = self.input_norms.n
        # One bit selects the l2 or the l1 ball for the first layer.
        bits = 1
        l2_rate = rates.bound_l2_ball(n, n)
        l1_rate = rates.bound_l1_path_class(n**0.5, self.input_norms.feature_count, 0, n)
        scales = xp.stack([self.input_norms.rms_row_norm, self.input_norms.max_column_rms])
        means = scales * xp.asarray([l2_rate, l1_rate], scales.dtype)
        first_radii = xp.stack([take_maximum(self.compute_first_layer_norms(p)) for p in (2, 1)])
        factors = xp.asarray([self._get_margin_factor(p) for p in (2, 1)], scales.dtype)
        best = xp.argmin(first_radii * means * factors)
        *later_radii, output_radius = (
            take_maximum(abs(weights).sum(0)) for weights in self.weights[1:]
        )
        radii = xp.stack([first_radii[best], *later_radii])
        biases = xp.stack([take_maximum(abs(bias)) for bias in self.biases[:-1]])
        allowance = get_underflow_allowance(radii)
        if round_to_grids:
            radii, radius_bits = RADIUS_GRID.round_up(radii, max(MIN_RADIUS, allowance))
            biases, bias_bits = RADIUS_GRID.round_up(biases, MIN_BIAS)
            bits += radius_bits.sum() + bias_bits.sum()
        functions = [*(ACTIVATIONS[name] for name in self.activation_names[:-1]), IDENTITY]
        linear = UnitBound(means[best], scales[best] * l2_rate)
        biases = xp.where(
            factors[best] < factors[1], l2_rate / rates.bound_bias(n) * biases, biases
        )
        layers = zip(radii, biases, functions, strict=True)
        rate = factors[best] * rates.bound_hidden_unit(linear, layers, n, allowance)
        return self._add_output_layer(output_radius, rate, bits)


def has_homogeneous_activations(model: DenseNetwork) -> bool:
    return all(ACTIVATIONS[name].is_homogeneous for name in model.activations)


def is_homogeneous_network(inputs: TheoremInputs) -> bool:
    model = inputs.representation
    return (
        isinstance(model, DenseNetwork)
        and not model.is_linear
        and has_homogeneous_activations(model)
    )


def is_inhomogeneous_network(inputs: TheoremInputs) -> bool:
    model = inputs.representation
    return isinstance(model, DenseNetwork) and not has_homogeneous_activations(model)


def _center_network(inputs: TheoremInputs) -> CenteredNetwork:
    assert isinstance(inputs.representation, DenseNetwork)
    return CenteredNetwork.from_model(inputs.representation, inputs.input_norms)


def bound_by_l1_path_norm(
    inputs: TheoremInputs, log_inverse_delta: Numeric, provider: ComplexityProvider
) -> DeferredMarginBound:
    """Apply `bounds.path_norm_margin`, or contraction from a sampled l1 ball."""
    terms = inputs.compute_once(_center_network).bound_l1_path_class(provider, inputs)
    return defer_class_bound(terms, log_inverse_delta)


def bound_by_l2_path_norm(
    inputs: TheoremInputs, log_inverse_delta: Numeric, provider: ComplexityProvider
) -> DeferredMarginBound:
    """Apply the rate of `bounds.frobenius_margin` to the l2 path norm."""
    return defer_class_bound(
        inputs.compute_once(_center_network).bound_l2_class(), log_inverse_delta
    )


def bound_by_frobenius_norms(
    inputs: TheoremInputs, log_inverse_delta: Numeric, provider: ComplexityProvider
) -> DeferredMarginBound:
    """Apply `bounds.frobenius_margin`. Only rounding makes it tighter than the l2 path norm."""
    network = inputs.compute_once(_center_network)
    terms = network.bound_l2_class(network.compute_frobenius_products)
    return defer_class_bound(terms, log_inverse_delta)


def bound_by_unit_norms(
    inputs: TheoremInputs, log_inverse_delta: Numeric, provider: ComplexityProvider
) -> DeferredMarginBound:
    """Apply the recursion of `bounds.network_margin`."""
    terms = inputs.compute_once(_center_network).bound_unit_norm_class(round_to_grids=True)
    return defer_class_bound(terms, log_inverse_delta)
