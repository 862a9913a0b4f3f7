"""Cases for `localize`, against a full eigendecomposition in NumPy."""

import dataclasses

import radjax as rj
from experiments.timing import Run

from .base import Case, Size, create_fashion_size


@dataclasses.dataclass(kw_only=True)
class LocalCase(Case):
    """The unit ball of the size's RBF kernel, or the unit l2 ball, at a fixed radius."""

    radius: float
    is_kernel: bool = True
    libraries: tuple[str, ...] = ("numpy",)

    def build_runs(self, library: str, size: Size) -> list[Run]:
        x, signs = size.load_centered_rows_and_signs()
        if library == "radjax":
            ball = rj.Kernel(rj.RBF(size.gamma)) if self.is_kernel else rj.Linear()
            return [lambda: rj.suprema(rj.localize(ball, self.radius), x, signs)]
        from ..baselines.local_complexity import compute_local_linear, compute_local_rbf

        if self.is_kernel:
            return [lambda: compute_local_rbf(x, signs, size.gamma, self.radius)]
        return [lambda: compute_local_linear(x, signs, self.radius)]


# Each radius is near the critical one.
LOCAL_CASES = {
    "local-rbf-small": LocalCase(create_fashion_size(1024, 512), radius=0.02),
    "local-rbf": LocalCase(create_fashion_size(8192, 128), radius=0.007),
    "local-l2": LocalCase(create_fashion_size(60_000, 512), radius=0.006, is_kernel=False),
}
