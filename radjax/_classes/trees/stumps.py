"""Thresholds on one feature."""

import math
from typing import ClassVar

import jax.numpy as jnp
import numpy as np

from ..._core.array_api import get_namespace
from ..._core.arrays import Rows
from ..._core.types import AnyArray, Numeric
from ..._ops.multipliers import HOST_GROUP_WIDTH, BatchShape, MultiplierBatch, split_groups
from ..._ops.prefix_scan import compute_stump_suprema
from ..._ops.sorted_features import SortedFeatures, count_inner_cuts
from ..._ops.tiling import should_run_on_host
from ..._solvers.ascent import Ascent
from ..._solvers.greedy_trees import GreedyTreeBuilder
from ..._solvers.parameterizations.base import Parameterization
from ..._solvers.parameterizations.discrete import OracleParameterization
from ...bounds._inequalities import bound_finite_maximum, compute_khintchine_lower_bound
from ..base import GroupAwareClass
from ..profile import BoundQuery, Profile
from ..restriction import ClassInfo, Restriction, ValueRange
from ..suprema import Suprema, SupremumOptions

MAX_HOST_ENTRIES = 2**14
GROUP_WIDTH = 256
SIGN_RANGE = -1.0, 1.0


class Stumps(GroupAwareClass):
    """The functions `+-sign(x_j - t)` for every feature `j` and threshold `t`, and both constants.

    Let `S_t` be the sum of the multipliers of the first `t` rows in a feature's order. The supremum
    is exactly the largest `|S_n - 2 S_t|` over the features, and over the `t` that do not separate
    equal values.

    Examples:
        >>> import radjax as rj
        >>> round(rj.rademacher(rj.Stumps(), [0, 1, 2], key=0, draws="all").value, 3)
        1.667
    """

    exact: ClassVar[bool] = True
    symmetric: ClassVar[bool] = True
    sign_valued: ClassVar[bool] = True

    def restrict_to_sample(self, x: Rows) -> Restriction:
        on_host = should_run_on_host(x.shape, MAX_HOST_ENTRIES)
        return StumpRestriction(self, len(x), SortedFeatures.from_array(x, on_host))

    def build_parameterization(self, x: Rows) -> Parameterization:
        return _StumpParameterization(GreedyTreeBuilder.from_array(x, 1), len(x), True, SIGN_RANGE)

    def value_range(self) -> ValueRange:
        return SIGN_RANGE

    def describe(self) -> str:
        return "Stumps()"


class StumpRestriction(Restriction):
    features: SortedFeatures

    info: ClassVar[ClassInfo] = ClassInfo("exact", "every threshold of every sorted feature")

    def choose_batch_shape(self, solver: Ascent) -> BatchShape:
        width = HOST_GROUP_WIDTH if get_namespace(self.features) is np else GROUP_WIDTH
        return BatchShape(1, width).fit_to_memory(self.features.padded_row_count)

    def compute_suprema(self, batch: MultiplierBatch, options: SupremumOptions) -> Suprema:
        if not batch.is_integral:  # the batch shape is for int8, in which a wide group is fastest
            shape = self.choose_batch_shape(options.solver)
            shape = shape.fit_to_memory(4 * self.features.padded_row_count)
            batch = split_groups(batch, shape.group_width)
        return Suprema(batch.map_groups(lambda group: compute_stump_suprema(self.features, group)))

    def compute_profile(self, query: BoundQuery, children: tuple[Profile, ...]) -> Profile:
        """There are two functions for each inner cut, and the two constants."""
        cut_count = count_inner_cuts(self.features).sum()
        return build_sign_profile(self.row_count, get_namespace(cut_count).log(2 * cut_count + 2))


def build_sign_profile(row_count: int, log_count: Numeric) -> Profile:
    """The profile of a symmetric class of exp(log_count) functions with values -1 and +1."""
    norm = math.sqrt(row_count)
    bounds = {
        "Massart's lemma": bound_finite_maximum(norm, log_count),
        "the range of the values": row_count,
    }
    return Profile(bounds, norm, norm, compute_khintchine_lower_bound(norm), SIGN_RANGE, log_count)


class _StumpParameterization(OracleParameterization):
    """Its oracle is a `GreedyTreeBuilder`."""

    @property
    def activation_count(self) -> int:
        return 2

    @property
    def member_count(self) -> float:
        return 2 * self.row_count * self.oracle.features.feature_count

    def enumerate_members(self, on_host: bool = False) -> AnyArray:
        """There is one threshold at each row's value, so equal values give equal columns."""
        xp = np if on_host else jnp
        ranks = xp.asarray(self.oracle.ranks).T[: self.row_count]
        columns = xp.where(ranks[:, None] <= ranks, 1.0, -1.0).reshape(self.row_count, -1)
        return xp.concatenate([columns, -columns], 1)
