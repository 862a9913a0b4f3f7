"""What holds for the reader of every framework. The oracle is the model's own prediction."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn import base, ensemble, linear_model, preprocessing, svm
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import SelectKBest
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier
lazy import torch
lazy from flax import nnx

import radjax as rj
from radjax._models.read import parse_model
from radjax._models.readers.frameworks import ADAPTERS, find_adapter
from tests.support.marks import mark_slow
from tests.support.models import KEY, assert_matches_certify, create_unscaled_blobs

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def create_layers(class_count, fill_value=None):
    """Return float32 layers of a ReLU network that classifies the blobs better than chance."""
    rng = np.random.default_rng(0)
    (first, first_bias), last = (
        (np.eye(*shape) + rng.normal(0, 0.05, shape), rng.normal(0, 0.1, shape[1]))
        for shape in itertools.pairwise((4, 5, class_count))
    )
    first /= np.array([1, 3, 0.5, 2])[:, None]
    layers = [(first, first_bias - [5, 0, -1, 0] @ first), last]
    if fill_value is not None:
        layers = jax.tree.map(lambda array: np.full_like(array, fill_value), layers)
    return jax.tree.map(lambda array: array.astype(np.float32), layers)


def call_weights(layers, x):
    (first, first_bias), (last, last_bias) = layers
    return np.maximum(x @ first + first_bias, 0) @ last + last_bias


def build_equinox_module(layers):
    module = eqx.nn.MLP(4, len(layers[-1][1]), 5, 1, key=KEY)
    return eqx.tree_at(
        lambda module: [array for layer in module.layers for array in (layer.weight, layer.bias)],
        module,
        [jnp.asarray(array.T) for array in jax.tree.leaves(layers)],
    )


def build_nnx_module(layers):
    first, last = (nnx.Linear(*weights.shape, rngs=nnx.Rngs(0)) for weights, _ in layers)
    for linear, (weights, bias) in zip((first, last), layers, strict=True):
        linear.kernel[...] = jnp.asarray(weights)
        linear.bias[...] = jnp.asarray(bias)
    return nnx.Sequential(first, nnx.relu, last)


def build_torch_module(layers):
    first, last = (torch.nn.Linear(*weights.shape) for weights, _ in layers)
    for linear, (weights, bias) in zip((first, last), layers, strict=True):
        linear.weight.data = torch.tensor(weights.T)
        linear.bias.data = torch.tensor(bias)
    return torch.nn.Sequential(first, torch.nn.ReLU(), last)


class Framework(NamedTuple):
    build_model: Callable[[Any], Any]  # from `create_layers`
    call_model: Callable[[Any, np.ndarray], Any]  # on float32 rows
    jit: Callable[..., Any] | None  # the transformation that accepts its models


FRAMEWORKS = {
    "weights": Framework(list, call_weights, jax.jit),
    "equinox": Framework(build_equinox_module, lambda model, x: jax.vmap(model)(x), eqx.filter_jit),
    "nnx": Framework(build_nnx_module, lambda model, x: model(x), lambda call: nnx.jit(call)),
    "torch": Framework(build_torch_module, lambda model, x: model(torch.tensor(x)).detach(), None),
}
# One estimator for each family, and then variants that differ in options or pipeline steps.
ESTIMATOR_FAMILIES = {
    "linear": linear_model.LogisticRegression(),
    "kernel": svm.NuSVC(),
    "mlp": MLPClassifier((6,), "logistic", solver="lbfgs", max_iter=30, random_state=0),
    "tree": DecisionTreeClassifier(random_state=0),
    "forest": ensemble.RandomForestClassifier(6, random_state=0),
    "boosting": ensemble.AdaBoostClassifier(
        DecisionTreeClassifier(max_depth=2), n_estimators=6, random_state=0
    ),
}
ESTIMATORS = ESTIMATOR_FAMILIES | {
    "sgd": linear_model.SGDClassifier(random_state=0),
    "linear-svc": svm.LinearSVC(fit_intercept=False),
    "lda": LinearDiscriminantAnalysis(),
    "pca-ridge": make_pipeline(
        preprocessing.RobustScaler(), PCA(3, whiten=True), linear_model.RidgeClassifier()
    ),
    "selector-perceptron": make_pipeline(
        SelectKBest(k=3), "passthrough", StandardScaler(with_mean=False), linear_model.Perceptron()
    ),
    "one-vs-rest": OneVsRestClassifier(linear_model.LogisticRegression()),
    "grid-search": GridSearchCV(
        make_pipeline(StandardScaler(), svm.SVC()), {"svc__gamma": [0.1, 1]}, cv=2
    ),
    "polynomial-kernel": svm.SVC(kernel="poly", coef0=1),
    "linear-kernel": make_pipeline(preprocessing.MinMaxScaler(), svm.SVC(kernel="linear")),
    "scaled-mlp": make_pipeline(
        StandardScaler(), MLPClassifier((6, 5), max_iter=30, random_state=0)
    ),
    "identity-mlp": MLPClassifier((6,), "identity", solver="lbfgs", max_iter=30, random_state=0),
    "scaled-tree": make_pipeline(
        preprocessing.MaxAbsScaler(), DecisionTreeClassifier(random_state=0)
    ),
    "extra-trees": ensemble.ExtraTreesClassifier(5, max_depth=3, random_state=0),
}
FAMILIES = [*FRAMEWORKS, *ESTIMATOR_FAMILIES]
X, Y = create_unscaled_blobs(3)


def list_weight_arrays(estimator):
    """Return views of the arrays from which `estimator` computes its scores."""
    if hasattr(estimator, "estimator_weights_"):
        return [estimator.estimator_weights_]
    if hasattr(estimator, "estimators_"):
        return [tree.tree_.value for tree in estimator.estimators_]
    if hasattr(estimator, "tree_"):
        return [estimator.tree_.value]
    if hasattr(estimator, "dual_coef_"):
        return [
            estimator.dual_coef_,
            estimator.intercept_,
            estimator._dual_coef_,
            estimator._intercept_,
        ]
    if hasattr(estimator, "coefs_"):
        return estimator.coefs_ + estimator.intercepts_
    return [estimator.coef_, estimator.intercept_]


def create_model(name, class_count=3, fill_value=None):
    """Return a classifier of the blobs. With `fill_value`, all its weights have that value."""
    if name in FRAMEWORKS:
        return FRAMEWORKS[name].build_model(create_layers(class_count, fill_value))
    estimator = base.clone(ESTIMATORS[name]).fit(*create_unscaled_blobs(class_count))
    if fill_value is not None:
        for array in list_weight_arrays(estimator):
            array[...] = fill_value
    return estimator


def predict_labels(name, model, x):
    if name in ESTIMATORS:
        return model.predict(x)
    return np.asarray(FRAMEWORKS[name].call_model(model, x.astype(np.float32))).argmax(1)


def test_cases_cover_every_adapter():
    covered = {find_adapter(create_model(name)) for name in FAMILIES}
    assert covered > {create_adapter() for create_adapter in ADAPTERS.values()}


@pytest.mark.further_cases_slow
@pytest.mark.parametrize(
    ("name", "class_count", "x64"),
    [
        *itertools.product([*FRAMEWORKS, *ESTIMATORS], [2, 4], [False]),
        *itertools.product(FAMILIES, [3], [True]),
    ],
)
def test_representation_predicts_as_the_model_on_new_rows(name, class_count, x64):
    x, y = create_unscaled_blobs(class_count)
    new_x, _ = create_unscaled_blobs(class_count, 1000, seed=1)
    with jax.enable_x64(x64):
        model = create_model(name, class_count)
        parsed = parse_model(model, x, y)
        representation = parsed.sample.representation
        expected = predict_labels(name, model, new_x)
        scores = representation.compute_scores(new_x)
        assert (representation.predict_class_indices(scores) == expected).all()
        assert (parsed.predict_class_indices(new_x) == expected).all()
        certificate = rj.certify(model, x, y)
        assert certificate.training_error == pytest.approx(
            np.mean(predict_labels(name, model, x) != y)
        )
    assert min(certificate.candidates.values()) == certificate.bound > certificate.training_error


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_certificate_does_not_depend_on_the_framework(name):
    expected = rj.certify(create_layers(3), X, Y).candidates
    assert rj.certify(create_model(name), X, Y).candidates == pytest.approx(expected, rel=1e-12)


@pytest.mark.further_cases_slow
@pytest.mark.parametrize(
    ("name", "x64"),
    [
        *((name, False) for name in FRAMEWORKS),
        ("equinox", True),
        *(mark_slow(name, True) for name in ("weights", "nnx", "torch")),
    ],
)
def test_monitor_reads_the_model_as_certify_does(name, x64):
    with jax.enable_x64(x64):
        model = create_model(name)
        metrics = jax.device_get(rj.Monitor(X, Y)(model))
        assert metrics["bound"].dtype == (np.float64 if x64 else np.float32)
        assert metrics["training_error"] == pytest.approx(
            np.mean(predict_labels(name, model, X) != Y)
        )
        assert_matches_certify(metrics, model, X, Y)


@pytest.mark.parametrize("name", ["equinox", mark_slow("weights"), mark_slow("nnx")])
def test_monitor_reads_traced_weights(name):
    model = create_model(name)
    monitor = rj.Monitor(X, Y)
    metrics = FRAMEWORKS[name].jit(lambda model: monitor(model))(model)
    assert_matches_certify(metrics, model, X, Y)


@pytest.mark.parametrize("name", ESTIMATOR_FAMILIES)
def test_monitor_rejects_estimators(name):
    with pytest.raises(TypeError, match="`model` must be an Equinox, Flax NNX or PyTorch module"):
        rj.Monitor(X, Y)(create_model(name))


@pytest.mark.parametrize("name", FAMILIES)
def test_certify_gives_a_vacuous_bound_for_one_row(name):
    model = create_model(name)
    certificate = rj.certify(model, X[:1], Y[:1])
    assert certificate.training_error == (predict_labels(name, model, X[:1])[0] != Y[0])
    assert certificate.vacuous
    assert not np.isnan(certificate.bound)


@pytest.mark.parametrize("name", ["weights", *map(mark_slow, ("equinox", "nnx", "torch"))])
def test_monitor_gives_a_vacuous_bound_for_one_row(name):
    assert float(rj.Monitor(X[:1], Y[:1])(create_model(name))["bound"]) >= 1


@pytest.mark.parametrize("name", FAMILIES)
def test_certify_gives_a_vacuous_bound_for_zero_weights(name):
    certificate = rj.certify(create_model(name, fill_value=0), X, Y)
    assert certificate.training_error == pytest.approx(2 / 3)
    assert certificate.vacuous
    assert not np.isnan(list(certificate.candidates.values())).any()


def test_certify_follows_the_argmax_of_a_tree_with_nan_leaves():
    """A single tree is read as the class of each leaf, which stays defined."""
    model = create_model("tree", fill_value=np.nan)
    certificate = rj.certify(model, X, Y)
    assert certificate.training_error == pytest.approx(1 - model.score(X, Y))
    assert certificate.vacuous


@pytest.mark.parametrize("name", [name for name in FAMILIES if name != "tree"])
def test_certify_rejects_nan_weights(name):
    with pytest.raises(ValueError, match="NaN"):
        rj.certify(create_model(name, fill_value=np.nan), X, Y)


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_monitor_gives_a_vacuous_bound_for_zero_and_nan_weights(name):
    monitor = rj.Monitor(X, Y)
    zero, diverged = (
        jax.device_get(monitor(create_model(name, fill_value=value))) for value in (0, np.nan)
    )
    assert 1 <= zero["bound"] < diverged["bound"] == np.inf
    assert not np.isnan([*zero.values(), *diverged.values()]).any()


@pytest.mark.parametrize("name", FAMILIES)
def test_wrong_feature_count_raises_with_the_count(name):
    model = create_model(name)
    message = r"rows of 3 features|row of shape \(3,\)|x has 3"
    with pytest.raises(ValueError, match=message):
        rj.certify(model, X[:, :3], Y)
    if name in FRAMEWORKS:
        with pytest.raises(ValueError, match=message):
            rj.Monitor(X[:, :3], Y)(model)
