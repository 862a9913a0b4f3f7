"""Losses of real predictions, which are clipped to the labels' range of length D."""

import abc
import math
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from .._core import checks
from .._core.array_api import get_namespace
from .._core.arrays import convert_losslessly, convert_to_array, copy_arrays
from .._core.types import AnyArray, Numeric
from .base import AbstractLoss, validate_positive

HUBER_BISECTION_STEPS = 30


class RegressionLoss(AbstractLoss):
    """A convex function of the residual. Clipping is 1-Lipschitz, so it keeps the constant."""

    has_proved_range: ClassVar[bool] = True
    target_range: np.ndarray

    def __init__(self, target_range: tuple[float, float]) -> None:
        low, high = checks.validate_interval("target_range", target_range)
        if low == high:
            raise ValueError(f"target_range must have low < high, but is ({low:g}, {high:g})")
        self.target_range = np.array([low, high])

    @abc.abstractmethod
    def compute_residual_loss(self, residual: Any) -> Any:
        """Compute the loss of the label minus the prediction."""

    @abc.abstractmethod
    def find_best_constant(self, labels: np.ndarray, weights: np.ndarray) -> float | np.floating:
        """Return the prediction with the least mean loss, for the labels of one output."""

    @abc.abstractmethod
    def _compute_limits(self, length: float) -> tuple[float, float]:
        """Return the largest slope and the largest value, for residuals up to `length`."""

    @property
    def _limits(self) -> tuple[float, float]:
        return self._compute_limits(float(self.target_range[1] - self.target_range[0]))

    def __call__(self, prediction: ArrayLike, label: ArrayLike) -> Array:
        values = jnp.asarray(prediction) * 1.0
        low, high = jnp.asarray(self.target_range, values.dtype)
        return self.compute_residual_loss(
            jnp.asarray(label, values.dtype) - values.clip(low, high)
        ).mean()

    def compute_batch(self, outputs: Any, labels: Any) -> Any:
        xp = get_namespace(outputs, labels)
        low, high = xp.asarray(self.target_range, outputs.dtype)
        targets = xp.asarray(labels, outputs.dtype).reshape(len(outputs), -1)
        return self.compute_residual_loss(targets - xp.clip(outputs, low, high)).mean(1)

    def minimize_constant(
        self, labels: np.ndarray, output_count: int, weights: np.ndarray
    ) -> float | np.floating:
        targets = np.asarray(labels, np.float64).reshape(len(labels), -1)
        constant = [self.find_best_constant(column, weights) for column in targets.T]
        return weights @ self.compute_residual_loss(targets - np.array(constant)).mean(1)

    @property
    def value_range(self) -> tuple[float, float]:
        """From 0 to the loss of a prediction at one end of `target_range` for the other."""
        return 0.0, self._limits[1]

    def get_lipschitz(self, output_count: int) -> Numeric:
        """A mean of K losses changes by L |change|_1 / K, which is below L |change|_2 / sqrt K."""
        return self._limits[0] / math.sqrt(output_count)

    def encode_labels(self, y: ArrayLike, output_count: int) -> AnyArray:
        labels = copy_arrays(convert_to_array("y", y))
        if math.prod(labels.shape[1:]) != output_count:
            raise ValueError(
                f"y must have one label for each row and output, but has shape {labels.shape} "
                f"for a class with output_count={output_count}"
            )
        labels = labels.reshape(-1, output_count) if output_count > 1 else labels.ravel()
        if checks.is_traced(labels):
            low, high = self.target_range
            return jnp.where((low <= labels) & (labels <= high), labels, jnp.nan)
        self.check_labels("y", labels)
        return convert_losslessly(labels)

    def check_labels(self, name: str, labels: AnyArray) -> None:
        """Raise ValueError if a label is outside `target_range`."""
        low, high = self.target_range
        min_label, max_label = np.min(labels), np.max(labels)
        # As Python floats, the limits are compared in the labels' own precision.
        if min_label < float(low) or max_label > float(high):
            raise ValueError(
                f"{name} has labels from {min_label:g} to {max_label:g}, outside "
                f"target_range=({low:g}, {high:g}); widen target_range to every possible label"
            )


