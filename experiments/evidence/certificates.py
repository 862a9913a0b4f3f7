"""`rj.certify` on the training rows alone, by model and by candidate theorem."""

from functools import partial

import numpy as np

import radjax as rj

from .failure_rates import CONTROL, DELTA, Outcomes, UpperBoundResult, draw_key, run_simulations
from .models import FIT_FUNCTIONS
from .population import LOW_NOISE, PURE_NOISE, Population

FEATURE_COUNT = 4
CANDIDATE_PREFIX = "candidate: "

# By model and class count: about the fewest rows at which the weakest theorem is not vacuous.
ROW_COUNTS = {
    "linear": {2: 300, 3: 1000},
    "RBF SVC": {2: 500, 3: 1000},
    "stump": {2: 1000},
    "tree": {2: 8000, 3: 8000},
    "forest": {2: 4000, 3: 8000},
    "ReLU network": {2: 2000, 3: 8000},
    "tanh network": {2: 1000, 3: 4000},
}


def fit_and_certify(
    model_name: str, population: Population, row_count: int, generator: np.random.Generator
) -> tuple[rj.Certificate, float]:
    """Return the certificate of a model that is fitted to a new sample, and its true risk."""
    x, y = population.draw_sample(row_count, generator)
    class_count = population.label_probabilities.shape[1]
    model, predict, activation = FIT_FUNCTIONS[model_name](x, y, class_count)
    certificate = rj.certify(
        model, x, y, delta=DELTA, groups="rows", activation=activation, key=draw_key(generator)
    )
    return certificate, population.compute_risk(predict(population.x))


def simulate_low_noise(model_name: str, generator: np.random.Generator) -> Outcomes:
    row_counts = ROW_COUNTS[model_name]
    class_count = int(generator.choice(list(row_counts)))
    population = Population.create(FEATURE_COUNT, class_count, LOW_NOISE)
    certificate, risk = fit_and_certify(model_name, population, row_counts[class_count], generator)
    yield model_name, certificate.bound, risk
    for theorem, bound in certificate.candidates.items():
        yield CANDIDATE_PREFIX + theorem, bound, risk


def simulate_pure_noise(generator: np.random.Generator, row_count: int = 30) -> Outcomes:
    """The model memorizes its rows, so a bound that omits a complexity term would be near 0."""
    model_name = generator.choice(list(ROW_COUNTS))
    population = Population.create(row_count, int(generator.integers(2, 4)), PURE_NOISE)
    certificate, risk = fit_and_certify(model_name, population, row_count, generator)
    yield f"any of those on random labels, {row_count} rows", certificate.bound, risk
    error_count = round(row_count * certificate.training_error)
    invalid_bound = rj.bounds.holdout(error_count, row_count, delta=DELTA)
    yield f"{CONTROL}holdout on those training rows", invalid_bound, risk


def run_section(trial_count: int) -> list[UpperBoundResult]:
    """Return the models in order, then the candidate theorems by name."""
    simulations = [partial(simulate_low_noise, model_name) for model_name in ROW_COUNTS]
    results = run_simulations([*simulations, simulate_pure_noise], trial_count)
    return sorted(results, key=lambda row: row.name if CANDIDATE_PREFIX in row.name else "")
