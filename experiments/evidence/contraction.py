"""The bounds for ReLUs, Lipschitz functions and multiclass margins, against enumerated signs.

Each trial draws a small sample. The "true" value is a mean over all signs of a maximum over a fine
set of members. It is not divided by n, and the rows have |X|_F = 1.
"""

import math
import warnings
from collections.abc import Iterator
from functools import partial

import numpy as np

import radjax as rj
from radjax._classes.suprema import Suprema
from radjax._estimation.sampling import DrawnSuprema
from radjax._estimation.tail_limit import compute_tail_limit
from radjax._estimation.variance_reduction import ControlVariate
from radjax.bounds import _rates as rates
from radjax.bounds._confidence import StoppingRule
from radjax.bounds._networks import UnitBound, bound_by_mean_square, bound_relu_biases
from radjax.bounds._tail_means import TailMean

from .failure_rates import CONTROL, DELTA, Outcomes, UpperBoundResult, run_simulations
from .oracles import compute_table_mean, enumerate_signs
from .population import PURE_NOISE, Population

ROW_COUNT, SELECTED_MODEL_COUNT = 8, 8
SIGNS = enumerate_signs(ROW_COUNT)
ANGLES = np.linspace(0, 2 * np.pi, 64, endpoint=False)
CIRCLE = np.array([np.cos(ANGLES), np.sin(ANGLES)])
ROUNDING = 1e-9  # some inequalities are equalities on degenerate samples


def draw_rows(generator: np.random.Generator) -> np.ndarray:
    """Two features with |X|_F = 1. Opposite rows on one line are the worst case for a ReLU."""
    x = generator.standard_t(generator.choice([2, 30]), (ROW_COUNT, 2))
    if generator.random() < 0.5:
        x = np.sign(x) + generator.choice([0, 0.1]) * x
    x[:, 1] *= generator.choice([0, 0.3, 1])
    x += generator.choice([0, 0, 1]) * generator.standard_normal(2)
    return x / np.linalg.norm(x)


def compute_tail_mean(suprema: np.ndarray, relu_count: int, union_count: int = 0) -> float:
    """Average the means of the largest 2^-j of `suprema`, whose length is a power of two."""
    descending = np.sort(suprema)[::-1]
    return sum(
        math.comb(relu_count, j)
        / 2**relu_count
        * descending[: len(suprema) >> j + union_count].mean()
        for j in range(relu_count + 1)
    )


