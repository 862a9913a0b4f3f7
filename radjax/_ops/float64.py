"""Float64 computations whatever JAX's x64 mode, also on devices that have no float64."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from .._core.checks import is_tracing
from .._core.pytree import PartitionedPytree, partition_pytree
from .backend import get_backend
from .program import copy_to_host
from .row_chunks import RowChunks


def run_in_float64(
    function: Callable[..., Any], result: jax.ShapeDtypeStruct, *arguments: object
) -> Any:
    """Call `function(*arguments)` with float64 enabled, and cast to the dtype of `result`.

    `function` must accept NumPy and JAX arrays. On a TPU it runs on the host, in NumPy; under a
    trace that is a callback.
    """

    def run_on_device(partitioned: PartitionedPytree) -> Any:
        with jax.enable_x64(True):
            return copy_to_host(function(*partitioned.value)).astype(result.dtype)

    def run_on_host(partitioned: PartitionedPytree) -> Any:
        host_arguments = jax.tree.map(_move_to_host, partitioned.value, is_leaf=_is_row_chunks)
        # A user's kernel function is JAX code. On the device that awaits this callback, it would
        # deadlock.
        with jax.default_device(jax.local_devices(backend="cpu")[0]), np.errstate(all="ignore"):
            return np.asarray(function(*host_arguments), result.dtype)

    partitioned = partition_pytree(arguments)
    if not is_tracing():
        return (run_on_device if get_backend().has_float64 else run_on_host)(partitioned)
    if not get_backend().has_float64:
        return jax.pure_callback(run_on_host, result, partitioned, vmap_method="sequential")
    # JAX's own batching rules would run with x64 mode off, and round the products to float32.
    return jax.custom_batching.sequential_vmap(run_on_device)(partitioned)


def _is_row_chunks(node: object) -> bool:
    return isinstance(node, RowChunks)


def _move_to_host(node: object) -> object:
    return node.move_to_host() if isinstance(node, RowChunks) else copy_to_host(node)
