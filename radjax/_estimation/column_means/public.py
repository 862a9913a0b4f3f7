"""`compute_mean_intervals`, and the independent units on which it computes its limits."""

import math
from collections.abc import Hashable, Mapping

import numpy as np
from numpy.typing import ArrayLike

from ..._core import checks
from ..._core.arrays import SparseMatrix
from ..._core.tables import Table, find_nonconstant_vectors, is_scipy_sparse
from ..._dependence.diagnosis import check_sample, check_time_axis
from ..._dependence.frames import check_saved_index
from ..._dependence.groups import TimeBlocks, resolve_groups, subtract_mixing
from ..._dependence.repeats import find_repeats, hash_with_screening
from ..._dependence.tables import RowSample
from ..._dependence.units import INDEPENDENCE_ASSUMPTION
from ..._ops.group_means import compute_group_means
from ..._ops.random import Key, get_key_words
from .arguments import parse_table
from .rademacher import allocate_delta, tighten_limits
from .result import MeanIntervals
from .scaled_table import ScaledTable
from .union import ColumnLimits, compute_union_limits


def compute_mean_intervals(
    table: ArrayLike | SparseMatrix,
    *,
    value_range: ArrayLike | Mapping[Hashable, tuple[float, float]] | None = None,
    delta: float = 0.05,
    key: Key = 0,
    groups: ArrayLike | TimeBlocks | None = None,
) -> MeanIntervals:
    """Compute confidence intervals that contain the true means of all columns at once.

    The rows, or the groups, are i.i.d., and the columns may depend on each other in any way. The
    intervals hold at every sample size, and also for a column that is chosen afterwards.

    Each is the intersection of two intervals. The first is from a union bound over the columns,
    with the exact binomial limits for a column that holds only the
    two ends of its range, and the betting limits for any other. The second is from Bousquet's
    inequality and the table's Rademacher complexity, and can be narrower for thousands of strongly
    correlated columns. It gets a quarter of `delta` if the table has enough rows and columns for
    that, and otherwise none.

    Args:
        table: The `(n, k)` values, as an array, a DataFrame or a sparse matrix. Include every
            column that was tried, even those that are equal on these rows.
        value_range: `(low, high)` for all columns, a list with a pair for each column, or a dict of
            pairs by column name. It must hold for every possible row, so never read it from the
            table. Columns of dtype `bool` need none.
        delta: The probability that any interval misses its true mean.
        key: An int or a JAX key, for the draws of the Rademacher complexity.
        groups: An identifier for each row, or `TimeBlocks`. The means then weight the groups
            equally. `"rows"` declares the rows independent; with None, they are tested.

    Returns:
        The means and their limits, in the units of the table.

    Raises:
        ValueError: If a value is missing or outside its range, a column has no range, or the rows
            look dependent.

    Examples:
        >>> import numpy as np
        >>> import radjax as rj
        >>> events = np.random.default_rng(0).random((20_000, 50)) < 0.02
        >>> intervals = rj.compute_mean_intervals(events)
        >>> bool(np.all((intervals.lower < 0.02) & (0.02 < intervals.upper)))
        True
        >>> print(f"{np.mean(intervals.upper - intervals.lower) / 2:.4f}", intervals.method[0])
        0.0033 binomial
    """
    delta = checks.validate_fraction("delta", delta)
    if checks.is_tracing():
        raise TypeError("rj.compute_mean_intervals cannot run under jit, vmap or grad")
    get_key_words(key)  # rejects an invalid key even if nothing is drawn
    check_saved_index("table", table)
    values, low, high, is_boolean, names = parse_table(table, value_range)
    remaining_delta, assumptions, subsets = delta, (INDEPENDENCE_ASSUMPTION,), []
    if grouping := resolve_groups("groups", groups, table, len(values)):
        remaining_delta = subtract_mixing(delta, grouping.mixing_delta)
        assumptions = (grouping.assumption,)
        values = compute_group_means(values, grouping.rows, grouping.group_indices)
        is_boolean = np.zeros_like(is_boolean)
    elif groups is None:
        check_time_axis("table", table, "groups")
        subsets = _list_rows_without_copies(values)
        sample = RowSample.from_table(values, subsets[0] if subsets else None)
        check_sample("table", sample, None, "groups")
        if subsets:
            assumptions += (
                f"Up to {len(values) - len(subsets[-1]):,} of the {len(values):,} rows may be "
                'copies, so the intervals also cover those without them. groups="rows" declares '
                "the rows independent.",
            )

    width = high - low
    scaled = ScaledTable(values, low, np.where(width > 0, width, 1))
    (lower, upper, method), outcome = _compute_limits(scaled, is_boolean, remaining_delta, key)
    for rows in subsets:
        subset = scaled._replace(values=values[rows])
        limits, _ = _compute_limits(subset, is_boolean, remaining_delta, key)
        lower, upper = np.minimum(lower, limits.lower), np.maximum(upper, limits.upper)
    # The scaled mean loses digits if the range is much wider than the values.
    sums = values.astype(float).sum(0) if is_scipy_sparse(values) else values.sum(0, float)
    return MeanIntervals(
        mean=np.clip(sums / len(values), low, high),
        lower=np.clip(np.nextafter(low + width * lower, -np.inf), low, high),
        upper=np.clip(np.nextafter(low + width * upper, np.inf), low, high),
        method=method,
        columns=names,
        n=len(values),
        delta=delta,
        assumptions=assumptions,
        _rademacher_outcome=outcome,
    )


def _list_rows_without_copies(values: Table) -> list[np.ndarray]:
    """If repeated rows may be copies, list each set of rows that may be the independent ones.

    Rows whose entries are all equal, such as days with no trades, also repeat without being copies.
    So the first set has all of them, and the second has the same fraction as of the other rows.
    """

    def find_original_rows(table: Table) -> np.ndarray | None:
        return find_repeats(table, np.zeros(len(table), int)).original_rows

    if (hashes := hash_with_screening(values)) is None:
        return []
    is_nonconstant = find_nonconstant_vectors(values, 1)
    constant_rows, other_rows = np.flatnonzero(~is_nonconstant), np.flatnonzero(is_nonconstant)
    has_only_constant_repeats = 0 < len(other_rows) == len(np.unique(hashes[other_rows]))
    if has_only_constant_repeats or (originals := find_original_rows(values)) is None:
        return []
    if not (len(constant_rows) and len(other_rows)):
        return [originals]
    if (originals := find_original_rows(values[other_rows])) is None:
        return []
    kept_count = math.ceil(len(constant_rows) * len(originals) / len(other_rows))
    kept_rows = constant_rows[np.linspace(0, len(constant_rows) - 1, kept_count).astype(int)]
    return [np.union1d(other_rows[originals], rows) for rows in (constant_rows, kept_rows)]


def _compute_limits(
    table: ScaledTable, is_boolean: np.ndarray, delta: float, key: Key
) -> tuple[ColumnLimits, str]:
    """Return the limits of the scaled means, and the outcome of the Rademacher bound."""
    moments = table.compute_moments()
    rademacher_delta = allocate_delta(len(table.values), len(table.low), delta)
    limits = compute_union_limits(table, moments, is_boolean, delta - rademacher_delta)
    if not rademacher_delta:
        return limits, "not used, since the table has too few columns or rows"
    return tighten_limits(table, moments, limits, rademacher_delta, key)
