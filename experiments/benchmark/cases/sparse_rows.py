"""Cases that time `rj.rademacher` for a linear class on sparse rows."""

import dataclasses
import math

import numpy as np
lazy from scipy import sparse

import radjax as rj
from experiments.timing import Run

from ..baselines.sparse_products import compute_sparse_linear
from .base import Case, Size

ENTRIES_PER_ROW = 100


def create_sparse_rows(size: Size) -> sparse.csr_array:
    """Each row has one normal entry in each of ENTRIES_PER_ROW equal ranges of columns."""
    rng = np.random.default_rng(0)
    step = size.feature_count // ENTRIES_PER_ROW
    columns = rng.integers(0, step, (size.row_count, ENTRIES_PER_ROW), np.int32)
    columns += step * np.arange(ENTRIES_PER_ROW, dtype=np.int32)
    indptr = np.arange(0, columns.size + 1, ENTRIES_PER_ROW, dtype=np.int32)
    arrays = rng.standard_normal(columns.size, np.float32), columns.ravel(), indptr
    return sparse.csr_array(arrays, (size.row_count, size.feature_count))


@dataclasses.dataclass(kw_only=True)
class SparseCase(Case):
    """radjax's time includes the validation, the signs and the bounds. SciPy's does not."""

    norm: int
    libraries: tuple[str, ...] = ("scipy",)

    def build_runs(self, library: str, size: Size) -> list[Run]:
        x = create_sparse_rows(size)
        if library == "radjax":
            function_class = rj.Linear(norm=self.norm)
            return [lambda: rj.rademacher(function_class, x, key=0, draws=size.draw_count).suprema]
        bits = np.random.default_rng(0).integers(0, 2, (size.row_count, size.draw_count), np.int8)
        signs = (2 * bits - 1).astype(np.float32)
        return [lambda: compute_sparse_linear(x, signs, 2 if self.norm == 2 else math.inf)]


SPARSE_CASES = {
    "sparse-l2": SparseCase(Size(100_000, 1_000_000, 256, 1), norm=2),
    "sparse-l1": SparseCase(Size(100_000, 1_000_000, 256, 1), norm=1),
    "sparse-narrow": SparseCase(Size(100_000, 10_000, 1024, 1), norm=2),
}
