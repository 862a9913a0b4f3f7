"""The geometry of a constraint: the radii of its arrays, and its mean support function."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from .._core import checks
from .._core.numerics import compute_norm, compute_norm_of_bounds, get_dual_exponent
from .._core.types import PyTree
from .._solvers.constraints import LAYER_NORMS, Ball, LayerBalls
from .enclosure import Enclosure, Magnitude, find_minimum, multiply


class LeafBall(NamedTuple):
    """A set that contains one array's displacements from its center.

    Each of `unit_count` slices has an lp norm of at most `radius * sqrt(rank)`.

    Attributes:
        rank: for a spectral ball, a bound on the squared Frobenius norm over `radius` squared.
        operator: `"matrix"` or `"kernel"`, if `radius` bounds that operator's norm.
    """

    radius: Array
    size: int
    exponent: float
    unit_count: int = 1
    rank: int = 1
    operator: str | None = None

    @property
    def euclidean_radius(self) -> Array:
        unit_factor = (self.size / self.unit_count) ** max(0.5 - 1 / self.exponent, 0)
        return self.radius * (unit_factor * math.sqrt(self.unit_count * self.rank))

    def bound_mean_support(self, deviations: Array | None = None) -> Array:
        """Bound E sup <v, displacement>, where each v_j is a weighted sum of the multipliers.

        `deviations` has the standard deviations of the v_j, which are one by default.
        """
        unit_size = self.size // self.unit_count

        def compute_norms(p: float) -> Magnitude:
            if deviations is None:
                return unit_size ** (1 / p)
            return compute_norm(deviations.reshape(self.unit_count, -1), p, axis=1)

        norms = _bound_mean_norm(compute_norms, get_dual_exponent(self.exponent), unit_size)
        total = jnp.broadcast_to(norms, self.unit_count).sum()
        return multiply(self.radius * math.sqrt(self.rank), total)


class WeightSet(NamedTuple):
    """A convex set of weights that is symmetric about `center`.

    Attributes:
        balls: one for each array. Their product contains the set.
        joint_ball: a ball that contains the set, on all the arrays as one vector.
    """

    center: list[Array]
    balls: list[LeafBall]
    joint_ball: LeafBall | None

    def enclose_leaf(self, index: int) -> Enclosure:
        ball = self.balls[index]
        return Enclosure(
            ball.euclidean_radius,
            ball.radius,
            jax.nn.one_hot(index, len(self.balls), dtype=ball.radius.dtype),
            matrix_radius=ball.radius if ball.operator == "matrix" else None,
            kernel_radius=ball.radius if ball.operator == "kernel" else None,
        )

    def bound_mean_support(self, deviations: Sequence[Array]) -> Array:
        """As `LeafBall.bound_mean_support`, with one array of deviations for each array."""
        if self.joint_ball is not None:
            vector = jnp.concatenate([leaf.ravel() for leaf in deviations])
            return self.joint_ball.bound_mean_support(vector)
        pairs = zip(self.balls, deviations, strict=True)
        return jnp.stack([ball.bound_mean_support(leaf) for ball, leaf in pairs]).sum()

    def bound_weighted_distance(self, weights: Array) -> Array:
        """Bound the supremum of sum_l weights[l] |displacement_l|, in Euclidean norms."""
        total = multiply(weights, jnp.stack([ball.euclidean_radius for ball in self.balls])).sum()
        if self.joint_ball is None:
            return total
        joint = multiply(compute_norm_of_bounds(weights), self.joint_ball.euclidean_radius)
        return jnp.minimum(total, joint)


def read_center(params: PyTree, constraint: Ball | LayerBalls) -> list[Array]:
    leaves = jax.tree.leaves(params)
    if constraint.center is None:
        return [jnp.zeros_like(leaf) for leaf in leaves]
    return [jnp.asarray(c, leaf.dtype) for c, leaf in zip(constraint.center, leaves, strict=True)]


def build_weight_set(
    params: PyTree, constraint: Ball | LayerBalls, kernel_ranks: Sequence[int | None]
) -> WeightSet:
    """`kernel_ranks` has `LeafBall.rank` for each convolution kernel, and None for other arrays."""
    center = read_center(params, constraint)
    dtype = jnp.result_type(*center)
    if isinstance(constraint, Ball):
        radius = jnp.asarray(constraint.radius, dtype)
        balls = [LeafBall(radius, max(leaf.size, 1), constraint.norm) for leaf in center]
        total_size = sum(leaf.size for leaf in center)
        return WeightSet(center, balls, LeafBall(radius, total_size, constraint.norm))
    radii = checks.broadcast_radii("radius", constraint.radius, len(center), "arrays of weights")
    balls = [
        _build_leaf_ball(leaf.shape, jnp.asarray(radius, dtype), constraint.norm, rank)
        for leaf, radius, rank in zip(center, radii, kernel_ranks, strict=True)
    ]
    return WeightSet(center, balls, None)


def _build_leaf_ball(
    shape: tuple[int, ...], radius: Array, norm: str | float, kernel_rank: int | None
) -> LeafBall:
    size = math.prod(shape)
    ball = LeafBall(radius, max(size, 1), LAYER_NORMS[norm] if isinstance(norm, str) else norm)
    if len(shape) < 2 or norm not in ("l1", "spectral") or size == 0:
        return ball
    if norm == "l1":
        return ball._replace(unit_count=shape[0])
    if kernel_rank is not None:
        return ball._replace(rank=kernel_rank, operator="kernel")
    # An array with more axes may be flattened to a matrix at any of them.
    row_counts = [math.prod(shape[:axis]) for axis in range(1, len(shape))]
    rank = max(min(count, size // count) for count in row_counts)
    return ball._replace(rank=rank, operator="matrix" if len(shape) == 2 else None)


def compute_gaussian_moment(p: float) -> float:
    """Compute (E |g|^p)^(1/p) for a standard Gaussian g."""
    return math.sqrt(2) * math.exp((math.lgamma((p + 1) / 2) - math.lgamma(0.5)) / p)


def _bound_mean_norm(compute_norms: Callable[[float], Magnitude], q: float, size: int) -> Magnitude:
    """Bound E |v|_q from the lp norms of the standard deviations of v's `size` entries.

    For p <= q, Jensen's inequality gives E |v|_q <= (sum_j E |v_j|^p)^(1/p). By Khintchine's
    inequality, a moment of order p >= 2 is at most the Gaussian's. For the maximum norm, Massart's
    lemma applies too.
    """
    if q <= 2:
        return compute_norms(q)
    p = min(q, max(2, 2 * math.log(size)))
    bounds = [compute_norms(2), compute_gaussian_moment(p) * compute_norms(p)]
    if q == math.inf:
        bounds.append(math.sqrt(2 * math.log(2 * size)) * compute_norms(q))
    return find_minimum(*bounds)
