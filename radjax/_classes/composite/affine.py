"""A class with an offset or a weight on each row. Its suprema follow exactly from the operand's."""

import math
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from ..._core import checks
from ..._core.array_api import convert_to_float, get_namespace
from ..._core.arrays import Rows, convert_losslessly
from ..._core.numerics import compute_norm, multiply_bounds
from ..._core.types import AnyArray
from ..._ops.multipliers import BatchShape, MultiplierBatch
from ..._ops.table import CenteredTable
from ..._ops.tiling import round_up_to_bucket
from ..._solvers.ascent import Ascent
from ..._solvers.parameterizations.arithmetic import ScalingMap, SumMap
from ..._solvers.parameterizations.base import Parameterization
from ..._solvers.parameterizations.pointwise import PointwiseParameterization
from ...bounds._inequalities import bound_mean_absolute_sum
from ..arithmetic import CompositeRestriction
from ..base import Composite, FunctionClass
from ..capabilities import OffsetSplit, split_offset
from ..profile import BoundQuery, BoundRule, Profile, add_massart_bound, merge_ranges
from ..restriction import (
    ClassInfo,
    Dependency,
    Restriction,
    ValueRange,
    evaluate_batch,
    evaluate_each_sign,
)
from ..suprema import Suprema, SupremumOptions, add_suprema, maximize_suprema, scale_suprema


def check_row_count(name: str, values: AnyArray, row_count: int) -> None:
    """`values` must be a scalar or have one entry per row."""
    if values.ndim and len(values) != row_count:
        raise ValueError(
            f"{name} has {len(values):,} entries, but x has {row_count:,} rows; "
            "it needs one entry for each row"
        )


class Shifted(Composite):
    """f + h, where h is a scalar, or has one entry per row or per row and output."""

    offset: AnyArray

    row_fields: ClassVar[tuple[str, ...]] = ("offset",)

    @property
    def is_odd(self) -> bool:
        return False

    def restrict_to_sample(self, x: Rows) -> Restriction:
        return self.restrict_operand(self.restrict_operands(x)[0], has_zero_mean=True)

    def restrict_operand(self, operand: Restriction, has_zero_mean: bool) -> Restriction:
        offsets = self._broadcast_offset(operand.row_count)
        table = CenteredTable.from_array(offsets[:, None]) if offsets.ndim == 1 else None
        return ShiftedRestriction(self, len(offsets), (operand,), offsets, table, has_zero_mean)

    def build_parameterization(self, x: Rows) -> Parameterization:
        operands = self.parameterize_operands(x)
        offsets = convert_losslessly(self._broadcast_offset(len(x)).T.ravel())
        return PointwiseParameterization(operands, SumMap(offsets))

    def value_range(self) -> ValueRange | None:
        # The offsets on the sample do not bound those on the population, unless h is a scalar.
        limits = self.operands[0].value_range()
        if limits is None or self.offset.ndim:
            return None
        if self.output_count > 1:
            max_abs_value = limits[1] + self.output_count * abs(float(self.offset))
            return -max_abs_value, max_abs_value
        return limits[0] + float(self.offset), limits[1] + float(self.offset)

    def describe(self) -> str:
        offset = "h" if self.offset.ndim else f"{self.offset:g}"
        return f"shift({self.describe_operands()}, {offset})"

    def _broadcast_offset(self, row_count: int) -> AnyArray:
        check_row_count("h", self.offset, row_count)
        shape = (row_count, self.output_count) if self.output_count > 1 else (row_count,)
        return get_namespace(self.offset).broadcast_to(self.offset, shape)


