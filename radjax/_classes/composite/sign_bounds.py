"""The bound on the signs of a class that follows from the dimension of its affine hull."""

import math

import jax.numpy as jnp
from jax import Array

from ..._solvers.parameterizations.affine import AffineParameterization
from ..._solvers.parameterizations.base import Parameterization
from ...bounds._halfspaces import MAX_TABULATED_DIMENSION, tabulate_sign_bounds
from ..profile import Profile


def add_dimension_bound(
    profile: Profile, operand: Parameterization, is_symmetric: bool, signed: bool
) -> Profile:
    """Add the bound of `tabulate_sign_bounds` on the signs of the members of `operand`.

    The affine hull of a symmetric class contains zero. The dimension and the bias may be traced.
    """
    n = operand.row_count
    max_dimension = min(n, MAX_TABULATED_DIMENSION)
    dimension = jnp.asarray(operand.compute_dimension(), jnp.float32)
    index = jnp.minimum(dimension, max_dimension).astype(jnp.int32)

    def get_bound(with_negatives: bool) -> Array:
        bounds = tabulate_sign_bounds(
            n, max_dimension, is_linear=is_symmetric, with_negatives=with_negatives
        )
        return jnp.asarray(bounds)[index]

    bound = get_bound(with_negatives=not signed)
    if not signed and isinstance(operand, AffineParameterization):
        bound = jnp.where(operand.bias > 0, get_bound(with_negatives=False), bound)
    bound = jnp.where(dimension <= max_dimension, bound, math.inf)
    return profile._replace(bounds={**profile.bounds, "counting on a random subset": bound})
