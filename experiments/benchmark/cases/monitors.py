"""Cases that time `rj.Monitor` against a compiled forward pass of the same network and rows."""

import dataclasses
import itertools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

lazy import equinox as eqx
lazy import jax
lazy import optax

import radjax as rj
from experiments.timing import Run

from .base import Case, Size

STEP_COUNT, BATCH_SIZE, CLASS_COUNT = 100, 256, 10


@dataclasses.dataclass(kw_only=True)
class MonitorCase(Case):
    """A ReLU network on Fashion-MNIST.

    With a `loop`, each library first takes `STEP_COUNT` steps of Adam. The monitor is then called
    directly ("called"), or wraps the optimizer ("watched"), and also writes a log ("logged").
    """

    widths: tuple[int, ...] = (256, 256)
    framework: Literal["equinox", "nnx", "torch"] = "equinox"
    loop: Literal["called", "watched", "logged"] | None = None
    spectral: bool = False
    estimate: bool = False

    def build_model(self, framework: str, feature_count: int) -> Any:
        shapes = itertools.pairwise((feature_count, *self.widths, CLASS_COUNT))
        layers = []
        if framework == "torch":
            from torch import nn

            for shape in shapes:
                layers += nn.Linear(*shape), nn.ReLU()
            return nn.Sequential(*layers[:-1])
        if framework == "nnx":
            from flax import nnx

            for shape in shapes:
                layers += nnx.Linear(*shape, rngs=nnx.Rngs(0)), nnx.relu
            return nnx.Sequential(*layers[:-1])
        width = max(self.widths, default=1)
        return eqx.nn.MLP(
            feature_count, CLASS_COUNT, width, len(self.widths), key=jax.random.key(0)
        )

    def build_runs(self, library: str, size: Size) -> list[Run]:
        x, y = jax.device_put([array[: size.row_count] for array in rj.datasets.fashion_mnist()])
        framework = self.framework if library == "radjax" else "equinox"
        model = self.build_model(framework, size.feature_count)
        adam = optax.adam(1e-3)
        train = build_training_loop(model, adam, x, y) if self.loop else lambda: (model, None)
        if library == "jax":
            forward = eqx.filter_jit(lambda model, x: jax.vmap(model)(x))
            return [lambda: forward(train()[0], x)]

        monitor = rj.Monitor(x, y, spectral=self.spectral, estimate=self.estimate)
        if self.loop in ("watched", "logged"):
            log_path = Path(tempfile.mkdtemp()) / "run.jsonl" if self.loop == "logged" else None
            optimizer = monitor.watch(adam, model, every=STEP_COUNT, log=log_path)
            train = build_training_loop(model, optimizer, x, y)
            return [lambda: train()[1].metrics["bound"]]
        if self.estimate:
            _, state = monitor.update(model)
            return [lambda: monitor.update(model, state)[0]["complexity_from_below"]]
        return [lambda: monitor(train()[0])["bound"]]


def build_training_loop(
    model: eqx.nn.MLP, optimizer: optax.GradientTransformation, x: jax.Array, y: jax.Array
) -> Callable[[], tuple]:
    """Return a function that trains from the initial state, and returns the model and the state.

    As in most training loops, each step is one jitted call.
    """

    def compute_loss(model: eqx.nn.MLP, x: jax.Array, y: jax.Array) -> jax.Array:
        return optax.softmax_cross_entropy_with_integer_labels(jax.vmap(model)(x), y).mean()

    @eqx.filter_jit
    def run_step(model: eqx.nn.MLP, state: optax.OptState, batch: tuple) -> tuple:
        gradients = eqx.filter_grad(compute_loss)(model, *batch)
        updates, state = optimizer.update(gradients, state, model)
        return eqx.apply_updates(model, updates), state

    initial_carry = model, optimizer.init(eqx.filter(model, eqx.is_array))
    batches = [
        (x[start : start + BATCH_SIZE], y[start : start + BATCH_SIZE])
        for start in range(0, len(x) - BATCH_SIZE, BATCH_SIZE)
    ]

    def train() -> tuple:
        carry = initial_carry
        for batch in itertools.islice(itertools.cycle(batches), STEP_COUNT):
            carry = run_step(*carry, batch)
        return carry

    return train
