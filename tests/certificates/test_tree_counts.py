"""The certificates' count of trees, against enumeration."""

import math

import numpy as np
import pytest

from radjax._certificates.theorems.counting import bound_tree_class


def enumerate_labelings(x, rows, split_count):
    """Return the sets of rows that are labeled +1 by a tree with at most `split_count` splits."""
    labelings = {frozenset(), frozenset(rows)}
    for feature in x[rows].T if split_count else ():
        for threshold in np.unique(feature)[:-1]:
            for left_count in range(split_count):
                left = enumerate_labelings(x, rows[feature <= threshold], left_count)
                right = enumerate_labelings(
                    x, rows[feature > threshold], split_count - 1 - left_count
                )
                labelings |= {first | second for first in left for second in right}
    return labelings


@pytest.mark.parametrize("split_count", [1, 2, 3])
def test_tree_class_bound_counts_every_labeling(split_count, rng):
    for _ in range(8):
        n, feature_count = int(rng.integers(1, 16)), int(rng.integers(1, 3))
        x = rng.integers(0, rng.choice([4, 1000]), (n, feature_count))
        count = len(enumerate_labelings(x, np.arange(n), split_count))
        expected = 2 * math.sqrt(2 * math.log(count) / n)
        assert expected <= bound_tree_class(split_count, feature_count, 2, n)
