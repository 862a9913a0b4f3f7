"""Sweeps from Hydra and OmegaConf configs."""

import dataclasses
import enum
import subprocess
import sys

import numpy as np
import pytest
from omegaconf import OmegaConf

import radjax as rj

BASE = {"data": {"name": "normal", "rows": 8, "features": 2}, "class": {"name": "linear"}}


def plan_sweep(settings, **options):
    return rj.sweep(OmegaConf.merge(BASE, settings), dry_run=True, **options)


def list_cell_ids(results):
    return [cell["id"] for cell in results.cells]


def test_omegaconf_config_gives_the_cells_of_the_resolved_dict():
    config = OmegaConf.merge(
        BASE,
        {
            "defaults": ["_self_", {"override hydra/job_logging": "disabled"}],
            "hydra": {"job": {"id": "???"}, "run": {"dir": "${now:%H}"}},
            "radii": [1, "${data.features}"],
            "draws": "${data.rows}",
            "grid": {"class.radius": "${radii}"},
        },
    )
    unresolved = OmegaConf.to_container(config)
    expected = rj.sweep(BASE | {"draws": 8, "grid": {"class.radius": [1, 2]}}, dry_run=True)
    results = rj.sweep(config, dry_run=True)
    assert (results.config, list_cell_ids(results)) == (expected.config, list_cell_ids(expected))
    assert OmegaConf.to_container(config) == unresolved


def test_structured_config_and_nested_containers_are_converted():
    convention = enum.Enum("Convention", "mohri").mohri
    fields = [("convention", type(convention), convention)]
    parent = OmegaConf.create({"size": 3, "values": [1, "${size}"]})
    structured = OmegaConf.structured(dataclasses.make_dataclass("Config", fields))
    results = rj.sweep(structured, dry_run=True, overrides=BASE | {"grid.seed": parent["values"]})
    assert results.config["convention"] == "mohri"
    assert [row["seed"] for row in results.rows] == [1, 3]


@pytest.mark.parametrize(
    "settings, message",
    [
        (
            {"seed": "???", "class": {"radius": "???"}},
            r"no value \(\?\?\?\) for class.radius, seed",
        ),
        ({"grid": {"seed": [1, "???"]}}, r"no value \(\?\?\?\) for grid.seed.1"),
        ({"class": {"radius": "${seed}"}, "seed": "???"}, "resolve class.radius: .*seed"),
        ({"draws": "${absent}"}, "cannot resolve draws: .*'absent'"),
        ({"draws": "${draws}"}, "cannot resolve draws"),
        ({"defaults": [{"class": "mlp"}]}, "which Hydra has not composed"),
        ({"radius": 2}, "did you mean 'class.radius'"),
    ],
)
def test_invalid_omegaconf_config_names_the_key(settings, message):
    with pytest.raises(ValueError, match=message):
        plan_sweep(settings)


def test_missing_values_can_come_from_overrides_and_the_grid():
    settings = {"draws": "???", "class": {"radius": "???"}, "grid": {"class.radius": [1, 2]}}
    assert len(plan_sweep(settings, overrides=["draws=8"]).cells) == 2


def test_interpolation_of_a_swept_key_prints_a_note(capsys):
    plan_sweep({"data": {"seed": "${..seed}"}, "seed": 0, "grid": {"seed": [0, 1]}})
    assert "data.seed references ${seed}, which is swept" in capsys.readouterr().err


@pytest.mark.slow
def test_hydra_application_runs_with_paths_from_the_original_directory(tmp_path):
    np.save(tmp_path / "x.npy", np.eye(4))
    (tmp_path / "class").mkdir()
    (tmp_path / "class" / "ball.yaml").write_text("name: linear\nradius: 1\n")
    (tmp_path / "main.yaml").write_text(
        "defaults: [_self_, {class: ball}]\ndata: x.npy\ndraws: all\ntitle: ${hydra:job.name}\n"
    )
    (tmp_path / "application.py").write_text(
        "import hydra, radjax as rj\n"
        "@hydra.main(config_path='.', config_name='main', version_base=None)\n"
        "def main(config): rj.sweep(config, 'out', cache=False)\n"
        "main()\n"
    )
    overrides = ["class.radius=3", "hydra.job.chdir=True", "hydra.run.dir=run"]
    subprocess.run([sys.executable, "application.py", *overrides], cwd=tmp_path, check=True)
    results = rj.read_sweep(tmp_path / "run" / "out")
    assert (results.title, results.rows[0]["value"]) == ("application", pytest.approx(3))
