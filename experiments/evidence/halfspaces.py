"""The bound on halfspaces that counts sign patterns on a random subset of the rows.

The bound is deterministic, so the first case compares it with the exact mean supremum of each new
sample. The second uses it in a risk bound, for the threshold that best fits random labels.
"""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from radjax import bounds
from radjax.bounds._halfspaces import bound_affine_halfspaces

from .failure_rates import CONTROL, DELTA, Outcomes, UpperBoundResult, run_each_simulation
from .oracles import compute_table_mean, enumerate_signs

ENUMERATED_ROW_COUNT, TRAINING_ROW_COUNT = 10, 2000
SIGNS = enumerate_signs(ENUMERATED_ROW_COUNT)


def enumerate_halfplanes(x: np.ndarray) -> np.ndarray:
    """All halfplanes on points with small integer coordinates, up to sign.

    The order of the projections changes only where the direction is normal to a pair of points.
    """
    differences = np.array([a - b for a, b in itertools.permutations(x, 2)])
    angles = np.unique(np.arctan2(differences[:, 0], -differences[:, 1])) + 1e-6
    projections = x @ np.stack([np.cos(angles), np.sin(angles)])
    is_above = projections[:, None] >= projections - 1e-9
    return np.unique(np.where(is_above, 1.0, -1.0).reshape(len(x), -1), axis=1)


def simulate_halfplanes(generator: np.random.Generator) -> Outcomes:
    """A coarse grid gives repeated and collinear points."""
    n = ENUMERATED_ROW_COUNT
    x = generator.integers(generator.choice([3, 30]), size=(n, 2))
    mean = compute_table_mean(SIGNS, enumerate_halfplanes(x)) / n
    yield f"halfplanes, {n} rows, every sign vector", bound_affine_halfspaces(n, 2) / n, mean


def simulate_thresholds(generator: np.random.Generator) -> Outcomes:
    """The labels are independent of the feature, so every threshold has the risk 1/2."""
    n = TRAINING_ROW_COUNT
    prefix_sums = generator.choice([-1, 1], n).cumsum()
    error = (1 - np.abs(2 * prefix_sums - prefix_sums[-1]).max() / n) / 2
    complexity = 2 * bound_affine_halfspaces(n, 1) / n
    bound = bounds.classification(
        error, complexity, n=n, convention="bartlett", delta=DELTA, self_bounding=True
    )
    yield f"the best threshold, {n:,} random labels", float(bound), 0.5
    hoeffding_bound = error + math.sqrt(-math.log(DELTA) / (2 * n))
    yield f"{CONTROL}the best threshold as a class of one", hoeffding_bound, 0.5


def run_section(trial_count: int) -> Iterator[UpperBoundResult]:
    return run_each_simulation([simulate_halfplanes, simulate_thresholds], trial_count)
