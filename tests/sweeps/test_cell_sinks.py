"""Delivery of a sweep's cells to the sinks of a log."""

import numpy as np
import pytest

import radjax as rj

CONFIG = {
    "data": {"name": "normal", "rows": 8, "features": 2},
    "class": "linear",
    "draws": 8,
    "grid": {"class.norm": [2, "inf"], "class.radius": [1, 2, 4]},
}


def test_sink_receives_each_cell_as_numbers_after_it_is_stored(tmp_path):
    records = []

    def append_record(record):
        assert rj.read_sweep(tmp_path).rows[int(record["row"])]["status"] == "done"
        records.append(record)

    rows = rj.sweep(CONFIG, tmp_path, log=append_record).rows
    assert [record.pop("step") for record in records] == list(range(6))
    assert {type(value) for record in records for value in record.values()} == {float}
    assert [record["class.norm_index"] for record in records] == [0, 0, 0, 1, 1, 1]
    for column in ("class.radius", "value", "upper"):
        assert [record[column] for record in records] == [row[column] for row in rows]


def test_resumed_sweep_logs_each_cell_once(tmp_path):
    config = CONFIG | {"log": "cells.jsonl"}
    rj.sweep(config, tmp_path, dry_run=True)
    assert not list(tmp_path.iterdir())
    rj.sweep(config, tmp_path, overrides={"class.radius": 4})
    results = rj.sweep(config, tmp_path)
    log = rj.read_log(tmp_path / "cells.jsonl")
    assert (results.ran, log["row"].tolist()) == (4, [2, 5, 0, 1, 3, 4])
    assert log["value"][np.argsort(log["row"])].tolist() == [row["value"] for row in results.rows]


@pytest.mark.parametrize("error_type", [ConnectionError, SystemExit])
def test_failing_sink_loses_no_result_and_blocks_no_other_sink(error_type, tmp_path, capsys):
    attempts, records = [], []

    def raise_error(record):
        attempts.append(record.pop("value"))
        raise error_type("offline")

    results = rj.sweep(CONFIG, tmp_path, log=rj.Log(raise_error, records.append))
    assert results.format_counts() == "6 cells: 6 done"
    assert (len(attempts), sum("value" in record for record in records)) == (3, 6)
    notes = capsys.readouterr().err
    assert notes.count(f"log sink 1 raised {error_type.__name__}: offline") == 1
    assert "log sink 1 received 0 of 6 cells" in notes


def test_failed_cell_is_logged_with_its_settings(tmp_path):
    records = []
    config = CONFIG | {"draws": "all", "grid": {"data.rows": [100]}}
    rj.sweep(config, tmp_path, log=records.append)
    assert records == [{"step": 0, "row": 0, "data.rows": 100, "failed": 1}]


@pytest.mark.parametrize(
    "setting, message",
    [
        ("wandb", "log: must be a .jsonl file"),
        ({"tensorboard": True}, "log: must be a .jsonl file"),
        (["absent_module:log"], "log: cannot import absent_module"),
    ],
)
def test_invalid_sink_is_a_config_error(setting, message):
    with pytest.raises(ValueError, match=message):
        rj.sweep(CONFIG | {"log": setting}, dry_run=True)


def test_log_file_cannot_be_the_manifest(tmp_path):
    with pytest.raises(ValueError, match="which the sweep writes"):
        rj.sweep(CONFIG, tmp_path, log=tmp_path / "sweep.json")
    assert not rj.sweep(CONFIG, tmp_path).failed


@pytest.mark.slow
def test_mlflow_store_receives_every_cell(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "mlruns").as_uri())
    import mlflow

    with mlflow.start_run() as run:
        rows = rj.sweep(CONFIG, tmp_path / "out", overrides=["log=mlflow:log_metrics"]).rows
    assert "log sink" not in capsys.readouterr().err
    for column in ("class.radius", "upper"):
        history = mlflow.MlflowClient().get_metric_history(run.info.run_id, column)
        expected = [(step, row[column]) for step, row in enumerate(rows)]
        assert sorted((metric.step, metric.value) for metric in history) == expected
