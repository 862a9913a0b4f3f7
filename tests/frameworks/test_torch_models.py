"""PyTorch modules as row models: weights, calling conventions, caching and errors."""

import copy
import pickle
import types

import equinox as eqx
import jax
import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import parametrizations

import radjax as rj
from radjax._core import tensors
from radjax._frameworks.dispatch import build_row_model, copy_weights
from radjax._frameworks.pytorch.operators.table import OPERATORS
from radjax._frameworks.row_model import UnsupportedComputationError
from tests.support.marks import mark_slow
from tests.support.torch_modules import (
    FunctionModule,
    assert_matches_pytorch,
    generate_rows,
    randomize_module,
    specialize_model,
)

ROWS = generate_rows(4)
TOKENS = {
    "ids": np.array([[1, 2, 0], [3, 0, 0], [4, 5, 6]], np.int32),
    "mask": np.array([[1, 1, 0], [1, 0, 0], [1, 1, 1]], bool),
}


class TokenClassifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(7, 4)
        self.encoder = nn.TransformerEncoderLayer(4, 2, 4, batch_first=True)
        self.head = nn.Linear(4, 2)

    def forward(self, ids, mask):
        hidden = self.encoder(self.embedding(ids), src_key_padding_mask=~mask)
        return {"logits": self.head(hidden[:, 0])}


def create_network():
    return nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3), nn.ReLU(), nn.Linear(3, 1))


def test_weights_are_trainable_parameters_in_module_order():
    module = nn.Sequential(*(nn.Linear(2, 2) for _ in range(11)))
    module[1].weight = module[0].weight
    module[2].requires_grad_(False)
    paths = [path[0].key for path, _ in jax.tree.leaves_with_path(copy_weights(module))]
    assert paths == [name for name, weight in module.named_parameters() if weight.requires_grad]


def test_row_model_and_module_do_not_affect_each_other():
    module = create_network()
    original, random_state = copy.deepcopy(module), torch.get_rng_state()
    model, params = specialize_model(module, ROWS)
    model.check_rows(params, ROWS)
    assert module[1].training
    assert torch.equal(torch.get_rng_state(), random_state)
    torch.testing.assert_close(module.state_dict(), original.state_dict(), rtol=0, atol=0)
    for tensor in module.state_dict().values():
        tensor.zero_()
    expected = original.eval()(torch.tensor(ROWS)).detach()
    np.testing.assert_allclose(eqx.filter_jit(model)(params, ROWS[0]), expected[0], atol=1e-5)


def test_one_architecture_has_one_static_part():
    first, second = (build_row_model(create_network(), None) for _ in range(2))
    assert jax.tree.structure(first) == jax.tree.structure(second)
    trained = randomize_module(create_network())
    assert jax.tree.structure(first) != jax.tree.structure(build_row_model(trained, None))
    models = [specialize_model(module, ROWS)[0] for module in (create_network(), trained)]
    assert jax.tree.structure(models[0]) == jax.tree.structure(models[1])


def test_repeated_calls_run_pytorch_once():
    calls = []
    module = FunctionModule(lambda x: calls.append(None) or x)
    model, params = build_row_model(module, None), copy_weights(module)
    model.check_rows(params, ROWS)
    call_count = len(calls)
    model.check_rows(params, ROWS)
    assert len(calls) == call_count


def test_parametrized_module_survives_pickle():
    module = parametrizations.weight_norm(nn.Linear(4, 2))
    model = pickle.loads(pickle.dumps(build_row_model(module, None)))
    output = eqx.filter_jit(model)(copy_weights(module), ROWS[0])
    np.testing.assert_allclose(output, module(torch.tensor(ROWS[0])).detach(), atol=1e-5)


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda x: x[:, :1].squeeze(), ()),
        (lambda x: x.squeeze(), (4,)),
        (lambda x: types.SimpleNamespace(logits=x[:, None]), (1, 4)),
    ],
)
def test_output_loses_its_batch_axis(function, shape):
    model, params = specialize_model(FunctionModule(function), ROWS)
    assert jax.eval_shape(model, params, ROWS[0]).shape == shape


def test_dict_row_is_one_argument_unless_forward_takes_its_keys():
    class DictModule(nn.Linear):
        def forward(self, batch):
            return super().forward(batch["first"] - batch["second"])

    assert_matches_pytorch(DictModule(4, 2), {"first": ROWS, "second": ROWS**2})


@pytest.mark.slow
def test_transformer_matches_pytorch_on_dict_rows():
    module = randomize_module(TokenClassifier())
    assert_matches_pytorch(module, TOKENS, lambda module, batch: module(**batch)["logits"])


@pytest.mark.parametrize("dtype", [torch.bfloat16, mark_slow(torch.float16), torch.float64])
def test_module_of_any_float_dtype_runs_in_float32(dtype):
    module = randomize_module(create_network()).to(dtype)
    model, params = specialize_model(module, ROWS)
    model.check_rows(params, ROWS)
    expected = module.float()(torch.tensor(ROWS[:1])).detach()[0]
    np.testing.assert_allclose(
        eqx.filter_jit(model)(params, ROWS[0]), expected, atol=1e-5, strict=True
    )


