"""An estimate with a control variate has the mean and the coverage of plain draws."""

import math

import numpy as np
import pytest
from scipy import stats

import radjax as rj
from radjax._estimation.variance_reduction import build_control_variate
from tests.support import oracles
from tests.support.coverage import SMALL_SAMPLE as X
from tests.support.coverage import compute_max_miss_count, count_misses
from tests.support.marks import mark_slow


@pytest.mark.parametrize("name", ["linear", mark_slow("kernel")])
def test_control_variate_keeps_the_mean_and_the_coverage(name):
    signs = oracles.enumerate_signs(len(X))
    if name == "linear":
        cls = rj.Linear(2, bias=1)
        suprema = oracles.compute_linear_suprema(X, signs, 2, bias=1)
    else:
        cls = rj.Kernel(rj.RBF(0.3), 2)
        suprema = oracles.compute_kernel_suprema(oracles.compute_rbf_gram(X, 0.3), signs, 2)
    runs = [rj.rademacher(cls, X, key=key, rtol=0.004, delta=0.4) for key in range(150)]
    expected = suprema.mean()
    assert sum(run.upper < expected for run in runs) <= compute_max_miss_count(150, 0.2)
    intervals = [(run.lower, run.upper) for run in runs]
    assert count_misses(intervals, expected) <= compute_max_miss_count(150, 0.4)
    z_scores = np.array([(run.value - expected) / run.stderr for run in runs])
    assert abs(z_scores.mean()) < 0.35
    assert 0.8 < z_scores.std() < 1.25
    assert all(run.stderr <= 0.004 * run.value and run.upper < expected * 1.03 for run in runs)
    assert np.mean([run.draws for run in runs]) < (suprema.std() / expected / 0.004) ** 2 / 3
    np.testing.assert_allclose(
        runs[0].suprema[:10], rj.rademacher(cls, X, key=0, draws=10).suprema, rtol=1e-6
    )


def test_gamma_interval_stays_valid_without_a_known_mean_square():
    signs = oracles.enumerate_signs(len(X))
    expected = oracles.compute_gamma_interval_suprema(
        oracles.compute_rbf_gram, X, signs, 0.01, 10, 60
    ).mean()
    estimate = rj.rademacher(rj.Kernel(rj.RBF((0.01, 10))), X, key=0, rtol=0.005)
    assert estimate.lower < expected < estimate.upper


def test_gaussian_control_variate_matches_chi_mean():
    estimate = rj.gaussian(rj.Kernel(rj.RBF(1e6)), X, key=0, rtol=0.001, convention="mohri")
    expected = math.sqrt(2) * math.exp(math.lgamma(6.5) - math.lgamma(6)) / 12
    assert estimate.lower < expected < estimate.upper < 1.005 * expected
    assert abs(estimate.value - expected) < 4 * estimate.stderr
    assert estimate.draws < 2000


def create_offset_rows(row_count):
    """One principal component has about 0.9 of their sum of squares."""
    return np.random.default_rng(0).normal(size=(row_count, 3)) + 3


@pytest.mark.parametrize("bias", [0.0, 2.0])
def test_cosine_term_keeps_the_exact_mean_and_its_maximum(bias):
    x = create_offset_rows(16)
    signs = oracles.enumerate_signs(len(x))
    restriction = rj.Linear(2, bias=bias).restrict_to_sample(x)
    profile = restriction.compute_profile(rj.extend.BoundQuery(), ())
    control_variate, restriction = build_control_variate(restriction, profile, False, 0.001)
    assert control_variate.cosine
    options = rj.extend.SupremumOptions(False, rj.Ascent(), np.zeros(2, np.uint32), 1e-5)
    batch = rj.extend.MultiplierBatch.from_array(signs.astype(np.int8), 2**14)
    result = restriction.compute_suprema(batch, options)
    values = control_variate.adjust_values(result)
    expected = oracles.compute_linear_suprema(x, signs, 2, bias=bias).mean()
    assert values.mean() * 2 / len(x) == pytest.approx(expected, rel=1e-6)
    assert values.max() <= control_variate.max_value
    plain = control_variate._replace(cosine=None).adjust_values(result)
    assert values.var() < plain.var() / 3


@pytest.mark.further_cases_slow
@pytest.mark.parametrize(
    ("kind", "row_count"), [("rademacher", 600), ("gaussian", 600), ("gaussian", 7)]
)
def test_cosine_term_covers_the_mean_of_a_rank_one_table(kind, row_count):
    """Its suprema are a multiple of |sum of multipliers|, whose mean is known."""
    x = np.tile(np.array([3, 4], np.float32), (row_count, 1))
    mean_sum = math.sqrt(2 * row_count / math.pi)
    if kind == "rademacher":
        sums = 2 * np.arange(row_count + 1) - row_count
        mean_sum = stats.binom(row_count, 0.5).pmf(np.arange(row_count + 1)) @ np.abs(sums)
    expected = 2 * 5 * mean_sum / row_count
    options = {"rtol": 0.003, "delta": 0.4, "groups": "rows"}
    runs = [getattr(rj, kind)(rj.Linear(), x, key=key, **options) for key in range(20)]
    assert sum(run.upper < expected for run in runs) <= compute_max_miss_count(20, 0.2)
    z_scores = np.array([(run.value - expected) / run.stderr for run in runs])
    assert abs(z_scores.mean()) < 0.8
    # The plain control variate needs over 11,000 draws, and the lower limit 5,700.
    assert all(run.draws < 7000 and run.upper < 1.02 * expected for run in runs)


def test_sweep_over_radii_agrees_at_the_threshold_of_the_cosine_term(tmp_path):
    """The principal component has exactly 0.4 of the sum of squares."""
    x = np.repeat(np.eye(3), [16, 12, 12], 0)
    np.save(tmp_path / "x.npy", x)
    config = {"data": {"path": str(tmp_path / "x.npy")}, "class": "linear", "rtol": 0.003}
    grid = {"class.radius": [0.1, 1, 0.3]}
    for row in rj.sweep(config | {"grid": grid}, tmp_path / "out", cache=False).rows:
        expected = rj.rademacher(rj.Linear(row["class.radius"]), x, key=0, rtol=0.003).value
        assert row["value"] == pytest.approx(expected, rel=1e-5)
