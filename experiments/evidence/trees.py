"""The closed-form bounds for decision trees, against their complexity and their number.

The samples have one feature, where the recursion behind the bounds is tightest. There, the trees of
depth k are the labelings with fewer than 2^k changes of sign, so a dynamic program finds the
suprema. The bounds are deterministic, and should never fail.
"""

import math
from collections.abc import Iterator

import numpy as np

import radjax as rj

from .failure_rates import CONTROL, Outcomes, UpperBoundResult, run_simulations

DRAW_COUNT = 256  # the standard error of a complexity is under 2%


def compute_suprema(level_sums: np.ndarray, depth: int) -> np.ndarray:
    """Maximize over trees, given the (draws, levels) sums of the multipliers at each value."""
    prefix_sums = np.pad(level_sums.cumsum(1), ((0, 0), (1, 0)))
    signed_sums = values = np.stack([prefix_sums, -prefix_sums])
    for _ in range(2**depth - 1):
        signed_sums = -signed_sums
        values = np.maximum.accumulate(values - signed_sums, axis=2) + signed_sums
    return values[..., -1].max(0)


def compute_profile(x: np.ndarray, depth: int, query: rj.extend.BoundQuery) -> rj.Profile:
    return rj.Trees(depth).restrict_to_sample(x[:, None]).compute_profile(query, ())


def simulate_trees(generator: np.random.Generator) -> Outcomes:
    row_count, depth = int(generator.integers(30, 300)), int(generator.integers(2, 4))
    x = generator.integers(0, generator.choice([16, 64, 10**6]), row_count)
    sizes = np.unique_counts(x).counts
    shape = DRAW_COUNT, len(sizes)
    signs = "signs", "rademacher", 2 * generator.binomial(sizes, 0.5, shape) - sizes
    gaussians = "Gaussians", "gaussian", np.sqrt(sizes) * generator.normal(size=shape)
    for name, kind, level_sums in (signs, gaussians):
        query = rj.extend.BoundQuery(sampled_kind=kind)
        complexity = compute_suprema(level_sums, depth).mean() / row_count
        bound, control = (
            float(compute_profile(x, level_count, query).bound) / row_count
            for level_count in (depth, depth - 1)
        )
        yield f"trees, {name}", bound, complexity
        yield f"{CONTROL}trees with one level omitted, {name}", control, complexity
    count = 2 * sum(math.comb(len(sizes) - 1, changes) for changes in range(2**depth))
    log_count = compute_profile(x, depth, rj.extend.BoundQuery()).log_count
    yield "trees, logarithm of their number", log_count, math.log(count)
    yield f"{CONTROL}a quarter of that number", log_count - math.log(4), math.log(count)


def run_section(trial_count: int) -> Iterator[UpperBoundResult]:
    yield from run_simulations([simulate_trees], trial_count)
