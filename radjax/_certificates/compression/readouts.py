"""Distillation of a model into a sparse integer readout on one of several feature sets."""

import itertools
import math
from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from scipy import special

from ..._models.scored_sample import ScoredSample
from ..codes.layers import Readout
from .lattice import FeatureSet, Lattice
from .objective import CompressionObjective
from .quantization_boxes import round_to_exponents
from .sparse_regression import DistillationObjective

INVERSE_TEMPERATURES = np.exp2(np.arange(-1, 9, 0.5))
MAX_CLASSES_WITH_REFERENCE = 4  # up to this class count, one class has no weights
MAX_EXHAUSTIVE_ENTRIES = 2**14  # features times rows, up to which every variant is tried
MAX_ROUNDS_WITHOUT_IMPROVEMENT = 2
# No search stops in these rounds, since the first weights may only help in combination with others.
WARMUP_ROUNDS = 3
MAX_BOUND_RATIO = 1.05  # to the best bound of a round; a search with a larger one is stopped
TOP_K = 4
MAX_DISTILLED_CLASSES = 128  # a sparse fit has too few weights for more
# A search's gains decay geometrically, so all later ones sum to less than this times the latest.
MAX_REMAINING_GAIN_RATIO = 3


def compute_soft_targets(sample: ScoredSample) -> np.ndarray:
    """The (classes, rows) softmax of the model's scores, after temperature scaling."""
    model = sample.representation
    row_count = len(sample.y)
    classes = np.arange(model.class_count)
    if model.one_vs_one:
        scores = np.stack(
            [
                model.compute_pairwise_margins(sample.scores, np.full(row_count, label)).min(1)
                for label in classes
            ]
        )
    elif model.output_count > 1:
        scores = sample.scores.T
    else:
        scores = np.stack([np.zeros(row_count), sample.scores[:, 0]])
    scores = np.nan_to_num(scores).clip(-1e150, 1e150)
    scores -= scores.max(0)
    scores /= np.abs(scores).mean() or 1
    # Without label smoothing, the optimal temperature of a model with no errors would be zero.
    smoothed_labels = (sample.y == classes[:, None]) + 1 / row_count
    inverse_temperature = min(
        INVERSE_TEMPERATURES,
        key=lambda factor: -np.sum(smoothed_labels * special.log_softmax(factor * scores, 0)),
    )
    return special.softmax(inverse_temperature * scores, 0).astype(np.float32)


def _list_exponent_options(features: FeatureSet, inputs: np.ndarray) -> list[np.ndarray]:
    """Exponents with which one step of a weight changes the scores about as much as one of a bias.

    The options are a shared exponent, one for each of `inputs`, and zero.
    """
    stds = np.where(np.isin(np.arange(len(features.stds)), inputs), features.stds, 0)[1:]
    shared = -round_to_exponents(stds, per_input=False)
    individual = -round_to_exponents(stds, per_input=True)
    is_exhaustive = features.standardized.size <= MAX_EXHAUSTIVE_ENTRIES
    options = [shared]
    if np.any(np.abs(individual - shared)[stds > 0] > (0 if is_exhaustive else 1)):
        options.append(individual)
    if is_exhaustive and 0 < abs(shared[0]) <= 2:
        options.append(np.zeros_like(shared))
    return [np.append(0, option) for option in options]


class _LatticePoint(NamedTuple):
    estimated_bound: float
    feature_set_index: int
    lattice: Lattice
    point: np.ndarray


def search_readouts(
    dictionaries: Iterable[tuple[np.ndarray, np.ndarray]],
    y: np.ndarray,
    targets: np.ndarray,
    objective: CompressionObjective,
    generator: np.random.Generator,
    has_unit_steps: bool = False,
    max_bound: float = math.inf,
) -> Iterator[tuple[int, Readout]]:
    """Yield the best few readouts, each with the index of its feature set.

    There is one search for each feature set and choice of reference class. They advance in
    lockstep, by one fit per round, and those with much larger bounds than the best are stopped.

    Args:
        dictionaries: For each feature set, its (rows, features) values and each feature's bits.
        y: The class index of each row, in ascending order.
        targets: The result of `compute_soft_targets`.
        has_unit_steps: Whether every exponent must be zero, as for the scores of leaves.
        max_bound: No readout with a larger bound is needed, so a search is stopped if its
            extrapolated bound exceeds this.
    """
    feature_sets = [FeatureSet.from_values(values, bits, y) for values, bits in dictionaries]

    def run_search(index: int, classes: np.ndarray) -> Iterator[_LatticePoint]:
        """Yield the best rounding of each fit of increasing size, until the bound stops falling."""
        features = feature_sets[index]
        distillation = DistillationObjective(features.standardized, targets, objective.row_count)
        history = []
        for fit in distillation.generate_fits(classes, features.bits):
            roundings = []
            zeros = np.zeros(len(features.stds), np.int64)
            options = [zeros] if has_unit_steps else _list_exponent_options(features, fit.inputs)
            for exponents in options:
                lattice = Lattice(features, fit, exponents, objective)
                batch = lattice.round_fit(generator)
                bounds = lattice.estimate_bounds(batch)
                point = batch[bounds.argmin()]
                roundings.append(_LatticePoint(bounds.min(), index, lattice, point))
            best = min(roundings, key=attrgetter("estimated_bound"))
            yield best
            history.append(best.estimated_bound)
            best_round = max(int(np.argmin(history)), WARMUP_ROUNDS - 1)
            if len(history) - best_round > MAX_ROUNDS_WITHOUT_IMPROVEMENT:
                return
            if len(history) > WARMUP_ROUNDS:
                gain = max(0, *-np.diff(history[-3:]))
                if min(history) - MAX_REMAINING_GAIN_RATIO * gain > max_bound:
                    return

    is_exhaustive = all(
        features.standardized.size <= MAX_EXHAUSTIVE_ENTRIES for features in feature_sets
    )
    classes = np.arange(objective.class_count)
    class_subsets = [classes]
    if len(classes) <= MAX_CLASSES_WITH_REFERENCE:
        references = classes if is_exhaustive and len(classes) > 2 else [0]
        class_subsets = [np.delete(classes, reference) for reference in references]
    searches = [
        run_search(index, subset) for index in range(len(feature_sets)) for subset in class_subsets
    ]
    results: list[_LatticePoint] = []
    for round_number in itertools.count(1):
        latest = {search: result for search in searches if (result := next(search, None))}
        if not latest:
            break
        results += latest.values()
        if not is_exhaustive and round_number > WARMUP_ROUNDS:
            limit = MAX_BOUND_RATIO * min(result.estimated_bound for result in latest.values())
            searches = [search for search in latest if latest[search].estimated_bound < limit]
    results.sort(key=attrgetter("estimated_bound"))
    for bound, index, lattice, point in results[: 3 * TOP_K if is_exhaustive else TOP_K]:
        if bound < MAX_BOUND_RATIO * max_bound:
            yield index, lattice.build_readout(lattice.run_local_search(point))
