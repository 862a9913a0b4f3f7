"""Risk bounds from an expectation, one draw, one split, Gaussians or a count of labelings.

The labels are fair coins, so every classifier has the risk 1/2.
"""

import math
from collections.abc import Iterator

import numpy as np

import radjax as rj
from radjax import bounds

from .failure_rates import CONTROL, DELTA, Outcomes, UpperBoundResult, draw_key, run_each_simulation
from .oracles import compute_bin_mean, compute_histogram_complexity

ROW_COUNT, BIN_COUNT, RISK = 100, 100, 0.5
NUMBER_OPTIONS = {"n": ROW_COUNT, "convention": "bartlett", "delta": DELTA}
UNIT_DEVIATION = math.sqrt(-math.log(DELTA) / (2 * ROW_COUNT))
# Of the losses of all classifiers that are constant on each bin.
HISTOGRAM_COMPLEXITY = compute_histogram_complexity("rademacher", ROW_COUNT, BIN_COUNT) / 2
HISTOGRAM_COSTS = rj.shift(rj.Linear(0.5, norm=np.inf), 0.5)
RARE_PROBABILITY = 0.5 / ROW_COUNT
RARE_COMPLEXITY = 2 * compute_bin_mean("rademacher", ROW_COUNT, RARE_PROBABILITY) / ROW_COUNT


def simulate_one_classifier(generator: np.random.Generator) -> Outcomes:
    """The complexity is 0, so the confidence term alone must cover the gap."""
    losses = generator.integers(2, size=(ROW_COUNT, 1)).astype(float)
    error = losses.mean()
    options = {"draws": 1, "delta": DELTA, "convention": "mohri", "groups": "rows"}
    signs = rj.rademacher(rj.Finite(), losses, key=draw_key(generator), **options)
    gaussians = rj.gaussian(rj.Finite(), losses, key=draw_key(generator), **options)
    split = rj.compute_split_discrepancy(
        rj.Finite(), losses, np.arange(30), exchangeable=True, groups="rows"
    )
    sorted_split = rj.compute_split_discrepancy(rj.Finite(), np.sort(losses, 0), groups="rows")
    for name, bound in {
        "dominating_cost": bounds.dominating_cost(error, 0, **NUMBER_OPTIONS),
        "expected complexity": bounds.dominating_cost(error, 0, expected=True, **NUMBER_OPTIONS),
        f"{CONTROL}a quarter of its confidence term": error + UNIT_DEVIATION / 4,
        "expected interval": bounds.dominating_cost(error, signs.expected((0, 1))),
        "one draw": bounds.dominating_cost(error, signs, from_draws=True),
        "one Gaussian draw": bounds.dominating_cost(error, gaussians, from_draws=True),
        "Gaussian Estimate": bounds.dominating_cost(error, gaussians),
        "split of 30 and 70 rows": bounds.classification_by_discrepancy(error, split, delta=DELTA),
        f"{CONTROL}split of sorted rows": error + sorted_split.value + 3 * UNIT_DEVIATION,
    }.items():
        yield f"{name} (one classifier)", bound, RISK


def simulate_histograms(generator: np.random.Generator) -> Outcomes:
    """A classifier takes any label on each bin, so the best one memorizes most rows."""
    x = np.eye(BIN_COUNT)[generator.integers(BIN_COUNT, size=ROW_COUNT)]
    x *= generator.choice([-1, 1], (ROW_COUNT, 1))
    weights = np.where(x.sum(0) > 0, -0.5, 0.5)
    losses = 0.5 + x @ weights
    error = losses.mean()
    options = {"key": draw_key(generator), "draws": 1, "delta": DELTA, "convention": "mohri"}
    signs = rj.rademacher(HISTOGRAM_COSTS, x, groups="rows", **options)
    trained = rj.rademacher(rj.Finite(), losses, groups="rows", **options)
    for name, bound in {
        "expected complexity": bounds.dominating_cost(
            error, HISTOGRAM_COMPLEXITY, expected=True, **NUMBER_OPTIONS
        ),
        "one draw": bounds.dominating_cost(error, signs, from_draws=True),
        f"{CONTROL}one draw for the trained model alone": bounds.dominating_cost(
            error, trained, from_draws=True
        ),
    }.items():
        yield f"{name} (histograms)", bound, RISK


def simulate_stumps(generator: np.random.Generator, feature_count: int = 100) -> Outcomes:
    x = generator.random((ROW_COUNT, feature_count))
    sums = generator.choice([-1, 1], ROW_COUNT)[x.argsort(0)].cumsum(0)
    error = (1 - np.abs(sums[-1] - 2 * sums).max() / ROW_COUNT) / 2
    entropy = rj.compute_vc_entropy(rj.Stumps(), x).upper
    for name, bits in (("VC entropy of stumps", entropy), (f"{CONTROL}entropy of one stump", 0)):
        complexity = 2 * bounds.vc_entropy(bits, ROW_COUNT, convention="mohri")
        yield name, bounds.classification(error, complexity, **NUMBER_OPTIONS), RISK


def simulate_rare_feature(generator: np.random.Generator) -> Outcomes:
    """The kernel is linear in one feature, which is 1 with `RARE_PROBABILITY` and otherwise 0."""
    sample_mean = generator.binomial(ROW_COUNT, RARE_PROBABILITY) / ROW_COUNT
    for name, mean_diagonal in (
        ("expected kernel bound", RARE_PROBABILITY),
        (f"{CONTROL}the sample's mean diagonal", sample_mean),
    ):
        yield (
            name,
            bounds.compute_expected_kernel_bound(1, mean_diagonal, ROW_COUNT),
            RARE_COMPLEXITY,
        )


def run_section(trial_count: int) -> Iterator[UpperBoundResult]:
    simulations = (
        simulate_one_classifier,
        simulate_histograms,
        simulate_stumps,
        simulate_rare_feature,
    )
    yield from run_each_simulation(simulations, trial_count)
