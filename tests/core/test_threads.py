import threading

import numpy as np
import pytest

from radjax._core import threads
from radjax._core.arrays import convert_to_array
from radjax._models.representation import map_row_chunks_on_cores


@pytest.fixture(autouse=True)
def use_three_threads(monkeypatch):
    monkeypatch.setattr(threads, "count_threads", lambda: 3)


def list_blas_thread_counts():
    pools = threads.get_thread_pools().select(user_api="blas")
    return [pool["num_threads"] for pool in pools.info()]


def test_map_on_cores_limits_blas_only_during_the_call():
    expected = list_blas_thread_counts()
    counts = threads.map_on_cores(lambda _: list_blas_thread_counts(), range(4))
    assert counts == [[1] * len(expected)] * 4
    with pytest.raises(ZeroDivisionError):
        threads.map_on_cores(lambda index: 1 / index, range(4))
    assert list_blas_thread_counts() == expected
    assert threading.get_ident() not in threads.map_on_cores(get_thread_id, range(4))


def get_thread_id(_):
    return threading.get_ident()


def test_nested_map_on_cores_runs_in_the_calling_thread():
    def is_serial(_):
        return set(threads.map_on_cores(get_thread_id, range(4))) == {threading.get_ident()}

    assert threads.map_on_cores(is_serial, range(4)) == [True] * 4


def test_map_on_cores_inherits_the_error_state():
    with np.errstate(over="raise"), pytest.raises(FloatingPointError):
        threads.map_on_cores(np.exp, [1.0, 1e4])


def test_row_chunks_on_cores_keep_their_order():
    x = np.random.default_rng(0).normal(size=(101, 3))
    np.testing.assert_array_equal(map_row_chunks_on_cores(lambda rows: 2 * x[rows], 101, 7), 2 * x)


def test_nan_in_the_last_chunk_of_a_large_array_is_located():
    x = np.ones((2**21 + 5, 2), np.float32)
    x[-1, 1] = np.nan
    with pytest.raises(ValueError, match=f"NaN .* at row {len(x) - 1}, column 1"):
        convert_to_array("x", x)


def test_overlapping_limits_restore_the_thread_counts():
    with threads.get_thread_pools().limit(limits=2):
        expected = list_blas_thread_counts()
        first, second = threads.limit_thread_pools(), threads.limit_thread_pools()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        second.__exit__(None, None, None)
        assert list_blas_thread_counts() == expected
