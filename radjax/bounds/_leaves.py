"""The risk bound for a decision tree that weights each leaf by its rows."""

import math
from typing import Unpack

import numpy as np
from numpy.typing import ArrayLike

from ._arguments import convert_to_vector, validate_class_count, validate_non_negative
from ._bound import Bound
from ._complexity import RANGE_RTOL, ComplexityLike
from ._counting import massart
from ._uniform import ConfidenceOptions, build_risk_bound, parse_classifier_complexity


def leaf_weighted_tree(
    correct_fractions: ArrayLike,
    complexity: ComplexityLike,
    *,
    depth: int,
    classes: int = 2,
    n: int | None = None,
    convention: str | None = None,
    **options: Unpack[ConfidenceOptions],
) -> Bound:
    """Bound a decision tree's error by `training error + sum(min(P, (d + 1) R(H) / 2)) + eps`.

    The sum is over the `J` leaves, and `eps` is evaluated at `delta / (J (J+1) d (d+1))`. The bound
    holds at once for trees of every depth `d` and size whose splits come from a class `H`.

    The event that a row reaches a leaf and has its label is a conjunction of at most `d` splits and
    one test of the label, so its complexity is at most half the sum of theirs. One minus the sum of
    `j` such indicators dominates the error. Apply `dominating_cost` with the prior
    `1 / (j (j+1) d (d+1))` to the leaves whose `P` exceeds their complexity. With more than two
    classes, Massart's lemma for the tests of the label replaces one `R(H)`.

    Args:
        correct_fractions: For each leaf, the fraction `P` of all rows that reach it and have its
            label.
        complexity: The Rademacher complexity of the splits `H`, which take the values -1 and +1.
        depth: The depth `d` of the tree.
        classes: The number of classes.
        n: The number of rows. Required if `complexity` is a number.
        convention: The normalization. Required if `complexity` is a number.
        **options: `delta`, `bits`, `self_bounding` and `expected`, as in `dominating_cost`.

    Returns:
        An upper bound on the error on new rows.

    Examples:
        >>> from radjax import bounds
        >>> options = {"depth": 2, "n": 10_000, "convention": "bartlett"}
        >>> round(bounds.leaf_weighted_tree([0.6, 0.3, 0.05], 0.05, **options), 3)
        0.288
    """
    source = parse_classifier_complexity(complexity, convention, n)
    fractions = convert_to_vector("correct_fractions", correct_fractions)
    if fractions.min() < 0 or fractions.sum() > 1 + RANGE_RTOL:
        raise ValueError(
            "correct_fractions must be non-negative fractions of all the rows, with a sum of at "
            f"most 1, but have the minimum {fractions.min():g} and the sum {fractions.sum():g}"
        )
    leaf_count = len(fractions)
    depth = max(int(validate_non_negative("depth", depth)), 1)
    if depth < math.log2(leaf_count):
        raise ValueError(f"a tree of depth {depth} cannot have {leaf_count:,} leaves")
    split_complexity = source.upper_bartlett
    if not source.convention.absolute:
        # A path may take either side of a split, so H needs the absolute value. By the Efron-Stein
        # inequality, that adds at most this.
        split_complexity += 2 * math.sqrt(2 / source.n)
    label_complexity = split_complexity
    if validate_class_count(classes) > 2:
        label_complexity = 2 * massart(classes, source.n, convention="mohri")
    penalty = float(np.minimum(fractions, (depth * split_complexity + label_complexity) / 2).sum())
    structure_bits = math.log2(leaf_count * (leaf_count + 1) * depth * (depth + 1))
    terms = {"training error": max(1 - fractions.sum(), 0)}
    return build_risk_bound(terms, penalty, source, structure_bits, **options)
