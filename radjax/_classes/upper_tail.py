"""A dependency on the upper tail of a symmetric class's suprema, instead of on their mean."""

import equinox as eqx

from .._core.array_api import get_namespace
from .._ops.multipliers import MultiplierBatch
from ..bounds._inequalities import bound_standard_deviation, compute_sub_gaussian_scales
from ..bounds._tail_means import TailMean
from .profile import BoundQuery, BoundRule, Profile
from .restriction import ClassInfo, Dependency, Restriction
from .suprema import Suprema, SupremumOptions


class UpperTail(Restriction):
    """The restriction `source`, with a profile whose `bounds` are on `tail_mean` of its suprema.

    If `source` is sampled, its draws also give a confidence limit for the tail mean.
    """

    source: Restriction
    tail_mean: TailMean = eqx.field(static=True)

    @classmethod
    def from_source(cls, source: Restriction, tail_mean: TailMean) -> UpperTail:
        assert source.function_class.symmetric
        return cls(source.function_class, source.row_count, source, tail_mean)

    @property
    def info(self) -> ClassInfo:
        return self.source.info

    def compute_suprema(self, batch: MultiplierBatch, options: SupremumOptions) -> Suprema:
        return self.source.compute_suprema(batch, options)

    def list_dependencies(self, query: BoundQuery) -> tuple[Dependency, ...]:
        return (Dependency(self.source, query),)

    def compute_profile(self, query: BoundQuery, children: tuple[Profile, ...]) -> Profile:
        """Apply the closed forms of `TailMean`. A symmetric class has non-negative suprema."""
        (source,) = children
        norms = source.envelope, source.width, query.sampled_kind == "gaussian"
        scale = get_namespace(source).minimum(*compute_sub_gaussian_scales(*norms))
        by_deviation, by_scale = self.tail_mean.bound_excesses(
            bound_standard_deviation(*norms), scale
        )
        rules = {
            "Markov's inequality": BoundRule(self.tail_mean.max_density),
            "the mean and the standard deviation": BoundRule(1.0, addend=by_deviation),
            "sub-Gaussian concentration": BoundRule(1.0, addend=by_scale),
        }
        return Profile(envelope=source.envelope, width=source.width).add_rules(rules, children)
