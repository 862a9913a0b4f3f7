"""Type aliases for code that runs on both NumPy and JAX arrays."""

from typing import Any

import jax
import numpy as np

AnyArray = np.ndarray | jax.Array
Numeric = float | AnyArray  # an operand of a formula that also runs under `jit`
# An integer that is an argument of a compiled program. A Python int would be a compile-time
# constant.
DynamicInt = np.int32 | AnyArray
type PyTree = Any  # nested containers of arrays, which the type system cannot describe
