"""The bounds on the mean supremum, against enumerated signs."""

import dataclasses
import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.flatten_util import ravel_pytree

import radjax as rj
from radjax._graph import linearization, row_pass
from radjax._graph.model_bounds import (
    AFFINE_BOUND,
    LINEARIZATION_BOUND,
    LIPSCHITZ_BOUND,
    PEELING_BOUND,
    RANGE_BOUND,
    bound_model,
)
from radjax._graph.model_graph import build_model_graph
from radjax._graph.peeling import read_chain
from radjax._graph.reader import trace_function
from radjax._ops.backend import get_backend
from radjax._solvers.constraints import Projection
from tests.support.graph_search import maximize


def apply_linear(params, row):
    return params[0] @ row + params[1]


def apply_relu_network(params, row):
    return apply_linear(params[2:], jax.nn.relu(apply_linear(params, row)))


def apply_cnn(params, row):
    hidden = lax.conv(row[None, None], params[0], (1,), "VALID")[0] + params[1][:, None]
    return params[2] @ jax.nn.relu(hidden).reshape(2, 2, 2).max(2).ravel()


def apply_residual_network(params, row):
    return jnp.tanh(params[1] @ (row + jnp.tanh(params[0] @ row)))


def create_arrays(*shapes):
    generator = np.random.default_rng(2)
    return [generator.normal(size=shape).astype("f") for shape in shapes]


def search_mean_suprema(function, params, constraints, rows):
    """Return the attained signed and absolute means over all signs, for each constraint."""
    flat_params, unravel = ravel_pytree(params)
    entry_count = len(rows) * jax.eval_shape(function, params, rows[0]).size
    signs = np.array(list(itertools.product([-1, 1], repeat=entry_count)), "f")
    starts = np.random.default_rng(0).normal(size=(8, len(flat_params))).astype("f")

    @jax.jit
    def search(constraint):
        def project(point):
            return ravel_pytree(constraint.project(unravel(point)))[0]

        def search_one(draw, start):
            def correlate(point):
                return draw @ jax.vmap(function, (None, 0))(unravel(point), rows).ravel()

            return maximize(correlate, project, flat_params + 9 * start, 2 * constraint.radius)

        return jax.vmap(jax.vmap(search_one, (None, 0)), (0, None))(signs, starts).max(1)

    suprema = np.array([search(constraint) for constraint in constraints])
    return zip(suprema.mean(1), np.maximum(suprema, suprema[:, ::-1]).mean(1), strict=True)


