"""The contents of a certificate, and the validity of its candidates."""

import json
import pickle

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats
from sklearn import ensemble, linear_model, neural_network, preprocessing, svm, tree
from sklearn.pipeline import make_pipeline

import radjax as rj
from experiments.evidence.population import Population
from tests.support.gaussian_rows import WEIGHTS, create_gaussian_rows

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture(scope="module")
def certificate():
    return rj.certify(WEIGHTS, *create_gaussian_rows(4000))


def test_certificate_fields_are_consistent_and_serializable(certificate):
    assert stats.norm.cdf(-1.5) < certificate.bound < 0.11
    assert sum(certificate.terms.values()) == pytest.approx(certificate.bound, abs=1e-15)
    assert (
        certificate.candidates[certificate.theorem]
        == certificate.bound
        == min(certificate.candidates.values())
    )
    assert set(certificate.candidates) == {
        "description length",
        "PAC-Bayes margin",
        "margin",
        "Rademacher classification",
    }
    assert not certificate.vacuous
    assert certificate.model is WEIGHTS
    assert certificate.to_dict() == rj.certify(WEIGHTS, *create_gaussian_rows(4000)).to_dict()
    assert (
        json.loads(json.dumps(pickle.loads(pickle.dumps(certificate)).to_dict()))["bound"]
        == certificate.bound
    )


def test_explain_lists_terms_candidates_and_assumptions(certificate):
    text = certificate.explain()
    assert all(
        name in text
        for name in (
            *certificate.terms,
            *certificate.candidates,
            "independent",
            "halve",
            "fixed beforehand",
        )
    )


def test_rows_to_halve_halves_the_gap(certificate):
    larger = rj.certify(WEIGHTS, *create_gaussian_rows(certificate.rows_to_halve, 1))
    assert larger.bound - larger.training_error == pytest.approx(
        (certificate.bound - certificate.training_error) / 2, rel=0.2
    )


def test_plot_stacks_the_terms(certificate):
    observed, *stack = certificate.plot(Figure().subplots()).patches
    assert observed.get_height() == certificate.training_error
    assert [bar.get_height() for bar in stack] == pytest.approx(list(certificate.terms.values()))
    assert stack[-1].get_y() + stack[-1].get_height() == pytest.approx(certificate.bound)