class ShiftedRestriction(CompositeRestriction):
    """The signed supremum gains s.h, which has mean zero. By Jensen's inequality E|s.h| <= |h|."""

    offsets: AnyArray
    offset_table: CenteredTable | None  # None for several outputs
    # False for one operand of a union, whose shift relative to the others changes the union's mean.
    has_zero_mean: bool

    @property
    def info(self) -> ClassInfo:
        info = super().info
        return info._replace(has_offset=info.has_offset or self.has_zero_mean)

    def compute_suprema(self, batch: MultiplierBatch, options: SupremumOptions) -> Suprema:
        if self.offset_table is None:
            sums = batch.map_draws(_correlate_outputs, self.offsets)
        else:
            sums = self.offset_table.compute_max_sums(batch)
        shifts = [Suprema(shift, baseline=shift) for shift in (sums, -sums)]
        results = evaluate_each_sign(self.operands[0], batch, options)
        return maximize_suprema(list(map(add_suprema, zip(results, shifts, strict=False))))

    def compute_profile(self, query: BoundQuery, children: tuple[Profile, ...]) -> Profile:
        (child,) = children
        offsets = convert_to_float(self.offsets)
        mean, low, high = offsets.mean(), offsets.min(), offsets.max()
        deviation = compute_norm(offsets - mean)
        norm = deviation if query.balanced else compute_norm(offsets)
        addend = 0.0
        if not query.signed:
            split_bound = abs(mean) * bound_mean_absolute_sum(self.multiplier_count) + deviation
            addend = get_namespace(offsets).minimum(norm, split_bound)
        observed_range = child.seen and (child.seen[0] + high, child.seen[1] + low)
        if self.operands[0].function_class.symmetric:
            observed_range = merge_ranges([observed_range, (low, high)])
        return Profile(
            envelope=child.envelope + norm,
            width=child.width + norm,
            seen=observed_range,
            log_count=child.log_count,
        ).add_rules({"the shift rule": BoundRule(1.0, addend=addend)}, children)

    def split_offset(self) -> OffsetSplit:
        split = split_offset(self.operands[0])
        return split._replace(offset=split.offset + np.asarray(self.offsets, np.float64))


def _correlate_outputs(multipliers: jax.Array, offsets: jax.Array) -> jax.Array:
    return (multipliers * offsets).sum((1, 2))


class Weighted(Composite):
    """b_i f(x_i), with the weight b_i = scale * pattern_i on row i."""

    pattern: AnyArray
    scale: AnyArray

    row_fields: ClassVar[tuple[str, ...]] = ("pattern",)

    @classmethod
    def from_weights(cls, operand: FunctionClass, weights: AnyArray) -> Weighted:
        """Weights of one magnitude, as in a 0-1 loss, keep signs in int8, which is fastest."""
        if checks.is_traced(weights):
            return cls((operand,), weights, jnp.ones(()))
        weights = np.asarray(weights)
        scale = np.abs(weights).max()
        if np.isin(np.abs(weights), (0, scale)).all():
            pattern = np.sign(weights).astype(np.int8)
        else:
            pattern = (weights / scale).astype(jax.dtypes.canonicalize_dtype(weights.dtype))
        return cls((operand,), pattern, np.asarray(scale))

    def restrict_to_sample(self, x: Rows) -> Restriction:
        return WeightedRestriction(self, len(x), self.restrict_operands(x))

    def build_parameterization(self, x: Rows) -> Parameterization:
        row_map = ScalingMap(self.scale * self.pattern)
        return PointwiseParameterization(self.parameterize_operands(x), row_map)

    def describe(self) -> str:
        return f"{self.describe_operands()} with a weight on each row"


class WeightedRestriction(CompositeRestriction):
    """The weights only change the multipliers."""

    function_class: Weighted

    def choose_batch_shape(self, solver: Ascent) -> BatchShape:
        item_size = self.function_class.pattern.dtype.itemsize
        bytes_per_draw = 2 * round_up_to_bucket(self.row_count) * item_size
        return super().choose_batch_shape(solver).fit_to_memory(bytes_per_draw)

    def compute_suprema(self, batch: MultiplierBatch, options: SupremumOptions) -> Suprema:
        weighted = batch.multiply_rows(self.function_class.pattern)
        result = evaluate_batch(self.operands[0], weighted, options)
        return scale_suprema(result, self.function_class.scale)

    def list_dependencies(self, query: BoundQuery) -> tuple[Dependency, ...]:
        return super().list_dependencies(query._replace(balanced=False))

    def compute_profile(self, query: BoundQuery, children: tuple[Profile, ...]) -> Profile:
        """The mean supremum is convex and even in each b_i, so max |b_i| is a factor for it."""
        (child,) = children
        cls = self.function_class
        weights = cls.scale * cls.pattern
        xp = get_namespace(children, weights)
        max_weight = abs(weights).max()
        norm = compute_norm(weights) if cls.operands[0].sign_valued else math.inf
        profile = Profile(
            envelope=xp.minimum(norm, multiply_bounds(max_weight, child.envelope)),
            width=xp.minimum(norm, multiply_bounds(max_weight, child.width)),
            log_count=child.log_count,
        ).add_rules({"the largest weight": BoundRule(max_weight)}, children)
        return add_massart_bound(profile, query.signed or cls.symmetric)
