"""The supremum over a box of per-feature RBF gammas."""

import dataclasses
from functools import partial

import radjax as rj
from experiments.timing import Run

from .base import LEARNING_RATES, Case, Size


@dataclasses.dataclass(kw_only=True)
class ARDCase(Case):
    """Each gamma ranges over two decades around the size's gamma."""

    baseline_steps: int

    def build_runs(self, library: str, size: Size) -> list[Run]:
        x, signs = size.load_centered_rows_and_signs()
        low, high = size.gamma / 10, size.gamma * 10
        if library == "radjax":
            function_class = rj.Kernel(rj.ARD(low, high))
            return [lambda: rj.suprema(function_class, x, signs)]
        from ..baselines.kernel_families import compute_ard

        baseline = partial(compute_ard, x, signs, low, high, step_count=self.baseline_steps)
        return [partial(baseline, rate) for rate in LEARNING_RATES]
