"""Translated PyTorch operators against PyTorch's own outputs and gradients."""

import jax
import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import parametrizations

from tests.support.torch_modules import (
    FunctionModule,
    assert_matches_pytorch,
    generate_rows,
    randomize_module,
    specialize_model,
)

SEQUENCE, IMAGE, VOLUME = (4, 6), (4, 7, 8), (2, 4, 5, 6)
MASK = torch.tensor([[1, 0, 1, 1], [0, 0, 0, 0], [1, 1, 0, 0], [1, 1, 1, 1]]).bool()


def concatenate_outputs(x, *functions):
    return torch.cat([function(x.clone()).flatten(1) for function in functions], 1)


def combine_layers(*layers):
    return FunctionModule(concatenate_outputs, *layers)


def combine_functions(*functions):
    return FunctionModule(lambda x: concatenate_outputs(x, *functions))


def select_sequence_output(layer):
    return FunctionModule(lambda x, layer: layer(x)[0], layer)


def write_through_views(x):
    output = torch.zeros(len(x), 4, 6)
    output[:, 1:3] = x[:, :2]
    view = output[:, 2]
    output.mul_(2)
    output[:, :, 0] += x[:, :, 1]
    x.transpose(1, 2)[:, 0].relu_()
    return output + view[:, None] + x


def assign_by_index(x):
    y = x.clone()
    y[y < 0] = 0.5
    y[:, [0, 2]] = x[:, [1, 3]]
    return y.unsqueeze_(1)[:, 0, MASK[0]]


def modify_constant(x):
    constant = torch.ones(6)
    first = x + constant
    return first * (x + constant.mul_(3))


CASES = {
    "aliasing": lambda: (
        combine_functions(
            write_through_views,
            assign_by_index,
            modify_constant,
            lambda x: x + (x.round() - x).detach() + x.detach().mT.mT * x,
        ),
        SEQUENCE,
    ),
    "convolutions": lambda: (
        combine_layers(
            nn.Conv2d(4, 6, 3, stride=2, padding=1, groups=2),
            nn.Conv2d(4, 2, (3, 2), padding="same", dilation=(1, 2)),
            nn.Conv2d(4, 2, 3, padding=2, padding_mode="reflect"),
            nn.Conv2d(4, 2, 3, padding=1, padding_mode="circular"),
            nn.ConvTranspose2d(4, 6, 3, 2, 1, output_padding=1, groups=2, dilation=2),
        ),
        IMAGE,
    ),
    "pool-after-normalization": lambda: (
        nn.Sequential(nn.Conv2d(4, 2, 3), nn.BatchNorm2d(2), nn.ReLU(), nn.MaxPool2d(2)),
        IMAGE,
    ),
    "volumes": lambda: (
        combine_layers(nn.Conv3d(2, 2, 2, (1, 2, 1)), nn.MaxPool3d(2), nn.AvgPool3d(2, 1)),
        VOLUME,
    ),
    "pools": lambda: (
        combine_layers(
            nn.MaxPool2d(2),
            nn.MaxPool2d(2, 2, 1, ceil_mode=True),
            nn.MaxPool2d(2, 1, 1, dilation=2),
            nn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=False),
            nn.AvgPool2d(3, 2, 1, ceil_mode=True),
            nn.AvgPool2d(3, divisor_override=2),
            nn.AdaptiveAvgPool2d((3, 1)),
            nn.AdaptiveAvgPool2d((7, 2)),
            nn.AdaptiveMaxPool2d(1),
        ),
        IMAGE,
    ),
    "normalization": lambda: (
        combine_layers(
            nn.BatchNorm1d(4),
            nn.InstanceNorm1d(4, affine=True),
            nn.GroupNorm(2, 4),
            nn.LayerNorm(6),
            nn.RMSNorm(6),
        ),
        SEQUENCE,
    ),
    "activations": lambda: (
        combine_layers(
            *(nn.ReLU(True), nn.LeakyReLU(0.1), nn.ELU(0.5), nn.SELU(), nn.CELU(2.0), nn.GELU()),
            *(nn.GELU("tanh"), nn.SiLU(True), nn.Mish(), nn.Hardswish(), nn.Hardtanh(), nn.GLU()),
            *(nn.Softplus(2, 1), nn.LogSigmoid(), nn.RReLU(), nn.PReLU(4), nn.LogSoftmax(1)),
        ),
        SEQUENCE,
    ),
    "upsampling": lambda: (
        combine_layers(nn.Upsample(scale_factor=2), nn.Upsample(9, mode="linear")),
        SEQUENCE,
    ),
    "attention": lambda: (
        combine_functions(
            lambda x: functional.scaled_dot_product_attention(x, x, x, MASK),
            lambda x: functional.scaled_dot_product_attention(x, x, x, is_causal=True, scale=0.3),
        ),
        SEQUENCE,
    ),
    "recurrence": lambda: (
        combine_layers(
            select_sequence_output(nn.LSTM(6, 3, batch_first=True, bidirectional=True)),
            select_sequence_output(nn.GRU(6, 3, 2, bias=False, batch_first=True)),
        ),
        SEQUENCE,
    ),
    "reductions": lambda: (
        combine_functions(
            lambda x: x.std(1) + x.norm(dim=1) + x.logsumexp(1) + x.max(1)[0] + x.mean(1),
            lambda x: x.topk(2)[0].cumsum(1),
            lambda x: x.gather(1, x.argmax(1, keepdim=True)),
            lambda x: torch.cdist(x, x + 1),
        ),
        SEQUENCE,
    ),
    "parametrizations": lambda: (
        combine_layers(
            parametrizations.weight_norm(nn.Conv1d(4, 2, 2)),
            parametrizations.spectral_norm(nn.Linear(6, 3)),
            parametrizations.orthogonal(nn.Linear(6, 3)),
        ),
        SEQUENCE,
    ),
}


@pytest.mark.further_cases_slow
@pytest.mark.parametrize("name", CASES)
def test_translation_matches_pytorch(name):
    torch.manual_seed(0)
    module, shape = CASES[name]()
    assert_matches_pytorch(randomize_module(module), generate_rows(*shape))


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_embeddings_match_pytorch_with_padding(mode):
    module = nn.ModuleList([nn.Embedding(5, 3, 1), nn.EmbeddingBag(5, 3, mode=mode, padding_idx=1)])
    ids = np.array([[0, 1, 4], [1, 1, 1], [2, 3, 1]])
    assert_matches_pytorch(
        randomize_module(module), ids, lambda pair, ids: pair[0](ids).sum(1) + pair[1](ids)
    )


def test_disjoint_max_pool_needs_no_select_and_scatter():
    rows = generate_rows(*IMAGE)
    model, params = specialize_model(nn.Sequential(nn.Conv2d(4, 2, 2), nn.MaxPool2d(2)), rows)
    program = str(jax.make_jaxpr(jax.grad(lambda params: model(params, rows[0]).sum()))(params))
    assert "conv_general_dilated" in program
    assert "select_and_scatter" not in program
