"""The unrolling of a `scan`, such as a recurrent layer or a stack of layers."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
from jax import lax
from jax.extend.core import Jaxpr, JaxprEqn, jaxprs_in_params

from .nodes import Node, derive_node

MAX_EQUATION_COUNT = 2000  # each takes about 30 ms to compile


def can_unroll(equation: JaxprEqn) -> bool:
    return equation.primitive.name == "scan" and 1 < _count_unrolled(equation) <= MAX_EQUATION_COUNT


def _count_unrolled(equation: JaxprEqn) -> int:
    """Count `equation` and the equations that it runs."""
    bodies = jaxprs_in_params(equation.params)
    count = sum(_count_unrolled(inner) for body in bodies for inner in body.eqns)
    return 1 + count * (equation.params["length"] if equation.primitive.name == "scan" else 1)


def unroll_scan(
    equation: JaxprEqn,
    inputs: Sequence[Node],
    read_body: Callable[[Jaxpr, Sequence[Node]], list[Node]],
) -> list[Node]:
    """The inputs are constants, carries and sequences. The results are carries and sequences."""
    body: Any = equation.params["jaxpr"]
    results: Any = equation.outvars
    # A sequence has one more axis outside the body than inside it.
    carry_count = sum(v.aval.ndim == a.ndim for v, a in zip(results, body.out_avals, strict=True))
    start = sum(len(n.shape) == a.ndim for n, a in zip(inputs, body.in_avals, strict=True))
    constants, carries = inputs[: start - carry_count], inputs[start - carry_count : start]
    order = -1 if equation.params["reverse"] else 1
    steps = []
    for index in range(equation.params["length"])[::order]:
        take = functools.partial(lax.index_in_dim, index=index, keepdims=False)
        slices = [derive_node("unstack", take, (n,), n.shape[1:]) for n in inputs[start:]]
        outputs = read_body(body, [*constants, *carries, *slices])
        carries = outputs[:carry_count]
        steps.append(outputs[carry_count:])
    sequences = [
        derive_node(
            "stack", lambda *arrays: jnp.stack(arrays), nodes, (len(nodes), *nodes[0].shape)
        )
        for nodes in zip(*steps[::order], strict=True)
    ]
    return [*carries, *sequences]
