"""Margin theorems for linear and kernel models. For a linear model they also run under `jit`."""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np

from ..._core.array_api import get_namespace, map_in_batches
from ..._core.types import AnyArray, Numeric
from ..._dependence.units import compute_weighted_mean
from ..._models.dense_network import DenseNetwork
from ..._models.kernel_machine import KernelMachine
from ..._models.pairwise_margins import PairwiseMargins
from ..._models.representation import ModelRepresentation
from ...bounds._networks import bound_euclidean_norm, get_rounding_factor, get_underflow_allowance
from ...bounds._pac_bayes import (
    compute_noisy_costs,
    compute_pac_bayes_limit,
    compute_pac_bayes_terms,
)
from ...bounds._rates import bound_hilbert_margins
from ..codes.numbers import code_median_centered
from .inputs import CertificationInputs, ComplexityProvider, TheoremInputs
from .margins import ComplexityTerms, DeferredMarginBound, OptimizedMarginBound, defer_class_bound
from .priors import GeometricGrid, count_natural_bits, count_signed_bits, count_written_bits

# The PAC-Bayes norm and slack are searched on a subsample of about this many pairwise margins.
SEARCH_MARGIN_COUNT = 1024
MIN_SEARCH_ROW_COUNT = 64
SEARCH_BISECTION_STEPS = 14
SLACK_STEP = 0.25
SLACKS = SLACK_STEP * np.arange(14)
MIN_CONSTANT_RATIO = 2.0**-10  # of the constant feature to the rows' root mean square norm


class KernelNormBall(NamedTuple):
    """A ball that contains the model, in the Hilbert space of a kernel with a prior weight.

    The linear, Gaussian and polynomial kernels have the prior weights 1/2, 1/4 and 1/4. For more
    than two classes, one more bit tells whether the scores are one-vs-one.

    Attributes:
        norm: The radius of the ball.
        bias: The Euclidean norm of the intercepts.
        rms_row_norm: The root mean square of `row_norms`.
        row_norms: The norm of each row in that space.
        bits: The code length of the kernel.
        kernel_detail: The code length of the kernel's parameters, as text.
    """

    norm: Any
    bias: Any
    rms_row_norm: Any
    row_norms: Any
    bits: float
    kernel_detail: str = ""

    @classmethod
    def from_linear_model(
        cls, model: DenseNetwork, rms_row_norm: Numeric, row_norms: AnyArray | None = None
    ) -> KernelNormBall:
        norm = bound_euclidean_norm(center_scores(model.weights[0], model))
        bias = bound_euclidean_norm(center_scores(model.biases[0], model))
        return cls(norm, bias, rms_row_norm, row_norms, 1 + (model.class_count > 2))

    def bound_complexity(self, model: ModelRepresentation, n: int) -> ComplexityTerms:
        rate, bias_rate = bound_hilbert_margins(n, n, model.class_count, model.one_vs_one)
        return ComplexityTerms(self.norm, rate * self.rms_row_norm, self.bits, self.bias, bias_rate)

    def describe(self) -> str:
        norm, bias = (
            value if value > 2 * get_underflow_allowance(value) else 0
            for value in (self.norm, self.bias)
        )
        return f"norm {norm:.3g}, intercept {bias:.3g}{self.kernel_detail}"


def is_kernel_model(inputs: TheoremInputs) -> bool:
    """Return whether the model is linear or a kernel machine."""
    model = inputs.representation
    return model.is_linear or isinstance(model, KernelMachine)


def _has_score_per_class(model: ModelRepresentation) -> bool:
    return model.class_count > 2 and not model.one_vs_one


def center_scores(array: AnyArray, model: ModelRepresentation) -> Any:
    """Subtract the mean over the classes along the last axis, which changes no margin."""
    return array - array.mean(-1, keepdims=True) if _has_score_per_class(model) else array


