"""Formats for decision trees and tree ensembles whose thresholds are dyadic intervals."""

from typing import NamedTuple, cast

import numpy as np

from ..._core.tables import Table
from ..._models.categorical_splits import CategoricalSplits, find_threshold_splits
from ..._models.forest import Branches, Forest
from ..._models.representation import map_row_chunks_on_cores, reduce_binary_scores
from .arithmetic_coder import SymbolCoder, Thunk
from .categories import code_categorical_splits
from .layers import HALF_STEP
from .numbers import DyadicIntervals, code_integers, code_intervals, code_natural

# What the trees of an ensemble contribute, and the probability weight of each kind.
EQUAL_VOTES, WEIGHTED_VOTES, LEAF_SCORES = range(3)
ENSEMBLE_KIND_WEIGHTS = (1, 2, 1)


class QuantizedForest(NamedTuple):
    """A forest with integer parameters, and the quantization box around it.

    The forest has each threshold at the midpoint of its interval. The box holds every forest with
    thresholds anywhere in the intervals, and with votes or scores within 1/2 of these.

    Attributes:
        is_split: For each node in level order, whether it is a split rather than a leaf.
        split_features: The feature index of each split.
        thresholds: An interval for each split that is not in `categorical`.
        labels: The class index of each leaf, unless there are `scores`. Sibling leaves differ.
        votes: The weight of each tree with `labels`, or None for a weight of 1.
        scores: For each leaf, the scores of the other classes minus that of class 0.
        categorical: The categorical splits, which are coded exactly.
    """

    class_count: int
    is_split: np.ndarray
    split_features: np.ndarray
    thresholds: DyadicIntervals
    labels: np.ndarray | None = None
    votes: np.ndarray | None = None
    scores: np.ndarray | None = None
    categorical: CategoricalSplits | None = None

    @property
    def tree_count(self) -> int:
        return len(self.is_split) - 2 * len(self.split_features)

    @property
    def kind(self) -> int:
        if self.labels is None:
            return LEAF_SCORES
        return EQUAL_VOTES if self.votes is None else WEIGHTED_VOTES

    @property
    def is_tree(self) -> bool:
        return self.kind == EQUAL_VOTES and self.tree_count == 1

    def _scatter_thresholds(self, fraction: float) -> np.ndarray:
        has_threshold = find_threshold_splits(self.is_split, self.categorical)
        return _scatter_to_nodes(self.thresholds.compute_points(fraction), has_threshold)

    def build_model(self, feature_count: int) -> Forest:
        features = _scatter_to_nodes(self.split_features, self.is_split)
        thresholds = self._scatter_thresholds(0.5)
        branches = Branches.from_splits(self.is_split, features, thresholds, self.categorical)
        if self.scores is not None:
            scores = np.pad(_scatter_to_nodes(self.scores, ~self.is_split), ((0, 0), (1, 0)))
            return Forest(branches, reduce_binary_scores(scores).astype(float))
        labels = _scatter_to_nodes(np.asarray(self.labels), ~self.is_split)
        weights = np.ones(self.tree_count) if self.votes is None else self.votes.astype(float)
        return Forest.from_votes(branches, labels, weights, self.class_count)

    def find_possible_errors(self, x: Table, y: np.ndarray) -> np.ndarray:
        """A mask that includes every row that some forest in the box misclassifies.

        It includes each row that falls strictly inside a threshold's interval on its path.
        """
        forest = self.build_model(x.shape[1])
        lower, upper = map(self._scatter_thresholds, (0, 1))
        error_radius = np.array(0 if self.kind == EQUAL_VOTES else HALF_STEP * self.tree_count)

        def find_in_chunk(chunk: slice) -> np.ndarray:
            is_ambiguous = np.zeros(len(y[chunk]), bool)
            ((rows, nodes),) = forest.branches.iterate_root_pairs(len(is_ambiguous))
            for visit in forest.branches.traverse_rows(x[chunk], rows, nodes):
                is_above = lower[visit.nodes] < visit.values
                is_below = visit.values < upper[visit.nodes]
                is_ambiguous[visit.rows[is_above & is_below]] = True
            # The traversal has replaced each entry of `nodes` by a leaf.
            scores = forest.values[nodes.reshape(self.tree_count, -1)].sum(0)
            return is_ambiguous | ~(
                forest.compute_pairwise_margins(scores, y[chunk], error_radius).min(1) > 0
            )

        return map_row_chunks_on_cores(find_in_chunk, len(x), forest.chunk_size)


