"""The setting `class.local_radius`, in a sweep and on the command line."""

import json

import numpy as np
import pandas
import pytest
from typer.testing import CliRunner

import radjax as rj
from radjax._cli.app import app

X = np.random.default_rng(0).normal(size=(20, 3))


def test_sweep_localizes_each_class(tmp_path):
    np.save(tmp_path / "x.npy", X)
    grid = "{class.name: [linear, finite], class.local_radius: [0.01, 0.1]}"
    (tmp_path / "sweep.yaml").write_text(f"data: {{path: x.npy}}\ndraws: 8\ngrid: {grid}")
    rj.sweep(tmp_path / "sweep.yaml", tmp_path / "out")
    cells = pandas.read_csv(tmp_path / "out" / "results.csv").to_dict("records")
    assert len(cells) == 4
    for cell in cells:
        cls = rj.Linear() if cell["class.name"] == "linear" else rj.Finite()
        local = rj.localize(cls, cell["class.local_radius"])
        assert cell["value"] == pytest.approx(rj.rademacher(local, X, key=0, draws=8).value)


def test_command_line_localizes_the_class_and_checks_the_radius(tmp_path):
    np.save(tmp_path / "x.npy", X)
    arguments = ["estimate", str(tmp_path / "x.npy"), "--class", "kernel", "--json", "--set"]
    output = json.loads(CliRunner().invoke(app, [*arguments, "local-radius=1e-2"]).stdout)
    assert output["class"].startswith("localize(Kernel(")
    result = CliRunner().invoke(app, [*arguments, "local_radius=-1"])
    assert "local_radius must not be negative" in result.stderr
