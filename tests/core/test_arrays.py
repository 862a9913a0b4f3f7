"""Chunking and hashing of arrays on the host."""

import numpy as np
import pytest

from radjax._core.arrays import hash_arrays, split_row_chunks, subsample_rows


@pytest.mark.parametrize(
    ("max_entries", "row_size", "expected"),
    [(9, None, [3, 3, 1]), (1, None, [1] * 7), (100, None, [7]), (20, 5, [4, 3])],
)
def test_split_row_chunks_covers_each_row_once(max_entries, row_size, expected):
    array = np.arange(21).reshape(7, 3)
    chunks = list(split_row_chunks(array, max_entries, row_size))
    assert [len(chunk) for chunk in chunks] == expected
    np.testing.assert_array_equal(np.concatenate(chunks), array)


def test_hash_arrays_depends_on_contents_but_not_on_layout():
    array = np.arange(6.0).reshape(2, 3)
    assert hash_arrays(array) == hash_arrays(np.asfortranarray(array))
    variants = [array, array + 1, array.reshape(3, 2), array.view(np.int64), array[:0]]
    assert len(set(map(hash_arrays, variants))) == len(variants)


@pytest.mark.parametrize("row_count", [1, 10, 11, 1000])
def test_subsample_rows_respects_the_maximum(row_count):
    assert min(row_count, 5) <= len(subsample_rows(np.arange(row_count), 10)) <= 10
