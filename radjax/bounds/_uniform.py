"""Risk bounds that hold uniformly over a class, from its complexity on the sample.

The rows are i.i.d., and the class and the cost are fixed before they are seen. R is the empirical
Rademacher complexity in the 2/n scale, and eps = 2 sqrt(ln(1/delta) / (2n)).
"""

import math
from typing import Any, TypedDict, Unpack

from .._core import checks
from .._core.array_api import get_namespace
from .._core.types import Numeric
from ._arguments import (
    compute_log_inverse_delta,
    validate_non_negative,
    validate_positive,
    validate_probability,
)
from ._bound import Bound
from ._complexity import (
    DEVIATION_FACTOR,
    RANGE_RTOL,
    Complexity,
    ComplexityLike,
    parse_scalar_complexity,
)
from ._draws import replace_by_draws
from ._inequalities import add_self_bounding_term


class ConfidenceOptions(TypedDict, total=False):
    """The options of the uniform bounds, which `dominating_cost` documents."""

    delta: float | None
    bits: float
    self_bounding: bool
    expected: bool


def compute_confidence_term(
    complexity: Numeric, n: Numeric, log_inverse_delta: Numeric, self_bounding: bool
) -> Any:
    """Bound risk - mean cost - R for costs in [0, 1], elementwise.

    Let G be the largest gap between risk and mean cost, and R the costs' empirical complexity
    without the absolute value. By symmetrization, E G <= E R. Let R_i be R without the term of row
    i. Subtracting 1/2 from every cost changes neither, and that term is then at most 1/n in
    absolute value, so R <= R_i + 1/n. By Jensen's inequality over its sign, R_i <= R. So replacing
    a row moves R by at most 1/n, and G - R by at most 2/n. McDiarmid's inequality gives eps.

    With `self_bounding`, G and R each get delta / 2, and u = ln(2/delta) / n. McDiarmid's
    inequality gives G <= E G + sqrt(u/2). Since also sum_i (R - R_i) <= R, nR is self-bounding, and
    both E R - R > sqrt(2u E R) and E R - R > sqrt(u/2) have probability at most delta / 2. Neither
    threshold is random, so one event contains the other, and the minimum needs no union bound.

    `complexity` may be any upper bound on R, since R plus either term increases with R. The
    differences are those of R itself, whatever those of the upper bound are.
    """
    if not self_bounding:
        return DEVIATION_FACTOR * (log_inverse_delta / (2 * n)) ** 0.5
    u = (log_inverse_delta + math.log(2)) / n
    deviation = (u / 2) ** 0.5
    term = add_self_bounding_term(deviation, complexity, u)
    return get_namespace(term).minimum(term, 2 * deviation)


def build_risk_bound(
    empirical_terms: dict[str, float],
    complexity: float,
    source: Complexity,
    structure_bits: float = 0.0,
    *,
    delta: float | None = None,
    bits: float = 0.0,
    self_bounding: bool = False,
    expected: bool = False,
) -> Bound:
    """Return the uniform bound for a class of costs whose `complexity` is derived from `source`.

    `structure_bits` enter the union bound for a choice among classes with the same `source`.
    `complexity` must be non-negative, non-decreasing and concave in `source.upper`, so that
    multiplying that by a factor above 1 raises it by at most the same factor.

    By Jensen's inequality, concavity also carries a bound on the expectation of `source` over to
    the costs' expected complexity. That is at least the expected largest gap, by symmetrization.
    Only the gap is then random, and a row moves it by at most 1/n, so McDiarmid's inequality gives
    sqrt(ln(1/delta) / (2n)). The failure probability of `source` is added by a union bound.
    """
    source = source.declare_expected(expected)
    remaining_delta, factor = source.split_delta(delta, bits)
    complexity *= factor
    if math.isnan(complexity):  # a radius of zero times an infinite rate
        complexity = math.inf
    nats = compute_log_inverse_delta(remaining_delta, bits)
    nats += math.log(2) * structure_bits
    self_bounding = checks.validate_flag("self_bounding", self_bounding)
    deviation_factor = 1.0 if source.is_expected else source.deviation_factor
    if self_bounding and deviation_factor != DEVIATION_FACTOR:
        cause = "an expected complexity" if source.is_expected else "from_draws=True"
        raise ValueError(
            f"self_bounding=True needs the empirical complexity, and does not apply to {cause}; "
            "omit self_bounding"
        )
    confidence = compute_confidence_term(complexity, source.n, nats, self_bounding)
    confidence *= deviation_factor / DEVIATION_FACTOR
    bound = Bound(empirical_terms | {"complexity": complexity, "confidence": confidence})
    if excess := source.independence.copy_factor - 1:
        return Bound(bound.terms | {"repeated rows": excess * bound})
    return bound


