"""Positive semidefinite kernels, each of which computes its Gram matrix one tile at a time."""

import abc
import math
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import eval_context
from jax.typing import DTypeLike
from numpy.typing import ArrayLike

from ..._core import checks
from ..._core.array_api import get_namespace
from ..._core.arrays import (
    Rows,
    SparseMatrix,
    convert_to_table,
    get_float_dtype,
    is_sparse,
    loses_precision,
    split_row_chunks,
    subsample_rows,
)
from ..._core.memory import check_fits
from ..._core.module import Module
from ..._core.numerics import compute_norm, compute_safe_root, multiply_matrices
from ..._core.pytree import PartitionedPytree, index_leaves, partition_pytree
from ..._core.types import AnyArray, PyTree
from ..._ops.gram import GramMatrix
from ..._ops.program import copy_to_host, jit
from ..._ops.split_precision import SplitPrecisionArray
from ..._ops.surrogate_gradients import hoist_closure_tracers
from ..._ops.tiling import pad_rows, round_up_to_bucket, should_run_on_host, view_on_host
from .gammas import check_gamma_count, format_gamma, parse_gamma
lazy from ..._core.sparse import FrozenRows, convert_to_sparse_rows
lazy from .sparse_gram_check import check_sparse_gram

MAX_CHECKED_ROWS = 256  # on which a user's function is tested for positive semidefiniteness
# Relative errors in the entries of a Gram matrix that was computed in float32.
INDEPENDENT_ENTRY_RTOL = 2e-5
CORRELATED_ENTRY_RTOL = 2e-7
FLOAT64_EIGENVALUE_RTOL = 1e-9

type SparseGramMatrix = FrozenRows  # as an alias, it defers the import


class BoundKernel(NamedTuple):
    """A kernel that has been validated on a sample, with its input rows and its result dtype."""

    kernel: KernelFunction
    rows: Rows
    dtype: np.dtype
    on_host: bool

    def build_gram_matrix(self) -> GramMatrix:
        return GramMatrix.from_rows(*self)


class AbstractKernel(Module):
    """What `Kernel` accepts: one kernel, or a family of them."""

    requires_table: ClassVar[bool] = True

    @property
    @abc.abstractmethod
    def max_feature_norm(self) -> Any:
        """An upper bound on sqrt(k(x, x)) for every possible row, or None."""

    @abc.abstractmethod
    def describe(self) -> str: ...

    def __repr__(self) -> str:
        return type(self).__name__ if checks.is_traced(self) else self.describe()


class KernelFunction(AbstractKernel):
    """The base class of kernels. `TileKernel` documents the methods that compute tiles."""

    has_unit_diagonal: ClassVar[bool] = False  # k(x, x) = 1 for every possible x
    supports_float64: ClassVar[bool] = True
    max_host_entries: ClassVar[int] = 2**19  # of a sample whose Gram matrix NumPy computes

    @property
    def max_feature_norm(self) -> float | None:
        return 1.0 if self.has_unit_diagonal else None

    def bind_sample(self, x: Rows) -> BoundKernel:
        """Validate the kernel against `x`, and choose the result dtype and the device."""
        on_host = should_run_on_host(x.shape, self.max_host_entries)
        return BoundKernel(self, x, np.dtype(get_float_dtype(x)), on_host)

    @abc.abstractmethod
    def embed(
        self, rows: SplitPrecisionArray, origin: AnyArray | None, dtype: DTypeLike
    ) -> PyTree: ...

    @abc.abstractmethod
    def compute_tile(self, left: PyTree, right: PyTree, dtype: DTypeLike) -> AnyArray: ...

    @abc.abstractmethod
    def compute_feature_norms(self, rows: SplitPrecisionArray) -> AnyArray: ...

    def bound_dimension(self, feature_count: int) -> float:
        """Return an upper bound on the dimension of the kernel's Hilbert space."""
        return math.inf

    def get_eigenvalue_rtol(self, row_count: int) -> float:
        """Return how negative a float64 tile's eigenvalues may be, over its Frobenius norm."""
        return 2 * compute_float32_eigenvalue_rtol(row_count)

    @property
    def supports_float32(self) -> bool:
        return False

    def is_accurate_in_float32(
        self, rows: SplitPrecisionArray, origin: AnyArray
    ) -> bool | AnyArray:
        return False


