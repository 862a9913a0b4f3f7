"""How scikit-learn's estimators and transformers take sparse rows."""

import contextlib
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import preprocessing

from ..._core.tables import convert_to_canonical_rows
from ..representation import UnsupportedModelError
from .adapter import slice_user_rows


def convert_to_sklearn_csr(x: Any) -> Any:
    """Return canonical CSR rows, as a matrix if `x` is one. They may share memory with `x`.

    Trees and libsvm require 32-bit indices, and do not sum duplicate entries.
    """
    rows = convert_to_canonical_rows(x)
    indices = rows.indices, rows.indptr
    with contextlib.suppress(ValueError):  # raised if they need 64 bits
        indices = sparse.safely_cast_index_arrays(rows, np.int32)
    container = sparse.csr_matrix if isinstance(x, sparse.spmatrix) else sparse.csr_array
    return container((rows.data, *indices), rows.shape)


def accepts_sparse_input(function: Callable[[Any], object], x: Any) -> bool:
    """Return whether `function` accepts the first of the sparse rows `x`.

    An estimator's tags do not determine it: an `SVC` rejects sparse rows if it was fitted on dense
    ones, and a pipeline's step may make them dense for the later steps.
    """
    try:
        with warnings.catch_warnings(action="ignore"):
            function(convert_to_sklearn_csr(slice_user_rows(x, slice(1))).copy())
    except TypeError, ValueError, NotImplementedError:
        return False
    return True


def check_sparse_step(step: Any) -> None:
    """Raise if `step` applies another map to sparse rows than to dense ones."""
    if type(step) is preprocessing.RobustScaler and step.with_centering:
        raise UnsupportedModelError(
            "RobustScaler(with_centering=True) centers dense rows but not sparse ones, and x is "
            "sparse (fit it with with_centering=False, or pass x.toarray())"
        )
