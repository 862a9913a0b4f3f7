"""A model's first-order expansion at the center, and a bound on its remainder.

Write each operation's result as its expansion in its operands plus a remainder. By induction over
the graph, f(w) - f(w0) - J (w - w0) is exactly the sum over operations of <cotangent, remainder>,
where the cotangent is the derivative of the output with respect to that result, at the center.
"""

import jax
import jax.numpy as jnp
from jax import Array

from .._core.numerics import compute_norm
from .model_graph import Enclosures, ModelGraph
from .nodes import Values
from .weight_set import WeightSet

# The Jacobians of all rows cost far more than a forward pass, so their total size is limited. An
# affine model in balls that are not Euclidean has no other tight bound, so its limit is higher.
MAX_ENTRIES = 2**26
MAX_AFFINE_ENTRIES = 2**32
REMAINDER_PASS_COUNT = 4  # the cost of a remainder, in passes over the activations


def count_linearization_entries(graph: ModelGraph, weight_set: WeightSet, row_count: int) -> int:
    """Count the entries that `linearize_row` computes, or return zero if it is not to be used."""
    operations, output = graph.operations, graph.traced.output
    if not output.is_varying or not all(rule.has_remainder_bound for rule in operations.values()):
        return 0
    if graph.removed_products:  # only the enclosures check that these are finite
        return 0
    weight_count = sum(node.size for node in graph.traced.weights)
    activation_count = sum(node.size for node in operations if node.depends_on_row)
    count = output.size * (weight_count + REMAINDER_PASS_COUNT * activation_count)
    is_required = graph.is_affine and any(ball.exponent != 2 for ball in weight_set.balls)
    max_total = MAX_AFFINE_ENTRIES if is_required else MAX_ENTRIES
    return count if count <= min(max_total / row_count, MAX_ENTRIES) else 0


def linearize_row(
    graph: ModelGraph, values: Values, enclosures: Enclosures
) -> tuple[list[Array], Array]:
    """Return each weight's column norm in the Jacobian, and the sum of the outputs' remainders."""
    output = graph.traced.output
    constants = {node: value for node, value in values.items() if not node.is_varying}
    nonlinear = [node for node, operation in graph.operations.items() if not operation.is_affine]

    def compute_outputs(weights: list[Array], perturbations: list[Array]) -> Array:
        known = constants | dict(zip(graph.traced.weights, weights, strict=True))
        offsets = dict(zip(nonlinear, perturbations, strict=True))
        for node, operation in graph.operations.items():
            result = operation.apply([known[operand] for operand in operation.operands], constants)
            known[node] = result + offsets[node] if node in offsets else result
        return known[output].ravel()

    def bound_remainder(cotangents: list[Array]) -> Array:
        total = jnp.zeros((), output.dtype)
        for node, cotangent in zip(nonlinear, cotangents, strict=True):
            operation = graph.operations[node]
            inputs = [enclosures[operand] for operand in operation.operands]
            total += operation.bound_remainder(inputs, values, cotangent)
        return total

    weights = [values[node] for node in graph.traced.weights]
    zeros = [jnp.zeros(node.shape, node.dtype) for node in nonlinear]
    jacobians, cotangents = jax.jacrev(compute_outputs, (0, 1))(weights, zeros)
    remainders = jax.vmap(bound_remainder, axis_size=output.size)(cotangents)
    return [compute_norm(jacobian, axis=0) for jacobian in jacobians], remainders.sum()
