"""`FunctionClass`, and the composites that its operators `+`, `-`, `*` and `/` return."""

import abc
import copy
import math
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from .._core import checks
from .._core.arrays import (
    Rows,
    SparseMatrix,
    convert_to_array,
    convert_to_device_array,
    convert_to_table,
    copy_array_like,
)
from .._core.dict_rows import DictRows, convert_to_dict_rows
from .._core.numerics import guard_divisor
from .._core.pytree import PartitionedPytree, partition_pytree
from .._core.types import AnyArray, Numeric
from .._dependence.groups import Grouping
from .._ops.program import copy_to_device, isolate_settings, protect_from_race
from .._ops.random import get_key_words
from .._solvers.ascent import Ascent
from .._solvers.parameterizations.base import Parameterization
from .arithmetic import ScaledRestriction, StackRestriction, SumRestriction, map_distinct
from .dependency_tree import compute_closed_form_profile
from .evaluation import DIRECT_TOLERANCE, evaluate_multipliers, validate_multipliers
from .profile import BoundQuery, Profile
from .restriction import AbstractFunctionClass, Restriction, ValueRange
from .sparse_samples import convert_sparse_sample
from .subclass_restriction import BestMemberOracle, SubclassRestriction
from .suprema import SupremumOptions
lazy from .._core.frame_rows import convert_to_frame_rows
lazy from .._solvers.parameterizations.arithmetic import ScalingMap, SumMap
lazy from .._solvers.parameterizations.discrete import OracleParameterization
lazy from .._solvers.parameterizations.outputs import StackParameterization
lazy from .._solvers.parameterizations.pointwise import PointwiseParameterization

MAX_NESTING_DEPTH = 32
MAX_OPERAND_COUNT = 1024


