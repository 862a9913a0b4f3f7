"""A monitor's data on the device, and the metrics that follow from a model's values on it."""

import dataclasses
from collections.abc import Hashable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._certificates.candidate import compute_chance_error
from .._certificates.holdout import encode_holdout_labels
from .._certificates.loss_bounds.complexity import bound_network_losses
from .._core.module import Module
from .._core.pytree import stack_leaves
from .._dependence.units import Units
from .._graph.enclosure import replace_nan_with_inf
from .._losses.classification import ClassificationLoss
from .._models.dense_network import DenseNetwork
from .._models.labels import Labels, encode_labels
from .._models.output_map import OutputMap
from .complexity_estimator import ComplexityLowerEstimator
from .graph_bound import GraphClass
from .holdout_bound import HOLDOUT_DELTA_WEIGHT, HoldoutBound
from .loss_metrics import MonitoredLoss, convert_loss_terms, is_network_consistent
from .margin_metrics import (
    Metrics,
    RowStatistics,
    compute_margin_metrics,
    compute_row_margins,
    create_unbounded_metrics,
    select_best_theorem,
)
from .measures.monitored import (
    CapturedModel,
    InitialWeights,
    LabeledMargins,
    compute_flatness_measures,
    compute_weight_measures,
)
from .output_metrics import OutputKind, compute_graph_metrics, compute_output_margins
from .rows import LabeledRows

BASIC_NORMS = ("frobenius_norm", "path_norm", "spectral_norm")


@dataclasses.dataclass(frozen=True)
class MeasureOptions:
    """The arguments `spectral`, `measures` and `include_flatness` of a monitor."""

    spectral: bool
    measures: bool
    flatness: bool


class Splits(NamedTuple):
    """One value for the training rows, and one for the held-out rows or else None."""

    training: Any
    holdout: Any


