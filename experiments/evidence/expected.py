"""`Estimate.expected()` against the mean complexity over samples. Each trial draws new rows.

A row is in one of `BIN_COUNT` equiprobable bins, and a function takes any value in [-1, 1] on each
bin, so the expected complexity is a binomial sum.
"""

from collections.abc import Iterator

import numpy as np

import radjax as rj

from .failure_rates import DELTA, IntervalResult, IntervalTrial, draw_key
from .oracles import compute_histogram_complexity

ROW_COUNT, BIN_COUNT = 128, 32
MAX_COMPLEXITY = 2  # of functions with values in [-1, 1]

# (estimator, draw count). Under 16 draws, one inequality covers the rows and the draws together.
# From 16 draws on, each has its own.
CASES = (("rademacher", 1), ("rademacher", 256), ("gaussian", 4), ("discrepancy", 4))


def run_trial(kind: str, draw_count: int, generator: np.random.Generator) -> IntervalTrial:
    x = np.eye(BIN_COUNT)[generator.integers(BIN_COUNT, size=ROW_COUNT)]
    estimate = getattr(rj, kind)(
        rj.Linear(norm=np.inf), x, key=draw_key(generator), draws=draw_count, delta=DELTA
    )
    lower, upper = estimate.expected(value_range=(-1, 1))
    return IntervalTrial(
        lower, upper, lower > 0, upper < MAX_COMPLEXITY, estimate.value, estimate.stderr
    )


def run_section(trial_count: int) -> Iterator[IntervalResult]:
    for seed, (kind, draw_count) in enumerate(CASES):
        generator = np.random.default_rng(seed)
        yield IntervalResult(
            f"{kind}, {draw_count} {'draw' if draw_count == 1 else 'draws'}",
            compute_histogram_complexity(kind, ROW_COUNT, BIN_COUNT),
            [run_trial(kind, draw_count, generator) for _ in range(trial_count)],
        )
