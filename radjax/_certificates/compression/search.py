"""The search for a compressed model.

The Occam bound holds for all codewords at once, so the search may use the rows without limit.
"""

import functools
import math
from collections.abc import Iterable
from operator import itemgetter

import numpy as np

from ..._core.tables import convert_to_dense, is_scipy_sparse
from ..._models.dense_network import DenseNetwork
from ..._models.forest import Forest
from ..._models.scored_sample import ScoredSample
from ..codes.codec import Description, encode_description
from ..codes.forests import QuantizedForest
from .dictionaries import (
    generate_linear_descriptions,
    generate_network_descriptions,
    generate_rbf_descriptions,
)
from .image_search import search_image_readout
from .objective import CompressionObjective, draw_sorted_subsample
from .pruning import build_constant_description, generate_forest_descriptions
from .quantization_boxes import build_network_quantizer
from .readouts import MAX_BOUND_RATIO, MAX_DISTILLED_CLASSES, compute_soft_targets, search_readouts
from .rules import generate_rule_descriptions
from .sparse_columns import (
    MAX_CODED_COLUMNS,
    MAX_DENSIFIED_COLUMNS,
    generate_selected_descriptions,
    has_few_used_columns,
    select_columns,
)
from .splits import SplitTable, grow_tree
from .students import (
    generate_student_descriptions,
    generate_subset_rbf_descriptions,
)

MIN_SEARCH_ROWS, MAX_SEARCH_ROWS = 256, 8192
MAX_SEARCH_ENTRIES = 2**24
TOP_K = 4  # the candidates that are ranked again on all rows
# The other searches are skipped if a copy with the original's error would have a larger bound than
# the copy on image features, even with this fraction of its bits.
MIN_BITS_FRACTION = 0.5
MAX_CODE_BITS = 2**16  # the time to encode is quadratic in the length


def rank_descriptions(
    descriptions: Iterable[Description | None],
    sample: ScoredSample,
    objective: CompressionObjective,
) -> list[tuple[float, Description]]:
    """Return (estimated bound on `sample`, description) pairs in ascending order of the bound.

    A description that is too long to encode is omitted.
    """
    encodable, errors, bit_counts = [], [], []
    for description in filter(None, descriptions):
        if (bits := objective.count_bits(description)) < MAX_CODE_BITS:
            model = description.build_model(objective.feature_count)
            errors.append(ScoredSample.from_rows(model, sample.x, sample.y).is_error.mean())
            encodable.append(description)
            bit_counts.append(bits)
    bounds = objective.estimate_bound(errors, bit_counts)
    return [(float(bounds[i]), encodable[i]) for i in np.argsort(bounds)]


def _is_tree(sample: ScoredSample) -> bool:
    return isinstance(sample.representation, Forest) and sample.representation.is_tree


def compress_model(
    sample: ScoredSample,
    objective: CompressionObjective,
    generator: np.random.Generator,
    row_shape: tuple[int, ...] = (),
) -> tuple[str, int]:
    """Return the code of the compressed model with the least estimated bound, and its basis.

    `row_shape` is the shape of a row before it was flattened, if that is known. A single tree stays
    a tree, so it has no copy on image features.
    """
    shortlist: list[Description] = []
    max_bound, has_other_candidates = math.inf, True
    if not _is_tree(sample) and (
        image := search_image_readout(sample.x, sample.y, row_shape, objective, generator)
    ):
        shortlist.append(image.description)
        max_bound = MAX_BOUND_RATIO * image.estimated_bound
        # The other copies are constant, or approximate the original and are seldom more accurate.
        bits = MIN_BITS_FRACTION * objective.count_bits(image.description)
        constant_error = 1 - np.bincount(sample.y).max() / len(sample.y)
        errors = [sample.is_error.mean(), constant_error]
        has_other_candidates = objective.estimate_bound(errors, [bits, 0]).min() < max_bound
    if has_other_candidates:
        shortlist += search_descriptions(sample, objective, generator, max_bound)[:TOP_K]
    best = rank_descriptions(shortlist, sample, objective)[0][1] if shortlist[1:] else shortlist[0]
    code = encode_description(best, objective.feature_count, objective.class_count)
    return code, getattr(best, "basis_index", 0)