class Measurement(Module):
    """The rows, and all that depends only on them. Only their shapes and labels are static.

    Attributes:
        rows: the `LabeledRows`. Their labels are placeholders unless `has_classes`.
        probes: a few training rows, on which a representation is compared with its model.
        alternatives: the statistics for each choice of independent units. The penalty and the
            complexity estimate use the first.
        holdout_units: the `Units` of the reported holdout error, or None.
        holdout_bound: None without held-out rows, or if they failed a test.
        loss: None for the classification error.
        log_inverse_delta: ln(1/delta). It is infinite if the training rows give no bound.
        estimator: computes `complexity_from_below`, if that is requested.
        key_words: the seed of the flatness searches.
        has_classes: whether the labels are classes.
        declared_classes: as in `Labels`.
        categories: as in `Labels`.
    """

    rows: Splits
    probes: Array
    alternatives: tuple[RowStatistics, ...]
    holdout_units: Any
    holdout_bound: HoldoutBound | None
    loss: MonitoredLoss | None
    log_inverse_delta: Array
    estimator: ComplexityLowerEstimator | None
    key_words: Array
    has_classes: bool = eqx.field(static=True)
    declared_classes: tuple[Hashable, ...] | None = eqx.field(static=True)
    categories: tuple[Hashable, ...] | None = eqx.field(static=True)
    options: MeasureOptions = eqx.field(static=True)

    def encode_labels(self, class_count: int) -> Splits:
        """Return the class index of each distinct training label, and of each held-out one."""
        training, holdout = self.rows
        labels = np.array(training.labels)
        classes = Labels(labels, self.declared_classes, self.categories).resolve_classes(
            class_count
        )
        holdout_indices = holdout and encode_holdout_labels(classes, np.array(holdout.labels))
        return Splits(encode_labels(classes, labels), holdout_indices)

    def get_class_indices(self, output_count: int) -> Splits:
        """Return the class index of each row."""
        pairs = zip(self.rows, self.encode_labels(max(output_count, 2)), strict=True)
        return Splits(*(rows and rows.get_class_indices(indices) for rows, indices in pairs))

    def measure_network(
        self, network: DenseNetwork, output_map: OutputMap | None, is_consistent: Any
    ) -> tuple[Metrics, LabeledMargins]:
        """Return the error bounds of a dense network, and its margins on the training rows.

        Compiled code cannot raise for a misread model. Unless `is_consistent`, every row counts as
        an error instead.
        """
        dtype = network.weights[0].dtype
        indices = self.encode_labels(network.class_count)

        def compute_margins(rows: LabeledRows, indices: np.ndarray, minimum_only: bool) -> Array:
            margins = compute_row_margins(network, output_map, rows, indices, minimum_only)
            return jnp.where(is_consistent, margins, -jnp.inf)

        margins = compute_margins(self.rows.training, indices.training, bool(network.activations))
        alternatives = [statistics.astype(dtype) for statistics in self.alternatives]
        metrics = compute_margin_metrics(
            network, margins, alternatives, self.log_inverse_delta.astype(dtype)
        )
        metrics["guessing_error"] = jnp.asarray(compute_chance_error(network.class_count), dtype)
        if self.rows.holdout:
            holdout_margins = compute_margins(self.rows.holdout, indices.holdout, True)
            metrics = self._add_holdout_error(metrics, holdout_margins[:, 0])
        class_indices = self.rows.training.get_class_indices(indices.training)
        return metrics, LabeledMargins(margins.min(1), class_indices)

    def measure_outputs(
        self,
        outputs: Splits,
        graph_classes: list[GraphClass],
        network: DenseNetwork | None,
        has_final_sigmoid: bool,
    ) -> Metrics:
        """Return the bounds of any model, from its outputs of shape (rows, outputs).

        Args:
            outputs: those for the training rows, and for the held-out rows.
            graph_classes: one for each of `alternatives`, or none if the graph gives no bound.
            network: for a loss, the model with its raw outputs, if it is a dense network.
            has_final_sigmoid: whether the model's last operation is a sigmoid.
        """
        kind = OutputKind.from_outputs(outputs.training, has_final_sigmoid)
        if self.loss:
            return self._measure_losses(self.loss, outputs, graph_classes, network, kind)
        dtype, output_count = outputs.training.dtype, outputs.training.shape[1]
        indices = self.get_class_indices(output_count)
        margins = compute_output_margins(outputs.training, indices.training, kind)
        error = _compute_mean(margins <= 0, self.alternatives[0].units, dtype)
        metrics = create_unbounded_metrics(error, dtype)
        if graph_classes:
            log_inverse_delta = self.log_inverse_delta.astype(dtype)
            tables = [
                compute_graph_metrics(margins, case.astype(dtype).units, cls, log_inverse_delta)
                for case, cls in zip(self.alternatives, graph_classes, strict=True)
            ]
            metrics = select_best_theorem(["bound_graph"], jax.tree.map(jnp.atleast_1d, tables))
        metrics["guessing_error"] = jnp.asarray(compute_chance_error(max(output_count, 2)), dtype)
        if self.rows.holdout:
            margins = compute_output_margins(outputs.holdout, indices.holdout, kind)
            metrics = self._add_holdout_error(metrics, margins)
        return metrics

    def compute_measures(
        self, model: CapturedModel, initial: InitialWeights | None, margins: Any, metrics: Metrics
    ) -> Metrics:
        """Return the requested measures, or else the basic norms that `metrics` lacks."""
        options = self.options
        if not options.measures:
            if "frobenius_norm" in metrics:
                return {}
            measures = compute_weight_measures(
                model, None, self.probes, None, options.spectral, self.has_classes
            )
            return {name: measures[name] for name in BASIC_NORMS if name in measures}
        measures = compute_weight_measures(
            model, initial, self.probes, margins, is_classifier=self.has_classes
        )
        if options.flatness:
            measures |= compute_flatness_measures(
                model, initial, self.rows.training.x, margins.class_indices, self.key_words
            )
        return measures

    def _add_holdout_error(self, metrics: Metrics, margins: Array) -> Metrics:
        is_error = margins <= 0
        error = _compute_mean(is_error, self.holdout_units, margins.dtype)
        bound = self.holdout_bound and self.holdout_bound.bound_error(is_error)
        return _add_holdout_bound(metrics | {"holdout_error": error}, bound)

    def _measure_losses(
        self,
        loss: MonitoredLoss,
        outputs: Splits,
        graph_classes: list[GraphClass],
        network: DenseNetwork | None,
        kind: OutputKind,
    ) -> Metrics:
        dtype, output_count = outputs.training.dtype, outputs.training.shape[1]
        labels = loss.targets or self.get_class_indices(output_count)
        allowance = loss.bound_rounding_error(dtype)
        losses = loss.compute_losses(outputs.training, labels.training, kind)
        log_inverse_delta = self.log_inverse_delta.astype(dtype)
        log_inverse_delta -= np.log(1 - HOLDOUT_DELTA_WEIGHT).item() * bool(self.rows.holdout)
        # The theorems are for the outputs themselves, not for their logarithms.
        is_uncovered = kind.may_be_probabilities & isinstance(loss.loss.value, ClassificationLoss)
        if network is not None:
            is_uncovered |= ~is_network_consistent(network, self.rows.training.x, outputs.training)
        log_inverse_delta = jnp.where(is_uncovered, jnp.inf, log_inverse_delta)
        tables = []
        for index, statistics in enumerate(self.alternatives):
            units, input_norms, *_ = statistics.astype(dtype)
            results = {}
            if network is not None:
                results = bound_network_losses(
                    network, losses, loss.loss.value, units, input_norms, log_inverse_delta
                )
            elif graph_classes:
                results = loss.bound_by_graph(
                    losses, output_count, units, graph_classes[index], log_inverse_delta
                )
            tables.append(
                {
                    name: convert_loss_terms(terms, allowance, dtype)
                    for name, terms in results.items()
                }
            )
        if tables[0]:
            columns = [stack_leaves(list(table.values())) for table in tables]
            metrics = select_best_theorem([f"bound_{name}" for name in tables[0]], columns)
        else:
            mean = _compute_mean(losses, self.alternatives[0].units, dtype)
            terms = {"training loss": mean, "complexity": jnp.inf, "confidence": 0}
            metrics = convert_loss_terms(terms, 0, dtype)
        if loss.constant_loss is not None and (
            not loss.targets or loss.output_count == output_count
        ):
            metrics["constant_loss"] = loss.constant_loss.astype(dtype)
        if not self.rows.holdout:
            return metrics
        holdout_losses = loss.compute_losses(outputs.holdout, labels.holdout, kind)
        mean = _compute_mean(holdout_losses, self.holdout_units, dtype)
        # A loss that leaves its range on any row refutes the assumption of every bound.
        is_refuted = jnp.isnan(mean + losses.sum())
        metrics = {
            name: jnp.where(is_refuted, jnp.inf, value) if name.startswith("bound") else value
            for name, value in metrics.items()
        }
        bound = self.holdout_bound and jnp.where(
            is_refuted,
            jnp.inf,
            self.holdout_bound.bound_loss(holdout_losses, loss.loss.value) + allowance,
        )
        return _add_holdout_bound(metrics | {"holdout_loss": replace_nan_with_inf(mean)}, bound)


def _compute_mean(values: Array, units: Units, dtype: np.dtype) -> Array:
    return units.compute_mean(units.select_rows(values).astype(dtype)).astype(dtype)


def _add_holdout_bound(metrics: Metrics, bound: Array | None) -> Metrics:
    if bound is None:
        return metrics
    bound = bound.astype(metrics["bound"].dtype)
    return metrics | {"bound_holdout": bound, "bound": jnp.minimum(metrics["bound"], bound)}
