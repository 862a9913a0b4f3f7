"""The monitor computes `certify`'s margin bounds, under every transformation."""

import dataclasses
import itertools
import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas
import pytest
lazy import torch

import radjax as rj
from experiments.evidence.population import Population
from radjax._ops.backend import CPU
from radjax._training import rows as rows_module
from radjax._training.norms import bound_spectral_product
from radjax._training.traceable_model import CallOptions
from tests.support.models import KEY, assert_matches_certify, create_blobs, fit_network


@pytest.mark.further_cases_slow
@pytest.mark.xla_optimized
@pytest.mark.parametrize(
    ("class_count", "hidden", "activation"),
    [
        (2, (), "relu"),
        (3, (), "relu"),
        (2, (5, 5), "relu"),
        (3, (5,), "leaky_relu(0.1)"),
        (2, (5, 5), "sigmoid"),
    ],
)
def test_monitor_matches_certify_at_any_scale_without_recompiling(
    class_count, hidden, activation, compilations
):
    for seed, scale in enumerate([1, 1e-6, 1e6, 30]):
        x, y = create_blobs(class_count, seed=seed)
        (first, bias), *rest = fit_network(class_count, hidden, seed)
        x = x * np.float32(scale)
        model = [(first / np.float32(scale), bias), *rest]
        delta = 10.0 ** -(1 + 9 * seed)
        monitor = rj.Monitor(x, y, delta=delta, activation=activation)
        before = len(compilations)
        metrics = monitor(model)
        assert seed == 0 or len(compilations) == before
        assert_matches_certify(metrics, model, x, y, delta=delta, activation=activation)


def test_monitor_terms_match_the_reported_margin():
    x, y = create_blobs(2)
    model = fit_network(2, (5, 5))
    metrics = rj.Monitor(x, y, activation="relu")(model)
    scores = x.astype(float)
    for index, (weights, bias) in enumerate(model):
        scores = (np.maximum(scores, 0) if index else scores) @ weights + bias
    margins = (2 * y - 1) * (scores[:, 1] - scores[:, 0])
    assert metrics["training_error"] == pytest.approx(np.mean(margins <= 0))
    ramp = np.clip(1 - margins / float(metrics["margin"]), 0, 1).mean()
    assert metrics["training_error"] + metrics["margin_loss"] == pytest.approx(ramp, abs=1e-6)
    assert metrics["penalty"] / metrics["margin"] <= metrics["complexity"] < metrics["bound"] < 0.9


def test_monitor_computes_norms_and_errors_in_chunks(monkeypatch, rng):
    """1,001 rows make four chunks, of which the last overlaps."""
    monkeypatch.setattr(
        rows_module, "get_backend", lambda: dataclasses.replace(CPU, forward_tile_entries=1)
    )
    x = rng.integers(0, 256, (1301, 2, 2), np.uint8)
    names = np.array(["c", "a", "b"])
    model = eqx.nn.Sequential(
        [eqx.nn.Lambda(lambda row: row.ravel() / 64 - 2), eqx.nn.MLP(4, 3, 40, 2, key=KEY)]
    )
    predictions = jax.vmap(model)(x).argmax(1)
    y = rng.integers(3, size=1301)
    labels = np.where(np.arange(1301) == 1300, "?", names[y])
    monitor = rj.Monitor(
        x[:1001], labels[:1001], holdout=(x[1001:], labels[1001:]), classes=names, spectral=True
    )
    metrics = monitor(model)
    assert_matches_certify(metrics, model, x[:1001], labels[:1001], classes=names)
    assert metrics["training_error"] == pytest.approx(np.mean((predictions != y)[:1001]))
    assert metrics["holdout_error"] == pytest.approx(np.mean((names[predictions] != labels)[1001:]))

    weights, biases = (
        [np.asarray(getattr(layer, part), float) for layer in model[1].layers]
        for part in ("weight", "bias")
    )
    biases[0] = biases[0] - 2 * weights[0].sum(1)
    weights[0] = weights[0] / 64
    paths = np.ones(4)
    for matrix, bias in zip(weights, biases, strict=True):
        paths = np.abs(matrix) @ paths + np.abs(bias)
    expected_norms = {
        "frobenius_norm": math.prod(map(np.linalg.norm, weights)),
        "spectral_norm": math.prod(np.linalg.norm(matrix, 2) for matrix in weights),
        "path_norm": paths.sum(),
    }
    assert all(norm <= metrics[name] <= 1.005 * norm for name, norm in expected_norms.items())


