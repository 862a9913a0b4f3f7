"""Risk bounds for one model, or for countably many under a prior. The rows are i.i.d."""

import math
from collections.abc import Callable

from .._core import checks
from ._arguments import (
    compute_log_inverse_delta,
    validate_non_negative,
    validate_probability,
    validate_row_count,
)
from ._bound import Bound
from ._tails import MAX_TRIAL_COUNT, compute_binomial_upper_limit, compute_kl_upper_limit


def kl_inverse(mean: float, budget: float) -> float:
    """Invert the relative entropy `kl` of two Bernoulli distributions in its second argument.

    Args:
        mean: The observed mean, in [0, 1].
        budget: The upper limit on the relative entropy, in nats.

    Returns:
        The largest `q` with `kl(mean || q) <= budget`, rounded up.

    Examples:
        >>> from radjax import bounds
        >>> round(bounds.kl_inverse(mean=0.1, budget=0.05), 4)
        0.2201
    """
    mean = validate_probability("mean", mean)
    budget = validate_non_negative("budget", budget, allow_infinite=True)
    return float(compute_kl_upper_limit(mean, budget))


def _resolve_prior_bits(weight: float | None, bits: float | None) -> float | None:
    if (weight is None) == (bits is None):
        raise TypeError(
            "pass either the model's prior weight as weight= or its description length as bits=, "
            f"but got weight={weight!r} and bits={bits!r}"
        )
    if weight is None:
        return bits
    if validate_probability("weight", weight) == 0:
        raise ValueError(
            "weight must be positive, but is 0; for a weight too small for a float, pass bits="
        )
    return -math.log2(weight)


def occam(
    weight: float | None = None,
    delta: float = 0.05,
    n: int | None = None,
    *,
    bits: float | None = None,
) -> float:
    """Bound `|risk - mean loss|` by `sqrt((ln(1/weight) + ln(2/delta)) / (2n))`, for all models.

    The loss lies in [0, 1]. The prior weights are fixed before the rows are seen, and add up to at
    most 1. The proof is Hoeffding's inequality at `delta * weight`, and a union bound.

    Args:
        weight: The model's prior weight. Pass either this or `bits`.
        delta: The probability that the bound fails for any model.
        n: The number of rows. Required.
        bits: The length of the model's codeword in a prefix-free code, for the weight `2^-bits`.

    Returns:
        The deviation alone, without the mean loss.

    Examples:
        >>> from radjax import bounds
        >>> round(bounds.occam(bits=20, n=1000), 3)
        0.094
    """
    nats = compute_log_inverse_delta(delta, _resolve_prior_bits(weight, bits))
    return math.sqrt((nats + math.log(2)) / (2 * validate_row_count(n)))


def _build_occam_bound(
    name: str, mean: float, compute_limit: Callable[[float], float], delta: float, bits: object
) -> Bound:
    """Split a limit, which is a function of ln(1/delta), into the terms for `bits` and `delta`."""
    single_model_limit = compute_limit(compute_log_inverse_delta(delta))
    prior_term = compute_limit(compute_log_inverse_delta(delta, bits)) - single_model_limit
    return Bound(
        {name: mean, "description length": prior_term, "confidence": single_model_limit - mean}
    )


def occam_kl(
    mean_loss: float,
    n: int,
    *,
    weight: float | None = None,
    bits: float | None = None,
    delta: float = 0.05,
) -> Bound:
    """Bound the risk by `kl_inverse(mean_loss, (ln(1/weight) + ln(1/delta)) / n)`.

    The assumptions are those of `occam`, with Chernoff's bound instead of Hoeffding's. By Pinsker's
    inequality it is never looser.

    Args:
        mean_loss: The mean on the training rows of a loss in [0, 1].
        n: The number of rows.
        weight: The model's prior weight. Pass either this or `bits`.
        bits: The length of the model's codeword in a prefix-free code, for the weight `2^-bits`.
        delta: The probability that the bound fails for any model.

    Returns:
        An upper bound on the risk.

    Examples:
        >>> from radjax import bounds
        >>> round(bounds.occam_kl(mean_loss=0.05, n=1000, bits=20), 3)
        0.1
    """
    mean = validate_probability("mean_loss", mean_loss)
    n = validate_row_count(n)
    bits = _resolve_prior_bits(weight, bits)
    return _build_occam_bound(
        "mean loss", mean, lambda nats: kl_inverse(mean, nats / n), delta, bits
    )


def _validate_error_count(errors: object, n: object) -> tuple[int, int]:
    n = checks.validate_count("n", n, MAX_TRIAL_COUNT)
    if not checks.is_integer(errors):
        raise TypeError(f"errors must be an integer number of rows, not {errors!r}")
    if not 0 <= int(errors) <= n:
        raise ValueError(f"errors must lie between 0 and n = {n:,}, but is {errors}")
    return int(errors), n


def occam_binomial(
    errors: int,
    n: int,
    *,
    weight: float | None = None,
    bits: float | None = None,
    delta: float = 0.05,
) -> Bound:
    """Bound the error by the binomial limit of `holdout` at `delta * weight`, on the training rows.

    The assumptions are those of `occam`, for a 0/1 loss. It is never looser than `occam_kl`,
    because Chernoff's bound is an upper bound on the same binomial tail.

    Args:
        errors: The number of misclassified training rows.
        n: The number of rows.
        weight: The model's prior weight. Pass either this or `bits`.
        bits: The length of the model's codeword in a prefix-free code, for the weight `2^-bits`.
        delta: The probability that the bound fails for any model.

    Returns:
        An upper bound on the error on new rows.

    Examples:
        >>> from radjax import bounds
        >>> round(bounds.occam_binomial(errors=50, n=1000, bits=20), 3)
        0.096
    """
    errors, n = _validate_error_count(errors, n)
    return _build_occam_bound(
        "training error",
        errors / n,
        lambda nats: compute_binomial_upper_limit(errors, n, nats),
        delta,
        _resolve_prior_bits(weight, bits),
    )


def holdout(errors: int, n: int, *, delta: float = 0.05) -> Bound:
    """Bound the error from held-out rows by the one-sided Clopper-Pearson limit.

    The model is independent of these rows, so its error count is binomial. The bound fails only if
    that count falls in a lower tail of probability at most `delta`.

    Args:
        errors: The number of misclassified held-out rows.
        n: The number of held-out rows.
        delta: The probability that the bound fails.

    Returns:
        The largest risk at which `errors` or fewer have probability at least `delta`.

    Examples:
        >>> from radjax import bounds
        >>> round(bounds.holdout(errors=5, n=102), 3)
        0.1
    """
    errors, n = _validate_error_count(errors, n)
    limit = compute_binomial_upper_limit(errors, n, compute_log_inverse_delta(delta))
    return Bound({"holdout error": errors / n, "confidence": limit - errors / n})