def _round_gaussian_kernel(model: KernelMachine) -> tuple[float, float]:
    """Round each feature's gamma up. Return the factor on the norm, and the bits for the gammas.

    The squared norm is the integral of |f's Fourier transform|^2 over the kernel's transform. A
    larger gamma lowers the latter by at most the root of the gammas' ratio. A fitted scaler gives
    each feature its own gamma, and all of them enter the code length. The same holds for a
    `StationaryKernelMachine`, whose kernel's transform also decreases in each |frequency|.
    """
    gammas = model.scale**2
    feature_count = len(gammas)
    is_isotropic = np.ptp(gammas) == 0
    grid = GeometricGrid(feature_count * (16 if is_isotropic else 4))
    indices = grid.find_index_above(gammas)
    norm_factor = math.exp(np.log(grid.get_value(indices) / gammas).sum() / 4)
    if is_isotropic:
        return norm_factor, 1 + grid.count_bits(indices[0])
    octaves = (indices // grid.points_per_octave).astype(np.int64)
    octave_bits = count_written_bits(
        lambda coder: code_median_centered(coder, lambda: octaves, feature_count)
    )
    return norm_factor, 1 + octave_bits + feature_count * math.log2(grid.points_per_octave)


def _round_polynomial_kernel(model: KernelMachine) -> tuple[KernelMachine, float]:
    """Round gamma and the constant up. Return the model with that kernel, and the kernel's bits.

    That adds a positive semidefinite kernel, so no norm increases.
    """
    grid = GeometricGrid(16 * model.degree)
    gamma, gamma_bits = grid.round_up(model.scale[0] ** 2)
    constant, constant_bits = grid.round_up(model.constant[0]) if model.constant[0] else (0.0, 0)
    rounded = dataclasses.replace(
        model, scale=np.full_like(model.scale, np.sqrt(gamma)), constant=np.array([constant])
    )
    return rounded, count_natural_bits(model.degree - 1) + gamma_bits + 1 + constant_bits


def round_kernel(model: KernelMachine) -> tuple[KernelMachine, float, float]:
    """Round the kernel's parameters to their grids.

    Returns:
        A machine with the diagonal of the rounded kernel, an upper bound on the norm of `model` in
        that kernel's space, and the code length of the parameters.
    """
    norm = model.bound_norm() + get_underflow_allowance(model.biases)
    if model.degree:
        rounded, bits = _round_polynomial_kernel(model)
        return rounded, norm, bits
    norm_factor, bits = _round_gaussian_kernel(model)
    return model, norm * norm_factor, bits


def build_hilbert_ball(inputs: TheoremInputs) -> KernelNormBall:
    model = inputs.representation
    if isinstance(model, DenseNetwork):
        return KernelNormBall.from_linear_model(model, inputs.rms_row_norm, inputs.row_norms)
    assert isinstance(model, KernelMachine) and isinstance(inputs, CertificationInputs)
    assert type(model) is KernelMachine, "the prior has no weight for other kernels"
    model, norm, kernel_bits = round_kernel(model)
    diagonal = model.compute_diagonal(inputs.sample.x)
    return KernelNormBall(
        norm,
        bound_euclidean_norm(center_scores(model.biases, model)),
        np.sqrt(inputs.units.compute_mean(diagonal)),
        diagonal**0.5,
        2 + (model.class_count > 2) + kernel_bits,
        f", {kernel_bits:,.0f} bits for the kernel",
    )


def bound_by_rademacher_margin(
    inputs: TheoremInputs, log_inverse_delta: Numeric, provider: ComplexityProvider
) -> DeferredMarginBound:
    """Apply `bounds.kernel_margin`."""
    ball = inputs.compute_once(build_hilbert_ball)
    terms = ball.bound_complexity(inputs.representation, inputs.units.count)
    return defer_class_bound(terms, log_inverse_delta, ball.describe)


def bound_by_pac_bayes_margin(
    inputs: TheoremInputs, log_inverse_delta: Numeric, provider: ComplexityProvider
) -> DeferredMarginBound:
    """Apply `bounds.pac_bayes_margin`."""
    ball = inputs.compute_once(build_hilbert_ball)
    return DeferredMarginBound(_optimize_pac_bayes_bound, (ball, log_inverse_delta), ball.describe)


def _optimize_pac_bayes_bound(
    inputs: TheoremInputs, ball: KernelNormBall, log_inverse_delta: Numeric
) -> OptimizedMarginBound:
    """Minimize the PAC-Bayes bound over the norm of the rescaled model and the slack.

    The intercept is the weight of a constant feature, which is a power of two with a prior. The
    reported margin is the standard deviation of the noise in the margin of a typical row.
    """
    margins = inputs.margins
    pairwise_margins = inputs.pairwise_margins
    units = inputs.units
    xp = get_namespace(margins)
    rms_row_norm = xp.where(ball.rms_row_norm == 0, 1, ball.rms_row_norm)
    constant_ratio = xp.sqrt(ball.bias / (ball.norm * rms_row_norm))
    constant_ratio = xp.clip(constant_ratio, MIN_CONSTANT_RATIO, 1 / MIN_CONSTANT_RATIO)
    octave = xp.round(xp.log2(rms_row_norm * constant_ratio))
    constant = xp.exp2(octave)
    noise = get_rounding_factor(margins) * xp.hypot(ball.norm, ball.bias / constant)
    if _has_score_per_class(inputs.representation):
        noise *= math.sqrt(2)  # a pairwise margin has the noise of two scores
    row_scales = noise * xp.hypot(ball.row_norms, constant)

    # Search on evenly spaced quantiles of the normalized margins.
    search_row_count = max(SEARCH_MARGIN_COUNT // pairwise_margins.shape[1], MIN_SEARCH_ROW_COUNT)
    stride = max(len(margins) // search_row_count, 1)
    search_rows = xp.argsort(margins / row_scales)[stride // 2 :: stride]
    search_margins = pairwise_margins[search_rows] / row_scales[search_rows, None]
    search_weights = None if units.weights is None else units.weights[search_rows]
    norms = xp.asarray(np.geomspace(0.5, 8 * units.count**0.5, 40), search_margins.dtype)
    slacks = xp.asarray(SLACKS, search_margins.dtype)

    def compute_mean_costs(norm: AnyArray, search_margins: AnyArray) -> AnyArray:
        row_costs = compute_noisy_costs(norm * search_margins, slacks[:, None, None])
        return compute_weighted_mean(row_costs, search_weights)

    costs = map_in_batches(compute_mean_costs, norms, search_margins)
    bits = ball.bits + count_signed_bits(octave) + count_natural_bits(slacks / SLACK_STEP)
    nats = log_inverse_delta + math.log(2) * bits

    def compute_bounds(multiple: Numeric) -> AnyArray:
        """Return the bound for each norm and slack, at this multiple of the sample size."""
        total_nats = norms[:, None] ** 2 / 2 + nats
        n = units.count * multiple
        return compute_pac_bayes_limit(costs, slacks, total_nats, n, SEARCH_BISECTION_STEPS)

    bounds = compute_bounds(1.0)
    norm_index, slack_index = xp.divmod(bounds.argmin(), len(slacks))
    norm = norms[norm_index]
    unit_margin = noise * xp.hypot(rms_row_norm, constant)  # the margin at a norm of 1
    if inputs.typical_margin is not None:
        typical_norm = xp.clip(unit_margin / inputs.typical_margin, norms[0], norms[-1])
        norm = xp.where((bounds.min() >= 1) & xp.isfinite(typical_norm), typical_norm, norm)
    slack = slacks[slack_index]

    def compute_row_costs(chunk: AnyArray, rows: slice) -> AnyArray:
        normalized = chunk / row_scales[rows, None]
        is_finite = xp.isfinite(normalized).all(1)
        return xp.where(is_finite, compute_noisy_costs(norm * normalized, slack), xp.nan)

    if isinstance(pairwise_margins, PairwiseMargins):
        row_costs = pairwise_margins.map_chunks(compute_row_costs)
    else:
        row_costs = compute_row_costs(pairwise_margins, slice(None))
    terms = compute_pac_bayes_terms(margins <= 0, row_costs, norm, slack, nats[slack_index], units)
    margin = unit_margin / norm
    return OptimizedMarginBound(
        terms,
        margin,
        xp.isfinite(margin + sum(terms.values())) & xp.isfinite(row_costs).all(),
        lambda multiples: np.min(compute_bounds(multiples[:, None, None]), (1, 2)),
    )
