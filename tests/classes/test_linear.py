"""`Linear` and `Finite` against float64 oracles, at sizes and scales that take special paths."""

import jax
import numpy as np
import pytest

import radjax as rj
from tests.support import oracles
from tests.support.marks import mark_slow
from tests.support.oracles import assert_close


@pytest.mark.parametrize("norm", [1, 1.01, 1.5, 2, 3, np.inf])
def test_linear_matches_oracle_on_raw_data_in_any_norm(norm, penguins):
    signs = oracles.sample_signs(40, len(penguins))
    expected = oracles.compute_linear_suprema(penguins / 1024, signs, 3.0 * 1024, norm, 0.7)
    assert_close(rj.suprema(rj.Linear(3.0, norm, 0.7), penguins, signs), expected)


@pytest.mark.further_cases_slow
@pytest.mark.parametrize(
    ("n", "d"), [(1, 1), mark_slow(2, 1), mark_slow(33, 2), (2049, 3), (70_001, 2), (300, 9000)]
)
def test_linear_and_finite_match_oracle_at_boundary_sizes(n, d, rng):
    x = rng.normal(100, 1, (n, d)).astype(np.float32)
    signs = np.asarray(rj.multipliers(0, 20, n))
    assert_close(
        rj.rademacher(rj.Linear(norm=1), x, key=0, draws=20).suprema,
        oracles.compute_linear_suprema(x, signs, norm=1),
    )
    assert_close(
        rj.suprema(rj.Finite(), x, signs, convention="mohri"),
        oracles.compute_finite_suprema(x, signs, "mohri"),
    )


def test_discrepancy_keeps_precision_with_a_large_offset(rng):
    x = rng.normal(1.7e9, 1, (400, 3))
    splits = rj.multipliers(0, 50, 400, "discrepancy")
    assert_close(
        rj.discrepancy(rj.Linear(), x, key=0, draws=50).suprema,
        oracles.compute_linear_suprema(x - 1.7e9, splits),
    )


@pytest.mark.parametrize("scale", [1e-25, 1e25])
def test_linear_estimate_is_proportional_to_extreme_scales(scale, rng):
    x = rng.normal(size=(50, 3))
    unscaled, scaled = (
        rj.rademacher(rj.Linear(), x * factor, key=0, draws=200) for factor in (1, scale)
    )
    for field in ("value", "lower", "upper"):
        assert getattr(scaled, field) / scale == pytest.approx(getattr(unscaled, field), rel=1e-4)


@pytest.mark.parametrize("seed", range(6))
def test_upper_bound_exceeds_rademacher_and_gaussian_complexity(seed):
    rng = np.random.default_rng(seed)
    x = rng.standard_t(3, (10, 3)) * rng.uniform(0, 3, 3) + rng.choice([0, 5])
    for multipliers in (oracles.enumerate_signs(10), rng.normal(size=(20_000, 10))):
        for norm in (1, 1.5, 2, np.inf):
            expected = oracles.compute_linear_suprema(x, multipliers, 2.0, norm, seed % 2).mean()
            assert expected <= rj.upper_bound(rj.Linear(2.0, norm, seed % 2), x) <= 3 * expected
        for convention in ("bartlett", "mohri"):
            expected = oracles.compute_finite_suprema(x, multipliers, convention).mean()
            assert expected <= rj.upper_bound(rj.Finite(), x, convention=convention)


def test_adaptive_estimate_is_zero_for_zero_data_or_radius():
    for cls, x in ((rj.Linear(), np.zeros((50, 3))), (rj.Linear(0.0), np.ones((50, 3)))):
        estimate = rj.rademacher(cls, x, key=0)
        assert (estimate.lower, estimate.value, estimate.upper) == (0, 0, 0)


def test_x64_mode_gives_float64_accuracy(penguins):
    signs = oracles.sample_signs(10, len(penguins))
    with jax.enable_x64(True):
        assert_close(
            rj.suprema(rj.Linear(), penguins, signs),
            oracles.compute_linear_suprema(penguins, signs),
            1e-12,
        )
        expected = oracles.compute_kernel_suprema(oracles.compute_rbf_gram(penguins, 1e-4), signs)
        assert_close(rj.suprema(rj.Kernel(rj.RBF(1e-4)), penguins, signs), expected, 1e-10)


@pytest.mark.parametrize("offset", [1e4, 1e6, 1e9])
def test_enumerated_interval_covers_rounding_of_a_large_offset(offset, rng):
    x = offset * rng.normal(size=(8, 1)) + rng.normal(size=(8, 3))
    estimate = rj.rademacher(rj.Finite(), x, key=0, draws="all", convention="mohri")
    expected = oracles.compute_finite_suprema(x, oracles.enumerate_signs(8), "mohri").mean()
    assert estimate.lower <= expected <= estimate.upper


def test_single_function_has_zero_signed_complexity(rng):
    estimate = rj.rademacher(
        rj.Finite(), rng.normal(size=8), key=0, draws="all", convention="mohri"
    )
    assert (estimate.lower, estimate.value, estimate.upper) == pytest.approx((0, 0, 0), abs=1e-15)


@pytest.mark.xla_optimized
@pytest.mark.parametrize(
    ("kind", "norm"),
    [("rademacher", 1), mark_slow("rademacher", 2), mark_slow("discrepancy", 3)],
)
def test_large_table_is_rounded_only_within_the_tolerance(kind, norm, rng):
    n = 8301
    cls = rj.Linear(2, norm, bias=0.1)
    signs = rj.multipliers(0, 300, n, kind)
    normal_rows = rng.normal(size=(n, 5))

    def compute_error(x):
        expected = oracles.compute_linear_suprema(x, signs, 2, norm, 0.1)
        actual = getattr(rj, kind)(cls, x, key=0, draws=300).suprema
        return np.abs(actual - expected).max() / expected.mean()

    assert 5e-6 < compute_error(normal_rows) < 1e-3, "fixed point was not used"
    for x in (
        normal_rows * 1e25,
        normal_rows * [1, 1e-30, 0, 1e3, 1],
        normal_rows + 1e6,
        normal_rows > 1,
    ):
        assert compute_error(x.astype(float)) < 1e-3
    # One outlier makes the quantization step exceed the other rows, whose errors are correlated.
    x = normal_rows.round().clip(-1, 1)
    x[1] = 1e5
    assert compute_error(x) < 5e-6


def test_cpu_without_int8_products_uses_float32(monkeypatch, rng):
    monkeypatch.setattr("radjax._ops.backend.is_x86_without_vnni", lambda: True)
    x = rng.normal(size=(8201, 2)).astype(np.float32)
    actual = rj.rademacher(rj.Linear(norm=1), x, key=0, draws=16).suprema
    oracles.assert_close(
        actual, oracles.compute_linear_suprema(x, rj.multipliers(0, 16, len(x)), norm=1), 3e-6
    )
