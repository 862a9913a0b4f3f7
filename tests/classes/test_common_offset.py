"""Without the absolute value, a common offset changes neither an estimate nor its accuracy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import radjax as rj
from radjax._ops import row_centering
from tests.support import oracles

OFFSETS = {
    "100": lambda row_count: 100.0,
    "1e4": lambda row_count: 1e4,
    "per row": lambda row_count: 1e4 * np.random.default_rng(1).normal(size=(row_count, 1)),
}


def create_returns(row_count, column_count=6, seed=0):
    return np.random.default_rng(seed).normal(0, 0.05, (row_count, column_count))


def compute_expected(table, multipliers):
    """Return the mean supremum after subtracting the mean column in float64."""
    table = np.asarray(table, np.float64)
    return oracles.compute_finite_suprema(
        table - table.mean(1, keepdims=True), multipliers, "mohri"
    ).mean()


@pytest.mark.further_cases_slow
@pytest.mark.parametrize("offset", OFFSETS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("row_count", [60, 700], ids=["host", "device"])
def test_table_estimate_ignores_common_offset(row_count, dtype, offset):
    table = (create_returns(row_count) + OFFSETS[offset](row_count)).astype(dtype)
    expected = compute_expected(table, oracles.sample_signs(20_000, row_count))
    adaptive = rj.rademacher(rj.Finite(), table, key=0, convention="mohri")
    assert adaptive.value == pytest.approx(expected, rel=0.04) and not adaptive.capped
    assert 0.9 * expected < adaptive.lower <= expected <= adaptive.upper < 1.15 * expected
    assert adaptive.closed_form == pytest.approx(
        float(rj.upper_bound(rj.Finite(), table, convention="mohri"))
    )

    signs = rj.multipliers(0, 64, row_count)
    fixed = rj.rademacher(rj.Finite(table), table, key=0, draws=64, convention="mohri")
    assert fixed.value == pytest.approx(compute_expected(table, signs), rel=1e-5)
    assert 0 < fixed.lower <= expected <= fixed.upper < 2 * expected
    uncentered = oracles.compute_finite_suprema(table, signs, "mohri")
    oracles.assert_close(fixed.suprema, uncentered)
    oracles.assert_close(rj.suprema(rj.Finite(), table, signs, convention="mohri"), uncentered)


@pytest.mark.parametrize("estimator", [rj.gaussian, rj.discrepancy])
@pytest.mark.parametrize("draws", [None, 2000])
def test_gaussian_and_discrepancy_ignore_common_offset(estimator, draws):
    table = create_returns(60)
    multipliers = rj.multipliers(1, 20_000, 60, estimator.__name__)
    expected = compute_expected(table, multipliers)
    estimate = estimator(
        rj.Finite(), table + OFFSETS["per row"](60), key=0, draws=draws, convention="mohri"
    )
    assert estimate.value == pytest.approx(expected, rel=0.04)
    assert 0.9 * expected < estimate.lower <= expected <= estimate.upper < 1.4 * expected


def test_chunked_device_table_ignores_common_offset(monkeypatch):
    monkeypatch.setattr(row_centering, "MAX_SAMPLED_ENTRIES", 2**10)
    monkeypatch.setattr("radjax._ops.table.MAX_CHUNK_ROWS", 256)
    table = jnp.asarray(create_returns(700) + OFFSETS["per row"](700), jnp.float32)
    signs = rj.multipliers(0, 64, 700)
    estimate = rj.rademacher(rj.Finite(), table, key=0, draws=64, convention="mohri")
    assert estimate.value == pytest.approx(compute_expected(table, signs), rel=1e-5)
    oracles.assert_close(estimate.suprema, oracles.compute_finite_suprema(table, signs, "mohri"))
    # An accelerator's array is never viewed as NumPy's.
    np.testing.assert_allclose(
        row_centering.center_rows(table), row_centering.center_rows(np.array(table)), atol=1e-7
    )
    np.testing.assert_allclose(
        row_centering.compute_row_means(table), np.float64(table).mean(1), rtol=0, atol=1e-7
    )


A = create_returns(12)
B = create_returns(12, 3, seed=2)
H = 1e7 * np.random.default_rng(3).normal(size=(12, 1))
COMPOSITES = {
    "shift": (rj.shift(rj.Finite(A), H), A),
    "shift of Linear": (rj.shift(rj.Linear(norm=1), 1e7), np.hstack([A, -A])),
    "scaled": (-3 * rj.Finite(A + H), -3 * A),
    "hull": (rj.hull(rj.Finite(A + H)), A),
    "sum": (rj.Finite(A + H) + rj.Finite(B), (A[:, :, None] + B[:, None]).reshape(12, -1)),
    "union": (rj.union(rj.Finite(A + H), rj.shift(rj.Finite(B), H)), np.hstack([A, B])),
    "stack": (rj.stack(rj.Finite(A + H), rj.Finite(A - H)), 2 * A),
    "loss": (rj.power_loss(rj.Finite(A), -100, 1), A),
}


@pytest.mark.parametrize("name", COMPOSITES)
def test_composite_estimate_ignores_common_offset(name):
    cls, table = COMPOSITES[name]
    expected = oracles.compute_finite_suprema(table, oracles.enumerate_signs(12), "mohri").mean()
    for draws, rtol in [("all", 0.005), (None, 0.2), (2000, 0.2)]:
        estimate = rj.rademacher(cls, A, key=0, draws=draws, convention="mohri")
        assert estimate.value == pytest.approx(expected, rel=rtol / 4)
        assert (
            (1 - rtol) * expected
            < estimate.lower
            <= expected
            <= estimate.upper
            < (1 + rtol) * expected
        )


def test_union_keeps_the_difference_between_its_offsets():
    cls = rj.union(rj.Finite(A + 100), rj.Finite(B + 101))
    expected = oracles.compute_finite_suprema(
        np.hstack([A, B + 1]), oracles.enumerate_signs(12), "mohri"
    ).mean()
    estimate = rj.rademacher(cls, A, key=0, draws="all", convention="mohri")
    assert (
        expected * (1 - 1e-4) < estimate.lower <= expected <= estimate.upper < expected * (1 + 1e-4)
    )


def test_parametric_estimate_with_fixed_draws_ignores_common_offset():
    cls = rj.Parametric(jnp.zeros(6), rj.Ball(1.0), apply=lambda weights, row: row @ weights + 100)
    estimate = rj.rademacher(cls, A, key=0, draws=32, convention="mohri")
    assert estimate.value == pytest.approx(
        oracles.compute_linear_suprema(A, rj.multipliers(0, 32, 12)).mean() / 2, rel=0.01
    )


def test_table_without_offset_averages_uncentered_suprema():
    estimate = rj.rademacher(rj.Finite(), A, key=0, draws=50, convention="mohri")
    assert estimate.value == pytest.approx(
        oracles.compute_finite_suprema(A, rj.multipliers(0, 50, 12), "mohri").mean()
    )


def test_value_range_includes_the_offset():
    estimate = rj.rademacher(rj.Finite(), A + 100, key=0, draws=4, convention="mohri")
    lower, upper = estimate.expected((99, 101))
    assert lower <= estimate.value <= upper
    with pytest.raises(ValueError, match="contradicted"):
        estimate.expected((-1, 1))


def test_traced_upper_bound_is_valid_with_an_offset():
    bound = jax.jit(lambda table: rj.upper_bound(rj.Finite(), table, convention="mohri"))(A + 100)
    expected = oracles.compute_finite_suprema(A, oracles.enumerate_signs(12), "mohri").mean()
    assert expected <= bound < 2.5 * expected
