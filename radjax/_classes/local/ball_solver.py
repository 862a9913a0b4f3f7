"""The suprema and bounds of a localized l2 ball or kernel ball, in float64 on the host."""

import functools
import math
from typing import Any

import equinox as eqx
import numpy as np

from ..._core import checks
from ..._core.arrays import Rows, get_float_dtype, is_sparse
from ..._core.memory import check_fits
from ..._core.module import Module
from ..._core.numerics import ceil_divide
from ..._core.types import AnyArray
from ..._ops.split_precision import SplitPrecisionArray
from ...bounds._inequalities import bound_mean_absolute_sum
from ..base import FunctionClass
from ..kernels.ball import Kernel, bind_kernel
from ..kernels.functions import BoundKernel, KernelFunction, Pairwise, Precomputed
from ..linear import Linear
from .eigenbasis import MAX_DENSE_DIMENSION, Eigenbasis, SupremumFunction
from .gram_operators import FeatureGram, KernelGram
from .lanczos import KrylovBall, KrylovLimitError
lazy from ..._core.sparse import drop_empty_columns

MAX_KERNEL_ROWS = 2**17
MAX_LANCZOS_ROWS = 2**20
FLOAT32_RTOL, FLOAT64_RTOL = 1e-7, 1e-11  # of the minimization of the dual
BOUND_NAMES = (
    "Jensen's inequality in the eigenbasis",
    "the eigenvalue bound",
    "the trace bound of the whole ball",
)


class UnresolvedRadiusError(ValueError):
    """The localized suprema would depend on the rounding errors of the Gram matrix."""


def is_hilbert_ball(cls: FunctionClass) -> bool:
    if isinstance(cls, Kernel):
        return isinstance(cls.kernel, KernelFunction) and cls.exact
    return isinstance(cls, Linear) and cls.norm == 2


class BallInputs(Module):
    """A ball and its sample. Any of the arrays may be traced."""

    kernel: KernelFunction | None  # None for a linear class
    rows: Any
    radius: AnyArray
    bias: AnyArray | float
    dtype: np.dtype = eqx.field(static=True)  # of the results
    output_count: int = eqx.field(static=True, default=1)

    @classmethod
    def from_class(cls, ball: FunctionClass, x: Rows) -> BallInputs:
        if isinstance(ball, Linear):
            dtype = np.dtype(get_float_dtype(x))
            return cls(None, x, ball.radius, ball.bias, dtype, ball.output_count)
        assert isinstance(ball, Kernel) and isinstance(ball.kernel, KernelFunction)
        _check_row_count(len(x), MAX_KERNEL_ROWS, "a kernel's ball")
        kernel, rows, dtype, _ = bind_kernel(ball.kernel, x)
        if isinstance(kernel, Pairwise) and checks.is_tracing():  # a callback cannot run JAX code
            embedded = kernel.embed(SplitPrecisionArray.from_array(rows))
            matrix = kernel.compute_matrix(embedded, embedded)
            kernel, rows, _, _ = Precomputed(matrix).bind_sample(x)
        return cls(kernel, rows, ball.radius, 0.0, dtype)

    def decompose(self) -> Eigenbasis | KrylovBall:
        radius, bias = float(self.radius), float(self.bias)
        if self.kernel is not None:
            gram = KernelGram(BoundKernel(self.kernel, self.rows, self.dtype, on_host=True))
            if not math.isfinite(gram.compute_trace()):
                raise ValueError(
                    f"the values of {self.kernel!r} on this sample overflow, or are negative on "
                    "the diagonal; rescale the data"
                )
            if gram.row_count > MAX_DENSE_DIMENSION:
                return KrylovBall(gram, radius, bias)
            return Eigenbasis.from_gram(gram.compute_matrix(), radius, bias)
        if is_sparse(self.rows):
            rows = drop_empty_columns(self.rows).astype(np.float64)
        else:
            description = "a float64 copy of x for rj.localize"
            check_fits(8 * self.rows.size, description, "use fewer rows", on_host=True)
            rows = np.asarray(self.rows, np.float64)
        if basis := Eigenbasis.from_features(rows, radius, bias):
            return basis
        description = f"an l2 ball on more than {MAX_DENSE_DIMENSION:,} or ill-conditioned columns"
        _check_row_count(len(self.rows), MAX_LANCZOS_ROWS, description)
        return KrylovBall(FeatureGram(rows), radius, bias)


