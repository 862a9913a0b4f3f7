import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize

import radjax as rj
from radjax._solvers import smoothed_search
from radjax._solvers.ascent import Ascent

GENERATOR = np.random.default_rng(0)
X = GENERATOR.normal(size=(96, 24)).astype(np.float32) / 2
SIGNS = GENERATOR.choice([-1.0, 1.0], (4, len(X)))


@pytest.fixture(autouse=True)
def smooth_small_problems(monkeypatch):
    monkeypatch.setattr(smoothed_search, "MIN_FEATURE_COUNT", 1)
    monkeypatch.setattr(smoothed_search, "MIN_COST", 1)


def maximize_tanh_correlation(signs):
    """SciPy's maximum over the unit ball, with a bias of at most 0.1."""
    rows = np.column_stack([X, np.full(len(X), 0.1)]).astype(float)
    result = optimize.minimize(
        lambda weights: -signs @ np.tanh(rows @ weights),
        np.zeros(rows.shape[1]),
        method="SLSQP",
        bounds=[(-1, 1)] * rows.shape[1],
        constraints={"type": "ineq", "fun": lambda weights: 1 - weights[:-1] @ weights[:-1]},
    )
    return -result.fun / len(X)


def test_smoothed_search_matches_scipy():
    cls = rj.compose(jnp.tanh, rj.Linear(bias=0.1), 1)
    assert is_smoothed(cls)
    expected = list(map(maximize_tanh_correlation, SIGNS))
    np.testing.assert_allclose(rj.suprema(cls, X, SIGNS, convention="mohri"), expected, rtol=0.01)


def is_smoothed(cls, solver=None):
    return smoothed_search.supports_smoothing(cls.build_parameterization(X), solver or Ascent())


@pytest.mark.parametrize(
    ("function", "operand", "solver"),
    [
        (jnp.sin, rj.Linear(3), None),
        (jnp.tanh, rj.Linear(1000), None),
        (jnp.tanh, rj.Linear(bias=5), None),
        (jnp.tanh, rj.Linear(norm=1), None),
        (jnp.tanh, rj.Linear(), Ascent(restarts=2)),
    ],
    ids=["oscillating", "saturated", "large bias", "l1 ball", "restarts"],
)
def test_other_problems_keep_the_general_search(function, operand, solver):
    assert not is_smoothed(rj.compose(function, operand), solver)
