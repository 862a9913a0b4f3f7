"""Models that are fast to fit.

With as many features as rows, all but the stump and the forest can memorize any labels.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

ACTIVATIONS = {"relu": lambda scores: scores.clip(0), "tanh": np.tanh}
# A certificate holds for any fitting procedure, so scikit-learn fits only the first rows.
SKLEARN_ROW_COUNT = 60


class FittedModel(NamedTuple):
    model: object  # the argument of `rj.certify`
    predict: Callable[[np.ndarray], np.ndarray]  # independent of radjax
    activation: str | None = None


def append_bias_column(x: np.ndarray) -> np.ndarray:
    return np.column_stack([x, np.ones(len(x))])


def build_dense_model(weights: np.ndarray, activation: str | None) -> FittedModel:
    """Build the linear model whose bias is the last row of `weights`.

    With an activation, its scores become the hidden units of a network with an identity readout.
    """
    class_count = weights.shape[1]
    layers = [(weights[:-1], weights[-1])]
    if activation:
        layers.append((np.eye(class_count), np.zeros(class_count)))

    def predict(x: np.ndarray) -> np.ndarray:
        scores = x @ weights[:-1] + weights[-1]
        return (ACTIVATIONS[activation](scores) if activation else scores).argmax(1)

    return FittedModel(layers, predict, activation)


def fit_ridge(
    activation: str | None, x: np.ndarray, y: np.ndarray, class_count: int
) -> FittedModel:
    design = append_bias_column(x)
    targets = np.eye(class_count)[y] - 1 / class_count
    gram = design.T @ design + 1e-3 * np.eye(design.shape[1])
    return build_dense_model(np.linalg.solve(gram, design.T @ targets), activation)


def fit_sklearn(
    estimator: BaseEstimator, x: np.ndarray, y: np.ndarray, class_count: int
) -> FittedModel:
    model = clone(estimator).set_params(random_state=0)
    model.fit(x[:SKLEARN_ROW_COUNT], y[:SKLEARN_ROW_COUNT])
    return FittedModel(model, model.predict)


# Each takes (x, y, class_count).
FIT_FUNCTIONS = {
    "linear": partial(fit_ridge, None),
    "RBF SVC": partial(fit_sklearn, SVC(C=3)),
    "stump": partial(fit_sklearn, DecisionTreeClassifier(max_depth=1)),
    "tree": partial(fit_sklearn, DecisionTreeClassifier()),
    "forest": partial(
        fit_sklearn, RandomForestClassifier(n_estimators=2, max_leaf_nodes=3, max_features=None)
    ),
    "ReLU network": partial(fit_ridge, "relu"),
    "tanh network": partial(fit_ridge, "tanh"),
}
