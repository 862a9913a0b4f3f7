"""Dense layers, convolutions, normalization and attention."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax

from .elementwise import scale_operand
from .reductions import compute_vector_norm


def expand_sizes(sizes: Sequence[int] | int, rank: int) -> tuple[int, ...]:
    """Return one size for each spatial axis."""
    sizes = (sizes,) if isinstance(sizes, int) else tuple(sizes)
    return sizes * rank if len(sizes) == 1 else sizes


def apply_linear(x: Array, weight: Array, bias: Array | None = None) -> Array:
    product = lax.dot_general(x, weight, (((x.ndim - 1,), (weight.ndim - 1,)), ((), ())))
    return product if bias is None else product + bias


def add_product(offset: Array, x: Array, y: Array, beta: float, alpha: float) -> Array:
    product = jnp.asarray(scale_operand(jnp.matmul(x, y), alpha))
    return product + scale_operand(offset, beta) if beta else product


def apply_convolution(
    x: Array,
    weight: Array,
    bias: Array | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    group_count: int,
) -> Array:
    rank = weight.ndim - 2
    stride, padding, dilation, output_padding = (
        expand_sizes(sizes, rank) for sizes in (stride, padding, dilation, output_padding)
    )
    pairs = [(width, width) for width in padding]
    input_dilation = (1,) * rank
    if transposed:
        # The adjoint convolves the dilated input with the flipped kernel, channels exchanged.
        kernel_shape = weight.shape[2:]
        grouped = weight.reshape(group_count, -1, *weight.shape[1:]).swapaxes(1, 2)
        weight = grouped.reshape(-1, grouped.shape[2], *kernel_shape)
        weight = jnp.flip(weight, range(2, weight.ndim))
        margins = [
            dilation[axis] * (kernel_shape[axis] - 1) - padding[axis] for axis in range(rank)
        ]
        pairs = [(low, low + extra) for low, extra in zip(margins, output_padding, strict=True)]
        stride, input_dilation = input_dilation, stride
    output = lax.conv_general_dilated(
        x, weight, stride, pairs, input_dilation, dilation, feature_group_count=group_count
    )
    return scale_channels(output, None, bias)


def align_channels(vector: Array, x: Array) -> Array:
    return vector.reshape(1, -1, *(1,) * (x.ndim - 2))


def scale_channels(x: Array, weight: Array | None, bias: Array | None) -> Array:
    x = x if weight is None else x * align_channels(weight, x)
    return x if bias is None else x + align_channels(bias, x)


def standardize_axes(x: Array, first_axis: int, eps: float) -> Array:
    """Standardize over the axes from `first_axis` on."""
    axes = tuple(range(first_axis, x.ndim))
    centered = x - x.mean(axes, keepdims=True)
    return centered * lax.rsqrt(jnp.square(centered).mean(axes, keepdims=True) + eps)


def apply_channel_norm(
    x: Array,
    weight: Array | None,
    bias: Array | None,
    mean: Array,
    variance: Array,
    use_input_statistics: bool,
    _momentum: float,
    eps: float,
    _cudnn_enabled: bool,
) -> Array:
    """Instance normalization, or batch normalization with running statistics."""
    if use_input_statistics:
        return scale_channels(standardize_axes(x, 2, eps), weight, bias)
    standardized = (x - align_channels(mean, x)) * align_channels(lax.rsqrt(variance + eps), x)
    return scale_channels(standardized, weight, bias)


def apply_layer_norm(
    x: Array, shape: Sequence[int], weight: Array | None, bias: Array | None, eps: float, *_: bool
) -> Array:
    x = standardize_axes(x, x.ndim - len(shape), eps)
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def apply_group_norm(
    x: Array, group_count: int, weight: Array | None, bias: Array | None, eps: float, *_: bool
) -> Array:
    groups = standardize_axes(x.reshape(len(x), group_count, -1), 2, eps)
    return scale_channels(groups.reshape(x.shape), weight, bias)


def apply_weight_norm(direction: Array, magnitude: Array, axis: int) -> Array:
    """An `axis` of -1 means one norm for the whole array."""
    axes = tuple(other for other in range(direction.ndim) if other != axis)
    norms = compute_vector_norm(direction, 2, axes, True) if axes else jnp.abs(direction)
    return direction * (magnitude / norms)


def apply_attention(
    query: Array,
    key: Array,
    value: Array,
    mask: Array | None,
    _dropout_rate: float,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
) -> Array:
    """As in PyTorch, a query whose keys are all masked gives zeros."""
    if enable_gqa:
        key, value = (jnp.repeat(x, query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    scale = 1 / math.sqrt(query.shape[-1]) if scale is None else scale
    scores = jnp.matmul(query, key.mT) * scale
    if is_causal:
        scores = jnp.where(jnp.tri(*scores.shape[-2:], dtype=bool), scores, -jnp.inf)
    if mask is None:
        return jnp.matmul(jax.nn.softmax(scores), value)
    scores = jnp.where(mask, scores, -jnp.inf) if mask.dtype == bool else scores + mask
    is_masked = jnp.isneginf(scores).all(-1, keepdims=True)
    weights = jax.nn.softmax(jnp.where(is_masked, 0, scores))
    return jnp.where(is_masked, 0, jnp.matmul(weights, value))


OPERATORS = {
    "linear": apply_linear,
    **dict.fromkeys(("matmul", "mm", "bmm", "mv", "dot"), jnp.matmul),
    **dict.fromkeys(("addmm", "addmv", "baddbmm"), add_product),
    "bilinear": lambda x, y, weight, bias: (
        jnp.einsum("...i,oij,...j->...o", x, weight, y) + (0 if bias is None else bias)
    ),
    "convolution": apply_convolution,
    "batch_norm": apply_channel_norm,
    "instance_norm": apply_channel_norm,
    "layer_norm": apply_layer_norm,
    "group_norm": apply_group_norm,
    "_weight_norm": apply_weight_norm,
    "scaled_dot_product_attention": apply_attention,
}
