"""Groups and time blocks on the command line and in configs."""

import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import radjax as rj
from radjax._cli.app import app

TREE = {"name": "tree", "depth": 8}


@pytest.fixture
def visits(tmp_path, rng):
    """80 patients with 10 nearly equal visits each, shuffled. Labels are random per patient."""
    patients = rng.permutation(np.repeat(np.arange(80), 10))
    x = rng.normal(size=(80, 3))[patients] + 1e-3 * rng.normal(size=(800, 3))
    frame = pd.DataFrame(x, columns=list("abc"))
    frame["patient"] = [f"P{index}" for index in patients]
    frame["label"] = rng.choice(["ill", "well"], 80)[patients]
    frame.to_csv(tmp_path / "visits.csv", index=False)
    return str(tmp_path / "visits.csv"), x, patients


def write_series(path, rng, has_dates):
    x = rng.normal(size=(600, 3))
    frame = pd.DataFrame(x if has_dates else x.cumsum(0), columns=list("abc")).assign(
        label=rng.integers(2, size=600)
    )
    if has_dates:
        frame.insert(0, "date", pd.date_range("2020-01-01", periods=600))
    frame.to_csv(path, index=False)
    return {"path": str(path), "label": "label"}


def run_estimate(*arguments):
    return CliRunner().invoke(
        app, ["estimate", *arguments, "--class", "linear", "--draws", "32", "--json", "--no-cache"]
    )


def test_estimate_command_accepts_groups_and_blocks(visits):
    path, x, patients = visits
    for arguments, groups in [
        (["--groups", "Patient"], patients),
        (["--block-size", "20", "--block-gap", "5"], rj.TimeBlocks(20, 5)),
    ]:
        result = json.loads(run_estimate(path, *arguments).stdout)
        expected = rj.rademacher(rj.Linear(), x, key=0, draws=32, groups=groups)
        assert (result["n"], result["d"]) == (expected.n, 3)
        assert result["value"] == pytest.approx(expected.value)
    for arguments in (
        ["--groups", "patient", "--block-size", "2"],
        ["--block-gap", "2"],
        ["--block-size", "801"],
    ):
        assert run_estimate(path, *arguments).exit_code == 2


def test_sweep_splits_data_by_group(visits, tmp_path):
    config = {
        "data": {"path": visits[0], "label": "label"},
        "model": TREE,
        "grid": {"holdout": [False, True]},
    }
    with pytest.raises(ValueError, match=r"near duplicates.*data\.groups"):
        rj.sweep(config, tmp_path / "out")
    config["data"]["groups"] = "patient"
    table = rj.sweep(config, tmp_path / "out").to_dataframe()
    assert table["n"].tolist() == [60, 60] and table["test_rows"].tolist() == [200, 200]
    assert table["bound"].min() > 0.5 and table["test_error"].min() > 0.25
    assert table["test_error"][0] == pytest.approx(table["test_error"][1])


@pytest.mark.parametrize("has_dates", [False, True])
def test_sweep_detects_time_series_before_shuffling(has_dates, tmp_path, rng):
    config = {
        "data": write_series(tmp_path / "series.csv", rng, has_dates),
        "model": TREE,
        "holdout": True,
    }
    with pytest.raises(
        ValueError, match=rf"{'date column' if has_dates else 'adjacent rows'}.*data\.block_size"
    ):
        rj.sweep(config, tmp_path / "out")
    blocks = rj.sweep(
        config, tmp_path / "out", overrides=["data.block_size=10", "data.block_gap=5"]
    ).to_dataframe()
    declared = rj.sweep(config, tmp_path / "out", overrides=["data.groups=rows"]).to_dataframe()
    assert (blocks["n"][0], declared["n"][0]) == (30, 450)


def test_cells_with_different_blocks_share_no_results(visits, tmp_path):
    path, x, _ = visits
    config = {
        "data": path,
        "class": "linear",
        "draws": 32,
        "grid": {"data.block_size": [5, 20], "class.radius": [1, 2]},
    }
    table = rj.sweep(config, tmp_path / "out").to_dataframe()
    for size, radius, value in table[["data.block_size", "class.radius", "value"]].itertuples(
        index=False
    ):
        expected = rj.rademacher(rj.Linear(radius), x, key=0, draws=32, groups=rj.TimeBlocks(size))
        assert value == pytest.approx(expected.value, rel=1e-5)


def measure_expectation(cell):
    return {"upper": cell.result.expected()[1]}


def load_misaligned_rows():
    return pd.DataFrame(np.eye(8)), pd.Series([1, 0] * 4).sort_values()


def test_user_functions_get_dependence_and_alignment_checks(tmp_path, rng):
    data = write_series(tmp_path / "series.csv", rng, False) | {"rows": 100}
    config = {
        "data": data,
        "class": "stumps",
        "draws": 8,
        "measure": f"{__name__}:measure_expectation",
    }
    assert "data.block_size" in rj.sweep(config, tmp_path / "out").to_dataframe()["error"][0]
    with pytest.raises(ValueError, match="different pandas indexes"):
        rj.sweep(
            {"data": {"name": f"{__name__}:load_misaligned_rows"}, "model": TREE},
            tmp_path / "other",
        )


@pytest.mark.parametrize(
    "data", [{"groups": "island", "block_size": 2}, {"block_gap": 2}, {"block_beta": 0.1}]
)
def test_conflicting_group_settings_are_rejected(data):
    with pytest.raises(ValueError, match=r"data\.block_\w+: applies only to"):
        rj.sweep({"data": {"name": "penguins", **data}, "class": "stumps"}, dry_run=True)
