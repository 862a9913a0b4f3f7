"""A user's function of a class's values, with its declared Lipschitz constant."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..._core.arrays import get_float_dtype
from ..._core.numerics import compute_norm_of_bounds, multiply_bounds
from ..._core.pytree import PartitionedPytree
from ..._core.types import AnyArray
from ..._ops.program import jit
from ..._solvers.parameterizations.base import RowIntervals
from ..._solvers.parameterizations.pointwise import RowMap
from ..._solvers.parameterizations.reductions import VectorMap

SEGMENT_COUNT = 32  # per row, in the grid that bounds a function's range and checks its slope
MAX_PROBED_ENTRIES = 16  # of a vector, for the observed range of its function
MAX_ROUNDING_ERROR = 1e-4  # of a table in float32, relative to the range of its entries


class FunctionProperties(NamedTuple):
    is_odd: bool
    low: float
    high: float


_KNOWN_FUNCTIONS = {
    FunctionProperties(True, -1, 1): (
        jnp.tanh,
        jax.nn.tanh,
        jnp.sin,
        jax.nn.soft_sign,
        jax.nn.hard_tanh,
    ),
    FunctionProperties(True, -math.pi / 2, math.pi / 2): (jnp.arctan,),
    FunctionProperties(False, -1, 1): (jnp.cos,),
    FunctionProperties(False, 0, 1): (jax.nn.sigmoid, jax.nn.hard_sigmoid),
}


def get_function_properties(function: object) -> FunctionProperties:
    """Return the symmetry and range of some JAX functions. Sampling cannot prove them of others."""
    for properties, functions in _KNOWN_FUNCTIONS.items():
        if any(function is other for other in functions):
            return properties
    return FunctionProperties(False, -math.inf, math.inf)


class LipschitzMap(VectorMap):
    """function(value) or function(value, label).

    The value is a vector if there are several inputs, or if one input has several outputs.
    """

    function: PartitionedPytree
    labels: AnyArray | None
    labels_first: bool
    lipschitz: AnyArray  # valid over each row's attained values; infinite if none is declared
    p: float  # the lp norm in which `lipschitz` measures the inputs
    value_range: tuple[AnyArray, AnyArray]  # of the function, on any input

    def __call__(self, *inputs: Array) -> Array:
        return self.apply_to_stacked(self.stack_inputs(inputs))

    def stack_inputs(self, inputs: Sequence[Array]) -> Array:
        """Arrange one array for each part as (entries of the value, n)."""
        return jnp.stack(inputs).reshape(len(inputs) * self.output_count, -1)

    def apply_to_stacked(self, stacked: Array) -> Array:
        values = stacked[0] if len(stacked) == 1 else stacked
        values = values.astype(jnp.promote_types(values.dtype, jnp.float32))
        with jax.default_matmul_precision("highest"):
            return jax.vmap(self.apply_to_row, (-1, 0))(values, self.labels).astype(values.dtype)

    def apply_to_row(self, value: Array, label: AnyArray | None) -> Array:
        arguments = [value] if label is None else [value, label]
        if self.labels_first:
            arguments.reverse()
        result = jnp.asarray(self.function.value(*arguments))
        if result.size != 1:
            raise ValueError(f"it must return one number, but returned shape {result.shape}")
        return result.reshape(())

    def apply_on_host(self, *tables: np.ndarray) -> np.ndarray:
        """Apply the function in the user's precision, or raise if the inputs need more digits."""
        scale = max(np.linalg.norm(np.ptp(table, axis=1)) for table in tables)
        scale = scale or max(map(_compute_range_norm, tables))
        for table in tables:
            _check_precision(table, scale)
        if isinstance(self.labels, np.ndarray) and self.labels.ndim == 1:
            _check_precision(self.labels[:, None], max(scale, _compute_range_norm(self.labels)))
        return np.asarray(apply_to_columns(self, *tables), np.float64)

    def bound_slope(self, *intervals: RowIntervals) -> Array:
        return jnp.where(self.lipschitz < math.inf, self.lipschitz, 0)

    def compute_intervals(self, *intervals: RowIntervals) -> RowIntervals:
        """Bound the outputs by evaluating only between attained values, where `lipschitz` holds."""
        low, high, attained_low, attained_high = map(
            self.stack_inputs, zip(*intervals, strict=True)
        )
        if len(low) > 1:
            center = (attained_low + attained_high) / 2
            radii = jnp.maximum(high - center, center - low)
            margin = multiply_bounds(self.lipschitz, compute_norm_of_bounds(radii, self.p, axis=0))
            center_values = self.apply_to_stacked(center)
            values = self._probe_box(center, attained_low, attained_high)
            lower = center_values - margin
            upper = center_values + margin
        else:
            grid = jnp.linspace(attained_low[0], attained_high[0], SEGMENT_COUNT + 1)
            values = jax.vmap(self)(grid)
            # On a segment, the function is within lipschitz * length / 2 of its endpoints' mean.
            means = (values[1:] + values[:-1]) / 2
            half_length = (attained_high - attained_low)[0] / SEGMENT_COUNT / 2
            margin = multiply_bounds(self.lipschitz, half_length)
            outer_lengths = jnp.concatenate([attained_low - low, high - attained_high])
            outer_margins = multiply_bounds(self.lipschitz, jnp.maximum(outer_lengths, 0))
            endpoint_values = values[::SEGMENT_COUNT]
            lower = jnp.minimum(means.min(0) - margin, (endpoint_values - outer_margins).min(0))
            upper = jnp.maximum(means.max(0) + margin, (endpoint_values + outer_margins).max(0))
        min_value = values.min(0)
        max_value = values.max(0)
        return RowIntervals(
            jnp.maximum(jnp.minimum(lower, min_value), self.value_range[0]),
            jnp.minimum(jnp.maximum(upper, max_value), self.value_range[1]),
            min_value,
            max_value,
        )

    def _probe_box(self, center: Array, low: Array, high: Array) -> Array:
        """Evaluate at `center`, and with one entry at each of its limits.

        A loss of class scores is constant along the diagonal, so the corners do not suffice. They
        are attained only if every entry has its own operand.
        """

        def probe_entry(index: Array) -> Array:
            is_selected = jnp.arange(len(center))[:, None] == index
            return jax.vmap(self.apply_to_stacked)(
                jnp.where(is_selected, jnp.stack([low, high]), center)
            )

        points = jnp.stack([center, low, high] if self.output_count == 1 else [center])
        probes = jax.lax.map(probe_entry, jnp.arange(min(len(center), MAX_PROBED_ENTRIES)))
        return jnp.concatenate([jax.vmap(self.apply_to_stacked)(points), jnp.concatenate(probes)])


