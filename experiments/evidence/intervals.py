"""`lower` and `upper` against the complexity of a fixed sample. Each trial has its own key."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from unittest import mock

import jax.numpy as jnp
import numpy as np

import radjax as rj
from radjax._ops import backend

from . import oracles
from .failure_rates import DELTA, IntervalResult, IntervalTrial
from .oracles import HALF_NORMAL_MEAN, compute_table_mean

ROW_COUNT = 12
KEYS_PER_CASE = 10**7
CONVENTION_FACTORS = {"bartlett": 2, "koltchinskii": 1, "mohri": 1}


class Case(NamedTuple):
    name: str
    true_value: float
    run_trial: Callable[[int], IntervalTrial]  # takes a key


def build_case(
    name: str,
    function_class: rj.FunctionClass,
    x: np.ndarray,
    mean_supremum: float,
    estimator: Callable[..., rj.Estimate] = rj.rademacher,
    convention: str = "bartlett",
    **options: float,
) -> Case:
    def run_trial(key: int) -> IntervalTrial:
        estimate = estimator(
            function_class, x, key=key, delta=DELTA, convention=convention, **options
        )
        explanation = estimate.explain()
        return IntervalTrial(
            estimate.lower,
            estimate.upper,
            "minus a confidence margin" in explanation,
            "plus a confidence margin" in explanation,
            estimate.value,
            estimate.stderr,
        )

    return Case(name, mean_supremum * CONVENTION_FACTORS[convention] / len(x), run_trial)


def repeat_columns(*columns: np.ndarray) -> np.ndarray:
    """Repeats change no supremum, but loosen the closed forms, which would hide sampled bounds."""
    return np.column_stack(columns * (32 // len(columns)))


SIGNS = oracles.enumerate_signs(ROW_COUNT)
SPLITS = oracles.enumerate_splits(ROW_COUNT)
HEAVY_TAILS = np.random.default_rng(3).standard_t(1.5, (ROW_COUNT, 2))
HEAVY_COLUMN = HEAVY_TAILS[:, 0]
HEAVY_COLUMN_GAUSSIAN_MEAN = HALF_NORMAL_MEAN * np.linalg.norm(HEAVY_COLUMN)
HEAVY_TABLE = repeat_columns(*HEAVY_TAILS.T)
E1, E2, E3 = np.eye(3, ROW_COUNT)  # standard basis vectors
# Two rows cause nearly all the variance of the absolute supremum. A single dominant row would be
# subtracted as a common offset.
DOMINANT_ROWS = repeat_columns(E1 + E2 + E3 / 9)
# The signed supremum is 2 on a quarter of the draws, and otherwise 0.
RARELY_HIGH = repeat_columns(E1 + E2, 0 * E1)
# It is 1 except on one draw in 128, so sampling often stops early with a sample variance of 0.
RARELY_LOW = repeat_columns(*np.eye(7, ROW_COUNT))


def build_sign_case(name: str, table: np.ndarray, convention: str, **options: Any) -> Case:
    mean = compute_table_mean(SIGNS, table, absolute=convention != "mohri")
    name = f"signs, {name}, {convention}"
    return build_case(name, rj.Finite(), table, mean, convention=convention, **options)


def build_discrepancy_case(name: str, table: np.ndarray, **options: Any) -> Case:
    mean = compute_table_mean(SPLITS, table, absolute=False)
    return build_case(f"discrepancy, {name}", rj.Finite(), table, mean, rj.discrepancy, **options)


def generate_fixed_draw_cases() -> Iterator[Case]:
    for draws in (16, 1024):
        name = f"{draws:,} draws, dominant rows"
        yield build_sign_case(name, DOMINANT_ROWS, "koltchinskii", draws=draws)
    yield build_sign_case("3 draws, rarely high", RARELY_HIGH, "mohri", draws=3)
    yield build_sign_case("128 draws, rarely low", RARELY_LOW, "mohri", draws=128)
    yield build_sign_case("32 draws, heavy tails", HEAVY_TABLE, "koltchinskii", draws=32)
    mean = compute_table_mean(SIGNS, oracles.enumerate_stumps(HEAVY_TAILS))
    yield build_case("signs, 256 draws, stumps", rj.Stumps(), HEAVY_TAILS, mean, draws=256)
    mean = HALF_NORMAL_MEAN * np.linalg.norm(DOMINANT_ROWS[:, 0])
    for draws in (16, 1024):
        name = f"Gaussians, {draws:,} draws, dominant rows"
        yield build_case(name, rj.Finite(), DOMINANT_ROWS, mean, rj.gaussian, draws=draws)
    table = repeat_columns(E1 - E2, E2 - E1)
    for draws in (16, 1024):
        yield build_discrepancy_case(f"{draws:,} draws, two rows", table, draws=draws)


def generate_stopping_rule_cases() -> Iterator[Case]:
    yield build_sign_case("stopping, rarely low", RARELY_LOW, "mohri")
    yield build_sign_case("stopping, rarely high", RARELY_HIGH, "mohri", rtol=0.1)
    yield build_discrepancy_case("stopping, heavy tails", HEAVY_TABLE, rtol=0.05)
    name = "Gaussians, stopping, heavy tails"
    table = repeat_columns(HEAVY_COLUMN)  # too few rows for the Cholesky reduction
    yield build_case(name, rj.Finite(), table, HEAVY_COLUMN_GAUSSIAN_MEAN, rj.gaussian, rtol=0.05)


def generate_fast_path_cases() -> Iterator[Case]:
    x = HEAVY_TAILS
    mean = np.mean(np.linalg.norm(SIGNS @ x, axis=1) + np.abs(SIGNS.sum(1)))
    yield build_case("control variate, ℓ2 with a bias", rj.Linear(bias=1.0), x, mean, rtol=0.009)

    mean = oracles.compute_kernel_ball_mean(oracles.compute_rbf_grams(x, np.array([0.01])))
    yield build_case("control variate, RBF", rj.Kernel(rj.RBF(0.01)), x, mean, rtol=0.009)

    x = np.tanh(HEAVY_TAILS) + 3
    mean = np.linalg.norm(SIGNS @ x, axis=1).mean()
    yield build_case(
        "control variate, ℓ2, one dominant component", rj.Linear(), x, mean, rtol=0.003
    )

    # The control variate has its heaviest tail on a single column.
    name = "control variate and Cholesky reduction, ℓ2"
    mean = HEAVY_COLUMN_GAUSSIAN_MEAN
    yield build_case(name, rj.Linear(), HEAVY_COLUMN, mean, rj.gaussian, rtol=0.009)

    name = "Cholesky reduction, ℓ∞ with a bias"
    x = np.random.default_rng(4).standard_t(1.5, (200, 3)) + 5
    mean = HALF_NORMAL_MEAN * (np.linalg.norm(x, axis=0).sum() + 2 * np.sqrt(len(x)))
    yield build_case(name, rj.Linear(norm=np.inf, bias=2.0), x, mean, rj.gaussian, rtol=0.03)

    # With a wider range of values, the pass would fall back to float32.
    values, counts = (1.0, 0.3137), (200, 8000)
    x = np.random.default_rng(5).permutation(np.repeat(values, counts))
    mean = oracles.compute_two_value_mean(values, counts)
    yield build_case("16-bit pass, 8,200 rows, 512 draws", rj.Linear(), x, mean, draws=512)


def generate_derived_bound_cases() -> Iterator[Case]:
    """Yield cases whose upper bound comes from per-draw upper bounds or from sampled dependencies.

    Each inequality is tight or nearly so, which leaves no slack for the sampling error.
    """
    x = HEAVY_TAILS[:6]
    grams = oracles.compute_rbf_grams(x, np.geomspace(0.1, 1, 4001))
    mean = oracles.compute_kernel_ball_mean(grams)
    yield build_case("gamma interval, 256 draws", rj.Kernel(rj.RBF((0.1, 1.0))), x, mean, draws=256)

    # Without the absolute value, a shift has the bound of its class, so both tables are sampled.
    name = "sum of two sampled operands, mohri"
    tables = RARELY_HIGH, np.roll(RARELY_HIGH, 2, axis=0)
    total = rj.shift(rj.Finite(tables[0]), E1) + rj.Finite(tables[1])
    mean = sum(compute_table_mean(SIGNS, table, absolute=False) for table in tables)
    yield build_case(name, total, HEAVY_TAILS, mean, convention="mohri", rtol=0.1)

    x = HEAVY_COLUMN[:8] / np.abs(HEAVY_COLUMN[:8]).max()
    signs = oracles.enumerate_signs(8)
    mean = compute_table_mean(signs, np.tanh(np.outer(x, np.linspace(-0.1, 0.1, 4001))))
    composed = rj.compose(jnp.tanh, rj.Linear(0.1), lipschitz=1.0)
    yield build_case("local search: tanh of a linear class", composed, x, mean, draws=64, rtol=0.05)

    # By homogeneity, the best network on one feature is a single unit, relu(x) or relu(-x).
    mean = compute_table_mean(signs, np.outer(x, [1, -1]).clip(0))
    yield build_case("local search: ReLU network", rj.MLP([2]), x, mean, draws=64, rtol=0.05)


def run_section(trial_count: int) -> Iterator[IntervalResult]:
    cases = [
        *generate_fixed_draw_cases(),
        *generate_stopping_rule_cases(),
        *generate_fast_path_cases(),
        *generate_derived_bound_cases(),
    ]
    # Use the 16-bit pass even on a CPU where it is slower than float32.
    with mock.patch.object(backend, "is_x86_without_vnni", return_value=False):
        for index, case in enumerate(cases):
            trials = [case.run_trial(index * KEYS_PER_CASE + trial) for trial in range(trial_count)]
            yield IntervalResult(case.name, case.true_value, trials)
