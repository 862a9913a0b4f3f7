"""A finite cover of the units of a network's first hidden layer, on a few features."""

import functools
import math
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from ..._core.arrays import Rows, get_float_dtype
from ..._core.memory import get_batch_bytes
from ..._core.numerics import ceil_divide, compute_norm, multiply_matrices
from ..._core.types import AnyArray
from ..._ops.backend import get_backend
from ..._ops.control_flow import fold_range
from ..._ops.multipliers import BatchShape, MultiplierBatch, MultiplierTile, load_tile
from ..._ops.program import copy_to_device, jit
from ..._ops.row_chunks import RowChunks
from ..._ops.tiling import Tiles
from ..._solvers.ascent import Ascent
from ...bounds._inequalities import bound_finite_maximum
from ..base import FunctionClass
from ..covered import CoveredRestriction
from ..profile import BoundQuery, Profile
from ..restriction import ClassInfo, Restriction
from ..suprema import Suprema, SupremumOptions
from .architecture import Activation, Architecture
from .unit_regions import build_unit_cover

MIN_REGION_COUNT, MAX_REGION_COUNT = 256, 2**16
REGION_BUDGET = 2**27  # regions times rows
# A cover of at most this many units times rows is sampled to rtol / 6; a larger one, to rtol / 3.
MAX_SMALL_COVER_ENTRIES = 2**21


def restrict_hidden_units(
    architecture: Architecture, x: Rows, is_for_signs: bool
) -> Restriction | None:
    """The first hidden units of a network with l1 balls, if a cover can bound their complexity."""
    rows = np.asarray(x, get_float_dtype(x))
    region_count = int(np.clip(REGION_BUDGET // len(x), MIN_REGION_COUNT, MAX_REGION_COUNT))
    cover = build_unit_cover(architecture, rows, region_count, is_for_signs)
    if cover is None:
        return None
    cls = _UnitClass(f"a cover of {len(cover.units):,} units")
    corners = _CoverRestriction(cls, len(x), rows, cover.units, architecture.activation)
    rtol_divisor = 6 if len(cover.units) * len(x) <= MAX_SMALL_COVER_ENTRIES else 3
    cls = _UnitClass("one hidden unit")
    return CoveredRestriction(cls, len(x), corners, cover.residual, rtol_divisor)


class _UnitClass(FunctionClass):
    """Some hidden units and their negatives."""

    description: str

    symmetric: ClassVar[bool] = True

    def describe(self) -> str:
        return self.description


class _CoverRestriction(Restriction):
    """The table of the units' outputs, which is computed one tile at a time."""

    rows: np.ndarray
    units: np.ndarray  # each row holds the weights, then the bias
    activation: Activation

    info: ClassVar[ClassInfo] = ClassInfo("exact", "the best unit")

    def choose_batch_shape(self, solver: Ascent) -> BatchShape:
        return BatchShape(4, get_backend().cover_group_width)

    def compute_suprema(self, batch: MultiplierBatch, options: SupremumOptions) -> Suprema:
        """A tile of units has one of two shapes, so that a new radius rarely compiles."""
        tile_size, unit_count = get_backend().cover_tile_units, len(self.units)
        group_width, group_count = batch.groups[0].width, len(batch.groups)
        unit_tile_size = tile_size if 4 * unit_count > tile_size else tile_size // 16
        unit_tiles = Tiles(ceil_divide(unit_count, unit_tile_size), unit_tile_size)
        chunks = RowChunks.from_array(self.rows, np.asarray, tile_size, on_host=False)
        chunk_size = chunks.tiles.size
        zeros = jnp.zeros((unit_tile_size, group_width), self.rows.dtype)
        is_cached = 4 * self.row_count * group_width * group_count <= get_batch_bytes()

        @functools.lru_cache(None if is_cached else 0)
        def load_multipliers(index: Any) -> list[MultiplierTile]:
            first_row = index * chunk_size
            return [load_tile(group, first_row, chunk_size, False) for group in batch.groups]

        def add_units(unit_index: int, maxima: list[AnyArray]) -> list[AnyArray]:
            units = copy_to_device(unit_tiles.take(self.units, unit_index))

            def add_rows(index: int, sums: list[Array]) -> list[Array]:
                outputs = _compute_outputs(self.activation, units, chunks.get_chunk(index))
                pairs = zip(sums, load_multipliers(index), strict=True)
                return [_add_products(total, outputs, tile) for total, tile in pairs]

            sums = fold_range(add_rows, chunks.tiles.count, [zeros] * group_count)
            return list(map(_update_maximum, maxima, sums, strict=True))

        initial: list[AnyArray] = [np.zeros(group_width, self.rows.dtype)] * group_count
        return Suprema(batch.concatenate(fold_range(add_units, unit_tiles.count, initial)))

    def compute_profile(self, query: BoundQuery, children: tuple[Profile, ...]) -> Profile:
        """An activation's absolute value is largest at the largest input that a row can get."""
        magnitudes = np.abs(self.units, dtype=np.float64)
        max_weight_norm, max_bias = magnitudes[:, :-1].sum(1).max(), magnitudes[:, -1].max()
        max_inputs = max_weight_norm * np.abs(self.rows).max(1) + max_bias
        envelope = compute_norm(self.activation.function(max_inputs))
        bound = bound_finite_maximum(envelope, math.log(2 * len(self.units)))
        return Profile({"Massart's lemma": bound}, envelope, envelope)


@jit
def _compute_outputs(activation: Activation, units: Array, rows: Array) -> Array:
    units = units.astype(rows.dtype)
    terms = (units[:, column, None] * rows[:, column] for column in range(rows.shape[1]))
    return activation.function(sum(terms, units[:, -1:]))


@jit
def _add_products(sums: Array, outputs: Array, multipliers: MultiplierTile) -> Array:
    return sums + multiply_matrices(outputs, multipliers.unpack(outputs.dtype))


@jit
def _update_maximum(maximum: AnyArray, sums: Array) -> Array:
    return jnp.maximum(maximum, jnp.abs(sums).max(0))
