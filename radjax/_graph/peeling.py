"""The bound for a chain of dense layers, convolutions, ReLUs and pools around zero weights.

It extends the peeling of Golowich, Rakhlin and Shamir (2018) to biases, pools and many outputs. An
array's entries are indexed by a unit (a channel) and a position. For a size v(w) > 0 that depends
on the norms of the weights w, the invariant is that at each position u, for every q >= 2,

    Z_u = sup_w |sum_i s_i h(x_i, u)| / v(w)   has   (E Z_u^q)^(1/q) <= c g_q,

where g_q is the standard Gaussian's moment. On the input, Khintchine's inequality gives c = 1. A
doubling multiplies c by 2^(1/q), and a half doubling by (1 + 2^(1/q)) / 2.

* A layer that reads k positions gives each unit j a pre-activation of size t_j = sqrt(k) |W_j| v,
  by the Cauchy-Schwarz and Minkowski inequalities. A bias adds sqrt(n) |b_j| to t_j. The supremum
  over t_j = 1 is then the larger of two variables, which is one doubling.
* Until the next layer, all units apply one positively homogeneous function to their own weights, so
  Z_u is at most the supremum for a single unit, with v = |t| <= sqrt(k) |W|_F v + sqrt(n) |b|.
* For a single unit, |t| is one doubling: the contraction inequality (Ledoux and Talagrand, Theorem
  4.12) applies to each sign of the sum. ReLU is (t + |t|) / 2, so by Minkowski's inequality it is a
  half doubling. A sum of m positions multiplies v by m. As max(a, b) = (a + b) / 2 + |a - b| / 2, a
  maximum of two doubles v, and is a half doubling.
* The outputs of c units at one position have independent multipliers, which costs sqrt(c). A bias
  that nothing nonlinear follows needs no doubling, as each term of v is maximized separately.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core.numerics import guard_divisor
from .enclosure import Magnitude, multiply
from .model_graph import ModelGraph
from .nodes import Node
from .operations.activation import LipschitzActivation
from .operations.base import Operation
from .operations.convolution import Convolution
from .operations.dense import Dense
from .operations.pooling import REDUCTIONS, Pooling
from .operations.scaling import Scaling
from .reader import REARRANGEMENTS
from .views import View, enumerate_slices, rearrange, skip_rearrangements
from .weight_set import WeightSet, compute_gaussian_moment


class Term(NamedTuple):
    """`factor` times the norms of the arrays at `leaf_indices`, times sqrt(n) or the input's."""

    factor: float
    leaf_indices: tuple[int, ...]
    is_bias: bool = False


class Chain(NamedTuple):
    """The invariant for one array of the chain.

    Attributes:
        terms: their sum is v(w).
        units: each entry's unit.
        positions: each entry's position.
        stage: `"layer"` up to the bias, `"bias"` up to the first nonlinearity, then `"nonlinear"`.
    """

    first_layer: Dense | Convolution
    terms: tuple[Term, ...]
    units: np.ndarray
    positions: np.ndarray
    doubling_count: int = 0
    half_doubling_count: int = 0
    stage: str = "layer"

    @property
    def input(self) -> Node:
        return next(node for node in self.first_layer.operands if not node.is_varying)

    def scale(self, factor: float) -> Chain:
        return self._replace(terms=tuple(t._replace(factor=t.factor * factor) for t in self.terms))

    def add_doublings(self, count: int = 0, half_count: int = 0) -> Chain:
        """Add doublings and half doublings, and the doubling of a bias that is not yet counted."""
        return self._replace(
            doubling_count=self.doubling_count + count + (self.stage == "bias"),
            half_doubling_count=self.half_doubling_count + half_count,
            stage="nonlinear",
        )

    def find_unit_axes(self) -> tuple[int, ...] | None:
        """Return the axes that index the units, if the other axes index the positions."""
        axes = tuple(a for a in range(self.units.ndim) if np.diff(self.units, axis=a).any())
        return None if any(np.diff(self.positions, axis=a).any() for a in axes) else axes

    def relabel(self, shape: tuple[int, ...], unit_axes: tuple[int, ...]) -> Chain:
        other_axes = tuple(axis for axis in range(len(shape)) if axis not in unit_axes)
        units, positions = enumerate_slices(shape, other_axes), enumerate_slices(shape, unit_axes)
        return self._replace(units=units, positions=positions)


def read_chain(graph: ModelGraph) -> Chain | None:
    """Return the invariant for the output, if the graph is such a chain."""
    path: list[tuple[Operation, int]] = []
    node = graph.traced.output
    while node in graph.operations:
        operation = graph.operations[node]
        sides = [side for side, operand in enumerate(operation.operands) if operand.depends_on_row]
        if len(sides) != 1:
            return None
        path.append((operation, sides[0]))
        node = operation.operands[sides[0]]
    chain = None
    for operation, side in reversed(path):
        if isinstance(operation, Dense | Convolution):
            chain = _append_layer(chain, operation, side, graph.traced.weights)
        elif chain is not None:
            chain = _append_operation(chain, operation, side, graph.traced.weights)
        if chain is None:
            return None
    return chain


