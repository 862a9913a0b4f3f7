"""The cover of a network's hidden units, against finer grids."""

import numpy as np
import pytest

import radjax as rj
from radjax._classes.networks.unit_regions import build_unit_cover
from tests.support import oracles
from tests.support.marks import mark_slow


@pytest.mark.further_cases_slow
@pytest.mark.parametrize("activation", ["tanh", "relu", "sigmoid"])
def test_coarse_cover_plus_residual_bounds_a_fine_grid(activation, rng):
    """With few regions the corners alone underestimate, so the residual must cover the gap."""
    x = rng.normal(size=(8, 2)).astype(np.float32)
    underestimate_count = 0
    for radius, bias, region_count in ((6.0, 0.0, 20), (6.0, 0.0, 200), (3.0, 2.0, 300)):
        net = rj.TwoLayer(radius, activation, bias=bias)._build_architecture(2)
        grid = oracles.build_unit_table(x, radius, activation, bias, steps=31 if bias else 121)
        for signs_only, draws in (
            (True, oracles.enumerate_signs(8)),
            (False, rng.normal(size=(500, 8))),
        ):
            cover = build_unit_cover(net, x, region_count, signs_only)
            if cover is None:
                continue
            assert np.abs(cover.units[:, :2]).sum(1).max() <= radius * (1 + 1e-6)
            corners = oracles.ACTIVATIONS[activation](x @ cover.units[:, :2].T + cover.units[:, 2])
            gaps = (
                (
                    oracles.compute_finite_suprema(grid, draws)
                    - oracles.compute_finite_suprema(corners, draws)
                )
                * 8
                / 2
            )
            assert (gaps.max() if signs_only else gaps.mean()) <= cover.residual
            underestimate_count += gaps.mean() > 0
    assert underestimate_count


def test_regions_cover_every_unit_on_three_features(rng):
    """The faces are split along the principal axis of these uncentered rows."""
    x = (rng.normal(size=(8, 3)) + [0, 1, 6]).astype(np.float32)
    weights = rng.laplace(size=(3, 50_000))
    grid = np.tanh(x @ (2 * weights / np.abs(weights).sum(0)))
    draws = oracles.enumerate_signs(8)
    cover = build_unit_cover(rj.TwoLayer(2.0)._build_architecture(3), x, 2**12, signs_only=True)
    assert np.abs(cover.units).sum(1).max() <= 2 * (1 + 1e-6)
    corners = np.tanh(x @ cover.units[:, :3].T)
    gaps = (
        (
            oracles.compute_finite_suprema(grid, draws)
            - oracles.compute_finite_suprema(corners, draws)
        )
        * 8
        / 2
    )
    assert gaps.max() <= cover.residual < 0.2


@pytest.mark.xla_optimized
@pytest.mark.parametrize(("activation", "bias"), [mark_slow("tanh", 0.0), mark_slow("relu", 0.5)])
def test_upper_bound_is_within_two_percent_on_few_features(activation, bias, standardized):
    x = standardized[:, :2]
    signs = oracles.sample_signs(20_000, len(standardized))
    table = oracles.build_unit_table(x, 3.0, activation, bias, steps=15 if bias else 61)
    draws = np.concatenate(
        [oracles.compute_finite_suprema(table, batch) for batch in np.split(signs, 10)]
    )
    expected = (2 * draws + oracles.compute_linear_suprema(x, signs, 0.0, bias=bias)).mean()
    estimate = rj.rademacher(rj.TwoLayer(3.0, activation, 2.0, bias), x, key=1, draws=256)
    assert "a cover of" in estimate.explain()
    assert expected * 0.995 < estimate.upper < max(1.025 * expected, estimate.value * (1 + 1e-9))


def test_saturated_tanh_bound_is_below_halfspace_bound(standardized):
    n, d = standardized.shape
    halfspaces = 2 * np.sqrt(2 * np.log(2 * (np.e * n / (d + 1)) ** (d + 1)) / n)
    assert rj.upper_bound(rj.TwoLayer(1e6), standardized) < halfspaces
    assert rj.upper_bound(rj.TwoLayer(1e6), standardized[:3]) <= 2 * (1 + 1e-5)
