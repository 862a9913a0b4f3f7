"""Bounds on one kind of complexity from another, for the same class, sample and convention.

Each holds on a given sample, and so in expectation too. A result fails only if the upper bound of
its argument does, and passes that failure probability on to the theorem that takes it.
"""

import math

from .._core import checks
from .._ops.random import count_effective_rows
from ._arguments import validate_non_negative
from ._complexity import (
    GAUSSIAN_FACTOR,
    Complexity,
    ComplexityBound,
    ComplexityLike,
    parse_complexity,
)
from ._inequalities import compute_split_factor


def rademacher_from_gaussian(
    gaussian: ComplexityLike, *, convention: str | None = None
) -> ComplexityBound:
    """Bound the Rademacher complexity by the Gaussian complexity: `R <= sqrt(pi/2) G`.

    A Gaussian is a uniform sign times an independent magnitude with mean `sqrt(2/pi)`. A supremum
    is convex, so by Jensen's inequality, replacing each magnitude by its mean cannot raise the
    expectation.

    Args:
        gaussian: An estimate of `G`, or an upper bound on it.
        convention: The normalization. Required if `gaussian` is a number.

    Returns:
        An upper bound on `R`, as a float that a theorem accepts like an `Estimate`.

    Examples:
        >>> from radjax import bounds
        >>> round(bounds.rademacher_from_gaussian(0.2, convention="bartlett"), 3)
        0.251
    """
    source = parse_complexity("gaussian", gaussian, convention)
    return ComplexityBound(GAUSSIAN_FACTOR * source.upper, "rademacher", source)


def gaussian_from_rademacher(
    rademacher: ComplexityLike,
    *,
    n: int | None = None,
    convention: str | None = None,
    output_count: int | None = None,
) -> ComplexityBound:
    """Bound the Gaussian complexity by the Rademacher complexity: `G <= sqrt(2 ln 2n) R`.

    Conditionally on the magnitudes of the Gaussians, contraction factors out the largest, whose
    mean Massart's lemma bounds. With `K` outputs, `n K` replaces `n`, except for a stack of classes
    with one output each, whose complexity is the sum over its outputs.

    Args:
        rademacher: An estimate of `R`, or an upper bound on it.
        n: The number of rows. Required if `rademacher` is a number.
        convention: The normalization. Required if `rademacher` is a number.
        output_count: The number of outputs. An estimate records it; for a number, the default is 1.

    Returns:
        An upper bound on `G`, as a float that a theorem accepts like an `Estimate`.

    Examples:
        >>> from radjax import bounds
        >>> round(bounds.gaussian_from_rademacher(0.2, n=100, convention="bartlett"), 3)
        0.651
    """
    source = parse_complexity("rademacher", rademacher, convention, n, output_count)
    multiplier_count = source.n * (source.multipliers_per_row or source.output_count or 1)
    factor = math.sqrt(2 * math.log(2 * multiplier_count))
    return ComplexityBound(factor * source.upper, "gaussian", source)


def discrepancy_from_rademacher(
    rademacher: ComplexityLike,
    *,
    n: int | None = None,
    convention: str | None = None,
    magnitude: float | None = None,
    output_count: int | None = None,
) -> ComplexityBound:
    """Bound the discrepancy by the Rademacher complexity: `D <= R / (1 - C(n, n/2) / 2^n)`.

    If every `|f| <= M`, then also `D <= R + 2M / sqrt(n)` in the 2/n scale. Both follow from
    balancing uniform signs by flipping `|sum| / 2` of them: the first by Jensen's inequality, the
    second because a flip changes the sum by at most `2M`. For odd `n` they apply to the `n - 1`
    rows of a split. `D` is the mean over random splits; one fixed split has no such bound.

    Args:
        rademacher: An estimate of `R`, or an upper bound on it.
        n: The number of rows. Required if `rademacher` is a number.
        convention: The normalization. Required if `rademacher` is a number.
        magnitude: An upper bound on the absolute value of each output, if one is known.
        output_count: The number of outputs of a stack, for which `M = output_count * magnitude`.
            An estimate records it; for a number, the default is 1.

    Returns:
        An upper bound on `D`, as a float that a theorem accepts like an `Estimate`.

    Examples:
        >>> from radjax import bounds
        >>> round(bounds.discrepancy_from_rademacher(0.2, n=100, convention="bartlett"), 3)
        0.217
    """
    source = parse_complexity("rademacher", rademacher, convention, n, output_count)
    row_count = count_effective_rows("discrepancy", source.n)
    rescaled = source.upper * source.n / row_count
    upper = compute_split_factor(row_count) * rescaled
    if magnitude is not None:
        upper = min(upper, rescaled + _scale_magnitude(magnitude, source) / math.sqrt(row_count))
    return ComplexityBound(upper, "discrepancy", source)


def rademacher_from_discrepancy(
    discrepancy: ComplexityLike,
    *,
    magnitude: float,
    n: int | None = None,
    convention: str | None = None,
    symmetric: bool = False,
    output_count: int | None = None,
) -> ComplexityBound:
    """Bound the Rademacher complexity by the discrepancy: `R <= D + 2M / sqrt(n)` in the 2/n scale.

    The added term comes from balancing the signs, where every `|f| <= M`. A convention with an
    absolute value doubles it, unless the class is symmetric: the absolute value adds at most one
    standard deviation of a supremum, which is at most `M sqrt(n)` by the Efron-Stein inequality.
    For odd `n`, the row that a split omits adds at most `M` to the sum.

    Args:
        discrepancy: An estimate of `D`, or an upper bound on it.
        magnitude: An upper bound on the absolute value of each output.
        n: The number of rows. Required if `discrepancy` is a number.
        convention: The normalization. Required if `discrepancy` is a number.
        symmetric: Whether the class contains `-f` for every member `f`.
        output_count: The number of outputs of a stack, for which `M = output_count * magnitude`.
            An estimate records it; for a number, the default is 1.

    Returns:
        An upper bound on `R`, as a float that a theorem accepts like an `Estimate`.

    Examples:
        >>> from radjax import bounds
        >>> options = {"magnitude": 1, "n": 100, "convention": "bartlett"}
        >>> round(bounds.rademacher_from_discrepancy(0.2, **options), 3)
        0.6
    """
    source = parse_complexity("discrepancy", discrepancy, convention, n, output_count)
    row_count = count_effective_rows("discrepancy", source.n)
    excess = math.sqrt(row_count) + (source.n - row_count)
    if not checks.validate_flag("symmetric", symmetric) and source.convention.absolute:
        excess += math.sqrt(source.n)
    upper = (source.upper * row_count + _scale_magnitude(magnitude, source) * excess) / source.n
    return ComplexityBound(upper, "rademacher", source)


def _scale_magnitude(magnitude: object, source: Complexity) -> float:
    """Return the sum of all outputs' magnitudes, times the convention's factor."""
    scale = source.convention.factor * (source.output_count or 1)
    return scale * validate_non_negative("magnitude", magnitude)
