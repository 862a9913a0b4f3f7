"""Zero-mean terms that are subtracted from the draws, which lowers the variance of their mean."""

from typing import NamedTuple

import numpy as np

from .._classes.capabilities import SupportsPrincipalComponent, compute_root_mean_squares
from .._classes.profile import Profile
from .._classes.restriction import Restriction
from .._classes.suprema import Suprema

# A principal component saves draws from this fraction of the mean square on, and below this rtol.
MIN_PRINCIPAL_FRACTION, MAX_PRINCIPAL_RTOL = 0.4, 0.003
# The largest sum of fourth powers of its unit coefficients, for their sum to be about normal.
MAX_FOURTH_POWER_SUM = 0.1


def subtract_baseline(result: Suprema, is_non_negative: bool) -> np.ndarray:
    """Each signed supremum minus the sum for a fixed function, where one is known."""
    values = np.asarray(result.value, np.float64)
    if is_non_negative or result.baseline is None:
        return values
    return values - np.asarray(result.baseline, np.float64)


def choose_averaged_values(suprema: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """`residuals` if the baseline's root mean square exceeds their mean; otherwise `suprema`.

    Both have the complexity as their expectation. The baseline's mean is at most its root mean
    square in absolute value, so the result's mean is not negative unless the residuals' is.
    """
    baseline_size = np.sqrt(np.square(suprema - residuals).mean())
    return residuals if baseline_size > residuals.mean() else suprema


class CosineTerm(NamedTuple):
    """For the `Suprema.projection` z on a principal component with the fraction r of E T^2."""

    weight: float  # r^2
    mean_cosine: float  # E cos 2z


class ControlVariate(NamedTuple):
    """For a supremum that is a sum of terms T with known c = sqrt(E T^2).

    T - (T^2 - c^2) / 2m has the mean of T for any m > 0, and equals (c^2 + m^2 - (T - m)^2) / 2m.
    With m = c it never exceeds c, and if T has the relative deviation v, its own is of order v^2.

    One dominant component z makes v large. The first term then takes m = 3c / 2, and adds
    c r^2 (cos 2z - E cos 2z) / 3, which has mean zero and cancels most of what depends on z. These
    constants approximate the least-squares fit for a normal z, and affect only the variance.
    """

    root_mean_squares: tuple[float, ...]
    cosine: CosineTerm | None = None

    @property
    def max_value(self) -> float:
        total = sum(self.root_mean_squares)
        if self.cosine is None:
            return total
        weight, mean_cosine = self.cosine
        return total + self.root_mean_squares[0] * (1 / 12 + weight * (1 - mean_cosine) / 3)

    @property
    def rounding_factor(self) -> int:
        """The number of rounded quantities, each of which may shift the mean by the tolerance."""
        return 1 if self.cosine is None else 2

    def adjust_values(self, result: Suprema) -> np.ndarray:
        total = np.asarray(result.value, np.float64)
        terms = [total]
        if result.bias_term is not None:
            bias_term = np.asarray(result.bias_term, np.float64)
            terms = [total - bias_term, bias_term]
        values = np.full_like(total, self.max_value)
        centers = list(self.root_mean_squares)
        if self.cosine:
            assert result.projection is not None
            cosines = np.cos(2 * np.asarray(result.projection, np.float64))
            values -= centers[0] * self.cosine.weight * (1 - cosines) / 3
            centers[0] *= 3 / 2
        for term, center in zip(terms, centers, strict=True):
            if center:
                values -= np.square(term - center) / (2 * center)
        return values


def build_control_variate(
    restriction: Restriction, profile: Profile, is_gaussian: bool, rtol: float
) -> tuple[ControlVariate | None, Restriction]:
    """Return the control variate for independent multipliers, and the restriction to sample."""
    if not (roots := compute_root_mean_squares(restriction, profile)):
        return None, restriction
    plain = ControlVariate(roots), restriction
    if rtol > MAX_PRINCIPAL_RTOL or not isinstance(restriction, SupportsPrincipalComponent):
        return plain
    if (component := restriction.find_principal_component(MIN_PRINCIPAL_FRACTION)) is None:
        return plain
    norm = np.linalg.norm(component.coefficients)
    unit = component.coefficients / norm
    fraction = min(float(np.square(norm / roots[0])), 1)
    is_normal = is_gaussian or np.sum(unit**4) <= MAX_FOURTH_POWER_SUM
    if not (fraction >= MIN_PRINCIPAL_FRACTION and is_normal):
        return plain
    # The characteristic function of a sum of independent terms is the product of theirs.
    mean_cosine = np.exp(-2) if is_gaussian else np.cos(2 * unit).prod()
    cosine = CosineTerm(fraction**2, float(mean_cosine))
    return ControlVariate(roots, cosine), component.restriction
