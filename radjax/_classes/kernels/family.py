"""The interface of a set of kernels with parameters, and of that set on one sample."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..._core.arrays import Rows
from ..._core.module import Module
from ..._core.numerics import multiply_matrices
from ..._core.types import AnyArray, PyTree
from ..._ops.differentiable_forms import DrawKernels, KernelSample
from ..._ops.tile_pairs import WeightedRows, sum_symmetric_tiles
from ..._solvers.constraints import Constraint, Params
from ..._solvers.parameterizations.base import PROBE_COUNT
from ..._solvers.parameterizations.model import generate_noise_like
from ..._solvers.stopping import StoppingConfig
from ..profile import Profile
from .functions import AbstractKernel, KernelFunction


class AbstractKernelFamily(AbstractKernel):
    """A set of kernels. It is not a `KernelFunction`, so no formula for one kernel accepts it."""

    @abc.abstractmethod
    def bind_sample(self, x: Rows, padded_row_count: int) -> BoundFamily: ...


class SearchBudget(NamedTuple):
    candidate_count: int  # points that all draws screen
    restart_count: int
    config: StoppingConfig


class BoundFamily(Module):
    """A family on one sample, in the coordinates that the ascent uses."""

    sample: KernelSample  # as given, for the reported values
    rows: Array  # in the dtype of the steps
    row_count: int = eqx.field(static=True)  # of `rows`, padding included
    constraint: Constraint
    initial_params: Params
    max_feature_norm: AnyArray | None

    @property
    @abc.abstractmethod
    def cost_per_row(self) -> int:
        """The approximate number of multiplications in s'Ks, for each row."""

    @property
    @abc.abstractmethod
    def tile_entries(self) -> int:
        """The number of values that the backward pass of `compute_tile` stores."""

    @abc.abstractmethod
    def choose_budget(self) -> SearchBudget: ...

    @abc.abstractmethod
    def compute_tile(self, params: Params, left: Array, right: Array) -> Array:
        """Compute the kernel matrix between two tiles of `rows`."""

    @abc.abstractmethod
    def compute_diagonal(self, params: Params) -> Array:
        """Compute k(x, x) for each of `rows`."""

    @abc.abstractmethod
    def create_candidate(self, noise: Params, uniforms: Array) -> Params:
        """Create a feasible point from standard normal `noise` and two numbers in [0, 1]."""

    @abc.abstractmethod
    def select_kernels(self, params: Params, multipliers: Array) -> DrawKernels:
        """Convert each draw's maximizer to a kernel whose gradient reaches the set's limits."""

    @abc.abstractmethod
    def compute_unit_profile(self, row_count: int) -> Profile:
        """State what is proved for radius 1, on the first `row_count` rows."""

    def find_dominating_kernel(self) -> tuple[KernelFunction, float] | None:
        """Find a kernel K and a small c such that each Gram matrix is below c^2 K."""
        return None

    def check_points(self, params: Params) -> None:
        """Raise ValueError if a kernel at one of these concrete, stacked points is invalid."""

    def compute_forms(self, params: Params, multipliers: Array) -> Array:
        """Compute s'Ks at one point, for (n,) or (n, draws) `multipliers`."""
        return self.sum_tiles(lambda *pair: self._compute_tile_forms(params, *pair), multipliers)

    def compute_form_and_grad(self, params: Params, multipliers: Array) -> tuple[Array, Params]:
        """Compute s'Ks and its gradient. Each tile's backward pass follows its forward pass."""
        differentiate_tile = jax.value_and_grad(self._compute_tile_forms)
        return self.sum_tiles(lambda *pair: differentiate_tile(params, *pair), multipliers)

    def sum_tiles(
        self,
        function: Callable[[WeightedRows, WeightedRows], PyTree],
        multipliers: Array,
        rows: PyTree = None,
    ) -> Any:
        operand = WeightedRows(self.rows if rows is None else rows, multipliers)
        return sum_symmetric_tiles(function, operand, self.sample.tile_rows)

    def _compute_tile_forms(self, params: Params, left: WeightedRows, right: WeightedRows) -> Array:
        tile = self.compute_tile(params, left.rows, right.rows)
        return (multiply_matrices(tile, right.weights) * left.weights).sum(0)


def check_dense_sample(name: str, x: object) -> None:
    if not isinstance(x, np.ndarray | Array):
        raise TypeError(f"{name} needs x as a dense array, but got a {type(x).__name__}")


def create_candidates(family: BoundFamily, key: AnyArray, count: int) -> Params:
    """Stack `count` feasible points: the initial one, and then random ones."""
    noise = generate_noise_like(key, family.initial_params, count - 1)
    # Multiples of these irrational numbers cover the unit square evenly, modulo 1.
    uniforms = np.arange(1, count)[:, None] * np.array([0.7548776662, 0.5698402910]) % 1
    random = jax.vmap(family.create_candidate)(noise, jnp.asarray(uniforms, family.rows.dtype))
    initial = family.constraint.project(jax.tree.map(jnp.asarray, family.initial_params))
    return jax.tree.map(lambda first, rest: jnp.concatenate([first[None], rest]), initial, random)


def create_probes(family: BoundFamily) -> Params:
    return create_candidates(family, np.zeros(2, np.uint32), PROBE_COUNT)
