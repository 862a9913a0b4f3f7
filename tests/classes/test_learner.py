"""`Learner`, against a serial loop over the estimator itself."""

import functools
import os
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier, ExtraTreeClassifier

import radjax as rj
from radjax._classes import learner_pool
from tests.support import learners, oracles

X = np.random.default_rng(0).normal(size=(40, 3))
SIGNS = oracles.sample_signs(3, 40)
GAUSSIANS = np.random.default_rng(1).normal(size=(3, 40)).astype(np.float32).astype(float)
TREE = DecisionTreeClassifier(max_depth=2, random_state=0)
STUMP_LEARNER = rj.Learner(learners.fit_best_stump, n_jobs=1)


def run_serial_loop(estimator, x, multipliers, weight_keyword=None):
    """Return the signed mean of the multipliers times the predictions, for each draw."""
    values = []
    for draw in multipliers:
        keywords = {weight_keyword: abs(draw)} if weight_keyword else {}
        predictions = clone(estimator).fit(x, (draw > 0).astype(int), **keywords).predict(x)
        values.append(np.mean(draw * (2 * predictions - 1)))
    return values


def compute_signed_values(estimator, x=X, multipliers=SIGNS, n_jobs=1, **options):
    learner = rj.Learner(estimator, n_jobs)
    return np.asarray(rj.suprema(learner, x, multipliers, convention="mohri", **options))


@pytest.mark.parametrize(
    ("estimator", "weight_keyword"),
    [
        (TREE, "sample_weight"),
        (KNeighborsClassifier(3), None),
        (
            make_pipeline(StandardScaler(), LogisticRegression()),
            "logisticregression__sample_weight",
        ),
        (GridSearchCV(TREE, {"max_depth": [1, 2]}, cv=2), "sample_weight"),
    ],
    ids=["tree", "neighbors", "pipeline", "search"],
)
def test_learner_equals_serial_loop(estimator, weight_keyword):
    oracles.assert_close(compute_signed_values(estimator), run_serial_loop(estimator, X, SIGNS))
    expected = run_serial_loop(estimator, X, GAUSSIANS, weight_keyword)
    with sklearn.config_context(enable_metadata_routing=True):
        oracles.assert_close(compute_signed_values(estimator, X, GAUSSIANS), expected)


@pytest.mark.slow
def test_boosting_libraries_equal_serial_loop():
    import lightgbm
    import xgboost

    for estimator in (
        xgboost.XGBClassifier(n_estimators=3, max_depth=2, n_jobs=1),
        lightgbm.LGBMClassifier(n_estimators=3, min_child_samples=5, verbose=-1, n_jobs=1),
    ):
        expected = run_serial_loop(estimator, X, GAUSSIANS, "sample_weight")
        oracles.assert_close(compute_signed_values(estimator, X, GAUSSIANS), expected)
        actual = compute_signed_values(estimator, sparse.csr_array(X), GAUSSIANS)
        oracles.assert_close(actual, expected)


@pytest.mark.parametrize("negative_label", [-1, 0])
def test_plain_estimator_gets_the_labels_that_it_predicts(negative_label):
    class MeanDifference:
        def fit(self, x, y):
            self.weights = x[y == 1].sum(0) - x[y == negative_label].sum(0)

        def predict(self, x):
            return np.where(x @ self.weights > 0, 1, negative_label)

    expected = (SIGNS * np.sign(SIGNS @ X @ X.T)).mean(1)
    oracles.assert_close(compute_signed_values(MeanDifference()), expected)


def test_regressor_is_thresholded_at_zero():
    expected = [np.mean(draw * np.sign(Ridge().fit(X, draw).predict(X))) for draw in SIGNS]
    oracles.assert_close(compute_signed_values(Ridge()), expected)


def test_rows_with_zero_multipliers_are_left_out_of_the_fit():
    multipliers = np.hstack([SIGNS[:, :30], np.zeros((3, 10))])
    neighbors = KNeighborsClassifier(3)
    expected = 0.75 * np.array(run_serial_loop(neighbors, X[:30], SIGNS[:, :30]))
    oracles.assert_close(compute_signed_values(neighbors, X, multipliers), expected)
    expected = compute_signed_values(SVC(kernel="linear"), X, multipliers)
    actual = compute_signed_values(SVC(kernel="precomputed"), X @ X.T, multipliers)
    oracles.assert_close(actual, expected)


def test_draws_with_one_sign_are_fitted_by_a_constant():
    def fit_predict(x, labels, weights):
        return LogisticRegression().fit(x, labels).predict(x)

    multipliers = np.array([[1], [-1], [0]]) * np.ones(40)
    for estimator in LogisticRegression(), fit_predict:
        assert compute_signed_values(estimator, X, multipliers).tolist() == [1, 1, 0]


