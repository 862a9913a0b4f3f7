"""The union of a radial kernel's balls over an interval of gammas.

Write q(u) = s'Ks for u = ln gamma. Each entry of K is analytic in a strip about the real u axis,
so Chebyshev interpolation in u converges geometrically, with a known error. A few passes over K
therefore give the whole curve q, and bounds on its maximum from both sides.
"""

import functools
import math
from typing import ClassVar, NamedTuple

import equinox as eqx
import numpy as np
from jax.tree_util import Partial

from ..._core.array_api import get_namespace
from ..._core.checks import is_tracing
from ..._core.numerics import compute_safe_root, multiply_bounds, multiply_matrices, stop_gradient
from ..._core.types import AnyArray, Numeric
from ..._ops.control_flow import fold_range
from ..._ops.differentiable_forms import (
    DrawKernels,
    KernelSample,
    attach_root_gradient,
    load_traced_draws,
)
from ..._ops.gram import GramMatrix
from ..._ops.multipliers import BatchShape, MultiplierBatch
from ..._ops.quadratic_forms import FLOAT32_ERROR, compute_forms_at_gammas, compute_moments
from ..._ops.tiling import round_up_to_bucket
from ..._solvers.ascent import Ascent
from ..._solvers.parameterizations.unions import UnionParameterization
from ..profile import BoundQuery, Profile
from ..restriction import ClassInfo, Restriction
from ..suprema import Suprema, SupremumOptions
from .radial import Radial

PANEL_LENGTH = math.log(10) * 1.001  # the maximum length in u that one polynomial covers
INTERPOLATION_ERROR = 5e-5  # in q, relative to sum s_i^2
ANGLE_COUNT = 4096  # intervals between the points at which a polynomial is evaluated
GRID_SIZE = 4  # gammas over which a function of this class is searched


class FormBounds(NamedTuple):
    """For each draw, bounds on the largest q so far, and where in the interval it is attained."""

    lower: AnyArray
    upper: AnyArray
    fraction: AnyArray


class GammaInterval(NamedTuple):
    lowest: Radial  # the kernel at the minimum gamma
    max_gamma: AnyArray

    @property
    def log_length(self) -> AnyArray:
        xp = get_namespace(self)
        return xp.log(self.max_gamma) - xp.log(self.lowest.gamma)

    def get_kernel(self, fraction: Numeric) -> Radial:
        """The kernel whose ln gamma lies at `fraction` of the interval."""
        gamma = self.interpolate_gamma(fraction)
        xp = get_namespace(self, fraction)
        return self.lowest.replace_gamma(xp.clip(gamma, self.lowest.gamma, self.max_gamma))

    def interpolate_gamma(self, fraction: Numeric) -> AnyArray:
        return self.lowest.gamma ** (1 - fraction) * self.max_gamma**fraction

    def list_grid_kernels(self) -> list[Radial]:
        return list(map(self.get_kernel, np.linspace(0, 1, GRID_SIZE).tolist()))


class GammaGrid(UnionParameterization):
    """The balls at a few gammas. They do not span the whole class, so they bound no dimension."""

    def compute_dimension(self) -> float:
        return math.inf


