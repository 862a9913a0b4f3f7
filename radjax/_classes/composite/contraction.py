"""Lipschitz functions of a class: compositions, loss classes and power losses."""

import abc
import math
from collections.abc import Mapping
from typing import ClassVar, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..._core import checks
from ..._core.arrays import Rows
from ..._core.numerics import compute_norm, multiply_bounds
from ..._core.pytree import PartitionedPytree
from ..._core.types import AnyArray, Numeric
from ..._ops.program import jit
from ..._solvers.parameterizations.affine import AffineParameterization
from ..._solvers.parameterizations.base import OFFSET_ROUNDING, Parameterization, RowIntervals
from ..._solvers.parameterizations.pointwise import PointwiseParameterization, RowMap
from ..._solvers.parameterizations.reductions import ReducedParameterization
from ...bounds._inequalities import bound_standard_deviation
from ...bounds._tail_means import TailMean
from ..linear import Linear
from ..profile import BoundQuery, BoundRule, Profile
from ..restriction import Restriction, ValueRange
from .affine import Weighted, check_row_count
from .functions import LipschitzMap, check_callable, get_function_properties
from .linear_cover import restrict_to_cover
from .lipschitz_check import VALUE_ROUNDING, find_steepest_segment
from .pointwise import PointwiseComposite


class LipschitzComposite(PointwiseComposite):
    @property
    def output_count(self) -> int:
        return 1

    @property
    def input_count(self) -> int:
        return sum(operand.output_count for operand in self.operands)

    def get_tail_mean(self, query: BoundQuery) -> TailMean | None:
        is_scalar_map = self.input_count == 1 and self.operands[0].symmetric
        return (
            TailMean(union_count=1)
            if is_scalar_map and not (query.signed or self.symmetric)
            else None
        )

    @abc.abstractmethod
    def bound_row_slopes(self, parameterization: PointwiseParameterization) -> np.ndarray:
        """The Lipschitz constant on each row, for one input. It is infinite if none is known."""

    def restrict_to_cover(
        self, parameterization: PointwiseParameterization, signed: bool
    ) -> Restriction | None:
        linear, operand = parameterization.parts[0], self.operands[0]
        is_scalar_linear = isinstance(operand, Linear) and self.input_count == 1
        if not (is_scalar_linear and isinstance(linear, AffineParameterization)):
            return None
        slopes = self.bound_row_slopes(parameterization)
        return restrict_to_cover(self, parameterization.function, linear, slopes, signed)

    def apply_contraction(
        self,
        parameterization: PointwiseParameterization,
        query: BoundQuery,
        children: tuple[Profile, ...],
        profile: Profile,
        contractions: Mapping[str, BoundRule],
        input_weights: Numeric = 1,
    ) -> Profile:
        """Add `contractions`, each of which bounds the mean B of the signed supremum.

        There are two ways to the absolute value. The suprema for s and -s have one distribution,
        so their maximum exceeds B by at most a standard deviation. Or, if the operands are
        symmetric, adjoin 0 to them: each supremum minus the sum for phi(0) is then non-negative,
        which gives 2B + |phi(0)|. For one input, the `TailMean` of its suprema replaces 2B. The
        first rule's factor also bounds the width. `children` are the profiles of the operands times
        `input_weights`.
        """
        first_rule = next(iter(contractions.values()))
        inputs = [children[index] for index in first_rule.dependency_indices]
        profile = profile._replace(log_count=sum(child.log_count for child in inputs))
        operands = parameterization.parts
        origin_norm = math.inf
        # The Lipschitz constant covers an interval only if the operand does not list its values.
        if self.input_count > 1 or all(operand.list_row_values() is None for operand in operands):
            intervals = [operand.compute_intervals() for operand in operands]
            origins = [jnp.clip(0, row.attained_low, row.attained_high) for row in intervals]
            origin_norm = compute_norm(parameterization.function(*origins))
            distance = sum(child.width for child in inputs)
            distance += sum(compute_norm(input_weights * origin) for origin in origins)
            width = origin_norm + multiply_bounds(first_rule.factor, distance)
            profile = profile._replace(width=jnp.minimum(profile.envelope, width))
        if query.signed or self.symmetric:
            return profile.add_rules(contractions, children)
        is_gaussian = query.sampled_kind == "gaussian"
        deviation = bound_standard_deviation(profile.envelope, profile.width, is_gaussian)
        rules = {}
        for name, rule in contractions.items():
            with_deviation = rule._replace(addend=deviation)
            rules[f"{name}, and a standard deviation for the absolute value"] = with_deviation
            if self.get_tail_mean(query):
                tail_rule = BoundRule(rule.factor, (len(children) - 1,), origin_norm)
                rules[f"{name} of the upper tail, for the absolute value"] = tail_rule
            elif all(operand.symmetric for operand in self.operands):
                doubled = rule._replace(factor=2 * rule.factor, addend=origin_norm)
                rules[f"{name}, doubled for the absolute value"] = doubled
        return profile.add_rules(rules, children)


