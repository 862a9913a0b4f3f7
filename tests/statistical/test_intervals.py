"""Simulated coverage of confidence intervals, with fixed seeds."""

import math

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import radjax as rj
from radjax.bounds._confidence import StoppingRule, Truncation, compute_lower_confidence_limit
from tests.support import oracles
from tests.support.coverage import SMALL_SAMPLE as X
from tests.support.coverage import compute_max_miss_count, count_misses
from tests.support.marks import mark_slow

CLASSES = {
    "linear": (rj.Linear(norm=1), np.hstack([X, -X])),
    "finite": (rj.Finite(), X),
    "stumps": (rj.Stumps(), oracles.build_stump_table(X)),
}


@pytest.mark.further_cases_slow
@pytest.mark.parametrize(
    ("name", "kind"),
    [
        *((name, "rademacher") for name in CLASSES),
        *(("linear", kind) for kind in ("gaussian", "discrepancy")),
        *(
            mark_slow(name, kind)
            for name in ("finite", "stumps")
            for kind in ("gaussian", "discrepancy")
        ),
    ],
)
def test_interval_has_nominal_coverage_with_fixed_and_adaptive_draws(name, kind):
    cls, table = CLASSES[name]
    if kind == "gaussian":
        multipliers = np.random.default_rng(2).normal(size=(400_000, 12))
    else:
        multipliers = (
            oracles.enumerate_signs(12) if kind == "rademacher" else oracles.enumerate_splits(12)
        )
    expected = oracles.compute_finite_suprema(table, multipliers, "mohri").mean()
    for options in ({"draws": 1}, {"draws": 40}, {"rtol": 0.03}):
        runs = [
            getattr(rj, kind)(cls, X, key=key, delta=0.3, convention="mohri", **options)
            for key in range(120)
        ]
        intervals = [(run.lower, run.upper) for run in runs]
        assert count_misses(intervals, expected) <= compute_max_miss_count(120, 0.3)
    assert np.median([(run.upper - run.lower) / run.stderr for run in runs]) < 12


SAMPLERS = {
    # name: (sampler, mean, sub-Gaussian scale, minimum value or None)
    "normal": (lambda rng, count: rng.normal(1, 1, count), 1.0, 1.0, None),
    "normal with a loose scale": (lambda rng, count: rng.normal(1, 0.2, count), 1.0, 3.0, None),
    "rare zero": (lambda rng, count: 1.0 * (rng.random(count) > 0.01), 0.99, 0.5, 0.0),
    "heavy tail": (lambda rng, count: rng.pareto(2.5, count), 1 / 1.5, math.inf, 0.0),
}


@pytest.mark.further_cases_slow
@pytest.mark.parametrize("name", SAMPLERS)
def test_confidence_limit_holds_under_adversarial_stopping(name, rng):
    sample, mean, scale, min_value = SAMPLERS[name]
    stopping_rule = StoppingRule(32, 512, 0.05)
    truncation = (
        Truncation.from_sub_gaussian(0.0, scale, stopping_rule)
        if min_value is None
        else Truncation(min_value)
    )
    miss_count = 0
    for _ in range(500):
        values = sample(rng, 512)
        counts = (4, 16, 32, 64, 100, 160, 256, 400, 512)
        limits = (
            compute_lower_confidence_limit(
                values[:count],
                scale,
                truncation,
                stopping_rule.predict_block_draw_counts(values[:count]),
                0.1,
            )
            for count in counts
        )
        miss_count += max(limits) > mean
    assert miss_count <= compute_max_miss_count(500, 0.1)


def test_interval_is_as_narrow_as_the_classical_ones(standardized):
    n = len(standardized)
    log_inverse_delta = math.log(2 / 0.05)
    scale = 2 / n * min(np.linalg.norm(standardized), 2 * np.linalg.norm(standardized, 2))
    for draws in (50, 5000):
        estimate = rj.rademacher(rj.Linear(), standardized, key=0, draws=draws)
        assert estimate.upper - estimate.lower <= 2.02 * scale * math.sqrt(
            2 * log_inverse_delta / draws
        )
    assert estimate.upper - estimate.lower <= 7 * estimate.stderr


def test_adaptive_stopping_meets_rtol_or_reports_the_cap(standardized):
    estimate = rj.rademacher(rj.Linear(), standardized, key=0)
    assert 0.007 < estimate.stderr / estimate.value <= 0.01
    assert not estimate.capped

    class FirstColumn(rj.FunctionClass):
        def signed_suprema(self, x, multipliers):
            return multipliers @ x[:, 0]

    # One function has mean supremum zero, so no number of draws gives a relative error.
    capped = rj.rademacher(FirstColumn(), standardized, key=0, rtol=0.05, convention="mohri")
    assert (capped.capped, capped.draws) == (True, 800)
    assert "cap" in capped.explain()


