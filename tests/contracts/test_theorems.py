"""The contract of every entry in the theorem registry."""

import functools
import itertools
import math
from typing import NamedTuple

import jax
import numpy as np
import pytest
from sklearn import ensemble, linear_model, svm, tree

import radjax as rj
from radjax._certificates.theorems import registry
from radjax._certificates.theorems.registry import RESERVED_WEIGHT, SAMPLING_WEIGHT, THEOREMS
from radjax.bounds._activations import ACTIVATIONS
from tests.support.marks import mark_slow


def create_rows(row_count, class_count, seed):
    """Return Gaussian classes with 5% of the labels replaced at random."""
    rng = np.random.default_rng(seed)
    y = rng.integers(class_count, size=row_count)
    x = 0.4 * rng.standard_normal((row_count, 3)) + 2 * np.eye(3)[y] - 1
    return x, np.where(rng.random(row_count) < 0.05, rng.integers(class_count, size=row_count), y)


class Case(NamedTuple):
    """A model to which a theorem applies: an estimator, or a network with this activation."""

    estimator: object = None
    activation: str | None = None
    class_count: int = 2
    compress: bool = False


LINEAR = Case(linear_model.LogisticRegression())
STUMP = Case(tree.DecisionTreeClassifier(max_depth=1))
TREE = Case(tree.DecisionTreeClassifier(max_depth=2, random_state=0), class_count=3)
KERNEL = Case(svm.SVC(gamma=0.3), class_count=3)
RELU_NETWORKS = [Case(activation="relu"), Case(activation="leaky_relu(0.1)", class_count=3)]
CASES = {
    "description length of the copy": [LINEAR._replace(compress=True)],
    "description length": [LINEAR, TREE, RELU_NETWORKS[0]],
    "PAC-Bayes margin": [LINEAR, KERNEL],
    "margin": [LINEAR, KERNEL],
    "Rademacher classification": [LINEAR, STUMP],
    "discrepancy": [STUMP],
    "leaf-weighted tree": [STUMP, TREE],
    "voting margin": [Case(ensemble.AdaBoostClassifier(n_estimators=5, random_state=0))],
    "l1 path-norm margin": RELU_NETWORKS,
    "l2 path-norm margin": RELU_NETWORKS,
    "Frobenius margin": RELU_NETWORKS,
    "unit-norm margin": [Case(activation="tanh"), Case(activation="elu")],
}
ROW_COUNTS = {KERNEL: 1000}
DEFAULT_ROW_COUNT = 5000
pytestmark = pytest.mark.usefixtures("strict_promotion")
parametrize_theorems = pytest.mark.parametrize("theorem", THEOREMS, ids=lambda entry: entry.name)


@pytest.fixture
def strict_promotion():
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        yield


@functools.cache
def fit_model(case):
    """Return the model and its training rows. A network's layers are near the identity."""
    x, y = create_rows(ROW_COUNTS.get(case, DEFAULT_ROW_COUNT), case.class_count, seed=0)
    if case.estimator is not None:
        return case.estimator.fit(x, y), x, y
    sizes = (3, 4, 4, case.class_count)
    return [(np.eye(*shape), np.full(shape[1], 0.01)) for shape in itertools.pairwise(sizes)], x, y


def certify_alone(theorem, case, **options):
    """Certify the model of `case` with `theorem` as the only candidate."""
    certify = rj.certify  # a lazy import must not see the patched registry
    options |= {"activation": case.activation, "compress": case.compress}
    with pytest.MonkeyPatch.context() as patch:
        if not case.compress:
            patch.setattr(registry, "THEOREMS", (theorem,))
        certificate = certify(*fit_model(case), **options)
    assert list(certificate.candidates) == [theorem.name]
    return certificate


def measure_error(case, model):
    """Return the error on many fresh rows."""
    x, y = create_rows(20_000, case.class_count, seed=1)
    if case.activation is None:
        return np.mean(model.predict(x) != y)
    for weights, biases in model[:-1]:
        x = ACTIVATIONS[case.activation](x @ weights + biases)
    return np.mean((x @ model[-1][0] + model[-1][1]).argmax(1) != y)


