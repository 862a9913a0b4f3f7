"""The table of operators. A key is an ATen name, with its overload where signatures differ."""

from collections.abc import Callable
from typing import Any

from . import elementwise, indexing, layers, linear_algebra, pooling, recurrent, reductions

OPERATORS: dict[str, Callable[..., Any]] = {
    **elementwise.OPERATORS,
    **indexing.OPERATORS,
    **layers.OPERATORS,
    **linear_algebra.OPERATORS,
    **pooling.OPERATORS,
    **recurrent.OPERATORS,
    **reductions.OPERATORS,
}
