"""Quantization of a sparse fit: rounding to an integer lattice, then local search on it."""

import itertools
from typing import NamedTuple

import numpy as np

from ..codes.arithmetic_coder import compute_flag_bits
from ..codes.layers import USED_INPUT_PRIOR, QuantizedLayer, Readout
from ..codes.numbers import estimate_integer_bits
from .objective import CompressionObjective
from .sparse_regression import SparseFit

MAX_BATCH_SCORES = 2**22  # rows times classes times trials
MIN_TRIAL_COUNT, MAX_TRIAL_COUNT = 24, 512
MAX_LOCAL_SEARCH_STEPS, MAX_MOVE_COUNT = 30, 2048
TIE_RTOL = 2.0**-21  # of a bound on the scores; above their rounding error in float32


class FeatureSet(NamedTuple):
    """The candidate inputs of a readout, on rows that are sorted by class.

    Feature 0 is the constant 1, whose weights are the biases.
    """

    standardized: np.ndarray  # (features, rows) float32
    means: np.ndarray
    stds: np.ndarray
    bits: np.ndarray  # what each feature adds to the code if it is used
    y: np.ndarray

    @classmethod
    def from_values(cls, values: np.ndarray, bits: np.ndarray, y: np.ndarray) -> FeatureSet:
        means = values.mean(0)
        centered = values - means
        stds = np.sqrt(np.einsum("ij,ij->j", centered, centered) / len(values))
        stds = np.where(stds > 1e-12 * np.abs(means), stds, 0)
        centered /= np.where(stds > 0, stds, np.inf)
        standardized = np.ones((len(means) + 1, len(values)), np.float32)
        standardized[1:] = centered.astype(np.float32).T
        return cls(standardized, np.append(0, means), np.append(1, stds), np.append(0, bits), y)

    @classmethod
    def standardize_in_place(cls, table: np.ndarray, y: np.ndarray) -> FeatureSet:
        """`table` is (features, rows) float32, with the constant first. No feature has bits."""
        means, stds = np.zeros(len(table)), np.ones(len(table))
        for index, values in enumerate(table[1:], 1):
            means[index] = mean = values.mean()
            stds[index] = std = values.std() if np.ptp(values) else 0
            values -= mean
            values /= std or np.inf
        return cls(table, means, stds, np.zeros(len(table)), y)


