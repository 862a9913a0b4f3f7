"""The certificates of `unlabeled=`, and of `compress=True` for a black-box model."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..._dependence.groups import subtract_mixing
from ..._dependence.units import Dependence
from ..._models.read import ParsedModel
from ..._models.scored_sample import ScoredSample
from ..assembly import (
    CertifiedModel,
    add_holdout_candidate,
    build_certificate,
    describe_holdout_only,
)
from ..candidate import Candidate
from ..certificate import DISAGREEMENT, Certificate
from ..holdout import HOLDOUT, HOLDOUT_WEIGHT, RowTestResults
from ..theorems.registry import COMPRESSION_THEOREM, THEOREMS
from .copies import CopySearch, compute_rate, describe_copy_assumption
from .disagreement import DisagreementResult, bound_by_disagreement, label_by_model
from .teacher import Teacher

# Of the delta that a holdout leaves. ln(1/delta) is the whole budget of the limit on the
# disagreement, but a small part of the budgets of the theorems on the training rows.
UNLABELED_WEIGHT = 0.75
DETERMINISM_ASSUMPTION = (
    "The model's prediction for a row depends on that row alone, which was checked on a sample."
)

type Candidates = dict[str, Candidate]


class DeltaWeights(NamedTuple):
    """The fractions of the failure probability that the samples get. They add up to 1."""

    training: float
    unlabeled: float
    holdout: float


class DistillationCertifier(NamedTuple):
    """A model with its tested rows.

    The failure probability, less the mixing terms of all samples, is split among the held-out rows,
    the unlabeled rows and the theorems on the training rows. The fractions depend only on which
    arguments are passed, and the copies are chosen without the held-out rows.
    """

    model: object
    parsed: ParsedModel
    tested: RowTestResults
    key: np.ndarray
    delta: float

    def certify_copy(self) -> Certificate:
        """Certify a compressed copy instead of the model."""
        weights, available_delta = self._split_delta(0.0, 0.0)
        teacher = Teacher.from_rows(self.parsed, self.tested.training)
        copy = self._create_search(teacher, weights.training * available_delta).find_accurate_copy()
        certified = CertifiedModel(
            copy.model,
            copy.model.predict_class_indices,
            f"a compressed version of {self.parsed.name}: {copy.description}",
            (describe_copy_assumption(copy.training_agreement),),
            copy.training_error,
        )
        candidates = {COMPRESSION_THEOREM.name: copy.candidate}
        return self._build_certificate(certified, candidates, weights, available_delta)

    def certify_model(
        self,
        unlabeled: object,
        unlabeled_groups: object,
        apply_theorems: Callable[
            [ScoredSample, Dependence, float], tuple[CertifiedModel, Candidates]
        ],
    ) -> Certificate:
        """Certify the model itself. `apply_theorems` gives its own candidates, if it is read."""
        parsed = self.parsed
        certified = CertifiedModel(
            self.model, parsed.predict_class_indices, parsed.name, parsed.notes
        )
        if error := self.tested.error:
            weights, available_delta = self._split_delta(UNLABELED_WEIGHT, 0.0)
            certified = certified._replace(remark=describe_holdout_only(error))
            return self._build_certificate(certified, {}, weights, available_delta)
        teacher = Teacher.from_rows(parsed, self.tested.training)
        rows = label_by_model(teacher, unlabeled, unlabeled_groups, self.tested.training)
        weights, available_delta = self._split_delta(UNLABELED_WEIGHT, rows.dependence.mixing_delta)
        search = self._create_search(teacher, weights.training * available_delta)
        candidates = {}
        if parsed.sample and not parsed.unsupported_error:
            certified, candidates = apply_theorems(parsed.sample, search.dependence, search.delta)
        else:
            units = self.tested.dependence.alternatives[0]
            training_error = compute_rate(teacher.predictions != teacher.y, units)
            certified = certified._replace(training_error=training_error)
        result = bound_by_disagreement(
            search.find_faithful_copies(), rows, weights.unlabeled * available_delta
        )
        assumptions = *result.limit.assumptions, DETERMINISM_ASSUMPTION, *certified.assumptions
        certified = certified._replace(assumptions=assumptions, remark=_describe_copy(result))
        candidates[DISAGREEMENT] = result.candidate
        certificate = self._build_certificate(certified, candidates, weights, available_delta)
        is_refuted = DISAGREEMENT not in certificate.candidates
        return dataclasses.replace(
            certificate,
            unlabeled_rows=result.limit.unit_count,
            disagreement=result.limit.error,
            compressed_model=result.copy.model,
            compressed_bound=None if is_refuted else float(result.copy.candidate.bound),
            _details=certificate._details._replace(unlabeled_unit_name=result.limit.unit_name),
        )

    def _create_search(self, teacher: Teacher, delta: float) -> CopySearch:
        return CopySearch(teacher, self.tested.dependence, self.key, delta)

    def _split_delta(
        self, unlabeled_weight: float, mixing_delta: float
    ) -> tuple[DeltaWeights, float]:
        """Return the weights, and the failure probability that they divide."""
        holdout = self.tested.holdout
        mixing_delta += self.tested.dependence.mixing_delta
        mixing_delta += holdout.dependence.mixing_delta if holdout else 0.0
        holdout_weight = HOLDOUT_WEIGHT if holdout else 0.0
        remaining = 1 - holdout_weight
        weights = DeltaWeights(
            remaining * (1 - unlabeled_weight), remaining * unlabeled_weight, holdout_weight
        )
        return weights, subtract_mixing(self.delta, mixing_delta)

    def _build_certificate(
        self, certified: CertifiedModel, candidates: Candidates, weights: DeltaWeights, delta: float
    ) -> Certificate:
        classes = self.parsed.classes
        result = None
        if holdout := self.tested.holdout:
            result = holdout.evaluate(certified.predict_indices, classes, weights.holdout * delta)
            certified, candidates = add_holdout_candidate(certified, candidates, result)
        by_name = {theorem.name: theorem.delta_weight * weights.training for theorem in THEOREMS}
        by_name |= {HOLDOUT: weights.holdout, DISAGREEMENT: weights.unlabeled}
        return build_certificate(
            certified, classes, candidates, self.delta, by_name, self.tested.dependence, result
        )


def _describe_copy(result: DisagreementResult) -> str:
    return (
        f"The copy, which is the certificate's `compressed_model`, is {result.copy.description}. "
        f"It differs from the model on {result.limit.error:.2%} of the unlabeled rows."
    )
