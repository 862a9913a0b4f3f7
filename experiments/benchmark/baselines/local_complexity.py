"""NumPy baselines for localized balls: one eigendecomposition, then bisection on the dual."""

import numpy as np

BISECTION_STEPS = 16  # the dual is flat at its minimum, so this gives the suprema to about 1e-5


def solve_dual(eigenvalues, square_scores, max_square_norm):
    """Minimize sum_j z_j^2 / (t + (1 - t) g_j / max_square_norm) over t, for each row of z^2."""
    gammas = eigenvalues.clip(0) / max_square_norm
    low, high = np.zeros((len(square_scores), 1)), np.ones((len(square_scores), 1))
    for _ in range(BISECTION_STEPS):
        t = (low + high) / 2
        is_rising = (square_scores / (t + (1 - t) * gammas) ** 2 @ (gammas - 1) > 0)[:, None]
        low, high = np.where(is_rising, low, t), np.where(is_rising, t, high)
    t = (low + high) / 2
    return np.sqrt((square_scores / (t + (1 - t) * gammas)).sum(1))


def compute_local_rbf(x, signs, gamma, radius):
    """The suprema of the localized unit ball of an RBF kernel, scaled by 2/n."""
    x = np.asarray(x, np.float64)
    squares = np.square(x).sum(1)
    eigenvalues, vectors = np.linalg.eigh(
        np.exp(gamma * (2 * x @ x.T - squares[:, None] - squares))
    )
    square_scores = np.square(np.asarray(signs, np.float64) @ vectors) * eigenvalues.clip(0)
    return 2 / len(x) * solve_dual(eigenvalues, square_scores, len(x) * radius)


def compute_local_linear(x, signs, radius):
    """The same for the unit l2 ball, from X'X. The products with the rows are in float32."""
    x = np.asarray(x)
    eigenvalues, vectors = np.linalg.eigh((x.T @ x).astype(np.float64))
    square_scores = np.square(np.asarray(signs) @ x @ vectors)
    return 2 / len(x) * solve_dual(eigenvalues, square_scores, len(x) * radius)
