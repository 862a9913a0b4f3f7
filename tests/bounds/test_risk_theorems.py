"""The risk theorems, against closed forms, exact sums and simulations."""

import math
import pickle

import numpy as np
import pytest
from scipy import optimize, special, stats

import radjax as rj
from radjax import bounds

BARTLETT = {"convention": "bartlett"}
MARGINS = np.array([-1.0, 0.0, 0.25, 0.5, 2.0] * 20)  # at the margin 1/2, the mean ramp is 1/2
# What a union bound over 64 classes adds to EPSILON.
SIGN_FRACTION_TERM = 2 * (math.log(64 / 0.05) ** 0.5 - math.log(1 / 0.05) ** 0.5) / math.sqrt(200)
EPSILON = 2 * math.sqrt(math.log(20) / 200)


def test_occam_and_kl_inverse_match_known_values():
    assert bounds.occam(weight=0.5, delta=0.5, n=4) == pytest.approx(0.5098, abs=5e-5)
    assert bounds.occam(bits=1, delta=0.5, n=4) == bounds.occam(0.5, 0.5, 4)
    assert bounds.kl_inverse(0.1, 0.05) == pytest.approx(0.220079, abs=1e-6)
    assert bounds.occam_kl(5 / 102, 102, weight=1) == pytest.approx(0.119, abs=5e-4)
    assert [bounds.kl_inverse(*pair) for pair in ((0, 0), (1, 0), (0.3, 0), (0.3, math.inf))] == [
        0,
        1,
        0.3,
        1,
    ]
    assert bounds.kl_inverse(1e-20, 0.1) == pytest.approx(bounds.kl_inverse(0, 0.1))
    assert bounds.kl_inverse(0, 0.1) == pytest.approx(-math.expm1(-0.1), rel=1e-12)


def test_kl_inverse_rounds_the_root_up(rng):
    for mean, budget in zip(rng.uniform(0, 0.9, 40), 10 ** rng.uniform(-8, 0, 40), strict=True):
        excess = lambda q: special.rel_entr([mean, 1 - mean], [q, 1 - q]).sum() - budget  # noqa: B023, E731
        root = optimize.brentq(excess, mean, 1 - 1e-15, xtol=1e-16)
        assert root - 1e-11 <= bounds.kl_inverse(mean, budget) <= root + 1e-10


@pytest.mark.parametrize(
    ("errors", "n"),
    [(0, 1), (0, 10), (5, 102), (9, 10), (11_000, 60_000), (3, 10**9), (10**7, 10**8)],
)
def test_holdout_is_the_clopper_pearson_limit(errors, n):
    for delta in (0.3, 0.05, 1e-9):
        exact = stats.beta.isf(delta, errors + 1, n - errors)
        assert exact * (1 - 1e-9) <= bounds.holdout(errors, n, delta=delta) <= exact * (1 + 1e-4)
    assert bounds.holdout(n, n) == 1


def test_holdout_failure_rate_is_just_below_delta():
    limits = np.array([bounds.holdout(errors, 60, delta=0.1) for errors in range(61)])
    failure_rates = [
        stats.binom.pmf(np.arange(61), 60, risk)[limits < risk].sum()
        for risk in np.linspace(0, 1, 1001)
    ]
    assert 0.098 < max(failure_rates) <= 0.1


def test_occam_bounds_do_not_underflow_for_long_descriptions():
    exact = bounds.occam_binomial(11_000, 60_000, bits=3000)
    chernoff = bounds.occam_kl(11 / 60, 60_000, bits=3000)
    tail = special.logsumexp(stats.binom.logpmf(np.arange(11_001), 60_000, exact))
    assert tail == pytest.approx(math.log(0.05) - 3000 * math.log(2), rel=1e-9)
    assert exact < chernoff < 11 / 60 + bounds.occam(bits=3000, n=60_000)
    assert bounds.occam_binomial(0, 10, bits=1e9) == 1