def mix_units(units: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Return the units, their negatives, and random members of their absolute convex hull."""
    vertices = np.hstack([units, -units])
    first, second = generator.integers(vertices.shape[1], size=(2, 256))
    fractions = generator.random(256)
    return np.hstack(
        [vertices, fractions * vertices[:, first] + (1 - fractions) * vertices[:, second]]
    )


def simulate_relu_networks(generator: np.random.Generator) -> Outcomes:
    """Units have the l2 or l1 norm 1 in the first layer, and the l1 norm 1 in a second."""
    x, p, depth = draw_rows(generator), int(generator.integers(1, 3)), int(generator.integers(1, 3))
    bias = generator.choice([0, 0.3]) / math.sqrt(ROW_COUNT)
    inputs = x @ (CIRCLE / np.linalg.norm(CIRCLE, p, axis=0))
    linear = np.linalg.norm(SIGNS @ x, np.inf if p == 1 else 2, axis=1)
    width = np.linalg.norm(x, axis=0).max() if p == 1 else np.linalg.norm(x, 2)
    units = np.maximum(np.hstack([inputs - bias, inputs + bias]), 0)
    if depth == 2:
        inputs = mix_units(units, generator)
        units = np.maximum(np.hstack([inputs - bias, inputs + bias]), 0)
    true_value = compute_table_mean(SIGNS, units) - ROUNDING
    bias_term = math.sqrt(ROW_COUNT) * bound_relu_biases([1] * depth, [bias] * depth)
    bounds = {
        "ReLU: the upper tail": compute_tail_mean(linear, depth),
        "ReLU: the mean and the width": rates.bound_relu_chain(
            UnitBound(linear.mean(), width), depth
        ),
        "ReLU: the ℓ2 closed form": TailMean(depth).hilbert_factor,
        f"{CONTROL}ReLU: the linear class": linear.mean(),
    }
    if p == 1:
        bounds["ReLU: the ℓ1 closed form"] = rates.bound_l1_path_class(width, 2, depth, n=2)
    for name, bound in bounds.items():
        yield name, bound + bias_term, true_value
    bound = bound_by_mean_square(1.0, [1.0] * depth, bias * math.sqrt(ROW_COUNT))
    yield "ReLU: the mean square, with biases", bound, true_value


def simulate_lipschitz_functions(generator: np.random.Generator) -> Outcomes:
    """Each row has its own 1-Lipschitz function, a multiple of t or of |t - c| - |c|."""
    x = draw_rows(generator)
    inputs = x @ np.hstack([radius * CIRCLE for radius in (0.3, 0.6, 1)])
    kinks = generator.choice([0, 0.2]) * generator.standard_normal((ROW_COUNT, 1))
    values = np.where(
        generator.random((ROW_COUNT, 1)) < 0.8, abs(inputs - kinks) - abs(kinks), inputs
    )
    true_value = compute_table_mean(SIGNS, values) - ROUNDING
    linear = np.linalg.norm(SIGNS @ x, axis=1)
    yield "Lipschitz function: the upper tail", compute_tail_mean(linear, 0, 1), true_value
    yield f"{CONTROL}Lipschitz function: the linear class", linear.mean(), true_value


def simulate_cover(generator: np.random.Generator) -> Outcomes:
    """The absolute loss of linear functions in an l1 or l2 ball, with or without a bias."""
    x, y = draw_rows(generator), generator.normal(0, 0.2, ROW_COUNT)
    p, bias, is_signed = (generator.choice(options) for options in ([1, 2], [0, 0.2], [0, 1]))
    cls = rj.power_loss(rj.Linear(norm=int(p), bias=bias), y, 1)
    covered = cls.restrict_to_cover(cls.build_parameterization(x), bool(is_signed))
    table = covered.cover.table.chunks.source
    bound = compute_table_mean(SIGNS, table, not is_signed) + covered.residual
    sphere = CIRCLE / np.linalg.norm(CIRCLE, p, axis=0)
    inputs = x @ np.hstack([radius * sphere for radius in np.linspace(0, 1, 5)])
    inputs = np.hstack([inputs + offset for offset in np.linspace(-bias, bias, 3)])
    true_value = compute_table_mean(SIGNS, abs(inputs - y[:, None]), not is_signed)
    yield "Lipschitz function: boxes of linear functions", bound, true_value


def compute_margins(scores: np.ndarray, y: np.ndarray) -> np.ndarray:
    """From scores of shape (members, rows, classes) to a (rows, members) table."""
    is_label = np.eye(scores.shape[2], dtype=bool)[y]
    return (scores[:, is_label] - np.where(is_label, -np.inf, scores).max(2)).T


def simulate_multiclass_margins(generator: np.random.Generator) -> Outcomes:
    """The weights are in one Frobenius ball after centering, or each in its own l2 ball."""
    x, class_count = draw_rows(generator), int(generator.integers(3, 5))
    y = generator.integers(generator.choice([1, class_count]), size=ROW_COUNT)
    weights = generator.standard_normal((1024, 2, class_count))
    weights[::2, 1] = 0
    centered = weights - weights.mean(2, keepdims=True)
    centered /= np.linalg.norm(centered, axis=(1, 2), keepdims=True)
    true_value = compute_table_mean(SIGNS, compute_margins(x @ centered, y), absolute=False)
    yield "margins of linear scores", rates.bound_hilbert_margins(1, 2, class_count)[0], true_value
    yield f"{CONTROL}margins of linear scores, with the factor 1", 1.0, true_value
    separate = weights / np.linalg.norm(weights, axis=1, keepdims=True)
    true_value = compute_table_mean(SIGNS, compute_margins(x @ separate, y), absolute=False)
    bound = rates.compute_separate_margin_factor(class_count)
    yield "margins of scores in separate balls", bound, true_value


def simulate_sampled_tail(p: int, generator: np.random.Generator) -> Outcomes:
    """Compare the confidence limit with the enumerated tail mean, which leaves it no slack.

    The l2 ball has a control variate, and the l1 ball's suprema are clipped.
    """
    x, depth = draw_rows(generator), int(generator.integers(1, 4))
    suprema = np.linalg.norm(SIGNS @ x, np.inf if p == 1 else 2, axis=1)
    rule = StoppingRule(128, 20_000, generator.choice([0.01, 0.05]))
    draws = generator.choice(suprema, rule.max_draw_count)
    control_variate = ControlVariate((1.0,)) if p == 2 else None
    count, predicted = 0, rule.min_draw_count
    while predicted > count:
        count = math.ceil(predicted)
        drawn = DrawnSuprema(Suprema(draws[:count]), rule, True, control_variate)
        predicted = drawn.predict_draw_counts(StoppingRule.predict_draw_count)
    limit, _ = compute_tail_limit(drawn, TailMean(depth), max_mean=1, scale=1, delta=DELTA)
    true_value = compute_tail_mean(suprema, depth) - ROUNDING
    yield f"sampled tail, ℓ{p}", limit, true_value
    estimate = compute_tail_mean(draws[: 1 << count.bit_length() - 1], depth)
    yield f"{CONTROL}sampled tail, ℓ{p}, with no margin", estimate, true_value


def simulate_selection(generator: np.random.Generator, row_count: int = 60) -> Outcomes:
    """Select among random linear models on random labels. Each is certified at all of delta."""
    population = Population.create(3, 2, PURE_NOISE)
    x, y = population.draw_sample(row_count, generator)
    models = list(generator.integers(-2, 3, (SELECTED_MODEL_COUNT, 3)) + 0.5)
    with warnings.catch_warnings(action="ignore", category=rj.VacuousWarning):
        selection = rj.select(models, x, y, delta=DELTA, groups="rows", classes=[0, 1])
    yield "`select` at the whole δ", selection.bound, 0.5
    error_count = min(np.count_nonzero((x @ model > 0) != y) for model in models)
    bound = rj.bounds.holdout(error_count, row_count, delta=DELTA)
    yield f"{CONTROL}holdout for the selected model", bound, 0.5


ENUMERATED_SIMULATIONS = (
    simulate_relu_networks,
    simulate_lipschitz_functions,
    simulate_cover,
    simulate_multiclass_margins,
)


def run_section(trial_count: int) -> Iterator[UpperBoundResult]:
    """A cover and a selection are slow, so they get a tenth of the trials."""
    sampled = [partial(simulate_sampled_tail, p) for p in (1, 2)]
    for simulation in (*ENUMERATED_SIMULATIONS, *sampled, simulate_selection):
        is_slow = simulation in (simulate_cover, simulate_selection)
        yield from run_simulations([simulation], math.ceil(trial_count / (10 if is_slow else 1)))
