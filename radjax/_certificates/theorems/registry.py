"""The registry of the theorems that bound a model's error from its training rows.

To add a theorem, write its `compute_bound`, and add an entry to `THEOREMS` whose weight is taken
from `RESERVED_WEIGHT`. tests/contracts/test_theorems.py then requires a model to which it applies.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from ..._core import checks
from ..candidate import Candidate, compute_chance_error
from . import counting, description, hilbert, networks
from .inputs import CertificationInputs, ComplexityProvider, use_closed_form
from .margins import DeferredMarginBound

MIN_DELTA = 1e-100
MIN_SAMPLED_RATIO = 0.4  # a sampled complexity is seldom below this fraction of its closed form


class Theorem(NamedTuple):
    """An entry of the registry.

    Attributes:
        name: The key in `Certificate.candidates`.
        delta_weight: The fraction of delta with which the theorem may fail. With the remaining
            probability, its bound must hold for all models at once.
        is_applicable: Whether the theorem holds for the model of these inputs.
        compute_bound: A function of the inputs, ln(1 / (delta * delta_weight)) and a
            `ComplexityProvider`.
        short_name: If set, a monitor reports the bound as `bound_<short_name>`. Both functions must
            then accept `TracedInputs`, and the result must be a `DeferredMarginBound`.
        can_sample: Whether `compute_bound` calls the provider.
    """

    name: str
    delta_weight: float
    is_applicable: Callable[[Any], bool]
    compute_bound: Callable[[Any, Any, ComplexityProvider], Candidate | DeferredMarginBound]
    short_name: str | None = None
    can_sample: bool = False

    def evaluate(
        self,
        inputs: CertificationInputs,
        delta: float,
        provider: ComplexityProvider = use_closed_form,
    ) -> Candidate:
        """Return the bound on the host. `delta` is the total for all the theorems."""
        result = self.compute_bound(inputs, -math.log(self.delta_weight * delta), provider)
        if isinstance(result, Candidate):
            return result
        return result.optimize(inputs, *result.arguments).to_candidate(result.describe())


# The weights of all entries add up, even of two that apply to no common model: the kind of model
# may be chosen after the rows are seen, so the events of all the theorems must hold together.
SAMPLING_WEIGHT = 0.0255  # for the upper bounds of all sampled complexities
RESERVED_WEIGHT = 0.15  # unused, so that a new theorem changes no existing bound
COMPRESSION_THEOREM = Theorem(
    "description length of the copy",
    0.272,
    description.is_compressed,
    description.bound_by_code_length,
)
THEOREMS = (
    COMPRESSION_THEOREM,
    Theorem("description length", 0.204, lambda inputs: True, description.bound_by_description),
    Theorem(
        "PAC-Bayes margin",
        0.085,
        hilbert.is_kernel_model,
        hilbert.bound_by_pac_bayes_margin,
        short_name="pac_bayes",
    ),
    Theorem(
        "margin",
        0.034,
        hilbert.is_kernel_model,
        hilbert.bound_by_rademacher_margin,
        short_name="rademacher",
    ),
    Theorem(
        "Rademacher classification",
        0.034,
        counting.is_binary_tree_or_halfspace,
        counting.bound_by_classification,
        can_sample=True,
    ),
    Theorem(
        "discrepancy",
        0.017,
        counting.is_binary_stump,
        counting.bound_by_discrepancy,
        can_sample=True,
    ),
    Theorem(
        "leaf-weighted tree",
        0.0255,
        counting.is_tree,
        counting.bound_by_leaf_weights,
        can_sample=True,
    ),
    Theorem(
        "voting margin",
        0.034,
        counting.is_vote,
        counting.bound_by_voting_margin,
        can_sample=True,
    ),
    Theorem(
        "l1 path-norm margin",
        0.034,
        networks.is_homogeneous_network,
        networks.bound_by_l1_path_norm,
        short_name="l1_path",
        can_sample=True,
    ),
    Theorem(
        "l2 path-norm margin",
        0.034,
        networks.is_homogeneous_network,
        networks.bound_by_l2_path_norm,
        short_name="l2_path",
    ),
    Theorem(
        "Frobenius margin",
        0.0255,
        networks.is_homogeneous_network,
        networks.bound_by_frobenius_norms,
        short_name="frobenius",
    ),
    Theorem(
        "unit-norm margin",
        0.0255,
        networks.is_inhomogeneous_network,
        networks.bound_by_unit_norms,
        short_name="unit_norm",
    ),
)


def validate_delta(delta: object) -> float:
    if (delta := checks.validate_fraction("delta", delta)) < MIN_DELTA:
        raise ValueError(f"delta must be at least {MIN_DELTA:g}, but is {delta:g}")
    return delta


def _use_sampled_bound(closed_form: float, sample_bound: Callable[[], float]) -> float:
    return min(closed_form, sample_bound())


def _predict_sampled_bound(closed_form: float, sample_bound: Callable[[], float]) -> float:
    """Return an optimistic prediction, not a bound, to decide whether sampling is useful."""
    return MIN_SAMPLED_RATIO * closed_form


def compute_candidates(
    inputs: CertificationInputs, delta: float, threshold: float
) -> dict[str, Candidate]:
    """Return the bound of each theorem that applies, by name.

    A complexity is sampled if `inputs.draw_count` is set, or if that might give a bound below both
    `threshold` and the other candidates. Its closed form and its sampled bound hold on the same
    event, so the choice between them needs no union bound. Groups have only the closed forms.
    """
    theorems = [theorem for theorem in THEOREMS if theorem.is_applicable(inputs)]
    candidates = {theorem.name: theorem.evaluate(inputs, delta) for theorem in theorems}
    threshold = min(threshold, compute_chance_error(inputs.class_count))
    for theorem in theorems:
        if not theorem.can_sample or inputs.units.weights is not None:
            continue
        best = min(threshold, *(candidate.bound for candidate in candidates.values()))
        if (
            inputs.draw_count
            or theorem.evaluate(inputs, delta, _predict_sampled_bound).bound < best
        ):
            candidates[theorem.name] = theorem.evaluate(inputs, delta, _use_sampled_bound)
    return candidates
