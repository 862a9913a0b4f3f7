"""Tree nodes that route a row by the category of a feature, not by a threshold."""

from typing import NamedTuple

import numpy as np


class CategoricalSplits(NamedTuple):
    """Routing tables for the categorical nodes of a forest.

    Attributes:
        categories: the sorted values that any table lists.
        goes_right: Booleans of shape (table count, len(categories) + 1). The last column is for all
            other values.
        table_indices: each node's row of `goes_right`, or -1 for a leaf or a threshold split.
    """

    categories: np.ndarray
    goes_right: np.ndarray
    table_indices: np.ndarray

    @classmethod
    def from_mask(
        cls, categories: np.ndarray, goes_right: np.ndarray, is_categorical: np.ndarray
    ) -> CategoricalSplits:
        """`goes_right` has one row for each node where `is_categorical` holds, in node order."""
        table_indices = np.where(is_categorical, np.cumsum(is_categorical) - 1, -1)
        return cls(categories, goes_right, table_indices)

    def select_nodes(self, nodes: np.ndarray, is_split: np.ndarray) -> CategoricalSplits | None:
        """Return the tables of `nodes` where `is_split` holds, or None if there are none."""
        indices = self.table_indices[nodes]
        is_kept = is_split & (indices >= 0)
        if not is_kept.any():
            return None
        return self.from_mask(self.categories, self.goes_right[indices[is_kept]], is_kept)

    def route_values(
        self, nodes: np.ndarray, values: np.ndarray, exceeds_threshold: np.ndarray
    ) -> np.ndarray:
        """Return whether each value goes right. At a threshold split, it is `exceeds_threshold`."""
        indices = self.table_indices[nodes]
        columns = np.searchsorted(self.categories, values)
        columns[np.append(self.categories, np.nan)[columns] != values] = len(self.categories)
        return np.where(indices < 0, exceeds_threshold, self.goes_right[indices, columns])


def find_threshold_splits(
    is_split: np.ndarray, categorical: CategoricalSplits | None
) -> np.ndarray:
    """Return the mask of the nodes that split on a numeric feature."""
    return is_split if categorical is None else is_split & (categorical.table_indices < 0)
