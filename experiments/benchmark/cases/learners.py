"""Cases for `Learner`, against a serial loop over the same estimator and signs."""

import dataclasses
import os

import numpy as np
lazy from sklearn.tree import DecisionTreeClassifier

import radjax as rj
from experiments.timing import Run

from .base import Case, Size, create_fashion_size

PARALLEL_TARGET = 0.8 * (os.process_cpu_count() or 1)


@dataclasses.dataclass(kw_only=True)
class LearnerCase(Case):
    """A decision tree, whose fit uses one thread."""

    max_depth: int
    libraries: tuple[str, ...] = ("sklearn",)

    def build_runs(self, library: str, size: Size) -> list[Run]:
        x = size.load_rows()
        shape = size.draw_count, size.row_count
        signs = np.random.default_rng(0).integers(0, 2, shape) * 2 - 1
        estimator = DecisionTreeClassifier(max_depth=self.max_depth, random_state=0)
        if library == "radjax":
            return [lambda: rj.suprema(rj.Learner(estimator), x, signs)]
        from ..baselines.learners import compute_learner

        return [lambda: compute_learner(estimator, x, signs)]


LEARNER_CASES = {
    "learner": LearnerCase(create_fashion_size(2048, 32, PARALLEL_TARGET), max_depth=8),
    "learner-small": LearnerCase(Size(300, 8, 32), max_depth=3),
}
