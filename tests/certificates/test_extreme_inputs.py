"""Degenerate and extreme inputs of `certify` give a valid bound, or an error with the cause."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn import neural_network

import radjax as rj
from radjax._certificates.codes.codec import encode_description
from radjax._certificates.codes.layers import QuantizedLayer, QuantizedNetwork, Readout
from radjax._models.dense_network import DenseNetwork
from radjax.bounds._activations import ACTIVATIONS
from tests.support.degenerate_samples import (
    ARCHITECTURE_CASES,
    DEGENERATE_SAMPLES,
    X,
    Y,
    create_layers,
)
from tests.support.marks import mark_slow
from tests.support.models import create_blobs

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
RANDOM_LABELS = np.random.default_rng(1).integers(2, size=400)


def compute_error(model, x, y, activation):
    scores = x.astype(float)
    for index, (weights, bias) in enumerate(model):
        scores = (ACTIVATIONS[activation](scores) if index else scores) @ weights + bias
    return np.mean(scores.argmax(1) != y)


@pytest.mark.parametrize("name", DEGENERATE_SAMPLES)
@pytest.mark.parametrize(("hidden", "activation"), ARCHITECTURE_CASES)
def test_certificate_is_independent_of_the_dtype_of_the_rows(name, hidden, activation):
    x, y, divisor = DEGENERATE_SAMPLES[name]
    model = create_layers(hidden, x, divisor)
    actual, float64_result = (
        rj.certify(model, rows, y, activation=activation) for rows in (x, x.astype(float))
    )
    assert actual.candidates == pytest.approx(float64_result.candidates)
    assert compute_error(model, x, y, activation) == actual.training_error < actual.bound < math.inf
    # Another scale changes only the code length of the scale.
    unscaled = rj.certify(
        create_layers(hidden, x), x.astype(float) / divisor, y, activation=activation
    )
    assert all(
        actual.candidates[name] > bound - 0.05 for name, bound in unscaled.candidates.items()
    )


@pytest.mark.parametrize("name", DEGENERATE_SAMPLES)
@pytest.mark.parametrize("hidden", [(), mark_slow((5, 5))])
def test_compressed_model_decodes_and_its_bound_covers_its_errors(name, hidden):
    x, y, divisor = DEGENERATE_SAMPLES[name]
    certificate = rj.certify(create_layers(hidden, x, divisor), x, y, compress=True)
    compressed = rj.decode(certificate.model.code, x.shape[1], certificate.classes)
    error_count = int(np.sum(compressed.predict(x) != y))
    assert (
        rj.bounds.occam_binomial(error_count, len(y), bits=compressed.bits)
        <= certificate.bound
        <= 1
    )
    assert rj.certify(compressed, x, y).training_error == error_count / len(y)


@pytest.mark.parametrize("scale", [0, 1e25, 1e-25])
def test_certificate_is_invariant_to_the_scale_of_a_linear_model(scale):
    model = create_layers((), X)
    holdout = create_blobs(2, 100, seed=1)
    scaled = jax.tree.map(lambda array: scale * array, model)
    unscaled, actual = rj.select([model, scaled], X, Y, holdout=holdout).certificates
    if scale:
        assert actual.candidates == pytest.approx(unscaled.candidates, abs=0.01)
    else:
        assert actual.vacuous and actual.holdout_error == 0.5


def test_holdout_reads_huge_outputs_as_scores():
    holdout = create_blobs(2, 100, seed=1)
    unscaled, huge = (
        rj.certify(lambda x, scale=scale: scale * (x[:, 1] - x[:, 0]), X, Y, holdout=holdout)
        for scale in (1, 1e25)
    )
    assert huge.bound == unscaled.bound < 0.1


@pytest.mark.parametrize("compress", [False, mark_slow(True)])
def test_certify_counts_overflowed_scores_as_errors(compress):
    model = jax.tree.map(lambda array: 1e25 * array, create_layers((4,) * 14, X))
    certificate = rj.certify(model, X, Y, compress=compress)
    assert certificate.training_error == 1 == certificate.bound or compress
    with pytest.raises(ValueError, match="overflow"):
        rj.certify(model, X, Y, holdout=create_blobs(2, 100, seed=1))


@pytest.mark.slow
def test_large_integers_do_not_wrap_around():
    weights = np.array([-1, 1, 0, 0])
    x = (1e12 * X).astype(np.int64)
    assert rj.penalty(10**12 * weights, X) == pytest.approx(
        1e12 * float(rj.penalty(weights, X)), rel=1e-5
    )
    assert rj.certify(eqx.Partial(jnp.dot, jnp.asarray(weights, float)), x, Y).bound < 0.2


@pytest.mark.slow
def test_certify_passes_bfloat16_rows_to_pytorch():
    torch = pytest.importorskip("torch")
    x = jnp.asarray(X, jnp.bfloat16)
    model = torch.nn.Linear(4, 1, bias=False)
    model.weight.data = torch.tensor([[-1.0, 1, 0, 0]])
    assert (
        rj.certify(model, x, Y).bound == rj.certify(model, np.asarray(x, np.float32), Y).bound < 0.2
    )


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize(
    ("model", "x", "y"),
    [
        ([1.0], [[2.0]], [1]),
        (np.zeros(2), np.zeros((50, 2)), np.arange(50) % 2),
        ((np.zeros(2), 3.0), np.ones((50, 2)), np.arange(50) % 2),
        ([np.zeros((2, 4)), np.zeros((4, 3))], np.eye(2)[np.arange(30) % 2], np.arange(30) % 3),
        ([np.full((2, 2), 1e30)] * 12, np.eye(2)[np.arange(30) % 2], np.arange(30) % 2),
    ],
)
def test_degenerate_models_are_vacuous(model, x, y, compress):
    certificate = rj.certify(model, x, y, compress=compress)
    assert certificate.vacuous or compress
    assert not np.isnan([*certificate.candidates.values(), *certificate.terms.values()]).any()
    assert ("vacuous" in certificate.explain()) == certificate.vacuous


@pytest.fixture(scope="module")
def memorizer():
    x = np.random.default_rng(2).standard_normal((400, 40))
    model = neural_network.MLPClassifier((30,), solver="lbfgs", random_state=0).fit(
        x, RANDOM_LABELS
    )
    assert model.score(x, RANDOM_LABELS) == 1
    return model, x


def test_network_norms_do_not_underflow(memorizer):
    model, x = memorizer
    first, last = model.coefs_
    hidden_biases, output_biases = model.intercepts_
    network = DenseNetwork(
        (first * 1e-170, last * 1e175), (hidden_biases * 1e-170, output_biases * 1e5), ("relu",)
    )
    assert rj.certify(rj.PlainModel(network, np.arange(2), 40), x, RANDOM_LABELS).bound > 0.9


def test_one_vs_one_scores_are_not_centered(memorizer):
    model, x = memorizer
    first, last = model.coefs_
    hidden_biases, output_biases = model.intercepts_
    network = DenseNetwork(
        (first, -np.tile(last, 3)),
        (hidden_biases, -np.tile(output_biases, 3)),
        ("relu",),
        one_vs_one=True,
    )
    certificate = rj.certify(rj.PlainModel(network, np.arange(3), 40), x, 2 * RANDOM_LABELS)
    assert certificate.training_error == 0
    assert certificate.bound > 0.9


def test_compression_gives_a_constant_for_constant_rows():
    x = np.zeros((400, 3))
    y = (np.random.default_rng(0).standard_normal((400, 3))[:, 0] > 0) * 1
    model = neural_network.MLPClassifier((4,), max_iter=5, random_state=0).fit(x, y)
    assert rj.certify(model, x, y, compress=True).model.bits < 8


def test_certify_and_decode_name_the_cause_of_an_error():
    ones = np.ones(1, int)
    layer = QuantizedLayer(ones > 0, 2000 * ones, ones[:, None], ones)
    overflowing_code = encode_description(QuantizedNetwork(Readout(layer, 0, 2)), 1, 2)
    model = rj.PlainModel(DenseNetwork((np.ones((4, 1)),), (np.zeros(1),)), np.arange(2), 4)
    for call, error, message in [
        (lambda: rj.certify((np.ones(4), np.nan), X, Y), ValueError, "NaN or infinite"),
        (lambda: rj.certify(model, X, [[0], [0, 1]] * 100), ValueError, "differ in length"),
        (lambda: rj.certify(model, X[:, :3], Y), ValueError, "4 features"),
        (lambda: rj.decode(overflowing_code, 1, 2), ValueError, "outside the range"),
        (lambda: rj.decode(overflowing_code, 1, ["a", "a"]), ValueError, "distinct"),
        (lambda: jax.jit(model.predict)(X), TypeError, "outside jit"),
    ]:
        with pytest.raises(error, match=message):
            call()
