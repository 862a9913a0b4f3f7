"""The result of an estimator."""

import dataclasses
import functools
import math
from typing import Any

import numpy as np

from .._classes.local.detection import check_fixed_class
from .._classes.restriction import ValueRange
from .._core import checks
from .._core.conventions import get_convention
from .._core.formatting import format_confidence, format_lower_bound, format_upper_bound
from .._core.result import Result
from .._dependence.groups import subtract_mixing
from .._dependence.independence import Independence
from .._ops.random import count_effective_rows
from ..bounds._complexity import RANGE_RTOL, ClassProperties, Complexity, ComplexityBound
from ..bounds._population import Population
from .details import EstimateDetails
from .draw_mean import average_draws
from .report import KIND_NAMES, describe_stopping, format_derivations
from .sampling import SampledNode

# With fewer draws, one inequality over rows and draws together is tighter than one for each.
MIN_SEPARATE_DRAW_COUNT = 16


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Estimate(Result):
    """A complexity on one sample, with a confidence interval.

    `rademacher`, `gaussian` and `discrepancy` return it.

    Attributes:
        value: the mean of `suprema`. With an `rtol` below 0.01, a control variate may adjust it.
        stderr: its Monte Carlo standard error; infinite for one draw, and zero for `draws="all"`.
        lower: a lower bound on the empirical complexity.
        upper: an upper bound on it. Both hold together with probability at least `1 - delta`.
        exact: whether every supremum is exact. If not, `value` is biased downward.
        convention: `"bartlett"`, `"koltchinskii"` or `"mohri"`.
        draws: the number of draws.
        n: the number of rows, or of groups.
        d: the number of entries in a row.
        kind: `"rademacher"`, `"gaussian"` or `"discrepancy"`.
        delta: the probability that the interval fails.
        capped: whether `draws=None` stopped at its maximum, before it reached `rtol`.
        converged: the fraction of draws whose best restart converged; None with no ascent.
        agreement: the fraction of draws on which a second restart came within 1% of the best;
            None with no ascent.
        suprema: one value per draw.

    Examples:
        >>> import radjax as rj
        >>> estimate = rj.rademacher(rj.Stumps(), rj.datasets.penguins()[0], key=0, draws=200)
        >>> estimate.exact, estimate.n, estimate.suprema.shape
        (True, 342, (200,))
        >>> lower, upper = estimate.expected()
        >>> lower < estimate.value < upper
        True
    """

    value: float
    stderr: float
    lower: float
    upper: float
    exact: bool
    convention: str
    draws: int
    n: int
    d: int
    kind: str
    delta: float
    capped: bool
    converged: float | None
    agreement: float | None
    suprema: np.ndarray
    _details: EstimateDetails

    @classmethod
    def _from_sampled_node(
        cls,
        root: SampledNode,
        details: EstimateDetails,
        unit: float,
        convention: str,
        delta: float,
        feature_count: int,
    ) -> Estimate:
        values, result, rule = root.drawn.averaged_values, root.drawn.result, details.stopping_rule
        value = float(unit * values.mean())
        stderr = math.inf
        if len(values) > 1:
            stderr = float(unit * values.std(ddof=1)) / math.sqrt(len(values))
        return cls(
            value=value,
            stderr=stderr if rule else 0.0,
            lower=details.interval[0].value,
            upper=details.interval[1].value,
            exact=root.node.restriction.info.is_exact,
            convention=convention,
            draws=len(values),
            n=root.node.restriction.row_count,
            d=feature_count,
            kind=root.kind,
            delta=delta,
            capped=bool(rule and rule.rtol < 1 and stderr > rule.rtol * abs(value)),
            converged=None if result.converged is None else float(result.converged.mean()),
            agreement=None if result.agreed is None else float(result.agreed.mean()),
            suprema=unit * root.drawn.suprema,
            _details=details,
        )

    @property
    def closed_form(self) -> float | None:
        """The upper bound with no sampling, as from `upper_bound`; None for a discrepancy."""
        if self.kind == "discrepancy":
            return None
        return self._details.closed_form.value * get_convention(self.convention).factor / self.n

    def expected(self, value_range: ValueRange | None = None) -> tuple[float, float]:
        """Bound the expectation of the complexity over samples of size `n`.

        It is valid from a single draw. It assumes independent, identically distributed rows or
        groups. If the estimate had no `groups`, rows that look dependent are an error, and the
        upper bound allows for a few duplicates.

        Args:
            value_range: `(low, high)` for every function on the whole population, never the range
                on this sample. Classes with a range by construction need none.

        Returns:
            `(lower, upper)`, which hold together with probability at least `1 - delta`. The
            theorems of `rj.bounds` accept the pair or its upper limit as an expected complexity,
            and add its failure probability to their own.
        """
        check_fixed_class(self._details.description, self._details.is_sample_dependent)
        limits = self._resolve_range(value_range)
        rule, independence = self._details.stopping_rule, self._details.independence
        copy_factor = independence.copy_factor
        row_count = count_effective_rows(self.kind, self.n)
        population = Population(*limits, row_count / copy_factor, self.kind, self._is_absolute)
        scale = 2 / get_convention(self.convention).factor
        allows_joint_margin = rule and rule.is_fixed and copy_factor == 1 and self.exact
        # Its proof needs every split to have the same expectation, which fails for one per output.
        if self.kind == "discrepancy" and self._details.multipliers_per_row > 1:
            allows_joint_margin = False
        prefers_joint_margin = (
            self.draws < MIN_SEPARATE_DRAW_COUNT
            or self.kind == "discrepancy"
            or self.upper == math.inf
        )
        if allows_joint_margin and prefers_joint_margin:
            delta = subtract_mixing(self.delta, independence.mixing_delta)
            margin = population.compute_joint_margin(self.draws, delta / 2)
            mean = scale * float(self.suprema.mean())  # the margin assumes no variance reduction
            lower, upper = mean - margin, mean + margin
            relative_slope = margin / (upper * math.log(2 / delta)) if upper > 0 else math.inf
        else:
            lower, upper = (scale * limit.value for limit in self._details.half_delta_interval)
            imbalance = independence.bound_imbalance(self.kind, row_count)
            upper = copy_factor * upper + population.max_abs_value * imbalance
            delta = subtract_mixing(self.delta / 2, independence.mixing_delta)
            lower, upper = population.widen_interval(lower, upper, delta / 2)
            # Multiplying both the empirical limit and ln(2 / delta) by a factor above 1 raises
            # `upper` by at most that factor.
            relative_slope = max(self._details.half_delta_slope, 1 / math.log(2 / delta))
        if math.isfinite(upper):
            upper = min(max(upper, 0), population.max_complexity)
        if copy_factor == 1:  # the rows passed their tests, so the result need not keep them
            independence = dataclasses.replace(independence, sample=None)
        source = self._complexity._replace(
            is_expected=True,
            independence=independence,
            failure_probability=(self.delta + independence.mixing_delta) / 2,
            relative_slope=math.inf if independence.mixing_delta else relative_slope,
            max_factor=max(population.max_complexity / upper, 1) if upper else math.inf,
        )
        lower = float(min(max(lower, 0), upper) / scale)
        return lower, ComplexityBound(upper / scale, self.kind, source)

    def explain(self) -> str:
        """Describe the method, the convention, the source of each bound, and any ascent.

        Returns:
            Several lines of text.
        """
        details, convention = self._details, get_convention(self.convention)
        title, noise = KIND_NAMES[self.kind]
        value = f"{self.value:.4g}"
        interval = f"{format_lower_bound(self.lower)} to {format_upper_bound(self.upper)}"
        if details.stopping_rule:
            value += f" (standard error {self.stderr:.2g})" if self.draws > 1 else " (one draw)"
            interval += f", with probability at least {format_confidence(self.delta)}"
        absolute = "with the absolute value" if self._is_absolute else "without the absolute value"
        fields = {
            "value": value if self.exact else f"{value}, an estimate from below",
            "interval": interval,
            "lower bound": details.interval[0].source,
            "upper bound": details.interval[1].source,
            "convention": f"{self.convention}: {convention.factor}/n, {absolute}",
            "suprema": f"{'exact' if self.exact else 'attained'}: {details.method}",
            "draws": f"{self.draws:,}, {describe_stopping(details.stopping_rule, self.capped)}",
        }
        if self.converged is not None and self.agreement is not None:
            fields["ascent"] = (
                f"converged on {self.converged:.1%} of draws; "
                f"restarts agree on {self.agreement:.1%}"
            )
        columns = "1 column" if self.d == 1 else f"{self.d:,} columns"
        unit = convention.factor / count_effective_rows(self.kind, self.n)
        lines = [
            f"{title} of {details.description}",
            f"on {self.n:,} {details.independence.unit_name} with {columns}",
            "",
            *(f"  {label:<13}{text}" for label, text in fields.items()),
            *format_derivations(details, self.kind, unit, convention.absolute),
            "",
            f"It measures how well the class can fit {noise}.",
        ]
        if not self.exact:
            lines.append(
                "A search may miss the best function. Use only the upper bound in a risk bound."
            )
        return "\n".join(lines)

    def to_dict(self) -> dict[str, Any]:
        """Collect the scalar fields.

        Returns:
            Every field but `suprema`, and the class's description under `"class"`.
        """
        names = [field.name for field in dataclasses.fields(self)]
        scalars = {
            name: getattr(self, name) for name in names if name not in ("suprema", "_details")
        }
        return scalars | {"class": self._details.description}

    def __repr__(self) -> str:
        return (
            f"Estimate(value={self.value:.4g}, stderr={self.stderr:.2g}, "
            f"lower={format_lower_bound(self.lower)}, upper={format_upper_bound(self.upper)}, "
            f"exact={self.exact}, kind={self.kind!r}, convention={self.convention!r}, "
            f"draws={self.draws}, n={self.n})"
        )

    @property
    def _is_absolute(self) -> bool:
        return get_convention(self.convention).absolute and self.kind != "discrepancy"

    @property
    def _complexity(self) -> Complexity:
        """What `rj.bounds` reads. A sampled `upper` is one side, so it fails with delta / 2."""
        details = self._details
        check_fixed_class(details.description, details.is_sample_dependent)
        known_range = details.observed_range or details.value_range
        scale = 2 / get_convention(self.convention).factor
        closed_form = self.closed_form if details.is_closed_form_for_signs else None
        return Complexity(
            upper=self.upper,
            convention=get_convention(self.convention),
            row_count=self.n,
            output_count=details.output_count,
            properties=ClassProperties(details.description, details.sign_valued, known_range),
            default_delta=self.delta,
            failure_probability=self.delta / 2 if details.stopping_rule else 0.0,
            independence=details.independence,
            multipliers_per_row=details.multipliers_per_row,
            relative_slope=details.derivation.relative_slope,
            max_factor=max(self.closed_form / self.upper, 1)
            if self.closed_form and self.upper
            else math.inf,
            rademacher_closed_form=math.inf if closed_form is None else closed_form,
            average_draws=functools.partial(
                average_draws, self.kind, self.n, self.exact, self.suprema, scale, details
            ),
        )

    def _mark_dependent(self, message: str) -> Estimate:
        """A copy from which no bound can be built, for rows drawn from a dependent source."""
        details = self._details._replace(independence=Independence(error_message=message))
        return dataclasses.replace(self, _details=details)

    def _resolve_range(self, value_range: object) -> ValueRange:
        """The declared range, checked against the sample, or else the class's own."""
        details = self._details
        if value_range is None:
            if details.value_range is None:
                raise ValueError(
                    f"{details.description} has no range by construction, so expected() needs "
                    "value_range=(low, high): one that holds on the whole population, not only on "
                    "this sample"
                )
            return details.value_range
        low, high = checks.validate_interval("value_range", value_range)
        max_abs_value = max(-low, high)
        tolerance = RANGE_RTOL * max_abs_value
        message = (
            f"value_range ({low:g}, {high:g}) is contradicted by this sample, on which the class "
            "takes values"
        )
        observed = details.observed_range
        if observed and (observed[0] < low - tolerance or observed[1] > high + tolerance):
            raise ValueError(f"{message} from {observed[0]:g} to {observed[1]:g}")
        factor = get_convention(self.convention).factor
        implied_value = np.abs(self.suprema).max() / factor / details.output_count
        if self.kind != "gaussian" and implied_value > max_abs_value + tolerance:
            raise ValueError(f"{message} of size at least {implied_value:g}")
        if details.output_count == 1:
            return low, high
        # A row's term is a sum over the outputs.
        return -details.output_count * max_abs_value, details.output_count * max_abs_value

    def _format_rows(self) -> list[dict[str, str]]:
        row = {
            self.kind: self._details.description,
            "value": f"{self.value:.4g}",
            "stderr": f"{self.stderr:.2g}",
            "lower": format_lower_bound(self.lower),
            "upper": format_upper_bound(self.upper),
        }
        names = "delta", "exact", "convention", "draws", "n"
        return [row | {name: str(getattr(self, name)) for name in names}]
