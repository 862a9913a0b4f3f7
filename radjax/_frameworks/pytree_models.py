"""Equinox modules, and pytrees of weights with an `apply` function."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core.arrays import copy_arrays
from .._core.pytree import PartitionedPytree, partition_pytree
from .._core.types import PyTree
from .row_model import Row, RowModel, check_deterministic


class PytreeModel(RowModel):
    fixed: PartitionedPytree  # every leaf but the weights
    apply: PartitionedPytree

    def __call__(self, params: PyTree, row: Row) -> PyTree:
        model = eqx.combine(params, self.fixed.value)
        apply = self.apply.value
        if apply is not None:
            return apply(model, row)
        if is_stateful_pair(model):
            module, state = model
            output, _ = module(row, state)
            return output
        return model(row)

    def specialize(self, params: PyTree, row: PyTree) -> RowModel:
        check_deterministic(self, params, row)
        return self


def is_stateful_pair(model: PyTree) -> bool:
    """Whether `model` is the `(module, state)` that `eqx.nn.make_with_state` returns."""
    is_pair = isinstance(model, tuple) and len(model) == 2
    return is_pair and callable(model[0]) and isinstance(model[1], eqx.nn.State)


def build_row_model(model: PyTree, apply: object) -> RowModel:
    if apply is None and isinstance(model, eqx.Module) and _has_state(model):
        raise ValueError(
            f"model, of type {type(model).__name__}, has stateful layers such as BatchNorm; pass "
            "the pair (model, state) from eqx.nn.make_with_state, or apply(model, row)"
        )
    model, apply = copy_arrays((eqx.nn.inference_mode(model), apply))
    is_weight = _replace_statistics(jax.tree.map(eqx.is_inexact_array, model), False)
    fixed = eqx.filter(model, is_weight, inverse=True)
    return PytreeModel(partition_pytree(fixed), partition_pytree(apply))


def copy_weights(model: PyTree) -> PyTree:
    """Copy the floating-point arrays of `model`, in at least float32, with None elsewhere.

    Python floats count as weights too, except inside an Equinox module, where they are
    hyperparameters. Running statistics do not.
    """

    def promote_leaf(leaf: Array) -> Array:
        # In 16 bits, a projected point can lie a percent outside its set.
        dtype = jax.dtypes.canonicalize_dtype(np.promote_types(leaf.dtype, jnp.float32))
        return jnp.asarray(leaf, dtype)

    def select_leaf(node: object) -> PyTree:
        if isinstance(node, float):
            return jnp.asarray(node, jnp.float32)
        return jax.tree.map(promote_leaf, eqx.filter(node, eqx.is_inexact_array))

    copied = copy_arrays(_replace_statistics(eqx.nn.inference_mode(model), None))
    return jax.tree.map(select_leaf, copied, is_leaf=lambda node: isinstance(node, eqx.Module))


def _is_state(node: object) -> bool:
    return isinstance(node, eqx.nn.State | eqx.nn.StateIndex)


def _has_state(model: PyTree) -> bool:
    return any(map(_is_state, jax.tree.leaves(model, is_leaf=_is_state)))


def _replace_statistics(model: PyTree, value: object) -> PyTree:
    """Put `value` for each leaf of an Equinox state, or of Flax Linen's `batch_stats`."""

    def is_statistics(path: jax.tree_util.KeyPath, node: object) -> bool:
        return _is_state(node) or path == (jax.tree_util.DictKey("batch_stats"),)

    def replace_node(path: jax.tree_util.KeyPath, node: PyTree) -> PyTree:
        return jax.tree.map(lambda _: value, node) if is_statistics(path, node) else node

    return jax.tree.map_with_path(
        replace_node, model, is_leaf=is_statistics, is_leaf_takes_path=True
    )
