"""Gradients for values that come from passes that JAX cannot differentiate in reverse mode."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.typing import DTypeLike

from .._core.checks import is_traced
from .._core.numerics import stop_gradient
from .._core.types import AnyArray, PyTree
from .float64 import run_in_float64
from .program import allow_promotion, copy_to_device, jit


class Surrogate(NamedTuple):
    """A differentiable function, of which only the backward pass runs."""

    function: Callable[..., AnyArray]
    in_float64: bool  # whatever JAX's x64 mode

    def create_zeros(self, like: AnyArray, *arguments: PyTree) -> Array:
        """Return zeros of the shape and dtype of `like`, with the gradient of `function`."""
        return _create_zeros(arguments, self, like.shape, like.dtype)

    def create_scalar_zero(self, dtype: DTypeLike, *arguments: PyTree) -> Array:
        """As `create_zeros` for a scalar function, which also allows forward mode."""
        return _create_scalar_zero(arguments, surrogate=self, dtype=dtype)

    def compute_gradient(self, arguments: PyTree, is_variable: PyTree, cotangent: Array) -> PyTree:
        """Pull `cotangent` back to the selected leaves of `arguments`. The others become None."""
        variables, constants = eqx.partition(copy_to_device(arguments), is_variable)
        inputs = self, variables, constants, cotangent
        with allow_promotion():
            flat, unravel = ravel_pytree(variables)
            if not self.in_float64:
                return unravel(_compute_flat_gradient(*inputs))
            result = jax.ShapeDtypeStruct(flat.shape, flat.dtype)
            return unravel(jnp.asarray(run_in_float64(_compute_float64_gradient, result, *inputs)))


@eqx.filter_custom_jvp
def _create_scalar_zero(arguments: PyTree, *, surrogate: Surrogate, dtype: DTypeLike) -> Array:
    return jnp.zeros((), dtype)


@_create_scalar_zero.def_jvp
def _push_forward(
    primals: PyTree, tangents: PyTree, *, surrogate: Surrogate, dtype: DTypeLike
) -> tuple[Array, Array]:
    (arguments,), (directions,) = stop_gradient(primals), tangents
    is_variable = jax.tree.map(lambda _, leaf: leaf is not None, arguments, directions)
    gradient = surrogate.compute_gradient(arguments, is_variable, jnp.ones((), dtype))
    terms = jax.tree.map(
        lambda slope, leaf: (slope * leaf).sum().astype(dtype), gradient, directions
    )
    zero = jnp.zeros((), dtype)
    return zero, sum(jax.tree.leaves(terms), zero)


@eqx.filter_custom_vjp
def _create_zeros(
    arguments: PyTree, surrogate: Surrogate, shape: tuple[int, ...], dtype: DTypeLike
) -> Array:
    return jnp.zeros(shape, dtype)


@_create_zeros.def_fwd
def _run_forward(
    perturbed: PyTree,
    arguments: PyTree,
    surrogate: Surrogate,
    shape: tuple[int, ...],
    dtype: DTypeLike,
) -> tuple[Array, None]:
    return jnp.zeros(shape, dtype), None


@_create_zeros.def_bwd
def _run_backward(
    residuals: None,
    cotangent: Array | None,
    perturbed: PyTree,
    arguments: PyTree,
    surrogate: Surrogate,
    shape: tuple[int, ...],
    dtype: DTypeLike,
) -> PyTree:
    if cotangent is None:
        return jax.tree.map(lambda _: None, arguments)
    return surrogate.compute_gradient(arguments, perturbed, cotangent)


@jit
def _compute_flat_gradient(
    surrogate: Surrogate, variables: PyTree, constants: PyTree, cotangent: AnyArray
) -> Array:
    def compute_total(variables: PyTree) -> AnyArray:
        return (surrogate.function(*eqx.combine(variables, constants)) * cotangent).sum()

    return ravel_pytree(jax.grad(compute_total)(variables))[0]


def _compute_float64_gradient(*inputs: Any) -> Array:
    """On a device with no float64 this is a host callback, which must enable x64 mode itself."""
    with jax.enable_x64(True):
        return _compute_flat_gradient(*inputs)


def hoist_closure_tracers(function: Callable[..., Any], *arguments: PyTree) -> Callable[..., Any]:
    """Return `function` as a pytree whose leaves include the tracers that it closes over.

    A custom gradient reaches only leaves. With no such tracer, `function` is returned unchanged.
    """
    with jax.default_matmul_precision("highest"):
        converted = eqx.filter_closure_convert(function, *arguments)
    leaves = set(map(id, jax.tree.leaves(function)))
    hoisted = [leaf for leaf in jax.tree.leaves(converted) if id(leaf) not in leaves]
    return converted if is_traced(hoisted) else function
