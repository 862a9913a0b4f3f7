"""The choice between the dense and the sparse table."""

from .._core.arrays import Rows, is_sparse
from .table import CenteredTable
lazy from .sparse_table import SparseTable

type Table = CenteredTable | SparseTable


def create_table(x: Rows) -> Table:
    return SparseTable.from_rows(x) if is_sparse(x) else CenteredTable.from_array(x)
