"""Compressed trees and tree ensembles, with fewer splits and coarser thresholds."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..._core.tables import Table, gather_entries
from ..._models.forest import Branches, Forest
from ..._models.scored_sample import ScoredSample
from ..codes.forests import QuantizedForest
from ..codes.numbers import DyadicIntervals
from .objective import CompressionObjective
from .quantization_boxes import find_empty_intervals

ERRORS_PER_BIT = (0.15, 0.4, 1.0, 2.5)  # the Lagrange multipliers that are tried
SELF_DISTILLATION_FACTOR = 16  # on those multipliers, when a tree is fitted to its own predictions
BITS_PER_THRESHOLD = 7  # approximate
DROPPED_BITS_LIMIT = 16  # a threshold loses fewer bits than this
MAX_NODE_COUNT = 2**17
MAX_EQUAL_TREES, MAX_WEIGHTED_TREES = 15, 96
MAX_VOTE_OPTIONS = (3, 6, 12)  # the integers to which the largest tree weight is rounded


class _LabeledTrees(NamedTuple):
    """Trees with a threshold interval and a label at every node, so that any can become a leaf."""

    branches: Branches
    intervals: np.ndarray  # (2, nodes): the fields of `DyadicIntervals`
    labels: np.ndarray

    def select_subtrees(
        self, is_split: np.ndarray, roots: np.ndarray | None = None
    ) -> _LabeledTrees:
        branches, nodes = self.branches.select_splits(is_split, roots)
        return _LabeledTrees(branches, self.intervals[:, nodes], self.labels[nodes])

    def build_description(self, roots: np.ndarray, class_count: int) -> QuantizedForest:
        """The equally weighted ensemble of the trees at `roots`."""
        trees = self.select_subtrees(self.branches.is_split, roots)
        is_split = trees.branches.is_split
        features = trees.branches.feature[is_split]
        thresholds = DyadicIntervals(*trees.intervals[:, is_split])
        return QuantizedForest(class_count, is_split, features, thresholds, trees.labels[~is_split])


class _PruningProblem(NamedTuple):
    """The tree at `roots[i]` should predict `targets[i]` for the row `x[rows[i]]`."""

    x: Table
    rows: np.ndarray
    roots: np.ndarray
    targets: np.ndarray
    class_count: int

    def count_targets(self, branches: Branches) -> np.ndarray:
        """The (nodes, classes) histogram of the targets of the rows that reach each node."""
        leaves = branches.find_leaves(self.x, self.rows, self.roots.copy())
        bins = leaves * self.class_count + self.targets
        counts = np.bincount(bins, minlength=len(branches.is_split) * self.class_count)
        counts = counts.reshape(-1, self.class_count)
        for nodes in reversed(branches.list_splits_by_level()):
            left = branches.left_child[nodes]
            counts[nodes] = counts[left] + counts[left + 1]
        return counts

    def prune_trees(
        self, trees: _LabeledTrees, counts: np.ndarray, errors_per_bit: float
    ) -> _LabeledTrees:
        """Cost-complexity pruning, solved exactly by dynamic programming.

        A split into two leaves with the same label removes no error, so none remains.
        """
        is_split = trees.branches.is_split.copy()
        costs = (counts.sum(1) - counts.max(1)).astype(np.float64)
        split_bits = math.log2(self.x.shape[1] * self.class_count) + BITS_PER_THRESHOLD
        for nodes in reversed(trees.branches.list_splits_by_level()):
            left = trees.branches.left_child[nodes]
            split_costs = costs[left] + costs[left + 1] + errors_per_bit * split_bits
            is_split[nodes] = split_costs < costs[nodes]
            costs[nodes] = np.minimum(split_costs, costs[nodes])
        return trees._replace(labels=counts.argmax(1)).select_subtrees(is_split)

    def round_thresholds(self, trees: _LabeledTrees, errors_per_bit: float) -> _LabeledTrees:
        """From the roots down, move each threshold to the nearby dyadic number of least cost."""
        original = DyadicIntervals(*trees.intervals)
        branches = trees.branches._replace(threshold=original.compute_points(0.5))
        intervals = trees.intervals.copy()
        rows, targets, row_nodes = self.rows, self.targets, self.roots
        for nodes in branches.list_splits_by_level():
            is_active = branches.is_split[row_nodes]
            rows, targets, row_nodes = rows[is_active], targets[is_active], row_nodes[is_active]
            values = gather_entries(self.x, rows, branches.feature[row_nodes])
            is_left_wrong, is_right_wrong = (
                trees.labels[
                    branches.find_leaves(self.x, rows, branches.left_child[row_nodes] + side)
                ]
                != targets
                for side in (0, 1)
            )
            # Only the rows for which one child is correct and the other is not affect the choice.
            is_affected = is_left_wrong != is_right_wrong
            affected_nodes = row_nodes[is_affected]
            affected_values = values[is_affected]
            right_costs = np.where(is_right_wrong[is_affected], 1.0, -1.0)

            best_costs = np.full(len(nodes), np.inf)
            for dropped_bits, offset in itertools.product(range(DROPPED_BITS_LIMIT), (0, -1, 1)):
                numerators = (original.numerators >> dropped_bits) + offset
                trial = DyadicIntervals(numerators, original.exponents + dropped_bits)
                goes_right = affected_values > trial.compute_points(0.5)[affected_nodes]
                errors = np.bincount(affected_nodes, right_costs * goes_right, len(numerators))
                costs = (errors + errors_per_bit * (trial.bit_lengths + 1e-3 * dropped_bits))[nodes]
                improved = nodes[costs < best_costs]
                best_costs = np.minimum(costs, best_costs)
                intervals[:, improved] = numerators[improved], trial.exponents[improved]
            branches.threshold[nodes] = DyadicIntervals(*intervals[:, nodes]).compute_points(0.5)
            row_nodes = branches.left_child[row_nodes] + (values > branches.threshold[row_nodes])
        return _LabeledTrees(branches, intervals, trees.labels)


def _simplify_trees(
    forest: Forest, sample: ScoredSample, row_fraction: float, self_distill: bool
) -> Iterator[_LabeledTrees]:
    """Yield the first trees of `forest`, pruned and rounded for each of `ERRORS_PER_BIT`.

    Args:
        row_fraction: The fraction of the training rows that `sample` holds.
        self_distill: Whether each tree is fitted to its own predictions instead of the labels.
    """
    node_totals = np.cumsum(np.bincount(forest.branches.compute_tree_indices()))
    max_tree_count = MAX_WEIGHTED_TREES if self_distill else MAX_EQUAL_TREES
    tree_count = int(np.searchsorted(node_totals, MAX_NODE_COUNT).clip(1, max_tree_count))
    branches, nodes = forest.branches.select_splits(forest.branches.is_split, np.arange(tree_count))
    intervals = np.zeros((2, len(nodes)), np.int64)
    intervals[:, branches.is_split] = find_empty_intervals(branches, sample.x)
    unpruned = _LabeledTrees(branches, intervals, forest.labels[nodes])

    roots, rows = np.indices((tree_count, len(sample.y))).reshape(2, -1)
    multipliers = row_fraction * np.array(ERRORS_PER_BIT)
    if self_distill:
        targets = unpruned.labels[branches.find_leaves(sample.x, rows, roots.copy())]
        multipliers *= SELF_DISTILLATION_FACTOR
    else:
        targets = sample.y[rows]
    problem = _PruningProblem(sample.x, rows, roots, targets, forest.class_count)
    counts = problem.count_targets(branches)
    for errors_per_bit in multipliers:
        trees = problem.prune_trees(unpruned, counts, errors_per_bit)
        trees = problem.round_thresholds(trees, errors_per_bit)
        yield problem.prune_trees(trees, problem.count_targets(trees.branches), errors_per_bit)


def generate_forest_descriptions(
    forest: Forest, sample: ScoredSample, objective: CompressionObjective
) -> Iterator[QuantizedForest]:
    """Yield single trees, and ensembles of the first few.

    A boosted tree was fitted to reweighted rows, so its targets are its own predictions.
    """
    weights = forest.weights if forest.weights is not None and np.ptp(forest.weights) else None
    row_fraction = len(sample.y) / objective.row_count
    for trees in _simplify_trees(forest, sample, row_fraction, self_distill=weights is not None):
        tree_count = trees.branches.tree_count
        for root in range(tree_count if weights is None else 1):
            yield trees.build_description(np.array([root]), objective.class_count)
        if tree_count == 1:
            continue
        sizes = np.geomspace(min(3, tree_count), tree_count, 8).round().astype(int)
        for size in np.unique(sizes):
            ensemble = trees.build_description(np.arange(size), objective.class_count)
            if weights is None:
                yield ensemble
                continue
            for max_vote in MAX_VOTE_OPTIONS:
                votes = np.rint(max_vote * weights[:size] / weights.max())
                yield ensemble._replace(votes=votes.astype(np.int64))


def build_constant_description(sample: ScoredSample, class_count: int) -> QuantizedForest:
    """A single leaf that predicts the most frequent class."""
    empty = np.zeros(0, np.int64)
    labels = np.bincount(sample.y).argmax(keepdims=True)
    is_split = np.zeros(1, bool)
    return QuantizedForest(class_count, is_split, empty, DyadicIntervals(empty, empty), labels)
