"""The uniform bound that adapts to the largest variance in a class of costs in [0, 1]."""

import math

from ._arguments import compute_log_inverse_delta, validate_probability
from ._bound import Bound
from ._complexity import ComplexityLike, parse_scalar_complexity
from ._inequalities import add_self_bounding_term
from ._uniform import check_cost_range

MAX_VARIANCE = 0.25  # of a variable in [0, 1]


def compute_bousquet_term(expected_complexity: float, variance: float, u: float) -> float:
    """Bound Z - E R with probability 1 - exp(-nu), where Z is the largest of risk - mean cost.

    `expected_complexity` is at least E R in the 2/n scale, and `variance` is at least the variance
    of every cost f in the class. Both may be random, since the result increases with each.

    nZ is a supremum of sums of the i.i.d. variables E f - f(x_i), which have mean 0 and are at
    most 1. So Z <= E Z + sqrt(2u (variance + 2 E Z)) + u/3 with that probability (Bousquet, 2002;
    Boucheron, Lugosi and Massart, 2013, Theorem 12.5), and E Z <= E R by symmetrization. That is
    one side. The other is the same event for the costs 1 - f, with the same E R and variance.
    """
    return math.sqrt(2 * u * (variance + 2 * expected_complexity)) + u / 3


def bound_largest_variance(
    sample_variance: float, n: int, log_inverse_delta: float, copy_factor: float = 1.0
) -> float:
    """Bound the largest variance v in a class with values in [0, 1], with probability 1 - delta.

    `sample_variance` is at least the largest Q_f / n, for Q_f = sum_i (f(x_i) - mean f)^2.

    Let a = n / (n - 1) and W = a sup_f Q_f, so that E W >= nv. Removing row i lowers Q_f by
    a (f(x_i) - mean f)^2, which is 1/a times the squared distance from f(x_i) to the mean of the
    other rows. So it lowers W by between 0 and 1, and at the maximizer these amounts add up to at
    most aW. Thus W is (a, 0)-self-bounding, and P(W <= E W - t) <= exp(-t^2 / (2a E W)) since
    a >= 1/3 (Boucheron, Lugosi and Massart, 2013, Theorem 6.21). Solve that for E W / n, with
    u = ln(1/delta) / (n - 1).

    With `copy_factor` c, the result is at least 1/c times that for any n/c of the rows.
    """
    if (degrees_of_freedom := n - copy_factor) <= 0:
        return MAX_VARIANCE
    unbiased_variance = sample_variance * n / degrees_of_freedom
    u = log_inverse_delta / degrees_of_freedom
    return min(add_self_bounding_term(unbiased_variance, unbiased_variance, u), MAX_VARIANCE)


def compute_bousquet_bound(
    mean_cost: float,
    complexity: ComplexityLike,
    *,
    variance: float | None = None,
    sample_variance: float | None = None,
    n: int | None = None,
    convention: str | None = None,
    delta: float | None = None,
    bits: float = 0.0,
) -> Bound:
    """Bound the risk by `mean_cost + R' + sqrt(2u (v + 2R')) + u/3`, if no variance exceeds `v`.

    The assumptions are those of `dominating_cost`. `R' = R + u + sqrt(u^2 + 2uR)` bounds the
    expectation of the costs' empirical complexity `R` in the 2/n scale, and `u = ln(2/delta) / n`.
    The bound is tighter than `dominating_cost` with `self_bounding=True` if `v + 2R'` is below
    about 1/4. Choose between the two before the rows are seen.

    The proof is a union bound over two events: `nR` is self-bounding, and Bousquet's inequality
    holds for the largest gap, whose expectation is at most that of `R`. With `sample_variance`, a
    third event bounds `v`, since the largest sum of squared deviations is self-bounding too. Then
    `u = ln(3/delta) / n` and `v = s + w + sqrt(w^2 + 2ws)`, where `w` and `s` are `u` and
    `sample_variance` times `n / (n - 1)`.

    Args:
        mean_cost: The model's mean cost on the training rows.
        complexity: The Rademacher complexity of the class of costs, as from `rj.loss_class`.
        variance: An upper bound on the variance of every member's cost on the population, which
            was known before the rows were seen. Pass either this or `sample_variance`.
        sample_variance: An upper bound on the variance of every member's cost on the training
            rows, such as `costs.var(axis=0).max()` or the largest mean square. It must cover the
            whole class, not only the chosen model. With groups, it is that of the group means.
        n: The number of rows. Required if `complexity` is a number.
        convention: The normalization. Required if `complexity` is a number.
        delta: The probability that the bound fails, including the failure of an estimate. By
            default, the estimate's `delta`, or 0.05.
        bits: If the class is one of many, its prior weight is `2^-bits`.

    Returns:
        An upper bound on the risk, which holds for all members of the class at once.

    Examples:
        >>> from radjax import bounds
        >>> options = {"n": 20_000, "convention": "bartlett"}
        >>> round(bounds.compute_bousquet_bound(0.02, 0.004, sample_variance=0.02, **options), 4)
        0.0293
        >>> round(bounds.dominating_cost(0.02, 0.004, self_bounding=True, **options), 4)
        0.035
    """
    source = parse_scalar_complexity("rademacher", complexity, convention, n)
    check_cost_range(source, "compute_bousquet_bound")
    mean_cost = validate_probability("mean_cost", mean_cost)
    if (variance is None) == (sample_variance is None):
        raise TypeError(
            "pass either a bound that was known beforehand as variance= or the largest variance on "
            f"the rows as sample_variance=, but got variance={variance!r} and "
            f"sample_variance={sample_variance!r}"
        )
    remaining_delta, factor = source.split_delta(delta, bits)
    copy_factor = source.independence.copy_factor
    event_count = 2 if sample_variance is None else 3
    nats = compute_log_inverse_delta(remaining_delta, bits) + math.log(event_count)
    if sample_variance is None:
        variance = min(validate_probability("variance", variance), MAX_VARIANCE)
    else:
        sample_variance = validate_probability("sample_variance", sample_variance)
        variance = bound_largest_variance(sample_variance, source.n, nats, copy_factor)
    empirical_complexity = source.upper_bartlett * factor if source.upper else 0.0
    u = nats / source.n
    confidence = add_self_bounding_term(0.0, empirical_complexity, u)
    confidence += compute_bousquet_term(empirical_complexity + confidence, variance, u)
    terms = {"mean cost": mean_cost, "complexity": empirical_complexity, "confidence": confidence}
    # Removing the copies multiplies each of the mean cost, R, u and v by at most `copy_factor`.
    if copy_factor > 1:
        terms["repeated rows"] = (copy_factor - 1) * sum(terms.values())
    return Bound(terms)
