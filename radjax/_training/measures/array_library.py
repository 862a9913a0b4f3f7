"""The operations whose APIs differ in JAX and PyTorch. All others are called through `xp`."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from numpy.typing import ArrayLike

from ..._frameworks.detection import is_instance
lazy from .torch_library import TorchLibrary

type DeviceArray = Any  # a JAX array or a PyTorch tensor; annotations may not import PyTorch
type Index = Any  # of a loop's step: an int in PyTorch, and a traced scalar in JAX


class JaxLibrary:
    """Creates and transforms arrays of the dtype of `like`. `TorchLibrary` has the same methods."""

    xp: Any = jnp

    def __init__(self, like: DeviceArray) -> None:
        self.dtype = like.dtype

    def convert_array(self, values: ArrayLike) -> DeviceArray:
        return jnp.asarray(values, self.dtype)

    def is_float(self, array: DeviceArray) -> bool:
        return bool(jnp.issubdtype(array.dtype, jnp.floating))

    def compute_gradient(self, function: Callable[[Any], Any], point: DeviceArray) -> DeviceArray:
        return jax.grad(function)(point)

    def scan[State](
        self, step: Callable[[State, Any], tuple[State, Any]], state: State, count: int
    ) -> tuple[State, DeviceArray]:
        """As `lax.scan` over range(count), for a `step` whose second result is one array."""
        return lax.scan(step, state, jnp.arange(count))

    def is_positive_definite(self, matrices: DeviceArray) -> DeviceArray:
        factors = jnp.linalg.cholesky(matrices, symmetrize_input=False)
        return (jnp.diagonal(factors, axis1=-2, axis2=-1) > 0).all()

    def sample_normal(self, key_words: Any, index: Any, shape: Sequence[int]) -> DeviceArray:
        key = jax.random.wrap_key_data(jnp.asarray(key_words), impl="threefry2x32")
        return jax.random.normal(jax.random.fold_in(key, index), shape, self.dtype)


def get_library(like: DeviceArray) -> JaxLibrary | TorchLibrary:
    return TorchLibrary(like) if is_instance(like, "torch", "Tensor") else JaxLibrary(like)


def compute_max_magnitude(array: DeviceArray) -> DeviceArray:
    """Return the largest absolute entry, or 1 for an array of zeros, so that it can divide."""
    magnitude = abs(array).max()
    return get_library(array).xp.where(magnitude > 0, magnitude, 1)


def compute_row_norms(array: DeviceArray) -> DeviceArray:
    """Return the Euclidean norm of each `array[i]`, scaled so that no square overflows."""
    scale = compute_max_magnitude(array)
    return scale * ((array / scale).reshape(len(array), -1) ** 2).sum(1) ** 0.5


def compute_total_norm(arrays: Sequence[DeviceArray]) -> DeviceArray:
    """Return the Euclidean norm of all entries of `arrays`."""
    norms = [compute_row_norms(array[None]) for array in arrays]
    return compute_row_norms(get_library(arrays[0]).xp.concatenate(norms)[None])[0]