class FunctionClass(AbstractFunctionClass):
    """A set of real-valued functions of one row.

    A subclass defines either `signed_suprema` and optionally `profile`, which run under `jit`, or
    `restrict_to_sample`, which can precompute arrays and build on other classes' bounds. Every
    class answers all three. Classes combine with `+`, `-`, and `*` or `/` by a number.

    Attributes:
        exact: the suprema are exact on every sample. If it is False, `Estimate.exact` may still be
            True on a sample that is small enough to enumerate.
        symmetric: `-f` is a member whenever `f` is.
        sign_valued: every value is -1 or +1.
        requires_table: the sample must have shape `(n, d)`.
        accepts_dict_rows: the sample may be a dict of arrays.
        output_count: the number of values that a member gives for one row.
        accepts_sparse: `restrict_to_sample` also takes a SciPy CSR array.

    Examples:
        >>> import numpy as np
        >>> import radjax as rj
        >>> class Features(rj.FunctionClass):
        ...     exact = True
        ...     def signed_suprema(self, x, multipliers):
        ...         return (multipliers @ x).max(1)
        >>> round(rj.rademacher(Features(), np.eye(4), key=0, draws="all").value, 3)
        0.5
    """

    requires_table: ClassVar[bool] = True
    accepts_dict_rows: ClassVar[bool] = False
    accepts_sparse: ClassVar[bool] = False
    accepts_frames: ClassVar[bool] = False  # it reads a DataFrame through `FrameRows.frame`

    __array_ufunc__: ClassVar[None] = None  # so that a NumPy number times a class calls `__rmul__`

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        overrides = sorted({"exact", "profile", "signed_suprema"} & set(vars(cls)))
        if overrides and cls._has_custom_restriction() and "restrict_to_sample" not in vars(cls):
            raise TypeError(
                f"{cls.__name__} overrides {', '.join(overrides)}, which its inherited "
                "restrict_to_sample would ignore. Subclass rj.FunctionClass, and call the other "
                "class's signed_suprema and profile from yours"
            )

    @property
    def _needs_sample(self) -> bool:
        """Whether `output_count` is unknown until `_infer_outputs` has seen the shape of a row."""
        return False

    def _infer_outputs(self, x: Rows) -> FunctionClass:
        return self

    def restrict_to_sample(self, x: Rows) -> Restriction:
        """Do the work that all draws share.

        Args:
            x: the validated sample, as a NumPy or JAX array.

        Returns:
            This class on `x`, or another class with the same members there.
        """
        return SubclassRestriction(self, len(x), convert_to_device_array(x))

    def value_range(self) -> ValueRange | None:
        """Bound the members' values on every possible row, not only on a sample.

        Returns:
            `(low, high)`, or None if the class has no range by construction. With several
            outputs, it is `(-M, M)`, for `M` at least the sum of the outputs' largest magnitudes.
        """
        return None

    def build_parameterization(self, x: Rows) -> Parameterization:
        """Give coordinates to the members, for a nonlinear composite to search over.

        Args:
            x: the validated sample.

        Returns:
            By default, the members that `best_members` returns.
        """
        if self.output_count > 1:
            raise TypeError(
                f"{type(self).__name__} has several outputs, so to be composed with a function it "
                "must define build_parameterization(self, x)"
            )
        limit = 1.0 if self.sign_valued else math.inf
        oracle = BestMemberOracle(self, convert_to_device_array(x))
        value_range = self.value_range() or (-limit, limit)
        return OracleParameterization(oracle, len(x), self.sign_valued, value_range)

    def describe(self) -> str:
        """Name the class in results and error messages.

        Returns:
            By default, the name of the Python class.
        """
        return type(self).__name__

    @isolate_settings()
    @protect_from_race
    def signed_suprema(self, x: Array, multipliers: Array) -> Array:
        """Compute `sup_f sum_i s_i f(x_i)` for each draw `s`.

        Args:
            x: the `(n, d)` sample.
            multipliers: a `(draws, n)` array, with a last axis of outputs if there are several.

        Returns:
            One value per draw: the supremum if `exact`, and otherwise one that a member attains.
        """
        if not self._has_custom_restriction():
            raise TypeError(
                f"{type(self).__name__} must define signed_suprema(self, x, multipliers)"
            )
        sample = validate_sample(self, x)
        cls = self._infer_outputs(sample)
        draws = validate_multipliers(multipliers, len(sample), cls)
        options = SupremumOptions(False, Ascent(), get_key_words(0), DIRECT_TOLERANCE)
        values = evaluate_multipliers(cls.restrict_to_sample(sample), draws, options, 1.0)
        return propagate_invalid_rows(values, sample)

    @isolate_settings()
    @protect_from_race
    def profile(self, x: Array, question: BoundQuery, parts: tuple[Profile, ...]) -> Profile:
        """State what is proved about the class on a sample.

        Args:
            x: the `(n, d)` sample.
            question: the mean supremum to bound. Ignoring it only loosens the bounds.
            parts: always empty.

        Returns:
            The bounds and norms, not divided by `n`. By default nothing is proved.
        """
        if not self._has_custom_restriction():
            return Profile()
        restriction = self.restrict_to_sample(validate_sample(self, x))
        return compute_closed_form_profile(restriction, question)._replace(steps={})

    def best_members(self, x: Array, multipliers: Array) -> Array:
        """Find the members that attain the signed suprema. Only nonlinear composites need them.

        By default they are the gradients of the exact suprema (Danskin's theorem). The multipliers
        are perturbed to break ties, at which a gradient would average several members.

        Args:
            x: the `(n, d)` sample.
            multipliers: a `(draws, n)` array of any real numbers.

        Returns:
            The `(draws, n)` values of those members; NaN where they do not reproduce the supremum.
        """
        if not self.exact:
            raise TypeError(
                f"{type(self).__name__} is not exact, so to be composed with a function it must "
                "define best_members(self, x, multipliers), which returns the (draws, n) values of "
                "the members found"
            )
        scales = jnp.abs(multipliers).max(1, keepdims=True)
        noise = np.random.default_rng(0).normal(0, 1e-3, (1, multipliers.shape[1]))
        perturbed = multipliers / guard_divisor(scales) + noise.astype(multipliers.dtype)
        suprema, pull_back = jax.vjp(lambda draws: self.signed_suprema(x, draws), perturbed)
        (members,) = pull_back(jnp.ones_like(suprema))
        terms = members * perturbed
        is_reproduced = jnp.abs(terms.sum(1) - suprema) <= 1e-3 * jnp.abs(terms).sum(1)
        return jnp.where(is_reproduced[:, None], members, jnp.nan)

    def _describe_outputs(self) -> str:
        return f", output_count={self.output_count}" if self.output_count > 1 else ""

    @classmethod
    def _has_custom_restriction(cls) -> bool:
        return cls.restrict_to_sample is not FunctionClass.restrict_to_sample

    def __add__(self, other: object) -> FunctionClass:
        if not isinstance(other, FunctionClass):
            raise TypeError(
                f"only a class can be added to a class, not {type(other).__name__}; to add a "
                "number or an array, use rj.shift(F, h)"
            )
        if deferred := defer_operation(operator.add, "{} + {}", (self, other)):
            return deferred
        if self.output_count != other.output_count:
            raise ValueError(
                f"classes with {self.output_count} and {other.output_count} outputs cannot be added"
            )
        if self.multipliers_per_row > 1 or other.multipliers_per_row > 1:
            return Sum.from_flattened("a sum", (self, other))
        pairs = zip(split_outputs(self), split_outputs(other), strict=True)
        return stack_outputs(Sum.from_flattened("a sum", pair) for pair in pairs)

    def __radd__(self, other: object) -> FunctionClass:
        """Python's `sum` starts from 0."""
        return self if isinstance(other, int) and other == 0 else self + other

    def __sub__(self, other: object) -> FunctionClass:
        return self + (-other if isinstance(other, FunctionClass) else other)

    def __mul__(self, factor: object) -> FunctionClass:
        if isinstance(factor, FunctionClass):
            raise TypeError(
                "a class can be multiplied by a number only. For products of members, use "
                "rj.boolean(jnp.multiply, F, G), or rj.compose on rj.stack(F, G)"
            )
        scalar = checks.validate_factor("the factor of a class", factor)
        if deferred := defer_operation(operator.mul, "a multiple of {}", (self,), scalar):
            return deferred
        return stack_outputs(Scaled((output,), scalar) for output in split_outputs(self))

    def __rmul__(self, factor: object) -> FunctionClass:
        return self * factor

    def __truediv__(self, divisor: Numeric) -> FunctionClass:
        return self * (1 / divisor)

    def __neg__(self) -> FunctionClass:
        return self * -1

    def __repr__(self) -> str:
        return type(self).__name__ if checks.is_traced(self) else self.describe()


