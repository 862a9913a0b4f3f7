"""Each framework's own layers and options: read correctly, or rejected with their name.

What holds for every reader is in tests/contracts/test_readers.py.
"""

import copy
import subprocess
import sys

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from sklearn import (
    decomposition,
    ensemble,
    linear_model,
    neighbors,
    preprocessing,
    svm,
    tree,
)
from sklearn.pipeline import make_pipeline
lazy import torch
lazy from flax import nnx

import radjax as rj
from radjax._models import representation as representation_module
from radjax._models.read import parse_model
from radjax._models.representation import ModelRepresentation
from tests.support.models import KEY, create_unscaled_blobs

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
Scaler = preprocessing.StandardScaler
SLOW_IMPORTS = {"sklearn", "torch", "flax", "matplotlib", "pandas", "optax", "tensorboard"}


def read_representation(model, x, y, **options) -> ModelRepresentation:
    return parse_model(model, x, y, **options).sample.representation


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
@pytest.mark.parametrize("scaler", ["passthrough", Scaler()])
def test_tree_reader_routes_rows_exactly_on_a_threshold(scaler, dtype, rng):
    x = (2 * rng.integers(0, 40, (300, 3)) + 1000).astype(dtype)
    y = rng.integers(2, size=300)
    model = make_pipeline(scaler, tree.DecisionTreeClassifier(random_state=0)).fit(x, y)
    representation = read_representation(model, x, y)
    new_x = (rng.integers(0, 80, (5000, 3)) + 1000).astype(dtype)
    assert (
        representation.predict_class_indices(representation.compute_scores(new_x))
        == model.predict(new_x)
    ).all()


def test_fitted_scaler_is_included_in_the_bound():
    """A linear pipeline has the bounds of its raw weights. Before a kernel, a scaler adds bits."""
    x, y = create_unscaled_blobs(2, 2000)
    fitted = make_pipeline(Scaler(), linear_model.LogisticRegression()).fit(x, y)
    weights = fitted[1].coef_[0] / fitted[0].scale_
    raw = rj.certify((weights, fitted[1].intercept_[0] - weights @ fitted[0].mean_), x, y)
    assert rj.certify(fitted, x, y).candidates == pytest.approx(raw.candidates)
    machine = make_pipeline(Scaler(), svm.SVC(C=0.1)).fit(x, y)
    with_scaler = rj.certify(machine, x, y)
    without_scaler = rj.certify(machine[1], machine[0].transform(x), y)
    assert with_scaler.candidates["margin"] > without_scaler.candidates["margin"] + 0.02


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (neighbors.KNeighborsClassifier(), "KNeighborsClassifier"),
        (svm.SVC(kernel="sigmoid"), "sigmoid"),
        (make_pipeline(preprocessing.Normalizer(), svm.LinearSVC()), "Normalizer"),
        (make_pipeline(decomposition.PCA(2), tree.DecisionTreeClassifier()), "PCA"),
        (make_pipeline(Scaler(), svm.SVC(kernel="poly")), "StandardScaler"),
        (
            ensemble.AdaBoostClassifier(linear_model.LogisticRegression(), n_estimators=2),
            "LogisticRegression",
        ),
    ],
)
def test_unsupported_estimator_is_named_and_has_a_holdout_bound(model, name):
    x, y = create_unscaled_blobs(2)
    holdout = create_unscaled_blobs(2, 100, 1)
    with pytest.raises(ValueError, match=f"{name}.*holdout="):
        rj.certify(model.fit(x, y), x, y)
    errors = int(np.sum(model.predict(holdout[0]) != holdout[1]))
    assert rj.certify(model, x, y, holdout=holdout).candidates == {
        "holdout": rj.bounds.holdout(errors, 100)
    }


