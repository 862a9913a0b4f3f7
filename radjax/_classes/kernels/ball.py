"""The ball of a reproducing kernel Hilbert space."""

import math
from collections.abc import Callable, Sequence
from typing import ClassVar, cast

import equinox as eqx
import numpy as np
from jax import Array

from ..._core import checks
from ..._core.array_api import get_namespace
from ..._core.arrays import Rows, check_sample_fits, copy_arrays, is_sparse
from ..._core.numerics import compute_norm, multiply_bounds, stop_gradient
from ..._core.types import AnyArray, Numeric
from ..._ops.differentiable_forms import KernelSample, attach_root_gradient, load_traced_draws
from ..._ops.gram import GramMatrix
from ..._ops.multipliers import BatchShape, MultiplierBatch
from ..._ops.quadratic_forms import compute_form_roots
from ..._ops.split_precision import SplitPrecisionArray
from ..._ops.tiling import round_up_to_bucket
from ..._solvers.ascent import Ascent
from ..._solvers.parameterizations.base import Parameterization
from ...bounds._inequalities import compute_khintchine_lower_bound
from ..base import FunctionClass, GroupAwareClass
from ..profile import BoundQuery, Profile
from ..restriction import ClassInfo, Restriction, ValueRange
from ..suprema import Suprema, SupremumOptions
from .functions import (
    AbstractKernel,
    BoundKernel,
    KernelFunction,
    Pairwise,
    Polynomial,
    Precomputed,
)
from .radial import RBF, Laplacian, Matern, Radial
lazy from ..composite.unions import Hull, Union
lazy from .family import AbstractKernelFamily
lazy from .family_parameterization import FamilyParameterization
lazy from .family_restriction import FamilyRestriction
lazy from .gamma_interval import GammaGrid, GammaInterval, GammaIntervalRestriction
lazy from .parameterization import KernelParameterization
lazy from .sparse import bind_sparse_sample

MAX_KERNEL_COUNT = 256
SPARSE_KERNELS = (RBF, Laplacian, Matern, Polynomial, Precomputed)

KernelLike = AbstractKernel | Callable[[Array, Array], Array]
type KernelOrFamily = KernelFunction | AbstractKernelFamily