def validate_sample(cls: FunctionClass, x: ArrayLike | SparseMatrix) -> Rows:
    """A user's sample as a checked array. A 1-D sample is one column."""
    if (rows := convert_sparse_sample(cls, cls.accepts_sparse, x)) is not None:
        return rows
    if isinstance(x, Mapping | DictRows):
        if not cls.accepts_dict_rows:
            raise TypeError(
                f"x is a dict of arrays, which only rj.Parametric takes, but the class is {cls!r}"
            )
        return cast(Rows, convert_to_dict_rows("x", x))
    is_frame = hasattr(x, "iloc") and hasattr(type(x), "columns")
    if is_frame and any(flags := _list_frame_flags(cls)):
        return convert_to_frame_rows("x", x, allow_text=all(flags))
    if cls.requires_table:
        return convert_to_table("x", x)
    sample = convert_to_array("x", x)
    return sample[:, None] if sample.ndim == 1 else sample


def _list_frame_flags(cls: FunctionClass) -> list[bool]:
    """`accepts_frames` for each class that `cls` is built from."""
    if not isinstance(cls, Composite):
        return [cls.accepts_frames]
    return [flag for operand in cls.operands for flag in _list_frame_flags(operand)]


def propagate_invalid_rows(result: AnyArray, x: Rows) -> Any:
    """`result` as a JAX array; NaN if a traced `x` is not finite, which a maximum could hide."""
    result = copy_to_device(result)
    for array in filter(checks.is_traced, jax.tree.leaves(x)):
        result = jnp.where(jnp.isfinite(array).all(), result, jnp.nan)
    return result


class GroupAwareClass(FunctionClass):
    """A class that states which per-row data it holds; by default none.

    With `groups=`, any other class may hold such data, so it is restricted to the whole sample.
    """

    def select_rows(self, indices: np.ndarray, row_count: int) -> FunctionClass | None:
        """The class for `x[indices]`, where x has `row_count` rows; None if it is tied to x."""
        return self

    def average_groups(self, x: Rows, grouping: Grouping) -> Restriction | None:
        """The members' group means, where those form a class with one row per group."""
        return None

    def get_observations(self, x: Rows) -> Rows:
        """The rows to test for dependence."""
        return x


