"""`compute_critical_radius` against the root of an enumerated local complexity."""

import dataclasses
import pickle
from unittest import mock

import numpy as np
import pytest
from sklearn.datasets import load_digits

import radjax as rj
from radjax._estimation import critical_radius
from tests.support import local_oracles, oracles
from tests.support.learners import fit_best_stump

X = np.random.default_rng(0).normal(size=(8, 3)) * [1, 0.5, 0.2]
SIGNS = oracles.enumerate_signs(8)
RBF_FEATURES = local_oracles.compute_features(oracles.compute_rbf_gram(X, 1))
CASES = {
    "table": (rj.Finite(), lambda r: (SIGNS @ local_oracles.scale_columns(X, r)).max(1)),
    "stumps": (rj.Stumps(), lambda r: min(r, 1) ** 0.5 * (SIGNS @ STUMP_TABLE).max(1)),
    "l2": (2 * rj.Linear(), lambda r: local_oracles.solve_ball(2 * X, SIGNS, r)),
    "rbf": (rj.Kernel(rj.RBF(1.0)), lambda r: local_oracles.solve_ball(RBF_FEATURES, SIGNS, r)),
}
STUMP_TABLE = oracles.build_stump_table(X)


@pytest.mark.parametrize("name", CASES)
def test_enumerated_radius_matches_oracle(name):
    cls, compute_suprema = CASES[name]
    expected = local_oracles.find_critical_radius(compute_suprema, 8)
    result = rj.compute_critical_radius(cls, X, key=0, draws="all")
    assert result.value == pytest.approx(expected, rel=1e-5)
    assert expected * (1 - 1e-4) < result.lower <= expected <= result.upper < expected * (1 + 1e-4)


@pytest.mark.parametrize("factor", [0.01, 1, 100])
@pytest.mark.parametrize("name", ["table", "stumps"])
def test_interval_contains_root_whatever_the_pilot_finds(name, factor, monkeypatch):
    cls, compute_suprema = CASES[name]
    expected = local_oracles.find_critical_radius(compute_suprema, 8)
    law = critical_radius.PowerLaw(factor * expected, factor * expected, 0.5)
    monkeypatch.setattr(critical_radius, "_find_fixed_point", lambda *_: law)
    for draws in "all", None, 1000:
        result = rj.compute_critical_radius(cls, X, key=0, draws=draws, delta=0.001)
        assert result.lower <= expected <= result.upper
        assert result.lower <= result.value <= result.upper


def test_convention_and_kind_select_the_complexity():
    """One constant function has the local complexity sqrt(r) E|sum s| / n, or half of that."""
    ones = np.ones((16, 1))
    result = rj.compute_critical_radius(rj.Finite(), ones, key=0, kind="gaussian", draws=2000)
    assert result.lower <= 1 / (2 * np.pi * 16) <= result.upper < 2 * result.lower
    result = rj.compute_critical_radius(
        rj.Finite(), ones[:4], key=0, draws="all", convention="bartlett"
    )
    assert result.value == pytest.approx(0.75**2, rel=1e-5)


def test_digits_radius_needs_one_eigendecomposition(monkeypatch):
    eigh = mock.Mock(wraps=np.linalg.eigh)
    monkeypatch.setattr(np.linalg, "eigh", eigh)
    x = load_digits().data[:512] / 16
    result = rj.compute_critical_radius(rj.Kernel(rj.RBF(0.05)), x, key=0)
    assert 0.028 < result.lower < 0.03 < result.upper < 0.0325
    assert eigh.call_count == 1


def test_searched_interval_contains_the_exact_radius():
    expected = ((SIGNS @ STUMP_TABLE).max(1).mean() / 8) ** 2
    learner = rj.Learner(fit_best_stump, n_jobs=1)
    result = rj.compute_critical_radius(learner, X, key=0, draws=64, delta=0.01)
    assert not result.exact
    assert 0.5 * expected < result.lower <= expected <= result.upper < 1.001


@pytest.mark.parametrize("cls", [rj.Finite(), rj.Linear()])
def test_zero_class_has_zero_radius(cls):
    result = rj.compute_critical_radius(cls, 0 * X, key=0)
    assert result.lower == result.value == result.upper == 0


def test_result_is_immutable_and_picklable():
    result = pickle.loads(pickle.dumps(rj.compute_critical_radius(rj.Linear(), X, key=0, draws=50)))
    assert (result.draws, result.delta, result.to_dict()["n"]) == (50, 0.05, 8)
    assert repr(result).startswith(f"CriticalRadius(value={result.value:.4g}")
    assert "Critical radius of Linear" in result._repr_html_()
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.value = 0


@pytest.mark.parametrize(
    "options", [{"kind": "splits"}, {"delta": 1}, {"draws": 0}, {"rtol": 0}, {"key": None}]
)
def test_critical_radius_rejects_invalid_options(options):
    with pytest.raises((TypeError, ValueError), match=f"{next(iter(options))} must"):
        rj.compute_critical_radius(rj.Linear(), X, **{"key": 0} | options)
