"""`rj.compute_mean_intervals`, against SciPy, the scalar bounds and enumeration."""

import itertools
import json
import math

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

import radjax as rj
from radjax._core.sparse import SparseRows
from radjax._estimation.column_means import rademacher, union
from radjax._estimation.column_means.scaled_table import ScaledTable
from tests.support.marks import mark_slow

UNIT = {"value_range": (0, 1), "groups": "rows"}


def draw_uniform(*shape):
    return np.random.default_rng(0).random(shape)


def compute_clopper_pearson(counts, n, level):
    return stats.beta.ppf(level, counts, n - counts + 1), stats.beta.isf(
        level, counts + 1, n - counts
    )


def assert_same_limits(intervals, expected, atol=1e-9):
    for name in ("mean", "lower", "upper"):
        np.testing.assert_allclose(getattr(intervals, name), getattr(expected, name), 0, atol)


@pytest.mark.parametrize(("dtype", "delta_fraction"), [(bool, 1), (int, 15 / 16), (float, 15 / 16)])
def test_intervals_of_binary_columns_are_bonferronis(dtype, delta_fraction):
    events = draw_uniform(20_000, 50) < 0.02
    intervals = rj.compute_mean_intervals(events.astype(dtype), value_range=(0, 1))
    expected = compute_clopper_pearson(events.sum(0), 20_000, delta_fraction * 0.05 / 100)
    np.testing.assert_allclose((intervals.lower, intervals.upper), expected, 0, 1e-8)
    assert np.all(intervals.lower <= expected[0]) and np.all(intervals.upper >= expected[1])
    assert set(intervals.method) == {"binomial"}


@pytest.mark.parametrize("nats", [0.1, 5, 600, 1000])
def test_binomial_limits_are_between_the_scalar_limit_and_the_kl_limit(nats):
    counts, n = [0, 1, 999, 1000, 9999, 10_000], 10_000
    limits = union.compute_binomial_limits(np.array(counts, float), n, nats)
    options = {"bits": nats / math.log(2), "delta": 1 - 1e-15}
    for count, limit in zip(counts, limits, strict=True):
        assert max(limit, count / n) >= rj.bounds.occam_binomial(count, n, **options) - 1e-8
        assert limit <= rj.bounds.occam_kl(count / n, n, **options) + 1e-8


@pytest.mark.parametrize("shapes", [(1, 1), (12, 12), (300, 300), (0.05, 1), (0.5, 20)])
@pytest.mark.parametrize("n", [100, 3000])
def test_betting_limits_are_slightly_wider_than_the_best_bets(shapes, n):
    values = np.random.default_rng(0).beta(*shapes, n)
    intervals = rj.compute_mean_intervals(values, delta=0.002, **UNIT)
    for costs, limit in ((values, intervals.upper[0]), (1 - values, 1 - intervals.lower[0])):
        best_limit = rj.bounds.holdout_betting(costs, delta=0.001 * 15 / 16)
        assert -1e-8 <= limit - best_limit <= 0.15 * (best_limit - costs.mean())


@pytest.mark.parametrize("fraction", [0.001, 0.5, 0.999])
@pytest.mark.parametrize("n", [1, 8, 40])
def test_union_limits_fail_with_probability_at_most_their_level(n, fraction):
    """Each column is one sample on {0, fraction, 1}, so all three cases of the method occur."""
    pairs = itertools.combinations_with_replacement(range(n + 1), 2)
    counts = np.array([(first, second - first, n - second) for first, second in pairs])
    points, level, sample_count = np.array([0, fraction, 1]), 0.2, len(counts)
    values = np.column_stack([points.repeat(row) for row in counts])
    table = ScaledTable(values, np.zeros(sample_count), np.ones(sample_count))
    lower, upper, _ = union.compute_union_limits(
        table, table.compute_moments(), np.zeros(sample_count, bool), 2 * sample_count * level
    )
    for probabilities in np.random.default_rng(0).dirichlet((1, 0.2, 1), 60):
        weights, mean = stats.multinomial.pmf(counts, n, probabilities), probabilities @ points
        assert max(weights[lower > mean].sum(), weights[upper < mean].sum()) <= level


