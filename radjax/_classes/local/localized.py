"""`localize`, and the choice of a method for each kind of class."""

import math
from collections.abc import Callable
from typing import ClassVar

import numpy as np

from ..._core import checks
from ..._core.array_api import get_namespace
from ..._core.arrays import Rows, convert_losslessly
from ..._core.numerics import guard_divisor
from ..._core.types import AnyArray, Numeric
from ..._ops.program import copy_to_device, copy_to_host
from ..._solvers.parameterizations.base import Parameterization
from ..arithmetic import ScaledRestriction, map_distinct
from ..base import Composite, FunctionClass, Scaled, Stack, defer_operation
from ..composite.unions import Hull, Union, UnionRestriction
from ..dependency_tree import compute_closed_form_profile
from ..finite import Finite
from ..linear import Linear
from ..profile import BoundQuery
from ..restriction import Restriction, ValueRange
from ..validation import validate_class
from .ball_restriction import LocalBallRestriction
from .ball_solver import BallInputs, BallSolver, is_hilbert_ball
from .eigenbasis import MAX_DENSE_DIMENSION
from .star_hull import (
    StarHullRestriction,
    compute_norm_limit,
    compute_scales,
    prepare_table_scaling,
)
lazy from ..._solvers.parameterizations.discrete import TableParameterization
lazy from ..composite.pointwise import enumerate_members
lazy from .search import LocalParameterization, LocalSearchRestriction, measure_parameterization

# Maps a radius to the localized class on one sample. All radii share the work that precedes it.
type Localizer = Callable[[AnyArray], Restriction]


def localize(cls: FunctionClass, radius: Numeric) -> FunctionClass:
    """Keep the members of a class's star hull that have a small mean square on the sample.

    They are the functions `a * f`, for `f` in `cls` and `a` in [0, 1], whose mean of
    `(a * f(x_i))^2` over the rows is at most `radius`. With several outputs, a row's square is the
    sum over the outputs. The complexity of the result is the local complexity of `cls`.

    The result depends on the sample, so it is a measurement: `Estimate.expected` and the theorems
    of `rj.bounds` reject its estimates. They cannot detect a plain number from it, such as
    `upper`, which is just as invalid there.

    Args:
        cls: the class, other than a stack.
        radius: the bound on the mean square, not on its root.

    Returns:
        The localized class. It is exact for tables, l2 balls, balls of one kernel, exact classes
        with values -1 and +1, and multiples and unions of those. Other classes are searched.

    Examples:
        >>> import numpy as np
        >>> import radjax as rj
        >>> local = rj.localize(rj.Linear(radius=100.0), 0.25)
        >>> round(rj.rademacher(local, np.eye(4), key=0, convention="mohri").value, 3)
        0.5
    """
    cls = validate_class(cls)
    limit = checks.validate_radius("radius", radius)
    if deferred := defer_operation(localize, "localize({})", (cls,), limit):
        return deferred
    if isinstance(cls, Stack):
        raise TypeError(
            f"rj.localize takes no stack, whose absolute value is taken for each output, but cls "
            f"is {cls!r}; localize each output before rj.stack, or pass the stack to rj.compose or "
            "rj.loss_class first"
        )
    return Localized((cls,), limit)


class Localized(Composite):
    """a f, for a in [0, 1], where the mean square on the sample is at most `radius`."""

    radius: AnyArray

    is_localized: ClassVar[bool] = True  # read by `depends_on_sample`

    @property
    def exact(self) -> bool:
        return _has_exact_localization(self.operands[0])

    def restrict_to_sample(self, x: Rows) -> Restriction:
        return prepare_localizer(self.operands[0], x)(self.radius)

    def build_parameterization(self, x: Rows) -> Parameterization:
        """Where the members can be scaled in advance, that gives tighter intervals."""
        (cls,) = self.operands
        if cls.sign_valued:
            cls = Scaled((cls,), _compute_sign_scale(self.radius))
        part = cls.build_parameterization(x)
        if cls.output_count == 1 and part.stored_column_count and part.is_enumerable:
            table = prepare_table_scaling(enumerate_members(part))(self.radius)
            part = TableParameterization(convert_losslessly(table))
        return LocalParameterization((part,), compute_norm_limit(self.radius, len(x)), True)

    def value_range(self) -> ValueRange | None:
        limits = self.operands[0].value_range()
        return limits and (min(limits[0], 0.0), max(limits[1], 0.0))

    def describe(self) -> str:
        return f"localize({self.describe_operands()}, {self.radius:g})"

    def select_rows(self, indices: np.ndarray, row_count: int) -> None:
        """The mean square is over all rows, so any other rows would give another class."""


def prepare_localizer(cls: FunctionClass, x: Rows) -> Localizer:
    """Do the work that all radii share, for a validated sample."""
    cls = _remove_redundant_hull(cls)
    if cls.sign_valued:
        return _prepare_classifiers(cls, x)
    if is_hilbert_ball(cls):
        solver = BallSolver(BallInputs.from_class(cls, x))
        return lambda radius: LocalBallRestriction(
            Localized((cls,), radius), len(x), solver, radius
        )
    if isinstance(cls, Finite):
        return _prepare_table(cls, cls.get_table(x))
    if isinstance(cls, Scaled):
        return _prepare_multiple(cls, x)
    if isinstance(cls, Union):
        return _prepare_union(cls, x)
    if isinstance(cls, Localized):
        localizer = prepare_localizer(cls.operands[0], x)
        return lambda radius: localizer(
            get_namespace(radius, cls.radius).minimum(radius, cls.radius)
        )
    unlocalized = cls.restrict_to_sample(x)  # which also checks the class against the sample
    parameterization = cls.build_parameterization(x)
    if cls.output_count == 1 and parameterization.is_enumerable:
        return _prepare_table(cls, enumerate_members(parameterization))
    return _prepare_search(cls, x, unlocalized, copy_to_device(parameterization))