@pytest.mark.parametrize(
    ("bound", "expected"),
    [
        (lambda: bounds.dominating_cost(0.5, 0.2, n=100, **BARTLETT), 0.2),
        (lambda: bounds.dominating_cost(0.5, 0.2, n=100, convention="mohri"), 0.4),
        (lambda: bounds.classification(0.5, 0.2, n=100, **BARTLETT), 0.1),
        (
            lambda: bounds.classification_by_discrepancy(0.5, 0.2, n=101, **BARTLETT),
            0.2 + EPSILON / 2,
        ),
        (
            lambda: bounds.regression(2, 0.2, largest_loss=4, lipschitz=3, n=100, **BARTLETT) / 4,
            0.15,
        ),
        (lambda: bounds.margin(MARGINS, 0.2, margin=0.5, convention="koltchinskii"), 0.8),
        (lambda: bounds.voting_margin(MARGINS / 2, 0.2, margin=0.25, **BARTLETT), 0.8),
        (lambda: bounds.kernel_margin(MARGINS, margin=0.5, radius=3, trace=400), 2 * 3 * 20 / 50),
        (
            lambda: bounds.kernel_margin(MARGINS, margin=0.5, radius=3, trace=400, classes=5),
            2.4 * math.sqrt(2 * 4),
        ),
        (lambda: bounds.multiclass_margin(MARGINS, 0.2, margin=0.5, **BARTLETT), 0.8),
        (
            lambda: bounds.multiclass_margin(MARGINS, 0.2, margin=0.5, kind="gaussian", **BARTLETT),
            0.4 * math.sqrt(math.pi),
        ),
        (
            lambda: bounds.two_layer_margin(
                MARGINS, 0.2, margin=0.5, output_radius=2, activation="relu", **BARTLETT
            ),
            0.8 * 65 / 64 + SIGN_FRACTION_TERM,
        ),
        (
            lambda: bounds.network_margin(
                MARGINS, 0.2, margin=0.5, radii=[2, 3, 4], activation="tanh", **BARTLETT
            ),
            9.6,
        ),
        (
            lambda: bounds.path_norm_margin(
                MARGINS, margin=0.5, path_norm=3, depth=3, longest_column=10, features=8
            ),
            2 / 100 * 3 * 10 * math.sqrt(2 * math.log(16) + 2 * math.log(2)) / 0.5,
        ),
        (
            lambda: bounds.frobenius_margin(MARGINS, margin=0.5, norms=[1, 2, 1, 3], trace=400),
            2 / 100 * 6 * 20 * math.sqrt(27 / 16) * 65 / 64 / 0.5 + SIGN_FRACTION_TERM,
        ),
        (
            lambda: bounds.frobenius_margin(MARGINS, margin=0.5, norms=[6], trace=400),
            2 / 100 * 6 * 20 / 0.5,
        ),
        (
            lambda: bounds.network_margin(
                MARGINS, 0.2, margin=0.5, radii=[1] * 4, activation="relu", **BARTLETT
            ),
            0.2 * (1 + math.sqrt(11 / 16)) * 65 / 64 / 0.5 + SIGN_FRACTION_TERM,
        ),
    ],
)
def test_uniform_bound_matches_its_formula(bound, expected):
    assert bound() == pytest.approx(0.5 + expected + EPSILON)


def test_leaf_weighted_tree_caps_each_leaf_at_its_fraction():
    bound = bounds.leaf_weighted_tree([0.6, 0.25, 0.05], 0.1, depth=2, n=10_000, **BARTLETT)
    assert bound == pytest.approx(
        0.1 + 0.15 + 0.15 + 0.05 + 2 * math.sqrt(math.log(3 * 4 * 2 * 3 / 0.05) / 20_000)
    )
    assert (
        bounds.leaf_weighted_tree([0.6, 0.25, 0.05], 0.05, depth=2, n=10_000, convention="mohri")
        > bound
    )


