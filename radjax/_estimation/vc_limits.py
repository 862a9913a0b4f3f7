"""The empirical VC entropy and VC dimension of a class on a sample."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

from numpy.typing import ArrayLike

from .._classes.base import FunctionClass, validate_sample
from .._classes.labelings.counting import bound_vc_dimension, count_labelings
from .._classes.labelings.limits import CountLimits
from .._classes.validation import validate_class
from .._core import checks
from .._core.arrays import Rows, SparseMatrix
from .._core.formatting import format_lower_bound, format_upper_bound
from .._core.result import Result
from .._ops.devices import use_committed_device
from .._ops.program import isolate_settings


@dataclasses.dataclass(frozen=True, repr=False)
class VCLimits(Result):
    """Proved limits on a class's VC entropy or VC dimension on one sample.

    Attributes:
        lower: a lower limit; an integer for the dimension.
        upper: an upper limit. Only this may enter `bounds.vc_entropy` or `bounds.vc_dimension`.
        exact: whether the limits are equal.
        quantity: `"entropy"`, in bits, or `"dimension"`.
        n: the number of rows.
        method: the source of the result; or that of the lower limit, and then that of the upper.

    Examples:
        >>> import radjax as rj
        >>> limits = rj.compute_vc_entropy(rj.Stumps(), [0, 1, 2, 3])
        >>> limits.lower, limits.upper, limits.exact
        (3.0, 3.0, True)
    """

    lower: float
    upper: float
    exact: bool
    quantity: str
    n: int
    method: str
    _description: str

    def explain(self) -> str:
        """Describe the limits and their sources.

        Returns:
            Several lines of text.
        """
        lower, upper = self._format_limits()
        value = f"exactly {upper}" if self.exact else f"from {lower} to {upper}"
        return (
            f"Empirical VC {self.quantity} of {self._description}\non {self.n:,} rows\n\n"
            f"  value   {value}{' bits' if self.quantity == 'entropy' else ''}\n"
            f"  method  {self.method}"
        )

    def to_dict(self) -> dict[str, Any]:
        """Collect the fields.

        Returns:
            Every field, and the class's description under `"class"`.
        """
        fields = dataclasses.asdict(self)
        fields["class"] = fields.pop("_description")
        return fields

    def __repr__(self) -> str:
        lower, upper = self._format_limits()
        return (
            f"VCLimits(lower={lower}, upper={upper}, exact={self.exact}, "
            f"quantity={self.quantity!r}, n={self.n})"
        )

    def _format_limits(self) -> tuple[str, str]:
        if self.quantity == "dimension":
            return str(self.lower), str(self.upper)
        if self.exact:
            return f"{self.lower:.4g}", f"{self.upper:.4g}"
        return format_lower_bound(self.lower), format_upper_bound(self.upper)

    def _format_rows(self) -> list[dict[str, str]]:
        limits = dict(zip(("lower", "upper"), self._format_limits(), strict=True))
        return [{name: str(value) for name, value in self.to_dict().items()} | limits]


def compute_vc_entropy(cls: FunctionClass, x: ArrayLike | SparseMatrix) -> VCLimits:
    """Compute the empirical VC entropy: the base-2 logarithm of the number of labelings of `x`.

    It is exact for `Finite`, for `Stumps` with up to 2^24 cuts, and for composites of those that
    are small enough to enumerate. For `Trees` and for the halfspaces `sign(Linear(bias=1))` it is
    exact on small samples, and otherwise lies between proved limits. Any other class with values -1
    and +1 gets the count that its upper bound uses, and a trivial lower limit.

    Args:
        cls: a class with one output and at most two values.
        x: the `(n, d)` sample.

    Returns:
        A lower and an upper limit, in bits, and whether they are equal.

    Examples:
        >>> import radjax as rj
        >>> square = [[0, 0], [0, 1], [1, 0], [1, 1]]
        >>> entropy = rj.compute_vc_entropy(rj.sign(rj.Linear(bias=1.0)), square)
        >>> round(2**entropy.upper), entropy.exact
        (14, True)
    """
    return _compute_limits("entropy", count_labelings, math.log2, cls, x)


def compute_vc_dimension(cls: FunctionClass, x: ArrayLike | SparseMatrix) -> VCLimits:
    """Compute the empirical VC dimension: the size of the largest set of rows that `cls` shatters.

    For halfspaces it is the rank of the rows. For other classes the search for shattered sets takes
    exponential time, so it stops after 2^28 steps, and the limits may then differ.
    `compute_vc_entropy` is faster, and its exact value gives a bound that is at least as tight.

    Args:
        cls: a class with one output and at most two values.
        x: the `(n, d)` sample.

    Returns:
        A lower and an upper limit, and whether they are equal.

    Examples:
        >>> import radjax as rj
        >>> rj.compute_vc_dimension(rj.Stumps(), [0, 1, 2, 3])
        VCLimits(lower=2, upper=2, exact=True, quantity='dimension', n=4)
    """
    return _compute_limits("dimension", bound_vc_dimension, int, cls, x)


@isolate_settings()
def _compute_limits(
    quantity: str,
    bound_count: Callable[[FunctionClass, Rows], CountLimits],
    convert_count: Callable[[int], float],
    cls: FunctionClass,
    x: ArrayLike | SparseMatrix,
) -> VCLimits:
    cls = validate_class(cls)
    sample = validate_sample(cls, x)
    cls = cls._infer_outputs(sample)
    if checks.is_tracing():
        raise TypeError(f"rj.compute_vc_{quantity} cannot run under jit, vmap or grad")
    if cls.output_count > 1:
        raise ValueError(
            f"cls must have one output, but {cls.describe()} has {cls.output_count:,}; compute the "
            f"VC {quantity} of each output"
        )
    with use_committed_device((cls, sample)):
        lower, upper, method = bound_count(cls, sample)
    limits = convert_count(lower), convert_count(upper)
    return VCLimits(*limits, lower == upper, quantity, len(sample), method, cls.describe())
