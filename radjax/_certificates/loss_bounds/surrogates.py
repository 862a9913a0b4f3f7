"""Losses that are never below a given loss, and that the theorems can bound."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
lazy from scipy import special

from ..._losses.base import AbstractLoss
from ..._losses.classification import CrossEntropy, DecisionLoss, Ramp
from ..._losses.regression import Absolute, Huber, Pinball, RegressionLoss, Squared
from ..._models.representation import ModelRepresentation, compute_chunk_size, map_row_chunks
from .inputs import get_lipschitz, get_range_length

# From a loss, (n, K) scores, labels and (n, 1) deviations of the noise, to a mean and a variance.
type NoiseFormula = Callable[[Any, np.ndarray, np.ndarray, np.ndarray], tuple[Any, Any]]


def compute_deficits(model: ModelRepresentation, scores: np.ndarray) -> np.ndarray:
    """Return an (n, class_count) array that is non-negative, and 0 for a class that may be chosen.

    It is the margin of the best other class over this one. In a one-vs-one vote, that is the least
    of the predicted class's pairwise margins: a class that wins all its pairs is the prediction.
    """
    if model.output_count == 1:
        return np.maximum(np.hstack([scores, -scores]), 0)
    if not model.one_vs_one:
        return scores.max(1, keepdims=True) - scores
    predicted = model.predict_class_indices(scores)
    margins = model.compute_pairwise_margins(scores, predicted).min(1, keepdims=True)
    return np.where(np.arange(model.class_count) == predicted[:, None], 0, np.maximum(margins, 0))


def get_deficit_lipschitz(model: ModelRepresentation, order: float) -> float:
    """Return the deficits' Lipschitz constant in the l2 or l-inf norm of the scores."""
    return 1.0 if model.output_count == 1 or model.one_vs_one else 2 ** (1 - 1 / order)


def compute_class_costs(loss: DecisionLoss, labels: np.ndarray, class_count: int) -> np.ndarray:
    """Return the (n, class_count) loss of each prediction."""
    return np.asarray(loss.compute_costs(np.arange(class_count), labels[:, None]), np.float64)


def compute_ramp_costs(
    loss: DecisionLoss,
    model: ModelRepresentation,
    scores: np.ndarray,
    labels: np.ndarray,
    margin: float,
) -> np.ndarray:
    """Return max_k (cost_k - M deficit_k / margin), where M is the length of the costs' range.

    The predicted class has no deficit, so this lies between the loss and the largest cost. Its
    Lipschitz constant is M / margin times that of the deficits.
    """
    slope = get_range_length(loss) / margin

    def compute_chunk(rows: slice) -> np.ndarray:
        costs = compute_class_costs(loss, labels[rows], model.class_count)
        return (costs - slope * compute_deficits(model, scores[rows])).max(1)

    values = map_row_chunks(compute_chunk, len(scores), compute_chunk_size(model.output_count))
    return np.fmin(values, loss.value_range[1])


