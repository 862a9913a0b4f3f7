"""The risk bound from the maximum discrepancy of the losses."""

from .._ops.random import count_effective_rows
from ._arguments import validate_probability
from ._bound import Bound
from ._complexity import SPLIT_KIND, ComplexityLike, get_kind, parse_scalar_complexity
from ._uniform import build_risk_bound, check_cost_range


def classification_by_discrepancy(
    training_error: float,
    discrepancy: ComplexityLike,
    *,
    n: int | None = None,
    convention: str | None = None,
    delta: float | None = None,
    bits: float = 0.0,
    expected: bool = False,
) -> Bound:
    """Bound the error by `training_error + D + 3 sqrt(ln(1/delta) / (2n))`.

    `D` is the discrepancy of the 0/1 losses, as a mean over random splits. The bound is false for
    the discrepancy of the classifiers themselves. By Jensen's inequality, the expected largest gap
    is at most the expected discrepancy. A row changes the gap by at most `1/n` and `D` by at most
    `2/n`, so McDiarmid's inequality applies. For odd `n`, average that over the omitted row.

    `D` may also be that of one split into `k` and `l` rows, chosen independently of the rows. The
    mean of either part, given the unordered sample, is the sample's mean, so Jensen's inequality
    still bounds the expected gap. A row changes `D` by at most `1/k` or `1/l`, so the 3 becomes
    `sqrt(n/k + n/l + 5)`, which is 3 for equal halves. For an expected discrepancy it becomes 1.

    Args:
        training_error: The fraction of misclassified training rows.
        discrepancy: The discrepancy of the class of 0/1 losses, as from `rj.loss_class`. It may
            come from `rj.discrepancy`, `Estimate.expected` or `rj.compute_split_discrepancy`. A
            number must be for equal halves or a mean over splits.
        n: The number of rows. Required if `discrepancy` is a number.
        convention: The normalization. Required if `discrepancy` is a number.
        delta: The probability that the bound fails. By default, the estimate's `delta`, or 0.05.
        bits: If the class is one of many, its prior weight is `2^-bits`.
        expected: Whether a number bounds the expectation of the discrepancy over samples.

    Returns:
        An upper bound on the error on new rows.

    Examples:
        >>> from radjax import bounds
        >>> options = {"n": 1000, "convention": "bartlett"}
        >>> round(bounds.classification_by_discrepancy(0.02, 0.05, **options), 3)
        0.186
    """
    if get_kind(discrepancy, "discrepancy") == SPLIT_KIND:
        source = parse_scalar_complexity(SPLIT_KIND, discrepancy, convention, n)
    else:
        source = parse_scalar_complexity("discrepancy", discrepancy, convention, n)
        row_count = count_effective_rows("discrepancy", source.n)
        source = source._replace(row_count=row_count, deviation_factor=3.0)
    check_cost_range(source, "classification_by_discrepancy")
    terms = {"training error": validate_probability("training_error", training_error)}
    upper = source.upper_bartlett + source.independence.bound_imbalance("discrepancy", source.n)
    return build_risk_bound(terms, upper, source, delta=delta, bits=bits, expected=expected)