def test_certificate_is_independent_of_the_label_type(certificate):
    x, y = create_gaussian_rows(4000)
    for labels in (
        y > 0,
        (y + 1) // 2,
        y * 1.0,
        np.where(y > 0, "yes", "no").tolist(),
        np.eye(2)[(y + 1) // 2],
    ):
        assert rj.certify(WEIGHTS, x, labels).candidates == certificate.candidates
    assert (
        rj.certify(WEIGHTS, x, np.where(y > 0, "a", "b"), classes=["b", "a"]).candidates
        == certificate.candidates
    )
    assert rj.certify(WEIGHTS, x, -y).vacuous


@pytest.mark.parametrize("scale", [1e-25, 1e-3, 1e25])
def test_rescaling_changes_the_bound_by_a_few_bits(certificate, scale):
    x, y = create_gaussian_rows(4000)
    assert rj.certify(WEIGHTS * scale, x, y).candidates == pytest.approx(
        certificate.candidates, abs=1e-6
    )
    assert rj.certify(WEIGHTS * scale, x * scale, y).candidates == pytest.approx(
        certificate.candidates, abs=0.05
    )


def test_bound_increases_with_confidence_and_with_the_intercept(certificate):
    x, y = create_gaussian_rows(4000)
    assert all(
        bound > certificate.candidates[name]
        for name, bound in rj.certify(WEIGHTS, x, y, delta=1e-6).candidates.items()
    )
    shifted = rj.certify((WEIGHTS, -20.0), x + [20, 0, 0], y)
    assert shifted.training_error == certificate.training_error
    assert shifted.candidates["margin"] > certificate.candidates["margin"] + 0.1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": [1, -1]}, "2 labels, but there are 50 rows"),
        ({"y": np.arange(50) % 3}, "has 2 classes, but y has 3"),
        ({"y": np.linspace(0, 1, 50)}, "loss=rj.losses.Absolute"),
        ({"y": [None] + ["a"] * 49}, "missing label at row 0"),
        ({"x": np.full((50, 3), np.nan)}, "NaN"),
        ({"delta": 0}, "delta"),
        ({"model": "model.pkl"}, "fitted model"),
        ({"model": lambda x: x[:, 0]}, "holdout="),
        ({"model": svm.SVC()}, "not fitted"),
        ({"model": linear_model.Ridge().fit(np.eye(3), [1, 2, 3])}, "regressor"),
        ({"model": svm.SVC().fit(np.eye(3), ["a", "b", "b"])}, "the model's classes are 'a', 'b'"),
        ({"model": svm.SVC().fit(np.eye(2), [1, -1])}, "fitted on 2 features, but x has 3"),
        ({"holdout": np.zeros((9, 3))}, "a pair"),
        ({"holdout": (np.zeros((2, 3)), ["a", "b"])}, "not the model's"),
        ({"holdout": create_gaussian_rows(50)}, "also training rows"),
        (
            {"holdout": [part[:30].tolist() for part in create_gaussian_rows(50)]},
            "also training rows",
        ),
    ],
)
def test_certify_rejects_invalid_input(arguments, message):
    x, y = create_gaussian_rows(50)
    with pytest.raises((TypeError, ValueError), match=message):
        rj.certify(**{"model": WEIGHTS, "x": x, "y": y} | arguments)


def create_high_capacity_models():
    network = {"solver": "lbfgs", "alpha": 0.3, "max_iter": 40, "random_state": 0}
    return [
        linear_model.RidgeClassifier(1e-3),
        make_pipeline(preprocessing.StandardScaler(), svm.SVC(C=3)),
        tree.DecisionTreeClassifier(max_depth=1),
        tree.DecisionTreeClassifier(random_state=0),
        ensemble.AdaBoostClassifier(n_estimators=8, random_state=0),
        neural_network.MLPClassifier((12,), "relu", **network),
        neural_network.MLPClassifier((6, 6), "tanh", **network),
    ]


@pytest.mark.further_cases_slow
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(("noise", "n", "features"), [(0.05, 20_000, 3), (1.0, 40, 40)])
def test_candidates_are_above_the_true_risk(noise, n, features, classes, rng):
    """The models memorize noise, so an incomplete union bound would be far below the risk."""
    population = Population.create(features, classes, noise)
    theorems = set()
    for models in (create_high_capacity_models(), create_high_capacity_models()):
        points, y = population.draw_indices(n, rng)
        x = population.x[points]
        for model in models:
            candidates = rj.certify(model.fit(x[:300], y[:300]), x, y, delta=0.2).candidates
            assert min(candidates.values()) > population.compute_risk(
                model.predict(population.x)
            ), model
            theorems |= set(candidates)
        compressed = rj.certify(models[rng.integers(len(models))], x, y, delta=0.2, compress=True)
        assert compressed.bound > population.compute_risk(compressed.model.predict(population.x))
    assert len(theorems) >= 9


def test_assumptions_report_repeated_rows(rng):
    x = rng.standard_normal((50, 3))
    y = np.random.default_rng(1).integers(2, size=50)
    model = tree.DecisionTreeClassifier().fit(x, y)
    certificate = rj.certify(model, np.repeat(x, 40, 0), np.repeat(y, 40))
    assert "1,950 of the 2,000" in certificate.assumptions[1]


def test_model_as_the_last_argument_is_rejected():
    with pytest.raises(TypeError, match=r"order of the arguments is \(model, x, y\)"):
        rj.certify(np.eye(2), [0, 1], lambda rows: rows[:, 0] > 0)
