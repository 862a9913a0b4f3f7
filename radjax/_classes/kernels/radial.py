"""Kernels that depend only on the distance between two rows."""

import math
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike
from numpy.typing import ArrayLike

from ..._core import checks
from ..._core.array_api import get_namespace, pad_last_axis
from ..._core.arrays import Rows
from ..._core.numerics import compute_safe_root, multiply_matrices, round_to_dtype
from ..._core.types import AnyArray
from ..._ops.control_flow import fold_range, select_branch
from ..._ops.split_precision import SplitPrecisionArray
from .functions import FLOAT64_EIGENVALUE_RTOL, BoundKernel, KernelFunction
from .gammas import check_gamma_count, format_gamma, parse_gamma

FEATURES_PER_STEP = 32


class EmbeddedRows(NamedTuple):
    """Centered and scaled rows, as the left and the right operand of a matrix product."""

    left: AnyArray  # (rows, features)
    right: Any = None  # (features, rows); None if distances are not computed from a product
    magnitudes: Any = None  # (rows,); the rounding error of a distance is proportional to these


@jax.custom_jvp
def _take_magnitude(difference: Array) -> Array:
    """As `abs`, with slope 0 at 0, so that the gradient at a tie does not depend on row order."""
    return abs(difference)


_take_magnitude.defjvps(lambda tangent, _, difference: tangent * jnp.sign(difference))


def _sum_over_features(
    function: Callable[[AnyArray], AnyArray], left: AnyArray, right: AnyArray
) -> AnyArray:
    """Return sum_k function(left[i, k] - right[j, k]).

    The loop over features bounds the memory in case XLA does not fuse the sum.
    """
    xp = get_namespace(left)
    feature_count = left.shape[1]
    step_count = feature_count if xp is np else math.ceil(feature_count / FEATURES_PER_STEP)
    padded_count = feature_count + -feature_count % step_count
    left_steps, right_steps = (
        pad_last_axis(rows, padded_count).T.reshape(step_count, -1, len(rows))
        for rows in (left, right)
    )

    def add_features(index: int | Array, total: AnyArray) -> AnyArray:
        return total + function(left_steps[index][:, :, None] - right_steps[index][:, None]).sum(0)

    if xp is not np:  # a backward pass must not store every difference
        add_features = jax.checkpoint(add_features, prevent_cse=False)
    return fold_range(add_features, step_count, xp.zeros((len(left), len(right)), left.dtype))


