"""Kernels on sparse rows, and sparse Gram matrices. Their inputs are row indices."""

import functools
from typing import Any

import equinox as eqx
import numpy as np
from jax.typing import DTypeLike

from ..._core import checks
from ..._core.array_api import get_namespace
from ..._core.arrays import get_float_dtype
from ..._core.sparse import (
    FrozenRows,
    SparseRows,
    center_frequent_columns,
    drop_empty_columns,
)
from ..._core.threads import MIN_PARALLEL_COST, map_on_cores
from ..._core.types import AnyArray
from ..._ops.host_calls import call_on_host, map_draws_on_host
from ..._ops.multipliers import MultiplierBatch
from ..._ops.program import copy_to_host
from ..._ops.sparse_norms import compute_row_norms
from ..._ops.sparse_tiles import Metric, compute_sparse_tile
from ..._ops.split_precision import SplitPrecisionArray
from .functions import BoundKernel, KernelFunction, Polynomial, Precomputed
from .gammas import check_gamma_count
from .radial import Laplacian, Radial

MAX_ROW_COUNT = 2**24  # float32 holds the indices
FORM_WIDTH = 32  # draws in one product with a sparse Gram matrix


def bind_sparse_sample(kernel: KernelFunction, x: Any) -> BoundKernel:
    """As `kernel.bind_sample(x)`, where `x` or a precomputed Gram matrix is sparse."""
    if isinstance(kernel, Precomputed) and kernel.matrix is not None:
        return kernel.bind_sample(x)
    if len(x) > MAX_ROW_COUNT:
        raise ValueError(f"a kernel takes at most {MAX_ROW_COUNT:,} sparse rows, not {len(x):,}")
    if isinstance(kernel, Precomputed):
        gram = kernel.sparse_matrix or Precomputed(x).sparse_matrix
        assert gram is not None
        if len(gram.rows) != len(x):
            raise ValueError(
                f"the Gram matrix has shape {gram.rows.shape}, but x has {len(x)} rows"
            )
        bound, dtype = SparseGram(gram), get_float_dtype(gram.rows)
    else:
        assert isinstance(kernel, Radial | Polynomial)
        bound, dtype = SparseKernel.from_rows(kernel, x), get_float_dtype(x)
    indices = np.arange(len(x), dtype=np.float32)[:, None]
    return BoundKernel(copy_to_host(bound), indices, np.dtype(dtype), not checks.is_tracing())


class IndexedKernel(KernelFunction):
    matrix: FrozenRows

    def embed(
        self, rows: SplitPrecisionArray, origin: AnyArray | None, dtype: DTypeLike | None
    ) -> AnyArray:
        return rows.high[:, 0].astype(np.int32)


