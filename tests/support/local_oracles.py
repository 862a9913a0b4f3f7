"""Float64 oracles for localized classes. They share no code and no formula with radjax."""

import numpy as np
from scipy import optimize


def scale_columns(table, radius):
    """The vertices of a localized table: its columns, scaled into the radius, and zero."""
    mean_squares = np.maximum(np.square(table).mean(0), radius)
    return np.column_stack([table * np.sqrt(radius / mean_squares), np.zeros(len(table))])


def compute_features(gram):
    eigenvalues, vectors = np.linalg.eigh(gram)
    is_kept = eigenvalues > 1e-14 * eigenvalues[-1]
    return vectors[:, is_kept] * np.sqrt(eigenvalues[is_kept])


def solve_ball(features, multipliers, radius):
    """The suprema over the unit ball of `features` with a mean square of at most `radius`.

    The maximizer is a ridge regression of the draw, times a factor. Bisection finds the ridge at
    which both constraints are active, and the value is that of a feasible point.
    """
    left, singular_values, _ = np.linalg.svd(features, full_matrices=False)
    singular_values = singular_values * (singular_values > 1e-13 * singular_values[0])
    scores = multipliers @ left * singular_values
    low, high = np.full((2, len(scores), 1), [[[-80.0]], [[80.0]]])
    for _ in range(60):
        middle = (low + high) / 2
        weights = scores / (np.exp(middle) + singular_values**2)
        weight_norms = np.linalg.norm(weights, axis=1, keepdims=True)
        value_norms = np.linalg.norm(weights * singular_values, axis=1, keepdims=True)
        value_norms /= np.sqrt(len(features) * radius)
        is_ridge_small = weight_norms > value_norms
        low, high = np.where(is_ridge_small, middle, low), np.where(is_ridge_small, high, middle)
    return (scores * weights).sum(1) / np.maximum(weight_norms, value_norms).clip(1e-300)[:, 0]


def solve_affine(features, draw, radius, bias):
    """One supremum with a bias, for (n, outputs) multipliers, by SciPy's SLSQP on the primal."""
    design = np.column_stack([features, np.full(len(features), bias)])
    shape = design.shape[1], draw.shape[1]
    scores = (design.T @ draw).ravel()

    def compute_square_norms(point):
        weights = point.reshape(shape)
        values = design @ weights / np.sqrt(len(design) * radius)
        return np.array([np.square(part).sum() for part in (weights[:-1], weights[-1], values)])

    point = optimize.minimize(
        lambda point: -scores @ point,
        np.zeros(len(scores)),
        jac=lambda point: -scores,
        method="SLSQP",
        constraints={"type": "ineq", "fun": lambda point: 1 - compute_square_norms(point)},
        options={"ftol": 1e-11, "maxiter": 300},
    ).x
    return scores @ point / np.sqrt(max(compute_square_norms(point).max(), 1))


def find_critical_radius(compute_suprema, row_count):
    """The root of mean(compute_suprema(r)) / row_count = r."""
    return optimize.brentq(
        lambda radius: compute_suprema(radius).mean() / row_count - radius, 1e-9, 10, xtol=1e-13
    )
