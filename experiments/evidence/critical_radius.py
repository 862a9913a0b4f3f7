"""`compute_critical_radius` against the root of the enumerated local complexity, on fixed rows."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy import optimize

import radjax as rj

from .failure_rates import DELTA, IntervalResult, IntervalTrial, draw_key
from .oracles import enumerate_signs

ROW_COUNT = 12
SIGNS = enumerate_signs(ROW_COUNT)
TABLE = np.random.default_rng(0).normal(size=(ROW_COUNT, 6)) * np.geomspace(0.2, 1, 6)
# Three orthogonal columns of one norm, so the localized ball is the smaller of two balls.
FEATURES = np.eye(3).repeat(ROW_COUNT // 3, 0)


def compute_table_complexity(radius: float) -> float:
    scales = np.sqrt(radius / np.square(TABLE).mean(0)).clip(max=1)
    return (SIGNS @ TABLE * scales).max(1).clip(0).mean() / ROW_COUNT


def compute_ball_complexity(radius: float) -> float:
    weight_norm = min(1, np.sqrt(3 * radius))
    return weight_norm * np.linalg.norm(SIGNS @ FEATURES, axis=1).mean() / ROW_COUNT


# (name, class, rows, exact local complexity, draw count)
CASES: tuple[tuple[str, rj.FunctionClass, np.ndarray, Callable[[float], float], int], ...] = (
    ("table, 16 draws", rj.Finite(), TABLE, compute_table_complexity, 16),
    ("table, 512 draws", rj.Finite(), TABLE, compute_table_complexity, 512),
    ("ℓ2 ball, 256 draws", rj.Linear(), FEATURES, compute_ball_complexity, 256),
)


def run_trial(cls: rj.FunctionClass, x: np.ndarray, draw_count: int, key: int) -> IntervalTrial:
    result = rj.compute_critical_radius(cls, x, key=key, draws=draw_count, delta=DELTA)
    lower, upper = result._estimate._details.interval
    is_sampled = "draws" in lower.source, "draws" in upper.source
    return IntervalTrial(result.lower, result.upper, *is_sampled, result.value, result.stderr)


def find_root(compute_complexity: Callable[[float], float]) -> float:
    return optimize.root_scalar(lambda r: compute_complexity(r) - r, bracket=(1e-6, 1)).root


def run_section(trial_count: int) -> Iterator[IntervalResult]:
    for seed, (name, cls, x, compute_complexity, draw_count) in enumerate(CASES):
        generator = np.random.default_rng(seed)
        trials = [run_trial(cls, x, draw_count, draw_key(generator)) for _ in range(trial_count)]
        yield IntervalResult(f"critical radius, {name}", find_root(compute_complexity), trials)
