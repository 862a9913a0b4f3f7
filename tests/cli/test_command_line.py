"""The `radjax estimate` command, and the behavior that all commands share."""

import io
import json
import signal
import subprocess
import sys
import time
import types
from importlib.metadata import version

import numpy as np
import pytest
from typer.testing import CliRunner

import radjax as rj
from radjax._cli.app import app
from radjax._cli.arguments import parse_class_settings
from radjax._core import progress
from radjax._estimation import estimators


def run_estimate(arguments, data=rj.datasets.PENGUINS_CSV):
    return CliRunner().invoke(app, ["estimate", str(data), *arguments.split()])


EXPECTED_CLASSES = {
    "--class linear --set norm=inf --set radius=2": rj.Linear(2, float("inf")),
    "--class kernel --set kernel.name=rbf --set kernel.gamma=1e-4": rj.Kernel(rj.RBF(1e-4)),
    "--class linear --set NORM=Infinity": rj.Linear(norm=float("inf")),
    "--class kernel --set kernel.gamma=1e-4 --set kernel=RBF": rj.Kernel(rj.RBF(1e-4)),
    "--class Stumps": rj.Stumps(),
    "--class two-layer --set radius=1e-4 --set output-radius=3": rj.TwoLayer(1e-4, output_radius=3),
    "--class mlp --set widths=5 --set radius=[1,2] --set norm=l1": rj.MLP((5,), (1, 2), "l1"),
}


@pytest.mark.further_cases_slow
@pytest.mark.parametrize("arguments", EXPECTED_CLASSES)
def test_estimate_json_matches_python_result(arguments, penguins):
    output = json.loads(run_estimate(f"{arguments} --draws 20 --seed 4 --json").stdout)
    expected = rj.rademacher(EXPECTED_CLASSES[arguments], penguins, key=4, draws=20)
    for field in ("value", "stderr", "lower", "upper", "exact", "convention", "draws", "n", "d"):
        assert output[field] == getattr(expected, field)


def test_estimate_standardizes_the_columns(standardized):
    output = json.loads(run_estimate("--class linear --standardise --draws 20 --json").stdout)
    expected = rj.rademacher(rj.Linear(), standardized, key=0, draws=20)
    assert output["value"] == pytest.approx(expected.value)


@pytest.mark.parametrize("text", ["8,4", "8, 4", "[8, 4]", "(8,4)"])
def test_set_option_accepts_each_list_syntax(text):
    assert parse_class_settings([f"widths={text}"]) == {"widths": [8, 4]}


def test_estimate_json_encodes_infinity_as_null():
    assert json.loads(run_estimate("--class linear --draws 1 --json").stdout)["stderr"] is None


