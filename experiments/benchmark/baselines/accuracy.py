"""The linear baselines with another norm or Gaussian multipliers, for the time to a standard error."""

from functools import partial

import jax
import jax.numpy as jnp


@partial(jax.jit, static_argnames=("draw_count", "dual_norm", "is_gaussian"))
def compute_linear_with_jax(x, key, draw_count, dual_norm, is_gaussian):
    multipliers = (jax.random.normal if is_gaussian else jax.random.rademacher)(key, (draw_count, len(x)), jnp.float32)
    return 2 / len(x) * jnp.linalg.norm(multipliers @ x, dual_norm, axis=1)


def compute_linear_with_torch(x, draw_count, dual_norm, is_gaussian):
    import torch

    from .with_torch import _draw_signs

    multipliers = torch.randn(draw_count, len(x), device=x.device) if is_gaussian else _draw_signs(draw_count, x)
    return 2 / len(x) * torch.linalg.vector_norm(multipliers @ x, dual_norm, dim=1)
