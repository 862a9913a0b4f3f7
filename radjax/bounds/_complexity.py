"""A theorem's complexity argument: an upper bound, its failure probability and its class."""

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol, runtime_checkable

from .._core import checks
from .._core.conventions import Convention, get_convention
from .._dependence.groups import subtract_mixing
from .._dependence.independence import Independence
from ._arguments import MAX_ROW_COUNT, validate_non_negative

DEFAULT_DELTA = 0.05
RANGE_RTOL = 1e-5
SPLIT_KIND = "split discrepancy"  # no comparison applies to the discrepancy of one given split
GAUSSIAN_FACTOR = math.sqrt(math.pi / 2)  # R <= GAUSSIAN_FACTOR G; see `rademacher_from_gaussian`
DEVIATION_FACTOR = 2.0  # of sqrt(ln(1/delta) / (2n)), for an empirical Rademacher complexity


class ClassProperties(NamedTuple):
    """What an estimate records about its class, for the checks of a theorem's assumptions."""

    description: str
    sign_valued: bool
    known_range: tuple[float, float] | None  # observed on the sample, or else by construction


class DrawMean(NamedTuple):
    """The mean of a fixed number of exact suprema, in the 2/n scale."""

    value: float
    draw_count: int
    is_gaussian: bool


class Complexity(NamedTuple):
    """An upper bound on a complexity. The fields that a number does not determine are None."""

    upper: float
    convention: Convention
    row_count: int | None = None
    output_count: int | None = None
    properties: ClassProperties | None = None
    default_delta: float = DEFAULT_DELTA
    failure_probability: float = 0.0  # of `upper`
    independence: Independence = Independence()
    multipliers_per_row: int | None = None
    # `upper` times 1 + relative_slope t fails with probability at most failure_probability exp(-t).
    relative_slope: float = math.inf
    max_factor: float = math.inf  # at least 1; `upper` times it never fails
    is_expected: bool = False  # `upper` bounds the expectation over samples of size n
    deviation_factor: float = DEVIATION_FACTOR
    rademacher_closed_form: float = math.inf  # for the same class and sample; it never fails
    # From a constant to an estimate's draws for its class minus that constant.
    average_draws: Callable[[float], DrawMean | None] | None = None

    @property
    def upper_bartlett(self) -> float:
        """`upper` in the 2/n scale. In any convention, it bounds the signed complexity."""
        return self.upper * 2 / self.convention.factor

    @property
    def n(self) -> int:
        if self.row_count is None:
            raise TypeError("this bound needs the number of rows; pass n=, or an Estimate")
        return self.row_count

    def check_single_rows(self) -> None:
        """Reject groups, for which contraction fails: a linear f has mean 0 on {x, -x}, |f| not."""
        if not self.independence.has_single_rows:
            raise ValueError(
                "this bound applies a loss to each row, but the complexity was estimated on means "
                "over groups=. Estimate the class of costs with the same groups, as from "
                "rj.loss_class, and use bounds.dominating_cost"
            )

    def convert_from_gaussian(self) -> Complexity:
        """Bound the Rademacher complexity by sqrt(pi/2) times this one, or by its closed form."""
        upper = min(GAUSSIAN_FACTOR * self.upper, self.rademacher_closed_form)
        if not 0 < upper < math.inf:
            return self._replace(upper=upper)
        limit = min(GAUSSIAN_FACTOR * self.upper * self.max_factor, self.rademacher_closed_form)
        return self._replace(upper=upper, max_factor=limit / upper)

    def declare_expected(self, expected: object) -> Complexity:
        """Apply a theorem's `expected` option, which only a number needs."""
        if not checks.validate_flag("expected", expected) or self.is_expected:
            return self
        if self.properties:
            raise ValueError(
                f"expected=True, but the complexity of {self.properties.description} was measured "
                "on one sample; pass estimate.expected() as the complexity, or omit expected"
            )
        return self._replace(is_expected=True)

    def split_delta(self, delta: object, bits: object) -> tuple[float, float]:
        """Return the part of `delta` that is left for the rows, and a factor for `upper`.

        A class with the prior weight w = 2^-bits may fail with probability w delta in total. The
        rows get w times the first result, and the estimate gets w e, with e the rest of `delta`.
        That is its `failure_probability` p if e = p / w is at most half of `delta`. Otherwise e is
        the larger of p and that half, and `upper` is raised to hold at w e. No draw enters e.
        """
        total = self.default_delta if delta is None else checks.validate_fraction("delta", delta)
        total = subtract_mixing(total, self.independence.mixing_delta)
        if not (probability := self.failure_probability):
            return total, 1.0
        if total <= probability:
            raise ValueError(
                f"the estimate's upper bound may fail with probability {probability:g}, which "
                f"leaves nothing of delta={total:g}; estimate the complexity with delta={total:g} "
                "or less"
            )
        bits = validate_non_negative("bits", bits, allow_infinite=True)
        weight = 2.0**-bits
        estimate_delta = max(probability, total / 2)
        if probability <= weight * estimate_delta:
            return total - probability / weight, 1.0
        nats = bits * math.log(2) + math.log(probability / estimate_delta)
        return total - estimate_delta, min(1 + self.relative_slope * nats, self.max_factor)


