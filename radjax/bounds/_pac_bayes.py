"""A PAC-Bayes margin bound for linear and kernel models, which tightens as the error decreases."""

from typing import Any

from numpy.typing import ArrayLike

from .._core.array_api import convert_to_float, get_namespace, get_special_functions
from .._core.arrays import convert_to_table
from .._core.types import AnyArray, Numeric
from .._dependence.units import Units
from ._arguments import compute_log_inverse_delta, require_concrete, validate_non_negative
from ._bound import Bound
from ._tails import BISECTION_STEPS, compute_kl_upper_limit


def compute_noisy_costs(margins: AnyArray, slack: Numeric) -> Any:
    """Bound each row's probability that N(0, 1) noise takes a pairwise margin below `slack`."""
    probabilities = get_special_functions(margins).ndtr(slack - margins)
    return get_namespace(margins).minimum(probabilities.sum(-1), 1)


def compute_pac_bayes_limit(
    cost: Numeric, slack: Numeric, nats: Numeric, n: Numeric, step_count: int = BISECTION_STEPS
) -> Any:
    """Bound the error, elementwise. `nats` is the posterior's relative entropy plus ln(1/delta)."""
    budget = (nats + get_namespace(cost).log(2 * n**0.5)) / n
    noisy_risk = compute_kl_upper_limit(cost, budget, step_count)
    return noisy_risk / get_special_functions(cost).ndtr(slack)


def compute_pac_bayes_terms(
    is_error: AnyArray,
    costs: AnyArray,
    norm: Numeric,
    slack: Numeric,
    log_inverse_delta: Numeric,
    units: Units,
) -> dict[str, Any]:
    """Return the terms of the bound, from each row's noisy cost.

    Maurer's theorem holds for any loss in [0, 1], and so for the mean loss of a group.
    """
    error = units.compute_mean(is_error)
    cost = units.compute_mean(costs)
    nats = get_namespace(costs).stack([log_inverse_delta, log_inverse_delta + norm * norm / 2])
    zero_norm_limit, limit = compute_pac_bayes_limit(cost, slack, nats, float(units.count))
    empirical_loss = cost / get_special_functions(costs).ndtr(slack)
    return {
        "training error": error,
        "margin loss": empirical_loss - error,
        "complexity": limit - zero_norm_limit,
        "confidence": zero_norm_limit - empirical_loss,
    }


def pac_bayes_margin(
    leads: ArrayLike, *, norm: float, slack: float, delta: float = 0.05, bits: float = 0.0
) -> Bound:
    """Bound the error of a model `w.phi(x)` in a Hilbert space by the PAC-Bayes theorem.

    The bound is `kl_inverse(cost, (norm^2 / 2 + ln(2 sqrt(n) / delta)) / n) / Phi(slack)`, where
    `cost` is the mean of `Phi(slack - margin)`. It holds for every `w` at once, so `w` may be
    rescaled to minimize it. The kernel and `slack` are fixed before the rows are seen.

    Standard Gaussian noise on `w` has the relative entropy `|w|^2 / 2`, and adds a standard
    Gaussian to each normalized margin. The PAC-Bayes theorem (Seeger, 2002; Maurer, 2004) bounds
    the probability that a noisy margin is below `slack`. On a row that the model itself
    misclassifies, that probability is at least `Phi(slack)`.

    Args:
        leads: The normalized margins `y w.phi(x) / |phi(x)|`, with shape `(n,)`. For `K > 2`
            classes the shape is `(n, K - 1)`: the margin over each other class, in standard
            deviations of its noise. The probabilities of those columns are added.
        norm: The norm of `w`.
        slack: The non-negative threshold on the noisy margins.
        delta: The probability that the bound fails.
        bits: If the kernel and `slack` are one choice of many, its prior weight is `2^-bits`.

    Returns:
        An upper bound on the error on new rows.

    Examples:
        >>> from radjax import bounds
        >>> round(bounds.pac_bayes_margin([3.0] * 1000, norm=4, slack=1), 3)
        0.07
    """
    margins = convert_to_float(convert_to_table("leads", require_concrete("leads", leads)))
    slack = validate_non_negative("slack", slack)
    terms = compute_pac_bayes_terms(
        margins.min(1) <= 0,
        compute_noisy_costs(margins, slack),
        validate_non_negative("norm", norm),
        slack,
        compute_log_inverse_delta(delta, bits),
        Units(len(margins)),
    )
    return Bound(terms)
