"""Affine functions with weights in an lp ball."""

import math
from typing import ClassVar

import equinox as eqx
import numpy as np
from jax import Array

from .._core import checks
from .._core.array_api import get_namespace
from .._core.arrays import Rows, check_sample_fits, is_sparse
from .._core.numerics import compute_norm, get_dual_exponent, multiply_bounds
from .._core.types import Numeric
from .._dependence.groups import Grouping
from .._ops.gaussian_reduction import reduce_gaussian_problem
from .._ops.group_means import compute_group_means
from .._ops.multipliers import BatchShape, MultiplierBatch
from .._ops.principal_direction import find_principal_direction, project_rows
from .._ops.random import validate_output_count
from .._ops.split_precision import SplitPrecisionArray
from .._ops.table import CenteredTable
from .._ops.table_factory import Table, create_table
from .._ops.table_norms import compute_table_norms
from .._solvers.ascent import Ascent
from .._solvers.parameterizations.base import Parameterization
from ..bounds._inequalities import (
    bound_largest_column,
    bound_mean_absolute_sum,
    compute_khintchine_constant,
    compute_khintchine_lower_bound,
)
from .base import GroupAwareClass
from .capabilities import PrincipalComponent
from .profile import BoundQuery, Profile
from .restriction import ClassInfo, Restriction
from .suprema import Suprema, SupremumOptions
lazy from .._solvers.parameterizations.affine import AffineParameterization
lazy from .._solvers.parameterizations.outputs import RepeatedOutputs
lazy from .._solvers.parameterizations.sparse_affine import SparseAffineParameterization


class Linear(GroupAwareClass):
    """The functions `w.x + b` with `|w|_p <= radius` and `|b| <= bias`.

    By Hoelder's inequality the supremum is exactly `radius * |X's|_q + bias * |sum s|`, where
    `1/p + 1/q = 1`.

    With several outputs and `norm=2`, the weight matrix lies in a Frobenius ball and the biases in
    a Euclidean one, so the supremum is the Euclidean norm of each term over the outputs. With any
    other norm, each output has its own weights and bias in those balls, and the suprema add.

    Args:
        radius: the bound on the norm of the weights.
        norm: `p`, from 1 to `"inf"`.
        bias: the bound on the absolute value of the bias.
        output_count: the number of outputs.

    Examples:
        >>> import numpy as np
        >>> import radjax as rj
        >>> round(rj.rademacher(rj.Linear(radius=3.0), np.eye(4), key=0).value, 3)
        3.0
    """

    radius: Array
    norm: float = eqx.field(static=True)
    bias: Array
    output_count: int = eqx.field(static=True, default=1)

    exact: ClassVar[bool] = True
    symmetric: ClassVar[bool] = True
    accepts_sparse: ClassVar[bool] = True

    def __init__(
        self,
        radius: Numeric = 1.0,
        norm: float | str = 2,
        bias: Numeric = 0.0,
        output_count: int = 1,
    ) -> None:
        self.output_count = validate_output_count(output_count)
        self.radius = checks.validate_radius("radius", radius)
        self.norm = checks.validate_exponent("norm", norm)
        self.bias = checks.validate_radius("bias", bias)

    def restrict_to_sample(self, x: Rows) -> Restriction:
        return LinearRestriction(self, len(x), create_table(x))

    def average_groups(self, x: Rows, grouping: Grouping) -> Restriction:
        means = compute_group_means(x, grouping.rows, grouping.group_indices)
        return self.restrict_to_sample(means)

    def build_parameterization(self, x: Rows) -> Parameterization:
        if is_sparse(x):
            output = SparseAffineParameterization.from_rows(x, self.norm, self.radius, self.bias)
        else:
            check_sample_fits(x, 8)
            rows = SplitPrecisionArray.from_array(x)
            output = AffineParameterization(rows, self.norm, self.radius, self.bias)
        if self.output_count == 1:
            return output
        return RepeatedOutputs((output,), self.output_count, is_euclidean=self.norm == 2)

    def describe(self) -> str:
        outputs = self._describe_outputs()
        return f"Linear(radius={self.radius:g}, norm={self.norm:g}, bias={self.bias:g}{outputs})"


