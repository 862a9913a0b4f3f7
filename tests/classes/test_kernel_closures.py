"""A kernel function that closes over a differentiated value."""

import jax
import numpy as np
import pytest

import radjax as rj

X = np.random.default_rng(0).normal(size=(8, 3))


@pytest.mark.slow
def test_kernel_closure_is_differentiable_outside_jit():
    def compute_bound(scale):
        return rj.upper_bound(rj.Kernel(lambda a, b: scale**2 * a @ b), X)

    assert jax.grad(compute_bound)(2.0) == pytest.approx(np.linalg.norm(X) / 4, rel=1e-4)
