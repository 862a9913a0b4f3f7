"""One forward pass of a PyTorch module as a graph of nodes, whose tensors stay on their device.

Each node gets the name of the JAX primitive that `steps.py` treats in the same way. A fused
operator is first rewritten in terms of simpler ones. An operator with no rule keeps its ATen name.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from ..._frameworks.pytorch.recorder import FACTORIES
from ..._graph.nodes import Node, derive_node
from .torch_rewrites import REWRITES, build_window_sum

NODE_DTYPE = np.dtype(np.float32)  # no step reads a node's dtype
ALIASES = {
    "reshape": "view reshape _unsafe_view _reshape_alias squeeze unsqueeze clone alias detach to "
    "_to_copy",
    "broadcast_in_dim": "expand",
    "transpose": "t transpose permute",
    "slice": "slice select split split_with_sizes unsafe_split unsafe_split_with_sizes unbind",
    "concatenate": "cat stack",
    "gather": "embedding index index_select",
    "pad": "constant_pad_nd flip roll repeat unfold im2col pixel_shuffle pixel_unshuffle",
    "select_n": "where",
    "logistic": "sigmoid",
    "softmax": "_softmax _safe_softmax",
    "standardization": "_log_softmax",
    "reduce_sum": "sum",
    "max": "maximum",
    "min": "minimum",
    "activation": "relu leaky_relu _prelu_kernel gelu silu elu celu softplus mish hardtanh "
    "hardswish threshold clamp_min clamp_max log_sigmoid_forward rrelu_with_noise softshrink",
}
NODE_NAMES = {operator: name for name, text in ALIASES.items() for operator in text.split()}
REDUCTIONS = {"mean", "amax", "max"}


class GraphRecorder(TorchDispatchMode):
    def __init__(self, parameters: list[Tensor], batch: Tensor) -> None:
        super().__init__()
        self._nodes: dict[int, tuple[Node, Tensor]] = {}  # the reference prevents reuse of the id
        self._bind_node(batch, Node("row", tuple(batch.shape), NODE_DTYPE, depends_on_row=True))
        for parameter in parameters:
            self._add_constant(parameter, is_varying=True)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # True would import Dynamo

    def get_node(self, tensor: Tensor) -> Node:
        if id(tensor) not in self._nodes:
            self._add_constant(tensor, is_varying=False)
        return self._nodes[id(tensor)][0]

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, str(func.overloadpacket.__name__)
        leaves, structure = tree_flatten((args, kwargs))
        tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        inputs = tuple(map(self.get_node, tensors))
        if name in FACTORIES:
            return func(*args, **kwargs)
        if not any(node.depends_on_row for node in inputs):
            result = func(*args, **kwargs)
            for tensor in filter(torch.is_tensor, tree_leaves(result)) if inputs else ():
                self._add_node(
                    NODE_NAMES.get(name, name), _create_constant_function(tensor), inputs, tensor
                )
            return result
        if func._schema.is_mutable and name.endswith("_"):
            return self._record_mutation(func, name, args, kwargs)
        if rewrite := REWRITES.get(name):
            with self:
                return rewrite(self.record_call, *args, **kwargs)

        def call_operator(*arrays: Tensor) -> Any:
            remaining = iter(arrays)
            filled = [next(remaining) if isinstance(leaf, Tensor) else leaf for leaf in leaves]
            positional, keywords = tree_unflatten(filled, structure)
            return func(*positional, **keywords)

        result = func(*args, **kwargs)
        if "avg_pool" in name or "max_pool" in name or (name in REDUCTIONS and len(inputs) == 1):
            self._record_pool(name, args, kwargs, result)
            return result
        if name in ("add", "sub", "mul", "div"):  # a Python scalar becomes a constant
            operands = [torch.as_tensor(operand, device=result.device) for operand in args[:2]]
            is_plain = kwargs.get("alpha", 1) == 1 and not kwargs.get("rounding_mode")
            inputs, name = tuple(map(self.get_node, operands)), name if is_plain else "unknown"
        for index, tensor in enumerate(filter(torch.is_tensor, tree_leaves(result))):
            self._record_result(name, call_operator, inputs, index, tensor)
        return result

    def record_call(
        self, name: str, function: Callable[..., Tensor], *tensors: Tensor, **params: object
    ) -> Tensor:
        """From a rewrite: record `function(*tensors)` as a single node."""
        inputs = tuple(map(self.get_node, tensors))
        with _disable_current_modes():
            result = function(*tensors)
        self._add_node(name, function, inputs, result, **params)
        return result

    def _record_result(
        self, operator: str, call: Callable[..., Any], inputs: Any, index: int, tensor: Tensor
    ) -> None:
        name = NODE_NAMES.get(operator, operator)
        if "_pad" in operator or operator.startswith("upsample"):
            name = "resample"
        shape = tensor.shape

        def compute_result(*arrays: Tensor) -> Tensor:
            if name == "reshape":
                return arrays[0].reshape(shape)
            return tree_leaves(call(*arrays))[index]

        self._add_node(name, compute_result, inputs, tensor)

    def _record_pool(self, operator: str, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        """Record the sum of each window, and for an average pool, the division by its size."""
        values, *indices = tree_leaves(result)
        inputs = (self.get_node(args[0]),)
        sum_windows, window_size = build_window_sum(operator, args, kwargs, values)
        sums = self._add_node(
            "reduce_sum" if sum_windows else operator, sum_windows, inputs, values
        )
        if "max" not in operator:
            size = torch.tensor(float(window_size), device=values.device)
            self._add_node("div", torch.div, (sums, self.get_node(size)), values)
        for tensor in indices:
            self._add_node("argmax", None, inputs, tensor)

    def _record_mutation(self, func: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Tensor:
        """Record the functional form. The graph cannot express a write to part of a tensor."""
        target, functional_form = args[0], getattr(torch.ops.aten, name[:-1], None)
        sources = tuple(self.get_node(x) for x in tree_leaves(args) if isinstance(x, Tensor))
        node = None
        if functional_form is not None:
            with self:
                node = self.get_node(functional_form(*args, **kwargs))
        func(*args, **kwargs)
        node = node or self._add_node(name, func, sources, target)
        self._bind_node(target, node)
        if (base := target._base) is not None:
            self._add_node("overwrite", func, (self.get_node(base), node), base)
        return target

    def _bind_node(self, tensor: Tensor, node: Node) -> Node:
        self._nodes[id(tensor)] = node, tensor
        return node

    def _add_constant(self, tensor: Tensor, is_varying: bool) -> None:
        function, shape = _create_constant_function(tensor), tuple(tensor.shape)
        self._bind_node(tensor, Node("constant", shape, NODE_DTYPE, (), function, {}, is_varying))

    def _add_node(
        self, name: str, function: Any, inputs: tuple[Node, ...], tensor: Tensor, **params: object
    ) -> Node:
        node = derive_node(name, function, inputs, tuple(tensor.shape), params=params)
        return self._bind_node(tensor, node)


def _create_constant_function(tensor: Tensor) -> Callable[..., Any]:
    return lambda *_: tensor.detach()
