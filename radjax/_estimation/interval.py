"""Stage 3: a confidence interval from the draws and the derived bounds, not divided by n."""

import math
from typing import NamedTuple

import numpy as np

from .._classes.dependency_tree import BOUND_ROUNDING
from .._classes.profile import BoundRule
from .._classes.upper_tail import UpperTail
from .._ops.random import count_effective_rows
from ..bounds._confidence import (
    Truncation,
    compute_lower_confidence_limit,
    compute_lower_limit_and_slope,
)
from ..bounds._inequalities import compute_split_factor, compute_sub_gaussian_scales
from .derivation import Derivation, derive_upper_bound
from .sampling import DrawnSuprema, SampledNode
from .tail_limit import compute_tail_limit

FLOAT32_ROUNDING = 2.0**-22
# Relative errors allowed in a mean over all draws, each a float32 sum of at most 20 terms.
ENUMERATED_RTOL, ENUMERATED_TWO_SIDED_RTOL = 2.0**-17, 1e-5


class ConfidenceLimit(NamedTuple):
    value: float
    source: str


def compute_interval(
    root: SampledNode, dependencies: list[SampledNode], delta: float
) -> tuple[ConfidenceLimit, Derivation]:
    """A lower and an upper limit that hold together with probability at least 1 - delta.

    The upper limit has delta / 2. That goes to the root's own draws if they bound it, in which case
    no dependency was sampled, and otherwise to the sampled dependencies in equal parts.
    """
    sampled_bounds: list[Derivation] = []
    for sampled in dependencies:
        derived = derive_upper_bound(sampled.node, sampled_bounds)
        sampled_bounds.append(tighten_upper_bound(sampled, derived, delta / 2 / len(dependencies)))
    upper = derive_upper_bound(root.node, sampled_bounds)
    if root.kind == "discrepancy" and math.isfinite(upper.value):
        upper = _convert_to_discrepancy(root, upper)
    has_upper_limit = bool(root.node.profile.bounds)
    if root.node.query.sampled_kind is None:
        upper = tighten_upper_bound(root, upper, delta / 2)
        has_upper_limit |= math.isfinite(_bound_sub_gaussian_scale(root))
    return compute_lower_limit(root, delta / 2 if has_upper_limit else delta), upper


def compute_lower_limit(sampled: SampledNode, delta: float) -> ConfidenceLimit:
    drawn = sampled.drawn
    values = np.asarray(drawn.result.value, np.float64)
    if drawn.stopping_rule is None:
        limit = values.mean() * (1 - ENUMERATED_RTOL) - _bound_cancellation(drawn)
        return ConfidenceLimit(max(limit, 0), "every draw, enumerated")
    scale = _bound_sub_gaussian_scale(sampled)
    if drawn.is_non_negative:
        truncation = Truncation(0.0)
    elif drawn.result.baseline is not None:
        # A fixed member's sum has mean zero, and no supremum is below it.
        values = np.maximum(values - np.asarray(drawn.result.baseline, np.float64), 0)
        scale, truncation = math.inf, Truncation(0.0)
    elif math.isfinite(scale):
        truncation = Truncation.from_sub_gaussian(0.0, scale, drawn.stopping_rule)
    else:
        truncation = Truncation()
    limit = compute_lower_confidence_limit(
        values, scale, truncation, drawn.block_draw_counts, delta
    )
    limit -= _bound_rounding(sampled, values)
    candidates = [
        ConfidenceLimit(0.0, "a mean supremum is never negative"),
        ConfidenceLimit(limit, "the draws, minus a confidence margin"),
    ]
    if drawn.is_non_negative and sampled.kind != "discrepancy":
        floor = float(sampled.node.profile.floor) * (1 - sampled.tolerance)
        candidates.append(ConfidenceLimit(floor, "Khintchine's inequality"))
    return max(candidates, key=lambda candidate: candidate.value)


