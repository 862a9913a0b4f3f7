"""Bounds on the Rademacher and Gaussian complexity from the number of members of a class."""

import math

from .._core import checks
from .._core.conventions import get_convention
from ._arguments import validate_non_negative, validate_row_count
from ._inequalities import compute_log_sauer_counts, compute_massart_factor

MAX_SUMMED_DIMENSION = 10**5  # above it, Sauer's sum is not evaluated term by term


def _bound_by_log_count(log_count: float, n: object, magnitude: float, convention: str) -> float:
    """Apply Massart's lemma, capped by the trivial bound from E|multiplier| <= 1."""
    rule = get_convention(convention)
    factor = compute_massart_factor(log_count + math.log(2) * rule.absolute)
    return rule.factor * magnitude * min(factor / math.sqrt(validate_row_count(n)), 1)


def _validate_dimension(value: object) -> int:
    if not checks.is_integer(value) or int(value) < 0:
        raise ValueError(f"dimension must be a non-negative integer, not {value!r}")
    return int(value)


def massart(count: float, n: int, *, magnitude: float = 1.0, convention: str = "bartlett") -> float:
    """Bound the complexity of `N` functions by Massart's lemma: `2 M sqrt(2 ln(2N) / n)`.

    The absolute value doubles the count, so `"mohri"` gives `M sqrt(2 ln(N) / n)`.

    Args:
        count: The number of functions, `N`. An integer may exceed the range of a float.
        n: The number of rows.
        magnitude: An upper bound `M` on each function's root mean square on the sample.
        convention: The normalization of the result.

    Returns:
        An upper bound on both the Rademacher and the Gaussian complexity.

    Examples:
        >>> from radjax import bounds
        >>> round(bounds.massart(count=10, n=1000), 3)
        0.155
    """
    if not checks.is_integer(count):
        count = checks.validate_real("count", count)
    if not count >= 1:
        raise ValueError(f"count must be at least 1, but is {count}")
    magnitude = validate_non_negative("magnitude", magnitude)
    return _bound_by_log_count(math.log(count), n, magnitude, convention)


def sauer(dimension: int, n: int) -> int:
    """Bound the number of labelings of `n` points by Sauer's lemma: `sum(C(n, i), i <= dimension)`.

    Args:
        dimension: The VC dimension of the class.
        n: The number of points.

    Returns:
        The sum, as an exact integer.

    Raises:
        ValueError: If both `dimension` and `n` exceed 100,000.

    Examples:
        >>> from radjax import bounds
        >>> bounds.sauer(dimension=2, n=10)
        56
    """
    n = validate_row_count(n)
    term_count = min(_validate_dimension(dimension), n)
    if term_count > MAX_SUMMED_DIMENSION:
        raise ValueError(
            f"dimension must be at most {MAX_SUMMED_DIMENSION:,}, but is {dimension:,}; "
            "vc_dimension has no such limit"
        )
    total = term = 1
    for index in range(term_count):
        term = term * (n - index) // (index + 1)
        total += term
    return total


def vc_entropy(entropy: float, n: int, *, convention: str = "bartlett") -> float:
    """Apply Massart's lemma to a class with values -1 and +1 and `2^entropy` labelings.

    With an absolute value, the result is positive at entropy 0, because a single function still
    correlates with the signs.

    Args:
        entropy: The base-2 logarithm of the number of labelings of the sample.
        n: The number of rows.
        convention: The normalization of the result.

    Returns:
        An upper bound on both the Rademacher and the Gaussian complexity.

    Examples:
        >>> from radjax import bounds
        >>> round(bounds.vc_entropy(entropy=8, n=1000), 3)
        0.223
    """
    log_count = validate_non_negative("entropy", entropy) * math.log(2)
    return _bound_by_log_count(log_count, n, 1.0, convention)


def vc_dimension(dimension: int, n: int, *, convention: str = "bartlett") -> float:
    """Apply Massart's lemma with Sauer's count to a class with values -1 and +1.

    For a dimension `v` above 100,000, the upper bound `(en/v)^v` replaces Sauer's sum.

    Args:
        dimension: An upper bound on the number of rows that the class shatters.
        n: The number of rows.
        convention: The normalization of the result.

    Returns:
        An upper bound on both the Rademacher and the Gaussian complexity.

    Examples:
        >>> from radjax import bounds
        >>> round(bounds.vc_dimension(dimension=3, n=1000), 3)
        0.396
    """
    n = validate_row_count(n)
    dimension = min(_validate_dimension(dimension), n)
    if dimension <= MAX_SUMMED_DIMENSION:
        log_count = float(compute_log_sauer_counts(n, dimension)[-1])
    else:
        log_count = dimension * (1 + math.log(n / dimension))
    return _bound_by_log_count(log_count, n, 1.0, convention)
