"""The weights of a network with several outputs, and starts built from those for one output."""

from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..._core.numerics import compute_norm, guard_divisor, rescale_to_norm
from ..._solvers.parameterizations.base import InitConfig, RowIntervals
from .architecture import Architecture
from .parameterization import MIN_NOISE_FRACTION, NetworkParameterization, NetworkParams

POWER_ITERATION_COUNT = 16


class MultiOutputNetwork(NetworkParameterization):
    """Its values, its intervals and the weights of `create_start` have the shape (n, K)."""

    def __init__(
        self, net: Architecture, x: Array, sizes: tuple[int, ...], *, with_output_bias: bool
    ) -> None:
        super().__init__(net, x, sizes, with_output_bias=with_output_bias)

    def predict_rows(self, params: NetworkParams, rows: Array) -> Array:
        return self.propagate_rows(params, rows).T

    def compute_intervals(self) -> RowIntervals:
        """Each output by itself is a network with one output."""
        shape = self.row_count, self.sizes[-1]
        limits = super().compute_intervals()
        return RowIntervals(*(jnp.broadcast_to(limit[:, None], shape) for limit in limits))

    def create_start(
        self, weights: Array, noise: NetworkParams, init_config: InitConfig
    ) -> NetworkParams:
        is_shared = self.net.norm == "frobenius"
        create_params = self._create_rank_one if is_shared else self._create_parallel
        params = create_params(weights, noise, init_config)
        mixed = self.mix_with_noise(
            params, noise, jnp.maximum(init_config.noise_fraction / 2, MIN_NOISE_FRACTION)
        )
        # The first layer has its noise already, and a scale that avoids saturation.
        return mixed._replace(weights=(params.weights[0], *mixed.weights[1:]))

    def _create_rank_one(
        self, weights: Array, noise: NetworkParams, init_config: InitConfig
    ) -> NetworkParams:
        """Fit one function to the combination of outputs that a linear function fits best.

        The outputs share one norm, so for ReLU an optimum has this form.
        """
        scores = weights.T @ self.x
        scores /= guard_divisor(jnp.abs(scores).max())
        gram = scores @ scores.T

        def take_power_step(_: Array, vector: Array) -> Array:
            return _normalize_vector(gram @ vector)

        random = _normalize_vector(noise.weights[-1][:, 0])
        top_eigenvector = jax.lax.fori_loop(0, POWER_ITERATION_COUNT, take_power_step, random)
        direction = _normalize_vector(top_eigenvector + 2 * init_config.noise_fraction * random)
        sizes = (*self.sizes[:-1], 1)
        network, network_noise = self._select_units(sizes, noise, jnp.zeros((), jnp.int32))
        params = network.create_start(weights @ direction, network_noise, init_config)
        output_weights = direction[:, None] * params.weights[-1]
        zeros = self.create_zero_params()
        return zeros._replace(weights=(*params.weights[:-1], output_weights))

    def _create_parallel(
        self, weights: Array, noise: NetworkParams, init_config: InitConfig
    ) -> NetworkParams:
        """Give each output its own path of single units, as far as the widths allow."""
        feature_count, width, *_, output_count = self.sizes
        sizes = feature_count, *[1] * (len(self.sizes) - 1)

        def create_path(index: Array) -> NetworkParams:
            network, path_noise = self._select_units(sizes, noise, index)
            return network.create_start(weights[:, index % output_count], path_noise, init_config)

        paths = jax.vmap(create_path)(jnp.arange(max(self.sizes[1:]), dtype=jnp.int32))
        zeros = self.create_zero_params()
        matrices = [paths.weights[0][:width, 0]]
        for zero, path_weights in zip(zeros.weights[1:], paths.weights[1:], strict=True):
            units = jnp.arange(len(zero))
            matrices.append(zero.at[units, units % zero.shape[1]].set(path_weights[units, 0, 0]))
        return NetworkParams(tuple(matrices), zeros.biases)

    def _select_units(
        self, sizes: tuple[int, ...], noise: NetworkParams, first_unit: Array
    ) -> tuple[NetworkParameterization, NetworkParams]:
        """Return a subnetwork with no biases, and its part of `noise`."""
        net = self.net._replace(bias=cast(Array, np.zeros((), self.x.dtype)))
        network = NetworkParameterization(net, self.x, sizes, with_output_bias=False)

        def select_entries(leaf: Array, zero: Array) -> Array:
            rows = leaf[(first_unit + jnp.arange(len(zero))) % len(leaf)]
            return rows[:, : zero.shape[1]]

        noise = noise._replace(biases=())
        return network, jax.tree.map(select_entries, noise, network.create_zero_params())


def _normalize_vector(vector: Array) -> Array:
    return rescale_to_norm(vector, compute_norm(vector), 1)
