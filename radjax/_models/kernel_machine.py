"""Kernel machines with an RBF or a polynomial kernel."""

from typing import Any

import equinox as eqx
import numpy as np
lazy from scipy import sparse

from .._core.tables import (
    Table,
    compute_squared_norms,
    convert_to_canonical_rows,
    convert_to_dense,
    is_scipy_sparse,
    map_dense_tiles,
)
from .representation import (
    ModelRepresentation,
    evaluate_in_chunks,
    iterate_row_slices,
    map_float64_chunks,
)

CENTERS_PER_TILE = 1024


def shift_and_scale(rows: Table, origin: Any, scale: Any) -> Table:
    """Return `(rows - origin) * scale`. Sparse rows gain only the nonzero columns of `origin`."""
    if not is_scipy_sparse(rows):
        return (rows - origin) * scale
    offsets = sparse.csr_array(origin[None])[np.zeros(rows.shape[0], int)]
    result = convert_to_canonical_rows(rows - offsets)
    result.data *= scale[result.indices]
    return result


def choose_centroid(vectors: Table) -> np.ndarray:
    """Return the point to subtract from `vectors`, so that squared distances do not cancel.

    It is their mean. For sparse vectors, it is zero in each column that is at least half zeros,
    where the squared mean is at most the variance.
    """
    if not is_scipy_sparse(vectors):
        return vectors.mean(0)
    stored_counts = np.bincount(vectors.indices, minlength=vectors.shape[1])
    return np.where(2 * stored_counts > len(vectors), vectors.sum(0) / len(vectors), 0)


class KernelMachine(ModelRepresentation):
    """`sum_i coefficients[i] k(centers[i], z) + biases`, where `z = (x - origin) * scale`.

    For `degree` 0 the kernel is `exp(-|z - z'|^2)`, so each feature's gamma is its squared scale.
    Otherwise it is `(z.z' + constant)^degree`, and `origin` is zero.

    `centers` may be `SparseRows`. `origin` is then mostly zero, so that `z` is sparse too.
    """

    origin: np.ndarray
    scale: np.ndarray
    centers: Table
    coefficients: np.ndarray
    biases: np.ndarray
    constant: np.ndarray = eqx.field(default_factory=lambda: np.zeros(1))
    degree: int = eqx.field(static=True, default=0)

    @property
    def output_count(self) -> int:
        return len(self.biases)

    def _compute_gram(self, z: Any, centers: Any) -> Any:
        if self.degree:
            return (convert_to_dense(z @ centers.T) + self.constant) ** self.degree
        exponents: Any = convert_to_dense((2 * z) @ centers.T)
        exponents -= compute_squared_norms(z)[:, None]
        exponents -= compute_squared_norms(centers)
        return exponents.__array_namespace__().exp(exponents)

    def _sum_kernels(self, z: Any) -> Any:
        return sum(
            self._compute_gram(z, self.centers[tile]) @ self.coefficients[tile]
            for tile in iterate_row_slices(len(self.centers), CENTERS_PER_TILE)
        )

    def __call__(self, rows: Any) -> Any:
        return self._sum_kernels(shift_and_scale(rows, self.origin, self.scale)) + self.biases

    def compute_scores(self, x: Table) -> np.ndarray:
        """The rows are converted to the format of `centers`."""
        if is_scipy_sparse(self.centers):
            x = convert_to_canonical_rows(
                x if is_scipy_sparse(x) else sparse.csr_array(x, dtype=float)
            )
        elif is_scipy_sparse(x):
            return map_dense_tiles(self.compute_scores, x)
        return evaluate_in_chunks(KernelMachine.__call__, self, x, CENTERS_PER_TILE)

    def compute_diagonal(self, x: Table) -> np.ndarray:
        """Return k(x, x) for each row."""
        if not self.degree:
            return np.ones(len(x))
        gammas = self.scale**2
        squared_norms = map_float64_chunks(lambda rows: rows**2 @ gammas, x)
        return (np.concatenate(squared_norms) + self.constant) ** self.degree

    def bound_norm(self) -> float:
        """Return an upper bound on the RKHS norm of all scores together, despite cancellation."""
        sums = evaluate_in_chunks(KernelMachine._sum_kernels, self, self.centers, CENTERS_PER_TILE)
        squared_norm = np.sum(self.coefficients * sums)
        center_squares = compute_squared_norms(self.centers)
        feature_norms = (center_squares + self.constant) ** (self.degree / 2)
        amplification = self.degree or 4 * center_squares.max()
        rounding_count = len(self.centers) + (len(self.scale) + 4) * amplification
        magnitude = np.square(feature_norms @ np.abs(self.coefficients)).sum()
        rounding_error = rounding_count * np.finfo(np.float64).eps * magnitude
        return float(np.sqrt(max(squared_norm, 0) + rounding_error))

    def describe(self) -> str:
        kernel = f"a polynomial kernel of degree {self.degree}" if self.degree else "an RBF kernel"
        suffix = ", one versus one" if self.one_vs_one else ""
        return f"{kernel} with {len(self.centers):,} centers{suffix}"