def test_spectral_product_is_an_upper_bound_for_a_flat_spectrum():
    assert 3 <= bound_spectral_product([3 * jnp.eye(200)]) <= 3.02


def test_monitor_traces_once_and_stays_on_the_device_under_transformations(monkeypatch):
    x, y = create_blobs(2)
    traces = []

    def apply(layers, row):
        traces.append(1)
        return jax.nn.gelu(row @ layers[0][0] + layers[0][1]) @ layers[1][0] / layers[1][1][0]

    monitor = rj.Monitor(x, y, apply=apply)
    models = jax.device_put([fit_network(2, (5,), seed) for seed in range(3)])
    stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *models)
    expected = [monitor(models[0])]
    with jax.transfer_guard("disallow"), monkeypatch.context() as patch:
        patch.setattr(type(expected[0]["bound"]), "block_until_ready", pytest.fail)
        expected += map(monitor, models[1:])
    assert_matches_certify(expected[1], eqx.Partial(apply, models[1]), x, y)
    traces.clear()

    @jax.jit
    def run_batched(monitor, stacked):
        scanned = jax.lax.scan(lambda _, model: (None, monitor(model)), None, stacked)[1]
        return scanned, jax.vmap(
            jax.grad(lambda model: (model[0][0].sum(), monitor(model)), has_aux=True)
        )(stacked)[1]

    assert "callback" not in run_batched.lower(monitor, stacked).as_text()
    for batch in run_batched(monitor, stacked):
        for name, values in batch.items():
            assert values == pytest.approx(
                np.array([metrics[name] for metrics in expected]), rel=1e-4, abs=1e-6
            )
    jax.export.export(jax.jit(monitor), platforms=["cuda", "tpu"])(models[0])
    assert not traces


@pytest.mark.parametrize(
    ("class_count", "hidden", "activation"),
    [(3, (), "relu"), (2, (5, 5), "relu"), (2, (5, 5), "sigmoid")],
)
def test_diverged_model_has_an_infinite_bound_and_no_nan(class_count, hidden, activation):
    monitor = rj.Monitor(*create_blobs(class_count), activation=activation)
    model = fit_network(class_count, hidden)
    for index, value in itertools.product(range(2 * len(model)), [np.nan, np.inf, -np.inf]):
        arrays, structure = jax.tree.flatten(jax.tree.map(np.copy, model))
        arrays[index].flat[1] = value
        metrics = monitor(structure.unflatten(arrays))
        assert metrics["bound"] == metrics["complexity"] == metrics["frobenius_norm"] == np.inf
        assert not np.isnan(list(metrics.values())).any()
        assert metrics["training_error"] == 1 or np.isinf(value)
    assert (
        monitor(jax.tree.map(lambda array: (1e30 if hidden else 2e38) * array, model))["bound"]
        == np.inf
    )
    assert 1 <= monitor(jax.tree.map(np.zeros_like, model))["bound"] < np.inf


@pytest.mark.parametrize(("class_count", "hidden"), [(3, ()), (2, (5, 5))])
def test_weights_whose_squares_underflow_do_not_shrink_the_bound(class_count, hidden):
    x, y = create_blobs(class_count)
    (first, bias), *rest = fit_network(class_count, hidden)
    unscaled_bound = rj.Monitor(x, y, activation="relu")([(first, 0 * bias), *rest])["bound"]
    for scale in np.float32([1e-25, 1e-19, 1e25]):
        assert (
            rj.Monitor(x / scale, y, activation="relu")([(first * scale, 0 * bias), *rest])["bound"]
            >= unscaled_bound - 0.02
        )


