"""A monitor's metrics for a bounded loss."""

import dataclasses
import math
from collections.abc import Hashable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._certificates.loss_bounds.complexity import compute_loss_terms
from .._certificates.loss_bounds.inputs import get_lipschitz
from .._certificates.loss_bounds.weights import GRAPH_WEIGHT
from .._core.module import Module
from .._core.pytree import ARRAY_TYPES
from .._dependence.units import Units
from .._graph.enclosure import replace_nan_with_inf
from .._losses.base import AbstractLoss
from .._losses.classification import ClassificationLoss
from .._losses.evaluation import compute_row_losses
from .._losses.regression import RegressionLoss
from .._models.dense_network import DenseNetwork
from .graph_bound import GraphClass
from .margin_metrics import NEAR_TIE_RTOL, Metrics
from .output_metrics import OutputKind

CHECKED_ROW_COUNT = 64

type LossTerms = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class StaticLoss:
    """A loss that is a constant of the compiled program. Equal losses share that program."""

    value: AbstractLoss = dataclasses.field(compare=False)
    key: Hashable

    @classmethod
    def from_loss(cls, loss: AbstractLoss) -> StaticLoss:
        leaves, structure = jax.tree.flatten(loss)
        keys = [
            (leaf.shape, np.asarray(leaf).tobytes()) if isinstance(leaf, ARRAY_TYPES) else leaf
            for leaf in leaves
        ]
        return cls(loss, (structure, *keys))


class MonitoredLoss(Module):
    """A loss, and what it needs from the labels.

    Attributes:
        targets: the training labels and the held-out ones, if the loss takes them as numbers; or
            None if it takes class indices.
        constant_loss: the training loss of the best constant prediction, or None if it is unknown.
        output_count: the length of that prediction.
    """

    loss: StaticLoss = eqx.field(static=True)
    targets: Any
    constant_loss: Any
    output_count: int = eqx.field(static=True)

    def compute_losses(self, outputs: Array, labels: Array, kind: OutputKind) -> Array:
        """Return each row's loss, or NaN if a user's loss leaves its range on that row.

        A classification loss gets the logarithms of probabilities as its scores.
        """
        loss = self.loss.value
        if self.targets is None:
            indices = jnp.maximum(labels, 0)
            losses = compute_row_losses(loss, outputs, indices)
            if isinstance(loss, ClassificationLoss):
                other = compute_row_losses(loss, _convert_to_logits(outputs), indices)
                other = jnp.where(kind.may_be_scores, jnp.maximum(losses, other), other)
                losses = jnp.where(kind.may_be_probabilities, other, losses)
            return jnp.where(labels < 0, loss.value_range[1], losses)
        if isinstance(loss, RegressionLoss) and outputs.shape[1] != self.output_count:
            raise ValueError(
                f"loss={loss!r} needs one prediction for each label, but `model` returns "
                f"{outputs.shape[1]:,} for a row, and y has {self.output_count:,}"
            )
        return compute_row_losses(loss, outputs, labels)

    def bound_rounding_error(self, dtype: np.dtype) -> float:
        """Bound the change of a row's loss when its label and the target range are rounded."""
        loss = self.loss.value
        if not isinstance(loss, RegressionLoss):
            return 0.0
        magnitude = float(abs(loss.target_range).max())
        return 2 * float(jnp.finfo(dtype).eps) * magnitude * (get_lipschitz(loss, 1) or 0)

    def bound_by_graph(
        self,
        losses: Array,
        output_count: int,
        units: Units,
        graph_class: GraphClass,
        log_inverse_delta: Array,
    ) -> dict[str, LossTerms]:
        """Apply vector contraction to `graph_class`, if the loss has a Lipschitz constant."""
        loss = self.loss.value
        if (lipschitz := get_lipschitz(loss, output_count)) is None:
            return {}
        nats = log_inverse_delta - math.log(GRAPH_WEIGHT) + math.log(2) * graph_class.bits
        terms = compute_loss_terms(
            units.compute_mean(units.select_rows(losses)),
            (lipschitz * graph_class.output_complexity).astype(losses.dtype),
            nats.astype(losses.dtype),
            units,
            loss,
        )
        return {"graph": terms}


def _convert_to_logits(probabilities: Array) -> Array:
    tiny = jnp.finfo(probabilities.dtype).tiny
    logits = jnp.log(jnp.maximum(probabilities, tiny))
    if probabilities.shape[1] > 1:
        return logits
    return logits - jnp.log(jnp.maximum(1 - probabilities, tiny))


def is_network_consistent(network: DenseNetwork, rows: Array, outputs: Array) -> Array:
    """Whether `network` gives the model's own `outputs` on the first rows, up to rounding."""
    rows, outputs = rows[:CHECKED_ROW_COUNT], outputs[:CHECKED_ROW_COUNT]
    scores = network(rows.reshape(len(rows), -1).astype(outputs.dtype))
    return abs(scores - outputs).max() <= NEAR_TIE_RTOL * abs(outputs).max()


def convert_loss_terms(terms: LossTerms, allowance: float, dtype: np.dtype) -> Metrics:
    """Return the terms and their sum. A loss outside its declared range makes them infinite."""
    values = {name.replace(" ", "_"): jnp.asarray(term, dtype) for name, term in terms.items()}
    values["confidence"] += allowance
    return jax.tree.map(replace_nan_with_inf, {"bound": sum(values.values()), **values})
