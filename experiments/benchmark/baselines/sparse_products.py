"""SciPy's sparse product on signs that already exist, followed by a norm."""

import numpy as np

BATCH_DRAWS = 128  # so that the products of a million columns take 512 MB


def compute_sparse_linear(x, signs: np.ndarray, dual_norm: float) -> np.ndarray:
    """`signs` is an (n, draws) float32 array, and `dual_norm` is 2 or infinity."""
    norms = []
    for start in range(0, signs.shape[1], BATCH_DRAWS):
        sums = x.T @ signs[:, start : start + BATCH_DRAWS]
        if dual_norm == 2:
            norms.append(np.sqrt(np.einsum("ij,ij->j", sums, sums)))
        else:
            norms.append(np.abs(sums, out=sums).max(0))
    return np.concatenate(norms) * 2 / len(signs)
