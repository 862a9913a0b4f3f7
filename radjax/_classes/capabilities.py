"""Optional methods of a restriction. Each only makes estimates faster, tighter or less noisy."""

from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from .profile import Profile
from .restriction import Restriction


class OffsetSplit(NamedTuple):
    """A restriction as `residual + offset`. Both arrays are float64, with one entry per row."""

    residual: Restriction
    offset: np.ndarray
    # Of the values that a function rounded to float32 before the offset was subtracted.
    rounded_magnitudes: np.ndarray

    @classmethod
    def from_exact_offset(cls, residual: Restriction, offset: np.ndarray) -> OffsetSplit:
        return cls(residual, offset, np.zeros(residual.row_count))


@runtime_checkable
class SupportsOffsetSplit(Protocol):
    def split_offset(self) -> OffsetSplit | None:
        """Separate a vector that all members share. It is never called under a trace."""


@runtime_checkable
class SupportsGaussianReduction(Protocol):
    def reduce_for_gaussians(self, draw_count: float) -> Restriction | None:
        """A smaller problem with the same distribution of Gaussian suprema.

        It is None unless `draw_count` draws save more time than the reduction takes.
        """


@runtime_checkable
class HilbertBall(Protocol):
    def compute_root_mean_squares(self, profile: Profile) -> tuple[float, ...]:
        """Exactly sqrt(E T^2), for the non-negative terms T that add up to each supremum.

        It is empty unless the class is a ball of a Hilbert space, plus a bias.
        """
        ...


class PrincipalComponent(NamedTuple):
    """The first term T of a Hilbert ball's supremum is at least |coefficients . multipliers|."""

    restriction: Restriction  # its `Suprema.projection` is that product, for unit coefficients
    coefficients: np.ndarray  # float64, with one entry per row


@runtime_checkable
class SupportsPrincipalComponent(Protocol):
    def find_principal_component(self, min_fraction: float) -> PrincipalComponent | None:
        """A component with about `min_fraction` or more of E T^2, if there is one."""


@runtime_checkable
class SupportsRadiusSplit(Protocol):
    def split_radius(self) -> tuple[Restriction, float] | None:
        """The unit ball and a positive radius, if every supremum is proportional to the radius."""


@runtime_checkable
class SupportsCover(Protocol):
    def restrict_to_cover(self, signed: bool) -> Restriction | None:
        """A costly further dependency. If it is used, its profile is the last of `children`."""


def restrict_to_cover(restriction: Restriction, signed: bool) -> Restriction | None:
    return restriction.restrict_to_cover(signed) if isinstance(restriction, SupportsCover) else None


def split_offset(restriction: Restriction) -> OffsetSplit:
    """The restriction's own split, or else one with a zero offset."""
    split = restriction.split_offset() if isinstance(restriction, SupportsOffsetSplit) else None
    return split or OffsetSplit.from_exact_offset(restriction, np.zeros(restriction.row_count))


def reduce_for_gaussians(restriction: Restriction, draw_count: float) -> Restriction | None:
    is_supported = isinstance(restriction, SupportsGaussianReduction)
    return restriction.reduce_for_gaussians(draw_count) if is_supported else None


def compute_root_mean_squares(restriction: Restriction, profile: Profile) -> tuple[float, ...]:
    is_supported = isinstance(restriction, HilbertBall)
    return restriction.compute_root_mean_squares(profile) if is_supported else ()
