"""The estimators accept every array container, and name the cause of invalid input."""

import types

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import radjax as rj

X = np.arange(12.0).reshape(6, 2)
MODEL = eqx.nn.Linear(2, "scalar", key=jax.random.key(0))


class FittedModel:
    def predict(self, x):
        return x


def run_estimator(cls=None, x=X, **options):
    return rj.rademacher(rj.Linear() if cls is None else cls, x, **{"key": 0, "draws": 8} | options)


@pytest.mark.parametrize(
    "convert",
    [np.ndarray.tolist, jnp.asarray, pd.DataFrame, np.int8, np.float16, np.asfortranarray],
)
def test_every_container_gives_the_same_value(convert):
    assert run_estimator(x=convert(X)).value == pytest.approx(run_estimator().value, rel=1e-6)


def test_one_dimension_is_one_feature():
    assert run_estimator(x=pd.Series(X[:, 1])).value == run_estimator(x=X[:, 1:]).value


def test_booleans_count_as_zero_and_one():
    mixed = pd.DataFrame({"size": X[:, 0], "flag": X[:, 1] > 4})
    assert run_estimator(x=mixed).value == run_estimator(x=mixed.astype(float)).value
    assert run_estimator(x=X > 4).value == pytest.approx(
        run_estimator(x=1.0 * (X > 4)).value, rel=1e-6
    )


INVALID_CALLS = {
    "NaN .* at row 2, column 1": lambda: run_estimator(x=np.where(X == 5, np.nan, X)),
    "infinite value at row 0": lambda: run_estimator(x=jnp.asarray([np.inf, 1])),
    "NaN .* at row 0, column 'b'": lambda: run_estimator(
        x=pd.DataFrame({"a": [1.0], "b": [np.nan]})
    ),
    "pass only x": lambda: run_estimator(x=rj.datasets.penguins()),
    "masked": lambda: run_estimator(x=np.ma.masked_equal(X, 5)),
    "empty": lambda: run_estimator(x=np.zeros((0, 3))),
    "x is empty": lambda: run_estimator(x=[]),
    r"shape \(n, d\)": lambda: run_estimator(x=np.ones((3, 2, 2))),
    "differ in length": lambda: run_estimator(x=[[1, 2], [3]]),
    "column 'name'": lambda: run_estimator(x=pd.DataFrame({"size": [1.0], "name": ["a"]})),
    "real numbers, not complex": lambda: run_estimator(x=X + 1j),
    "rescale": lambda: run_estimator(x=X * 1e60),
    "overflow": lambda: run_estimator(rj.Linear(1e25), X * 1e25),
    "underflow": lambda: run_estimator(rj.Linear(1e-25), X * 1e-25),
    "radius must not be negative": lambda: rj.Linear(-1),
    "radius must be finite": lambda: rj.Kernel(rj.RBF(), np.nan),
    "must not be negative, but is -2": lambda: rj.MLP((3,), (1, -2)),
    "not a flag": lambda: rj.TwoLayer(bias=True),
    "from 1 to inf": lambda: rj.Linear(norm=0.5),
    "gamma must be positive": lambda: rj.RBF(0),
    "3 entries, but there are 2 layers": lambda: rj.MLP((3,), (1, 1, 1)),
    "activation must be one of": lambda: rj.TwoLayer(activation="gelu"),
    "not positive semidefinite: its eigenvalues range from -1": lambda: rj.Precomputed(
        [[1, 2], [2, 1]]
    ),
    "not positive semidefinite": lambda: rj.Precomputed(np.diag([-1.0] + [1e4] * 199)),
    "not symmetric": lambda: run_estimator(rj.Kernel(rj.Precomputed()), [[1, 0.5], [0, 1]]),
    "must be square": lambda: run_estimator(rj.Kernel(rj.Precomputed())),
    "kernel's Gram matrix is not positive": lambda: run_estimator(
        rj.Kernel(lambda a, b: jnp.abs(a - b).sum())
    ),
    "jax.numpy": lambda: run_estimator(rj.Kernel(lambda a, b: np.dot(a, b))),
    "but x has 6 rows": lambda: run_estimator(rj.Finite(X.T)),
    r"got a model \(Linear\)": lambda: run_estimator(MODEL),
    "fitted model": lambda: run_estimator(FittedModel()),
    "call it": lambda: run_estimator(rj.Linear),
    r"rj\.Kernel\(RBF": lambda: run_estimator(rj.RBF()),
    "fails on a row": lambda: run_estimator(rj.Parametric(MODEL, rj.Ball(1)), X.T),
    "one row to one number": lambda: run_estimator(rj.Parametric(X[0], rj.Ball(1), jnp.outer)),
    "constraint must be": lambda: rj.Parametric(MODEL, 1.0),
    "key must be": lambda: run_estimator(key=None),
    "draws must be between": lambda: run_estimator(draws=0),
    "draws must be an integer": lambda: run_estimator(draws="many"),
    "n <= 20": lambda: run_estimator(x=np.ones(21), draws="all"),
    "continuous": lambda: rj.gaussian(rj.Linear(), X, key=0, draws="all"),
    "at least 2 rows": lambda: rj.discrepancy(rj.Linear(), X[:1], key=0),
    "delta must lie": lambda: run_estimator(delta=1),
    "convention must be one of": lambda: run_estimator(convention="vapnik"),
    "Optax optimi[sz]er": lambda: run_estimator(solver="adam"),
    r"multipliers must have shape \(draws, 6\)": lambda: rj.suprema(
        rj.Linear(), X, np.ones((6, 2))
    ),
}


@pytest.mark.parametrize("message", INVALID_CALLS)
def test_invalid_input_error_names_the_cause(message):
    with pytest.raises((ValueError, TypeError), match=message):
        INVALID_CALLS[message]()


def test_estimator_raises_under_jit():
    with pytest.raises(TypeError, match=r"rj\.suprema"):
        jax.jit(lambda: rj.rademacher(rj.Linear(), X, key=0).value)()


def test_invalid_traced_argument_gives_nan():
    assert np.isnan(jax.jit(lambda radius: rj.upper_bound(rj.Linear(radius), X))(-1.0))
    cls = rj.Kernel(rj.Precomputed())
    assert np.isnan(jax.jit(lambda gram: rj.upper_bound(cls, gram))(-np.eye(3)))


HUGE_ARRAY = np.broadcast_to(np.int8(1), (2**17, 2**17))
OVERSIZED_CALLS = {
    "one draw": lambda: rj.suprema(
        rj.MLP((2**16,) * 8, activation="tanh"), X, np.ones((1, len(X)))
    ),
    "a sample of shape": lambda: rj.rademacher(rj.Stumps(), HUGE_ARRAY, key=0),
    r"shape \(131072, 131072\)": lambda: rj.upper_bound(rj.TwoLayer(), HUGE_ARRAY),
    "checking a Gram matrix": lambda: rj.Precomputed(HUGE_ARRAY),
    "multipliers": lambda: rj.multipliers(0, 2**16, 2**16),
}


@pytest.mark.parametrize("message", OVERSIZED_CALLS)
def test_problem_larger_than_memory_is_rejected(message, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: types.SimpleNamespace(total=8e9))
    monkeypatch.setattr("radjax._core.memory.get_accelerator_bytes", lambda: 0)
    with pytest.raises(ValueError, match=f"{message}.* GB of memory, but this machine has 8.0 GB"):
        OVERSIZED_CALLS[message]()
