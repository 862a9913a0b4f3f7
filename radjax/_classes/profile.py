"""What is proved about a class on a sample, and the rules that carry it to other classes."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple

from .._core.array_api import get_namespace
from .._core.numerics import multiply_bounds, stop_gradient
from .._core.types import AnyArray, Numeric
from ..bounds._inequalities import bound_finite_maximum

SampledKind = Literal["rademacher", "enumerated", "gaussian"]


class BoundQuery(NamedTuple):
    """The mean supremum that a `Profile` must bound. Ignoring a field only loosens the bound.

    Attributes:
        signed: the supremum is taken without the absolute value.
        balanced: the multipliers sum to zero, so a constant may be subtracted from each member.
        sampled_kind: the multipliers with which dependencies are sampled, or None for closed forms
            only. If it is set, the bounds need to hold for those multipliers only.

    Examples:
        >>> import radjax as rj
        >>> rj.extend.BoundQuery(sampled_kind="enumerated").is_for_signs
        True
    """

    signed: bool = False
    balanced: bool = False
    sampled_kind: SampledKind | None = None

    @property
    def is_for_signs(self) -> bool:
        """Whether the bounds need to hold for random signs only."""
        return self.sampled_kind in ("rademacher", "enumerated")


class BoundRule(NamedTuple):
    """The bound `factor * (sum of some dependencies' bounds) + addend`.

    Attributes:
        factor: a non-negative number.
        dependency_indices: indices into the result of `Restriction.list_dependencies`.
        addend: a non-negative number.
        uses_maximum: take the largest of the dependencies' bounds instead of their sum.

    Examples:
        >>> import radjax as rj
        >>> dependency = rj.Profile({"closed form": 3.0})
        >>> float(rj.extend.BoundRule(2.0, addend=1.0).compute_bound((dependency,)))
        7.0
    """

    factor: Numeric
    dependency_indices: tuple[int, ...] = (0,)
    addend: Numeric = 0.0
    uses_maximum: bool = False

    def compute_bound(self, children: tuple[Profile, ...]) -> AnyArray:
        """Apply the rule.

        Args:
            children: the profile of each dependency.

        Returns:
            The bound, as a scalar array.
        """
        selected = [children[index].bound for index in self.dependency_indices]
        bounds = get_namespace(children).asarray([0.0, *selected])
        combined = bounds.max() if self.uses_maximum else bounds.sum()
        return multiply_bounds(self.factor, combined) + self.addend


class Profile(NamedTuple):
    """What is proved about a class on a sample. Sums over rows are not divided by `n`.

    Attributes:
        bounds: named upper bounds on `E sup_f |sum_i s_i f(x_i)|`. Each must hold both for random
            signs and for standard Gaussians.
        envelope: an upper bound on `sqrt(sum_i sup_f f(x_i)^2)`.
        width: an upper bound on `sup_f sqrt(sum_i f(x_i)^2)`. An exact class needs this or
            `envelope` to get an upper confidence limit from its draws.
        floor: a lower bound on `E sup_f |sum_i s_i f(x_i)|`.
        seen: the observed range: `(low, high)` values that members attain on the sample.
        log_count: an upper bound on the logarithm of the number of distinct members on the sample.
        steps: the rule behind each of `bounds` that follows from dependencies, for `explain()`.
        no_bound_cause: why `bounds` has no finite entry, if that depends on the sample.

    Examples:
        >>> import radjax as rj
        >>> float(rj.Profile({"Massart's lemma": 12.0, "Jensen's inequality": 9.0}).bound)
        9.0
    """

    bounds: Mapping[str, Any] = frozendict()
    envelope: Any = math.inf
    width: Any = math.inf
    floor: Any = 0.0
    seen: tuple[Any, Any] | None = None
    log_count: Any = math.inf
    steps: Mapping[str, BoundRule] = frozendict()
    no_bound_cause: str | None = None

    @property
    def bound(self) -> AnyArray:
        """The least of `bounds`, or infinity if there is none."""
        bounds = [*self.bounds.values(), math.inf]
        return get_namespace(bounds).asarray(bounds).min()

    def add_rules(self, rules: Mapping[str, BoundRule], children: tuple[Profile, ...]) -> Profile:
        """Add one bound for each rule.

        Args:
            rules: each rule, under the name that `explain()` shows.
            children: the profile of each dependency.

        Returns:
            A copy with the further `bounds` and `steps`.
        """
        bounds = {name: rule.compute_bound(children) for name, rule in rules.items()}
        return self._replace(bounds={**self.bounds, **bounds}, steps={**self.steps, **rules})


def convert_to_pytree(profile: Profile) -> Profile:
    """`profile` with dicts for its mappings, since JAX treats other mappings as leaves."""
    return profile._replace(bounds=dict(profile.bounds), steps=dict(profile.steps))


def add_massart_bound(profile: Profile, signed: bool) -> Profile:
    """Add the bound from `log_count`. The absolute value doubles the number of members."""
    log_count = profile.log_count + (0 if signed else math.log(2))
    bound = bound_finite_maximum(profile.width, stop_gradient(log_count))
    return profile._replace(bounds={**profile.bounds, "Massart's lemma": bound})


def add_profiles(children: tuple[Profile, ...]) -> Profile:
    """The profile of a sum of classes, by the triangle inequality."""
    return Profile(
        envelope=sum(child.envelope for child in children),
        width=sum(child.width for child in children),
        log_count=sum(child.log_count for child in children),
    ).add_rules({"the sum rule": BoundRule(1.0, tuple(range(len(children))))}, children)


def merge_ranges(ranges: Iterable[tuple[Any, Any] | None]) -> tuple[AnyArray, AnyArray] | None:
    """The smallest interval that contains the ranges that are known, or None if none is."""
    known_ranges = [interval for interval in ranges if interval is not None]
    limits = get_namespace(known_ranges).asarray(known_ranges)
    return (limits[:, 0].min(), limits[:, 1].max()) if known_ranges else None
