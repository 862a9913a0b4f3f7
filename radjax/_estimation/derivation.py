"""Stage 3: carry the bounds of a dependency tree's leaves up to its root."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from .._classes.dependency_tree import DependencyNode, compute_profile
from .._classes.profile import BoundRule, Profile


class Derivation(NamedTuple):
    """An upper bound on one class's mean supremum, not divided by n, with its dependencies."""

    description: str
    signed: bool
    value: float
    source: str
    rule: BoundRule | None = None
    dependencies: tuple[Derivation, ...] = ()
    slope: float = 0.0  # of a confidence limit in ln(1/delta); infinite if it is not known

    @property
    def relative_slope(self) -> float:
        """An r such that value (1 + r t) holds if each confidence limit's delta is times exp(-t).

        Each rule f increases and has f(c b) <= c f(b) for c >= 1, so it grows by at most the
        largest factor of its dependencies.
        """
        node_slope = self.slope and (self.slope / self.value if self.value > 0 else math.inf)
        return max([node_slope, *(dependency.relative_slope for dependency in self.dependencies)])

    def replace_bound(self, value: float, source: str, slope: float = 0.0) -> Derivation:
        """A bound on the same class that has no dependencies."""
        return Derivation(self.description, self.signed, value, source, slope=slope)


def derive_upper_bound(node: DependencyNode, sampled: Sequence[Derivation] = ()) -> Derivation:
    """The least bound on `node`. `sampled` has the bounds of the first sampled nodes."""
    return _derive_node_bound(node, sampled)[1]


def _derive_node_bound(
    node: DependencyNode, sampled: Sequence[Derivation]
) -> tuple[Profile, Derivation]:
    if node.sample_index is not None and node.sample_index < len(sampled):
        return node.profile, sampled[node.sample_index]
    results = [_derive_node_bound(child, sampled) for child in node.children]
    dependencies = [dependency for _, dependency in results]
    bounds = [dependency.value for dependency in dependencies]
    profile = node.profile
    if bounds != [child.profile.bound for child in node.children]:
        child_profiles = [child_profile for child_profile, _ in results]
        profile = compute_profile(node.restriction, node.query, child_profiles, bounds)
    return profile, _select_least_bound(node, profile, dependencies)


def _select_least_bound(
    node: DependencyNode, profile: Profile, children: list[Derivation]
) -> Derivation:
    restriction = node.restriction
    description = node.describe()
    bounds = {name: float(bound) for name, bound in profile.bounds.items()}
    if any(map(math.isnan, bounds.values())):
        raise ValueError(f"a bound for {description} is NaN: {restriction.info.non_finite_cause}")
    if min(bounds.values(), default=math.inf) == math.inf:
        rules = profile.steps.values()
        dependencies = [children[index] for rule in rules for index in rule.dependency_indices]
        causes = (dependency.source for dependency in dependencies if dependency.value == math.inf)
        cause = next(causes, profile.no_bound_cause or restriction.info.no_bound_cause)
        return Derivation(description, node.query.signed, math.inf, cause)
    name = min(bounds, key=bounds.__getitem__)
    rule = profile.steps.get(name)
    dependencies = tuple(children[index] for index in rule.dependency_indices) if rule else ()
    # Without a rule, only a bound that no confidence limit has changed has a known slope.
    slope = 0.0 if rule or bounds[name] == node.profile.bounds.get(name) else math.inf
    return Derivation(description, node.query.signed, bounds[name], name, rule, dependencies, slope)