def check_cost_range(source: Complexity, theorem: str) -> None:
    """Reject a class that is known to take values outside [0, 1]."""
    if source.properties and source.properties.known_range:
        low, high = source.properties.known_range
        if low < -RANGE_RTOL or high > 1 + RANGE_RTOL:
            raise ValueError(
                f"{theorem} needs the complexity of costs between 0 and 1, but "
                f"{source.properties.description} takes values from {low:g} to {high:g}; build "
                "the class of costs with rj.loss_class"
            )


def dominating_cost(
    mean_cost: float,
    complexity: ComplexityLike,
    *,
    n: int | None = None,
    convention: str | None = None,
    from_draws: bool = False,
    **options: Unpack[ConfidenceOptions],
) -> Bound:
    """Bound the risk by `mean_cost + R + eps`, for a cost in [0, 1] that is never below the loss.

    `R` is the empirical Rademacher complexity of the costs in the 2/n scale, and
    `eps = 2 sqrt(ln(1/delta) / (2n))`. The rows are i.i.d., and the class and the cost are fixed
    before they are seen. The proof is symmetrization and one use of McDiarmid's inequality. A row
    changes the largest gap by at most `1/n`, and the complexity without the absolute value too.

    Args:
        mean_cost: The model's mean cost on the training rows.
        complexity: The Rademacher complexity of the class of costs, as from `rj.loss_class`.
            In every theorem it may also be a Gaussian estimate, which is multiplied by
            `sqrt(pi/2)`, or the interval from `Estimate.expected`.
        n: The number of rows. Required if `complexity` is a number.
        convention: The normalization. Required if `complexity` is a number.
        from_draws: Replace `R` by the mean of the estimate's `m` suprema, for the costs minus 1/2,
            and `eps` by `eps sqrt(1 + 1/m)`. The suprema must be exact, and `draws=m` and the key
            must be fixed beforehand. One draw is enough, and `convention="mohri"` is tightest.
        **options: `delta` is the probability that the bound fails, including the failure of an
            estimate; by default it is the estimate's `delta`, or 0.05. `bits` gives the class the
            prior weight `2^-bits`, fixed beforehand, if it is one of many; an estimate's upper
            bound is then raised to hold at that fraction of `delta`. `self_bounding=True`
            replaces `eps` by `sqrt(u/2) + min(sqrt(u/2), u + sqrt(u^2 + 2uR))` with
            `u = ln(2/delta) / n`, which is tighter for `R` below about 0.15; choose it before the
            rows are seen. `expected=True` declares that a number bounds the expectation of the
            complexity over samples, or that `trace` or `longest_column` bounds its own expectation.
            An expected complexity halves `eps`.

    Returns:
        An upper bound on the risk, which holds for all members of the class at once.

    Examples:
        >>> from radjax import bounds
        >>> round(bounds.dominating_cost(0.1, 0.05, n=1000, convention="bartlett"), 3)
        0.227
        >>> options = {"n": 1000, "convention": "bartlett", "expected": True}
        >>> round(bounds.dominating_cost(0.1, 0.05, **options), 3)
        0.189
    """
    source = parse_scalar_complexity("rademacher", complexity, convention, n)
    check_cost_range(source, "dominating_cost")
    if checks.validate_flag("from_draws", from_draws):
        source = replace_by_draws(source, center=0.5)
    terms = {"mean cost": validate_probability("mean_cost", mean_cost)}
    return build_risk_bound(terms, source.upper_bartlett, source, **options)


