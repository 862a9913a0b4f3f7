"""A differentiable model whose structure is unknown."""

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import jaxprs_in_params
from jax.flatten_util import ravel_pytree

from ..._core.numerics import compute_norm, guard_divisor
from ..._core.types import AnyArray, PyTree
from ..._ops.backend import get_backend
from ..._ops.patch_convolution import call_with_patches
from ..._ops.random import generate_noise
from ..constraints import Constraint, Params
from .base import InitConfig, RowIntervals, RowwiseParameterization

PATCH_WEIGHT = 8  # counts a patch entry as this many activations, so that a tile stays in the cache
Model = Callable[[Params, Array], Array]


class ModelCosts(NamedTuple):
    """What each further row adds to an evaluation of a model."""

    activation_count: int  # values that the backward pass stores
    multiplication_count: int  # in the products and convolutions of the forward pass
    patch_entry_count: int  # in the patch matrices of its convolutions


class ModelParameterization(RowwiseParameterization):
    """The functions `model(params, row)`, for `params` in `weight_constraint`.

    A model returns a scalar, or a vector for several outputs. `x` may be a pytree of arrays.
    """

    model: Model
    initial_params: Params
    weight_constraint: Constraint
    costs: ModelCosts = eqx.field(static=True)

    @property
    def cost_per_row(self) -> int:
        return max(count_weights(self.initial_params), self.costs.multiplication_count)

    @property
    def activation_count(self) -> int:
        return (
            self.costs.activation_count
            + self._uses_patches * PATCH_WEIGHT * self.costs.patch_entry_count
        )

    @property
    def product_width(self) -> int:
        return max(self.cost_per_row // math.prod(self.x.shape[1:]), 1)

    @property
    def is_opaque(self) -> bool:
        return True

    @property
    def constraint(self) -> Constraint:
        return self.weight_constraint

    def predict_rows(self, params: Params, rows: Array) -> Array:
        predict = jax.vmap(self.model, (None, 0))
        return (
            call_with_patches(predict, params, rows)
            if self._uses_patches
            else predict(params, rows)
        )

    @property
    def _uses_patches(self) -> bool:
        return self.costs.patch_entry_count > 0 and not get_backend().has_fast_convolution

    def compute_intervals(self) -> RowIntervals:
        """Nothing is proved here; `ModelOperand` has the bounds from the model's graph."""
        raise NotImplementedError

    def create_zero_params(self) -> Params:
        return self.initial_params

    def create_start(self, weights: Array, noise: Params, init_config: InitConfig) -> Params:
        """Return the initial model if `noise_fraction` is 0, and otherwise a random one."""
        random = self.create_random_params(noise, on_boundary=init_config.scale == 1)

        def select_leaf(initial_leaf: Array, random_leaf: Array) -> Array:
            is_random = init_config.noise_fraction > 0
            return jnp.where(is_random, jnp.sqrt(init_config.scale) * random_leaf, initial_leaf)

        return jax.tree.map(select_leaf, self.initial_params, random)

    def create_random_params(self, noise: Params, *, on_boundary: Array) -> Params:
        return create_random_params(self.initial_params, self.constraint, noise, on_boundary)


def create_random_params(
    initial_params: Params, constraint: Constraint, noise: Params, on_boundary: Array
) -> Params:
    """Return a random point on the constraint's boundary, or at the initial model's scale."""

    def match_scale(initial_leaf: Array, noise_leaf: Array) -> Array:
        norm = guard_divisor(compute_norm(initial_leaf))
        return norm / math.sqrt(max(initial_leaf.size, 1)) * noise_leaf

    direction = jax.tree.map(match_scale, initial_params, noise)
    return constraint.scale_initial_point(direction, on_boundary=on_boundary)


def count_weights(params: Params) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(params))


def count_costs(model: Model, params: Params, x: PyTree) -> ModelCosts:
    def count_totals(row_count: int) -> ModelCosts:
        rows = jax.tree.map(
            lambda array: jax.ShapeDtypeStruct((row_count, *array.shape[1:]), array.dtype), x
        )
        return eqx.filter_eval_shape(_count_total_costs, model, params, rows)

    costs = ModelCosts(*map(operator.sub, count_totals(3), count_totals(2), strict=True))
    return costs._replace(activation_count=max(costs.activation_count, 1))


@eqx.filter_jit  # only so that the trace is cached between calls
def _count_total_costs(model: Model, params: Params, rows: PyTree) -> ModelCosts:
    def predict_rows(params: Params) -> Array:
        return jax.vmap(model, (None, 0))(params, rows)

    residual_count = count_weights(jax.vjp(predict_rows, params)[1])
    counts = _count_products(jax.make_jaxpr(predict_rows)(params))
    return ModelCosts(residual_count, *counts.tolist())


def _count_products(jaxpr: Any) -> np.ndarray:
    """Count the multiplications and the patch entries."""
    counts = np.zeros(2, np.int64)
    for equation in jaxpr.eqns:
        settings = equation.params
        if equation.primitive.name == "dot_general":
            (axes, _), _ = settings["dimension_numbers"]
            term_count = math.prod(equation.invars[0].aval.shape[axis] for axis in axes)
            counts[0] += term_count * equation.outvars[0].aval.size
        elif equation.primitive.name == "conv_general_dilated":
            kernel = equation.invars[1].aval
            channel_count = kernel.shape[settings["dimension_numbers"].rhs_spec[0]]
            product_count = kernel.size * equation.outvars[0].aval.size // channel_count
            counts += (
                product_count,
                product_count * settings["feature_group_count"] // channel_count,
            )
        else:
            for callee in jaxprs_in_params(settings):
                counts += settings.get("length", 1) * _count_products(callee)
    return counts


def generate_noise_like(key: AnyArray, params: Params, count: int) -> Params:
    """Generate `count` standard normal pytrees with the shapes of `params`, stacked."""
    flat, unravel = ravel_pytree(params)
    return jax.vmap(unravel)(jnp.asarray(generate_noise(key, (count, len(flat))), flat.dtype))
