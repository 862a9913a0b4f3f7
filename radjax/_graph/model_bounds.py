"""Upper bounds for a model whose weights range over norm balls.

The bounds are on E sup_w sum_ik s_ik f_k(w, x_i), with independent multipliers s_ik. They are
proved in real arithmetic, and then raised by an allowance for rounding.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core.numerics import compute_norm, compute_norm_of_bounds
from .._core.types import DynamicInt, PyTree
from .._ops.program import jit
from .._solvers.constraints import Ball, CenteredConstraint, Constraint, LayerBalls
from .enclosure import UNBOUNDED, Range, find_minimum, replace_nan_with_inf
from .inequalities import (
    OutputIntervals,
    add_absolute_value,
    bound_by_lipschitz_constants,
    bound_by_radii,
    bound_norms,
)
from .layouts import find_kernel_uses
from .linearization import count_linearization_entries, linearize_row
from .model_graph import Enclosures, ModelGraph, build_model_graph
from .nodes import UnsupportedOperationError, Values
from .peeling import bound_chain, read_chain
from .reader import trace_function
from .row_pass import map_rows
from .weight_set import WeightSet, build_weight_set, read_center

type ModelFunction = Callable[[PyTree, PyTree], Array]

RANGE_BOUND = "the range of the outputs"
LIPSCHITZ_BOUND = "the Lipschitz constants in the weights"
PEELING_BOUND = "peeling the layers"
LINEARIZATION_BOUND = "linearization at the center"
AFFINE_BOUND = "Jensen's inequality"


class ModelBounds(NamedTuple):
    """What is proved about a model on a sample. A bound that overflows is infinite.

    Attributes:
        signed: named bounds on the mean supremum. It is empty if nothing is proved.
        absolute: the same, with the absolute value inside the supremum.
        envelope: as in `Profile`, over all rows and outputs.
        width: as in `Profile`, over all rows and outputs.
        intervals: where each row's outputs lie, or why nothing is proved.
    """

    signed: dict[str, Array]
    absolute: dict[str, Array]
    envelope: Array
    width: Array
    intervals: OutputIntervals


def bound_model(
    function: ModelFunction,
    params: PyTree,
    constraint: Constraint,
    rows: PyTree,
    row_count: int | DynamicInt,
    *,
    is_gaussian: bool = False,
) -> ModelBounds:
    """Bound the class of `function(w, row)` as w ranges over `constraint`.

    `params` gives the structure of w. Only the first `row_count` of `rows` count. The bounds hold
    for random signs and for Gaussians, or with `is_gaussian`, for Gaussians only.
    """
    # Neither the row count nor the kind of multipliers causes a compilation.
    count = np.int32(row_count) if isinstance(row_count, int) else row_count
    return _bound_model(function, params, constraint, rows, count, np.bool_(is_gaussian))


class _Problem(NamedTuple):
    graph: ModelGraph
    weight_set: WeightSet

    def enclose_rows(
        self,
        rows: PyTree,
        row_count: DynamicInt,
        summarize: Callable[[Values, Enclosures], tuple[PyTree, PyTree]] = lambda *_: (None, None),
        extra_entries: int = 0,
    ) -> tuple[OutputIntervals, PyTree, PyTree]:
        """Return the intervals, and the two results of `summarize` as `map_rows` combines them."""
        graph, weight_set = self
        output = graph.traced.output
        shared = graph.evaluate_shared(weight_set.center)
        ranges: list[Range] = []

        def process_row(row: PyTree) -> tuple[PyTree, PyTree]:
            values = graph.evaluate_row(shared, row)
            enclosures = graph.propagate(weight_set, values)
            center, result = values[output].ravel(), enclosures[output]
            ranges.append(result.value_range)
            radius = result.radius
            if weight_set.joint_ball is not None and output.is_varying:
                constants = jnp.broadcast_to(result.lipschitz, len(weight_set.balls))
                radius = find_minimum(radius, weight_set.bound_weighted_distance(constants))
            radii = jnp.array([radius, find_minimum(radius, result.entry_radius)], float)
            radii = jnp.where(jnp.isfinite(center).all(), replace_nan_with_inf(radii), jnp.inf)
            stacked, reduced = summarize(values, enclosures)
            return (center, radii * (1 + graph.rounding_allowance), stacked), reduced

        entry_count = graph.entries_per_row + extra_entries
        (center, radii, stacked), reduced = map_rows(process_row, rows, row_count, entry_count)
        return OutputIntervals(center, radii[:, 0], radii[:, 1], ranges[0], None), stacked, reduced


def _read_problem(
    function: ModelFunction, params: PyTree, constraint: Constraint, rows: PyTree
) -> _Problem | str:
    """Return the graph and the set of weights, or the reason why nothing can be proved."""
    if not isinstance(constraint, Ball | LayerBalls):
        return "nothing is proved about weights that no Ball or LayerBalls constrains"
    row = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape[1:], leaf.dtype), rows)
    try:
        graph = build_model_graph(trace_function(function, params, row))
    except UnsupportedOperationError as error:
        return (
            f"the model applies the operation {error} to values that depend on its weights, and "
            "no rule bounds that operation"
        )
    ranks = [use and use.operation.bound_kernel_rank() for use in find_kernel_uses(graph.traced)]
    return _Problem(graph, build_weight_set(params, constraint, ranks))


@jit
def _bound_model(
    function: ModelFunction,
    params: PyTree,
    constraint: Constraint,
    rows: PyTree,
    row_count: DynamicInt,
    is_gaussian: Any,
) -> ModelBounds:
    problem = _read_problem(function, params, constraint, rows)
    if isinstance(problem, str):
        intervals = _evaluate_without_bound(function, params, constraint, rows, row_count, problem)
        infinity = jnp.array(jnp.inf)
        return ModelBounds({}, {}, infinity, infinity, intervals)
    graph, weight_set = problem
    output = graph.traced.output
    is_centered = isinstance(constraint, CenteredConstraint) and constraint.center is not None
    chain = None if is_centered or graph.is_affine else read_chain(graph)
    entry_count = count_linearization_entries(graph, weight_set, len(jax.tree.leaves(rows)[0]))

    def summarize_row(values: Values, enclosures: Enclosures) -> tuple[PyTree, PyTree]:
        constants = jnp.zeros(len(weight_set.balls)) + enclosures[output].lipschitz
        columns, remainder = linearize_row(graph, values, enclosures) if entry_count else ([], 0.0)
        inputs = None if chain is None else jnp.abs(values[chain.input]).astype(output.dtype)
        return remainder, (replace_nan_with_inf(constants), columns, inputs)

    intervals, remainders, (constants, columns, input_norms) = problem.enclose_rows(
        rows, row_count, summarize_row, entry_count
    )
    center_norm = compute_norm(intervals.center)
    # These bound the supremum of |sum s (f - f0)|, which adds at most |f0| to the absolute one.
    signed = {RANGE_BOUND: bound_by_radii(intervals)}
    if graph.is_affine:
        # The Jacobian of one row has rank at most K, and a spectral norm of at most its constant.
        signed[AFFINE_BOUND] = (
            weight_set.bound_mean_support(columns)
            if entry_count
            else math.sqrt(output.size) * weight_set.bound_weighted_distance(constants)
        )
    elif entry_count:
        signed[LINEARIZATION_BOUND] = weight_set.bound_mean_support(columns) + remainders.sum()
    absolute = {name: bound + center_norm for name, bound in signed.items()}
    low, high = intervals.value_range
    if math.isfinite(high - low):
        entries = jnp.asarray(row_count, float) * output.size
        range_bound = entries * (high - low) / 2
        signed[RANGE_BOUND] = jnp.minimum(signed[RANGE_BOUND], range_bound)
        range_bound += jnp.sqrt(entries) * abs(high + low) / 2
        absolute[RANGE_BOUND] = jnp.minimum(absolute[RANGE_BOUND], range_bound)
    signed[LIPSCHITZ_BOUND] = bound_by_lipschitz_constants(constants, weight_set, is_gaussian)
    absolute[LIPSCHITZ_BOUND] = center_norm + add_absolute_value(
        signed[LIPSCHITZ_BOUND], compute_norm_of_bounds(intervals.radii), is_gaussian
    )
    if chain is not None:
        bound = bound_chain(chain, weight_set, input_norms, jnp.asarray(row_count, float))
        signed[PEELING_BOUND] = absolute[PEELING_BOUND] = bound
    intervals = _cover_center_rounding(intervals, graph.rounding_allowance)
    is_defined = jnp.isfinite(intervals.center).all()
    signed, absolute, (envelope, width) = jax.tree.map(
        lambda bound: jnp.where(
            is_defined, replace_nan_with_inf(bound) * (1 + graph.rounding_allowance), jnp.inf
        ),
        (signed, absolute, bound_norms(intervals)),
    )
    return ModelBounds(signed, absolute, envelope, width, intervals)


def _cover_center_rounding(intervals: OutputIntervals, allowance: float) -> OutputIntervals:
    errors = allowance * replace_nan_with_inf(compute_norm(intervals.center, axis=1))
    return intervals._replace(
        radii=intervals.radii + errors, entry_radii=intervals.entry_radii + errors
    )


def _evaluate_without_bound(
    function: ModelFunction,
    params: PyTree,
    constraint: Constraint,
    rows: PyTree,
    row_count: DynamicInt,
    cause: str,
) -> OutputIntervals:
    if isinstance(constraint, Ball | LayerBalls):
        params = jax.tree.unflatten(jax.tree.structure(params), read_center(params, constraint))
    row = jax.tree.map(lambda leaf: leaf[0], rows)
    equations = jax.make_jaxpr(lambda row: function(params, row))(row).eqns
    entry_count = 1 + sum(getattr(v.aval, "size", 0) for e in equations for v in e.outvars)
    (center, radii), _ = map_rows(
        lambda row: ((jnp.ravel(function(params, row)), jnp.inf), None),
        rows,
        row_count,
        entry_count,
    )
    return OutputIntervals(center, radii, radii, UNBOUNDED, cause)
