"""The result of `compute_critical_radius`."""

import dataclasses
from typing import Any

from .._core.formatting import format_confidence, format_lower_bound, format_upper_bound
from .._core.result import Result
from .estimate import Estimate


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class CriticalRadius(Result):
    """The radius that equals its own local complexity, with a confidence interval.

    `compute_critical_radius` returns it.

    Attributes:
        value: the estimated radius, a mean square.
        stderr: its Monte Carlo standard error; infinite for one draw, and zero for `draws="all"`.
        lower: a lower bound on the critical radius on this sample.
        upper: an upper bound on it. Both hold together with probability at least `1 - delta`.
        exact: whether every supremum is exact. If not, `value` is biased downward.
        kind: `"rademacher"` or `"gaussian"`.
        convention: that of the local complexity.
        draws: the number of draws behind `value`, without the pilot's.
        n: the number of rows.
        delta: the probability that the interval fails.

    Examples:
        >>> import numpy as np
        >>> import radjax as rj
        >>> result = rj.compute_critical_radius(rj.Stumps(), np.arange(8.0), key=0, draws="all")
        >>> result.lower <= result.value <= result.upper < 1.001 * result.lower
        True
    """

    value: float
    stderr: float
    lower: float
    upper: float
    exact: bool
    kind: str
    convention: str
    draws: int
    n: int
    delta: float
    _description: str
    _estimate: Estimate  # of the local complexity at the pilot's radius

    def explain(self) -> str:
        """Describe the result, and the estimate of the local complexity from which it follows.

        Returns:
            Several lines of text.
        """
        interval = f"{format_lower_bound(self.lower)} to {format_upper_bound(self.upper)}"
        if self.stderr:
            interval += f", with probability at least {format_confidence(self.delta)}"
        lines = [
            f"Critical radius of {self._description}",
            "",
            f"  value        {self.value:.4g}{'' if self.exact else ', an estimate from below'}",
            f"  interval     {interval}",
            "",
            "It is the mean square r at which the complexity of localize(cls, r) equals r.",
            "The value follows from this estimate, at a radius that other draws chose:",
            "",
            self._estimate.explain(),
        ]
        return "\n".join(lines)

    def to_dict(self) -> dict[str, Any]:
        """Collect the fields.

        Returns:
            Every attribute, and the class's description under `"class"`.
        """
        names = [field.name for field in dataclasses.fields(self) if field.name[0] != "_"]
        return {name: getattr(self, name) for name in names} | {"class": self._description}

    def __repr__(self) -> str:
        return (
            f"CriticalRadius(value={self.value:.4g}, stderr={self.stderr:.2g}, "
            f"lower={format_lower_bound(self.lower)}, upper={format_upper_bound(self.upper)}, "
            f"exact={self.exact}, kind={self.kind!r}, convention={self.convention!r}, "
            f"draws={self.draws}, n={self.n})"
        )

    def _format_rows(self) -> list[dict[str, str]]:
        row = {
            "critical radius": self._description,
            "value": f"{self.value:.4g}",
            "lower": format_lower_bound(self.lower),
            "upper": format_upper_bound(self.upper),
        }
        names = "delta", "exact", "kind", "convention", "draws", "n"
        return [row | {name: str(getattr(self, name)) for name in names}]