def select_rows(cls: FunctionClass, indices: np.ndarray, row_count: int) -> FunctionClass | None:
    return cls.select_rows(indices, row_count) if isinstance(cls, GroupAwareClass) else None


def get_observations(cls: FunctionClass, x: Rows) -> Rows:
    x = x.concatenate() if isinstance(x, DictRows) else x
    return cls.get_observations(x) if isinstance(cls, GroupAwareClass) else x


class Composite(GroupAwareClass):
    """A class that is built from other classes."""

    operands: tuple[FunctionClass, ...]

    row_fields: ClassVar[tuple[str, ...]] = ()  # each None, a scalar, or one entry per row

    def __check_init__(self) -> None:
        if self.depth > MAX_NESTING_DEPTH:
            raise ValueError(f"classes may be nested at most {MAX_NESTING_DEPTH} deep")

    @classmethod
    def from_flattened(cls, caller: str, classes: Iterable[FunctionClass]) -> Composite:
        """An associative operation on `classes`, with nested ones of its own type flattened."""
        operands = []
        for operand in classes:
            operands += operand.operands if isinstance(operand, cls) else [operand]
        check_operand_count(caller, len(operands))
        return cls(tuple(operands))

    @property
    def exact(self) -> bool:
        return all(operand.exact for operand in self.operands)

    @property
    def symmetric(self) -> bool:
        return self.is_odd and all(operand.symmetric for operand in self.operands)

    @property
    def requires_table(self) -> bool:
        return any(operand.requires_table for operand in self.operands)

    @property
    def accepts_dict_rows(self) -> bool:
        return all(operand.accepts_dict_rows for operand in self.operands)

    @property
    def output_count(self) -> int:
        return self.operands[0].output_count

    @property
    def accepts_sparse(self) -> bool:
        return all(operand.accepts_sparse for operand in self.operands)

    @property
    def is_odd(self) -> bool:
        """Whether negating every operand's member negates the result."""
        return True

    @property
    def depth(self) -> int:
        composites = [operand for operand in self.operands if isinstance(operand, Composite)]
        return 1 + max((operand.depth for operand in composites), default=0)

    @abc.abstractmethod
    def restrict_to_sample(self, x: Rows) -> Restriction: ...

    def restrict_operands(self, x: Rows) -> tuple[Restriction, ...]:
        return map_distinct(lambda operand: operand.restrict_to_sample(x), self.operands)

    def parameterize_operands(self, x: Rows) -> tuple[Parameterization, ...]:
        return map_distinct(lambda operand: operand.build_parameterization(x), self.operands)

    def describe_operands(self) -> str:
        return ", ".join(operand.describe() for operand in self.operands)

    def get_operand_limits(self) -> tuple[tuple[float, ...], ...] | None:
        """The operands' lower limits and their upper limits, if every operand has a range."""
        ranges = [limits for operand in self.operands if (limits := operand.value_range())]
        return tuple(zip(*ranges, strict=True)) if len(ranges) == len(self.operands) else None

    def select_rows(self, indices: np.ndarray, row_count: int) -> FunctionClass | None:
        operands = map_distinct(lambda cls: select_rows(cls, indices, row_count), self.operands)
        if any(operand is None for operand in operands):
            return None
        # `eqx.tree_at` would rebuild the operands, and lose the identity of a repeated one.
        selected = copy.copy(self)
        vars(selected)["operands"] = operands
        for name in self.row_fields:
            values = getattr(self, name)
            if np.ndim(values):
                if len(values) != row_count:
                    return None
                vars(selected)[name] = np.asarray(values)[indices]
        return selected

    def get_observations(self, x: Rows) -> Rows:
        candidates = [get_observations(operand, x) for operand in self.operands]
        return max(candidates, key=lambda rows: math.prod(rows.shape))


