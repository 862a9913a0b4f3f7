"""The time of `rj.certify` on wide sparse rows, and its memory in addition to the data."""

from typing import Any

import numpy as np
lazy from scipy import sparse
lazy from sklearn import linear_model

import radjax as rj
from experiments.timing import time_run

from .measure import get_peak_bytes

ROW_COUNT, COLUMN_COUNT, ROW_ENTRY_COUNT = 100_000, 1_000_000, 100
CLASS_COUNTS = 2, 10


def create_problem(class_count: int) -> tuple[Any, Any, np.ndarray]:
    """Return a logistic regression with random coefficients, the rows, and its predictions."""
    generator = np.random.default_rng(0)
    stride = COLUMN_COUNT // ROW_ENTRY_COUNT
    indices = generator.integers(stride, size=(ROW_COUNT, ROW_ENTRY_COUNT), dtype=np.int32)
    indices += np.arange(0, COLUMN_COUNT, stride, dtype=np.int32)
    indptr = np.arange(0, indices.size + 1, ROW_ENTRY_COUNT, dtype=np.int32)
    values = generator.random(indices.size)
    x = sparse.csr_array((values, indices.ravel(), indptr), (ROW_COUNT, COLUMN_COUNT))
    model: Any = linear_model.LogisticRegression()
    model.coef_ = generator.standard_normal((class_count if class_count > 2 else 1, COLUMN_COUNT))
    model.intercept_ = np.zeros(len(model.coef_))
    model.classes_ = np.arange(class_count)
    return model, x, model.predict(x)


def measure_certificate(class_count: int) -> tuple[float, int]:
    """Return the warm seconds, and the process's peak bytes less the rows. They include JAX."""
    model, x, y = create_problem(class_count)
    seconds = [time_run(lambda: rj.certify(model, x, y).bound)[0] for _ in range(3)]
    return min(seconds[1:]), get_peak_bytes() - x.data.nbytes - x.indices.nbytes - x.indptr.nbytes
