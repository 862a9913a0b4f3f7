"""The result of one theorem for one model."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..bounds import Bound


class Candidate(NamedTuple):
    """A theorem's bound, among which a certificate takes the smallest.

    Attributes:
        bound: The upper bound on the error.
        detail: The quantities measured on the model, for `explain`.
        extrapolate: Maps multiples of the sample size to the bound at each, all else equal. If it
            is None, the gap to the observed error is taken to decrease as 1 / sqrt(n).
    """

    bound: Bound
    detail: str
    extrapolate: Callable[[np.ndarray], np.ndarray] | None = None


def take_largest_bound(alternatives: Sequence[Candidate]) -> Candidate:
    """Return the candidate that holds whichever of the alternative assumptions is true."""
    return max(alternatives, key=lambda candidate: candidate.bound)


def compute_chance_error(class_count: int) -> float:
    """Return the error of a uniform random prediction. A bound that is not below it is vacuous."""
    return 1 - 1 / class_count
