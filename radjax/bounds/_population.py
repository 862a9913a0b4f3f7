"""From the complexity on one sample to its expectation over samples of the same size.

Everything here is in the 2/n scale. It assumes independent, identically distributed rows, a class
that was fixed beforehand, and values in [low, high] on the whole population.
"""

import math
from typing import NamedTuple

from ._inequalities import add_self_bounding_term


class Population(NamedTuple):
    low: float
    high: float
    row_count: float
    kind: str
    absolute: bool

    @property
    def range_width(self) -> float:
        return self.high - self.low

    @property
    def max_abs_value(self) -> float:
        return max(-self.low, self.high)

    @property
    def max_complexity(self) -> float:
        """Without the absolute value, adding a constant to every function changes no mean."""
        return 2 * self.max_abs_value if self.absolute else self.range_width

    def compute_joint_margin(self, draw_count: int, delta: float) -> float:
        """How far the mean of `draw_count` exact suprema may lie from the expectation, on one side.

        With M = max |f|, replacing a row moves the empirical complexity, or any split's supremum,
        by at most 2 (high - low) / n, so McDiarmid's inequality applies. Given the rows, the draws
        add a sub-Gaussian error of scale 2 M / sqrt(n draw_count). For signs, replacing a row
        together with its signs moves the mean by at most 4 M / n.
        """
        variance = self.range_width**2
        if self.kind != "discrepancy":
            variance += 4 * self.max_abs_value**2 / draw_count
        if self.kind == "rademacher":
            variance = min(variance, 4 * self.max_abs_value**2)
        return math.sqrt(2 * variance * -math.log(delta) / self.row_count)

    def widen_interval(self, lower: float, upper: float, delta: float) -> tuple[float, float]:
        """Limits for the expectation from limits for the empirical complexity R.

        Each fails with probability at most `delta`. h = n R / max_complexity is self-bounding in
        the rows, so P(h <= Eh - t) <= exp(-t^2 / (2 Eh)) and P(h >= Eh + t) <= exp(-t^2 / (2 Eh +
        2t/3)) (Boucheron, Lugosi and Massart, 2013, Theorem 6.12). That is tighter than McDiarmid's
        inequality for a small complexity, unless the range lies far from zero. The range alone
        decides which is used, so the choice needs no union bound.
        """
        log_inverse_delta = -math.log(delta)
        if self.kind == "discrepancy" or self.max_complexity > 2 * self.range_width:
            margin = self.range_width * math.sqrt(2 * log_inverse_delta / self.row_count)
            return lower - margin, upper + margin
        u = self.max_complexity * log_inverse_delta / self.row_count
        lower = max(math.sqrt(max(lower - u / 6, 0)) - math.sqrt(u / 2), 0) ** 2
        return lower, add_self_bounding_term(upper, upper, u) if u else upper
