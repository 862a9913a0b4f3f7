"""The operator norm of a convolution, against the dense matrix."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from radjax._graph.layouts import find_convolution_layouts, find_kernel_uses
from radjax._graph.reader import trace_function
from radjax._ops.convolution import bound_convolution_norm, compute_transfer_matrices, fit_kernel

# The shapes of the input and of the kernel, and the settings.
CASES = {
    "same": ((1, 2, 16, 16), (3, 2, 3, 3), {}),
    "strided": ((1, 2, 16, 17), (3, 2, 4, 3), {"window_strides": (2, 3)}),
    "valid": ((1, 1, 16, 16), (2, 1, 3, 2), {"padding": "VALID"}),
    "dilated": ((1, 2, 40), (2, 2, 3), {"window_strides": (2,), "rhs_dilation": (3,)}),
    "grouped": ((1, 4, 100), (6, 2, 5), {"feature_group_count": 2}),
    "transposed": ((1, 3, 16), (2, 3, 5), {"lhs_dilation": (2,), "padding": ((3, 4),)}),
    "channels_last": ((1, 30, 2), (3, 2, 4), {"dimension_numbers": ("NWC", "WIO", "NWC")}),
}


def create_convolution(input_shape, **options):
    defaults = {"window_strides": (1,) * (len(input_shape) - 2), "padding": "SAME"}
    return lambda kernel, x: lax.conv_general_dilated(x, kernel, **defaults | options)


def compute_norms(convolve, kernel, input_shape):
    """Return the bound, and the exact operator norm."""
    x = np.zeros(input_shape, "f")
    (layout,) = find_convolution_layouts(convolve, kernel, x)
    bound, matrix = jax.jit(
        lambda kernel: (bound_convolution_norm(kernel, layout), jax.jacfwd(convolve, 1)(kernel, x))
    )(kernel)
    return float(bound), np.linalg.norm(np.asarray(matrix, float).reshape(-1, x.size), 2)


def test_convolution_norm_of_ones_is_at_most_the_sum_of_taps():
    shape = (1, 1, 4, 4)
    bound, exact = compute_norms(create_convolution(shape), np.ones((1, 1, 3, 3), "f"), shape)
    assert (bound, exact) == pytest.approx((9, 6.854), abs=1e-3)


@pytest.mark.further_cases_slow
@pytest.mark.parametrize("name", CASES)
def test_convolution_norm_is_within_ten_percent_above_the_exact_norm(name, rng):
    input_shape, kernel_shape, options = CASES[name]
    kernel = rng.normal(size=kernel_shape).astype("f")
    bound, exact = compute_norms(create_convolution(input_shape, **options), kernel, input_shape)
    assert exact <= bound <= 1.1 * exact


@pytest.mark.further_cases_slow
@pytest.mark.parametrize("name", ["strided", "transposed", "grouped", "channels_last"])
def test_fit_kernel_inverts_the_transfer_matrices(name, rng):
    input_shape, kernel_shape, options = CASES[name]
    kernel, x = rng.normal(size=kernel_shape).astype("f"), np.zeros(input_shape, "f")
    (layout,) = find_convolution_layouts(create_convolution(input_shape, **options), kernel, x)
    fit = jax.jit(lambda k: fit_kernel(compute_transfer_matrices(k, layout), k.shape, layout))
    np.testing.assert_allclose(fit(kernel), kernel, atol=1e-5)


def test_layout_follows_transposes_and_is_absent_for_other_uses():
    convolve = create_convolution((1, 2, 8))

    def apply(params, x):
        flipped, shared, resized, bias = params
        x = convolve(jnp.flip(flipped[None].swapaxes(1, 2).reshape(2, 2, 3), 2), x)
        x = convolve(shared, x) + shared.sum() + bias
        return convolve(resized, convolve(resized, x)[..., :4])

    params = [np.ones((2, 2, 3), "f")] * 3 + [np.ones(8, "f")]
    layout, *others = find_convolution_layouts(apply, params, np.ones((1, 2, 8), "f"))
    assert (layout.kernel_axes, layout.input_size, others) == ((1, 0, 2), (8,), [None] * 3)


def test_kernel_rank_covers_an_input_smaller_than_the_window():
    """On two positions, the kernel (1, 0, 1) swaps them, so its operator norm is one."""
    kernel, shape = np.array([[[1, 0, 1]]], "f"), (1, 1, 2)
    convolve = create_convolution(shape)
    (use,) = find_kernel_uses(trace_function(convolve, kernel, np.zeros(shape, "f")))
    assert compute_norms(convolve, kernel, shape)[1] == pytest.approx(1)
    assert use.operation.bound_kernel_rank() >= np.square(kernel).sum()
