"""Users' networks from end to end: their constraints, their searches and their bounds."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from scipy import optimize
from torch import nn

import radjax as rj
from radjax._classes import model_operand
from radjax._ops.backend import get_backend


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(10, 4)
        self.encoder = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
        self.head = nn.Linear(4, 3)

    def forward(self, input_ids, attention_mask):
        tokens = self.encoder(self.embedding(input_ids), src_key_padding_mask=attention_mask == 0)
        return self.head(tokens[:, 0])


@pytest.mark.slow
def test_transformer_estimate_matches_its_tangent_model_below_a_finite_bound(rng):
    """In a small ball, a supremum is the center's sum plus the radius times a gradient's norm."""
    torch.manual_seed(0)
    model = Transformer().eval()
    mask = np.arange(4) < rng.integers(1, 5, (12, 1))
    rows = {"input_ids": rng.integers(0, 10, (12, 4)), "attention_mask": mask.astype(int)}
    cls = rj.Parametric(model, rj.Ball(0.003, center=model))
    estimate = rj.rademacher(cls, rows, key=0, draws=4, convention="mohri")

    outputs = model(**{name: torch.tensor(array) for name, array in rows.items()})
    for signs, actual in zip(
        rj.multipliers(0, 4, 12, output_count=3), estimate.suprema, strict=True
    ):
        center = (torch.tensor(np.array(signs)) * outputs).mean(0).sum()
        gradients = torch.autograd.grad(center, list(model.parameters()), retain_graph=True)
        expected_gain = 0.003 * float(nn.utils.get_total_norm(gradients))
        assert actual - center.item() == pytest.approx(expected_gain, rel=0.03)
    assert expected_gain < estimate.closed_form < 1000 * expected_gain


def build_operator(kernel, stride=1):
    """The dense matrix of a convolution on 2 x 5 x 5 inputs with a padding of 1."""
    basis = torch.eye(50, dtype=torch.float64).reshape(50, 2, 5, 5)
    weights = torch.tensor(np.array(kernel, np.float64))
    return nn.functional.conv2d(basis, weights, stride=stride, padding=1).flatten(1).numpy()


def test_spectral_ball_bounds_operator_norm_of_convolution(rng):
    center = rng.standard_normal((3, 2, 3, 3), np.float32)
    kernel = center + np.ones_like(center)
    project = jax.jit(rj.LayerBalls.project)
    projected = project(rj.LayerBalls(2.0, "spectral", center), kernel)
    assert 1.5 < np.linalg.norm(build_operator(projected - center), 2) <= 2
    np.testing.assert_allclose(
        project(rj.LayerBalls(30.0, "spectral", center), kernel), kernel, atol=1e-6
    )


@pytest.mark.slow
def test_spectral_convolution_lies_between_search_and_bound(rng):
    """The oracle maximizes the ratio of the correlation to the dense operator's norm."""
    x = rng.standard_normal((6, 2, 5, 5), np.float32)
    convolution = nn.Conv2d(2, 2, 3, stride=2, padding=1, bias=False)
    cls = rj.Parametric(nn.Sequential(convolution, nn.Flatten()), rj.LayerBalls(1.0, "spectral"))
    signs = rng.choice([-1.0, 1.0], (1, 6, 18))
    operators = np.stack([build_operator(unit.reshape(2, 2, 3, 3), 2) for unit in np.eye(36)])
    slopes = np.einsum("ni,wio,no->w", x.reshape(6, -1), operators, signs[0])

    def compute_loss(kernel):
        left, values, right = np.linalg.svd(np.tensordot(kernel, operators, 1))
        norm = np.linalg.norm(values, 64)
        weights = (values / norm) ** 63
        gradient = np.einsum(
            "wio,ik,k,ko->w", operators, left[:, :18], weights, right, optimize=True
        )
        return -slopes @ kernel / norm, (slopes @ kernel * gradient / norm - slopes) / norm

    kernel = optimize.minimize(compute_loss, slopes, jac=True).x
    expected = slopes @ kernel / np.linalg.norm(np.tensordot(kernel, operators, 1), 2) / 3
    assert 0.85 * expected < rj.suprema(cls, x, signs)[0] < 1.02 * expected
    assert expected < rj.upper_bound(cls, x)


def apply_bounded_network(weights, row):
    return jnp.tanh(weights[2] @ jax.nn.relu(weights[0] @ row + weights[1]) + weights[3])


def create_network(rng):
    return [rng.uniform(-0.2, 0.2, shape).astype("f") for shape in [(16, 24), (16,), (16,), ()]]


def test_search_in_large_ball_does_not_saturate_bounded_output(rng):
    x, weights = rng.standard_normal((64, 24)), create_network(rng)
    cls = rj.Parametric(weights, rj.LayerBalls(100.0, center=weights), apply_bounded_network)
    estimate = rj.rademacher(cls, x, key=0, draws=8)
    assert 1.6 < estimate.value <= estimate.upper < 2.01


def test_model_in_composite_has_same_values_and_gradients_in_tiles(rng, monkeypatch):
    x, weights = rng.standard_normal((100, 24)).astype("f"), create_network(rng)
    operand = rj.Parametric(weights, None, apply_bounded_network).build_parameterization(x)
    backend = dataclasses.replace(get_backend(), search_tile_entries=1024)
    monkeypatch.setattr(model_operand, "get_backend", lambda: backend)
    assert operand.tiles.count == 4

    def compute_in_tiles(weights):
        return x[:, 0] @ operand.compute_outputs(weights, 0).values

    def compute_at_once(weights):
        return x[:, 0] @ jax.vmap(apply_bounded_network, (None, 0))(weights, x)

    actual, expected = (
        jax.tree.leaves(jax.jit(jax.value_and_grad(function))(weights))
        for function in (compute_in_tiles, compute_at_once)
    )
    for actual_leaf, expected_leaf in zip(actual, expected, strict=True):
        np.testing.assert_allclose(actual_leaf, expected_leaf, atol=1e-4)


def apply_sorting_network(weights, row):
    return jnp.sort(weights @ row)


def test_explain_names_operation_with_no_rule():
    cls = rj.Parametric(np.eye(2), rj.Ball(1.0), apply_sorting_network)
    estimate = rj.rademacher(cls, np.eye(2), key=0, draws=2)
    assert estimate.upper == np.inf
    assert "operation sort" in estimate.explain()
