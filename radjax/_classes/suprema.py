"""The suprema of a batch of draws, and their arithmetic."""

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._core.array_api import get_namespace
from .._core.types import AnyArray
from .._solvers.ascent import Ascent


class SupremumOptions(NamedTuple):
    """The settings under which `Restriction.compute_suprema` runs.

    Attributes:
        absolute: whether to return `max(S(s), S(-s))`, where `S(s) = sup_f sum_i s_i f(x_i)`.
            It is False unless the restriction sets `supports_absolute` and is not symmetric.
        solver: the gradient ascent to use where there is no closed form.
        key: the key data for random restarts.
        tolerance: the rounding error allowed in an exact supremum, relative to the mean supremum.
        coarse_tolerance: a larger tolerance for results marked `Suprema.coarse`, or None.

    Examples:
        >>> import numpy as np
        >>> import radjax as rj
        >>> options = rj.extend.SupremumOptions(True, rj.Ascent(), np.zeros(2, "uint32"), 1e-5)
        >>> options._replace(absolute=False).absolute
        False
    """

    absolute: bool
    solver: Ascent
    key: AnyArray
    tolerance: float
    coarse_tolerance: np.ndarray | None = None


class Suprema(NamedTuple):
    """The results for a batch. Each field has one entry per draw, or is None.

    Attributes:
        value: `sum_i s_i f(x_i)` for the best member `f` that was found.
        converged: whether the best restart converged.
        agreed: whether a second restart reached the same value.
        diverged: whether the value was still growing after the last step.
        baseline: the same sum for one fixed point of the convex hull. Its mean is zero.
        coarse: whether `value` is accurate only to `SupremumOptions.coarse_tolerance`.
        upper_value: a proved upper bound on the supremum, if the accuracy is `"two_sided"`.
        magnitude: the sum of the absolute values of terms that may have canceled in `value`.
        bias_term: the second term of `value`, where the control variate has two.
        offset: a zero-mean term that was subtracted from `value`, `baseline` and `upper_value`.
        projection: the multipliers' product with the unit vector of a control variate.

    Examples:
        >>> import numpy as np
        >>> import radjax as rj
        >>> rj.extend.Suprema(np.array([1.0, 2.0]), upper_value=np.array([1.5, 2.5])).upper
        array([1.5, 2.5])
    """

    value: AnyArray
    converged: AnyArray | None = None
    agreed: AnyArray | None = None
    diverged: AnyArray | None = None
    baseline: AnyArray | None = None
    coarse: AnyArray | None = None
    upper_value: AnyArray | None = None
    magnitude: AnyArray | None = None
    bias_term: AnyArray | None = None
    offset: AnyArray | None = None
    projection: AnyArray | None = None

    @property
    def upper(self) -> AnyArray:
        """An upper bound on each supremum, unless the accuracy is `"lower_bound"`."""
        return self.value if self.upper_value is None else self.upper_value

    @property
    def rounding_scale(self) -> AnyArray:
        """The size to which the rounding error of `value` is proportional."""
        return abs(self.value) if self.magnitude is None else self.magnitude


def scale_suprema(result: Suprema, factor: AnyArray) -> Suprema:
    """The suprema of the class times a non-negative `factor`."""
    scaled = {
        name: factor.astype(field.dtype) * field
        for name in ("value", "baseline", "upper_value", "magnitude")
        if (field := getattr(result, name)) is not None
    }
    return result._replace(**scaled)


def add_suprema(results: Sequence[Suprema]) -> Suprema:
    """The signed suprema of the sum of the classes."""
    baselines = [result.baseline for result in results]
    is_complete = all(baseline is not None for baseline in baselines)
    baseline = _reduce_fields(operator.add, baselines) if is_complete else None
    return _merge_suprema(operator.add, results)._replace(baseline=baseline)


def maximize_suprema(results: Sequence[Suprema]) -> Suprema:
    """The suprema of the union of the classes. Only the maximizer's convergence flags count."""
    merged = _merge_suprema(get_namespace(results).maximum, results)

    def select_flags(name: str) -> AnyArray | None:
        flags = [
            flag | (result.value < merged.value)
            for result in results
            if (flag := getattr(result, name)) is not None
        ]
        return _reduce_fields(operator.and_, flags)

    baselines = [result.baseline for result in results if result.baseline is not None]
    return merged._replace(
        converged=select_flags("converged"),
        agreed=select_flags("agreed"),
        baseline=sum(baselines[1:], baselines[0]) / len(baselines) if baselines else None,
    )


def _reduce_fields(
    operation: Callable[..., Any], fields: Iterable[AnyArray | None]
) -> AnyArray | None:
    arrays = [field for field in fields if field is not None]
    return functools.reduce(operation, arrays) if arrays else None


def _merge_suprema(operation: Callable[..., Any], results: Sequence[Suprema]) -> Suprema:
    is_two_sided = any(result.upper_value is not None for result in results)
    return Suprema(
        value=functools.reduce(operation, (result.value for result in results)),
        converged=_reduce_fields(operator.and_, (result.converged for result in results)),
        agreed=_reduce_fields(operator.and_, (result.agreed for result in results)),
        diverged=_reduce_fields(operator.or_, (result.diverged for result in results)),
        coarse=_reduce_fields(operator.or_, (result.coarse for result in results)),
        upper_value=_reduce_fields(operation, (result.upper for result in results if is_two_sided)),
        magnitude=_reduce_fields(operation, (result.rounding_scale for result in results)),
    )
