"""A leaky ReLU whose slopes are an array, which may be trained."""

import jax.numpy as jnp

from ..nodes import Node, create_constant, derive_node
from .addition import Addition
from .base import Operation


def match_prelu(node: Node) -> Operation | None:
    """Rewrite `where(x > 0, x, slopes * x)` as `max(x, 0) + slopes * min(x, 0)`."""
    if node.name != "select_n" or len(node.inputs) != 3:
        return None
    condition, product, operand = node.inputs
    if condition.name not in ("gt", "ge") or product.name != "mul" or operand not in product.inputs:
        return None
    if condition.inputs[0] is not operand or condition.inputs[1].scalar != 0:
        return None
    slopes = product.inputs[1 - product.inputs.index(operand)]
    inputs = operand, create_constant(0.0, (), node.dtype)
    positive = derive_node("max", jnp.maximum, inputs, node.shape)
    negative = derive_node("min", jnp.minimum, inputs, node.shape)
    terms = positive, derive_node("mul", jnp.multiply, (negative, slopes), node.shape)
    return Addition(derive_node("add", jnp.add, terms, node.shape), terms)
