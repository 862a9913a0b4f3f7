"""A direction that carries a large part of a table's sum of squares, for a control variate."""

import numpy as np

from .._core.arrays import subsample_rows
from .._core.numerics import guard_divisor, multiply_matrices
from .._core.types import AnyArray
from .control_flow import map_range
from .program import copy_to_host, jit_unless_on_host
from .table import CenteredTable

SAMPLED_ROW_COUNT = 256
POWER_ITERATION_COUNT = 8


def find_principal_direction(table: CenteredTable, min_fraction: float) -> np.ndarray | None:
    """Approximate the top right singular vector of the uncentered table, from a subsample.

    Return None if it has less than `min_fraction` of the subsample's sum of squares.
    """
    indices = subsample_rows(np.arange(table.shape[0]), SAMPLED_ROW_COUNT)
    rows = np.asarray(table.chunks.take(indices), np.float64) + copy_to_host(table.host_offsets)
    rows /= guard_divisor(np.linalg.norm(rows))
    direction = rows[np.vecdot(rows, rows).argmax()]
    for _ in range(POWER_ITERATION_COUNT):
        direction = rows @ direction @ rows
        direction /= guard_divisor(np.linalg.norm(direction))
    is_dominant = np.square(rows @ direction).sum() >= min_fraction
    return direction.astype(table.host_offsets.dtype) if is_dominant else None


def project_rows(table: CenteredTable, direction: np.ndarray) -> np.ndarray:
    """Return the float64 product of each uncentered row with `direction`."""
    chunks = table.chunks
    products = map_range(
        lambda index: _project_chunk(chunks.get_chunk(index), direction), chunks.tiles.count
    )
    offset = np.asarray(table.host_offsets, np.float64) @ direction
    return np.asarray(products, np.float64).ravel()[: chunks.row_count] + offset


@jit_unless_on_host
def _project_chunk(rows: AnyArray, direction: AnyArray) -> AnyArray:
    return multiply_matrices(rows, direction)
