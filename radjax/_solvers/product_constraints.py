"""The feasible sets from which those of composite classes are built."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from .._core.numerics import compute_norm
from .constraints import Constraint, Params
from .projections import project_onto_lp_ball


class Product(Constraint):
    """The Cartesian product: one set for each entry of a tuple or named tuple."""

    constraints: tuple[Constraint, ...]

    @property
    def is_bounded(self) -> bool:
        return all(part.is_bounded for part in self.constraints)

    def _apply_to_entries(self, method: str, params: Params) -> Params:
        entries = [
            getattr(part, method)(entry)
            for part, entry in zip(self.constraints, params, strict=True)
        ]
        return params._make(entries) if hasattr(params, "_make") else tuple(entries)

    def project(self, params: Params) -> Params:
        return self._apply_to_entries("project", params)

    def compute_block_norms(self, tree: Params) -> Params:
        return self._apply_to_entries("compute_block_norms", tree)

    def compute_step_scales(self, params: Params) -> Params:
        return self._apply_to_entries("compute_step_scales", params)


class Repeated(Constraint):
    """Several points of one set, stacked along a first axis."""

    point_constraint: Constraint

    @property
    def is_bounded(self) -> bool:
        return self.point_constraint.is_bounded

    def _broadcast_to_leaves(self, method: Callable[[Params], Params], params: Params) -> Params:
        return jax.vmap(lambda point: jax.tree.map(jnp.full_like, point, method(point)))(params)

    def project(self, params: Params) -> Params:
        return jax.vmap(self.point_constraint.project)(params)

    def compute_block_norms(self, tree: Params) -> Params:
        return self._broadcast_to_leaves(self.point_constraint.compute_block_norms, tree)

    def compute_step_scales(self, params: Params) -> Params:
        return self._broadcast_to_leaves(self.point_constraint.compute_step_scales, params)


class Simplex(Constraint):
    """Non-negative weights that sum to one."""

    def project(self, params: Array) -> Array:
        # The projection is invariant to a common shift. This one leaves the l1 ball's interior.
        weights = project_onto_lp_ball(params - params.min() + 1, jnp.ones((), params.dtype), 1)
        return weights / weights.sum()

    def compute_step_scales(self, params: Array) -> Array:
        return compute_norm(params)


class Frozen(Constraint):
    """Parameters that a start sets and no step changes."""

    def project(self, params: Array) -> Array:
        return params

    def compute_block_norms(self, tree: Array) -> Array:
        return jnp.ones((), tree.dtype)

    def compute_step_scales(self, params: Array) -> Array:
        return jnp.zeros((), params.dtype)