def _scatter_to_nodes(values: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """An array with `values` at the nodes in `mask`, and zeros at the others."""
    result = np.zeros((len(mask), *values.shape[1:]), values.dtype)
    result[mask] = values
    return result


def code_splits(
    coder: SymbolCoder,
    source: Thunk[QuantizedForest],
    tree_count: int,
    feature_count: int,
    class_count: int,
    has_categories: bool,
) -> QuantizedForest:
    """Code the topology level by level, then the splits. The result has no labels or scores."""
    is_split = np.zeros(0, bool)
    level_size = tree_count

    def get_next_level() -> np.ndarray:
        return source().is_split[len(is_split) :][:level_size]

    while level_size:
        level = coder.code_flags(get_next_level, level_size)
        is_split = np.concatenate([is_split, level])
        level_size = 2 * int(level.sum())
    limits = np.full(is_split.sum(), feature_count)
    features = coder.code_uniform(lambda: source().split_features, limits)
    categorical = None
    if has_categories:
        categorical = code_categorical_splits(
            coder, lambda: cast(CategoricalSplits, source().categorical), is_split, features
        )
    threshold_count = int(find_threshold_splits(is_split, categorical).sum())
    thresholds = code_intervals(coder, lambda: source().thresholds, threshold_count)
    return QuantizedForest(class_count, is_split, features, thresholds, categorical=categorical)


def _code_labels(
    coder: SymbolCoder, source: Thunk[QuantizedForest], forest: QuantizedForest
) -> QuantizedForest:
    """Code the leaves' labels, and return `forest` with them.

    The second of two sibling leaves is coded by its nonzero offset from the first.
    """
    is_leaf = ~forest.is_split
    follows_leaf = np.zeros_like(is_leaf)
    follows_leaf[forest.tree_count + 1 :: 2] = is_leaf[forest.tree_count :: 2]
    is_relative = follows_leaf[is_leaf]

    def compute_symbols() -> np.ndarray:
        labels = np.asarray(source().labels)
        return np.where(is_relative, (labels - np.roll(labels, 1)) % forest.class_count - 1, labels)

    symbols = coder.code_uniform(compute_symbols, forest.class_count - is_relative)
    relative_labels = (symbols + 1 + np.roll(symbols, 1)) % forest.class_count
    return forest._replace(labels=np.where(is_relative, relative_labels, symbols))


def code_tree(
    coder: SymbolCoder,
    source: Thunk[QuantizedForest],
    feature_count: int,
    class_count: int,
    has_categories: bool = False,
) -> QuantizedForest:
    tree = code_splits(coder, source, 1, feature_count, class_count, has_categories)
    return _code_labels(coder, source, tree)


def code_ensemble(
    coder: SymbolCoder,
    source: Thunk[QuantizedForest],
    feature_count: int,
    class_count: int,
    has_categories: bool = False,
) -> QuantizedForest:
    tree_count = 1 + code_natural(coder, lambda: source().tree_count - 1, 2)
    forest = code_splits(coder, source, tree_count, feature_count, class_count, has_categories)
    kind = coder.code_choice(lambda: source().kind, ENSEMBLE_KIND_WEIGHTS)
    if kind == LEAF_SCORES:
        score_count = int((~forest.is_split).sum()) * (class_count - 1)
        scores = code_integers(coder, lambda: np.asarray(source().scores).ravel(), score_count)
        return forest._replace(scores=scores.reshape(-1, class_count - 1))
    forest = _code_labels(coder, source, forest)
    if kind == EQUAL_VOTES:
        return forest
    votes = code_integers(coder, lambda: np.asarray(source().votes), tree_count)
    return forest._replace(votes=votes)


def code_categorical_forest(
    coder: SymbolCoder, forest: QuantizedForest | None, feature_count: int, class_count: int
) -> QuantizedForest:
    """Code a tree or an ensemble with categorical splits. `forest` is None when decoding."""
    source = cast(QuantizedForest, forest)
    code_forest = code_tree if coder.code_choice(lambda: source.is_tree) else code_ensemble
    return code_forest(coder, lambda: source, feature_count, class_count, has_categories=True)