class BallSolver:
    """What all localizations of one ball on one sample share. To JAX it is one leaf."""

    def __init__(self, inputs: BallInputs) -> None:
        self.inputs = inputs
        self._last_draws: tuple[np.ndarray, SupremumFunction] | None = None

    @functools.cached_property
    def decomposition(self) -> Eigenbasis | KrylovBall:
        return self.inputs.decompose()

    @property
    def min_radius(self) -> float:
        """The minimum positive radius at which the relevant eigenvalues exceed their errors."""
        return self.decomposition.min_square_norm / len(self.inputs.rows)

    def compute_suprema(self, multipliers: np.ndarray, radius: float, rtol: float) -> np.ndarray:
        """Solve for (n, draws * outputs) `multipliers`."""
        draws = multipliers.reshape(len(multipliers), -1, self.inputs.output_count)
        if not (max_norm := self._validate_norm_limit(radius)):
            return np.zeros(draws.shape[1])
        if isinstance(ball := self.decomposition, KrylovBall):
            block_count = min(ceil_divide(multipliers.shape[1], ball.block_width), draws.shape[1])
            functions = map(self._bind_draws, np.array_split(draws, block_count, 1))
            try:
                if not ball.should_decompose:
                    return np.concatenate([function(max_norm, rtol) for function in functions])
            except KrylovLimitError:
                if not ball.can_decompose:
                    raise
            self._last_draws = None
            self.decomposition = ball.decompose()
        dual_rtol = FLOAT64_RTOL if self.inputs.dtype == np.float64 else FLOAT32_RTOL
        return self._bind_draws(draws)(max_norm, dual_rtol)

    def compute_bounds(self, radius: float) -> np.ndarray:
        """The bounds of BOUND_NAMES, followed by the width.

        The second is the first at t = 1/2, where gamma / p <= 2 min(1, gamma). It needs no bias.
        """
        if not (max_norm := self._validate_norm_limit(radius)):
            return np.zeros(len(BOUND_NAMES) + 1)
        spectrum, output_count = self.decomposition.spectrum, self.inputs.output_count
        row_count, bias = len(self.inputs.rows), float(self.inputs.bias)
        clipped_trace = np.minimum(spectrum.eigenvalues, max_norm**2).sum()
        bias_factor = math.sqrt(output_count * row_count)
        if output_count == 1:
            bias_factor = bound_mean_absolute_sum(row_count)
        ball_width = math.sqrt(self.decomposition.max_eigenvalue) + bias * math.sqrt(row_count)
        norm_bound = max_norm * math.sqrt(output_count * row_count)  # from |f| <= max_norm alone
        bounds = (
            min(spectrum.bound_root_mean_square(max_norm, output_count), norm_bound),
            math.inf if bias else math.sqrt(2 * output_count * clipped_trace),
            math.sqrt(output_count * spectrum.eigenvalues.sum()) + bias * bias_factor,
        )
        return np.array([*bounds, min(max_norm, ball_width)])

    def _bind_draws(self, draws: np.ndarray) -> SupremumFunction:
        """Reuse the last (n, draws, outputs) array's projection, as a search for a radius needs."""
        last = self._last_draws
        if last is None or not np.array_equal(last[0], draws):
            self._last_draws = last = None  # frees a Krylov basis before the next is built
            columns = np.asarray(draws, np.float64).reshape(len(draws), -1)
            last = draws, self.decomposition.bind_draws(columns, draws.shape[2])
            self._last_draws = last
        return last[1]

    def _validate_norm_limit(self, radius: float) -> float:
        if 0 < radius < self.min_radius:
            raise UnresolvedRadiusError(
                f"a localization radius of {radius:.3g} is below {self.min_radius:.3g}, the least "
                "for which the small eigenvalues of the Gram matrix on this sample exceed its "
                "rounding errors; standardize the columns of x, or replace a float32 kernel by a "
                "built-in one or a float64 Gram matrix"
            )
        return math.sqrt(len(self.inputs.rows) * radius)


def _check_row_count(row_count: int, max_row_count: int, description: str) -> None:
    if row_count > max_row_count:
        raise ValueError(
            f"rj.localize takes at most {max_row_count:,} rows for {description}, but x has "
            f"{row_count:,}; use a subsample"
        )
