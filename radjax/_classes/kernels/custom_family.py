"""A user's kernel function, with its parameters ranging over a set."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import Partial

from ..._core import checks
from ..._core.arrays import Rows, check_sample_fits, loses_precision
from ..._core.memory import get_batch_bytes
from ..._core.module import Module
from ..._core.numerics import compute_safe_root, guard_divisor, stop_gradient
from ..._core.types import AnyArray, Numeric, PyTree
from ..._frameworks.dispatch import build_row_model, copy_weights
from ..._frameworks.row_model import RowModel
from ..._ops.differentiable_forms import DrawKernels, KernelSample
from ..._ops.program import copy_to_device, copy_to_host, jit
from ..._ops.split_precision import SplitPrecisionArray
from ..._ops.surrogate_gradients import hoist_closure_tracers
from ..._ops.tile_pairs import MAX_TILE_ROWS, get_pair_tile_rows
from ..._ops.tiling import floor_power_of_two, pad_rows
from ..._solvers.constraints import Constraint, Params, convert_to_constraint
from ..._solvers.parameterizations.model import (
    count_costs,
    count_weights,
    create_random_params,
)
from ..._solvers.stopping import SMALL_PROBLEM_CONFIG
from ..profile import Profile
from .family import AbstractKernelFamily, BoundFamily, SearchBudget, check_dense_sample
from .family_checks import check_initial_kernel, check_kernels
from .functions import Pairwise, check_float32_precision

OUTWARD_STEP = 1e-4  # relative to a block of parameters
MAX_CANDIDATE_ENTRIES = 2**22


class KernelFamily(AbstractKernelFamily):
    """The kernels `function(params, a, b)`, as `params` ranges over `constraint`.

    `Kernel(KernelFamily(...))` is the union of the balls of these kernels. Its suprema come from
    gradient ascent, so they are lower bounds. Rows may have any shape. Whatever `function` computes
    from one row alone, such as a feature network, runs once for each row of a tile of the Gram
    matrix, and not for each pair.

    Args:
        function: A function of the parameters and two rows, written with `jax.numpy`. It must be
            positive semidefinite at every point of `constraint`.
        params: An initial point: a number, a pytree of arrays, or an Equinox module.
        constraint: `Ball`, `LayerBalls`, or a function that projects the parameters onto a set.
            None leaves them free, for a bounded kernel.
        max_diagonal: An upper bound on `function(params, a, a)` for all feasible parameters and all
            possible rows, such as 1 for an RBF kernel on learned features. You must prove it; it is
            only checked against attained values. Without it, the upper bound is infinite.

    Raises:
        TypeError: If `function` is not callable, `params` has no floating-point value, or
            `constraint` is none of the above.

    Examples:
        >>> import jax.numpy as jnp
        >>> import radjax as rj
        >>> def compute_rbf(log_gamma, a, b):
        ...     return jnp.exp(-jnp.exp(log_gamma) * jnp.sum((a - b) ** 2))
        >>> family = rj.KernelFamily(compute_rbf, 0.0, rj.Ball(1.0), max_diagonal=1.0)
        >>> round(float(rj.upper_bound(rj.Kernel(family), [0.0, 1.0])), 3)
        2.0
    """

    model: RowModel  # of a pair of rows
    params: Params
    constraint: Constraint
    max_diagonal: Array | None
    name: str = eqx.field(static=True)

    requires_table: ClassVar[bool] = False

    def __init__(
        self,
        function: Callable[[PyTree, Array, Array], Array],
        params: PyTree,
        constraint: Constraint | Callable[[PyTree], PyTree] | None,
        *,
        max_diagonal: Numeric | None = None,
    ) -> None:
        if isinstance(function, type) or not callable(function):
            raise TypeError(f"function must be a function k(params, a, b), not {function!r}")
        constraint = convert_to_constraint(constraint)
        params = float(params) if checks.is_integer(params) else params
        self.params = None if hasattr(params, "state_dict") else copy_weights(params)
        if not jax.tree.leaves(self.params):
            raise TypeError(
                f"params, of type {type(params).__name__}, has no floating-point JAX or NumPy "
                "values to vary; pass a number, a pytree of arrays or an Equinox module"
            )
        constraint.check_params(self.params)
        self.model = build_row_model(params, Partial(_apply_to_pair, function))
        self.constraint = constraint
        self.max_diagonal = (
            None if max_diagonal is None else checks.validate_radius("max_diagonal", max_diagonal)
        )
        self.name = getattr(function, "__name__", type(function).__name__)

    @property
    def max_feature_norm(self) -> AnyArray | None:
        return None if self.max_diagonal is None else compute_safe_root(self.max_diagonal)

    def bind_sample(self, x: Rows, padded_row_count: int) -> BoundFamily:
        check_dense_sample("KernelFamily", x)
        check_sample_fits(x)
        dtype = np.dtype(jax.dtypes.canonicalize_dtype(float))
        if dtype == np.float32 and loses_precision(x):
            check_float32_precision(np.asarray(x))
        rows = copy_to_device(pad_rows(x, padded_row_count, dtype))
        params = _promote_params(stop_gradient(self.params), dtype)
        build_kernel = _KernelBuilder(self.model, dtype)
        row_entries, pair_entries = _count_entries(build_kernel, params, rows)
        if checks.is_tracing():
            model = hoist_closure_tracers(self.model, params, (rows[0], rows[0]))
            build_kernel = _KernelBuilder(model, dtype)
        row_cost = row_entries + count_weights(params)
        tile_rows = _choose_tile_rows(row_entries, pair_entries, row_cost)
        family = BoundKernelFamily(
            sample=KernelSample(SplitPrecisionArray(rows, None), None, tile_rows),
            rows=rows,
            row_count=padded_row_count,
            constraint=self.constraint,
            initial_params=params,
            max_feature_norm=self.max_feature_norm,
            build_kernel=build_kernel,
            row_entries=row_entries,
            pair_entries=pair_entries,
        )
        if not checks.is_tracing():
            check_initial_kernel(family)
        return family

    def describe(self) -> str:
        count = count_weights(self.params)
        declared = "" if self.max_diagonal is None else f", max_diagonal={self.max_diagonal:g}"
        parameters = f"{count:,} parameter{'s' * (count > 1)}"
        return f"KernelFamily({self.name}, {parameters}, {self.constraint.describe()}{declared})"


def _apply_to_pair(function: Callable[..., Array], params: PyTree, pair: PyTree) -> Array:
    return function(params, *pair)


def _apply_model(model: Callable[..., Array], params: Params, a: Array, b: Array) -> Array:
    return model(params, (a, b))


@jit
def _promote_params(params: Params, dtype: np.dtype) -> Params:
    return jax.tree.map(lambda leaf: leaf.astype(dtype), params)


class _KernelBuilder(Module):
    model: Callable[..., Array]
    dtype: np.dtype = eqx.field(static=True)

    def __call__(self, params: Params) -> Pairwise:
        return Pairwise(Partial(_apply_model, self.model, params), self.dtype)


def _compute_row(build_kernel: _KernelBuilder, others: Array, params: Params, row: Array) -> Array:
    return build_kernel(params).compute_matrix(row[None], others)


def _count_entries(build_kernel: _KernelBuilder, params: Params, rows: Array) -> tuple[int, int]:
    """Count the values that the backward pass stores for each row, and for each pair of rows."""

    def count_row_entries(other_count: int) -> int:
        others = np.zeros((other_count, *rows.shape[1:]), rows.dtype)
        return count_costs(
            Partial(_compute_row, build_kernel, others), params, rows
        ).activation_count

    try:
        row_entries = count_row_entries(2)
        return row_entries, max(count_row_entries(3) - row_entries, 1)
    except (TypeError, ValueError, IndexError) as error:
        raise ValueError(
            f"function(params, a, b) fails on two rows of shape {rows.shape[1:]}: {error}"
        ) from error


def _choose_tile_rows(row_entries: int, pair_entries: int, row_cost: int) -> int:
    """Each tile repeats the work on its rows, so a costly feature network gets larger tiles."""
    max_entries = get_batch_bytes() / 8
    preferred_rows = max(get_pair_tile_rows(), row_cost / pair_entries)
    max_rows = min(math.sqrt(max_entries / pair_entries), max_entries / row_entries / 2)
    return floor_power_of_two(min(preferred_rows, max_rows), 32, MAX_TILE_ROWS)


class BoundKernelFamily(BoundFamily):
    build_kernel: _KernelBuilder
    row_entries: int = eqx.field(static=True)
    pair_entries: int = eqx.field(static=True)

    @property
    def cost_per_row(self) -> int:
        row_cost = self.row_entries + count_weights(self.initial_params)
        tile_count = math.ceil(self.row_count / self.sample.tile_rows)
        return self.row_count * (self.pair_entries + 8) + (tile_count + 1) * row_cost

    @property
    def tile_entries(self) -> int:
        tile_rows = min(self.sample.tile_rows, self.row_count)
        return tile_rows * (tile_rows * self.pair_entries + 2 * self.row_entries)

    def choose_budget(self) -> SearchBudget:
        cost = self.row_count * self.cost_per_row
        weight_count = count_weights(self.initial_params)
        max_count = min(2**31 / cost, MAX_CANDIDATE_ENTRIES / weight_count, 64 * weight_count)
        return SearchBudget(
            candidate_count=floor_power_of_two(max_count, 16, 256),
            restart_count=floor_power_of_two(min(2**28 / cost, max_count, 4 * weight_count), 4, 64),
            config=SMALL_PROBLEM_CONFIG,
        )

    def compute_tile(self, params: Params, left: Array, right: Array) -> Array:
        return self.build_kernel(params).compute_matrix(left, right)

    def compute_diagonal(self, params: Params) -> Array:
        def compute_entry(row: Array) -> Array:
            return self.compute_tile(params, row[None], row[None])[0, 0]

        return lax.map(compute_entry, self.rows, batch_size=self.sample.tile_rows)

    def create_candidate(self, noise: Params, uniforms: Array) -> Params:
        """Take a point between the initial one and a boundary, or a perturbation of any size."""
        random = create_random_params(
            self.initial_params, self.constraint, noise, jnp.asarray(True)
        )
        is_bounded = self.constraint.is_bounded
        weight = jnp.minimum(2 * uniforms[0], 1) if is_bounded else 10 ** (2 * uniforms[0] - 1)

        def move_leaf(initial: Array, leaf: Array) -> Array:
            return initial + weight * (leaf - initial if is_bounded else leaf)

        return self.constraint.project(jax.tree.map(move_leaf, self.initial_params, random))

    def select_kernels(self, params: Params, multipliers: Array) -> DrawKernels:
        """Give each point the derivative of the projection after a small gradient step from it.

        At a maximizer on the boundary, that is how it moves with the constraint's radius or center.
        """
        if not checks.is_traced(self.constraint):
            return DrawKernels(self.build_kernel, params)
        frozen = stop_gradient(self)

        def step_outward(arguments: tuple[Params, Array]) -> Params:
            point = arguments[0]
            _, gradient = frozen.compute_form_and_grad(*arguments)
            norms = frozen.constraint.compute_block_norms(gradient)
            scales = frozen.constraint.compute_step_scales(point)

            def step_leaf(leaf: Array, slope: Array, norm: Array, scale: Array) -> Array:
                return leaf + OUTWARD_STEP * scale * jnp.nan_to_num(slope / guard_divisor(norm))

            return jax.tree.map(step_leaf, point, gradient, norms, scales)

        outside = lax.map(step_outward, stop_gradient((params, multipliers)))
        projected = jax.vmap(self.constraint.project)(outside)
        points = jax.tree.map(
            lambda leaf, moved: leaf + (moved - lax.stop_gradient(moved)), params, projected
        )
        return DrawKernels(self.build_kernel, points)

    def compute_unit_profile(self, row_count: int) -> Profile:
        """A member of a unit ball has |f(x)| <= sqrt(k(x, x)), and E|s_i| <= 1."""
        norms = copy_to_host(_compute_initial_norms(self))[:row_count]
        profile = Profile(seen=(-norms.max(), norms.max()))
        if self.max_feature_norm is None:
            return profile
        envelope = self.max_feature_norm * math.sqrt(row_count)
        bounds = {"the declared max_diagonal": self.max_feature_norm * row_count}
        return profile._replace(bounds=bounds, envelope=envelope, width=envelope)

    def check_points(self, params: Params) -> None:
        check_kernels(self, params, "at parameters that the search reached")


@jit
def _compute_initial_norms(family: BoundKernelFamily) -> Any:
    params = family.constraint.project(family.initial_params)
    return compute_safe_root(family.compute_diagonal(params))
