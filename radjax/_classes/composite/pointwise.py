"""A nonlinear function of other classes' values on each row.

The operands' suprema do not determine its own. Those come from an equivalent class where
`PointwiseComposite` finds one, and otherwise from a search.
"""

import abc
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..._core import checks
from ..._core.arrays import Rows
from ..._core.numerics import compute_norm, compute_norm_of_bounds
from ..._core.types import AnyArray, PyTree
from ..._ops.backend import get_backend
from ..._ops.multipliers import BatchShape, MultiplierBatch, MultiplierGroup, load_dense_draws
from ..._ops.program import allow_nested_programs, copy_to_device, copy_to_host, jit
from ..._solvers.ascent import Ascent
from ..._solvers.composite_search import choose_restart_count, search_composite
from ..._solvers.coordinate_ascent import find_coordinate_leaves
from ..._solvers.halfspace_search import supports_annealing
from ..._solvers.parameterizations.base import (
    OFFSET_ROUNDING,
    Parameterization,
    RoundingErrors,
    RowIntervals,
)
from ..._solvers.parameterizations.model import count_weights
from ..._solvers.parameterizations.pointwise import PointwiseParameterization
from ...bounds._tail_means import TailMean
from ..arithmetic import NON_FINITE_CAUSE
from ..base import Composite, FunctionClass, Scaled
from ..capabilities import OffsetSplit, split_offset
from ..finite import Finite
from ..profile import BoundQuery, BoundRule, Profile, add_massart_bound, convert_to_pytree
from ..restriction import ClassInfo, Dependency, Restriction, evaluate_batch
from ..suprema import Suprema, SupremumOptions, maximize_suprema
from ..upper_tail import UpperTail
from .affine import Shifted, Weighted
from .unions import Union

ROUNDING_DEVIATIONS = 3  # of the sum of the rows' rounding errors, subtracted from a searched value


class PointwiseComposite(Composite):
    @property
    def is_odd(self) -> bool:
        return False

    @property
    def exact(self) -> bool:
        """Whether `_find_equivalent_class` gives an exact class on every sample."""
        chain, core = _split_chain(self)
        if not chain:
            return False
        if isinstance(core, Union):
            return all(_apply_chain(chain, operand).exact for operand in core.operands)
        return isinstance(core, Finite) or (core.sign_valued and core.exact)

    @property
    def no_bound_cause(self) -> str:
        return ClassInfo._field_defaults["no_bound_cause"]

    @property
    def loss_range(self) -> tuple[AnyArray, AnyArray] | None:
        """The range of a built-in loss. A theorem must allow for all of it, observed or not."""
        return None

    @abc.abstractmethod
    def build_parameterization(self, x: Rows) -> PointwiseParameterization: ...

    @abc.abstractmethod
    def apply_rules(
        self,
        parameterization: PointwiseParameterization,
        query: BoundQuery,
        children: tuple[Profile, ...],
        profile: Profile,
    ) -> Profile:
        """Add to `profile` what follows from `children`, the inputs' signed profiles."""

    def check_intervals(self, intervals: RowIntervals) -> None:
        """Raise ValueError if the values that members attain contradict a declared range."""

    def restrict_inputs(
        self, x: Rows, parameterization: PointwiseParameterization
    ) -> tuple[Restriction, ...]:
        """The classes from which the rules start."""
        return self.restrict_operands(x)

    def list_input_queries(self, query: BoundQuery) -> list[BoundQuery]:
        """Each input is a dependency once for each of these queries."""
        return [query]

    def get_tail_mean(self, query: BoundQuery) -> TailMean | None:
        """The tail mean of the only input that the rules need. It is the last of `children`."""
        return None

    def restrict_to_cover(
        self, parameterization: PointwiseParameterization, signed: bool
    ) -> Restriction | None:
        """A finite cover of this class, if its draws may give a better bound than the rules."""
        return None

    def restrict_to_sample(self, x: Rows) -> Restriction:
        parameterization = self.build_parameterization(x)
        intervals, errors = _compute_intervals(parameterization)
        if not checks.is_traced(intervals) and not jax.device_get(_is_finite(intervals)):
            raise ValueError(
                f"{self.describe()} has values that are not finite: {NON_FINITE_CAUSE}"
            )
        self.check_intervals(intervals)
        simplified = self._find_equivalent_class(parameterization)
        parameterization = copy_to_device(parameterization)
        fields = (
            self,
            len(x),
            self.restrict_inputs(x, parameterization),
            parameterization,
            intervals,
        )
        if simplified is None:
            return SearchedRestriction(*fields, errors.offset_error)
        return SimplifiedRestriction(*fields, simplified.restrict_to_sample(x))

    def _find_equivalent_class(
        self, parameterization: PointwiseParameterization
    ) -> FunctionClass | None:
        """A class with the same members on the sample, whose suprema are easier to find.

        A function of a two-valued class is a weight and an offset on each row. A class with few
        members is a table. A function of a union is the union of the functions.
        """
        chain, core = _split_chain(self)
        is_enumerable = parameterization.is_enumerable
        prefers_table = is_enumerable and (parameterization.stored_column_count or not core.exact)
        if chain and core.sign_valued and not (prefers_table or isinstance(core, Union)):
            weights, offsets = _compute_affine_form(parameterization, len(chain))
            return Shifted((Weighted.from_weights(core, weights),), offsets)
        if is_enumerable:
            return Finite(enumerate_members(parameterization))
        if chain and isinstance(core, Union):
            return Union(tuple(_apply_chain(chain, operand) for operand in core.operands))
        return None


