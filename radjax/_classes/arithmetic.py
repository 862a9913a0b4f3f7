"""Composites on a sample: what they share, and multiples, sums and stacks."""

import dataclasses
import typing
from collections.abc import Callable, Sequence
from typing import ClassVar

import equinox as eqx
import numpy as np

from .._core.array_api import get_namespace
from .._core.numerics import multiply_bounds
from .._core.types import AnyArray
from .._ops.multipliers import BatchShape, MultiplierBatch
from .._solvers.ascent import Ascent
from .capabilities import OffsetSplit, split_offset
from .profile import BoundQuery, BoundRule, Profile, add_profiles, merge_ranges
from .restriction import (
    Accuracy,
    ClassInfo,
    Dependency,
    Restriction,
    evaluate_batch,
    evaluate_each_sign,
)
from .suprema import Suprema, SupremumOptions, add_suprema, maximize_suprema, scale_suprema

ACCURACIES: tuple[Accuracy, ...] = typing.get_args(Accuracy)
NON_FINITE_CAUSE = (
    "its values overflow, or an operand or a function in it gives NaN. Check that each function is "
    "defined on all of its inputs, and that each Parametric is bounded"
)


def map_distinct[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item]
) -> tuple[Result, ...]:
    """`map` with one call per object, so that a repeated operand is restricted and sampled once."""
    distinct = {id(item): item for item in items}
    results = {identity: function(item) for identity, item in distinct.items()}
    return tuple(results[id(item)] for item in items)


class CompositeRestriction(Restriction):
    """Its suprema follow from those of `operands`, so its accuracy is their minimum."""

    operands: tuple[Restriction, ...]

    supports_absolute: ClassVar[bool] = True

    @property
    def info(self) -> ClassInfo:
        infos = map_distinct(lambda operand: operand.info, self.operands)
        return ClassInfo(
            accuracy=ACCURACIES[min(ACCURACIES.index(info.accuracy) for info in infos)],
            method="; ".join(dict.fromkeys(info.method for info in infos)),
            non_finite_cause=NON_FINITE_CAUSE,
            has_offset=any(info.has_offset for info in infos),
        )

    def list_dependencies(self, query: BoundQuery) -> tuple[Dependency, ...]:
        return tuple(Dependency(operand, query) for operand in self.operands)

    def choose_batch_shape(self, solver: Ascent) -> BatchShape:
        shapes = [operand.choose_batch_shape(solver) for operand in self.operands]
        return BatchShape(*map(min, zip(*shapes, strict=True)))

    def replace_operands(self, operands: Sequence[Restriction]) -> Restriction:
        """The same operation on other restrictions."""
        classes = tuple(operand.function_class for operand in operands)
        cls = eqx.tree_at(lambda cls: cls.operands, self.function_class, classes)
        return dataclasses.replace(self, function_class=cls, operands=tuple(operands))


class AdditiveRestriction(CompositeRestriction):
    """A composite whose signed supremum is the sum of its operands'."""

    def split_offset(self) -> OffsetSplit | None:
        residuals, offsets, magnitudes = zip(
            *map_distinct(split_offset, self.operands), strict=True
        )
        if not np.any(offsets):
            return None
        return OffsetSplit(
            self.replace_operands(residuals), np.stack(offsets).sum(0), np.stack(magnitudes).sum(0)
        )


class ScaledRestriction(AdditiveRestriction):
    """The supremum of c f is |c| S(s) for c >= 0 and |c| S(-s) otherwise."""

    factor: AnyArray

    def compute_suprema(self, batch: MultiplierBatch, options: SupremumOptions) -> Suprema:
        if not (self.function_class.symmetric or options.absolute):
            batch = batch.negate(self.factor < 0)
        return scale_suprema(evaluate_batch(self.operands[0], batch, options), abs(self.factor))

    def compute_profile(self, query: BoundQuery, children: tuple[Profile, ...]) -> Profile:
        (child,) = children
        scale = abs(self.factor)
        observed_range = None
        if child.seen is not None:
            xp = get_namespace(children, self.factor)
            limits = [self.factor * limit for limit in child.seen]
            observed_range = xp.minimum(*limits), xp.maximum(*limits)
        return Profile(
            envelope=multiply_bounds(scale, child.envelope),
            width=multiply_bounds(scale, child.width),
            floor=scale * child.floor,
            seen=observed_range,
            log_count=child.log_count,
        ).add_rules({"scaling": BoundRule(scale)}, children)

    def split_offset(self) -> OffsetSplit | None:
        if (split := super().split_offset()) is None:
            return None
        factor = float(self.factor)
        magnitudes = abs(factor) * split.rounded_magnitudes
        return OffsetSplit(split.residual, factor * split.offset, magnitudes)


class SumRestriction(AdditiveRestriction):
    """Signed suprema add. Absolute ones do not: {f} + {-f} has complexity zero."""

    def compute_suprema(self, batch: MultiplierBatch, options: SupremumOptions) -> Suprema:
        results = [evaluate_each_sign(operand, batch, options) for operand in self.operands]
        return maximize_suprema([add_suprema(terms) for terms in zip(*results, strict=True)])

    def compute_profile(self, query: BoundQuery, children: tuple[Profile, ...]) -> Profile:
        """Adding a member of a symmetric class, or its negative, only widens an observed range."""
        asymmetric = [
            child
            for child, operand in zip(children, self.operands, strict=True)
            if not operand.function_class.symmetric
        ]
        if len(asymmetric) > 1:
            return add_profiles(children)
        observed_range = merge_ranges(child.seen for child in asymmetric or children)
        return add_profiles(children)._replace(seen=observed_range)


class StackRestriction(AdditiveRestriction):
    """The complexity is E sup sum_j sum_i s_ij f_j(x_i), with any absolute value per output.

    That is the sum of the operands' complexities whether or not they share their multipliers, so
    a batch may have one output, or all of them.
    """

    @property
    def info(self) -> ClassInfo:
        info = super().info
        return info._replace(method=f"the sum over the outputs ({info.method})")

    def compute_suprema(self, batch: MultiplierBatch, options: SupremumOptions) -> Suprema:
        results = []
        indices = range(0)
        for operand in self.operands:
            indices = range(indices.stop, indices.stop + operand.function_class.output_count)
            selected = batch if batch.output_count == 1 else batch.select_outputs(indices)
            results.append(evaluate_batch(operand, selected, options))
        return add_suprema(results)

    def compute_profile(self, query: BoundQuery, children: tuple[Profile, ...]) -> Profile:
        return add_profiles(children)._replace(
            floor=sum(child.floor for child in children),
            seen=merge_ranges(child.seen for child in children),
        )
