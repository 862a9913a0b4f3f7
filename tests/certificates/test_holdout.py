"""Certificates with held-out rows."""

import numpy as np
import pytest
from scipy import sparse, stats
from sklearn import feature_extraction, svm
from sklearn.pipeline import make_pipeline

import radjax as rj
from tests.support.gaussian_rows import WEIGHTS, create_gaussian_rows

X, X_TEST = np.split(np.random.default_rng(0).standard_normal((2400, 3)), [400])
Y = (X[:, 0] > 0) * 1
Y_TEST = (X_TEST[:, 0] > 0) * 1
RANDOM_LABELS = np.random.default_rng(1).integers(2, size=400)


@pytest.mark.parametrize(
    "model",
    [
        lambda x: x @ WEIGHTS,
        lambda x: np.where(x @ WEIGHTS > 0, 1, -1).tolist(),
        lambda x: x @ WEIGHTS > 0,
        lambda x: 1 / (1 + np.exp(-x @ WEIGHTS))[:, None],
        lambda x: x @ np.stack([-WEIGHTS, WEIGHTS], 1),
    ],
)
def test_holdout_accepts_any_callable(model):
    holdout = create_gaussian_rows(500, 1)
    error_count = np.sum(np.sign(holdout[0] @ WEIGHTS) != holdout[1])
    assert rj.certify(model, *create_gaussian_rows(50), holdout=holdout).bound == pytest.approx(
        stats.beta.isf(0.05, error_count + 1, 500 - error_count)
    )


def test_holdout_splits_delta_with_the_other_theorems():
    certificate = rj.certify(WEIGHTS, *create_gaussian_rows(4000))
    combined = rj.certify(
        WEIGHTS, *create_gaussian_rows(4000), holdout=create_gaussian_rows(4000, 1)
    )
    assert combined.theorem == "holdout"
    assert combined.bound > rj.bounds.holdout(round(4000 * combined.holdout_error), 4000)
    assert all(combined.candidates[name] > bound for name, bound in certificate.candidates.items())


def test_holdout_accepts_text_chance_duplicates_and_new_labels(rng):
    words = rng.choice(["good film", "bad film", "so good"], 400).tolist()
    labels = ["up" if "good" in text else "down" for text in words]
    model = make_pipeline(feature_extraction.text.CountVectorizer(), svm.LinearSVC()).fit(
        words[:200], labels[:200]
    )
    assert (
        rj.certify(
            model, words[:200], labels[:200], holdout=(words[200:], [*labels[200:-1], "new"])
        ).holdout_error
        == 1 / 200
    )


def test_compression_is_independent_of_the_holdout():
    x, y = create_gaussian_rows(300)
    holdouts = [create_gaussian_rows(100, 1), (create_gaussian_rows(100, 1)[0], np.ones(100))]
    first, second = (
        rj.certify(WEIGHTS, x, y, holdout=holdout, compress=True) for holdout in holdouts
    )
    assert first.model.code == second.model.code
    assert second.holdout_error == pytest.approx(1 - second.model.score(*holdouts[1]))


def test_holdout_counts_an_unknown_output_as_an_error():
    def predict_or_abstain(x):
        return np.where(x[:, 0] > 0, 1, -1 * (x[:, 1] > 0))

    assert rj.certify(predict_or_abstain, X, Y, holdout=(X_TEST, Y_TEST)).holdout_error == np.mean(
        predict_or_abstain(X_TEST) != Y_TEST
    )


@pytest.mark.parametrize(
    ("training", "holdout"),
    [
        (sparse.csr_array(X), sparse.csr_array(X[::-2])),
        (X, X[::-2].tolist()),
        (X, X[::-2].astype(np.float32)),
        (X + 1.7e9, X[::-2] + 1.7e9),
        (np.repeat(X[:200], 2, 0), np.repeat(X[:200], 2, 0)),
        ([str(row) for row in X], [str(row) for row in X[::-2]]),
    ],
)
def test_holdout_rejects_training_rows(training, holdout):
    with pytest.raises(ValueError, match="also training rows"):
        rj.certify(
            lambda x: np.ones(np.shape(x)[0], int),
            training,
            RANDOM_LABELS,
            holdout=(holdout, RANDOM_LABELS[: np.shape(holdout)[0]]),
        )


def test_holdout_drops_the_bounds_that_it_refutes():
    certificate = rj.certify(
        np.eye(3)[0], X, Y, holdout=(X_TEST, np.where(X_TEST[:, 1] > 0, 2, Y_TEST))
    )
    assert certificate.bound > certificate.holdout_error > 0.45
    assert "contradict" in certificate.explain()
