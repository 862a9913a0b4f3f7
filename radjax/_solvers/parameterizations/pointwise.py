"""Members that are a function, row by row, of one member of each of several classes."""

import abc
import functools
import math
from collections.abc import Iterator
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..._core.module import Module
from ..._core.numerics import compute_norm, guard_divisor
from ..._core.types import Numeric
from ..constraints import Constraint, Params
from ..product_constraints import Product
from .base import (
    MAX_ENUMERATED_ENTRIES,
    InitConfig,
    Outputs,
    Parameterization,
    RoundingErrors,
    RowIntervals,
)


class RowMap(Module):
    """A function of the parts' values on one row, which may differ from row to row."""

    is_affine: ClassVar[bool] = False
    has_rounding_error: ClassVar[bool] = True

    @abc.abstractmethod
    def __call__(self, *inputs: Array) -> Array:
        """Map one (n,) array for each part to an (n,) array."""

    @abc.abstractmethod
    def compute_intervals(self, *intervals: RowIntervals) -> RowIntervals: ...

    def bound_slope(self, *intervals: RowIntervals) -> Any:
        """Bound the factor by which the function magnifies the rounding error of an input."""
        return 1.0

    def reduce_errors(self, errors: Any) -> Array:
        """Add up the rounding errors of one part's values that enter each result."""
        return errors

    def apply_surrogate(self, *inputs: Array) -> Array:
        """Apply the differentiable approximation that gradient steps use."""
        return self(*inputs)

    def is_homogeneous(self) -> bool:
        """Whether f(c * u) = c * f(u) for every c > 0."""
        return False

    def apply_to_columns(self, *tables: Any) -> Array:
        return jax.vmap(self, 1, 1)(*tables)

    def apply_on_host(self, *tables: np.ndarray) -> np.ndarray:
        """As `apply_to_columns` in float64, for a function whose operators NumPy implements."""
        return np.asarray(jax.device_get(self)(*(table.T for table in tables)), np.float64).T


class CompositeParameterization(Parameterization):
    parts: tuple[Parameterization, ...]

    @property
    def row_count(self) -> int:
        return self.parts[0].row_count

    @property
    def cost_per_row(self) -> int:
        return 8 + sum(part.cost_per_row for part in self.parts)

    @property
    def activation_count(self) -> int:
        return 2 + sum(part.activation_count for part in self.parts)

    @property
    def product_width(self) -> int:
        return max(part.product_width for part in self.parts)

    @property
    def is_opaque(self) -> bool:
        return any(part.is_opaque for part in self.parts)

    @property
    def stored_column_count(self) -> int:
        return sum(part.stored_column_count for part in self.parts)

    @abc.abstractmethod
    def compute_intervals_and_errors(self) -> tuple[RowIntervals, RoundingErrors]: ...

    def compute_intervals(self) -> RowIntervals:
        return self.compute_intervals_and_errors()[0]


