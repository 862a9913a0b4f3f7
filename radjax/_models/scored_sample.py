"""A model representation with its scores on the training rows."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._core.tables import Table
from .pairwise_margins import PairwiseMargins
from .representation import ModelRepresentation


class ScoredSample(NamedTuple):
    """Training rows, and the scores of a representation on them.

    Attributes:
        representation: the classifier.
        x: the dense or sparse rows, of shape (row count, feature count).
        y: each row's class index.
        scores: of shape (row count, output count).
        is_error: which rows are misclassified. On the rows that `parse_model` has compared, it
            follows the model's own predictions.
    """

    representation: ModelRepresentation
    x: Table
    y: np.ndarray
    scores: np.ndarray
    is_error: np.ndarray

    @classmethod
    def from_rows(
        cls,
        representation: ModelRepresentation,
        x: Table,
        y: np.ndarray,
        scores: np.ndarray | None = None,
    ) -> ScoredSample:
        """Compute `scores` unless they are passed. A score that overflowed to NaN is an error."""
        if scores is None:
            scores = representation.compute_scores(x)
        is_error = (representation.predict_class_indices(scores) != y) | np.isnan(scores.max(1))
        return cls(representation, x, y, scores, is_error)

    def map_arrays(self, select_rows: Callable[[Any], Any]) -> ScoredSample:
        """Apply `select_rows` to each field that has an entry for each row."""
        return ScoredSample(self.representation, *map(select_rows, self[1:]))

    def build_pairwise_margins(self) -> PairwiseMargins:
        """Return the margins. On each row in `is_error`, at least one is not positive."""
        return PairwiseMargins(self.representation, self.scores, self.y, self.is_error)
