"""A class as a set of functions of a group of rows, each the mean of a member over the group."""

import dataclasses
import math
from typing import ClassVar

import jax
import numpy as np

from .._core.arrays import Rows
from .._dependence.groups import Grouping
from .._ops.group_means import compute_group_means, share_multipliers
from .._ops.multipliers import BatchShape, MultiplierBatch
from .._ops.tiling import round_up_to_bucket, view_on_host
from .._solvers.ascent import Ascent
from .base import FunctionClass, GroupAwareClass, select_rows
from .capabilities import OffsetSplit, compute_root_mean_squares, split_offset
from .profile import BoundQuery, BoundRule, Profile, add_massart_bound
from .restriction import AbstractFunctionClass, ClassInfo, Dependency, Restriction, evaluate_batch
from .suprema import Suprema, SupremumOptions, scale_suprema

MAX_REPLICATED_ENTRIES = 2**27
MAX_EXACT_TERMS = 1024
MIN_BALANCE_GAIN = 1.25


def restrict_to_groups(cls: FunctionClass, x: Rows, grouping: Grouping | None) -> Restriction:
    """The class on a validated sample, with one multiplier per group."""
    if grouping is None or grouping.group_count == len(x):
        return cls.restrict_to_sample(x)
    if isinstance(cls, GroupAwareClass) and (averaged := cls.average_groups(x, grouping)):
        return averaged
    selected = _restrict_to_rows(cls, x, grouping.rows) if len(grouping.rows) < len(x) else None
    if selected and grouping.has_single_rows:
        return selected
    operand = selected or cls.restrict_to_sample(x)
    bounded = operand, int(grouping.sizes.min())
    if not (operand.info.bounds_each_draw and cls.value_range()):
        bounded = _balance_group_sizes(cls, x, grouping) or bounded
    return GroupedRestriction(
        GroupMeans(cls),
        grouping.group_count,
        operand,
        np.arange(operand.row_count) if selected else grouping.rows,
        grouping.group_indices,
        grouping.sizes,
        *bounded,
    )


def _restrict_to_rows(cls: FunctionClass, x: Rows, indices: np.ndarray) -> Restriction | None:
    selected = select_rows(cls, indices, len(x))
    return selected and selected.restrict_to_sample(jax.tree.map(view_on_host, x)[indices])


