"""The graph value that each tensor holds, as views alias it and in-place operators overwrite it.

A tensor is identified by its storage and its layout in it. Each storage that depends on the weights
or the row has a log of writes, and reading a tensor applies those that it has not yet seen.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import torch
from jax import Array

from ..._core.tensors import copy_tensor_to_jax, get_dtype_name
from ..row_model import UnsupportedComputationError
from .graph import AtenCall, AtenValue


class TensorLayout(NamedTuple):
    storage: torch.UntypedStorage  # compared by identity; the reference prevents its reuse
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    is_contiguous: bool
    dtype: torch.dtype

    @classmethod
    def from_tensor(cls, tensor: torch.Tensor) -> TensorLayout:
        if tensor.layout != torch.strided or tensor.is_complex() or tensor.is_quantized:
            raise UnsupportedComputationError(
                f"model uses a tensor of dtype {tensor.dtype} and layout {tensor.layout}, but "
                "only dense, real tensors have a translation to JAX"
            )
        geometry = int(tensor.storage_offset()), tuple(tensor.shape), tensor.stride()
        return cls(tensor.untyped_storage(), *geometry, tensor.is_contiguous(), tensor.dtype)

    def has_same_entries(self, other: TensorLayout) -> bool:
        """Whether the two differ by at most a reshape."""
        is_same_range = (self.offset, math.prod(self.shape)) == (
            other.offset,
            math.prod(other.shape),
        )
        return self == other or (is_same_range and self.is_contiguous and other.is_contiguous)

    def compute_addresses(self) -> np.ndarray:
        """Return the index in the storage of each entry."""
        indices = np.indices(self.shape, sparse=True)
        steps = (index * stride for index, stride in zip(indices, self.strides, strict=True))
        return np.asarray(sum(steps, self.offset))


type Binding = tuple[AtenValue, int]  # with the number of writes that the value includes


class AtenGraphBuilder:
    def __init__(self) -> None:
        self.calls: list[AtenCall] = []
        self.constants: dict[AtenValue, Array] = {}
        self.value_count = 0
        self.writes: dict[torch.UntypedStorage, list[tuple[TensorLayout, AtenValue]]] = {}
        self.bindings: dict[TensorLayout, Binding] = {}
        # `detach` and its views share their layouts with tensors whose gradients must not stop,
        # so they are keyed by id. The reference prevents reuse of the id.
        self.detached: dict[int, torch.Tensor] = {}

    def is_variable(self, tensor: object) -> bool:
        """Whether `tensor` depends on the weights or the row."""
        if not isinstance(tensor, torch.Tensor) or tensor.layout != torch.strided:
            return False
        return tensor.untyped_storage() in self.writes

    def add_input(self, tensor: torch.Tensor) -> AtenValue:
        value = self._create_value(tensor)
        self.write_tensor(tensor, value)
        return value

    def add_call(
        self, operator: str, args: Any, keywords: dict[str, Any], results: Sequence[torch.Tensor]
    ) -> tuple[AtenValue, ...]:
        """Append a call whose outputs have the shapes and dtypes of `results`."""
        frozen_args = self._freeze_argument(args)
        frozen_keywords = self._freeze_argument(list(keywords.items()))
        outputs = tuple(map(self._create_value, results))
        self.calls.append(AtenCall(operator, frozen_args, frozen_keywords, outputs))
        return outputs

    def record_call(
        self, operator: str, args: Any, keywords: dict[str, Any], results: Sequence[torch.Tensor]
    ) -> None:
        """Append a call that modifies nothing. Its results are all views, or all new tensors."""
        if not (results and self.is_variable(results[0])):
            values = self.add_call(operator, args, keywords, results)
            for tensor, value in zip(results, values, strict=True):
                self.write_tensor(tensor, value)
            return
        if operator == "detach" or id(args[0]) in self.detached:
            self.detached.update((id(tensor), tensor) for tensor in results)
        base = self._apply_writes(args[0])  # `read_tensor` stops the gradient, if it must
        values = (
            [base]
            if operator == "detach"
            else self.add_call(operator, (base, *args[1:]), keywords, results)
        )
        for layout, value in zip(map(TensorLayout.from_tensor, results), values, strict=True):
            self.bindings[layout] = value, len(self.writes[layout.storage])

    def restore_gradient(self, tensor: object) -> None:
        """Treat a detached tensor as a plain alias."""
        self.detached.pop(id(tensor), None)

    def write_tensor(self, tensor: torch.Tensor, value: AtenValue) -> None:
        layout = TensorLayout.from_tensor(tensor)
        writes = self.writes.setdefault(layout.storage, [])
        writes.append((layout, value))
        self.bindings[layout] = value, len(writes)

    def invalidate_constants(self, tensor: torch.Tensor) -> None:
        """Discard the copies of a constant storage that is about to be modified."""
        storage = tensor.untyped_storage()
        for layout in [layout for layout in self.bindings if layout.storage is storage]:
            del self.bindings[layout]

    def read_tensor(self, tensor: torch.Tensor) -> AtenValue:
        value = self._apply_writes(tensor)
        if id(tensor) in self.detached:
            (value,) = self.add_call("detach", (value,), {}, [tensor])
        return value

    def _apply_writes(self, tensor: torch.Tensor) -> AtenValue:
        layout = TensorLayout.from_tensor(tensor)
        writes = self.writes.get(layout.storage, [])
        # Without a binding, the entries that no write covers are constant.
        value, write_count = self.bindings.get(layout) or (self._add_constant(tensor), 0)
        for written, source in writes[write_count:]:
            if written.dtype != layout.dtype:
                raise UnsupportedComputationError("model reinterprets the bits of a tensor")
            if layout.has_same_entries(written):
                (value,) = self.add_call("view", (source, layout.shape), {}, [tensor])
                continue
            source_indices = np.full(layout.storage.nbytes() // tensor.itemsize, -1)
            source_indices[written.compute_addresses().ravel()] = np.arange(math.prod(source.shape))
            indices = np.asarray(source_indices[layout.compute_addresses()])
            if (indices >= 0).any():
                args = value, source, torch.from_numpy(indices)
                (value,) = self.add_call("overwrite_entries", args, {}, [tensor])
        self.bindings[layout] = value, len(writes)
        return value

    def _create_value(self, tensor: torch.Tensor) -> AtenValue:
        self.value_count += 1
        dtype = "float" if tensor.is_floating_point() else get_dtype_name(tensor)
        return AtenValue(self.value_count, tuple(tensor.shape), dtype)

    def _add_constant(self, tensor: torch.Tensor) -> AtenValue:
        value = self._create_value(tensor)
        if not jax.config.read("jax_enable_x64"):
            if tensor.dtype == torch.float64:
                limit = torch.finfo(torch.float32).max
                tensor = torch.where(tensor.isinf(), tensor, tensor.clamp(-limit, limit))
            elif tensor.dtype == torch.int64 and not torch.equal(tensor.int().long(), tensor):
                raise UnsupportedComputationError(
                    "model has integers that need 64 bits; set JAX_ENABLE_X64=1"
                )
        self.constants[value] = copy_tensor_to_jax(tensor)
        return value

    def _freeze_argument(self, argument: object) -> Any:
        if isinstance(argument, torch.Tensor):
            return self.read_tensor(argument)
        if isinstance(argument, list | tuple):
            return tuple(map(self._freeze_argument, argument))
        return str(argument) if isinstance(argument, torch.dtype) else argument
