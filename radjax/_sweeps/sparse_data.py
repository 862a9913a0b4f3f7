"""Sparse data in a sweep: its hash, and its conversion where a cell needs dense rows."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from .._core.arrays import is_sparse
from .._io.matrices import Matrix, densify_matrix
from .errors import ConfigError
from .sources import DataSource
from .splits import DataRequest, DataSplit
lazy from .._core.sparse import hash_sparse_rows

MAX_HASHED_ENTRIES = 2**32  # including zeros; a larger matrix is hashed by its stored entries


def get_hashed_form(rows: Matrix) -> Matrix:
    """Up to MAX_HASHED_ENTRIES, sparse rows give a cell the same id as their dense form."""
    is_large = math.prod(rows.shape) > MAX_HASHED_ENTRIES
    return np.array(hash_sparse_rows(rows)) if is_large else rows


def densify_for_standardization(source: DataSource, request: DataRequest) -> DataSource:
    if not (request.standardize and is_sparse(source.x)):
        return source
    try:
        x = densify_matrix(source.x, "subtracts the column means, which makes sparse data dense")
    except ValueError as error:
        raise ConfigError(("standardise", f"{error}; set it to false")) from error
    return dataclasses.replace(source, x=x)


def convert_sparse_rows(split: DataSplit, convert: Callable[[Matrix], Matrix]) -> DataSplit:
    """Apply `convert` to the training and test rows, if they are sparse."""
    if not is_sparse(split.x):
        return split
    x_test = None if split.x_test is None else convert(split.x_test)
    return split._replace(x=convert(split.x), x_test=x_test)
