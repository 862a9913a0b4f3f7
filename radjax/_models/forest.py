"""Decision trees and their ensembles."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .._core.tables import Table, gather_entries, is_scipy_sparse
from .categorical_splits import CategoricalSplits, find_threshold_splits
from .representation import (
    ModelRepresentation,
    iterate_row_slices,
    map_row_chunks_on_cores,
    reduce_binary_scores,
    select_classes,
)

MAX_PAIR_COUNT = 2**16  # (row, tree) pairs that are traversed at a time
MAX_GATHERED_ENTRIES = 2**20  # leaf values that are in memory at a time


class SplitVisit(NamedTuple):
    """The (row, tree) pairs that reach a split at one depth, with the feature values it tests."""

    rows: np.ndarray
    nodes: np.ndarray
    values: np.ndarray
    goes_right: np.ndarray


class Branches(NamedTuple):
    """The nodes of several trees in level order: the roots, then the two children of each split.

    A row goes right if its feature exceeds the threshold. At a node in `categorical`, that node's
    table routes it instead. The right child's index is `left_child + 1`.
    """

    is_split: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    left_child: np.ndarray
    categorical: CategoricalSplits | None = None

    @classmethod
    def from_splits(
        cls,
        is_split: np.ndarray,
        feature: np.ndarray,
        threshold: np.ndarray,
        categorical: CategoricalSplits | None = None,
    ) -> Branches:
        """Derive the child indices from the level order, and set unused entries to zero."""
        left_child = len(is_split) - 2 * is_split.sum() + 2 * (np.cumsum(is_split) - 1)
        return cls(
            is_split,
            np.where(is_split, feature, 0),
            np.where(find_threshold_splits(is_split, categorical), threshold, 0.0),
            np.where(is_split, left_child, 0),
            categorical,
        )

    @property
    def has_threshold(self) -> np.ndarray:
        return find_threshold_splits(self.is_split, self.categorical)

    @property
    def tree_count(self) -> int:
        return len(self.is_split) - 2 * int(self.is_split.sum())

    def list_splits_by_level(self) -> list[np.ndarray]:
        """Return the indices of the split nodes at each depth, from the roots down."""
        levels = []
        start, stop = 0, self.tree_count
        while stop < len(self.is_split):
            levels.append(start + np.flatnonzero(self.is_split[start:stop]))
            start, stop = stop, stop + 2 * len(levels[-1])
        return levels

    def compute_tree_indices(self) -> np.ndarray:
        """Return the index of the tree that contains each node."""
        tree_indices = np.arange(len(self.is_split))
        for nodes in self.list_splits_by_level():
            left = self.left_child[nodes]
            tree_indices[left] = tree_indices[left + 1] = tree_indices[nodes]
        return tree_indices

    def select_splits(
        self, is_split: np.ndarray, roots: np.ndarray | None = None
    ) -> tuple[Branches, np.ndarray]:
        """Return the trees at `roots` with only these splits, and their nodes' previous indices."""
        if roots is None:
            roots = np.arange(self.tree_count)
        order = compute_level_order(roots, is_split, self.left_child, self.left_child + 1)
        categorical = self.categorical and self.categorical.select_nodes(order, is_split[order])
        branches = self.from_splits(
            is_split[order], self.feature[order], self.threshold[order], categorical
        )
        return branches, order

    def traverse_rows(self, x: Table, rows: np.ndarray, nodes: np.ndarray) -> Iterator[SplitVisit]:
        """Route each of `rows` down from its entry of `nodes`, which is overwritten by its leaf."""
        x = x if is_scipy_sparse(x) else np.ascontiguousarray(x)
        active = np.flatnonzero(self.is_split[nodes])
        rows = rows[active]
        current = nodes[active]
        while len(active):
            values = gather_entries(x, rows, self.feature.take(current))
            goes_right = values > self.threshold.take(current)
            if self.categorical is not None:
                goes_right = self.categorical.route_values(current, values, goes_right)
            yield SplitVisit(rows, current, values, goes_right)
            current = self.left_child.take(current) + goes_right
            is_at_split = self.is_split.take(current)
            if not is_at_split.all():
                nodes[active] = current
                remaining = np.flatnonzero(is_at_split)
                active = active.take(remaining)
                rows = rows.take(remaining)
                current = current.take(remaining)

    def find_leaves(self, x: Table, rows: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        """Run `traverse_rows` to its end, and return the overwritten `nodes`."""
        for _ in self.traverse_rows(x, rows, nodes):
            pass
        return nodes

    def iterate_root_pairs(self, row_count: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield every (row, root) pair as two arrays, in chunks that fit in the CPU cache."""
        roots = np.arange(self.tree_count)
        for chunk in iterate_row_slices(row_count, max(MAX_PAIR_COUNT // len(roots), 1)):
            rows = np.arange(*chunk.indices(row_count))
            yield np.tile(rows, len(roots)), np.repeat(roots, len(rows))

    def iterate_leaves(self, x: Table) -> Iterator[np.ndarray]:
        """Yield leaf indices of shape (tree_count, chunk size), for consecutive chunks of `x`."""
        for pairs in self.iterate_root_pairs(len(x)):
            yield self.find_leaves(x, *pairs).reshape(self.tree_count, -1)


def compute_level_order(
    roots: np.ndarray, is_split: np.ndarray, left_child: np.ndarray, right_child: np.ndarray
) -> np.ndarray:
    """Return the nodes that are reachable from `roots`, in breadth-first order."""
    levels = [roots]
    while len(parents := levels[-1][is_split[levels[-1]]]):
        levels.append(np.stack([left_child[parents], right_child[parents]], 1).ravel())
    return np.concatenate(levels)


class Forest(ModelRepresentation):
    """The sum over trees of `values`, of shape (node count, output_count), at a row's leaves.

    If `weights` is not None, each tree casts that many votes for one class. A decision tree is a
    forest of one tree.
    """

    branches: Branches
    values: np.ndarray
    weights: np.ndarray | None = None

    @classmethod
    def from_votes(
        cls, branches: Branches, labels: np.ndarray, weights: np.ndarray, class_count: int
    ) -> Forest:
        """`labels` has a class index for each node, and `weights` a weight for each tree."""
        class_scores = reduce_binary_scores(np.eye(class_count))
        values = class_scores[labels] * weights[branches.compute_tree_indices(), None]
        return cls(branches, values, weights if weights.min() > 0 else None)

    @property
    def output_count(self) -> int:
        return self.values.shape[1]

    @property
    def labels(self) -> np.ndarray:
        """The class index that each node's values select."""
        return select_classes(self.values)

    @property
    def is_tree(self) -> bool:
        return self.branches.tree_count == 1 and self.weights is not None

    @property
    def depth(self) -> int:
        return len(self.branches.list_splits_by_level())

    @property
    def max_leaf_count(self) -> int:
        """The number of leaves of the largest tree."""
        return int(np.bincount(self.branches.compute_tree_indices()[~self.branches.is_split]).max())

    @property
    def chunk_size(self) -> int:
        """The number of rows whose leaf values are gathered at a time."""
        pair_count = min(MAX_PAIR_COUNT, MAX_GATHERED_ENTRIES // self.output_count)
        return max(pair_count // self.branches.tree_count, 1)

    def compute_tree_ranges(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the midrange and half the range of the leaves, for each tree and output."""
        is_leaf = ~self.branches.is_split
        tree_indices = self.branches.compute_tree_indices()[is_leaf]
        low = np.full((self.branches.tree_count, self.output_count), np.inf)
        high = -low
        np.minimum.at(low, tree_indices, self.values[is_leaf])
        np.maximum.at(high, tree_indices, self.values[is_leaf])
        midranges = (low + high) / 2
        return midranges, np.maximum(high - midranges, midranges - low)

    def prune_redundant_splits(self) -> Forest:
        """Return the same function without the splits whose children are equal leaves."""
        is_split = self.branches.is_split.copy()
        values = self.values.copy()
        for nodes in reversed(self.branches.list_splits_by_level()):
            left = self.branches.left_child[nodes]
            has_equal_children = (values[left] == values[left + 1]).all(1)
            is_redundant = ~is_split[left] & ~is_split[left + 1] & has_equal_children
            is_split[nodes[is_redundant]] = False
            values[nodes[is_redundant]] = values[left[is_redundant]]
        branches, order = self.branches.select_splits(is_split)
        return Forest(branches, values[order], self.weights)

    def compute_scores(self, x: Table) -> np.ndarray:
        def sum_leaf_values(rows: slice) -> np.ndarray:
            (leaves,) = self.branches.iterate_leaves(x[rows])
            return self.values.take(leaves, 0).sum(0)

        return map_row_chunks_on_cores(sum_leaf_values, len(x), self.chunk_size)

    def describe(self) -> str:
        if not self.is_tree:
            return f"a vote of {self.branches.tree_count:,} trees of depth at most {self.depth}"
        return self._describe_tree()

    def _describe_tree(self) -> str:
        noun = "leaves" if self.depth else "leaf"
        return f"a tree of depth {self.depth} with {self.max_leaf_count:,} {noun}"


class RegressionForest(Forest):
    """A forest whose `values` add up to real predictions. Its first tree holds any intercept."""

    def describe(self) -> str:
        if (tree_count := self.branches.tree_count) > 1:
            return f"a sum of {tree_count:,} trees of depth at most {self.depth}"
        return self._describe_tree()
