"""Logs are written immediately, survive a killed process, and can be read and plotted."""

import json
import math
import resource
import signal
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
lazy from matplotlib import pyplot

import radjax as rj


def parse_strict_json(path):
    return [json.loads(line, parse_constant=pytest.fail) for line in path.read_text().splitlines()]


def test_log_writes_every_record_to_every_sink(tmp_path):
    accumulator = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    from tensorboard.util.tensor_util import make_ndarray

    path = tmp_path / "new" / "run.jsonl"
    records = []
    for step, bound in [(0, 0.5), (10, math.inf)]:
        log = rj.Log(path, dict.clear, records.append, tensorboard=tmp_path / "board")
        log(
            {"bound": jnp.float32(bound), 'a "b"\n': np.float64(step), "loss": math.nan},
            np.int64(step),
        )
    assert parse_strict_json(path) == [
        {"step": 0, "bound": 0.5, 'a "b"\n': 0},
        {"step": 10, "bound": None, 'a "b"\n': 10},
    ]
    assert (
        rj.read_log(path)["bound"].tolist()
        == [record["bound"] for record in records]
        == [0.5, math.inf]
    )
    assert {type(value) for record in records for value in record.values()} == {int, float}
    events = accumulator.EventAccumulator(str(tmp_path / "board")).Reload().Tensors("bound")
    assert [(event.step, make_ndarray(event.tensor_proto)) for event in events] == [
        (0, 0.5),
        (10, math.inf),
    ]


def test_log_writes_equal_records_inside_and_after_a_scan():
    inside = []
    outside = []
    carried = []
    steps = jnp.arange(3)
    scales = jnp.array([1.0, 10])

    def run_scan(scale):
        return jax.lax.scan(
            lambda _, step: (rj.Log(inside.append)({"a": scale * step}, step), scale * step),
            None,
            steps,
        )[1]

    rj.Log(outside.append)({"a": jax.vmap(run_scan, out_axes=1)(scales), "step": steps})
    jax.effects_barrier()
    rj.Log(carried.append)({"a": scales[:, None] * steps, "step": jnp.stack([steps] * 2)})
    assert (
        inside
        == outside
        == carried
        == [{"step": step, "a/0": step, "a/1": 10 * step} for step in range(3)]
    )


def test_log_of_a_killed_run_is_readable_and_resumable(tmp_path):
    path = tmp_path / "run.jsonl"
    code = """
import os, signal, sys, radjax
log = radjax.Log(sys.argv[1])
for step in range(4):
    log({"a": 1}, step)
os.kill(os.getpid(), signal.SIGKILL)
"""
    assert subprocess.run([sys.executable, "-c", code, path]).returncode == -signal.SIGKILL
    contents = path.read_bytes()
    for length in range(len(contents) - 25, len(contents) + 1):
        path.write_bytes(contents[:length])
        assert rj.read_log(path)["step"].tolist()[:2] == [0, 1]
        log = rj.Log(path)
        log({"a": 2}, 2)
        log({"b": 3}, 0)
        assert len(parse_strict_json(path)) == 2 + contents[:length].count(b"}")
        np.testing.assert_equal(
            rj.read_log(path), {"step": [0, 1, 2], "a": [1, 1, 2], "b": [3, np.nan, np.nan]}
        )


def test_log_leaves_no_partial_record_on_a_full_disk(tmp_path):
    path = tmp_path / "run.jsonl"
    log = rj.Log(path)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    log({"a": 1}, 0)
    resource.setrlimit(resource.RLIMIT_FSIZE, (30, limits[1]))
    try:
        with pytest.raises(OSError, match="no space"):
            log({"a": 1}, 1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    log({"a": 1}, 2)
    assert [record["step"] for record in parse_strict_json(path)] == [0, 2]


@pytest.mark.parametrize(
    "text",
    [
        b"notes",
        b'{"step": 1}\r{"step": 2}',
        b"a,b\n1,2\n",
        b'{"loss": 1}\n',
        b'{"step": \n{"step": 1}\n',
        b"\x93NUMPY\xff",
    ],
)
def test_log_rejects_other_files_without_changing_them(text, tmp_path):
    path = tmp_path / "file"
    path.write_bytes(text)
    for call in (rj.Log, rj.read_log):
        with pytest.raises(ValueError, match="not a log: line 1"):
            call(path)
    assert path.read_bytes() == text


def test_log_accepts_a_byte_order_mark_and_crlf(tmp_path):
    path = tmp_path / "run.jsonl"
    path.write_bytes(b'\xef\xbb\xbf{"step": 1, "a": 2, "note": "x"}\r\n\r\n {"a": 3, "step": 2}')
    rj.Log(path)({"a": 4}, 3)
    np.testing.assert_equal(rj.read_log(path), {"step": [1, 2, 3], "a": [2, 3, 4]})


def test_invalid_arguments_raise_with_the_cause():
    log = rj.Log(print)
    for call, cause in [
        (rj.Log, "needs a sink"),
        (lambda: rj.Log(3), "path or a function"),
        (lambda: log({"a": 1}), "step is None"),
        (lambda: log(({"a": 1}, None), 1), "must be a dict"),
        (lambda: log({"a": 1}, 0.5), "step must be an integer"),
        (lambda: log({"a": "high"}, 1), "'a' must be a real number"),
        (lambda: log({"a": np.ones(3)}, np.arange(2)), "the steps have shape"),
    ]:
        with pytest.raises((TypeError, ValueError), match=cause):
            call()


@pytest.mark.parametrize("members", [(), (2,)])
def test_plot_log_draws_the_bound_terms_and_errors(members, tmp_path):
    path = tmp_path / "run.jsonl"
    log = rj.Log(path)
    bounds = [0.9, 0.41231, math.inf]
    with pytest.raises(ValueError, match="no bound"):
        rj.plot_log(path)
    for step, bound in enumerate(bounds):
        terms = {
            "training_error": 0.1,
            "margin_loss": 0.1,
            "complexity": bound - 0.3,
            "confidence": 0.1,
        }
        metrics = {
            "bound": bound,
            **terms,
            "path_norm": bound,
            "guessing_error": 0.5,
            r"$\no$ error": 0.2,
        }
        log({name: np.full(members, value) for name, value in metrics.items()}, 10 * step)
        log({"loss": 1}, 10 * step + 5)
    figure = rj.plot_log(path, save=tmp_path / "run.png")
    bound_axes, norm_axes = figure.axes
    pyplot.close(figure)
    lines = {line.get_label(): line for line in bound_axes.lines + norm_axes.lines}
    np.testing.assert_equal(lines["bound"].get_data(), ([0, 10, 20], [0.9, 0.41231, np.nan]))
    assert lines["infinite bound"].get_xdata() == [20]
    assert {"path norm", r"$\no$ error"} < set(lines)
    assert len(bound_axes.collections) == (0 if members else 4)
    assert "0.4124 at step 10" in bound_axes.get_title("left")
    assert (tmp_path / "run.png").stat().st_size
