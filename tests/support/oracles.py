"""Reference suprema in float64 NumPy and SciPy, which share no code with radjax."""

import itertools

import numpy as np
from scipy import special
from scipy.spatial.distance import cdist

ACTIVATIONS = {
    "tanh": np.tanh,
    "relu": lambda t: np.maximum(t, 0),
    "sigmoid": lambda t: (1 + np.tanh(t / 2)) / 2,
}


def enumerate_signs(row_count):
    return np.array(list(itertools.product((1.0, -1.0), repeat=row_count)))


def enumerate_splits(row_count):
    """Return every balanced sign vector.

    For an odd `row_count`, each row in turn gets 0, and the others are rescaled so that a sum over
    `row_count` is the mean over `row_count - 1`.
    """
    signs = enumerate_signs(row_count - row_count % 2)
    splits = signs[signs.sum(1) == 0]
    if row_count % 2 == 0:
        return splits
    splits = np.concatenate([np.insert(splits, index, 0, 1) for index in range(row_count)])
    return splits * row_count / (row_count - 1)


def sample_signs(draw_count, row_count, seed=0):
    return np.random.default_rng(seed).choice([-1.0, 1.0], (draw_count, row_count))


def compute_finite_suprema(table, multipliers, convention="bartlett"):
    """Return the suprema over the columns of `table`."""
    sums = np.asarray(multipliers, np.float64) @ np.asarray(table, np.float64) / len(table)
    return {"bartlett": 2 * abs(sums), "koltchinskii": abs(sums), "mohri": sums}[convention].max(1)


def compute_linear_suprema(x, multipliers, radius=1.0, norm=2, bias=0.0):
    """Return the suprema of a linear class, in the "bartlett" convention."""
    multipliers = np.asarray(multipliers, np.float64)
    dual_exponent = np.inf if norm == 1 else 1 / (1 - 1 / norm)
    norms = np.linalg.norm(multipliers @ np.asarray(x, np.float64), dual_exponent, axis=1)
    return 2 / len(x) * (radius * norms + bias * abs(multipliers.sum(1)))


def compute_kernel_suprema(gram, multipliers, radius=1.0):
    """Return the suprema of a kernel's ball, in the "bartlett" convention."""
    multipliers = np.asarray(multipliers, np.float64)
    quadratic_forms = ((multipliers @ gram) * multipliers).sum(1)
    return 2 * radius / len(gram) * np.sqrt(np.maximum(quadratic_forms, 0))


def compute_gamma_interval_suprema(compute_gram, x, multipliers, low, high, gamma_count=1500):
    """Return the maximum of the kernel suprema over a geometric grid of gammas."""
    grams = (compute_gram(x, gamma) for gamma in np.geomspace(low, high, gamma_count))
    return np.max([compute_kernel_suprema(gram, multipliers) for gram in grams], 0)


def compute_tree_sums(x, multipliers, depth):
    """Return each draw's maximum of sum_i s_i f(x_i) over trees, by recursion over every split."""
    sums = abs(multipliers.sum(1))
    for feature in x.T if depth else ():
        for threshold in np.unique(feature)[:-1]:
            masks = feature <= threshold, feature > threshold
            subtrees = (compute_tree_sums(x[m], multipliers[:, m], depth - 1) for m in masks)
            sums = np.maximum(sums, sum(subtrees))
    return sums


def compute_rbf_gram(x, gamma):
    return np.exp(-gamma * cdist(x, x, "sqeuclidean"))


def compute_laplacian_gram(x, gamma):
    return np.exp(-gamma * cdist(x, x, "cityblock"))


def compute_matern_gram(x, gamma, nu):
    """Use the general definition, with the Bessel function. It rounds to 0 or 1 beyond the clip."""
    t = np.clip(np.sqrt(2 * nu) * gamma * cdist(x, x), 1e-30, 1e4)
    return 2 ** (1 - nu) / special.gamma(nu) * t**nu * special.kv(nu, t)


def build_stump_table(x):
    """Return every stump's predictions, one column each."""
    columns = [
        np.where(feature >= threshold, 1.0, -1.0)
        for feature in x.T
        for threshold in np.unique(feature)
    ]
    return np.concatenate([columns, np.negative(columns)]).T


def build_unit_table(x, radius, activation, bias=0.0, steps=81):
    """Return the outputs of hidden units on a grid over the closed l1 ball in two dimensions."""
    axis = np.linspace(-radius, radius, steps)
    weights = np.array([(a + b, a - b) for a in axis for b in axis]) / 2
    offsets = np.linspace(-bias, bias, 21) if bias else [0.0]
    return np.hstack([ACTIVATIONS[activation](x @ weights.T + offset) for offset in offsets])


def build_circle_grid(count):
    """Return (2, count) evenly spaced unit vectors, of which the first and the last are equal."""
    angles = np.linspace(0, 2 * np.pi, count)
    return np.stack([np.cos(angles), np.sin(angles)])


def assert_close(actual, expected, tolerance=1e-5):
    """Assert that every error is at most `tolerance` times the mean of |expected|."""
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).mean())


def assert_near_optimum(actual, expected, min_fraction, max_excess=1e-5):
    """Assert that searched suprema reach `min_fraction` of the mean, and that none is too large."""
    assert np.mean(actual) >= min_fraction * np.mean(expected)
    assert (np.asarray(actual) <= expected + max_excess * np.mean(expected)).all()
