"""A class that is bounded by a finite cover of its members and a bound on their residuals."""

from typing import ClassVar

import numpy as np

from .._ops.multipliers import MultiplierBatch
from .profile import BoundQuery, BoundRule, Profile
from .restriction import ClassInfo, Dependency, Restriction
from .suprema import Suprema, SupremumOptions


class CoveredRestriction(Restriction):
    """A dependency whose mean supremum is at most that of `cover` plus `residual`."""

    cover: Restriction
    residual: float
    rtol_divisor: float  # for the draws of `cover`

    info: ClassVar[ClassInfo] = ClassInfo("lower_bound", "the members of a cover")

    def compute_suprema(self, batch: MultiplierBatch, options: SupremumOptions) -> Suprema:
        return self.cover.compute_suprema(batch, options)

    def list_dependencies(self, query: BoundQuery) -> tuple[Dependency, ...]:
        return (Dependency(self.cover, query, self.rtol_divisor),)

    def compute_profile(self, query: BoundQuery, children: tuple[Profile, ...]) -> Profile:
        rule = BoundRule(1.0, addend=np.asarray(self.residual))
        return Profile().add_rules({"a cover and its residuals": rule}, children)
