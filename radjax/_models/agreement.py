"""The check that a representation predicts as the model does, for `certify` and `Monitor`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._core.checks import is_traced
from .representation import ModelRepresentation, compute_chunk_size, map_row_chunks


def find_disagreements(
    representation: ModelRepresentation,
    scores: np.ndarray,
    predictions: np.ndarray,
    tolerance: Callable[[Any], Any],
) -> np.ndarray:
    """Return the rows on which the model and its representation differ by more than rounding.

    Rounding explains a row on which the model's class scores within the tolerance of the best one.
    In a one-versus-one vote, one reversed pair can select any class, so there it explains every row
    on which the representation's class does not win all its pairs by more than the tolerance.

    Args:
        representation: what the model was read as.
        scores: the representation's scores. Up to `MIN_CHUNK_SIZE` rows may be traced.
        predictions: the model's own class indices. -1, for a NaN, is always a disagreement.
        tolerance: maps all the rows' margins to the largest margin that rounding may reverse.
    """
    expected = representation.predict_class_indices(scores)
    differs = predictions != expected
    if not (is_traced(differs) or differs.any()):
        return differs
    class_indices = expected if representation.one_vs_one else predictions

    def compute_margins(rows: slice) -> np.ndarray:
        return representation.compute_pairwise_margins(scores[rows], class_indices[rows]).min(1)

    margins = map_row_chunks(compute_margins, len(scores), compute_chunk_size(scores.shape[1]))
    gaps = margins if representation.one_vs_one else -margins
    return (predictions < 0) | (differs & ~(gaps <= tolerance(margins)))
