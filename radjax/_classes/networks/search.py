"""Gradient ascent over a network's weights, from starts built from single hidden units."""

import math
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from ..._core.array_api import get_namespace
from ..._core.types import AnyArray
from ..._ops.backend import get_backend
from ..._ops.multipliers import BatchShape, MultiplierGroup, load_dense_draws
from ..._ops.program import copy_to_device, copy_to_host, jit_unless_on_host
from ..._ops.random import generate_noise
from ..._ops.tiling import floor_power_of_two, should_run_on_host
from ..._solvers.ascent import Ascent, run_ascent
from ..._solvers.starts import Starts
from ..._solvers.stopping import AGREEMENT_RTOL, DEEP_NETWORK_CONFIG, MEDIUM_PROBLEM_CONFIG
from ..suprema import Suprema
from .architecture import Architecture
from .parameterization import NetworkParameterization, count_layer_weights, count_row_operations
from .unit_annealing import count_annealed_restarts, search_saturated_unit
from .unit_starts import create_unit_starts, get_noise_shape

MAX_HOST_ENTRIES = 2**16
# The weight of the random network in each start. Dense and screened starts use the same sequence.
NOISE_FRACTIONS = (0.02, 0.02, 0.5, 0.5, 0.1, 0.7, 0.3, 0.5)
# In a spectral ball every unit can have the full norm, so optima are far from copies of one unit.
SPECTRAL_NOISE_FRACTIONS = (0.02, 0.3, 1.0, 0.7, 1.0, 0.7, 1.0, 0.7)


def choose_group_width(weight_count: int) -> int:
    """Every round reads the whole pool of restarts, so wide networks take few draws at a time."""
    max_width = get_backend().search_group_width
    return floor_power_of_two(max_width * 2**12 / weight_count, max_width // 8, max_width)


class NetworkSearch(NamedTuple):
    """The search on a sample whose rows are padded to a bucket."""

    net: Architecture
    x: Array
    row_count: int
    solver: Ascent
    is_saturated: bool = False  # from `has_saturated_units`

    @property
    def is_single_unit(self) -> bool:
        """Whether the class is the convex hull of single hidden units and their negatives."""
        return self.net.norm == "l1" and len(self.net.sizes) == 3

    @property
    def _has_shared_norm(self) -> bool:
        return self.net.activation.is_homogeneous and self.net.norm != "spectral"

    @property
    def sizes(self) -> tuple[int, ...]:
        """The layer sizes of the searched subnetwork, which zero weights embed in the full one.

        Under "l1" the output is a convex combination, so the last hidden layer needs one unit. For
        ReLU under "l1" or "frobenius", a layer's units share one norm, and optima use few of them.
        """
        feature_count, *widths, _ = self.net.sizes
        if self.is_single_unit:
            return feature_count, 1
        if self._has_shared_norm:
            max_width = floor_power_of_two(2**16 / (len(self.x) * (feature_count + 32)), 2, 16)
            widths = [min(width, max_width) for width in widths]
        if self.net.norm == "l1":
            widths[-1] = 1
        return feature_count, *widths, 1

    @property
    def restart_count(self) -> int:
        """More restarts on small problems, which are cheaper and have more local maxima."""
        cost = len(self.x) * count_row_operations(self.sizes)
        min_count = 8 if self._has_shared_norm and not self.is_single_unit else 4
        max_count = 32 if self.net.norm == "l1" else 16
        return self.solver.restarts or floor_power_of_two(2**23 / cost, min_count, max_count)

    @property
    def batch_shape(self) -> BatchShape:
        weight_count = count_layer_weights(self.sizes)
        output_count = count_annealed_restarts(self.restart_count) if self.is_single_unit else 1
        return BatchShape(1, choose_group_width(weight_count)).fit_to_memory(
            32 * weight_count * self.restart_count + 16 * len(self.x) * output_count
        )

    def search_group(self, group: MultiplierGroup, key: AnyArray) -> Suprema:
        net = self.net
        restart_count = self.restart_count
        on_host = should_run_on_host(self.x.shape, MAX_HOST_ENTRIES) and get_namespace(key) is np
        parameterization = NetworkParameterization(net, self.x, self.sizes, with_output_bias=False)
        multipliers = load_dense_draws(group, len(self.x), self.x.dtype, on_host)
        noise_count = math.prod(get_noise_shape(self.x.shape[1], restart_count))
        if not self.is_single_unit:
            noise_count += restart_count * (parameterization.cost_per_row + sum(self.sizes[1:]))
        noise = generate_noise(key, (noise_count,))
        transfer = copy_to_host if on_host else copy_to_device
        starts, multiplier_sums = _create_starts(
            *transfer((parameterization, multipliers, noise)), restart_count
        )
        incumbent = None
        if self.is_saturated and self.is_single_unit and self.solver.optimizer is None:
            start_weights = starts.params.weights[0]
            incumbent = search_saturated_unit(
                net, self.x, multipliers, start_weights, group.draw_count, self.solver.steps
            )
        result = run_ascent(
            parameterization,
            multipliers,
            starts,
            self.solver,
            draw_count=group.draw_count,
            row_count=self.row_count,
            incumbent=incumbent,
            config=MEDIUM_PROBLEM_CONFIG if self.is_single_unit else DEEP_NETWORK_CONFIG,
        )
        if incumbent is not None:
            value = get_namespace(result.value, incumbent).maximum(result.value, incumbent)
            agreed = result.agreed & (result.value >= (1 - AGREEMENT_RTOL) * incumbent)
            result = result._replace(value=value, agreed=agreed)
        # The output bias, and the output weight of a single unit, have closed forms.
        output_weight = net.radii[1] if self.is_single_unit else 1
        value = result.value * output_weight + net.bias * abs(copy_to_host(multiplier_sums))
        return Suprema(value.astype(self.x.dtype), result.converged, result.agreed)


@jit_unless_on_host
def _create_starts(
    parameterization: NetworkParameterization, multipliers: Array, noise: Array, restart_count: int
) -> tuple[Starts, Array]:
    """Return the starts, and the sum of each draw's multipliers."""
    xp = get_namespace(multipliers)
    net = parameterization.net
    x = parameterization.x
    unit_noise_shape = get_noise_shape(x.shape[1], restart_count)
    unit_noise, network_noise = xp.split(noise, [math.prod(unit_noise_shape)])
    units, signs = create_unit_starts(
        net, x, multipliers, restart_count, unit_noise.reshape(unit_noise_shape)
    )
    params = parameterization.replicate_unit(units.weights, units.bias, signs)
    if len(params.weights) > 1:
        leaves, structure = jax.tree.flatten(params)
        offsets = np.cumsum([math.prod(leaf.shape[2:]) for leaf in leaves]).tolist()
        blocks = xp.split(network_noise.reshape(restart_count, -1), offsets, axis=1)
        noise_params = structure.unflatten(
            block.reshape(1, *leaf.shape[1:]) for block, leaf in zip(blocks, leaves, strict=False)
        )
        fractions = SPECTRAL_NOISE_FRACTIONS if net.norm == "spectral" else NOISE_FRACTIONS
        fractions = np.resize(fractions, math.ceil(restart_count / 2))
        fractions = xp.asarray(np.resize(fractions, (1, restart_count)), x.dtype)
        params = parameterization.mix_with_noise(params, noise_params, fractions)
        signs = xp.ones_like(signs)  # the last layer already holds the sign of the unit
    return Starts(params, signs), multipliers.sum(1)
