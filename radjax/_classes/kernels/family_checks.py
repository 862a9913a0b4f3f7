"""Checks of a user's family of kernels at concrete parameters."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..._core.arrays import subsample_rows
from ..._core.pytree import index_leaves
from ..._core.types import AnyArray
from ..._ops.program import copy_to_host, jit
from ..._solvers.constraints import Params
from .family import BoundFamily, create_probes
from .functions import INDEPENDENT_ENTRY_RTOL, check_positive_semidefinite

MAX_CHECKED_ROWS = 128


def check_initial_kernel(family: BoundFamily) -> None:
    """Check the kernel and its gradient at the initial point, and `max_diagonal` at random ones."""
    matrix, has_finite_gradient, max_diagonal = copy_to_host(_evaluate_initial_point(family))
    _check_matrix(matrix, "at the initial params")
    _check_diagonal(family, max_diagonal)
    if not has_finite_gradient:
        raise ValueError(
            "the gradient of function(params, a, b) in params is NaN or infinite at the initial "
            "params. A square root or a norm of a zero distance causes that where a equals b; "
            "write jnp.sqrt(squared_distance + 1e-12)"
        )


def check_kernels(family: BoundFamily, params: Params, location: str) -> None:
    """Check the kernels at the stacked `params`, which `location` describes."""
    matrices, max_diagonals = copy_to_host(_evaluate_points(family, params))
    for matrix in matrices:
        _check_matrix(matrix, location)
    _check_diagonal(family, max_diagonals.max())


def _check_matrix(matrix: AnyArray, location: str) -> None:
    try:
        check_positive_semidefinite("its Gram matrix", np.asarray(matrix, np.float64))
    except ValueError as error:
        raise ValueError(
            "function(params, a, b) must be a finite, positive semidefinite kernel at every point "
            f"of the constraint, but {location}, {error}. Correct the function, or bound params; "
            "a parameter that must be positive can enter as jnp.exp(parameter)"
        ) from None


def _check_diagonal(family: BoundFamily, attained: AnyArray) -> None:
    if family.max_feature_norm is None:
        return
    declared = float(family.max_feature_norm) ** 2
    if attained > declared * (1 + INDEPENDENT_ENTRY_RTOL):
        raise ValueError(
            f"max_diagonal is {declared:g}, but function(params, a, a) reaches {attained:g} on a "
            "row of x at feasible params; declare a limit that holds for all of them, or omit it"
        )


def _compute_matrix(family: BoundFamily, params: Params) -> Array:
    rows = subsample_rows(family.rows, min(MAX_CHECKED_ROWS, family.sample.tile_rows))
    return family.compute_tile(params, rows, rows)


def _compute_max_diagonal(family: BoundFamily, params: Params) -> Array:
    if family.max_feature_norm is None:
        return jnp.zeros(())
    return jnp.nanmax(family.compute_diagonal(params), initial=0)


@jit
def _evaluate_initial_point(family: BoundFamily) -> tuple[Array, Array, Array]:
    probes = create_probes(family)
    matrix, pull_back = jax.vjp(
        lambda params: _compute_matrix(family, params), index_leaves(probes, 0)
    )
    gradient = jax.tree.leaves(pull_back(jnp.ones_like(matrix)))
    is_finite = jnp.stack([jnp.isfinite(leaf).all() for leaf in gradient]).all()
    max_diagonals = lax.map(lambda params: _compute_max_diagonal(family, params), probes)
    return matrix, is_finite, max_diagonals.max()


@jit
def _evaluate_points(family: BoundFamily, points: Params) -> tuple[Array, Array]:
    return lax.map(
        lambda params: (_compute_matrix(family, params), _compute_max_diagonal(family, params)),
        points,
    )
