"""A rerun recomputes corrected and changed cells, and archives every superseded result."""

import errno
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import radjax as rj
from radjax._sweeps.corrections import CORRECTIONS

USER_CODE = """
import json, logging, os, pathlib
import equinox as eqx, jax, jax.numpy as jnp, numpy as np
import radjax as rj
from sklearn.tree import DecisionTreeClassifier

DIRECTORY, LOGGER, CALLS = pathlib.Path(__file__).parent, logging.getLogger(__name__), []
IMPORTED = json.loads((DIRECTORY / "imported.json").read_text())

def read_value():
    return json.loads((DIRECTORY / "value.json").read_text())

def create_ball(scale=1):
    return rj.Linear(scale * read_value())

def create_closure():
    slope = read_value()
    return rj.compose(lambda value: slope * value, rj.Finite())

def create_norm():
    return rj.Linear(norm=read_value())

class Custom(rj.FunctionClass):
    def signed_suprema(self, x, multipliers):
        return IMPORTED * (multipliers @ x).max(1)

def create_custom():
    return Custom()

def create_composite():
    model = eqx.nn.MLP(2, "scalar", 2, 1, key=jax.random.key(0))
    kernel = rj.Kernel(lambda a, b: jnp.dot(a, b) * len({"a", "b"}))
    networks = rj.Parametric(model, rj.Ball(1, center=model))
    return networks + rj.compose(jnp.tanh, kernel, 1) + Custom()

DELETED = jnp.zeros(2) + 1
DELETED.delete()

def fit_tree(x, y):
    CALLS.append(DELETED.shape)
    LOGGER.debug("fitting")
    depth = read_value() + IMPORTED + int(os.environ.get("RADJAX_TEST_DEPTH", 0))
    return DecisionTreeClassifier(max_depth=depth, random_state=0).fit(x, y)

def measure_value(cell):
    with open(DIRECTORY / "log.txt", "a+") as log:
        log.write("called")
    return {"value": read_value(), "log_size": len((DIRECTORY / "log.txt").read_text())}
"""
BASE = {"data": {"name": "normal", "rows": 10, "features": 2}, "draws": 8}
MODEL = {"data": {"name": "normal", "rows": 60, "features": 2, "test_rows": 0, "noise": 0.2}}


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    directory = tmp_path / "project"
    directory.mkdir()
    for name, text in {"user.py": USER_CODE, "value.json": "1", "imported.json": "1"}.items():
        (directory / name).write_text(text)
    return directory


def run_sweep(project, settings, **options):
    (project / "config.json").write_text(json.dumps(BASE | settings))
    return rj.sweep(project / "config.json", project / "out", **options)


def rewrite_as_release(project, release):
    for path in (project / "out" / "cells").glob("*.json"):
        record = json.loads(path.read_text())
        record["versions"]["radjax"], record["result"]["upper"] = release, 0.116
        path.write_text(json.dumps(record))


@pytest.mark.parametrize(
    ("settings", "release", "reason"),
    [
        (
            {"class": "linear", "measure": "user:measure_value"},
            "0.6.0",
            "0.7.0 corrected underflow",
        ),
        ({"class": "linear", "measure": "user:measure_value"}, "0.7.0", "expected()"),
        ({"class": "user:create_ball"}, "0.7.0", "arrays of gammas"),
        ({"class": "linear", "draws": "all"}, "0.7.0", "enumerated"),
        ({"class": "linear", "draws": "all"}, "unknown", "enumerated"),
        ({"class": "finite", "convention": "mohri"}, "0.7.0", "common offset"),
        ({"class": "finite", "multipliers": "discrepancy"}, "0.5.0", "common offset"),
        (MODEL | {"model": {"name": "tree", "depth": 2}}, "0.7.0", "dependent rows"),
        (MODEL | {"model": "user:fit_tree"}, "0.8.0", "sigmoid"),
    ],
)
def test_corrected_cell_is_recomputed_and_archived(settings, release, reason, project, capsys):
    expected = run_sweep(project, settings).rows[0].get("upper")
    rewrite_as_release(project, release)
    capsys.readouterr()
    assert rj.read_sweep(project / "out").rows[0]["upper"] == 0.116
    assert reason in capsys.readouterr().err
    assert run_sweep(project, settings, dry_run=True).format_counts() == "1 cell: 1 pending"
    assert not (project / "out" / "archive").exists()
    capsys.readouterr()
    rerun = run_sweep(project, settings)
    assert (rerun.ran, rerun.rows[0].get("upper")) == (1, expected)
    assert reason in capsys.readouterr().err
    assert rj.read_sweep(project / "out" / "archive" / "1").rows[0]["upper"] == 0.116
    assert run_sweep(project, settings).ran == 0


