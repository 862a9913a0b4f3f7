"""Sparse softmax regression on the labels of many rows, with a bounded loss.

The loss is the generalized cross-entropy `2 (1 - sqrt(p))`, for the label's probability p. Unlike
the cross-entropy, it spends no weights on rows that stay misclassified. Gradients use every row,
and Hessians an importance sample of the rows near a decision boundary.
"""

from typing import NamedTuple

import numpy as np

from .lattice import FeatureSet
from .sparse_regression import (
    EXTRA_CANDIDATE_COUNT,
    SparseFit,
    add_ridge,
    compute_softmax_hessian,
    eliminate_backward,
    select_forward,
)

RIDGE = 0.3  # on standardized features, relative to the loss summed over all rows
NEWTON_STEPS = 2
STEP_SIZES = (1, 0.5, 0.2, 0.05)
MIN_LOGIT = -20  # relative to the largest; smaller probabilities lead to subnormal numbers
MIN_HESSIAN_ROWS, HESSIAN_ROWS_PER_WEIGHT = 2048, 12
SURPLUS_FACTOR = 1.5  # the weights before backward elimination, relative to those after it
MIN_SCHUR_FRACTION = 1e-3  # of a diagonal entry of the Hessian; less is rounding error


class ScoredFit(NamedTuple):
    """A fit whose weights are sorted by class, with its results on the rows."""

    fit: SparseFit
    loss: float
    error: float
    probabilities: np.ndarray  # (classes, rows)
    gradient_scales: np.ndarray  # for each row, the gradient over that of the cross-entropy


class _RowSample(NamedTuple):
    rows: np.ndarray
    weights: np.ndarray
    probabilities: np.ndarray

    def compute_hessian(self, fit: SparseFit, inputs: np.ndarray) -> np.ndarray:
        """`inputs` has the feature of each weight of `fit`, on the rows of this sample."""
        inputs = inputs * np.sqrt(self.weights)
        return add_ridge(compute_softmax_hessian(inputs, fit.outputs, self.probabilities), RIDGE)


def _list_class_blocks(fit: SparseFit) -> list[tuple[int, slice]]:
    """Each class with the slice of its weights, for a fit that is sorted by class."""
    classes, starts, counts = np.unique(fit.outputs, return_index=True, return_counts=True)
    return list(zip(classes, map(slice, starts, starts + counts, strict=True), strict=True))