class Composed(LipschitzComposite):
    """phi(f(x)), or loss(f(x), y).

    f(x) is a vector if there are several operands with one output each, or one with several.
    """

    function: PartitionedPytree
    lipschitz: AnyArray | None
    labels: AnyArray | None
    labels_first: bool = eqx.field(static=True)
    norm: float = eqx.field(static=True)
    limits: tuple[AnyArray, AnyArray] | None
    name: str = eqx.field(static=True)
    is_proved: bool = eqx.field(static=True)  # the constant and the limits need no check

    row_fields: ClassVar[tuple[str, ...]] = ("labels",)

    @property
    def is_odd(self) -> bool:
        return self.labels is None and get_function_properties(self.function.value).is_odd

    @property
    def loss_range(self) -> tuple[AnyArray, AnyArray] | None:
        return self.limits if self.is_proved else None

    @property
    def no_bound_cause(self) -> str:
        if self.lipschitz is None:
            return f"nothing is proved about {self.name} unless lipschitz= is given"
        return super().no_bound_cause

    def build_parameterization(self, x: Rows) -> PointwiseParameterization:
        operands = self.parameterize_operands(x)
        row_map = self._build_row_map()
        arguments = "value"
        if self.labels is not None:
            check_row_count("y", self.labels, len(x))
            arguments = "label, value" if self.labels_first else "value, label"
        check_callable(self.name, row_map, self.input_count, len(x), f"{self.name}({arguments})")
        if self.lipschitz is not None and not self.is_proved:
            row_map = self._validate_lipschitz(row_map, operands)
        if row_map.output_count > 1:
            return ReducedParameterization(operands, row_map)
        return PointwiseParameterization(operands, row_map)

    def check_intervals(self, intervals: RowIntervals) -> None:
        if self.limits is None or self.is_proved or checks.is_traced(intervals, self.limits):
            return
        low, high = self.limits
        min_value, max_value = np.min(intervals.attained_low), np.max(intervals.attained_high)
        tolerance = VALUE_ROUNDING * max(-low, high)
        if min_value < low - tolerance or max_value > high + tolerance:
            raise ValueError(
                f"value_range=({low:g}, {high:g}) is contradicted: {self.name} takes values from "
                f"{min_value:g} to {max_value:g}"
            )

    def get_tail_mean(self, query: BoundQuery) -> TailMean | None:
        if self.lipschitz is None or not (tail_mean := super().get_tail_mean(query)):
            return None
        is_relu = self.labels is None and self.function.value is jax.nn.relu
        return TailMean(relu_count=1) if is_relu else tail_mean

    def bound_row_slopes(self, parameterization: PointwiseParameterization) -> np.ndarray:
        lipschitz = cast(LipschitzMap, parameterization.function).lipschitz
        return np.full(parameterization.row_count, float(lipschitz))

    def list_input_queries(self, query: BoundQuery) -> list[BoundQuery]:
        """Vector contraction has a better constant through Gaussian averages, so both are taken."""
        if self.lipschitz is None:
            return [query._replace(sampled_kind=None)]
        if not (self._is_euclidean and query.is_for_signs):
            return [query]
        gaussian_kind = "gaussian" if query.sampled_kind == "rademacher" else None
        return [query, query._replace(sampled_kind=gaussian_kind)]

    def apply_rules(
        self,
        parameterization: PointwiseParameterization,
        query: BoundQuery,
        children: tuple[Profile, ...],
        profile: Profile,
    ) -> Profile:
        """For one input or the l-inf norm, Ledoux and Talagrand's contraction has the constant L.

        In the Euclidean norm it is L for Gaussians, by the Sudakov-Fernique inequality. For signs
        it is sqrt(2) L (Maurer, 2016), or sqrt(pi/2) L on the operands' Gaussian averages, since
        signs are within that factor of Gaussians. These hold for an operand with several outputs
        too, with one multiplier for each. So does the l-inf constant: Maurer's proof needs only
        that a difference of two values is at most L E|sum_k s_k (u_k - v_k)|, and that mean is at
        least max_k |u_k - v_k|.
        """
        if self.lipschitz is None:
            return profile._replace(log_count=sum(child.log_count for child in children))
        lipschitz = cast(LipschitzMap, parameterization.function).lipschitz
        count = len(self.operands)
        indices = tuple(range(count))
        if self._is_euclidean and query.sampled_kind != "gaussian":
            gaussian_indices = tuple(range(len(children) - count, len(children)))
            gaussian_factor = math.sqrt(math.pi / 2) * lipschitz
            rules = {
                "vector contraction": BoundRule(math.sqrt(2) * lipschitz, indices),
                "Gaussian vector contraction": BoundRule(gaussian_factor, gaussian_indices),
            }
        else:
            name = "contraction" if self.input_count == 1 else "vector contraction"
            rules = {name: BoundRule(lipschitz, indices)}
        return self.apply_contraction(parameterization, query, children, profile, rules)

    def value_range(self) -> ValueRange | None:
        if self.limits is not None:
            return float(self.limits[0]), float(self.limits[1])
        # A function that returns Booleans has a range by construction.
        shape = (self.input_count,) if self.input_count > 1 else ()
        value = jax.ShapeDtypeStruct(shape, jnp.float32)
        label = None if self.labels is None else self.labels[0, ...]
        result = eqx.filter_eval_shape(
            LipschitzMap.apply_to_row, self._build_row_map(), value, label
        )
        return (0.0, 1.0) if result.dtype == bool else None

    def describe(self) -> str:
        is_declared = self.lipschitz is not None and not self.is_proved
        constant = f", lipschitz={self.lipschitz:g}" if is_declared else ""
        if self.labels is None:
            return f"compose({self.name}, {self._describe_input()}{constant})"
        return f"loss_class({self.name}, {self._describe_input()}, y{constant})"

    @property
    def _is_euclidean(self) -> bool:
        return self.input_count > 1 and self.norm == 2

    def _describe_input(self) -> str:
        operands = self.describe_operands()
        return operands if len(self.operands) == 1 else f"stack({operands})"

    def _build_row_map(self) -> LipschitzMap:
        lipschitz = np.asarray(math.inf) if self.lipschitz is None else self.lipschitz
        limits = self.limits or (np.asarray(-math.inf), np.asarray(math.inf))
        return LipschitzMap(
            self.operands[0].output_count,
            self.function,
            self.labels,
            self.labels_first,
            lipschitz,
            self.norm,
            limits,
        )

    def _validate_lipschitz(
        self, row_map: LipschitzMap, operands: tuple[Parameterization, ...]
    ) -> LipschitzMap:
        """Reject a constant that two inputs refute. Under a trace, it becomes NaN instead."""
        witness = find_steepest_segment(row_map, operands)
        if checks.is_traced(witness):
            lipschitz = jnp.where(witness.excess > 0, jnp.nan, row_map.lipschitz)
            return eqx.tree_at(lambda row_map: row_map.lipschitz, row_map, lipschitz)
        witness = jax.device_get(witness)
        if witness.excess > 0:
            first = np.array2string(witness.first.squeeze(), precision=6)
            second = np.array2string(witness.second.squeeze(), precision=6)
            raise ValueError(
                f"lipschitz={float(row_map.lipschitz):g} is contradicted: {self.name} has slope "
                f"{witness.slope:.6g} between {first} and {second}, which lie within the values of "
                f"{self._describe_input()}. Pass a constant that holds across all of them"
            )
        return row_map


