"""A Boolean function of two stumps, with exact suprema."""

import math
from typing import ClassVar

import jax
import numpy as np

from ..._core.array_api import get_namespace
from ..._core.arrays import Rows
from ..._core.types import AnyArray
from ..._ops.host_calls import call_on_host
from ..._ops.multipliers import BatchShape, MultiplierBatch, MultiplierGroup
from ..._ops.prefix_scan import load_row_multipliers
from ..._ops.program import copy_to_host
from ..._ops.sorted_features import SortedFeatures, count_inner_cuts
from ..._ops.tiling import floor_power_of_two
from ..._solvers.ascent import Ascent
from ..._solvers.stump_pairs import count_leaves, maximize_stump_pairs
from ..base import FunctionClass
from ..profile import BoundQuery, Profile, add_massart_bound
from ..restriction import ClassInfo, Restriction, ValueRange
from ..suprema import Suprema, SupremumOptions
from .stumps import SIGN_RANGE

MAX_LEAF_COUNT = 3 * 2**12  # over all pairs of features; above it, coordinate ascent can be faster
MAX_FEATURE_COUNT = 6
GROUP_ENTRIES = 2**14  # leaves times draws, few enough to stay in the cache


def can_solve_pairs(row_count: int, feature_count: int) -> bool:
    leaf_count = count_leaves(row_count) * math.comb(feature_count + 1, 2)
    return feature_count <= MAX_FEATURE_COUNT and leaf_count <= MAX_LEAF_COUNT


class StumpPairs(FunctionClass):
    """g(a, b) for stumps a and b on one sample, where g depends on both."""

    table: AnyArray  # g at (a, b) = (-1, -1), (1, -1), (-1, 1) and (1, 1)
    features: SortedFeatures

    sign_valued: ClassVar[bool] = True

    def restrict_to_sample(self, x: Rows) -> Restriction:
        return StumpPairRestriction(self, len(x))

    def value_range(self) -> ValueRange:
        return SIGN_RANGE

    def describe(self) -> str:
        return "a Boolean function of two stumps"


class StumpPairRestriction(Restriction):
    function_class: StumpPairs

    info: ClassVar[ClassInfo] = ClassInfo("exact", "every first stump, with the best second one")
    supports_absolute: ClassVar[bool] = True

    def choose_batch_shape(self, solver: Ascent) -> BatchShape:
        leaf_count = count_leaves(self.row_count)
        width = floor_power_of_two(GROUP_ENTRIES / leaf_count, 32, 128)
        return BatchShape(1, width).fit_to_memory(256 * leaf_count)

    def compute_suprema(self, batch: MultiplierBatch, options: SupremumOptions) -> Suprema:
        """Both constants are members, so zero is in the convex hull."""
        features, table = copy_to_host((self.function_class.features, self.function_class.table))
        dtype = jax.dtypes.canonicalize_dtype(float)

        def maximize_group(group: MultiplierGroup) -> AnyArray:
            def maximize_on_host(
                values: np.ndarray, table: np.ndarray, *arrays: np.ndarray
            ) -> np.ndarray:
                values = values[: self.row_count, : group.draw_count].astype(dtype)
                return maximize_stump_pairs(
                    SortedFeatures(*arrays), table, values, options.absolute
                )

            values = load_row_multipliers(features, group).values
            return call_on_host(
                maximize_on_host, (group.draw_count,), dtype, values, table, *features
            )

        values = batch.map_groups(maximize_group)
        return Suprema(values, baseline=get_namespace(values).zeros_like(values))

    def compute_profile(self, query: BoundQuery, children: tuple[Profile, ...]) -> Profile:
        stump_count = 2 * count_inner_cuts(self.function_class.features).sum() + 2
        norm = math.sqrt(self.row_count)
        profile = Profile(
            bounds={"the range of the values": self.row_count},
            envelope=norm,
            width=norm,
            seen=SIGN_RANGE,
            log_count=2 * get_namespace(stump_count).log(stump_count),
        )
        return add_massart_bound(profile, query.signed)
