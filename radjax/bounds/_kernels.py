"""The expected complexity of a ball in a kernel's Hilbert space."""

import math

from .._core.conventions import get_convention
from ._arguments import validate_non_negative, validate_row_count
from ._complexity import ClassProperties, Complexity, ComplexityBound


def compute_expected_kernel_bound(
    radius: float, mean_diagonal: float, n: int, *, convention: str = "bartlett"
) -> ComplexityBound:
    """Bound a kernel ball's expected complexity by `2 B sqrt(E k(X, X) / n)`.

    For multipliers `s`, the supremum is `(2B/n) sqrt(s'Ks)`. Uncorrelated multipliers of variance 1
    give `E s'Ks = n E k(X, X)`, so Jensen's inequality applies over them and the rows at once. The
    kernel is one fixed kernel: the bound is false for a supremum over its parameters.

    Args:
        radius: The radius `B` of the ball.
        mean_diagonal: An upper bound on `E k(X, X)` over the population, never a mean over the
            sample. It is 1 for `RBF`, `Laplacian` and `Matern`, and `E |X|^2` for linear functions.
        n: The number of rows.
        convention: The normalization of the result.

    Returns:
        An upper bound on both the expected Rademacher and the expected Gaussian complexity, as a
        float that a theorem accepts as an expected Rademacher complexity.

    Examples:
        >>> from radjax import bounds
        >>> complexity = bounds.compute_expected_kernel_bound(radius=3, mean_diagonal=1, n=10_000)
        >>> round(complexity, 3), round(bounds.margin([1.0] * 10_000, complexity, margin=1), 3)
        (0.06, 0.072)
    """
    normalization, row_count = get_convention(convention), validate_row_count(n)
    root = math.sqrt(validate_non_negative("mean_diagonal", mean_diagonal)) / math.sqrt(row_count)
    upper = root * validate_non_negative("radius", radius) * normalization.factor
    properties = ClassProperties("a kernel ball", sign_valued=False, known_range=None)
    source = Complexity(upper, normalization, row_count, 1, properties, is_expected=True)
    return ComplexityBound(upper, "rademacher", source)
