"""The benchmark's cases and tables, at tiny sizes."""

import dataclasses

import numpy as np
import pytest

import radjax as rj
from experiments.benchmark import compare, full_dataset, survey
from experiments.benchmark.cases import CASES, NETWORK_CASES
from experiments.benchmark.cases.base import Size
from experiments.benchmark.measure import Job, Measurement
from tests.support.marks import mark_slow


@pytest.fixture(autouse=True)
def synthetic_fashion_mnist(monkeypatch, rng):
    dataset = rng.random((200, 784), np.float32), rng.integers(10, size=200)
    monkeypatch.setattr(rj.datasets, "fashion_mnist", lambda: dataset)


@pytest.mark.parametrize(
    "name",
    [
        "small-l1",
        mark_slow("rbf-narrow"),
        mark_slow("accurate-gaussian-small"),
        mark_slow("tanh-2"),
        mark_slow("union-of-sum"),
        mark_slow("learner-small"),
        mark_slow("l1-ten-outputs"),
        mark_slow("certify-linear"),
        mark_slow("monitor-linear"),
    ],
)
def test_case_runs_in_every_library(name):
    case = CASES[name]
    size = case.cpu_size._replace(row_count=64, draw_count=2)
    for library in ("radjax", *case.libraries):
        assert np.isfinite(case.build_runs(library, size)[0]()).all(), library


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mlp", "parametric"])
def test_network_case_counts_the_steps_of_its_search(name):
    case = dataclasses.replace(NETWORK_CASES[name], cpu_size=Size(16, 3, 1), max_steps=2)
    assert case.count_work(on_gpu=False)["float32"] > 0


def test_accuracy_row_scales_the_baseline_to_the_required_draws():
    name = "accurate-l2-narrow"
    measurements = {
        Job(name, "radjax"): Measurement(2, 0.5, 1, 0, 10**8),
        Job(name, "jax"): Measurement(3, 1.024, 1, 0.1, 10**9),
        Job(name, "torch"): Measurement(3, 2, 1, 0.1, 10**9),
    }
    cells = compare.format_cells(name, measurements, [], on_gpu=False)
    assert cells[:6] == [name, "65,536 × 32, 10,000", "10.0 s (jax)", "500 ms", "20×", "30×"]


@pytest.mark.slow
def test_class_expressions_evaluate():
    for expression in (*survey.EXPRESSIONS, *(case[1] for case in full_dataset.CASES)):
        assert callable(survey.build_run(8, 3, "rademacher", expression))
