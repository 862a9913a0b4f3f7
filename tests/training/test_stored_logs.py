"""Logs that release 0.7.0 wrote can be read, plotted and appended to.

resumed.jsonl has NaN and infinite values and repeats a step after resuming from a checkpoint.
vmapped.jsonl is from a watched optimizer under `vmap`, whose second member diverges. expected.json
has that release's own `read_log` columns and plot title for each.
"""

import json
import math
import shutil
from pathlib import Path

import numpy as np
import pytest
lazy from matplotlib import pyplot

import radjax as rj

LOG_DIRECTORY = Path(__file__).parents[1] / "data" / "format-1" / "logs"
EXPECTED = json.loads((LOG_DIRECTORY / "expected.json").read_text())

pytestmark = pytest.mark.parametrize("name", EXPECTED)


@pytest.fixture
def path(name, tmp_path):
    return Path(shutil.copy(LOG_DIRECTORY / f"{name}.jsonl", tmp_path))


def test_read_log_returns_every_stored_column(name, path):
    columns = rj.read_log(path)
    assert list(columns) == list(EXPECTED[name]["columns"])
    np.testing.assert_equal(columns, EXPECTED[name]["columns"])


def test_plot_log_draws_every_stored_bound(name, path):
    figure = rj.plot_log(path)
    pyplot.close(figure)
    axes = figure.axes[0]
    assert axes.get_title("left") == EXPECTED[name]["title"]
    columns = EXPECTED[name]["columns"]
    stored_points = {
        point
        for key in columns.keys() & {"bound", "bound/0", "bound/1"}
        for point in zip(columns["step"], columns[key], strict=True)
    }
    drawn_points = {tuple(point) for line in axes.lines for point in line.get_xydata().tolist()}
    assert {point for point in stored_points if math.isfinite(point[1])} <= drawn_points
    (crosses,) = (line for line in axes.lines if line.get_label() == "infinite bound")
    assert set(crosses.get_xdata()) == {step for step, bound in stored_points if bound == math.inf}


def test_log_appends_without_changing_stored_records(name, path):
    stored_bytes = path.read_bytes()
    expected = {key: [*values, math.nan] for key, values in EXPECTED[name]["columns"].items()}
    key = "bound" if name == "resumed" else "bound/0"
    rj.Log(path)({key: 0.5}, 100)
    assert path.read_bytes() == stored_bytes + f'{{"step": 100, "{key}": 0.5}}\n'.encode()
    expected["step"][-1] = 100
    expected[key][-1] = 0.5
    np.testing.assert_equal(rj.read_log(path), expected)


def test_log_writes_the_stored_format(name, path, tmp_path):
    new_path = tmp_path / "new.jsonl"
    log = rj.Log(new_path)
    for record in map(json.loads, path.read_text().splitlines()):
        log({key: math.inf if value is None else value for key, value in record.items()})
    assert new_path.read_bytes() == path.read_bytes()
