"""A PyTorch module as a `RowModel`, and the check of its translation."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import torch
from jax import Array, lax
from torch import nn

from ..._core.arrays import detach_tensor, hash_arrays
from ..._core.pytree import index_leaves
from ..._core.types import PyTree
from ..._ops.program import jit
from .. import batch_convention
from ..row_model import (
    Row,
    RowModel,
    UnsupportedComputationError,
    create_randomness_error,
    describe_row,
)
from .graph import AtenCall, AtenGraph, AtenValue, select_required_calls
from .graph_builder import AtenGraphBuilder
from .recorder import AtenRecorder, FunctionGuard
from .snapshot import TorchSnapshot, enter_inference_mode, select_weights

INDEX_CHECK_BATCH_SIZE = 1024
WEIGHT_PERTURBATION = 1e-5  # relative; about a hundred rounding errors of float32


class TorchModel(RowModel):
    """A module that is traced once for each type of row."""

    snapshot: TorchSnapshot = eqx.field(static=True)

    def __call__(self, params: PyTree, row: Row) -> Array:
        return self.specialize(params, describe_row(row))(params, row)

    def specialize(self, params: PyTree, row: PyTree) -> RowModel:
        leaves, structure = jax.tree.flatten(row)
        types = tuple((leaf.shape, leaf.dtype) for leaf in leaves)
        key = structure, types, jax.config.read("jax_enable_x64")
        traces = self.snapshot.traces
        if key not in traces:
            try:
                traces[key] = _trace_module(self.snapshot, row)
            except ValueError as error:  # token ids are tried as floats first, in every call
                traces[key] = type(error)(*error.args)
                raise
        if isinstance(traces[key], ValueError):
            raise type(traces[key])(*traces[key].args)
        graph, constants = traces[key]
        return TranslatedTorchModel(graph, constants, _SnapshotReference(self.snapshot))

    def check_rows(self, params: PyTree, rows: PyTree) -> None:
        self.specialize(params, describe_row(rows, is_batch=True)).check_rows(params, rows)


@dataclasses.dataclass(frozen=True)
class _SnapshotReference:
    """All references are equal, since no compiled program depends on the snapshot."""

    snapshot: TorchSnapshot = dataclasses.field(compare=False)


class TranslatedTorchModel(RowModel):
    graph: AtenGraph = eqx.field(static=True)
    constants: tuple[Array, ...]  # frozen parameters, buffers, and results of those alone
    reference: _SnapshotReference = eqx.field(static=True)

    def __call__(self, params: PyTree, row: Row) -> Array:
        (output,) = self.compute_values(params, row, [self.graph.output])
        return batch_convention.remove_batch_axis(output)

    def compute_values(self, params: PyTree, row: Row, values: list[AtenValue]) -> list[Array]:
        batch = jax.tree.leaves(batch_convention.add_batch_axis(row))
        return self.graph.evaluate(jax.tree.leaves(params), self.constants, batch, values)

    def check_rows(self, params: PyTree, rows: PyTree) -> None:
        self._check_embedding_indices(params, rows)
        batch = batch_convention.select_checked_rows(rows)
        batch_hash = hash_arrays(*jax.tree.leaves(batch))
        if batch_hash not in self.reference.snapshot.checked_batches:
            self._compare_outputs(batch_convention.fill_zero_weights(params), batch)
            self.reference.snapshot.checked_batches.add(batch_hash)

    def _compare_outputs(self, params: PyTree, batch: PyTree) -> None:
        snapshot = self.reference.snapshot
        actual = np.asarray(_compute_outputs(self, params, batch))
        weights = jax.tree.leaves(params)
        expected, batch_output = _run_module(snapshot, weights, batch)
        # cuDNN rounds the operands of a convolution to TensorFloat-32, as precise as float16.
        eps = max(torch.finfo(snapshot.dtype).eps, 2**-10 * (snapshot.device.type != "cpu"))
        tolerance = batch_convention.compute_tolerance(expected, eps)
        repeated, _ = _run_module(snapshot, weights, batch)
        if batch_convention.compute_max_difference(repeated, expected) > tolerance:
            raise create_randomness_error("two forward passes on the same rows differ")
        # Where terms cancel, the rounding error is relative to them and not to the output.
        generator, scale = np.random.default_rng(0), max(WEIGHT_PERTURBATION, eps)
        weights = [leaf * generator.normal(1, scale, leaf.shape) for leaf in weights]
        perturbed, _ = _run_module(snapshot, weights, batch)
        sensitivity = batch_convention.compute_max_difference(perturbed, expected)
        tolerance += 4 * sensitivity if np.isfinite(sensitivity) else 0
        difference = batch_convention.compute_max_difference(actual, expected)
        if difference > tolerance:
            raise UnsupportedComputationError(
                "the translation of model to JAX differs from its forward pass by "
                f"{difference:.3g} on the first rows of x; forward must be a deterministic "
                "function of tensor operators that keeps no state between calls"
            )
        batch_convention.check_rows_independent(batch_output, expected, tolerance)

    @property
    def lookups(self) -> list[AtenCall]:
        """The embedding lookups whose indices are not constant."""
        calls = [call for call in self.graph.calls if call.operator.startswith("embedding")]
        return [call for call in calls if call.args[1] not in self.graph.constants]

    def _check_embedding_indices(self, params: PyTree, rows: PyTree) -> None:
        if not self.lookups:
            return
        extrema = jax.device_get(_compute_index_extrema(self, params, rows))
        for call, row_extrema in zip(self.lookups, extrema, strict=True):
            table_size = call.args[0].shape[0]
            for row_index, side in np.argwhere((row_extrema < 0) | (row_extrema >= table_size)):
                raise ValueError(
                    f"row {row_index} of x has the index {row_extrema[row_index, side]}, outside "
                    f"the model's embedding table; indices must be from 0 to {table_size - 1}"
                )


def build_torch_model(module: nn.Module, apply: Callable[..., Any] | None) -> RowModel:
    return TorchModel(TorchSnapshot(module, apply))


def _trace_module(snapshot: TorchSnapshot, row: PyTree) -> tuple[AtenGraph, tuple[Array, ...]]:
    module = snapshot.copy_module()
    builder = AtenGraphBuilder()
    recorder = AtenRecorder(builder)
    with enter_inference_mode():
        zeros = jax.tree.map(lambda leaf: np.zeros((1, *leaf.shape), leaf.dtype), row)
        batch = snapshot.convert_batch(zeros)
        weights = tuple(map(builder.add_input, select_weights(module).values()))
        inputs = tuple(map(builder.add_input, jax.tree.leaves(batch)))
        try:
            with (
                _report_failure(module),
                _declare_tracing(),
                FunctionGuard(recorder),
                recorder,
            ):
                result = snapshot.call_module(module, batch)
        finally:
            if recorder.error is not None:
                raise recorder.error
        output = builder.read_tensor(result)
    calls, used = select_required_calls(builder.calls, [output])
    if used.isdisjoint(weights):
        raise UnsupportedComputationError(
            "the output of model in evaluation mode depends on none of its trainable parameters, "
            "so the class would hold one function; unfreeze a parameter that forward uses"
        )
    constants = {value: array for value, array in builder.constants.items() if value in used}
    return AtenGraph(weights, tuple(constants), inputs, calls, output), tuple(constants.values())


def _declare_tracing() -> contextlib.AbstractContextManager[Any]:
    """Make `torch.compiler.is_compiling()` true, as `torch.export` does.

    Libraries then skip their data-dependent shortcuts, such as dropping a mask of all ones.
    """
    return getattr(torch.compiler, "_compile_session_context", contextlib.nullcontext)()


@contextlib.contextmanager
def _report_failure(module: nn.Module) -> Iterator[None]:
    """Raise whatever the user's code raises as a ValueError."""
    try:
        yield
    except UnsupportedComputationError:
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise ValueError(
            f"{type(module).__name__} raised {type(error).__name__}: {cause}"
        ) from error


