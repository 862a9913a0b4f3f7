"""Risk bounds from an expected complexity and from a Gaussian estimate."""

import math
import pickle

import numpy as np
import pytest

import radjax as rj
from radjax import bounds
from tests.support.discrete_populations import (
    compute_gaps,
    compute_suprema,
    draw_population,
    enumerate_samples,
    enumerate_signs,
)

X = np.random.default_rng(0).normal(size=(100, 3))
MARGINS = np.linspace(0, 1, 100)
NUMBER = {"n": 100, "convention": "bartlett"}
THEOREMS = {
    "classification": lambda r, **options: bounds.classification(0.1, r, **options),
    "regression": lambda r, **options: bounds.regression(
        0.1, r, largest_loss=1, lipschitz=2, **options
    ),
    "leaves": lambda r, **options: bounds.leaf_weighted_tree([0.5, 0.5], r, depth=1, **options),
    "margin": lambda r, **options: bounds.margin(MARGINS, r, margin=1, **options),
    "voting": lambda r, **options: bounds.voting_margin(MARGINS, r, margin=1, **options),
    "network": lambda r, **options: bounds.two_layer_margin(
        MARGINS, r, margin=1, output_radius=1, activation="tanh", **options
    ),
}


def test_expected_bounds_have_exact_failure_rates_below_delta(rng):
    for n in rng.choice([2, 4], 100).tolist():
        costs, probabilities = draw_population(rng)
        samples, signs = enumerate_samples(len(costs), n), enumerate_signs(n)
        weights = probabilities[samples].prod(-1)
        gaps = compute_gaps(costs, probabilities, samples)
        for theorem, multipliers in (
            (bounds.dominating_cost, signs),
            (bounds.classification_by_discrepancy, signs[signs.sum(1) == 0]),
        ):
            expected = (weights * compute_suprema(costs, samples, multipliers).mean(-1)).sum()
            assert (weights * gaps).sum() <= expected + 1e-12
            for delta in (0.9, 0.3):
                options = {"n": n, "convention": "bartlett", "delta": delta, "expected": True}
                assert weights[gaps > theorem(0, max(expected, 0), **options)].sum() <= delta


@pytest.mark.parametrize(
    "theorem",
    [
        lambda **options: bounds.dominating_cost(0.1, 0.2, **NUMBER, **options),
        lambda **options: bounds.kernel_margin(MARGINS, margin=1, radius=1, trace=9, **options),
        lambda **options: bounds.frobenius_margin(MARGINS, margin=1, norms=[1], trace=9, **options),
        lambda **options: bounds.multiclass_margin(
            MARGINS, 0.2, margin=1, convention="mohri", **options
        ),
    ],
)
def test_expected_option_halves_only_the_confidence_term(theorem):
    confidence = pytest.approx(math.sqrt(math.log(20) / 200))
    assert theorem(expected=True).terms == theorem().terms | {"confidence": confidence}
    with pytest.raises(ValueError, match="does not apply to an expected complexity"):
        theorem(expected=True, self_bounding=True)


@pytest.mark.parametrize("theorem", THEOREMS.values(), ids=THEOREMS)
def test_theorem_adds_the_failure_probability_of_an_expected_interval(theorem):
    estimate = rj.rademacher(rj.Stumps(), X, key=0, draws=32, delta=0.1, convention="mohri")
    interval = pickle.loads(pickle.dumps(estimate.expected()))
    is_margin_bound = "margin loss" in theorem(estimate).terms
    options = {"convention": "mohri", "delta": 0.05} | ({} if is_margin_bound else {"n": 100})
    declared = theorem(float(interval[1]), expected=True, **options)
    assert theorem(interval) == theorem(interval[1], expected=True) == pytest.approx(declared)
    with pytest.raises(ValueError, match=r"pass estimate.expected\(\)"):
        theorem(estimate, expected=True)


@pytest.mark.parametrize("draw_count", [1, 64])
def test_prior_weight_raises_an_expected_interval_to_its_fraction_of_delta(draw_count):
    def compute_interval(delta):
        x = np.random.default_rng(0).normal(size=500)
        return rj.rademacher(rj.Stumps(), x, key=0, draws=draw_count, delta=delta).expected()

    raised = 2 * bounds.classification(0, compute_interval(0.05), bits=3).terms["complexity"]
    assert compute_interval(0.05 / 8)[1] <= raised <= 1.5 * compute_interval(0.05 / 8)[1]


def test_expected_kernel_bound_covers_enumerated_populations(rng):
    """Only the rows' repeats matter for the identity, so many points make the bound tight."""
    for point_count, n in [*rng.integers(1, 5, (50, 2)).tolist(), (60, 2)]:
        features = rng.normal(size=(point_count, 2)) if point_count < 60 else np.eye(60)
        probabilities = rng.dirichlet(np.full(point_count, float(point_count)))
        samples = enumerate_samples(point_count, n)
        norms = np.linalg.norm(enumerate_signs(n) @ features[samples], axis=-1).mean(-1)
        expected = 2 * 3 * (probabilities[samples].prod(-1) * norms).sum() / n
        mean_diagonal = probabilities @ np.square(features).sum(1)
        bound = bounds.compute_expected_kernel_bound(3, mean_diagonal, n)
        assert expected <= bound * (1 + 1e-12)
    assert expected >= 0.99 * bound


def test_expected_kernel_bound_enters_theorems_as_an_expected_complexity():
    complexity = bounds.compute_expected_kernel_bound(3, 4, 100, convention="mohri")
    assert complexity == pytest.approx(0.6)
    assert bounds.margin(MARGINS, complexity, margin=1) == pytest.approx(
        bounds.kernel_margin(MARGINS, margin=1, radius=3, trace=400, expected=True)
    )
    with pytest.raises(ValueError, match="rj.sign"):
        bounds.classification(0.1, complexity)


@pytest.mark.parametrize("theorem", THEOREMS.values(), ids=THEOREMS)
def test_theorem_converts_a_gaussian_estimate(theorem):
    estimate = rj.gaussian(rj.Stumps(), X, key=0, draws=256)
    converted = bounds.rademacher_from_gaussian(estimate)
    assert converted < estimate.closed_form
    assert theorem(estimate) == pytest.approx(theorem(converted))
    interval = estimate.expected()
    assert theorem(interval) == pytest.approx(theorem(bounds.rademacher_from_gaussian(interval)))


def test_gaussian_estimate_is_capped_by_the_closed_form_for_signs():
    """On orthogonal rows every sign vector attains the closed form."""
    estimate = rj.gaussian(rj.Linear(), np.eye(100), key=0, draws=256, groups="rows")
    for bits in (0, 50):
        bound = bounds.margin(MARGINS, estimate, margin=1, bits=bits)
        assert 0.2 <= bound.terms["complexity"] <= 0.2001
