"""A sweep of 200 small cells against a sweep of one, as whole processes."""

import json
import tempfile
from pathlib import Path

import numpy as np

from experiments.tables import print_header, print_row

from .measure import time_python_command

REPEAT_COUNT = 3
TARGET_RATIO = 3
BASE_CONFIG = {"data": {"name": "penguins", "standardise": True}, "draws": 1000}
RADIUS_GRID = {"class.radius": {"from": 1, "to": 200}}
SEED_GRID = {"seed": {"from": 1, "to": 200}}
PRODUCT_GRID = {"class.radius": {"from": 1, "to": 20}, "seed": {"from": 1, "to": 10}}
LINEAR = {"name": "linear", "norm": 1}
RBF = {"name": "kernel", "kernel": {"gamma": 0.25}}
CASES = {
    "ℓ1 linear, by radius": ({"class": LINEAR}, RADIUS_GRID),
    "ℓ1 linear, by seed": ({"class": LINEAR}, SEED_GRID),
    "ℓ1 linear on 300 random rows, by both": ({"class": LINEAR, "data.rows": 300}, PRODUCT_GRID),
    "ℓ1 linear, by row count": ({"class": LINEAR}, {"data.rows": {"from": 101, "to": 300}}),
    "ℓ2 linear to 1%, by both": ({"class": "linear", "draws": "auto"}, PRODUCT_GRID),
    "RBF kernel, by both": ({"class": RBF}, PRODUCT_GRID),
    "Stumps, by seed": ({"class": "stumps"}, SEED_GRID),
    "Two layers, 32 draws, by both": ({"class": "two-layer", "draws": 32}, PRODUCT_GRID),
}


def time_sweep(config: dict) -> list[float]:
    """Time a sweep with an empty compilation cache; with a grid, also its rerun and its report."""
    with tempfile.TemporaryDirectory() as directory:
        config_path, output_directory = Path(directory) / "config.json", Path(directory) / "out"
        config_path.write_text(json.dumps(BASE_CONFIG | config))
        commands: list[tuple] = [("sweep", config_path, "--out", output_directory)]
        if "grid" in config:
            commands += commands[0], ("report", output_directory)
        return [
            time_python_command("-m", "radjax", *command, cache_directory=directory)
            for command in commands
        ]


def print_table() -> None:
    print_header("Cells", "One", "200", "Ratio", "Target", "200, all stored", "Report")
    for name, (config, grid) in CASES.items():
        repeats = [
            time_sweep(config) + time_sweep(config | {"grid": grid}) for _ in range(REPEAT_COUNT)
        ]
        seconds = np.min(repeats, axis=0)
        durations = [f"{duration:.1f} s" for duration in seconds]
        ratios = f"{seconds[1] / seconds[0]:.1f}×", f"{TARGET_RATIO}×"
        print_row(name, *durations[:2], *ratios, *durations[2:])
