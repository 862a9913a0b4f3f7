"""The fixed point of a local complexity, with a confidence interval.

Let psi(r) be the complexity of `localize(cls, r)` on the sample. It does not decrease, since the
classes are nested. A member for the radius c r, with c > 1, divided by sqrt(c), is a member for r,
so psi(r) / sqrt(r) does not increase. Unless psi is zero, psi(r) = r thus has one positive root r*.

For any r0 > 0, r* lies between psi(r0) and psi(r0)^2 / r0. If r* >= r0, then r* = psi(r*) is at
least psi(r0), and at most psi(r0) sqrt(r* / r0), which is r* <= psi(r0)^2 / r0. If r* < r0, both
inequalities are reversed. So limits L <= psi(r0) <= U give

    min(L, L^2 / r0) <= r* <= max(U, U^2 / r0).

Pilot draws choose r0, and an estimate from independent draws gives L and U. Given the pilot, r0 is
fixed, so each limit fails with probability at most delta / 2, however poor the pilot is. For a
searched class, U comes from a second such estimate at its own r0, and the same union bound holds.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .._classes.base import FunctionClass, validate_sample
from .._classes.evaluation import SupremumEvaluator
from .._classes.local.ball_solver import UnresolvedRadiusError
from .._classes.local.localized import Localized, Localizer, localize, prepare_localizer
from .._classes.restriction import Restriction
from .._classes.suprema import SupremumOptions
from .._classes.validation import validate_class
from .._core import checks
from .._core.arrays import Rows, SparseMatrix
from .._core.conventions import get_convention
from .._ops.devices import use_committed_device
from .._ops.program import isolate_settings
from .._ops.random import Key, enumerate_draws, get_key_words
from .._solvers.ascent import convert_to_solver
from .critical_radius_result import CriticalRadius
from .estimate import Estimate
from .estimators import Solver, estimate_complexity
from .sampling import (
    MIN_EXACT_DRAW_COUNT,
    MIN_SEARCHED_DRAW_COUNT,
    TOLERANCE,
    Draws,
    SamplingPlan,
    SamplingTask,
    draw_suprema,
    validate_draws,
)

KINDS = "rademacher", "gaussian"
PILOT_KEY_MASKS = 0x9E3779B97F4A7C15, 0xD1B54A32D192ED03  # XORed with the key, one per pilot
PILOT_RTOL, SEARCHED_PILOT_RTOL, ENUMERATED_PILOT_RTOL = 2e-3, 2e-2, 1e-6
MAX_PILOT_STEPS = 24
START_GROWTH = 4  # of a first radius that the Gram matrix does not resolve
PILOT_DIVISOR = 4  # a second pilot has this many times fewer draws than the estimate
UPPER_LIMIT_DRAW_COUNT = 8  # of a search, whose values do not enter the upper limit


class PreparedLocalization(Localized):
    """A localized class on the one sample for which `localizer` was prepared."""

    localizer: Localizer

    def restrict_to_sample(self, x: Rows) -> Restriction:
        return self.localizer(self.radius)


class PowerLaw(NamedTuple):
    """The approximation psi(r) = value (r / radius)^exponent, with an exponent in [0, 1/2]."""

    radius: float
    value: float
    exponent: float

    @property
    def fixed_point(self) -> float:
        return self.radius * (self.value / self.radius) ** (1 / (1 - self.exponent))

    @property
    def next_radius(self) -> float:
        """The fixed point, as a positive radius at which to evaluate psi next."""
        radius = self.fixed_point or self.radius
        return min(max(radius, checks.MIN_MAGNITUDE), checks.MAX_MAGNITUDE)


@isolate_settings()
def compute_critical_radius(
    cls: FunctionClass,
    x: ArrayLike | SparseMatrix,
    *,
    key: Key,
    draws: Draws = None,
    delta: float = 0.05,
    rtol: float = 0.01,
    kind: str = "rademacher",
    convention: str = "mohri",
    solver: Solver = None,
) -> CriticalRadius:
    """Find the radius `r` at which the complexity of `localize(cls, r)` on a sample equals `r`.

    By default that is `E sup_f (1/n) sum_i s_i f(x_i) = r`, over the localized class. It is a
    measurement of the class on this sample, and no risk bound.

    Args:
        cls: the function class, which is not yet localized.
        x: the `(n, d)` sample.
        key: an int or a JAX key.
        draws: a count, `"all"` or None, as for `rademacher`.
        delta: the probability that the critical radius lies outside `[lower, upper]`.
        rtol: the relative standard error of the local complexity at which `draws=None` stops. That
            of the radius is one to two times as large.
        kind: `"rademacher"` or `"gaussian"`: the multipliers.
        convention: as for `rademacher`, but by default `"mohri"`: 1/n, with no absolute value.
        solver: an `Ascent` or an Optax optimizer, for classes with no closed form.

    Returns:
        The radius, with a confidence interval. It is zero if every member is zero on the sample.

    Examples:
        >>> import numpy as np
        >>> import radjax as rj
        >>> round(rj.compute_critical_radius(rj.Linear(), np.eye(100), key=0).value, 3)
        0.1
    """
    cls = validate_class(cls)
    checks.validate_choice("kind", kind, KINDS)
    checks.validate_fraction("delta", delta)
    rtol = checks.validate_fraction("rtol", rtol)
    normalization = get_convention(convention)
    draws = validate_draws(draws)
    if checks.is_tracing():
        raise TypeError("rj.compute_critical_radius cannot run under jit, vmap or grad")
    seed = int.from_bytes(np.asarray(get_key_words(key), ">u4").tobytes())
    pilot_key, second_key = (seed ^ mask for mask in PILOT_KEY_MASKS)
    options = SupremumOptions(
        normalization.absolute, convert_to_solver(solver), get_key_words(0), TOLERANCE
    )
    sample = validate_sample(cls, x)
    cls = cls._infer_outputs(sample)
    localize(cls, 0)  # for its errors
    all_draws = None
    if draws == "all":
        all_draws = enumerate_draws(kind, len(sample), cls.multipliers_per_row)

    def compute_pilot_mean(radius: float) -> float:
        evaluator = SupremumEvaluator(localizer(np.asarray(radius)), options)
        if all_draws is not None:
            result = evaluator.evaluate_array(all_draws)
        else:
            plan = SamplingPlan(get_key_words(pilot_key), kind, pilot_count, rtol)
            rule = plan.choose_stopping_rule(is_exact)
            assert rule is not None
            result = draw_suprema(SamplingTask(evaluator, plan, rule, None))
        return normalization.factor * float(np.mean(result.value, dtype=float)) / len(sample)

    def estimate_at(radius: float, key: Key, draws: Draws, rtol: float = rtol) -> Estimate:
        localized = PreparedLocalization((cls,), np.asarray(radius), localizer)
        return estimate_complexity(
            kind, localized, sample, key, draws, delta, rtol, convention, solver
        )

    with use_committed_device((cls, sample)):
        localizer = prepare_localizer(cls, sample)
        radius = 1 / math.sqrt(len(sample))
        is_exact = localizer(np.asarray(radius)).info.is_exact
        pilot_count = MIN_EXACT_DRAW_COUNT if is_exact else MIN_SEARCHED_DRAW_COUNT
        pilot_rtol = ENUMERATED_PILOT_RTOL if draws == "all" else PILOT_RTOL
        law = _find_fixed_point(
            compute_pilot_mean, radius, pilot_rtol if is_exact else SEARCHED_PILOT_RTOL
        )
        # The pilot's error widens the interval, so a precise estimate gets a second pilot.
        second_count = draws // PILOT_DIVISOR if isinstance(draws, int) else None
        if (second_count or 0) > pilot_count or (draws is None and rtol < 0.005):
            radius, second_rtol = law.next_radius, rtol * math.sqrt(PILOT_DIVISOR)
            second = estimate_at(radius, second_key, second_count, second_rtol)
            law = PowerLaw(radius, second.value, law.exponent)
        radius = law.next_radius
        estimate = estimate_at(radius, key, draws)
        upper = _bound_fixed_point(radius, estimate.upper)[1]
        if not is_exact and draws != "all":
            # The proved bound has its own fixed point, far above that of the attained values.
            def bound_complexity(radius: float, key: Key = pilot_key) -> float:
                return estimate_at(radius, key, UPPER_LIMIT_DRAW_COUNT).upper

            upper_radius = _find_fixed_point(
                bound_complexity, radius, SEARCHED_PILOT_RTOL
            ).next_radius
            upper = _bound_fixed_point(upper_radius, bound_complexity(upper_radius, key))[1]

    value = PowerLaw(radius, estimate.value, law.exponent).fixed_point
    relative_stderr = estimate.stderr / (estimate.value or 1) / (1 - law.exponent)
    return CriticalRadius(
        value=value,
        stderr=value * relative_stderr if value else estimate.stderr,
        lower=min(_bound_fixed_point(radius, estimate.lower)[0], value),
        upper=max(upper, value),
        exact=estimate.exact,
        kind=kind,
        convention=estimate.convention,
        draws=estimate.draws,
        n=estimate.n,
        delta=estimate.delta,
        _description=cls.describe(),
        _estimate=estimate,
    )


def _bound_fixed_point(radius: float, value: float) -> tuple[float, float]:
    """The limits of the fixed point of a sub-root function that has `value` at `radius`."""
    return min(value, value**2 / radius), max(value, value**2 / radius)


def _find_fixed_point(function: Callable[[float], float], radius: float, rtol: float) -> PowerLaw:
    """The secant method on logarithms, with slopes clipped to those of a sub-root function."""
    try:
        law = PowerLaw(radius, function(radius), 0.25)
    except UnresolvedRadiusError:  # only the start may be too small
        return _find_fixed_point(function, START_GROWTH * radius, rtol)
    for _ in range(MAX_PILOT_STEPS):
        radius = law.next_radius
        if abs(log_step := math.log(radius / law.radius)) <= rtol:
            break
        value = function(radius)
        exponent = math.log(value / law.value) / log_step if value > 0 else 0.0
        law = PowerLaw(radius, value, min(max(exponent, 0.0), 0.5))
    return law
