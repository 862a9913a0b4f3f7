"""The dependence tests give sparse rows the verdicts of the equal dense rows."""

import numpy as np
import pytest
from scipy import sparse

import radjax as rj
from radjax._dependence.independence import Independence
from radjax._dependence.tables import convert_to_comparable_table, hash_rows
from radjax._dependence.units import find_labeled_dependence
from tests.support.documents import draw_documents


def find_unit_counts(x, y, groups=None):
    dependence = find_labeled_dependence(x, y, convert_to_comparable_table(x), y, groups)
    return [units.count for units in dependence.alternatives]


def compute_copy_factor(x):
    return Independence.from_arguments(x, convert_to_comparable_table(x), None, None).copy_factor


def get_result_or_message(function, *arguments):
    try:
        return function(*arguments)
    except ValueError as error:
        return str(error)


def create_table(kind, rng):
    x, y = draw_documents(rng, 400, 200, 30)
    x = x.toarray()
    copies = rng.permutation(np.repeat(np.arange(100), 4))
    resampled = rng.integers(200, size=400)
    match kind:
        case "copies":
            return x[copies], y[copies]
        case "resampled":
            return (x * rng.random(x.shape))[resampled], y[resampled]
        case "jitter":
            return x[copies] * rng.normal(1, 1e-4, x.shape), y[copies]
        case "walk":
            return rng.normal(size=(400, 5)).cumsum(0).clip(0), y
        case "counter":
            return np.insert(x, 150, np.arange(400), 1), np.sort(y)
        case "one-hot":
            return np.eye(12, dtype=bool)[rng.integers(12, size=(400, 2))].reshape(400, -1), y
        case "zeros":
            return 0 * x, y
    return (x > 2).astype(np.int32), y


@pytest.mark.parametrize("dtype", [bool, np.int64, np.float32, np.float64])
def test_hash_rows_equals_dense_hash(dtype, rng):
    x = sparse.csr_array(rng.integers(-2, 3, (50, 9)) * (rng.random((50, 1)) < 0.8), dtype=dtype)
    x.data[::5] *= False  # explicit zeros, of both signs
    np.testing.assert_array_equal(hash_rows(convert_to_comparable_table(x)), hash_rows(x.toarray()))


@pytest.mark.parametrize(
    ("kind", "is_independent"),
    [
        ("copies", False),
        ("resampled", False),
        ("jitter", False),
        ("walk", False),
        ("counter", False),
        ("one-hot", True),
        ("zeros", True),
        ("short", True),
    ],
)
def test_sparse_verdict_equals_dense_verdict(kind, is_independent, rng):
    x, y = create_table(kind, rng)
    rows = sparse.coo_matrix(x)
    expected = get_result_or_message(find_unit_counts, x, y)
    assert (expected == [400]) == is_independent
    assert get_result_or_message(find_unit_counts, rows, y) == expected
    expected = get_result_or_message(compute_copy_factor, x)
    assert get_result_or_message(compute_copy_factor, rows) == expected


def test_documents_are_accepted_and_their_copies_are_detected(rng):
    x, y = draw_documents(rng, 3000, 10**6, 5)
    assert find_unit_counts(x, y) == [3000]
    assert compute_copy_factor(x) < 1.2
    copies = rng.permutation(np.repeat(np.arange(3000), 4))
    assert find_unit_counts(x[copies], y[copies])[-1] <= 3000
    assert find_unit_counts(x[copies], y[copies], copies) == [3000]
    assert find_unit_counts(x, y, rj.TimeBlocks(size=10)) == [300]
    with pytest.raises(ValueError, match="9,000 of 12,000 rows of x are duplicates"):
        compute_copy_factor(x[copies])


@pytest.mark.parametrize("convert_training", [sparse.csc_matrix, np.asarray])
@pytest.mark.parametrize("convert_holdout", [sparse.coo_array, np.asarray])
def test_overlap_is_detected_across_formats(convert_training, convert_holdout, rng):
    x, y = draw_documents(rng, 600, 3000, 30, exponent=0.3)
    x = x.toarray()

    def certify_holdout(rows, labels):
        return rj.certify(
            lambda rows: np.ones(rows.shape[0], int),
            convert_training(x[:400]),
            y[:400],
            holdout=(convert_holdout(rows), labels),
        )

    assert certify_holdout(x[400:], y[400:]).bound < 1
    with pytest.raises(ValueError, match="also training rows"):
        certify_holdout(x[399::-2], y[399::-2])
    with pytest.raises(ValueError, match="near duplicates of training rows"):
        certify_holdout(x[:200] * rng.normal(1, 1e-4, (200, 3000)), y[:200])
