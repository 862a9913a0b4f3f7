"""Categorical splits of scikit-learn's trees, routed as by `goes_left` in tree/_utils.pxd."""

import numbers
from typing import Any

import numpy as np

from ..categorical_splits import CategoricalSplits
from ..representation import UnsupportedModelError

# Values of `Tree.split_kind`.
BITSET_SPLIT = 1
HASH_SPLIT = 2
BITSET_WORD_BITS = 32
MAX_TABLE_ENTRIES = 2**28

type Categories = dict[int, np.ndarray]  # by feature index, in the order of their ordinal codes


def read_categories(model: object) -> list[Categories]:
    """Return the categories of each tree of `model`.

    A random forest has one encoder for all its trees. AdaBoost's trees each have their own.
    """
    trees = getattr(model, "estimators_", [model])
    if shared_categories := _read_encoder(model):
        return [shared_categories] * len(trees)
    return list(map(_read_encoder, trees))


def _read_encoder(model: Any) -> Categories:
    encoder = getattr(model, "_categorical_encoder", None)
    if encoder is None:
        return {}
    categories = {}
    features = np.flatnonzero(model.is_categorical_).tolist()
    for feature, values in zip(features, encoder.categories_, strict=True):
        if any(
            not isinstance(value, numbers.Real) or abs(value) >= 2**53 for value in values.tolist()
        ):
            raise UnsupportedModelError(
                f"the categorical feature {feature} of {type(model).__name__} has categories that "
                "are not numbers below 2**53 (replace them by integer codes that are fixed "
                "beforehand, and fit the model again)"
            )
        values = values.astype(np.float64)
        categories[feature] = values[~np.isnan(values)]  # NaN is last, and has no code
    return categories


def read_categorical_splits(
    trees: list[Any], categories: list[Categories]
) -> CategoricalSplits | None:
    """Return the tables of all the trees' nodes. An unknown category is routed as a missing one."""
    masks = [
        (tree.children_left >= 0) & np.isin(tree.split_kind, (BITSET_SPLIT, HASH_SPLIT))
        for tree in trees
    ]
    is_categorical = np.concatenate(masks)
    if not is_categorical.any():
        return None
    all_values = np.unique(
        np.concatenate([values for by_feature in categories for values in by_feature.values()])
    )
    if is_categorical.sum() * len(all_values) > MAX_TABLE_ENTRIES:
        raise UnsupportedModelError(
            f"{is_categorical.sum():,} categorical splits on {len(all_values):,} categories "
            f"exceed the limit of {MAX_TABLE_ENTRIES:,} routing entries"
        )
    tables = []
    for tree, mask, by_feature in zip(trees, masks, categories, strict=True):
        table = np.repeat(tree.missing_go_to_left[mask, None] == 0, len(all_values) + 1, 1)
        for feature, values in by_feature.items():
            rows = np.flatnonzero(tree.feature[mask] == feature)
            goes_left = _compute_goes_left(tree, np.flatnonzero(mask)[rows], len(values))
            table[np.ix_(rows, np.searchsorted(all_values, values))] = ~goes_left
        tables.append(table)
    return CategoricalSplits.from_mask(all_values, np.concatenate(tables), is_categorical)


def _compute_goes_left(tree: Any, nodes: np.ndarray, category_count: int) -> np.ndarray:
    """Return a (len(nodes), category_count) mask. A tree's categorical splits have one kind."""
    words = tree._left_cat_bitset[nodes]
    codes = np.arange(category_count, dtype=np.uint32)
    if (tree.split_kind[nodes] == HASH_SPLIT).all():
        bits = words[:, :1] ^ codes
        # The lowbias32 integer hash.
        bits = (bits ^ bits >> 16) * np.uint32(0x7FEB352D)
        bits = (bits ^ bits >> 15) * np.uint32(0x846CA68B)
        bits ^= bits >> 16
    else:
        bits = words[:, codes // BITSET_WORD_BITS] >> codes % BITSET_WORD_BITS
    return (bits & 1).astype(bool)
