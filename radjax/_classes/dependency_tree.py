"""The tree of classes from which an upper bound follows, with the closed-form profile of each."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from .._core.array_api import get_namespace
from .._core.types import Numeric
from .._ops.program import copy_to_host
from .._ops.random import MAX_ENUMERATED_ROWS
from .capabilities import restrict_to_cover
from .profile import BoundQuery, Profile, convert_to_pytree
from .restriction import Dependency, Restriction
from .upper_tail import UpperTail

BOUND_ROUNDING = 2.0**-21  # a bound computed in float32 is raised by this fraction
FLOAT32_EPSILON = 2.0**-23


class DependencyNode(NamedTuple):
    """A class in the tree. A class that occurs twice with one query is one object."""

    restriction: Restriction
    query: BoundQuery
    children: tuple[DependencyNode, ...]
    profile: Profile  # with no sampling
    sample_index: int | None = None  # into `DependencyTree.sampled`

    def describe(self) -> str:
        prefix = "the upper tail of " if isinstance(self.restriction, UpperTail) else ""
        return prefix + self.restriction.function_class.describe()


class SampledDependency(NamedTuple):
    node: DependencyNode
    dependency: Dependency  # as it was first requested


class DependencyTree(NamedTuple):
    root: DependencyNode
    # The topmost dependencies that are to be sampled. An `UpperTail` comes after its source.
    sampled: list[SampledDependency]


def should_sample(restriction: Restriction, signed: bool) -> bool:
    """Whether the restriction's own draws give a tighter upper bound than its dependencies'."""
    info = restriction.info
    return info.bounds_each_draw and not (signed and info.has_offset)


def build_dependency_tree(
    restriction: Restriction, query: BoundQuery, with_covers: bool = False
) -> DependencyTree:
    """Expand the dependencies of `restriction`. With no `sampled_kind`, it works under `jit`."""
    nodes: dict[tuple[int, BoundQuery], DependencyNode] = {}  # a node keeps its restriction alive
    sampled: list[SampledDependency] = []

    def build_node(restriction: Restriction, query: BoundQuery) -> DependencyNode:
        dependencies = restriction.list_dependencies(query)
        if (
            with_covers
            and query.sampled_kind
            and (cover := restrict_to_cover(restriction, query.signed))
        ):
            dependencies = *dependencies, Dependency(cover, query._replace(balanced=False))
        children = tuple(map(build_child, dependencies))
        bounds = [child.profile.bound for child in children]
        profile = compute_profile(restriction, query, [child.profile for child in children], bounds)
        return DependencyNode(restriction, query, children, profile)

    def add_sampled(node: DependencyNode, dependency: Dependency) -> DependencyNode:
        sampled.append(SampledDependency(node, dependency))
        return node._replace(sample_index=len(sampled) - 1)

    def build_child(dependency: Dependency) -> DependencyNode:
        restriction = dependency.restriction
        query = _normalize_query(restriction, dependency.query)
        if isinstance(restriction, UpperTail):
            node = build_node(restriction, query)
            return node if node.children[0].sample_index is None else add_sampled(node, dependency)
        is_sampled = query.sampled_kind and should_sample(restriction, query.signed)
        if (
            query.sampled_kind == "enumerated"
            and restriction.multiplier_count > MAX_ENUMERATED_ROWS
        ):
            is_sampled = False
        # Sampled multipliers are independent, even if the root's are balanced.
        key = id(restriction), query._replace(balanced=False) if is_sampled else query
        if key in nodes:
            return nodes[key]
        if is_sampled:
            node = build_node(restriction, BoundQuery(signed=query.signed))
            nodes[key] = add_sampled(node, dependency)
        else:
            nodes[key] = build_node(restriction, query)
        return nodes[key]

    return DependencyTree(build_node(restriction, _normalize_query(restriction, query)), sampled)


def compute_closed_form_profile(restriction: Restriction, query: BoundQuery) -> Profile:
    return build_dependency_tree(restriction, query._replace(sampled_kind=None)).root.profile


def compute_profile(
    restriction: Restriction,
    query: BoundQuery,
    child_profiles: Sequence[Profile],
    child_bounds: Sequence[Numeric],
) -> Profile:
    """The profile with bounds rounded up; in float64 on the host, unless it is traced.

    Each child keeps one bound and no rules, so its pytree structure does not depend on the source
    of that bound, and a jitted rule compiles once.
    """
    children = tuple(
        profile._replace(bounds={"minimum": _round_up(bound)}, steps={})
        for profile, bound in zip(child_profiles, child_bounds, strict=True)
    )
    profile = copy_to_host(convert_to_pytree(restriction.compute_profile(query, children)))
    profile = jax.tree.map(_widen_to_float64, profile)
    bounds = {name: bound * (1 + BOUND_ROUNDING) for name, bound in profile.bounds.items()}
    return profile._replace(bounds=bounds)


def _normalize_query(restriction: Restriction, query: BoundQuery) -> BoundQuery:
    """A symmetric class has the same supremum with and without the absolute value."""
    return query._replace(signed=query.signed and not restriction.function_class.symmetric)


def _round_up(bound: Numeric) -> Numeric:
    return get_namespace(bound).asarray(bound * (1 + FLOAT32_EPSILON))


def _widen_to_float64(leaf: object) -> object:
    return np.asarray(leaf, np.float64) if isinstance(leaf, np.ndarray | np.generic) else leaf
