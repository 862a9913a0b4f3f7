"""Networks with several outputs on a sample. Their bounds follow from those for one output."""

import math
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..._core.array_api import get_namespace
from ..._core.numerics import compute_norm, compute_norm_of_bounds, guard_divisor
from ..._core.types import AnyArray
from ..._ops.multipliers import BatchShape, MultiplierBatch, MultiplierGroup
from ..._ops.program import copy_to_host, jit
from ..._ops.tiling import floor_power_of_two
from ..._solvers.ascent import Ascent, run_ascent
from ..._solvers.parameterizations.base import InitConfig
from ..._solvers.parameterizations.model import generate_noise_like
from ..._solvers.starts import FITTED_INIT_CONFIGS, Starts
from ..._solvers.stopping import DEEP_NETWORK_CONFIG
from ...bounds._inequalities import bound_standard_deviation
from ..profile import BoundQuery, BoundRule, Profile, SampledKind
from ..restriction import ClassInfo, Dependency, Restriction
from ..suprema import Suprema, SupremumOptions
from .architecture import Architecture
from .output_starts import MultiOutputNetwork
from .parameterization import count_layer_weights, count_row_operations
from .search import NetworkSearch, choose_group_width


class MultiOutputRestriction(Restriction):
    scalar: Restriction  # the same networks with one output
    scalar_architecture: Architecture
    padded_x: Array

    info: ClassVar[ClassInfo] = ClassInfo(
        "lower_bound", "ascent over the layers, started from networks with one output"
    )

    @property
    def output_count(self) -> int:
        return self.function_class.output_count

    def choose_batch_shape(self, solver: Ascent) -> BatchShape:
        if self._has_separate_outputs:
            return self.scalar.choose_batch_shape(solver).divide_width(self.output_count)
        weight_count = count_layer_weights(self._choose_sizes(solver))
        width = choose_group_width(weight_count)
        restart_bytes = 32 * weight_count * self._choose_restart_count(solver)
        multiplier_bytes = 16 * self.output_count * len(self.padded_x)
        return BatchShape(1, width).fit_to_memory(restart_bytes + multiplier_bytes)

    def compute_suprema(self, batch: MultiplierBatch, options: SupremumOptions) -> Suprema:
        if self._has_separate_outputs:
            result = self.scalar.compute_suprema(batch.separate_outputs(), options)
            result = jax.tree.map(lambda field: field.reshape(-1, self.output_count), result)
            assert result.converged is not None and result.agreed is not None
            return Suprema(result.value.sum(1), result.converged.all(1), result.agreed.all(1))
        net, x = self.scalar_architecture, self.padded_x
        sizes = self._choose_sizes(options.solver)
        network = MultiOutputNetwork(net, x, sizes, with_output_bias=False)
        restart_count = self._choose_restart_count(options.solver)

        def search_group(group: MultiplierGroup) -> Suprema:
            multipliers = batch.load_draws(group, len(x), x.dtype)
            starts, bias_term = _create_starts(network, multipliers, restart_count, options.key)
            result = run_ascent(
                network,
                multipliers,
                starts,
                options.solver,
                draw_count=batch.count_draws(group),
                row_count=self.row_count,
                config=DEEP_NETWORK_CONFIG,
            )
            value = result.value + copy_to_host(bias_term)
            return Suprema(value.astype(x.dtype), result.converged, result.agreed)

        return batch.map_groups(search_group)

    def list_dependencies(self, query: BoundQuery) -> tuple[Dependency, ...]:
        """The class with one output; and for `_uses_chevet`, its Gaussian complexity too."""
        kinds: list[SampledKind | None] = [query.sampled_kind]
        if self._uses_chevet and query.is_for_signs:
            kinds.append("gaussian" if query.sampled_kind == "rademacher" else None)
        return tuple(Dependency(self.scalar, BoundQuery(sampled_kind=kind)) for kind in kinds)

    def compute_profile(self, query: BoundQuery, children: tuple[Profile, ...]) -> Profile:
        """Let Z_k be the supremum of the class with one output for the multipliers of output k.

        Each output is a member of that class, so the supremum is at most the sum of the Z_k. If the
        last matrix has a Frobenius norm of at most c times its radius, the Cauchy-Schwarz
        inequality gives c |Z|_2 instead, plus the bias term, and E|Z|^2 = K (mean^2 + variance).

        With ReLU, Frobenius norms and no biases, a member lies in the convex hull of the functions
        u g(x), for unit vectors u and members g with one output. For Gaussians, Chevet's inequality
        bounds that by the complexity of g plus sqrt(K) times its width, since the Sudakov-Fernique
        inequality separates u from g. Signs are within sqrt(pi/2) of Gaussians.
        """
        net, count, child = self.scalar_architecture, self.output_count, children[0]
        xp = get_namespace(net, children)
        root = math.sqrt(count)
        is_gaussian = query.sampled_kind == "gaussian"
        rules = {"the sum over the outputs": BoundRule(float(count))}
        width = root * child.width
        if net.p == 2:
            factor = math.sqrt(min(count, net.sizes[-2])) if net.norm == "spectral" else 1.0
            bias_norm = net.bias * math.sqrt(self.row_count)
            width = xp.minimum(width, factor * child.width + bias_norm)
            deviation = bound_standard_deviation(child.envelope, child.width, is_gaussian)
            rules["the Cauchy-Schwarz inequality over the outputs"] = BoundRule(
                factor * root,
                addend=root * (factor * _compute_excess(child.bound, deviation) + bias_norm),
            )
        if self._uses_chevet:
            factor = 1.0 if is_gaussian else math.sqrt(math.pi / 2)
            addend = xp.where(net.bias == 0, factor * root * child.width, math.inf)
            rules["Chevet's inequality"] = BoundRule(factor, (len(children) - 1,), addend)
        return Profile(envelope=root * child.envelope, width=width).add_rules(rules, children)

    @property
    def _uses_chevet(self) -> bool:
        net = self.scalar_architecture
        return net.norm == "frobenius" and net.activation.is_homogeneous

    @property
    def _has_separate_outputs(self) -> bool:
        """Whether each output can have its own best hidden unit."""
        net = self.scalar_architecture
        return net.norm == "l1" and len(net.sizes) == 3 and net.sizes[1] >= self.output_count

    def _choose_sizes(self, solver: Ascent) -> tuple[int, ...]:
        """The subnetwork for one output, which under "l1" is repeated for each output."""
        net = self.scalar_architecture
        search = NetworkSearch(net, self.padded_x, self.row_count, solver)
        widths = (1,) if search.is_single_unit else search.sizes[1:-1]
        copy_count = self.output_count if net.norm == "l1" else 1
        limits = net.sizes[1:-1]
        widths = map(min, (copy_count * width for width in widths), limits, strict=True)
        return net.sizes[0], *widths, self.output_count

    def _choose_restart_count(self, solver: Ascent) -> int:
        cost = len(self.padded_x) * count_row_operations(self._choose_sizes(solver))
        return solver.restarts or floor_power_of_two(2**24 / cost, 8, 32)


