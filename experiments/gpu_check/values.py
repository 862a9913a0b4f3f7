"""Value checks: exact classes against float64 oracles, searches against the best known means."""

from typing import NamedTuple

import jax
import numpy as np

import radjax as rj
from experiments.benchmark.cases import NETWORK_CASES
from experiments.benchmark.cases.base import Size, build_exact_classes, create_fashion_size

from . import oracles
from .report import Row, Status, Table, format_size

SUPREMA_TOLERANCE = 1e-5
ESTIMATE_TOLERANCE = 1e-3
MIN_SEARCH_FRACTION = 0.99
KEY = 7
ALL_KINDS = ("rademacher", "gaussian", "discrepancy")

EXACT_TABLE = Table(
    "Exact classes",
    "The largest error of any draw against float64 NumPy, relative to the mean supremum. The "
    f"tolerance is {SUPREMA_TOLERANCE:g} for `rj.suprema` and {ESTIMATE_TOLERANCE:g} for the "
    "suprema inside an estimate, which the other columns give by estimator.",
    ("n × d, draws", "suprema", *ALL_KINDS),
)
SEARCH_TABLE = Table(
    "Searches",
    f"The mean supremum must reach {MIN_SEARCH_FRACTION:.0%} of the best known mean.",
    ("n × d, draws", "Mean", "Best known", "Fraction"),
)


class ExactCheck(NamedTuple):
    family: str  # a key of `build_exact_classes`
    size: Size
    kinds: tuple[str, ...] = ALL_KINDS


# Odd row counts exercise padding and the row that a split omits. The RBF row counts lie on both
# sides of 2,048 and 8,192, where the tiling and the precision of the Gram matrix change.
EXACT_CHECKS = {
    "l1-narrow": ExactCheck("linear_l1", Size(100_003, 32, 256)),
    "l1-wide": ExactCheck("linear_l1", create_fashion_size(20_000, 512)),
    "l2-narrow": ExactCheck("linear_l2", Size(100_000, 32, 256)),
    "l2-wide": ExactCheck("linear_l2", create_fashion_size(20_001, 512)),
    "rbf-narrow-2000": ExactCheck("kernel_rbf", Size(2000, 32, 128), ("rademacher",)),
    "rbf-narrow-2101": ExactCheck("kernel_rbf", Size(2101, 32, 128), ("rademacher", "gaussian")),
    "rbf-narrow-8100": ExactCheck("kernel_rbf", Size(8100, 32, 128), ("rademacher",)),
    "rbf-narrow-8301": ExactCheck("kernel_rbf", Size(8301, 32, 128)),
    "rbf-wide-2000": ExactCheck("kernel_rbf", create_fashion_size(2000, 128), ("rademacher",)),
    "rbf-wide-2101": ExactCheck("kernel_rbf", create_fashion_size(2101, 128), ("rademacher",)),
    "rbf-wide-8100": ExactCheck("kernel_rbf", create_fashion_size(8100, 128), ("rademacher",)),
    "rbf-wide-8301": ExactCheck("kernel_rbf", create_fashion_size(8301, 128)),
    "stumps": ExactCheck("stumps", Size(40_001, 16, 256)),
}


def compute_expected_suprema(
    check: ExactCheck, x: np.ndarray, multipliers: np.ndarray
) -> np.ndarray:
    if check.family == "kernel_rbf":
        return oracles.compute_rbf_suprema(x, multipliers, check.size.gamma)
    if check.family == "stumps":
        return oracles.compute_stump_suprema(x, multipliers)
    dual_norm = {"linear_l1": np.inf, "linear_l2": 2}[check.family]
    return oracles.compute_linear_suprema(x, multipliers, dual_norm)


def compute_relative_error(actual: np.ndarray | jax.Array, expected: np.ndarray) -> float:
    if actual.shape != expected.shape:
        raise ValueError(f"expected suprema of shape {expected.shape}, but got {actual.shape}")
    return float(np.abs(np.asarray(actual, np.float64) - expected).max() / expected.mean())


def check_exact_class(check: ExactCheck, row: Row) -> Status:
    size = check.size
    row.cells["n × d, draws"] = format_size(size)
    host_x = size.load_rows()
    if check.family == "stumps":
        # From about 9 to about 280 distinct values per feature, so that all of them have ties.
        host_x = np.round(host_x * np.geomspace(1, 40, size.feature_count, dtype=np.float32))
    x = jax.device_put(host_x)
    function_class = build_exact_classes(size)[check.family]
    multipliers = [
        rj.multipliers(KEY, size.draw_count, size.row_count, kind) for kind in check.kinds
    ]
    all_multipliers = np.concatenate(multipliers, dtype=np.float64)
    expected = compute_expected_suprema(check, host_x.astype(np.float64), all_multipliers)
    expected = expected.reshape(len(check.kinds), size.draw_count)

    def record_error(column: str, error: float, tolerance: float) -> bool:
        is_accurate = error <= tolerance  # False for NaN
        row.cells[column] = f"{error:.1e}" if is_accurate else f"**{error:.1e}**"
        return is_accurate

    errors = [
        compute_relative_error(rj.suprema(function_class, x, kind_multipliers), kind_expected)
        for kind_multipliers, kind_expected in zip(multipliers, expected, strict=True)
    ]
    is_accurate = record_error("suprema", np.max(errors), SUPREMA_TOLERANCE)
    for kind, kind_expected in zip(check.kinds, expected, strict=True):
        estimate = getattr(rj, kind)(function_class, x, key=KEY, draws=size.draw_count)
        error = compute_relative_error(estimate.suprema, kind_expected)
        is_accurate &= record_error(kind, error, ESTIMATE_TOLERANCE)
    return Status.PASSED if is_accurate else Status.FAILED


def check_search(case_name: str, has_fashion_mnist: bool, row: Row) -> Status:
    """The best known means are for the benchmark's CPU size, on every backend."""
    if not has_fashion_mnist:
        row.notes.append("needs Fashion-MNIST")
        return Status.SKIPPED
    case = NETWORK_CASES[case_name]
    row.cells["n × d, draws"] = format_size(case.cpu_size)
    (run,) = case.build_runs("radjax", case.cpu_size)
    mean = float(np.mean(run()))
    row.cells["Mean"] = f"{mean:.5f}"
    row.cells["Best known"] = f"{case.best_known_value:.5f}"
    row.cells["Fraction"] = f"{mean / case.best_known_value:.2%}"
    is_accurate = np.isfinite(mean) and mean >= MIN_SEARCH_FRACTION * case.best_known_value
    return Status.PASSED if is_accurate else Status.FAILED