def _balance_group_sizes(
    cls: FunctionClass, x: Rows, grouping: Grouping
) -> tuple[Restriction, int] | None:
    """Repeat the rows of small groups, which changes no mean. Also return the new minimum size."""
    sizes = grouping.sizes
    target_size = min(2 * len(grouping.rows) // grouping.group_count, sizes.max())
    repeats = -(-target_size // sizes)
    new_sizes = repeats * sizes
    is_tighter = new_sizes.mean() / new_sizes.min() < sizes.mean() / sizes.min() / MIN_BALANCE_GAIN
    if not is_tighter or new_sizes.sum() * (x.size // len(x)) > MAX_REPLICATED_ENTRIES:
        return None
    indices = np.repeat(grouping.rows, repeats[grouping.group_indices])
    replicated = _restrict_to_rows(cls, x, indices)
    return replicated and (replicated, int(new_sizes.min()))


def compute_mean_absolute_sum(count: int) -> float:
    """E|s_1 + ... + s_count| for random signs; for a large count, Wallis' lower bound on it."""
    if count > MAX_EXACT_TERMS:
        return math.sqrt(2 * (count - 1) / math.pi)
    return count * math.comb(count - 1, (count - 1) // 2) / 2 ** (count - 1)


class GroupMeans(FunctionClass):
    operand: AbstractFunctionClass

    @property
    def symmetric(self) -> bool:
        return self.operand.symmetric

    @property
    def output_count(self) -> int:
        return self.operand.output_count

    @property
    def multipliers_per_row(self) -> int:
        return self.operand.multipliers_per_row

    def describe(self) -> str:
        return f"the group means of {self.operand.describe()}"


class GroupedRestriction(Restriction):
    """sum_g s_g mean_(i in g) f(x_i) is the operand's sum with s_g / |g| on each row of group g."""

    function_class: GroupMeans
    operand: Restriction
    row_indices: np.ndarray  # of the operand's rows that are in a group
    group_indices: np.ndarray  # for each of those rows
    group_sizes: np.ndarray
    bounded: Restriction  # the class on the rows from which the proved bounds come
    min_bounded_size: int  # of a group among those rows

    supports_absolute: ClassVar[bool] = True

    @property
    def info(self) -> ClassInfo:
        return self.operand.info._replace(has_offset=False)

    def choose_batch_shape(self, solver: Ascent) -> BatchShape:
        row_count = round_up_to_bucket(self.row_count) + self.operand.row_count
        bytes_per_draw = 4 * row_count * self.function_class.multipliers_per_row
        return self.operand.choose_batch_shape(solver).fit_to_memory(bytes_per_draw)

    def compute_suprema(self, batch: MultiplierBatch, options: SupremumOptions) -> Suprema:
        """With equal group sizes, signs stay in int8, on which classes are fastest."""
        sizes = np.asarray(self.group_sizes)
        dtype = np.int8 if np.ptp(sizes) == 0 else jax.dtypes.canonicalize_dtype(float)
        source_rows = np.zeros(self.operand.row_count, np.int32)
        source_rows[self.row_indices] = self.group_indices
        weights = np.zeros(self.operand.row_count, dtype)
        weights[self.row_indices] = (sizes.min() / sizes)[self.group_indices]
        row_batch = share_multipliers(batch, source_rows, weights)
        result = evaluate_batch(self.operand, row_batch, options)
        return scale_suprema(result, np.asarray(1 / sizes.min()))

    def list_dependencies(self, query: BoundQuery) -> tuple[Dependency, ...]:
        """There may be too many rows to enumerate their signs."""
        sampled_kind = None if query.sampled_kind == "enumerated" else query.sampled_kind
        return (Dependency(self.bounded, BoundQuery(query.signed, sampled_kind=sampled_kind)),)

    def compute_profile(self, query: BoundQuery, children: tuple[Profile, ...]) -> Profile:
        """Give every row its own multiplier, and let S_g be their sum over group g, of >= m rows.

        Given the sums, a row's multiplier has mean S_g / |g|. A supremum is convex, so by Jensen's
        inequality the mean over rows is at least that of sum_g S_g mean_g f. For Gaussians, S_g is
        sqrt|g| times a standard one. For signs it is a random sign times an independent size, which
        Jensen's inequality replaces by its mean. Contraction then gives the factors 1 / sqrt(m) and
        1 / E|S|. A squared mean is at most the mean square, which bounds the envelope and the
        width. The group means of a ball of a Hilbert space form such a ball too, whose mean
        supremum is at most the envelope.
        """
        (child,) = children
        root_size = math.sqrt(self.min_bounded_size)
        root_count = math.sqrt(self.row_count)
        low, high = self.function_class.operand.value_range() or (-math.inf, math.inf)
        envelope = np.minimum(child.envelope / root_size, max(-low, high) * root_count)
        bounds = {"the range of the values": math.sqrt(self.multiplier_count) * envelope}
        if compute_root_mean_squares(self.bounded, child):
            bounds["the trace bound"] = envelope
        is_gaussian = query.sampled_kind == "gaussian"
        divisor = root_size if is_gaussian else compute_mean_absolute_sum(self.min_bounded_size)
        rules = {"Jensen's inequality over the rows of each group": BoundRule(1 / divisor)}
        profile = Profile(
            bounds=bounds,
            envelope=envelope,
            width=np.minimum(child.width / root_size, envelope),
            seen=child.seen,
            log_count=child.log_count,
        ).add_rules(rules, children)
        return add_massart_bound(profile, query.signed or self.function_class.symmetric)

    def split_offset(self) -> OffsetSplit | None:
        split = split_offset(self.operand)
        if not split.offset.any():
            return None
        columns = np.column_stack([split.offset, split.rounded_magnitudes])
        offset, magnitudes = compute_group_means(columns, self.row_indices, self.group_indices).T
        residual = dataclasses.replace(
            self,
            function_class=GroupMeans(split.residual.function_class),
            operand=split.residual,
            bounded=split.residual,
            min_bounded_size=int(self.group_sizes.min()),
        )
        return OffsetSplit(residual, offset, magnitudes)
