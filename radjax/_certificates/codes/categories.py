"""The format for the categorical splits of a forest.

A model learns its categories from the training rows, so the code includes their values as well as
each split's subset.
"""

import numpy as np

from ..._models.categorical_splits import CategoricalSplits
from .arithmetic_coder import SymbolCoder, Thunk
from .numbers import code_integers, code_natural, code_signed

MAX_INTEGER_CATEGORY = 2**52  # so that gaps are exact in float64


def code_categorical_splits(
    coder: SymbolCoder,
    source: Thunk[CategoricalSplits],
    is_split: np.ndarray,
    split_features: np.ndarray,
) -> CategoricalSplits:
    """Code the routing tables of a forest whose topology and `split_features` are already coded.

    Each feature in use has a flag for whether it is categorical. If so, the code lists the
    categories that some split routes differently from an unknown value, and then has a flag for
    each pair of a split and a listed category.
    """
    split_nodes = np.flatnonzero(is_split)
    used_features, first_splits = np.unique(split_features, return_index=True)
    flags = coder.code_flags(
        lambda: source().table_indices[split_nodes[first_splits]] >= 0, len(used_features)
    )
    is_categorical = np.zeros(len(is_split), bool)
    tables = []
    for feature in used_features[flags]:
        nodes = split_nodes[split_features == feature]
        is_categorical[nodes] = True
        tables.append((nodes, *_code_feature(coder, source, nodes)))
    categories = np.unique(np.concatenate([values for _, values, _, _ in tables]))
    goes_right = np.zeros((is_categorical.sum(), len(categories) + 1), bool)
    splits = CategoricalSplits.from_mask(categories, goes_right, is_categorical)
    for nodes, values, defaults, exceptions in tables:
        rows = splits.table_indices[nodes]
        splits.goes_right[rows] = defaults[:, None]
        splits.goes_right[np.ix_(rows, np.searchsorted(categories, values))] ^= exceptions
    return splits


def _code_feature(
    coder: SymbolCoder, source: Thunk[CategoricalSplits], nodes: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Code the splits on one feature.

    Returns:
        The listed categories; each node's default direction, which is that of all other values;
        and a (nodes, categories) mask of where a category's direction is not the default.
    """

    def get_table() -> np.ndarray:
        return source().goes_right[source().table_indices[nodes]]

    def find_exceptions() -> np.ndarray:
        table = get_table()
        return table[:, :-1] != table[:, -1:]

    def find_listed() -> np.ndarray:
        return np.flatnonzero(find_exceptions().any(0))

    count = coder.reserve_entries(code_natural(coder, lambda: len(find_listed()), 2))
    values = _code_sorted_values(coder, lambda: source().categories[find_listed()], count)
    defaults = coder.code_flags(lambda: get_table()[:, -1], len(nodes))
    exceptions = coder.code_flags(
        lambda: find_exceptions()[:, find_listed()].ravel(), len(nodes) * count
    )
    return values, defaults, exceptions.reshape(len(nodes), count)


def _code_sorted_values(coder: SymbolCoder, values: Thunk[np.ndarray], count: int) -> np.ndarray:
    """Code distinct float64 values: integers by delta coding, and any others in 64 bits each."""
    if not count:
        return np.zeros(0)
    if coder.code_choice(
        lambda: ((values() % 1 == 0) & (abs(values()) <= MAX_INTEGER_CATEGORY)).all()
    ):
        first = code_signed(coder, lambda: values()[0])
        gaps = 1 + code_integers(coder, lambda: np.diff(values().astype(np.int64)) - 1, count - 1)
        return np.cumsum([first, *gaps]).astype(np.float64)
    words = coder.code_uniform(lambda: values().view(np.uint32), np.full(2 * count, 2**32))
    return words.astype(np.uint32).view(np.float64)
