"""Learners for tests. Worker processes import this module, so it imports no JAX."""

import os
import sys

import numpy as np


def fit_best_stump(x, labels, weights):
    """Return the threshold function with the least weighted error, by enumeration."""
    x = np.asarray(x, np.float64)
    table = np.where(x[:, None] <= x, 1, -1).reshape(len(x), -1)
    table = np.hstack([table, -table])
    return table[:, (labels * weights @ table).argmax()]


def predict_random_signs(x, labels, weights):
    return np.random.choice([-1, 1], len(x))


def inspect_worker(x, labels, weights, parent_id):
    """Predict the labels; in a worker, only if it has one thread and no JAX."""
    if os.getpid() != parent_id:
        assert "jax" not in sys.modules
        assert os.environ["OMP_NUM_THREADS"] == "1"
    return labels


def exit_process(x, labels, weights, parent_id):
    if os.getpid() != parent_id:
        os._exit(1)
    return labels