def test_deviation_bound_fails_with_probability_at_most_delta():
    """The complexity of two columns follows from the mean absolute sum of their difference."""
    n, delta = 400, 0.9
    counts = np.arange(n + 1)
    positive_counts = counts[:, None]
    for probability in (0.01, 0.1, 0.5):
        # The columns are z and 1 - z, so the centered difference is 2 (z - probability).
        signed_weights = stats.binom.pmf(positive_counts, counts, 0.5)
        bound = rademacher.DeviationBound(
            n, delta, probability * (1 - probability), 2 - 2 * probability
        )
        deviations = []
        for count in counts:
            ones, zeros = 2 * counts[: count + 1] - count, 2 * counts[: n - count + 1] - (n - count)
            sums = abs(np.subtract.outer((1 - probability) * ones, probability * zeros))
            mean_sum = (
                signed_weights[: count + 1, count]
                @ sums
                @ signed_weights[: n - count + 1, n - count]
            )
            deviations.append(bound.compute_deviation(2 * mean_sum / n))
        is_failure = abs(counts / n - probability) > deviations
        assert stats.binom.pmf(counts, n, probability)[is_failure].sum() <= delta


@pytest.mark.parametrize("convert", [np.asarray, mark_slow(SparseRows)])
def test_rademacher_limits_match_their_formula(convert):
    n, delta = 500, 0.05
    variables = draw_uniform(n, 2)
    common, difference = 0.3 * (variables[:, 0] < 0.5), 0.5 * variables[:, 1] ** 2
    values = common[:, None] + np.outer(difference, np.linspace(0, 1, 3))
    table = ScaledTable(convert(4 * values), np.zeros(3), np.full(3, 4.0))
    mean, method = values.mean(0), np.full(3, "betting")
    union_limits = union.ColumnLimits(mean - 0.3, mean + 0.3, method)
    limits, _ = rademacher.tighten_limits(
        table, table.compute_moments(), union_limits, delta, key=0
    )

    # The extreme columns differ by `difference`, whose signed sum is nearly normal.
    second_moment, offset_range = difference.var(), 0.6
    if convert is SparseRows:
        second_moment, offset_range = np.mean(difference**2), 0.6 + difference.mean()
    complexity = math.sqrt(2 / math.pi / n) * (math.sqrt(second_moment) + offset_range)
    w, u = math.log(15 / delta) / n, math.log(2.5 / delta) / n
    scaled_w = (1.6 + difference.mean()) * w
    complexity += scaled_w + math.sqrt(scaled_w**2 + 2 * scaled_w * complexity)
    variance = values.var(0).max()
    variance += w + math.sqrt(w**2 + 2 * w * variance)
    expected = complexity + math.sqrt(2 * u * (variance + 2 * complexity)) + u / 3
    half_widths = np.append(limits.upper - mean, mean - limits.lower)
    assert expected <= half_widths.min() and half_widths.max() <= 1.02 * expected
    assert set(limits.method) == {"rademacher"}


@pytest.mark.parametrize(
    ("rate", "reason"), [(0.5, "64 of the columns"), (0.001, "a complexity of zero")]
)
def test_intervals_skip_the_draws_that_cannot_win(rate, reason, monkeypatch):
    monkeypatch.setattr(rademacher, "rademacher", None)
    events = (
        np.random.default_rng(0).integers(1000, size=(5000, 2000), dtype=np.int16) < 1000 * rate
    )
    intervals = rj.compute_mean_intervals(events, groups="rows")
    assert reason in intervals.explain()
    _, expected = compute_clopper_pearson(events.sum(0), 5000, 0.75 * 0.05 / 4000)
    np.testing.assert_allclose(intervals.upper, expected, 0, 1e-8)


def test_intervals_count_columns_that_are_equal_on_the_sample():
    intervals = rj.compute_mean_intervals(np.zeros((100, 30), bool))
    np.testing.assert_allclose(intervals.upper, 1 - (0.05 / 60) ** (1 / 100), 1e-6)
    assert not intervals.lower.any()


@pytest.mark.parametrize(
    "convert",
    [
        sparse.csr_array,
        sparse.csc_matrix,
        np.asfortranarray,
        jnp.asarray,
        np.ndarray.tolist,
        lambda values: pd.DataFrame(values, dtype="Float64"),
        lambda values: pd.DataFrame(values).astype(pd.SparseDtype(float, 0)),
    ],
)
def test_intervals_do_not_depend_on_the_container(convert):
    values = np.where(draw_uniform(200, 300) < 0.5, 0, 2 * draw_uniform(300, 200).T - 1)
    options = {"value_range": [(-1, 1 + index) for index in range(300)]}
    expected = rj.compute_mean_intervals(values, **options)
    assert_same_limits(rj.compute_mean_intervals(convert(values), **options), expected, 1e-6)


