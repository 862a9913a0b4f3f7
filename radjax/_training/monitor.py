"""The public entry point for risk bounds during training."""

import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike
lazy import optax
lazy import torch

from .._certificates.theorems.registry import validate_delta
from .._core import checks
from .._core.pytree import partition_pytree
from .._core.types import PyTree
from .._dependence.groups import TimeBlocks
from .._frameworks.detection import is_torch_module
from .._frameworks.packed_rows import RowPacking
from .._losses.base import AbstractLoss
from .._losses.classification import ZeroOne
from .._losses.evaluation import validate_loss
from .._ops.random import Key, get_key_words
from .complexity_estimator import ComplexityLowerEstimator, WarmStartState
from .holdout_bound import limit_evaluations
from .jax_metrics import measure_jax_model
from .loaders import is_loader
from .margin_metrics import Metrics
from .measurement import Measurement, MeasureOptions, Splits
from .measures.monitored import InitialWeights, copy_initial_weights
from .monitor_rows import MonitorRows
from .notices import MonitorWarning, describe_evaluation_limit, describe_omissions
from .penalty import compute_penalty
from .traceable_model import ApplyFunction, CallOptions
lazy from .lightning_callback import MonitorCallback
lazy from .logs.log import LogTarget
lazy from .torch_metrics import measure_torch_module
lazy from .transformation import wrap_optimizer

MAX_ESTIMATE_DRAW_COUNT = 1024
MAX_STEP_COUNT = 10**5
MAX_INTERVAL = 2**31 - 1
PACKAGE_DIRECTORY = str(Path(__file__).parents[1])


class _Settings(NamedTuple):
    """The static part of a monitor."""

    options: CallOptions
    packing: RowPacking | None
    max_evaluations: int


