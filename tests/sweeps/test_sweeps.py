"""Execution, storage and resumption of sweeps."""

import contextlib
import csv
import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner
lazy import distributed

import radjax as rj
from radjax._cli.app import app
from radjax._core import progress

CONFIG = """
data: {path: data.csv}
class: {name: linear, norm: 1, radius: 1}
draws: 100
grid:
  class.radius: [1, 2]
  seed: [0, 1]
"""
# A cell blocks while a file named block-RADIUS exists, and records the id of its process.
USER_CODE = """
import os, pathlib, time
import radjax as rj
lazy from helper import SCALE

def create_ball(radius: KnownOnlyToTypeCheckers, features):
    block_file = pathlib.Path(__file__).with_name(f"block-{radius}")
    if block_file.exists():
        block_file.with_name(f"waiting-{os.getpid()}").touch()
    while block_file.exists():
        time.sleep(0.02)
    if radius == 13:
        raise RuntimeError("=error")
    return rj.Linear(SCALE * radius / features * 3, norm=1)
"""
USER_MODEL_CODE = """
import radjax as rj
from sklearn.tree import DecisionTreeClassifier

def load_data():
    return rj.datasets.penguins()

def fit_tree(x, y, seed, Depth):
    return DecisionTreeClassifier(max_depth=Depth, random_state=seed).fit(x, y)

def measure_model(cell):
    bound = rj.certify(cell.subject, cell.x, cell.y).bound
    return {"bound": bound, "error": 1 - cell.subject.score(cell.x_test, cell.y_test)}
"""


@pytest.fixture
def x(rng):
    return rng.normal(size=(30, 3)).round(3)


