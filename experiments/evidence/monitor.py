"""`rj.Monitor` over whole runs of gradient descent. A run fails if the bound fails at any step."""

from collections.abc import Iterator
from functools import partial

import jax
import numpy as np
from scipy import special

import radjax as rj

from .failure_rates import DELTA, Outcomes, UpperBoundResult, run_each_simulation
from .models import append_bias_column, build_dense_model
from .population import LOW_NOISE, PURE_NOISE, Population

STEP_COUNT = 10
LEARNING_RATE = 2

# (activation, class count, noise, row count, feature count). The model memorizes random labels.
CASES = {
    "linear, 2 classes": (None, 2, LOW_NOISE, 100, 4),
    "linear, 2 classes, random labels": (None, 2, PURE_NOISE, 30, 30),
    "ReLU network, 2 classes": ("relu", 2, LOW_NOISE, 1000, 4),
    "tanh network, 3 classes": ("tanh", 3, LOW_NOISE, 4000, 4),
}


@jax.jit
def compute_bounds(monitor: rj.Monitor, stacked_models: object) -> jax.Array:
    return jax.vmap(monitor)(stacked_models)["bound"]


def run_gradient_descent(x: np.ndarray, y: np.ndarray, class_count: int) -> Iterator[np.ndarray]:
    """Yield the weights of a softmax regression after each step."""
    design = append_bias_column(x)
    targets = np.eye(class_count)[y]
    weights = np.zeros((design.shape[1], class_count))
    for _ in range(STEP_COUNT):
        residuals = targets - special.softmax(design @ weights, 1)
        weights = weights + LEARNING_RATE * design.T @ residuals / len(y)
        yield weights


def simulate_training(name: str, generator: np.random.Generator) -> Outcomes:
    """Yield the bound and the risk at the step with the minimum slack."""
    activation, class_count, noise, row_count, feature_count = CASES[name]
    population = Population.create(feature_count, class_count, noise)
    x, y = population.draw_sample(row_count, generator)
    trajectory = run_gradient_descent(x, y, class_count)
    fits = [build_dense_model(weights, activation) for weights in trajectory]
    stacked_models = jax.tree.map(lambda *steps: np.stack(steps), *(fit.model for fit in fits))
    monitor = rj.Monitor(x, y, delta=DELTA, groups="rows", activation=activation)
    bounds = np.asarray(compute_bounds(monitor, stacked_models))
    risks = np.array([population.compute_risk(fit.predict(population.x)) for fit in fits])
    worst_step = np.argmin(bounds - risks)
    yield f"{name}, {row_count:,} rows", bounds[worst_step], risks[worst_step]


def run_section(trial_count: int) -> Iterator[UpperBoundResult]:
    return run_each_simulation([partial(simulate_training, name) for name in CASES], trial_count)