class PowerMap(RowMap):
    target: AnyArray
    power: float

    def __call__(self, *inputs: Array) -> Array:
        # An integer power is a few multiplications, and many times faster.
        power = int(self.power) if self.power.is_integer() else self.power
        return abs(inputs[0] - self.target) ** power

    def compute_max_slopes(self, low: Array, high: Array) -> Array:
        """The largest absolute derivative between `low` and `high`, on each row."""
        distance = jnp.maximum(self.target - low, high - self.target)
        return self.power * (distance + OFFSET_ROUNDING * abs(self.target)) ** (self.power - 1)

    def bound_slope(self, *intervals: RowIntervals) -> Array:
        return self.compute_max_slopes(intervals[0].attained_low, intervals[0].attained_high)

    def compute_intervals(self, *intervals: RowIntervals) -> RowIntervals:
        def map_interval(low: Array, high: Array) -> tuple[Array, Array]:
            return self(jnp.clip(self.target, low, high)), jnp.maximum(self(low), self(high))

        low, high, attained_low, attained_high = intervals[0]
        return RowIntervals(*map_interval(low, high), *map_interval(attained_low, attained_high))


class PowerLoss(LipschitzComposite):
    """|f(x) - h|^q for q >= 1. On each row its Lipschitz constant is q sup |f - h|^(q - 1)."""

    target: AnyArray
    power: float = eqx.field(static=True)

    row_fields: ClassVar[tuple[str, ...]] = ("target",)

    def build_parameterization(self, x: Rows) -> PointwiseParameterization:
        check_row_count("h", self.target, len(x))
        row_map = PowerMap(self.target, self.power)
        return PointwiseParameterization(self.parameterize_operands(x), row_map)

    def bound_row_slopes(self, parameterization: PointwiseParameterization) -> np.ndarray:
        relative_slopes, max_slope = _compute_relative_slopes(parameterization)
        return float(max_slope) * np.asarray(relative_slopes, np.float64)

    def restrict_inputs(
        self, x: Rows, parameterization: PointwiseParameterization
    ) -> tuple[Restriction, ...]:
        """Contraction holds with a constant for each row, which is tighter than their maximum."""
        relative_slopes, _ = _compute_relative_slopes(parameterization)
        return (Weighted.from_weights(self.operands[0], relative_slopes).restrict_to_sample(x),)

    def apply_rules(
        self,
        parameterization: PointwiseParameterization,
        query: BoundQuery,
        children: tuple[Profile, ...],
        profile: Profile,
    ) -> Profile:
        slopes, max_slope = _compute_relative_slopes(parameterization)
        rules = {"contraction": BoundRule(max_slope)}
        return self.apply_contraction(parameterization, query, children, profile, rules, slopes)

    def value_range(self) -> ValueRange | None:
        limits = self.operands[0].value_range()
        if limits is None or self.target.ndim:
            return None
        return 0.0, max(abs(limit - float(self.target)) for limit in limits) ** self.power

    def describe(self) -> str:
        target = "h" if self.target.ndim else f"{self.target:g}"
        return f"power_loss({self.describe_operands()}, {target}, q={self.power:g})"


@jit
def _compute_relative_slopes(parameterization: PointwiseParameterization) -> tuple[Array, Array]:
    """Each row's Lipschitz constant as a fraction of the largest, and the largest."""
    intervals = parameterization.parts[0].compute_intervals()
    row_map = cast(PowerMap, parameterization.function)
    slopes = row_map.compute_max_slopes(intervals.low, intervals.high)
    max_slope = slopes.max()
    is_usable = (max_slope > 0) & (max_slope < math.inf)
    return jnp.where(is_usable, slopes / jnp.where(is_usable, max_slope, 1), 1), max_slope
