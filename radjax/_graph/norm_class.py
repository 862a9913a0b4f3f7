"""The complexity of a model's graph when each stored weight ranges over a ball around zero.

The class F has the functions of `StoredWeights.traced` whose weights have norms of at most given
radii. For functions h_i that are 1-Lipschitz in the Euclidean norm of the K scores, the result
bounds (2 / n) E sup_f sum_i s_i h_i(f(x_i)), for uniform signs s_i. It is the least of these:

The row is treated as a further weight in a ball around zero, which two members of F share. So one
propagation gives, for all rows of a band, a radius d with |f(x) - c| <= d for a fixed center c, and
constants L_l with |f_w(x) - f_v(x)| <= sum_l L_l |w_l - v_l|.

* Range. The constant h_i(c) does not change the mean, so the mean supremum is at most sum_i d_i.
* Lipschitz. The h_i(f(x_i)) have the same constants, so `bound_by_lipschitz_constants` applies to
  them directly.
* Peeling, for a chain. `bound_chain` bounds E sup sum_ik g_ik f_k(x_i) for Gaussians and for signs.
  For K = 1, the contraction inequality removes the h_i. For K > 1, signs cost sqrt(pi / 2) against
  Gaussians, and then the Sudakov-Fernique inequality removes them.

With groups, the complexity is at most its mean over samples of one random row from each group, by
convexity. The range bound is linear in the bands' counts, and the Lipschitz bound is concave in
them, so by Jensen's inequality the bands' fractions give a bound on that mean. Peeling increases
with each column's norm, to which a group contributes its largest entry.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core.array_api import take_maximum
from .._core.numerics import compute_norm_of_bounds
from .enclosure import Enclosure, multiply, replace_nan_with_inf
from .inequalities import bound_by_lipschitz_constants
from .model_graph import ModelGraph, build_model_graph
from .nodes import Node, Values, evaluate_nodes
from .operations.activation import LipschitzActivation
from .operations.addition import Addition
from .operations.base import Operation
from .operations.bilinear import Bilinear
from .operations.extremum import Extremum
from .operations.merging import Merging
from .operations.movement import Movement
from .operations.normalization import Normalization
from .operations.pooling import Pooling
from .operations.scaling import Scaling
from .operations.softmax import LogSoftmax, Softmax
from .operations.unknown import UnknownLookup
from .peeling import Chain, bound_chain, read_chain
from .reader import TracedFunction
from .row_bands import RowBands
from .row_inputs import RowInput, bound_column_rms, is_entrywise_affine, vary_row
from .stored_weights import StoredWeights, extract_stored_weights
from .weight_set import LeafBall, WeightSet

# These map operands that are all zero to zero.
HOMOGENEOUS = Addition, Extremum, Merging, Movement, Normalization, Pooling, Scaling, UnknownLookup


class OutputGains(NamedTuple):
    """Lipschitz constants of a final softmax or sigmoid, from the scores that precede it.

    Attributes:
        output: to the outputs.
        margin: to a vector with the outputs' margins. A log-softmax keeps those of the scores.
    """

    output: float = 1.0
    margin: float = 1.0


class NormClass(NamedTuple):
    """The classes of one architecture, up to its scores.

    Attributes:
        stored: the model as a function of its stored weights.
        graph: the scores, as a function of those weights and then of `inputs`.
        chain: the invariant of peeling, if that applies.
    """

    stored: StoredWeights
    graph: ModelGraph
    inputs: list[RowInput]
    chain: Chain | None
    gains: OutputGains

    @classmethod
    def from_function(cls, traced: TracedFunction) -> NormClass:
        """Read a function of one array of a row, or raise `UnsupportedOperationError`."""
        stored = extract_stored_weights(traced)
        graph, gains = _remove_output_map(build_model_graph(stored.traced))
        chain = read_chain(graph)
        if chain is not None and not is_entrywise_affine(chain.input):
            chain = None
        varied, inputs = vary_row(graph.traced)
        return cls(stored, build_model_graph(varied), inputs, chain, gains)

    @property
    def margin_gain(self) -> float:
        """The Lipschitz constant of the margin in the scores: a difference of two, or one."""
        return math.sqrt(min(self.graph.traced.output.size, 2))

    def bound_complexity(self, radii: Array, bands: RowBands) -> Array:
        """Bound the complexity, for `radii` in the order of `StoredWeights.measure_norms`."""
        bands = jax.tree.map(lambda leaf: jnp.asarray(leaf, radii.dtype), bands)
        weight_set, leaves = self._enclose_weights(radii)
        uses_lipschitz = self._is_lipschitz_bound_useful(bands.unit_count)
        if not uses_lipschitz:
            leaves = [leaf._replace(lipschitz=0.0) for leaf in leaves]
        output = self.graph.traced.output
        centers = _evaluate_centers(self.graph)

        def enclose_band(row_norm: Array) -> tuple[Array, Array]:
            inputs = [source.enclose(row_norm, bands.max_abs_value) for source in self.inputs]
            result = self.graph.propagate_leaves([*leaves, *inputs], centers)[output]
            return result.radius, jnp.zeros(len(leaves), radii.dtype) + result.lipschitz

        distances, constants = map(replace_nan_with_inf, jax.vmap(enclose_band)(bands.norms))
        bounds = [multiply(bands.fractions, distances).sum()]
        rate = bands.unit_count**-0.5
        if uses_lipschitz:
            constants = multiply(jnp.sqrt(bands.fractions)[:, None], constants)
            constants = compute_norm_of_bounds(constants, axis=0)
            bounds.append(rate * bound_by_lipschitz_constants(constants, weight_set, np.False_))
        if self.chain is not None:
            (row,) = self.stored.traced.row
            column_rms = bound_column_rms(self.chain.input, row, bands.column_rms)
            peeling = bound_chain(self.chain, weight_set, column_rms, jnp.ones((), radii.dtype))
            bounds.append(rate * (math.sqrt(math.pi / 2) if output.size > 1 else 1) * peeling)
        bound = take_maximum(-replace_nan_with_inf(jnp.stack(bounds).astype(radii.dtype)))
        bound = -2 * (1 + self.graph.rounding_allowance) * bound + jnp.finfo(radii.dtype).tiny
        is_valid = ~jnp.isnan(radii).any() & jnp.isfinite(bands.norms).all()
        return jnp.where(is_valid & jnp.isfinite(centers[output]).all(), bound, jnp.inf)

    def _is_lipschitz_bound_useful(self, unit_count: int) -> bool:
        """Whether it can be below the range bound. It takes most of the time to compile.

        With p_l entries in layer l, their ratio is about sqrt((sum_l p_l^(1/3))^3 / n) or more.
        """
        pairs = zip(self.stored.traced.weights, self.stored.specs, strict=True)
        sizes = [weight.size for weight, spec in pairs if spec.is_kernel]
        return sum(size ** (1 / 3) for size in sizes) ** 3 < unit_count

    def _enclose_weights(self, radii: Array) -> tuple[WeightSet, list[Enclosure]]:
        remaining = iter(jnp.unstack(radii))
        balls = []
        operator_radii = []
        for weight, spec in zip(self.stored.traced.weights, self.stored.specs, strict=True):
            radius = next(remaining)
            balls.append(LeafBall(radius, weight.size, math.inf if spec.is_scale else 2))
            operator_radii.append(
                None
                if spec.row_axes is None
                else spec.operator_gain * jnp.minimum(radius, next(remaining))
            )
        weight_set = WeightSet([], balls, None)
        return weight_set, [
            weight_set.enclose_leaf(index)._replace(kernel_radius=radius)
            for index, radius in enumerate(operator_radii)
        ]


def _remove_output_map(graph: ModelGraph) -> tuple[ModelGraph, OutputGains]:
    """Return the graph of the scores, without a final softmax, log-softmax, sigmoid or tanh."""
    node = graph.traced.output
    while isinstance(step := graph.operations.get(node), Movement):
        if step.operands[0].size != node.size:
            break
        (node,) = step.operands
    if isinstance(step, Softmax | LogSoftmax) and step.group_size == node.size:
        is_logarithm = isinstance(step, LogSoftmax)
        gains = OutputGains(math.sqrt(node.size)) if is_logarithm else OutputGains(0.5, 0.5)
    elif isinstance(step, LipschitzActivation) and node.name in ("logistic", "tanh"):
        gains = OutputGains(step.spec.slope, step.spec.slope)
    else:
        return graph, OutputGains()
    return build_model_graph(graph.traced._replace(output=step.operands[0])), gains


def _evaluate_centers(graph: ModelGraph) -> Values:
    """Evaluate the graph with all weights at zero, without computing the nodes that are zero."""
    zeros = set(graph.traced.weights)
    zeros.update(node for node in graph.nodes if node.scalar == 0)
    norms: dict[Node, float] = {}
    for node, operation in graph.operations.items():
        if _has_zero_center(operation, zeros):
            zeros.update((node, operation.node))
        if isinstance(operation, Bilinear):
            norms |= {norm: 0.0 for norm in operation.statistics if norm.inputs[0] in zeros}
    known = {node: jnp.zeros(node.shape, node.dtype) for node in graph.nodes if node in zeros}
    return evaluate_nodes(graph.nodes, known | norms)  # pyright: ignore[reportArgumentType]


def _has_zero_center(operation: Operation, zeros: set[Node]) -> bool:
    are_zero = [operand in zeros for operand in operation.operands]
    if isinstance(operation, Bilinear):
        return any(are_zero)
    if isinstance(operation, LipschitzActivation):
        return all(are_zero) and operation.spec.is_zero_at_zero
    return isinstance(operation, HOMOGENEOUS) and all(are_zero)