class Polynomial(KernelFunction):
    """The polynomial kernel `(gamma * x.y + coef0)^degree`, for use in `Kernel`.

    It is positive semidefinite because `degree` is an integer and `coef0 >= 0`.

    Args:
        degree: The exponent, an integer from 1 to 100.
        gamma: A positive number. An array of shape `(d,)` gives the inner product
            `sum_j gamma_j x_j y_j`. A tuple or list `(low, high)` is an interval, which is
            equivalent to `high`, because the kernel's ball grows with gamma.
        coef0: The non-negative constant term.

    Examples:
        >>> import radjax as rj
        >>> cls = rj.Kernel(rj.Polynomial(degree=2, coef0=0))
        >>> round(float(rj.suprema(cls, [[3.0]], [[1.0]], convention="mohri")[0]), 3)
        9.0
    """

    degree: int = eqx.field(static=True)
    gamma: Array
    coef0: Array

    def __init__(self, degree: int = 3, gamma: ArrayLike = 1.0, coef0: ArrayLike = 1.0) -> None:
        self.degree = checks.validate_count("degree", degree, 100)
        low, high = parse_gamma(gamma)
        self.gamma = low if high is None else high
        self.coef0 = checks.validate_radius("coef0", coef0)

    def bind_sample(self, x: Rows) -> BoundKernel:
        check_gamma_count(self.gamma, x.shape[1])
        return super().bind_sample(x)

    def bound_dimension(self, feature_count: int) -> float:
        return float(min(math.comb(feature_count + self.degree, feature_count), 2**62))

    def get_eigenvalue_rtol(self, row_count: int) -> float:
        return FLOAT64_EIGENVALUE_RTOL

    def embed(
        self, rows: SplitPrecisionArray, origin: AnyArray | None, dtype: DTypeLike
    ) -> AnyArray:
        return rows.combine(dtype)

    def compute_tile(self, left: AnyArray, right: AnyArray, dtype: DTypeLike) -> AnyArray:
        gamma = self.gamma.astype(dtype)
        if gamma.ndim:
            products = multiply_matrices(gamma * left, right.T)
        else:
            products = gamma * multiply_matrices(left, right.T)
        return (products + self.coef0.astype(dtype)) ** self.degree

    def compute_feature_norms(self, rows: SplitPrecisionArray) -> AnyArray:
        xp = get_namespace(self, rows)
        scale = compute_safe_root(self.gamma)
        if scale.ndim:
            row_norms = compute_norm(scale * rows.high, axis=1)
        else:
            row_norms = scale * compute_norm(rows.high, axis=1)
        components = xp.broadcast_arrays(row_norms, compute_safe_root(self.coef0))
        base = compute_norm(xp.stack(components), axis=0)
        # The power amplifies the rounding error of `base`, and must not underflow to zero.
        float_info = np.finfo(base.dtype)
        power = base**self.degree * (1 + self.degree * 2 * float_info.eps)
        return xp.where(base > 0, xp.maximum(power, float_info.tiny), 0)

    def describe(self) -> str:
        gamma = format_gamma(self.gamma)
        return f"Polynomial(degree={self.degree}, gamma={gamma}, coef0={self.coef0:g})"