def _append_layer(
    chain: Chain | None, layer: Dense | Convolution, side: int, weights: list[Node]
) -> Chain | None:
    weight, node = layer.operands[1 - side], layer.node
    leaf = skip_rearrangements(weight)
    if leaf not in weights or leaf.size != weight.size:
        return None
    if isinstance(layer, Dense):
        batch_axes, free_axes, read_axes = layer.get_axes(side)
        if batch_axes:
            return None
        start = 0 if side == 1 else len(free_axes)
        unit_axes = tuple(range(start, start + len(node.shape) - len(free_axes)))
        tap_count = 1
    else:
        if side == 1 or layer.layout.group_count > 1:
            return None
        input_axes, _, output_axes = node.params["dimension_numbers"]
        read_axes, unit_axes = [input_axes[1]], (output_axes[1],)
        tap_count = math.prod(layer.kernel_shape[2:])
    if chain is None:
        chain = Chain(layer, (Term(1.0, ()),), np.zeros(()), np.zeros(()))
    else:
        slices = np.moveaxis(chain.positions, read_axes, range(len(read_axes)))
        slices = np.sort(slices.reshape(math.prod(slices.shape[: len(read_axes)]), -1), axis=0)
        position_count = 1 + np.count_nonzero(np.diff(slices, axis=0), axis=0).max()
        chain = chain.scale(math.sqrt(tap_count * position_count)).add_doublings()
    index = weights.index(leaf)
    terms = tuple(t._replace(leaf_indices=(*t.leaf_indices, index)) for t in chain.terms)
    return chain._replace(terms=terms, stage="layer").relabel(node.shape, unit_axes)


def _append_operation(
    chain: Chain, operation: Operation, side: int, weights: list[Node]
) -> Chain | None:
    node = operation.node
    if isinstance(operation, Pooling):
        return _append_pooling(chain, operation)
    if node.name == "slice":  # as before a pool whose windows do not cover the input
        unit_axes = chain.find_unit_axes()
        if unit_axes is None or any(node.shape[a] < chain.units.shape[a] for a in unit_axes):
            return None
        return chain.relabel(node.shape, unit_axes)
    if node.size != chain.units.size:
        return None
    if node.name in REARRANGEMENTS:
        units, positions = rearrange(node, chain.units), rearrange(node, chain.positions)
        return chain._replace(units=units, positions=positions)
    if isinstance(operation, Scaling):
        return chain.scale(abs(operation.factor))
    if isinstance(operation, LipschitzActivation):
        slope, kink = operation.spec.slope, operation.spec.kink
        if kink is None:
            return None
        # The coefficient of |t| is kink / 2, and that of t is at most slope - kink / 2.
        return chain.scale(slope).add_doublings(int(kink > slope), int(kink <= slope))
    if node.name == "max" and operation.operands[1 - side].scalar == 0:
        return chain.add_doublings(half_count=1)
    if node.name == "add" and chain.stage == "layer":
        bias = View.from_node(node).get_input(1 - side)
        if bias.node in weights and np.array_equal(bias.indices, chain.units.ravel()):
            term = Term(1.0, (weights.index(bias.node),), is_bias=True)
            return chain._replace(terms=(*chain.terms, term), stage="bias")
    return None


def _append_pooling(chain: Chain, pooling: Pooling) -> Chain | None:
    unit_axes = chain.find_unit_axes()
    if unit_axes is None or set(unit_axes) & set(pooling.axes):
        return None
    if pooling.is_affine:
        chain = chain.scale(pooling.window_size)
    else:
        depth = (pooling.window_size - 1).bit_length()
        chain = chain.scale(2**depth).add_doublings(half_count=depth)
    if pooling.node.name in REDUCTIONS:
        unit_axes = tuple(a - sum(pooled < a for pooled in pooling.axes) for a in unit_axes)
    return chain.relabel(pooling.node.shape, unit_axes)


def bound_chain(chain: Chain, weight_set: WeightSet, input_norms: Array, row_count: Array) -> Array:
    """Bound the mean absolute supremum. `input_norms` has each input entry's norm over the rows."""
    layer = chain.first_layer
    scale = input_norms.max()
    squares = jnp.square(input_norms / guard_divisor(scale))
    operands = [
        jnp.ones(node.shape, squares.dtype) if node.is_varying else squares
        for node in layer.operands
    ]
    max_square = layer.apply(operands, {}).max()
    patch_norm = scale * jnp.sqrt(jnp.where(scale > 0, jnp.maximum(max_square, 1e-30), 1))
    total = sum(
        multiply(
            _bound_norm_product(term.leaf_indices, weight_set),
            term.factor * (jnp.sqrt(row_count) if term.is_bias else patch_norm),
        )
        for term in chain.terms
    )
    constant = min(
        2 ** (chain.doubling_count / q)
        * ((1 + 2 ** (1 / q)) / 2) ** chain.half_doubling_count
        * compute_gaussian_moment(q)
        for q in range(2, 2 * chain.doubling_count + chain.half_doubling_count + 3)
    )
    unit_count = int(chain.units.max()) + 1
    return jnp.asarray(constant * chain.units.size / math.sqrt(unit_count) * total)


def _bound_norm_product(indices: tuple[int, ...], weight_set: WeightSet) -> Magnitude:
    """In one ball, the product of distinct arrays' norms is largest when they are equal."""
    is_shared = weight_set.joint_ball is not None and len(set(indices)) == len(indices)
    product = 1.0
    for ball in (weight_set.balls[index] for index in indices):
        fraction = len(indices) ** (-1 / ball.exponent) if is_shared else 1.0
        product = multiply(product, fraction * ball.euclidean_radius)
    return product
