"""Estimates with `groups=`, against enumeration of the group means in float64."""

import itertools

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import radjax as rj
from radjax._classes.grouped import compute_mean_absolute_sum
from tests.support.random_classes import compute_zero_one_loss

RNG = np.random.default_rng(0)
X = RNG.normal(size=(24, 2))
Y = RNG.choice([-1.0, 1.0], 24)
TABLE = RNG.normal(size=(24, 5))
GRAM = np.exp(-0.5 * np.square(X[:, None] - X).sum(-1))
STUMPS = np.column_stack(
    [np.where(X[:, j] <= threshold, 1.0, -1.0) for j in range(2) for threshold in X[:, j]]
)
STUMPS = np.hstack([STUMPS, -STUMPS])

# The `groups` argument, and the rows of each group.
GROUPINGS = {
    "equal": (np.tile(np.arange(6), 4), [np.arange(start, 24, 6) for start in range(6)]),
    "unequal": (
        np.repeat(list("fedcba"), [1, 2, 3, 4, 5, 9]),
        np.split(np.arange(24), [1, 3, 6, 10, 15]),
    ),
    "blocks": (
        rj.TimeBlocks(size=3, gap=1),
        [np.arange(start, start + 3) for start in range(0, 22, 4)],
    ),
    "thinned": (rj.TimeBlocks(size=1, gap=3), [[start] for start in range(0, 24, 4)]),
}


def maximize_columns(table):
    return lambda weights: (weights @ table).max(1)


def maximize_kernel(weights):
    return np.sqrt(np.vecdot(weights @ GRAM, weights))


# A class, and its signed suprema for (draws, 24) weights on the rows.
CLASSES = {
    "linear": (
        rj.Linear(bias=0.5),
        lambda weights: np.linalg.norm(weights @ X, axis=1) + abs(weights.sum(1)) / 2,
    ),
    "finite": (rj.Finite(TABLE), maximize_columns(TABLE)),
    "kernel": (rj.Kernel(rj.RBF(0.5)), maximize_kernel),
    "precomputed": (rj.Kernel(rj.Precomputed(GRAM)), maximize_kernel),
    "stumps": (rj.Stumps(), maximize_columns(STUMPS)),
    "losses": (
        rj.loss_class(compute_zero_one_loss, rj.Stumps(), Y),
        maximize_columns(Y[:, None] != STUMPS),
    ),
    "shifted": (
        rj.shift(2 * rj.Finite(TABLE), 100 + Y),
        maximize_columns(2 * TABLE + 100 + Y[:, None]),
    ),
}


def enumerate_complexity(maximize, group_rows, convention, kind="rademacher"):
    averaging = np.array([np.isin(np.arange(24), rows) / len(rows) for rows in group_rows])
    signs = np.array(list(itertools.product((-1, 1), repeat=len(group_rows))))
    weights = (signs if kind == "rademacher" else signs[signs.sum(1) == 0]) @ averaging
    if convention == "mohri":
        return maximize(weights).mean() / len(group_rows)
    return 2 * np.maximum(maximize(weights), maximize(-weights)).mean() / len(group_rows)


@pytest.mark.further_cases_slow
@pytest.mark.parametrize("grouping", GROUPINGS)
@pytest.mark.parametrize("name", CLASSES)
def test_estimates_match_enumeration(name, grouping):
    (cls, maximize) = CLASSES[name]
    (groups, group_rows) = GROUPINGS[grouping]
    for convention in ("bartlett", "mohri"):
        expected = enumerate_complexity(maximize, group_rows, convention)
        estimate = rj.rademacher(cls, X, key=0, draws="all", groups=groups, convention=convention)
        assert estimate.n == 6 and estimate.value == pytest.approx(expected, rel=1e-4)
        assert estimate.lower <= expected <= min(estimate.upper, estimate.closed_form)
        sampled = rj.rademacher(
            cls, X, key=0, draws=256, groups=groups, convention=convention, delta=1e-3
        )
        assert sampled.lower <= expected <= sampled.upper
    split = rj.discrepancy(cls, X, key=0, draws="all", groups=groups, convention="mohri")
    assert split.value == pytest.approx(
        enumerate_complexity(maximize, group_rows, "mohri", "discrepancy"), rel=1e-4
    )


@pytest.mark.further_cases_slow
@pytest.mark.parametrize("estimator", [rj.rademacher, rj.gaussian, rj.discrepancy])
@pytest.mark.parametrize("cls", [rj.Linear(), rj.Kernel(rj.RBF(0.3)), rj.Stumps()], ids=repr)
def test_grouped_copies_give_the_complexity_of_the_distinct_rows(cls, estimator, rng):
    x = rng.normal(size=(300, 3))
    rows = np.append(np.arange(300), rng.integers(300, size=900))
    expected = estimator(cls, x, key=1, draws=64)
    estimate = estimator(cls, x[rows], key=1, draws=64, groups=rows)
    assert estimate.n == 300 and estimate.suprema == pytest.approx(expected.suprema, rel=1e-3)
    assert estimate.upper <= 1.2 * expected.upper


