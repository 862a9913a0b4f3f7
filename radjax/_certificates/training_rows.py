"""The bounds on a classifier's error from its training rows, for the model or a compressed one."""

import dataclasses
import math

import numpy as np

from .._core.formatting import format_upper_bound
from .._models.read import ParsedModel
from .._models.scored_sample import ScoredSample
from .assembly import CertifiedModel
from .candidate import Candidate, compute_chance_error, take_largest_bound
from .codes.bases import BASIS_DESCRIPTIONS
from .codes.codec import decode
from .compression.search import compress_model
from .theorems.description import build_compression_objective
from .theorems.inputs import CertificationInputs
from .theorems.registry import COMPRESSION_THEOREM, compute_candidates
lazy from .distillation.copies import describe_copy_assumption


def compute_largest_candidates(
    alternatives: list[CertificationInputs], delta: float, threshold: float
) -> dict[str, Candidate]:
    """Return the largest bound of each theorem that applies under all the `alternatives`."""
    tables = [compute_candidates(inputs, delta, threshold) for inputs in alternatives]
    return {
        name: take_largest_bound([table[name] for table in tables])
        for name in tables[0]
        if all(name in table for table in tables)
    }


def bound_compressed_model(
    original: CertifiedModel,
    parsed: ParsedModel,
    row_shape: tuple[int, ...],
    alternatives: list[CertificationInputs],
    delta: float,
) -> tuple[CertifiedModel, dict[str, Candidate]]:
    """Certify the best compressed model, or the original if its bound is smaller.

    Only the training rows decide between them.
    """
    search_inputs = alternatives[-1]
    log_inverse_delta = -math.log(COMPRESSION_THEOREM.delta_weight * delta)
    code, basis = compress_model(
        search_inputs.sample,
        build_compression_objective(search_inputs, log_inverse_delta),
        np.random.default_rng(search_inputs.key),
        row_shape,
    )
    # The bound is for the model that the code decodes to, so that is the one to evaluate.
    decoded = decode(code, search_inputs.feature_count, parsed.classes)._representation
    assert parsed.sample is not None
    scores = decoded.compute_scores(parsed.sample.x)
    compressed = [
        dataclasses.replace(
            inputs,
            sample=ScoredSample.from_rows(
                decoded, inputs.sample.x, inputs.sample.y, inputs.units.select_rows(scores)
            ),
            code_length=len(code),
        )
        for inputs in alternatives
    ]
    candidate = take_largest_bound(
        [COMPRESSION_THEOREM.evaluate(inputs, delta) for inputs in compressed]
    )
    sample = alternatives[0].sample
    remark = ""
    if parsed.unsupported_error is None:
        candidates = compute_largest_candidates(alternatives, delta, candidate.bound)
        name, best = min(candidates.items(), key=lambda item: item[1].bound)
        if best.bound < min(candidate.bound, compute_chance_error(len(parsed.classes))):
            model = parsed.build_plain_model(sample)
            remark = (
                f"No compressed model has a smaller bound than the original: the best, in "
                f"{len(code):,} bits, has {format_upper_bound(candidate.bound)}."
            )
            original = original._replace(
                model=model, predict_indices=model.predict_class_indices, remark=remark
            )
            return original, candidates
        remark = f"The original's own best bound is {format_upper_bound(best.bound)}, by {name}."
    compressed_sample = compressed[0].sample
    model = parsed.build_plain_model(compressed_sample, code)
    agreement = np.mean(
        decoded.predict_class_indices(compressed_sample.scores)
        == sample.representation.predict_class_indices(sample.scores)
    )
    description = f"a compressed version of {parsed.name}: {decoded.describe()}"
    if basis:
        description += f" on {BASIS_DESCRIPTIONS[basis]}"
    certified = CertifiedModel(
        model,
        model.predict_class_indices,
        description,
        (describe_copy_assumption(float(agreement)),),
        compressed[0].training_error,
        remark,
    )
    return certified, {COMPRESSION_THEOREM.name: candidate}