class RobustRegression(NamedTuple):
    features: FeatureSet
    class_count: int
    row_count: int  # of the full sample; the loss is scaled to a sum over that many rows
    generator: np.random.Generator

    @property
    def classes(self) -> np.ndarray:
        """The indices of the classes that get weights."""
        return np.arange(self.class_count == 2, self.class_count)

    def fit_biases(self) -> ScoredFit:
        """Start from the logarithms of the class frequencies."""
        logits = np.log(np.bincount(self.features.y, minlength=self.class_count) + 0.5)
        biases = logits[self.classes] - (logits[0] if self.class_count == 2 else logits.mean())
        fit = SparseFit(np.zeros(len(biases), int), self.classes, biases, np.eye(len(biases)))
        return self._score_fit(fit, self.features.standardized[fit.inputs])

    def reselect_weights(self, scored: ScoredFit, size: int) -> ScoredFit:
        """Add the most useful weights, and then keep `size` of all weights, besides the biases."""
        fit, bias_count = scored.fit, len(self.classes)
        sample = self._draw_rows(scored, size)
        features = self.features.standardized.take(sample.rows, 1)
        gradients = self.features.standardized @ self._compute_residuals(scored).T
        gains = np.square(gradients[:, self.classes]) / self._compute_curvatures(
            fit, sample, features
        )
        gains[fit.inputs, fit.outputs - self.classes[0]] = -1
        order = np.argsort(-gains, None)[: -len(fit.inputs)][: size + EXTRA_CANDIDATE_COUNT]
        new_inputs, new_outputs = np.divmod(order, bias_count)

        inputs = np.append(fit.inputs, new_inputs)
        outputs = np.append(fit.outputs, self.classes[new_outputs])
        weights = np.pad(fit.weights, (0, len(order)))
        extended = SparseFit(inputs, outputs, weights, fit.hessian)
        hessian = sample.compute_hessian(extended, features[inputs])
        linear_term = hessian @ weights - gradients[inputs, outputs] - RIDGE * weights
        count = int(SURPLUS_FACTOR * size) + bias_count
        selected = select_forward(
            hessian, linear_term, np.ones(len(inputs)), len(fit.inputs), count
        )
        fit = self._run_newton(extended._replace(hessian=hessian).select_weights(selected)).fit
        return self._run_newton(eliminate_backward(fit, size + bias_count, self.features.bits))

    def _score_fit(self, fit: SparseFit, inputs: np.ndarray) -> ScoredFit:
        """`inputs` has the feature of each weight of `fit`."""
        y = self.features.y
        scores = np.zeros((self.class_count, len(y)), np.float32)
        for output, block in _list_class_blocks(fit):
            scores[output] = fit.weights[block].astype(np.float32) @ inputs[block]
        scores -= scores.max(0)
        probabilities = np.exp(np.maximum(scores, MIN_LOGIT, out=scores), out=scores)
        label_probabilities = probabilities[y, np.arange(len(y))]
        error = float(np.mean(label_probabilities < 1))
        totals = probabilities.sum(0)
        probabilities /= totals
        roots = np.sqrt(label_probabilities / totals)
        loss = 2 * self.row_count * float(np.mean(1 - roots, dtype=np.float64))
        loss += RIDGE * float(fit.weights @ fit.weights) / 2
        return ScoredFit(fit, loss, error, probabilities, roots * (self.row_count / len(y)))

    def _compute_residuals(self, scored: ScoredFit) -> np.ndarray:
        """The (classes, rows) derivatives of the loss with respect to the scores."""
        residuals = scored.probabilities * scored.gradient_scales
        residuals[self.features.y, np.arange(len(self.features.y))] -= scored.gradient_scales
        return residuals

    def _draw_rows(self, scored: ScoredFit, size: int) -> _RowSample:
        """Draw each row with a probability proportional to the trace of its Hessian, up to 1."""
        probabilities = scored.probabilities
        traces = scored.gradient_scales * (probabilities * (1 - probabilities)).sum(0)
        expected_count = max(HESSIAN_ROWS_PER_WEIGHT * size, MIN_HESSIAN_ROWS)
        rates = np.minimum(traces * (expected_count / traces.sum()), 1)
        rows = np.flatnonzero(self.generator.random(len(rates)) < rates)
        return _RowSample(rows, scored.gradient_scales[rows] / rates[rows], probabilities[:, rows])

    def _compute_curvatures(
        self, fit: SparseFit, sample: _RowSample, features: np.ndarray
    ) -> np.ndarray:
        """The (features, classes) curvature along a new weight, if its class's weights adapt.

        Neighboring features are strongly correlated, so this Schur complement is far below the
        diagonal of the Hessian for many useful weights.
        """
        probabilities = sample.probabilities[self.classes]
        variances = sample.weights * probabilities * (1 - probabilities)
        curvatures = np.square(features) @ variances.T
        for column, output in enumerate(self.classes):
            inputs = fit.inputs[fit.outputs == output]
            cross = ((features[inputs] * variances[column]) @ features.T).astype(np.float64)
            block = add_ridge(cross[:, inputs], RIDGE)
            explained = np.sum(cross * np.linalg.solve(block, cross), 0)
            diagonal = curvatures[:, column]
            curvatures[:, column] = np.maximum(diagonal - explained, MIN_SCHUR_FRACTION * diagonal)
        return curvatures + RIDGE

    def _run_newton(self, fit: SparseFit) -> ScoredFit:
        """Take damped Newton steps. The first one uses `fit.hessian`."""
        fit = fit.select_weights(np.argsort(fit.outputs, stable=True))
        inputs = self.features.standardized[fit.inputs]
        scored = self._score_fit(fit, inputs)
        for step in range(NEWTON_STEPS):
            fit = scored.fit
            if step:
                sample = self._draw_rows(scored, len(inputs))
                fit = fit._replace(hessian=sample.compute_hessian(fit, inputs.take(sample.rows, 1)))
                scored = scored._replace(fit=fit)
            residuals = self._compute_residuals(scored)
            gradient = RIDGE * fit.weights
            for output, block in _list_class_blocks(fit):
                gradient[block] += inputs[block] @ residuals[output]
            direction = np.linalg.solve(fit.hessian, gradient)
            for step_size in STEP_SIZES:
                weights = fit.weights - step_size * direction
                trial = self._score_fit(fit._replace(weights=weights), inputs)
                if trial.loss < scored.loss:
                    scored = trial
                    break
        return scored