def search_descriptions(
    sample: ScoredSample,
    objective: CompressionObjective,
    generator: np.random.Generator,
    max_bound: float = math.inf,
    fits_new_models: bool = False,
) -> list[Description]:
    """Return compressed models in ascending order of their estimated bounds on a subsample.

    A tree is compressed to a tree, and a linear model to a linear model. Any other model may become
    linear, an RBF model with few centers, or a smaller model of the same kind. On wide sparse
    rows, a linear model uses only selected columns, and there is no search for hidden units. With
    `fits_new_models`, the candidates also include a new tree, sums of rules, a small network, and
    an RBF model on the columns that the trees use. Only models with an estimated bound of at most
    `max_bound` are returned, and searches that cannot reach it end early.
    """
    model = sample.representation
    is_tree = _is_tree(sample) and not fits_new_models
    is_wide = is_scipy_sparse(sample.x) and objective.feature_count > MAX_DENSIFIED_COLUMNS
    if is_wide and not is_tree and objective.feature_count > MAX_CODED_COLUMNS:
        raise ValueError(
            f"compress=True supports at most {MAX_CODED_COLUMNS:,} columns, but x has "
            f"{objective.feature_count:,}; leave out compress=True and unlabeled=, or use fewer "
            "columns"
        )
    row_count = min(
        max(MAX_SEARCH_ENTRIES // objective.feature_count, MIN_SEARCH_ROWS), MAX_SEARCH_ROWS
    )
    row_count = MAX_SEARCH_ROWS if is_wide else row_count
    subsample = sample if is_tree else draw_sorted_subsample(sample, row_count, generator)
    ranking: list[tuple[float, Description]] = []

    def add_descriptions(descriptions: Iterable[Description | None]) -> None:
        ranking.extend(rank_descriptions(descriptions, subsample, objective))
        ranking.sort(key=itemgetter(0))

    def can_improve(bits: float) -> bool:
        """Whether this code length, with the original's error, would give the best bound so far."""
        bound = objective.estimate_bound(sample.is_error.mean(), bits)
        best_bound, _ = ranking[0]
        return bool(bound < min(best_bound, max_bound))

    add_descriptions([build_constant_description(sample, objective.class_count)])
    if isinstance(model, Forest) and model.branches.categorical is None:
        add_descriptions(generate_forest_descriptions(model, subsample, objective))
    if isinstance(model, DenseNetwork) and can_improve(
        sum(map(np.count_nonzero, model.weights)) / 2
    ):
        quantize = build_network_quantizer(model, subsample.x, per_input=True)
        descriptions = map(quantize, np.arange(1.0, 12))
        add_descriptions(filter(has_few_used_columns, descriptions) if is_wide else descriptions)
    splits = SplitTable.from_sample(subsample) if fits_new_models else None
    if splits:
        tree = grow_tree(splits, subsample.y, objective.class_count)
        add_descriptions(generate_forest_descriptions(tree, subsample, objective))
    if not is_tree and objective.class_count <= MAX_DISTILLED_CLASSES:
        targets = compute_soft_targets(subsample)
        search = functools.partial(
            search_readouts,
            y=subsample.y,
            targets=targets,
            objective=objective,
            generator=generator,
            max_bound=max_bound,
        )
        if is_wide:
            columns = select_columns(sample)
            add_descriptions(generate_selected_descriptions(subsample, columns, search))
        else:
            x = np.asarray(convert_to_dense(subsample.x), np.float64)
            add_descriptions(generate_linear_descriptions(x, search))
            if isinstance(model, DenseNetwork) and model.activations:
                add_descriptions(generate_network_descriptions(model, x, search, can_improve))
            if not model.is_linear:
                add_descriptions(generate_rbf_descriptions(x, search, generator))
        if splits:
            rule_search = functools.partial(search, has_unit_steps=True)
            add_descriptions(generate_rule_descriptions(splits, targets, rule_search, generator))
        if splits and not is_wide:
            x = np.asarray(convert_to_dense(subsample.x), np.float64)
            forest = next(item for _, item in ranking if isinstance(item, QuantizedForest))
            columns = np.unique(forest.split_features)
            add_descriptions(generate_subset_rbf_descriptions(x, columns, search, generator))
            add_descriptions(
                generate_student_descriptions(x, targets, objective.row_count, search, generator)
            )
    return [description for bound, description in ranking if bound <= max_bound]
