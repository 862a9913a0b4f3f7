"""A class without the offset that its members share, for averages with no absolute value.

For a fixed vector h, sup_f s.(f + h) = sup_f s.f + s.h. Signs, Gaussians and random splits all
have mean zero, so h changes no mean supremum. It only adds variance and rounding error.
"""

import numpy as np

from .._core import checks
from .._ops.multipliers import BatchShape, MultiplierBatch
from .._ops.table import CenteredTable
from .._solvers.ascent import Ascent
from .._solvers.parameterizations.base import OFFSET_ROUNDING
from .capabilities import OffsetSplit, reduce_for_gaussians, split_offset
from .profile import BoundQuery, BoundRule, Profile
from .restriction import ClassInfo, Dependency, Restriction, evaluate_batch
from .suprema import Suprema, SupremumOptions

ROUNDING_DEVIATIONS = 4  # of the sum of the rows' rounding errors, added to `Suprema.magnitude`


def remove_common_offset(restriction: Restriction) -> Restriction:
    """A restriction with the same signed complexity, for the root of an estimate only."""
    cls = restriction.function_class
    if checks.is_tracing() or cls.symmetric or cls.multipliers_per_row > 1:
        return restriction
    split = split_offset(restriction)
    if not split.offset.any():
        return restriction
    offset_table = CenteredTable.from_array(split.offset[:, None])
    return CenteredRestriction(
        restriction.function_class, restriction.row_count, restriction, split, offset_table
    )


class CenteredRestriction(Restriction):
    """Its suprema and envelope are the residual's. `Suprema.offset` restores the original's."""

    original: Restriction
    split: OffsetSplit
    offset_table: CenteredTable

    @property
    def info(self) -> ClassInfo:
        residual = self.split.residual.info
        return self.original.info._replace(
            accuracy=residual.accuracy, has_offset=residual.has_offset
        )

    def choose_batch_shape(self, solver: Ascent) -> BatchShape:
        return self.split.residual.choose_batch_shape(solver)

    def compute_suprema(self, batch: MultiplierBatch, options: SupremumOptions) -> Suprema:
        result = evaluate_batch(self.split.residual, batch, options)
        rounding = ROUNDING_DEVIATIONS * np.linalg.norm(self.split.rounded_magnitudes)
        return result._replace(
            magnitude=result.rounding_scale + rounding,
            offset=self.offset_table.compute_max_sums(batch),
        )

    def list_dependencies(self, query: BoundQuery) -> tuple[Dependency, ...]:
        return (
            Dependency(self.split.residual, query),
            Dependency(self.original, query._replace(sampled_kind=None)),
        )

    def compute_profile(self, query: BoundQuery, children: tuple[Profile, ...]) -> Profile:
        residual, original = children
        rules = {}
        if query.signed:
            rounding = 2 * OFFSET_ROUNDING * self.split.rounded_magnitudes.sum()
            rules["the shift rule"] = BoundRule(1.0, addend=rounding)
        rules["the bound with the offset included"] = BoundRule(1.0, (1,))
        profile = Profile(envelope=residual.envelope, width=residual.width, seen=original.seen)
        return profile.add_rules(rules, children)

    def reduce_for_gaussians(self, draw_count: float) -> Restriction | None:
        if self.split.rounded_magnitudes.any():
            return None
        return reduce_for_gaussians(self.split.residual, draw_count)
