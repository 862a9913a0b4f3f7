"""Training of the built-in models of a sweep: linear models, MLPs and decision trees."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
lazy from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from .._certificates.theorems.input_norms import InputNorms
from .._core.module import Module
from .._core.types import AnyArray, PyTree
from .._losses.base import AbstractLoss
from .._losses.evaluation import compute_constant_loss
from .._losses.regression import RegressionLoss
from .._ops.program import jit
from .._ops.random import get_key_words, wrap_key_words
from .._training.penalty import compute_penalty
from .._training.traceable_model import CallOptions
from .settings import Settings
from .splits import DataSplit


class TrainedModel(NamedTuple):
    model: object
    initial_model: object = None  # the model before training, if it is known
    classes: np.ndarray | None = None  # the labels of the outputs, unless the model stores them


class TrainingSchedule(NamedTuple):
    step_count: int
    learning_rate: Any  # the initial learning rate, which may be traced
    batch_size: int = 256

    def build_optimizer(self, weight_decay: Any = 0.0) -> optax.GradientTransformation:
        """Return AdamW with a cosine decay of the learning rate."""
        learning_rate = optax.cosine_decay_schedule(self.learning_rate, self.step_count)
        return optax.adamw(learning_rate, weight_decay=weight_decay)


def _compute_cross_entropy(model: PyTree, x: AnyArray, y: AnyArray) -> jax.Array:
    scores = jax.vmap(model)(x)
    if scores.shape[1] == 1:
        return optax.sigmoid_binary_cross_entropy(scores[:, 0], y).mean()
    return optax.softmax_cross_entropy_with_integer_labels(scores, y).mean()


class RegressionObjective(Module):
    """The mean loss of a network whose output is in standard deviations from the mean label.

    It is divided by the best constant's loss, so no training setting depends on the labels' unit.
    Predictions are not clipped, since a clipped one has no gradient.

    Attributes:
        loss: None for the squared error, which replaces a user's loss: that may have no gradient.
    """

    loss: RegressionLoss | None
    deviation: np.float32
    constant_loss: np.float32

    @classmethod
    def from_labels(cls, loss: AbstractLoss, labels: np.ndarray) -> RegressionObjective:
        deviation = np.float32(labels.std()) or np.float32(1)
        if not isinstance(loss, RegressionLoss):
            return cls(None, deviation, np.float32(1))
        return cls(loss, deviation, np.float32(compute_constant_loss(loss, labels, 1) or 1))

    def __call__(self, model: PyTree, x: AnyArray, y: AnyArray) -> jax.Array:
        residuals = y - jax.vmap(model)(x)[:, 0]
        if self.loss is None:
            return jnp.square(residuals).mean()
        return (
            self.loss.compute_residual_loss(self.deviation * residuals).mean() / self.constant_loss
        )


def train_model(
    model: PyTree,
    data: tuple[AnyArray, AnyArray],
    optimizer: optax.GradientTransformation,
    schedule: TrainingSchedule,
    regularizer: Callable,
    key: jax.Array,
    objective: Callable = _compute_cross_entropy,
) -> PyTree:
    """Minimize `objective(model, x, y) + regularizer(model)` on random batches, in one `scan`."""
    params, static = eqx.partition(model, eqx.is_inexact_array)
    x, y = data

    def compute_loss(params: PyTree, indices: jax.Array) -> jax.Array:
        model = eqx.combine(params, static)
        return objective(model, x[indices], y[indices]) + regularizer(model)

    def run_step(carry: PyTree, indices: jax.Array) -> tuple[PyTree, None]:
        params, state = carry
        updates, state = optimizer.update(jax.grad(compute_loss)(params, indices), state, params)
        return (optax.apply_updates(params, updates), state), None

    batch_indices = jax.random.randint(key, (schedule.step_count, schedule.batch_size), 0, len(y))
    (params, _), _ = jax.lax.scan(run_step, (params, optimizer.init(params)), batch_indices)
    return eqx.combine(params, static)


def fit_model(
    spec: Settings, split: DataSplit, seed: int, regression_loss: AbstractLoss | None = None
) -> TrainedModel:
    """Train the model that a config's `model` group describes, on the training rows alone."""
    if spec["name"] == "tree":
        return TrainedModel(_fit_tree(spec, split, seed, regression_loss))
    if regression_loss is None:
        class_count = len(split.classes)
        indices = np.searchsorted(split.classes, split.y)
        output_count = class_count if class_count > 2 else 1
        networks = _fit_network(spec, split.x, indices, output_count, _compute_cross_entropy, seed)
        return TrainedModel(*networks, split.classes)
    labels = split.y.astype(np.float64)
    objective = RegressionObjective.from_labels(regression_loss, labels)
    mean, deviation = np.float32(labels.mean()), objective.deviation
    targets = ((labels - mean) / deviation).astype(np.float32)
    networks = _fit_network(spec, split.x, targets, 1, objective, seed)
    # The scaling is fitted on the training rows, so it must be part of the certified model.
    return TrainedModel(*(_rescale_output(network, deviation, mean) for network in networks))