class PointwiseRestriction(Restriction):
    function_class: PointwiseComposite
    inputs: tuple[Restriction, ...]
    parameterization: PointwiseParameterization
    intervals: RowIntervals

    supports_absolute: ClassVar[bool] = True

    def list_dependencies(self, query: BoundQuery) -> tuple[Dependency, ...]:
        """If this class's draws bound it, no rule is tighter, and no input is sampled."""
        sampled_kind = None if self.info.bounds_each_draw else query.sampled_kind
        signed_query = BoundQuery(signed=True, sampled_kind=sampled_kind)
        queries = self.function_class.list_input_queries(signed_query)
        dependencies = [Dependency(operand, query) for query in queries for operand in self.inputs]
        if tail_mean := self.function_class.get_tail_mean(query):
            tail = UpperTail.from_source(self.inputs[0], tail_mean)
            dependencies.append(Dependency(tail, signed_query))
        return tuple(dependencies)

    def _add_causes(self, info: ClassInfo) -> ClassInfo:
        no_bound_cause = self.function_class.no_bound_cause
        return info._replace(non_finite_cause=NON_FINITE_CAUSE, no_bound_cause=no_bound_cause)


class SearchedRestriction(PointwiseRestriction):
    row_errors: Array  # how far rounding can move the part of each value that all members share

    @property
    def info(self) -> ClassInfo:
        is_discrete = find_coordinate_leaves(self.parameterization)
        method = "coordinate ascent" if is_discrete else "gradient ascent"
        return self._add_causes(ClassInfo("lower_bound", f"{method} over the operands"))

    def choose_batch_shape(self, solver: Ascent) -> BatchShape:
        with allow_nested_programs():
            materialized, zero_params = eqx.filter_eval_shape(
                _materialize_parameterization, self.parameterization
            )
        activation_bytes = 8 * materialized.row_count * materialized.activation_count
        restart_bytes = 32 * count_weights(zero_params) + activation_bytes
        shape = BatchShape(1, get_backend().search_group_width)
        return shape.fit_to_memory(restart_bytes * choose_restart_count(materialized, solver))

    def compute_suprema(self, batch: MultiplierBatch, options: SupremumOptions) -> Suprema:
        materialized, zero_params = _materialize_parameterization(self.parameterization)
        dtype = jnp.result_type(*jax.tree.leaves(zero_params))

        def search_group(group: MultiplierGroup) -> Suprema:
            multipliers = load_dense_draws(group, batch.row_count, dtype)
            if batch.output_count > 1:
                multipliers = multipliers.reshape(-1, materialized.row_count)
            draw_count = batch.count_draws(group)
            result = search_composite(
                materialized, multipliers, draw_count, options.solver, options.key, options.absolute
            )
            # A search selects favorable rounding errors, which no member attains.
            value = result.value - copy_to_host(_bound_rounding_gain(multipliers, self.row_errors))
            return Suprema(value, result.converged, result.agreed, result.diverged, result.baseline)

        result = batch.map_groups(search_group)
        if not options.absolute or supports_annealing(materialized, options.solver):
            return result
        return maximize_suprema([result, batch.negate().map_groups(search_group)])

    def restrict_to_cover(self, signed: bool) -> Restriction | None:
        return self.function_class.restrict_to_cover(self.parameterization, signed)

    def compute_profile(self, query: BoundQuery, children: tuple[Profile, ...]) -> Profile:
        count = len(self.list_dependencies(query))
        profile = _compute_searched_profile(
            self.function_class, self.parameterization, self.intervals, query, children[:count]
        )
        if len(children) == count:
            return profile
        return profile.add_rules({"boxes of linear functions": BoundRule(1.0, (count,))}, children)


