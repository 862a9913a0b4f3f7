"""Cases for users' models and for classes with several outputs."""

import dataclasses
import math
from functools import partial

import numpy as np
lazy import jax
lazy import torch

import radjax as rj
from experiments.timing import Run

from .base import LEARNING_RATES, Case, Size

CNN_SHAPES = (8, 1, 3, 3), (16, 8, 3, 3), (1, 16 * 7 * 7)


def build_torch_cnn() -> torch.nn.Module:
    torch.manual_seed(0)
    return torch.nn.Sequential(
        torch.nn.Conv2d(1, 8, 3, stride=2, padding=1, bias=False),
        torch.nn.ReLU(),
        torch.nn.Conv2d(8, 16, 3, stride=2, padding=1, bias=False),
        torch.nn.ReLU(),
        torch.nn.Flatten(),
        torch.nn.Linear(16 * 7 * 7, 1, bias=False),
    )


def apply_to_image(weights: list[jax.Array], image: jax.Array) -> jax.Array:
    from ..baselines.cnn_with_jax import apply_cnn

    return apply_cnn(weights, image[None])


@dataclasses.dataclass(kw_only=True)
class ConvolutionCase(Case):
    """Two strided convolutions and a dense layer, as a `Parametric` in `framework`."""

    framework: str

    def list_libraries(self, on_gpu: bool) -> tuple[str, ...]:
        """On a CPU, one run of the JAX baseline takes half an hour, 10 times PyTorch's."""
        return self.libraries if on_gpu else ("torch",)

    def build_runs(self, library: str, size: Size) -> list[Run]:
        rows, signs = size.load_centered_rows_and_signs()
        x = rows.reshape(-1, 1, 28, 28)
        if library == "radjax":
            function_class = self.build_class()
            return [lambda: rj.suprema(function_class, x, signs)]
        if library == "jax":
            from ..baselines.cnn_with_jax import compute_cnn

            baseline = partial(compute_cnn, x, signs, CNN_SHAPES)
            return [partial(baseline, learning_rate=rate / 10) for rate in LEARNING_RATES]
        from ..baselines import cnn_with_torch

        tensors = torch.from_dlpack(x), torch.from_dlpack(signs)

        def run_torch(rate: float) -> torch.Tensor:
            batch_size = 32 if tensors[0].is_cuda else 1  # on a CPU, larger batches are slower
            return cnn_with_torch.compute_cnn(
                *tensors, CNN_SHAPES, learning_rate=rate, batch_size=batch_size
            ).cpu()

        return [partial(run_torch, rate / 10) for rate in LEARNING_RATES]

    def build_class(self) -> rj.FunctionClass:
        if self.framework == "torch":
            return rj.Parametric(build_torch_cnn(), rj.LayerBalls(1.0))
        generator = np.random.default_rng(0)
        weights = [
            generator.standard_normal(shape, np.float32) / math.prod(shape[1:]) ** 0.5
            for shape in CNN_SHAPES
        ]
        return rj.Parametric(weights, rj.LayerBalls(1.0), apply_to_image)


@dataclasses.dataclass(kw_only=True)
class OutputsCase(Case):
    """A linear class with an l1 ball for each output, against the baselines on as many columns."""

    output_count: int

    def build_runs(self, library: str, size: Size) -> list[Run]:
        rows = size.load_rows()
        column_count = size.draw_count * self.output_count
        if library == "torch":
            from ..baselines import with_torch

            tensor = torch.as_tensor(rows, device="cuda" if torch.cuda.is_available() else "cpu")
            compute = partial(with_torch.compute_linear_l1, tensor, column_count)
            return [lambda: compute().reshape(size.draw_count, -1).sum(1).cpu()]
        x = jax.device_put(rows)
        if library == "jax":
            from ..baselines import with_jax

            compute = partial(with_jax.compute_linear_l1, x, jax.random.key(0), column_count)
            return [lambda: compute().reshape(size.draw_count, -1).sum(1)]
        function_class = rj.Linear(norm=1, output_count=self.output_count)
        return [lambda: rj.rademacher(function_class, x, key=0, draws=size.draw_count).suprema]
