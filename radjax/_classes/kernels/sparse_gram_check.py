"""The search for a negative eigenvalue of a sparse Gram matrix."""

import warnings
from typing import Any

import numpy as np
from scipy.sparse.linalg import lobpcg

MAX_ITERATIONS = 200


def check_sparse_gram(matrix: Any, symmetry_rtol: float, eigenvalue_rtol: float) -> None:
    """Raise if `matrix` is asymmetric, or if a vector with a negative quadratic form is found.

    A Cholesky factor would be dense, so LOBPCG minimizes the form, unless Gershgorin's discs show
    that it is non-negative. Both tolerances are relative to the Frobenius norm.
    """
    matrix = matrix.astype(float)
    matrix.data /= np.linalg.norm(matrix.data) or 1
    if np.linalg.norm((matrix - matrix.T).data) > symmetry_rtol:
        raise ValueError("the Gram matrix is not symmetric, so it is not positive semidefinite")
    diagonal = matrix.diagonal()
    if (2 * diagonal - abs(matrix).sum(1)).min() >= -eigenvalue_rtol:
        return
    start = np.random.default_rng(0).normal(size=(len(diagonal), 1))
    with warnings.catch_warnings(action="ignore"):  # any vector bounds the least eigenvalue
        result: Any = lobpcg(matrix, start, largest=False, tol=1e-12, maxiter=MAX_ITERATIONS)
    if (eigenvalue := min(result[0][0], diagonal.min())) < -eigenvalue_rtol:
        raise ValueError(
            "the Gram matrix is not positive semidefinite: its least eigenvalue is at most "
            f"{eigenvalue:.3g} times its Frobenius norm"
        )