class Absolute(RegressionLoss):
    """The loss `|y - f|`. It is at most the length D of `target_range`, and 1-Lipschitz.

    Args:
        target_range: `(low, high)`, which contains every possible label.

    Examples:
        >>> from radjax import losses
        >>> float(losses.Absolute((0, 10))(12.0, 7))
        3.0
    """

    def compute_residual_loss(self, residual: Any) -> Any:
        return abs(residual)

    def find_best_constant(self, labels: np.ndarray, weights: np.ndarray) -> float | np.floating:
        return _compute_quantile(labels, weights, 0.5)

    def _compute_limits(self, length: float) -> tuple[float, float]:
        return 1.0, length


class Squared(RegressionLoss):
    """The loss `(y - f)^2`. For a `target_range` of length D, it is at most D^2, and 2D-Lipschitz.

    Args:
        target_range: `(low, high)`, which contains every possible label.

    Examples:
        >>> from radjax import losses
        >>> loss = losses.Squared((-1, 1))
        >>> loss.value_range, loss.lipschitz
        ((0.0, 4.0), 4.0)
    """

    def compute_residual_loss(self, residual: Any) -> Any:
        return get_namespace(residual).square(residual)

    def find_best_constant(self, labels: np.ndarray, weights: np.ndarray) -> float | np.floating:
        return weights @ labels

    def _compute_limits(self, length: float) -> tuple[float, float]:
        return 2 * length, length**2


class Huber(RegressionLoss):
    """The loss `r^2 / 2` of a residual `r` up to `threshold`, continued linearly beyond it.

    With `t` the smaller of `threshold` and the length D of `target_range`, it is at most
    `t (D - t / 2)`, and t-Lipschitz.

    Args:
        target_range: `(low, high)`, which contains every possible label.
        threshold: the positive residual at which the loss becomes linear.

    Examples:
        >>> from radjax import losses
        >>> float(losses.Huber((0, 10), threshold=1.0)(2.0, 5))
        2.5
    """

    threshold: np.ndarray

    def __init__(self, target_range: tuple[float, float], threshold: float = 1.0) -> None:
        super().__init__(target_range)
        number = checks.validate_real("threshold", threshold)
        self.threshold = np.asarray(validate_positive("threshold", number))

    def compute_residual_loss(self, residual: Any) -> Any:
        xp = get_namespace(residual)
        slope = xp.minimum(abs(residual), xp.asarray(self.threshold, residual.dtype))
        return slope * (abs(residual) - slope / 2)

    def find_best_constant(self, labels: np.ndarray, weights: np.ndarray) -> float | np.floating:
        """Bisect on the derivative, which is minus the mean of the clipped residuals."""
        low, high = labels.min(), labels.max()
        for _ in range(HUBER_BISECTION_STEPS):
            middle = (low + high) / 2
            is_below = weights @ (labels - middle).clip(-self.threshold, self.threshold) > 0
            low, high = (middle, high) if is_below else (low, middle)
        return low

    def _compute_limits(self, length: float) -> tuple[float, float]:
        slope = min(float(self.threshold), length)
        return slope, slope * (length - slope / 2)


class Pinball(RegressionLoss):
    """The loss `max(q r, (q - 1) r)` of the residual `r = y - f`, whose minimizer is a quantile.

    With `L = max(q, 1 - q)`, it is L-Lipschitz, and at most L times the length of `target_range`.

    Args:
        target_range: `(low, high)`, which contains every possible label.
        quantile: `q`, strictly between 0 and 1.

    Examples:
        >>> from radjax import losses
        >>> float(losses.Pinball((0, 10), quantile=0.75)(2.0, 6))
        3.0
    """

    quantile: np.ndarray

    def __init__(self, target_range: tuple[float, float], quantile: float = 0.5) -> None:
        super().__init__(target_range)
        self.quantile = np.asarray(checks.validate_fraction("quantile", quantile))

    def compute_residual_loss(self, residual: Any) -> Any:
        xp = get_namespace(residual)
        quantile = xp.asarray(self.quantile, residual.dtype)
        return xp.maximum(quantile * residual, (quantile - 1) * residual)

    def find_best_constant(self, labels: np.ndarray, weights: np.ndarray) -> float | np.floating:
        return _compute_quantile(labels, weights, float(self.quantile))

    def _compute_limits(self, length: float) -> tuple[float, float]:
        slope = float(max(self.quantile, 1 - self.quantile))
        return slope, slope * length


def _compute_quantile(labels: np.ndarray, weights: np.ndarray, level: float) -> np.floating:
    return np.quantile(labels, level, method="inverted_cdf", weights=weights)
