"""Gram matrices as linear operators, in float64 on the host."""

import functools
import itertools
from typing import Any

import numpy as np

from ..._core.arrays import is_sparse
from ..._core.memory import get_batch_bytes
from ..._ops.program import copy_to_host, raise_if_cancelled
from ..._ops.split_precision import SplitPrecisionArray
from ..kernels.functions import (
    FLOAT64_EIGENVALUE_RTOL,
    BoundKernel,
    Pairwise,
    compute_pairwise_matrix,
)

TILE_ROWS = 1024
CACHED_BATCH_COUNT = 4  # the tiles that are kept take this many times a batch's memory

type RowSelection = slice | np.ndarray
type GramOperator = FeatureGram | KernelGram


def list_row_tiles(row_count: int) -> list[slice]:
    return [slice(start, start + TILE_ROWS) for start in range(0, row_count, TILE_ROWS)]


def multiply_to_dense(left: Any, right: Any) -> np.ndarray:
    product = left @ right
    return product.toarray() if is_sparse(product) else product


class FeatureGram:
    """X X', for dense or sparse float64 rows X."""

    def __init__(self, rows: Any) -> None:
        self.rows = rows
        self.row_count: int = rows.shape[0]

    def get_eigenvalue_rtol(self, row_count: int) -> float:
        return FLOAT64_EIGENVALUE_RTOL

    def compute_trace(self) -> float:
        return float(np.linalg.norm(self.rows.data if is_sparse(self.rows) else self.rows)) ** 2

    def compute_tile(self, left: RowSelection, right: RowSelection) -> np.ndarray:
        return multiply_to_dense(self.rows[left], self.rows[right].T)

    def compute_matrix(self) -> np.ndarray:
        return multiply_to_dense(self.rows, self.rows.T)

    def multiply(self, block: np.ndarray) -> np.ndarray:
        return self.rows @ (self.rows.T @ block)


class KernelGram:
    """A kernel's Gram matrix. Tiles that exceed the cache are computed again for each product."""

    def __init__(self, bound: BoundKernel) -> None:
        self.kernel = copy_to_host(bound.kernel)
        self.rows = np.asarray(bound.rows)
        self.row_count: int = len(self.rows)
        self.origin = self.rows.mean(0, np.float64)
        self.cached_tiles: dict[tuple[int, int], np.ndarray] = {}

    def get_eigenvalue_rtol(self, row_count: int) -> float:
        return self.kernel.get_eigenvalue_rtol(row_count)

    def compute_trace(self) -> float:
        norms = self.kernel.compute_feature_norms(SplitPrecisionArray.from_host_array(self.rows))
        return float(np.square(np.asarray(norms, np.float64)).sum())

    def compute_tile(self, left: RowSelection, right: RowSelection) -> np.ndarray:
        raise_if_cancelled()
        embedded = self._embed_rows(left), self._embed_rows(right)
        if isinstance(self.kernel, Pairwise):  # JAX code, which must be fused to fit in memory
            return np.asarray(compute_pairwise_matrix(self.kernel, *embedded), np.float64)
        return np.asarray(self.kernel.compute_tile(*embedded, np.float64), np.float64)

    def compute_matrix(self) -> np.ndarray:
        """The matrix, with zeros in the tiles above the diagonal."""
        matrix = np.zeros((self.row_count, self.row_count))
        for left, right in self._tile_pairs:
            matrix[left, right] = self.compute_tile(left, right)
        return matrix

    def multiply(self, block: np.ndarray) -> np.ndarray:
        product = np.zeros_like(block)
        max_cached_count = CACHED_BATCH_COUNT * get_batch_bytes() // (8 * TILE_ROWS**2)
        for left, right in self._tile_pairs:
            key = left.start, right.start
            if (tile := self.cached_tiles.get(key)) is None:
                tile = self.compute_tile(left, right)
                if len(self.cached_tiles) < max_cached_count:
                    self.cached_tiles[key] = tile
            product[left] += tile @ block[right]
            if left != right:
                product[right] += tile.T @ block[left]
        return product

    @functools.cached_property
    def _tile_pairs(self) -> list[tuple[slice, slice]]:
        """The tiles on and below the diagonal."""
        pairs = itertools.combinations_with_replacement(list_row_tiles(self.row_count), 2)
        return [(left, right) for right, left in pairs]

    def _embed_rows(self, selection: RowSelection) -> Any:
        rows = SplitPrecisionArray.from_host_array(self.rows[selection])
        return self.kernel.embed(rows, self.origin, np.float64)
