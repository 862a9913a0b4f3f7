"""A class given as a table of its values."""

import math
from typing import Any, ClassVar

import equinox as eqx
import numpy as np
from numpy.typing import ArrayLike
lazy import psutil

from .._core.array_api import get_namespace
from .._core.arrays import (
    Rows,
    SparseMatrix,
    convert_losslessly,
    convert_to_table,
    copy_arrays,
    hash_arrays,
    is_memory_mapped,
    is_sparse,
    is_sparse_frame,
    may_share_host_memory,
)
from .._core.numerics import compute_norm
from .._dependence.groups import Grouping
from .._ops.gaussian_reduction import reduce_gaussian_problem
from .._ops.group_means import compute_group_means
from .._ops.multipliers import BatchShape, MultiplierBatch
from .._ops.row_centering import compute_row_means, has_dominant_mean_column
from .._ops.row_chunks import exceeds_device_budget
from .._ops.table import CenteredTable
from .._ops.table_factory import Table, create_table
from .._ops.table_norms import compute_table_norms
from .._solvers.ascent import Ascent
from .._solvers.parameterizations.base import Parameterization
from ..bounds._inequalities import (
    bound_finite_maximum,
    bound_largest_column,
    compute_khintchine_lower_bound,
)
from .base import FunctionClass, GroupAwareClass
from .capabilities import OffsetSplit
from .profile import BoundQuery, Profile
from .restriction import ClassInfo, Restriction
from .suprema import Suprema, SupremumOptions
lazy from .._core.sparse import FrozenRows, convert_to_sparse_rows, drop_empty_columns
lazy from .._solvers.parameterizations.discrete import TableParameterization

MAX_DENSIFIED_ENTRIES = 2**25  # of a sparse table's non-empty columns, in a nonlinear composite

type SparseValues = FrozenRows  # as an alias, it defers the import


class Finite(GroupAwareClass):
    """A finite class, given by its values: one column of predictions, losses or returns per member.

    Args:
        values: an `(n, k)` table with one row per row of the sample. It may be sparse. It is
            copied, unless it is memory-mapped or too large. With None, the sample is the table.

    Examples:
        >>> import radjax as rj
        >>> table = [[1, 1], [1, -1]]
        >>> round(rj.rademacher(rj.Finite(), table, key=0, draws="all").value, 3)
        2.0
    """

    values: Rows | None  # None for a sparse table too
    sparse_values: SparseValues | None
    values_digest: str | None = eqx.field(static=True)  # of a table that is too large to copy

    exact: ClassVar[bool] = True
    accepts_sparse: ClassVar[bool] = True

    def __init__(self, values: ArrayLike | SparseMatrix | None = None) -> None:
        self.sparse_values = None
        if is_sparse(values) or is_sparse_frame(values):
            self.sparse_values = FrozenRows.from_rows(convert_to_sparse_rows("values", values))
            values = None
        table = None if values is None else convert_to_table("values", values)
        if table is not None and may_share_host_memory(table) and _is_too_large_to_copy(table):
            self.values, self.values_digest = table, hash_arrays(table)
        else:
            self.values, self.values_digest = copy_arrays(table), None

    @property
    def requires_table(self) -> bool:
        return self._stored_table is None

    @property
    def accepts_dict_rows(self) -> bool:
        return self.values is not None

    def restrict_to_sample(self, x: Rows) -> Restriction:
        return FiniteRestriction(self, len(x), create_table(self.get_table(x)))

    def build_parameterization(self, x: Rows) -> Parameterization:
        table = self.get_table(x)
        if is_sparse(table):
            table = _densify_columns(table)
        # A function of the values may distinguish 0 from -1e-9, so no digit is dropped.
        return TableParameterization(convert_losslessly(table))

    def describe(self) -> str:
        values = self._stored_table
        return "Finite()" if values is None else f"Finite({values.shape[1]:,} columns)"

    def select_rows(self, indices: np.ndarray, row_count: int) -> FunctionClass | None:
        if (values := self._stored_table) is None:
            return self
        if self.values_digest or len(values) != row_count:
            return None
        return Finite((values if is_sparse(values) else np.asarray(values))[indices])

    def average_groups(self, x: Rows, grouping: Grouping) -> Restriction:
        means = compute_group_means(self.get_table(x), grouping.rows, grouping.group_indices)
        return Finite().restrict_to_sample(means)

    def get_observations(self, x: Rows) -> Rows:
        # An x with one column may be only a placeholder for the rows of `values`.
        values = self._stored_table
        return x if values is None or math.prod(x.shape) > len(x) else values

    @property
    def _stored_table(self) -> Any:
        return self.sparse_values.rows if self.sparse_values else self.values

    def get_table(self, x: Rows) -> Rows:
        values = self._stored_table
        if values is None:
            return x
        if len(values) != len(x):
            raise ValueError(
                f"values has shape {values.shape}, but x has {len(x)} rows; "
                "values needs one row per row of x and one column per function"
            )
        may_have_changed = self.values_digest and may_share_host_memory(values)
        if may_have_changed and hash_arrays(values) != self.values_digest:
            raise ValueError(
                f"values, of shape {values.shape}, was modified after Finite(values) was created. "
                "It is memory-mapped or too large to copy, so create a new Finite after each change"
            )
        return values