@pytest.mark.parametrize(
    ("settings", "release"),
    [
        ({"class": "finite"}, "0.5.0"),
        ({"class": "linear", "convention": "mohri"}, "0.6.0"),
        ({"class": "linear", "draws": "all"}, "0.10.0"),
    ],
)
def test_unaffected_cell_is_kept(settings, release, project):
    run_sweep(project, settings)
    rewrite_as_release(project, release)
    assert run_sweep(project, settings).ran == 0


def test_corrections_name_no_future_release():
    """Such a correction would recompute its cells on every run."""
    releases = [
        tuple(map(int, text.split(".")[:3]))
        for text in (rj.__version__, *(correction.release for correction in CORRECTIONS))
    ]
    assert max(releases) == releases[0]


@pytest.mark.parametrize(
    ("function", "file_name"),
    [
        ("ball", "value.json"),
        ("closure", "value.json"),
        ("norm", "value.json"),
        ("custom", "imported.json"),
    ],
)
def test_class_function_reruns_when_its_result_changes(function, file_name, project, capsys):
    settings = {"class": f"user:create_{function}"}
    first = run_sweep(project, settings)
    (project / file_name).write_text("1 ")
    assert run_sweep(project, settings).ran == 0
    (project / file_name).write_text("2")
    second = run_sweep(project, settings)
    assert "now returns a different class" in capsys.readouterr().err
    assert second.ran == 1 and second.rows[0]["value"] > first.rows[0]["value"]
    assert rj.read_sweep(project / "out" / "archive" / "1").rows == first.rows


def test_class_function_that_now_fails_leaves_no_stored_value(project):
    run_sweep(project, {"class": "user:create_ball"})
    (project / "value.json").unlink()
    assert run_sweep(project, {"class": "user:create_ball"}).format_counts() == "1 cell: 1 failed"


@pytest.mark.parametrize("changed", ["value.json", "imported.json", "RADJAX_TEST_DEPTH"])
def test_model_function_reruns_when_an_input_changes(changed, project, monkeypatch):
    settings = MODEL | {"model": "user:fit_tree", "grid": {"seed": [0, 1]}}
    first = run_sweep(project, settings)
    assert run_sweep(project, settings).ran == 0
    if changed.endswith(".json"):
        (project / changed).write_text("5")
    else:
        monkeypatch.setenv(changed, "4")
    second = run_sweep(project, settings)
    assert second.ran == 2 and second.rows[0]["training_error"] < first.rows[0]["training_error"]


def test_measure_depends_only_on_files_that_it_reads(project):
    settings = {"class": "linear", "measure": "user:measure_value", "grid": {"seed": [0, 1]}}
    run_sweep(project, settings)
    moved = Path(shutil.move(project, project.with_name("moved")))
    assert run_sweep(moved, settings).ran == 0
    (moved / "value.json").write_text("2")
    assert [row["measure.value"] for row in run_sweep(moved, settings).rows] == [2, 2]


@pytest.mark.slow
def test_fingerprint_is_equal_across_processes(project):
    script = (
        "import pathlib, user\n"
        "from radjax._sweeps.fingerprint import compute_fingerprint\n"
        "values = user.create_composite(), user.fit_tree\n"
        "print(compute_fingerprint(values, pathlib.Path.cwd()))"
    )
    first, second = (
        subprocess.check_output([sys.executable, "-c", script], cwd=project) for _ in range(2)
    )
    assert first == second


def test_second_config_archives_the_first_table(project, capsys):
    output_directory = project / "out"
    run_sweep(project, {"class": "linear", "grid": {"seed": [0]}})
    first = run_sweep(project, {"class": "linear", "grid": {"seed": [0, 1]}})
    table = (output_directory / "results.csv").read_text()
    assert not (output_directory / "archive").exists()
    second = run_sweep(project, {"class": "finite"})
    assert str(output_directory / "archive" / "1") in capsys.readouterr().err
    assert (output_directory / "archive" / "1" / "results.csv").read_text() == table
    assert run_sweep(project, {"class": "linear", "grid": {"seed": [0, 1]}}).ran == 0
    archived = [rj.read_sweep(output_directory / "archive" / number).rows for number in "12"]
    assert archived == [first.rows, second.rows]


def test_failed_archive_loses_no_result(project, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    first = run_sweep(project, {"class": "linear"})
    monkeypatch.setattr("os.link", raise_disk_full)
    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", raise_disk_full)
        with pytest.raises(OSError, match="cannot archive"):
            run_sweep(project, {"class": "finite"})
    assert (project / "out" / "results.csv").exists()
    assert rj.read_sweep(project / "out").rows == first.rows
    run_sweep(project, {"class": "finite"})
    assert rj.read_sweep(project / "out" / "archive" / "1").rows == first.rows


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no flock")
def test_file_system_without_flock_raises_os_error(project, monkeypatch):
    def raise_not_implemented(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr("fcntl.flock", raise_not_implemented)
    with pytest.raises(OSError, match="must support flock"):
        run_sweep(project, {"class": "linear"})