def _rescale_output(network: eqx.nn.Sequential, scale: np.float32, offset: np.float32) -> PyTree:
    """Return the network that computes `scale * network(x) + offset`."""
    layer: Any = network.layers[-1]
    return eqx.tree_at(
        lambda network: (network.layers[-1].weight, network.layers[-1].bias),
        network,
        (scale * layer.weight, scale * layer.bias + offset),
    )


def _fit_tree(
    spec: Settings, split: DataSplit, seed: int, regression_loss: AbstractLoss | None
) -> object:
    """A regression tree splits by squared error, and each leaf predicts its best constant."""
    tree_type = DecisionTreeClassifier if regression_loss is None else DecisionTreeRegressor
    tree: Any = tree_type(
        max_depth=spec["depth"], max_leaf_nodes=spec["leaves"], random_state=seed % 2**32
    )
    tree.fit(split.x, split.y)
    if isinstance(regression_loss, RegressionLoss):
        leaves = tree.apply(split.x)
        order = leaves.argsort()
        indices, starts = np.unique(leaves[order], return_index=True)
        leaf_labels = np.split(split.y[order].astype(np.float64), starts[1:])
        for index, labels in zip(indices, leaf_labels, strict=True):
            if len(labels) > 1:
                weights = np.full(len(labels), 1 / len(labels))
                tree.tree_.value[index] = regression_loss.find_best_constant(labels, weights)
    return tree


def _fit_network(
    spec: Settings,
    x: np.ndarray,
    targets: np.ndarray,
    output_count: int,
    objective: Callable,
    seed: int,
) -> tuple[PyTree, PyTree]:
    """Return the trained network and the initial one."""
    # NumPy scalars are traced, so cells that differ only in them share a compiled program.
    network, initial_network = _train_network(
        (x.shape[1], *spec.get("widths", ()), output_count),
        spec.get("activation", "relu"),
        (jnp.asarray(x, jnp.float32), targets),
        objective,
        TrainingSchedule(spec["steps"], np.float32(spec["learning_rate"]), spec["batch"]),
        np.float32(spec["weight_decay"]),
        np.float32(spec["penalty"]) if spec["penalty"] else None,
        get_key_words(seed),
    )
    params = jax.tree.leaves(eqx.filter(network, eqx.is_array))
    if not all(np.isfinite(array).all() for array in params):
        raise ValueError(
            f"training diverged with model.learning_rate={spec['learning_rate']}; "
            "lower it, or set data.standardise"
        )
    return network, initial_network


@jit
def _train_network(
    layer_sizes: tuple[int, ...],
    activation: str,
    data: tuple[jax.Array, AnyArray],
    objective: Callable,
    schedule: TrainingSchedule,
    weight_decay: np.float32,
    penalty_weight: np.float32 | None,
    key_words: Any,
) -> tuple[PyTree, PyTree]:
    batch_key, *layer_keys = jax.random.split(wrap_key_words(key_words), len(layer_sizes))
    layers = []
    for sizes, layer_key in zip(itertools.pairwise(layer_sizes), layer_keys, strict=True):
        if layers:
            layers.append(eqx.nn.Lambda(getattr(jax.nn, activation)))
        layers.append(eqx.nn.Linear(*sizes, dtype=jnp.float32, key=layer_key))
    x, _ = data
    input_norms = InputNorms.from_array(x)

    def compute_weighted_penalty(model: PyTree) -> Any:
        if penalty_weight is None:
            return 0
        return penalty_weight * compute_penalty(
            model, CallOptions.from_arguments(None, None), x[:1], 0, input_norms
        )

    optimizer = schedule.build_optimizer(weight_decay)
    initial_network = eqx.nn.Sequential(layers)
    network = train_model(
        initial_network, data, optimizer, schedule, compute_weighted_penalty, batch_key, objective
    )
    return network, initial_network
