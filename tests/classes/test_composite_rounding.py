"""Float32 rounding must neither lower a composite's upper bound nor add spurious members."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import radjax as rj
from tests.support import oracles
from tests.support.random_classes import compute_signs

X = np.arange(1.0, 9)[:, None] * 0.37 - 1.5
TABLE, TARGET = np.hsplit(np.random.default_rng(0).normal(size=(8, 6)), [5])
LINEAR_TABLE = X * np.linspace(-1, 1, 201)


def enumerate_estimate(cls):
    return rj.rademacher(cls, X, key=0, draws="all", convention="mohri")


def enumerate_complexity(table):
    return oracles.compute_finite_suprema(table, oracles.enumerate_signs(8), "mohri").mean()


@pytest.mark.parametrize("offset", [1e6, 1e8])
def test_builtin_operators_preserve_table_precision(offset):
    shifted = rj.Finite(TABLE + offset)
    target = TARGET + offset
    for cls, table in [
        (rj.power_loss(shifted, target, 2), (TABLE - TARGET) ** 2),
        (rj.sign(rj.shift(shifted, -target)), compute_signs(TABLE - TARGET)),
        (rj.compose(jnp.tanh, rj.shift(shifted, -target), lipschitz=1), np.tanh(TABLE - TARGET)),
    ]:
        estimate = enumerate_estimate(cls)
        assert estimate.exact
        expected = enumerate_complexity(table)
        assert (estimate.lower, estimate.upper) == pytest.approx((expected, expected), rel=1e-5)
        assert rj.upper_bound(cls, X, convention="mohri") >= expected
    with pytest.raises(ValueError, match="inputs lose precision"):
        enumerate_estimate(rj.loss_class(jnp.subtract, shifted, target[:, 0]))


def test_searched_interval_is_valid_with_a_large_offset():
    for cls, table in [
        (rj.power_loss(rj.shift(rj.Linear(), 1e8), TARGET + 1e8, 2), (LINEAR_TABLE - TARGET) ** 2),
        (rj.power_loss(rj.Linear(), TARGET + 1e6, 2), (LINEAR_TABLE - TARGET - 1e6) ** 2),
        (rj.compose(jax.nn.sigmoid, rj.Linear(1e-8), lipschitz=0.25), 1e-8 * LINEAR_TABLE / 4),
    ]:
        estimate = enumerate_estimate(cls)
        assert estimate.lower <= estimate.value <= enumerate_complexity(table) <= estimate.upper


@pytest.mark.slow
def test_rounding_adds_no_sign_patterns():
    def compute_dot_product(left, right):
        return left @ right

    min_complexity = enumerate_complexity(compute_signs(X * [-1, 1]))
    max_complexity = enumerate_complexity(compute_signs(LINEAR_TABLE))
    for cls in (rj.Kernel(compute_dot_product), rj.Linear(0.3) + 0.1 * rj.Linear(3.0)):
        estimate = enumerate_estimate(rj.sign(cls))
        assert min_complexity <= estimate.value <= max_complexity <= estimate.upper
    saturated = rj.compose(jnp.tanh, rj.Linear(20.0), lipschitz=1)
    assert enumerate_estimate(rj.sign(rj.shift(saturated, -1))).lower <= 0
