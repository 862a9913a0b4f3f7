"""A function class on one sample: all that estimation needs from it."""

import abc
from typing import ClassVar, Literal, NamedTuple

from .._core.array_api import get_namespace
from .._core.module import Module
from .._ops.multipliers import BatchShape, MultiplierBatch
from .._solvers.ascent import Ascent
from .profile import BoundQuery, Profile
from .suprema import Suprema, SupremumOptions, maximize_suprema

Accuracy = Literal["lower_bound", "two_sided", "exact"]  # from the weakest to the strongest
ValueRange = tuple[float, float]


class ClassInfo(NamedTuple):
    """How a restriction computes its suprema. It may depend on shapes, but not on values.

    Attributes:
        accuracy: `"exact"` if `Suprema.value` is the supremum; `"two_sided"` if the supremum lies
            between `value` and `upper_value`; `"lower_bound"` if a search may underestimate it.
            Draws of the last kind never enter an upper bound.
        method: how the suprema are found, for `explain()`.
        non_finite_cause: the likely cause of a supremum that is not finite, for the error message.
        no_bound_cause: why the upper bound may be infinite, for `explain()`.
        has_offset: the signed suprema include a zero-mean term, so that sampling the dependencies
            gives a tighter bound than sampling this class.

    Examples:
        >>> import radjax as rj
        >>> rj.extend.ClassInfo("lower_bound", "a greedy search").bounds_each_draw
        False
    """

    accuracy: Accuracy
    method: str
    non_finite_cause: str = "the values overflow; rescale the data or lower the radius"
    no_bound_cause: str = "the class has no proved bound, and attained values are only lower bounds"
    has_offset: bool = False

    @property
    def is_exact(self) -> bool:
        return self.accuracy == "exact"

    @property
    def bounds_each_draw(self) -> bool:
        """Whether `Suprema.upper` is at least the supremum on every draw."""
        return self.accuracy != "lower_bound"


class AbstractFunctionClass(Module):
    """The part of `FunctionClass` that a restriction reads."""

    exact: ClassVar[bool] = False
    symmetric: ClassVar[bool] = False
    sign_valued: ClassVar[bool] = False
    output_count: ClassVar[int] = 1

    @property
    def multipliers_per_row(self) -> int:
        """The multipliers that a random draw has for each row: by default, one for each output."""
        return self.output_count

    @abc.abstractmethod
    def value_range(self) -> ValueRange | None: ...

    @abc.abstractmethod
    def describe(self) -> str: ...


class Dependency(NamedTuple):
    """A class on the same rows whose complexity enters another class's bounds.

    Attributes:
        restriction: that class on the sample.
        query: the mean supremum that is needed. If `query.sampled_kind` is set and the class is
            exact, its bound comes from draws as well as from closed forms.
        rtol_divisor: those draws stop at a relative standard error of `rtol / rtol_divisor`.

    Examples:
        >>> import numpy as np
        >>> import radjax as rj
        >>> linear = rj.Linear().restrict_to_sample(np.eye(3))
        >>> rj.extend.Dependency(linear, rj.extend.BoundQuery()).restriction.row_count
        3
    """

    restriction: Restriction
    query: BoundQuery
    rtol_divisor: float = 2


class Restriction(Module):
    """A function class on one sample, with the arrays that all draws share as further fields.

    A subclass sets `info` and defines `compute_suprema`. For an upper bound it also defines
    `compute_profile`. No method is called under `jit` unless the caller is, so each compiles what
    it needs.

    Attributes:
        function_class: the `FunctionClass` that was restricted.
        row_count: the number of rows.
        info: a `ClassInfo`, as a class attribute or a property. It alone decides whether draws
            count as exact.
        supports_absolute: whether `compute_suprema` follows `options.absolute`. If not, it returns
            signed suprema, and is called once for each sign where the absolute value is needed.

    Examples:
        >>> import numpy as np
        >>> import radjax as rj
        >>> restriction = rj.Linear(radius=2.0).restrict_to_sample(np.eye(4))
        >>> restriction.info.accuracy
        'exact'
        >>> round(float(restriction.compute_profile(rj.extend.BoundQuery(), ()).bound), 3)
        4.0
    """

    function_class: AbstractFunctionClass
    row_count: int
    info: ClassVar[ClassInfo]
    supports_absolute: ClassVar[bool] = False

    @property
    def multiplier_count(self) -> int:
        """The number of multipliers in a random draw."""
        return self.row_count * self.function_class.multipliers_per_row

    @abc.abstractmethod
    def compute_suprema(self, batch: MultiplierBatch, options: SupremumOptions) -> Suprema:
        """Maximize `sum_i s_i f(x_i)` over the members `f`, for each draw `s`.

        Args:
            batch: the multipliers.
            options: the solver and the tolerances.

        Returns:
            One value per draw, which some member attains.
        """

    def compute_profile(self, query: BoundQuery, children: tuple[Profile, ...]) -> Profile:
        """State what is proved on this sample. By default nothing is.

        Args:
            query: the mean supremum to bound.
            children: the profile of each class that `list_dependencies` returned.

        Returns:
            The bounds and norms, not divided by the number of rows.
        """
        return Profile()

    def list_dependencies(self, query: BoundQuery) -> tuple[Dependency, ...]:
        """Name the classes from whose complexities this one's bounds follow.

        Args:
            query: the mean supremum to bound.

        Returns:
            The dependencies; by default none.
        """
        return ()

    def choose_batch_shape(self, solver: Ascent) -> BatchShape:
        """Choose how many draws `compute_suprema` gets at once.

        Args:
            solver: the ascent, whose restarts may take memory.

        Returns:
            By default, up to 128 draws within the memory budget.
        """
        return BatchShape(1, 128).fit_to_memory(64 * self.multiplier_count)


def evaluate_batch(
    restriction: Restriction, batch: MultiplierBatch, options: SupremumOptions
) -> Suprema:
    """Call `compute_suprema`, for both signs if the absolute value needs them.

    A symmetric class has the same supremum for both, and zero lies in its convex hull.
    """
    if restriction.function_class.symmetric:
        result = restriction.compute_suprema(batch, options._replace(absolute=False))
        return result._replace(baseline=get_namespace(result).zeros_like(result.value))
    if restriction.supports_absolute or not options.absolute:
        return restriction.compute_suprema(batch, options)
    return maximize_suprema(evaluate_each_sign(restriction, batch, options))


def evaluate_each_sign(
    restriction: Restriction, batch: MultiplierBatch, options: SupremumOptions
) -> list[Suprema]:
    """The signed suprema S(s), followed by S(-s) if `options.absolute`."""
    signed = options._replace(absolute=False)
    result = evaluate_batch(restriction, batch, signed)
    if not options.absolute:
        return [result]
    if restriction.function_class.symmetric:
        return [result, result]
    return [result, evaluate_batch(restriction, batch.negate(), signed)]
