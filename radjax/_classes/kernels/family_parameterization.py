"""Coordinates for the union of a family's balls, and the objective for its plain suprema."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import ndtr

from ..._core.numerics import (
    compute_norm,
    compute_safe_root,
    guard_divisor,
    multiply_bounds,
    multiply_matrices,
    rescale_to_norm,
)
from ..._core.types import AnyArray, Numeric
from ..._ops.tile_pairs import WeightedRows, sum_tile_columns
from ..._solvers.constraints import Ball, Constraint, Params
from ..._solvers.objective import CorrelationObjective
from ..._solvers.parameterizations.base import (
    InitConfig,
    Outputs,
    Parameterization,
    RoundingErrors,
    RowIntervals,
    mix_with_noise,
)
from ..._solvers.product_constraints import Product
from .family import BoundFamily, create_probes
from .functions import compute_float32_eigenvalue_rtol
from .parameterization import FLOAT32_FEATURE_ERROR

type Member = tuple[Params, Array]


class FamilyParameterization(Parameterization):
    """The functions `radius |a| sum_i a_i k(x_i, .) / sqrt(a'Ka)`, for |a| <= 1 and any kernel k.

    By the representer theorem, these give all the values that members take on the sample.
    """

    family: BoundFamily
    radius: AnyArray

    @property
    def row_count(self) -> int:
        return self.family.row_count

    @property
    def cost_per_row(self) -> int:
        return self.family.cost_per_row

    @property
    def activation_count(self) -> int:
        return max(self.family.tile_entries // self.row_count, 1)

    @property
    def product_width(self) -> int:
        return self.family.sample.tile_rows

    @property
    def constraint(self) -> Constraint:
        return Product((self.family.constraint, Ball(1.0)))

    def compute_intervals(self) -> RowIntervals:
        diagonals = lax.map(self.family.compute_diagonal, create_probes(self.family))
        attained = self.radius * compute_safe_root(jnp.nan_to_num(diagonals, posinf=0).max(0))
        max_norm = self.family.max_feature_norm
        limit = multiply_bounds(self.radius, jnp.inf if max_norm is None else max_norm)
        limits = jnp.maximum(limit, attained)
        return RowIntervals(-limits, limits, -attained, attained)

    def compute_intervals_and_errors(self) -> tuple[RowIntervals, RoundingErrors]:
        intervals = self.compute_intervals()
        return intervals, RoundingErrors.from_intervals(intervals, FLOAT32_FEATURE_ERROR)

    def create_zero_params(self) -> Member:
        point = jax.tree.map(jnp.asarray, self.family.initial_params)
        return point, jnp.zeros(self.row_count, self.family.rows.dtype)

    def create_start(self, weights: Array, noise: Member, init_config: InitConfig) -> Member:
        kernel_noise, coefficient_noise = noise
        uniforms = ndtr(coefficient_noise[jnp.array([0, -1])])
        point = self.family.create_candidate(kernel_noise, uniforms)
        direction = mix_with_noise(weights, coefficient_noise, init_config.noise_fraction)
        return point, rescale_to_norm(direction, compute_norm(direction), init_config.scale)

    def compute_outputs(self, params: Member, temperature: Numeric) -> Outputs:
        """A ridge above the rounding error of K only shrinks the member, and keeps it feasible."""
        point, coefficients = params
        family = self.family

        def multiply_tile(rows: Array, right: WeightedRows) -> Array:
            return multiply_matrices(family.compute_tile(point, rows, right.rows), right.weights)

        norm = compute_norm(coefficients)
        unit = coefficients / guard_divisor(norm)
        operand = WeightedRows(family.rows, unit)
        products = sum_tile_columns(multiply_tile, operand, family.sample.tile_rows)
        trace = family.compute_diagonal(point).sum()
        form = (unit * products).sum() + compute_float32_eigenvalue_rtol(self.row_count) * trace
        root = jnp.where(form < 0, jnp.nan, guard_divisor(compute_safe_root(form)))
        return Outputs(self.radius * norm * products / root)


class FormObjective(CorrelationObjective):
    """sqrt(s'Ks) as a function of the kernel's parameters: the best coefficients are s itself."""

    @property
    def family(self) -> BoundFamily:
        assert isinstance(self.parameterization, FamilyParameterization)
        return self.parameterization.family

    @property
    def constraint(self) -> Constraint:
        return self.family.constraint

    def round_to_bfloat16(self) -> CorrelationObjective:
        """Distances from bfloat16 products would cancel every digit."""
        return self

    def compute_value(self, params: Params, multipliers: Array) -> Array:
        return compute_safe_root(self.family.compute_forms(params, multipliers))

    def compute_value_and_grad(
        self, params: Params, multipliers: Array, step: Array
    ) -> tuple[Array, Array, Any]:
        form, gradient = self.family.compute_form_and_grad(params, multipliers)
        root = compute_safe_root(form)
        return root, root, jax.tree.map(lambda leaf: leaf / (2 * guard_divisor(root)), gradient)
