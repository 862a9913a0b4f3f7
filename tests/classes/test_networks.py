"""Network searches against known suprema, and network bounds against brute force."""

import itertools

import numpy as np
import pytest

import radjax as rj
from tests.support import oracles
from tests.support.marks import mark_slow
from tests.support.oracles import assert_near_optimum


@pytest.mark.further_cases_slow
@pytest.mark.parametrize("activation", ["tanh", "relu", mark_slow("sigmoid")])
def test_two_layer_matches_a_grid_search(activation, standardized):
    x = standardized[:, :2]
    signs = oracles.sample_signs(32, len(standardized))
    for radius, bias in ((0.5, 0.0), (4.0, 0.0), (3.0, 1.5)):
        table = oracles.build_unit_table(x, radius, activation, bias, steps=41 if bias else 161)
        expected = 2 * oracles.compute_finite_suprema(
            table, signs
        ) + oracles.compute_linear_suprema(x, signs, 0.0, bias=bias)
        actual = rj.suprema(rj.TwoLayer(radius, activation, 2.0, bias), x, signs)
        assert_near_optimum(actual, expected, 0.995, max_excess=0.02)  # the error of the grid


def test_search_is_scale_invariant(standardized):
    x = standardized[:, :2]
    signs = oracles.sample_signs(32, len(standardized))
    values = [rj.suprema(rj.TwoLayer(4 / scale), x * scale, signs) for scale in (1, 1e-12, 1e12)]
    np.testing.assert_allclose(values[1:], [values[0]] * 2, rtol=2e-3)


@pytest.mark.xla_optimized
@pytest.mark.slow
def test_loose_ball_on_correlated_features_reaches_least_squares(rng):
    x = 255 * (rng.normal(size=(200, 1)) + 0.1 * rng.exponential(size=(200, 300)))
    signs = oracles.sample_signs(32, 200)
    # With more features than rows, a unit can fit any signs.
    assert np.mean(rj.suprema(rj.TwoLayer(1000), x, signs)) > 0.95 * 2


def test_nearly_linear_network_matches_linear_class(rng):
    x = rng.exponential(size=(200, 300))
    signs = oracles.sample_signs(32, 200)
    assert_near_optimum(
        rj.suprema(rj.TwoLayer(1e-4), x, signs),
        oracles.compute_linear_suprema(x, signs, 1e-4, 1),
        0.9999,
    )


@pytest.mark.parametrize("norm", ["frobenius", "l1"])
def test_one_hidden_relu_layer_matches_its_best_unit(norm, standardized):
    """By homogeneity, and by the Cauchy-Schwarz inequality over the units."""
    x = standardized[:, :2]
    signs = oracles.sample_signs(32, len(standardized))
    directions = oracles.build_circle_grid(8001)
    directions /= np.linalg.norm(directions, 1 if norm == "l1" else 2, axis=0)
    expected = 6 * oracles.compute_finite_suprema(np.maximum(x @ directions, 0), signs)
    assert_near_optimum(
        rj.suprema(rj.MLP((7,), (2.0, 3.0), norm), x, signs), expected, 0.995, max_excess=1e-3
    )


@pytest.mark.parametrize("norm", ["frobenius", "l1", "spectral"])
@pytest.mark.slow
def test_deep_network_attains_max_output_on_one_row(norm):
    """On one row the supremum is the largest output, and each layer maps t to radius * t + bias."""
    x = np.array([[3.0, -4.0]])
    input_norm = 4.0 if norm == "l1" else 5.0
    for bias in (0.0, 0.5):
        max_output = 1.5 * (0.5 * (2 * input_norm + bias) + bias) + bias
        actual = rj.suprema(rj.MLP((3, 3), (2.0, 0.5, 1.5), norm, bias=bias), x, [[1.0], [-1.0]])
        assert_near_optimum(actual, np.full(2, 2 * max_output), 0.995)


@pytest.mark.slow
def test_spectral_layer_uses_several_units():
    """One unit attains 1 and the reflection 1/2 - I attains 1.5. Cauchy-Schwarz bounds it by 2."""
    actual = rj.suprema(rj.MLP((4,), norm="spectral"), np.eye(4), [[1.0] * 4, [-1.0] * 4])
    assert ((actual > 1.49) & (actual <= 2)).all()


def test_estimate_reports_convergence_and_a_proved_upper_bound(standardized):
    cls = rj.TwoLayer(0.2)
    estimate = rj.rademacher(cls, standardized, key=0, draws=64)
    linear = oracles.compute_linear_suprema(
        standardized, oracles.sample_signs(100_000, len(standardized)), 0.2, 1
    ).mean()
    assert not estimate.exact
    assert (estimate.converged, estimate.agreement) == (1, 1)
    assert estimate.lower < linear < estimate.upper < 1.15 * linear
    assert estimate.upper < rj.upper_bound(cls, standardized)
    assert "contraction" in estimate.explain()
    oracles.assert_close(
        estimate.suprema, rj.suprema(cls, standardized, rj.multipliers(0, 64, len(standardized)))
    )