def test_pac_bayes_margin_uses_a_valid_constant():
    """The mean of exp(n kl(observed || risk)) is this sum, for any risk."""
    for n in (*range(1, 50), 1000, 100_000):
        counts = np.arange(n + 1)
        assert stats.binom.pmf(counts, n, counts / n).sum() <= 2 * math.sqrt(n) + 1e-12
    bound = bounds.pac_bayes_margin(np.full(100, 3.0), norm=4, slack=1)
    expected = bounds.kl_inverse(
        stats.norm.cdf(-2), (8 + math.log(20 / 0.05)) / 100
    ) / stats.norm.cdf(1)
    assert bound == pytest.approx(expected)


def test_bound_is_a_float_with_terms():
    bound = pickle.loads(
        pickle.dumps(bounds.kernel_margin(MARGINS, margin=0.5, radius=3, trace=400, bias=1))
    )
    assert isinstance(bound, float)
    assert bound > 1
    assert bound == pytest.approx(sum(bound.terms.values()))
    assert bound.terms["training error"] == 0.4


def test_theorem_uses_the_upper_bound_and_failure_probability_of_an_estimate(penguins):
    stumps = rj.rademacher(rj.Stumps(), penguins, key=0, delta=0.1, convention="mohri")
    for delta, remaining in ((None, 0.05), (0.2, 0.15)):
        expected = 0.1 + stumps.upper + 2 * math.sqrt(math.log(1 / remaining) / (2 * 342))
        assert bounds.classification(0.1, stumps, delta=delta) == pytest.approx(expected)
    with pytest.raises(ValueError, match="leaves nothing of delta"):
        bounds.classification(0.1, stumps, delta=0.05)
    with pytest.raises(ValueError, match="rj.loss_class"):
        bounds.dominating_cost(0.1, stumps)
    with pytest.raises(ValueError, match="100 margins, but the complexity is for 342 rows"):
        bounds.voting_margin(MARGINS / 2, stumps, margin=0.1)
    with pytest.raises(ValueError, match="rj.stack"):
        bounds.multiclass_margin(np.ones(342), stumps, margin=0.1)
    with pytest.raises(ValueError, match="rj.sign"):
        bounds.classification(0.1, rj.rademacher(rj.Linear(1e-6), penguins, key=0))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bounds.classification(0.1, 0.2, n=10), "needs its convention"),
        (lambda: bounds.classification(0.1, 0.2, **BARTLETT), "pass n="),
        (lambda: bounds.classification(10, 0.2, n=10, **BARTLETT), "between 0 and 1"),
        (lambda: bounds.occam(n=4), "weight="),
        (lambda: bounds.occam(weight=0, n=4), "bits="),
        (lambda: bounds.occam(weight=2, n=4), "between 0 and 1"),
        (lambda: bounds.holdout(0.05, 100), "integer"),
        (lambda: bounds.holdout(101, 100), "between 0 and n"),
        (lambda: bounds.kl_inverse(math.nan, 1), "mean"),
        (lambda: bounds.margin(MARGINS, 0.1, margin=0, **BARTLETT), "positive"),
        (lambda: bounds.voting_margin(MARGINS, 0.1, margin=1, **BARTLETT), "between -1 and 1"),
        (
            lambda: bounds.regression(5, 0.1, largest_loss=4, lipschitz=1, n=9, **BARTLETT),
            "exceeds largest_loss",
        ),
        (
            lambda: bounds.leaf_weighted_tree([0.9, 0.8], 0.1, depth=1, n=9, **BARTLETT),
            "fractions of all the rows",
        ),
        (
            lambda: bounds.leaf_weighted_tree([0.1] * 5, 0.1, depth=2, n=9, **BARTLETT),
            "cannot have 5 leaves",
        ),
    ],
)
def test_theorem_rejects_invalid_arguments(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
