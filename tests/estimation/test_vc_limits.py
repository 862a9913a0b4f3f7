"""The empirical VC entropy and dimension of a class, against brute force."""

import itertools
import math

import numpy as np
import pytest
from scipy import optimize, sparse

import radjax as rj
from radjax._classes.labelings import counting, halfspaces, thresholds


def list_tree_labelings(x, depth):
    labelings = {(False,) * len(x), (True,) * len(x)}
    cuts = {tuple(column <= value) for column in x.T for value in column}
    for _ in range(depth):
        table = np.array(list(labelings))
        trees = [np.where(cut, table[:, None], table).reshape(-1, len(x)) for cut in cuts]
        labelings = set(map(tuple, np.unique(np.concatenate(trees), axis=0)))
    return labelings


def list_halfspace_labelings(x, bias):
    """Solve one linear program for each labeling that extends a feasible one."""
    rows = np.column_stack([x, np.full(len(x), bias)])

    def is_feasible(labels):
        matrix = np.where(labels, -1, 1)[:, None] * rows[: len(labels)]
        objective = np.zeros(rows.shape[1])
        return optimize.linprog(
            objective, matrix, np.array(labels) - 1, bounds=(None, None)
        ).success

    labelings = [()]
    for _ in x:
        extended = ((*labels, label) for labels in labelings for label in (False, True))
        labelings = list(filter(is_feasible, extended))
    return set(labelings)


def compute_dimension(labelings):
    rows = range(len(next(iter(labelings))))
    subsets = (
        subset for size in range(len(rows) + 1) for subset in itertools.combinations(rows, size)
    )
    return max(
        len(subset)
        for subset in subsets
        if len({tuple(labels[row] for row in subset) for labels in labelings}) == 2 ** len(subset)
    )


def draw_sample(rng, max_row_count):
    """Few distinct values, so that ties, copies and collinear rows are common."""
    shape = rng.integers(1, max_row_count + 1), rng.integers(1, 4)
    return rng.integers(-2, 3, shape) / 4


def check_limits(cls, x, labelings):
    """Assert that both pairs of limits contain the true values, and return which are exact."""
    entropy, dimension = rj.compute_vc_entropy(cls, x), rj.compute_vc_dimension(cls, x)
    assert entropy.lower <= math.log2(len(labelings)) <= entropy.upper
    assert dimension.lower <= compute_dimension(labelings) <= dimension.upper
    return entropy.exact, dimension.exact


@pytest.mark.parametrize("depth", [1, 2])
def test_limits_for_small_trees_are_exact(depth, rng):
    for x in (draw_sample(rng, 7) for _ in range(20)):
        assert all(check_limits(rj.Trees(depth), x, list_tree_labelings(x, depth)))


def test_limits_for_trees_hold_past_the_step_limits(rng, monkeypatch):
    monkeypatch.setattr(thresholds, "MAX_ENUMERATED_ROWS", 0)
    monkeypatch.setattr(thresholds, "MAX_HASHED_CUTS", 4)
    monkeypatch.setattr(thresholds, "MAX_CHUNK_ENTRIES", 1)
    monkeypatch.setattr(thresholds, "MAX_TABLE_ENTRIES", 16)
    monkeypatch.setattr(counting, "MAX_SEARCH_ENTRIES", 2**14)
    results = []
    for depth, x in ((depth, draw_sample(rng, 7)) for depth in [1, 2] * 10):
        results += check_limits(rj.Trees(depth), x, list_tree_labelings(x, depth))
    assert not all(results)


@pytest.mark.slow
def test_limits_for_halfspaces_contain_the_feasible_labelings(rng, monkeypatch):
    for bias, x in ((bias, draw_sample(rng, 5)) for bias in [0.0, 1.0] * 5):
        cls, labelings = rj.sign(rj.Linear(bias=bias)), list_halfspace_labelings(x, bias)
        is_entropy_exact, is_dimension_exact = check_limits(cls, x, labelings)
        assert is_dimension_exact and (is_entropy_exact or not bias)
        with monkeypatch.context() as patch:
            patch.setattr(halfspaces, "MAX_RECURSION_STEPS", 20)
            patch.setattr(halfspaces, "MAX_ELIMINATION_STEPS", 0)
            check_limits(cls, x, labelings)


def test_entropy_of_halfspaces_attains_its_upper_limits(rng):
    """Rows in general position attain Cover's count; without a bias, w = 0 adds a labeling."""
    entropy = rj.compute_vc_entropy(rj.sign(rj.Linear(bias=1.0)), rng.normal(size=(30, 2)))
    assert entropy.exact and entropy.upper == math.log2(2 * (1 + 29 + math.comb(29, 2)))
    triangle = np.array([[1, 0], [-1, 1], [-1, -1]])
    entropy = rj.compute_vc_entropy(rj.sign(rj.Linear()), triangle)
    assert entropy.upper == math.log2(len(list_halfspace_labelings(triangle, 0))) == math.log2(7)


def test_limits_for_halfspaces_accept_sparse_rows():
    cls = rj.sign(rj.Linear(bias=1.0))
    assert rj.compute_vc_dimension(cls, sparse.csr_array(np.eye(6, 9)[:, 2:])).lower == 5
    assert rj.compute_vc_entropy(cls, sparse.csr_array((3, 4))).upper == 1


def test_limits_for_tables_are_exact(rng):
    for table in (rng.normal(size=rng.integers(1, 8, 2)) for _ in range(10)):
        labelings = set(map(tuple, table.T >= 0))
        assert all(check_limits(rj.Finite(), 1.0 * (table >= 0), labelings))
        assert all(check_limits(rj.sign(rj.Finite(table)), np.arange(len(table)), labelings))


def test_limits_distinguish_rows_that_float32_would_merge():
    x = 1 + np.arange(4) * 1e-12
    assert rj.compute_vc_entropy(rj.Stumps(), x).upper == 3
    assert rj.compute_vc_dimension(rj.sign(rj.Linear(bias=1.0)), x).lower == 2


@pytest.mark.slow
def test_limits_for_other_classes_come_from_the_profile(rng):
    x = rng.normal(size=(400, 2))
    entropy = rj.compute_vc_entropy(rj.boolean(np.minimum, rj.Stumps(), rj.Stumps()), x)
    assert not entropy.exact and entropy.upper == pytest.approx(2 * math.log2(1598), rel=1e-4)
    assert "no search" in entropy.explain() and entropy.to_dict()["n"] == 400


@pytest.mark.parametrize(
    ("cls", "message"),
    [
        (rj.Finite(), r"pass rj.sign\(cls\)"),
        (rj.Linear(), r"pass rj.sign\(cls\)"),
        (rj.stack(rj.Stumps(), rj.Stumps()), "one output"),
    ],
)
def test_limits_reject_a_class_that_is_not_binary(cls, message):
    with pytest.raises(ValueError, match=message):
        rj.compute_vc_entropy(cls, np.arange(6.0).reshape(3, 2))


def test_vc_limits_keep_large_integers_distinct():
    x = np.arange(100)
    timestamps = 1_700_000_000_000_000_000 + x
    for measure in (rj.compute_vc_entropy, rj.compute_vc_dimension):
        assert measure(rj.Stumps(), timestamps).upper == measure(rj.Stumps(), x).upper
        with pytest.raises(ValueError, match="subtract an offset"):
            measure(rj.sign(rj.Linear(bias=1)), timestamps)