apply_to_columns = jit(RowMap.apply_to_columns)


def _compute_range_norm(values: np.ndarray) -> np.floating:
    """Return the Euclidean norm of a column whose entries all equal the range of `values`."""
    return np.ptp(values) * math.sqrt(len(values))


def _check_precision(table: np.ndarray, scale: np.floating) -> None:
    error = np.linalg.norm(np.abs(table - table.astype(get_float_dtype(table))).max(1))
    if scale and error > MAX_ROUNDING_ERROR * scale:
        raise ValueError(
            "a function of a class runs in float32, where its inputs lose precision: their offset "
            "is large relative to their range. Subtract it with rj.shift, or call "
            'jax.config.update("jax_enable_x64", True)'
        )


def check_callable(
    name: str, function: LipschitzMap, input_count: int, row_count: int, call_text: str
) -> None:
    """Trace the function once, so that an error in it is reported with its name and arguments."""
    inputs = jax.ShapeDtypeStruct((input_count, row_count), jnp.float32)
    try:
        eqx.filter_eval_shape(LipschitzMap.apply_to_stacked, function, inputs)
    except jax.errors.JAXTypeError as error:
        raise TypeError(
            f"{name} must be written with jax.numpy: use jnp.where or jnp.maximum instead of if, "
            "max or NumPy"
        ) from error
    except (TypeError, ValueError, IndexError) as error:
        value = "a number" if input_count == 1 else f"a vector of {input_count} numbers"
        raise ValueError(
            f"{name} is called as {call_text} on one row, where the value is {value}, "
            f"and fails: {error}"
        ) from error
