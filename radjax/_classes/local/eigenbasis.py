"""The full eigendecomposition of a Hilbert ball on a sample, in float64 on the host."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..._core.arrays import is_sparse
from .dual import Spectrum
from .gram_operators import multiply_to_dense

MAX_DENSE_DIMENSION = 4096
MAX_DENSIFIED_ENTRIES = 2**27  # of sparse rows that need a singular value decomposition
# Each of these is relative to the largest eigenvalue.
NOISE_LEVEL = 2.0**-50  # the rounding error of a Gram matrix's eigenvalues
ACCURATE_LEVEL = 1e-8  # above it, the relative error of an eigenvalue is about 1e-7
REFINABLE_LEVEL = 1e-12  # above it, that error is about 1e-3, which a second Gram matrix removes
NULL_LEVEL = 1e-22  # a direction in which the rows' squared norm is below it counts as null
SVD_NOISE_LEVEL = 1e-30
# Minimum ratios of a squared norm limit to those levels. At a ratio m, an unresolved direction
# changes a supremum by about 1 / m if the eigenvalues decay gradually, and by at most 1 / sqrt(m).
MIN_NOISE_MARGIN = 1e6  # for a kernel
MIN_NULL_MARGIN = 1e10  # for features
# Minimum ratio of a squared norm limit to the sum of the negative eigenvalues. Entries that were
# rounded to float32 give about as much in spurious positive ones, which add to a squared supremum.
MIN_ROUNDING_MARGIN = 100

# Maps the norm limit and a relative tolerance to the suprema of fixed draws.
type SupremumFunction = Callable[[float, float], np.ndarray]


def bound_rounding_level(eigenvalues: np.ndarray) -> float:
    """Return the minimum squared norm limit at which rounding of the entries is negligible."""
    return -MIN_ROUNDING_MARGIN * float(eigenvalues.clip(max=0).sum())


class Eigenvectors(NamedTuple):
    """The (n, k) orthonormal columns `rows @ transform`, or `rows` if there is no transform."""

    rows: Any
    transform: np.ndarray | None = None

    def compute_coordinates(self, vectors: np.ndarray) -> np.ndarray:
        sums = self.rows.T @ vectors
        return sums if self.transform is None else self.transform.T @ sums

    def subtract_projection(self, vector: np.ndarray) -> np.ndarray:
        weights = self.compute_coordinates(vector)
        weights = weights if self.transform is None else self.transform @ weights
        return vector - self.rows @ weights


def _refine_decomposition(
    rows: np.ndarray, eigenvalues: np.ndarray, vectors: np.ndarray
) -> tuple[np.ndarray, Eigenvectors]:
    """Return the singular values and left vectors of X, from an inexact X'X = V S^2 V'.

    The columns of Y = X V / S are nearly orthonormal, so the Cholesky factor R of Y'Y is accurate,
    and those of Q = Y / R are orthonormal. Then X = Q (R S) V', and only R S needs an SVD.
    """
    scales = np.sqrt(eigenvalues)
    whitened = rows @ (vectors / scales)
    factor = np.linalg.cholesky(whitened.T @ whitened, upper=True)
    rotation, singular_values, _ = np.linalg.svd(factor * scales)
    return singular_values, Eigenvectors(whitened, np.linalg.solve(factor, rotation))


class Eigenbasis(NamedTuple):
    """The eigenvectors with positive eigenvalues, and the part of the bias outside their span."""

    spectrum: Spectrum  # its last entry is for `bias_direction`
    vectors: Eigenvectors
    bias_direction: np.ndarray  # a unit vector, or zeros
    min_square_norm: float  # a smaller squared norm limit is not resolved

    @classmethod
    def from_gram(cls, gram: np.ndarray, radius: float, bias: float) -> Eigenbasis:
        """Decompose a matrix of which only the lower triangle is read."""
        eigenvalues, vectors = np.linalg.eigh(gram)
        max_eigenvalue = max(eigenvalues[-1], 0)
        is_accurate = eigenvalues[0] > ACCURATE_LEVEL * max_eigenvalue
        min_square_norm = 0 if is_accurate else MIN_NOISE_MARGIN * NOISE_LEVEL * max_eigenvalue
        min_square_norm = max(min_square_norm, bound_rounding_level(eigenvalues))
        first = np.searchsorted(eigenvalues, NOISE_LEVEL * max_eigenvalue, "right")
        basis = Eigenvectors(vectors[:, first:])
        return cls._from_vectors(eigenvalues[first:], basis, min_square_norm, radius, bias)

    @classmethod
    def from_features(cls, rows: Any, radius: float, bias: float) -> Eigenbasis | None:
        """Decompose X X' through the smaller Gram matrix of X; None if X is too large for that.

        A Gram matrix has half the significant digits of X. So if it has small eigenvalues whose
        directions are not null, the singular value decomposition of X replaces it.
        """
        if min(rows.shape) > MAX_DENSE_DIMENSION:
            return None
        is_tall = rows.shape[0] > rows.shape[1]
        tall = rows if is_tall else rows.T
        eigenvalues, vectors = np.linalg.eigh(multiply_to_dense(tall.T, tall))
        max_eigenvalue = max(eigenvalues[-1], 0)
        first = np.searchsorted(eigenvalues, ACCURATE_LEVEL * max_eigenvalue, "right")
        probes = vectors[:, :first] @ np.random.default_rng(0).standard_normal((first, 4))
        if np.square(tall @ probes).sum(0).mean() <= NULL_LEVEL * max_eigenvalue:
            eigenvalues, vectors = eigenvalues[first:], vectors[:, first:]
            transform = vectors / np.sqrt(eigenvalues)
            basis = Eigenvectors(rows, transform) if is_tall else Eigenvectors(vectors)
            noise = NULL_LEVEL * max_eigenvalue if first else 0
        elif is_sparse(rows) and math.prod(rows.shape) > MAX_DENSIFIED_ENTRIES:
            return None
        else:
            dense = rows.toarray() if is_sparse(rows) else rows
            if is_tall and eigenvalues[0] > REFINABLE_LEVEL * max_eigenvalue:
                singular_values, basis = _refine_decomposition(dense, eigenvalues, vectors)
            else:
                vectors, singular_values, _ = np.linalg.svd(dense, full_matrices=False)
                basis = Eigenvectors(vectors)
            eigenvalues = np.square(singular_values)
            noise = SVD_NOISE_LEVEL * max_eigenvalue
        return cls._from_vectors(eigenvalues, basis, MIN_NULL_MARGIN * noise, radius, bias)

    @classmethod
    def _from_vectors(
        cls,
        eigenvalues: np.ndarray,
        vectors: Eigenvectors,
        min_square_norm: float,
        radius: float,
        bias: float,
    ) -> Eigenbasis:
        """`eigenvalues` and `min_square_norm` are those of the unit ball."""
        ones = np.ones(vectors.rows.shape[0])
        direction, bias_coordinates = np.zeros_like(ones), np.zeros(len(eigenvalues) + 1)
        if bias:
            residual = vectors.subtract_projection(vectors.subtract_projection(ones))
            bias_coordinates[:-1] = bias * vectors.compute_coordinates(ones)
            if (norm := np.linalg.norm(residual)) ** 2 > NULL_LEVEL * len(ones):
                direction, bias_coordinates[-1] = residual / norm, bias * norm
        spectrum = Spectrum(radius**2 * np.append(eigenvalues, 0), bias_coordinates)
        return cls(spectrum, vectors, direction, radius**2 * min_square_norm)

    @property
    def max_eigenvalue(self) -> float:
        return float(self.spectrum.eigenvalues.max())

    def bind_draws(self, multipliers: np.ndarray, output_count: int) -> SupremumFunction:
        """Project (n, draws * output_count) `multipliers` once, for any number of norm limits."""
        coordinates = np.vstack(
            [self.vectors.compute_coordinates(multipliers), self.bias_direction @ multipliers]
        )
        coordinates = coordinates.reshape(len(coordinates), -1, output_count)
        return functools.partial(self.spectrum.compute_suprema, coordinates)