@pytest.fixture
def config_path(tmp_path, x, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    np.savetxt(tmp_path / "data.csv", x, "%.3f", ",", header="a,b,c", comments="")
    (tmp_path / "user.py").write_text(USER_CODE)
    (tmp_path / "helper.py").write_text("SCALE = 1")
    (tmp_path / "config.yaml").write_text(CONFIG)
    return tmp_path / "config.yaml"


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "out"


def build_user_overrides(*radii):
    return ["class=user:create_ball", f"grid.class.radius={list(radii)}", "seed=0"]


def read_table(directory):
    return list(csv.DictReader((directory / "results.csv").read_text().splitlines()))


def start_module(*arguments, **options):
    return subprocess.Popen([sys.executable, "-m", *map(str, arguments)], **options)


def build_sweep_arguments(config_path, output_directory, overrides=()):
    options = [f"--set={override}" for override in overrides]
    return ["sweep", str(config_path), "--out", str(output_directory), *options]


def invoke_sweep(config_path, output_directory, overrides=(), options=()):
    arguments = build_sweep_arguments(config_path, output_directory, overrides)
    return CliRunner().invoke(app, [*arguments, *options])


def start_sweep(config_path, output_directory, overrides, *options, **process_options):
    arguments = build_sweep_arguments(config_path, output_directory, overrides)
    return start_module("radjax", *arguments, *options, **process_options)


def wait_until(get_result):
    deadline = time.monotonic() + 120
    while not (result := get_result()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def wait_for_blocked_process(directory):
    return int(wait_until(lambda: next(directory.glob("waiting-*"), None)).name.split("-")[1])


def test_cells_equal_direct_calls_and_share_draws_and_programs(
    config_path, output_directory, x, compilations
):
    result = invoke_sweep(config_path, output_directory)
    assert result.exit_code == 0, result.output
    assert " ".join(read_table(output_directory)[0]).startswith(
        "class.radius seed value stderr lower upper exact convention draws n d "
    )
    for row in read_table(output_directory):
        ball = rj.Linear(float(row["class.radius"]), 1)
        expected = rj.rademacher(ball, x, key=int(row["seed"]), draws=100)
        for name in ("value", "lower", "upper"):
            assert float(row[name]) == getattr(expected, name)
        assert float(row["closed_form"]) == pytest.approx(rj.upper_bound(ball, x))
    compilations.clear()
    extended = rj.sweep(
        config_path,
        output_directory,
        overrides={"grid.class.radius": [1, 2, 0.5], "grid.seed": range(3)},
    )
    assert (extended.ran, len(compilations)) == (5, 0)
    assert extended.rows[3]["value"] == 2 * extended.rows[0]["value"]
    cell = extended.cells[0]
    assert (cell["format"], len(cell["data_sha256"]), cell["device"]["platform"]) == (1, 64, "cpu")
    assert {"radjax", "jax"} <= set(cell["versions"])


def test_rerun_computes_only_changed_cells(config_path, output_directory, x):
    first = rj.sweep(config_path, output_directory)
    data_path = config_path.with_name("data.csv")
    data_path.write_text(data_path.read_text().replace(",", ";"))
    assert rj.sweep(config_path, output_directory, overrides=["class.bias=0"]).ran == 0
    np.savetxt(data_path, 2 * x, "%.3f", ",")
    doubled = rj.sweep(config_path, output_directory, overrides=["seed=0"])
    assert [float(row["value"]) for row in read_table(output_directory)] == pytest.approx(
        [2 * row["value"] for row in first.rows[::2]]
    )
    record_path = output_directory / "cells" / f"{doubled.rows[0]['cell']}.json"
    record_path.write_text('{"format": 1, "id"')
    assert rj.sweep(config_path, output_directory, overrides=["seed=0"]).ran == 1


def test_rerun_detects_edited_user_code(config_path, output_directory):
    first = rj.sweep(config_path, output_directory, overrides=build_user_overrides(1))
    assert rj.sweep(config_path, output_directory, overrides=build_user_overrides(1)).ran == 0
    config_path.with_name("helper.py").write_text("SCALE = 2")
    second = rj.sweep(config_path, output_directory, overrides=build_user_overrides(1))
    assert second.rows[0]["value"] == 2 * first.rows[0]["value"]


def test_failed_cell_does_not_stop_other_cells(config_path, output_directory):
    result = invoke_sweep(config_path, output_directory, build_user_overrides(13, 1))
    assert result.exit_code == 1
    assert "failed: class.radius=13: RuntimeError: =error" in result.stdout
    assert [(row["status"], bool(row["value"])) for row in read_table(output_directory)] == [
        ("failed", False),
        ("done", True),
    ]
    assert rj.sweep(config_path, output_directory, overrides=build_user_overrides(13, 1)).ran == 1


def test_dry_run_and_invalid_config_write_nothing(config_path, output_directory):
    dry_run = invoke_sweep(config_path, output_directory, options=["--dry-run"])
    assert (dry_run.exit_code, dry_run.stdout.count("pending  class.radius=")) == (0, 4)
    invalid_run = invoke_sweep(config_path, output_directory, ["drows=5"])
    assert invalid_run.exit_code == 2
    assert "did you mean 'draws'" in invalid_run.stderr
    assert not output_directory.exists()


def test_foreign_or_newer_directory_is_not_modified(config_path, output_directory):
    output_directory.mkdir()
    (output_directory / "results.csv").write_text("user data")
    with pytest.raises(ValueError, match="no sweep wrote"):
        rj.sweep(config_path, output_directory)
    (output_directory / "sweep.json").write_text('{"format": 2}')
    with pytest.raises(ValueError, match="upgrade radjax"):
        rj.sweep(config_path, output_directory)
    assert (output_directory / "results.csv").read_text() == "user data"


def test_full_disk_loses_no_finished_cell(config_path, output_directory, monkeypatch):
    successful_calls = iter(range(3))

    def fsync_until_disk_full(descriptor):
        if next(successful_calls, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync_until_disk_full)
        result = invoke_sweep(config_path, output_directory)
    assert (result.exit_code, "No space left" in result.stderr) == (1, True)
    assert rj.sweep(config_path, output_directory).ran == 2
    reference = rj.sweep(config_path, output_directory.with_name("reference"))
    assert rj.read_sweep(output_directory).rows == reference.rows


@pytest.mark.slow
def test_second_sweep_waits_and_resumes_killed_sweep(config_path, output_directory):
    block_file = config_path.with_name("block-3")
    block_file.touch()
    first = start_sweep(config_path, output_directory, build_user_overrides(1, 2, 3, 4))
    try:
        wait_for_blocked_process(config_path.parent)
        with start_sweep(
            config_path,
            output_directory,
            build_user_overrides(1, 2, 3, 4),
            stderr=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as second:
            waited = any("another sweep is using" in line for line in second.stderr)
            partial_counts = rj.read_sweep(output_directory).format_counts()
            first.kill()
            first.wait()
            block_file.unlink()
            assert (waited, partial_counts) == (True, "4 cells: 2 done, 2 pending")
            assert "4 done; 2 ran now" in second.communicate(timeout=120)[0]
    finally:
        first.kill()
    # The interrupted cell may have caused the crash, so it ran last.
    write_times = [
        (output_directory / "cells" / f"{row['cell']}.json").stat().st_mtime_ns
        for row in read_table(output_directory)
    ]
    assert write_times[2] >= write_times[3]
    reference = rj.sweep(
        config_path,
        output_directory.with_name("reference"),
        overrides=build_user_overrides(1, 2, 3, 4),
    )
    assert [float(row["value"]) for row in read_table(output_directory)] == pytest.approx(
        [row["value"] for row in reference.rows], rel=1e-6
    )


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot send SIGINT to a process")
def test_interrupted_command_stores_finished_cells_and_table(config_path, output_directory):
    block_file = config_path.with_name("block-2")
    block_file.touch()
    overrides = build_user_overrides(1, 2)
    arguments = build_sweep_arguments(config_path, output_directory, overrides)
    # A process that starts in the background inherits an ignored SIGINT.
    script = (
        "import signal, radjax.__main__\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "radjax.__main__.main()"
    )
    command = [sys.executable, "-c", script, *arguments]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_for_blocked_process(config_path.parent)
            process.send_signal(signal.SIGINT)
            _, stderr = process.communicate(timeout=120)
        finally:
            process.kill()
    assert process.returncode == 130
    assert "the finished cells are stored" in stderr
    assert [row["status"] for row in read_table(output_directory)] == ["done", "pending"]
    block_file.unlink()
    assert rj.sweep(config_path, output_directory, overrides=overrides).ran == 1


@contextlib.contextmanager
def start_cluster(worker_count, scratch_directory):
    """Yield a Dask client and the worker processes, which all listen on the loopback address."""
    with (
        distributed.LocalCluster(
            n_workers=0,
            host="127.0.0.1",
            scheduler_port=0,
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        command = ["dask", "worker", cluster.scheduler_address, "--host=127.0.0.1"]
        command += ["--no-dashboard", "--no-nanny", "--nthreads=1"]
        command += [f"--local-directory={scratch_directory}"]
        workers = [start_module(*command) for _ in range(worker_count)]
        try:
            client.wait_for_workers(worker_count, timeout=120)
            yield client, workers
        finally:
            for worker in workers:
                worker.kill()


@pytest.mark.slow
def test_dask_cluster_survives_worker_loss(config_path, output_directory, tmp_path):
    block_file = config_path.with_name("block-3")
    block_file.touch()
    overrides = build_user_overrides(1, 2, 3, 4, 13)
    with start_cluster(2, tmp_path / "dask") as (client, workers):
        address = client.scheduler.address
        process = start_sweep(config_path, output_directory, overrides, "--scheduler", address)
        try:
            blocked_pid = wait_for_blocked_process(config_path.parent)
            assert blocked_pid in [worker.pid for worker in workers]
            os.kill(blocked_pid, signal.SIGKILL)
            block_file.unlink()
            assert process.wait(120) == 1
        finally:
            process.kill()
    reference = rj.sweep(config_path, output_directory.with_name("reference"), overrides=overrides)
    assert [row["status"] for row in read_table(output_directory)] == ["done"] * 4 + ["failed"]
    rows = rj.read_sweep(output_directory).rows
    for name in ("value", "lower", "upper"):
        expected = [row[name] for row in reference.rows[:4]]
        assert [row[name] for row in rows[:4]] == pytest.approx(expected, rel=1e-6)


@pytest.mark.slow
def test_dask_worker_reloads_edited_user_code(config_path, output_directory, tmp_path):
    with start_cluster(1, tmp_path / "dask") as (client, _):
        options = {"overrides": build_user_overrides(1), "scheduler": client}
        first = rj.sweep(config_path, output_directory, **options)
        config_path.with_name("helper.py").write_text("SCALE = 2")
        second = rj.sweep(config_path, output_directory, **options)
    assert second.rows[0]["value"] == 2 * first.rows[0]["value"]


def test_table_escapes_spreadsheet_formulas(config_path, output_directory):
    shutil.copy(config_path.with_name("data.csv"), config_path.with_name("=1+1.csv"))
    rj.sweep(
        config_path,
        output_directory,
        overrides={"grid": {"data.path": ["=1+1.csv"], "draws": [100, "auto"]}},
    )
    assert [(row["data.path"], row["draws.asked"]) for row in read_table(output_directory)] == [
        ("'=1+1.csv", "100"),
        ("'=1+1.csv", "auto"),
    ]


def test_progress_log_reports_remaining_time(config_path, output_directory, monkeypatch, capsys):
    monkeypatch.setattr(progress, "LINE_SECONDS", 0)
    rj.sweep(config_path, output_directory)
    assert "3 of 4 cells, about 0:00:0" in capsys.readouterr().err


def test_trained_models_are_certified_and_share_programs(output_directory, compilations):
    data = {"name": "normal", "rows": 400, "features": 3, "noise": 0.1}
    settings = {"data": data, "model": {"name": "mlp", "widths": 4, "steps": 200}}
    rj.sweep(settings, output_directory)
    compilations.clear()
    rows = rj.sweep(
        settings | {"ablate": {"model.weight_decay": [1], "seed": [1], "compress": [True]}},
        output_directory,
    ).rows
    assert len({row["bound"] for row in rows}) == 4
    assert not compilations
    for row in rows:
        assert 0.09 < row["test_error"] < min(row["bound"], 0.2)
        assert sum(row[name] or 0 for name in row if name.startswith("terms.")) == pytest.approx(
            row["bound"]
        )


def test_user_model_data_and_measure_match_built_in_model(tmp_path, output_directory, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "user.py").write_text(USER_MODEL_CODE)
    models = [{"name": "user:fit_tree", "Depth": 2}, {"name": "tree", "depth": 2}]
    settings = {
        "data": "user:load_data",
        "measure": "user:measure_model",
        "grid": {"model": models},
    }
    (tmp_path / "config.json").write_text(json.dumps(settings))
    user_row, built_in_row = rj.sweep(tmp_path / "config.json", output_directory).rows
    assert user_row["bound"] == user_row["measure.bound"] == built_in_row["bound"]
    assert user_row["test_error"] == pytest.approx(user_row["measure.error"])
    assert (user_row["n"], user_row["test_rows"]) == (256, 86)


@pytest.mark.parametrize(("kind", "corrected_count"), [("estimates", 0), ("models", 2)])
def test_format_1_directory_opens_and_reruns_only_corrected_cells(kind, corrected_count, tmp_path):
    stored = shutil.copytree(
        Path(__file__).parents[1] / "data" / "format-1" / "sweeps" / kind, tmp_path / "stored"
    )
    table = (stored / "results.csv").read_text()
    results = rj.read_sweep(stored)
    assert results.format_counts() == "2 cells: 2 done"
    rerun = rj.sweep(results.config, stored)
    assert rerun.ran == corrected_count
    assert [cell["id"] for cell in rerun.cells] == [cell["id"] for cell in results.cells]
    original = stored / "archive" / "1" if corrected_count else stored
    assert (original / "results.csv").read_text() == table
    assert rj.read_sweep(original).rows == results.rows


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits a process's mappings")
@pytest.mark.parametrize(("max_mapping_count", "expected_count"), [(1, 2), (10**9, 0)])
def test_compilation_caches_are_cleared_near_mapping_limit(
    max_mapping_count, expected_count, output_directory, monkeypatch
):
    cleared = []
    monkeypatch.setattr("jax.clear_caches", lambda: cleared.append(True))
    monkeypatch.setattr("radjax._ops.program.MAX_MAPPING_COUNT", max_mapping_count)
    monkeypatch.setattr("radjax._sweeps.compute.MIN_COMPILATION_SECONDS", -1)
    rj.sweep(
        {"data": "penguins", "class": "stumps", "draws": 4, "grid": {"seed": [0, 1]}},
        output_directory,
    )
    assert len(cleared) == expected_count
