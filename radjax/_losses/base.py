"""What every loss provides, and a user's own loss."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from .._core import checks
from .._core.arrays import convert_losslessly, convert_to_array, copy_arrays
from .._core.module import Module
from .._core.types import AnyArray, Numeric
from .._ops.program import allow_promotion

LABEL_NAMES = {"y", "y_true", "label", "labels", "target", "targets"}
CONSTANT_GRID_SIZE = 17
CONSTANT_REFINEMENT_COUNT = 3
MAX_CONSTANT_SEARCH_LABELS = 1024
CONSTANT_SCORE_SCALES = (1.0, 100.0)


class AbstractLoss(Module):
    has_proved_range: ClassVar[bool] = False  # if not, `value_range` is checked on every value

    @abc.abstractmethod
    def __call__(self, prediction: ArrayLike, label: ArrayLike) -> Array:
        """Compute the loss on one row."""

    @property
    @abc.abstractmethod
    def value_range(self) -> tuple[float, float]:
        """The interval `(low, high)` that contains every value of the loss."""

    @property
    def lipschitz(self) -> Numeric | None:
        """The Lipschitz constant in a single prediction, or None if the loss has none."""
        return self.get_lipschitz(1)

    @abc.abstractmethod
    def get_lipschitz(self, output_count: int) -> Numeric | None:
        """Return the Lipschitz constant in the Euclidean norm of `output_count` predictions."""

    def encode_labels(self, y: ArrayLike, output_count: int) -> AnyArray:
        """Validate `y` for a class with `output_count` outputs, and copy it for `__call__`."""
        return copy_labels(y)

    def compute_batch(self, outputs: Any, labels: Any) -> Any:
        """Compute the loss on each row of finite `outputs`, of shape (n, K).

        NumPy arguments give a NumPy result, computed in float64.
        """
        predictions = outputs[:, 0] if outputs.shape[1] == 1 else outputs
        if checks.is_traced(outputs, labels):
            values = jax.vmap(self)(predictions, labels).astype(outputs.dtype)
        else:
            with jax.ensure_compile_time_eval(), jax.enable_x64(True), allow_promotion():
                try:
                    values = jax.vmap(self)(predictions, labels)
                except TypeError, IndexError:
                    # The function uses NumPy or Python's control flow.
                    values = [
                        self._call_on_host(*row) for row in zip(predictions, labels, strict=True)
                    ]
                values = np.asarray(values, np.float64)
        if values.size != len(outputs):
            raise ValueError(
                f"{self!r} must return one number for a row, but returns shape {values.shape[1:]} "
                f"for a prediction of shape {predictions.shape[1:]}"
            )
        return values.reshape(-1)

    def _call_on_host(self, prediction: ArrayLike, label: ArrayLike) -> ArrayLike:
        return self(prediction, label)

    def minimize_constant(
        self, labels: np.ndarray, output_count: int, weights: np.ndarray
    ) -> float | np.floating:
        """Return the least mean loss of a constant prediction, for `weights` that add up to 1.

        This default is a search, on at most MAX_CONSTANT_SEARCH_LABELS quantiles of the labels. A
        single output is searched on a grid around the labels' range, which is refined. Several
        outputs are tried at the mean label, or at scores for the labels' frequencies.
        """
        distinct, inverse = np.unique(labels, axis=0, return_inverse=True)
        frequencies = np.bincount(inverse.ravel(), weights)
        levels = (np.arange(MAX_CONSTANT_SEARCH_LABELS) + 0.5) / MAX_CONSTANT_SEARCH_LABELS
        quantiles = distinct[np.searchsorted(frequencies.cumsum(), levels)]

        def compute_losses(constants: np.ndarray, rows: np.ndarray) -> np.ndarray:
            outputs = constants.reshape(-1, output_count).repeat(len(rows), 0)
            with np.errstate(all="ignore"):
                values = self.compute_batch(outputs, np.concatenate([rows] * len(constants)))
            # A constant outside the function's domain is not a candidate.
            low, high = self.value_range
            return np.nan_to_num(values, nan=high).clip(low, high).reshape(len(constants), -1)

        def select_best(constants: np.ndarray) -> np.ndarray:
            return constants[compute_losses(constants, quantiles).mean(1).argmin()]

        if output_count == 1:
            low, high = float(distinct.min()), float(distinct.max())
            radius = 2 * (high - low) or 1.0
            best = np.asarray((low + high) / 2)
            # The labels themselves are the only good constants for a loss that tests equality.
            stride = MAX_CONSTANT_SEARCH_LABELS // CONSTANT_GRID_SIZE
            frequent = np.append(quantiles[::stride].ravel(), distinct[frequencies.argmax()])
            for _ in range(CONSTANT_REFINEMENT_COUNT):
                grid = best + np.linspace(-radius, radius, CONSTANT_GRID_SIZE)
                best = select_best(np.append(grid, frequent))
                radius *= 2 / (CONSTANT_GRID_SIZE - 1)
        elif distinct[0].size == output_count:
            vectors = distinct.reshape(len(distinct), -1)
            mode = vectors[frequencies.argmax()]
            best = select_best(np.stack([frequencies @ vectors, np.median(vectors, 0), mode]))
        else:
            is_class = distinct.reshape(len(distinct), -1)[:, :1] == np.arange(output_count)
            priors = frequencies @ is_class
            one_hot = np.eye(1, output_count, priors.argmax())[0]
            scores = [priors, np.log(np.maximum(priors, 1e-30))]
            scores += [scale * one_hot for scale in CONSTANT_SCORE_SCALES]
            scores.append(np.full(output_count, np.average(labels.reshape(len(labels), -1)[:, 0])))
            best = select_best(np.stack(scores))
        return compute_losses(best[None], distinct)[0] @ frequencies

    def __repr__(self) -> str:
        name = type(self).__name__
        if checks.is_traced(self):
            return name
        arguments = (getattr(self, field.name) for field in dataclasses.fields(self))
        return f"{name}({', '.join(map(_format_argument, arguments))})"


def _format_argument(value: Any) -> str:
    if np.ndim(value) == 0:
        return f"{value:g}"
    if np.ndim(value) == 1:
        return f"({value[0]:g}, {value[1]:g})"
    return f"{len(value)} classes"


class Loss(AbstractLoss):
    """A loss of your own, with its range and optionally its Lipschitz constant.

    The upper bounds assume both. They are checked on sampled values, which can refute them but not
    prove them.

    Args:
        function: `function(prediction, label)` for one row, written with `jax.numpy`.
        value_range: `(low, high)`, which the function never leaves.
        lipschitz: a Lipschitz constant in the prediction; for a vector, in its Euclidean norm.

    Examples:
        >>> import jax.numpy as jnp
        >>> from radjax import losses
        >>> def compute_tanh_loss(prediction, label):
        ...     return 1 - jnp.tanh(prediction * label)
        >>> loss = losses.Loss(compute_tanh_loss, value_range=(0, 2), lipschitz=1)
        >>> float(loss(0.0, 1))
        1.0
    """

    function: Callable[[Any, Any], ArrayLike]
    limits: np.ndarray
    constant: AnyArray | None

    def __init__(
        self,
        function: Callable[[Array, Array], ArrayLike],
        value_range: tuple[float, float],
        lipschitz: Numeric | None = None,
    ) -> None:
        if not callable(function):
            raise TypeError(f"function must be callable, not {type(function).__name__}")
        self.function = copy_arrays(function)
        self.limits = np.array(checks.validate_interval("value_range", value_range))
        self.constant = (
            None if lipschitz is None else checks.validate_radius("lipschitz", lipschitz)
        )

    def __call__(self, prediction: ArrayLike, label: ArrayLike) -> Array:
        return jnp.asarray(self._call_on_host(prediction, label))

    def _call_on_host(self, prediction: ArrayLike, label: ArrayLike) -> ArrayLike:
        arguments = (label, prediction) if takes_label_first(self.function) else (prediction, label)
        return self.function(*arguments)

    @property
    def value_range(self) -> tuple[float, float]:
        """The declared range."""
        return float(self.limits[0]), float(self.limits[1])

    def get_lipschitz(self, output_count: int) -> Numeric | None:
        return self.constant

    def __repr__(self) -> str:
        return f"Loss({get_function_name(self.function, 'function')})"


def copy_labels(y: ArrayLike) -> AnyArray:
    """Copy numeric labels. Integers stay integers if they fit in 32 bits."""
    labels = copy_arrays(convert_to_array("y", y))
    if labels.dtype == bool:
        return jnp.array(labels)
    is_integral = jnp.issubdtype(labels.dtype, jnp.integer)
    if is_integral and (checks.is_traced(labels) or abs(labels).max() < 2**31):
        return jnp.array(labels, jnp.int32)
    return convert_losslessly(labels)


def get_function_name(function: object, default: str) -> str:
    name = getattr(function, "__name__", "")
    return name if name.isidentifier() else default


def takes_label_first(loss: Callable[..., ArrayLike]) -> bool:
    """In `loss(y, t)`, y is as often the prediction as the label, so that keeps the usual order."""
    try:
        first, second, *_ = checks.get_signature(loss).parameters
    except ValueError:
        return False
    return first in LABEL_NAMES and second not in (*LABEL_NAMES, "t")


def validate_positive(name: str, value: object) -> AnyArray:
    number = checks.validate_radius(name, value)
    if not checks.is_traced(number) and number == 0:
        raise ValueError(f"{name} must be positive, but is 0")
    return number