@pytest.mark.further_cases_slow
@pytest.mark.parametrize("is_balanced", [True, False])
def test_searched_class_keeps_a_tight_upper_bound(is_balanced, rng):
    x = rng.normal(size=(100, 4))
    rows = np.repeat(np.arange(100), 4 if is_balanced else rng.integers(1, 20, 100))
    expected = rj.rademacher(rj.TwoLayer(2), x, key=0, draws=32)
    estimate = rj.rademacher(rj.TwoLayer(2), x[rows], key=0, draws=32, groups=rows)
    assert estimate.value == pytest.approx(expected.value, rel=0.02)
    assert estimate.value < estimate.upper < 1.7 * expected.upper


def test_contraction_does_not_apply_to_group_means(rng):
    x = np.repeat(rng.normal(size=(8, 2)), 2, 0) * np.tile([[1], [-1]], (8, 1))
    groups = np.repeat(np.arange(8), 2)
    linear = rj.rademacher(rj.Linear(), x, key=0, draws="all", groups=groups)
    absolute = rj.rademacher(rj.compose(jnp.abs, rj.Linear(), 1), x, key=0, draws=32, groups=groups)
    assert linear.upper == 0 and 0.3 < absolute.value < absolute.upper
    with pytest.raises(ValueError, match="dominating_cost"):
        rj.bounds.regression(0.1, linear, largest_loss=1, lipschitz=1)
    with pytest.raises(ValueError, match="dominating_cost"):
        rj.bounds.margin(np.ones(8), linear, margin=1)
    with pytest.raises(ValueError, match="dominating_cost"):
        rj.bounds.classification(0.1, rj.rademacher(rj.Stumps(), x, key=0, groups=groups))


@pytest.mark.parametrize("count", [1, 2, 3, 8, 1024, 1025, 1500])
def test_mean_absolute_sum_is_a_tight_lower_bound(count):
    successes = np.arange(count + 1)
    expected = stats.binom.pmf(successes, count, 0.5) @ abs(2 * successes - count)
    assert 0.999 * expected <= compute_mean_absolute_sum(count) <= expected * (1 + 1e-12)


def test_mixing_is_subtracted_from_delta(rng):
    costs = rng.random((1010, 3))

    def run_estimator(beta):
        return rj.rademacher(rj.Finite(), costs, key=0, draws=64, groups=rj.TimeBlocks(10, 0, beta))

    expected = rj.bounds.dominating_cost(0.5, run_estimator(None), delta=0.04)
    assert rj.bounds.dominating_cost(0.5, run_estimator(1e-4)) == pytest.approx(expected)
    assert run_estimator(1e-4).expected((0, 1))[1] >= run_estimator(None).expected((0, 1))[1]
    with pytest.raises(ValueError, match="longer gap"):
        run_estimator(1e-2).expected((0, 1))


@pytest.mark.parametrize(
    "convert",
    [
        list,
        pd.Series,
        pd.Categorical,
        jnp.asarray,
        lambda ids: ids[:, None],
        lambda ids: ids.astype(str),
    ],
)
def test_identifiers_may_have_any_type(convert):
    identifiers = GROUPINGS["equal"][0]
    expected = rj.rademacher(rj.Linear(), X, key=0, draws=8, groups=identifiers).value
    assert (
        rj.rademacher(rj.Linear(), X, key=0, draws=8, groups=convert(20 - identifiers)).value
        == expected
    )


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ("patient", "one identifier for each row"),
        (4, "one identifier for each row"),
        (np.arange(23), "each of the 24 rows"),
        (np.append(np.nan, np.arange(23)), "missing identifier at row 0"),
        (pd.Series(["a"] * 23 + [pd.NA], dtype="string"), "missing identifier at row 23"),
        (rj.TimeBlocks(25), "no complete block"),
        (pd.Series(np.arange(24), index=np.arange(24)[::-1]), "different pandas indexes"),
    ],
)
def test_invalid_groups_are_rejected(groups, message):
    with pytest.raises((TypeError, ValueError), match=message):
        rj.rademacher(rj.Linear(), pd.DataFrame(X), key=0, groups=groups)


@pytest.mark.parametrize(
    "arguments", [{"size": 0}, {"size": 2.5}, {"gap": -1}, {"gap": True}, {"beta": 1}]
)
def test_invalid_time_blocks_are_rejected(arguments):
    with pytest.raises((TypeError, ValueError), match=next(iter(arguments))):
        rj.TimeBlocks(**arguments)
