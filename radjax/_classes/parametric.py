"""Any differentiable model, with its weights ranging over a set."""

import copy
from collections.abc import Callable
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._core.array_api import get_namespace
from .._core.arrays import Rows, check_sample_fits, subsample_rows
from .._core.checks import is_tracing
from .._core.types import PyTree
from .._frameworks.dispatch import build_row_model, copy_weights, is_callable_model
from .._frameworks.row_model import RowModel
from .._graph.layouts import find_convolution_layouts
from .._graph.model_bounds import bound_model
from .._ops.backend import get_backend
from .._ops.multipliers import BatchShape, MultiplierBatch, MultiplierGroup
from .._ops.program import copy_to_device, copy_to_host, jit
from .._ops.tiling import floor_power_of_two, pad_rows, round_up_to_bucket
from .._solvers.ascent import Ascent, run_ascent
from .._solvers.constraints import Constraint, LayerBalls, Params, convert_to_constraint
from .._solvers.objective import CorrelationObjective
from .._solvers.parameterizations.base import PROBE_COUNT, Parameterization
from .._solvers.parameterizations.model import (
    ModelParameterization,
    count_costs,
    count_weights,
)
from .._solvers.starts import Starts, create_model_starts, is_model_screened
from .._solvers.stopping import LARGE_MODEL_CONFIG, MEDIUM_PROBLEM_CONFIG, SATURATING_MODEL_CONFIG
from .base import GroupAwareClass
from .profile import BoundQuery, Profile
from .restriction import ClassInfo, Restriction
from .sample_model import specialize_model, unwrap_rows
from .suprema import Suprema, SupremumOptions
lazy from .._solvers.parameterizations.outputs import FlattenedOutputs
lazy from .model_operand import ModelOperand

# Rows times weights. Above it, the search stops slightly short of a maximum.
MAX_MEDIUM_COST = 2**26
MAX_GROUP_COUNT = 16  # groups that share their starts


class Parametric(GroupAwareClass):
    """The functions that a model computes as its weights range over `constraint`.

    The suprema come from gradient ascent, so they are lower bounds. In a `Ball` or `LayerBalls`,
    the upper bound is proved from the model's operations. If one of them has no rule, the bound is
    infinite, and `explain()` names it. A row may have any shape, or be a dict of arrays, and the
    model maps it to a number or a vector. The model is copied, in inference mode.

    Args:
        model: an Equinox module, which takes one row; a PyTorch or Flax NNX module, which takes a
            batch; or any pytree of weights. The weights are the floating-point arrays, the
            parameters that require gradients, or the `nnx.Param` variables. Their current values
            are only an initial point of the search.
        constraint: `Ball`, `LayerBalls`, or a function that projects the weights onto a set, such
            as one of `optax.projections`. None leaves them free, for a model with bounded output.
        apply: `apply(model, row)`, if the model is not itself callable. For a PyTorch or Flax NNX
            module, it gets a batch.

    Examples:
        >>> import equinox as eqx
        >>> import jax
        >>> import numpy as np
        >>> import radjax as rj
        >>> model = eqx.nn.Linear(100, 4, use_bias=False, key=jax.random.key(0))
        >>> round(float(rj.upper_bound(rj.Parametric(model, rj.Ball(1.0)), np.eye(100))), 2)
        0.4
    """

    params: Params
    model: RowModel
    constraint: Constraint
    known_output_count: int | None = eqx.field(static=True)

    requires_table: ClassVar[bool] = False
    accepts_dict_rows: ClassVar[bool] = True

    def __init__(
        self,
        model: PyTree,
        constraint: Constraint | Callable[[PyTree], PyTree] | None,
        apply: Callable[[PyTree, Array], Array] | None = None,
    ) -> None:
        if not (is_callable_model(model) if apply is None else callable(apply)):
            raise TypeError(
                "model must be an Equinox, Flax NNX or PyTorch module, or come with "
                f"apply(params, row), but model is a {type(model).__name__} and apply={apply!r}"
            )
        self.constraint = convert_to_constraint(constraint)
        self.params = copy_weights(model)
        if not jax.tree.leaves(self.params):
            raise TypeError(
                f"the model, of type {type(model).__name__}, has no parameters to vary: no "
                "floating-point JAX or NumPy arrays. Pass a module with parameters, or a pytree of "
                "weights with apply(params, row)"
            )
        self.model = build_row_model(model, apply)
        self.constraint.check_params(self.params)
        self.known_output_count = None

    @property
    def output_count(self) -> int:
        """The number of outputs, which is known only on a sample."""
        if self.known_output_count is None:
            raise ValueError("the number of a model's outputs depends on the shape of its rows")
        return self.known_output_count

    @property
    def _needs_sample(self) -> bool:
        return self.known_output_count is None

    def _infer_outputs(self, x: Rows) -> Parametric:
        if not self._needs_sample:
            return self
        inferred = copy.copy(self)
        output_count = specialize_model(self.model, self.params, x).output_count
        vars(inferred)["known_output_count"] = output_count
        return inferred

    def restrict_to_sample(self, x: Rows) -> Restriction:
        padded = self._parameterize_rows(x)
        return ParametricRestriction(self._infer_outputs(x), len(x), padded)

    def build_parameterization(self, x: Rows) -> Parameterization:
        padded = self._parameterize_rows(x)
        model = ModelOperand.from_padded(padded, len(x))
        output_count = self._infer_outputs(x).output_count
        return model if output_count == 1 else FlattenedOutputs((model,), output_count)

    def describe(self) -> str:
        return f"Parametric({count_weights(self.params):,} weights, {self.constraint.describe()})"

    def _parameterize_rows(self, x: Rows) -> ModelParameterization:
        padded_row_count = round_up_to_bucket(len(x))
        check_sample_fits(x)
        model, row, _ = specialize_model(self.model, self.params, x)
        rows = jax.tree.map(
            lambda array, struct: pad_rows(array, padded_row_count, struct.dtype), x, row
        )
        if not is_tracing():
            model.model.check_rows(self.params, unwrap_rows(rows))
        constraint = self.constraint
        if isinstance(constraint, LayerBalls) and constraint.norm == "spectral":
            layouts = find_convolution_layouts(model, self.params, row)
            constraint = constraint._bind_layouts(layouts, self.params)
        costs = count_costs(model, self.params, rows)
        return ModelParameterization(copy_to_device(rows), model, self.params, constraint, costs)