class Precomputed(KernelFunction):
    """A kernel that is given by its Gram matrix on the sample, for use in `Kernel`.

    The matrix is copied, and is checked with one Cholesky factorization.

    Args:
        gram: The `(n, n)` Gram matrix, dense or sparse. If `None`, it is the sample `x`.

    Raises:
        ValueError: If `gram` is not square, finite, symmetric and positive semidefinite, up to
            float32 rounding error.

    Examples:
        >>> import numpy as np
        >>> import radjax as rj
        >>> cls = rj.Kernel(rj.Precomputed())
        >>> round(rj.rademacher(cls, np.eye(4), key=0, draws="all").value, 3)
        1.0
    """

    matrix: SplitPrecisionArray | None
    sparse_matrix: SparseGramMatrix | None = None  # read by `bind_sparse_sample`

    def __init__(self, gram: ArrayLike | SparseMatrix | None = None) -> None:
        if is_sparse(gram):
            self.sparse_matrix, gram = _validate_sparse_gram(gram), None
        self.matrix = None if gram is None else _validate_gram(convert_to_table("gram", gram))

    def bind_sample(self, x: Rows) -> BoundKernel:
        # The rows are indices into the matrix, which stays on the host after its validation.
        if self.matrix is None:
            return Precomputed(x).bind_sample(x)
        gram = self.matrix.high
        if len(gram) != len(x):
            raise ValueError(f"the Gram matrix has shape {gram.shape}, but x has {len(x)} rows")
        indices = np.arange(len(x), dtype=np.float32)[:, None]
        dtype = np.dtype(get_float_dtype(gram))
        return BoundKernel(copy_to_host(self), indices, dtype, on_host=not checks.is_tracing())

    def embed(
        self,
        rows: SplitPrecisionArray,
        origin: AnyArray | None = None,
        dtype: DTypeLike | None = None,
    ) -> AnyArray:
        return rows.high[:, 0].astype(np.int32)

    def compute_tile(self, left: AnyArray, right: AnyArray, dtype: DTypeLike) -> AnyArray:
        assert self.matrix is not None
        return index_leaves(self.matrix, (left[:, None], right)).combine(dtype)

    def compute_feature_norms(self, rows: SplitPrecisionArray) -> AnyArray:
        assert self.matrix is not None
        return _compute_diagonal_roots(self.matrix.high.diagonal())[self.embed(rows)]

    def describe(self) -> str:
        return "Precomputed()"


class Pairwise(KernelFunction):
    """A user's function k(x, y), from two rows to a scalar.

    It runs only in the precision of the user's x64 mode. Tracing it in float64 as well would
    corrupt JAX's cache of its constants.
    """

    function: PartitionedPytree
    dtype: np.dtype = eqx.field(static=True)

    supports_float64: ClassVar[bool] = False

    def __init__(self, function: Callable[..., object], dtype: DTypeLike | None = None) -> None:
        self.function = partition_pytree(function)
        self.dtype = np.dtype(jax.dtypes.canonicalize_dtype(float) if dtype is None else dtype)

    def compute_matrix(self, left: AnyArray, right: AnyArray) -> Array:
        def compute_entry(left_row: AnyArray, right_row: AnyArray) -> Array:
            value = jnp.asarray(self.function.value(left_row, right_row))
            if value.size != 1:
                raise ValueError(
                    f"a kernel k(x, y) must return one number, but returned shape {value.shape}"
                )
            return value.reshape(()).astype(left_row.dtype)

        try:
            with jax.enable_x64(left.dtype == jnp.float64), jax.default_matmul_precision("highest"):
                return jax.vmap(jax.vmap(compute_entry, (None, 0)), (0, None))(left, right)
        except jax.errors.JAXTypeError as error:
            raise TypeError(
                "a kernel k(x, y) must be written with jax.numpy; otherwise pass Precomputed(gram)"
            ) from error

    def bind_sample(self, x: Rows) -> BoundKernel:
        kernel = Pairwise(self.function.value)  # takes the dtype of the current x64 mode
        if kernel.dtype == np.float32 and loses_precision(x):
            check_float32_precision(np.asarray(x))
        hoisted = kernel._hoist_closure_tracers(x.shape[1:]) if checks.is_tracing() else kernel
        if not checks.is_traced(x, self, hoisted):
            sample = np.asarray(subsample_rows(view_on_host(x), MAX_CHECKED_ROWS))
            row_count = len(sample)
            padded = pad_rows(sample, round_up_to_bucket(row_count), kernel.dtype)
            with eval_context():
                matrix = compute_pairwise_matrix(kernel, padded, padded)
            if not checks.is_traced(matrix):
                matrix = np.array(matrix, np.float64)[:row_count, :row_count]
                check_positive_semidefinite("the kernel's Gram matrix", matrix)
        return BoundKernel(hoisted, x, kernel.dtype, on_host=False)

    def _hoist_closure_tracers(self, row_shape: tuple[int, ...]) -> Pairwise:
        row = jnp.zeros(row_shape, self.dtype)
        jax.eval_shape(self.compute_matrix, row[None], row[None])  # for its error messages
        return Pairwise(hoist_closure_tracers(self.function.value, row, row))

    def embed(
        self,
        rows: SplitPrecisionArray,
        origin: AnyArray | None = None,
        dtype: DTypeLike | None = None,
    ) -> AnyArray:
        return rows.high.astype(self.dtype)

    def compute_tile(self, left: AnyArray, right: AnyArray, dtype: DTypeLike) -> AnyArray:
        return get_namespace(left).asarray(self.compute_matrix(left, right)).astype(dtype)

    def compute_feature_norms(self, rows: SplitPrecisionArray) -> AnyArray:
        compute_diagonal = jax.vmap(lambda row: self.compute_matrix(row, row)[0, 0])
        diagonal = compute_diagonal(self.embed(rows)[:, None])
        return _compute_diagonal_roots(get_namespace(rows).asarray(diagonal))

    def describe(self) -> str:
        return getattr(self.function.value, "__name__", type(self.function.value).__name__)


