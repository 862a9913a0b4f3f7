"""Unions and convex hulls."""

import functools
import math

import numpy as np

from ..._core.array_api import get_namespace
from ..._core.arrays import Rows
from ..._core.numerics import compute_norm_of_bounds
from ..._ops.multipliers import MultiplierBatch
from ..._solvers.parameterizations.base import Parameterization
from ..._solvers.parameterizations.unions import UnionParameterization, build_convex_hull
from ...bounds._inequalities import (
    bound_finite_maximum,
    bound_standard_deviation,
    compute_sub_gaussian_scales,
)
from ..arithmetic import AdditiveRestriction, CompositeRestriction, map_distinct
from ..base import Composite
from ..capabilities import OffsetSplit, split_offset
from ..profile import BoundQuery, BoundRule, Profile, merge_ranges
from ..restriction import Restriction, ValueRange, evaluate_batch
from ..suprema import Suprema, SupremumOptions, maximize_suprema
from .affine import Shifted


class Union(Composite):
    """The members of any of the operands."""

    @property
    def sign_valued(self) -> bool:
        return all(operand.sign_valued for operand in self.operands)

    def restrict_to_sample(self, x: Rows) -> Restriction:
        return UnionRestriction(self, len(x), self.restrict_operands(x))

    def build_parameterization(self, x: Rows) -> Parameterization:
        return UnionParameterization(self.parameterize_operands(x))

    def value_range(self) -> ValueRange | None:
        limits = self.get_operand_limits()
        if limits and self.output_count > 1:  # each output may be largest in another operand
            return sum(limits[0]), sum(limits[1])
        return (min(limits[0]), max(limits[1])) if limits else None

    def describe(self) -> str:
        return f"union({self.describe_operands()})"


class UnionRestriction(CompositeRestriction):
    """Each supremum is the largest of the operands'. Its mean can exceed all of their means."""

    def compute_suprema(self, batch: MultiplierBatch, options: SupremumOptions) -> Suprema:
        results = [evaluate_batch(operand, batch, options) for operand in self.operands]
        return maximize_suprema(results)

    def compute_profile(self, query: BoundQuery, children: tuple[Profile, ...]) -> Profile:
        """The mean of the maximum is at most the largest mean plus E max_j D_j, for deviations D_j.

        Massart's lemma bounds that through the sub-Gaussian scales. By the Cauchy-Schwarz
        inequality, D_j minus the average deviation is also at most sqrt((k - 1)/k sum_j D_j^2),
        which is tighter for few classes. The maximum of non-negative suprema is at most their sum.
        """
        xp = get_namespace(children)
        count = len(children)
        is_gaussian = query.sampled_kind == "gaussian"
        envelopes = xp.asarray([child.envelope for child in children])
        widths = xp.asarray([child.width for child in children])
        scale = xp.minimum(*compute_sub_gaussian_scales(envelopes, widths, is_gaussian)).max()
        deviations = bound_standard_deviation(envelopes, widths, is_gaussian)
        excess = xp.minimum(
            bound_finite_maximum(scale, math.log(count)),
            math.sqrt((count - 1) / count) * compute_norm_of_bounds(deviations),
        )
        indices = tuple(range(count))
        rules = {"the union rule": BoundRule(1.0, indices, excess, uses_maximum=True)}
        if not query.signed:
            rules["the sum over the union"] = BoundRule(1.0, indices)
        is_sign_valued = self.function_class.sign_valued
        envelope = (
            math.sqrt(self.multiplier_count)
            if is_sign_valued
            else compute_norm_of_bounds(envelopes)
        )
        return Profile(
            envelope=envelope,
            width=xp.minimum(widths, envelopes).max(),
            floor=xp.asarray([child.floor for child in children]).max(),
            seen=merge_ranges(child.seen for child in children),
            log_count=functools.reduce(xp.logaddexp, [child.log_count for child in children]),
        ).add_rules(rules, children)

    def split_offset(self) -> OffsetSplit | None:
        """Only a vector that is subtracted from every operand preserves the mean of the maximum."""
        splits = map_distinct(split_offset, self.operands)
        if not all(split.offset.any() for split in splits):
            return None
        origin = splits[0].offset
        common = origin + np.mean([split.offset - origin for split in splits], 0)

        def shift_residual(split: OffsetSplit) -> Restriction:
            relative_offset = split.offset - common
            if not relative_offset.any():
                return split.residual
            operands: tuple = (split.residual.function_class,)
            shifted = Shifted(operands, relative_offset)
            return shifted.restrict_operand(split.residual, has_zero_mean=False)

        magnitudes = np.max([split.rounded_magnitudes for split in splits], 0)
        residual = self.replace_operands(list(map(shift_residual, splits)))
        return OffsetSplit(residual, common, magnitudes)


class Hull(Composite):
    """The convex combinations of the operand's members."""

    def restrict_to_sample(self, x: Rows) -> Restriction:
        return HullRestriction(self, len(x), self.restrict_operands(x))

    def build_parameterization(self, x: Rows) -> Parameterization:
        return build_convex_hull(*self.parameterize_operands(x))

    def value_range(self) -> ValueRange | None:
        return self.operands[0].value_range()

    def describe(self) -> str:
        return f"hull({self.describe_operands()})"


class HullRestriction(AdditiveRestriction):
    """A linear function is largest at a vertex, so the suprema are the operand's."""

    def compute_suprema(self, batch: MultiplierBatch, options: SupremumOptions) -> Suprema:
        return evaluate_batch(self.operands[0], batch, options)

    def compute_profile(self, query: BoundQuery, children: tuple[Profile, ...]) -> Profile:
        profile = children[0]._replace(bounds={}, log_count=math.inf)
        return profile.add_rules({"the hull rule": BoundRule(1.0)}, children)
