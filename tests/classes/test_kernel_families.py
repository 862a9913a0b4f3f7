"""Intervals of gammas and lists of kernels, against float64 grids."""

import jax
import numpy as np
import pytest

import radjax as rj
from tests.support import oracles

KERNELS = {
    "rbf": (rj.RBF, oracles.compute_rbf_gram),
    "laplacian": (rj.Laplacian, oracles.compute_laplacian_gram),
    "matern": (
        lambda gamma: rj.Matern(gamma, 2.5),
        lambda x, gamma: oracles.compute_matern_gram(x, gamma, 2.5),
    ),
}


@pytest.mark.parametrize("name", KERNELS)
def test_gamma_interval_has_tight_bounds(name, rng):
    create_kernel, compute_gram = KERNELS[name]
    x = rng.normal(size=(8, 2)) * [[1], [1], [1], [1], [30], [30], [0.03], [0.03]]
    for low, high in ((0.5, 0.5), (0.2, 0.9), (1e-4, 1e4)):
        cls = rj.Kernel(create_kernel((low, high)))
        expected = oracles.compute_gamma_interval_suprema(
            compute_gram, x, oracles.enumerate_signs(8), low, high
        ).mean()
        estimate = rj.rademacher(cls, x, key=0, draws="all")
        assert expected * (1 - 2e-4) <= estimate.value <= expected * (1 + 1e-5)
        assert expected <= estimate.upper <= expected * (1 + 3e-4)
        assert expected <= rj.upper_bound(cls, x)
    assert not estimate.exact


def test_gamma_interval_matches_grid_in_float32(rng):
    x = rng.normal(size=(2100, 2))
    draws = oracles.sample_signs(8, 2100)
    expected = oracles.compute_gamma_interval_suprema(
        oracles.compute_rbf_gram, x, draws, 0.1, 0.8, gamma_count=40
    )
    oracles.assert_close(rj.suprema(rj.Kernel(rj.RBF((0.1, 0.8))), x, draws), expected, 3e-4)


def test_gamma_interval_has_tight_sampled_upper_bound(standardized):
    x = standardized[:60]
    cls = rj.Kernel(rj.RBF((0.01, 10)), radius=2)
    signs = oracles.sample_signs(20_000, 60)
    expected = (
        2
        * oracles.compute_gamma_interval_suprema(
            oracles.compute_rbf_gram, x, signs, 0.01, 10, 30
        ).mean()
    )
    estimate = rj.rademacher(cls, x, key=0)
    assert estimate.lower < expected < estimate.upper < 1.06 * expected
    assert estimate.upper < estimate.closed_form
    assert jax.grad(lambda high: rj.upper_bound(rj.Kernel(rj.RBF((0.01, high))), x))(10.0) > 0


def test_kernel_list_is_exact_and_covers_convex_combinations(rng):
    x = rng.normal(size=(8, 2))
    draws = oracles.enumerate_signs(8)
    grams = oracles.compute_rbf_gram(x, 0.1), (0.5 * x @ x.T + 0.1) ** 2
    mixtures = [
        oracles.compute_kernel_suprema(weight * grams[0] + (1 - weight) * grams[1], draws, 3)
        for weight in np.linspace(0, 1, 9)
    ]
    cls = rj.Kernel([rj.RBF(0.1), rj.Polynomial(2, (0.1, 0.5), 0.1)], radius=3)
    estimate = rj.rademacher(cls, x, key=0, draws="all")
    assert estimate.exact
    assert estimate.upper == pytest.approx(np.max(mixtures, 0).mean(), rel=1e-5)