class SimplifiedRestriction(PointwiseRestriction):
    equivalent: Restriction

    @property
    def info(self) -> ClassInfo:
        return self._add_causes(self.equivalent.info)

    def choose_batch_shape(self, solver: Ascent) -> BatchShape:
        return self.equivalent.choose_batch_shape(solver)

    def compute_suprema(self, batch: MultiplierBatch, options: SupremumOptions) -> Suprema:
        return evaluate_batch(self.equivalent, batch, options)

    def list_dependencies(self, query: BoundQuery) -> tuple[Dependency, ...]:
        equivalent = Dependency(self.equivalent, self._get_equivalent_query(query))
        return *super().list_dependencies(query), equivalent

    def compute_profile(self, query: BoundQuery, children: tuple[Profile, ...]) -> Profile:
        is_centered = self._get_equivalent_query(query).balanced
        return _compute_simplified_profile(
            self.function_class, self.parameterization, self.intervals, query, children, is_centered
        )

    def split_offset(self) -> OffsetSplit | None:
        """Unless the draws bound this class, it needs its own rules, which the residual lacks."""
        if not self.info.bounds_each_draw:
            return None
        split = split_offset(self.equivalent)
        if not split.offset.any():
            return None
        if not self.parameterization.function.has_rounding_error:
            return split
        return split._replace(rounded_magnitudes=split.rounded_magnitudes + np.abs(split.offset))

    def _get_equivalent_query(self, query: BoundQuery) -> BoundQuery:
        return query._replace(balanced=query.balanced and self.info.bounds_each_draw)


def _apply_rules(
    cls: PointwiseComposite,
    parameterization: PointwiseParameterization,
    intervals: RowIntervals,
    query: BoundQuery,
    children: tuple[Profile, ...],
) -> Profile:
    """Each value lies in its row's interval. Without the absolute value, midpoints drop out."""
    envelope = compute_norm_of_bounds(intervals.magnitude)
    radii = (intervals.high - intervals.low) / 2 if query.signed else intervals.magnitude
    profile = Profile(
        bounds={"the range of the values": radii.sum()},
        envelope=envelope,
        width=envelope,
        seen=cls.loss_range or (intervals.attained_low.min(), intervals.attained_high.max()),
    )
    return cls.apply_rules(parameterization, query, children, profile)


@jit
def _compute_searched_profile(
    cls: PointwiseComposite,
    parameterization: PointwiseParameterization,
    intervals: RowIntervals,
    query: BoundQuery,
    children: tuple[Profile, ...],
) -> Profile:
    profile = _apply_rules(cls, parameterization, intervals, query, children)
    return convert_to_pytree(add_massart_bound(profile, query.signed))