class Lattice:
    """The integer readouts with the sparsity pattern of `fit` and a step for each feature.

    A point is a vector of integers in the order of `fit.weights`, so its biases come first. A
    batch is a (points, weights) array. The steps are `2^exponents`, with 1 for the constant.
    """

    def __init__(
        self,
        features: FeatureSet,
        fit: SparseFit,
        exponents: np.ndarray,
        objective: CompressionObjective,
    ) -> None:
        self.features = features
        self.fit = fit
        self.exponents = exponents
        self.objective = objective
        self.bias_count = int(np.sum(fit.inputs == 0))
        # For each weight, the mean and the standard deviation of its feature times its step.
        self.means = np.ldexp(features.means, exponents)[fit.inputs]
        self.stds = np.ldexp(features.stds, exponents)[fit.inputs]
        self.max_magnitudes = np.array(
            [np.abs(features.standardized[index]).max() for index in fit.inputs]
        )
        self.max_batch_size = MAX_BATCH_SCORES / len(features.y) / objective.class_count

    def _compute_mean_scores(self, batch: np.ndarray) -> np.ndarray:
        """The (points, biases) scores at the features' means, without the biases."""
        outputs = self.fit.outputs
        return (batch * self.means) @ (outputs[:, None] == outputs[: self.bias_count])

    def round_fit(self, generator: np.random.Generator) -> np.ndarray:
        """Return a batch of roundings of the fit, each at a different global scale.

        This is Babai's nearest-plane algorithm in the metric of the Hessian: the weights are
        rounded one at a time, least salient first, and the remaining ones compensate for each
        error. A weight moves one more step toward zero if the bits saved outweigh the added loss,
        at a rate-distortion multiplier that is random for each trial. Later trials add dither.
        """
        fit = self.fit
        bias_count = self.bias_count
        weight_count = len(fit.weights) - bias_count
        inverse = np.linalg.inv(fit.hessian)
        saliency = np.square(fit.weights) / np.diag(inverse)
        order = np.append(bias_count + np.argsort(saliency[bias_count:]), np.arange(bias_count))
        cholesky = np.linalg.cholesky(inverse[np.ix_(order, order)], upper=True)
        stds = np.maximum(self.stds, 1e-300)

        # The scales range from the typical weight down to the typical tolerable rounding error.
        magnitudes = np.abs(fit.weights / stds)
        if weight_count:
            tolerances = (np.diag(cholesky) / stds[order])[:weight_count]
            max_scale = 2 * np.sqrt(np.square(magnitudes[bias_count:]).mean()) + 1e-9
            min_scale = min(max_scale / 4, 4 * np.median(tolerances))
        else:
            max_scale = 2 * magnitudes.max() + 1e-9
            min_scale = max_scale / 2
        trial_count = int(np.clip(self.max_batch_size, MIN_TRIAL_COUNT, MAX_TRIAL_COUNT))
        scales = generator.permutation(np.geomspace(min_scale, max_scale, trial_count))
        loss_per_bit = np.exp2(generator.uniform(-3, 2, trial_count))
        dither = generator.uniform(0, 0.4, trial_count)
        dither[: 2 * MIN_TRIAL_COUNT] = 0

        points, residuals = np.zeros((2, len(order), trial_count))
        for rank, index in enumerate(order[:weight_count]):
            step = scales * stds[index]
            target = (fit.weights[index] - cholesky[:rank, rank] @ residuals[:rank]) / step
            nearest = np.rint(target + dither * generator.standard_normal(trial_count))
            shrunk = nearest - np.sign(nearest)
            added_loss = np.square(target - shrunk) - np.square(target - nearest)
            added_loss *= np.square(step / cholesky[rank, rank]) / 2
            saved_bits = np.where(shrunk == 0, 5, 3 / np.maximum(np.abs(shrunk), 1))
            is_shrunk = (added_loss > 0) & (added_loss < loss_per_bit * saved_bits)
            points[index] = np.where(is_shrunk, shrunk, nearest)
            residuals[rank] = (target - points[index]) * step / cholesky[rank, rank]

        # The fit's biases are for centered features, and a readout's are for the raw ones.
        biases = fit.weights[:bias_count, None] - cholesky[:, weight_count:].T @ residuals
        biases = biases / scales - self._compute_mean_scores(points.T).T
        points[:bias_count] = np.rint(biases + dither * generator.standard_normal(biases.shape))
        return np.unique(points.T.clip(-(2.0**50), 2.0**50), axis=0)

    def compute_errors(self, batch: np.ndarray) -> np.ndarray:
        """The error rate of each point. A tie goes to the lowest class index, as in a model.

        Standardizing the features rounds them, so scores within the rounding error are tied.
        """
        y = self.features.y
        weights = batch * self.stds
        weights[:, : self.bias_count] += self._compute_mean_scores(batch)
        weights = weights.astype(np.float32)
        tolerances = TIE_RTOL * (np.abs(weights) @ self.max_magnitudes)[:, None]
        class_starts = np.searchsorted(y, np.arange(self.objective.class_count + 1))
        # Each row's score for its label, and its largest ones for lower and higher class indices.
        label, lower, higher = np.full((3, len(batch), len(y)), -np.inf, np.float32)
        for output, (start, stop) in enumerate(itertools.pairwise(class_starts)):
            mask = self.fit.outputs == output
            scores = weights[:, mask] @ self.features.standardized[self.fit.inputs[mask]]
            label[:, start:stop] = scores[:, start:stop]
            np.maximum(lower[:, stop:], scores[:, stop:], out=lower[:, stop:])
            np.maximum(higher[:, :start], scores[:, :start], out=higher[:, :start])
        lower += tolerances
        higher -= tolerances
        return np.count_nonzero((label <= lower) | (label < higher), axis=1) / len(y)

    def estimate_bounds(self, batch: np.ndarray) -> np.ndarray:
        """The objective for each point."""
        return self.objective.estimate_bound(self.compute_errors(batch), self.estimate_bits(batch))

    def estimate_bits(self, batch: np.ndarray) -> np.ndarray:
        """Approximate each point's code length, in the shorter of the sparse and dense encoding."""
        bias_count = self.bias_count
        inputs = np.unique(self.fit.inputs[bias_count:])
        is_used = np.abs(batch) @ (self.fit.inputs[:, None] == inputs) > 0
        used_counts = is_used.sum(1)
        bits = estimate_integer_bits(batch[:, bias_count:], used_counts * bias_count)
        bits += estimate_integer_bits(batch[:, :bias_count], bias_count)
        if self.features.bits.any():  # unused features are deleted, so there is no mask to code
            return bits + is_used @ self.features.bits[inputs]
        bits = bits + compute_flag_bits(used_counts, len(self.exponents) - 1, USED_INPUT_PRIOR) + 2
        if np.ptp(self.exponents[1:]):
            bits += 3 * used_counts
        if self.exponents.any():
            return bits
        return np.minimum(bits, estimate_integer_bits(batch, len(self.exponents) * bias_count))

    def run_local_search(self, point: np.ndarray) -> np.ndarray:
        """Minimize the objective by steepest descent from `point`.

        A move changes one or two integers by 1, and may shift the biases to keep the mean scores.
        If there are too many such moves, only one integer changes, or only one bias.
        """
        max_move_count = min(4 * self.max_batch_size, MAX_MOVE_COUNT)
        if 2 * self.bias_count > max_move_count:
            return point
        size = len(point)
        axes = np.eye(self.bias_count if 2 * size > max_move_count else size, size)
        moves: np.ndarray = np.vstack([axes, -axes])
        if (2 * size) ** 2 < max_move_count:
            moves = np.vstack([moves, (moves[:, None] + moves).reshape(-1, size)])
        compensated = moves.copy()
        compensated[:, : self.bias_count] -= np.rint(self._compute_mean_scores(moves))
        moves = np.unique(np.vstack([moves, compensated]), axis=0)
        moves = np.vstack([np.zeros(size), moves])
        for _ in range(MAX_LOCAL_SEARCH_STEPS):
            best_index = self.estimate_bounds(point + moves).argmin()
            if best_index == 0:
                break
            point = point + moves[best_index]
        return point

    def build_readout(self, point: np.ndarray) -> Readout:
        """The readout for `point`, with every input marked as used."""
        class_count = self.objective.class_count
        classes = self.fit.outputs[: self.bias_count]
        table = np.zeros((len(self.exponents), class_count), np.int64)
        table[self.fit.inputs, self.fit.outputs] = point
        layer = QuantizedLayer.from_table(np.roll(table[:, classes], -1, 0), self.exponents[1:])
        # The class without weights, or `class_count` if there is none.
        output_layout = min(set(range(class_count + 1)) - set(classes))
        return Readout(layer, output_layout, class_count)
