"""The result of `compute_mean_intervals`."""

import dataclasses
from collections.abc import Hashable
from typing import Any

import numpy as np

from ..._core.formatting import format_confidence, format_lower_bound, format_upper_bound
from ..._core.result import MAX_DISPLAYED_ROWS, Result

ARRAY_FIELDS = ("mean", "lower", "upper", "method")


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class MeanIntervals(Result):
    """Confidence intervals that contain the true means of all columns at once.

    `compute_mean_intervals` returns it. Each array is read-only, with one entry for each column.

    Attributes:
        mean: The mean on the sample. With groups, it is the mean of the groups' means.
        lower: The lower limit of the true mean.
        upper: The upper limit of the true mean.
        method: `"binomial"` or `"betting"` for a union bound, or `"rademacher"` if that bound
            tightened one of the column's limits.
        columns: The names of a DataFrame's columns, or else their indices.
        n: The number of rows, or of groups.
        delta: The probability that any interval misses its true mean.
        assumptions: What the intervals assume about the rows.

    Examples:
        >>> import numpy as np
        >>> import radjax as rj
        >>> table = np.random.default_rng(0).random((1000, 2)) < (0.1, 0.5)
        >>> rj.compute_mean_intervals(table)
        MeanIntervals(column_count=2, n=1000, delta=0.05)
        column  mean   lower    upper   method
        0       0.103  0.08246  0.1266  binomial
        1       0.52   0.484    0.5558  binomial
    """

    mean: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    method: np.ndarray
    columns: tuple[Hashable, ...] | range
    n: int
    delta: float
    assumptions: tuple[str, ...]
    _rademacher_outcome: str

    def __post_init__(self) -> None:
        for name in ARRAY_FIELDS:
            getattr(self, name).flags.writeable = False

    def explain(self) -> str:
        """Describe the guarantee, the methods and the assumptions.

        Returns:
            Several lines of text.
        """
        methods, counts = np.unique(self.method, return_counts=True)
        usage = (f"{method} for {count:,}" for method, count in zip(methods, counts, strict=True))
        return "\n".join(
            [
                f"With probability at least {format_confidence(self.delta)}, each of the "
                f"{len(self.columns):,} intervals contains its column's true mean.",
                f"Methods: {', '.join(usage)}.",
                f"Rademacher bound: {self._rademacher_outcome}.",
                "The columns and their ranges were fixed before the rows were seen.",
                *self.assumptions,
            ]
        )

    def to_dict(self) -> dict[str, Any]:
        """Collect the fields.

        Returns:
            Every field, with lists for the arrays.
        """
        arrays = {name: getattr(self, name).tolist() for name in ARRAY_FIELDS}
        scalars = {"n": self.n, "delta": self.delta, "assumptions": list(self.assumptions)}
        return {"columns": list(self.columns)} | arrays | scalars

    def __repr__(self) -> str:
        rows = self._format_rows()
        cells = [list(rows[0]), *(list(row.values()) for row in rows)]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        template = "  ".join(f"{{:{width}}}" for width in widths)
        lines = [template.format(*row).rstrip() for row in cells]
        if hidden_count := len(self.columns) - len(rows):
            lines.append(f"and {hidden_count:,} more")
        title = f"MeanIntervals(column_count={len(self.columns)}, n={self.n}, delta={self.delta:g})"
        return "\n".join([title, *lines, *self.assumptions[1:]])

    def _get_records(self) -> list[dict[str, Any]]:
        rows = zip(
            self.columns, *(getattr(self, name).tolist() for name in ARRAY_FIELDS), strict=True
        )
        return [dict(zip(("column", *ARRAY_FIELDS), row, strict=True)) for row in rows]

    def _format_rows(self) -> list[dict[str, str]]:
        return [
            {
                "column": str(name),
                "mean": f"{self.mean[index]:.4g}",
                "lower": format_lower_bound(self.lower[index]),
                "upper": format_upper_bound(self.upper[index]),
                "method": str(self.method[index]),
            }
            for index, name in enumerate(self.columns[:MAX_DISPLAYED_ROWS])
        ]
