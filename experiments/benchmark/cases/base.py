"""The size and data of a benchmark case, and the interface of a case."""

import abc
import dataclasses
from typing import NamedTuple

import numpy as np

# Each library is timed in its own process, whose memory must not include the other libraries.
lazy import jax

import radjax as rj
from experiments.fashion_mnist import load_images
from experiments.timing import Run

LEARNING_RATES = (0.03, 0.1, 0.3, 1.0)  # a gradient-based baseline reports the best of these


class Size(NamedTuple):
    row_count: int
    feature_count: int
    draw_count: int
    target_speedup: float | None = None
    is_fashion_mnist: bool = False

    @property
    def gamma(self) -> float:
        return 0.01 if self.is_fashion_mnist else 1 / self.feature_count

    def load_rows(self) -> np.ndarray:
        if self.is_fashion_mnist:
            return load_images(self.row_count)
        shape = self.row_count, self.feature_count
        return np.random.default_rng(0).standard_normal(shape, np.float32)

    def load_centered_rows_and_signs(self) -> tuple[jax.Array, jax.Array]:
        x = self.load_rows()
        bits = np.random.default_rng(0).integers(0, 2, (self.draw_count, self.row_count))
        return jax.device_put((x - x.mean(0), (bits * 2 - 1).astype(np.float32)))


def create_fashion_size(row_count: int, draw_count: int, target: float | None = None) -> Size:
    return Size(row_count, 784, draw_count, target, is_fashion_mnist=True)


@dataclasses.dataclass
class Case(abc.ABC):
    """A computation that radjax and the baseline `libraries` each perform."""

    cpu_size: Size
    gpu_size: Size | None = None  # by default, `cpu_size`
    libraries: tuple[str, ...] = ("jax",)

    def get_size(self, on_gpu: bool) -> Size:
        return self.gpu_size if on_gpu and self.gpu_size else self.cpu_size

    def list_libraries(self, on_gpu: bool) -> tuple[str, ...]:
        return self.libraries

    @abc.abstractmethod
    def build_runs(self, library: str, size: Size) -> list[Run]:
        """Load the data, and return the call to time: one per learning rate, if there is one."""


def build_exact_classes(size: Size) -> dict[str, rj.FunctionClass]:
    """Return the exact classes by family. A family's baselines are named `compute_<family>`."""
    return {
        "linear_l1": rj.Linear(norm=1),
        "linear_l2": rj.Linear(norm=2),
        "kernel_rbf": rj.Kernel(rj.RBF(size.gamma)),
        "stumps": rj.Stumps(),
    }
