"""The certificate for a bounded loss."""

from typing import Any

from .._dependence.groups import subtract_mixing
from .._losses.base import AbstractLoss
from .._losses.classification import ClassificationLoss
from .._losses.evaluation import LossRangeError, compute_constant_loss
from .._losses.regression import RegressionLoss
from .._models.representation import ModelMismatchError, UnsupportedModelError
from .assembly import (
    CertifiedLoss,
    CertifiedModel,
    add_holdout_candidate,
    build_certificate,
    describe_holdout_only,
)
from .certificate import Certificate
from .holdout import HOLDOUT, HOLDOUT_WEIGHT, RowTestResults
from .loss_bounds.training import TrainingLossBounds, bound_loss_by_training_rows
from .loss_inputs.composition import ModelLoss


def certify_loss(
    model: object,
    x: Any,
    loss: AbstractLoss,
    composed: ModelLoss,
    tested: RowTestResults,
    delta: float,
    activation: str | None,
) -> Certificate:
    """Combine the training rows' bounds with the held-out rows', by a union bound.

    The held-out rows get all of `delta` only if no training rows could have given a bound, because
    of the model's structure or of the declared mixing. A cause that depends on the rows leaves them
    HOLDOUT_WEIGHT of it, so the weights are fixed before the rows are seen.
    """
    dependence, error, holdout, _ = tested
    holdout_weight = HOLDOUT_WEIGHT if holdout else 0.0
    holdout_mixing_delta = holdout.dependence.mixing_delta if holdout else 0.0
    mixing_delta = dependence.mixing_delta + holdout_mixing_delta
    training = None
    if holdout and mixing_delta >= delta:
        error = ValueError("the dependence between the training blocks leaves nothing of delta")
        holdout_weight, mixing_delta = 1.0, holdout_mixing_delta
    else:
        training_delta = (1 - holdout_weight) * subtract_mixing(delta, mixing_delta)
        try:
            training = _bound_by_training_rows(
                model, x, loss, composed, tested, training_delta, activation
            )
        except UnsupportedModelError as cause:
            if not holdout:
                raise UnsupportedModelError(
                    f"{cause}. Pass holdout=(x_test, y_test), which works for any model"
                ) from cause
            if not isinstance(cause, ModelMismatchError):
                holdout_weight, mixing_delta = 1.0, holdout_mixing_delta
            error = error or cause
        except (TypeError, ValueError) as cause:
            if not holdout or isinstance(cause, LossRangeError):
                raise
            error = error or cause

    weights = {HOLDOUT: holdout_weight}
    if error or not training:
        remark = describe_holdout_only(error)
        certified = CertifiedModel(model, None, composed.name, composed.notes, None, remark)
        candidates = {}
    else:
        notes = tuple(dict.fromkeys(composed.notes + training.assumptions))
        certified = CertifiedModel(model, None, training.description, notes, training.training_loss)
        candidates = training.candidates
        for name, weight in training.delta_weights.items():
            weights[name] = weight * (1 - holdout_weight)
    result = holdout and holdout.evaluate_losses(
        composed.compute_losses(holdout.x, holdout.y),
        loss,
        holdout_weight * subtract_mixing(delta, mixing_delta),
    )
    if result:
        certified, candidates = add_holdout_candidate(certified, candidates, result)

    units = dependence.alternatives[0]
    constant_loss = compute_constant_loss(
        loss, units.select_rows(composed.labels), composed.output_count, units.weights
    )
    certified_loss = CertifiedLoss(loss, constant_loss, _describe_loss(loss))
    return build_certificate(
        certified, composed.classes, candidates, delta, weights, dependence, result, certified_loss
    )


def _bound_by_training_rows(
    model: object,
    x: Any,
    loss: AbstractLoss,
    composed: ModelLoss,
    tested: RowTestResults,
    delta: float,
    activation: str | None,
) -> TrainingLossBounds:
    y, classes = composed.labels, None
    if isinstance(loss, ClassificationLoss):
        y, classes = composed.classes[y], composed.classes
    try:
        training = bound_loss_by_training_rows(
            model, x, y, loss, tested.dependence, delta, classes, activation
        )
    except ModelMismatchError as error:
        raise ModelMismatchError(composed.conversion or str(error)) from error
    # This comes last, since an unsupported structure gives the held-out rows more of delta.
    if composed.conversion:
        raise ModelMismatchError(composed.conversion)
    return training


def _describe_loss(loss: AbstractLoss) -> str:
    """Return what is assumed about `loss`."""
    assumption = f"The loss {loss!r} was fixed beforehand"
    if isinstance(loss, RegressionLoss):
        low, high = loss.target_range
        return (
            f"{assumption}, and its target_range was not taken from these rows. Every new label "
            f"lies between {low:g} and {high:g}, and the predictions are clipped to that range."
        )
    if loss.has_proved_range:
        return f"{assumption}."
    low, high = loss.value_range
    return f"{assumption}, and lies between {low:g} and {high:g} on every new row."
