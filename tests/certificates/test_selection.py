"""Model selection by the certified bound."""

import numpy as np
import pytest
from sklearn import datasets, svm, tree
from sklearn.base import clone

import radjax as rj
from radjax._certificates import certify as certify_module
from radjax._certificates import holdout as holdout_module
from tests.support.gaussian_rows import WEIGHTS, create_gaussian_rows


def test_select_prefers_the_tree_that_neither_underfits_nor_overfits():
    x, y = datasets.make_moons(2000, noise=0.3, random_state=0)
    models = [
        tree.DecisionTreeClassifier(max_depth=depth, random_state=0).fit(x, y)
        for depth in (1, 2, None)
    ]
    selection = rj.select(models, x, y)
    assert (selection.best, selection.model, selection.vacuous) == (1, models[1], False)
    assert selection.bounds == [rj.certify(model, x, y).bound for model in models]
    assert "* 1" in selection.explain()


def test_select_divides_delta_among_the_lists_of_labels():
    x, y = datasets.make_blobs(600, centers=3, random_state=0)
    rows = y < 2
    stump = tree.DecisionTreeClassifier(max_depth=1)
    models = [clone(stump).fit(x, y), clone(stump).fit(x[rows], y[rows]), stump.fit(x, y)]
    selection = rj.select(models, x[rows], y[rows])
    assert [certificate.delta for certificate in selection.certificates] == [0.025] * 3


def test_select_warns_if_every_bound_is_vacuous(rng):
    x = rng.standard_normal((60, 3))
    y = rng.integers(2, size=60)
    with pytest.warns(rj.VacuousWarning):
        selection = rj.select([svm.SVC(gamma=100).fit(x, y), WEIGHTS], x, y)
    assert selection.vacuous
    assert "Every bound is vacuous" in selection.explain()
    with pytest.raises(ValueError, match="empty"):
        rj.select([], x, y)
    with pytest.raises(ValueError, match=r"models\[1\]"):
        rj.select([WEIGHTS, np.ones(7)], x, y)


def test_select_tests_the_rows_once(monkeypatch):
    """Each call of the two detectors is recorded by the number of rows that it receives."""
    row_counts = []

    def record_calls(module, function):
        def record_call(*arguments):
            row_counts.append(len(arguments[1]))
            return function(*arguments)

        monkeypatch.setattr(module, function.__name__, record_call)

    record_calls(certify_module, certify_module.find_labeled_dependence)
    record_calls(holdout_module, holdout_module.find_overlap)
    x, y = create_gaussian_rows(300)
    models = [WEIGHTS, -WEIGHTS, 2 * WEIGHTS]
    holdout = create_gaussian_rows(100, 1)
    selection = rj.select(models, x, y, holdout=holdout)
    assert row_counts == [300, 100]
    assert selection.bounds == [
        rj.certify(model, x, y, delta=0.05 / 3, holdout=holdout).bound for model in models
    ]
