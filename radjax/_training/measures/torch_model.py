"""The parameters, the graph and the outputs of a PyTorch module, on the module's own device."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from ..._frameworks.batch_convention import call_on_batch
from ..._frameworks.pytorch.inference import BatchConverter, use_inference_mode
from ..._frameworks.pytorch.snapshot import disable_compilation
from .steps import StepGraph
from .torch_graph import GraphRecorder
from .torch_rewrites import CircularPaddingMode


class TorchMeasuredModel:
    """As `JaxMeasuredModel`. It is used inside `open_torch_model`."""

    def __init__(self, module: nn.Module, probes: Any) -> None:
        self._module, self._convert_batch = module, BatchConverter(module)
        self._originals = {
            name: parameter
            for name, parameter in module.named_parameters()
            if parameter.is_floating_point() and parameter.numel()
        }
        if not self._originals:
            raise ValueError(f"model, a {type(module).__name__}, has no floating-point parameters")
        self.dtype = torch.promote_types(self._convert_batch.dtype, torch.float32)
        self.parameters = [array.detach().to(self.dtype) for array in self._originals.values()]
        self._probe = self.convert_rows(probes[:1])

    def convert_rows(self, rows: Any) -> Tensor:
        return self._convert_batch(np.asarray(rows) if isinstance(rows, jax.Array) else rows)

    def compute_outputs(self, parameters: list[Tensor], rows: Tensor) -> Tensor:
        pairs = zip(self._originals.items(), parameters, strict=True)
        replacements = {name: array.to(original.dtype) for (name, original), array in pairs}

        def call_module(batch: Tensor) -> Any:
            return torch.func.functional_call(self._module, replacements, (batch,))

        # cuDNN has no backward pass for a recurrent layer in evaluation mode.
        has_rnn = any(isinstance(layer, nn.RNNBase) for layer in self._module.modules())
        with torch.backends.cudnn.flags(False) if has_rnn else contextlib.nullcontext():
            outputs = call_on_batch(call_module, None, rows.clone(), self._module.forward)
        return outputs.reshape(len(rows), -1).to(self.dtype)

    def read_graph(self) -> StepGraph:
        batch, attention = self._probe.clone(), torch.backends.mha
        recorder = GraphRecorder(list(self._originals.values()), batch)
        with contextlib.ExitStack() as stack:
            stack.callback(attention.set_fastpath_enabled, attention.get_fastpath_enabled())
            attention.set_fastpath_enabled(False)
            try:
                with sdpa_kernel(SDPBackend.MATH), CircularPaddingMode(), recorder:
                    output = call_on_batch(self._module, None, batch, self._module.forward)
            except RuntimeError, ValueError:  # as from batch statistics of a single row
                return StepGraph.from_unknown_function(self.parameters)
        return StepGraph(recorder.get_node(output), {}, self.parameters[0])


@contextlib.contextmanager
def open_torch_model(module: nn.Module, probes: Any) -> Iterator[TorchMeasuredModel]:
    """Run eagerly in evaluation mode; afterwards, restore the modes and the global generators."""
    device = BatchConverter(module).device
    devices = [] if device.type == "cpu" else [device]
    with (
        torch.inference_mode(False),  # the searches need gradients
        use_inference_mode(module),
        disable_compilation(),
        torch.autocast(device.type, enabled=False),
        torch.random.fork_rng(devices, device_type=device.type),
    ):
        yield TorchMeasuredModel(module, probes)


def copy_to_host(tensors: dict[str, Tensor]) -> dict[str, np.ndarray]:
    """Copy small tensors with a single transfer."""
    flat = torch.cat([tensor.reshape(-1) for tensor in tensors.values()]).cpu()
    parts = flat.split([tensor.numel() for tensor in tensors.values()])
    pairs = zip(tensors.items(), parts, strict=True)
    return {name: part.reshape(tensor.shape).numpy() for (name, tensor), part in pairs}
