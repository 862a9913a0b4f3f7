"""The choice of a model's framework."""

from typing import Any

from .._core.types import PyTree
from . import pytree_models
from .detection import is_nnx_module, is_torch_module
from .row_model import RowModel
lazy from .nnx_models import build_nnx_model, copy_nnx_weights
lazy from .pytorch.model import build_torch_model
lazy from .pytorch.snapshot import copy_torch_weights


def is_callable_model(model: Any) -> bool:
    """Whether `model` can be evaluated without an `apply` function."""
    return callable(model) or pytree_models.is_stateful_pair(model)


def copy_weights(model: Any) -> PyTree:
    """Copy the weights that a class varies, as JAX arrays of at least float32."""
    if is_torch_module(model):
        return copy_torch_weights(model)
    if is_nnx_module(model):
        return copy_nnx_weights(model)
    return pytree_models.copy_weights(model)


def build_row_model(model: Any, apply: Any) -> RowModel:
    """Copy all of `model` but its weights, in inference mode."""
    if is_torch_module(model):
        return build_torch_model(model, apply)
    if is_nnx_module(model):
        return build_nnx_model(model, apply)
    return pytree_models.build_row_model(model, apply)
