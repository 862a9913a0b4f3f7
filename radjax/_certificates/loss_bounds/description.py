"""Bounds on a loss from the length of a description of a quantization box around the model.

The largest loss of any model in a box depends on its codeword alone, and on every row, old or new,
it is at least the loss of the model itself. `moment_bound` bounds its mean.

These codewords only enter bounds, and no stored code has their format. One starts with the kind of
box: a network has the probability 1/2, a forest 1/4, and the exact model of
`count_uncompressed_bits` 1/32. The number of outputs follows, and then the fields of
`boxes` or `forest_boxes`, whose formats are those of the classifiers' codes. Intercepts are coded
relative to the center of the labels' range.

A loss without a Lipschitz constant has no useful maximum over a box of outputs, so its boxes have
exact outputs: whole models in 64-bit words, or forests whose thresholds alone are intervals.
"""

import dataclasses
import functools
import math
from collections.abc import Iterator

import numpy as np

from ..._core.tables import count_row_entries
from ..._losses.evaluation import compute_constant_loss, normalize_losses
from ..._losses.regression import RegressionLoss
from ..._models.dense_network import DenseNetwork
from ..._models.forest import Forest
from ..._models.representation import compute_chunk_size, map_row_chunks
from ..candidate import Candidate
from ..codes.codec import WORD_BITS, count_uncompressed_bits
from ..compression.quantization_boxes import (
    find_empty_intervals,
)
from .boxes import Box, build_loss_quantizer, search_precision
from .forest_boxes import (
    count_split_bits,
    describe_mean_tree,
    is_mean_of_predictions,
    search_leaf_step,
)
from .inputs import LossInputs, get_range_length
from .moment_bound import Moments, build_moment_candidate
from .surrogates import has_envelope

# About the fewest bits that a useful box takes. They only decide whether a box is tried.
MIN_WEIGHT_BITS = 4
MIN_SPLIT_BITS = 8  # with its leaf, and without the index of its feature
# Above this operation count on all rows, a box is tried only if it may give the least useful bound.
MAX_CHEAP_OPERATIONS = 10**7


@dataclasses.dataclass(eq=False)
class DescriptionSearch:
    """The boxes around one model. `best_bound` is the least bound of the other theorems."""

    inputs: LossInputs
    log_inverse_delta: float
    best_bound: float

    def build_candidate(self, moments: Moments, bits: float, suffix: str = "") -> Candidate:
        detail = f"{np.ceil(bits):,.0f} bits{suffix}"
        length = get_range_length(self.inputs.loss)
        return build_moment_candidate(
            self.inputs,
            moments,
            length,
            math.log(2) * bits,
            self.log_inverse_delta,
            "rounding",
            detail,
        )

    def compute_moments(self, losses: np.ndarray) -> Moments:
        z = normalize_losses(self.inputs.loss, np.maximum(losses, self.inputs.row_losses))
        return Moments(*map(self.inputs.units.compute_mean, (z, np.square(z))))

    @functools.cached_property
    def exact_moments(self) -> Moments:
        return self.compute_moments(self.inputs.row_losses)

    def evaluate_box(self, box: Box, width: int) -> Candidate:
        row_count = len(self.inputs.labels)
        losses = map_row_chunks(box.compute_losses, row_count, compute_chunk_size(width))
        return self.build_candidate(self.compute_moments(losses), box.bits)

    def compute_threshold(self, row_operation_count: int) -> float:
        """Return the largest bound for which a box is evaluated, at this cost for each row."""
        loss, labels = self.inputs.loss, self.inputs.labels
        high = loss.value_range[1]
        if row_operation_count * len(labels) <= MAX_CHEAP_OPERATIONS:
            return high
        if isinstance(loss, RegressionLoss):
            high = compute_constant_loss(loss, labels, self.inputs.representation.output_count)
        return min(self.best_bound, high)

    def can_improve_bound(self, bits: float, threshold: float) -> bool:
        return self.build_candidate(self.exact_moments, bits).bound < threshold

    def iterate_network_candidates(self, network: DenseNetwork) -> Iterator[Candidate]:
        inputs = self.inputs
        threshold = self.compute_threshold(sum(weights.size for weights in network.weights))
        min_bits = MIN_WEIGHT_BITS * sum(map(np.count_nonzero, network.weights))
        if not (
            has_envelope(inputs.loss, network.output_count)
            and self.can_improve_bound(min_bits, threshold)
        ):
            return
        width = max(count_row_entries(inputs.x), *map(len, network.biases))
        rows = inputs.choose_search_rows(width)
        quantizers = [build_loss_quantizer(inputs, network, rows, flag) for flag in (False, True)]
        estimate, _, box = search_precision(inputs, quantizers, rows, self.log_inverse_delta)
        if box and estimate < threshold:
            yield self.evaluate_box(box, width)

    def iterate_forest_candidates(self, forest: Forest) -> Iterator[Candidate]:
        inputs, branches = self.inputs, forest.branches
        threshold = self.compute_threshold(branches.tree_count * forest.depth)
        min_bits = branches.is_split.sum() * (MIN_SPLIT_BITS + math.log2(inputs.x.shape[1]))
        uses_whole_forest = self.can_improve_bound(min_bits, threshold)
        uses_mean_tree = is_mean_of_predictions(inputs, forest) and self.can_improve_bound(
            min_bits / branches.tree_count, threshold
        )
        if not (uses_whole_forest or uses_mean_tree):
            return
        intervals = find_empty_intervals(branches, inputs.x)
        if uses_mean_tree:
            cost = describe_mean_tree(inputs, forest, intervals, self.log_inverse_delta)
            yield self.build_candidate(*cost, " for the mean tree")
        if not uses_whole_forest:
            return
        split_bits = count_split_bits(inputs, branches, intervals)
        exact_leaf_bits = WORD_BITS * forest.values[~branches.is_split].size
        yield self.build_candidate(self.exact_moments, split_bits + exact_leaf_bits)
        if has_envelope(inputs.loss, forest.output_count):
            _, box = search_leaf_step(inputs, forest, split_bits, self.log_inverse_delta)
            if box:
                yield self.evaluate_box(box, forest.output_count)


def bound_by_description(
    inputs: LossInputs, log_inverse_delta: float, best_bound: float
) -> Candidate:
    """Return the least bound among the boxes. `best_bound` is that of the other theorems."""
    model = inputs.representation
    search = DescriptionSearch(inputs, log_inverse_delta, best_bound)
    candidates = [search.build_candidate(search.exact_moments, count_uncompressed_bits(model))]
    if isinstance(model, DenseNetwork):
        candidates += search.iterate_network_candidates(model)
    elif isinstance(model, Forest):
        candidates += search.iterate_forest_candidates(model)
    return min(candidates, key=lambda candidate: candidate.bound)