class Kernel(GroupAwareClass):
    """The functions of norm at most `radius` in a reproducing kernel Hilbert space.

    By the Cauchy-Schwarz inequality the supremum is exactly `radius * sqrt(s'Ks)`. Over an interval
    of gammas it is bounded from both sides instead, within a proved interpolation error. Over an
    `ARD` or a `KernelFamily`, gradient ascent finds it from below.

    Args:
        kernel: `RBF`, `Laplacian`, `Matern`, `Polynomial`, `Precomputed`, `ARD`,
            `KernelFamily`, or a positive semidefinite function `k(x, y)` of two rows, written with
            `jax.numpy`. With a list of kernels, the supremum is also over their convex
            combinations.
        radius: the bound on the norm.

    Examples:
        >>> import numpy as np
        >>> import radjax as rj
        >>> round(float(rj.upper_bound(rj.Kernel(rj.RBF(0.5)), np.arange(100.0))), 3)
        0.2
    """

    kernel: KernelOrFamily | tuple[KernelOrFamily, ...]
    radius: Array

    symmetric: ClassVar[bool] = True

    def __init__(self, kernel: KernelLike | Sequence[KernelLike], radius: Numeric = 1.0) -> None:
        arguments = kernel if isinstance(kernel, list | tuple) else [kernel]
        kernels = tuple(map(_validate_kernel, arguments))
        if not 1 <= len(kernels) <= MAX_KERNEL_COUNT:
            raise ValueError(
                f"a list of kernels must hold 1 to {MAX_KERNEL_COUNT}, but holds {len(kernels)}"
            )
        self.kernel = kernels[0] if len(kernels) == 1 else kernels
        self.radius = checks.validate_radius("radius", radius)

    @property
    def exact(self) -> bool:
        return all(
            isinstance(kernel, KernelFunction) and not _get_gamma_interval(kernel)
            for kernel in self._kernels
        )

    @property
    def requires_table(self) -> bool:
        return any(kernel.requires_table for kernel in self._kernels)

    @property
    def accepts_sparse(self) -> bool:
        return all(type(kernel) in SPARSE_KERNELS for kernel in self._kernels)

    def restrict_to_sample(self, x: Rows) -> Restriction:
        if isinstance(self.kernel, tuple):
            return self._build_hull().restrict_to_sample(x)
        if not isinstance(self.kernel, KernelFunction):
            return self._restrict_family(self.kernel, x)
        if interval := _get_gamma_interval(self.kernel):
            lowest = self._replace_kernel(interval.lowest)._restrict_kernel(interval.lowest, x)
            return GammaIntervalRestriction(
                self, len(x), interval, lowest, lowest.gram, self.radius
            )
        return self._restrict_kernel(self.kernel, x)

    def build_parameterization(self, x: Rows) -> Parameterization:
        if isinstance(self.kernel, tuple):
            return self._build_hull().build_parameterization(x)
        if not isinstance(self.kernel, KernelFunction):
            return FamilyParameterization(self.kernel.bind_sample(x, len(x)), self.radius)
        if interval := _get_gamma_interval(self.kernel):
            balls = map(self._replace_kernel, interval.list_grid_kernels())
            return GammaGrid(tuple(ball.build_parameterization(x) for ball in balls))
        check_sample_fits(x, 8)
        kernel, rows, dtype, _ = bind_kernel(self.kernel, x)
        split_rows = SplitPrecisionArray.from_array(rows)
        return KernelParameterization(kernel, split_rows, self.radius, dtype)

    def value_range(self) -> ValueRange | None:
        norms = [kernel.max_feature_norm for kernel in self._kernels]
        if any(norm is None for norm in norms):
            return None
        limit = float(self.radius) * float(np.max(np.array(norms)))
        return -limit, limit

    def describe(self) -> str:
        kernels = ", ".join(kernel.describe() for kernel in self._kernels)
        if isinstance(self.kernel, tuple):
            kernels = f"[{kernels}]"
        return f"Kernel({kernels}, radius={self.radius:g})"

    def select_rows(self, indices: np.ndarray, row_count: int) -> FunctionClass | None:
        return None if any(isinstance(kernel, Precomputed) for kernel in self._kernels) else self

    def get_observations(self, x: Rows) -> Rows:
        kernels = [kernel for kernel in self._kernels if isinstance(kernel, Precomputed)]
        grams = [kernel.matrix.high for kernel in kernels if kernel.matrix is not None]
        grams += [kernel.sparse_matrix.rows for kernel in kernels if kernel.sparse_matrix]
        return grams[0] if grams and math.prod(x.shape) == len(x) else x

    @property
    def _kernels(self) -> tuple[KernelOrFamily, ...]:
        return self.kernel if isinstance(self.kernel, tuple) else (self.kernel,)

    def _replace_kernel(self, kernel: KernelOrFamily) -> Kernel:
        return eqx.tree_at(lambda ball: ball.kernel, self, kernel)

    def _build_hull(self) -> FunctionClass:
        """The balls of all convex combinations of kernels form the convex hull of their balls."""
        return Hull((Union(tuple(map(self._replace_kernel, self._kernels))),))

    def _restrict_family(self, kernel: AbstractKernelFamily, x: Rows) -> Restriction:
        # A step's cost is quadratic in the padded row count, so a tiny sample gets less padding.
        next_power_of_two = max(1 << (len(x) - 1).bit_length(), 8)
        family = kernel.bind_sample(x, min(round_up_to_bucket(len(x)), next_power_of_two))
        dominating_ball = None
        if dominating := family.find_dominating_kernel():
            dominating_ball = (
                self._replace_kernel(dominating[0]).restrict_to_sample(x),
                dominating[1],
            )
        return FamilyRestriction(self, len(x), family, self.radius, dominating_ball)

    def _restrict_kernel(self, kernel: KernelFunction, x: Rows) -> KernelRestriction:
        gram = bind_kernel(kernel, x).build_gram_matrix()
        norms = np.ones(len(x)) if gram.kernel.has_unit_diagonal else gram.compute_feature_norms()
        return KernelRestriction(self, len(x), gram, norms)


