"""Kernel machines with a Matern, rational quadratic or Laplacian kernel."""

import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import numpy as np
lazy from scipy.spatial import distance

from .._core.array_api import get_namespace
from .kernel_machine import KernelMachine

LAPLACIAN = "Laplacian"
RATIONAL_QUADRATIC = "rational quadratic"
MATERN_NAMES = {0.5: "Matern 1/2", 1.5: "Matern 3/2", 2.5: "Matern 5/2"}


def _compute_decay(distances: Any) -> Any:
    return get_namespace(distances).exp(-distances)


# Each maps the distance r and the machine's `constant` to the kernel's value.
PROFILES: dict[str, Callable[[Any, Any], Any]] = {
    LAPLACIAN: lambda r, _: _compute_decay(r),
    MATERN_NAMES[0.5]: lambda r, _: _compute_decay(r),
    MATERN_NAMES[1.5]: lambda r, _: (1 + math.sqrt(3) * r) * _compute_decay(math.sqrt(3) * r),
    MATERN_NAMES[2.5]: lambda r, _: (
        (1 + math.sqrt(5) * r + 5 * r**2 / 3) * _compute_decay(math.sqrt(5) * r)
    ),
    RATIONAL_QUADRATIC: lambda r, alpha: _compute_decay(
        alpha * get_namespace(r).log1p(r**2 / (2 * alpha))
    ),
}


class StationaryKernelMachine(KernelMachine):
    """The kernel is `PROFILES[profile]` of |z - z'|, in the l1 norm for the Laplacian and else l2.

    Each is 1 at zero, and is a product or a mixture of Gaussian kernels, so its Fourier transform
    decreases in each |frequency|. `degree` is 0, `centers` is dense, and `constant` is the exponent
    alpha of a rational quadratic kernel.
    """

    profile: str = eqx.field(static=True, default=LAPLACIAN)

    def _compute_gram(self, z: Any, centers: Any) -> Any:
        """The differences are explicit: the root of a cancelled square would lose half the bits."""
        order = 1 if self.profile == LAPLACIAN else 2
        if (xp := get_namespace(z, centers)) is np:
            distances = distance.cdist(z, centers, "minkowski", p=order)
        else:
            distances = xp.linalg.norm(z[:, None] - centers, order, -1)
        return PROFILES[self.profile](distances, self.constant)

    def describe(self) -> str:
        return f"a {self.profile} kernel with {len(self.centers):,} centers"