compute_pairwise_matrix = jit(Pairwise.compute_matrix)


def _compute_diagonal_roots(diagonal: AnyArray) -> Any:
    """Return square roots, with NaN for negative entries, since a traced matrix is unchecked."""
    is_negative = diagonal < -INDEPENDENT_ENTRY_RTOL * diagonal.max()
    return get_namespace(diagonal).where(is_negative, math.nan, compute_safe_root(diagonal))


def check_float32_precision(x: np.ndarray) -> None:
    """Raise if the float32 rounding error of a column is large relative to its range."""
    ranges = np.ptp(x, axis=0)
    errors = [np.abs(rows - rows.astype(np.float32)).max(0) for rows in split_row_chunks(x)]
    is_imprecise = (np.max(errors, 0) > INDEPENDENT_ENTRY_RTOL * ranges) & (ranges > 0)
    if is_imprecise.any():
        raise ValueError(
            f"a kernel function runs in float32, where column {is_imprecise.argmax()} of x loses "
            "precision: its offset is large relative to its range. Use a built-in kernel, or call "
            'jax.config.update("jax_enable_x64", True)'
        )


def _check_square(matrix: Rows) -> None:
    if matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"a Gram matrix must be square, but has shape {matrix.shape}")


def _validate_gram(matrix: Rows) -> SplitPrecisionArray:
    _check_square(matrix)
    if not checks.is_traced(matrix):
        check_fits(
            24 * matrix.size,
            f"checking a Gram matrix of {len(matrix):,} rows",
            "pass the rows and a kernel, whose Gram matrix is computed in tiles",
            on_host=True,
        )
        check_positive_semidefinite("the Gram matrix", np.array(matrix, np.float64))
        matrix = np.array(matrix)  # a copy, since the caller may reuse its buffer
    return SplitPrecisionArray.from_array(matrix)


def _validate_sparse_gram(gram: SparseMatrix) -> FrozenRows:
    matrix: Any = convert_to_sparse_rows("gram", gram)
    _check_square(matrix)
    if len(matrix) <= MAX_CHECKED_ROWS:
        check_positive_semidefinite("the Gram matrix", matrix.toarray().astype(np.float64))
    else:
        eigenvalue_rtol = compute_float32_eigenvalue_rtol(len(matrix))
        check_sparse_gram(matrix, INDEPENDENT_ENTRY_RTOL, eigenvalue_rtol)
    return FrozenRows.from_rows(matrix)


def compute_float32_eigenvalue_rtol(row_count: int) -> float:
    return CORRELATED_ENTRY_RTOL + INDEPENDENT_ENTRY_RTOL / math.sqrt(row_count)


def check_positive_semidefinite(name: str, matrix: np.ndarray) -> None:
    """Raise unless every eigenvalue exceeds -tolerance, as a Cholesky factorization shows."""
    if not np.isfinite(matrix).all():
        raise ValueError(f"{name} has NaN or infinite entries")
    norm = np.linalg.norm(matrix)
    if np.linalg.norm(matrix - matrix.T) > INDEPENDENT_ENTRY_RTOL * norm:
        raise ValueError(f"{name} is not symmetric, so it is not positive semidefinite")
    tolerance = compute_float32_eigenvalue_rtol(len(matrix)) * norm
    try:
        np.linalg.cholesky(matrix + np.diag(np.full(len(matrix), tolerance or 1.0)))
    except np.linalg.LinAlgError:
        eigenvalues = np.linalg.eigvalsh(matrix)
        raise ValueError(
            f"{name} is not positive semidefinite: its eigenvalues range from "
            f"{eigenvalues[0]:.3g} to {eigenvalues[-1]:.3g}"
        ) from None
