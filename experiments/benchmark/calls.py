"""The public calls other than the estimators, on NumPy input of irregular shapes."""

import tempfile
import warnings
from pathlib import Path

import numpy as np
lazy import pandas as pd

import radjax as rj
from experiments.tables import print_header, print_row
from experiments.timing import time_call
from radjax._io.options import ReadOptions
from radjax._io.read import read_sample

from .measure import format_duration, run_in_subprocess

SHAPES = (300, 7), (30_011, 37), (300_007, 37)
# Expressions in the rows x, the labels y, and the weights w of a linear model.
EXPRESSIONS = (
    "upper_bound(TwoLayer(2), x)",
    "rademacher(localize(Linear(), 0.1), x, key=0, draws=250)",
    "compute_critical_radius(Linear(), x, key=0, draws=250)",
    "compute_mean_intervals(x > 0)",
    "compute_split_discrepancy(Stumps(), x)",
    "compute_vc_dimension(Stumps(), x)",
    "compute_vc_entropy(Stumps(), x)",
    "certify(w, x, y)",
    "certify(w, x, y, groups=np.arange(len(x)) // 3)",
    "certify(w, x, y, compress=True)",
    "certify(w, x, x @ w / 99, loss=losses.Squared((-1, 1)))",
    "select([w, w + 0.1], x, y)",
    "compute_measures(w, x, y)",
    "Monitor(x, y)(w)['bound'].item()",
)
CSV_SHAPE = 200_000, 32
CSV_FORMATS = {"17 digits": None, "6 decimals": "%.6f"}


def time_shapes(expression: str) -> list[str]:
    """Return the cold and the warm time of each shape. The first includes the import of JAX."""
    warnings.simplefilter("ignore", rj.VacuousWarning)
    cells = []
    for n, d in SHAPES:
        generator = np.random.default_rng(n)
        x, w = generator.normal(size=(n, d)), generator.normal(size=d)
        variables = {"x": x, "y": x @ w > generator.normal(size=n), "w": w, "np": np}

        def evaluate(variables: dict[str, object] = variables) -> object:
            names = {name: getattr(rj, name) for name in rj.__all__ if name in expression}
            return eval(expression, names | variables)

        cells += (format_duration(time_call(evaluate)[0]) for _ in range(2))
    return cells


def time_csv_readers(float_format: str | None) -> list[float]:
    """Return the best seconds of pandas and of radjax."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "rows.csv"
        rows = pd.DataFrame(np.random.default_rng(0).normal(size=CSV_SHAPE)).add_prefix("x")
        rows.to_csv(path, index=False, float_format=float_format)
        readers = (lambda: pd.read_csv(path)), (lambda: read_sample(path, ReadOptions()))
        return np.min([[time_call(read)[0] for read in readers] for _ in range(5)], 0).tolist()


def print_table() -> None:
    columns = [f"{n:,} × {d}, {state}" for n, d in SHAPES for state in ("cold", "warm")]
    print_header("Call", *columns)
    for expression in EXPRESSIONS:
        print_row(f"`{expression}`", *run_in_subprocess(time_shapes, expression))
    print()
    print_header("A 200,000 × 32 CSV file", "pandas", "radjax", "Ratio")
    for name, float_format in CSV_FORMATS.items():
        pandas_seconds, seconds = run_in_subprocess(time_csv_readers, float_format)
        durations = map(format_duration, (pandas_seconds, seconds))
        print_row(name, *durations, f"{pandas_seconds / seconds:.2f}×")
