"""Priors over numbers measured on a trained model, as code lengths in bits.

Each prior has a total weight of at most 1, so a theorem that is applied at delta 2^-bits holds at
all its points at once, by the union bound.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from ..._core.array_api import get_namespace
from ..._core.types import Numeric
from ...bounds._networks import get_rounding_factor
from ..codes.arithmetic_coder import BitCounter, SymbolCoder


def count_natural_bits(index: Numeric) -> Any:
    """Return the code length under the prior 1 / ((j + 1) (j + 2)) on j = 0, 1, 2, ..."""
    xp = get_namespace(index)
    return xp.log2(index + 1.0) + xp.log2(index + 2.0)


def count_signed_bits(index: Numeric) -> Any:
    return 1 + count_natural_bits(abs(index))


def count_written_bits(write: Callable[[SymbolCoder], object]) -> float:
    counter = BitCounter()
    write(counter)
    return counter.bits


class GeometricGrid(NamedTuple):
    """The points 2^(j / points_per_octave), for all integers j.

    Each octave has a prior weight, which is divided equally among its points.
    """

    points_per_octave: int

    def get_value(self, index: Numeric) -> Any:
        return get_namespace(index).exp2(index / self.points_per_octave)

    def find_index_above(self, value: Numeric) -> Any:
        xp = get_namespace(value)
        return xp.ceil(self.points_per_octave * xp.log2(value * get_rounding_factor(value)))

    def count_bits(self, index: Numeric) -> Any:
        octave = index // self.points_per_octave
        return count_signed_bits(octave) + math.log2(self.points_per_octave)

    def round_up(self, value: Numeric, minimum: float = 0) -> tuple[Any, Any]:
        """Return the first point above both `value` and `minimum`, and its code length."""
        index = self.find_index_above(get_namespace(value).maximum(value, minimum))
        return self.get_value(index), self.count_bits(index)