def test_absolute_value_takes_one_fit_per_draw_and_signed_value_may_be_negative():
    calls = []

    def predict_opposite(x, labels, weights):
        calls.append(labels)
        return -labels

    learner = rj.Learner(predict_opposite, n_jobs=1)
    assert rj.rademacher(learner, X, key=0, draws=5).value == 2
    assert len(calls) == 5
    estimate = rj.rademacher(learner, X, key=0, draws=5, convention="mohri")
    assert estimate.lower == estimate.value == -1
    assert estimate.upper == pytest.approx(1, rel=1e-5)


@pytest.mark.parametrize("estimate", [rj.rademacher, rj.gaussian, rj.discrepancy])
@pytest.mark.parametrize("groups", [None, np.arange(39) // 4, rj.TimeBlocks(4, gap=1)])
@pytest.mark.further_cases_slow
def test_exact_minimizer_reproduces_the_exact_class(estimate, groups):
    options = {"key": 0, "draws": 16, "groups": groups}
    actual = estimate(STUMP_LEARNER, X[:39], **options)
    expected = estimate(rj.Stumps(), X[:39], **options)
    oracles.assert_close(actual.suprema, expected.suprema, 1e-4)
    assert not actual.exact
    assert actual.lower <= actual.value <= expected.upper <= actual.upper


@pytest.mark.further_cases_slow
@pytest.mark.parametrize(
    "combine",
    [
        lambda cls: rj.union(-2 * cls + rj.Linear(), rj.Finite()),
        lambda cls: rj.loss_class(rj.losses.ZeroOne(), cls, SIGNS[0]),
        lambda cls: rj.compose(jnp.exp, cls, lipschitz=3),
        lambda cls: rj.boolean(jnp.minimum, cls, rj.Stumps()),
    ],
    ids=["arithmetic", "loss", "compose", "boolean"],
)
def test_composite_of_exact_minimizer_reproduces_that_of_the_exact_class(combine):
    actual = rj.suprema(combine(STUMP_LEARNER), X, GAUSSIANS)
    expected = rj.suprema(combine(rj.Stumps()), X, GAUSSIANS)
    oracles.assert_near_optimum(actual, expected, 0.9, 1e-5)


@pytest.mark.parametrize(
    "estimator", [ExtraTreeClassifier(max_depth=3), learners.predict_random_signs]
)
def test_randomized_learner_depends_only_on_the_key_and_the_draw(estimator):
    np.random.seed(0)
    values = compute_signed_values(estimator, X, GAUSSIANS)
    assert np.random.random() == np.random.RandomState(0).random()
    reversed_values = compute_signed_values(estimator, X, GAUSSIANS[::-1])
    assert values.tolist() == reversed_values[::-1].tolist()
    assert values.tolist() != compute_signed_values(estimator, X, GAUSSIANS, key=1).tolist()


def test_pipeline_selects_columns_of_a_data_frame_by_name():
    frame = pd.DataFrame(X, columns=["a", "b", "c"]).assign(kind=list("pqrs") * 10)
    columns = make_column_transformer((OneHotEncoder(), ["kind"]), ("passthrough", ["b"]))
    pipeline = make_pipeline(columns, TREE)
    estimate = rj.rademacher(2 * rj.Learner(pipeline, 1), frame, key=0, draws=2, convention="mohri")
    signs = np.asarray(rj.multipliers(0, 2, 40))
    oracles.assert_close(estimate.suprema / 2, run_serial_loop(pipeline, frame, signs))
    with pytest.raises(ValueError, match="'kind'"):
        rj.rademacher(rj.Learner(pipeline) + rj.Linear(), frame, key=0)


def test_sparse_rows_reach_the_learner_as_a_sparse_array():
    def fit_predict(x, labels, weights):
        assert type(x) is sparse.csr_array
        return clone(TREE).fit(x, labels).predict(x)

    for estimator in TREE, fit_predict:
        actual = compute_signed_values(estimator, sparse.csr_matrix(X))
        oracles.assert_close(actual, run_serial_loop(TREE, X, SIGNS))


def test_learner_modifies_neither_the_sample_nor_the_estimator():
    def overwrite_rows(x, labels, weights):
        assert x.shape == (40, 3, 1)
        x[:] = 0
        return labels

    x = X.copy()
    compute_signed_values(overwrite_rows, x[:, :, None])
    compute_signed_values(make_pipeline(StandardScaler(copy=False), TREE), x)
    assert (x == X).all()
    fitted = clone(TREE).fit(X, SIGNS[0])
    learner = rj.Learner(fitted, 1)
    fitted.set_params(max_depth=None)
    oracles.assert_close(rj.suprema(learner, X, SIGNS) / 2, run_serial_loop(TREE, X, SIGNS))


def test_learner_under_jit_and_vmap_equals_direct_calls():
    compute = functools.partial(rj.suprema, rj.Learner(TREE, 1))
    samples = np.stack([X, X[::-1]]).astype(np.float32)
    draws = np.stack([SIGNS, GAUSSIANS])
    actual = jax.jit(jax.vmap(jax.vmap(compute, (None, 0)), (0, None)))(samples, draws)
    oracles.assert_close(actual, [[compute(x, draw) for draw in draws] for x in samples])


@pytest.mark.parametrize(
    ("fit_predict", "message"),
    [
        (lambda x, labels, weights: {}["depth"], "raised KeyError: 'depth'"),
        (lambda x, labels, weights: labels[1:], r"shape \(40,\), but returned shape \(39,\)"),
        (lambda x, labels, weights: None, "returned None"),
        (lambda x, labels, weights: labels / 2, r"must predict -1 or \+1, but predicted -?0.5"),
        (lambda x, labels, weights: labels * np.nan, "predicted nan"),
        (lambda x, labels, weights: np.maximum(labels, 0), "predicted 0"),
        (LogisticRegression(C=-1), "LogisticRegression.*'C' parameter"),
    ],
)
def test_failing_learner_error_names_the_cause(fit_predict, message):
    with pytest.raises(ValueError, match=message):
        compute_signed_values(fit_predict)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((SVC,), r"call it, as in SVC\(\)"),
        ((StandardScaler(),), "fit and predict"),
        ((lambda x, labels: labels,), r"parameters \(x, labels\)"),
        ((TREE, 0), "n_jobs"),
    ],
)
def test_invalid_argument_is_rejected(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        rj.Learner(*arguments)


@pytest.mark.parametrize("estimator", [SVC(), SVC, make_pipeline(StandardScaler(), SVC())])
def test_unfitted_estimator_as_a_class_error_names_learner(estimator):
    with pytest.raises(TypeError, match=r"unfitted estimator.*rj\.Learner"):
        rj.rademacher(estimator, X, key=0)


def test_cheap_learner_starts_no_worker(monkeypatch):
    monkeypatch.setattr(learner_pool, "MIN_DISPATCH_SECONDS", np.inf)
    monkeypatch.setattr(learner_pool, "_worker_starter", None)
    oracles.assert_close(compute_signed_values(TREE, n_jobs=2), run_serial_loop(TREE, X, SIGNS))


@pytest.fixture
def force_workers(monkeypatch):
    """Make the local thread wait until the workers have finished, or cannot start."""
    is_released = threading.Event()
    fit_locally = learner_pool._BatchRun.fit_locally

    def wait_and_fit(run, on_result):
        is_released.wait(timeout=120)
        is_released.clear()
        fit_locally(run, on_result)

    def release_after(function):
        def call_function(*arguments):
            try:
                function(*arguments)
            finally:
                is_released.set()

        monkeypatch.setattr(learner_pool, function.__name__, call_function)

    monkeypatch.setattr(learner_pool._BatchRun, "fit_locally", wait_and_fit)
    monkeypatch.setattr(learner_pool, "MIN_START_SECONDS", 0)
    monkeypatch.setattr(learner_pool, "MIN_DISPATCH_SECONDS", 1e-9)
    release_after(learner_pool._fit_in_workers)
    release_after(learner_pool._warn_about_serial_fits)


@pytest.mark.slow
@pytest.mark.usefixtures("force_workers")
def test_workers_reproduce_serial_values_and_report_failures(monkeypatch):
    def run_in_workers(estimator):
        return compute_signed_values(estimator, X, GAUSSIANS, n_jobs=2)

    estimators = ExtraTreeClassifier(max_depth=3), learners.predict_random_signs
    actual = [run_in_workers(estimator).tolist() for estimator in estimators]
    assert run_in_workers(functools.partial(learners.inspect_worker, parent_id=os.getpid())).all()
    with pytest.warns(UserWarning, match="cannot be sent to worker processes"):
        assert run_in_workers(lambda x, labels, weights, lock=threading.Lock(): labels).all()  # noqa: B008
    with pytest.raises(ValueError, match="worker process died.*n_jobs"):
        run_in_workers(functools.partial(learners.exit_process, parent_id=os.getpid()))
    monkeypatch.undo()
    assert actual == [compute_signed_values(item, X, GAUSSIANS).tolist() for item in estimators]
