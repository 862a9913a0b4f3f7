"""Bounds on dependent rows: duplicates, holdout leakage, repeated measures, and a Markov chain."""

import functools
from collections.abc import Callable, Iterator

import numpy as np

import radjax as rj

from .failure_rates import CONTROL, DELTA, Outcomes, UpperBoundResult, draw_key, run_each_simulation
from .models import FIT_FUNCTIONS
from .oracles import compute_histogram_complexity

SUBJECT_COUNT, MAX_ROWS_PER_SUBJECT = 1000, 8
REDRAW_RATE, LOSS_RATE = 0.1, 0.1
CHAIN_LENGTH, GAP_LENGTH = 10_000, 80

certify = functools.partial(rj.certify, delta=DELTA)


def predict_zero(x: np.ndarray) -> np.ndarray:
    return np.zeros(len(x), int)


def draw_noise(generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    return generator.standard_normal((80, 4)), generator.integers(2, size=80)


def simulate_duplicates(generator: np.random.Generator) -> Outcomes:
    """Each original row is a new point with a uniform label, so every model's risk is 1/2."""
    x, y = draw_noise(generator)
    model, predict, _ = FIT_FUNCTIONS["tree"](x, y, 2)
    indices = generator.integers(60, size=1200)
    for name, groups in {
        "60 rows resampled to 1,200": None,
        f'{CONTROL}the same with groups="rows"': "rows",
    }.items():
        yield name, certify(model, x[indices], y[indices], groups=groups).bound, 0.5

    x_new, y_new = draw_noise(generator)
    holdout = np.vstack([x[:20], x_new]), np.append(y[:20], y_new)
    for name, groups in {
        "20 of 100 held-out rows leaked": None,
        f'{CONTROL}the same with "rows"': "rows",
    }.items():
        certificate = certify(predict, x[:60], y[:60], holdout=holdout, holdout_groups=groups)
        yield name, certificate.bound, 0.5


@functools.cache
def create_subjects(is_balanced: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the rows, labels and subject indices of a population.

    Subjects with more rows have less label noise.
    """
    generator = np.random.default_rng(0)
    if is_balanced:
        row_counts = np.full(SUBJECT_COUNT, 4)
    else:
        row_counts = generator.integers(1, MAX_ROWS_PER_SUBJECT + 1, SUBJECT_COUNT)
    subjects = np.repeat(np.arange(SUBJECT_COUNT), row_counts)
    centers = generator.standard_normal((SUBJECT_COUNT, 2))
    is_flipped = generator.random(SUBJECT_COUNT) < 0.4 / row_counts
    x = centers[subjects] + 0.2 * generator.standard_normal((len(subjects), 2))
    labels = (centers[:, 0] > 0) ^ is_flipped
    return x, labels[subjects].astype(int), subjects


def draw_subjects(
    subject_count: int, generator: np.random.Generator, is_balanced: bool = False
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the rows, labels and group indices of subjects that are drawn with replacement."""
    x, y, subjects = create_subjects(is_balanced)
    drawn_subjects = generator.integers(SUBJECT_COUNT, size=subject_count)
    groups, indices = np.nonzero(drawn_subjects[:, None] == subjects)
    return x[indices], y[indices], groups


def compute_subject_risk(
    predict: Callable[[np.ndarray], np.ndarray], is_balanced: bool = False
) -> float:
    x, y, subjects = create_subjects(is_balanced)
    return float(np.mean(np.bincount(subjects, predict(x) != y) / np.bincount(subjects)))


def simulate_subjects(generator: np.random.Generator) -> Outcomes:
    x, y, groups = draw_subjects(200, generator)
    model_name = generator.choice(["linear", "stump", "RBF SVC", "ReLU network"])
    model, predict, activation = FIT_FUNCTIONS[model_name](x, y, 2)
    risk = compute_subject_risk(predict)
    certificate = certify(model, x, y, groups=groups, activation=activation)
    yield "groups=, 200 subjects of 1 to 8 rows", certificate.bound, risk

    x_test, y_test, test_groups = draw_subjects(200, generator)
    certificate = certify(
        predict, x, y, groups=groups, holdout=(x_test, y_test), holdout_groups=-1 - test_groups
    )
    yield "holdout_groups=, the same", certificate.bound, risk
    error_count = int(np.sum(predict(x_test) != y_test))
    invalid_bound = rj.bounds.holdout(error_count, len(y_test), delta=DELTA)
    yield f"{CONTROL}the same holdout counted by row", invalid_bound, risk


def simulate_compressed_subjects(generator: np.random.Generator) -> Outcomes:
    x, y, groups = draw_subjects(60, generator)
    certificate = certify(FIT_FUNCTIONS["stump"](x, y, 2).model, x, y, groups=groups, compress=True)
    risk = compute_subject_risk(certificate.model.predict)
    yield "groups= and compress=True, 60 subjects", certificate.bound, risk


def simulate_monitored_subjects(generator: np.random.Generator) -> Outcomes:
    x, y, groups = draw_subjects(200, generator, is_balanced=True)
    model, predict, _ = FIT_FUNCTIONS["linear"](x, y, 2)
    bound = float(rj.Monitor(x, y, groups=groups, delta=DELTA)(model)["bound"])
    yield "Monitor, 200 subjects of 4 rows", bound, compute_subject_risk(predict, is_balanced=True)


def simulate_grouped_estimate(
    generator: np.random.Generator, group_count: int = 128, bin_count: int = 32
) -> Outcomes:
    """The setting of `expected.py`, with each row repeated 1 to 8 times."""
    row_counts = generator.integers(1, MAX_ROWS_PER_SUBJECT + 1, group_count)
    group_indices = np.repeat(np.arange(group_count), row_counts)
    x = np.eye(bin_count)[generator.integers(bin_count, size=group_count)][group_indices]
    true_value = compute_histogram_complexity("rademacher", group_count, bin_count)
    key = draw_key(generator)
    for name, groups in {
        "expected(), 128 groups": group_indices,
        f'{CONTROL}expected() with "rows"': "rows",
    }.items():
        estimate = rj.rademacher(
            rj.Linear(norm=np.inf), x, key=key, draws=64, delta=DELTA, groups=groups
        )
        yield name, estimate.expected((-1, 1))[1], true_value


def draw_chain(generator: np.random.Generator) -> np.ndarray:
    """Draw a stationary 0/1 chain of mean p whose state is redrawn with probability r per step.

    Its mixing coefficients are beta(k) = 2p (1 - p) (1 - r)^k.
    """
    states = (generator.random(CHAIN_LENGTH + 1) < LOSS_RATE).astype(int)
    return states[np.cumsum(generator.random(CHAIN_LENGTH) < REDRAW_RATE)]


def simulate_chain(generator: np.random.Generator) -> Outcomes:
    """The labels are the chain and the model predicts 0, so the chain is the model's loss."""
    x = generator.standard_normal((CHAIN_LENGTH, 2))
    y = draw_chain(generator)
    training = generator.standard_normal((2, 2)), np.arange(2)
    beta = 2 * LOSS_RATE * (1 - LOSS_RATE) * (1 - REDRAW_RATE) ** (GAP_LENGTH + 1)
    blocks = rj.TimeBlocks(20, GAP_LENGTH, beta)
    for name, groups in {
        "Markov chain, holdout, TimeBlocks(1, 80, β)": rj.TimeBlocks(1, GAP_LENGTH, beta),
        "Markov chain, holdout, TimeBlocks(20, 80, β)": blocks,
        f'{CONTROL}Markov chain, holdout, "rows"': "rows",
    }.items():
        certificate = certify(predict_zero, *training, holdout=(x, y), holdout_groups=groups)
        yield name, certificate.bound, LOSS_RATE

    certificate = certify((np.zeros(2), -1.0), x, y, groups=blocks, classes=[0, 1])
    yield "Markov chain, training rows, TimeBlocks(20, 80, β)", certificate.bound, LOSS_RATE

    losses = np.column_stack([y, *(draw_chain(generator) for _ in range(3))])
    estimate = rj.rademacher(
        rj.Finite(), losses, key=0, convention="mohri", draws=128, groups=blocks, delta=DELTA
    )
    is_in_block = np.arange(CHAIN_LENGTH) % (20 + GAP_LENGTH) < 20
    bound = rj.bounds.dominating_cost(losses[is_in_block].mean(0).min(), estimate)
    yield "best of 4 chains, dominating_cost", bound, LOSS_RATE


def run_section(trial_count: int) -> Iterator[UpperBoundResult]:
    simulations = (
        simulate_duplicates,
        simulate_subjects,
        simulate_compressed_subjects,
        simulate_monitored_subjects,
        simulate_grouped_estimate,
        simulate_chain,
    )
    return run_each_simulation(simulations, trial_count)
