"""A recording of the ATen operators of one real forward pass.

`torch.export` and `make_fx` import Dynamo and SymPy, which takes seconds; a dispatch mode needs
neither. In inference mode it sees composite operators, such as `linear` and `lstm`, undecomposed.
An operator whose inputs depend on neither the weights nor the row runs once and gives a constant.
"""

import traceback
from collections.abc import Callable
from typing import Any

import jax
import torch
from torch._decomp import decomposition_table
from torch._ops import OpOverload
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from ..batch_convention import ROW_MIXING_MESSAGE
from ..row_model import UnsupportedComputationError, create_randomness_error
from .graph_builder import AtenGraphBuilder
from .operators.table import OPERATORS

# Each of these is given by its first argument and by the shape and the dtype of its result.
RESHAPES = {"view", "_unsafe_view", "_reshape_alias", "squeeze", "unsqueeze"}
BROADCASTS = {"expand", "clone", "alias", "_to_copy", "lift_fresh", "lift_fresh_copy"}
# The results of these depend on no entry of their first argument.
FACTORIES = {f"{name}_like" for name in ("empty", "zeros", "ones", "full")} | {
    f"new_{name}" for name in ("empty", "empty_strided", "zeros", "ones", "full")
}
IGNORED_KEYWORDS = {"dtype", "layout", "device", "pin_memory", "memory_format"}
HOST_CONVERSIONS = {"tolist", "numpy", "__array__", "__dlpack__", "__reduce_ex__"}
DATA_DEPENDENT_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class AtenRecorder(TorchDispatchMode):
    """Appends each operator to `builder`, decomposing those that are not in `OPERATORS`."""

    def __init__(self, builder: AtenGraphBuilder) -> None:
        super().__init__()
        self.builder = builder
        self.decomposing: list[OpOverload] = []
        self.error: UnsupportedComputationError | None = None  # kept in case `forward` catches it

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # True would import Dynamo

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        try:
            return self._record_operator(func, args, kwargs or {})
        except UnsupportedComputationError as error:
            self.error = self.error or error
            raise

    def _record_operator(self, operator: OpOverload, args: Any, kwargs: dict[str, Any]) -> Any:
        name = operator.overloadpacket.__name__
        tensors = [leaf for leaf in jax.tree.leaves((args, kwargs)) if torch.is_tensor(leaf)]
        self._check_registered(tensors)
        arguments = _bind_arguments(operator, args, kwargs)
        _check_deterministic(operator, arguments)
        if name == "batch_norm" and arguments["training"]:
            raise _create_batch_norm_error()
        is_variable = any(map(self.builder.is_variable, tensors[name in FACTORIES :]))
        if not is_variable and torch.Tag.nondeterministic_seeded not in operator.tags:
            for argument in operator._schema.arguments:
                if argument.is_write:
                    jax.tree.map(self.builder.invalidate_constants, arguments[argument.name])
            return operator(*args, **kwargs)
        if name == "copy_":
            target = args[0]
            (value,) = self.builder.add_call("expand", (args[1], target.shape), {}, [target])
            self.builder.write_tensor(target, value)
            return operator(*args, **kwargs)
        if operator._schema.is_mutable:
            return self._record_mutation(operator, args, kwargs)
        if name in RESHAPES | BROADCASTS and operator is not torch.ops.aten.view.dtype:
            result = operator(*args, **kwargs)
            key = "view" if name in RESHAPES else "expand"
            return self._record_call(key, (args[0], result.shape), {}, result)
        key = next((key for key in (operator.__name__, name) if key in OPERATORS), None)
        if key is None or operator.namespace != "aten" or operator is torch.ops.aten.view.dtype:
            return self._decompose_operator(operator, args, kwargs)
        keyword_names = {item.name for item in operator._schema.arguments if item.kwarg_only}
        positional = [value for item, value in arguments.items() if item not in keyword_names]
        keywords = {item: arguments[item] for item in sorted(keyword_names - IGNORED_KEYWORDS)}
        is_masked_fill = name == "index_put" and len(args[1]) == 1 and args[2].numel() == 1
        if name in ("index", "_unsafe_index", "index_put") and not is_masked_fill:
            positional[1] = self._expand_masks(operator, args[1])
        return self._record_call(key, positional, keywords, operator(*args, **kwargs))

    def _record_call(self, key: str, args: Any, keywords: dict[str, Any], result: Any) -> Any:
        tensors = jax.tree.leaves(tuple(result) if isinstance(result, tuple) else result)
        self.builder.record_call(key, args, keywords, tensors)
        return result

    def _record_mutation(self, operator: OpOverload, args: Any, kwargs: dict[str, Any]) -> Any:
        """Record an in-place or `out=` operator as its functional form and a copy."""
        name = operator.overloadpacket.__name__
        functional = getattr(torch.ops.aten, name.removesuffix("_"), None)
        if functional is None or not (name.endswith("_") or "out" in kwargs):
            return self._decompose_operator(operator, args, kwargs)
        target = kwargs.pop("out", args[0])
        self.builder.restore_gradient(target)  # its aliases must not lose theirs
        with self:
            result = functional(*args, **kwargs)
        if torch.Tag.inplace_view in operator.tags:  # `target` takes the layout of `result`
            return operator(*args, **kwargs)
        if not target.numel():
            target.resize_(result.shape)
        with self:
            return target.copy_(result)

    def _decompose_operator(self, operator: OpOverload, args: Any, kwargs: dict[str, Any]) -> Any:
        decompositions: list[Callable[..., Any] | None] = [
            operator.decompose,
            decomposition_table.get(operator),
            getattr(operator, "impl_aten", None),  # for the primitives that decompositions call
        ]
        # A primitive may lead back to the operator that was decomposed into it.
        is_cycle = self.decomposing.count(operator) > 2
        self.decomposing.append(operator)
        try:
            for decompose in filter(None, [] if is_cycle else decompositions):
                with self:
                    result = decompose(*args, **kwargs)
                if result is not NotImplemented:
                    return result
            if DATA_DEPENDENT_TAGS.intersection(operator.tags):
                raise _create_data_dependence_error(str(self.decomposing[0]))
            raise UnsupportedComputationError(
                f"the PyTorch operator {self.decomposing[0]}{_describe_caller()} has no "
                "translation to JAX; express it with other operators"
            )
        finally:
            self.decomposing.pop()

    def _check_registered(self, tensors: list[torch.Tensor]) -> None:
        """Reject a trainable parameter that would silently be treated as a constant."""
        for tensor in tensors:
            is_trainable = isinstance(tensor, torch.nn.Parameter) and tensor.requires_grad
            if is_trainable and not self.builder.is_variable(tensor):
                raise UnsupportedComputationError(
                    f"model uses a trainable parameter of shape {tuple(tensor.shape)}"
                    f"{_describe_caller()} through a closure, a global or a plain list, so it "
                    "cannot be varied; reach it through a submodule, or freeze it"
                )

    def _expand_masks(self, operator: OpOverload, indices: list[Any]) -> list[torch.Tensor | None]:
        """Replace each Boolean mask, which must be constant, by the indices that it selects."""
        expanded = []
        for index in indices:
            if index is None or index.dtype not in (torch.bool, torch.uint8):
                expanded.append(index)
            elif self.builder.is_variable(index):
                raise _create_data_dependence_error(f"{operator} with a Boolean mask")
            else:
                expanded.extend(index.nonzero().unbind(1))
        return expanded


