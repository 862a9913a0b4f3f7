"""Searches for weights that violate what a model graph proves."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.flatten_util import ravel_pytree

from radjax._graph.layouts import find_kernel_uses
from radjax._graph.linearization import linearize_row
from radjax._graph.model_graph import build_model_graph
from radjax._graph.reader import trace_function
from radjax._graph.weight_set import build_weight_set


def maximize(objective, project, start, scale, step_count=60):
    """The largest value on a path of projected, normalized gradient steps of decreasing length."""

    def take_step(point, length):
        point = project(point)
        value, gradient = jax.value_and_grad(objective)(point)
        gradient = jnp.where(jnp.isfinite(gradient), gradient, 0)
        return point + length * gradient / (jnp.linalg.norm(gradient.ravel()) + 1e-30), value

    return lax.scan(take_step, start, scale * np.geomspace(2, 0.02, step_count, dtype="f"))[1].max()


def search_ratios(function, params, constraints, row, start_count=8):
    """Return the largest found ratio of a true value to its bound, for each of four bounds.

    `params` is a list of arrays. A ratio above one is a violation.
    """
    graph = build_model_graph(trace_function(function, params, row))
    has_remainder = all(rule.has_remainder_bound for rule in graph.operations.values())
    ranks = [use and use.operation.bound_kernel_rank() for use in find_kernel_uses(graph.traced)]
    flat_params, unravel = ravel_pytree(params)
    leaf_indices = np.repeat(*zip(*enumerate(leaf.size for leaf in params), strict=True))
    starts = np.random.default_rng(0).normal(size=(4, start_count, 2, len(flat_params)))

    @jax.jit
    def search(constraint, starts):
        weight_set = build_weight_set(params, constraint, ranks)
        values = graph.evaluate_row(graph.evaluate_shared(weight_set.center), row)
        enclosures = graph.propagate(weight_set, values)
        result = enclosures[graph.traced.output]
        center = ravel_pytree(weight_set.center)[0]

        def compute_outputs(point):
            return function(unravel(point), row).ravel()

        center_outputs, jacobian = compute_outputs(center), jax.jacfwd(compute_outputs)(center)
        remainder = linearize_row(graph, values, enclosures)[1] if has_remainder else jnp.inf
        tolerance = 1e-5 * (1 + jnp.abs(center_outputs).sum())

        def compute_ratios(pair):
            outputs = jax.vmap(compute_outputs)(pair)
            movement = outputs[0] - center_outputs
            squares = jax.ops.segment_sum((pair[0] - pair[1]) ** 2, leaf_indices, len(params))
            differences = [
                jnp.sqrt((movement**2).sum() + 1e-30),
                jnp.abs(movement).max(),
                jnp.sqrt(((outputs[0] - outputs[1]) ** 2).sum() + 1e-30),
                jnp.abs(movement - jacobian @ (pair[0] - center)).sum(),
            ]
            distance = (result.lipschitz * jnp.sqrt(squares + 1e-30)).sum()
            bounds = jnp.array([result.radius, result.entry_radius, distance, remainder])
            return jnp.stack(differences) / (bounds + tolerance)

        project = jax.vmap(lambda point: ravel_pytree(constraint.project(unravel(point)))[0])
        scale = jnp.stack([ball.euclidean_radius for ball in weight_set.balls]).sum()

        def search_one(index, start):
            point = center + scale * start
            return maximize(lambda pair: compute_ratios(pair)[index], project, point, scale)

        ratios = jax.vmap(jax.vmap(search_one, (None, 0)))(jnp.arange(4), starts).max(1)
        error = jnp.abs(values[graph.traced.output].ravel() - center_outputs).max()
        return ratios, result.radius, error / tolerance

    results = [search(constraint, starts.astype("f")) for constraint in constraints]
    ratios, radii, center_errors = map(np.array, zip(*results, strict=True))
    assert np.isfinite(radii).all() and center_errors.max() < 1
    return dict(zip(("radius", "entry", "lipschitz", "remainder"), ratios.max(0), strict=True))
