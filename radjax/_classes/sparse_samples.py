"""The check that a class takes a sparse sample."""

from typing import Any

from .._core.arrays import get_densifying_method, is_sparse, is_sparse_frame
from .restriction import AbstractFunctionClass
lazy from .._core.sparse import convert_to_sparse_rows


def convert_sparse_sample(cls: AbstractFunctionClass, accepts_sparse: bool, x: object) -> Any:
    """Return `x` as `SparseRows`, or None if it is to be converted to a dense array."""
    if not (is_sparse(x) or (accepts_sparse and is_sparse_frame(x))):
        return None
    if not accepts_sparse:
        raise TypeError(
            f"x is a sparse matrix, but {cls!r} needs dense rows; pass "
            f"x.{get_densifying_method(x)}(). The classes that take sparse rows are Linear, "
            "Finite, Learner, Kernel with RBF, Laplacian, Matern, Polynomial or Precomputed, and "
            "their composites"
        )
    return convert_to_sparse_rows("x", x)
