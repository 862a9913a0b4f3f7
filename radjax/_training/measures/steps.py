"""A model's graph on one row, reduced to the steps that its norms depend on.

A `Node` is named after a JAX primitive, also in a PyTorch model's graph. A node that depends on the
row becomes a `Step`, and any other is a constant. A composite activation such as GELU becomes one
step, and the statistics of a standardization or a softmax are dropped.
"""

import dataclasses
import enum
import itertools
from collections.abc import Callable, Mapping

import numpy as np

from ..._graph.nodes import Node, evaluate_nodes, list_ancestors
from .array_library import DeviceArray, get_library

RESHAPES = {"reshape", "squeeze", "broadcast_in_dim", "convert_element_type"}
LOOKUPS = {"gather", "dynamic_slice"}
SLICES = {"slice", "split", "unstack", *LOOKUPS}
JOINS = {"concatenate", "stack", "pad", "tile", "select_n", "dynamic_update_slice"}
MOVEMENTS = {"transpose", "rev", "resample", *RESHAPES, *SLICES, *JOINS}
POOLS = {"reduce_sum", "reduce_max", "reduce_window_sum", "reduce_window_max"}
GATES = {"logistic", "hardsigmoid", "eq", "ne", "ge", "gt", "le", "lt", "and", "or", "not"}
PIECEWISE = {"max", "min", "clamp", "abs", "sign", "is_finite"}
POWERS = {"sqrt", "square", "pow", "integer_pow"}
TRANSCENDENTALS = {"tanh", "exp", "exp2", "expm1", "log", "log1p", "erf", "erfc", "sin", "cos"}
ACTIVATIONS = {"activation", *GATES, *PIECEWISE, *POWERS, *TRANSCENDENTALS}
ARITHMETIC = {"add", "sub", "mul", "div", "neg", "select_n"}
PRODUCTS = {"dot_general", "conv_general_dilated"}


class StepKind(enum.Enum):
    INPUT = enum.auto()
    LAYER = enum.auto()  # a matrix product or a convolution with the constant `operand`
    EMBEDDING = enum.auto()  # rows of `operand`
    SCALE = enum.auto()  # a product with `operand`, a division by it, or a negation
    SHIFT = enum.auto()  # a sum or a difference with `operand`
    SUM = enum.auto()
    MOVEMENT = enum.auto()
    POOL = enum.auto()
    ACTIVATION = enum.auto()
    STANDARDIZATION = enum.auto()  # subtracts, or divides by, a statistic of its input
    SOFTMAX = enum.auto()
    GATED = enum.auto()  # the first input times the second, which lies in [0, 1]
    ATTENTION = enum.auto()  # the first input, averaged with the weights in the second
    UNKNOWN = enum.auto()


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Step:
    kind: StepKind
    node: Node
    inputs: tuple[Step, ...] = ()
    operand: Node | None = None
    id: int = dataclasses.field(default_factory=itertools.count().__next__)  # above its inputs'

    @property
    def is_reshape(self) -> bool:
        return self.is_permutation and self.node.name != "transpose"

    @property
    def is_permutation(self) -> bool:
        is_candidate = self.kind is StepKind.MOVEMENT and self.node.name in {*RESHAPES, "transpose"}
        return is_candidate and self.node.size == self.inputs[0].node.size

    @property
    def is_gate(self) -> bool:
        """Whether the entries lie in [0, 1]."""
        origin = _skip_movements(self)
        return origin.kind is StepKind.SOFTMAX or origin.node.name in GATES

    @property
    def is_operand_first(self) -> bool:
        return self.node.inputs[0] is self.operand


class StepGraph:
    """The steps up to a model's scores, and the values of its constants.

    Attributes:
        scores: the last step, before any final softmax, log-softmax, sigmoid or tanh.
        output_activation: "softmax", "logistic" or "tanh", if the scores pass through it.
        library: for the dtype and the device of all floating-point constants.
    """

    def __init__(
        self, output: Node, weights: Mapping[Node, DeviceArray], like: DeviceArray
    ) -> None:
        self.library = get_library(like)
        self._values = dict(weights)
        self._steps: dict[Node, Step] = {}
        for node in list_ancestors([output]):
            sources = [self._steps[source] for source in node.inputs if source in self._steps]
            if sources and node.name == "rsqrt":  # the inverse of a standard deviation
                self._values[node] = self.create_full(1, node.shape)
            elif sources or node.name == "row":
                self._steps[node] = _create_step(node, sources)
        last = self._steps.get(output) or Step(StepKind.UNKNOWN, output)
        self.scores, self.output_activation = _remove_output_activation(last)

    @classmethod
    def from_unknown_function(cls, parameters: list[DeviceArray]) -> StepGraph:
        """Return the graph of a model that cannot be traced: one step that uses all parameters."""
        dtype = np.dtype(np.float32)
        weights = {Node("weight", tuple(p.shape), dtype, is_varying=True): p for p in parameters}
        output = Node("unknown", (), dtype, (Node("row", (), dtype), *weights))
        return cls(output, weights, parameters[0])

    def create_full(self, value: DeviceArray | float, shape: tuple[int, ...]) -> DeviceArray:
        return self.library.xp.broadcast_to(self.library.convert_array(value), shape)

    def is_constant(self, node: Node) -> bool:
        return node not in self._steps

    def get_constant(self, node: Node | None) -> DeviceArray:
        assert node is not None
        self._values = evaluate_nodes([node], self._values)
        value: DeviceArray = self._values[node]
        return self.library.convert_array(value) if self.library.is_float(value) else value

    def get_coefficients(self, step: Step) -> tuple[DeviceArray, DeviceArray]:
        """Return the slope and the offset of a `SCALE` or `SHIFT` step."""
        zero, one = map(self.library.convert_array, (0, 1))
        if step.operand is None:
            return -one, zero
        value = self.library.convert_array(self.get_constant(step.operand))
        match step.node.name:
            case "mul":
                return value, zero
            case "div":
                return 1 / value, zero
            case "sub":
                return (-one, value) if step.is_operand_first else (one, -value)
        return one, value

    def apply_step(
        self,
        step: Step,
        inputs: list[DeviceArray],
        transform: Callable[[DeviceArray], DeviceArray] = lambda constant: constant,
    ) -> DeviceArray:
        """Call the step's function, with `transform` applied to its floating-point constants."""
        if step.node.name == "convert_element_type":
            return inputs[0]
        assert step.node.function is not None
        remaining = iter(inputs)
        arguments = []
        for node in step.node.inputs:
            if self.is_constant(node):
                value = self.get_constant(node)
                arguments.append(transform(value) if self.library.is_float(value) else value)
            else:
                arguments.append(next(remaining))
        return step.node.function(*arguments)


