"""The feasible sets of the ascent."""

import abc
import copy
import math
from collections.abc import Callable, Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from .._core import checks
from .._core.arrays import copy_arrays
from .._core.module import Module
from .._core.numerics import compute_norm, guard_divisor, rescale_to_norm
from .._core.pytree import PartitionedPytree, partition_pytree
from .._core.types import Numeric, PyTree
from .._frameworks.dispatch import copy_weights
from .._ops.convolution import ConvolutionLayout
from .projections import (
    project_onto_convolution_ball,
    project_onto_lp_ball,
    project_onto_spectral_ball,
)

# For each named norm, the exponent of the lp norm that it reduces to on a vector.
LAYER_NORMS = {"frobenius": 2, "l1": 1, "spectral": 2}
MAX_INPUT_SIZE = 2**31
Params = PyTree


class Constraint(Module):
    """A set of weights. It is a product of blocks, and a step may be scaled block by block.

    Scaling more finely than that, as Adam does, would move the fixed points of the projected step
    away from the optima.
    """

    @property
    def is_bounded(self) -> bool:
        return True

    @property
    def is_euclidean(self) -> bool:
        """Whether each block is a Euclidean ball."""
        return False

    @abc.abstractmethod
    def project(self, params: Params) -> Params:
        """Return the nearest point of the set."""

    def compute_block_norms(self, tree: Params) -> Params:
        """Compute the Euclidean norm of each leaf's block, shaped to broadcast against the leaf.

        By default, all leaves form one block.
        """
        return _fill_like(tree, _compute_tree_norm(tree))

    @abc.abstractmethod
    def compute_step_scales(self, params: Params) -> Params:
        """Compute the unit of each block's step size, which is usually the block's norm."""

    def scale_initial_point(self, direction: Params, *, on_boundary: Array) -> Params:
        """Turn a random direction into an initial point, on the boundary if `on_boundary`."""
        return direction

    def check_params(self, params: Params) -> None:
        """Raise ValueError if the set does not fit the shapes of `params`."""

    def describe(self) -> str:
        return type(self).__name__


def _compute_tree_norm(tree: Params) -> Array:
    return compute_norm(jnp.stack([compute_norm(leaf) for leaf in jax.tree.leaves(tree)]))


def _limit_first_scale(scale: Array, weight_norm: Array) -> Array:
    """A step from the center of a large ball is in proportion to the weights, unless they are 0."""
    return jnp.where(weight_norm > 0, jnp.minimum(scale, weight_norm), scale)


def _fill_like(tree: Params, value: Array) -> Params:
    return jax.tree.map(lambda leaf: value.astype(leaf.dtype), tree)


class CenteredConstraint(Constraint):
    """A set that is given as `center` plus a set around zero."""

    center: list[Array] | None  # one array for each leaf of the weights

    def check_params(self, params: Params) -> None:
        if self.center is None:
            return
        center_shapes = [leaf.shape for leaf in self.center]
        model_shapes = [leaf.shape for leaf in jax.tree.leaves(params)]
        if center_shapes != model_shapes:
            raise ValueError(
                f"center has arrays of shapes {center_shapes}, but the model's are {model_shapes}"
            )

    def _add_center(self, params: Params, sign: int) -> Params:
        if self.center is None:
            return params
        center = jax.tree.unflatten(jax.tree.structure(params), self.center)
        return jax.tree.map(
            lambda leaf, center_leaf: leaf + sign * center_leaf.astype(leaf.dtype), params, center
        )

    def _describe_center(self) -> str:
        return "" if self.center is None else ", with a center"


def _copy_center(center: object) -> list[Array] | None:
    return None if center is None else jax.tree.leaves(copy_weights(center))


