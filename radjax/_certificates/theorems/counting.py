"""Theorems that count labelings, for trees, votes and halfspaces. Model sizes have priors."""

import math

import numpy as np

from ... import bounds
from ..._models.forest import Forest
from ...bounds._inequalities import compute_massart_factor
from ...bounds._rates import GAUSSIAN_MARGIN_FACTOR
from ..candidate import Candidate
from .inputs import CertificationInputs, ComplexityProvider, use_closed_form
from .margins import ComplexityTerms, optimize_margin_bound
from .priors import count_natural_bits


def _is_threshold_forest(inputs: CertificationInputs) -> bool:
    """These theorems count threshold splits, so none of them holds for categorical splits."""
    forest = inputs.representation
    return isinstance(forest, Forest) and forest.branches.categorical is None


def is_tree(inputs: CertificationInputs) -> bool:
    return _is_threshold_forest(inputs) and _get_forest(inputs).is_tree


def is_vote(inputs: CertificationInputs) -> bool:
    return _is_threshold_forest(inputs) and not is_tree(inputs)


def is_binary_tree_or_halfspace(inputs: CertificationInputs) -> bool:
    return inputs.class_count == 2 and (inputs.representation.is_linear or is_tree(inputs))


def is_binary_stump(inputs: CertificationInputs) -> bool:
    """The discrepancy also needs two rows to split."""
    return inputs.class_count == 2 and is_tree(inputs) and _get_forest(inputs).depth <= 1 < inputs.n


def _get_forest(inputs: CertificationInputs) -> Forest:
    assert isinstance(inputs.representation, Forest)
    return inputs.representation


def _bound_stumps(inputs: CertificationInputs, provider: ComplexityProvider) -> float:
    """Bound the stumps' complexity. They are symmetric, so the absolute value changes nothing."""
    labeling_count = 2 * inputs.feature_count * inputs.n
    closed_form = 2 * bounds.massart(labeling_count, inputs.n, convention="mohri")
    return provider(closed_form, lambda: inputs.sampled_stump_complexity)


def _bound_trees(inputs: CertificationInputs, provider: ComplexityProvider) -> tuple[float, float]:
    """Return the complexity of trees as large as the model's largest, and the bits for that size.

    With s splits there are at most 4^s shapes, d^s choices of features, and K^(s + 1) of labels.
    Given the shape and the features, the leaves' row counts determine each node's rows, from the
    root down. Those s + 1 counts sum to n, which leaves C(n + s, s) choices. A smaller tree is one
    with empty leaves. For K > 2, Massart's lemma applies to the trees' one-hot votes, which also
    have the norm sqrt(n).
    """
    split_count = max(_get_forest(inputs).max_leaf_count - 1, 1)
    bits = count_natural_bits(split_count - 1)
    if split_count == 1 and inputs.class_count == 2:
        return _bound_stumps(inputs, provider), bits
    return bound_tree_class(split_count, inputs.feature_count, inputs.class_count, inputs.n), bits


def bound_tree_class(split_count: int, feature_count: int, class_count: int, n: int) -> float:
    """Apply Massart's lemma to the count of trees in `_bound_trees`."""
    log_count = split_count * math.log(4 * feature_count)
    log_count += (
        math.lgamma(n + split_count + 1) - math.lgamma(n + 1) - math.lgamma(split_count + 1)
    )
    log_count += (split_count + 1) * math.log(class_count)
    return 2 * compute_massart_factor(log_count) / math.sqrt(n)


def bound_by_classification(
    inputs: CertificationInputs, log_inverse_delta: float, provider: ComplexityProvider
) -> Candidate:
    """Apply `bounds.classification`. Trees and halfspaces each have the prior weight 1/2."""
    if is_tree(inputs):
        complexity, bits = _bound_trees(inputs, provider)
    else:
        complexity = 2 * bounds.vc_dimension(inputs.feature_count + 1, inputs.n, convention="mohri")
        bits = 0
    bound = bounds.classification(
        inputs.training_error,
        complexity,
        n=inputs.n,
        convention="bartlett",
        delta=math.exp(-log_inverse_delta),
        bits=1 + bits,
        self_bounding=True,
    )
    return Candidate(bound, f"the class's complexity is at most {complexity:.3g}")


def bound_by_discrepancy(
    inputs: CertificationInputs, log_inverse_delta: float, provider: ComplexityProvider
) -> Candidate:
    """Apply `bounds.classification_by_discrepancy` to the stumps.

    Without the absolute value, the losses have half the complexity of the classifiers.
    """
    closed_form = bounds.discrepancy_from_rademacher(
        _bound_stumps(inputs, use_closed_form) / 2, n=inputs.n, convention="bartlett"
    )
    discrepancy = provider(closed_form, inputs.sample_stump_loss_discrepancy)
    bound = bounds.classification_by_discrepancy(
        inputs.training_error,
        discrepancy,
        n=inputs.n,
        convention="bartlett",
        delta=math.exp(-log_inverse_delta),
    )
    return Candidate(bound, f"the losses' discrepancy is at most {discrepancy:.3g}")


def bound_by_leaf_weights(
    inputs: CertificationInputs, log_inverse_delta: float, provider: ComplexityProvider
) -> Candidate:
    """Apply `bounds.leaf_weighted_tree`, with the stumps as the class of splits."""
    tree = _get_forest(inputs)
    leaves = np.concatenate([chunk[0] for chunk in tree.branches.iterate_leaves(inputs.sample.x)])
    weights = 1 / inputs.n if inputs.units.weights is None else inputs.units.weights
    node_fractions = np.bincount(leaves, weights * ~inputs.sample.is_error, len(tree.values))
    leaf_fractions = node_fractions[~tree.branches.is_split]
    bound = bounds.leaf_weighted_tree(
        leaf_fractions,
        _bound_stumps(inputs, provider),
        depth=tree.depth,
        classes=inputs.class_count,
        n=inputs.n,
        convention="bartlett",
        delta=math.exp(-log_inverse_delta),
        self_bounding=True,
    )
    return Candidate(bound, f"depth {tree.depth}, {len(leaf_fractions):,} leaves")


def bound_by_voting_margin(
    inputs: CertificationInputs, log_inverse_delta: float, provider: ComplexityProvider
) -> Candidate:
    """Apply the margin bound to the convex hull of the trees.

    Up to a shift that is common to all classes, a tree of scores is a mixture of trees of labels,
    whose total weight is the largest of its leaves' weights.
    """
    forest = _get_forest(inputs)
    is_leaf = ~forest.branches.is_split
    values = forest.values[is_leaf]
    if forest.output_count == 1:
        leaf_weights = np.abs(values[:, 0])
    else:
        leaf_weights = (values - values.min(1, keepdims=True)).sum(1)
    tree_weights = np.zeros(forest.branches.tree_count)
    np.maximum.at(tree_weights, forest.branches.compute_tree_indices()[is_leaf], leaf_weights)
    complexity, bits = _bound_trees(inputs, provider)
    rate = complexity * (1 if inputs.class_count == 2 else GAUSSIAN_MARGIN_FACTOR)
    margins = inputs.margins / (tree_weights.sum() or 1)
    terms = ComplexityTerms(1.0, rate, bits)
    bound = optimize_margin_bound(margins, inputs.units, terms, log_inverse_delta)
    return bound.to_candidate(f"a voter's complexity is at most {complexity:.3g}")
