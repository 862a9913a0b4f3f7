"""Members of a union, and of a convex hull."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..._core.numerics import multiply_matrices
from ..._core.pytree import index_leaves, stack_leaves
from ..._core.types import Numeric
from ..constraints import Constraint, Params
from ..product_constraints import Frozen, Product, Repeated, Simplex
from .base import (
    InitConfig,
    Outputs,
    Parameterization,
    RoundingErrors,
    RowIntervals,
    mix_with_noise,
)
from .pointwise import CompositeParameterization

MIXTURE_SIZE = 8  # the number of members in a mixture, if the class cannot be enumerated


class UnionParameterization(CompositeParameterization):
    """A member of any one of the parts. A start selects the part, and no step changes it."""

    @property
    def member_count(self) -> float:
        return sum(part.member_count for part in self.parts)

    def enumerate_members(self, on_host: bool = False) -> Any:
        tables = [part.enumerate_members(on_host) for part in self.parts]
        return (np if on_host else jnp).concatenate(tables, 1)

    def list_row_values(self) -> Array | None:
        tables = [table for part in self.parts if (table := part.list_row_values()) is not None]
        return jnp.concatenate(tables, 1) if len(tables) == len(self.parts) else None

    def compute_intervals_and_errors(self) -> tuple[RowIntervals, RoundingErrors]:
        intervals, errors = zip(
            *(part.compute_intervals_and_errors() for part in self.parts), strict=True
        )
        reducers = jnp.minimum, jnp.maximum, jnp.minimum, jnp.maximum
        limits = map(functools.reduce, reducers, zip(*intervals, strict=True), strict=True)
        max_errors = jax.tree.map(lambda *fields: functools.reduce(jnp.maximum, fields), *errors)
        return RowIntervals(*limits), max_errors

    def compute_dimension(self) -> Any:
        return sum(part.compute_dimension() + 1 for part in self.parts) - 1

    def materialize(self, scale_free: bool = False) -> Parameterization:
        return UnionParameterization(tuple(part.materialize(scale_free) for part in self.parts))

    @property
    def constraint(self) -> Constraint:
        return Product((Frozen(), *(part.constraint for part in self.parts)))

    def create_zero_params(self) -> Params:
        part_scores = jnp.zeros(len(self.parts), jnp.float32)
        return part_scores, *(part.create_zero_params() for part in self.parts)

    def create_start(self, weights: Array, noise: Params, init_config: InitConfig) -> Params:
        pairs = zip(self.parts, noise[1:], strict=True)
        points = [part.create_start(weights, part_noise, init_config) for part, part_noise in pairs]
        correlations = [
            weights @ part.compute_outputs(part.constraint.project(point), 1.0).values
            for part, point in zip(self.parts, points, strict=True)
        ]
        return jnp.where(init_config.noise_fraction > 0, noise[0], jnp.stack(correlations)), *points

    def compute_outputs(self, params: Params, temperature: Numeric) -> Outputs:
        pairs = zip(self.parts, params[1:], strict=True)
        options = [
            part.compute_outputs(point, temperature).fill_defaults() for part, point in pairs
        ]
        return index_leaves(stack_leaves(options), params[0].argmax())


def build_convex_hull(parameterization: Parameterization) -> Parameterization:
    if parameterization.is_convex:
        return parameterization
    hull_type = _TableMixtures if parameterization.is_enumerable else _FiniteMixtures
    return hull_type((parameterization,))


class _HullParameterization(CompositeParameterization):
    @property
    def is_convex(self) -> bool:
        return True

    def compute_intervals_and_errors(self) -> tuple[RowIntervals, RoundingErrors]:
        intervals, errors = self.parts[0].compute_intervals_and_errors()
        mixing_errors = RoundingErrors.from_intervals(intervals)
        return intervals, jax.tree.map(jnp.add, mixing_errors, errors)

    def compute_dimension(self) -> Any:
        return self.parts[0].compute_dimension()


class _TableMixtures(_HullParameterization):
    """Mixture weights on every member."""

    table: Any = None  # set by `materialize`

    @property
    def cost_per_row(self) -> int:
        return int(self.parts[0].member_count)

    def materialize(self, scale_free: bool = False) -> Parameterization:
        return _TableMixtures(self.parts, self.parts[0].enumerate_members())

    @property
    def constraint(self) -> Constraint:
        return Simplex()

    def create_zero_params(self) -> Array:
        return jnp.zeros(self.cost_per_row, jnp.float32)

    def create_start(self, weights: Array, noise: Array, init_config: InitConfig) -> Array:
        scores = weights @ self.table
        direction = mix_with_noise(scores - scores.mean(), noise, init_config.noise_fraction)
        # After the projection, a small scale spreads the weight over more members.
        return direction * init_config.scale**2 * 8

    def compute_outputs(self, params: Array, temperature: Numeric) -> Outputs:
        return Outputs(multiply_matrices(self.table, params))


class _FiniteMixtures(_HullParameterization):
    """Mixture weights on MIXTURE_SIZE members, whose own parameters vary too."""

    @property
    def cost_per_row(self) -> int:
        return MIXTURE_SIZE * self.parts[0].cost_per_row

    @property
    def activation_count(self) -> int:
        return MIXTURE_SIZE * (self.parts[0].activation_count + 1)

    def materialize(self, scale_free: bool = False) -> Parameterization:
        return _FiniteMixtures((self.parts[0].materialize(),))

    @property
    def constraint(self) -> Constraint:
        return Product((Simplex(), Repeated(self.parts[0].constraint)))

    def create_zero_params(self) -> Params:
        point = self.parts[0].create_zero_params()
        points = stack_leaves([point] * MIXTURE_SIZE)
        return jnp.zeros(MIXTURE_SIZE, jnp.float32), points

    def create_start(self, weights: Array, noise: Params, init_config: InitConfig) -> Params:
        is_first = jnp.arange(MIXTURE_SIZE) == 0
        noise_fraction, scale = init_config
        noise_fractions = jnp.maximum(noise_fraction, 0.4 * ~is_first)
        init_configs = InitConfig(noise_fractions, jnp.full(MIXTURE_SIZE, scale))
        points = jax.vmap(self.parts[0].create_start, (None, 0, 0))(weights, noise[1], init_configs)
        fitted_fractions = is_first * (noise_fraction == 0) * scale
        return fitted_fractions + noise_fraction * noise[0] / MIXTURE_SIZE, points

    def compute_outputs(self, params: Params, temperature: Numeric) -> Outputs:
        fractions = params[0][:, None]
        outputs = jax.vmap(self.parts[0].compute_outputs, (0, None))(params[1], temperature)
        masks = outputs.ambiguous_sign_mask
        return Outputs(
            (fractions * outputs.values).sum(0),
            (fractions * outputs.differentiable_values).sum(0),
            None if masks is None else (masks & (fractions > 0)).any(0),
        )
