"""The number of labelings and the VC dimension of a class, by the best method for its structure."""

import math
from typing import Any

import numpy as np

from ..._core.arrays import Rows, is_sparse
from ...bounds._patterns import find_distinct_labelings
from ..base import FunctionClass
from ..composite.boolean import Sign
from ..dependency_tree import compute_closed_form_profile
from ..finite import MAX_DENSIFIED_ENTRIES
from ..linear import Linear
from ..profile import BoundQuery
from ..trees.decision_trees import Trees
from ..trees.stumps import Stumps
from .halfspaces import bound_halfspace_dimension, build_normals, count_halfspace_labelings
from .limits import MAX_SEARCH_ENTRIES, CountLimits, bound_table_dimension, find_distinct_rows
from .thresholds import (
    bound_stump_dimension,
    count_stump_labelings,
    enumerate_tree_labelings,
    partition_rows,
)
lazy from ..._core.sparse import drop_empty_columns

MAX_EXACT_INTEGER = 2**53  # in float64
LOG_COUNT_RTOL = 1e-5  # a profile may compute its count in float32
TREE_METHOD = "the stumps on the cells of a balanced tree; a count of all trees"


def count_labelings(cls: FunctionClass, x: Rows) -> CountLimits:
    """Bound the number of distinct vectors of values that `cls` has on `x`."""
    if halfspaces := _match_halfspaces(cls, x):
        return count_halfspace_labelings(*halfspaces)
    if depth := _get_tree_depth(cls):
        rows = find_distinct_rows(_convert_preserving_order(x))
        if depth == 1:
            return count_stump_labelings(rows)
        if (labelings := enumerate_tree_labelings(rows, depth)) is None:
            cells = partition_rows(rows, depth)
            lower = math.prod(count_stump_labelings(cell).lower for cell in cells)
            return CountLimits(lower, min(_bound_by_profile(cls, x), 2 ** len(rows)), TREE_METHOD)
    elif (labelings := _tabulate_members(cls, x)) is None:
        return CountLimits(
            1 + cls.symmetric, _bound_by_profile(cls, x), "no search; the class's count"
        )
    return CountLimits(labelings.shape[1], labelings.shape[1], "every member, enumerated")


def bound_vc_dimension(cls: FunctionClass, x: Rows) -> CountLimits:
    """Bound the size of the largest set of rows of `x` that `cls` shatters.

    Shattering m rows takes 2^m labelings, so every count gives an upper limit.
    """
    if halfspaces := _match_halfspaces(cls, x):
        return bound_halfspace_dimension(halfspaces[0])
    if depth := _get_tree_depth(cls):
        rows = find_distinct_rows(_convert_preserving_order(x))
        if depth == 1:
            return bound_stump_dimension(rows)
        if (labelings := enumerate_tree_labelings(rows, depth)) is None:
            cells = list(partition_rows(rows, depth))
            max_entries = MAX_SEARCH_ENTRIES // len(cells)
            lower = sum(bound_stump_dimension(cell, max_entries).lower for cell in cells)
            upper = min(_bound_by_profile(cls, x).bit_length() - 1, len(rows))
            return CountLimits(lower, upper, TREE_METHOD)
    elif (labelings := _tabulate_members(cls, x)) is None:
        upper = _bound_by_profile(cls, x).bit_length() - 1
        return CountLimits(int(cls.symmetric), upper, "no search; the class's count")
    return bound_table_dimension(labelings)


def _has_large_integers(x: Rows) -> bool:
    return x.dtype.kind in "iu" and max(int(x.max()), -int(x.min())) > MAX_EXACT_INTEGER


def _convert_preserving_order(x: Rows) -> np.ndarray:
    """Return float64 columns that have the order and the ties of those of `x`."""
    if _has_large_integers(x):
        x = np.column_stack([np.unique_inverse(column)[1] for column in np.asarray(x).T])
    return np.asarray(x, np.float64)


def _get_tree_depth(cls: FunctionClass) -> int:
    """Return 0 for any other class, including a subclass, whose members may differ."""
    if type(cls) is Trees:
        return cls.depth
    return int(type(cls) is Stumps)


def _match_halfspaces(cls: FunctionClass, x: Rows) -> tuple[np.ndarray, bool] | None:
    """For the signs of a linear class, return the normals and whether it has a bias.

    A ball of any positive radius contains a multiple of every vector of weights.
    """
    if type(cls) is not Sign or type(linear := cls.operands[0]) is not Linear:
        return None
    table: Any = drop_empty_columns(x) if is_sparse(x) else x
    if is_sparse(table):
        if math.prod(table.shape) > MAX_DENSIFIED_ENTRIES:
            return None
        table = table.toarray()
    if _has_large_integers(table):
        raise ValueError(
            "x has integers above 2^53, which float64 would round, so its halfspaces cannot be "
            "counted; subtract an offset from those columns"
        )
    rows = np.asarray(table, np.float64) if linear.radius > 0 else np.zeros((1, 1))
    has_bias = bool(linear.bias > 0)
    return build_normals(find_distinct_rows(rows), has_bias), has_bias


def _tabulate_members(cls: FunctionClass, x: Rows) -> np.ndarray | None:
    """Return the distinct Boolean columns, or None for a sign-valued class that is too large."""
    parameterization = cls.build_parameterization(x)
    if parameterization.is_enumerable:
        table = np.asarray(parameterization.enumerate_members(on_host=True))
        is_lowest = table == table.min()
        if (is_lowest | (table == table.max())).all():
            return find_distinct_labelings(is_lowest)
    elif cls.sign_valued:
        return None
    raise ValueError(
        f"cls must take at most two values, such as -1 and +1, but {cls.describe()} is not known "
        "to on this sample; pass rj.sign(cls)"
    )


def _bound_by_profile(cls: FunctionClass, x: Rows) -> int:
    """Round the count in the class's profile up to an integer, which may exceed every float."""
    profile = compute_closed_form_profile(cls.restrict_to_sample(x), BoundQuery())
    bits = float(profile.log_count) / math.log(2) * (1 + LOG_COUNT_RTOL)
    if not bits < len(x):
        return 2 ** len(x)
    shift = max(math.floor(bits) - 52, 0)
    return math.floor(2 ** (bits - shift)) << shift
