"""Rates: upper bounds on the Rademacher complexity of a class of norm 1, in the 2/n scale."""

import math
import sys
from collections.abc import Iterable
from typing import Any

from .._core.types import Numeric
from ._activations import Activation
from ._inequalities import bound_mean_absolute_sum
from ._networks import UnitBound, bound_by_l1_peeling
from ._tail_means import TailMean

# From the complexity of all the scores to that of the multiclass margin; see `multiclass_margin`.
RADEMACHER_MARGIN_FACTOR = 2.0
GAUSSIAN_MARGIN_FACTOR = math.sqrt(math.pi)
# A network's output is A+ times a mixture of units minus A- times another. Without an absolute
# value, each mixture has the complexity of one unit, and contraction removes the last activation
# for its Lipschitz constant. That fixes A+ and A- separately. If A+ + A- <= A, then A+ <= A j / m
# and A- <= A (m + 1 - j) / m for some j in 1, ..., m, and a union bound covers these m classes.
SIGN_FRACTION_STEPS = 64
SIGN_FRACTION_FACTOR = 1 + 1 / SIGN_FRACTION_STEPS
SIGN_FRACTION_BITS = math.log2(SIGN_FRACTION_STEPS)


def bound_l2_ball(trace: float, n: int) -> float:
    """Bound the unit ball of a Hilbert space, from the trace of the Gram matrix."""
    return 2 * trace**0.5 / n


def bound_bias(n: int) -> float:
    """Bound the constant functions in [-1, 1]."""
    return 2 * bound_mean_absolute_sum(n) / n


def bound_l1_path_class(
    max_column_norm: float, feature_count: int, hidden_count: int, n: int
) -> float:
    """Bound ReLU networks of l1 path norm 1. For `hidden_count=0`, that is the unit l1 ball."""
    return 2 * max_column_norm * float(bound_by_l1_peeling(1, feature_count, hidden_count)) / n


def bound_l2_path_class(trace: float, hidden_count: int, n: int) -> float:
    """Bound ReLU networks whose l2 path norm, or product of Frobenius norms, is 1."""
    return TailMean(hidden_count).hilbert_factor * bound_l2_ball(trace, n)


def bound_relu_chain(linear: UnitBound, hidden_count: int) -> float:
    """Bound ReLU networks of path norm 1, on a ball of linear functions with the bounds `linear`.

    For signs, the supremum has the sub-Gaussian scale 2 w. Its standard deviation is at most
    sqrt(2) w, and at most its mean by the Khintchine-Kahane inequality (Latala and Oleszkiewicz).
    """
    deviation = min(math.sqrt(2) * linear.width, linear.mean)
    excesses = TailMean(hidden_count).bound_excesses(deviation, 2 * linear.width)
    return float(linear.mean + min(excesses))


def bound_hidden_unit(
    linear: UnitBound,
    layers: Iterable[tuple[Numeric, Numeric, Activation]],
    n: int,
    allowance: float = sys.float_info.min,
) -> Any:
    """Bound a unit of the last of `layers`, on top of the class `linear` in the 2/n scale.

    Each layer is (radius, bias, activation). `allowance` covers underflow in each product.
    """
    constant = UnitBound(bound_bias(n), bound_l2_ball(n, n))
    unit = linear
    for radius, bias, activation in layers:
        unit = unit.scale(radius, allowance).add_bias(bias, constant).apply_activation(activation)
    return unit.mean


def compute_separate_margin_factor(class_count: int) -> float:
    """From the rate of one score to that of the margins, for a rate proportional to sqrt(trace).

    Each of the K scores ranges over the same class. The complexity of f_y - max_(k != y) f_k is at
    most that of f_y plus that of the maximum. Let T_k be the trace on the rows of class k. The
    first is the sum over k of the rates on those rows. By vector contraction in the l-inf norm, the
    second is at most the sum of the rates on the other rows. By the Cauchy-Schwarz inequality,
    sum_k sqrt(T_k) <= sqrt(K T) and sum_k sqrt(T - T_k) <= sqrt(K (K - 1) T).
    """
    return math.sqrt(class_count) * (1 + math.sqrt(class_count - 1))


def bound_hilbert_margins(
    trace: float, n: int, class_count: int, is_one_vs_one: bool = False
) -> tuple[float, float]:
    """Return the margins' rates per unit of the scores' norm, and per unit of the biases' norm.

    A margin is the least of K - 1 differences f_y - f_k, which is 1-Lipschitz in their l-inf norm.
    Vector contraction gives each difference a sign, and Jensen's inequality bounds the supremum by
    the root of sum_i sum_k |e_y - e_k|^2 |x_i|^2, which is the factor sqrt(2 (K - 1)). A one-vs-one
    classifier predicts the label if all its K - 1 pairwise scores favor it. Each of them has its
    own weights, so the factor is sqrt(K - 1).
    """
    if class_count == 2:
        return bound_l2_ball(trace, n), bound_bias(n)
    factor = math.sqrt((class_count - 1) * (1 if is_one_vs_one else 2))
    return factor * bound_l2_ball(trace, n), factor * bound_l2_ball(n, n)
