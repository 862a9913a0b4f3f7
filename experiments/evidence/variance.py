"""`bounds.compute_bousquet_bound` and `rj.compute_mean_intervals`.

For simultaneous intervals, a trial reports the limit with the least slack among all columns. A
lower limit is reported as an upper limit on one minus the mean.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy import stats

import radjax as rj

from .failure_rates import CONTROL, DELTA, Outcomes, UpperBoundResult, draw_key, run_each_simulation

# Each is the shape of a beta distribution. Small shapes put most of the mass near 0 and 1.
DISTRIBUTIONS = {"uniform": (1, 1), "rarely large": (0.01, 1)}
GROUP_SIZE = 5
RADEMACHER_TRIAL_DIVISOR = 40  # one trial estimates a complexity on five million entries


def find_worst_limit(lower: np.ndarray, upper: np.ndarray, means: np.ndarray | float) -> tuple:
    """Return the limit with the least slack, and the value that it bounds from above."""
    means = np.broadcast_to(means, lower.shape)
    limits, values = np.append(upper, 1 - lower), np.append(means, 1 - means)
    index = np.argmin(limits - values)
    return limits[index], values[index]


def run_intervals(table: np.ndarray, means: np.ndarray | float, **options: object) -> tuple:
    options = {"value_range": (0, 1), "delta": DELTA, "groups": "rows"} | options
    intervals = rj.compute_mean_intervals(table, **options)
    return find_worst_limit(intervals.lower, intervals.upper, means)


def simulate_bousquet(column_count: int, generator: np.random.Generator) -> Outcomes:
    """The costs are indicators of disjoint events, so their complexity is known from the counts."""
    n, risk = 50_000, 0.02
    counts = generator.multinomial(n, [*[risk] * column_count, 1 - risk * column_count])[:-1]
    max_sum = int(7 * np.sqrt(counts.max()))  # the tail beyond it is below 1e-10
    sums = np.arange(-max_sum, max_sum + 1)
    maximum_cdf = stats.binom.cdf((sums + counts[:, None]) // 2, counts[:, None], 0.5).prod(0)
    complexity = max(sums @ np.diff(maximum_cdf, prepend=0) / n, 0)
    means = counts / n
    options = {"n": n, "convention": "mohri", "delta": DELTA}
    compute_bound = partial(rj.bounds.compute_bousquet_bound, means.min(), complexity, **options)
    case = f"a class of {column_count}"
    yield f"compute_bousquet_bound, {case}", compute_bound(variance=risk * (1 - risk)), risk
    bound = compute_bound(sample_variance=(means * (1 - means)).max())
    yield f"compute_bousquet_bound, {case}, sample_variance=", bound, risk
    if column_count > 1:
        bound = rj.bounds.compute_bousquet_bound(means.min(), 0, variance=risk, **options)
        yield f"{CONTROL}Bousquet's inequality without the complexity, {case}", bound, risk


def simulate_binary_columns(generator: np.random.Generator) -> Outcomes:
    """Independent columns are the worst case for a union bound."""
    table = generator.random((2000, 20)) < 0.3
    yield "mean intervals, 20 Boolean columns", *run_intervals(table, 0.3)
    yield "mean intervals, 20 float columns of 0 and 1", *run_intervals(table.astype(float), 0.3)
    counts = table.sum(0)
    lower = stats.beta.ppf(DELTA / 2, counts, len(table) - counts + 1)
    upper = stats.beta.isf(DELTA / 2, counts + 1, len(table) - counts)
    yield f"{CONTROL}binomial limits with no union bound", *find_worst_limit(lower, upper, 0.3)


def simulate_rare_fractions(generator: np.random.Generator, n: int = 500) -> Outcomes:
    """Half of the columns have no fractional entry, so the sample decides each one's method."""
    probabilities = np.array([0.7 - 0.7 / n, 0.7 / n, 0.3])
    values = np.array([0, 0.99, 1])
    table = generator.choice(values, (n, 20), p=probabilities)
    yield "mean intervals, rare fractional entries", *run_intervals(table, values @ probabilities)


def simulate_real_columns(name: str, generator: np.random.Generator) -> Outcomes:
    shapes = DISTRIBUTIONS[name]
    table, mean = generator.beta(*shapes, (200, 20)), shapes[0] / sum(shapes)
    yield f"mean intervals, {name}", *run_intervals(table, mean)
    if name == "rarely large":
        margins = stats.norm.isf(DELTA / 40) * table.std(0, ddof=1) / np.sqrt(len(table))
        limits = table.mean(0) - margins, table.mean(0) + margins
        yield f"{CONTROL}Bonferroni's normal intervals, {name}", *find_worst_limit(*limits, mean)


def simulate_groups(generator: np.random.Generator) -> Outcomes:
    table = (generator.random((200, 10)) < 0.3).repeat(GROUP_SIZE, 0)
    table = table ^ (generator.random(table.shape) < 0.05)
    mean, groups = 0.3 * 0.95 + 0.7 * 0.05, np.arange(len(table)) // GROUP_SIZE
    yield "mean intervals, groups=", *run_intervals(table, mean, groups=groups)
    yield f"{CONTROL}mean intervals, grouped rows declared independent", *run_intervals(table, mean)


def simulate_correlated_columns(generator: np.random.Generator) -> Outcomes:
    """The columns are mixtures of two nearly equal variables, so the Rademacher bound wins."""
    common = generator.random((5000, 1)) < 0.5
    variables = np.float32(0.95 * common + 0.05 * generator.random((len(common), 2)))
    weights = np.linspace(0, 1, 1000, dtype=np.float32)
    table = variables @ np.stack([weights, 1 - weights])
    options = {"value_range": (0, 1), "delta": DELTA, "groups": "rows"}
    intervals = rj.compute_mean_intervals(table, key=draw_key(generator), **options)
    if not np.all(intervals.method == "rademacher"):
        raise RuntimeError(
            f"expected only the method 'rademacher', but got {set(intervals.method)}"
        )
    limit = find_worst_limit(intervals.lower, intervals.upper, 0.5)
    yield "mean intervals, 1,000 correlated columns, by the Rademacher bound", *limit


def run_section(trial_count: int) -> Iterator[UpperBoundResult]:
    simulations = [
        *(partial(simulate_bousquet, column_count) for column_count in (1, 40)),
        simulate_binary_columns,
        simulate_rare_fractions,
        *(partial(simulate_real_columns, name) for name in DISTRIBUTIONS),
        simulate_groups,
    ]
    yield from run_each_simulation(simulations, trial_count)
    rademacher_trial_count = max(trial_count // RADEMACHER_TRIAL_DIVISOR, 1)
    yield from run_each_simulation([simulate_correlated_columns], rademacher_trial_count)