class Ball(CenteredConstraint):
    """The constraint `|w - center|_p <= radius` on all the weights of a model, as one vector.

    Args:
        radius: A non-negative number.
        norm: The exponent `p`, from 1 to infinity (`math.inf` or `"inf"`).
        center: A pytree with the structure of the model, or None for zero. Pass the model itself
            for a ball around its current weights. The arrays are copied.

    Examples:
        >>> import jax.numpy as jnp
        >>> import radjax as rj
        >>> projected = rj.Ball(2.5).project(jnp.array([3.0, 4.0]))
        >>> [round(value, 3) for value in projected.tolist()]
        [1.5, 2.0]
        >>> model_class = rj.Parametric(jnp.ones(4), rj.Ball(1.0, norm=1), jnp.dot)
    """

    radius: Array
    norm: float = eqx.field(static=True)

    def __init__(self, radius: Numeric, norm: float | str = 2, center: Params = None) -> None:
        self.radius = checks.validate_radius("radius", radius)
        self.norm = checks.validate_exponent("norm", norm)
        self.center = _copy_center(center)

    @property
    def is_euclidean(self) -> bool:
        return self.norm == 2

    def project(self, params: Params) -> Params:
        """Project onto the constraint.

        Args:
            params: A pytree of floating-point arrays.

        Returns:
            The nearest feasible point in the Euclidean norm, with the structure of `params`.
        """
        vector, unravel = ravel_pytree(self._add_center(params, -1))
        projected = project_onto_lp_ball(vector, self.radius.astype(vector.dtype), self.norm)
        return self._add_center(unravel(projected), 1)

    def compute_step_scales(self, params: Params) -> Params:
        norm = _compute_tree_norm(self._add_center(params, -1))
        first_scale = _limit_first_scale(self.radius, _compute_tree_norm(params))
        return _fill_like(params, jnp.where(norm > 0, norm, first_scale))

    def scale_initial_point(self, direction: Params, *, on_boundary: Array) -> Params:
        # The output is a product over layers, which equal radii for all layers maximize.
        leaf_radius = self.radius / len(jax.tree.leaves(direction)) ** (1 / self.norm)

        def scale_leaf(leaf: Array) -> Array:
            rescaled = rescale_to_norm(leaf, compute_norm(leaf, self.norm), leaf_radius)
            return jnp.where(on_boundary, rescaled, leaf)

        return self._add_center(jax.tree.map(scale_leaf, direction), 1)

    def describe(self) -> str:
        return f"Ball(radius={self.radius:g}, norm={self.norm:g}{self._describe_center()})"


class LayerBalls(CenteredConstraint):
    """The constraint that each array of a model, biases included, lies in its own norm ball.

    Args:
        radius: One non-negative number, or one for each array in the order of `jax.tree.leaves`.
        norm: `"frobenius"`; `"spectral"`; `"l1"`, which bounds each unit separately; or a number
            `p`, for the lp norm of the flattened array. A unit is a slice along the first axis, as
            in Equinox and PyTorch, and a vector counts as one unit. The spectral norm of a
            convolution's kernel is the norm of its operator, not of the reshaped array.
        center: A model with the same arrays, or None for zero. Pass the model itself for balls
            around its current weights. The arrays are copied.

    Examples:
        >>> import jax.numpy as jnp
        >>> import radjax as rj
        >>> weights = jnp.array([[3.0, 1.0], [0.5, -0.25]])
        >>> rj.LayerBalls(2.0, norm="l1").project(weights).tolist()
        [[2.0, 0.0], [0.5, -0.25]]
    """

    radius: Array | tuple[Array, ...]
    norm: str | float = eqx.field(static=True)
    # For each array, how a model convolves with it. Without them, kernels have Equinox's axes.
    layouts: tuple[ConvolutionLayout | None, ...] | None = eqx.field(static=True)

    def __init__(
        self,
        radius: Numeric | Sequence[Numeric],
        norm: str | float = "frobenius",
        center: Params = None,
    ) -> None:
        self.center = _copy_center(center)
        self.layouts = None
        self.radius = checks.validate_radii("radius", radius)
        if isinstance(norm, str) and norm.lower() != "inf":
            self.norm = checks.validate_choice("norm", norm, LAYER_NORMS)
        else:
            self.norm = checks.validate_exponent("norm", norm)

    @property
    def is_euclidean(self) -> bool:
        return self.norm in ("frobenius", 2)

    def check_params(self, params: Params) -> None:
        super().check_params(params)
        leaves = jax.tree.leaves(params)
        checks.broadcast_radii("radius", self.radius, len(leaves), "arrays of weights in the model")

    def _bind_layouts(
        self, layouts: Sequence[ConvolutionLayout | None], params: Params
    ) -> LayerBalls:
        """Return the same balls for a model whose convolutions have these layouts."""
        for leaf, layout in zip(jax.tree.leaves(params), layouts, strict=True):
            if layout is None and _count_long_axes(leaf) > 2:
                raise ValueError(
                    f'norm="spectral" needs matrices and kernels, but the model has an array of '
                    f"shape {leaf.shape} that is not the kernel of exactly one convolution; use "
                    'norm="frobenius"'
                )
        bound = copy.copy(self)
        vars(bound)["layouts"] = tuple(layouts)
        return bound

    def _list_layouts(self, params: Params) -> Sequence[ConvolutionLayout | None]:
        return self.layouts or list(map(_assume_layout, jax.tree.leaves(params)))

    def _map_with_radii(self, function: Callable[[Array, Array], Array], tree: Params) -> Params:
        leaves, structure = jax.tree.flatten(tree)
        radii = checks.broadcast_radii("radius", self.radius, len(leaves), "arrays")
        pairs = zip(leaves, radii, strict=True)
        return structure.unflatten(
            [function(leaf, radius.astype(leaf.dtype)) for leaf, radius in pairs]
        )

    def _compute_norms(self, leaf: Array, p: float = 2) -> Array:
        is_per_unit = self.norm == "l1" and leaf.ndim > 1
        return compute_norm(leaf, p, axis=tuple(range(is_per_unit, leaf.ndim)), keepdims=True)

    @property
    def _exponent(self) -> float:
        return LAYER_NORMS[self.norm] if isinstance(self.norm, str) else self.norm

    def project(self, params: Params) -> Params:
        """Project onto the constraint.

        Args:
            params: A pytree of floating-point arrays.

        Returns:
            The nearest feasible point in the Euclidean norm, with the structure of `params`.
        """

        layouts = iter(self._list_layouts(params))

        def project_leaf(leaf: Array, radius: Array) -> Array:
            layout = next(layouts)
            if self.norm == "spectral" and layout:
                return project_onto_convolution_ball(leaf, radius, layout)
            if self.norm == "spectral" and _count_long_axes(leaf) == 2:
                return project_onto_spectral_ball(leaf.squeeze(), radius).reshape(leaf.shape)
            matrix = leaf.reshape(len(leaf) if leaf.ndim > 1 and self.norm == "l1" else 1, -1)
            return project_onto_lp_ball(matrix, radius, self._exponent).reshape(leaf.shape)

        return self._add_center(self._map_with_radii(project_leaf, self._add_center(params, -1)), 1)

    def compute_block_norms(self, tree: Params) -> Params:
        return jax.tree.map(self._compute_norms, tree)

    def compute_step_scales(self, params: Params) -> Params:
        weights = iter(jax.tree.leaves(params))

        def compute_leaf_scale(leaf: Array, radius: Array) -> Array:
            norm = self._compute_norms(leaf)
            first_scale = _limit_first_scale(radius / 4, self._compute_norms(next(weights)))
            if leaf.ndim < 2:
                # A bias must be able to cross zero, which steps in proportion to it never do.
                return jnp.maximum(norm, jnp.minimum(radius, 1) / 4)
            return jnp.maximum(norm, jnp.where(norm > 0, 0, first_scale))

        return self._map_with_radii(compute_leaf_scale, self._add_center(params, -1))

    def scale_initial_point(self, direction: Params, *, on_boundary: Array) -> Params:
        def scale_leaf(leaf: Array, radius: Array) -> Array:
            # The projection then clips every singular value to the radius.
            is_spectral = self.norm == "spectral" and leaf.ndim > 1
            rank = sorted(leaf.shape)[-2] if is_spectral else 1
            norms = self._compute_norms(leaf, self._exponent)
            return jnp.where(on_boundary, rescale_to_norm(leaf, norms, radius * rank), leaf)

        return self._add_center(self._map_with_radii(scale_leaf, direction), 1)

    def describe(self) -> str:
        radii = checks.format_radii(self.radius)
        return f"LayerBalls(radius={radii}, norm={self.norm!r}{self._describe_center()})"


