"""Flax NNX, Flax Linen and stateful Equinox models as row models."""

import equinox as eqx
import jax
import numpy as np
import pytest
from flax import linen, nnx

from radjax._frameworks.dispatch import build_row_model, copy_weights
from radjax._frameworks.row_model import describe_row

ROWS = np.random.default_rng(0).normal(size=(3, 4)).astype(np.float32)


def evaluate_rows(model, rows=ROWS, apply=None):
    params = copy_weights(model)
    row_model = build_row_model(model, apply).specialize(params, describe_row(rows, is_batch=True))
    row_model.check_rows(params, rows)
    return jax.jit(jax.vmap(row_model, (None, 0)))(params, rows)


class NnxNetwork(nnx.Module):
    def __init__(self):
        rngs = nnx.Rngs(0)
        self.linear = nnx.Linear(4, 4, kernel_init=nnx.initializers.ones, rngs=rngs)
        self.norm = nnx.BatchNorm(4, rngs=rngs)
        self.dropout = nnx.Dropout(0.5, rngs=rngs)

    def __call__(self, x, offset=0.0):
        return self.dropout(self.norm(self.linear(x))) + offset


@pytest.fixture(scope="module")
def nnx_network():
    network = NnxNetwork()
    network.norm.mean[...] += 1.0
    network.dropout.deterministic = True
    return network


def test_nnx_module_uses_running_statistics_on_a_copy(nnx_network):
    outputs = evaluate_rows(nnx_network, {"x": ROWS, "offset": ROWS})
    np.testing.assert_allclose(outputs, ROWS.sum(1, keepdims=True) - 1 + ROWS, atol=1e-4)
    assert not nnx_network.norm.use_running_average
    assert len(jax.tree.leaves(copy_weights(nnx_network))) == 4


def test_nnx_dropout_in_training_mode_is_refused():
    with pytest.raises(ValueError, match=r"'dropout' \(Dropout\).*model\.eval\(\)"):
        build_row_model(NnxNetwork(), None)


@pytest.mark.parametrize(
    ("apply", "message"),
    [
        (lambda module, x: module.norm(x, use_running_average=False), "mixes the rows"),
        (lambda module, x: module.dropout(x, deterministic=False), "random numbers"),
    ],
)
def test_nnx_error_names_cause(nnx_network, apply, message):
    with pytest.raises(ValueError, match=message):
        evaluate_rows(nnx_network, apply=apply)


def test_equinox_state_is_fixed():
    pair = eqx.nn.make_with_state(eqx.nn.BatchNorm)(4, "batch", mode="ema")
    module, state = pair
    expected = jax.vmap(lambda row: eqx.nn.inference_mode(module)(row, state)[0])(ROWS)
    np.testing.assert_allclose(evaluate_rows(pair), expected, rtol=1e-5)
    outputs = evaluate_rows(module, apply=lambda module, row: module(row, state)[0])
    np.testing.assert_allclose(outputs, expected, rtol=1e-5)
    assert len(jax.tree.leaves(copy_weights(pair))) == 2
    with pytest.raises(ValueError, match=r"pair \(model, state\)"):
        build_row_model(module, None)


def test_linen_batch_statistics_are_fixed():
    module = linen.BatchNorm(use_running_average=True)
    variables = module.init(jax.random.key(0), ROWS)
    np.testing.assert_allclose(evaluate_rows(variables, apply=module.apply), ROWS, rtol=1e-4)
    assert len(jax.tree.leaves(copy_weights(variables))) == 2


@pytest.mark.parametrize(
    "apply",
    [
        lambda weights, row: weights @ row + jax.random.normal(jax.random.key(0)),
        lambda weights, row: weights @ eqx.nn.Dropout()(row),
        lambda weights, row, *, key: weights @ row,
        lambda weights, row: weights @ linen.Dropout(0.5, deterministic=False).apply({}, row),
    ],
)
def test_random_pytree_model_is_refused(apply):
    with pytest.raises(ValueError, match="draws random numbers in inference mode"):
        evaluate_rows(np.ones(4), apply=apply)
