"""Certificates with `compress=True`."""

import pickle

import numpy as np
import pytest
from scipy import stats
from sklearn import datasets, ensemble, linear_model, neural_network, svm, tree

import radjax as rj
from experiments.penguins import FEATURE_OFFSETS, FEATURE_SCALES

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def assert_decodes(certificate, x, y):
    """Check the bound against the Occam bound for the code and the model that it decodes to."""
    compressed = certificate.model
    decoded = rj.decode(compressed.code, x.shape[1], compressed.classes_)
    error_count = int(np.sum(decoded.predict(x) != y))
    delta = certificate._details.delta_weights[certificate.theorem] * certificate.delta
    assert stats.binom.logcdf(error_count, len(y), certificate.bound) == pytest.approx(
        np.log(delta) - np.log(2) * len(compressed.code)
    )
    new_rows = x + np.random.default_rng(0).normal(0, x.std(0), x.shape)
    assert (
        decoded.decision_function(new_rows)
        == pickle.loads(pickle.dumps(compressed)).decision_function(new_rows)
    ).all()
    for corrupted in (compressed.code[:-1], compressed.code + "0"):
        with pytest.raises(ValueError, match="not a codeword"):
            rj.decode(corrupted, x.shape[1], compressed.classes_)


def test_compressed_linear_model_has_a_tight_valid_bound():
    x, y = rj.datasets.penguins()
    training, test = np.split(np.random.default_rng(0).permutation(342), [240])
    for rows, max_bound in (((x - FEATURE_OFFSETS) / FEATURE_SCALES, 0.125), (x, 0.2)):
        model = linear_model.LogisticRegression(max_iter=1000).fit(rows[training], y[training])
        certificate = rj.certify(model, rows[training], y[training], compress=True)
        assert 1 - certificate.model.score(rows[test], y[test]) < certificate.bound < max_bound
        assert_decodes(certificate, rows[training], y[training])


@pytest.mark.further_cases_slow
@pytest.mark.parametrize(
    "model",
    [
        tree.DecisionTreeClassifier(random_state=0),
        ensemble.AdaBoostClassifier(n_estimators=20, random_state=0),
        ensemble.RandomForestClassifier(5, random_state=0),
        svm.SVC(),
        neural_network.MLPClassifier((12,), "tanh", solver="lbfgs", random_state=0),
    ],
    ids=lambda model: type(model).__name__,
)
def test_compressed_nonlinear_model_is_nonlinear(model):
    x, y = datasets.make_moons(1000, noise=0.15, random_state=0)
    certificate = rj.certify(model.fit(x, y), x, y, compress=True)
    assert certificate.bound < 0.12  # no line has an error below 0.11
    assert np.mean(certificate.model(x) == model.predict(x)) > 0.95
    assert_decodes(certificate, x, y)


@pytest.mark.slow
def test_compressed_image_classifier_is_not_vacuous():
    x, y = datasets.load_digits(return_X_y=True)
    certificate = rj.certify(linear_model.LogisticRegression().fit(x, y), x, y, compress=True)
    assert certificate.bound < 0.45
    assert_decodes(certificate, x, y)