class Radial(KernelFunction):
    """A function of the distance between two rows, after centering and scaling them.

    With `gamma=(low, high)`, `gamma` holds `low` and `max_gamma` holds `high`, and a `Kernel` is
    the union of the balls for all gammas in that interval.
    """

    gamma: Array
    max_gamma: Array | None

    has_unit_diagonal: ClassVar[bool] = True

    def __init__(self, gamma: ArrayLike = 1.0) -> None:
        self.gamma, self.max_gamma = parse_gamma(gamma)

    @property
    def analytic_strip(self) -> tuple[float, float]:
        """A half-width, and a bound on |k| for complex ln(gamma) that close to the real axis."""
        return math.pi / 2, 1.0

    @property
    def max_log_gamma_slope(self) -> float:
        """An upper bound on the slope in ln(gamma), which is t exp(-t) for an exponential."""
        return 1 / math.e

    @property
    def _is_nonsmooth_at_zero(self) -> bool:
        """Whether the slope in the squared distance is unbounded, which amplifies rounding."""
        return False

    @property
    def supports_float32(self) -> bool:
        return not self._is_nonsmooth_at_zero

    def is_accurate_in_float32(self, rows: SplitPrecisionArray, origin: AnyArray) -> AnyArray:
        features = self._compute_features(rows, origin, np.float32)
        return self._compute_magnitudes(features).max() <= 32

    def get_eigenvalue_rtol(self, row_count: int) -> float:
        return FLOAT64_EIGENVALUE_RTOL * (100 if self._is_nonsmooth_at_zero else 1)

    def bind_sample(self, x: Rows) -> BoundKernel:
        check_gamma_count(self.gamma, x.shape[1])
        return super().bind_sample(x)

    def replace_gamma(self, gamma: AnyArray) -> Radial:
        return eqx.tree_at(lambda kernel: kernel.gamma, self, gamma)

    def _compute_scale(self, gamma: Array) -> Array:
        """Return the factor by which the features are multiplied."""
        return gamma

    def _evaluate_kernel(self, negative_distances: AnyArray) -> AnyArray:
        """Return the kernel's values from the result of `compute_negative_distances`."""
        return get_namespace(negative_distances).exp(negative_distances)

    def _compute_magnitudes(self, features: AnyArray) -> Any:
        return (features * features).sum(-1)

    def _compute_features(
        self, rows: SplitPrecisionArray, origin: AnyArray | None, dtype: DTypeLike
    ) -> AnyArray:
        """Return the centered and scaled rows, rounded to `dtype`.

        A 16-bit dtype rounds only the rows, so a tile is still a Gram matrix with a unit diagonal.
        """
        wide_dtype = np.float64 if dtype == np.float64 else np.float32
        scale = self._compute_scale(self.gamma.astype(wide_dtype))
        return round_to_dtype(scale * rows.combine(wide_dtype, origin), dtype)

    def embed(
        self, rows: SplitPrecisionArray, origin: AnyArray | None, dtype: DTypeLike
    ) -> EmbeddedRows:
        features = self._compute_features(rows, origin, dtype)
        magnitudes = self._compute_magnitudes(features)
        if dtype != np.float32:
            features = features.astype(dtype)
            return EmbeddedRows(features, 2 * features.T, magnitudes)
        # With two extra columns, one product gives 2 a.b - |a|^2 - |b|^2, which saves tile passes.
        xp = get_namespace(features)
        extra_columns = xp.stack([-magnitudes, xp.ones_like(magnitudes)], 1)
        left = xp.concatenate([2 * features, extra_columns], 1)
        right = xp.concatenate([features, extra_columns[:, ::-1]], 1)
        return EmbeddedRows(left, right.T, magnitudes)

    def compute_negative_distances(
        self, left: EmbeddedRows, right: EmbeddedRows, dtype: DTypeLike
    ) -> AnyArray:
        """Return -|a - b|^2, as 2 a.b - |a|^2 - |b|^2 unless that would cancel too many digits."""
        if dtype == np.float32:
            return multiply_matrices(left.left, right.right)
        xp = get_namespace(left, right)

        def compute_from_products() -> AnyArray:
            magnitude_sums = left.magnitudes[:, None] + right.magnitudes
            distances = multiply_matrices(left.left, right.right) - magnitude_sums
            if dtype != np.float64:
                return distances
            return xp.where(distances < -16 * np.finfo(float).eps * magnitude_sums, distances, 0)

        if dtype != np.float64:
            return compute_from_products()
        limit = 1e3 if self._is_nonsmooth_at_zero else 1e8
        return select_branch(
            (left.magnitudes.max() < limit) & (right.magnitudes.max() < limit),
            compute_from_products,
            lambda: -_sum_over_features(xp.square, left.left, right.left),
        )

    def compute_tile(self, left: EmbeddedRows, right: EmbeddedRows, dtype: DTypeLike) -> AnyArray:
        return self._evaluate_kernel(self.compute_negative_distances(left, right, dtype))

    def evaluate_at_ratio(self, negative_distances: AnyArray, ratio: AnyArray) -> AnyArray:
        """Return the kernel's values at `ratio * gamma`."""
        return self._evaluate_kernel(negative_distances * ratio.astype(negative_distances.dtype))

    def compute_feature_norms(self, rows: SplitPrecisionArray) -> AnyArray:
        return get_namespace(rows).ones(len(rows.high), rows.high.dtype)

    def describe(self) -> str:
        return f"{type(self).__name__}(gamma={format_gamma(self.gamma, self.max_gamma)})"


class RBF(Radial):
    """The Gaussian kernel `exp(-gamma * |x - y|^2)`, for use in `Kernel`.

    Args:
        gamma: A positive number. An array of shape `(d,)` gives the kernel
            `exp(-sum_j gamma_j (x_j - y_j)^2)`, in which a zero entry ignores that feature. A tuple
            or list `(low, high)` gives the union of the balls for every gamma in that interval.

    Examples:
        >>> import numpy as np
        >>> import radjax as rj
        >>> round(float(rj.upper_bound(rj.Kernel(rj.RBF(0.5)), np.arange(100.0))), 3)
        0.2
        >>> rj.RBF((0.1, 10))
        RBF(gamma=(0.1, 10))
    """

    def __init__(self, gamma: ArrayLike = 1.0) -> None:
        super().__init__(gamma)

    def _compute_scale(self, gamma: Array) -> Array:
        # The addend changes no entry, and gives a zero gamma a finite gradient.
        return get_namespace(gamma).sqrt(gamma + 1e-100 if gamma.dtype == np.float64 else gamma)


