"""Flax NNX modules. Their `nnx.Param` variables are the weights, and all others are fixed."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from .._core.arrays import copy_arrays
from .._core.pytree import PartitionedPytree, partition_pytree
from .._core.types import PyTree
from .._ops.program import jit
from . import batch_convention, pytree_models
from .row_model import Row, RowModel, check_deterministic, create_dropout_error


class NnxModel(RowModel):
    fixed: PartitionedPytree  # the graph, the parameters that are not floats, and other variables
    apply: PartitionedPytree

    def __call__(self, params: PyTree, row: Row) -> Array:
        output = self.call_on_batch(params, batch_convention.add_batch_axis(row))
        return batch_convention.remove_batch_axis(output)

    def call_on_batch(self, params: PyTree, batch: Row) -> Array:
        graph, fixed_params, variables = self.fixed.value
        module = nnx.merge(graph, eqx.combine(params, fixed_params), variables, copy=True)
        return batch_convention.call_on_batch(module, self.apply.value, batch, module)

    def specialize(self, params: PyTree, row: PyTree) -> RowModel:
        check_deterministic(self, params, row)
        return self

    def check_rows(self, params: PyTree, rows: PyTree) -> None:
        batch = batch_convention.select_checked_rows(rows)
        batch_output, outputs = jax.device_get(_compute_outputs(self, params, batch))
        eps = float(jnp.finfo(jnp.result_type(outputs, float)).eps)
        # The absolute term covers an output that cancels to zero.
        tolerance = batch_convention.compute_tolerance(outputs, eps) + 64 * eps
        batch_convention.check_rows_independent(np.asarray(batch_output), outputs, tolerance)


def copy_for_inference(model: nnx.Module) -> Any:
    model = nnx.clone(model)
    model.eval()
    return model


def copy_nnx_weights(model: nnx.Module) -> PyTree:
    params = eqx.filter(nnx.state(model, nnx.Param), eqx.is_inexact_array)
    if not jax.tree.leaves(params):
        raise ValueError(
            f"the module {type(model).__name__} has no parameters to vary: none of its variables "
            "is a floating-point nnx.Param"
        )
    return pytree_models.copy_weights(params)


def build_nnx_model(model: nnx.Module, apply: Callable[..., Any] | None) -> RowModel:
    for path, node in nnx.iter_graph(model):
        if _is_active_dropout(node):
            raise create_dropout_error(".".join(map(str, path)), node)
    graph, params, variables = nnx.split(copy_for_inference(model), nnx.Param, ...)
    fixed = graph, eqx.filter(params, eqx.is_inexact_array, inverse=True), variables
    return NnxModel(partition_pytree(copy_arrays(fixed)), partition_pytree(copy_arrays(apply)))


def _is_active_dropout(node: object) -> bool:
    if isinstance(node, nnx.Dropout):
        return node.rate > 0 and not node.deterministic
    if isinstance(node, nnx.MultiHeadAttention):
        return node.dropout_rate > 0 and not node.deterministic
    return False


@jit
def _compute_outputs(model: NnxModel, params: PyTree, batch: Row) -> tuple[Array, Array]:
    """Return the output for `batch`, and the outputs for each of its rows alone."""
    with jax.default_matmul_precision("highest"):
        outputs = jax.vmap(model, (None, 0))(params, batch)
        try:
            return model.call_on_batch(params, batch), outputs
        except TypeError, ValueError:  # it is written for one row, so it has none to mix
            return outputs, outputs
