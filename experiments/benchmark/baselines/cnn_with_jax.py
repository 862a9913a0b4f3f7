"""Projected Adam for a network of two convolutions, each array in the unit Frobenius ball."""

from functools import partial

import jax
import optax

from .with_jax import _run_projected_adam


def apply_cnn(weights, images):
    for kernel in weights[:2]:
        images = jax.nn.relu(jax.lax.conv(images, kernel, (2, 2), ((1, 1), (1, 1))))
    return images.reshape(len(images), -1) @ weights[2][0]


@partial(jax.jit, static_argnames=("shapes", "step_count", "batch_size"))
def compute_cnn(x, signs, shapes, step_count=200, learning_rate=0.01, batch_size=32):
    def init(key):
        return [jax.random.normal(k, shape) for k, shape in zip(jax.random.split(key, 3), shapes)]

    def project(weights):
        return [optax.projections.projection_l2_ball(array) for array in weights]

    return _run_projected_adam(init, apply_cnn, project, x, signs, step_count, learning_rate, batch_size)
