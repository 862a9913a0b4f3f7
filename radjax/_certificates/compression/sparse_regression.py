"""Sparse softmax regression on a model's class probabilities, by forward-backward selection."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

GROWTH_FACTOR = 1.45  # of the number of weights, from one fit to the next
MAX_WEIGHT_COUNT = 1024
RIDGE = 0.02  # on standardized features, relative to the loss summed over all rows
BITS_PER_WEIGHT = 8  # approximate
NEWTON_STEPS = 4
EXTRA_CANDIDATE_COUNT = 64
# Smaller probabilities would fill the Hessian's products with subnormal numbers, which are slow.
MIN_PROBABILITY = np.float32(1e-9)


class SparseFit(NamedTuple):
    """A weight matrix in coordinate format: `weights[i]` connects `inputs[i]` to `outputs[i]`.

    Inputs are feature indices and outputs are class indices. The biases come first, as the weights
    of feature 0, which is constant.
    """

    inputs: np.ndarray
    outputs: np.ndarray
    weights: np.ndarray
    hessian: np.ndarray  # of the summed loss

    def select_weights(self, indices: np.ndarray) -> SparseFit:
        hessian = self.hessian[np.ix_(indices, indices)]
        return SparseFit(
            self.inputs[indices], self.outputs[indices], self.weights[indices], hessian
        )


def compute_softmax_hessian(
    inputs: np.ndarray, outputs: np.ndarray, probabilities: np.ndarray
) -> np.ndarray:
    """The Hessian of the summed cross-entropy, in float64.

    Args:
        inputs: The (weights, rows) feature of each weight.
        outputs: The class of each weight.
        probabilities: Of shape (classes, rows).
    """
    probabilities = np.maximum(probabilities, MIN_PROBABILITY)
    weighted = inputs * probabilities[outputs]
    hessian = -(weighted @ weighted.T).astype(np.float64)
    # Within one class the factor is p (1 - p), which is computed directly for precision.
    for output in np.unique(outputs):
        block = np.flatnonzero(outputs == output)
        complement: np.ndarray = np.maximum(1 - probabilities[output], MIN_PROBABILITY)
        factor: np.ndarray = inputs[block] * np.sqrt(probabilities[output] * complement)
        hessian[np.ix_(block, block)] = factor @ factor.T
    return hessian


def add_ridge(hessian: np.ndarray, ridge: float) -> np.ndarray:
    """The relative term exceeds float32's rounding error, so the result is positive definite."""
    return hessian + np.diag(ridge + 1e-4 * np.diag(hessian))


class DistillationObjective(NamedTuple):
    """The cross-entropy with soft `targets`, plus a ridge penalty."""

    features: np.ndarray  # (features, rows) float32: a row of ones, then standardized features
    targets: np.ndarray  # (classes, rows)
    row_count: int  # of the full sample; the loss is scaled to a sum over that many rows

    @property
    def _row_weight(self) -> float:
        return self.row_count / self.features.shape[1]

    def _compute_hessian(self, fit: SparseFit, probabilities: np.ndarray) -> np.ndarray:
        hessian = compute_softmax_hessian(self.features[fit.inputs], fit.outputs, probabilities)
        return add_ridge(self._row_weight * hessian, RIDGE)

    def _run_newton(self, fit: SparseFit) -> tuple[SparseFit, np.ndarray]:
        """Take damped Newton steps. Return the fit and its (classes, rows) probabilities."""
        features = self.features[fit.inputs]
        class_mask = fit.outputs == np.arange(len(self.targets))[:, None]

        def compute_loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
            logits = (class_mask * weights).astype(np.float32) @ features
            log_probabilities = special.log_softmax(logits, 0)
            cross_entropy = -float(np.sum(self.targets * log_probabilities, dtype=np.float64))
            penalty = RIDGE * float(weights @ weights) / 2
            return self._row_weight * cross_entropy + penalty, np.exp(log_probabilities)

        loss, probabilities = compute_loss(fit.weights)
        for _ in range(NEWTON_STEPS):
            correlations = features @ (probabilities - self.targets).T
            gradient = self._row_weight * correlations[np.arange(len(features)), fit.outputs]
            gradient = gradient + RIDGE * fit.weights
            direction = np.linalg.solve(fit.hessian, gradient)
            for step_size in 0.5 ** np.arange(12):
                weights = fit.weights - step_size * direction
                if (trial := compute_loss(weights))[0] < loss:
                    fit = fit._replace(weights=weights)
                    loss, probabilities = trial
                    break
            fit = fit._replace(hessian=self._compute_hessian(fit, probabilities))
            if gradient @ direction < 1e-3 * loss:
                break
        return fit, probabilities

    def generate_fits(self, classes: np.ndarray, feature_bits: np.ndarray) -> Iterator[SparseFit]:
        """Yield fits with geometrically more weights, starting from the biases alone.

        Each round adds twice the required number of weights, by loss reduction per bit, and then
        removes the surplus.

        Args:
            classes: The indices of the classes that get weights.
            feature_bits: The bits that each feature adds to the code when it gets its first weight.
        """
        bias_count = len(classes)
        squared_features = np.square(self.features)
        hessian = np.eye(bias_count) * self.row_count / 4
        fit = SparseFit(np.zeros(bias_count, int), classes, np.zeros(bias_count), hessian)
        fit, probabilities = self._run_newton(fit)
        yield fit
        max_size = min((len(self.features) - 1) * bias_count, MAX_WEIGHT_COUNT)
        size = 0  # the number of weights that are not biases
        while size < max_size:
            size = min(max(math.ceil(size * GROWTH_FACTOR), size + bias_count), max_size)
            active_count = len(fit.inputs)

            # Screen the inactive weights with a diagonal approximation of the Hessian.
            gradients = self._row_weight * (self.features @ (probabilities - self.targets).T)
            diagonal = RIDGE + squared_features @ (probabilities * (1 - probabilities)).T
            bits = BITS_PER_WEIGHT + feature_bits
            bits[fit.inputs] = BITS_PER_WEIGHT
            gains = np.square(gradients) / diagonal / bits[:, None]
            gains[fit.inputs, fit.outputs] = -1
            order = np.argsort(-gains[:, classes], None)[:-active_count]
            new_inputs, new_outputs = np.divmod(order[: size + EXTRA_CANDIDATE_COUNT], bias_count)

            inputs = np.append(fit.inputs, new_inputs)
            outputs = np.append(fit.outputs, classes[new_outputs])
            fit = SparseFit(inputs, outputs, np.pad(fit.weights, (0, len(new_inputs))), fit.hessian)
            fit = fit._replace(hessian=self._compute_hessian(fit, probabilities))
            linear_term = (
                fit.hessian @ fit.weights - gradients[inputs, outputs] - RIDGE * fit.weights
            )
            selected_count = 2 * (size + bias_count) - active_count
            selected = select_forward(
                fit.hessian, linear_term, bits[inputs], active_count, selected_count
            )
            fit, _ = self._run_newton(fit.select_weights(selected))
            fit = eliminate_backward(fit, size + bias_count, feature_bits)
            fit, probabilities = self._run_newton(fit)
            yield fit


