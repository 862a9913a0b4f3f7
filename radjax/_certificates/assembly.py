"""From the candidates of a model to its `Certificate`."""

import math
from typing import Any, NamedTuple

import numpy as np

from .._core.formatting import format_upper_bound
from .._dependence.units import Dependence
from .._losses.base import AbstractLoss
from .._models.labels import format_labels
from .candidate import Candidate, compute_chance_error
from .certificate import Certificate, CertificateDetails
from .holdout import HOLDOUT, HoldoutResult, get_unit_name

SIZE_MULTIPLES = np.exp2(np.arange(0, 20.1, 0.5))  # of n, at which a bound is extrapolated
TYPICAL_MULTIPLE_COUNT = 9  # the first ones, up to 16, among which most gaps are halved


class CertifiedModel(NamedTuple):
    """The model that a certificate is for.

    Attributes:
        model: The object that the certificate returns.
        predict_indices: Maps rows, in the caller's format, to class indices. None with a loss.
        description: The model's type and size.
        assumptions: What is assumed about the model itself.
        training_error: The error or mean loss, or None if the training rows are not used.
        remark: Explains why some candidates are absent.
    """

    model: object
    predict_indices: Any
    description: str
    assumptions: tuple[str, ...]
    training_error: float | None = None
    remark: str = ""


class CertifiedLoss(NamedTuple):
    """The loss that a certificate is for, if that is not the classification error."""

    loss: AbstractLoss
    constant_loss: float
    assumption: str


def describe_holdout_only(error: Exception | None) -> str:
    """Return the remark of a certificate in which `error` excludes the training rows' bounds."""
    return f"Only the held-out rows were used, since {str(error).rstrip('.')}."


def add_holdout_candidate(
    certified: CertifiedModel, candidates: dict[str, Candidate], holdout: HoldoutResult
) -> tuple[CertifiedModel, dict[str, Candidate]]:
    """Drop the `candidates` if the held-out rows refute them, which can only raise the bound."""
    best = min((candidate.bound for candidate in candidates.values()), default=math.inf)
    if best < holdout.min_plausible_risk:
        candidates = {}
        certified = certified._replace(
            remark="The held-out rows contradict the training rows' bound of "
            f"{format_upper_bound(best)}, so no such bound is used. The two sets seem to "
            "come from different distributions, or the training rows are not independent."
        )
    return certified, candidates | {HOLDOUT: holdout.candidate}


def build_certificate(
    certified: CertifiedModel,
    classes: np.ndarray,
    candidates: dict[str, Candidate],
    delta: float,
    delta_weights: dict[str, float],
    dependence: Dependence,
    holdout: HoldoutResult | None,
    loss: CertifiedLoss | None = None,
) -> Certificate:
    candidates = dict(sorted(candidates.items(), key=lambda item: item[1].bound))
    theorem, best = next(iter(candidates.items()))
    n = dependence.alternatives[0].count
    multiple = _find_halving_multiple(best)
    unit_count = holdout.unit_count if holdout and theorem == HOLDOUT else n
    assumptions = list(dependence.assumptions)
    if holdout:
        assumptions += holdout.assumptions
    if loss:
        assumptions = [text.replace("The error is", "The loss is") for text in assumptions]
        assumptions.append(loss.assumption)
    if set(candidates) != {HOLDOUT}:
        assumptions += [
            "The features were fixed beforehand: nothing that was done to x, such as scaling, "
            "projecting or selecting columns, was fitted on these rows, unless it is inside the "
            "model.",
            "No row was dropped, repeated, augmented or relabeled because of what was seen in the "
            "rows.",
        ]
        if len(classes):
            labels = format_labels(classes)
            assumptions.append(f"The set of labels ({labels}) and the key were fixed beforehand.")
    vacuous_threshold = loss.constant_loss if loss else compute_chance_error(len(classes))
    return Certificate(
        bound=float(best.bound),
        vacuous=not best.bound < vacuous_threshold,
        theorem=theorem,
        terms=best.bound.terms,
        candidates={name: float(candidate.bound) for name, candidate in candidates.items()},
        assumptions=[*assumptions, *certified.assumptions],
        model=certified.model,
        classes=classes,
        delta=delta,
        n=n,
        holdout_rows=holdout and holdout.unit_count,
        training_error=certified.training_error,
        holdout_error=holdout and holdout.error,
        rows_to_halve=math.ceil(multiple * unit_count) if multiple else None,
        _details=CertificateDetails(
            certified.description,
            certified.remark,
            {name: candidate.detail for name, candidate in candidates.items()},
            delta_weights,
            get_unit_name(dependence),
            holdout and holdout.unit_name,
        ),
        loss=loss and loss.loss,
        constant_loss=loss and loss.constant_loss,
    )


def _find_halving_multiple(candidate: Candidate) -> float | None:
    """Return the multiple of the sample size that halves the gap to the observed error, if any."""
    if candidate.extrapolate is None:
        return 4.0
    observed_error = next(iter(candidate.bound.terms.values()))
    gaps = np.zeros(0)
    for multiples in np.split(SIZE_MULTIPLES, [TYPICAL_MULTIPLE_COUNT]):
        gaps = np.append(gaps, candidate.extrapolate(multiples) - observed_error)
        target = gaps[0] / 2
        if target > 0 and target >= gaps[-1]:
            return float(np.exp2(np.interp(-target, -gaps, np.log2(SIZE_MULTIPLES[: len(gaps)]))))
    return None
