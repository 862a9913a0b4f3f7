"""Compressed copies of a model, each with its Occam bound from the training rows."""

import math
from typing import NamedTuple

import numpy as np

from ..._dependence.units import Dependence, Units
from ..._models.plain_model import PlainModel
from ..._models.scored_sample import ScoredSample
from ..candidate import Candidate, take_largest_bound
from ..codes.bases import BASIS_DESCRIPTIONS
from ..codes.codec import Description, decode, encode_description, select_format
from ..compression.image_search import get_row_shape, search_image_readout
from ..compression.objective import CompressionObjective
from ..compression.search import TOP_K, search_descriptions
from ..theorems.inputs import CertificationInputs
from ..theorems.registry import COMPRESSION_THEOREM
from .encoding import DistilledModel, RowEncoder
from .teacher import Teacher

RERANKED_COUNT = 3 * TOP_K  # besides the best description in each format
MAX_COPY_COUNT = 3
MAX_BOUND_RATIO = 1.15  # of another copy's estimated bound to that of the best copy


class CompressedCopy(NamedTuple):
    """A model that was decoded from its code.

    Attributes:
        candidate: Its Occam bound.
        training_agreement: The fraction of training rows on which it predicts as the original does.
    """

    model: PlainModel
    description: str
    candidate: Candidate
    training_error: float
    training_agreement: float


def describe_copy_assumption(training_agreement: float) -> str:
    return (
        "The bound is for the compressed model, which is the certificate's `model`, and not for "
        f"the original. The two agree on {training_agreement:.1%} of the training rows."
    )


class CopySearch(NamedTuple):
    """The inputs of a search. `delta` is the total for all the theorems on the training rows."""

    teacher: Teacher
    dependence: Dependence
    key: np.ndarray
    delta: float

    def find_accurate_copy(self) -> CompressedCopy:
        """Return the copy with the least estimated bound on its own error."""
        (_, description), *_ = self._rank_descriptions(counts_disagreement=False)
        return self._certify_description(description)

    def find_faithful_copies(self) -> list[CompressedCopy]:
        """Return a few copies, in ascending order of their estimated bound plus disagreement.

        Only the training rows are used. A model that memorizes them predicts their labels there,
        so they do not show which format resembles it on new rows. Hence each copy has another one.
        """
        ranking = self._rank_descriptions(counts_disagreement=True)
        max_bound = MAX_BOUND_RATIO * ranking[0][0]
        shortlist = [description for bound, description in ranking if bound <= max_bound]
        descriptions = _keep_first_of_each_format(shortlist)[:MAX_COPY_COUNT]
        return list(map(self._certify_description, descriptions))

    def _rank_descriptions(self, counts_disagreement: bool) -> list[tuple[float, Description]]:
        """Return (estimated bound on all rows, description) pairs in ascending order."""
        teacher = self.teacher
        units = self.dependence.alternatives[-1]
        objective = CompressionObjective(
            units.count,
            teacher.table.shape[1],
            len(teacher.parsed.classes),
            -math.log(COMPRESSION_THEOREM.delta_weight * self.delta),
        )
        labels, search_objective = teacher.y, objective
        if counts_disagreement:
            labels = np.where(teacher.predictions < 0, teacher.y, teacher.predictions)
            search_objective = objective._replace(teacher_error=float(np.mean(labels != teacher.y)))
        generator = np.random.default_rng(self.key)
        sample = teacher.build_search_sample(units, labels, generator)
        image = None
        if teacher.encoder == RowEncoder():
            x, y = units.select_rows(teacher.table), units.select_rows(labels)
            row_shape = get_row_shape(teacher.x)
            image = search_image_readout(x, y, row_shape, search_objective, generator)
        max_bound = MAX_BOUND_RATIO * image.estimated_bound if image else math.inf
        descriptions = search_descriptions(
            sample, search_objective, generator, max_bound, fits_new_models=True
        )
        if image and not descriptions:
            return [image]

        def estimate_bound(description: Description) -> float:
            model = description.build_model(objective.feature_count)
            predictions = model.predict_class_indices(model.compute_scores(teacher.table))
            error = compute_rate(predictions != teacher.y, units)
            bound = float(objective.estimate_bound(error, objective.count_bits(description)))
            return bound + counts_disagreement * compute_rate(predictions != labels, units)

        shortlist = descriptions[:RERANKED_COUNT] + _keep_first_of_each_format(descriptions)
        shortlist += [image.description] if image else []
        distinct = {id(description): description for description in shortlist}.values()
        return sorted(((estimate_bound(item), item) for item in distinct), key=lambda pair: pair[0])

    def _certify_description(self, description: Description) -> CompressedCopy:
        teacher = self.teacher
        classes = teacher.parsed.classes
        feature_count = teacher.table.shape[1]
        code = encode_description(description, feature_count, len(classes))
        # The bound is for the model that the code decodes to, so that is the one to evaluate.
        decoded = decode(code, feature_count, classes)._representation
        sample = ScoredSample.from_rows(decoded, teacher.table, teacher.y)
        alternatives = [
            CertificationInputs(
                sample.map_arrays(units.select_rows),
                units,
                self.key,
                draw_count=None,
                sampling_delta=0.0,
                code_length=len(code) + teacher.encoder.prefix_bits,
            )
            for units in self.dependence.alternatives
        ]
        candidates = [COMPRESSION_THEOREM.evaluate(inputs, self.delta) for inputs in alternatives]
        text = decoded.describe() + teacher.encoder.describe()
        if basis_index := getattr(description, "basis_index", 0):
            text += f" on {BASIS_DESCRIPTIONS[basis_index]}"
        columns = teacher.parsed.columns
        return CompressedCopy(
            DistilledModel(decoded, classes, feature_count, code, columns, teacher.encoder),
            text,
            take_largest_bound(candidates),
            alternatives[0].training_error,
            float(np.mean(decoded.predict_class_indices(sample.scores) == teacher.predictions)),
        )


def compute_rate(is_counted: np.ndarray, units: Units) -> float:
    """The mean over `units` of a mask of all the rows."""
    return float(units.compute_mean(units.select_rows(is_counted)))


def _keep_first_of_each_format(descriptions: list[Description]) -> list[Description]:
    by_format = {}
    for description in descriptions:
        by_format.setdefault(select_format(description), description)
    return list(by_format.values())
