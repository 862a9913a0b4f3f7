"""An array of gammas gives each feature its own, on every path."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import torch
from scipy.spatial.distance import cdist
from sklearn.gaussian_process import kernels

import radjax as rj
from radjax._ops import quadratic_forms
from tests.support import oracles

GAMMAS = np.array([0.4, 0.02])
KERNELS = {
    "rbf": (rj.RBF, lambda x, gammas: np.exp(-cdist(x, x, "sqeuclidean", w=gammas))),
    "laplacian": (rj.Laplacian, lambda x, gammas: np.exp(-cdist(x, x, "cityblock", w=gammas))),
    "matern 1/2": (
        lambda gammas: rj.Matern(gammas, 0.5),
        lambda x, gammas: kernels.Matern(1 / gammas, nu=0.5)(x),
    ),
    "matern 5/2": (
        lambda gammas: rj.Matern(gammas, 2.5),
        lambda x, gammas: kernels.Matern(1 / gammas, nu=2.5)(x),
    ),
    "polynomial": (
        lambda gammas: rj.Polynomial(2, gammas),
        lambda x, gammas: (x @ np.diag(gammas) @ x.T + 1) ** 2,
    ),
}


@pytest.mark.further_cases_slow
@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize("row_count", [40, 2100], ids=["host", "device chunks"])
def test_suprema_match_float64(name, row_count, rng):
    create_kernel, compute_gram = KERNELS[name]
    x = rng.normal(size=(row_count, 2))
    signs = oracles.sample_signs(4, row_count)
    cls = rj.Kernel(create_kernel(GAMMAS))
    gram = compute_gram(x, GAMMAS)
    oracles.assert_close(rj.suprema(cls, x, signs), oracles.compute_kernel_suprema(gram, signs))
    assert float(rj.upper_bound(cls, x)) == pytest.approx(
        2 * np.sqrt(np.trace(gram)) / row_count, rel=1e-5
    )


@pytest.mark.parametrize("name", ["rbf", "polynomial"])
def test_traced_gammas_match_float64_or_give_nan(name, rng):
    create_kernel, compute_gram = KERNELS[name]
    x = rng.normal(size=(40, 2))
    signs = oracles.sample_signs(4, 40)
    compute_suprema = jax.jit(lambda gammas: rj.suprema(rj.Kernel(create_kernel(gammas)), x, signs))
    oracles.assert_close(
        compute_suprema(GAMMAS), oracles.compute_kernel_suprema(compute_gram(x, GAMMAS), signs)
    )
    assert np.isnan(compute_suprema(-GAMMAS)).all()


def test_low_precision_pass_stays_within_tolerance(monkeypatch, rng):
    monkeypatch.setattr(quadratic_forms, "MIN_LOW_PRECISION_ROWS", 2049)
    x = rng.normal(size=(2100, 40)).astype(np.float32)
    gammas = np.linspace(0.02, 0.2, 40)
    expected = oracles.compute_kernel_suprema(
        KERNELS["rbf"][1](x, gammas), rj.multipliers(0, 20, len(x))
    )
    suprema = rj.rademacher(rj.Kernel(rj.RBF(gammas)), x, key=0, draws=20).suprema
    assert 1e-6 < np.abs(suprema - expected).max() / expected.mean() < 1e-3


def test_feature_gammas_work_in_lists_and_composites(rng):
    x = rng.normal(size=(8, 2))
    signs = oracles.enumerate_signs(8)
    first, second = (
        oracles.compute_kernel_suprema(KERNELS["rbf"][1](x, gammas), signs)
        for gammas in (GAMMAS, GAMMAS[::-1])
    )
    estimate = rj.rademacher(
        rj.Kernel([rj.RBF(GAMMAS), rj.RBF(GAMMAS[::-1])]), x, key=0, draws="all"
    )
    assert estimate.exact and estimate.value == pytest.approx(np.maximum(first, second).mean())
    searched = rj.compose(lambda value: 2 * value, rj.Kernel(rj.RBF(GAMMAS)), lipschitz=2)
    oracles.assert_close(rj.suprema(searched, x, signs[:8]), 2 * first[:8], 0.01)


@pytest.mark.parametrize("convert", [np.float32, jnp.asarray, torch.tensor, pd.Series, np.int32])
def test_any_array_type_is_per_feature_and_zero_ignores_a_feature(convert, rng):
    x = rng.normal(size=(20, 2))
    signs = oracles.sample_signs(4, 20)
    suprema = rj.suprema(rj.Kernel(rj.RBF(convert([0.0, 2.0]))), x, signs)
    oracles.assert_close(
        suprema, oracles.compute_kernel_suprema(oracles.compute_rbf_gram(x[:, 1:], 2), signs)
    )


@pytest.mark.parametrize(
    ("gamma", "expected"),
    [
        (np.array([0.1, 2]), "array([0.1, 2])"),
        (np.arange(1, 101), "array(100 entries from 1 to 100)"),
        ((0.1, 2), "(0.1, 2)"),
        ([0.1, 2], "(0.1, 2)"),
        (np.array(0.5), "0.5"),
        (jnp.array(0.5), "0.5"),
    ],
)
def test_repr_distinguishes_arrays_from_intervals(gamma, expected):
    assert repr(rj.Kernel(rj.RBF(gamma))) == f"Kernel(RBF(gamma={expected}), radius=1)"


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize(
    ("gammas", "message"),
    [
        ([1.0, 2.0], "array of length 2, but x has 3 features"),
        ([1.0], "array of length 1, but x has 3 features"),
        ([[1.0, 2.0, 3.0]], r"shape \(d,\)"),
        ([1.0, -2.0, 3.0], r"gamma\[1\] must not be negative"),
        ([1.0, np.nan, 3.0], "gamma has NaN"),
        ([0, 0, 0], "positive entry"),
        ([], "gamma is empty"),
    ],
)
def test_invalid_gamma_arrays_are_rejected(name, gammas, message):
    with pytest.raises(ValueError, match=message):
        rj.upper_bound(rj.Kernel(KERNELS[name][0](np.array(gammas))), np.eye(3))
