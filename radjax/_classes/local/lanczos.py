"""Localized suprema for a Gram matrix G that is too large to decompose, by block Lanczos.

Let V be an orthonormal basis of a subspace that contains the draws and the constant vector, and let
T = V'GV. Two small problems bound each supremum:

* From above, the one with T instead of G. The projection of a member onto V has the same product
  with each draw, a norm that is no larger, and lies in the ball of T.
* From below, the one with the Nystroem matrix GV T^-1 V'G. It is at most G, so its ball is smaller.

Both hold for any such subspace and any norm limit. The Krylov subspace of the draws grows until
they agree to the tolerance, and the upper one is returned.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from ..._ops.tiling import floor_power_of_two, sample_row_indices
from .dual import Spectrum
from .eigenbasis import (
    MIN_NOISE_MARGIN,
    NOISE_LEVEL,
    Eigenbasis,
    SupremumFunction,
    bound_rounding_level,
)
from .gram_operators import GramOperator, list_row_tiles

MAX_BASIS_ENTRIES = 2**28
MAX_DIMENSION = 4096
MAX_DECOMPOSED_ROWS = 12_288  # the decomposition takes five matrices of 1.2 GB
MAX_STEP_COUNT = 32  # for a block of the full width
DIMENSION_GROWTH = 1.2  # at least, between two checks of the gap
DEFLATION_RTOL = 1e-13
LANDMARK_COUNT = 1024
TRACE_RTOL = 1e-9


class KrylovLimitError(ValueError):
    """The subspace reached its maximum dimension before the bounds agreed."""


class KrylovBall:
    """A Hilbert ball with a bias, whose Gram matrix is `radius^2` times that of `operator`."""

    def __init__(self, operator: GramOperator, radius: float, bias: float) -> None:
        self.operator, self.radius, self.bias = operator, radius, bias
        self.max_dimension = min(MAX_DIMENSION, MAX_BASIS_ENTRIES // operator.row_count)
        self.block_width = floor_power_of_two(self.max_dimension / MAX_STEP_COUNT, 1, 128)
        self.can_decompose = operator.row_count <= MAX_DECOMPOSED_ROWS
        if self.can_decompose:  # a larger subspace would cost as much as the decomposition
            self.max_dimension = min(self.max_dimension, operator.row_count // 2)
        self.product_count = 0  # the vectors that were multiplied by the matrix so far

    @property
    def should_decompose(self) -> bool:
        """Whether the products so far have cost about as much as a full decomposition."""
        return self.can_decompose and self.product_count > 2 * self.operator.row_count

    def decompose(self) -> Eigenbasis:
        return Eigenbasis.from_gram(self.operator.compute_matrix(), self.radius, self.bias)

    @property
    def spectrum(self) -> Spectrum:
        """A spectrum for the closed-form bounds, which are sums of a concave h with h(0) = 0.

        G is a Nystroem matrix plus a positive semidefinite residual R. By Rotfel'd's inequality,
        tr h(A + B) <= tr h(A) + tr h(B) for such matrices, so the two parts and the bias may be
        treated as orthogonal. By Jensen's inequality, tr h(R) <= n h(tr R / n).
        """
        eigenvalues, residual_trace, _ = self._nystroem_parts
        row_count = self.operator.row_count
        values = np.concatenate([eigenvalues, np.full(row_count, residual_trace / row_count), [0]])
        bias_coordinates = np.zeros_like(values)
        bias_coordinates[-1] = self.bias * math.sqrt(row_count)
        return Spectrum(values, bias_coordinates)

    @property
    def max_eigenvalue(self) -> float:
        """An upper bound on the largest eigenvalue of G."""
        eigenvalues, residual_trace, _ = self._nystroem_parts
        return float(eigenvalues.max()) + residual_trace

    @property
    def min_square_norm(self) -> float:
        eigenvalues, _, rounding_level = self._nystroem_parts
        return max(MIN_NOISE_MARGIN * NOISE_LEVEL * float(eigenvalues.max()), rounding_level)

    def bind_draws(self, multipliers: np.ndarray, output_count: int) -> SupremumFunction:
        """The subspace for (n, draws * output_count) `multipliers` serves every norm limit."""
        return KrylovSubspace(self, multipliers, output_count).compute_suprema

    @functools.cached_property
    def _nystroem_parts(self) -> tuple[np.ndarray, float, float]:
        """The eigenvalues of a Nystroem matrix, the trace of the rest, and the rounding level.

        That level comes from the landmark rows. The n eigenvalues of noise are of order sqrt(n).
        """
        operator = self.operator
        landmarks = sample_row_indices(operator.row_count, min(LANDMARK_COUNT, operator.row_count))
        values, vectors = np.linalg.eigh(operator.compute_tile(landmarks, landmarks))
        ridge = operator.get_eigenvalue_rtol(len(landmarks)) * np.linalg.norm(values)
        transform = vectors / np.sqrt(values.clip(0) + (ridge or 1))
        gram = np.zeros_like(transform)
        for rows in list_row_tiles(operator.row_count):
            features = operator.compute_tile(rows, landmarks) @ transform
            gram += features.T @ features
        trace = operator.compute_trace()
        residual_trace = max(trace - float(np.trace(gram)), 0) + TRACE_RTOL * trace
        level = bound_rounding_level(values) * (operator.row_count / len(landmarks)) ** 1.5
        scale = self.radius**2
        return scale * np.linalg.eigvalsh(gram).clip(0), scale * residual_trace, scale * level


class ReducedProblem(NamedTuple):
    spectrum: Spectrum
    coordinates: np.ndarray

    def compute_suprema(self, max_norm: float, rtol: float) -> np.ndarray:
        return self.spectrum.compute_suprema(self.coordinates, max_norm, rtol)


class KrylovSubspace:
    """V is `blocks`, and GV is V `compression` plus `next_block` `coupling` in the last block."""

    def __init__(self, ball: KrylovBall, multipliers: np.ndarray, output_count: int) -> None:
        self.ball, self.output_count = ball, output_count
        ones = np.ones(len(multipliers))
        start = np.column_stack([multipliers, ones]) if ball.bias else multipliers
        self.blocks: list[np.ndarray] = []
        self.next_block = self._orthonormalize(start, float(np.linalg.norm(start)))
        self.coordinates = self.next_block.T @ multipliers
        self.bias_coordinates = ball.bias * (ones @ self.next_block)
        self.compression = self.coupling = np.zeros((0, 0))
        self.problems: tuple[ReducedProblem, ReducedProblem] | None = None

    def compute_suprema(self, max_norm: float, rtol: float) -> np.ndarray:
        if not self.coordinates.any():
            return np.zeros(self.coordinates.shape[1] // self.output_count)
        while True:
            self.problems = self.problems or self._extend_and_reduce()
            lower, upper = (
                problem.compute_suprema(max_norm, rtol / 4) for problem in self.problems
            )
            gap = (upper - lower).max()
            if not (self.next_block.size and gap > rtol / 2 * lower.mean()):
                return upper
            if len(self.compression) >= self.ball.max_dimension:
                row_count = self.ball.operator.row_count
                raise KrylovLimitError(
                    f"the localized suprema at radius={max_norm**2 / row_count:.3g} on "
                    f"{row_count:,} rows are known only to a relative error of "
                    f"{gap / upper.mean():.1g} after {len(self.blocks)} Lanczos steps; use a "
                    "larger radius or fewer rows"
                )
            self.problems = None

    def _extend_and_reduce(self) -> tuple[ReducedProblem, ReducedProblem]:
        """Take at least one step, and return the lower and the upper problem."""
        target = min(DIMENSION_GROWTH * len(self.compression), self.ball.max_dimension)
        self._add_block()
        while self.next_block.size and (len(self.compression) < target or len(self.blocks) < 2):
            self._add_block()
        values, vectors = np.linalg.eigh(self.compression)
        ridge = max(NOISE_LEVEL * values[-1], -2 * values[0]) or 1
        coupling = np.zeros((len(self.coupling), len(values)))
        coupling[:, len(values) - self.coupling.shape[1] :] = self.coupling
        factor = coupling @ vectors / np.sqrt(values + ridge)
        nystroem = np.block([[self.compression, coupling.T], [coupling, factor @ factor.T]])
        return self._build_reduced_problem(*np.linalg.eigh(nystroem)), self._build_reduced_problem(
            values, vectors
        )

    def _add_block(self) -> None:
        self.blocks.append(self.next_block)
        self.ball.product_count += self.next_block.shape[1]
        product = self.ball.radius**2 * self.ball.operator.multiply(self.next_block)
        columns = [block.T @ product for block in self.blocks]
        previous = np.vstack([np.zeros((0, product.shape[1])), *columns[:-1]])
        self.compression = np.block([[self.compression, previous], [previous.T, columns[-1]]])
        for block, column in zip(self.blocks, columns, strict=True):
            product -= block @ column
        self.next_block = self._orthonormalize(product, float(np.linalg.norm(self.compression)))
        self.coupling = self.next_block.T @ product

    def _orthonormalize(self, vectors: np.ndarray, scale: float) -> np.ndarray:
        """A basis of the part of `vectors` above rounding error, orthogonal to `blocks`."""
        basis, singular_values, _ = np.linalg.svd(vectors, full_matrices=False)
        basis = basis[:, singular_values > DEFLATION_RTOL * scale]
        for block in self.blocks:
            basis -= block @ (block.T @ basis)
        return basis @ np.linalg.inv(np.linalg.cholesky(basis.T @ basis)).T

    def _build_reduced_problem(self, values: np.ndarray, vectors: np.ndarray) -> ReducedProblem:
        first_block = vectors[: len(self.coordinates)].T
        eigenvalues = np.where(values > NOISE_LEVEL * values[-1], values, 0).clip(0)
        return ReducedProblem(
            Spectrum(eigenvalues, first_block @ self.bias_coordinates),
            (first_block @ self.coordinates).reshape(len(values), -1, self.output_count),
        )
