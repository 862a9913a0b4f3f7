"""Cells of a sweep that differ only in the radius share their draws."""

from unittest import mock

import numpy as np
import pandas
import pytest

import radjax as rj
from radjax._sweeps import unit_balls
from tests.support.coverage import SMALL_SAMPLE as X


def test_sweep_draws_once_for_all_radii(tmp_path, monkeypatch):
    np.save(tmp_path / "x.npy", X)
    grid = "{class.radius: [0.3, 2, 0], class.bias: [0, 1], seed: [0, 1]}"
    (tmp_path / "sweep.yaml").write_text(
        f"data: {{path: x.npy}}\nclass: linear\nrtol: 0.005\ngrid: {grid}"
    )
    draw_suprema = mock.Mock(wraps=unit_balls.draw_suprema)
    monkeypatch.setattr(unit_balls, "draw_suprema", draw_suprema)
    rj.sweep(tmp_path / "sweep.yaml", tmp_path / "out")
    cells = pandas.read_csv(tmp_path / "out" / "results.csv").to_dict("records")
    assert draw_suprema.call_count == 10
    for cell in cells:
        expected = rj.rademacher(
            rj.Linear(cell["class.radius"], bias=cell["class.bias"]),
            X,
            key=cell["seed"],
            rtol=0.005,
        )
        for field in ("value", "stderr", "lower", "upper", "draws"):
            assert cell[field] == pytest.approx(getattr(expected, field), rel=1e-6)