class LinearRestriction(Restriction):
    function_class: Linear
    table: Table

    info: ClassVar[ClassInfo] = ClassInfo("exact", "the dual norm, in closed form")

    def choose_batch_shape(self, solver: Ascent) -> BatchShape:
        return self.table.batch_shape.divide_width(self.function_class.output_count)

    def compute_suprema(self, batch: MultiplierBatch, options: SupremumOptions) -> Suprema:
        cls = self.function_class
        norms, totals, is_rounded, projections = self.table.compute_sum_norms(
            batch.separate_outputs(), get_dual_exponent(cls.norm), options.coarse_tolerance
        )
        if (output_count := cls.output_count) > 1:
            p = 2 if cls.norm == 2 else 1
            norms = compute_norm(norms.reshape(-1, output_count), p, axis=1)
            totals = compute_norm(totals.reshape(-1, output_count), p, axis=1)
            is_rounded = None if is_rounded is None else is_rounded[::output_count]
        bias_term = cls.bias.astype(norms.dtype) * abs(totals)
        value = cls.radius.astype(norms.dtype) * norms + bias_term
        bias_term = bias_term if cls.norm == 2 else None
        return Suprema(value, coarse=is_rounded, bias_term=bias_term, projection=projections)

    def compute_profile(self, query: BoundQuery, children: tuple[Profile, ...]) -> Profile:
        """Bound E|X's|_q, with c_j the Euclidean norm of column j.

        By Jensen's inequality it is at most (sum_j E|s.column_j|^q)^(1/q), and Khintchine's
        inequality bounds each term. Also |v|_q <= d^(1/q) |v|_inf, and |v|_q <= |v|_2 for q >= 2.
        For the width, |Xw|_2 is at most sum_j |w_j| c_j, and at most the largest singular value
        times |w|_2. For `floor`, the norm of the coordinates' mean absolute values is at most
        the mean of the norm.

        K outputs in separate balls multiply the means by K, and the norms by sqrt(K). In a
        Frobenius ball, each term's mean square is K times that for one output, and the width stays.
        """
        radius, p = self.function_class.radius, self.function_class.norm
        n, d = self.table.shape
        q = get_dual_exponent(p)
        norms = compute_table_norms(
            self.table, q, centered=query.balanced, with_operator_norm=p > 1
        )
        column_norm = compute_norm(norms.column_norms, q)
        bounds = {name: d ** (1 / q) * bound for name, bound in bound_largest_column(norms).items()}
        bounds["Jensen's inequality"] = compute_norm(norms.column_norms, min(q, 2))
        if 2 < q < math.inf:
            bounds["Khintchine's inequality"] = compute_khintchine_constant(q) * column_norm
        operator_bound = norms.operator_norm * d ** max(0.5 - 1 / p, 0)
        width = get_namespace(norms).minimum(column_norm, operator_bound)

        bias = 0.0 if query.balanced else self.function_class.bias
        max_abs_value = radius * norms.max_row_norm + bias
        profile = Profile(
            bounds={
                name: multiply_bounds(radius, bound) + bias * bound_mean_absolute_sum(n)
                for name, bound in bounds.items()
            },
            envelope=multiply_bounds(radius, norms.mixed_norm) + bias * math.sqrt(n),
            width=multiply_bounds(radius, width) + bias * math.sqrt(n),
            floor=compute_khintchine_lower_bound(radius * column_norm + bias * math.sqrt(n)),
            seen=(-max_abs_value, max_abs_value),
        )
        if (output_count := self.function_class.output_count) == 1:
            return profile
        root = math.sqrt(output_count)
        profile = profile._replace(envelope=root * profile.envelope)
        if p == 2:
            bounds = {"Jensen's inequality": profile.envelope}
            return profile._replace(bounds=bounds, floor=root * profile.floor)
        return profile._replace(
            bounds={name: output_count * bound for name, bound in profile.bounds.items()},
            width=root * profile.width,
            floor=output_count * profile.floor,
        )

    def compute_root_mean_squares(self, profile: Profile) -> tuple[float, ...]:
        """They are the envelope's two terms. The first is kept above the rounding of their sum."""
        if self.function_class.norm != 2:
            return ()
        envelope = float(profile.envelope)
        bias_term = float(self.function_class.bias) * math.sqrt(self.multiplier_count)
        return max(envelope - bias_term, 1e-6 * envelope), bias_term

    def find_principal_component(self, min_fraction: float) -> PrincipalComponent | None:
        cls, table = self.function_class, self.table
        if cls.output_count > 1 or not isinstance(table, CenteredTable):
            return None
        if (direction := find_principal_direction(table, min_fraction)) is None:
            return None
        coefficients = project_rows(table, direction)
        table = table._replace(direction=direction / float(np.linalg.norm(coefficients)))
        restriction = LinearRestriction(cls, self.row_count, table)
        return PrincipalComponent(restriction, float(cls.radius) * coefficients)

    def reduce_for_gaussians(self, draw_count: float) -> Restriction | None:
        if (reduced := reduce_gaussian_problem(self.table, draw_count)) is None:
            return None
        table, bias_factor = reduced
        bias = np.asarray(self.function_class.bias * bias_factor)
        cls = eqx.tree_at(lambda cls: cls.bias, self.function_class, bias)
        return LinearRestriction(cls, table.shape[0], table)

    def split_radius(self) -> tuple[Restriction, float] | None:
        cls = self.function_class
        if cls.bias or not cls.radius:
            return None
        unit_ball = Linear(norm=cls.norm, output_count=cls.output_count)
        return LinearRestriction(unit_ball, self.row_count, self.table), float(cls.radius)