@runtime_checkable
class MeasuredComplexity(Protocol):
    """An `Estimate`, or the result of a comparison."""

    @property
    def kind(self) -> str: ...

    @property
    def _complexity(self) -> Complexity: ...


type ComplexityLike = MeasuredComplexity | float | tuple[float, float]


class ComplexityBound(float):
    """An upper bound: a float that keeps its source's convention, n and failure probability.

    Comparisons and `Estimate.expected` return it, and a theorem accepts it like an `Estimate`.
    Arithmetic on it gives a plain float.
    """

    kind: str
    _complexity: Complexity

    def __new__(cls, upper: float, kind: str, source: Complexity) -> ComplexityBound:
        bound = super().__new__(cls, upper)
        bound.kind = kind
        bound._complexity = source._replace(
            upper=float(upper), rademacher_closed_form=math.inf, average_draws=None
        )
        return bound

    def __reduce__(self) -> tuple[type[ComplexityBound], tuple[float, str, Complexity]]:
        return ComplexityBound, (float(self), self.kind, self._complexity)


def get_kind(value: object, default: str) -> str:
    """Return the kind that a `ComplexityLike` records, or `default` for a number."""
    value = _unwrap_interval(value)
    return value.kind if isinstance(value, MeasuredComplexity) else default


def _unwrap_interval(value: object) -> object:
    """Replace a result of `Estimate.expected` by its upper limit."""
    match value:
        case tuple((_, ComplexityBound() as upper)):
            return upper
    return value


def parse_complexity(
    kind: str,
    value: object,
    convention: str | None,
    n: int | None = None,
    output_count: int | None = None,
) -> Complexity:
    """Convert a `ComplexityLike`, and check it against the other arguments that describe it."""
    value = _unwrap_interval(value)
    if isinstance(value, MeasuredComplexity):
        if value.kind != kind:
            raise ValueError(
                f"this bound starts from rj.{kind}, but the complexity has kind={value.kind!r}"
            )
        complexity = value._complexity
    elif convention is None:
        raise TypeError(
            f"the complexity {value!r} needs its convention: pass "
            'convention="bartlett", "koltchinskii" or "mohri"'
        )
    else:
        upper = validate_non_negative("the complexity", value, allow_infinite=True)
        complexity = Complexity(upper, get_convention(convention))
    _check_consistent("convention", convention, complexity.convention.name)
    return complexity._replace(
        row_count=_merge_count("n", n, complexity.row_count),
        output_count=_merge_count("output_count", output_count, complexity.output_count),
    )


def _check_consistent(name: str, argument: object, recorded: object) -> None:
    if recorded is not None and argument not in (None, recorded):
        raise ValueError(
            f"{name}={argument!r} contradicts the estimate, which has {name}={recorded!r}"
        )


def _merge_count(name: str, argument: object, recorded: int | None) -> int | None:
    if argument is None:
        return recorded
    count = checks.validate_count(name, argument, MAX_ROW_COUNT)
    _check_consistent(name, count, recorded)
    return count


def parse_scalar_complexity(
    kind: str, value: object, convention: str | None, n: int | None = None
) -> Complexity:
    """Apply `parse_complexity` for a theorem whose proof assumes real-valued functions.

    A Gaussian complexity is converted where `kind` is "rademacher".
    """
    if kind == "rademacher" and get_kind(value, kind) == "gaussian":
        complexity = parse_complexity("gaussian", value, convention, n).convert_from_gaussian()
    else:
        complexity = parse_complexity(kind, value, convention, n)
    if complexity.output_count not in (None, 1):
        description = complexity.properties.description if complexity.properties else "its class"
        raise ValueError(
            f"this bound needs the complexity of a class with one output, but {description} has "
            f"output_count={complexity.output_count}. Use bounds.multiclass_margin for the scores "
            "of several classes, or pass the stack to rj.loss_class and use bounds.dominating_cost"
        )
    return complexity
