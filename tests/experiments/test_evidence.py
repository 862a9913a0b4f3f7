"""The simulations' oracles are exact, and their failure rates detect an invalid bound."""

import functools
import itertools

import numpy as np
import pytest
from scipy import stats

from experiments.evidence import dependence, detection, intervals, oracles, theorems
from experiments.evidence.__main__ import SECTIONS, main
from experiments.evidence.failure_rates import (
    CONTROL,
    DELTA,
    IntervalResult,
    IntervalTrial,
    UpperBoundResult,
    is_rate_exceeded,
    run_simulations,
)
from experiments.evidence.population import LOW_NOISE, PURE_NOISE, Population
from experiments.tables import format_row
from tests.support.marks import mark_slow


def test_two_value_mean_matches_enumeration():
    column = np.repeat([1.0, 0.3], [3, 6])[:, None]
    expected = pytest.approx(oracles.compute_table_mean(oracles.enumerate_signs(9), column))
    assert oracles.compute_two_value_mean((1.0, 0.3), (3, 6)) == expected
    assert oracles.compute_kernel_ball_mean((column @ column.T)[None]) == expected


@pytest.mark.parametrize(
    ("kind", "multipliers"),
    [("rademacher", oracles.enumerate_signs(4)), ("discrepancy", oracles.enumerate_splits(4))],
)
def test_bin_mean_matches_enumeration(kind, multipliers):
    samples = np.array(list(itertools.product((0, 0, 1), repeat=4)))
    expected = np.abs(multipliers @ samples.T).mean()
    assert oracles.compute_bin_mean(kind, 4, 1 / 3) == pytest.approx(expected)


def test_population_risk_matches_the_error_on_a_large_sample(rng):
    population = Population.create(4, 3, 0.5)
    predictions = population.x[:, :3].argmax(1)
    indices, y = population.draw_indices(100_000, rng)
    expected = np.mean(predictions[indices] != y)
    assert population.compute_risk(predictions) == pytest.approx(expected, abs=0.006)


@pytest.mark.further_cases_slow
@pytest.mark.parametrize("noise", [LOW_NOISE, PURE_NOISE])
@pytest.mark.parametrize(
    ("simulation", "trial_count"),
    [(theorems.simulate_finite_class, 60), (theorems.simulate_norm_balls, 30)],
)
def test_theorems_exceed_delta_only_in_the_control(simulation, trial_count, noise):
    results = run_simulations([functools.partial(simulation, noise)], trial_count)
    assert len(results) >= 7
    for result in results:
        is_exceeded = result.failures.sum() > stats.binom.isf(0.001, trial_count, DELTA)
        assert is_exceeded == result.name.startswith(CONTROL), result.name
        assert is_rate_exceeded(result.failures, DELTA) == is_exceeded, result.name
        assert noise == PURE_NOISE or result.bounds.max() < 1, result.name


@pytest.mark.parametrize(
    ("lower", "upper", "rates"),
    [
        (0, 2, "0.00% | 0.00%"),
        (1.1, 2, "100.00% | 0.00%"),
        (0, 0.9, "0.00% | 100.00%"),
        (0, np.nan, "0.00% | 100.00%"),
    ],
)
def test_interval_result_counts_each_bound_separately(lower, upper, rates):
    result = IntervalResult("case", 1.0, [IntervalTrial(lower, upper, True, False, 1.5, 0.1)] * 20)
    assert format_row(*result.format_cells()) == f"| case | 20 | {rates} | 100% | 0% | 100.0% |"
    assert result.exceeds_allowed_rate == ("100" in rates)


def test_interval_trial_detects_sampled_bounds():
    """It searches the text of `Estimate.explain`, so a change of that text must fail here."""
    case = intervals.build_sign_case("case", intervals.RARELY_LOW, "mohri", draws=1024)
    trial = case.run_trial(0)
    assert trial.is_lower_sampled
    assert trial.is_upper_sampled


@pytest.mark.further_cases_slow
@pytest.mark.parametrize(
    "simulation",
    [dependence.simulate_duplicates, dependence.simulate_subjects, dependence.simulate_chain],
)
def test_dependent_rows_exceed_delta_only_in_the_control(simulation):
    for result in run_simulations([simulation], 40):
        is_exceeded = result.failures.sum() > stats.binom.isf(0.01, 40, DELTA)
        assert is_exceeded == result.name.startswith(CONTROL), result.name


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["correlated, sorted by one feature", "12 binary features", "random walk"]
)
def test_detection_flags_only_dependent_rows(name, rng):
    for _ in range(5):
        assert any(detection.run_trial(name, rng)) == (name in detection.DEPENDENT_SAMPLERS)


def test_command_fails_on_an_invalid_bound(monkeypatch, capsys):
    ones = np.ones(20)
    results = [
        UpperBoundResult("valid", ones, ones),
        UpperBoundResult("invalid", ones / 4, ones),
        UpperBoundResult(f"{CONTROL}invalid", ones / 4, ones),
    ]
    monkeypatch.setattr(theorems, "run_section", lambda trial_count: results)
    with pytest.raises(SystemExit, match=r"allows: invalid$"):
        main(["theorems"])
    assert "| invalid | 20 | 100.00% | 100% | 100% | -0.750 |" in capsys.readouterr().out


@pytest.mark.parametrize(
    "section", [name if name == "theorems" else mark_slow(name) for name in SECTIONS]
)
def test_section_prints_a_rectangular_table(section, capsys):
    main([section, "--trials", "1"])
    rows = [line for line in capsys.readouterr().out.splitlines() if line.startswith("|")]
    assert len(rows) > 2
    assert len({row.count("|") for row in rows}) == 1
