"""Cases that time `rj.certify`."""

import dataclasses
import warnings
from functools import partial
from typing import Any

import numpy as np
lazy import jax

import radjax as rj
from experiments.fashion_mnist import TOPS
from experiments.timing import Run

from .base import Case, Size

FIT_ROW_COUNT = 6000


def fit_model(name: str, x: np.ndarray, y: np.ndarray) -> Any:
    from sklearn import ensemble, exceptions, linear_model, neural_network, svm, tree

    models = {
        "linear": linear_model.LogisticRegression(alpha=1 / 0.003),
        "mlp": neural_network.MLPClassifier((256, 256), alpha=3, max_iter=10, random_state=0),
        "svc": svm.SVC(C=0.1),
        "tree": tree.DecisionTreeClassifier(max_depth=6, random_state=0),
        "boosting": ensemble.AdaBoostClassifier(random_state=0),
        "forest": ensemble.RandomForestClassifier(random_state=0),
    }
    with warnings.catch_warnings(action="ignore", category=exceptions.ConvergenceWarning):
        return models[name].fit(x[:FIT_ROW_COUNT], y[:FIT_ROW_COUNT])


@dataclasses.dataclass(kw_only=True)
class CertificateCase(Case):
    """The risk bound of a scikit-learn model that separates `TOPS` from the other classes.

    Fitting is not timed. It uses only the first rows, since the bounds hold for any model.
    """

    model_name: str
    compress: bool = False

    def build_runs(self, library: str, size: Size) -> list[Run]:
        x, labels = (array[: size.row_count] for array in rj.datasets.fashion_mnist())
        y = np.where(np.isin(labels, TOPS), 1, -1)
        model = fit_model(self.model_name, x, y)
        if library == "radjax":
            return [lambda: rj.certify(model, x, y, compress=self.compress).bound]
        from ..baselines import certificates

        if library == "sklearn":
            return [partial(certificates.certify_trees, model, x, y)]
        baseline = certificates.certify_layers
        if self.model_name == "svc":
            baseline = certificates.certify_kernel
            params = model.support_vectors_, model.dual_coef_[0], model.intercept_[0], model._gamma
        elif self.model_name == "mlp":
            params = model.coefs_, model.intercepts_
        else:
            params = [model.coef_.T], [model.intercept_]
        return [partial(baseline, *jax.device_put((*params, x, y)))]