# An Equinox module would hash its arrays, so `jax.jit(monitor)` would fail.
@jax.tree_util.register_pytree_node_class
class Monitor:
    """Risk bounds and generalization measures for a model in training, from its current weights.

    `monitor(model)` returns a flat dict of JAX scalars: `bound`, an upper bound on the error or the
    loss on new rows; the terms of the best bound from the training rows; each theorem's own bound;
    and the weights' norms. `model` is an Equinox, Flax NNX or PyTorch module of any architecture, a
    list of weights, or any pytree with `apply`. A `MonitorWarning` says once what does not apply.

    With probability at least `1 - delta`, all bounds hold at every step of a run at once, including
    the step with the least bound. `bound_graph` holds for one architecture at a time.

    For a JAX model, a call compiles once for each model structure, does not wait for the device,
    and works under `jit`, `scan`, `vmap` and `grad`. A monitor is a pytree, so it can be an
    argument of a compiled function.

    Args:
        x: the training rows, as an array or a dict of arrays; or a loader of labeled batches, which
            is read once.
        y: their labels. With `estimate` or `measures` it may be None, and the bound is infinite.
        delta: the probability that any of the bounds fails.
        holdout: `(x_test, y_test)` or a loader. It adds `bound_holdout`, which is usually the
            tightest. These rows may choose the step or stop the run, but must not steer training.
        max_evaluations: the number of models for which `bound_holdout` holds at once. After that
            many, it is infinite. Calls under `jit`, `scan` or `vmap` are counted only by `watch`,
            for each run separately.
        loss: a loss from `rj.losses`, whose mean is bounded instead of the error.
        groups: the independent units, as for `certify`, which tests the rows in the same way.
        holdout_groups: the same for the held-out rows.
        measures: also report the result of `compute_measures`.
        initial_model: the model before training, for the measures. Its weights are copied.
        include_flatness: also report the flatness measures, which are far slower.
        spectral: also report `spectral_norm`, the product of the layers' spectral norms.
        estimate: also report `complexity_from_below`, a lower estimate of the complexity of the
            ball that contains the weights.
        draws: the number of sign vectors of that estimate, at least 2.
        steps: the number of its ascent steps from a warm start.
        key: the random seed of the searches.
        apply: `apply(params, row)`, if the model is a pytree of weights, as in Flax Linen or Haiku.
        classes: the label of each of the model's outputs, if that is not the sorted order of `y`.
        activation: the activation between the layers of a list of weights; "relu" by default.

    Raises:
        TypeError: if the monitor is constructed under a JAX transformation, or `y` is missing.
        ValueError: if the rows or labels are invalid, or the rows are not independent.

    Examples:
        >>> import numpy as np
        >>> import radjax as rj
        >>> y = np.arange(2000) % 2
        >>> x = np.random.default_rng(0).normal(4 * y[:, None] - 2, 0.5, (2000, 2))
        >>> metrics = rj.Monitor(x, y)(np.array([1.0, 1.0]))
        >>> float(metrics["training_error"]), bool(metrics["bound"] < 0.05)
        (0.0, True)
    """

    def __init__(
        self,
        x: ArrayLike | Iterable[Any],
        y: ArrayLike | None = None,
        *,
        delta: float = 0.05,
        holdout: tuple[Any, ArrayLike] | Iterable[Any] | None = None,
        max_evaluations: int = 100_000,
        loss: AbstractLoss | None = None,
        groups: ArrayLike | TimeBlocks | None = None,
        holdout_groups: ArrayLike | TimeBlocks | None = None,
        measures: bool = False,
        initial_model: PyTree | None = None,
        include_flatness: bool = False,
        spectral: bool = False,
        estimate: bool = False,
        draws: int = 4,
        steps: int = 2,
        key: Key = 0,
        apply: ApplyFunction | None = None,
        classes: ArrayLike | None = None,
        activation: str | None = None,
    ) -> None:
        is_sequential = hasattr(x, "layers") or is_torch_module(x)
        if callable(x) and (is_sequential or not is_loader(x)):
            raise TypeError(
                f"x must hold the training rows, but is a {type(x).__name__}; construct "
                "monitor = Monitor(x, y), and then call monitor(model)"
            )
        if checks.is_traced([data for data in (x, y, holdout) if not is_loader(data)]):
            raise TypeError(
                "x, y or holdout is traced; construct the Monitor outside jit, vmap and grad, "
                "from the whole training set, and call it inside"
            )
        checks.validate_flag("estimate", estimate)
        measure_options = MeasureOptions(
            checks.validate_flag("spectral", spectral),
            checks.validate_flag("measures", measures)
            | checks.validate_flag("include_flatness", include_flatness)
            | (initial_model is not None),
            include_flatness,
        )
        if checks.validate_count("draws", draws, MAX_ESTIMATE_DRAW_COUNT) < 2:
            raise ValueError(f"draws must be at least 2 for a standard error, but is {draws}")
        options = CallOptions.from_arguments(apply, activation)
        steps = checks.validate_count("steps", steps, MAX_STEP_COUNT)
        max_evaluations = checks.validate_count("max_evaluations", max_evaluations, MAX_INTERVAL)
        delta = validate_delta(delta)
        loss = None if loss is None or isinstance(loss, ZeroOne) else validate_loss(loss)
        with jax.ensure_compile_time_eval():
            key_words = np.asarray(get_key_words(key))
            reader = MonitorRows(groups, holdout_groups, classes, loss, key_words)
            training = reader.read_training(x, y)
            needs_labels = holdout is not None or loss is not None or include_flatness
            if training.y is None and (needs_labels or not (estimate or measure_options.measures)):
                raise TypeError(
                    "y is None, but a bound and an error need labels; "
                    "only estimate=True and measures=True work without them"
                )
            samples = Splits(training, None)
            if holdout is not None:
                samples = Splits(training, reader.read_holdout(holdout, training))
            estimator = ComplexityLowerEstimator(jnp.asarray(key_words), draws, steps)
            measurement = reader.build_measurement(
                samples, delta, max_evaluations, estimator if estimate else None, measure_options
            )
            if include_flatness and not measurement.has_classes:
                raise ValueError(f"include_flatness=True needs classes, but loss={loss!r} has none")
            self._initialize(_Settings(options, reader.packing, max_evaluations), measurement, None)
            if initial_model is not None:
                self._initial = copy_initial_weights(
                    self._capture(initial_model), measurement.probes
                )
        self._warn_once(reader.notices)

    def _initialize(
        self, settings: _Settings, measurement: Measurement, initial: InitialWeights | None
    ) -> None:
        self._settings = settings
        self._measurement = measurement
        self._initial = initial
        self._evaluation_count = 0
        self._issued_notices: set[str] = set()

    def _warn_once(self, notices: Iterable[str]) -> None:
        for notice in notices:
            if notice not in self._issued_notices:
                self._issued_notices.add(notice)
                warnings.warn(notice, MonitorWarning, skip_file_prefixes=(PACKAGE_DIRECTORY,))

    def _capture(self, model: PyTree) -> Any:
        model, options = self._settings.options.bind_packing(model, self._settings.packing)
        if is_torch_module(model):
            return model
        measurement = self._measurement
        has_raw_outputs = measurement.loss is not None
        return options.capture_model(model, measurement.probes, self._class_count, has_raw_outputs)

    def __call__(self, model: PyTree) -> Metrics:
        return self.update(model)[0]

    def update(
        self, model: PyTree, state: WarmStartState | None = None
    ) -> tuple[Metrics, WarmStartState | None]:
        """Compute the metrics, and continue the complexity estimate from an earlier call.

        Args:
            model: the current model.
            state: the second result of the previous call. With None, the ascent starts from random
                points and takes more steps.

        Returns:
            The metrics of `monitor(model)`, and the state for the next call, which is None without
            `estimate=True`.
        """
        metrics, state = self._measure(model, state)
        if "bound_holdout" not in metrics:
            return metrics, state
        if not checks.is_traced(metrics):
            self._evaluation_count += 1
        if self._evaluation_count <= (limit := self._settings.max_evaluations):
            return metrics, state
        self._warn_once([describe_evaluation_limit(limit)])
        return limit_evaluations(metrics, self._evaluation_count, limit), state

    def _measure(
        self, model: PyTree, state: WarmStartState | None
    ) -> tuple[Metrics, WarmStartState | None]:
        captured, measurement = self._capture(model), self._measurement
        if is_torch_module(captured):
            result, state = measure_torch_module(measurement, captured, self._initial, state)
        else:
            partitioned = partition_pytree(captured)
            result, state = measure_jax_model(measurement, partitioned, self._initial, state)
        self._warn_once(describe_omissions(measurement, result.metrics, result.omissions))
        return dict(sorted(result.metrics.items())), state

    def penalty(self, model: PyTree) -> Any:
        """Compute `penalty(model, x)` for the monitor's rows, with no pass over them.

        Args:
            model: the current model.

        Returns:
            A scalar that is differentiable in the weights: a tensor for a PyTorch module.
        """
        statistics, probes = self._measurement.alternatives[0], self._measurement.probes
        model, options = self._settings.options.bind_packing(model, self._settings.packing)
        return compute_penalty(
            model, options, probes, self._class_count, statistics.input_norms, statistics.bands
        )

    def watch(
        self,
        optimizer: optax.GradientTransformation,
        model: PyTree,
        *,
        every: int = 100,
        log: LogTarget | None = None,
    ) -> optax.GradientTransformationExtraArgs:
        """Wrap an Optax optimizer, so that its state holds the latest metrics.

        The metrics are for the weights just after an update, so this must be the outermost
        transformation.

        Args:
            optimizer: the optimizer to wrap. Its updates are unchanged.
            model: supplies what the parameters lack, such as activations and frozen layers.
            every: the number of updates between measurements.
            log: a `Log`, or a path or function for one, that receives each new set of metrics.

        Returns:
            An optimizer whose state has `metrics`, with their `step`, and `inner_state`.
        """
        interval = checks.validate_count("every", every, MAX_INTERVAL)
        return wrap_optimizer(
            self._measure, optimizer, model, interval, self._settings.max_evaluations, log
        )

    def callback(
        self,
        *,
        every: int | None = None,
        log: LogTarget | None = None,
        model: torch.nn.Module | None = None,
    ) -> Any:
        """Create a PyTorch Lightning callback that passes the metrics to the trainer.

        Args:
            every: the number of optimizer steps between measurements. By default there is one
                measurement after each epoch.
            log: a `Log`, or a path or function for one, that receives each new set of metrics.
            model: the part of the `LightningModule` that maps rows to scores, if its `forward` does
                not.

        Returns:
            A callback for `Trainer(callbacks=[...])`. Its metrics reach the trainer's loggers, and
            callbacks such as `ModelCheckpoint(monitor="bound")`.
        """
        interval = None if every is None else checks.validate_count("every", every, MAX_INTERVAL)
        return MonitorCallback(self.update, interval, log, model)

    @property
    def _class_count(self) -> int:
        """The number of outputs that the labels suggest, which disambiguates a list of weights."""
        measurement = self._measurement
        if measurement.loss:
            return measurement.loss.output_count
        return len(measurement.declared_classes or measurement.rows.training.labels)

    def __repr__(self) -> str:
        shape = self._measurement.rows.training.x.shape
        return f"Monitor({shape[0]:,} rows of shape {shape[1:]})"

    def tree_flatten(self) -> tuple[tuple[Measurement, InitialWeights | None], _Settings]:
        return (self._measurement, self._initial), self._settings

    @classmethod
    def tree_unflatten(
        cls, settings: _Settings, children: tuple[Measurement, InitialWeights | None]
    ) -> Monitor:
        monitor = object.__new__(cls)
        monitor._initialize(settings, *children)
        return monitor
