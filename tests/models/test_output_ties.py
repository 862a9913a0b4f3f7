"""Modules whose final monotone map rounds distinct scores to equal outputs."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
lazy import torch
lazy from flax import nnx

import radjax as rj
from tests.support.marks import mark_slow

ROW_COUNT = 2000
JAX_MAPS = {
    "identity": lambda scores: scores,
    "sigmoid": jax.nn.sigmoid,
    "tanh": jnp.tanh,
    "softmax": jax.nn.softmax,
    "log_softmax": jax.nn.log_softmax,
    "sigmoid_to_bfloat16": lambda scores: jax.nn.sigmoid(scores).astype(jnp.bfloat16),
    "sigmoid_in_float32": lambda scores: jax.nn.sigmoid(scores.astype(jnp.float32)),
    "shifted_softmax": lambda scores: jax.nn.softmax(scores + 1e9),
}
TORCH_MAPS = {
    "identity": lambda scores: scores,
    "sigmoid": lambda scores: scores.sigmoid(),
    "tanh": lambda scores: scores.tanh(),
    "softmax": lambda scores: scores.softmax(-1),
    "log_softmax": lambda scores: scores.log_softmax(-1),
    "sigmoid_softmax": lambda scores: scores.sigmoid().softmax(-1),
}


def create_data(output_count, offset=0.0, scale=1.0):
    """Every margin is about 2, except on ten rows that the monitor does not probe.

    There, it is multiplied by `scale`, and `offset` is added to every score.
    """
    class_count = max(output_count, 2)
    y = np.arange(ROW_COUNT) % class_count
    x = np.zeros((ROW_COUNT, class_count + 1), np.float32)
    x[:, :-1] = 2 * np.eye(class_count)[y] - 1
    is_probed = np.isin(
        np.arange(ROW_COUNT), np.random.default_rng(0).choice(ROW_COUNT, 64, replace=False)
    )
    special_rows = np.flatnonzero(~is_probed & (y == 1))[:10]
    x[special_rows, -1] = 1
    x[:, :-1] += np.random.default_rng(1).normal(0, 0.01, (ROW_COUNT, class_count))
    x[special_rows, :-1] *= scale
    weights = np.vstack([np.eye(class_count), np.full(class_count, offset)]).astype(np.float32)
    return x, y, weights[:, -output_count:]


def build_module(framework, output_map, weights, dtype):
    """Return a linear module, and a function from rows to its outputs."""
    if framework == "torch":
        module = torch.nn.Linear(*weights.shape, bias=False, dtype=getattr(torch, dtype))
        module.weight.data.copy_(torch.tensor(weights.T))
        module.register_forward_hook(lambda module, inputs, scores: TORCH_MAPS[output_map](scores))
        return (
            module,
            lambda x: module(torch.tensor(x).to(module.weight.dtype)).detach().double().numpy(),
        )
    if framework == "equinox":
        linear = eqx.nn.Linear(*weights.shape, use_bias=False, key=jax.random.key(0))
        linear = eqx.tree_at(lambda linear: linear.weight, linear, jnp.asarray(weights.T, dtype))
        module = eqx.nn.Sequential(
            [eqx.nn.Lambda(lambda x: x.astype(dtype)), linear, eqx.nn.Lambda(JAX_MAPS[output_map])]
        )
        return module, lambda x: np.asarray(jax.vmap(module)(x), float)
    linear = nnx.Linear(*weights.shape, use_bias=False, dtype=dtype, rngs=nnx.Rngs(0))
    linear.kernel[...] = jnp.asarray(weights)
    module = nnx.Sequential(linear, JAX_MAPS[output_map])
    return module, lambda x: np.asarray(module(x), float)


def compute_error(outputs, y):
    return np.mean((outputs[:, 0] > 0.5 if outputs.shape[1] == 1 else outputs.argmax(1)) != y)


@pytest.mark.further_cases_slow
@pytest.mark.parametrize(
    ("framework", "output_map", "dtype", "output_count", "offset"),
    [
        ("equinox", "sigmoid", "float32", 2, 20),
        mark_slow("equinox", "sigmoid", "float32", 2, -120),
        mark_slow("equinox", "sigmoid_to_bfloat16", "float32", 2, 8),
        ("equinox", "identity", "float32", 2, 1e9),
        mark_slow("nnx", "tanh", "float32", 3, 12),
        ("nnx", "sigmoid", "bfloat16", 2, 8),
        mark_slow("nnx", "log_softmax", "bfloat16", 3, 1024),
        mark_slow("torch", "sigmoid", "float32", 2, 20),
        mark_slow("torch", "tanh", "float16", 3, -8),
        ("torch", "sigmoid_softmax", "float32", 2, 20),
        mark_slow("torch", "softmax", "bfloat16", 3, 1024),
    ],
)
def test_saturated_outputs_give_an_infinite_bound(
    framework, output_map, dtype, output_count, offset
):
    x, y, weights = create_data(output_count, offset)
    module, predict = build_module(framework, output_map, weights, dtype)
    error = compute_error(predict(x), y)
    monitor = rj.Monitor(x, y, holdout=(x, y))
    metrics = monitor(module)
    assert error == 0.005
    assert metrics["bound"] == np.inf
    assert metrics["training_error"] == metrics["holdout_error"] == pytest.approx(error)
    with pytest.raises(ValueError, match="does not reproduce its own predictions on 10 of"):
        rj.certify(module, x, y)

    weights[-1] = 0
    metrics = monitor(build_module(framework, output_map, weights, dtype)[0])
    assert metrics["training_error"] == 0
    assert metrics["bound"] < 0.05


@pytest.mark.further_cases_slow
@pytest.mark.parametrize(
    ("framework", "output_map", "output_count"),
    [
        ("equinox", "softmax", 3),
        mark_slow("nnx", "sigmoid", 1),
        mark_slow("torch", "log_softmax", 2),
        ("torch", "sigmoid", 1),
    ],
)
def test_ties_at_small_margins_count_as_errors(framework, output_map, output_count):
    x, y, weights = create_data(output_count, scale=1e-9)
    module, predict = build_module(framework, output_map, weights, "float32")
    metrics = rj.Monitor(x, y)(module)
    error = compute_error(predict(x), y)
    assert error == 0.005
    assert metrics["training_error"] == pytest.approx(error)
    assert error < metrics["bound"] < 0.1
    assert rj.certify(module, x, y).training_error == error


def test_offset_inside_a_softmax_causes_ties():
    x, y, weights = create_data(2)
    x[:, :-1] *= np.where(x[:, -1:], 10, 100)
    module, predict = build_module("equinox", "shifted_softmax", weights, "float32")
    metrics = rj.Monitor(x, y)(module)
    assert metrics["training_error"] >= compute_error(predict(x), y) > 0
    assert metrics["bound"] == np.inf


def test_float32_sigmoid_of_bfloat16_scores_has_a_finite_bound():
    x, y, weights = create_data(2, offset=8)
    metrics = rj.Monitor(x, y)(build_module("nnx", "sigmoid_in_float32", weights, "bfloat16")[0])
    assert metrics["training_error"] == 0
    assert metrics["bound"] < 0.05


@pytest.mark.further_cases_slow
@pytest.mark.parametrize(
    ("row_dtype", "saturates"), [("bfloat16", True), mark_slow("int8", True), ("float32", False)]
)
def test_precision_follows_type_promotion_with_the_rows(row_dtype, saturates):
    x, y, weights = create_data(2, offset=8)
    x = jnp.asarray(x.round(), row_dtype)
    weights = jnp.asarray(weights, jnp.bfloat16)
    metrics = rj.Monitor(x, y, apply=lambda weights, row: jax.nn.sigmoid(row @ weights))(weights)
    error = compute_error(np.asarray(jax.nn.sigmoid(x @ weights), float), y)
    assert metrics["training_error"] == pytest.approx(error)
    assert (metrics["bound"] == np.inf) == saturates == (error > 0)


@pytest.mark.parametrize("framework", ["equinox", "torch"])
def test_holdout_error_uses_the_argmax_of_tiny_sigmoid_outputs(framework):
    """The outputs are distinct, but subtracting a threshold of 0.5 would round them to a tie."""
    x, y, weights = create_data(2, offset=-60)
    x[:, -1] = 0
    x_test = np.random.default_rng(2).normal([-1, 1, 1], 0.01, (200, 3)).astype(np.float32)
    y_test = np.zeros(200, int)
    module, predict = build_module(framework, "sigmoid", weights, "float32")
    certificate = rj.certify(module, x, y, holdout=(x_test, y_test))
    assert certificate.holdout_error == compute_error(predict(x_test), y_test) == 1
    assert certificate.bound >= 1