class SparseKernel(IndexedKernel):
    """`kernel` as a function of the inner products or distances of the rows of `matrix`.

    A scalar gamma is applied to those, so it may be traced. An array is applied to the columns.
    """

    kernel: Radial | Polynomial  # with a scalar gamma
    row_norms: AnyArray
    feature_count: int = eqx.field(static=True)

    @classmethod
    def from_rows(cls, kernel: Radial | Polynomial, x: Any) -> SparseKernel:
        check_gamma_count(kernel.gamma, x.shape[1])
        data = x.data.astype(float, copy=False)
        if kernel.gamma.ndim:
            if checks.is_traced(kernel.gamma):
                raise TypeError(
                    "gamma is a traced array, but on a sparse x it must be concrete or a scalar"
                )
            gammas: Any = np.append(np.asarray(kernel.gamma, float), 1)
            scales = kernel._compute_scale(gammas) if isinstance(kernel, Radial) else gammas**0.5
            data = data * (scales / scales[-1])[x.indices]  # relative to a gamma of 1
            kernel = eqx.tree_at(lambda kernel: kernel.gamma, kernel, np.ones(()))
        rows: Any = drop_empty_columns(SparseRows((data, x.indices, x.indptr), x.shape))
        if isinstance(kernel, Radial):
            counts = np.bincount(rows.indices, minlength=rows.shape[1])
            rows, _ = center_frequent_columns(rows, counts)
        return cls(FrozenRows.from_rows(rows), kernel, compute_row_norms(rows, 2), x.shape[1])

    @property
    def has_unit_diagonal(self) -> bool:
        return self.kernel.has_unit_diagonal

    @property
    def gamma(self) -> AnyArray:
        return self.kernel.gamma

    def bound_dimension(self, feature_count: int) -> float:
        return self.kernel.bound_dimension(self.feature_count)

    def get_eigenvalue_rtol(self, row_count: int) -> float:
        return self.kernel.get_eigenvalue_rtol(row_count)

    def compute_tile(self, left: AnyArray, right: AnyArray, dtype: DTypeLike) -> AnyArray:
        kernel = self.kernel
        if isinstance(kernel, Radial):
            return kernel._evaluate_kernel(self.compute_negative_distances(left, right, dtype))
        products = kernel.gamma.astype(dtype) * self._measure_pairs("product", left, right, dtype)
        return (products + kernel.coef0.astype(dtype)) ** kernel.degree

    def compute_negative_distances(self, left: AnyArray, right: AnyArray, dtype: DTypeLike) -> Any:
        assert isinstance(self.kernel, Radial)
        scale = self.kernel._compute_scale(self.kernel.gamma.astype(dtype))
        if isinstance(self.kernel, Laplacian):
            return -scale * self._measure_pairs("cityblock", left, right, dtype)
        return -(scale**2) * self._measure_pairs("sqeuclidean", left, right, dtype)

    def evaluate_at_ratio(self, negative_distances: AnyArray, ratio: AnyArray) -> AnyArray:
        assert isinstance(self.kernel, Radial)
        return self.kernel.evaluate_at_ratio(negative_distances, ratio)

    def compute_feature_norms(self, rows: SplitPrecisionArray) -> AnyArray:
        """k(x, x) depends only on the Euclidean norm of x."""
        indices = self.embed(rows, None, None)
        norms = get_namespace(self, rows).asarray(self.row_norms, rows.high.dtype)[indices]
        return self.kernel.compute_feature_norms(SplitPrecisionArray(norms[:, None], None))

    def describe(self) -> str:
        return self.kernel.describe()

    def _measure_pairs(
        self, metric: Metric, left: AnyArray, right: AnyArray, dtype: DTypeLike
    ) -> AnyArray:
        compute_tile = functools.partial(compute_sparse_tile, self.matrix.rows, metric)
        return call_on_host(compute_tile, (len(left), len(right)), dtype, left, right)


class SparseGram(IndexedKernel):
    """A sparse precomputed Gram matrix."""

    def compute_tile(self, left: AnyArray, right: AnyArray, dtype: DTypeLike) -> AnyArray:
        def read_tile(left: np.ndarray, right: np.ndarray) -> np.ndarray:
            return self.matrix.rows[left][:, right].toarray()

        return call_on_host(read_tile, (len(left), len(right)), dtype, left, right)

    def compute_forms(self, batch: MultiplierBatch) -> AnyArray:
        """Compute s'Ks for each draw in float64, in one pass over the stored entries."""
        matrix = self.matrix.rows.astype(float, copy=False)
        width = max(min(FORM_WIDTH, MIN_PARALLEL_COST // len(matrix)), 1)

        def compute_part_forms(multipliers: np.ndarray) -> np.ndarray:
            multipliers = np.ascontiguousarray(multipliers, float)
            return np.einsum("ij,ij->j", multipliers, matrix @ multipliers)

        def compute_group_forms(multipliers: np.ndarray) -> np.ndarray:
            parts = np.split(multipliers, range(width, multipliers.shape[1], width), 1)
            cost = matrix.nnz * multipliers.shape[1]
            return np.concatenate(map_on_cores(compute_part_forms, parts, cost))[None]

        return map_draws_on_host(compute_group_forms, batch, 1, np.float64)[0]

    def compute_feature_norms(self, rows: SplitPrecisionArray) -> AnyArray:
        roots = np.sqrt(self.matrix.rows.diagonal().astype(float).clip(0))
        return get_namespace(rows).asarray(roots, rows.high.dtype)[self.embed(rows, None, None)]

    def describe(self) -> str:
        return "Precomputed()"
