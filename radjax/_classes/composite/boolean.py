"""Classes with values -1 and +1: Boolean combinations, and the signs of a real-valued class."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import ClassVar, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import ArrayLike

from ..._core import checks
from ..._core.arrays import Rows
from ..._core.types import AnyArray, Numeric
from ..._ops.program import jit
from ..._solvers.parameterizations.base import Parameterization, RowIntervals
from ..._solvers.parameterizations.discrete import OracleParameterization, TableParameterization
from ..._solvers.parameterizations.pointwise import (
    PointwiseParameterization,
    RowMap,
    SignParameterization,
    Threshold,
    TwoValuedParameterization,
)
from ...bounds._inequalities import bound_mean_absolute_sum, compute_log_sauer_counts
from ..base import FunctionClass
from ..profile import BoundQuery, BoundRule, Profile
from ..restriction import ValueRange
from ..trees.decision_trees import Trees
from ..trees.stump_pairs import StumpPairs, can_solve_pairs
from ..trees.stumps import Stumps
from .pointwise import PointwiseComposite, enumerate_members
from .sign_bounds import add_dimension_bound

MAX_INPUT_COUNT = 16
MAX_SELECTED_INPUTS = 4  # up to here, a tree of selections is faster than a gather
MAX_DIMENSION = 2**17  # above it, every labeling is counted


def build_truth_table(gate: Callable[..., ArrayLike], input_count: int) -> np.ndarray:
    """The gate on every input. Bit j of an entry's index is set where input j is +1."""
    if input_count > MAX_INPUT_COUNT:
        raise ValueError(
            f"a Boolean function may have at most {MAX_INPUT_COUNT} inputs, not {input_count}; "
            "nest several"
        )
    size = 2**input_count
    bits = (np.arange(size) >> np.arange(input_count)[:, None]) & 1
    signs = 2.0 * bits - 1
    signs.flags.writeable = False  # np.minimum would take a third array as `out`
    try:
        with jax.ensure_compile_time_eval():
            table = np.asarray(gate(*signs))
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"g must take {input_count} arrays of +-1 and work entry by entry, as jnp.minimum does "
            f"for AND: {error}"
        ) from error
    if table.shape not in ((), (size,)):
        raise ValueError(
            f"g must return one value per entry of its arrays, but returned shape {table.shape}"
        )
    if table.dtype == bool:
        if table.min() == table.max():
            raise ValueError(
                f"g returns {table.min()} on every input, perhaps because both -1 and +1 count as "
                "true. Use jnp.minimum for AND and jnp.maximum for OR, or compare each input with 0"
            )
        table = np.where(table, 1, -1)
    table = np.broadcast_to(table, size)
    is_valid = np.isin(table, (-1, 1))
    if not is_valid.all():
        index = is_valid.argmin()
        arguments = ", ".join(f"{sign:+g}" for sign in signs[:, index])
        raise ValueError(
            f"g must return -1 or +1, or Booleans, but g({arguments}) is {table[index]}"
        )
    return table.astype(np.float32)


class GateMap(RowMap):
    table: AnyArray

    has_rounding_error: ClassVar[bool] = False

    def __call__(self, *inputs: Array) -> Array:
        """An input that is not a sign gives NaN, since under a trace it cannot be rejected."""
        errors = functools.reduce(jnp.maximum, (jnp.abs(jnp.abs(value) - 1) for value in inputs))
        table = jnp.asarray(self.table)
        if len(inputs) > MAX_SELECTED_INPUTS:
            return jnp.where(errors < 1e-3, table[_pack_bits(inputs)], jnp.nan)
        entries = list(table)
        for value in inputs:
            pairs = itertools.batched(entries, 2, strict=True)
            entries = [jnp.where(value > 0, high, low) for low, high in pairs]
        return jnp.where(errors < 1e-3, entries[0], jnp.nan)

    def apply_surrogate(self, *inputs: Array) -> Array:
        """The gate's multilinear extension, to first order in each input's distance from a sign."""
        table = jnp.asarray(self.table)
        index = _pack_bits(inputs)
        result = table[index]
        for bit, value in enumerate(inputs):
            slope = (table[index | (1 << bit)] - table[index & ~(1 << bit)]) / 2
            result += slope * (value - lax.stop_gradient(jnp.where(value > 0, 1, -1)))
        return result

    def compute_intervals(self, *intervals: RowIntervals) -> RowIntervals:
        ones = jnp.ones_like(intervals[0].low)
        return RowIntervals.from_limits(self.table.min() * ones, self.table.max() * ones)


def _is_stump_class(cls: FunctionClass) -> bool:
    return type(cls) is Stumps or (type(cls) is Trees and cls.depth == 1)


def _pack_bits(inputs: tuple[Array, ...]) -> Array:
    bits = ((value > 0).astype(jnp.int32) << bit for bit, value in enumerate(inputs))
    return sum(bits, jnp.int32(0))