def list_steps(
    last: Step, get_inputs: Callable[[Step], tuple[Step, ...]] = lambda step: step.inputs
) -> list[Step]:
    """List `last` and the steps that it needs, in order of evaluation."""
    ancestors, stack = {last}, [last]
    while stack:
        new_steps = set(get_inputs(stack.pop())) - ancestors
        ancestors |= new_steps
        stack.extend(new_steps)
    return sorted(ancestors, key=lambda step: step.id)


def _create_step(node: Node, sources: list[Step]) -> Step:
    if not sources:
        return Step(StepKind.INPUT, node)
    name, inputs = node.name, tuple(sources)
    varying = {source.node for source in sources}
    constants = [source for source in node.inputs if source not in varying]
    if name in LOOKUPS and node.inputs[0] in constants and len(node.inputs[0].shape) == 2:
        return Step(StepKind.EMBEDDING, node, (), node.inputs[0])
    is_indexed = name in LOOKUPS and not varying.isdisjoint(node.inputs[1:])
    is_selected = name == "select_n" and node.inputs[0] in varying
    if name in MOVEMENTS and not (is_indexed or is_selected):
        return Step(StepKind.MOVEMENT, node, inputs)
    if len(sources) > 1:
        return _create_merging_step(node, sources)
    operand = constants[0] if constants else None
    kind = StepKind.UNKNOWN
    if name in PRODUCTS and (name == "dot_general" or node.inputs[0] in varying):
        kind = StepKind.LAYER
    elif name in ("mul", "neg") or (name == "div" and node.inputs[0] in varying):
        kind = StepKind.SCALE
        if operand and operand.depends_on_row:  # it includes the inverse of a standard deviation
            inputs = (Step(StepKind.STANDARDIZATION, sources[0].node, inputs),)
    elif name in ("add", "sub"):
        kind = StepKind.SHIFT
    elif name in POOLS:
        kind = StepKind.POOL
    elif name in ACTIVATIONS | ARITHMETIC:
        kind = StepKind.ACTIVATION
    elif name in ("softmax", "standardization"):
        kind = StepKind[name.upper()]
    return Step(kind, node, inputs, operand)


def _create_merging_step(node: Node, sources: list[Step]) -> Step:
    name, first, last = node.name, sources[0], sources[-1]
    if name in ACTIVATIONS | ARITHMETIC:
        chains = list(map(_list_elementwise_ancestors, sources))
        shared = next((step for step in chains[0] if all(step in c for c in chains[1:])), None)
        if shared is not None:
            branches = [step for chain in chains for step in chain[: chain.index(shared)]]
            has_activation = any(step.kind is StepKind.ACTIVATION for step in branches)
            if has_activation or name not in ("add", "sub"):
                return Step(StepKind.ACTIVATION, node, (shared,))
    if name in ("sub", "div") and _skip_movements(last).node.size < first.node.size:
        if name == "div" and first.node.name == "exp":
            return Step(StepKind.SOFTMAX, node, first.inputs)
        return Step(StepKind.STANDARDIZATION, node, (first,))
    if name in ("add", "sub", "max", "min"):
        return Step(StepKind.SUM, node, tuple(sources))
    if len(sources) == 2:
        for gate, value in ((first, last), (last, first)):
            if name == "dot_general" and _skip_movements(gate).kind is StepKind.SOFTMAX:
                return Step(StepKind.ATTENTION, node, (value, gate))
            if name in ("mul", "select_n") and gate.is_gate:
                return Step(StepKind.GATED, node, (value, gate))
    return Step(StepKind.UNKNOWN, node, tuple(sources))


def _list_elementwise_ancestors(step: Step) -> list[Step]:
    """List `step` and the steps of which it is an elementwise function, nearest first."""
    kinds = (StepKind.SCALE, StepKind.SHIFT, StepKind.ACTIVATION)
    chain = [step]
    while step.kind in kinds or (step.is_reshape and step.node.shape == step.inputs[0].node.shape):
        step = step.inputs[0]
        chain.append(step)
    return chain


def _skip_movements(step: Step) -> Step:
    while step.kind is StepKind.MOVEMENT and len(step.inputs) == 1:
        step = step.inputs[0]
    return step


def _remove_output_activation(step: Step) -> tuple[Step, str | None]:
    activation = None
    while True:
        name = "softmax" if step.kind is StepKind.SOFTMAX else step.node.name
        if activation is None and name in ("softmax", "logistic", "tanh"):
            activation = name
        elif not (step.is_reshape or step.kind is StepKind.STANDARDIZATION):
            return step, activation
        step = step.inputs[0]