def _compute_excess(mean: AnyArray, deviation: AnyArray) -> AnyArray:
    """Compute hypot(mean, deviation) - mean, with no cancellation. Either may be infinite."""
    xp = get_namespace(mean, deviation)
    total = compute_norm_of_bounds(xp.stack([mean, deviation])) + mean
    return xp.where(total < math.inf, deviation * (deviation / guard_divisor(total)), math.inf)


@jit
def _create_starts(
    network: MultiOutputNetwork, multipliers: Array, restart_count: int, key: AnyArray
) -> tuple[Starts, Array]:
    """Return the starts, and the supremum for the output biases, which has a closed form."""
    noise = generate_noise_like(key, network.create_zero_params(), restart_count)
    configs = jnp.asarray(np.resize(FITTED_INIT_CONFIGS, (restart_count, 2)), multipliers.dtype)
    create_points = jax.vmap(jax.vmap(network.create_start, (None, 0, 0)), (0, None, None))
    params = create_points(multipliers, noise, InitConfig(*configs.T))
    params = jax.tree.map(lambda leaf: leaf.astype(multipliers.dtype), params)
    signs = jnp.ones((len(multipliers), restart_count), multipliers.dtype)
    net = network.net
    return Starts(params, signs), net.bias * compute_norm(multipliers.sum(1), net.p, axis=1)
