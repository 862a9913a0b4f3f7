"""Columns in 16-bit fixed point, whose sums against signs are two exact int8 products."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from .._core.types import AnyArray

MAX_LEVEL = 127 * 256  # on each side of zero; both bytes are signed
# A sum's error exceeds this many sub-Gaussian scales with probability at most 3e-8.
ERROR_SCALES = 6


class FixedPointRows(NamedTuple):
    """Quantized rows. Matrix units multiply these 2 to 4 times as fast as any 16-bit format."""

    # (rows, 2 d) int8: the high byte of each column, then the low byte of each column.
    digits: Array
    step_sizes: Array  # (d,)

    @classmethod
    def from_rows(cls, rows: AnyArray) -> FixedPointRows:
        step_sizes = jnp.maximum(jnp.abs(rows).max(0) / MAX_LEVEL, jnp.finfo(rows.dtype).tiny)
        scaled = rows * (1 / step_sizes)
        levels = lax.round(scaled, lax.RoundingMethod.TO_NEAREST_EVEN).astype(jnp.int16)
        high_bytes = ((levels + 128) >> 8).astype(jnp.int8)
        digits = jnp.concatenate([high_bytes, levels.astype(jnp.int8)], 1)
        return cls(digits, step_sizes)

    @property
    def error_scales(self) -> Array:
        """The sub-Gaussian scale of each column sum's error.

        It follows from Hoeffding's lemma, since each entry's error is at most half a step.
        """
        return self.step_sizes * (math.sqrt(len(self.digits)) / 2)


def decode_sums(digit_sums: AnyArray, step_sizes: AnyArray) -> AnyArray:
    """Compute the (d, draws) column sums from the (2 d, draws) int32 sums of the digits."""
    high, low = jnp.split(digit_sums.astype(step_sizes.dtype), 2)
    return (256 * high + low) * step_sizes[:, None]