class GammaIntervalRestriction(Restriction):
    interval: GammaInterval
    lowest_ball: Restriction
    gram: GramMatrix
    radius: AnyArray

    info: ClassVar[ClassInfo] = ClassInfo(
        "two_sided", "the maximum over gamma of an interpolant, minus its proved error"
    )

    def choose_batch_shape(self, solver: Ascent) -> BatchShape:
        return self.gram.batch_shape

    def compute_suprema(self, batch: MultiplierBatch, options: SupremumOptions) -> Suprema:
        lower, upper, fractions = stop_gradient(self)._bound_forms(stop_gradient(batch), options)
        roots = lower**0.5
        if is_tracing():
            build_kernel = Partial(Radial.replace_gamma, self.interval.lowest)
            kernels = DrawKernels(build_kernel, self.interval.interpolate_gamma(fractions))
            sample = KernelSample.from_traced_gram(self.gram)
            multipliers = load_traced_draws(batch, self.gram.dtype)
            roots = attach_root_gradient(roots, kernels, sample, multipliers)
        radius = self.radius.astype(self.gram.dtype)
        return Suprema(radius * roots, upper_value=radius * upper**0.5)

    def _bound_forms(self, batch: MultiplierBatch, options: SupremumOptions) -> FormBounds:
        """Interpolate q on each panel of the interval.

        Between two angles, a polynomial of degree N rises by at most (N step)^2 / 8 of its
        maximum norm, by Bernstein's inequality.
        """
        interval, dtype = self.interval, self.gram.dtype
        degree = choose_degree(interval.lowest, round_up_to_bucket(batch.row_count))
        nodes, interpolation = _build_interpolation(degree)
        lebesgue_constant = np.abs(interpolation).sum(1).max() * 1.001
        overshoot = (degree * math.pi / ANGLE_COUNT) ** 2 / 8
        xp = get_namespace(interval)
        panel_count = xp.ceil(interval.log_length / PANEL_LENGTH).clip(1).astype(np.int32)
        ratios = xp.exp((nodes - 1) / 2 * interval.log_length / panel_count).astype(dtype)
        moments = compute_moments(self.gram, batch)

        def add_panel(index: Numeric, limits: FormBounds) -> FormBounds:
            gamma = interval.get_kernel((index + 1) / panel_count).gamma
            kernel = eqx.tree_at(lambda kernel: kernel.gamma, self.gram.kernel, gamma)
            gram = self.gram._replace(kernel=kernel)
            forms = compute_forms_at_gammas(gram, batch, moments, ratios, options.tolerance)
            xp = get_namespace(forms)
            max_form = forms.max(0)
            curve = multiply_matrices(interpolation.astype(dtype), forms - max_form)
            interpolated_maximum = max_form + curve.max(0)
            error = (INTERPOLATION_ERROR + lebesgue_constant * FLOAT32_ERROR) * moments.square_sums
            error += 4 * FLOAT32_ERROR * max_form
            variation = lebesgue_constant * (max_form - forms.min(0))
            lower = xp.maximum(max_form, interpolated_maximum - error).astype(dtype)
            upper = (interpolated_maximum + error + overshoot * variation).astype(dtype)
            position = (xp.cos(curve.argmax(0) * (math.pi / ANGLE_COUNT)) + 1) / 2
            fraction = ((index + position) / panel_count).astype(dtype)
            return FormBounds(
                xp.maximum(limits.lower, lower),
                xp.maximum(limits.upper, upper),
                xp.where(lower > limits.lower, fraction, limits.fraction),
            )

        zeros = np.zeros(batch.draw_count, dtype)
        return fold_range(add_panel, panel_count, FormBounds(zeros, zeros, zeros))

    def compute_profile(self, query: BoundQuery, children: tuple[Profile, ...]) -> Profile:
        """The largest q is at most the mean of its endpoint values plus half the integral of |q'|.

        K' has a zero diagonal, so E|q'| <= sqrt(2) |K'|_F. Let m be the kernel's steepest slope in
        u, and l the interval's length. Each entry falls by at most 1, so the integral of |K'|_F is
        at most n min(l m, sqrt(l m)). Entries are largest at the minimum gamma, so its bound on the
        width holds for all.
        """
        lowest = self.lowest_ball.compute_profile(query, children)
        decrease = self.interval.log_length * self.interval.lowest.max_log_gamma_slope
        variation = get_namespace(decrease).minimum(decrease, compute_safe_root(decrease))
        bound = multiply_bounds((1 + variation / math.sqrt(2)) ** 0.5, lowest.bound)
        return lowest._replace(bounds={"the trace bound, with the variation in gamma": bound})


def choose_degree(kernel: Radial, row_count: int) -> int:
    """The minimum degree N at which the interpolation error is at most INTERPOLATION_ERROR.

    A function bounded by M in the Bernstein ellipse of size r is interpolated within
    4 M r^-N / (r - 1) (Trefethen, Approximation Theory and Approximation Practice, Theorem 8.2).
    With errors of e in the entries, the error in q is at most e (sum |s_i|)^2 <= e n sum s_i^2.
    """
    half_width, max_abs_value = kernel.analytic_strip
    height = half_width / (PANEL_LENGTH / 2)
    ratio = height + math.hypot(1, height)
    error_at_degree_zero = 4 * max_abs_value * row_count / (ratio - 1)
    return math.ceil(math.log(error_at_degree_zero / INTERPOLATION_ERROR, ratio))


@functools.cache
def _build_interpolation(degree: int) -> tuple[np.ndarray, np.ndarray]:
    """Chebyshev's extreme points, and the matrix from values there to values at uniform angles."""
    nodes = np.cos(np.linspace(0, np.pi, degree + 1))
    points = np.cos(np.linspace(0, np.pi, ANGLE_COUNT + 1))
    vandermonde = np.polynomial.chebyshev.chebvander
    return nodes, vandermonde(points, degree) @ np.linalg.inv(vandermonde(nodes, degree))