def regression(
    mean_loss: float,
    complexity: ComplexityLike,
    *,
    largest_loss: float,
    lipschitz: float,
    n: int | None = None,
    convention: str | None = None,
    **options: Unpack[ConfidenceOptions],
) -> Bound:
    """Bound the risk by `mean_loss + L R(F) + M eps`, for an L-Lipschitz loss in [0, M].

    `M` and `L` must hold on the whole population. A squared error clipped at `M` has
    `L = 2 sqrt(M)`. The proof is `dominating_cost` for `loss / M`, and contraction, which has no
    factor of 2 without the absolute value.

    Args:
        mean_loss: The model's mean loss on the training rows.
        complexity: The Rademacher complexity of the class `F` of real-valued predictors.
        largest_loss: The upper bound `M` on the loss.
        lipschitz: The Lipschitz constant `L` of the loss in the prediction.
        n: The number of rows. Required if `complexity` is a number.
        convention: The normalization. Required if `complexity` is a number.
        **options: `delta`, `bits`, `self_bounding` and `expected`, as in `dominating_cost`.

    Returns:
        An upper bound on the expected loss.

    Examples:
        >>> from radjax import bounds
        >>> options = {"largest_loss": 4, "lipschitz": 4, "n": 1000, "convention": "bartlett"}
        >>> round(bounds.regression(0.5, 0.05, **options), 3)
        1.01
    """
    source = parse_scalar_complexity("rademacher", complexity, convention, n)
    max_loss = validate_positive("largest_loss", largest_loss)
    source.check_single_rows()
    mean_loss = validate_non_negative("mean_loss", mean_loss)
    if mean_loss > max_loss:
        raise ValueError(f"mean_loss is {mean_loss:g}, which exceeds largest_loss={max_loss:g}")
    cost_complexity = validate_positive("lipschitz", lipschitz) * source.upper_bartlett / max_loss
    bound = build_risk_bound(
        {"mean loss": mean_loss / max_loss}, cost_complexity, source, **options
    )
    return Bound({name: max_loss * term for name, term in bound.terms.items()})


def parse_classifier_complexity(
    complexity: ComplexityLike, convention: str | None, n: int | None = None
) -> Complexity:
    """Require values -1 and +1, since scaling scores changes their complexity but no prediction."""
    source = parse_scalar_complexity("rademacher", complexity, convention, n)
    source.check_single_rows()
    if source.properties and not source.properties.sign_valued:
        raise ValueError(
            "this bound needs the complexity of classifiers with values -1 and +1, which "
            f"{source.properties.description} is not known to be; estimate rj.sign(...) of it"
        )
    return source


def classification(
    training_error: float,
    complexity: ComplexityLike,
    *,
    n: int | None = None,
    convention: str | None = None,
    from_draws: bool = False,
    **options: Unpack[ConfidenceOptions],
) -> Bound:
    """Bound the error by `training_error + R(F) / 2 + eps`, for classifiers with values -1 and +1.

    The loss is `(1 - y f(x)) / 2`, and a label times a uniform sign is a uniform sign. The result
    follows from `dominating_cost`.

    Args:
        training_error: The fraction of misclassified training rows.
        complexity: The Rademacher complexity of the class `F` of classifiers.
        n: The number of rows. Required if `complexity` is a number.
        convention: The normalization. Required if `complexity` is a number.
        from_draws: Replace `R(F)` by the mean of the estimate's suprema, as in `dominating_cost`.
        **options: `delta`, `bits`, `self_bounding` and `expected`, as in `dominating_cost`.

    Returns:
        An upper bound on the error on new rows.

    Examples:
        >>> from radjax import bounds
        >>> round(bounds.classification(0.02, 0.1, n=1000, convention="bartlett"), 3)
        0.147
    """
    source = parse_classifier_complexity(complexity, convention, n)
    if checks.validate_flag("from_draws", from_draws):
        source = replace_by_draws(source, center=0.0)
    terms = {"training error": validate_probability("training_error", training_error)}
    return build_risk_bound(terms, source.upper_bartlett / 2, source, **options)
