"""The objective of the searches. It only ranks candidates: the selected one is certified anew."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..._models.scored_sample import ScoredSample
from ...bounds._tails import compute_kl_upper_limit
from ..codes.codec import Description, compute_information_bits

BISECTION_STEPS = 16


class CompressionObjective(NamedTuple):
    """An approximation of the Occam bound, as a function of training error and code length.

    If `teacher_error` is set, the labels of the search are the predictions of a model with that
    training error, and the objective approximates the copy's Occam bound plus its disagreement.
    """

    row_count: int
    feature_count: int
    class_count: int
    log_inverse_delta: float
    teacher_error: float | None = None

    def estimate_bound(self, error: ArrayLike, bits: ArrayLike) -> np.ndarray:
        """The inverse-KL bound, plus a tie-breaking term for bounds that all round to 1."""
        max_kl = (math.log(2) * np.asarray(bits) + self.log_inverse_delta) / self.row_count
        error = np.asarray(error)
        disagreement = 0
        if self.teacher_error is not None:
            # Near the teacher's decision boundary, some disagreements correct its errors.
            disagreement, error = error, np.clip(self.teacher_error + error / 2, error, 1)
        return compute_kl_upper_limit(error, max_kl, BISECTION_STEPS) + disagreement + 1e-5 * max_kl

    def count_bits(self, description: Description) -> float:
        return compute_information_bits(description, self.feature_count, self.class_count)

    @property
    def bit_budget(self) -> float:
        """The bits that the labels of all rows take. A longer code gives no useful bound."""
        return self.row_count * math.log2(self.class_count)


def draw_sorted_rows(
    y: np.ndarray, max_row_count: int, generator: np.random.Generator
) -> np.ndarray:
    """The indices of at most `max_row_count` random rows, sorted by the class indices `y`."""
    rows = generator.permutation(len(y))[:max_row_count]
    return rows[np.lexsort((rows, y[rows]))]


def draw_sorted_subsample(
    sample: ScoredSample, max_row_count: int, generator: np.random.Generator
) -> ScoredSample:
    """At most `max_row_count` random rows of `sample`, sorted by class."""
    rows = draw_sorted_rows(sample.y, max_row_count, generator)
    return sample.map_arrays(lambda array: array[rows])