def _run_module(
    snapshot: TorchSnapshot, weights: list[np.ndarray], batch: PyTree
) -> tuple[np.ndarray, np.ndarray]:
    """Return PyTorch's outputs for each row of `batch` alone, and its output for all at once."""
    module = snapshot.copy_module()

    def compute_output(index: slice) -> np.ndarray:
        output = snapshot.call_module(module, snapshot.convert_batch(index_leaves(batch, index)))
        return np.array(detach_tensor(output).numpy())

    with enter_inference_mode(), _report_failure(module):
        for parameter, weight in zip(select_weights(module).values(), weights, strict=True):
            parameter.copy_(torch.tensor(weight))
        row_count = len(jax.tree.leaves(batch)[0])
        outputs = np.stack([compute_output(slice(row, row + 1)) for row in range(row_count)])
        try:
            return outputs, compute_output(slice(None))
        except RuntimeError:  # it is written for one row, so it has none to mix
            return outputs, outputs


@jit
def _compute_outputs(model: TranslatedTorchModel, params: PyTree, batch: Row) -> Array:
    with jax.default_matmul_precision("highest"):
        return jax.vmap(model, (None, 0))(params, batch)


@jit
def _compute_index_extrema(model: TranslatedTorchModel, params: PyTree, rows: Row) -> list[Array]:
    """Return, for each lookup, the minimum and the maximum index of each row."""

    def compute_row_extrema(row: Row) -> list[Array]:
        indices = model.compute_values(params, row, [call.args[1] for call in model.lookups])
        return [jnp.stack([index.min(initial=0), index.max(initial=0)]) for index in indices]

    return lax.map(compute_row_extrema, rows, batch_size=INDEX_CHECK_BATCH_SIZE)