class KernelRestriction(Restriction):
    function_class: Kernel
    gram: GramMatrix
    feature_norms: AnyArray  # sqrt(k(x, x)) for each row

    info: ClassVar[ClassInfo] = ClassInfo(
        "exact",
        "the kernel's quadratic form, in closed form",
        "the kernel is not positive semidefinite on these rows, or its values overflow",
    )

    def choose_batch_shape(self, solver: Ascent) -> BatchShape:
        return self.gram.batch_shape

    def compute_suprema(self, batch: MultiplierBatch, options: SupremumOptions) -> Suprema:
        gram = self.gram
        roots, is_rounded = compute_form_roots(
            stop_gradient(gram), stop_gradient(batch), options.tolerance, options.coarse_tolerance
        )
        if checks.is_tracing():
            sample = KernelSample.from_traced_gram(gram)
            multipliers = load_traced_draws(batch, gram.dtype)
            roots = attach_root_gradient(roots, gram.kernel, sample, multipliers)
        if not self.gram.kernel.has_unit_diagonal:
            roots = self._reject_underflow(roots)
        is_rounded = get_namespace(is_rounded).broadcast_to(is_rounded, roots.shape)
        return Suprema(self.function_class.radius.astype(roots.dtype) * roots, coarse=is_rounded)

    def compute_profile(self, query: BoundQuery, children: tuple[Profile, ...]) -> Profile:
        """The mean of s'Ks is trace(K), so Jensen's inequality bounds the mean of its root."""
        radius = self.function_class.radius
        trace_root = compute_norm(self.feature_norms)
        operator_root = self.gram.bound_operator_root()
        unit_width = get_namespace(trace_root, operator_root).minimum(operator_root, trace_root)
        trace_bound = multiply_bounds(radius, trace_root)
        max_abs_value = radius * self.feature_norms.max()
        return Profile(
            bounds={"the trace bound": trace_bound},
            envelope=trace_bound,
            width=multiply_bounds(radius, unit_width),
            floor=compute_khintchine_lower_bound(trace_bound),
            seen=(-max_abs_value, max_abs_value),
        )

    def compute_root_mean_squares(self, profile: Profile) -> tuple[float, ...]:
        return (float(profile.envelope),)

    def split_radius(self) -> tuple[Restriction, float] | None:
        radius = float(self.function_class.radius)
        unit_ball = eqx.tree_at(lambda ball: ball.function_class.radius, self, np.asarray(1.0))
        return (unit_ball, radius) if radius else None

    def _reject_underflow(self, roots: AnyArray) -> AnyArray:
        """The roots are rounded before the radius multiplies them, so it cannot restore a zero."""
        trace_root = compute_norm(self.feature_norms)
        is_underflow = (trace_root > 0) & (trace_root < checks.MIN_MAGNITUDE / 100)
        if not checks.is_traced(is_underflow) and is_underflow:
            raise ValueError(
                f"the values of {self.function_class.kernel!r} on this sample underflow; "
                "rescale the data"
            )
        return get_namespace(is_underflow, roots).where(is_underflow, math.nan, roots)


def bind_kernel(kernel: KernelFunction, x: Rows) -> BoundKernel:
    if is_sparse(x) or (isinstance(kernel, Precomputed) and kernel.sparse_matrix):
        return bind_sparse_sample(kernel, x)
    return kernel.bind_sample(x)


def _get_gamma_interval(kernel: KernelFunction) -> GammaInterval | None:
    if not isinstance(kernel, Radial) or kernel.max_gamma is None:
        return None
    lowest = eqx.tree_at(lambda kernel: kernel.max_gamma, kernel, None)
    return GammaInterval(lowest, kernel.max_gamma)


def _validate_kernel(kernel: object) -> KernelOrFamily:
    if isinstance(kernel, AbstractKernel):
        return cast(KernelOrFamily, kernel)
    if isinstance(kernel, type) or not callable(kernel):
        name = (
            f"the class {kernel.__name__} itself"
            if isinstance(kernel, type)
            else type(kernel).__name__
        )
        raise TypeError(
            "kernel must be one such as RBF(0.5), Precomputed(gram) or a function k(x, y), or a "
            f"list of them, not {name}"
        )
    return Pairwise(copy_arrays(kernel))