def _count_long_axes(leaf: Array) -> int:
    return sum(size > 1 for size in leaf.shape)


def _assume_layout(leaf: Array) -> ConvolutionLayout | None:
    """Read the axes as output channels, input channels and taps, for stride one on any input."""
    if math.prod(leaf.shape[2:]) == 1:
        return None
    ones = (1,) * (leaf.ndim - 2)
    sizes = (MAX_INPUT_SIZE,) * len(ones)
    return ConvolutionLayout(tuple(range(leaf.ndim)), sizes, sizes, ones, ones, ones)


class Projection(Constraint):
    """The image of a user's projection, or with None, all of space. Either may be unbounded."""

    partitioned: PartitionedPytree

    def __init__(self, function: Callable[[Params], Params] | None) -> None:
        self.partitioned = partition_pytree(copy_arrays(function))

    @property
    def function(self) -> Callable[[Params], Params] | None:
        return self.partitioned.value

    @property
    def is_bounded(self) -> bool:
        return False

    def project(self, params: Params) -> Params:
        if self.function is None:
            return params
        return jax.tree.map(lambda old, new: new.astype(old.dtype), params, self.function(params))

    def compute_step_scales(self, params: Params) -> Params:
        norm = _compute_tree_norm(params)
        # Unconstrained weights take small steps: once a model saturates, its gradient vanishes.
        factor = 0.05 if self.function is None else 1
        return _fill_like(params, guard_divisor(norm) * factor)

    def describe(self) -> str:
        return "no constraint" if self.function is None else "a custom projection"


def convert_to_constraint(constraint: Constraint | Callable[[Params], Params] | None) -> Constraint:
    """Validate a `constraint` argument. A projection, or None, becomes a `Projection`."""
    if isinstance(constraint, Constraint):
        return constraint
    if isinstance(constraint, type) or not (constraint is None or callable(constraint)):
        raise TypeError(
            "constraint must be rj.Ball(radius), rj.LayerBalls(radius), a projection or None, "
            f"not {constraint!r}"
        )
    return Projection(constraint)
