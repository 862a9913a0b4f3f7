"""`certify` stores one float64 score per row and class, and computes the rest in chunks."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble, linear_model, svm

import radjax as rj
from radjax._models import forest, read, representation
from radjax._models.scored_sample import ScoredSample

CENTERS = np.random.default_rng(0).standard_normal((200, 8))


def create_data(row_count, class_count):
    y = np.arange(row_count) % class_count
    return CENTERS[y] + 0.4 * np.random.default_rng(1).standard_normal((row_count, 8)), y


def fit_model(kind, class_count):
    if kind == "network":
        centers = CENTERS[:class_count]
        return [
            (np.eye(8), np.full(8, 10.0)),
            (centers.T, -10 * centers.sum(1) - np.vecdot(centers, centers) / 2),
        ]
    models = {
        "linear": linear_model.RidgeClassifier(),
        "forest": ensemble.RandomForestClassifier(3, max_depth=3, random_state=0),
        "kernel": svm.SVC(),
    }
    return models[kind].fit(*create_data(4 * class_count, class_count))


def use_small_chunks(monkeypatch):
    for module, name in [
        (representation, "CHUNK_ENTRIES"),
        (forest, "MAX_GATHERED_ENTRIES"),
        (read, "MAX_OUTPUT_ENTRIES"),
    ]:
        monkeypatch.setattr(module, name, 2**12)


@pytest.mark.further_cases_slow
@pytest.mark.parametrize(
    ("kind", "class_count"), [("linear", 100), ("network", 100), ("forest", 100), ("kernel", 15)]
)
def test_peak_memory_is_close_to_one_score_table(kind, class_count, monkeypatch):
    use_small_chunks(monkeypatch)
    model = fit_model(kind, class_count)
    x, y = create_data(15_000, class_count)
    score_count = class_count * (class_count - 1) // 2 if kind == "kernel" else class_count
    rj.certify(model, x[:300], y[:300])  # imports and caches
    tracemalloc.start()
    try:
        rj.certify(model, x, y)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 16 * len(x) * score_count


@pytest.mark.further_cases_slow
@pytest.mark.parametrize("kind", ["linear", "network", "forest", "kernel"])
def test_chunks_do_not_change_the_certificate(kind, monkeypatch):
    model = fit_model(kind, 5)
    x, y = create_data(5001, 5)
    x = pd.DataFrame(x, index=np.arange(5001)[::-1])
    arguments = (model, x[:2500], y[:2500])
    holdout = (x[2500:], y[2500:])
    with monkeypatch.context() as patch:
        compute_margins = ScoredSample.build_pairwise_margins
        patch.setattr(
            ScoredSample,
            compute_margins.__name__,
            lambda sample: np.asarray(compute_margins(sample)),
        )
        expected = rj.certify(*arguments), rj.certify(*arguments, holdout=holdout)
    use_small_chunks(monkeypatch)
    actual = rj.certify(*arguments), rj.certify(*arguments, holdout=holdout)
    for certificate, reference in zip(actual, expected, strict=True):
        assert certificate.candidates == pytest.approx(reference.candidates, rel=1e-12)
        assert certificate.terms == pytest.approx(reference.terms, rel=1e-12)
