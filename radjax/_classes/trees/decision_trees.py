"""Decision trees of thresholds."""

from typing import ClassVar

import equinox as eqx
import numpy as np

from ..._core import checks
from ..._core.array_api import find_top_indices, get_namespace
from ..._core.arrays import Rows
from ..._core.types import AnyArray
from ..._ops.backend import get_backend
from ..._ops.host_calls import call_on_host
from ..._ops.multipliers import BatchShape, MultiplierBatch, MultiplierGroup
from ..._ops.prefix_scan import load_row_multipliers
from ..._ops.program import copy_to_host
from ..._ops.sorted_features import count_inner_cuts
from ..._ops.tiling import floor_power_of_two
from ..._solvers.ascent import Ascent
from ..._solvers.greedy_trees import NO_CUT, GreedyTreeBuilder
from ..._solvers.parameterizations.base import Parameterization
from ..._solvers.parameterizations.discrete import OracleParameterization
from ..base import GroupAwareClass
from ..profile import BoundQuery, Profile
from ..restriction import ClassInfo, Restriction, ValueRange
from ..suprema import Suprema, SupremumOptions
from .moment_bound import bound_trees
from .stumps import SIGN_RANGE, Stumps, build_sign_profile

MAX_DEPTH = 1000
LOOKAHEAD_BUDGET = 2**22  # roots tried, times the entries of the sample
GROWTH_BUDGET = 2**19  # trees grown, times the cost of each
MIN_ROOT_COUNT = 32  # in a deep tree, fewer roots gain under 1% on the greedy root


class Trees(GroupAwareClass):
    """Decision trees with a threshold on one feature at each node, and -1 or +1 at each leaf.

    Depth 1 is `Stumps`, and is exact. For deeper trees, the search scores roots with the best stump
    on each side, and then grows trees greedily from the best roots and from a greedy root. At depth
    2 that is exact if every root is tried, which is when `n * d <= 2048`.

    Args:
        depth: the largest number of thresholds on a path.

    Examples:
        >>> import radjax as rj
        >>> round(rj.rademacher(rj.Trees(2), [0, 1, 2, 3], key=0, draws="all").value, 3)
        2.0
    """

    depth: int = eqx.field(static=True)

    symmetric: ClassVar[bool] = True
    sign_valued: ClassVar[bool] = True

    def __init__(self, depth: int) -> None:
        self.depth = checks.validate_count("depth", depth, MAX_DEPTH)

    @property
    def exact(self) -> bool:
        return self.depth == 1

    def restrict_to_sample(self, x: Rows) -> Restriction:
        if self.depth == 1:
            return Stumps().restrict_to_sample(x)
        return TreeRestriction(self, len(x), GreedyTreeBuilder.from_array(x, self.depth))

    def build_parameterization(self, x: Rows) -> Parameterization:
        if self.depth == 1:
            return Stumps().build_parameterization(x)
        builder = GreedyTreeBuilder.from_array(x, self.depth)
        return OracleParameterization(builder, len(x), True, SIGN_RANGE)

    def value_range(self) -> ValueRange:
        return SIGN_RANGE

    def describe(self) -> str:
        return f"Trees(depth={self.depth})"


class TreeRestriction(Restriction):
    function_class: Trees
    builder: GreedyTreeBuilder

    @property
    def info(self) -> ClassInfo:
        entry_count = self.row_count * self.builder.features.feature_count
        if self.function_class.depth == 2 and entry_count**2 <= LOOKAHEAD_BUDGET:
            return ClassInfo("exact", "every root, with the best stump on each side")
        return ClassInfo("lower_bound", "a greedy search")

    def choose_batch_shape(self, solver: Ascent) -> BatchShape:
        bytes_per_tree = 64 * self.builder.features.padded_row_count
        bytes_per_draw = bytes_per_tree * (2 + (solver.restarts or 0)) + GROWTH_BUDGET
        return BatchShape(1, get_backend().tree_group_width).fit_to_memory(bytes_per_draw)

    def compute_suprema(self, batch: MultiplierBatch, options: SupremumOptions) -> Suprema:
        builder, depth, restarts = self.builder, self.function_class.depth, options.solver.restarts
        is_exact = self.info.is_exact
        feature_count, padded_row_count = builder.features.order.shape
        entry_count = self.row_count * feature_count
        tree_cost = builder.max_split_count * padded_row_count * (feature_count + 8)
        tree_count = restarts or floor_power_of_two(GROWTH_BUDGET / tree_cost, 1, 64)
        root_count = min(max(LOOKAHEAD_BUDGET // entry_count, tree_count), entry_count)
        top_count = 1 if depth == 2 else tree_count
        # The padded shape decides this, so that samples in one bucket grow equally many trees.
        padded_root_count = max(LOOKAHEAD_BUDGET // builder.features.order.size, tree_count)
        has_enough_roots = padded_root_count >= min(2 << depth, MIN_ROOT_COUNT)

        def search_group(group: MultiplierGroup) -> AnyArray:
            multipliers = load_row_multipliers(builder.features, group).values
            root_cuts = np.full((1, group.width), NO_CUT, np.int32)
            if has_enough_roots or restarts or is_exact:
                cuts, values = builder.score_roots(multipliers, root_count)
                if is_exact:
                    return values.max(0)
                xp = get_namespace(cuts, values)
                top_indices = find_top_indices(values.T, min(top_count, len(values))).T
                top_cuts = xp.resize(xp.asarray(cuts)[top_indices], (top_count, group.width))
                root_cuts = xp.concatenate([root_cuts, top_cuts])
            forests = builder.grow_trees(multipliers, root_cuts)
            stumps, trees = copy_to_host([forest.values for forest in forests])
            return get_namespace(trees).maximum(stumps, trees).reshape(root_cuts.shape).max(0)

        return Suprema(batch.map_groups(search_group))

    def compute_profile(self, query: BoundQuery, children: tuple[Profile, ...]) -> Profile:
        row_count, depth = self.row_count, self.function_class.depth
        cut_counts = count_inner_cuts(self.builder.features)
        # Under a trace, compiling the recursion would take longer than compiling the rest.
        log_count, bound = call_on_host(
            lambda counts: bound_trees(counts, row_count, depth, query.is_for_signs),
            (2,),
            cut_counts.dtype if checks.is_tracing() else np.float64,
            cut_counts,
        )
        profile = build_sign_profile(row_count, log_count)
        return profile._replace(bounds={**profile.bounds, "a recursion on node sizes": bound})
