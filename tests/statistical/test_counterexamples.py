"""Counterexamples to false statements in the literature, on which radjax must be correct."""

import jax.numpy as jnp
import numpy as np
import pytest

import radjax as rj
from tests.support import oracles


def enumerate_estimate(cls, x, convention="bartlett", estimator=rj.rademacher):
    return estimator(cls, x, key=0, draws="all", convention=convention)


def test_contraction_with_absolute_value_exceeds_lipschitz_factor():
    table = np.array([[0, -1, 1], [1, -1, 0], [1, 0, -1]]).T
    complexity = enumerate_estimate(rj.Finite(), table).value
    assert enumerate_estimate(
        rj.compose(jnp.abs, rj.Finite(), lipschitz=1), table
    ).value == pytest.approx(4 / 3 * complexity)
    assert (
        rj.upper_bound(rj.compose(jnp.abs, rj.hull(rj.Finite()), lipschitz=1), table)
        >= 4 / 3 * complexity
    )


@pytest.mark.parametrize("n", [1, 4])
def test_shift_adds_more_than_its_magnitude_over_root_n(n):
    cls = rj.shift(rj.Linear(0), np.ones(n))
    x = np.ones(n)
    expected = oracles.compute_finite_suprema(np.ones((n, 1)), oracles.enumerate_signs(n)).mean()
    assert 1 / np.sqrt(n) < expected == pytest.approx(enumerate_estimate(cls, x).value)
    assert expected <= rj.upper_bound(cls, x) <= 2 / np.sqrt(n) * (1 + 1e-5)


def test_power_loss_beyond_the_unit_range_has_a_larger_constant():
    x = np.full(4, 10.0)
    h = np.zeros(4)
    expected = (
        100 * oracles.compute_finite_suprema(np.ones((4, 1)), oracles.enumerate_signs(4)).mean()
    )
    assert (
        2 * 2 * enumerate_estimate(rj.Linear(), x).value
        < expected
        <= rj.upper_bound(rj.power_loss(rj.Linear(), h, 2), x)
    )


def test_sums_add_signed_suprema():
    f = np.array([1.0, 2, -1, 3])
    assert (
        enumerate_estimate(rj.Finite(f) + rj.Finite(-f), f).value
        == 0
        < enumerate_estimate(rj.Finite(f), f).value
    )


def test_list_of_kernels_exceeds_the_trace_bound():
    grams = [np.outer(row, row) for row in oracles.enumerate_signs(4)[:8:2]]
    cls = rj.Kernel([rj.Precomputed(gram) for gram in grams])
    x = np.zeros(4)
    expected = np.max(
        [oracles.compute_kernel_suprema(gram, oracles.enumerate_signs(4)) for gram in grams], 0
    ).mean()
    assert (
        2 / 4 * np.sqrt(4) < expected == pytest.approx(enumerate_estimate(cls, x).upper, rel=1e-5)
    )
    assert expected <= rj.upper_bound(cls, x)


def test_interval_of_gammas_exceeds_the_trace_bound():
    cls = rj.Kernel(rj.RBF((1e-3, 1e3)))
    x = np.arange(4.0)
    assert 2 / 4 * np.sqrt(4) < enumerate_estimate(cls, x).value <= rj.upper_bound(cls, x)


def test_vector_contraction_includes_the_value_at_zero():
    cls = rj.compose(lambda v: 1 + v[0], rj.stack(rj.Linear(0), rj.Linear(0)), lipschitz=1)
    x = np.ones(4)
    assert (
        rj.upper_bound(cls, x)
        >= oracles.compute_finite_suprema(np.ones((4, 1)), oracles.enumerate_signs(4)).mean()
        > 0
    )


def test_constant_gate_has_positive_complexity():
    cls = rj.boolean(lambda a, b: 1, rj.Stumps(), rj.Stumps())
    x = np.arange(4.0)
    assert enumerate_estimate(cls, x).value == 0.75 <= rj.upper_bound(cls, x)
    assert rj.upper_bound(cls, x, convention="mohri") == 0


