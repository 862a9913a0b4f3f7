"""A private copy of a PyTorch module in evaluation mode."""

import collections
import contextlib
import copy
import dataclasses
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import jax
import torch
from jax import Array
from torch import nn
from torch.nn.modules.dropout import _DropoutNd
from torch.nn.utils import parametrize
from torch.utils._pytree import tree_leaves

from ..._core.arrays import copy_arrays
from ..._core.tensors import copy_tensor_to_jax
from ..._core.types import PyTree
from ..batch_convention import call_on_batch
from ..row_model import create_dropout_error
from .digest import compute_digest


@dataclasses.dataclass(init=False, repr=False, eq=False)  # a sweep hashes the fields
class TorchSnapshot:
    """A module and its `apply`. Two are equal if they differ only in their weights' entries."""

    module: nn.Module
    apply: Callable[..., Any] | None

    def __init__(self, module: nn.Module, apply: Callable[..., Any] | None) -> None:
        weight = next(iter(select_weights(module).values()))
        for name, layer in module.named_modules():
            if layer.training and _is_random_layer(layer):
                raise create_dropout_error(name, layer)
        if isinstance(module, nn.parallel.DistributedDataParallel):
            module = module.module
        try:
            self.module = clone_module(module)
        except (TypeError, RuntimeError, copy.Error) as error:
            raise TypeError(
                f"model, of type {type(module).__name__}, must support copy.deepcopy: {error}"
            ) from error
        self.module.eval()
        for layer in self.module.modules():
            if isinstance(layer, nn.DataParallel):
                layer.device_ids = []  # it then calls its module directly
        self.apply = copy_arrays(apply)
        self.device, self.dtype = weight.device, weight.dtype
        self.traces: dict[object, Any] = {}  # for each type of row
        self.checked_batches: set[str] = set()  # hashes of rows that passed `check_rows`

    @functools.cached_property
    def digest(self) -> bytes | int:
        return compute_digest((self.module, self.apply), select_weights(self.module)) or id(self)

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, TorchSnapshot) and self.digest == other.digest)

    def __hash__(self) -> int:
        return hash(type(self.module))

    def copy_module(self) -> nn.Module:
        """Return a copy to run, since `forward` may modify its module."""
        return clone_module(self.module)

    def convert_batch(self, batch: PyTree) -> PyTree:
        """Copy NumPy arrays to tensors of the module's floating-point dtype, int64 or bool."""

        def convert_leaf(leaf: Any) -> torch.Tensor:
            if leaf.dtype.kind in "biu":
                return torch.tensor(leaf.astype(bool if leaf.dtype == bool else "int64")).to(
                    self.device
                )
            return torch.tensor(leaf.astype("float64")).to(self.dtype).to(self.device)

        return jax.tree.map(convert_leaf, batch)

    def call_module(self, module: nn.Module, batch: PyTree) -> torch.Tensor:
        inner = module
        while isinstance(inner, nn.DataParallel) or hasattr(inner, "_orig_mod"):
            (inner,) = inner.children()
        return call_on_batch(module, self.apply, batch, inner.forward)

    def __getstate__(self) -> dict[str, Any]:
        """PyTorch cannot pickle the classes that it generates for parametrized modules."""
        module = self.copy_module()
        parametrized = [layer for layer in module.modules() if parametrize.is_parametrized(layer)]
        for layer in parametrized:
            layer.__class__ = parametrize.type_before_parametrizations(layer)
            layer._load_state_dict_pre_hooks.clear()  # `weight_norm` adds a local function
        state = vars(self) | {"module": module, "parametrized": parametrized, "traces": {}}
        state.pop("digest", None)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        for layer in state.pop("parametrized"):
            parametrize._inject_new_class(layer)
            for name in layer.parametrizations:
                parametrize._inject_property(layer, name)
        vars(self).update(state)


def select_weights(module: nn.Module) -> dict[str, nn.Parameter]:
    """Return the trainable parameters by name. A tied parameter appears once."""
    parameters = dict(module.named_parameters())
    description = f"the module {type(module).__name__}"
    for name, parameter in parameters.items():
        if nn.parameter.is_lazy(parameter) or parameter.is_meta:
            raise ValueError(
                f"the parameter {name!r} of {description} is uninitialized; call a lazy module on "
                "one batch first, or load the weights of a module on the meta device"
            )
        if parameter.is_complex():
            raise TypeError(f"the parameter {name!r} of {description} is complex, not real")
    if not parameters:
        raise ValueError(f"{description} has no parameters to vary")
    weights = {name: parameter for name, parameter in parameters.items() if parameter.requires_grad}
    if not weights:
        raise ValueError(
            f"{description} has no parameters to vary: all {len(parameters)} are frozen; call "
            "requires_grad_() on those that should vary"
        )
    return weights


def copy_torch_weights(module: nn.Module) -> collections.OrderedDict[str, Array]:
    """JAX sorts the keys of a dict, but keeps the order of an OrderedDict."""
    weights = select_weights(module).items()
    return collections.OrderedDict((name, copy_tensor_to_jax(weight)) for name, weight in weights)


def disable_compilation() -> contextlib.AbstractContextManager[Any]:
    """Make compiled modules run eagerly. There are none before Dynamo's slow import has run."""
    if "torch._dynamo" in sys.modules:
        return torch.compiler.set_stance("force_eager")
    return contextlib.nullcontext()


@contextlib.contextmanager
def enter_inference_mode() -> Iterator[None]:
    """Run eagerly on one thread, without gradients or the fused kernels of transformer layers.

    Those kernels give zeros at padded positions, unlike the code that a model is trained with.
    Further threads would keep spinning afterwards, on the cores that JAX needs.
    """
    with contextlib.ExitStack() as stack, disable_compilation(), torch.inference_mode():
        attention = torch.backends.mha
        stack.callback(attention.set_fastpath_enabled, attention.get_fastpath_enabled())
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        attention.set_fastpath_enabled(False)
        torch.set_num_threads(1)
        yield


def clone_module(module: nn.Module) -> nn.Module:
    # `deepcopy` rejects a tensor with a gradient history, such as a pruned layer's weight.
    attributes = [value for layer in module.modules() for value in vars(layer).values()]
    tensors = filter(torch.is_tensor, tree_leaves(attributes))
    memo = {id(tensor): tensor.detach().clone() for tensor in tensors if not tensor.is_leaf}
    return copy.deepcopy(module, memo)


def _is_random_layer(layer: nn.Module) -> bool:
    if isinstance(layer, _DropoutNd):
        return layer.p > 0
    if isinstance(layer, nn.RNNBase):
        return layer.dropout > 0 and layer.num_layers > 1
    if isinstance(layer, nn.MultiheadAttention):
        return layer.dropout > 0
    return isinstance(layer, nn.RReLU)
