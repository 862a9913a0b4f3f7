"""The false positive rates and detection rates of the tests for dependent rows."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy import signal

import radjax as rj

from .failure_rates import is_rate_exceeded

MAX_FALSE_POSITIVE_RATE = 0.01
MIN_BOUND_RATIO = 1.05  # to the bound for independent rows; a larger bound counts as increased
TRIAL_DIVISOR = 4

type RowSampler = Callable[[Generator, int], np.ndarray]  # takes the row count


class DetectionResult(NamedTuple):
    name: str
    is_independent: bool
    outcomes: np.ndarray  # (trials, 3) flags, in the order of the last three columns

    COLUMNS = (
        "Rows",
        "Trials",
        "`certify` raised an error",
        "Bound increased over 5%",
        "`expected()` raised an error",
    )

    @property
    def exceeds_allowed_rate(self) -> bool:
        return self.is_independent and any(
            is_rate_exceeded(self.outcomes[:, column], MAX_FALSE_POSITIVE_RATE) for column in (0, 2)
        )

    def format_cells(self) -> list[str]:
        name = self.name if self.is_independent else f"dependent: {self.name}"
        return [name, f"{len(self.outcomes):,}", *(f"{rate:.1%}" for rate in self.outcomes.mean(0))]


def draw_normal(generator: Generator, n: int, d: int = 5) -> np.ndarray:
    return generator.standard_normal((n, d))


def draw_correlated(generator: Generator, n: int) -> np.ndarray:
    return draw_normal(generator, n) + 2 * draw_normal(generator, n, 1)


def draw_sorted(generator: Generator, n: int) -> np.ndarray:
    x = draw_correlated(generator, n)
    return x[np.argsort(x[:, 1])]


def draw_sorted_clusters(generator: Generator, n: int) -> np.ndarray:
    centers = 6 * draw_normal(generator, 3)
    return centers[np.sort(generator.integers(3, size=n))] + draw_normal(generator, n)


def draw_one_hot(generator: Generator, n: int) -> np.ndarray:
    return np.eye(5)[generator.integers(5, size=(n, 3))].reshape(n, -1)


def draw_ratings(generator: Generator, n: int) -> np.ndarray:
    return np.digitize(draw_correlated(generator, n), [-3, -1, 1, 3])


def draw_autoregressive(generator: Generator, n: int, correlation: float) -> np.ndarray:
    return signal.lfilter([1], [1, -correlation], draw_normal(generator, n), axis=0)


def draw_duplicates(generator: Generator, n: int, jitter: float) -> np.ndarray:
    originals = draw_normal(generator, n // 5)
    return originals[generator.integers(n // 5, size=n)] + jitter * draw_normal(generator, n)


INDEPENDENT_SAMPLERS: dict[str, RowSampler] = {
    "normal, 1 feature": partial(draw_normal, d=1),
    "normal, 2 features": partial(draw_normal, d=2),
    "normal, 50 features": partial(draw_normal, d=50),
    "Cauchy": lambda generator, n: generator.standard_cauchy((n, 3)),
    "correlated, sorted by one feature": draw_sorted,
    "three clusters, sorted by cluster": draw_sorted_clusters,
    "4 binary features": lambda generator, n: generator.integers(2, size=(n, 4)),
    "12 binary features": lambda generator, n: generator.integers(2, size=(n, 12)),
    "20 sparse binary features": lambda generator, n: generator.random((n, 20)) < 0.05,
    "3 one-hot variables": draw_one_hot,
    "5 correlated ratings": draw_ratings,
    "2 features rounded to 0.1": lambda generator, n: draw_normal(generator, n, 2).round(1),
}
DEPENDENT_SAMPLERS: dict[str, RowSampler] = {
    "a fifth resampled": partial(draw_duplicates, jitter=0),
    "the same with jitter of 0.01": partial(draw_duplicates, jitter=0.01),
    "the same with jitter of 0.3": partial(draw_duplicates, jitter=0.3),
    "random walk": partial(draw_autoregressive, correlation=1),
    "autocorrelation 0.9": partial(draw_autoregressive, correlation=0.9),
    "autocorrelation 0.5": partial(draw_autoregressive, correlation=0.5),
}
SAMPLERS = INDEPENDENT_SAMPLERS | DEPENDENT_SAMPLERS


def run_trial(name: str, generator: Generator) -> tuple[bool, bool, bool]:
    """Test 100 to 4,000 rows, of which about 30% are held out in half of the trials."""
    x = SAMPLERS[name](generator, int(100 * 40 ** generator.random())).astype(float)
    noise = generator.random(len(x))
    if name in DEPENDENT_SAMPLERS:
        # A duplicate has its original's label. Independent rows that are equal have their own.
        noise = noise[np.unique(x, axis=0, return_inverse=True)[1]]
    threshold = x[:, 0].mean()
    y = 1 * ((x[:, 0] > threshold) ^ (noise < 0.1))
    is_holdout = generator.random(len(x)) < generator.choice([0, 0.3])
    holdout = (x[is_holdout], y[is_holdout]) if is_holdout.any() else None
    model = np.eye(x.shape[1])[0], -threshold
    certify = partial(
        rj.certify, model, x[~is_holdout], y[~is_holdout], holdout=holdout, classes=[0, 1]
    )

    has_certify_error = is_bound_increased = has_expected_error = False
    try:
        is_bound_increased = certify().bound > MIN_BOUND_RATIO * certify(groups="rows").bound
    except ValueError:
        has_certify_error = True
    try:
        rj.rademacher(rj.Linear(radius=0), x, key=0, draws=1).expected((-1, 1))
    except ValueError:
        has_expected_error = True
    return has_certify_error, is_bound_increased, has_expected_error


def run_section(trial_count: int) -> Iterator[DetectionResult]:
    for seed, name in enumerate(SAMPLERS):
        generator = np.random.default_rng([2, seed])
        outcomes = [run_trial(name, generator) for _ in range(max(trial_count // TRIAL_DIVISOR, 1))]
        yield DetectionResult(name, name in INDEPENDENT_SAMPLERS, np.array(outcomes))
