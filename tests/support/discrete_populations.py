"""Exact gaps and complexities on every sample from a population of a few points.

`costs` has one row per point and one column per function. All results are in the 2/n scale.
"""

import itertools

import numpy as np


def enumerate_samples(point_count, n):
    """The point indices of all samples, with shape (point_count,) * n + (n,)."""
    return np.moveaxis(np.indices((point_count,) * n), 0, -1)


def enumerate_signs(n):
    return np.array(list(itertools.product((-1.0, 1.0), repeat=n)))


def compute_gaps(costs, probabilities, samples):
    """The largest difference between risk and mean cost, on each sample."""
    return (probabilities @ costs - costs[samples].mean(-2)).max(-1)


def compute_suprema(costs, samples, multipliers):
    """The signed supremum for each sample and each row of `multipliers`."""
    return 2 * (multipliers @ costs[samples]).max(-1) / samples.shape[-1]


def draw_population(rng, point_count=3):
    """Random costs, which are 0 or 1 for half of the seeds, and the points' probabilities."""
    costs = rng.random((point_count, rng.integers(1, 7)))
    return costs.round() if rng.random() < 0.5 else costs, rng.dirichlet(np.ones(point_count))
