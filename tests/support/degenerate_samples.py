"""Degenerate and extreme samples, and networks that fit them."""

import jax
import numpy as np

from tests.support.marks import mark_slow
from tests.support.models import create_blobs, fit_network

X, Y = create_blobs(2, 200)
X = X.astype(float)
# Each is (rows, labels, the divisor of the first layer's weights).
DEGENERATE_SAMPLES = {
    "one row": (X[:1], Y[:1], 1),
    "one column": (X[:, :1], Y, 1),
    "constant and duplicated columns": (np.column_stack([X[:, [0, 1, 1]], np.full(200, 7)]), Y, 1),
    "zeros": (0 * X, Y, 1),
    "integers": (np.clip(60 * X, -128, 127).astype(np.int8), Y, 60),
    "booleans": (X > 0, Y > 0, 1),
    "float16": ((1e4 * X).astype(np.float16), Y, 1e4),
    "huge": ((1e25 * X).astype(np.float32), Y, 1e25),
    "tiny": ((1e-25 * X).astype(np.float32), Y, 1e-25),
    "one class": (X, 0 * Y + 1, 1),
}
ARCHITECTURES = [((), "relu"), ((5, 5), "relu"), ((5, 5), "tanh")]
ARCHITECTURE_CASES = [ARCHITECTURES[0], *(mark_slow(*model) for model in ARCHITECTURES[1:])]


def create_layers(hidden, x, divisor=1.0):
    (first, bias), *rest = jax.tree.map(np.float64, fit_network(2, hidden))
    return [(first[: x.shape[1]] / divisor, bias), *rest]