def test_inexact_class_keeps_a_valid_lower_bound():
    class InexactClass(rj.FunctionClass):
        def signed_suprema(self, x, multipliers):
            return (multipliers @ x[:, :2]).max(1)

    expected = oracles.compute_finite_suprema(X[:, :2], oracles.enumerate_signs(12)).mean()
    runs = [rj.rademacher(InexactClass(), X, key=key, draws=200, delta=0.2) for key in range(100)]
    intervals = [(run.lower, run.upper) for run in runs]
    assert count_misses(intervals, expected) <= compute_max_miss_count(100, 0.2)
    assert all(run.lower > 0.7 * expected and run.upper == math.inf for run in runs)


@pytest.mark.further_cases_slow
@pytest.mark.parametrize("draws", [mark_slow(1), 64])
@pytest.mark.parametrize("kind", ["rademacher", "gaussian", "discrepancy"])
def test_expected_covers_the_population_value(kind, draws, rng):
    """Four functions whose values are independent fair signs: the sums are binomial, or normal."""
    n = 400
    if kind == "gaussian":
        sums = rng.normal(0, math.sqrt(n), (10**5, 4))
    else:
        sums = 2 * rng.binomial(n, 0.5, (10**5, 4)) - n
    expected = 2 / n * (sums if kind == "discrepancy" else np.abs(sums)).max(1).mean()
    intervals = [
        getattr(rj, kind)(
            rj.Finite(), rng.choice([-1.0, 1.0], (n, 4)), key=key, draws=draws, delta=0.2
        ).expected((-1, 1))
        for key in range(100)
    ]
    assert count_misses(intervals, expected) <= compute_max_miss_count(100, 0.2)
    assert max(upper for _, upper in intervals) < 0.8


def test_expected_allows_for_rows_that_the_sample_missed():
    """A function that is 1 with probability 1/n is zero on a third of all samples."""
    n = 200
    counts = np.arange(30)
    mean_abs_sums = [
        stats.binom.pmf(np.arange(k + 1), k, 0.5) @ np.abs(2 * np.arange(k + 1) - k) for k in counts
    ]
    expected = 2 / n * stats.binom.pmf(counts, n, 1 / n) @ mean_abs_sums
    estimate = rj.rademacher(rj.Finite(), np.zeros(n), key=0)
    assert estimate.upper == 0 < expected < estimate.expected((0, 1))[1]


def test_one_draw_gives_mcdiarmids_margin(rng):
    estimate = rj.rademacher(rj.Stumps(), rng.normal(size=(5000, 2)), key=0, draws=1)
    margin = math.sqrt(8 * math.log(2 / 0.05) / 5000)
    assert estimate.expected() == pytest.approx(
        (max(estimate.value - margin, 0), estimate.value + margin)
    )


def test_expected_needs_a_range_for_the_population(standardized):
    estimate = rj.rademacher(rj.Linear(), standardized, key=0, draws=10)
    with pytest.raises(ValueError, match="value_range"):
        estimate.expected()
    with pytest.raises(ValueError, match="contradicted"):
        estimate.expected((-1, 1))
    lower, upper = estimate.expected((-6, 6))
    assert lower < estimate.value < upper


def test_exact_user_class_gets_a_sampled_upper_bound(standardized):
    class Box(rj.FunctionClass):
        exact = True

        def signed_suprema(self, x, multipliers):
            return jnp.abs(multipliers @ x).sum(1)

        def profile(self, x, question, parts):
            return rj.Profile(envelope=jnp.linalg.norm(jnp.abs(x).sum(1)))

    builtin, subclass = (
        rj.rademacher(cls, standardized, key=0, draws=2000)
        for cls in (rj.Linear(norm=np.inf), Box())
    )
    assert subclass.value == pytest.approx(builtin.value, rel=1e-5)
    assert subclass.value < subclass.upper < 1.1 * subclass.value


def test_upper_bound_is_never_negative(rng):
    x = rng.choice([-1.0, 1.0], 20_000)
    runs = [
        rj.rademacher(rj.Finite(), x, key=key, draws=16, delta=0.9, convention="mohri")
        for key in range(60)
    ]
    assert all(0 <= run.upper <= run.expected((-1, 1))[1] for run in runs)
