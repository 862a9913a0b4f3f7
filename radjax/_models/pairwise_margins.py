"""The margins of each row's label over the other classes, computed on demand."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .representation import ModelRepresentation, compute_chunk_size, map_row_chunks_on_cores


@dataclasses.dataclass(frozen=True, eq=False)
class PairwiseMargins:
    """A lazy array of `compute_pairwise_margins(scores, y)`, with one chunk in memory at a time.

    A row in `is_error` whose margins are all positive gets zeros, because the model's own
    prediction overrides that of its representation.
    """

    representation: ModelRepresentation
    scores: np.ndarray
    y: np.ndarray
    is_error: np.ndarray

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.representation.class_count - 1

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        margins = self.representation.compute_pairwise_margins(self.scores[rows], self.y[rows])
        margins[self.is_error[rows] & (margins.min(1) > 0)] = 0
        return margins

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def map_chunks(self, function: Callable[[np.ndarray, slice], ArrayLike]) -> np.ndarray:
        """Concatenate function(margins, rows) over consecutive slices of rows."""
        chunk_size = compute_chunk_size(self.representation.output_count)
        return map_row_chunks_on_cores(
            lambda rows: function(self[rows], rows), len(self), chunk_size
        )

    def min(self, axis: int) -> np.ndarray:
        """Return each row's minimum margin, as `ndarray.min(1)` would."""
        if axis != 1:
            raise ValueError(f"axis must be 1, but is {axis}")
        return self._row_minima

    @functools.cached_property
    def _row_minima(self) -> np.ndarray:
        return self.map_chunks(lambda margins, _: margins.min(1))
