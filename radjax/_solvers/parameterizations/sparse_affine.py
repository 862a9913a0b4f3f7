"""Affine functions of sparse rows, with one weight for each non-empty column."""

import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..._core.arrays import get_float_dtype
from ..._core.memory import check_fits
from ..._core.numerics import ceil_divide, get_dual_exponent, guard_divisor
from ..._core.sparse import drop_empty_columns
from ..._core.types import AnyArray
from ..._ops.sparse_norms import compute_row_norms
from ..._ops.split_precision import SplitPrecisionArray
from .affine import AffineParameterization
from .base import Parameterization

ENTRY_COST = 8  # a gather and a scatter take about as long as this many dense multiplications
MAX_CHUNK_ENTRIES = 2**20  # whose products are in memory at once, for each member


class SparseEntries(NamedTuple):
    """A matrix in coordinate form, as (chunks, entries) arrays that are padded with zeros."""

    values: AnyArray
    rows: AnyArray
    columns: AnyArray
    column_norms: AnyArray

    def multiply(self, vector: AnyArray, result_size: int) -> Array:
        def add_chunk(result: Array, chunk: tuple[AnyArray, ...]) -> tuple[Array, None]:
            values, rows, columns = chunk
            return result.at[rows].add(values * jnp.asarray(vector)[columns]), None

        zeros = jnp.zeros(result_size, jnp.result_type(self.values, vector))
        return lax.scan(add_chunk, zeros, (self.values, self.rows, self.columns))[0]


class SparseAffineParameterization(AffineParameterization):
    """`features` has one column, the rows' dual norms, which determine the rows' intervals."""

    entries: SparseEntries = dataclasses.field(kw_only=True)
    feature_count: int = dataclasses.field(kw_only=True)  # including the empty columns

    @classmethod
    def from_rows(cls, x: Any, p: float, radius: Array, bias: Array) -> Parameterization:
        check_fits(16 * x.nnz, f"a sample with {x.nnz:,} stored entries", "use fewer rows")
        rows, dtype = drop_empty_columns(x), get_float_dtype(x)
        row_count, column_count = len(rows), int(rows.indices.max(initial=0)) + 1
        squares = np.bincount(rows.indices, np.square(rows.data, dtype=float), column_count)
        chunk_count = ceil_divide(rows.nnz, MAX_CHUNK_ENTRIES) or 1
        padding = -rows.nnz % chunk_count if rows.nnz else 1
        coordinates = (
            rows.data.astype(dtype),
            np.arange(row_count, dtype=np.int32).repeat(np.diff(rows.indptr)),
            rows.indices.astype(np.int32),
        )
        values, row_indices, columns = (
            np.pad(array, (0, padding)).reshape(chunk_count, -1) for array in coordinates
        )
        entries = SparseEntries(values, row_indices, columns, np.sqrt(squares).astype(dtype))
        row_norms = compute_row_norms(rows, get_dual_exponent(p)).astype(dtype)
        features = SplitPrecisionArray(row_norms[:, None], None)
        return cls(features, p, radius, bias, entries=entries, feature_count=x.shape[1])

    @property
    def cost_per_row(self) -> int:
        return ENTRY_COST * ceil_divide(self.entries.values.size, self.row_count)

    @property
    def activation_count(self) -> int:
        return 1 + ceil_divide(self.entries.values.shape[1], self.row_count)

    def compute_dimension(self) -> Any:
        return min(self.feature_count, 2**30) * (self.radius > 0) + (self.bias > 0)

    def materialize(self, scale_free: bool = False) -> Parameterization:
        """If `scale_free`, give every column norm 1. Whitening would make the rows dense."""
        if not scale_free:
            return self
        entries = self.entries
        values = entries.values / guard_divisor(jnp.asarray(entries.column_norms))[entries.columns]
        squares = entries._replace(values=jnp.square(values))
        row_norms = jnp.sqrt(squares.multiply(jnp.ones_like(entries.column_norms), self.row_count))
        return dataclasses.replace(
            self,
            features=SplitPrecisionArray(row_norms[:, None], None),
            p=2,
            radius=jnp.asarray(self.radius > 0, values.dtype),
            bias=jnp.asarray(self.bias > 0, values.dtype) / self.row_count**0.5,
            entries=entries._replace(values=values),
        )

    def create_zero_params(self) -> tuple[Array, Array]:
        norms = self.entries.column_norms
        return jnp.zeros_like(norms), jnp.zeros((), norms.dtype)

    def _correlate_columns(self, weights: Array) -> Array:
        values, rows, columns, column_norms = self.entries
        transposed = SparseEntries(values, columns, rows, column_norms)
        return transposed.multiply(weights, len(column_norms))

    def _multiply_rows(self, slope: Array) -> Array:
        return self.entries.multiply(slope, self.row_count)

    def _multiply_row(self, slope: Array, row_index: Array) -> Array:
        return self._multiply_rows(slope)[row_index]