def compute_clipped_losses(
    loss: AbstractLoss, scores: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """Return the losses of scores that the model does not produce, and NaN where undefined.

    A user's loss may leave its range there. Clipping it keeps its Lipschitz constant.
    """
    return np.clip(loss.compute_batch(scores, labels), *loss.value_range)


def has_envelope(loss: AbstractLoss, output_count: int) -> bool:
    return isinstance(loss, DecisionLoss) or get_lipschitz(loss, output_count) is not None


def compute_envelope(
    loss: AbstractLoss,
    model: ModelRepresentation,
    centers: np.ndarray,
    radii: np.ndarray | float,
    labels: np.ndarray,
) -> np.ndarray:
    """Bound each row's loss for all the scores within `radii` of `centers`, in each entry.

    A regression loss is largest at an end of each interval, since it is a convex function of the
    clipped prediction. Other losses need `has_envelope`.
    """
    radii = np.broadcast_to(radii, centers.shape)
    if isinstance(loss, RegressionLoss):
        ends = (centers - radii, centers + radii)
        losses = (loss.compute_batch(end.reshape(-1, 1), labels.ravel()) for end in ends)
        values = np.maximum(*losses).reshape(centers.shape).mean(1)
    elif isinstance(loss, DecisionLoss):
        slack = get_deficit_lipschitz(model, math.inf) * radii.max(1, keepdims=True)
        is_excluded = compute_deficits(model, centers) > slack
        costs = compute_class_costs(loss, labels, model.class_count)
        values = np.where(is_excluded, -np.inf, costs).max(1)
    else:
        lipschitz = get_lipschitz(loss, model.output_count) or math.inf
        distances = np.linalg.norm(radii, axis=1)
        values = compute_clipped_losses(loss, centers, labels) + lipschitz * distances
    return np.fmin(values, loss.value_range[1])


def smooth_decision_loss(
    loss: DecisionLoss,
    model: ModelRepresentation,
    scores: np.ndarray,
    labels: np.ndarray,
    deviations: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Bound the mean and the variance of g under independent Gaussian noise on each score.

    g is the label's own cost, plus twice the largest excess cost of a class over which the label
    has no positive margin. In a one-vs-one vote every class counts with the largest excess. If the
    scores f select another class, such a margin is not positive, and stays so at f + e or at f - e.
    So the mean of g at those two is at least the loss at f. g exceeds the least cost by at most 2M.
    """
    costs = compute_class_costs(loss, labels, model.class_count)
    is_label = np.arange(model.class_count) == labels[:, None]
    label_costs = costs[is_label]
    excesses = 2 * np.maximum(costs[~is_label].reshape(len(costs), -1) - label_costs[:, None], 0)
    largest = excesses.max(1, keepdims=True)
    excesses = largest if model.one_vs_one else excesses
    margins = model.compute_pairwise_margins(scores, labels)
    probabilities = special.ndtr(-margins / (get_deficit_lipschitz(model, 2) * deviations))
    mean_excesses = np.fmin((excesses * probabilities).sum(1), largest[:, 0])
    # With the mean of the excess, this variance gives a bound on the second moment of g.
    return label_costs + mean_excesses, mean_excesses * (largest[:, 0] - mean_excesses)


def _expect_positive_part(mean: np.ndarray, deviation: np.ndarray, power: int = 1) -> np.ndarray:
    """Return E max(t, 0)^power for a Gaussian t, and `power` 1 or 2."""
    ratio = mean / deviation
    probability = special.ndtr(ratio)
    first = mean * probability + deviation * np.exp(-np.square(ratio) / 2) / math.sqrt(2 * math.pi)
    return np.maximum(first if power == 1 else mean * first + deviation**2 * probability, 0)


def _smooth_regression_loss(
    loss: RegressionLoss, scores: np.ndarray, labels: np.ndarray, deviations: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The variance of a mean over the outputs is at most the mean of their variances."""
    residuals = labels.reshape(scores.shape) - scores
    variances = np.square(deviations)
    mean_squares = np.square(residuals) + variances
    if isinstance(loss, Squared):
        return mean_squares.mean(1), (variances * (4 * mean_squares - 2 * variances)).mean(1)
    if isinstance(loss, Huber):
        # For a residual r >= 0, the loss is (r^2 - max(r - threshold, 0)^2) / 2.
        excesses = (sign * residuals - loss.threshold for sign in (1, -1))
        tails = sum(_expect_positive_part(excess, deviations, 2) for excess in excesses)
        means = (mean_squares * (1 + 1e-14) - tails) / 2  # the factor covers the cancellation
        return means.mean(1), (variances * np.minimum(mean_squares, loss.threshold**2)).mean(1)
    above, below = (loss.quantile, 1 - loss.quantile) if isinstance(loss, Pinball) else (1, 1)
    sizes = abs(residuals)
    means = np.where(residuals > 0, above, below) * sizes
    means += (above + below) * _expect_positive_part(-sizes, deviations)
    return means.mean(1), variances[:, 0] * max(above, below) ** 2


def _compute_label_margins(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the label's score minus each score, with infinity for the label itself."""
    if scores.shape[1] == 1:
        return np.where(labels[:, None], scores, -scores)
    is_label = np.arange(scores.shape[1]) == labels[:, None]
    return np.where(is_label, np.inf, scores[is_label][:, None] - scores)


def _smooth_ramp_loss(
    loss: Ramp, scores: np.ndarray, labels: np.ndarray, deviations: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The convex function is the largest of the pairs' hinge losses, and at most their sum."""
    margin = float(loss.margin)
    deviations = deviations * math.sqrt(min(scores.shape[1], 2)) / margin
    hinges = np.maximum(1 - _compute_label_margins(scores, labels) / margin, -1e100)
    return _expect_positive_part(hinges, deviations).sum(1), np.square(deviations[:, 0])


def _smooth_cross_entropy(
    loss: CrossEntropy, scores: np.ndarray, labels: np.ndarray, deviations: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Bound the mean by Jensen's inequality inside the logarithm, or by Taylor's theorem.

    The trace of the Hessian is at most 1/4 for one logit, and else 1. With p the label's
    probability, the squared gradient is at most L^2 (1 - p), and 1 - p is at most the loss.
    """
    variances = np.square(deviations[:, 0])
    squared_lipschitz = min(scores.shape[1], 2)
    log_odds: Any = special.logsumexp(-_compute_label_margins(scores, labels), 1)
    means = np.minimum(
        np.logaddexp(0, log_odds + squared_lipschitz * variances / 2),
        np.logaddexp(0, log_odds) + variances / (8 if scores.shape[1] == 1 else 2),
    )
    return means, squared_lipschitz * variances * np.minimum(means, 1)


# Each of these losses lies in [0, M], and is at most a convex function psi of the scores: the loss
# without its clipping. A formula bounds the mean and the variance of psi under independent Gaussian
# noise on each score. Variances follow from Poincare's inequality, Var psi <= s^2 E |grad psi|^2.
NOISE_FORMULAS: dict[type[AbstractLoss], NoiseFormula] = {
    **dict.fromkeys((Absolute, Squared, Huber, Pinball), _smooth_regression_loss),
    Ramp: _smooth_ramp_loss,
    CrossEntropy: _smooth_cross_entropy,
}
