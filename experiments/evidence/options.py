"""`holdout=`, `compress=True` and `rj.select`."""

import warnings
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

import radjax as rj

from .failure_rates import CONTROL, DELTA, Outcomes, UpperBoundResult, run_each_simulation
from .models import FIT_FUNCTIONS
from .population import PURE_NOISE, Population

# The population is finite, so independent rows can be equal.
OPTIONS = {"delta": DELTA, "groups": "rows"}
# Half the labels are random: the errors have a high variance, but a bound can still beat chance.
NOISY_POPULATION = Population.create(2, 2, 0.5)


def select_model(
    models: Sequence[object], x: np.ndarray, y: np.ndarray, holdout: tuple | None = None
) -> rj.Selection:
    with warnings.catch_warnings(action="ignore", category=rj.VacuousWarning):
        return rj.select(models, x, y, holdout=holdout, **OPTIONS)


def simulate_holdout(generator: np.random.Generator) -> Outcomes:
    training = NOISY_POPULATION.draw_sample(40, generator)
    holdout = NOISY_POPULATION.draw_sample(200, generator)
    stump, predict, _ = FIT_FUNCTIONS["stump"](*training, 2)
    risk = NOISY_POPULATION.compute_risk(predict(NOISY_POPULATION.x))
    for name, model in (("a stump", stump), ("a function", lambda x: predict(x))):
        certificate = rj.certify(model, *training, holdout=holdout, **OPTIONS)
        yield f"holdout=, {name}", certificate.bound, risk


def predict_from_sign(feature_index: int, x: np.ndarray) -> np.ndarray:
    return (x[:, feature_index] > 0).astype(int)


def simulate_holdout_selection(generator: np.random.Generator) -> Outcomes:
    """The worst case for a union bound: equal risks, and nearly independent errors."""
    population = Population.create(6, 2, PURE_NOISE)
    models = [partial(predict_from_sign, feature_index) for feature_index in range(2, 6)]
    training = population.draw_sample(40, generator)
    x, y = population.draw_sample(200, generator)
    selection = select_model(models, *training, holdout=(x, y))
    predict = models[selection.best]
    risk = population.compute_risk(predict(population.x))
    yield "select of 4 functions, holdout=", selection.bound, risk
    invalid_bound = rj.bounds.holdout(int(np.sum(predict(x) != y)), len(y), delta=DELTA)
    yield f"{CONTROL}holdout for the selected model", invalid_bound, risk


def simulate_training_selection(generator: np.random.Generator) -> Outcomes:
    x, y = NOISY_POPULATION.draw_sample(200, generator)
    fits = [FIT_FUNCTIONS[name](x, y, 2) for name in ("stump", "tree")]
    selection = select_model([fit.model for fit in fits], x, y)
    risk = NOISY_POPULATION.compute_risk(fits[selection.best].predict(NOISY_POPULATION.x))
    yield "select of a stump and a tree", selection.bound, risk


def simulate_compression(generator: np.random.Generator) -> Outcomes:
    """With few rows, only the shortest codes are chosen, and their bounds have the least slack."""
    fit = FIT_FUNCTIONS[generator.choice(["linear", "tree"])]
    x, y = NOISY_POPULATION.draw_sample(60, generator)
    certificate = rj.certify(fit(x, y, 2).model, x, y, compress=True, **OPTIONS)
    risk = NOISY_POPULATION.compute_risk(certificate.model.predict(NOISY_POPULATION.x))
    yield "compress=True, linear or tree", certificate.bound, risk


def run_section(trial_count: int) -> Iterator[UpperBoundResult]:
    simulations = (
        simulate_holdout,
        simulate_holdout_selection,
        simulate_training_selection,
        simulate_compression,
    )
    return run_each_simulation(simulations, trial_count)