@pytest.mark.further_cases_slow
@pytest.mark.parametrize("noise", [0.05, 1.0])
def test_every_bound_of_a_run_exceeds_the_risk(noise):
    """The population is finite, so the risk is known. With pure noise, the model memorizes."""
    rng = np.random.default_rng(0)
    features = 2 if noise < 1 else 300
    population = Population.create(features, 2, noise)
    min_bounds = []
    for _ in range(10):
        points, y = population.draw_indices(150, rng)
        x = population.x[points]
        signs = 2 * y - 1
        weights = np.zeros(features)
        run = []
        monitor = rj.Monitor(x, y, delta=0.2)
        for _ in range(20):
            weights = weights + 10 * x.T @ (signs / (1 + np.exp(signs * (x @ weights)))) / len(y)
            metrics = monitor(weights)
            run.append(
                (float(metrics["bound"]), population.compute_risk(population.x @ weights > 0))
            )
        assert metrics["training_error"] < 0.15
        assert all(bound > risk for bound, risk in run)
        min_bounds.append(min(run)[0])
    assert (np.median(min_bounds) < 0.5) == (noise < 1)


def test_monitor_accepts_float64_and_bfloat16():
    x, y = create_blobs(3)
    model = fit_network(3)
    bfloat16_model = jax.tree.map(lambda array: jnp.asarray(array, jnp.bfloat16), model)
    assert_matches_certify(
        rj.Monitor(x, y)(bfloat16_model),
        jax.tree.map(lambda array: np.asarray(array, "f"), bfloat16_model),
        x,
        y,
    )
    with jax.enable_x64(True):
        metrics = rj.Monitor(x.astype(float), y)(model)
        assert {value.dtype for value in metrics.values()} == {np.dtype(float)}
        assert metrics["bound"] == pytest.approx(
            rj.certify(model, x, y).candidates["PAC-Bayes margin"], abs=1e-7
        )


def test_model_that_disagrees_with_its_representation_has_no_bound():
    """Both sigmoids round to 1."""
    x, y = create_blobs(2)
    ((weights, bias),) = fit_network(2)
    monitor = rj.Monitor(x, y, apply=lambda layer, row: jax.nn.sigmoid(row @ layer[0] + layer[1]))
    assert monitor((weights, bias))["bound"] < 0.1
    assert monitor((weights, bias + 30))["bound"] == np.inf
    constant = rj.Monitor(x, y, apply=lambda layer, row: jax.nn.softmax(row @ layer))
    assert constant(weights[:, 1:] - weights[:, :1])["bound"] > 0.5


def test_explain_does_not_reuse_the_name_of_a_logged_norm():
    explanation = rj.certify(fit_network(3, (5,)), *create_blobs(3)).explain()
    assert explanation.count("class radius") == 3
    assert "path norm" not in explanation


@pytest.mark.further_cases_slow
@pytest.mark.filterwarnings("ignore::radjax.MonitorWarning")
@pytest.mark.parametrize("has_labels", [True, False])
def test_spectral_norm_of_a_convolution_is_that_of_its_operator(has_labels):
    x, y = create_blobs(2, 64)
    params = eqx.nn.Conv1d(1, 3, 2, use_bias=False, key=KEY), jax.random.normal(KEY, (9, 2))

    def apply(params, row):
        return jnp.tanh(params[0](row[None])).ravel() @ params[1]

    options = {"apply": apply, "spectral": True, "estimate": True, "steps": 1}
    metrics = rj.Monitor(x, y if has_labels else None, **options)(params)
    operator = jax.vmap(params[0])(np.eye(4, dtype=np.float32)[:, None]).reshape(4, -1)
    expected = np.linalg.norm(operator, 2) * np.linalg.norm(params[1], 2)
    assert np.isfinite(metrics["bound"]) == has_labels
    assert expected <= metrics["spectral_norm"] <= 1.03 * expected