def test_agreement_check_rejects_an_overridden_predict():
    x, y = create_unscaled_blobs(2)
    model = linear_model.LogisticRegression().fit(x, y)
    model.predict = lambda rows: (model.predict_proba(rows)[:, 1] > 0.9).astype(int)
    with pytest.raises(ValueError, match="does not reproduce its own predictions"):
        rj.certify(model, x, y)
    assert list(rj.certify(model, x, y, holdout=create_unscaled_blobs(2, 100, 1)).candidates) == [
        "holdout"
    ]


def test_pipeline_reader_accepts_a_data_frame():
    x, y = create_unscaled_blobs(3)
    frame = pd.DataFrame(x, columns=list("abcd"))
    labels = pd.Series(np.array(["x", "y", "z"])[y], dtype="category")
    for last in (svm.SVC(), tree.DecisionTreeClassifier(random_state=0)):
        named = rj.certify(make_pipeline(Scaler(), last).fit(frame, labels), frame, labels)
        assert named.candidates == pytest.approx(
            rj.certify(make_pipeline(Scaler(), last).fit(x, y), x, y).candidates
        )


def assert_same_scores(model, outputs, x):
    """Compare the scores up to an offset that is common to all classes."""
    scores = read_representation(model, x, np.arange(len(x)) % 3).compute_scores(x)
    assert scores - scores[:, :1] == pytest.approx(np.asarray(outputs - outputs[:, :1]), abs=1e-4)


@pytest.mark.parametrize(
    "activation",
    [
        jax.nn.relu,
        jax.nn.gelu,
        lambda t: jax.nn.gelu(t, False),
        jax.nn.silu,
        jax.nn.elu,
        jax.nn.softplus,
        jax.nn.leaky_relu,
        jax.nn.sigmoid,
        lambda t: jnp.tanh(2 * t - 1),
        lambda t: jnp.where(t > 0, t, 0),
    ],
)
def test_equinox_reader_recognizes_activations(activation):
    model = eqx.nn.MLP(4, 3, 5, 2, activation, key=KEY)
    x = create_unscaled_blobs(3)[0]
    assert_same_scores(model, jax.vmap(model)(x), x)


class CustomModule(eqx.Module):
    first: eqx.nn.Linear
    dropout: eqx.nn.Dropout
    last: jax.Array
    hidden_map: object = jax.nn.relu

    def __call__(self, image):
        return jax.nn.log_softmax(
            self.hidden_map(self.dropout(self.first((image.ravel() - 1) / 3))) @ self.last.T
        )


def create_custom_module(**changes):
    return CustomModule(
        eqx.nn.Linear(4, 5, key=KEY), eqx.nn.Dropout(), jax.random.normal(KEY, (3, 5)), **changes
    )


def test_equinox_reader_reads_a_custom_module_on_images():
    x = create_unscaled_blobs(3)[0]
    representation = read_representation(
        create_custom_module(), x.reshape(-1, 2, 2), create_unscaled_blobs(3)[1]
    )
    assert np.asarray(jax.nn.log_softmax(representation.compute_scores(x))) == pytest.approx(
        np.asarray(jax.vmap(eqx.nn.inference_mode(create_custom_module()))(x)), abs=1e-4
    )


@pytest.mark.parametrize(
    ("hidden_map", "message"),
    [
        (eqx.nn.LayerNorm(5), "LayerNorm"),
        (jax.nn.relu6, "activation is not one of"),
        (lambda t: t + jnp.roll(t, 1), "operation"),
        (jax.nn.softmax, "normalizes"),
    ],
)
def test_equinox_reader_names_unsupported_operations(hidden_map, message):
    with pytest.raises(TypeError, match=f"{message}.*holdout="):
        rj.certify(create_custom_module(hidden_map=hidden_map), *create_unscaled_blobs(3))


