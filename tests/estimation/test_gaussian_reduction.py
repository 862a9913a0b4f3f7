"""The Cholesky reduction of a Gaussian problem keeps the distribution of its suprema."""

import numpy as np
import pytest

import radjax as rj
from radjax._ops.gaussian_reduction import reduce_gaussian_problem
from radjax._ops.table import CenteredTable
from tests.support import oracles
from tests.support.marks import mark_slow


@pytest.mark.parametrize(("platform", "n"), [("cpu", 200), ("cpu", 700), ("gpu", 700)])
def test_cholesky_reduction_has_the_gram_matrix_of_its_table(platform, n, rng, monkeypatch):
    monkeypatch.setattr("jax.default_backend", lambda: platform)
    a, b = rng.normal(size=(2, n))
    x = np.column_stack([a, a, 1e6 + b, 1e-20 * a * b, 1e20 * np.exp(a), 0 * a, 0 * a + 0.1])
    table, constant = reduce_gaussian_problem(CenteredTable.from_array(x), 1000)
    rows = table.chunks.source
    reduced = np.column_stack([np.full(8, constant), rows])
    original = np.column_stack([np.ones(n), x])
    norms = np.linalg.norm(original, axis=0)
    assert (
        np.abs(reduced.T @ reduced - original.T @ original) <= 1e-6 * np.outer(norms, norms)
    ).all()


@pytest.mark.parametrize("name", ["linear", mark_slow("finite")])
def test_reduced_gaussian_suprema_match_those_on_the_rows(name, rng):
    x = rng.normal(size=(100, 3)) @ rng.normal(size=(3, 3)) + [0, 1, 2]
    noise = rng.normal(size=(100_000, 100))
    if name == "linear":
        cls = rj.Linear(2, 1, bias=3)
        expected = oracles.compute_linear_suprema(x, noise, 2, 1, 3) / 2
    else:
        cls = rj.Finite()
        expected = oracles.compute_finite_suprema(x, noise, "mohri")
    estimate = rj.gaussian(cls, x, key=0, rtol=0.003, convention="mohri")
    assert estimate.value == pytest.approx(expected.mean(), rel=0.015)
    assert estimate.suprema.std() == pytest.approx(expected.std(), rel=0.02)
    assert estimate.lower < expected.mean() < estimate.upper