class Scaled(Composite):
    """factor * f."""

    factor: AnyArray

    def restrict_to_sample(self, x: Rows) -> Restriction:
        return ScaledRestriction(self, len(x), self.restrict_operands(x), self.factor)

    def build_parameterization(self, x: Rows) -> Parameterization:
        return PointwiseParameterization(self.parameterize_operands(x), ScalingMap(self.factor))

    def value_range(self) -> ValueRange | None:
        if (limits := self.operands[0].value_range()) is None:
            return None
        low, high = sorted(float(self.factor) * limit for limit in limits)
        return low, high

    def describe(self) -> str:
        operand = self.describe_operands()
        if isinstance(self.operands[0], Sum):
            operand = f"({operand})"
        return f"{self.factor:g} * {operand}"


class Sum(Composite):
    """f + g + ..., with each term from its own class."""

    def restrict_to_sample(self, x: Rows) -> Restriction:
        return SumRestriction(self, len(x), self.restrict_operands(x))

    def build_parameterization(self, x: Rows) -> Parameterization:
        return PointwiseParameterization(self.parameterize_operands(x), SumMap(0))

    def value_range(self) -> ValueRange | None:
        limits = self.get_operand_limits()
        return (sum(limits[0]), sum(limits[1])) if limits else None

    def describe(self) -> str:
        return " + ".join(operand.describe() for operand in self.operands)


class Stack(Composite):
    """(f_1, ..., f_m), with each f_j from its own class."""

    @property
    def output_count(self) -> int:
        return sum(operand.output_count for operand in self.operands)

    @property
    def multipliers_per_row(self) -> int:
        """Classes with one output each share their multipliers, which changes no mean."""
        return 1 if self.output_count == len(self.operands) else self.output_count

    def restrict_to_sample(self, x: Rows) -> Restriction:
        return StackRestriction(self, len(x), self.restrict_operands(x))

    def build_parameterization(self, x: Rows) -> Parameterization:
        return StackParameterization(self.parameterize_operands(x))

    def value_range(self) -> ValueRange | None:
        if (limits := self.get_operand_limits()) is None:
            return None
        max_abs_value = sum(max(-low, high) for low, high in zip(*limits, strict=True))
        return -max_abs_value, max_abs_value

    def describe(self) -> str:
        return f"stack({self.describe_operands()})"


class Deferred(Composite):
    """`operation(*operands, *arguments)`, which waits until a model's outputs are known."""

    call: PartitionedPytree  # the operation and its further arguments
    template: str = eqx.field(static=True)
    known_range: ValueRange | None = eqx.field(static=True)

    @property
    def _needs_sample(self) -> bool:
        return True

    def _infer_outputs(self, x: Rows) -> FunctionClass:
        operation, *arguments = self.call.value
        operands = map_distinct(lambda operand: operand._infer_outputs(x), self.operands)
        return operation(*operands, *arguments)

    def restrict_to_sample(self, x: Rows) -> Restriction:
        return self._infer_outputs(x).restrict_to_sample(x)

    def build_parameterization(self, x: Rows) -> Parameterization:
        return self._infer_outputs(x).build_parameterization(x)

    def value_range(self) -> ValueRange | None:
        return self.known_range

    def describe(self) -> str:
        return self.template.format(*(operand.describe() for operand in self.operands))


def defer_operation(
    operation: Callable[..., FunctionClass],
    template: str,
    operands: tuple[FunctionClass, ...],
    *arguments: object,
    known_range: ValueRange | None = None,
) -> FunctionClass | None:
    """Return a `Deferred` with copies of the `arguments`, or None if no operand needs a sample."""
    if not any(operand._needs_sample for operand in operands):
        return None
    call = partition_pytree((operation, *map(copy_array_like, arguments)))
    return Deferred(operands, call, template, known_range)


def split_outputs(cls: FunctionClass) -> tuple[FunctionClass, ...]:
    return cls.operands if isinstance(cls, Stack) else (cls,)


def stack_outputs(classes: Iterable[FunctionClass]) -> FunctionClass:
    outputs = tuple(classes)
    return outputs[0] if len(outputs) == 1 else Stack(outputs)


def check_operand_count(caller: str, count: int) -> None:
    if not 1 <= count <= MAX_OPERAND_COUNT:
        raise ValueError(f"{caller} takes 1 to {MAX_OPERAND_COUNT:,} classes, not {count:,}")
