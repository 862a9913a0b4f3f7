"""Two Gaussian classes, on which a linear model has a known error."""

import numpy as np

WEIGHTS = np.array([1.0, -0.5, 0.0])


def create_gaussian_rows(n, seed=0):
    """Return rows and labels on which the error of sign(x @ WEIGHTS) is Phi(-1.5)."""
    generator = np.random.default_rng(seed)
    y = generator.choice([-1, 1], n)
    means = 1.5 * y[:, None] * WEIGHTS / np.linalg.norm(WEIGHTS)
    return generator.standard_normal((n, 3)) + means, y
