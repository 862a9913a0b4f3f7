"""The losses against NumPy formulas, and their classes against enumeration."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

import radjax as rj
from radjax import losses
from tests.support import oracles

RNG = np.random.default_rng(0)
COSTS = np.array([[0, 1, 4], [2, 0, 1], [3, 5, 0.5]])
X = RNG.standard_normal((6, 2))
Y = np.array([0, 2, 1, 1, 0, 2])
SIGNS = oracles.enumerate_signs(6)


def compute_margin(scores, label):
    return scores[label] - np.delete(scores, label).max()


def compute_huber(residual):
    return np.where(abs(residual) <= 0.5, residual**2 / 2, 0.5 * (abs(residual) - 0.25))


CLASSIFICATION = {
    "zero-one": (losses.ZeroOne(), lambda scores, label: float(scores.argmax() != label)),
    "ramp": (losses.Ramp(0.5), lambda *row: np.clip(1 - 2 * compute_margin(*row), 0, 1)),
    "cross-entropy": (
        losses.CrossEntropy(2.0),
        lambda scores, label: min(-special.log_softmax(scores)[label], 2),
    ),
    "costs": (losses.CostMatrix(COSTS), lambda scores, label: COSTS[label, scores.argmax()]),
}
REGRESSION = {
    "absolute": (losses.Absolute((-1, 2)), abs),
    "squared": (losses.Squared((-1, 2)), np.square),
    "huber": (losses.Huber((-1, 2), 0.5), compute_huber),
    "wide huber": (losses.Huber((-1, 2), 5.0), lambda residual: residual**2 / 2),
    "pinball": (losses.Pinball((-1, 2), 0.2), lambda r: np.where(r > 0, 0.2 * r, -0.8 * r)),
}


def assert_constants_are_tight(loss, predictions, labels, min_fraction):
    values, gradients = jax.jit(jax.vmap(jax.value_and_grad(loss)))(predictions, labels)
    low, high = loss.value_range
    assert low <= values.min() and min_fraction * high <= values.max() <= high * (1 + 1e-6)
    if (constant := loss.get_lipschitz(predictions[0].size)) is not None:
        slope = np.linalg.norm(gradients.reshape(len(labels), -1), axis=1).max()
        assert min_fraction * constant <= slope <= constant * (1 + 1e-6)
    return values


@pytest.mark.parametrize("name", CLASSIFICATION)
def test_classification_loss_matches_formula_and_constants(name):
    loss, formula = CLASSIFICATION[name]
    scores, labels = 2 * RNG.standard_normal((2000, 3)), RNG.integers(0, 3, 2000)
    values = assert_constants_are_tight(loss, scores, labels, 0.8)
    np.testing.assert_allclose(values, list(map(formula, scores, labels, strict=True)), atol=1e-5)


@pytest.mark.parametrize("name", ["zero-one", "ramp", "cross-entropy"])
def test_single_score_competes_with_zero(name):
    loss, formula = CLASSIFICATION[name]
    scores, labels = 2 * RNG.standard_normal(200), RNG.integers(0, 2, 200)
    expected = [
        formula(np.array([0, score]), label) for score, label in zip(scores, labels, strict=True)
    ]
    for encoded in (labels, 2 * labels - 1):
        values = assert_constants_are_tight(loss, scores, encoded, 0.75)
        np.testing.assert_allclose(values, expected, atol=1e-5)


@pytest.mark.parametrize("name", REGRESSION)
def test_regression_loss_matches_formula_and_constants(name):
    loss, formula = REGRESSION[name]
    for shape, min_fraction in ((4000,), 0.95), ((4000, 2), 0.7):
        predictions, labels = RNG.uniform(-1.3, 2.3, shape), RNG.uniform(-1, 2, shape)
        values = assert_constants_are_tight(loss, predictions, labels, min_fraction)
        expected = formula(labels - predictions.clip(-1, 2)).reshape(4000, -1).mean(1)
        np.testing.assert_allclose(values, expected, atol=1e-5)


def enumerate_complexity(table):
    return 2 / len(table) * abs(SIGNS @ table).max(1).mean()


@pytest.mark.further_cases_slow
@pytest.mark.parametrize("name", ["ramp", "zero-one", "cross-entropy", "costs"])
def test_multiclass_loss_class_contains_sampled_members(name):
    """40,000 members of the Frobenius ball on one feature, which has three weights."""
    loss, _ = CLASSIFICATION[name]
    x = X[:, :1] * [1, 0] + [0, 0]
    weights = RNG.standard_normal((40_000, 3))
    weights *= np.minimum(1, 2 * RNG.random((40_000, 1))) / np.linalg.norm(weights, axis=1)[:, None]
    scores = 2 * x[:, :1, None] * weights
    expected = enumerate_complexity(np.asarray(jax.vmap(jax.vmap(loss, (0, None)))(scores, Y)))
    cls = rj.loss_class(loss, rj.Linear(2.0, output_count=3), Y)
    estimate = rj.rademacher(cls, x, key=0, draws="all")
    assert 0.93 * expected <= estimate.value <= 1.02 * expected
    assert expected <= estimate.upper <= 2 * loss.value_range[1] * 1.0001
    assert cls.value_range() == loss.value_range


@pytest.mark.parametrize("labels", [Y > 0, np.sign(Y - 0.5), np.where(Y, "yes", "no")])
def test_zero_one_loss_class_is_exact_for_tables_and_stumps(labels):
    for cls, table in (rj.Finite(), X), (rj.Stumps(), oracles.build_stump_table(X)):
        estimate = rj.rademacher(
            rj.loss_class(losses.ZeroOne(), cls, labels), X, key=0, draws="all"
        )
        assert estimate.exact
        assert estimate.value == pytest.approx(
            enumerate_complexity((table >= 0) != (Y > 0)[:, None])
        )


def test_regression_loss_class_is_exact_for_tables():
    loss = losses.Squared((0, 2))
    estimate = rj.rademacher(rj.loss_class(loss, rj.Finite(), Y), X, key=0, draws="all")
    expected = enumerate_complexity(np.square(X.clip(0, 2) - Y[:, None]))
    assert estimate.value == pytest.approx(expected, rel=1e-5)
    assert estimate.expected()[1] <= 8


@pytest.mark.slow
def test_zero_one_bound_counts_decisions_of_linear_scores(rng):
    x, y = rng.standard_normal((2000, 2)), rng.integers(0, 3, 2000)
    cls = rj.loss_class(losses.ZeroOne(), rj.Linear(output_count=3), y)
    estimate = rj.rademacher(cls, x, key=0, draws=4, convention="mohri")
    assert 0.01 < estimate.value < estimate.upper < 0.25


def apply_network(weights, row):
    return weights[1] @ jnp.sort(weights[0] @ row)


@pytest.mark.further_cases_slow
@pytest.mark.parametrize("name", ["cross-entropy", "zero-one"])
def test_bounded_loss_of_any_model_has_finite_bound(name):
    loss, _ = CLASSIFICATION[name]
    model = rj.Parametric(
        [RNG.normal(size=(4, 2)), RNG.normal(size=(3, 4))], rj.Ball(5.0), apply_network
    )
    cls = rj.loss_class(loss, model, Y.tolist())
    assert cls.value_range() == loss.value_range
    estimate = rj.rademacher(cls, X, key=0, draws=16, convention="mohri")
    assert 0.2 * loss.value_range[1] < estimate.value
    assert estimate.closed_form <= loss.value_range[1] / 2 * 1.0001


@pytest.mark.slow
@pytest.mark.parametrize(
    "scores",
    [
        rj.MLP((4,), bias=0.3, output_count=3),
        rj.hull(rj.MLP((3,), norm="spectral", output_count=3)) - rj.stack([rj.Stumps()] * 3) / 4,
        rj.sign(rj.shift(rj.Linear(norm=1, output_count=3), 0.1)),
    ],
)
def test_loss_class_of_composite_scores_stays_within_its_interval(scores):
    cls = rj.loss_class(losses.Ramp(1.0), scores, Y)
    estimate = rj.rademacher(cls, X, key=0, draws=32, convention="mohri")
    assert 0.05 < estimate.value < estimate.closed_form <= 0.5001


def compute_distance(prediction, label):
    return jnp.minimum(jnp.linalg.norm(prediction - label), 1)


def test_own_loss_is_checked_against_its_constants():
    targets = np.eye(3)[Y]
    scores = rj.Linear(0.1, output_count=3)
    valid = losses.Loss(compute_distance, value_range=(0, 1), lipschitz=1)
    assert rj.upper_bound(rj.loss_class(valid, scores, targets), X, convention="mohri") < 0.2
    for value_range, lipschitz, message in (
        ((0, 1), 0.2, "lipschitz=0.2"),
        ((0, 0.5), 1, "value_range"),
    ):
        loss = losses.Loss(compute_distance, value_range=value_range, lipschitz=lipschitz)
        with pytest.raises(ValueError, match=f"{message}.* is contradicted"):
            rj.upper_bound(rj.loss_class(loss, scores, targets), X)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: losses.Ramp(0), "margin must be positive"),
        (lambda: losses.CrossEntropy(np.inf), "max_loss must be finite"),
        (lambda: losses.CostMatrix([[0, 1, 2]]), "square"),
        (lambda: losses.Absolute((1, 1)), "low < high"),
        (lambda: losses.Pinball((0, 1), 1), "quantile"),
        (lambda: rj.loss_class(losses.ZeroOne, rj.Linear(), Y), "call it"),
        (lambda: rj.loss_class(losses.Ramp(), rj.Linear(), Y), r"0 and 1.*\[0 1 2\]"),
        (lambda: rj.loss_class(losses.Ramp(), rj.Linear(output_count=3), Y + 1), "0 to 2"),
        (lambda: rj.loss_class(losses.Ramp(), rj.Linear(output_count=3), np.eye(3)), "one-hot"),
        (lambda: rj.loss_class(losses.Ramp(), rj.Linear(), list("abc")), "3 distinct names"),
        (lambda: rj.loss_class(losses.Ramp(), rj.Linear(), Y > 0, 2.0), "omit lipschitz"),
        (lambda: rj.loss_class(losses.CostMatrix(COSTS), rj.Linear(), Y), "for 3 classes"),
        (lambda: rj.loss_class(losses.Absolute((0, 1)), rj.Linear(), Y), "outside target_range"),
        (
            lambda: rj.loss_class(losses.Absolute((0, 2)), rj.Linear(output_count=2), Y),
            "and output",
        ),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


@pytest.mark.parametrize("loss", [losses.CrossEntropy(5.0), losses.CostMatrix([[0, 5], [1, 0]])])
def test_theorem_for_unit_costs_rejects_wider_loss(loss):
    cls = rj.loss_class(loss, rj.Finite(0.1 * X), np.zeros(6, int))
    with pytest.raises(ValueError, match="0.*5"):
        rj.bounds.dominating_cost(0.0, rj.rademacher(cls, X, key=0, groups="rows"))
    scaled = rj.rademacher(cls / 5, X, key=0, groups="rows")
    assert rj.bounds.dominating_cost(0.0, scaled) > 0


@pytest.mark.slow
def test_observed_range_of_own_loss_includes_unequal_scores():
    loss = losses.Loss(lambda scores, label: losses.CrossEntropy(50.0)(scores, label), (0, 50))
    cls = rj.loss_class(loss, rj.Linear(1000.0, output_count=3), Y)
    assert cls.profile(X, rj.extend.BoundQuery(), ()).seen == pytest.approx((0, 50))
