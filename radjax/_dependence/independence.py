"""What an estimate stores about the independence of its rows, for the bounds built on it."""

import dataclasses
import functools
import math

import numpy as np

from .._core.tables import Table, is_scipy_sparse
from .._core.types import AnyArray
from .._ops.tiling import view_on_host
from .diagnosis import check_sample, check_time_axis, format_groups_hint
from .frames import check_saved_index
from .groups import Grouping
from .repeats import count_uniform_copies, find_repeats
from .tables import RowSample, convert_to_comparable_table, find_constant_rows, hash_rows

MAX_COPY_FACTOR = 1.5
MIN_FREQUENT_COUNT = 4


@dataclasses.dataclass(frozen=True, eq=False)
class Independence:
    """The declared groups, or else a subsample that is tested only when a bound needs it."""

    unit_name: str = "rows"
    has_single_rows: bool = True
    mixing_delta: float = 0.0
    sample: RowSample | None = None
    error_message: str | None = None  # from the pandas index or column names

    @classmethod
    def from_arguments(
        cls, x: object, observations: AnyArray | Table, groups: object, grouping: Grouping | None
    ) -> Independence:
        """`x` and `groups` are as the caller passed them."""
        message = sample = None
        try:
            check_saved_index("x", x)
            if groups is None:
                check_time_axis("x", x, "groups")
        except ValueError as error:
            message = str(error)
        if grouping:
            return cls("groups", grouping.has_single_rows, grouping.mixing_delta, None, message)
        if groups is None:
            if is_scipy_sparse(observations):
                observations = convert_to_comparable_table(observations)
            sample = RowSample.from_table(view_on_host(observations).reshape(len(observations), -1))
            # Short sparse rows also repeat by chance, and a subsample loses the counts' divisor.
            is_subsampled = is_scipy_sparse(observations) and sample.sampled_fraction < 1
            if is_subsampled and (copy_count := count_uniform_copies(observations)):
                message = message or _describe_duplicates(copy_count, sample.row_count)
        return cls(sample=sample, error_message=message)

    @functools.cached_property
    def copy_factor(self) -> float:
        """The ratio of rows to distinct rows, if a few repeats may be copies.

        Removing rows lowers both a sum of costs and a mean supremum (Jensen's inequality). So a
        bound for all rows, times this factor, is at least the bound for the distinct rows.

        Raises:
            ValueError: If the rows show any other dependence.
        """
        try:
            if self.error_message:
                raise ValueError(self.error_message)
            if self.sample is None:
                return 1.0
            factor = _estimate_copy_factor(self.sample)
            check_sample("x", self.sample, None, "groups")
        except ValueError as error:
            raise ValueError(f"{error}; then compute the estimate again") from None
        return factor

    def bound_imbalance(self, kind: str, row_count: int) -> float:
        """An upper bound on what removing the copies adds to a discrepancy, beyond `copy_factor`.

        It is in the 2/n convention, for |f| <= 1. On the remaining rows the multipliers of a split
        have a sum k, where E|k| is at most the square root of the number of copies. Averaging over
        the copies' multipliers adds |k|, and balancing the remaining ones adds |k| again.
        """
        distinct_count = row_count / self.copy_factor
        if kind != "discrepancy":
            return 0.0
        return 4 * math.sqrt(row_count - distinct_count) / distinct_count


def _describe_duplicates(duplicate_count: int, row_count: int) -> str:
    return (
        f"{duplicate_count:,} of {row_count:,} rows of x are duplicates of other rows, which is "
        f"more than discrete features explain. {format_groups_hint('groups')}"
    )


def _estimate_copy_factor(sample: RowSample) -> float:
    fraction = sample.sampled_fraction
    rows = sample.rows[~find_constant_rows(sample.rows)]
    if not len(rows):
        return 1.0
    originals = find_repeats(rows, np.zeros(len(rows), int), fraction).original_rows
    if originals is None:
        return 1.0
    # A frequent row is sampled in proportion, and both rows of a pair of copies with probability
    # fraction^2.
    counts = np.unique(hash_rows(rows), return_counts=True)[1]
    repeat_count = np.where(
        counts >= MIN_FREQUENT_COUNT, counts / fraction - 1, (counts - 1) / fraction**2
    ).sum()
    if repeat_count > (1 - 1 / MAX_COPY_FACTOR) * sample.row_count:
        raise ValueError(_describe_duplicates(len(rows) - len(originals), len(sample.rows)))
    return float(sample.row_count / (sample.row_count - repeat_count))
