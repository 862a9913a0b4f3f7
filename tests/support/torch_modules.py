"""Small PyTorch modules, and the comparison of their translations with PyTorch itself."""

import jax
import jax.numpy as jnp
import numpy as np
import torch
from torch import nn

from radjax._frameworks.dispatch import build_row_model, copy_weights
from radjax._frameworks.row_model import describe_row


class FunctionModule(nn.Module):
    """`function(x, *layers)`, where `x` is the input times a weight, so that it has gradients."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function = function
        self.layers = nn.ModuleList(layers)
        self.scale = nn.Parameter(torch.tensor(1.25))

    def forward(self, x):
        return self.function(x * self.scale, *self.layers)


def generate_rows(*shape):
    return np.random.default_rng(0).normal(size=(3, *shape)).astype(np.float32)


def randomize_module(module):
    """Replace the zeros and ones that layers start with, which would hide errors."""
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.copy_(0.5 * torch.randn(parameter.shape, generator=generator))
        for name, buffer in module.named_buffers():
            if name.endswith(("running_mean", "running_var")):
                buffer.uniform_(0.5, 2, generator=generator)
    return module.eval()


def specialize_model(module, rows, apply=None):
    params = copy_weights(module)
    row = describe_row(rows, is_batch=True)
    return build_row_model(module, apply).specialize(params, row), params


def assert_matches_pytorch(module, rows, apply=None, rtol=2e-4):
    """Compare the outputs on `rows`, and the gradients of a random linear function of them."""
    model, params = specialize_model(module, rows, apply)
    batch = jax.tree.map(torch.tensor, rows)
    expected = module(batch) if apply is None else apply(module, batch)
    cotangent = torch.randn(expected.shape, generator=torch.Generator().manual_seed(1))
    weights = [weight for weight in module.parameters() if weight.requires_grad]
    gradients = torch.autograd.grad(expected, weights, cotangent, materialize_grads=True)

    @jax.jit
    def differentiate_model(params, rows, cotangent):
        outputs, backward = jax.vjp(lambda params: jax.vmap(model, (None, 0))(params, rows), params)
        return outputs, jnp.concatenate([*map(jnp.ravel, jax.tree.leaves(backward(cotangent)))])

    with jax.default_matmul_precision("highest"):
        results = differentiate_model(params, rows, cotangent.to(expected.dtype).numpy())
    references = expected.detach(), torch.cat([gradient.ravel() for gradient in gradients])
    for result, reference in zip(results, references, strict=True):
        atol = rtol * float(reference.abs().max()) + 1e-7
        np.testing.assert_allclose(result, reference.numpy(), atol=atol, equal_nan=False)
    return model, params
