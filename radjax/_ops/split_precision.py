"""Float64 input as the sum of two float32 arrays, for when JAX's x64 mode is off."""

from typing import Any, NamedTuple

import numpy as np
from jax.typing import DTypeLike

from .._core.arrays import Rows, get_float_dtype, loses_precision
from .._core.types import AnyArray


class SplitPrecisionArray(NamedTuple):
    """The array high + low, which has 48 significant bits. `low` is None if `high` is exact."""

    high: AnyArray
    low: AnyArray | None

    @classmethod
    def from_array(cls, x: Rows) -> SplitPrecisionArray:
        """Split `x`. The parts are NumPy arrays if `x` is one."""
        dtype = get_float_dtype(x)
        high = x.astype(dtype, copy=False)
        if not loses_precision(x):
            return cls(high, None)
        return cls(high, np.subtract(x, high, out=np.empty(x.shape, dtype), casting="same_kind"))

    @classmethod
    def from_host_array(cls, x: np.ndarray) -> SplitPrecisionArray:
        """Wrap `x` for a computation in NumPy, which has float64 in any mode."""
        return cls(x.astype(np.float64), None)

    def combine(self, dtype: DTypeLike, origin: AnyArray | None = None) -> Any:
        """Compute (high - origin) + low in `dtype`. This order keeps `low` from being lost."""
        values = self.high.astype(dtype)
        if origin is not None:
            values = values - origin.astype(dtype)
        return values if self.low is None else values + self.low.astype(dtype)
