"""Upper confidence limits for a mean in [0, 1]. Every bisection returns its upper endpoint."""

import math
from typing import Any

import numpy as np
lazy from scipy import special

from .._core.array_api import (
    apply_repeatedly,
    convert_to_float,
    get_namespace,
    get_special_functions,
    is_float32,
)
from .._core.types import Numeric

BISECTION_STEPS = 60
BISECTIONS_PER_STEP, MAX_SMALL_SIZE = 4, 16
# The rounding error of a sum of logarithms, relative to its largest term.
FLOAT64_RTOL = 2.0**-49
FLOAT32_RTOL = 2.0**-18
MAX_TRIAL_COUNT = 10**10


def compute_kl_upper_limit(
    mean: Numeric, budget: Numeric, step_count: int = BISECTION_STEPS
) -> Any:
    """Return the largest q with kl(mean || q) <= budget, elementwise."""
    xp = get_namespace(mean, budget)
    functions = get_special_functions(mean, budget)
    mean, budget = xp.broadcast_arrays(convert_to_float(mean), budget)
    rtol = FLOAT32_RTOL if is_float32(mean) else FLOAT64_RTOL

    # On a few entries NumPy's time is its call overhead, so one step does several bisections.
    bisection_count = BISECTIONS_PER_STEP if xp is np and np.size(mean) <= MAX_SMALL_SIZE else 1
    fractions = np.arange(1, 2**bisection_count) / 2**bisection_count
    fractions = xp.asarray(fractions.reshape(-1, *[1] * xp.ndim(mean)), xp.result_type(mean))

    def narrow_interval(interval: tuple[Any, Any]) -> tuple[Any, Any]:
        low, high = interval
        points = xp.maximum((1 - fractions) * low + fractions * high, low)
        gap = points - mean
        # These forms lose no precision when q is close to the mean, or far above it.
        success_term = xp.where(
            gap < mean, functions.xlog1py(mean, -gap / points), functions.xlogy(mean, mean / points)
        )
        failure_term = functions.xlog1py(1 - mean, gap / (1 - points))
        exceeds_budget = success_term + failure_term * (1 - rtol) > budget
        high = xp.where(exceeds_budget, points, high).min(0)
        return xp.where(points < high, points, low).max(0), high

    with np.errstate(divide="ignore", invalid="ignore"):
        max_gap = xp.sqrt((budget + xp.zeros_like(mean)) / 2)  # in at least the precision of `mean`
        pinsker_limit = xp.minimum(xp.where(max_gap == 0, mean, (mean + max_gap) * (1 + rtol)), 1)
        step_count = math.ceil(step_count / bisection_count)
        return apply_repeatedly(narrow_interval, step_count, (mean, pinsker_limit))[1]


def compute_binomial_upper_limit(error_count: int, n: int, log_inverse_delta: float) -> float:
    """Return the largest q >= error_count / n with P(Binomial(n, q) <= error_count) >= delta."""
    if error_count == n or log_inverse_delta == math.inf:
        return 1.0
    # For q >= error_count / n, the omitted terms add up to less than exp(-100) of the rest.
    min_count = max(error_count - 15 * math.isqrt(error_count) - 100, 0)
    counts = np.arange(min_count, error_count + 1, dtype=np.float64)
    log_binomials = -math.log(n + 1) - special.betaln(counts + 1, n - counts + 1)
    allowance = FLOAT64_RTOL * (n * math.log(n + 1) + log_inverse_delta)
    low = error_count / n
    high = 1.0
    for _ in range(BISECTION_STEPS):
        middle = (low + high) / 2
        if not low < middle < high:
            break
        log_terms = log_binomials + counts * math.log(middle) + (n - counts) * math.log1p(-middle)
        largest = log_terms.max()
        log_tail = largest + math.log(np.exp(log_terms - largest).sum())
        if log_tail + allowance < -log_inverse_delta:
            high = middle
        else:
            low = middle
    return high
