"""Models and labels that could be read as a different model than the caller's."""

import equinox as eqx
import jax
import numpy as np
import pandas as pd
import pytest
from sklearn import linear_model, preprocessing
from sklearn.pipeline import make_pipeline

import radjax as rj
from radjax._models.dense_network import DenseNetwork

X, X_TEST = np.split(np.random.default_rng(0).standard_normal((2400, 3)), [400])
Y = (X[:, 0] > 0) * 1
Y_TEST = (X_TEST[:, 0] > 0) * 1


def test_in_place_scaler_does_not_modify_the_rows():
    model = make_pipeline(
        preprocessing.StandardScaler(copy=False), linear_model.LogisticRegression()
    ).fit(X + 3, Y)
    x = X + 3
    x_test = X_TEST + 3
    certificate = rj.certify(model, x, Y, compress=True)
    rj.certify(model, x, Y, holdout=(x_test, Y_TEST))
    assert (x == X + 3).all()
    assert (x_test == X_TEST + 3).all()
    assert 1 - certificate.model.score(x_test, Y_TEST) < certificate.bound


def test_reordered_columns_are_rejected():
    frame, x_test = (pd.DataFrame(rows, columns=list("abc")) for rows in (X, X_TEST))
    copy = rj.certify(np.eye(3)[0], frame, Y, compress=True).model
    assert copy.score(x_test, Y_TEST) == copy.score(X_TEST, Y_TEST) == 1
    for call in (
        copy.predict,
        lambda rows: rj.certify(np.eye(3)[0], frame, Y, holdout=(rows, Y_TEST)),
    ):
        with pytest.raises(ValueError, match="in that order"):
            call(x_test[list("cba")])


def test_transposed_square_weights_are_rejected():
    y = np.roll(X, 1, 1).argmax(1)
    model = linear_model.LogisticRegression().fit(X, y)
    with pytest.raises(ValueError, match="in both orientations"):
        rj.certify((model.coef_, model.intercept_), X, y)
    assert (
        rj.certify((model.coef_.T, model.intercept_), X, y).candidates
        == rj.certify(model, X, y).candidates
    )


def test_categorical_labels_keep_their_order():
    labels = pd.Categorical.from_codes(X.argmax(1), ["low", "mid", "high"])
    assert rj.certify(np.eye(3), X, pd.Series(labels)).training_error == 0


def test_multilabel_model_is_rejected():
    with pytest.raises(ValueError, match="several labels"):
        rj.certify(linear_model.RidgeClassifier().fit(X, np.eye(2)[Y]), X, np.eye(2)[Y])


class BatchedLinear(eqx.Module):
    weights: jax.Array

    def __call__(self, rows):
        return rows.reshape(rows.shape[0], -1) @ self.weights


def test_equinox_modules_with_other_call_signatures_are_read_or_rejected():
    certificate = rj.certify(BatchedLinear(jax.numpy.eye(3)[:, :1]), X, Y)
    assert certificate.training_error == 0
    assert "inference mode" in " ".join(certificate.assumptions)
    assert (
        rj.certify(
            eqx.nn.Linear("scalar", "scalar", key=jax.random.key(0)), X[:, 0], Y
        ).training_error
        > 0
    )
    with pytest.raises(TypeError, match="pass a function"):
        rj.certify(eqx.nn.GRUCell(3, 2, key=jax.random.key(0)), X, Y, holdout=(X_TEST, Y_TEST))


def test_sigmoid_is_accurate_in_its_tail():
    """With a large output weight, the tail determines the prediction."""
    network = DenseNetwork(
        (np.ones((1, 1)), np.full((1, 1), 1e25)), (np.zeros(1), -np.ones(1)), ("sigmoid",)
    )
    assert rj.PlainModel(network, np.arange(2), 1).predict([-50, -60]).tolist() == [1, 0]
