"""The weights of a network, or of a subnetwork that is embedded in it by zero weights."""

import functools
import itertools
import math
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from ..._core.array_api import get_namespace
from ..._core.arrays import subsample_rows
from ..._core.checks import is_traced
from ..._core.numerics import compute_norm, get_dual_exponent, multiply_matrices
from ..._core.types import Numeric
from ..._ops.row_products import multiply_with_rows
from ..._solvers.constraints import Constraint, LayerBalls
from ..._solvers.parameterizations.affine import find_aligned_direction
from ..._solvers.parameterizations.base import InitConfig, RowIntervals, RowwiseParameterization
from ..._solvers.product_constraints import Product
from .architecture import Architecture
from .profile import bound_output_envelope
from .unit_starts import SAMPLED_ROW_COUNT

MAX_NARROW_WIDTH = 16
MAX_UNROLLED_WIDTH = 2
MIN_NOISE_FRACTION = 0.02  # equal units would have equal gradients at every step


class NetworkParams(NamedTuple):
    weights: tuple[Array, ...]  # each (outputs, inputs)
    biases: tuple[Array, ...]  # of the first layers; the later ones have none


def count_layer_weights(sizes: tuple[int, ...]) -> int:
    return sum(map(math.prod, itertools.pairwise(sizes)))


def count_row_operations(sizes: tuple[int, ...]) -> int:
    """Estimate the cost of one row in multiplications. An activation counts as 32."""
    return count_layer_weights(sizes) + 32 * sum(sizes[1:])


def _multiply_activations(weights: Array, activations: Array) -> Array:
    """Return weights @ activations. The smallest products are elementwise, which XLA can fuse."""
    if len(activations) > MAX_NARROW_WIDTH:
        return weights @ activations
    if max(weights.shape) <= MAX_UNROLLED_WIDTH:
        return functools.reduce(jnp.add, map(jnp.outer, weights.T, activations, strict=True))
    if len(weights) == 1:
        return (weights.T * activations).sum(0, keepdims=True)
    # Reduced precision does not speed up a narrow layer.
    return multiply_matrices(weights, activations)


