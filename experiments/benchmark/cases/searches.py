"""Cases for networks and composite classes, most of whose suprema need a search."""

import dataclasses
import itertools
from functools import partial
from typing import Any
from unittest import mock

import numpy as np
lazy import jax

import radjax as rj
from experiments.timing import Run

from ..roofline import Work
from .base import LEARNING_RATES, Case, Size


def apply_relu_network(layers: list[jax.Array], row: jax.Array) -> jax.Array:
    for layer in layers[:-1]:
        row = jax.nn.relu(row @ layer)
    return row @ layers[-1]


@dataclasses.dataclass(kw_only=True)
class NetworkCase(Case):
    """A two-layer network or, with no `radius`, a d-128-128-1 ReLU network in Frobenius balls."""

    best_known_value: float  # at the CPU size
    radius: float | None = None
    activation: str = "relu"
    is_parametric: bool = False  # pass the network to radjax as a black box
    max_steps: int | None = None  # stops early, to time how soon it exceeds the baseline's value

    def build_class(self, size: Size) -> rj.FunctionClass:
        if self.radius:
            return rj.TwoLayer(self.radius, self.activation)
        if not self.is_parametric:
            return rj.MLP((128, 128))
        generator = np.random.default_rng(0)
        layers = [
            generator.standard_normal(shape, np.float32) / shape[0] ** 0.5
            for shape in itertools.pairwise((size.feature_count, 128, 128, 1))
        ]
        return rj.Parametric(layers, rj.LayerBalls(1.0), apply_relu_network)

    def build_runs(self, library: str, size: Size) -> list[Run]:
        x, signs = size.load_centered_rows_and_signs()
        if library == "radjax":
            function_class = self.build_class(size)
            solver = rj.Ascent(steps=self.max_steps, restarts=2) if self.max_steps else None
            return [lambda: rj.suprema(function_class, x, signs, solver=solver)]
        from ..baselines import with_jax

        baseline = partial(with_jax.compute_mlp_frobenius, x, signs)
        if self.radius:
            activation = getattr(jax.nn, self.activation)
            baseline = partial(with_jax.compute_two_layer_l1, x, signs, self.radius, activation)
        return [partial(baseline, learning_rate=rate) for rate in LEARNING_RATES]

    def count_work(self, on_gpu: bool) -> Work:
        """Run the search, and count two products per weight and row for each step of a restart."""
        from radjax._classes import parametric
        from radjax._classes.networks import search

        size = self.get_size(on_gpu)
        run_ascent = search.run_ascent
        costs_per_row = []

        def run_counted_ascent(*arguments: Any, **options: Any) -> object:
            result = run_ascent(*arguments, **options)
            costs_per_row.append(arguments[0].cost_per_row * int(result.step_count.sum()))
            return result

        with (
            mock.patch.object(search, "run_ascent", run_counted_ascent),
            mock.patch.object(parametric, "run_ascent", run_counted_ascent),
        ):
            jax.block_until_ready(self.build_runs("radjax", size)[0]())
        return {
            "float32": 4 * size.row_count * sum(costs_per_row),
            "memory": 4 * size.row_count * size.feature_count,
        }


@dataclasses.dataclass(kw_only=True)
class CompositeCase(Case):
    """A class that is built from others. Its baseline is `composites.compute_<family>`."""

    family: str

    def build_runs(self, library: str, size: Size) -> list[Run]:
        from ..baselines import composites

        x, signs = size.load_centered_rows_and_signs()
        y = jax.numpy.where(x[:, size.feature_count // 2] > 0, 1.0, -1.0)
        gamma = 1 / size.feature_count
        is_exact = self.family in ("union_of_sum", "gamma_interval")
        if library == "jax":
            baseline = getattr(composites, f"compute_{self.family}")
            if is_exact:
                return [lambda: baseline(x, jax.random.key(0), size.draw_count, gamma)]
            if self.family in ("ramp_loss", "halfspaces"):
                return [partial(baseline, x, signs, y, rate / 10) for rate in LEARNING_RATES]
            return [partial(baseline, x, signs)]

        function_class = {
            "union_of_sum": rj.union(
                rj.Linear(norm=1) + rj.Stumps(), rj.Kernel(rj.RBF(gamma), 4.0)
            ),
            "gamma_interval": rj.Kernel(rj.RBF((gamma / 10, gamma * 10))),
            "ramp_loss": rj.loss_class(composites.apply_ramp, rj.Linear(), y, lipschitz=1),
            "halfspaces": rj.sign(rj.Linear(bias=1)),
            "conjunctions": rj.boolean(lambda *tests: np.min(tests, 0), *[rj.Stumps()] * 3),
            "trees": rj.Trees(4),
        }[self.family]
        if is_exact:
            return [lambda: rj.rademacher(function_class, x, key=0, draws=size.draw_count).suprema]
        return [lambda: 2 * rj.suprema(function_class, x, signs, convention="mohri")]
