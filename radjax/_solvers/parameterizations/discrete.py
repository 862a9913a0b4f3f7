"""Classes with no continuous weights, whose members are the maximizers of linear objectives."""

import abc
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..._core.numerics import multiply_matrices
from ..._core.types import Numeric
from ..constraints import Ball, Constraint
from .base import PROBE_COUNT, InitConfig, Outputs, Parameterization, RowIntervals, mix_with_noise

RowObjective = Callable[[Array], Array]  # from (n,) values to each row's term of the objective


class DiscreteParameterization(Parameterization):
    """The coordinates are the weights of a linear objective, with a straight-through gradient."""

    @abc.abstractmethod
    def find_best_member(self, weights: Array) -> Array:
        """Return the (n,) values of a member that correlates best with (n,) `weights`."""

    @property
    def supports_coordinate_ascent(self) -> bool:
        """Whether `solve_coordinate` is as accurate as `find_best_member`."""
        return True

    @abc.abstractmethod
    def solve_coordinate(self, objective: RowObjective) -> Array:
        """Return the values of the member that maximizes the sum of `objective`."""

    @property
    def constraint(self) -> Constraint:
        return Ball(1.0)

    def create_zero_params(self) -> Array:
        return jnp.zeros(self.row_count, jnp.float32)

    def create_start(self, weights: Array, noise: Array, init_config: InitConfig) -> Array:
        return mix_with_noise(weights, noise, init_config.noise_fraction)

    def compute_outputs(self, params: Array, temperature: Numeric) -> Outputs:
        constant = lax.stop_gradient(params)
        return Outputs(self.find_best_member(constant).astype(params.dtype) + (params - constant))


class TableParameterization(DiscreteParameterization):
    """The columns of a table."""

    table: Any  # a NumPy array until a search needs it

    @property
    def row_count(self) -> int:
        return len(self.table)

    @property
    def cost_per_row(self) -> int:
        return self.table.shape[1]

    @property
    def member_count(self) -> float:
        return self.table.shape[1]

    @property
    def stored_column_count(self) -> int:
        return self.table.shape[1]

    def create_zero_params(self) -> Array:
        return jnp.zeros_like(self.table[:, 0])

    def enumerate_members(self, on_host: bool = False) -> Any:
        return np.asarray(self.table, np.float64) if on_host else self.table

    def list_row_values(self) -> Array:
        return self.table

    def compute_intervals(self) -> RowIntervals:
        return RowIntervals.from_limits(self.table.min(1), self.table.max(1))

    def find_best_member(self, weights: Array) -> Array:
        return self.table[:, multiply_matrices(weights, self.table).argmax()]

    def solve_coordinate(self, objective: RowObjective) -> Array:
        scores = jax.vmap(lambda column: objective(column).sum(), 1)(self.table)
        return self.table[:, scores.argmax()]


class OracleParameterization(DiscreteParameterization):
    """The members that a class's own maximization returns."""

    oracle: Any  # a pytree that is callable as `find_best_member`
    sample_size: int
    is_sign_valued: bool
    value_range: tuple[float, float]

    @property
    def row_count(self) -> int:
        return self.sample_size

    @property
    def cost_per_row(self) -> int:
        return 512

    @property
    def activation_count(self) -> int:
        return 8

    @property
    def supports_coordinate_ascent(self) -> bool:
        return self.is_sign_valued

    def list_row_values(self) -> Array | None:
        if not self.is_sign_valued:
            return None
        return jnp.tile(jnp.asarray([-1, 1], jnp.float32), (self.row_count, 1))

    def compute_intervals(self) -> RowIntervals:
        low, high = (jnp.full(self.row_count, limit, jnp.float32) for limit in self.value_range)
        if self.is_sign_valued:
            return RowIntervals.from_limits(low, high)
        shape = PROBE_COUNT, self.row_count
        weights = np.random.default_rng(0).standard_cauchy(shape).astype(np.float32)
        probes = jax.vmap(self.find_best_member)(jnp.concatenate([weights, -weights]))
        return RowIntervals(low, high, probes.min(0), probes.max(0))

    def find_best_member(self, weights: Array) -> Array:
        return self.oracle(weights)

    def solve_coordinate(self, objective: RowObjective) -> Array:
        """Reduce `objective` to weights: on the two values +-1, every function is affine."""
        ones = jnp.ones(self.row_count, jnp.float32)
        return self.find_best_member(objective(ones) - objective(-ones))