def test_intervals_keep_the_names_and_units_of_a_frame():
    values = draw_uniform(500, 3)
    values[:, 0] = values[:, 0] < 0.2
    frame = pd.DataFrame({"clicked": values[:, 0] > 0, "seconds": 10 + 50 * values[:, 1], "fee": 3})
    intervals = rj.compute_mean_intervals(frame, value_range={"fee": (3, 3), "seconds": (10, 60)})
    result = intervals.to_dataframe().set_index("column")
    expected = rj.compute_mean_intervals(values, **UNIT)
    assert list(result.index) == list(intervals.columns) == ["clicked", "seconds", "fee"]
    assert list(result.method[:2]) == ["binomial", "betting"]
    assert result.upper["seconds"] == pytest.approx(10 + 50 * expected.upper[1])
    assert result.lower["fee"] == result.upper["fee"] == 3
    assert json.loads(json.dumps(intervals.to_dict()))["lower"] == list(result.lower)
    assert "seconds" in repr(intervals) and "seconds" in intervals._repr_html_()
    with pytest.raises(ValueError, match="read-only"):
        intervals.upper[0] = 0


def test_intervals_keep_the_digits_of_a_mean_in_a_wide_range():
    assert rj.compute_mean_intervals([0.25, 0.5], value_range=(-1e30, 1e30)).mean[0] == 0.375


def test_intervals_accept_a_limit_that_float32_rounds_outward():
    values = np.float32([0.1, 0, 0.05])
    assert rj.compute_mean_intervals(values, value_range=(0, 0.1)).mean[0] == pytest.approx(0.05)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_intervals_with_groups_are_those_of_the_group_means(convert):
    events, groups = draw_uniform(900, 4) < 0.3, np.random.default_rng(1).integers(200, size=900)
    means = pd.DataFrame(events).groupby(groups).mean()
    intervals = rj.compute_mean_intervals(convert(events), groups=groups)
    assert intervals.n == len(means)
    assert_same_limits(intervals, rj.compute_mean_intervals(means, **UNIT))


def test_intervals_with_time_blocks_subtract_the_mixing_term():
    values, blocks = draw_uniform(1000, 3), rj.TimeBlocks(size=4, gap=6, beta=1e-4)
    means = values.reshape(100, 10, 3)[:, :4].mean(1)
    expected = rj.compute_mean_intervals(means, delta=0.05 - 99e-4, **UNIT)
    assert_same_limits(
        rj.compute_mean_intervals(values, value_range=(0, 1), groups=blocks), expected
    )


@pytest.mark.parametrize("zero_row_count", [0, 150])
def test_intervals_cover_the_rows_without_copies(zero_row_count):
    distinct = draw_uniform(300, 3)
    distinct[np.random.default_rng(1).permutation(300)[:zero_row_count]] = 0
    intervals = rj.compute_mean_intervals(np.tile(distinct, (4, 1)), value_range=(0, 1))
    expected = rj.compute_mean_intervals(distinct, **UNIT)
    assert np.all(intervals.upper >= expected.upper - 1e-9)
    assert np.all(intervals.lower <= expected.lower + 1e-9)
    assert "900 of the 1,200 rows may be copies" in repr(intervals)


@pytest.mark.parametrize(
    "values",
    [draw_uniform(2000, 3) < 0.3, draw_uniform(2000, 2) * (draw_uniform(2, 2000)[1:].T < 0.1)],
)
def test_intervals_treat_repeats_of_discrete_or_zero_rows_as_chance(values):
    expected = rj.compute_mean_intervals(values, **UNIT)
    assert_same_limits(rj.compute_mean_intervals(values, value_range=(0, 1)), expected)


@pytest.mark.parametrize(
    ("table", "value_range", "message"),
    [
        ([[0, 1], [1, 0]], None, "no range for column 0"),
        (pd.DataFrame({"a": [True], "b": [0.5]}), {"c": (0, 1)}, "no range for column 'b'"),
        (pd.DataFrame({"a": [0.5, np.nan]}), (0, 1), "NaN .* at row 1, column 'a'"),
        (pd.DataFrame({"a": [True, None]}, dtype="boolean"), None, "NaN .* at row 1, column 'a'"),
        ([[0.5, 2.0]], (0, 1), "column 1 of table has values from 2.0 to 2.0"),
        (sparse.csr_array([[1.5], [0]]), (1, 2), "values from 0.0 to 1.5"),
        ([[0.5, 0.5]], [(0, 1), (1, 0)], r"is \(1, 0\) for column 1"),
        ([[0.5, 0.5]], (0, np.inf), "magnitudes up to"),
        ([[0.5, 0.5]], [(0, 1)] * 3, "a list of 2 pairs"),
        (sparse.csr_array((2, 2**25)), (0, 1), "above the limit"),
        (pd.Series([0.5, 0.6], pd.date_range("2020", periods=2)), (0, 1), "table has a Datetime"),
        (np.cumsum(draw_uniform(500, 3) - 0.5, 0), (-250, 250), "rows of table are not indep"),
    ],
)
def test_intervals_reject_invalid_input(table, value_range, message):
    with pytest.raises(ValueError, match=message):
        rj.compute_mean_intervals(table, value_range=value_range)
