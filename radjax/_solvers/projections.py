"""Euclidean projections onto norm balls centered at zero. Every loop has a static trip count."""

import math
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from .._core.numerics import compute_norm, guard_divisor, multiply_matrices
from .._ops.backend import get_backend
from .._ops.convolution import (
    ConvolutionLayout,
    compute_transfer_matrices,
    fit_kernel,
    get_grid_factor,
)

BISECTION_STEPS = 22
EXTRA_NEWTON_STEPS = 2
CLIPPING_STEPS = 3


def project_onto_lp_ball(vectors: Array, radius: Array, p: float) -> Array:
    """Project each vector on the last axis."""
    if p == math.inf or vectors.shape[-1] == 1:
        return jnp.clip(vectors, -radius, radius)
    if p != 2:
        magnitudes = jnp.abs(vectors)
        shrunk = _shrink_l1(magnitudes, radius) if p == 1 else _shrink_lp(magnitudes, radius, p)
        vectors = jnp.sign(vectors) * shrunk
    # For p = 2 this is the whole projection. Otherwise it makes an inexact solution feasible.
    return _scale_to_radius(vectors, compute_norm(vectors, p, axis=-1, keepdims=True), radius)


def project_onto_spectral_ball(matrix: Array, radius: Array) -> Array:
    """Clip the singular values, through the smaller of the two Gram matrices.

    That rounds singular values far below the largest, so a point from far outside needs two
    projections.
    """
    if matrix.shape[0] > matrix.shape[1]:
        return project_onto_spectral_ball(matrix.T, radius).T
    max_abs_value = jnp.abs(matrix).max()
    scaled = matrix / guard_divisor(max_abs_value)
    eigenvalues, vectors = jnp.linalg.eigh(multiply_matrices(scaled, scaled.T))
    singular_values = max_abs_value * jnp.sqrt(jnp.maximum(eigenvalues, 0))
    scaled_vectors = _scale_to_radius(vectors, singular_values, radius)
    return multiply_matrices(multiply_matrices(scaled_vectors, vectors.T), matrix)


def project_onto_convolution_ball(kernel: Array, radius: Array, layout: ConvolutionLayout) -> Array:
    """Find a nearby kernel whose convolution has an operator norm of at most `radius`.

    Clipping the singular values of the transfer matrices gives a kernel of larger support, which is
    truncated again. That alternation approaches the set, and a rescaling ends inside it.
    """
    limit = radius / get_grid_factor(kernel.shape, layout)

    def clip_kernel(_: Array, kernel: Array) -> Array:
        matrices, singular_values, vectors = _decompose_convolution(kernel, layout)
        is_wide = matrices.shape[-2] <= matrices.shape[-1]
        fractions = 1 - _scale_to_radius(jnp.ones(()), singular_values, limit)[..., None, :]
        operator = multiply_matrices(vectors * fractions, vectors.mT.conj())
        excess = multiply_matrices(operator, matrices if is_wide else matrices.mT)
        return kernel - fit_kernel(excess if is_wide else excess.mT, kernel.shape, layout)

    kernel = lax.fori_loop(0, CLIPPING_STEPS, clip_kernel, kernel)
    return _scale_to_radius(kernel, _decompose_convolution(kernel, layout)[1].max(), limit)


def _decompose_convolution(kernel: Array, layout: ConvolutionLayout) -> tuple[Array, Array, Array]:
    """Return the transfer matrices, their singular values, and the shorter singular vectors."""
    scale = guard_divisor(jnp.abs(kernel).max())
    matrices = compute_transfer_matrices(kernel / scale, layout)
    wide = matrices if matrices.shape[-2] <= matrices.shape[-1] else matrices.mT
    eigenvalues, vectors = jnp.linalg.eigh(multiply_matrices(wide, wide.mT.conj()))
    return scale * matrices, scale * jnp.sqrt(jnp.maximum(eigenvalues, 0)), vectors


def _scale_to_radius(values: Array, norm: Array, radius: Array) -> Array:
    return values * jnp.where(norm > radius, radius / guard_divisor(norm), 1)


def _shrink_l1(magnitudes: Array, radius: Array) -> Array:
    """Soft-threshold at the t with sum max(magnitude - t, 0) = radius.

    The largest magnitude is subtracted first, so that a much smaller radius is not lost to
    rounding.
    """
    max_abs_value = magnitudes.max(-1, keepdims=True)
    gaps = magnitudes - max_abs_value
    if get_backend().has_cheap_control_flow:
        threshold = _find_threshold_by_newton(gaps, radius, -jnp.minimum(max_abs_value, radius))
    else:
        # On an accelerator one sort takes fewer kernel launches than the Newton steps. Over the k
        # largest entries, (their sum - radius) / k is at most t, with equality where those are the
        # ones above t.
        sums = jnp.cumsum(-jnp.sort(-gaps, axis=-1, stable=False), axis=-1)
        candidates = (sums - radius) / jnp.arange(1, gaps.shape[-1] + 1, dtype=gaps.dtype)
        threshold = candidates.max(-1, keepdims=True)
    return jnp.where(threshold > -max_abs_value, jnp.maximum(gaps - threshold, 0), magnitudes)


def _find_threshold_by_newton(gaps: Array, radius: Array, lower_bound: Array) -> Array:
    """The sum is convex and piecewise linear in t, so Newton's method approaches t from below.

    A step discards the entries under about the mean of those that remain, so log2(d) steps suffice
    unless the entries are adversarial; the caller's rescaling then keeps the point feasible.
    """

    def take_newton_step(_: Array, threshold: Array) -> Array:
        is_above = gaps > threshold
        terms = jnp.stack([jnp.where(is_above, gaps, 0), is_above.astype(gaps.dtype)])
        total, count = terms.sum(-1, keepdims=True)
        return jnp.maximum((total - radius) / jnp.maximum(count, 1), threshold)

    step_count = min(gaps.shape[-1], gaps.shape[-1].bit_length() + EXTRA_NEWTON_STEPS)
    return lax.fori_loop(0, step_count, take_newton_step, lower_bound)


def _shrink_lp(magnitudes: Array, radius: Array, p: float) -> Array:
    """Solve u + c u^(p-1) = magnitude for each entry, with the c that puts u on the unit sphere.

    These are the optimality conditions of the projection, in units of the radius. Both u and log c
    are found by bisection, since each side is monotone.
    """
    targets = magnitudes / guard_divisor(radius)

    def find_by_bisection(is_too_high: Callable[[Array], Array], low: Array, high: Array) -> Array:
        def halve_interval(_: Array, limits: tuple[Array, Array]) -> tuple[Array, Array]:
            low, high = limits
            middle = (low + high) / 2
            is_above = is_too_high(middle)
            return jnp.where(is_above, low, middle), jnp.where(is_above, middle, high)

        return lax.fori_loop(0, BISECTION_STEPS, halve_interval, (low, high))[0]

    def solve_entries(log_c: Array) -> Array:
        weight = jnp.exp(log_c)
        return find_by_bisection(
            lambda u: u + weight * u ** (p - 1) > targets, 0 * targets, jnp.minimum(targets, 1)
        )

    def is_inside_unit_ball(log_c: Array) -> Array:
        return compute_norm(solve_entries(log_c), p, axis=-1, keepdims=True) < 1

    limit = jnp.full_like(targets[..., :1], 30)
    log_c = find_by_bisection(is_inside_unit_ball, -limit, limit)
    is_inside = compute_norm(magnitudes, p, axis=-1, keepdims=True) <= radius
    return jnp.where(is_inside, magnitudes, radius * solve_entries(log_c))
