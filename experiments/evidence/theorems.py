"""The risk bounds of `rj.bounds`, given numbers or an `Estimate`."""

from collections.abc import Iterator
from functools import cache, partial

import numpy as np

import radjax as rj
from radjax import bounds

from .failure_rates import CONTROL, DELTA, Outcomes, UpperBoundResult, draw_key, run_simulations
from .population import LOW_NOISE, POINT_COUNT, PURE_NOISE, Population

MARGIN_OPTIONS = {"margin": 0.5, "delta": DELTA}


@cache
def create_classifiers(noise: float) -> tuple[Population, np.ndarray, np.ndarray]:
    """Return a population, the (points, 128) scores of fixed classifiers, and their risks."""
    population = Population.create(2, 2, noise)
    perturbations = np.random.default_rng(1).normal(0, 2, (POINT_COUNT, 128))
    scores = np.tanh(4 * population.x[:, 1:] - 4 * population.x[:, :1] + perturbations)
    return population, scores, population.compute_risk(scores > 0)


def estimate_complexity(table: np.ndarray, multipliers: np.ndarray) -> float:
    return max(2 * np.mean((multipliers @ table).max(1)) / len(table), 0)


def simulate_finite_class(noise: float, generator: np.random.Generator, n: int = 400) -> Outcomes:
    """Bound the risk of the classifier with the largest generalization gap."""
    population, all_scores, risks = create_classifiers(noise)
    indices, y = population.draw_indices(n, generator)
    signs = generator.choice([-1.0, 1.0], (64, n))
    splits = generator.permuted(np.tile([1.0, -1.0], (64, n // 2)), axis=1)
    scores = all_scores[indices]
    signed_labels = 2 * y - 1
    losses = (scores > 0) != y[:, None]
    worst = np.argmax(risks - losses.mean(0))
    error_count = int(losses[:, worst].sum())
    error = error_count / n

    loss_complexity = estimate_complexity(losses, signs)
    score_complexity = estimate_complexity(scores, signs)
    label_complexity = estimate_complexity(np.sign(scores), signs)
    discrepancy = estimate_complexity(losses, splits)
    options = {"n": n, "convention": "bartlett", "delta": DELTA}
    margin_options = {"convention": "bartlett", **MARGIN_OPTIONS}

    yield "holdout", bounds.holdout(int(losses[:, 0].sum()), n, delta=DELTA), risks[0]
    for name, bound in {
        f"{CONTROL}holdout for the chosen model": bounds.holdout(error_count, n, delta=DELTA),
        "occam": error + bounds.occam(1 / 128, DELTA, n),
        "occam_kl": bounds.occam_kl(error, n, bits=7, delta=DELTA),
        "occam_binomial": bounds.occam_binomial(error_count, n, bits=7, delta=DELTA),
        "dominating_cost": bounds.dominating_cost(error, loss_complexity, **options),
        "dominating_cost, self-bounding": bounds.dominating_cost(
            error, loss_complexity, self_bounding=True, **options
        ),
        "classification": bounds.classification(error, label_complexity, **options),
        "classification_by_discrepancy": bounds.classification_by_discrepancy(
            error, discrepancy, **options
        ),
        "margin": bounds.margin(
            signed_labels * scores[:, worst], score_complexity, **margin_options
        ),
    }.items():
        yield name, bound, risks[worst]

    votes = np.sign(all_scores[:, np.argsort(losses.mean(0))[:15]]).mean(1)
    bound = bounds.voting_margin(signed_labels * votes[indices], label_complexity, **margin_options)
    yield "voting_margin", bound, population.compute_risk(votes > 0)

    # The squared error of half the score, against a label of +-1/2, is in [0, 1].
    training_losses = np.square(scores - signed_labels[:, None]).mean(0) / 4
    mean_labels = population.label_probabilities @ [-1, 1]
    squared_norms = np.vecdot(all_scores.T, all_scores.T)
    true_losses = (squared_norms - 2 * mean_labels @ all_scores + POINT_COUNT) / (4 * POINT_COUNT)
    worst = np.argmax(true_losses - training_losses)
    bound = bounds.regression(
        training_losses[worst], score_complexity / 2, largest_loss=1, lipschitz=2, **options
    )
    yield "regression", bound, true_losses[worst]


def simulate_norm_balls(noise: float, generator: np.random.Generator) -> Outcomes:
    """Bound the risk of the unit vector that correlates best with the labels.

    It is a linear model, and also the network relu(t) - relu(-t). On pure noise there are more
    features than rows, so it memorizes the labels.
    """
    n, feature_count = (100, 200) if noise == PURE_NOISE else (2000, 3)
    population = Population.create(feature_count, 2, noise)
    x, y = population.draw_sample(n, generator)
    signed_labels = 2 * y - 1
    weights = signed_labels @ x
    weights /= np.linalg.norm(weights)
    margins = signed_labels * (x @ weights)
    normalized_margins = margins / np.linalg.norm(x, axis=1)
    risk = population.compute_risk(population.x @ weights > 0)
    trace = np.square(x).sum()
    network_options = MARGIN_OPTIONS | {
        "linear_complexity": 2 * np.sqrt(trace) / n,
        "convention": "bartlett",
        "activation": "relu",
    }
    for name, bound in {
        "kernel_margin": bounds.kernel_margin(margins, radius=1, trace=trace, **MARGIN_OPTIONS),
        "pac_bayes_margin": min(
            bounds.pac_bayes_margin(norm * normalized_margins, norm=norm, slack=1, delta=DELTA)
            for norm in (3, 6, 12)
        ),
        "two_layer_margin": bounds.two_layer_margin(margins, output_radius=2, **network_options),
        "network_margin": bounds.network_margin(margins, radii=[1, 1, 2], **network_options),
        "frobenius_margin": bounds.frobenius_margin(
            margins, norms=[2**0.5] * 2, trace=trace, **MARGIN_OPTIONS
        ),
        "path_norm_margin": bounds.path_norm_margin(
            margins,
            depth=2,
            path_norm=2 * np.sqrt(feature_count),
            longest_column=np.linalg.norm(x, axis=0).max(),
            features=feature_count,
            **MARGIN_OPTIONS,
        ),
    }.items():
        yield name, bound, risk

    population = Population.create(feature_count, 3, noise)
    x, y = population.draw_sample(n, generator)
    is_label = np.eye(3, dtype=bool)[y]
    weights = x.T @ (is_label - 1 / 3)
    weights /= np.linalg.norm(weights)
    scores = x @ weights
    margins = scores[is_label] - np.where(is_label, -np.inf, scores).max(1)
    complexity = 2 * np.sqrt(3 * np.square(x).sum()) / n
    bound = bounds.multiclass_margin(margins, complexity, convention="bartlett", **MARGIN_OPTIONS)
    yield "multiclass_margin", bound, population.compute_risk((population.x @ weights).argmax(1))


def simulate_estimates(generator: np.random.Generator, n: int = 400) -> Outcomes:
    """With 32 draws, the failure probability of the estimate itself matters."""
    population, all_scores, risks = create_classifiers(PURE_NOISE)
    indices, y = population.draw_indices(n, generator)
    options = {"key": draw_key(generator), "draws": 32, "delta": DELTA}
    losses = 1.0 * ((all_scores[indices] > 0) != y[:, None])
    worst = np.argmax(risks - losses.mean(0))
    estimate = rj.rademacher(rj.Finite(), losses, convention="mohri", groups="rows", **options)
    bound = bounds.dominating_cost(losses[:, worst].mean(), estimate)
    yield "dominating_cost of an Estimate", bound, risks[worst]
    # With one nonzero row, the comparison is an equality. Repeated columns loosen the closed form.
    estimate = rj.gaussian(rj.Finite(), np.eye(12, 1).repeat(32, 1), **options)
    bound = bounds.rademacher_from_gaussian(estimate)
    yield "rademacher_from_gaussian of an Estimate", bound, 2 / 12


def run_section(trial_count: int) -> Iterator[UpperBoundResult]:
    """Pooling the noise levels could hide a failure, so yield the level with more failures."""
    for simulation in (simulate_finite_class, simulate_norm_balls):
        low_noise_results = run_simulations([partial(simulation, LOW_NOISE)], trial_count)
        pure_noise_results = run_simulations([partial(simulation, PURE_NOISE)], trial_count)
        for low_noise, pure_noise in zip(low_noise_results, pure_noise_results, strict=True):
            if pure_noise.failures.sum() > low_noise.failures.sum():
                yield pure_noise._replace(name=f"{pure_noise.name} (noise)")
            else:
                yield low_noise
    yield from run_simulations([simulate_estimates], trial_count)
