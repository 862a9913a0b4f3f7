"""What an estimate records beyond its public fields."""

from typing import NamedTuple

from .._classes.restriction import ValueRange
from .._core.types import AnyArray
from .._dependence.independence import Independence
from ..bounds._confidence import StoppingRule
from .derivation import Derivation
from .interval import ConfidenceLimit


class EstimateDetails(NamedTuple):
    """The inputs of `explain`, `expected` and `rj.bounds`."""

    description: str
    method: str
    interval: tuple[ConfidenceLimit, ConfidenceLimit]
    half_delta_interval: tuple[ConfidenceLimit, ConfidenceLimit]
    half_delta_slope: float  # the relative slope of that interval's upper limit
    derivation: Derivation  # of the upper bound
    closed_form: Derivation  # the same with no sampling
    is_closed_form_for_signs: bool  # a Gaussian estimate's may use rules for Gaussians only
    key: AnyArray
    rounding_error: float  # at least that of the mean of the suprema
    stopping_rule: StoppingRule | None  # None if every draw was enumerated
    value_range: ValueRange | None
    sign_valued: bool
    output_count: int
    multipliers_per_row: int
    observed_range: ValueRange | None
    independence: Independence
    is_sample_dependent: bool = False  # the class is, or holds, a localized one