def test_truncated_search_does_not_lower_upper_bound(standardized):
    cls = rj.TwoLayer(30.0)
    full, truncated = (
        rj.rademacher(cls, standardized, key=0, draws=64, solver=solver)
        for solver in (None, rj.Ascent(steps=1, restarts=1))
    )
    assert truncated.value < 0.9 * full.value
    assert truncated.converged == 0
    assert truncated.upper == full.upper < 2


def sample_network_outputs(rng, x, widths, radius, norm, activation, bias, count=3000):
    """Return members on the boundary, some of them sparse, since optima are often single units."""
    hidden = np.broadcast_to(x.T, (count, *x.T.shape))
    for layer, (inputs, outputs) in enumerate(itertools.pairwise((x.shape[1], *widths, 1))):
        weights = rng.normal(size=(count, outputs, inputs)) ** rng.choice([1, 9], (count, 1, 1))
        offsets = rng.normal(size=(count, outputs, 1))
        if norm == "l1":
            weights = weights / np.abs(weights).sum(2, keepdims=True)
            offsets = np.sign(offsets)
        else:
            weights /= np.linalg.norm(
                weights, 2 if norm == "spectral" else "fro", axis=(1, 2), keepdims=True
            )
            offsets /= np.linalg.norm(offsets, axis=1, keepdims=True)
        hidden = radius * weights @ hidden + bias * offsets
        if layer < len(widths):
            hidden = oracles.ACTIVATIONS[activation](hidden)
    return hidden[:, 0].T


@pytest.mark.further_cases_slow
@pytest.mark.parametrize("norm", ["frobenius", "l1", "spectral"])
@pytest.mark.parametrize("activation", ["relu", "tanh", "sigmoid"])
@pytest.mark.parametrize("widths", [mark_slow((2,)), (2, 2)])
def test_upper_bound_exceeds_brute_force(norm, activation, widths, rng):
    samples = [
        rng.normal(size=(8, 2)),
        np.ones((8, 2)),
        np.zeros((8, 2)),
        np.tile([[1.0, 0], [-1, 0]], (4, 1)),
    ]
    gaussians = rng.normal(size=(1000, 8))
    for x, (radius, bias) in itertools.product(samples, [(0.3, 0.0), (1.0, 1.0), (5.0, 0.2)]):
        table = sample_network_outputs(rng, x, widths, radius, norm, activation, bias)
        bound = rj.upper_bound(rj.MLP(widths, radius, norm, activation, bias), x)
        assert oracles.compute_finite_suprema(table, oracles.enumerate_signs(8)).mean() <= bound
        draws = oracles.compute_finite_suprema(table, gaussians)
        assert draws.mean() - 4 * draws.std() / np.sqrt(len(draws)) <= bound


def test_bounds_are_no_worse_than_the_textbook_ones(rng):
    x = rng.normal(size=(200, 50))
    max_column_norm = np.linalg.norm(x, axis=0).max()
    frobenius_norm = np.linalg.norm(x)
    textbook_bounds = [
        (rj.TwoLayer(2.0, "tanh"), 2 * max_column_norm * np.sqrt(2 * np.log(100))),
        (rj.TwoLayer(2.0, "relu"), 2 * max_column_norm * np.sqrt(2 * np.log(200))),
        (rj.MLP((9, 9), norm="l1"), max_column_norm * np.sqrt(2 * (3 * np.log(2) + np.log(50)))),
        (rj.MLP((9, 9), norm="l1", activation="tanh"), max_column_norm * np.sqrt(2 * np.log(100))),
        (rj.MLP((9, 9)), frobenius_norm * (1 + np.sqrt(4 * np.log(2)))),
    ]
    for cls, bound in textbook_bounds:
        assert rj.upper_bound(cls, x) <= 2 / 200 * bound * (1 + 1e-5)


@pytest.mark.parametrize("kind", ["rademacher", "discrepancy"])
def test_enumerated_interval_contains_grid_value(kind, rng):
    x = rng.normal(size=(8, 2))
    table = oracles.build_unit_table(x, 2.0, "relu", steps=201)
    expected = oracles.compute_finite_suprema(
        table, oracles.enumerate_signs(8) if kind == "rademacher" else oracles.enumerate_splits(8)
    ).mean()
    estimate = getattr(rj, kind)(rj.TwoLayer(2.0, "relu"), x, key=0, draws="all")
    assert estimate.value * (1 - 1e-5) < estimate.lower < estimate.value
    assert estimate.value == pytest.approx(expected, rel=0.005)
    assert expected < estimate.upper < 3 * expected


@pytest.mark.xla_optimized
@pytest.mark.slow
def test_search_does_not_stop_early_on_ill_conditioned_features(rng):
    """Uncentered features in mixed units leave only a thin slab of weights unsaturated."""
    x = rng.normal(1, 1, (200, 20)) * np.geomspace(1e-2, 3, 20)
    signs = oracles.sample_signs(32, 200)
    default, many_restarts = (
        rj.suprema(rj.TwoLayer(20), x, signs, solver=solver)
        for solver in (None, rj.Ascent(restarts=128))
    )
    assert np.mean(default) > 0.92 * np.mean(many_restarts)
