"""The arrays of a model's computation on one row, as a directed acyclic graph."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Container, Iterable, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

type Values = dict[Node, Array]

_node_ids = itertools.count()


class UnsupportedOperationError(Exception):
    """The model applies an operation with no rule to a value that depends on the weights."""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Node:
    """One array.

    Attributes:
        name: the name of the JAX primitive, or of the kind of input.
        function: computes the array from `inputs`. It is None for weights and rows.
        params: the primitive's parameters.
        is_varying: whether the array depends on the weights.
        scalar: the value of every entry, if they are equal and known at trace time.
        id: larger than that of every ancestor.
    """

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    inputs: tuple[Node, ...] = ()
    function: Callable[..., Array] | None = None
    params: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    is_varying: bool = False
    depends_on_row: bool = False
    scalar: float | None = None
    id: int = dataclasses.field(default_factory=_node_ids.__next__)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def derive_node(
    name: str,
    function: Callable[..., Array],
    inputs: tuple[Node, ...],
    shape: tuple[int, ...] = (),
    *,
    dtype: np.dtype | None = None,
    params: Mapping[str, Any] | None = None,
    scalar: float | None = None,
) -> Node:
    """Create the node `function(*inputs)`. By default it has the dtype of the first input."""
    return Node(
        name,
        shape,
        inputs[0].dtype if dtype is None else dtype,
        inputs,
        function,
        params or {},
        any(node.is_varying for node in inputs),
        any(node.depends_on_row for node in inputs),
        scalar,
    )


def create_constant(value: float, shape: tuple[int, ...], dtype: np.dtype) -> Node:
    return Node("constant", shape, dtype, (), lambda: jnp.full(shape, value, dtype), scalar=value)


def list_ancestors(targets: Iterable[Node], known: Container[Node] = ()) -> list[Node]:
    """List `targets` and the nodes that they need, in order of evaluation, stopping at `known`."""
    ancestors: set[Node] = set()
    stack = list(targets)
    while stack:
        node = stack.pop()
        if node not in ancestors and node not in known:
            ancestors.add(node)
            stack.extend(node.inputs)
    return sorted(ancestors, key=lambda node: node.id)


def evaluate_nodes(targets: Iterable[Node], known: Mapping[Node, Array]) -> Values:
    """Return a copy of `known` with the values of `targets` and their ancestors."""
    values = dict(known)
    for node in list_ancestors(targets, known):
        assert node.function is not None, f"no value was given for a {node.name} node"
        values[node] = node.function(*(values[source] for source in node.inputs))
    return values
