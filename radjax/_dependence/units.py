"""The independent units over which a risk bound averages, from `groups` and the rows."""

from typing import Any, NamedTuple

import equinox as eqx
import numpy as np

from .._core.array_api import get_namespace
from .._core.module import Module
from .._core.tables import Table
from .diagnosis import check_time_axis, diagnose_rows
from .groups import Grouping, resolve_groups
from .real_labels import index_labels
from .repeats import hash_with_screening

INDEPENDENCE_ASSUMPTION = "The rows are independent, and new rows come from the same distribution."
MIN_REPORTED_REPEAT_FRACTION = 0.1


class Units(Module):
    """`count` i.i.d. units. Each is one row, or a group of rows with their mean loss.

    Attributes:
        rows: The indices of the rows in use, or None for all.
        weights: For each row in use, 1 / (`count` times the size of its group). None if every unit
            is one row.
        group_indices: The group of each row in use, if there are `weights`.
    """

    count: int = eqx.field(static=True)
    # NumPy or traced arrays, or None.
    rows: Any = None
    weights: Any = None
    group_indices: Any = None

    @classmethod
    def from_grouping(cls, grouping: Grouping, row_count: int) -> Units:
        rows = None if len(grouping.rows) == row_count else grouping.rows
        if grouping.has_single_rows:
            return cls(grouping.group_count, rows)
        weights = grouping.row_weights / grouping.group_count
        return cls(grouping.group_count, rows, weights, grouping.group_indices)

    def select_rows(self, array: Any) -> Any:
        return array if self.rows is None else array[self.rows]

    def compute_mean(self, values: Any) -> Any:
        """The mean over the units. The last axis of `values` indexes the rows in use."""
        return compute_weighted_mean(values, self.weights)

    def compute_total(self, is_counted: np.ndarray) -> float:
        """The sum over the units of their fraction of counted rows; an int for single rows."""
        if self.weights is None:
            return int(is_counted.sum())
        return self.count * min(self.compute_mean(is_counted), 1.0)


def compute_weighted_mean(values: Any, weights: Any) -> Any:
    """The mean along the last axis, which is exact if all values are 0 or all are 1."""
    if weights is None:
        return values.mean(-1)
    mean = (values * weights).sum(-1) / weights.sum()
    return get_namespace(values, weights).minimum(mean, values.max(-1))


class Dependence(NamedTuple):
    """The declared or detected units of a sample. A bound is the maximum over `alternatives`."""

    alternatives: tuple[Units, ...]  # the first is that of the reported error and count
    assumptions: tuple[str, ...] = (INDEPENDENCE_ASSUMPTION,)
    grouping: Grouping | None = None

    @property
    def mixing_delta(self) -> float:
        return self.grouping.mixing_delta if self.grouping else 0.0


def build_declared_dependence(
    grouping: Grouping | None, table: Table, labels: np.ndarray
) -> Dependence:
    """The units for a result of `resolve_groups`, where None declares the rows independent."""
    if grouping is None:
        return Dependence((Units(len(table)),))
    if _has_only_copies(grouping, table, labels):
        units = Units(grouping.group_count, grouping.find_first_rows())
        assumptions = grouping.assumption, "Each group consists of copies of one row."
    else:
        units = Units.from_grouping(grouping, len(table))
        assumptions = (f"{grouping.assumption} The error is a mean over groups of equal weight.",)
    return Dependence((units,), assumptions, grouping)


def detect_dependence(
    name: str,
    x: object,
    table: Table,
    labels: np.ndarray,
    parameter: str,
    is_labeled: bool = True,
    values: np.ndarray | None = None,
) -> Dependence:
    """The units that `diagnose_rows`, which takes the same arguments, leaves possible."""
    row_count = len(table)
    repeat_count, originals = diagnose_rows(name, x, table, labels, parameter, is_labeled, values)
    repeats = f"{repeat_count:,} of the {row_count:,} rows of {name} repeat an earlier one"
    alternatives = (Units(row_count),)
    if originals is not None:
        alternatives += (Units(len(originals), originals),)
        assumption = (
            f"{repeats}. Either all the rows are independent, or {len(originals):,} are and the "
            "rest are copies; the bound is the larger of those for the two cases. "
            f'{parameter}="rows" declares the first.'
        )
    elif repeat_count > MIN_REPORTED_REPEAT_FRACTION * row_count:
        assumption = (
            f"{repeats}, and that is by chance, as the features are discrete. For copies, pass "
            f"{parameter}=."
        )
    else:
        return Dependence(alternatives)
    return Dependence(alternatives, (INDEPENDENCE_ASSUMPTION, assumption))


def find_labeled_dependence(
    x: object,
    y: object,
    table: Table,
    labels: np.ndarray,
    groups: object,
    is_real_valued: bool = False,
) -> Dependence:
    """The units of the training rows. `table` and `labels` are `x` and `y` as arrays."""
    label_indices, values = index_labels(labels, is_real_valued)
    if groups is not None:
        return build_declared_dependence(
            resolve_groups("groups", groups, x, len(table)), table, values
        )
    check_time_axis("y", y, "groups")
    return detect_dependence("x", x, table, label_indices, "groups", values=values)


def _has_only_copies(grouping: Grouping, table: Table, labels: np.ndarray) -> bool:
    if grouping.has_single_rows:
        return False
    originals = grouping.find_first_rows()[grouping.group_indices]
    if not np.array_equal(labels[grouping.rows], labels[originals]):
        return False
    hashes = hash_with_screening(table)
    return hashes is not None and np.array_equal(hashes[grouping.rows], hashes[originals])