@jit
def _compute_simplified_profile(
    cls: PointwiseComposite,
    parameterization: PointwiseParameterization,
    intervals: RowIntervals,
    query: BoundQuery,
    children: tuple[Profile, ...],
    is_centered: bool,
) -> Profile:
    """The last of `children` is the equivalent class's profile.

    If `is_centered`, that profile is of the members minus a constant each, so its norms cannot be
    combined with those from the rules.
    """
    equivalent = children[-1]
    if is_centered:
        profile = equivalent._replace(bounds={}, steps={})
    else:
        profile = _apply_rules(cls, parameterization, intervals, query, children[:-1])
        profile = profile._replace(
            envelope=jnp.minimum(profile.envelope, equivalent.envelope),
            width=jnp.minimum(profile.width, equivalent.width),
            log_count=jnp.minimum(profile.log_count, equivalent.log_count),
            floor=equivalent.floor,
            seen=cls.loss_range or equivalent.seen or profile.seen,
        )
        profile = add_massart_bound(profile, query.signed)
    # The equivalent class holds the function's values as they were rounded.
    rounding = OFFSET_ROUNDING * jnp.abs(intervals.attained_low + intervals.attained_high).sum()
    rounding *= parameterization.function.has_rounding_error
    rules = {"an equivalent class": BoundRule(1.0, (len(children) - 1,), rounding)}
    return convert_to_pytree(profile.add_rules(rules, children))


@jit
def _materialize_parameterization(
    parameterization: Parameterization,
) -> tuple[Parameterization, PyTree]:
    materialized = parameterization.materialize()
    return materialized, materialized.create_zero_params()


@jit
def _bound_rounding_gain(multipliers: Array, row_errors: Array) -> Array:
    return ROUNDING_DEVIATIONS * compute_norm(multipliers * row_errors, axis=1)


@jit
def _compute_intervals(parameterization: Parameterization) -> tuple[RowIntervals, RoundingErrors]:
    return parameterization.compute_intervals_and_errors()


@jit
def _is_finite(intervals: RowIntervals) -> Array:
    return jnp.isfinite(intervals.attained_low).all() & jnp.isfinite(intervals.attained_high).all()


def enumerate_members(parameterization: Parameterization) -> AnyArray:
    """The (n, member_count) table; in float64 on the host, unless under a trace."""
    if checks.is_tracing():
        return _enumerate_on_device(parameterization)
    return parameterization.enumerate_members(on_host=True)


@jit
def _enumerate_on_device(parameterization: Parameterization) -> Array:
    return parameterization.enumerate_members()


def _split_chain(cls: FunctionClass) -> tuple[list[Composite], FunctionClass]:
    """The outer functions of one value, outermost first, and the class that they apply to.

    The chain ends above the first class that is two-valued, or is a function of a vector.
    """
    chain: list[Composite] = []
    while isinstance(cls, PointwiseComposite | Scaled | Shifted) and len(cls.operands) == 1:
        if (chain and cls.sign_valued) or cls.operands[0].output_count > 1:
            break
        chain.append(cls)
        cls = cls.operands[0]
    return chain, cls


def _apply_chain(chain: list[Composite], cls: FunctionClass) -> FunctionClass:
    for composite in reversed(chain):
        cls = eqx.tree_at(lambda composite: composite.operands, composite, (cls,))
    return cls


def _compute_affine_form(parameterization: PyTree, depth: int) -> tuple[AnyArray, AnyArray]:
    """The weights and offsets with which the outer `depth` functions act on -1 and +1."""
    values = np.tile([-1.0, 1.0], (parameterization.row_count, 1))
    functions = []
    for _ in range(depth):
        functions.append(parameterization.function)
        parameterization = parameterization.parts[0]
    for function in reversed(functions):
        if checks.is_tracing():
            values = function.apply_to_columns(jnp.asarray(values))
        else:
            values = function.apply_on_host(values)
    return (values[:, 1] - values[:, 0]) / 2, (values[:, 1] + values[:, 0]) / 2
