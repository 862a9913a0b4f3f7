"""A Cholesky reduction: d + 1 rows whose Gaussian sums have the distribution of a whole table's."""

import math

import jax
import numpy as np

from .._core.array_api import get_namespace
from .._core.numerics import guard_divisor
from .._core.types import AnyArray, DynamicInt
from .backend import get_backend
from .program import copy_to_host, jit_unless_on_host
from .table import CenteredTable
from .table_factory import Table

MAX_COLUMN_COUNT = 4096
GAUSSIAN_COST = 600  # drawing one Gaussian takes about as long as this many multiplications
# Added per column to a correlation matrix: above float64's rounding error, below 1e-10 in total.
RIDGE = 2.0**-46


def reduce_gaussian_problem(table: Table, draw_count: float) -> tuple[CenteredTable, float] | None:
    """Reduce the (n, d) table X to a table Y of d + 1 rows and a constant a.

    The matrices [1 X] and [a Y] have the same Gram matrix. Gaussian sums against them are centered
    normal vectors with that covariance, so (sum g, X'g) and (a sum g, Y'g) have the same
    distribution. Return None if `draw_count` draws on X cost less than the reduction.
    """
    row_count, column_count = table.shape
    size = column_count + 1
    is_too_costly = column_count**2 > draw_count * (column_count + GAUSSIAN_COST)
    if row_count < 4 * size or column_count > MAX_COLUMN_COUNT or is_too_costly:
        return None
    gram, center = _compute_centered_gram(table)
    column_norms = np.sqrt(np.diag(gram))
    divisors = guard_divisor(column_norms)
    correlations = gram / divisors[:, None] / divisors
    np.fill_diagonal(correlations, 1 + RIDGE * size)
    factor = np.linalg.cholesky(correlations, upper=True) * column_norms
    # The factor's first column lies along the first axis. This reflection makes it constant.
    normal = np.eye(1, size)[0] - 1 / math.sqrt(size)
    rows = factor - np.outer(normal, normal @ factor / normal[0])
    constant = math.sqrt(row_count / size)
    direction = table.direction if isinstance(table, CenteredTable) else None
    reduced = CenteredTable.from_array(rows[:, 1:] + constant * center)
    return reduced._replace(direction=direction), constant


def _compute_centered_gram(table: Table) -> tuple[np.ndarray, AnyArray]:
    """Return the Gram matrix of [1, X - center], and the center.

    A Cholesky factor has half the significant digits of its matrix, so this uses float64.
    """
    if not isinstance(table, CenteredTable):
        center = table.compute_column_means(table.rows)
        return table.compute_gram(center), center
    backend = get_backend()
    chunks = table.chunks
    # On a CPU, NumPy's symmetric product takes half the time of XLA's general one.
    if backend.shares_host_memory or not backend.has_float64:
        chunks = chunks.move_to_host()
    origin = copy_to_host(table.device_offsets).astype(np.float64)
    gram = 0
    with jax.enable_x64(True):
        for index in map(np.int32, range(chunks.tiles.count)):
            rows = chunks.get_chunk(index)
            gram = gram + np.asarray(_compute_chunk_gram(rows, origin, chunks.count_rows(index)))
    return np.asarray(gram), origin + table.host_offsets


@jit_unless_on_host
def _compute_chunk_gram(rows: AnyArray, origin: AnyArray, row_count: DynamicInt) -> AnyArray:
    xp = get_namespace(rows)
    augmented = xp.concatenate([xp.ones((len(rows), 1)), rows - origin], 1)
    augmented *= (xp.arange(len(rows)) < row_count)[:, None]
    return augmented.T @ augmented