def tighten_upper_bound(sampled: SampledNode, proved: Derivation, delta: float) -> Derivation:
    """The minimum of `proved` and an upper confidence limit from the draws.

    This is the only function through which draws reach an upper bound.
    """
    drawn, info = sampled.drawn, sampled.node.restriction.info
    if not info.bounds_each_draw:
        raise AssertionError(f"searched values of {proved.description} cannot bound it from above")
    values = np.asarray(drawn.result.upper, np.float64)
    name = "draws" if info.is_exact else "per-draw upper bounds"
    slope = 0.0
    source = f"the {name}, plus a confidence margin ({len(values):,} draws, delta {delta:.3g})"
    if isinstance(tail := sampled.node.restriction, UpperTail):
        max_mean = float(sampled.node.children[0].profile.bound)
        scale = _bound_sub_gaussian_scale(sampled)
        limit, slope = compute_tail_limit(drawn, tail.tail_mean, max_mean, scale, delta)
        limit += tail.tail_mean.max_density * _bound_rounding(sampled, values)
        source = source if drawn.stopping_rule else f"all the {name}, enumerated"
    elif drawn.stopping_rule is None:
        mean = max(values.mean() + _bound_cancellation(drawn), 0)
        if info.is_exact:
            limit = min(mean * (1 + ENUMERATED_RTOL), max(proved.value, values.mean()))
            return proved.replace_bound(limit, "every draw, enumerated")
        limit, source = mean * (1 + ENUMERATED_TWO_SIDED_RTOL), f"all the {name}, enumerated"
    elif math.isfinite(scale := _bound_sub_gaussian_scale(sampled)):
        rounding = _bound_rounding(sampled, values)
        if drawn.control_variate:
            values, scale = drawn.averaged_values, math.inf
            truncation = Truncation(-drawn.control_variate.max_value)
            rounding *= drawn.control_variate.rounding_factor
        else:
            truncation = Truncation.from_sub_gaussian(-proved.value, scale, drawn.stopping_rule)
        draw_counts = drawn.block_draw_counts
        limit, slope = compute_lower_limit_and_slope(-values, scale, truncation, draw_counts, delta)
        limit = max(rounding - limit, 0)
    else:
        return proved
    return proved.replace_bound(limit, source, slope) if limit < proved.value else proved


def _convert_to_discrepancy(root: SampledNode, signs: Derivation) -> Derivation:
    """A bound on the mean over balanced splits, from a bound on the mean over random signs."""
    restriction = root.node.restriction
    factor = compute_split_factor(count_effective_rows(root.kind, restriction.row_count))
    envelope = float(root.node.profile.envelope) * (1 + FLOAT32_ROUNDING)
    range_bound = math.sqrt(restriction.multiplier_count) * envelope
    if range_bound < factor * signs.value:
        return Derivation(signs.description, True, range_bound, "the range of the values")
    source = f"{signs.source}, carried over to balanced splits"
    return Derivation(
        signs.description, True, factor * signs.value, source, BoundRule(factor), (signs,)
    )


def _bound_sub_gaussian_scale(sampled: SampledNode) -> float:
    """A sub-Gaussian scale of one supremum about its mean, on both sides, given the sample.

    For splits, reveal the rows from the largest envelope down. Two values of the next multiplier
    are coupled by a swap with a later row, which moves the supremum by at most 4 times this row's
    envelope, so the Azuma-Hoeffding inequality gives twice the envelope.
    """
    envelope, width = float(sampled.node.profile.envelope), float(sampled.node.profile.width)
    if sampled.kind == "discrepancy":
        scale = 2 * envelope
    else:
        scale = min(compute_sub_gaussian_scales(envelope, width, sampled.kind == "gaussian"))
    return scale * (1 + BOUND_ROUNDING)


def _bound_cancellation(drawn: DrawnSuprema) -> float:
    """The rounding error of the mean, where the suprema or their terms far exceed it; else zero."""
    error = FLOAT32_ROUNDING * float(np.mean(drawn.result.rounding_scale, dtype=np.float64))
    return error if error > ENUMERATED_RTOL * abs(drawn.averaged_values.mean()) else 0.0


def _bound_rounding(sampled: SampledNode, values: np.ndarray) -> float:
    return sampled.tolerance * np.abs(values).mean() + _bound_cancellation(sampled.drawn)
