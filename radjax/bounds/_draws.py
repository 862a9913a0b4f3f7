"""The risk bound from the mean of a fixed number of draws, with no Monte Carlo correction."""

import math

from .._core.conventions import get_convention
from ._complexity import DEVIATION_FACTOR, GAUSSIAN_FACTOR, Complexity


def replace_by_draws(source: Complexity, center: float) -> Complexity:
    """Replace an estimate's upper bound by the mean of its m suprema, for its class minus `center`.

    Let G be the largest gap, R the costs' signed empirical complexity, and Z the mean of m signed
    suprema for the costs minus 1/2, in the 2/n scale. Given the rows, Z has the mean R, and each of
    its n m signs moves it by at most 2 / (n m). So by the Azuma-Hoeffding inequality,
    E[exp(t (R - Z)) | rows] <= exp(t^2 / (2 n m)). As `compute_confidence_term` shows, G - R has a
    mean of at most 0 and differences of 2/n, so E exp(t (G - R)) <= exp(t^2 / (2n)). The tower rule
    multiplies the two, and Chernoff's bound gives

        G <= Z + 2 sqrt(1 + 1/m) sqrt(ln(1/delta) / (2n))

    with probability 1 - delta over the rows and the signs together. For Gaussians, c Z has a mean
    of at least R for c = sqrt(pi/2), and is Lipschitz with the constant c / sqrt(n m), so c Z and
    c^2 / m replace Z and 1 / m. For classifiers with values -1 and +1, half of a supremum has the
    same mean and differences. An absolute value only raises Z, and so does clipping it at 0.
    """
    if source.average_draws is None:
        raise TypeError(
            "from_draws=True needs an Estimate as the complexity, since a number, a comparison or "
            "an expected interval does not show that its suprema are exact; pass the result of "
            "rj.rademacher(..., draws=1)"
        )
    if (mean := source.average_draws(center)) is None:
        return source
    factor = GAUSSIAN_FACTOR if mean.is_gaussian else 1.0
    return source._replace(
        upper=factor * max(mean.value, 0),
        convention=get_convention("bartlett"),
        failure_probability=0.0,
        deviation_factor=DEVIATION_FACTOR * math.sqrt(1 + factor**2 / mean.draw_count),
    )