@pytest.mark.filterwarnings("ignore::radjax.MonitorWarning")
def test_monitor_copies_its_arguments():
    x, y = create_blobs(2, 200_000)
    model = fit_network(2)
    label_order = np.arange(2)
    expected = rj.Monitor(x.copy(), y.copy(), holdout=(x.copy(), y.copy()))(model)
    # JAX can share the memory of a NumPy array only if it is aligned to 64 bytes.
    memory = np.empty(x.size + 16, x.dtype)
    buffer = memory[-memory.ctypes.data % 64 // 4 :][: x.size].reshape(x.shape)
    buffer[:] = x
    monitor = rj.Monitor(buffer, y, holdout=(buffer, y), classes=label_order)
    buffer[:] = 0
    y[:] = 0
    label_order[:] = [1, 0]
    assert monitor(model) == expected


def test_numpy_weights_in_a_module_are_copied_before_the_call_returns():
    weights = np.ones((2, 4), np.float32)
    module = eqx.tree_at(lambda linear: linear.weight, eqx.nn.Linear(4, 2, key=KEY), weights)
    snapshot = CallOptions(None, None).capture_model(module, np.zeros((1, 4)), 2).snapshot.params
    weights[:] = 0
    assert (snapshot.weight == 1).all()


def test_monitor_sees_in_place_weight_updates():
    monitor = rj.Monitor(*create_blobs(2), activation="relu")
    model = fit_network(2)
    for layers in (jax.tree.map(np.copy, model), jax.tree.map(torch.tensor, model)):
        before = monitor(layers)
        layers[0][0][:] *= -1
        assert before["bound"] < 0.1 < 0.9 < monitor(layers)["bound"]


def test_monitor_reads_a_stateful_equinox_model_through_apply():
    x, y = create_blobs(2, 100)
    nn = eqx.nn
    layers = [
        nn.Linear(4, 5, key=KEY),
        nn.BatchNorm(5, "rows", mode="ema"),
        nn.Dropout(0.2),
        nn.Linear(5, 2, key=KEY),
    ]
    model, state = nn.make_with_state(nn.Sequential)(layers)
    state = jax.vmap(lambda row: model(row, state, key=KEY), out_axes=(0, None), axis_name="rows")(
        x
    )[1]
    metrics = rj.Monitor(x, y, apply=lambda pair, row: pair[0](row, pair[1])[0])((model, state))
    assert_matches_certify(
        metrics, eqx.Partial(lambda model, row: model(row, state)[0], model), x, y
    )


class Residual(eqx.Module):
    inner: eqx.nn.Linear

    def __call__(self, row):
        return row[:3] + jnp.tanh(self.inner(row))


@pytest.mark.slow
def test_estimate_for_a_linear_model_matches_the_closed_form():
    x, y = create_blobs(3, 200)
    weights, bias = fit_network(3)[0]
    monitor = rj.Monitor(x, y, estimate=True, key=5)
    signs = rj.multipliers(5, 4, 600).reshape(4, 200, 3)
    sums = (
        np.linalg.norm(np.einsum("nd,mnk->mdk", x, signs), axis=(1, 2)),
        np.linalg.norm(signs.sum(1), axis=1),
    )

    def compute_exact_values(weights, bias):
        return (np.linalg.norm(weights) * sums[0] + np.linalg.norm(bias) * sums[1]) / 100

    metrics, state = monitor.update([(weights, 0 * bias)])
    assert metrics["complexity_from_below"] == pytest.approx(
        compute_exact_values(weights, 0).mean(), rel=2e-3
    )
    assert metrics["complexity_from_below_stderr"] == pytest.approx(
        compute_exact_values(weights, 0).std(ddof=1) / 2, rel=0.05
    )
    metrics, state = monitor.update([(np.nan * weights, bias)], state)
    assert (metrics["complexity_from_below"], metrics["bound"]) == (0, np.inf)
    values = []
    for _ in range(6):
        metrics, state = monitor.update([(2 * weights, 5 * bias)], state)
        values.append(
            float(
                metrics["complexity_from_below"]
                / compute_exact_values(2 * weights, 5 * bias).mean()
            )
        )
    assert (np.diff(values) > -1e-5).all()
    assert values[0] < values[-1]
    assert 0.99 < values[-1] < 1 + 1e-5
    assert metrics["bound"] == pytest.approx(
        rj.certify([(2 * weights, 5 * bias)], x, y).candidates["PAC-Bayes margin"], 5e-3
    )


@pytest.mark.slow
def test_estimate_accepts_a_model_that_is_not_dense():
    x, y = create_blobs(3, 200)
    model = Residual(eqx.nn.Linear(4, 3, key=KEY))
    with pytest.warns(rj.MonitorWarning, match="bound_holdout is not logged"):
        monitor = rj.Monitor(x, y, estimate=True, holdout=(x[:50], y[:50] * 0))
    with pytest.warns(rj.MonitorWarning, match="dense networks.*operation slice"):
        metrics = monitor(model)
    predictions = np.argmax(np.asarray(jax.vmap(model)(x)), 1)
    assert metrics["bound"] == metrics["bound_graph"] > 1
    assert (metrics["training_error"], metrics["holdout_error"]) == pytest.approx(
        (np.mean(predictions != y), np.mean(predictions[:50] != 0))
    )
    signs = rj.multipliers(0, 4, 600).reshape(4, 200, 3)
    model_correlation = np.abs((signs * jax.vmap(model)(x)).sum((1, 2))).mean() / 100
    assert model_correlation < metrics["complexity_from_below"] < 10


def test_invalid_arguments_raise_with_the_cause():
    x, y = create_blobs(3, 30)
    model = fit_network(3)
    for call, error, cause in [
        (lambda: rj.Monitor(x), TypeError, "labels"),
        (lambda: rj.Monitor(eqx.nn.Identity()), TypeError, r"then call monitor\(model\)"),
        (lambda: rj.Monitor(eqx.nn.Sequential([]), y), TypeError, r"then call monitor\(model\)"),
        (lambda: rj.Monitor(x, y[:9]), ValueError, "9 labels"),
        (lambda: rj.Monitor(x * np.nan, y), ValueError, "NaN"),
        (lambda: rj.Monitor(x, y, delta=5), ValueError, "delta"),
        (lambda: rj.Monitor(x, y, estimate="yes"), TypeError, "True or False"),
        (lambda: rj.Monitor(x, y, draws=1), ValueError, "at least 2"),
        (lambda: rj.Monitor(x, y, holdout=(x[:, :2], y)), ValueError, "holdout's x"),
        (lambda: jax.jit(lambda x: rj.Monitor(x, y))(x), TypeError, "outside jit"),
        (lambda: rj.Monitor(x, y)(lambda row: row), TypeError, "`model` must be an Equinox"),
        (lambda: rj.Monitor(x, y)({"w": model[0][0]}), TypeError, "apply"),
        (lambda: rj.Monitor(x, y, apply=jnp.dot)([np.ones(4, int)]), TypeError, "floating-point"),
        (lambda: rj.Monitor(x, y)((eqx.nn.Identity(), None)), TypeError, "apply"),
        (lambda: rj.Monitor(x, y, activation="relu")(eqx.nn.Identity()), ValueError, "activation"),
        (lambda: rj.Monitor(x, x[:, 0]), ValueError, "regression"),
        (
            lambda: rj.Monitor(x, y)(eqx.nn.BatchNorm(4, "rows", mode="ema")),
            TypeError,
            "needs a state.*apply",
        ),
        (
            lambda: rj.Monitor(x, y, apply=lambda w, row: w @ row)(np.ones((2, 3, 4))),
            TypeError,
            "ensemble",
        ),
        (lambda: rj.Monitor(x, y + 5)(fit_network(4)), ValueError, "4 classes"),
        (lambda: rj.Monitor(x, y)(eqx.nn.Linear(7, 3, key=KEY)), TypeError, r"row of shape \(4,\)"),
    ]:
        with pytest.raises(error, match=cause):
            call()


def test_monitor_accepts_categorical_datetime_labels(rng):
    x = rng.normal(size=(300, 2))
    codes = (x[:, 0] > 0).astype(int)
    dates = pandas.Series(pandas.to_datetime(codes, unit="D").as_unit("ns"), dtype="category")
    weights = np.array([1.0, 0.0])
    assert rj.Monitor(x, dates)(weights)["bound"] == rj.Monitor(x, codes)(weights)["bound"]