def test_estimate_output_names_quantity_and_excluded_columns():
    result = run_estimate(
        "--class linear --estimator gaussian --convention mohri --ignore body_mass_g"
    )
    for text in ("Gaussian complexity", "342 rows with 3 columns", "mohri", "95%", "bill_depth_mm"):
        assert text in result.stdout
    assert "'species' is left out" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--class liner", "did you mean 'linear'"),
        ("--class linear --set raduis=1", "did you mean 'radius'"),
        ("--class linear --set radius=-1", "must not be negative"),
        ("--class linear --set draws=10", "write --draws 10"),
        ("--class linear --set radius=big", "must be a number"),
        ("--class linear --set radius", "KEY=VALUE"),
        ("--class linear --set radius=1 --set radius=2", "twice"),
        ("--class kernel --set gamma=1", "kernel.gamma"),
        ("--class kernel --set kernel.name=precomputed", "square"),
        ("--class linear --set solver=5", "solver.KEY=VALUE"),
        ("--class linear --set solver.step=5", "did you mean 'steps'"),
        ("--class linear --set radius=[1", "--set radius=[1"),
        ("--class mlp", "widths"),
        ("--class parametric", "Python"),
        ("--class linear --columns species", "'Adelie'"),
        ("--class linear --columns bill_len_mm", "did you mean 'bill_length_mm'"),
        ("--class linear --draws all", "n <= 20"),
    ],
)
def test_estimate_exits_with_status_2_on_invalid_input(arguments, message):
    result = run_estimate(arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


@pytest.mark.parametrize("arguments", ["-h", "estimate -h", "sweep -h", "report -h"])
def test_short_help_option_prints_untruncated_help(arguments):
    result = CliRunner().invoke(app, arguments.split())
    assert result.exit_code == 0
    assert "Usage:" in result.stdout
    assert not any(line.endswith("...") for line in result.stdout.splitlines()[1:])


def test_estimate_reports_missing_file(tmp_path):
    result = run_estimate("--class linear", tmp_path / "absent.csv")
    assert result.exit_code == 2
    assert "absent.csv" in result.stderr


def test_estimate_applies_file_options(tmp_path, penguins):
    np.savez(tmp_path / "a.npz", x=np.insert(penguins, 3, np.nan, 0), y=[0])
    arguments = "--class linear --draws 1 --json"
    output = json.loads(
        run_estimate(f"{arguments} --array x --drop-missing", tmp_path / "a.npz").stdout
    )
    assert output["value"] == json.loads(run_estimate(arguments).stdout)["value"]
    assert output["dropped"] == [3]


def test_interrupt_exits_during_native_call():
    """The hash simulates a compilation: Python runs no signal handler until it returns."""
    script = (
        "import hashlib, signal\n"
        "from radjax._cli import app as cli\n"
        "from radjax._sweeps.interrupts import call_on_interrupt\n"
        "def run_sweep(*arguments, **options):\n"
        "    with call_on_interrupt(lambda: print('stored')):\n"
        "        print(flush=True)\n"
        "        hashlib.pbkdf2_hmac('sha512', b'', b'', 2**31 - 1)\n"
        "cli.sweep = run_sweep\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "cli.app(['sweep', 'config.yaml'])"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        try:
            process.stdout.readline()
            process.send_signal(signal.SIGINT)
            assert (*process.communicate(timeout=60), process.returncode) == (b"stored\n", b"", 130)
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("arguments", "output"), [("estimate --help", "--class"), ("--version", version("radjax"))]
)
def test_help_and_version_do_not_import_jax(arguments, output):
    command = [sys.executable, "-X", "importtime", "-m", "radjax", *arguments.split()]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert output in result.stdout
    assert "typer" in imported
    assert "jax" not in imported


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_bar_appears_only_on_terminal(is_terminal, monkeypatch):
    stderr = io.StringIO()
    monkeypatch.setattr(stderr, "isatty", lambda: is_terminal)
    monkeypatch.setattr(sys, "stderr", stderr)
    monkeypatch.setattr(progress, "DELAY_SECONDS", 0)
    monkeypatch.setenv("TERM", "xterm")
    with progress.show_progress("draws") as report:
        report(3, 7)
        for _ in range(1000 if is_terminal else 10):
            if "3/7" not in stderr.getvalue():
                time.sleep(0.01)
    assert ("3/7" in stderr.getvalue()) == is_terminal


@pytest.mark.parametrize("option", ["--columns", "--ignore"])
def test_estimate_accumulates_repeated_option(option, monkeypatch):
    monkeypatch.setattr(
        estimators, "rademacher", lambda cls, x, **_: types.SimpleNamespace(to_dict=dict)
    )
    repeated = [option, "bill_length_mm", option, "body_mass_g"]
    result = CliRunner().invoke(
        app, ["estimate", str(rj.datasets.PENGUINS_CSV), "--class=linear", "--json", *repeated]
    )
    expected = {
        "--columns": ["bill_length_mm", "body_mass_g"],
        "--ignore": ["bill_depth_mm", "flipper_length_mm"],
    }
    assert json.loads(result.stdout)["columns"] == expected[option]
