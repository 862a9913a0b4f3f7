"""A model inside a nonlinear composite, which needs its values on all rows at once."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._core.types import Numeric
from .._graph.inequalities import OutputIntervals
from .._graph.model_bounds import bound_model
from .._ops.backend import get_backend
from .._ops.program import jit
from .._ops.tiling import Tiles
from .._solvers.constraints import Params
from .._solvers.parameterizations.base import PROBE_COUNT, InitConfig, Outputs, RowIntervals
from .._solvers.parameterizations.model import ModelParameterization, generate_noise_like

CONCURRENT_MEMBERS = 32  # that a search evaluates on one tile


class ModelOperand(ModelParameterization):
    """On a large sample it goes tile by tile, and the backward pass recomputes each tile."""

    intervals: RowIntervals | None = None

    @classmethod
    def from_padded(cls, padded: ModelParameterization, row_count: int) -> ModelOperand:
        """The proof runs on the padded rows, in the program that also bounds the class."""
        fields = padded.model, padded.initial_params, padded.constraint
        proved = bound_model(*fields, padded.x, row_count).intervals
        fields = jax.tree.map(lambda array: array[:row_count], padded.x), *fields, padded.costs
        return cls(*fields, _compute_intervals(cls(*fields), proved))

    @property
    def tiles(self) -> Tiles:
        max_row_count = get_backend().search_tile_entries // super().activation_count
        is_small = self.row_count <= max_row_count
        size = self.row_count if is_small else max_row_count // CONCURRENT_MEMBERS
        return Tiles.from_divisors(self.row_count, size)

    @property
    def activation_count(self) -> int:
        return math.ceil(super().activation_count / self.tiles.count)

    def compute_intervals(self) -> RowIntervals:
        assert self.intervals is not None
        return self.intervals

    def compute_outputs(self, params: Params, temperature: Numeric) -> Outputs:
        tiles = self.tiles
        if tiles.count == 1:
            return super().compute_outputs(params, temperature)

        @jax.checkpoint  # pyright: ignore[reportPrivateImportUsage]
        def predict_tile(index: Array) -> Array:
            return self.predict_rows(params, tiles.take(self.x, index))

        values = lax.map(predict_tile, np.arange(tiles.count, dtype=np.int32))
        return Outputs(values.reshape(-1, *values.shape[2:])[: self.row_count])


@jit
def _compute_intervals(model: ModelOperand, proved: OutputIntervals) -> RowIntervals:
    """The proved limits, and the values of the initial model and a few random ones."""

    def probe_outputs(arguments: tuple[Params, Array]) -> Array:
        noise, is_random = arguments
        params = model.create_start(model.x, noise, InitConfig(is_random, jnp.ones(())))
        return model.compute_outputs(model.constraint.project(params), 0.0).values

    noise = generate_noise_like(np.zeros(2, np.uint32), model.initial_params, PROBE_COUNT)
    with jax.default_matmul_precision("highest"):
        probes = lax.map(probe_outputs, (noise, jnp.arange(PROBE_COUNT) > 0))
    attained_low, attained_high = probes.min(0), probes.max(0)
    center, radii = proved.center[: model.row_count], proved.entry_radii[: model.row_count, None]
    low = jnp.maximum(center - radii, proved.value_range[0]).reshape(probes.shape[1:])
    high = jnp.minimum(center + radii, proved.value_range[1]).reshape(probes.shape[1:])
    return RowIntervals(
        jnp.fmin(jnp.nan_to_num(low, nan=-jnp.inf, neginf=-jnp.inf), attained_low),
        jnp.fmax(jnp.nan_to_num(high, nan=jnp.inf, posinf=jnp.inf), attained_high),
        attained_low,
        attained_high,
    )
