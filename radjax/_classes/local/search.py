"""The search over a localized class that has no closed form."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from ..._core import checks
from ..._core.array_api import get_namespace
from ..._core.numerics import compute_norm, compute_norm_of_bounds, multiply_bounds, stop_gradient
from ..._core.types import AnyArray, Numeric
from ..._ops.multipliers import BatchShape, MultiplierBatch
from ..._ops.program import copy_to_host, jit
from ..._solvers.ascent import Ascent
from ..._solvers.constraints import Constraint, LayerBalls, Params
from ..._solvers.parameterizations.base import (
    InitConfig,
    Outputs,
    Parameterization,
    RoundingErrors,
    RowIntervals,
)
from ..._solvers.parameterizations.pointwise import CompositeParameterization
from ..._solvers.product_constraints import Product
from ..arithmetic import NON_FINITE_CAUSE
from ..composite.pointwise import SearchedRestriction
from ..profile import BoundQuery, BoundRule, Profile
from ..restriction import ClassInfo, Dependency, evaluate_batch
from ..suprema import Suprema, SupremumOptions, maximize_suprema, scale_suprema
from .star_hull import bound_star_hull, compute_scales, convert_to_absolute, include_zero


class LocalParameterization(CompositeParameterization):
    """The members of one part, each times the largest factor in [0, 1] that meets `max_norm`.

    With `has_shrinkage`, one more coordinate in [-1, 1] multiplies that factor by 0 to 1. A linear
    objective is largest at either limit, so only a function of the members needs it.
    """

    max_norm: AnyArray
    has_shrinkage: bool = eqx.field(static=True)

    @property
    def is_convex(self) -> bool:
        """The star hull of a convex set is convex, and so is its intersection with a ball."""
        return self.has_shrinkage and self.parts[0].is_convex

    def compute_intervals_and_errors(self) -> tuple[RowIntervals, RoundingErrors]:
        """The intervals bound every member's norm from both sides, and so its factor."""
        intervals, errors = self.parts[0].compute_intervals_and_errors()
        distances = jnp.maximum(intervals.low, -intervals.high).clip(0)
        max_scale = compute_scales(compute_norm(distances), self.max_norm)
        min_scale = compute_scales(compute_norm_of_bounds(intervals.magnitude), self.max_norm)

        def bound_side(limits: Array) -> Array:
            return jnp.minimum(multiply_bounds(max_scale, limits.clip(0)), self.max_norm)

        return RowIntervals(
            -bound_side(-intervals.low),
            bound_side(intervals.high),
            min_scale * jnp.minimum(intervals.attained_low, 0),
            min_scale * jnp.maximum(intervals.attained_high, 0),
        ), jax.tree.map(lambda error: max_scale * error, errors)

    def compute_dimension(self) -> Any:
        """The members lie in the linear span of the part's."""
        return self.parts[0].compute_dimension() + 1

    def materialize(self, scale_free: bool = False) -> Parameterization:
        part = self.parts[0].materialize(scale_free)
        return LocalParameterization((part,), self.max_norm, self.has_shrinkage)

    @property
    def constraint(self) -> Constraint:
        shrinkage = (LayerBalls(1.0, math.inf),) if self.has_shrinkage else ()
        return Product((self.parts[0].constraint, *shrinkage))

    def create_zero_params(self) -> Params:
        shrinkage = (jnp.zeros((), jnp.float32),) if self.has_shrinkage else ()
        return self.parts[0].create_zero_params(), *shrinkage

    def create_start(self, weights: Array, noise: Params, init_config: InitConfig) -> Params:
        shrinkage = (2 * init_config.scale - 1,) if self.has_shrinkage else ()
        return self.parts[0].create_start(weights, noise[0], init_config), *shrinkage

    def compute_outputs(self, params: Params, temperature: Numeric) -> Outputs:
        """A row whose sign is ambiguous counts with its largest magnitude in the norm."""
        values, surrogate, mask = self.parts[0].compute_outputs(params[0], temperature)
        shrinkage = (1 + params[1]) / 2 if self.has_shrinkage else 1

        def scale_values(values: Array, magnitudes: Array) -> Array:
            scale = compute_scales(compute_norm_of_bounds(magnitudes), self.max_norm)
            return (shrinkage * scale).astype(values.dtype) * values

        magnitudes = abs(values)
        if mask is not None:
            magnitudes = jnp.where(mask, self.parts[0].compute_intervals().magnitude, magnitudes)
        surrogate = None if surrogate is None else scale_values(surrogate, abs(surrogate))
        return Outputs(scale_values(values, magnitudes), surrogate, mask)


@jit
def measure_parameterization(
    parameterization: LocalParameterization,
) -> tuple[RowIntervals, RoundingErrors, Array]:
    """Its intervals, its rounding errors, and a bound on the dimension of its members' span."""
    dimension = jnp.asarray(parameterization.compute_dimension(), jnp.float32)
    return *parameterization.compute_intervals_and_errors(), dimension


class LocalSearchRestriction(SearchedRestriction):
    """`inputs` has the unlocalized class, and possibly a localized l2 ball around this class."""

    max_norm: AnyArray
    dimension: AnyArray  # at least that of the members' span
    unlocalized_width: AnyArray  # at least the norm of every member of `inputs[0]`

    @property
    def info(self) -> ClassInfo:
        method = "gradient ascent over the members, scaled into the radius"
        return ClassInfo("lower_bound", method, NON_FINITE_CAUSE)

    def choose_batch_shape(self, solver: Ascent) -> BatchShape:
        shapes = super().choose_batch_shape(solver), self.inputs[0].choose_batch_shape(solver)
        return BatchShape(*map(min, zip(*shapes, strict=True)))

    def compute_suprema(self, batch: MultiplierBatch, options: SupremumOptions) -> Suprema:
        """The unlocalized maximizer, times max_norm / unlocalized_width, is a member too.

        So at a large radius the result is at least that of the unlocalized class's method.
        """
        result = super().compute_suprema(batch, options)
        if checks.is_traced(self.unlocalized_width) or math.isfinite(self.unlocalized_width):
            scale = copy_to_host(compute_scales(self.unlocalized_width, self.max_norm))
            unlocalized = scale_suprema(evaluate_batch(self.inputs[0], batch, options), scale)
            result = maximize_suprema([result, unlocalized._replace(upper_value=None)])
        return include_zero(result)

    def list_dependencies(self, query: BoundQuery) -> tuple[Dependency, ...]:
        return tuple(Dependency(operand, convert_to_absolute(query)) for operand in self.inputs)

    def compute_profile(self, query: BoundQuery, children: tuple[Profile, ...]) -> Profile:
        """With P the projection onto the members' span, s.f <= |Ps| |f|, and E|Ps|^2 = tr P."""
        profile = bound_star_hull(self, self.max_norm, query, children)
        xp = get_namespace(profile.width, self.dimension)
        span_bound = multiply_bounds(profile.width, xp.sqrt(stop_gradient(self.dimension)))
        profile = profile._replace(bounds={**profile.bounds, "the span's dimension": span_bound})
        if len(children) == 1:
            return profile
        return profile.add_rules({"an enclosing l2 ball": BoundRule(1.0, (1,))}, children)
