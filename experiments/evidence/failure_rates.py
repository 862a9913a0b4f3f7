"""The failure rates of confidence intervals and upper bounds over repeated trials."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from scipy import stats

DELTA = 0.2  # large, so that failures are frequent enough to measure
SIGNIFICANCE_LEVEL = 1e-4  # of the test on each rate
CONTROL = "control: "  # the name prefix of a bound that is deliberately invalid

type Outcomes = Iterator[tuple[str, float, float]]  # (name, upper bound, true value)
type Simulation = Callable[[np.random.Generator], Outcomes]


def is_rate_exceeded(failures: np.ndarray, max_rate: float) -> bool:
    """Whether a one-sided binomial test rejects that the failure rate is at most `max_rate`."""
    return bool(failures.sum() > stats.binom.isf(SIGNIFICANCE_LEVEL, len(failures), max_rate))


def draw_key(generator: np.random.Generator) -> int:
    return int(generator.integers(2**31))


class IntervalTrial(NamedTuple):
    """A bound is "sampled" if it comes from the draws, and not from a deterministic inequality."""

    lower: float
    upper: float
    is_lower_sampled: bool
    is_upper_sampled: bool
    value: float
    stderr: float


class IntervalResult(NamedTuple):
    """All trials of one confidence interval. A bound that is NaN counts as a failure."""

    name: str
    true_value: float
    trials: list[IntervalTrial]

    COLUMNS = (
        "Interval",
        "Trials",
        "Lower bound too high",
        "Upper bound too low",
        "Lower bound sampled",
        "Upper bound sampled",
        "Control",
    )

    @property
    def failures(self) -> np.ndarray:
        """A (2, trials) mask of the failures of the lower bound and of the upper bound."""
        lower, upper, *_ = np.transpose(self.trials)
        return ~np.array([lower <= self.true_value, upper >= self.true_value])

    @property
    def exceeds_allowed_rate(self) -> bool:
        return any(is_rate_exceeded(failures, DELTA / 2) for failures in self.failures)

    def format_cells(self) -> list[str]:
        _, _, *sampled_masks, values, stderrs = np.transpose(self.trials)
        # The control is the normal approximation, value +- z stderr, on the same draws.
        control_failures = np.abs(values - self.true_value) > stats.norm.isf(DELTA / 2) * stderrs
        return [
            self.name,
            f"{len(self.trials):,}",
            *(f"{failures.mean():.2%}" for failures in self.failures),
            *(f"{mask.mean():.0%}" for mask in sampled_masks),
            f"{control_failures.mean():.1%}" if stderrs.max() < np.inf else "–",
        ]


class UpperBoundResult(NamedTuple):
    """All trials of one upper bound. A bound that is NaN counts as a failure."""

    name: str
    bounds: np.ndarray
    true_values: np.ndarray

    COLUMNS = ("Bound", "Trials", "Failed", "Below 1", "Below ½", "Minimum slack")

    @property
    def slack(self) -> np.ndarray:
        return self.bounds - self.true_values

    @property
    def failures(self) -> np.ndarray:
        return ~(self.slack >= 0)

    @property
    def exceeds_allowed_rate(self) -> bool:
        return not self.name.startswith(CONTROL) and is_rate_exceeded(self.failures, DELTA)

    def format_cells(self) -> list[str]:
        return [
            self.name,
            f"{len(self.bounds):,}",
            f"{self.failures.mean():.2%}",
            *(f"{np.mean(self.bounds < threshold):.0%}" for threshold in (1, 0.5)),
            f"{self.slack.min():.3f}",
        ]


def run_simulations(simulations: Iterable[Simulation], trial_count: int) -> list[UpperBoundResult]:
    """Run each simulation `trial_count` times, and pool the outcomes that have the same name.

    A simulation's seed is its index, so a short run is a prefix of a longer one.
    """
    outcomes = defaultdict(list)
    for seed, simulation in enumerate(simulations):
        generator = np.random.default_rng([1, seed])
        for _ in range(trial_count):
            for name, bound, true_value in simulation(generator):
                outcomes[name].append((float(bound), float(true_value)))
    return [UpperBoundResult(name, *np.transpose(pairs)) for name, pairs in outcomes.items()]


def run_each_simulation(
    simulations: Iterable[Simulation], trial_count: int
) -> Iterator[UpperBoundResult]:
    """Yield each simulation's results when it finishes. All simulations use the same seed."""
    for simulation in simulations:
        yield from run_simulations([simulation], trial_count)