def test_single_output_is_thresholded_as_a_logit_or_probability():
    x, y = create_unscaled_blobs(2)
    logit, probability = (
        eqx.nn.MLP(4, "scalar", 5, 1, jnp.tanh, final_activation=last, key=KEY)
        for last in (lambda t: t, jax.nn.sigmoid)
    )
    x = 10 * (x - x.mean(0))
    assert 0.1 < np.mean(jax.vmap(logit)(x) > 0) < 0.9
    assert rj.certify(logit, x, y).candidates == rj.certify(probability, x, 2 * y - 1).candidates


def test_nnx_reader_uses_inference_mode_on_a_copy():
    rngs = nnx.Rngs(0)
    x, y = create_unscaled_blobs(3)
    layers = (
        nnx.Linear(4, 5, rngs=rngs),
        nnx.BatchNorm(5, rngs=rngs, momentum=0.1),
        nnx.gelu,
        nnx.Dropout(0.5, rngs=rngs),
    )
    model = nnx.Sequential(*layers, nnx.Linear(5, 3, rngs=rngs))
    model(jnp.asarray(x))
    inference_copy = nnx.clone(model)
    inference_copy.eval()
    assert_same_scores(model, inference_copy(jnp.asarray(x)), x)
    assert not model.layers[3].deterministic
    with pytest.raises(TypeError, match="LayerNorm.*holdout="):
        rj.certify(nnx.Sequential(nnx.LayerNorm(4, rngs=rngs), model), x, y)


def test_torch_reader_uses_evaluation_mode_and_restores_the_module():
    nn = torch.nn
    x, y = create_unscaled_blobs(3)
    torch.manual_seed(0)
    inner = nn.Sequential(
        nn.Linear(5, 5, bias=False), nn.GELU(), nn.Linear(5, 5), nn.LeakyReLU(0.2)
    )
    model = nn.Sequential(
        nn.Flatten(),
        nn.Linear(4, 5),
        nn.BatchNorm1d(5, momentum=0.9),
        nn.ReLU(inplace=True),
        nn.Dropout(),
        inner,
        nn.Linear(5, 3),
        nn.LogSoftmax(1),
    )
    rows = torch.tensor(x, dtype=torch.float32)
    model(rows)
    before = copy.deepcopy(model)
    assert_same_scores(model, copy.deepcopy(model).eval()(rows).detach().numpy(), x)
    assert rj.certify(model, rows.reshape(-1, 2, 2), torch.tensor(y)).bound == pytest.approx(
        rj.certify(model, x, y).bound
    )
    assert all(module.training for module in model.modules())
    assert torch.equal(model[2].running_mean, before[2].running_mean)

    convolution = nn.Sequential(nn.Conv1d(1, 3, 4), nn.Flatten())
    images = x[:, None]
    with pytest.raises(TypeError, match="Conv1d.*holdout="):
        rj.certify(convolution, images, y)
    assert rj.certify(convolution, images, y, holdout=(images + 1, y)).theorem == "holdout"


def test_torch_reader_traces_a_custom_forward():
    nn = torch.nn
    functional = torch.nn.functional
    x, y = create_unscaled_blobs(3)
    torch.manual_seed(0)

    class Net(nn.Module):
        def __init__(self, middle):
            super().__init__()
            self.first = nn.Linear(4, 5)
            self.last = nn.Parameter(torch.randn(5, 3))
            self.middle = middle

        def forward(self, x):
            x = x.view(x.size(0), -1) if x.dim() > 2 else x
            return self.middle(self.first((x.float() - torch.arange(4)) / 3)) @ self.last

    for middle in (
        lambda t: functional.dropout(functional.leaky_relu(1 - 2 * t, 0.1), training=False),
        lambda t: t.add_(1).clamp(min=0),
        lambda t: functional.gelu(-t, approximate="tanh"),
    ):
        model = Net(middle)
        assert_same_scores(model, model(torch.tensor(x)).detach().numpy(), x)
    for middle, cause in [
        (lambda t: t + t.relu(), "skip connection"),
        (lambda t: (t.view(-1).relu_(), t)[1], "one chain"),
        (lambda t: t if t.sum() > 0 else -t, "function sum"),
        (lambda t: t + torch.vmap(torch.relu)(t), "cannot be traced"),
        (lambda t: t + torch.randn(t.shape), "noise"),
        (lambda t: 1 / t, "function"),
        (lambda t: t.softmax(1), "function matmul"),
        (lambda t: t.clamp(0, 6), "activation"),
        (lambda t: t.half().float(), "function half"),
        (lambda t: functional.dropout(t), "function dropout"),
        (nn.BatchNorm1d(5, track_running_stats=False), "Net|BatchNorm1d"),
        (nn.LayerNorm(5), "LayerNorm"),
    ]:
        with pytest.raises(TypeError, match=cause):
            rj.certify(Net(middle), x, y)

    class Merging(nn.Linear):
        """Imitates a LoRA layer, which merges its weights for evaluation."""

        def train(self, mode=True):
            self.merged = not mode
            return super().train(mode)

    model = nn.Sequential(Merging(4, 3))
    rj.certify(model, x, y)
    assert not model[0].merged


