"""Risk bounds, complexity comparisons and counting bounds, as functions from numbers to numbers.

A complexity argument is an `Estimate` or the result of a comparison. The function uses its upper
bound, convention and sample size, and the result holds with the estimate's probability
`1 - delta`. A number is also accepted, with `convention=` and `n=`, and is assumed to bound the
complexity with probability 1. A theorem also accepts a Gaussian estimate for a Rademacher one, and
the result of `Estimate.expected`. A risk bound is a `Bound`: a float whose `terms` add up to it.
"""

lazy from ._betting import holdout_betting
lazy from ._bound import Bound
lazy from ._comparisons import (
    discrepancy_from_rademacher,
    gaussian_from_rademacher,
    rademacher_from_discrepancy,
    rademacher_from_gaussian,
)
lazy from ._counting import massart, sauer, vc_dimension, vc_entropy
lazy from ._discrepancy import classification_by_discrepancy
lazy from ._kernels import compute_expected_kernel_bound
lazy from ._leaves import leaf_weighted_tree
lazy from ._margins import (
    frobenius_margin,
    kernel_margin,
    margin,
    multiclass_margin,
    network_margin,
    path_norm_margin,
    two_layer_margin,
    voting_margin,
)
lazy from ._occam import holdout, kl_inverse, occam, occam_binomial, occam_kl
lazy from ._pac_bayes import pac_bayes_margin
lazy from ._patterns import empirical_vc_dimension, empirical_vc_entropy
lazy from ._uniform import (
    classification,
    dominating_cost,
    regression,
)
lazy from ._variance import compute_bousquet_bound

__all__ = [
    "Bound",
    "classification",
    "classification_by_discrepancy",
    "compute_expected_kernel_bound",
    "compute_bousquet_bound",
    "discrepancy_from_rademacher",
    "dominating_cost",
    "empirical_vc_dimension",
    "empirical_vc_entropy",
    "frobenius_margin",
    "gaussian_from_rademacher",
    "holdout",
    "holdout_betting",
    "kernel_margin",
    "kl_inverse",
    "leaf_weighted_tree",
    "margin",
    "massart",
    "multiclass_margin",
    "network_margin",
    "occam",
    "occam_binomial",
    "occam_kl",
    "pac_bayes_margin",
    "path_norm_margin",
    "rademacher_from_discrepancy",
    "rademacher_from_gaussian",
    "regression",
    "sauer",
    "two_layer_margin",
    "vc_dimension",
    "vc_entropy",
    "voting_margin",
]
