"""The affine maps with which scaled, summed and shifted classes are parameterized."""

from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from ..._core.numerics import multiply_bounds
from ..._core.types import AnyArray, Numeric
from .base import RowIntervals
from .pointwise import RowMap


class ScalingMap(RowMap):
    factor: AnyArray  # a scalar, or one entry per row

    is_affine: ClassVar[bool] = True

    def __call__(self, *inputs: Array) -> Array:
        return self.factor * inputs[0]  # pyright: ignore[reportReturnType]

    def compute_intervals(self, *intervals: RowIntervals) -> RowIntervals:
        def scale_limit(limit: Array) -> Array:
            sign = jnp.where((self.factor < 0) != (limit < 0), -1, 1)
            return sign * multiply_bounds(jnp.abs(self.factor), jnp.abs(limit))

        low, high, *attained = map(scale_limit, intervals[0])
        return RowIntervals(
            jnp.minimum(low, high),
            jnp.maximum(low, high),
            jnp.minimum(*attained),
            jnp.maximum(*attained),
        )

    def bound_slope(self, *intervals: RowIntervals) -> Array:
        return jnp.abs(self.factor)

    def is_homogeneous(self) -> bool:
        return True


class SumMap(RowMap):
    offset: Numeric

    is_affine: ClassVar[bool] = True

    def __call__(self, *inputs: Array) -> Array:
        return sum(inputs, self.offset)  # pyright: ignore[reportReturnType]

    def compute_intervals(self, *intervals: RowIntervals) -> RowIntervals:
        return RowIntervals(*map(self, *intervals, strict=True))
