"""Convolutions with any stride, padding, dilation and groups, transposed ones included."""

import functools
import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..._core.numerics import compute_norm
from ..._ops.convolution import ConvolutionLayout, bound_convolution_norm
from ..._ops.spectral_norm import bound_spectral_norm
from ..enclosure import Enclosure, Magnitude, multiply
from ..nodes import Node
from .base import Operation
from .bilinear import ROW_SQUARING_COUNT, Bilinear
from .pooling import count_overlap

MAX_PATCH_SIZE = 64  # above it, the Gram matrix of the patches costs far more than the convolution


class Convolution(Bilinear):
    """The input acts on the kernel as its matrix of patches, with one row for each position.

    An entry of the input lies in at most `overlap` patches, so both operands' operator norms are at
    most sqrt(overlap) times their Euclidean norms.
    """

    @functools.cached_property
    def layout(self) -> ConvolutionLayout:
        params = self.node.params
        input_axes, kernel_axes, output_axes = params["dimension_numbers"]
        return ConvolutionLayout(
            tuple(map(int, kernel_axes)),
            tuple(self.operands[0].shape[axis] for axis in input_axes[2:]),
            tuple(self.node.shape[axis] for axis in output_axes[2:]),
            tuple(params["window_strides"]),
            tuple(params["rhs_dilation"]),
            tuple(params["lhs_dilation"]),
            params["feature_group_count"],
        )

    @property
    def kernel_shape(self) -> list[int]:
        """The output channels, the input channels of one group, and the window."""
        return [self.operands[1].shape[axis] for axis in self.layout.kernel_axes]

    @property
    def overlap(self) -> int:
        layout = self.layout
        window = self.kernel_shape[2:]
        return count_overlap(window, layout.strides, layout.dilation, layout.output_size)

    def bound_operator_norm(self, side: int, array: Array) -> Array:
        euclidean_bound = math.sqrt(self.overlap) * compute_norm(array)
        if side == 0:
            return jnp.minimum(self._bound_patch_norm(array), euclidean_bound)
        return jnp.minimum(bound_convolution_norm(array, self.layout), euclidean_bound)

    def bound_operator_radius(self, side: int, enclosure: Enclosure) -> Magnitude:
        if side == 1 and enclosure.kernel_radius is not None:
            return enclosure.kernel_radius
        return multiply(math.sqrt(self.overlap), enclosure.radius)

    def bound_kernel_rank(self) -> int:
        """Bound the squared Frobenius norm of a kernel whose operator norm is one.

        If one window lies inside the input, each group's flattened kernel is a submatrix of the
        operator. Otherwise each tap is one, unless it reads only padding. Such a tap does not
        change the function, so it counts as zero.
        """
        layout = self.layout
        output_count, input_count, *window = self.kernel_shape
        output_count //= layout.group_count
        has_full_window = math.prod(layout.input_dilation) == 1
        for axis, (padding, _) in enumerate(self.node.params["padding"]):
            starts = np.arange(layout.output_size[axis]) * layout.strides[axis] - padding
            ends = starts + (window[axis] - 1) * layout.dilation[axis]
            has_full_window &= bool(((starts >= 0) & (ends < layout.input_size[axis])).any())
        if has_full_window:
            return layout.group_count * min(output_count, input_count * math.prod(window))
        return layout.group_count * math.prod(window) * min(output_count, input_count)

    def _bound_patch_norm(self, array: Array) -> Array:
        """Each tap's block of the patch matrix is a submatrix of the input, padded with zeros."""
        layout, params = self.layout, self.node.params
        _, input_count, *window = self.kernel_shape
        array = array.transpose(params["dimension_numbers"].lhs_spec)
        column_count, block_count = input_count, math.prod(window)
        if column_count * block_count <= MAX_PATCH_SIZE:
            column_count, block_count = column_count * block_count, 1
            array = lax.conv_general_dilated_patches(
                array,
                window,
                layout.strides,
                params["padding"],
                layout.input_dilation,
                layout.dilation,
                precision=lax.Precision.HIGHEST,
            )
        matrices = array.swapaxes(0, 1).reshape(layout.group_count, column_count, -1)
        return math.sqrt(block_count) * bound_spectral_norm(matrices, ROW_SQUARING_COUNT)


def match_convolution(node: Node) -> Operation | None:
    if node.name == "conv_general_dilated" and node.params["batch_group_count"] == 1:
        return Convolution(node, node.inputs)
    return None