@pytest.mark.parametrize("index", [-1, 7])
def test_index_outside_embedding_is_never_silent(index):
    ids = np.array([[0]] * 5 + [[index]], np.int32)
    model, params = specialize_model(nn.Embedding(7, 2), ids)
    assert np.isnan(eqx.filter_jit(model)(params, ids[5])).all()
    with pytest.raises(ValueError, match=f"row 5 of x has the index {index}.*0 to 6"):
        model.check_rows(params, ids)


def test_check_rows_detects_wrong_translation_behind_zero_weights(monkeypatch):
    module = nn.Sequential(nn.Tanh(), nn.Linear(4, 1))
    nn.init.zeros_(module[1].weight)
    monkeypatch.setitem(OPERATORS, "tanh", jax.nn.soft_sign)
    with pytest.raises(ValueError, match="differs from its forward pass"):
        build_row_model(module, None).check_rows(copy_weights(module), ROWS)


UNREGISTERED_LAYER = nn.Linear(4, 1)


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (FunctionModule(lambda x: x if x.sum() > 0 else -x), "data-dependent control flow"),
        (FunctionModule(lambda x: x * x.tolist()[0][0]), "data-dependent.*tolist"),
        (FunctionModule(lambda x: x[x > 0]), "data-dependent.*Boolean mask"),
        (FunctionModule(lambda x: x.median(1)[0]), r"aten\.median.* in FunctionModule"),
        (FunctionModule(lambda x: x + torch.randn(4)), "random numbers.*randn"),
        (FunctionModule(lambda x: x + np.random.default_rng().normal()), "random numbers"),
        (FunctionModule(functional.dropout), "random numbers.*dropout"),
        (FunctionModule(lambda x: (x, x)), "returns a tuple.*apply"),
        (FunctionModule(lambda x: UNREGISTERED_LAYER(x)), "closure"),
        (FunctionModule(lambda x: x - x.mean(0)), "mixes the rows"),
        (FunctionModule(lambda x: x.mean()), "mixes the rows"),
        (FunctionModule(torch.ones_like), "none of its trainable parameters"),
        (nn.BatchNorm1d(4, track_running_stats=False), "track_running_stats=False"),
    ],
)
def test_unsupported_computation_error_names_cause(module, message):
    with pytest.raises(UnsupportedComputationError, match=message):
        build_row_model(module, None).check_rows(copy_weights(module), ROWS)


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (nn.ReLU(), "no parameters"),
        (nn.Linear(2, 2).requires_grad_(False), "all 2 are frozen"),
        (nn.LazyLinear(2), "'weight'.*uninitialized"),
        (nn.Sequential(nn.Linear(2, 2), nn.Dropout()), r"'1' \(Dropout\).*model\.eval\(\)"),
        (nn.MultiheadAttention(2, 1, dropout=0.1), r"MultiheadAttention.*model\.eval\(\)"),
    ],
)
def test_parametric_refuses_invalid_module(module, message):
    with pytest.raises(ValueError, match=message):
        rj.Parametric(module, rj.Ball(1.0))


@pytest.mark.parametrize("is_in_place", [True, False])
def test_weight_masked_through_data_keeps_its_gradient(is_in_place):
    mask = torch.tensor([1.0, 0.0, 1.0, 0.0])

    class MaskedLinear(nn.Linear):
        def forward(self, x):
            data = self.weight.data
            self.weight.data = data.mul_(mask) if is_in_place else data * mask
            return super().forward(x)

    model, params = specialize_model(MaskedLinear(4, 1), ROWS)
    gradient = jax.jit(jax.grad(lambda params: model(params, ROWS[0]).sum()))(params)
    np.testing.assert_allclose(gradient["weight"][0], ROWS[0] * mask.numpy())


def test_dlpack_copy_shares_no_memory(monkeypatch):
    monkeypatch.setattr(tensors, "is_on_shared_gpu", lambda _: True)
    tensor = torch.ones(3, 16, requires_grad=True)
    arrays = [tensors.convert_gpu_tensor(view) for view in (tensor, tensor.T.bfloat16())]
    tensor.data.zero_()
    assert [(array.dtype, float(array.sum())) for array in arrays] == [(np.float32, 48.0)] * 2


@pytest.mark.slow
def test_parametric_attains_closed_form_around_center(rng, compilations):
    x = rng.normal(size=(16, 4)).astype(np.float32)
    signs = rng.choice([-1.0, 1.0], (4, 16)).astype(np.float32)
    for radius in (0.5, 2.0):
        compilations.clear()
        module = nn.Linear(4, 1, bias=False)
        cls = rj.Parametric(module, rj.Ball(radius, center=module))
        sums = signs @ x
        expected = sums @ module.weight.detach().numpy()[0] + radius * np.linalg.norm(sums, axis=1)
        np.testing.assert_allclose(
            rj.suprema(cls, x, signs, convention="mohri"), expected / 16, atol=2e-3
        )
    assert not compilations
