"""The comparison of a model's predictions with its representation's scores."""

import jax
import numpy as np
import pytest

from radjax._models.agreement import find_disagreements
from radjax._models.dense_network import DenseNetwork


def find_rows(scores, predictions, one_vs_one=False):
    network = DenseNetwork((np.eye(3),), (np.zeros(3),), one_vs_one=one_vs_one)
    return find_disagreements(network, scores, predictions, lambda margins: 0.1)


@pytest.mark.parametrize("function", [find_rows, jax.jit(find_rows)], ids=["host", "traced"])
def test_find_disagreements_allows_only_classes_near_the_best_score(function):
    scores = np.tile([1.0, 0.95, 0.0], (4, 1))
    assert function(scores, np.array([0, 1, 2, -1])).tolist() == [False, False, True, True]


def test_find_disagreements_allows_any_class_if_a_pairwise_vote_is_near_a_tie():
    # Class 1 wins both of its pairs. Reversing the last pair creates a cycle, which class 0 wins.
    scores = np.array([[-1, 1, 0.05], [-1, 1, 1]])
    assert find_rows(scores, np.array([0, 0]), one_vs_one=True).tolist() == [False, True]
