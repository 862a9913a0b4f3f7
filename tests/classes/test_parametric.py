"""The generic ascent, on models whose suprema are known."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import radjax as rj
from tests.support import oracles
from tests.support.marks import mark_slow
from tests.support.oracles import assert_close

KEY = jax.random.key(0)
LINEAR = eqx.nn.Linear(4, "scalar", use_bias=False, key=KEY)
SIGNS = oracles.sample_signs(32, 342)


def apply_tanh_unit(weights, row):
    return jnp.tanh(weights @ row)


@pytest.mark.further_cases_slow
@pytest.mark.parametrize("norm", [1, 2, mark_slow(3), np.inf])
def test_linear_model_matches_oracle_at_any_scale(norm, penguins, standardized):
    for x in (standardized, penguins, 1e-12 * penguins):
        actual = rj.suprema(rj.Parametric(LINEAR, rj.Ball(2.0, norm)), x, SIGNS)
        expected = oracles.compute_linear_suprema(x, SIGNS, 2.0, norm)
        assert_close(actual, expected, 1e-3)
        assert (actual <= expected + 1e-5 * expected.mean()).all()


@pytest.mark.parametrize(
    "solver",
    [optax.sgd(1.0, momentum=0.5), rj.Ascent(optax.adam(0.05), steps=300, restarts=2)],
    ids=["bare", "ascent"],
)
def test_optax_optimizer_reaches_the_optimum(solver, standardized):
    actual = rj.suprema(
        rj.Parametric(LINEAR, rj.Ball(0.5, np.inf)), standardized, SIGNS, solver=solver
    )
    assert np.mean(actual) == pytest.approx(
        oracles.compute_linear_suprema(standardized, SIGNS, 0.5, np.inf).mean(), rel=0.01
    )


def test_both_signs_are_searched_only_under_an_absolute_value(standardized):
    cls = rj.Parametric(
        {"w": np.ones(4) / 4}, optax.projections.projection_simplex, lambda p, row: p["w"] @ row
    )
    for convention in ("bartlett", "mohri"):
        actual = rj.suprema(cls, standardized, SIGNS, convention=convention)
        assert_close(actual, oracles.compute_finite_suprema(standardized, SIGNS, convention), 2e-3)


def test_centered_ball_matches_oracle(standardized):
    cls = rj.Parametric(LINEAR, rj.Ball(0.1, center=LINEAR))
    center_sums = SIGNS @ standardized @ np.asarray(LINEAR.weight[0]) / 342
    expected = center_sums + oracles.compute_linear_suprema(standardized, SIGNS, 0.1) / 2
    assert_close(rj.suprema(cls, standardized, SIGNS, convention="mohri"), expected, 1e-3)


@pytest.mark.slow
def test_convolution_matches_linear_class_on_patches(rng):
    images = rng.normal(size=(342, 1, 5, 5))
    model = eqx.nn.Sequential(
        [eqx.nn.Conv2d(1, 1, 3, use_bias=False, key=KEY), eqx.nn.Lambda(jnp.sum)]
    )
    patches = (
        np.lib.stride_tricks.sliding_window_view(images[:, 0], (3, 3), (1, 2))
        .sum((1, 2))
        .reshape(-1, 9)
    )
    assert_close(
        rj.suprema(rj.Parametric(model, rj.LayerBalls(1.0)), images, SIGNS),
        oracles.compute_linear_suprema(patches, SIGNS),
        1e-3,
    )


def test_embedding_receives_integer_rows(rng):
    tokens = rng.integers(0, 6, 342)
    cls = rj.Parametric(np.zeros(6), rj.Ball(1.0), lambda table, row: table[row])
    assert_close(
        rj.suprema(cls, tokens, SIGNS),
        oracles.compute_linear_suprema(np.eye(6)[tokens], SIGNS),
        1e-3,
    )


@pytest.mark.slow
def test_network_with_zero_initial_weights_matches_grid_search(standardized):
    x = standardized[:, :2]
    model = eqx.nn.MLP(2, "scalar", 8, 1, use_bias=False, use_final_bias=False, key=KEY)
    zero_model = jax.tree.map(lambda leaf: 0 * leaf if eqx.is_array(leaf) else leaf, model)
    expected = oracles.compute_finite_suprema(
        np.maximum(x @ oracles.build_circle_grid(4001), 0), SIGNS
    )
    actual = rj.suprema(rj.Parametric(zero_model, rj.LayerBalls(1.0)), x, SIGNS)
    assert 0.99 < np.mean(actual) / expected.mean() < 1.001


def test_unconstrained_bounded_model_has_only_a_lower_bound(standardized):
    x = standardized[:, :2]
    cls = rj.Parametric(np.ones(2), None, apply_tanh_unit)
    estimate = rj.rademacher(cls, x, key=0, draws=32)
    angles = np.linspace(0, np.pi, 4001)
    halfplanes = oracles.compute_finite_suprema(
        np.sign(x @ np.stack([np.cos(angles), np.sin(angles)])), rj.multipliers(0, 32, 342)
    )
    assert 0.9 < estimate.value / halfplanes.mean() <= 1
    assert 0 < estimate.lower < estimate.value
    assert estimate.upper == rj.upper_bound(cls, x) == estimate.expected((-1, 1))[1] == np.inf
    assert "nothing is proved" in estimate.explain()


@pytest.mark.further_cases_slow
@pytest.mark.parametrize("link", [lambda t: t, jnp.arcsinh], ids=["linear", "logarithmic"])
def test_unbounded_class_is_an_error(link, standardized):
    cls = rj.Parametric(np.ones(4), None, lambda weights, row: link(weights @ row))
    with pytest.raises(ValueError, match=r"unbounded.*rj\.Ball"):
        rj.rademacher(cls, standardized, key=0, draws=8)


def test_divergence_is_an_error_and_nan_under_jit(standardized):
    cls = rj.Parametric(LINEAR, None)
    solver = optax.adam(0.1)
    with pytest.raises(ValueError, match="still growing"):
        rj.suprema(cls, standardized, SIGNS, solver=solver)
    assert np.isnan(jax.jit(lambda x: rj.suprema(cls, x, SIGNS, solver=solver))(standardized)).all()


def test_model_that_returns_nan_is_an_error(standardized):
    cls = rj.Parametric(np.ones(4), rj.Ball(1.0), lambda weights, row: jnp.log(weights @ row))
    with pytest.raises(ValueError, match="not finite"):
        rj.suprema(cls, standardized, SIGNS)


@pytest.mark.parametrize(("scale", "offset"), [(10, 100), (1e4, 0)])
def test_saturating_model_is_near_optimum_on_large_inputs(scale, offset, rng):
    x = rng.normal(offset, scale, (30, 3))
    signs = oracles.sample_signs(32, 30)
    directions = rng.normal(size=(3, 100_000))
    expected = oracles.compute_finite_suprema(
        np.tanh(x @ (directions / np.linalg.norm(directions, axis=0))), signs
    )
    cls = rj.Parametric(np.ones(3), rj.Ball(1.0), apply_tanh_unit)
    assert np.mean(rj.suprema(cls, x, signs)) > 0.85 * expected.mean()


def test_half_precision_weights_stay_feasible_under_plain_jit(standardized):
    cls = rj.Parametric(jnp.ones(4, jnp.bfloat16), optax.projections.projection_l2_ball, jnp.dot)
    assert_close(
        jax.jit(rj.suprema)(cls, standardized, SIGNS),
        oracles.compute_linear_suprema(standardized, SIGNS),
        2e-4,
    )


@pytest.mark.further_cases_slow
@pytest.mark.parametrize(
    "constraint", [rj.LayerBalls(1.0), rj.Ball(2**0.5)], ids=["layers", "ball"]
)
def test_nesterov_steps_stay_feasible_and_match_grid_search(constraint, standardized, monkeypatch):
    monkeypatch.setattr("radjax._classes.parametric.MAX_MEDIUM_COST", 0)
    x = standardized[:, :2]
    model = eqx.nn.MLP(2, "scalar", 8, 1, use_bias=False, use_final_bias=False, key=KEY)
    expected = oracles.compute_finite_suprema(
        np.maximum(x @ oracles.build_circle_grid(4001), 0), SIGNS
    )
    ratios = np.asarray(rj.suprema(rj.Parametric(model, constraint), x, SIGNS)) / expected
    assert ratios.mean() > 0.99
    assert ratios.max() < 1.001