class FunctionGuard(TorchFunctionMode):
    """Rejects reads of a tensor that bypass the dispatcher, and statistics of the batch."""

    def __init__(self, recorder: AtenRecorder) -> None:
        super().__init__()
        self.recorder = recorder

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        is_list = name in ("tensor", "as_tensor") and args and isinstance(args[0], list | tuple)
        operands = jax.tree.leaves(args[0]) if name in HOST_CONVERSIONS or is_list else []
        if any(map(self.recorder.builder.is_variable, operands)):
            self.recorder.error = _create_data_dependence_error(name)
            raise self.recorder.error
        # For a batch of one row, this function raises before it reaches the dispatcher.
        if func is torch.nn.functional.batch_norm and kwargs.get("training"):
            self.recorder.error = _create_batch_norm_error()
            raise self.recorder.error
        result = func(*args, **kwargs)
        if getattr(func, "__self__", None) is torch.Tensor.data:
            # As in `weight.data = weight.data * mask`, which must keep the gradient of `weight`.
            self.recorder.builder.restore_gradient(result)
        return result


def _create_data_dependence_error(operator: str) -> UnsupportedComputationError:
    return UnsupportedComputationError(
        f"model has data-dependent control flow or shapes: {operator}{_describe_caller()} reads "
        "values that depend on the row or the weights; use tensor operators such as torch.where"
    )


def _create_batch_norm_error() -> UnsupportedComputationError:
    cause = f"batch_norm{_describe_caller()} uses the batch, as with track_running_stats=False"
    return UnsupportedComputationError(ROW_MIXING_MESSAGE.format(cause))


def _describe_caller() -> str:
    """Name the innermost module that is running, and its line of code."""
    for frame, line_number in traceback.walk_stack(None):
        caller = frame.f_locals.get("self")
        if isinstance(caller, torch.nn.Module):
            return f" in {type(caller).__name__} ({frame.f_code.co_filename}:{line_number})"
    return ""


def _bind_arguments(operator: OpOverload, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    """Return every argument by name, in the schema's order, with defaults filled in."""
    return {
        item.name: args[index] if index < len(args) else kwargs.get(item.name, item.default_value)
        for index, item in enumerate(operator._schema.arguments)
    }


def _check_deterministic(operator: OpOverload, arguments: dict[str, Any]) -> None:
    """Reject an operator that samples. Dropout does not if it is off, or if its rate is zero."""
    if torch.Tag.nondeterministic_seeded not in operator.tags:
        return
    is_training = arguments.get("train", arguments.get("training", True))
    rate_names = ("dropout", "dropout_p", "p") if "dropout" in str(operator._schema) else ()
    if is_training and all(arguments.get(name) != 0 for name in rate_names):
        raise create_randomness_error(f"it calls {operator}{_describe_caller()}")