# Each case has the model, the shapes of the rows and the weights, the constraint for a radius and a
# center, and the bound that must be among the results.
CASES = {
    "joint_ball": (
        apply_relu_network,
        [(3, 2), (2, 2), (2,), (2, 2), (2,)],
        lambda radius, _: rj.Ball(radius),
        PEELING_BOUND,
    ),
    "cnn": (
        apply_cnn,
        [(6, 5), (2, 1, 2), (2,), (1, 4)],
        lambda radius, _: rj.LayerBalls(radius),
        PEELING_BOUND,
    ),
    "residual": (
        apply_residual_network,
        [(6, 2), (2, 2), (1, 2)],
        lambda radius, center: rj.LayerBalls(radius, center=center),
        LINEARIZATION_BOUND,
    ),
    "l1": (
        apply_linear,
        [(3, 4), (2, 4), (2,)],
        lambda radius, center: rj.LayerBalls(radius, "l1", center),
        AFFINE_BOUND,
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_bounds_exceed_the_enumerated_mean_supremum(name):
    function, shapes, create_constraint, expected_name = CASES[name]
    rows, *params = create_arrays(*shapes)
    constraints = [create_constraint(radius, params) for radius in (0.01, 0.5, 8.0)]
    means = search_mean_suprema(function, params, constraints, rows)
    for constraint, (signed, absolute) in zip(constraints, means, strict=True):
        bounds = bound_model(function, params, constraint, rows, len(rows))
        assert bounds.signed.keys() >= {RANGE_BOUND, LIPSCHITZ_BOUND, expected_name}
        assert signed <= min(bounds.signed.values()) <= 15 * signed
        assert absolute <= min(bounds.absolute.values())


@pytest.mark.parametrize("max_entries", [2**26, pytest.param(0, marks=pytest.mark.slow)])
def test_affine_model_gets_jensens_bound(max_entries, monkeypatch, compilations):
    monkeypatch.setattr(linearization, "MAX_ENTRIES", max_entries)
    rows, *params = create_arrays((12, 4), (3, 4), (3,))

    def apply(params, row):
        return apply_linear(params, jnp.sort(row["features"]))

    bound_model(apply, params, rj.Ball(1.0), {"features": rows}, 12)
    constraint = rj.Ball(2.0)
    compilations.clear()
    bounds = bound_model(apply, params, constraint, {"features": rows}, 9)
    assert not compilations
    norms = 2 * np.sqrt(np.square(rows[:9]).sum(1) + 1)
    expected = math.sqrt(3) * np.linalg.norm(norms)
    assert expected <= bounds.absolute[AFFINE_BOUND] <= 1.001 * expected
    np.testing.assert_allclose(bounds.intervals.radii, np.pad(norms, (0, 3)), rtol=1e-3)
    assert (bounds.width, bounds.envelope) == pytest.approx((expected / 3**0.5, expected), rel=1e-3)


@pytest.mark.slow
def test_linearization_approaches_the_tangent_bound_on_a_tiny_ball():
    rows, *params = create_arrays((6, 2), (2, 2), (1, 2))
    constraint = rj.LayerBalls(1e-4, center=params)
    bound = bound_model(apply_residual_network, params, constraint, rows, 6).signed
    jacobians = jax.jit(jax.vmap(jax.jacrev(apply_residual_network), (None, 0)))(params, rows)
    tangent = 1e-4 * sum(map(np.linalg.norm, jacobians))
    assert tangent <= bound[LINEARIZATION_BOUND] <= 1.01 * tangent


@pytest.mark.slow
def test_tiles_and_gradients_agree_with_one_tile(monkeypatch):
    rows, *params = create_arrays((7, 2), (2, 2), (2,))

    def compute_bound(radius, center):
        constraint = rj.LayerBalls(radius, center=center)
        bounds = bound_model(
            lambda params, row: jnp.tanh(apply_linear(params, row)), center, constraint, rows, 6
        )
        return bounds.absolute[LIPSCHITZ_BOUND] + bounds.intervals.radii[4]

    step = 0.01
    low, high = map(jax.jit(lambda radius: compute_bound(radius, params)), (0.1 - step, 0.1 + step))
    backend = dataclasses.replace(get_backend(), search_tile_entries=100)
    monkeypatch.setattr(row_pass, "get_backend", lambda: backend)
    value, (slope, gradient) = jax.jit(jax.value_and_grad(compute_bound, (0, 1)))(0.1, params)
    np.testing.assert_allclose([value, slope], [(low + high) / 2, (high - low) / 2 / step], 1e-2)
    assert np.isfinite(ravel_pytree(gradient)[0]).all()


@pytest.mark.slow
def test_overflow_gives_infinity_and_leaves_the_range_bound():
    def apply(params, row):
        for _ in range(3):
            row = params[0] @ row
        return jnp.sin(row.sum())

    rows, *params = create_arrays((4, 2), (2, 2))
    bounds = bound_model(apply, params, rj.LayerBalls(1e30), rows, 4)
    assert bounds.signed[LIPSCHITZ_BOUND] == bounds.signed[LINEARIZATION_BOUND] == math.inf
    assert bounds.signed[RANGE_BOUND] == pytest.approx(4, rel=1e-3)


def test_custom_derivatives_do_not_change_the_bound():
    @jax.custom_vjp
    def hide_gradient(x):
        return lax.stop_gradient(x)

    hide_gradient.defvjp(lambda x: (x, None), lambda _, cotangent: (0 * cotangent,))
    rows, weights = create_arrays((5, 3), (3,))
    bounds = bound_model(lambda w, x: hide_gradient(w) @ x, weights, rj.Ball(1.0), rows, 5)
    assert bounds.signed[AFFINE_BOUND] == pytest.approx(np.linalg.norm(rows), rel=1e-3)


def test_bound_model_gives_the_center_and_the_radius():
    rows, weights = create_arrays((5, 3), (3,))
    intervals = bound_model(jnp.dot, 0 * weights, rj.Ball(0.5, center=weights), rows, 5).intervals
    np.testing.assert_allclose(intervals.center[:, 0], rows @ weights, atol=1e-5)
    np.testing.assert_allclose(intervals.radii, 0.5 * np.linalg.norm(rows, axis=1), rtol=1e-3)


@pytest.mark.parametrize(
    ("constraint", "cause"), [(rj.Ball(1.0), "operation floor"), (Projection(None), "no Ball")]
)
def test_missing_bound_has_a_cause(constraint, cause):
    rows, weights = create_arrays((5, 3), (3,))
    bounds = bound_model(lambda w, x: jnp.floor(w @ x), weights, constraint, rows, 5)
    assert cause in bounds.intervals.cause and not bounds.signed and not bounds.absolute
    assert bounds.width == bounds.envelope == bounds.intervals.radii.min() == math.inf


def test_peeling_accepts_a_slice_of_positions_but_not_of_units():
    row, weights = create_arrays((3, 4), (3, 3))

    def read_sliced(index):
        traced = trace_function(lambda w, x: jax.nn.relu(w @ x)[index], weights, row)
        return read_chain(build_model_graph(traced))

    assert read_sliced(np.s_[:, :2]).units.shape == (3, 2)
    assert read_sliced(np.s_[:2]) is None


@pytest.mark.parametrize(
    "function",
    [
        lambda w, x: w[1] @ jnp.tanh(w[0] @ x),
        lambda w, x: w[1] @ (jax.nn.relu(w[0] @ x) + x),
        lambda w, x: w[1] @ jax.nn.relu(w[0] @ x + 1),
        lambda w, x: w[1] @ jnp.maximum(w[0] @ x, 1),
        lambda w, x: jax.nn.relu(w[0] @ x).sum(),
        lambda w, x: w[1] @ (jax.nn.relu(w[0] @ x) + w[1]),
        lambda w, x: w[1] @ jax.nn.relu(jnp.broadcast_to(w[1], (3, 3)) @ x),
    ],
)
def test_peeling_rejects_other_graphs(function):
    row, *params = create_arrays((3,), (3, 3), (3,))
    assert read_chain(build_model_graph(trace_function(function, params, row))) is None
