"""The union of a family's balls on one sample: the search over kernels, and the bounds."""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from ..._core import checks
from ..._core.array_api import get_namespace, pad_last_axis
from ..._core.numerics import (
    compute_norm,
    guard_divisor,
    multiply_bounds,
    multiply_matrices,
    stop_gradient,
)
from ..._core.pytree import index_leaves
from ..._core.types import AnyArray, PyTree
from ..._ops.backend import get_backend
from ..._ops.differentiable_forms import compute_draw_roots
from ..._ops.multipliers import BatchShape, MultiplierBatch, load_dense_draws
from ..._ops.program import copy_to_host, jit
from ..._ops.tiling import floor_power_of_two
from ..._solvers.ascent import Ascent, run_ascent
from ..._solvers.parameterizations.model import count_weights
from ..._solvers.starts import Starts
from ..profile import BoundQuery, BoundRule, Profile
from ..restriction import ClassInfo, Dependency, Restriction
from ..suprema import Suprema, SupremumOptions
from .family import BoundFamily, create_candidates
from .family_parameterization import FamilyParameterization, FormObjective

MIN_GROUP_WIDTH = 4
MIN_START_DISTANCE = 0.8  # relative to the root mean square distance of candidates from their mean


class FamilyRestriction(Restriction):
    """It has no trace bound and no known mean square, since those hold only for one kernel."""

    family: BoundFamily  # on the padded rows
    radius: AnyArray
    dominating_ball: tuple[Restriction, float] | None  # with the factor on its suprema

    info: ClassVar[ClassInfo] = ClassInfo(
        "lower_bound",
        "ascent over the kernel's parameters",
        non_finite_cause=(
            "the kernel overflowed or returned NaN. Check that it is finite at every point of the "
            "constraint, and narrow the constraint if it is not"
        ),
        no_bound_cause=(
            "no bound on k(x, x) over all parameters is known; declare one with "
            "KernelFamily(..., max_diagonal=...)"
        ),
    )

    def choose_batch_shape(self, solver: Ascent) -> BatchShape:
        """All groups of a batch share one screening. Each draw of a group holds one tile."""
        family, backend = self.family, get_backend()
        max_draw_count = 16 * backend.search_step_cost / (family.row_count * family.cost_per_row)
        width = floor_power_of_two(max_draw_count, MIN_GROUP_WIDTH, backend.search_group_width)
        restart_count = solver.restarts or family.choose_budget().restart_count
        restart_bytes = 32 * restart_count * count_weights(family.initial_params)
        shape = BatchShape(1, width).fit_to_memory(4 * family.tile_entries + restart_bytes)
        if checks.is_tracing():
            return shape
        shape = shape._replace(group_count=backend.search_group_width // shape.group_width)
        return shape.fit_to_memory(16 * family.row_count)

    def compute_suprema(self, batch: MultiplierBatch, options: SupremumOptions) -> Suprema:
        family = self.family
        frozen = stop_gradient(family)
        dtype = family.rows.dtype
        budget = family.choose_budget()
        restart_count = options.solver.restarts or budget.restart_count
        draws = [load_dense_draws(group, family.row_count, dtype) for group in batch.groups]
        draws, scales = zip(*map(_normalize_draws, copy_to_host(draws)), strict=True)
        columns = get_namespace(draws).concatenate(draws).T
        if not checks.is_tracing():  # one shape for every number of groups
            columns = pad_last_axis(columns, max(get_backend().search_group_width, len(columns.T)))
        candidate_count = max(budget.candidate_count, restart_count)
        candidates, indices = _screen_candidates(
            frozen, stop_gradient(columns), options.key, candidate_count, restart_count
        )
        indices = copy_to_host(indices)

        def search_group(index: int) -> Suprema:
            group, multipliers = batch.groups[index], draws[index]
            group_indices = indices[index * group.width : (index + 1) * group.width]
            result = run_ascent(
                FamilyParameterization(frozen, np.ones((), dtype)),
                stop_gradient(multipliers),
                _gather_starts(candidates, group_indices),
                options.solver,
                draw_count=group.draw_count,
                row_count=batch.row_count,
                config=budget.config,
                objective_type=FormObjective,
            )
            if not (checks.is_tracing() or result.diverged.any()):
                family.check_points(result.params)
            kernels = family.select_kernels(result.params, multipliers)
            roots = compute_draw_roots(kernels, family.sample, multipliers, dtype)
            xp = get_namespace(roots)
            value = self.radius.astype(dtype) * scales[index] * roots
            value = xp.where(xp.isnan(result.value), np.nan, value)
            return Suprema(value, result.converged, result.agreed, result.diverged)

        return batch.concatenate(list(map(search_group, range(len(batch.groups)))))

    def list_dependencies(self, query: BoundQuery) -> tuple[Dependency, ...]:
        return (Dependency(self.dominating_ball[0], query),) if self.dominating_ball else ()

    def compute_profile(self, query: BoundQuery, children: tuple[Profile, ...]) -> Profile:
        unit = self.family.compute_unit_profile(self.row_count)
        radius = self.radius
        profile = Profile(
            bounds={name: multiply_bounds(radius, bound) for name, bound in unit.bounds.items()},
            envelope=multiply_bounds(radius, unit.envelope),
            width=multiply_bounds(radius, unit.width),
            floor=radius * unit.floor,
            seen=unit.seen and (radius * unit.seen[0], radius * unit.seen[1]),
        )
        if self.dominating_ball is None:
            return profile
        rule = BoundRule(self.dominating_ball[1])
        return profile.add_rules({"domination by the kernel at the largest gammas": rule}, children)


def _normalize_draws(multipliers: AnyArray) -> tuple[AnyArray, AnyArray]:
    """Divide each draw by its largest magnitude, so that s'Ks stays in range; return both."""
    scales = guard_divisor(stop_gradient(abs(multipliers).max(1)))
    return multipliers / scales[:, None], scales


@jit
def _screen_candidates(
    family: BoundFamily, multipliers: Array, key: AnyArray, candidate_count: int, count: int
) -> tuple[PyTree, Array]:
    """Return the candidates, and the indices of the `count` best for each column of `multipliers`.

    One pass over a candidate's Gram matrix scores it for all draws.
    """
    candidates = create_candidates(family, key, candidate_count)
    scores = lax.map(lambda params: family.compute_forms(params, multipliers), candidates)
    # In a bounded set a failure must be reported. In any other, a candidate may be extreme.
    failure_score = jnp.inf if family.constraint.is_bounded else -jnp.inf
    scores = jnp.where(jnp.isfinite(scores), scores, failure_score).T
    return candidates, _select_distinct(candidates, scores, count)


def _select_distinct(candidates: PyTree, scores: Array, count: int) -> Array:
    """Select by descending score, but postpone the neighbors of each selected candidate."""
    points = jax.vmap(lambda point: ravel_pytree(point)[0])(candidates)
    points = points - points.mean(0)
    points = points / guard_divisor(compute_norm(points) / len(points) ** 0.5)
    squares = jnp.square(points).sum(1)
    distances = squares[:, None] + squares - 2 * multiply_matrices(points, points.T)
    is_neighbor = distances < MIN_START_DISTANCE**2

    def select_for_draw(draw_scores: Array) -> Array:
        def select_next(ranks: Array, _: None) -> tuple[Array, Array]:
            index = ranks.argmin()
            postponed = ranks + len(ranks) * is_neighbor[index]
            return postponed.at[index].set(jnp.iinfo(ranks.dtype).max // 2), index

        return lax.scan(select_next, (-draw_scores).argsort().argsort(), length=count)[1]

    return jax.vmap(select_for_draw)(scores)


@jit
def _gather_starts(candidates: PyTree, indices: Array) -> Starts:
    dtype = jnp.result_type(*jax.tree.leaves(candidates))
    return Starts(index_leaves(candidates, indices), jnp.ones(indices.shape, dtype))
