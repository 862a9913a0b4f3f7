"""Flax NNX modules. Unlike Equinox modules, they are mutable and can hold random state."""

from collections.abc import Callable, Iterator
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array
from jax.extend.core import Jaxpr

from ..._core.types import AnyArray, PyTree
from ..._frameworks.detection import has_random_sampling
from ..._frameworks.nnx_models import copy_for_inference
from ..output_map import FLOAT32_EPS
from ..representation import UnsupportedModelError
from .adapter import ModelSnapshot, copy_leaves
from .jax_modules import JaxModuleAdapter
from .jaxpr import get_shape


class NnxAdapter(JaxModuleAdapter):
    batch_modes = (True,)  # by convention, a module takes a batch

    def copy_for_inference(self, model: Any) -> Callable[[Array], Any]:
        return copy_for_inference(model)

    def iterate_submodules(self, model: nnx.Module) -> Iterator[object]:
        return (
            node for _, node in nnx.iter_graph(model) if isinstance(node, nnx.Module | eqx.Module)
        )

    def trace_row(self, model: nnx.Module, *args: Any, **kwargs: Any) -> Jaxpr:
        jaxpr = super().trace_row(model, *args, **kwargs)
        # Every copy would draw the same numbers, which would then be read as constants.
        if jax.tree.leaves(nnx.state(model, nnx.RngState)) and has_random_sampling(jaxpr):
            raise UnsupportedModelError(
                f"{type(model).__name__} draws random numbers in evaluation mode"
            )
        return jaxpr

    def is_repeatable(self, model: nnx.Module, row: Array) -> Array:
        """A module can update its variables: `nnx.WeightNorm` negates units of negative scale."""
        batch = row.reshape(get_shape(self.trace_row(model, row.shape, row.dtype).invars[0]))
        module = self.copy_for_inference(model)
        first, second = (jnp.asarray(module(batch)) * 1.0 for _ in range(2))
        eps = max(float(jnp.finfo(first.dtype).eps), FLOAT32_EPS)
        return ~(abs(second - first) > eps**0.5 * (1 + abs(first).max())).any()

    def take_snapshot(self, model: nnx.Module, probes: AnyArray) -> ModelSnapshot:
        graph, params, variables = nnx.split(model, nnx.Param, ...)
        return ModelSnapshot(copy_leaves(params), (graph, copy_leaves(variables)))

    def restore_model(self, params: PyTree, state: PyTree) -> nnx.Module:
        graph, variables = state
        model = nnx.merge(graph, params, variables, copy=True)
        model.eval()
        return model

    def bind_frozen_parts(self, model: nnx.Module) -> Callable[[PyTree], nnx.Module]:
        if jax.tree.leaves(nnx.state(model, nnx.Param, nnx.RngState, ...)[2]):
            raise ValueError(
                "`model` has variables that are not optimizer parameters, such as batch "
                "statistics; call monitor(model) in the training loop instead"
            )
        graph, state = copy_leaves(nnx.split(model), AnyArray)

        def build_model(params: PyTree) -> nnx.Module:
            module = nnx.merge(graph, state, copy=True)
            nnx.update(module, params)
            return module

        return build_model
