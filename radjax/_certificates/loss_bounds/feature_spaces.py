"""The spaces in which `pac_bayes` puts its prior on the weights of a linear or kernel model."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ..._core.tables import is_scipy_sparse
from ..._models.dense_network import DenseNetwork
from ..._models.kernel_machine import KernelMachine
from ..._models.representation import map_float64_chunks
from ..codes.numbers import code_integers
from ..theorems.priors import count_written_bits
from .inputs import (
    LINEAR_KERNEL_BITS,
    CenteredRows,
    LossInputs,
)

MAX_COVARIANCE_FEATURES = 256
MAX_PROJECTION_MULTIPLICATIONS = 10**9  # above either limit, the weights' posterior is isotropic
MAX_SCALE_OCTAVES = 60  # of a feature, from the median one


class FeatureSpace(NamedTuple):
    """The space of the prior, split into subspaces in each of which the posterior is isotropic.

    Attributes:
        norm: The norm of the weights of all the outputs.
        bits: The code length of the space.
        dimension: That of each subspace.
        eigenvalues: The v of each subspace. It is 0 for a kernel, whose dimension is then unused.
        mean_squares: About the mean squared norm of x - c in each subspace.
        center_squares: The squared norm of c in each subspace.
        compute_row_variances: Maps a variance for each subspace to that of each row's score.
    """

    norm: float
    bits: float
    dimension: int
    eigenvalues: np.ndarray
    mean_squares: np.ndarray
    center_squares: np.ndarray
    compute_row_variances: Callable[[np.ndarray], np.ndarray]

    def compute_variances(self, prior_scale: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Return the posterior's variances in the subspaces, along a new last axis."""
        return 1 / (prior_scale[..., None] ** -2 + self.eigenvalues / noise[..., None] ** 2)


def iterate_spaces(inputs: LossInputs) -> Iterator[FeatureSpace]:
    """Yield a kernel's space; or the rows', and that of rows with about equal variances."""
    model = inputs.representation
    if isinstance(model, KernelMachine):
        norm, diagonal, bits = inputs.kernel
        zero = np.zeros(1)
        yield FeatureSpace(norm, bits, 1, zero, diagonal.mean()[None], zero, diagonal.__mul__)
        return
    x = inputs.x
    bits = LINEAR_KERNEL_BITS + 1  # the second bit says whether the features have scales
    if is_scipy_sparse(x):
        yield _build_isotropic_space(inputs, inputs.centered_rows.squared_norms.mean(), None, bits)
        return
    row_count, feature_count = x.shape
    uses_covariance = (
        feature_count <= MAX_COVARIANCE_FEATURES
        and row_count * feature_count**2 <= MAX_PROJECTION_MULTIPLICATIONS
    )
    sample = x[inputs.choose_search_rows(1 if uses_covariance else feature_count)]
    sample = sample - inputs.centered_rows.center
    variances = np.square(sample).mean(0)
    options: list[tuple[np.ndarray | None, float]] = [(None, bits)]
    if variances.any() and np.isfinite(variances).all():
        octaves = np.log2(np.median(variances[variances > 0]) / variances) / 2
        octaves = np.where(variances > 0, octaves, 0).clip(-MAX_SCALE_OCTAVES, MAX_SCALE_OCTAVES)
        exponents = octaves.round().astype(np.int64)
        if exponents.any():
            write = functools.partial(code_integers, values=lambda: exponents, count=feature_count)
            options.append((np.exp2(exponents), bits + count_written_bits(write)))
    for scales, total_bits in options:
        factors = np.ones(feature_count) if scales is None else scales
        if uses_covariance and np.isfinite(variances).all():
            yield _build_eigenspaces(inputs, sample * factors, factors, total_bits)
        else:
            yield _build_isotropic_space(inputs, variances @ factors**2, scales, total_bits)


def _compute_weight_norm(inputs: LossInputs, scales: np.ndarray) -> float:
    assert isinstance(inputs.representation, DenseNetwork)
    return float(np.linalg.norm(inputs.representation.weights[0] / scales[:, None]))


def _build_isotropic_space(
    inputs: LossInputs, mean_square: float, scales: np.ndarray | None, bits: float
) -> FeatureSpace:
    center = inputs.centered_rows.center
    factors = np.ones(len(center)) if scales is None else scales

    def compute_row_variances(variances: np.ndarray) -> np.ndarray:
        if scales is None:
            return variances * inputs.centered_rows.squared_norms
        return (
            variances * CenteredRows.from_rows(inputs.x, center, inputs.units, scales).squared_norms
        )

    return FeatureSpace(
        _compute_weight_norm(inputs, factors),
        bits,
        len(center),
        np.array([mean_square / len(center)]),
        np.array([mean_square]),
        np.square(center * factors).sum()[None],
        compute_row_variances,
    )


def _build_eigenspaces(
    inputs: LossInputs, sample: np.ndarray, scales: np.ndarray, bits: float
) -> FeatureSpace:
    """`sample` has centered and scaled rows. The bound holds for any orthonormal basis."""
    eigenvalues, eigenvectors = np.linalg.eigh(sample.T @ sample / len(sample))
    eigenvalues = np.maximum(eigenvalues, 0)
    axes = scales[:, None] * eigenvectors
    center = inputs.centered_rows.center

    def compute_row_variances(variances: np.ndarray) -> np.ndarray:
        return np.concatenate(
            map_float64_chunks(lambda rows: np.square((rows - center) @ axes) @ variances, inputs.x)
        )

    norm = _compute_weight_norm(inputs, scales)
    center_squares = np.square(center @ axes)
    return FeatureSpace(
        norm, bits, 1, eigenvalues, eigenvalues, center_squares, compute_row_variances
    )
