"""Greedy decision trees for many draws at once."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._core.array_api import get_namespace, pad_last_axis
from .._core.checks import is_tracing
from .._core.module import Module
from .._core.numerics import ceil_divide
from .._core.types import AnyArray, DynamicInt, PyTree
from .._ops.backend import get_backend
from .._ops.control_flow import fold_range, map_range, run_while
from .._ops.prefix_scan import compute_feature_suprema, find_best_cuts
from .._ops.program import copy_to_host, jit
from .._ops.sorted_features import SortedFeatures, compute_ranks
from .._ops.tiling import floor_power_of_two, slice_rows, view_on_host

MAX_SPLIT_COUNT = 1023
# On a smaller sample, a second scan in int8 takes longer to compile than it saves.
MIN_INT8_ENTRIES = 2**13
MAX_LOOKAHEAD_ENTRIES = 2**21  # multipliers in one device call that scores roots
NO_CUT = -1


class TreeBatch(NamedTuple):
    """One tree for each column. A cut is an index into the flattened `SortedFeatures`."""

    leaf_indices: Array  # (rows, columns)
    labels: Array  # (rows, columns)
    depths: Array  # (leaves, columns)
    misclassified_weights: Array  # (leaves, columns); zero for a leaf that cannot be split
    split_count: Array
    can_improve: Array  # some leaf of some tree has misclassified weight
    values: Array  # (columns,) sums of weight times label


class GreedyTreeBuilder(Module):
    """Grows trees by splitting one leaf of every tree at each step.

    If MAX_SPLIT_COUNT limits the trees, that is the leaf with the most misclassified weight.
    """

    features: SortedFeatures
    ranks: Array
    row_count: DynamicInt  # without padding
    depth: int = eqx.field(static=True)

    @classmethod
    def from_array(cls, x: AnyArray, depth: int) -> GreedyTreeBuilder:
        features = SortedFeatures.from_array(x)
        return cls(features, compute_ranks(features), np.int32(len(x)), depth)

    @property
    def max_split_count(self) -> int:
        return min(2**self.depth - 1, self.features.padded_row_count - 1, MAX_SPLIT_COUNT)

    def find_rows_below(self, cuts: Array) -> Array:
        """Return the (rows, len(cuts)) mask of the rows at or below each cut."""
        feature_indices = cuts // self.features.padded_row_count
        rows = self.features.order.ravel()[cuts]
        return (self.ranks[feature_indices, rows][:, None] >= self.ranks[feature_indices]).T

    def find_best_cuts(self, weights: Array, row_axis: int = 0) -> Array:
        """Find the cut with the largest |S_n - 2 S_t| for each draw of the padded `weights`."""

        def scan(multipliers: Array) -> Array:
            return find_best_cuts(self.features, jnp.moveaxis(multipliers, row_axis, 0))

        if not get_backend().has_cheap_control_flow or self.features.order.size < MIN_INT8_ENTRIES:
            return scan(weights)
        # Weights of one magnitude, such as signs on a subset of the rows, are several times faster
        # in int8.
        max_magnitudes = jnp.abs(weights).max(row_axis, keepdims=True)
        return lax.cond(
            ((weights == 0) | (jnp.abs(weights) == max_magnitudes)).all(),
            lambda: scan(lax.optimization_barrier(jnp.sign(weights).astype(jnp.int8))),
            lambda: scan(weights),
        )

    def grow_trees(self, weights: Array, root_cuts: AnyArray) -> tuple[TreeBatch, TreeBatch]:
        """Return the best stumps and the grown trees for (rows, draws) `weights`.

        `root_cuts` is (trees for each draw, draws), with NO_CUT where the root is chosen greedily.
        Both results have one column for each of its entries.
        """
        weights, empty = _create_trees(self, weights, len(root_cuts))
        greedy_cuts = np.full(root_cuts.size, NO_CUT, np.int32)
        stumps = _split_leaves(self, weights, empty, greedy_cuts, np.int32(1))
        if self.depth == 1:
            return stumps, stumps

        def split_best_leaves(trees: TreeBatch) -> TreeBatch:
            return _split_leaves(self, weights, trees, root_cuts.ravel(), np.int32(self.depth))

        def should_continue(trees: TreeBatch) -> AnyArray:
            split_count, can_improve = copy_to_host((trees.split_count, trees.can_improve))
            return can_improve & (split_count < self.max_split_count)

        if is_tracing() and not get_backend().has_cheap_control_flow:
            trees = fold_range(
                lambda _, trees: split_best_leaves(trees), self.max_split_count, empty
            )
            return stumps, trees
        return stumps, run_while(should_continue, split_best_leaves, empty)

    def score_roots(self, multipliers: Array, max_root_count: int) -> tuple[Any, Any]:
        """Score up to `max_root_count` evenly spaced cuts as roots.

        Return the cuts, and the (cuts, draws) values of their best depth-2 trees.
        """
        is_cut = view_on_host(self.features.is_cut)
        xp = get_namespace(is_cut)
        is_cut = is_cut.ravel()
        cut_count = is_cut.sum()
        cuts = xp.argsort(~is_cut, stable=True)
        root_count = min(max_root_count, int(cut_count)) if xp is np else max_root_count
        indices = xp.arange(root_count)
        has_few_cuts = cut_count <= root_count
        spaced_indices = ((indices + 0.5) * (cut_count / root_count)).astype(int)
        indices = xp.where(has_few_cuts, indices, spaced_indices)
        root_cuts = cuts[xp.minimum(indices, cut_count - 1)].astype(np.int32)
        entries_per_root = multipliers.size * self.features.feature_count
        roots_per_call = floor_power_of_two(MAX_LOOKAHEAD_ENTRIES / entries_per_root, 1, 64)

        def score_block(index: DynamicInt) -> AnyArray:
            block_cuts = slice_rows(root_cuts, index * roots_per_call, roots_per_call)
            return _score_roots(self, multipliers, block_cuts)

        values = map_range(score_block, ceil_divide(root_count, roots_per_call))
        return root_cuts, values.reshape(-1, multipliers.shape[1])[:root_count]

    def __call__(self, weights: Array) -> Array:
        """Return the labels of a greedy tree for one draw's (n,) `weights`.

        Under `vmap`, the draws become the columns of one `TreeBatch`.
        """
        arrays, static = eqx.partition(self, eqx.is_array)

        @jax.custom_batching.custom_vmap
        def find_labels(arrays: GreedyTreeBuilder, weights: Array) -> Array:
            builder = eqx.combine(arrays, static)
            if builder.depth == 1:
                return _find_best_stumps(builder, weights)
            columns = pad_last_axis(weights, builder.features.padded_row_count).T
            greedy_cuts = np.full((1, len(weights)), NO_CUT, np.int32)
            stumps, trees = builder.grow_trees(columns, greedy_cuts)
            labels = jnp.where(trees.values > stumps.values, trees.labels, stumps.labels)
            return labels[: weights.shape[1]].T

        @find_labels.def_vmap
        def find_batched_labels(
            size: int, is_batched: list[PyTree], arrays: GreedyTreeBuilder, weights: Array
        ) -> tuple[Array, bool]:
            if any(jax.tree.leaves(is_batched[0])):
                axes = jax.tree.map(lambda flag: 0 if flag else None, tuple(is_batched))
                return jax.vmap(find_labels.fun, axes)(arrays, weights), True
            labels = find_labels(arrays, weights.reshape(-1, weights.shape[-1]))
            return labels.reshape(weights.shape), True

        return find_labels(arrays, weights[None])[0]


@jit
def _find_best_stumps(builder: GreedyTreeBuilder, weights: Array) -> Array:
    """Return the labels of the best stump for each row of the (draws, n) `weights`."""
    dtype = jnp.promote_types(weights.dtype, jnp.float32)
    weights = lax.optimization_barrier(weights)  # or XLA computes them again for each use
    padded = pad_last_axis(weights.astype(dtype), builder.features.padded_row_count)
    cuts = builder.find_best_cuts(padded, row_axis=1)
    is_below = builder.find_rows_below(cuts).T[:, : weights.shape[1]]
    labels = jnp.where(is_below, 1, -1).astype(dtype)
    return jnp.where((weights * labels).sum(1, keepdims=True) >= 0, labels, -labels)


@jit
def _score_roots(builder: GreedyTreeBuilder, multipliers: Array, root_cuts: Array) -> Array:
    is_below = builder.find_rows_below(root_cuts)[:, None, :, None]
    is_on_side = is_below == np.array([True, False])[:, None, None]
    # Without the barrier, XLA fuses the selection with the reshape and does not vectorize it.
    sides = lax.optimization_barrier(jnp.where(is_on_side, multipliers[:, None, None], 0))
    suprema = compute_feature_suprema(builder.features, sides.reshape(len(sides), -1)).max(0)
    return suprema.reshape(sides.shape[1:]).sum(0)


@jit
def _create_trees(
    builder: GreedyTreeBuilder, weights: Array, tree_count: int
) -> tuple[Array, TreeBatch]:
    """Return the weights repeated for each tree of a draw, and trees that have one leaf."""
    weights = jnp.tile(weights.astype(jnp.promote_types(weights.dtype, jnp.float32)), tree_count)
    leaf_shape = builder.max_split_count + 1, weights.shape[1]
    return weights, TreeBatch(
        leaf_indices=jnp.zeros(weights.shape, jnp.int32),
        labels=jnp.ones_like(weights),
        depths=jnp.zeros(leaf_shape, jnp.int32),
        misclassified_weights=jnp.zeros(leaf_shape, weights.dtype),
        split_count=jnp.int32(0),
        can_improve=jnp.bool(True),
        values=jnp.zeros(weights.shape[1], weights.dtype),
    )


@jit
def _split_leaves(
    builder: GreedyTreeBuilder,
    weights: Array,
    trees: TreeBatch,
    root_cuts: AnyArray,
    max_depth: DynamicInt,
) -> TreeBatch:
    """Split one leaf of every tree.

    The last split of a branch maximizes the gain. Earlier splits separate the weights about their
    mean, because their best gain is often zero: a leaf's majority tends to hold on both sides of
    every cut.
    """
    is_root = trees.split_count == 0
    new_leaf = trees.split_count + 1
    misclassified = trees.misclassified_weights
    if builder.max_split_count == MAX_SPLIT_COUNT:
        old_leaf = misclassified.argmax(0)
    else:
        # Every leaf will be split. Level order lets all trees make their last splits together.
        old_leaf = ((misclassified > 0) * (max_depth - trees.depths)).argmax(0)
    leaves = jnp.arange(len(misclassified))[:, None]
    rows = jnp.arange(len(weights))[:, None]
    depth = jnp.where(leaves == old_leaf, trees.depths, 0).max(0) + 1
    is_inside = (
        (trees.leaf_indices == old_leaf)
        & (is_root | misclassified.any(0))
        & (rows < builder.row_count)
    )
    leaf_weights = jnp.where(is_inside, weights, 0)
    leaf_size = is_inside.sum(0, dtype=weights.dtype)
    mean = jnp.where(depth == max_depth, 0, leaf_weights.sum(0) / jnp.maximum(leaf_size, 1))
    cuts = builder.find_best_cuts(jnp.where(is_inside, weights - mean, 0))
    is_below = builder.find_rows_below(jnp.where(is_root & (root_cuts != NO_CUT), root_cuts, cuts))

    # The barrier keeps XLA from repeating the gather of ranks in every use of these masks.
    is_left, is_right = lax.optimization_barrier((is_inside & is_below, is_inside & ~is_below))
    left_weights = jnp.where(is_left, weights, 0)
    right_weights = jnp.where(is_right, weights, 0)
    sums = jnp.stack([left_weights.sum(0), right_weights.sum(0)])
    abs_sums = jnp.stack([jnp.abs(left_weights).sum(0), jnp.abs(right_weights).sum(0)])
    can_split = (is_left.any(0) & is_right.any(0) | is_root) & (depth < max_depth)
    side_labels = jnp.where(sums >= 0, 1, -1).astype(weights.dtype)
    side_errors = jnp.where(can_split, (abs_sums - jnp.abs(sums)) / 2, 0)
    labels = jnp.where(is_left, side_labels[0], jnp.where(is_right, side_labels[1], trees.labels))
    misclassified = jnp.where(leaves == old_leaf, side_errors[0], misclassified)
    misclassified = jnp.where(leaves == new_leaf, side_errors[1], misclassified)
    return TreeBatch(
        leaf_indices=jnp.where(is_right, new_leaf, trees.leaf_indices),
        labels=labels,
        depths=jnp.where((leaves == old_leaf) | (leaves == new_leaf), depth, trees.depths),
        misclassified_weights=misclassified,
        split_count=new_leaf,
        can_improve=misclassified.any(),
        values=(weights * labels).sum(0),
    )
