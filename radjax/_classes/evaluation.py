"""The suprema of a restriction for any number of draws, one batch at a time."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from .._core import checks
from .._core.array_api import get_namespace
from .._core.arrays import convert_to_array, get_float_dtype
from .._core.numerics import ceil_divide, stop_gradient
from .._core.progress import ReportProgress, show_progress
from .._core.pytree import concatenate_leaves
from .._core.types import AnyArray
from .._ops.control_flow import map_range
from .._ops.devices import DeviceGroup
from .._ops.multipliers import BatchShape, MultiplierBatch
from .._ops.program import copy_to_host, jit_unless_on_host
from .._ops.tiling import round_up_to_bucket, slice_rows, view_on_host
from .restriction import AbstractFunctionClass, Restriction, evaluate_batch
from .suprema import Suprema, SupremumOptions

DIRECT_TOLERANCE = 1e-5  # of an exact supremum for explicit multipliers, relative to the mean
EXPONENT_STEP = 16

CreateBatch = Callable[[int, int, int], MultiplierBatch]  # (first_draw, draw_count, group_width)


class SupremumEvaluator(NamedTuple):
    restriction: Restriction
    options: SupremumOptions
    devices: DeviceGroup = DeviceGroup()

    @property
    def is_non_negative(self) -> bool:
        """Whether every supremum is non-negative."""
        return self.restriction.function_class.symmetric or self.options.absolute

    def choose_batch_shape(self, bytes_per_multiplier: float) -> BatchShape:
        bytes_per_row = bytes_per_multiplier * self.restriction.function_class.multipliers_per_row
        bytes_per_draw = bytes_per_row * round_up_to_bucket(self.restriction.row_count)
        batch_shape = self.restriction.choose_batch_shape(self.options.solver)
        return batch_shape.fit_to_memory(bytes_per_draw)

    def evaluate_array(self, multipliers: AnyArray) -> Suprema:
        """The results for (draws, n[, K]) `multipliers`. Under a trace, a failed one is NaN."""
        shape = self.choose_batch_shape(4)
        if checks.is_tracing():
            return self._trace_batches(jnp.asarray(multipliers), shape.draw_count)
        multipliers = view_on_host(multipliers)

        def create_batch(first_draw: int, draw_count: int, group_width: int) -> MultiplierBatch:
            draws = multipliers[first_draw : first_draw + draw_count]
            return MultiplierBatch.from_array(draws, group_width)

        with show_progress("draws") as report:
            replicas = self.devices.replicate(self.restriction)
            draw_indices = range(len(multipliers))
            results = self.evaluate_range(replicas, create_batch, shape, draw_indices, report)
            return concatenate_leaves(results)

    def evaluate_range(
        self,
        replicas: list[Restriction],
        create_batch: CreateBatch,
        shape: BatchShape,
        draw_indices: range,
        report: ReportProgress,
    ) -> list[Suprema]:
        """The checked results for consecutive draws. `replicas` has one entry per local device."""

        def evaluate_draws(restriction: Restriction, first_draw: int, draw_count: int) -> Suprema:
            batch = create_batch(first_draw, draw_count, shape.group_width)
            return evaluate_batch(restriction, batch, self.options)

        results = []
        start, stop = draw_indices.start, draw_indices.stop
        while start < stop:
            report(start, stop)
            result = self.devices.compute_batches(
                evaluate_draws, replicas, start, stop - start, shape
            )
            self._check_result(result)
            results.append(result)
            start += len(result.value)
        return results

    def _trace_batches(self, multipliers: Array, max_batch_size: int) -> Suprema:
        """The draw count is static in the caller's program, so the batches fit it exactly."""
        batch_count = ceil_divide(len(multipliers), max_batch_size)
        batch_size = ceil_divide(len(multipliers), batch_count)

        def evaluate_slice(index: int | Array) -> Suprema:
            draws = slice_rows(multipliers, index * batch_size, batch_size)
            batch = MultiplierBatch.from_array(draws, batch_size)
            return evaluate_batch(self.restriction, batch, self.options)

        stacked = map_range(evaluate_slice, batch_count)
        result = jax.tree.map(lambda leaf: leaf.ravel()[: len(multipliers)], stacked)
        if result.diverged is None:
            return result
        return result._replace(value=jnp.where(result.diverged, jnp.nan, result.value))

    def _check_result(self, result: Suprema) -> None:
        cls = self.restriction.function_class
        if not np.isfinite(np.asarray(result.value)).all() or np.isnan(float(result.upper.max())):
            cause = self.restriction.info.non_finite_cause
            raise ValueError(f"a supremum of {cls.describe()} is not finite: {cause}")
        if result.diverged is not None and result.diverged.any():
            raise ValueError(
                f"a supremum of {cls.describe()} was still growing when the search ended, so the "
                "class may be unbounded. Bound the weights with constraint=rj.Ball(radius); or, if "
                "the output is bounded, allow more steps with solver=rj.Ascent(steps=...)"
            )


def validate_multipliers(
    multipliers: ArrayLike, row_count: int, cls: AbstractFunctionClass
) -> AnyArray:
    """A user's multipliers in floating point, with an axis of outputs only if there are several."""
    array = convert_to_array("multipliers", multipliers)
    output_count = cls.output_count
    is_shared = array.shape[1:] == (row_count,) and cls.multipliers_per_row == 1
    if not (is_shared or array.shape[1:] == (row_count, output_count)):
        expected = f"(draws, {row_count}), one column per row of x"
        if output_count > 1:
            expected = f"(draws, {row_count}, {output_count}), one for each row of x and output"
        raise ValueError(f"multipliers must have shape {expected}, not {array.shape}")
    array = array if output_count > 1 else array.reshape(-1, row_count)
    return view_on_host(array).astype(get_float_dtype(array), copy=False)


def evaluate_multipliers(
    restriction: Restriction, multipliers: AnyArray, options: SupremumOptions, unit: float
) -> AnyArray:
    """`unit` times the supremum for each row of `multipliers`, which may have any magnitude."""
    scales = 1
    if restriction.info.bounds_each_draw:  # a search does not square its multipliers
        multipliers, scales = _normalize_draws(multipliers)
    result = SupremumEvaluator(restriction, options).evaluate_array(multipliers)
    values = result.value * unit * copy_to_host(scales)
    if not checks.is_traced(values) and np.isinf(np.asarray(values)).any():
        raise ValueError(
            f"a supremum of {restriction.function_class.describe()} overflows {values.dtype}; "
            "rescale the multipliers"
        )
    return values


@jit_unless_on_host
def _normalize_draws(multipliers: AnyArray) -> tuple[AnyArray, Any]:
    """Divide each draw by a power of two, so that its squares stay in range; return both.

    A supremum is positively homogeneous in the multipliers. A draw of ordinary magnitude is
    divided by 1.
    """
    xp = get_namespace(multipliers)
    axes = tuple(range(1, multipliers.ndim))
    max_abs_values = xp.maximum(multipliers.max(axes), -multipliers.min(axes))
    _, exponents = xp.frexp(stop_gradient(max_abs_values))
    exponents = exponents - xp.fmod(exponents, EXPONENT_STEP)
    scales = xp.ldexp(xp.ones(len(multipliers), multipliers.dtype), exponents)
    if xp is np and not exponents.any():
        return multipliers, scales
    return multipliers / xp.expand_dims(scales, axes), scales
