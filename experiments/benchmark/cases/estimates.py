"""Cases that time `rj.rademacher` or `rj.gaussian` on one built-in class."""

import dataclasses
import importlib
import math
from collections.abc import Callable
from types import ModuleType

import numpy as np
lazy import jax

import radjax as rj
from experiments.timing import Run

from ..baselines import small_samples
from ..roofline import Work
from .base import Case, Size, build_exact_classes

ACCURACY_RTOL = 0.001


def bind_baseline(baseline: Callable, library: str, size: Size, *arguments: object) -> Run:
    """Bind a JAX or PyTorch baseline to rows that are already on the device."""
    if library == "jax":
        x, key = load_rows_and_key(size)
        return lambda: baseline(x, key, size.draw_count, *arguments)
    import torch

    x = torch.from_numpy(size.load_rows()).to("cuda" if torch.cuda.is_available() else "cpu")
    return lambda: baseline(x, size.draw_count, *arguments).cpu().numpy()


def import_baselines(library: str) -> ModuleType:
    return importlib.import_module(f"experiments.benchmark.baselines.with_{library}")


def load_rows_and_key(size: Size) -> tuple[jax.Array, jax.Array]:
    return jax.device_put(size.load_rows()).block_until_ready(), jax.random.key(0)


@dataclasses.dataclass(kw_only=True)
class ExactCase(Case):
    """A fixed number of draws of an exact class."""

    family: str
    libraries: tuple[str, ...] = ("jax", "torch")

    def build_class(self, size: Size) -> rj.FunctionClass:
        return build_exact_classes(size)[self.family]

    def build_runs(self, library: str, size: Size) -> list[Run]:
        if library != "radjax":
            arguments = [size.gamma] if self.family == "kernel_rbf" else []
            baseline = getattr(import_baselines(library), f"compute_{self.family}")
            return [bind_baseline(baseline, library, size, *arguments)]
        x, key = load_rows_and_key(size)
        function_class = self.build_class(size)
        return [lambda: rj.rademacher(function_class, x, key=key, draws=size.draw_count).suprema]

    def count_work(self, on_gpu: bool) -> Work:
        """Count operations in the dtypes that radjax uses."""
        from radjax._ops.backend import get_backend

        n, d, draw_count, *_ = self.get_size(on_gpu)
        if self.family == "stumps":
            return {"memory": n * d * draw_count}  # one byte per row, feature and draw
        is_linear = self.family == "linear_l1"
        operation_count = 2 * n * d * draw_count if is_linear else n * n * (d + draw_count)
        if not get_backend().has_fast_low_precision_matmul:
            work = {"float32": operation_count}
        elif is_linear:
            work = {"int8": 2 * operation_count}  # one product for each of two bytes
        elif on_gpu:
            work = {"float16": operation_count}
        elif d >= 128:
            work = {"bfloat16": n * n * d, "float32": n * n * draw_count}
        else:
            work = {"float32": n * n * d, "bfloat16": n * n * draw_count}
        return {**work, "memory": 4 * n * d}


@dataclasses.dataclass(kw_only=True)
class AccuracyCase(Case):
    """The time to reach a relative standard error of `ACCURACY_RTOL`.

    A baseline is timed on one batch of `draw_count` draws. That time is scaled to the number of
    draws that the batch's variance requires.
    """

    family: str
    is_gaussian: bool = False
    libraries: tuple[str, ...] = ("jax", "torch")

    def build_runs(self, library: str, size: Size) -> list[Run]:
        if library == "radjax":
            x, key = load_rows_and_key(size)
            function_class = build_exact_classes(size)[self.family]
            kind = "gaussian" if self.is_gaussian else "rademacher"
            return [lambda: getattr(rj, kind)(function_class, x, key=key, rtol=ACCURACY_RTOL).value]
        from ..baselines import accuracy

        baselines = import_baselines(library)  # `with_torch` also enables TF32
        if self.family == "kernel_rbf":
            return [bind_baseline(baselines.compute_kernel_rbf, library, size, size.gamma)]
        baseline = getattr(accuracy, f"compute_linear_with_{library}")
        dual_norm = math.inf if self.family == "linear_l1" else 2
        return [bind_baseline(baseline, library, size, dual_norm, self.is_gaussian)]


@dataclasses.dataclass(kw_only=True)
class SmallSampleCase(Case):
    """A small float64 NumPy sample, against a direct implementation in `small_samples`."""

    family: str

    def build_runs(self, library: str, size: Size) -> list[Run]:
        x = size.load_rows().astype(float)
        if library == "radjax":
            searched_classes = {"trees": rj.Trees(3), "two_layer": rj.TwoLayer(2)}
            function_class = (build_exact_classes(size) | searched_classes)[self.family]
            return [lambda: rj.rademacher(function_class, x, key=0, draws=size.draw_count).suprema]
        baseline = getattr(small_samples, f"compute_{self.family}")
        generator = np.random.default_rng(0)
        shape = size.draw_count, size.row_count
        return [lambda: baseline(x, generator.integers(0, 2, shape) * 2.0 - 1)]