def _eliminate_pivot(
    matrix: np.ndarray,
    factor: np.ndarray,
    diagonal: np.ndarray,
    vector: np.ndarray,
    pivot: int | np.integer,
) -> None:
    """One step of a pivoted Cholesky factorization of `matrix`, in place.

    It fills the last row of `factor` from the earlier ones, and updates the `diagonal` of the Schur
    complement and the right-hand side `vector`.
    """
    norm = math.sqrt(diagonal[pivot])
    factor[-1] = row = (matrix[pivot] - factor[:-1, pivot] @ factor[:-1]) / norm
    vector -= row * vector[pivot] / norm
    diagonal -= np.square(row)


def select_forward(
    hessian: np.ndarray, linear_term: np.ndarray, bits: np.ndarray, forced_count: int, count: int
) -> np.ndarray:
    """Select up to `count` indices for minimizing `w @ hessian @ w / 2 - linear_term @ w`.

    This is orthogonal least squares. The first `forced_count` indices are always selected, and each
    later one has the largest gain per bit. `linear_term` is overwritten.
    """
    selected = np.arange(min(count, len(bits)))
    factor = np.zeros((len(selected), len(bits)))
    schur_diagonal = np.diag(hessian).copy()  # infinite at the selected indices
    for step in range(len(selected)):
        if step >= forced_count:
            gains = np.square(linear_term) / schur_diagonal / bits
            selected[step] = (gains - np.isinf(schur_diagonal)).argmax()
        _eliminate_pivot(hessian, factor[: step + 1], schur_diagonal, linear_term, selected[step])
        schur_diagonal = np.maximum(schur_diagonal, RIDGE)
        schur_diagonal[selected[step]] = np.inf
    return selected


def eliminate_backward(fit: SparseFit, count: int, feature_bits: np.ndarray) -> SparseFit:
    """Reduce `fit` to `count` weights, as in Optimal Brain Surgeon. The biases are never removed.

    Each step removes the weight that raises the loss least per bit saved, and updates the others
    to compensate. The weights of one feature split its `feature_bits` equally.
    """
    inverse = np.linalg.inv(fit.hessian)
    inverse_diagonal = np.diag(inverse).copy()
    weights = fit.weights.copy()
    is_active = np.ones(len(weights), bool)
    factor = np.zeros((max(len(weights) - count, 0), len(weights)))
    for step in range(len(factor)):
        weights_per_feature = np.maximum(np.bincount(fit.inputs, is_active), 1)
        bits = BITS_PER_WEIGHT + feature_bits[fit.inputs] / weights_per_feature[fit.inputs]
        saliency = np.square(weights) / np.maximum(inverse_diagonal, 1e-300) / bits
        pivot = np.where(is_active & (fit.inputs > 0), saliency, np.inf).argmin()
        _eliminate_pivot(inverse, factor[: step + 1], inverse_diagonal, weights, pivot)
        is_active[pivot] = False
        inverse_diagonal[pivot] = np.inf
    return fit._replace(weights=weights).select_weights(np.flatnonzero(is_active))