def test_one_draw_of_a_constant_class_is_still_random():
    """A margin that used the range's width, which is zero here, would miss every time."""
    expected = oracles.compute_finite_suprema(np.ones((4, 1)), oracles.enumerate_signs(4)).mean()
    for key in range(10):
        lower, upper = rj.rademacher(rj.Finite(), np.ones(4), key=key, draws=1).expected(
            value_range=(1, 1)
        )
        assert lower <= expected <= upper


def test_equal_columns_do_not_make_a_linear_class_trivial():
    x = np.ones((4, 2))
    expected = np.sqrt(2 / np.pi)
    assert rj.upper_bound(rj.Linear(norm=1), x) >= expected
    assert rj.upper_bound(rj.TwoLayer(), x) >= np.tanh(1) * expected


def test_contraction_does_not_hold_draw_by_draw():
    x = np.array([1.0, -1.0])
    draw = np.ones((1, 2))
    assert rj.suprema(rj.Linear(norm=1), x, draw)[0] == 0
    assert rj.suprema(rj.compose(jnp.abs, rj.Finite(np.c_[x, -x]), lipschitz=1), x, draw)[0] == 2


def test_gaussian_comparison_holds_on_one_row():
    """A factor of ln n would give zero."""
    assert rj.bounds.gaussian_from_rademacher(
        enumerate_estimate(rj.Finite(), [1.0])
    ) >= 2 * np.sqrt(2 / np.pi)


def test_discrepancy_can_exceed_the_trace_bound():
    x = np.array([1.0, -1.0])
    assert (
        rj.upper_bound(rj.Linear(), x)
        < 2
        == pytest.approx(enumerate_estimate(rj.Linear(), x, estimator=rj.discrepancy).upper)
    )
    assert rj.bounds.discrepancy_from_rademacher(enumerate_estimate(rj.Linear(), x)) >= 2 * (
        1 - 1e-6
    )


def test_discrepancy_has_wide_tails():
    """For one function with random signs on two rows, half the splits give +-2; the mean is 0."""
    for values in ([1.0, -1.0], [-1.0, 1.0]):
        estimate = rj.discrepancy(rj.Finite(), values, key=0, draws=1)
        assert abs(estimate.suprema[0]) == 2
        assert estimate.expected(value_range=(-1, 1))[0] == 0


def test_discrepancy_is_invariant_to_row_order():
    half = np.array([[1.0, -1], [-1, 1], [1, -1]])
    stacked = np.concatenate([half, half])
    permuted = stacked[[0, 2, 3, 5, 1, 4]]
    values = [
        enumerate_estimate(rj.Finite(), x, estimator=rj.discrepancy).value
        for x in (stacked, permuted)
    ]
    assert 0 < values[0] == pytest.approx(values[1])
    assert values[0] < 2


def test_risk_bound_needs_the_discrepancy_of_the_loss_class():
    """For a function with risk 1/2, its own discrepancy on a fixed split gives a false bound."""
    f = np.array([-1.0, 1.0])
    split = np.array([[1.0, -1.0]])
    losses = rj.loss_class(lambda p, y: p != y, rj.Finite(f), np.ones(2))
    class_discrepancy, loss_discrepancy = (
        2 * rj.suprema(cls, f, split, convention="mohri")[0] for cls in (rj.Finite(f), losses)
    )
    margin = 3 * np.sqrt(np.log(1 / 0.2) / 4)
    assert 0.5 + class_discrepancy + margin < 0.5 < 0.5 + loss_discrepancy + margin


def test_single_function_has_entropy_zero_but_not_complexity_zero():
    table = np.array([[1.0], [-1], [1], [-1]])
    assert rj.bounds.empirical_vc_entropy(table) == rj.bounds.empirical_vc_dimension(table) == 0
    assert (
        min(rj.bounds.vc_entropy(0, 4), rj.bounds.vc_dimension(0, 4))
        >= enumerate_estimate(rj.Finite(), table).value
        > 0
    )