class Laplacian(Radial):
    """The kernel `exp(-gamma * |x - y|_1)`, as in scikit-learn, for use in `Kernel`.

    For the Euclidean distance, use `Matern(nu=0.5)`.

    Args:
        gamma: A positive number. An array of shape `(d,)` gives the kernel
            `exp(-sum_j gamma_j |x_j - y_j|)`, in which a zero entry ignores that feature. A tuple
            or list `(low, high)` gives the union of the balls for every gamma in that interval.

    Examples:
        >>> import radjax as rj
        >>> cls = rj.Kernel(rj.Laplacian(0.5))
        >>> round(rj.rademacher(cls, [[0, 0], [1, 1]], key=0, draws="all").value, 3)
        1.389
    """

    # An l1 distance is not a matrix product, so NumPy computes it slowly.
    max_host_entries: ClassVar[int] = 2**13

    def _compute_magnitudes(self, features: AnyArray) -> Any:
        return abs(features).sum(-1)

    def embed(
        self, rows: SplitPrecisionArray, origin: AnyArray | None, dtype: DTypeLike
    ) -> EmbeddedRows:
        return EmbeddedRows(self._compute_features(rows, origin, dtype))

    def compute_negative_distances(
        self, left: EmbeddedRows, right: EmbeddedRows, dtype: DTypeLike
    ) -> AnyArray:
        take_magnitude = abs if get_namespace(left) is np else _take_magnitude
        return -_sum_over_features(take_magnitude, left.left, right.left)


class Matern(Radial):
    """The Matern kernel with length scale `1 / gamma`, for use in `Kernel`.

    With `t = sqrt(2 * nu) * gamma * |x - y|`, it is `exp(-t)` for `nu=0.5`, `(1 + t) exp(-t)` for
    `nu=1.5`, and `(1 + t + t^2 / 3) exp(-t)` for `nu=2.5`.

    Args:
        gamma: A positive number. An array of shape `(d,)` gives feature `j` the length scale
            `1 / gamma_j`, and a zero entry ignores that feature. A tuple or list `(low, high)`
            gives the union of the balls for every gamma in that interval.
        nu: The smoothness: 0.5, 1.5 or 2.5. The limit for infinite `nu` is `RBF`.

    Examples:
        >>> import radjax as rj
        >>> cls = rj.Kernel(rj.Matern(gamma=1.0, nu=0.5))
        >>> round(rj.rademacher(cls, [0.0, 1.0], key=0, draws="all").value, 3)
        1.389
    """

    nu: float = eqx.field(static=True)

    def __init__(self, gamma: ArrayLike = 1.0, nu: float = 1.5) -> None:
        super().__init__(gamma)
        self.nu = checks.validate_real("nu", nu)
        if self.nu not in (0.5, 1.5, 2.5):
            raise ValueError(f"nu must be 0.5, 1.5 or 2.5, but is {nu}; for infinite nu, use RBF")

    @property
    def _is_nonsmooth_at_zero(self) -> bool:
        return self.nu == 0.5

    @property
    def analytic_strip(self) -> tuple[float, float]:
        # With c = cos(half-width), the polynomial at |t| is at most c^-degree times that at Re(t).
        return 1.45, math.cos(1.45) ** (0.5 - self.nu)

    @property
    def max_log_gamma_slope(self) -> float:
        # The maxima of t exp(-t), t^2 exp(-t) and (t^2 + t^3) exp(-t) / 3, rounded up.
        return {0.5: 0.368, 1.5: 0.542, 2.5: 0.605}[self.nu]

    def _compute_scale(self, gamma: Array) -> Array:
        return math.sqrt(2 * self.nu) * gamma

    def _evaluate_kernel(self, negative_distances: AnyArray) -> AnyArray:
        t = compute_safe_root(-negative_distances)
        polynomial = 1 + t if self.nu > 1 else 1
        if self.nu > 2:
            polynomial += t * t / 3
        return get_namespace(t).exp(-t) * polynomial

    def evaluate_at_ratio(self, negative_distances: AnyArray, ratio: AnyArray) -> AnyArray:
        return super().evaluate_at_ratio(negative_distances, ratio * ratio)

    def describe(self) -> str:
        return f"Matern(gamma={format_gamma(self.gamma, self.max_gamma)}, nu={self.nu:g})"