class FiniteRestriction(Restriction):
    table: Table

    supports_absolute: ClassVar[bool] = True
    info: ClassVar[ClassInfo] = ClassInfo("exact", "the best column")

    def choose_batch_shape(self, solver: Ascent) -> BatchShape:
        return self.table.batch_shape

    def compute_suprema(self, batch: MultiplierBatch, options: SupremumOptions) -> Suprema:
        if not options.absolute:
            return Suprema(self.table.compute_max_sums(batch))
        sums = self.table.compute_sum_norms(batch, math.inf, options.coarse_tolerance)
        return Suprema(sums.values, coarse=sums.is_rounded)

    def compute_profile(self, query: BoundQuery, children: tuple[Profile, ...]) -> Profile:
        """Without the absolute value, the mean column has mean sum zero and leaves both bounds."""
        norms = compute_table_norms(self.table, math.inf, centered=query.balanced, with_range=True)
        max_norm = norms.column_norms.max()
        log_count = math.log(self.table.shape[1])
        if query.signed:
            max_deviation = get_namespace(norms).minimum(max_norm, norms.deviation_norms.max())
            bounds = {
                "Massart's lemma": bound_finite_maximum(max_deviation, log_count),
                "Jensen's inequality": compute_norm(norms.deviation_norms),
            }
        else:
            bounds = bound_largest_column(norms)
        return Profile(
            bounds=bounds,
            envelope=norms.mixed_norm,
            width=max_norm,
            floor=compute_khintchine_lower_bound(max_norm),
            seen=(norms.min_value, norms.max_value),
            log_count=log_count,
        )

    def reduce_for_gaussians(self, draw_count: float) -> Restriction | None:
        reduced = reduce_gaussian_problem(self.table, draw_count)
        return reduced and FiniteRestriction(Finite(), reduced[0].shape[0], reduced[0])

    def split_offset(self) -> OffsetSplit | None:
        if not isinstance(self.table, CenteredTable):
            if (table := self.table.subtract_mean_column()) is None or table.row_offsets is None:
                return None
            residual = FiniteRestriction(self.function_class, self.row_count, table)
            return OffsetSplit.from_exact_offset(residual, table.row_offsets)
        values = self.table.chunks.source
        if not has_dominant_mean_column(values):
            return None
        table = CenteredTable.from_array(values, subtract_row_means=True)
        residual = FiniteRestriction(self.function_class, self.row_count, table)
        return OffsetSplit.from_exact_offset(residual, compute_row_means(values))


def _densify_columns(rows: Any) -> np.ndarray:
    """A function of a table's values is dense, so only a small sparse table is accepted."""
    table: Any = drop_empty_columns(rows)
    if math.prod(table.shape) > MAX_DENSIFIED_ENTRIES:
        raise ValueError(
            "a function of Finite needs a dense table, but this sparse table's non-empty columns "
            f"have shape {table.shape}, above the limit of {MAX_DENSIFIED_ENTRIES:,} entries; "
            "apply the function to the stored entries if it maps 0 to 0, or pass a dense table"
        )
    return table.toarray()


def _is_too_large_to_copy(table: Rows) -> bool:
    """Whether a streamed table is a mapped file, or exceeds half of the available memory."""
    return exceeds_device_budget(table) and (
        is_memory_mapped(table) or 2 * table.nbytes > psutil.virtual_memory().available
    )
