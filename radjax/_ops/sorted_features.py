"""The order of the rows by each feature, and the positions at which a threshold can cut it."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._core.array_api import get_namespace
from .._core.arrays import Rows, check_sample_fits
from .._core.threads import map_on_cores
from .._core.types import AnyArray
from .program import copy_to_device, copy_to_host, jit, jit_unless_on_host
from .tiling import round_up_to_bucket, view_on_host

SORT_COST = 64  # of one entry, in multiplications
FEATURES_PER_TASK = 8  # each thread holds a copy of this many features while it sorts
TRANSPOSED_ROWS = 4096  # rows that are transposed together, few enough to stay in the cache


class SortedFeatures(NamedTuple):
    """Two (d, padded rows) arrays. Padding rows come last, tied with each feature's maximum."""

    order: Any  # int32 row indices, by ascending value
    is_cut: AnyArray  # the next value is larger, or there is none

    @classmethod
    def from_array(cls, x: Rows, on_host: bool = False) -> SortedFeatures:
        check_sample_fits(x, 5)
        x = np.asarray(x) if on_host else view_on_host(x)
        if isinstance(x, Array):
            return _sort_on_device(x)
        # NumPy sorts several times faster than XLA on a CPU, and compares values before any
        # rounding.
        features = _sort_on_host(x)
        return features if on_host else copy_to_device(features)

    @property
    def feature_count(self) -> int:
        return self.order.shape[0]

    @property
    def padded_row_count(self) -> int:
        return self.order.shape[1]


def count_inner_cuts(features: SortedFeatures) -> Any:
    """Count each feature's cuts that have rows on both sides, as floats."""
    is_cut = view_on_host(features.is_cut)
    if isinstance(is_cut, np.ndarray):
        return np.count_nonzero(is_cut, axis=1) - 1.0
    return copy_to_host(_count_inner_cuts_on_device(is_cut))


@jit
def _count_inner_cuts_on_device(is_cut: Array) -> Array:
    return (is_cut.sum(1) - 1).astype(float)


def compute_ranks(features: SortedFeatures) -> Any:
    """Compute the (d, padded rows) dense ranks: the number of distinct smaller values."""
    return copy_to_device(_scatter_ranks(SortedFeatures(*map(view_on_host, features))))


@jit_unless_on_host
def _scatter_ranks(features: SortedFeatures) -> AnyArray:
    xp = get_namespace(features)
    sorted_ranks = xp.cumsum(features.is_cut, 1, dtype=np.int32) - features.is_cut
    if xp is not np:
        zeros = jnp.zeros_like(sorted_ranks)
        return jnp.put_along_axis(zeros, features.order, sorted_ranks, 1, inplace=False)
    ranks = np.empty_like(sorted_ranks)
    np.put_along_axis(ranks, features.order, sorted_ranks, 1)
    return ranks


@jit
def _sort_on_device(x: Array) -> SortedFeatures:
    row_count, feature_count = x.shape
    padded_row_count = round_up_to_bucket(row_count)
    indices = jnp.arange(padded_row_count, dtype=jnp.int32)
    indices = jnp.broadcast_to(indices, (feature_count, padded_row_count))
    ordered, order = lax.sort_key_val(x.T, indices[:, :row_count])
    padding = (0, 0), (0, padded_row_count - row_count + 1)
    is_cut = jnp.pad(ordered[:, 1:] > ordered[:, :-1], padding).at[:, -1].set(True)
    return SortedFeatures(jnp.concatenate([order, indices[:, row_count:]], 1), is_cut)


def _sort_on_host(x: np.ndarray) -> SortedFeatures:
    row_count, feature_count = x.shape
    shape = feature_count, round_up_to_bucket(row_count)
    order = np.empty(shape, np.int32)
    is_cut = np.zeros(shape, bool)
    order[:, row_count:] = np.arange(row_count, shape[1])
    is_cut[:, -1] = True

    def sort_features(first_feature: int) -> None:
        selected = slice(first_feature, first_feature + FEATURES_PER_TASK)
        columns = np.empty((len(order[selected]), row_count), x.dtype)
        for start in range(0, row_count, TRANSPOSED_ROWS):
            rows = slice(start, start + TRANSPOSED_ROWS)
            columns[:, rows] = x[rows, selected].T
        for feature, values in enumerate(columns, first_feature):
            order[feature, :row_count], ordered = _sort_values(values)
            is_cut[feature, : row_count - 1] = ordered[1:] > ordered[:-1]

    cost = SORT_COST * row_count * feature_count
    map_on_cores(sort_features, range(0, feature_count, FEATURES_PER_TASK), cost)
    return SortedFeatures(order, is_cut)


def _sort_values(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the argsort of `values`, and the sorted values.

    NumPy's integer sort is several times faster than its argsort. So each value is mapped to an
    order-preserving integer, whose low bits are replaced by the row index.
    """
    keys = values.astype(np.float64).view(np.int64)
    index_mask = 2 ** len(values).bit_length() - 1
    keys ^= (keys >> 63) & (2**63 - 1)
    keys &= ~index_mask
    keys |= np.arange(len(values))
    keys.sort()
    order = keys & index_mask
    ordered = values[order]
    if (ordered[1:] < ordered[:-1]).any():  # some values differ only in the replaced bits
        order = order[np.argsort(ordered, kind="stable")]
        return order, values[order]
    return order, ordered
