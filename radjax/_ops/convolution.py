"""The transfer matrices of a convolution, and the bound that they give on its operator norm.

With stride t, tap j of an axis reads phase (j * dilation) % t of the input at the shift
(j * dilation) // t. With the phases as further input channels, the convolution has stride one. On a
grid of at least (output size + largest shift) points it is a submatrix of the circular convolution,
for any zero padding. The Fourier transform makes that block diagonal, with one transfer matrix for
each frequency (Sedghi, Gupta and Long, 2019). A transposed convolution is the adjoint of a strided
one, so its phases are further output channels.

On a larger input, a coarser grid is used. A trigonometric polynomial with shifts 0 to m is at least
cos(m * h / 2) of its maximum at a distance h from the maximizer (M. Riesz's lemma), so its maximum
is at most 1 / cos(pi * m / (2 * G)) times that on a grid of G points.
"""

import dataclasses
import functools
import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .spectral_norm import bound_spectral_norm

MAX_POINTS_PER_SHIFT = 12  # a grid of this density costs 0.9% for each axis


@dataclasses.dataclass(frozen=True)
class ConvolutionLayout:
    """How a convolution uses its kernel. Tuples but `kernel_axes` have one entry per spatial axis.

    Attributes:
        kernel_axes: the kernel's output-channel axis, input-channel axis and spatial axes.
        input_size: the size of the input, before padding and dilation.
        output_size: the size of the output.
        strides: the window strides.
        dilation: the dilation of the kernel.
        input_dilation: the dilation of the input, which is a transposed convolution's stride.
        group_count: the number of channel groups.
    """

    kernel_axes: tuple[int, ...]
    input_size: tuple[int, ...]
    output_size: tuple[int, ...]
    strides: tuple[int, ...]
    dilation: tuple[int, ...]
    input_dilation: tuple[int, ...]
    group_count: int = 1

    @property
    def is_transposed(self) -> bool:
        """Whether the input is dilated and the window has stride one."""
        return math.prod(self.strides) == 1 and math.prod(self.input_dilation) > 1


class _FourierBasis(NamedTuple):
    matrix: np.ndarray  # (frequencies, phases, taps)
    weights: np.ndarray  # each frequency's fraction of the grid, with its conjugate's
    grid_factor: float  # the largest ratio of the operator norm to the maximum on the grid


def compute_transfer_matrices(kernel: Array, layout: ConvolutionLayout) -> Array:
    """Compute the complex transfer matrices, of shape (frequencies, groups, rows, columns).

    Conjugate frequencies, whose singular values are equal, are left out along the last axis.
    """
    basis = _build_basis(kernel.shape, layout)
    blocks = jnp.einsum(
        f"fpt,goit->{_get_block_subscripts(layout)}",
        basis.matrix.astype(jnp.promote_types(kernel.dtype, jnp.complex64)),
        _split_groups(kernel, layout),
        precision=lax.Precision.HIGHEST,
    )
    row_count = math.prod(blocks.shape[2 : 4 if layout.is_transposed else 3])
    return blocks.reshape(*blocks.shape[:2], row_count, -1)


def fit_kernel(matrices: Array, kernel_shape: tuple[int, ...], layout: ConvolutionLayout) -> Array:
    """Find the kernel whose transfer matrices are nearest to `matrices` in the Frobenius norm."""
    basis = _build_basis(kernel_shape, layout)
    shape = [kernel_shape[axis] for axis in layout.kernel_axes]
    channels, phase_count = (shape[0] // layout.group_count, shape[1]), basis.matrix.shape[1]
    block_shape = (phase_count, *channels) if layout.is_transposed else (*channels, phase_count)
    grouped = jnp.einsum(
        f"fpt,{_get_block_subscripts(layout)}->goit",
        (basis.matrix.conj() * basis.weights[:, None, None]).astype(matrices.dtype),
        matrices.reshape(*matrices.shape[:2], *block_shape),
        precision=lax.Precision.HIGHEST,
    )
    return grouped.real.reshape(shape).transpose(np.argsort(layout.kernel_axes).tolist())


def bound_convolution_norm(kernel: Array, layout: ConvolutionLayout) -> Array:
    """Bound the operator norm of a zero-padded convolution from above. It is differentiable."""
    matrices = compute_transfer_matrices(kernel, layout)
    matrices = matrices.reshape(-1, *matrices.shape[2:])
    if min(matrices.shape[1:]) == 1:
        real_matrices = jnp.stack([matrices.real, matrices.imag], 1).reshape(len(matrices), 1, -1)
    else:
        real_matrices = jnp.block([[matrices.real, -matrices.imag], [matrices.imag, matrices.real]])
    return _build_basis(kernel.shape, layout).grid_factor * bound_spectral_norm(real_matrices)


def get_grid_factor(kernel_shape: tuple[int, ...], layout: ConvolutionLayout) -> float:
    """Return the largest ratio of the operator norm to that of the transfer matrices."""
    return _build_basis(kernel_shape, layout).grid_factor


def _get_block_subscripts(layout: ConvolutionLayout) -> str:
    """The axes are frequency, group, phase, output channel and input channel."""
    return "fgpoi" if layout.is_transposed else "fgoip"


def _split_groups(kernel: Array, layout: ConvolutionLayout) -> Array:
    """Reshape to (groups, output channels of a group, input channels of a group, taps)."""
    kernel = jnp.transpose(kernel, layout.kernel_axes)
    return kernel.reshape(layout.group_count, -1, kernel.shape[1], math.prod(kernel.shape[2:]))


@functools.lru_cache(maxsize=256)
def _build_basis(kernel_shape: tuple[int, ...], layout: ConvolutionLayout) -> _FourierBasis:
    matrix, weights, grid_factor = np.ones((1, 1, 1), complex), np.ones(1), 1.0
    strides = layout.input_dilation if layout.is_transposed else layout.strides
    sizes = layout.input_size if layout.is_transposed else layout.output_size
    for index, axis in enumerate(layout.kernel_axes[2:]):
        offsets = np.arange(kernel_shape[axis]) * layout.dilation[index]
        shifts, phases = np.divmod(offsets, strides[index])
        max_shift = int(shifts[-1])
        point_count = sizes[index] + max_shift if max_shift else 1
        if point_count > MAX_POINTS_PER_SHIFT * max_shift > 0:
            point_count = MAX_POINTS_PER_SHIFT * max_shift
            grid_factor /= math.cos(math.pi / (2 * MAX_POINTS_PER_SHIFT))
        frequencies = np.arange(point_count)
        counts = np.ones(point_count)
        if index == len(sizes) - 1:
            frequencies = frequencies[: point_count // 2 + 1]
            counts = np.where(2 * frequencies % point_count == 0, 1, 2)
        waves = np.exp(2j * np.pi * frequencies[:, None, None] * shifts / point_count)
        matrix = np.kron(matrix, waves * (np.unique(phases)[:, None] == phases))
        weights = np.kron(weights, counts / point_count)
    return _FourierBasis(matrix, weights, grid_factor)