def test_weight_reader_accepts_every_layout(rng):
    x, y = create_unscaled_blobs(3)
    w1, b1, w2, b2 = (rng.standard_normal(shape) for shape in ((4, 5), 5, (5, 3), 3))
    for model in (
        [(w1, b1), (w2, b2)],
        [w1, b1, w2, b2],
        [(w1.T, b1), [jnp.asarray(w2.T), b2]],
        ([w1, w2], [b1, b2]),
        [(w1, b1), (), (w2, b2)],
        [w1, b1[None], w2, b2[None]],
    ):
        assert_same_scores(model, np.maximum(x @ w1 + b1, 0) @ w2 + b2, x)
    assert_same_scores([w1, w2], np.maximum(x @ w1, 0) @ w2, x)
    assert_same_scores((w1[:, :3], b2), x @ w1[:, :3] + b2, x)
    assert read_representation([w1, w2[:, 0]], x, y > 0, activation="tanh").compute_scores(
        x
    ) == pytest.approx(np.tanh(x @ w1) @ w2[:, :1])
    for model in (w1[:, 0], w1[:, 0].tolist(), [w1[:, 0]], (w1[:, 0], 0.0), [(w1[:, :1].T, None)]):
        assert read_representation(model, x, y > 0).compute_scores(x) == pytest.approx(
            x @ w1[:, :1]
        )
    with pytest.raises(ValueError, match="do not chain"):
        rj.certify([w1, w1], x[:, :3], y)


@jax.numpy_rank_promotion("raise")
@jax.numpy_dtype_promotion("strict")
def test_compute_scores_on_an_accelerator_matches_the_host(monkeypatch):
    x, y = create_unscaled_blobs(3)
    models = [
        read_representation(svm.SVC().fit(x, y), x, y),
        read_representation(eqx.nn.MLP(4, 3, 5, 1, jax.nn.gelu, key=KEY), x, y),
    ]
    expected = [representation.compute_scores(x) for representation in models]
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(representation_module, "MIN_DEVICE_MULTIPLICATIONS", 0)
    for representation, scores in zip(models, expected, strict=True):
        assert representation.compute_scores(x) == pytest.approx(scores, abs=1e-12)
    assert not jax.config.jax_enable_x64


@pytest.mark.further_cases_slow
@pytest.mark.parametrize(
    "statement",
    [
        "rj.certify([1.0], x, y, compress=True).explain()",
        "model = eqx.nn.Linear(1, 2, key=jax.random.key(0)); rj.certify(model, x, y); "
        "eqx.filter_eval_shape(rj.Monitor(x, y), model); rj.Log(print)",
    ],
    ids=["weights", "equinox"],
)
def test_readers_import_no_other_framework(statement):
    code = f"""
import sys, equinox as eqx, jax, radjax as rj
x, y = [[1], [-1]], [1, 0]
{statement}
assert not {SLOW_IMPORTS} & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