def test_every_theorem_has_a_case():
    assert [theorem.name for theorem in THEOREMS if not CASES.get(theorem.name)] == []
    assert len(CASES) == len(THEOREMS)


def test_names_are_unique():
    short_names = [theorem.short_name for theorem in THEOREMS if theorem.short_name]
    assert len(set(short_names)) == len(short_names)
    assert len({theorem.name for theorem in THEOREMS}) == len(THEOREMS)


def test_weights_leave_the_reserve_unused():
    weights = [SAMPLING_WEIGHT, *(theorem.delta_weight for theorem in THEOREMS)]
    assert min(weights) > 0 and RESERVED_WEIGHT >= 0
    assert math.fsum(weights) <= 1 - RESERVED_WEIGHT + 1e-15
    assert math.fsum(weights) == pytest.approx(1 - RESERVED_WEIGHT)


@pytest.mark.further_cases_slow
@parametrize_theorems
@pytest.mark.parametrize("x64", [False, True])
def test_bound_is_the_sum_of_its_terms_and_covers_the_error(theorem, x64):
    bounds = []
    for case in CASES[theorem.name]:
        with jax.enable_x64(x64):
            certificate = certify_alone(theorem, case)
        assert math.fsum(certificate.terms.values()) == pytest.approx(certificate.bound, rel=1e-12)
        assert min(certificate.terms.values()) >= 0
        # A margin theorem also counts a tie as an error.
        assert certificate.terms["training error"] >= certificate.training_error
        assert certificate.training_error < certificate.bound < math.inf
        assert measure_error(case, certificate.model) < certificate.bound
        bounds.append(certificate.bound)
    assert min(bounds) < 1  # otherwise the comparisons prove nothing


@pytest.mark.further_cases_slow
@parametrize_theorems
def test_bound_increases_as_delta_decreases(theorem):
    for case in CASES[theorem.name]:
        loose, middle, strict = (
            certify_alone(theorem, case, delta=delta).bound for delta in (0.5, 0.01, 1e-12)
        )
        assert loose < middle < strict


@parametrize_theorems
def test_bound_on_pairs_exceeds_that_on_single_rows(theorem):
    """Pairs of independent rows are half as many units, with the same mean loss."""
    case = CASES[theorem.name][0]
    pairs = np.arange(DEFAULT_ROW_COUNT) // 2
    assert certify_alone(theorem, case, groups=pairs).bound > certify_alone(theorem, case).bound


@parametrize_theorems
def test_can_sample_tells_whether_the_provider_is_called(theorem):
    calls = []

    def compute_bound(inputs, log_inverse_delta, provider):
        def record_call(closed_form, sample_bound):
            calls.append(closed_form)
            return provider(closed_form, sample_bound)

        return theorem.compute_bound(inputs, log_inverse_delta, record_call)

    for case in CASES[theorem.name]:
        certify_alone(theorem._replace(compute_bound=compute_bound), case)
    assert bool(calls) == theorem.can_sample


@pytest.mark.further_cases_slow
@pytest.mark.parametrize("x64", [False, mark_slow(True)])
@pytest.mark.parametrize(
    "theorem", [entry for entry in THEOREMS if entry.short_name], ids=lambda entry: entry.name
)
def test_monitor_reports_the_bound_of_certify(theorem, x64):
    case = CASES[theorem.name][0]
    model, x, y = fit_model(case)
    if case.estimator is not None:
        model = model.coef_.T, model.intercept_
    with jax.enable_x64(x64):
        metrics = rj.Monitor(x, y, activation=case.activation)(model)
    expected = certify_alone(theorem._replace(can_sample=False), case).bound
    assert expected - 1e-7 <= float(metrics[f"bound_{theorem.short_name}"]) <= 1.005 * expected
