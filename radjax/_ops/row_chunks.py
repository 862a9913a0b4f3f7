"""A sample that is read in chunks of one shape, so that no program depends on its row count."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from .._core.arrays import Rows, check_sample_fits, subsample_rows
from .._core.checks import is_tracing
from .._core.memory import get_batch_bytes
from .._core.pytree import index_leaves
from .._core.types import AnyArray, DynamicInt, PyTree
from .backend import get_backend
from .program import copy_to_device, copy_to_host, jit
from .tiling import Tiles, view_on_host

MAX_ROW_COUNT = 2**31 - 2**26  # row indices are int32, and the last chunk is padded


def exceeds_device_budget(x: Rows) -> bool:
    """Whether `x` in float32 exceeds 256 MiB on a CPU, or 3/16 of an accelerator's memory."""
    return 4 * x.size > get_batch_bytes() * (1 if get_backend().shares_host_memory else 3)


def estimate_column_means(x: Rows) -> Rows:
    """Estimate the column means from at most 256 rows.

    Any center gives the same sums in exact arithmetic, and one near the mean reduces rounding.
    """
    if isinstance(x, jax.Array):
        return _compute_subsample_means(x)
    return subsample_rows(x, 256).mean(0, np.float64)


@jit
def _compute_subsample_means(x: AnyArray) -> Any:
    rows = subsample_rows(x, 256).astype(np.promote_types(x.dtype, np.float32))
    return jax.lax.stop_gradient(rows.mean(0))


class RowChunks(NamedTuple):
    """The chunks of `convert(source)`, where `convert` maps rows to a pytree of such rows.

    A NumPy source is converted and sent to the device when a chunk is read, so it may be a mapped
    file that is larger than memory. The last chunk is padded with copies of the last row.
    """

    source: PyTree
    convert: Callable[[Any], Any]
    row_count: int
    tiles: Tiles
    on_host: bool  # chunks stay NumPy arrays
    cached_chunks: tuple[Any, ...] = ()

    @classmethod
    def from_array(
        cls, x: Rows, convert: Callable[[Any], Any], max_chunk_rows: int, on_host: bool
    ) -> RowChunks:
        if len(x) > MAX_ROW_COUNT:
            raise ValueError(f"x may have at most {MAX_ROW_COUNT:,} rows, but has {len(x):,}")
        tiles = Tiles.from_buckets(len(x), max_chunk_rows)
        if is_tracing():
            check_sample_fits(x)
            return cls(copy_to_device(convert(x)), _return_unchanged, len(x), tiles, False)
        chunks = cls(np.asarray(x) if on_host else view_on_host(x), convert, len(x), tiles, on_host)
        is_numpy = isinstance(chunks.source, np.ndarray)
        needs_transfer = is_numpy and not get_backend().shares_host_memory
        if on_host or tiles.count == 1 or (needs_transfer and not exceeds_device_budget(x)):
            return chunks._replace(cached_chunks=tuple(map(chunks.get_chunk, range(tiles.count))))
        return chunks

    def get_chunk(self, index: int | DynamicInt) -> Any:
        if self.cached_chunks:
            return self.cached_chunks[index]
        return self._load_rows(self.tiles.take(self.source, index))

    def count_rows(self, index: DynamicInt) -> Any:
        """Count the rows of the chunk at `index` that are not padding, as an int32."""
        return (np.int32(self.row_count) - index * self.tiles.size).clip(0, self.tiles.size)

    def take(self, indices: np.ndarray) -> Any:
        return self._load_rows(index_leaves(self.source, indices))

    def move_to_host(self) -> RowChunks:
        return self._replace(source=copy_to_host(self.source), on_host=True, cached_chunks=())

    def _load_rows(self, rows: PyTree) -> Any:
        return self.convert(rows) if self.on_host else copy_to_device(self.convert(rows))


def _return_unchanged(rows: PyTree) -> Any:
    return rows