class ParametricRestriction(Restriction):
    model: ModelParameterization  # on the padded rows

    supports_absolute: ClassVar[bool] = True
    info: ClassVar[ClassInfo] = ClassInfo(
        "lower_bound",
        "ascent over all the weights",
        non_finite_cause=(
            "the model is unbounded or returned NaN. Bound its weights with "
            "constraint=rj.Ball(radius) or lower that radius, and check that the model is defined "
            "at every point of the set"
        ),
        no_bound_cause="every bound for the model overflows",
    )

    def compute_profile(self, query: BoundQuery, children: tuple[Profile, ...]) -> Profile:
        model = self.model
        result = bound_model(
            model.model,
            model.initial_params,
            model.constraint,
            model.x,
            self.row_count,
            is_gaussian=query.sampled_kind == "gaussian",
        )
        bounds = result.signed if query.signed else result.absolute
        return Profile(bounds, result.envelope, result.width, no_bound_cause=result.intervals.cause)

    def choose_batch_shape(self, solver: Ascent) -> BatchShape:
        model, backend = self.model, get_backend()
        # The final evaluation covers every draw of a group, so a large model takes few at a time.
        max_draw_count = 4 * backend.search_step_cost / (model.row_count * model.cost_per_row)
        width = floor_power_of_two(max_draw_count, 1, backend.search_group_width)
        max_group_count = 1 if is_tracing() else MAX_GROUP_COUNT
        shape = BatchShape(min(backend.search_group_width // width, max_group_count), width)
        restart_bytes = (
            32 * count_weights(model.initial_params) * self._choose_restart_count(solver)
        )
        return shape.fit_to_memory(restart_bytes + 16 * self.multiplier_count)

    def compute_suprema(self, batch: MultiplierBatch, options: SupremumOptions) -> Suprema:
        model = self.model
        restart_count = self._choose_restart_count(options.solver)
        dtype = jnp.result_type(*jax.tree.leaves(model.initial_params))
        is_large = model.row_count * model.cost_per_row > MAX_MEDIUM_COST
        config = LARGE_MODEL_CONFIG if is_large else MEDIUM_PROBLEM_CONFIG
        if not is_tracing() and _has_bounded_output(model):
            config = SATURATING_MODEL_CONFIG
        starts: Starts | None = None

        def search_group(group: MultiplierGroup) -> Suprema:
            nonlocal starts
            multipliers = batch.load_draws(group, model.row_count, dtype)
            if starts is None or is_model_screened(model, restart_count):
                starts = _create_starts(
                    model, multipliers, restart_count, options.absolute, options.key
                )
            initial_values = copy_to_host(_compute_initial_values(model, multipliers))
            result = run_ascent(
                model,
                multipliers,
                starts,
                options.solver,
                draw_count=batch.count_draws(group),
                row_count=batch.row_count,
                baseline=None if options.absolute else initial_values,
                config=config,
                extrapolate=config is LARGE_MODEL_CONFIG and model.constraint.is_euclidean,
            )
            value = get_namespace(result.value).maximum(result.value, initial_values)
            return Suprema(value, result.converged, result.agreed, result.diverged, initial_values)

        return batch.map_groups(search_group)

    def _choose_restart_count(self, solver: Ascent) -> int:
        cost = self.model.row_count * (self.model.cost_per_row + self.model.activation_count)
        return solver.restarts or floor_power_of_two(2**24 / cost, 4, 16)


_create_starts = jit(create_model_starts)


@jit
def _has_bounded_output(model: ModelParameterization) -> Array:
    """Whether the output stops growing with the weights. It only selects the solver's settings."""
    rows = subsample_rows(model.x, PROBE_COUNT)

    def compute_magnitude(factor: Array) -> Array:
        params = jax.tree.map(lambda leaf: factor.astype(leaf.dtype) * leaf, model.initial_params)
        return jnp.abs(model.predict_rows(params, rows)).max()

    smaller, larger = lax.map(compute_magnitude, np.array([16, 256], np.float32))
    return larger < 4 * smaller


@jit
def _compute_initial_values(model: ModelParameterization, multipliers: Array) -> Array:
    """Each draw's correlation with the initial model."""
    tile_row_count = get_backend().search_tile_entries // model.activation_count
    objective = CorrelationObjective(model, tile_row_count)
    params = model.constraint.project(model.initial_params)
    with jax.default_matmul_precision("highest"):
        return jax.vmap(objective.compute_value, (None, 0))(params, multipliers)