class SignValuedComposite(PointwiseComposite):
    sign_valued: ClassVar[bool] = True

    def value_range(self) -> ValueRange:
        return -float(self.output_count), float(self.output_count)


class Boolean(SignValuedComposite):
    """g(f_1, ..., f_k), for classes with values -1 and +1."""

    table: AnyArray
    relevant_indices: tuple[int, ...] = eqx.field(static=True)  # of inputs that affect the result
    name: str = eqx.field(static=True)

    def __init__(self, operands: tuple[FunctionClass, ...], table: np.ndarray, name: str) -> None:
        self.operands, self.table, self.name = operands, table, name
        indices = np.arange(len(table))
        self.relevant_indices = tuple(
            bit for bit in range(len(operands)) if (table != table[indices ^ (1 << bit)]).any()
        )

    def build_parameterization(self, x: Rows) -> PointwiseParameterization:
        parameterizations = self.parameterize_operands(x)
        for operand, parameterization in zip(self.operands, parameterizations, strict=True):
            is_valid = operand.sign_valued or _has_only_signs(parameterization)
            if not checks.is_traced(is_valid) and not is_valid:
                raise ValueError(
                    "rj.boolean combines classes whose values are -1 and +1, but "
                    f"{operand.describe()} takes others; wrap it in rj.sign"
                )
        return TwoValuedParameterization(parameterizations, GateMap(self.table))

    def _find_equivalent_class(
        self, parameterization: PointwiseParameterization
    ) -> FunctionClass | None:
        """A gate that depends on exactly two stumps has an exact solver on small samples."""
        equivalent = super()._find_equivalent_class(parameterization)
        stump_count = sum(map(_is_stump_class, self.operands))
        if equivalent or not len(self.operands) == len(self.relevant_indices) == stump_count == 2:
            return equivalent
        features = cast(OracleParameterization, parameterization.parts[0]).oracle.features
        is_small = can_solve_pairs(parameterization.row_count, features.feature_count)
        return StumpPairs(self.table, features) if is_small else None

    def apply_rules(
        self,
        parameterization: PointwiseParameterization,
        query: BoundQuery,
        children: tuple[Profile, ...],
        profile: Profile,
    ) -> Profile:
        """A Boolean function is 1-Lipschitz in the l-inf norm, so contraction adds the operands.

        The sign of an absolute value is one more input, from the class of the two constants.
        """
        addend = 0.0 if query.signed else bound_mean_absolute_sum(parameterization.row_count)
        rules = {"the Boolean rule": BoundRule(1.0, self.relevant_indices, addend)}
        log_count = sum(children[index].log_count for index in self.relevant_indices)
        return profile._replace(log_count=log_count).add_rules(rules, children)

    def describe(self) -> str:
        return f"boolean({self.name}, {self.describe_operands()})"


class Sign(SignValuedComposite):
    """+1 where f(x) >= 0, and -1 elsewhere."""

    def build_parameterization(self, x: Rows) -> PointwiseParameterization:
        signs = SignParameterization(self.parameterize_operands(x), Threshold())
        if not (signs.stored_column_count and signs.is_enumerable):
            return signs
        # The signs of tables are taken now, before anything is rounded.
        return SignParameterization((TableParameterization(enumerate_members(signs)),), Threshold())

    def list_input_queries(self, query: BoundQuery) -> list[BoundQuery]:
        """A class's complexity does not bound that of its signs, so only its count is used."""
        return [query._replace(sampled_kind=None)]

    def apply_rules(
        self,
        parameterization: PointwiseParameterization,
        query: BoundQuery,
        children: tuple[Profile, ...],
        profile: Profile,
    ) -> Profile:
        """Apply Sauer's lemma. The VC dimension is at most that of the operand's affine span."""
        (operand,) = parameterization.parts
        profile = add_dimension_bound(profile, operand, self.operands[0].symmetric, query.signed)
        log_count = count_sign_patterns(parameterization.row_count, operand.compute_dimension())
        return profile._replace(log_count=jnp.minimum(log_count, children[0].log_count))

    def describe(self) -> str:
        return f"sign({self.describe_operands()})"


def count_sign_patterns(entry_count: int, dimension: Numeric) -> Array:
    """Bound the log of the number of sign patterns in an affine space, by Sauer's lemma."""
    log_counts = jnp.asarray(compute_log_sauer_counts(entry_count, min(entry_count, MAX_DIMENSION)))
    dimension = jnp.asarray(dimension, jnp.float32)
    index = jnp.minimum(dimension, len(log_counts) - 1).astype(jnp.int32)
    return jnp.where(dimension < len(log_counts), log_counts[index], entry_count * math.log(2))


@jit
def _has_only_signs(parameterization: Parameterization) -> Array | bool:
    values = parameterization.list_row_values()
    return values is not None and (jnp.abs(values) == 1).all()
