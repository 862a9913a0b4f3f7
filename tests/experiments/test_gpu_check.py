"""`scripts/gpu-check`, on a CPU."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import radjax as rj
from experiments.benchmark.cases.base import Size
from experiments.gpu_check import runner, timings, values
from experiments.gpu_check.__main__ import build_tasks, select_tasks
from experiments.gpu_check.report import Row, Status

ROOT = Path(__file__).parents[2]
ENVIRONMENT = os.environ | {"PYTHON": sys.executable, "JAX_PLATFORMS": "cpu"}


def run_command(*command):
    options = {"cwd": ROOT, "env": ENVIRONMENT, "timeout": 300}
    return subprocess.run(command, capture_output=True, encoding="utf-8", **options)


def parse_statuses(report):
    rows = [line[2:-2].split(" | ") for line in report.splitlines() if line.startswith("| ")]
    return {row[0]: row[-1] for row in rows if row[0] != "Case"}


@pytest.mark.slow
def test_small_run_writes_the_report_to_stdout_and_to_the_output_file(tmp_path):
    output_path = tmp_path / "report.md"
    arguments = ["--small", "--output", output_path, "check-l1-narrow", "l1-narrow"]
    process = run_command("scripts/gpu-check", *arguments)
    assert process.returncode == 0, process.stderr
    assert process.stdout == output_path.read_text(encoding="utf-8")
    assert parse_statuses(process.stdout) == {"check-l1-narrow": "ok", "l1-narrow": "ok"}
    assert "- Device: cpu" in process.stdout
    assert "× |" in process.stdout  # the ratio to the baseline


def test_full_run_requires_an_accelerator():
    process = run_command("scripts/gpu-check")
    assert process.returncode == runner.EXIT_NO_ACCELERATOR
    assert "no accelerator" in process.stderr
    assert process.stdout == ""


def test_timeout_interrupts_a_case_and_marks_the_remaining_rows():
    program = """
import time
from experiments.gpu_check.runner import Table, Task, run_tasks
table = Table("Title", "Caption", ())
run_tasks([Task(name, table, lambda row: time.sleep(600)) for name in "ab"], {}, 2, None)
"""
    process = run_command(sys.executable, "-c", program)
    assert process.returncode == runner.EXIT_TIMED_OUT
    assert parse_statuses(process.stdout) == {"a": "timed out", "b": "not reached"}


def test_error_is_saved_in_its_row_before_the_next_case_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(runner.jax, "clear_caches", lambda: None)  # other tests share the caches
    output_path = tmp_path / "report.md"
    saved_statuses = {}

    def raise_error(row):
        raise RuntimeError("out of\nmemory")

    def read_report(row):
        saved_statuses.update(parse_statuses(output_path.read_text(encoding="utf-8")))
        return Status.PASSED

    table = values.EXACT_TABLE
    tasks = [runner.Task("a", table, raise_error), runner.Task("b", table, read_report)]
    assert runner.run_tasks(tasks, {}, 300, output_path) == runner.EXIT_FAILED
    error_status = "ERROR; RuntimeError: out of memory"
    assert saved_statuses == {"a": error_status, "b": "not reached"}
    assert parse_statuses(capsys.readouterr().out) == {"a": error_status, "b": "ok"}


@pytest.mark.parametrize(
    ("scale", "expected"),
    [(1, Status.PASSED), (1 + 1e-4, Status.FAILED), (np.nan, Status.FAILED)],
)
def test_exact_check_detects_inaccurate_suprema(monkeypatch, scale, expected):
    compute_suprema = rj.suprema
    monkeypatch.setattr(rj, "suprema", lambda *arguments: scale * compute_suprema(*arguments))
    check = values.ExactCheck("linear_l2", Size(50, 3, 8), ("rademacher",))
    assert values.check_exact_class(check, Row("l2", values.EXACT_TABLE)) == expected


def test_mean_comparison_allows_sampling_error_only():
    first, second = np.random.default_rng(0).normal(1, 0.1, (2, 1000))
    assert timings.are_means_consistent(first, second)
    assert not timings.are_means_consistent(1.05 * first, second)


def test_search_check_is_skipped_without_fashion_mnist():
    tasks = build_tasks(is_small=False, with_baselines=False, has_fashion_mnist=False)
    (task,) = select_tasks(tasks, ["check-m*"])
    assert task.run(Row(task.name, task.table)) == Status.SKIPPED


def test_unknown_case_name_is_rejected():
    tasks = build_tasks(is_small=True, with_baselines=False, has_fashion_mnist=False)
    with pytest.raises(ValueError, match="no case matches 'stump'; the cases are .*stumps"):
        select_tasks(tasks, ["stump"])
