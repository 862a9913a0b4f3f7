"""RBF kernels with one gamma per feature, each in its own interval."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from numpy.typing import ArrayLike

from ..._core import checks
from ..._core.array_api import get_namespace
from ..._core.arrays import Rows, check_sample_fits, get_float_dtype
from ..._core.numerics import compute_norm, guard_divisor, multiply_matrices, stop_gradient
from ..._core.types import AnyArray
from ..._ops.control_flow import select_branch
from ..._ops.differentiable_forms import DrawKernels, KernelSample
from ..._ops.program import copy_to_device, jit
from ..._ops.row_chunks import estimate_column_means
from ..._ops.split_precision import SplitPrecisionArray
from ..._ops.tile_pairs import WeightedRows, get_pair_tile_rows
from ..._ops.tiling import floor_power_of_two, pad_rows, view_on_host
from ..._solvers.constraints import Constraint
from ..._solvers.stopping import StoppingConfig
from ..profile import Profile
from .ard_bounds import GammaBox
from .family import AbstractKernelFamily, BoundFamily, SearchBudget, check_dense_sample
from .functions import KernelFunction
from .gammas import format_gamma, parse_gamma_box
from .radial import RBF

# Up to this sum_k high_k x_k^2, a float32 matrix product gives distances within about 0.003.
MAX_PRODUCT_MAGNITUDE = 3e4
MAX_EXPONENT = 80.0  # exp(-80) is a normal float32 number
# A coordinate is logarithmic in gamma above this over the feature's variance, and linear below.
LINEAR_RANGE = 0.1
STEP_SCALE = 3.0  # the unit of the step size, in those coordinates
MAX_FLOAT32_SCALE = 1e15
MAX_MEDIUM_COST = 2**25  # multiplications in one s'Ks
# Screened starts are near their maxima, so a restart needs fewer steps than a network's.
MEDIUM_SAMPLE_CONFIG = StoppingConfig(8, 2, 4, 1e-3, 3e-3, False)
LARGE_SAMPLE_CONFIG = StoppingConfig(4, 2, 3, 1e-3, 3e-3, True)


class ARD(AbstractKernelFamily):
    """The kernels `exp(-sum_j gamma_j (x_j - y_j)^2)` for all `low <= gamma <= high`.

    This is automatic relevance determination. `Kernel(ARD(low, high))` is the union of the balls of
    these kernels. Its suprema come from gradient ascent over the gammas, so they are lower bounds.
    Its upper bound is proved and finite.

    Args:
        low: A non-negative number, or one for each feature. At 0, a kernel may ignore the feature.
        high: A number that is at least `low`, or one for each feature.

    Raises:
        ValueError: If a limit is negative or not finite, `low` exceeds `high`, or `high` is all 0.

    Examples:
        >>> import radjax as rj
        >>> cls = rj.Kernel(rj.ARD(0.0, [1.0, 2.0]))
        >>> round(float(rj.suprema(cls, [[0, 0], [1, 1]], [[1, -1]])[0]), 3)
        1.379
    """

    low: Array
    high: Array

    def __init__(self, low: ArrayLike, high: ArrayLike) -> None:
        self.low, self.high = parse_gamma_box(low, high)

    @property
    def max_feature_norm(self) -> AnyArray:
        return np.asarray(1.0)

    def bind_sample(self, x: Rows, padded_row_count: int) -> BoundFamily:
        check_dense_sample("ARD", x)
        check_sample_fits(x, 12)
        feature_count = x.shape[1]
        for name, limit in ("low", self.low), ("high", self.high):
            if limit.ndim and len(limit) != feature_count:
                raise ValueError(
                    f"ARD's {name} has {len(limit):,} entries, but x has {feature_count:,} features"
                )
        x = view_on_host(x)
        dtype = get_float_dtype(x)
        origin = estimate_column_means(x).astype(dtype)
        rows = SplitPrecisionArray.from_array(pad_rows(x, padded_row_count, x.dtype))
        sample = copy_to_device(KernelSample(rows, origin, get_pair_tile_rows()))
        low, high = (
            get_namespace(limit).broadcast_to(limit, (feature_count,))
            for limit in (self.low, self.high)
        )
        rows, coordinates, is_product_accurate = _scale_sample(*stop_gradient((sample, low, high)))
        return BoundARD(
            sample=sample,
            rows=rows,
            row_count=padded_row_count,
            constraint=coordinates,
            initial_params=np.zeros(feature_count, dtype),
            max_feature_norm=self.max_feature_norm,
            box=GammaBox(low, high, sample),
            is_product_accurate=(
                is_product_accurate if checks.is_tracing() else bool(is_product_accurate)
            ),
        )

    def describe(self) -> str:
        return f"ARD(low={format_gamma(self.low)}, high={format_gamma(self.high)})"


class LogBox(Constraint):
    """The points `0 <= t <= lengths`, where `gamma = low + rates * (exp(t) - 1)`.

    Gammas are in the units of features that are divided by `scales`.
    """

    low: Array
    rates: Array
    lengths: Array
    scales: Array

    def project(self, params: Array) -> Array:
        return params.clip(0, self.lengths)

    def compute_step_scales(self, params: Array) -> Array:
        return jnp.minimum(compute_norm(self.lengths), STEP_SCALE)

    def compute_gammas(self, params: Array) -> Array:
        return self.low + self.rates * jnp.expm1(params)


@jit
def _scale_sample(sample: KernelSample, low: Array, high: Array) -> tuple[Array, LogBox, Array]:
    """Standardize the features, which keeps every step within the range of float32."""
    dtype = sample.rows.high.dtype
    centered = sample.rows.combine(dtype, sample.origin)
    scales = guard_divisor(compute_norm(centered, axis=0) / len(centered) ** 0.5)
    low, high = (
        jnp.minimum(jnp.sqrt(limit.astype(dtype)) * scales, MAX_FLOAT32_SCALE) ** 2
        for limit in (low, high)
    )
    rates = jnp.minimum(low + LINEAR_RANGE, guard_divisor(high))
    box = LogBox(low, rates, jnp.log1p((high - low) / rates), scales)
    rows = centered / scales
    return rows, box, (high * rows**2).sum(1).max() <= MAX_PRODUCT_MAGNITUDE


class BoundARD(BoundFamily):
    constraint: LogBox
    box: GammaBox
    is_product_accurate: Any  # a bool, unless it is traced

    @property
    def cost_per_row(self) -> int:
        return self.row_count * (self.rows.shape[1] + 8)

    @property
    def tile_entries(self) -> int:
        return min(self.sample.tile_rows, self.row_count) ** 2 * (self.rows.shape[1] + 2)

    def choose_budget(self) -> SearchBudget:
        cost = self.row_count * self.cost_per_row
        feature_count = self.rows.shape[1]
        return SearchBudget(
            candidate_count=floor_power_of_two(min(2**33 / cost, 64 * feature_count), 64, 512),
            restart_count=floor_power_of_two(min(2**28 / cost, 4 * feature_count), 4, 16),
            config=LARGE_SAMPLE_CONFIG if cost > MAX_MEDIUM_COST else MEDIUM_SAMPLE_CONFIG,
        )

    def compute_tile(self, params: Array, left: Array, right: Array) -> Array:
        terms = self.constraint.compute_gammas(params) * jnp.square(left[:, None] - right)
        return jnp.exp(-jnp.minimum(terms.sum(2), MAX_EXPONENT))

    def compute_diagonal(self, params: Array) -> Array:
        return jnp.ones_like(self.rows[:, 0])

    def create_candidate(self, noise: Array, uniforms: Array) -> Array:
        """Raise a random subset of the gammas, since maxima mostly have few of them above `low`."""
        feature_count = len(noise)
        subset_size = (feature_count + 1) ** (uniforms[0] ** 1.5)
        ranks = noise.argsort().argsort()
        # A gamma near 1 suits one standardized feature, and a subset shares that total.
        jitter = 0.5 + 7 * noise % 0.35  # almost independent of the ranks
        gamma = 10 ** (3 * uniforms[1] - 1) / subset_size * jnp.exp(jitter)
        box = self.constraint
        point = jnp.log1p(jnp.maximum(gamma - box.low, 0) / box.rates)
        return box.project(jnp.where(ranks + 1 <= subset_size, point, 0))

    def select_kernels(self, params: Array, multipliers: Array) -> DrawKernels:
        return _select_kernels(self.constraint, self.box.low, self.box.high, params)

    def compute_unit_profile(self, row_count: int) -> Profile:
        return self.box.compute_profile(row_count)

    def find_dominating_kernel(self) -> tuple[KernelFunction, float] | None:
        return self.box.find_dominating_kernel()

    def compute_forms(self, params: Array, multipliers: Array) -> Array:
        def compute_tile_forms(left: WeightedRows, right: WeightedRows) -> Array:
            tile = _compute_off_diagonal_tile(left, right)
            return (multiply_matrices(tile, right.weights) * left.weights).sum(0)

        def compute_from_products() -> Array:
            forms = self.sum_tiles(compute_tile_forms, multipliers, self._embed_rows(params))
            return forms + jnp.square(multipliers).sum(0)

        return select_branch(
            self.is_product_accurate,
            compute_from_products,
            lambda: BoundFamily.compute_forms(self, params, multipliers),
        )

    def compute_form_and_grad(self, params: Array, multipliers: Array) -> tuple[Array, Array]:
        """The derivative of s'Ks in gamma_k is -sum_ij s_i s_j K_ij (x_ik - x_jk)^2.

        With the square expanded, that takes one product of each tile with [s, s x], and one with s.
        Components that point out of the box are dropped, or they would shorten normalized steps.
        """

        def differentiate_tile(left: WeightedRows, right: WeightedRows) -> tuple[Array, Array]:
            tile = _compute_off_diagonal_tile(left, right)
            a, b = left.rows[0], right.rows[0]
            columns = right.weights[:, None] * jnp.concatenate([jnp.ones_like(b[:, :1]), b], 1)
            products = left.weights[:, None] * multiply_matrices(tile, columns)
            column_sums = right.weights * multiply_matrices(left.weights, tile)
            terms = a * (2 * products[:, 1:] - a * products[:, :1]) - column_sums[:, None] * b * b
            return products[:, 0].sum(), terms.sum(0)

        def differentiate_from_products() -> tuple[Array, Array]:
            form, slopes = self.sum_tiles(differentiate_tile, multipliers, self._embed_rows(params))
            gradient = slopes * self.constraint.rates * jnp.exp(params)
            return form + jnp.square(multipliers).sum(), gradient

        form, gradient = select_branch(
            self.is_product_accurate,
            differentiate_from_products,
            lambda: BoundFamily.compute_form_and_grad(self, params, multipliers),
        )
        is_blocked = jnp.where(gradient > 0, params >= self.constraint.lengths, params <= 0)
        return form, jnp.where(is_blocked, 0, gradient)

    def _embed_rows(self, params: Array) -> tuple[Array, Array, Array, Array]:
        """Return the rows, two factors whose product is -|a - b|^2, and the row indices."""
        scaled = self.constraint.compute_gammas(params) * self.rows
        magnitudes = (scaled * self.rows).sum(1, keepdims=True)
        ones = jnp.ones_like(magnitudes)
        left = jnp.concatenate([2 * scaled, -magnitudes, ones], 1)
        right = jnp.concatenate([self.rows, ones, -magnitudes], 1)
        return self.rows, left, right, jnp.arange(self.row_count)


def _compute_off_diagonal_tile(left: WeightedRows, right: WeightedRows) -> Array:
    """The diagonal is known to be 1, and its rounding errors would exceed the other entries."""
    (_, left_factor, _, left_indices), (_, _, right_factor, right_indices) = left.rows, right.rows
    exponents = multiply_matrices(left_factor, right_factor.T).clip(-MAX_EXPONENT / 2, 0)
    return jnp.where(left_indices[:, None] == right_indices, 0, jnp.exp(exponents))


@jit
def _select_kernels(
    coordinates: LogBox, low: AnyArray, high: AnyArray, params: Array
) -> DrawKernels:
    """A gamma at a limit is that limit, so it has the limit's gradient."""
    is_low, is_high = params <= 0, params >= coordinates.lengths
    limits = jnp.where(is_low, low, jnp.where(is_high, high, 0))
    roots = jnp.sqrt(coordinates.compute_gammas(params)) / coordinates.scales
    roots = stop_gradient(roots.clip(jnp.sqrt(low), jnp.sqrt(high)))
    return DrawKernels(
        Partial(_build_kernel, RBF()), (limits, jnp.where(is_low | is_high, 0, roots))
    )


def _build_kernel(template: RBF, params: tuple[AnyArray, AnyArray]) -> KernelFunction:
    """An interior gamma comes as its root, since on a large feature it may underflow float32."""
    limits, roots = params
    is_on_host = get_namespace(roots) is np
    dtype = np.float64 if is_on_host else jax.dtypes.canonicalize_dtype(np.float64)
    return template.replace_gamma(limits + roots.astype(dtype) ** 2)