class PointwiseParameterization(CompositeParameterization):
    function: RowMap

    @property
    def is_convex(self) -> bool:
        return self.function.is_affine and all(part.is_convex for part in self.parts)

    @property
    def member_count(self) -> float:
        return math.prod(float(part.member_count) for part in self.parts)

    def enumerate_members(self, on_host: bool = False) -> Any:
        tables = [part.enumerate_members(on_host) for part in self.parts]
        return self._apply_to_product(tables, on_host)

    def _apply_to_product(self, tables: list[Any], on_host: bool = False) -> Any:
        """Apply the function to every combination of one column from each table."""
        if len(tables) > 1:
            xp = np if on_host else jnp
            column_counts = [table.shape[1] for table in tables]
            indices = xp.unravel_index(xp.arange(math.prod(column_counts)), column_counts)
            tables = [table[:, columns] for table, columns in zip(tables, indices, strict=True)]
        apply_function = self.function.apply_on_host if on_host else self.function.apply_to_columns
        return apply_function(*tables)

    def list_row_values(self) -> Array | None:
        tables = [table for part in self.parts if (table := part.list_row_values()) is not None]
        entry_count = math.prod(table.shape[1] for table in tables) * self.row_count
        is_small = len(tables) == 1 or entry_count <= MAX_ENUMERATED_ENTRIES
        is_complete = len(tables) == len(self.parts)
        return self._apply_to_product(tables) if is_small and is_complete else None

    def compute_intervals_and_errors(self) -> tuple[RowIntervals, RoundingErrors]:
        """Widen the proved limits by the rounding error, or a large offset could merge them."""
        part_intervals, part_errors = zip(
            *(part.compute_intervals_and_errors() for part in self.parts), strict=True
        )
        if (row_values := self.list_row_values()) is None:
            intervals = self.function.compute_intervals(*part_intervals)
        else:
            intervals = RowIntervals.from_limits(row_values.min(1), row_values.max(1))
        if not self.function.has_rounding_error:
            zeros = jnp.zeros_like(intervals.low)
            return intervals, RoundingErrors(zeros, zeros)
        slope = lax.stop_gradient(self.function.bound_slope(*part_intervals))
        fields = zip(RoundingErrors.from_intervals(intervals), *part_errors, strict=True)
        errors = RoundingErrors(
            *(
                error + slope * self.function.reduce_errors(sum(input_errors))
                for error, *input_errors in fields
            )
        )
        low = intervals.low - errors.offset_error
        high = intervals.high + errors.offset_error
        return intervals._replace(low=low, high=high), errors

    def compute_dimension(self) -> Any:
        if self.function.is_affine:
            return sum(part.compute_dimension() for part in self.parts)
        return self.member_count - 1

    def materialize(self, scale_free: bool = False) -> Parameterization:
        scale_free = scale_free and self.function.is_homogeneous()
        return type(self)(tuple(part.materialize(scale_free) for part in self.parts), self.function)

    @property
    def constraint(self) -> Constraint:
        return Product(tuple(part.constraint for part in self.parts))

    def create_zero_params(self) -> Params:
        return tuple(part.create_zero_params() for part in self.parts)

    def create_start(self, weights: Array, noise: Params, init_config: InitConfig) -> Params:
        """Fit each part to `weights` times the function's secant slope at that part's midpoint."""
        intervals = [part.compute_intervals() for part in self.parts]
        midpoints = [(interval.attained_low + interval.attained_high) / 2 for interval in intervals]

        def compute_secant(index: int) -> Array:
            half_width = (intervals[index].attained_high - midpoints[index]) * init_config.scale / 2
            above, below = (
                self.function.apply_surrogate(
                    *midpoints[:index], midpoints[index] + offset, *midpoints[index + 1 :]
                )
                for offset in (half_width, -half_width)
            )
            return jnp.nan_to_num((above - below) / guard_divisor(half_width))

        return tuple(
            part.create_start(weights * compute_secant(index), noise[index], init_config)
            for index, part in enumerate(self.parts)
        )

    def compute_outputs(self, params: Params, temperature: Numeric) -> Outputs:
        pairs = zip(self.parts, params, strict=True)
        inputs = [part.compute_outputs(point, temperature) for part, point in pairs]
        masks = [mask for outputs in inputs if (mask := outputs.ambiguous_sign_mask) is not None]
        return Outputs(
            self.function(*(outputs.values for outputs in inputs)),
            self.function.apply_surrogate(*(outputs.differentiable_values for outputs in inputs)),
            functools.reduce(jnp.logical_or, masks) if masks else None,
        )


def list_leaves(node: Parameterization) -> list[Parameterization]:
    """List the parameterizations below all nested pointwise functions, depth first."""
    if not isinstance(node, PointwiseParameterization):
        return [node]
    return [leaf for part in node.parts for leaf in list_leaves(part)]


def combine_leaves(node: Parameterization, leaf_values: Iterator[Array]) -> Array:
    """Compute a member's values from those of one member of each leaf, in `list_leaves` order."""
    if not isinstance(node, PointwiseParameterization):
        return next(leaf_values)
    return node.function(*(combine_leaves(part, leaf_values) for part in node.parts))


class Threshold(RowMap):
    """The sign function, with the value +1 at zero."""

    has_rounding_error: ClassVar[bool] = False

    def __call__(self, *inputs: Array) -> Array:
        (values,) = inputs
        return jnp.where(jnp.isnan(values), jnp.nan, jnp.where(values >= 0, 1, -1)).astype(
            values.dtype
        )

    def apply_on_host(self, *tables: np.ndarray) -> np.ndarray:
        return np.sign(tables[0]) + (tables[0] == 0)

    def apply_surrogate(self, *inputs: Array) -> Array:
        return inputs[0]

    def compute_intervals(self, *intervals: RowIntervals) -> RowIntervals:
        return RowIntervals(*map(self, intervals[0]))


class TwoValuedParameterization(PointwiseParameterization):
    """A pointwise composite whose only values are the two limits of its intervals."""

    def list_row_values(self) -> Array:
        intervals = self.function.compute_intervals(
            *(part.compute_intervals() for part in self.parts)
        )
        return jnp.stack([intervals.low, intervals.high], 1)


class SignParameterization(TwoValuedParameterization):
    """The signs of one class's members, under `Threshold`."""

    input_errors: Any = None  # (n,) rounding errors of that class, set by `materialize`

    def materialize(self, scale_free: bool = False) -> Parameterization:
        part = self.parts[0].materialize(scale_free=True)
        _, errors = part.compute_intervals_and_errors()
        return SignParameterization((part,), self.function, errors.total_error)

    def compute_outputs(self, params: Params, temperature: Numeric) -> Outputs:
        """Mask values within rounding error of zero, whose signs no member may have."""
        inputs = self.parts[0].compute_outputs(params[0], temperature)
        width = temperature * compute_norm(inputs.differentiable_values) / math.sqrt(self.row_count)
        surrogate = jax.nn.soft_sign(inputs.differentiable_values / guard_divisor(width))
        # Steps use twice the margin, so that their best point is unambiguous when reevaluated.
        mask = jnp.abs(inputs.values) < self.input_errors * jnp.where(temperature > 0, 2, 1)
        mask = mask if inputs.ambiguous_sign_mask is None else mask | inputs.ambiguous_sign_mask
        return Outputs(self.function(inputs.values), surrogate, mask)