def _has_exact_localization(cls: FunctionClass) -> bool:
    cls = _remove_redundant_hull(cls)
    if cls.sign_valued:
        return cls.exact
    if isinstance(cls, Scaled | Union | Localized):
        return all(map(_has_exact_localization, cls.operands))
    return isinstance(cls, Finite) or is_hilbert_ball(cls)


def _remove_redundant_hull(cls: FunctionClass) -> FunctionClass:
    return cls.operands[0] if isinstance(cls, Hull) and is_hilbert_ball(cls.operands[0]) else cls


def _compute_sign_scale(radius: AnyArray) -> AnyArray:
    """Every member with values -1 and +1 has the mean square 1."""
    return compute_scales(1.0, compute_norm_limit(radius, 1))


def _prepare_classifiers(cls: FunctionClass, x: Rows) -> Localizer:
    unlocalized = cls.restrict_to_sample(x)

    def restrict_at_radius(radius: AnyArray) -> Restriction:
        factor = _compute_sign_scale(radius)
        scaled = ScaledRestriction(Scaled((cls,), factor), len(x), (unlocalized,), factor)
        return StarHullRestriction(Localized((cls,), radius), len(x), scaled, radius)

    return restrict_at_radius


def _prepare_table(cls: FunctionClass, table: Rows) -> Localizer:
    scale_table = prepare_table_scaling(table)

    def restrict_at_radius(radius: AnyArray) -> Restriction:
        scaled = Finite().restrict_to_sample(scale_table(radius))
        return StarHullRestriction(Localized((cls,), radius), len(table), scaled, radius)

    return restrict_at_radius


def _prepare_multiple(cls: Scaled, x: Rows) -> Localizer:
    """The localization of c F at the radius r is c times that of F at r / c^2."""
    localizer, factor = prepare_localizer(cls.operands[0], x), cls.factor

    def restrict_at_radius(radius: AnyArray) -> Restriction:
        divisor = guard_divisor(abs(factor))
        operand_radius = radius / divisor / divisor
        multiple = Scaled((Localized(cls.operands, operand_radius),), factor)
        return ScaledRestriction(multiple, len(x), (localizer(operand_radius),), factor)

    return restrict_at_radius


def _prepare_union(cls: Union, x: Rows) -> Localizer:
    localizers = map_distinct(lambda operand: prepare_localizer(operand, x), cls.operands)

    def restrict_at_radius(radius: AnyArray) -> Restriction:
        union = Union(tuple(Localized((operand,), radius) for operand in cls.operands))
        operands = map_distinct(lambda localizer: localizer(radius), localizers)
        return UnionRestriction(union, len(x), operands)

    return restrict_at_radius


def _prepare_search(
    cls: FunctionClass, x: Rows, unlocalized: Restriction, part: Parameterization
) -> Localizer:
    profile = compute_closed_form_profile(unlocalized, BoundQuery())
    width = get_namespace(profile.width, profile.envelope).minimum(profile.width, profile.envelope)
    ball = _find_enclosing_ball(cls, x)
    solver = ball and BallSolver(BallInputs.from_class(ball, x))

    def restrict_at_radius(radius: AnyArray) -> Restriction:
        max_norm = compute_norm_limit(radius, len(x))
        parameterization = LocalParameterization((part,), copy_to_device(max_norm), False)
        intervals, errors, dimension = measure_parameterization(parameterization)
        inputs = [unlocalized]
        if ball and solver and radius >= solver.min_radius:
            inputs.append(LocalBallRestriction(Localized((ball,), radius), len(x), solver, radius))
        return LocalSearchRestriction(
            function_class=Localized((cls,), radius),  # pyright: ignore[reportArgumentType]
            row_count=len(x),
            inputs=tuple(inputs),
            parameterization=parameterization,  # pyright: ignore[reportArgumentType]
            intervals=intervals,
            row_errors=errors.offset_error,
            max_norm=max_norm,
            dimension=copy_to_host(dimension),
            unlocalized_width=width,
        )

    return restrict_at_radius


def _find_enclosing_ball(cls: FunctionClass, x: Rows) -> Linear | None:
    """An l2 ball that contains an lp ball, if its decomposition is cheap and needs no derivative.

    |w|_2 <= d^max(0, 1/2 - 1/p) |w|_p for each output, and the outputs' squares add.
    """
    if not isinstance(cls, Linear) or checks.is_tracing() or x.shape[1] > MAX_DENSE_DIMENSION:
        return None
    root_count = math.sqrt(cls.output_count)
    radius = root_count * float(cls.radius) * x.shape[1] ** max(0, 0.5 - 1 / cls.norm)
    bias = root_count * float(cls.bias)
    is_in_range = max(radius, bias) <= checks.MAX_MAGNITUDE
    return Linear(radius, 2, bias, cls.output_count) if is_in_range else None
