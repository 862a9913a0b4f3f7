"""Float64 NumPy suprema that share no code with radjax.

Each function takes float64 `x` of shape (n, d) and `multipliers` of shape (draws, n), and returns
one supremum per draw, scaled by 2/n.
"""

import numpy as np

GRAM_BLOCK_ROWS = 1024


def compute_linear_suprema(x: np.ndarray, multipliers: np.ndarray, dual_norm: float) -> np.ndarray:
    return 2 / len(x) * np.linalg.norm(multipliers @ x, dual_norm, axis=1)


def compute_rbf_suprema(x: np.ndarray, multipliers: np.ndarray, gamma: float) -> np.ndarray:
    squared_norms = np.square(x).sum(1)
    quadratic_forms = np.zeros(len(multipliers))
    for start in range(0, len(x), GRAM_BLOCK_ROWS):
        block = slice(start, start + GRAM_BLOCK_ROWS)
        squared_distances = squared_norms[:, None] + squared_norms[block] - 2 * x @ x[block].T
        products = multipliers @ np.exp(-gamma * squared_distances)
        quadratic_forms += (products * multipliers[:, block]).sum(1)
    return 2 / len(x) * np.sqrt(quadratic_forms)


def compute_stump_suprema(x: np.ndarray, multipliers: np.ndarray) -> np.ndarray:
    """Evaluate every threshold of every feature. The cost grows with the distinct values."""
    suprema = np.zeros(len(multipliers))
    for feature in x.T:
        predictions = np.where(feature[:, None] >= np.unique(feature), 1.0, -1.0)
        suprema = np.maximum(suprema, np.abs(multipliers @ predictions).max(1))
    return 2 / len(x) * suprema