class NetworkParameterization(RowwiseParameterization):
    """A network with the layer `sizes`. Sizes (d, 1) give one hidden unit with no output layer."""

    net: Architecture
    sizes: tuple[int, ...] = eqx.field(static=True)
    bias_count: int = eqx.field(static=True)
    has_any_width: bool = eqx.field(static=True)

    def __init__(
        self,
        net: Architecture,
        x: Array,
        sizes: tuple[int, ...],
        *,
        with_output_bias: bool,
        has_any_width: bool = False,
    ) -> None:
        self.net = net
        self.x = x
        self.sizes = sizes
        self.has_any_width = has_any_width
        has_bias = is_traced(net.bias) or net.bias > 0
        self.bias_count = len(self.hidden_widths) + with_output_bias if has_bias else 0

    @property
    def hidden_widths(self) -> tuple[int, ...]:
        return self.sizes[1:-1] or (1,)

    @property
    def cost_per_row(self) -> int:
        return count_layer_weights(self.sizes)

    @property
    def activation_count(self) -> int:
        return 2 * sum(self.hidden_widths)

    @property
    def product_width(self) -> int:
        return self.sizes[1]

    @property
    def is_convex(self) -> bool:
        return self.has_any_width

    @property
    def constraint(self) -> Constraint:
        net = self.net
        weight_balls = LayerBalls(net.radii[: len(self.sizes) - 1], net.norm)
        return Product((weight_balls, LayerBalls(net.bias, math.inf if net.p == 1 else 2)))

    def round_to_bfloat16(self) -> NetworkParameterization:
        return eqx.tree_at(lambda network: network.x, self, self.x.astype(jnp.bfloat16))

    def predict_rows(self, params: NetworkParams, rows: Array) -> Array:
        return self.propagate_rows(params, rows)[0]

    def propagate_rows(self, params: NetworkParams, rows: Array) -> Array:
        # Activations are (units, rows), so that under `vmap` the first layer is one wide product.
        values = multiply_with_rows(params.weights[0], rows)
        for layer, weights in enumerate(params.weights):
            if layer:
                values = _multiply_activations(weights, values)
            if layer < self.bias_count:
                values = values + params.biases[layer][:, None]
            if layer < len(self.hidden_widths):
                values = self.net.activation.function(values)
        return values

    def compute_intervals(self) -> RowIntervals:
        # One unit per layer, aligned with the row and with maximal biases, attains `attained`.
        net = self.net
        row_norms = attained = compute_norm(self.x, get_dual_exponent(net.p), axis=1)
        for radius in net.radii[:-1]:
            attained = net.activation.function(radius * attained + net.bias)
        attained = net.radii[-1] * attained + net.bias
        limit = jnp.maximum(bound_output_envelope(net, 1, row_norms) + net.bias, attained)
        return RowIntervals(-limit, limit, -attained, attained)

    def create_zero_params(self) -> NetworkParams:
        zero = jnp.zeros((), self.x.dtype)
        return self.replicate_unit(jnp.zeros_like(self.x[0]), zero, zero)

    def replicate_unit(self, weights: Array, bias: Array, sign: Array) -> NetworkParams:
        """Return a network with equal units in each layer. The arguments may have batch axes.

        For ReLU, its output is that of the unit times the radii of the later layers.
        """
        xp = get_namespace(weights)
        feature_count, width, *later_widths = self.sizes
        is_l1 = self.net.p == 1
        scale = 1 if is_l1 else 1 / math.sqrt(width)
        shape = bias.shape
        matrices = [xp.broadcast_to(scale * weights[..., None, :], (*shape, width, feature_count))]
        biases = [xp.broadcast_to(scale * bias[..., None], (*shape, width))]
        for radius, next_width in zip(self.net.radii[1:], later_widths, strict=False):
            entry = radius / (width if is_l1 else math.sqrt(width * next_width))
            matrices.append(xp.full((*shape, next_width, width), entry, weights.dtype))
            biases.append(xp.zeros((*shape, next_width), weights.dtype))
            width = next_width
        if later_widths:
            matrices[-1] *= sign[..., None, None].astype(weights.dtype)
        return NetworkParams(tuple(matrices), tuple(biases[: self.bias_count]))

    def mix_with_noise(
        self, params: NetworkParams, noise: NetworkParams, noise_fraction: Array
    ) -> NetworkParams:
        """Return a convex combination of `params` and the boundary point along `noise`."""
        net = self.net
        xp = get_namespace(params, noise)
        is_l1 = net.p == 1

        def mix_leaf(leaf: Array, noise_leaf: Array, radius: Array, noise_norm: Numeric) -> Array:
            fraction = xp.expand_dims(noise_fraction, tuple(range(noise_fraction.ndim, leaf.ndim)))
            mixture = (1 - fraction) * leaf + fraction * radius * noise_leaf / noise_norm
            return mixture.astype(leaf.dtype)

        def mix_weights(leaf: Array, noise_leaf: Array, radius: Array) -> Array:
            if net.norm == "spectral":
                # A standard normal matrix has a spectral norm near sqrt(rows) + sqrt(columns).
                noise_norm = sum(map(math.sqrt, leaf.shape[-2:])) / 2
            else:
                axes = -1 if is_l1 else (-2, -1)
                noise_norm = compute_norm(noise_leaf, net.p, axes, keepdims=True)
            return mix_leaf(leaf, noise_leaf, radius, noise_norm)

        def mix_biases(leaf: Array, noise_leaf: Array) -> Array:
            noise_norm = compute_norm(noise_leaf, math.inf if is_l1 else 2, -1, keepdims=True)
            return mix_leaf(leaf, noise_leaf, net.bias, noise_norm)

        return NetworkParams(
            tuple(map(mix_weights, params.weights, noise.weights, net.radii, strict=False)),
            tuple(map(mix_biases, params.biases, noise.biases, strict=True)),
        )

    def create_start(
        self, weights: Array, noise: NetworkParams, init_config: InitConfig
    ) -> NetworkParams:
        """Return copies of a unit along the best linear direction, mixed with a random network."""
        net = self.net
        noise_fraction, scale = init_config
        unit = net.radii[0] * find_aligned_direction(
            weights @ self.x, noise.weights[0][0], net.p, noise_fraction / 2
        )
        inputs = scale * (self.x @ unit)
        activate = net.activation.function
        scores = jnp.stack([weights @ activate(inputs), weights @ activate(-inputs)])
        is_negated = jnp.abs(scores).argmax()
        copies = self.replicate_unit(
            jnp.where(is_negated, -unit, unit),
            jnp.zeros((), unit.dtype),
            jnp.sign(scores[is_negated]),
        )
        (first_weights, *later_weights), biases = self.mix_with_noise(
            copies, noise, jnp.maximum(noise_fraction, MIN_NOISE_FRACTION)
        )
        first_weights *= scale
        if not net.activation.is_homogeneous:
            rows = subsample_rows(self.x, SAMPLED_ROW_COUNT)
            mean_abs_input = jnp.abs(rows @ first_weights.T).mean()
            first_weights /= jnp.where(scale < 1, jnp.maximum(mean_abs_input, 1), 1)
        if biases:
            direction = jnp.where(
                noise_fraction > 0.5, jnp.tanh(noise.biases[-1]), jnp.sign(weights.sum())
            )
            biases = (*biases[:-1], net.bias * scale * direction)
        return NetworkParams((first_weights, *later_weights), biases)
