"""Train with the monitor, and plot each log.

    python -m experiments.monitored_training [OUTPUT_DIRECTORY]

The models are a softmax regression on 240 penguins, and two networks on all of Fashion-MNIST: one
that separates tops, coats and shirts from the rest, and one for all ten classes.
"""

import sys
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

import radjax as rj
from experiments.fashion_mnist import TOPS, Dataset, load_splits
from experiments.penguins import split_penguins
from experiments.tables import format_upper_bound
from radjax._sweeps.training import TrainingSchedule, train_model

BOUND_TERMS = "training_error", "margin_loss", "complexity", "confidence"  # of the training rows


def train_and_plot(
    log_path: Path,
    model: eqx.Module,
    splits: tuple[Dataset, Dataset],
    schedule: TrainingSchedule,
    penalty_weight: float = 0,
) -> None:
    (x, y), test = splits
    monitor = rj.Monitor(x, y, holdout=test, spectral=True)
    optimizer = monitor.watch(
        schedule.build_optimizer(), model, every=schedule.step_count // 50, log=log_path
    )

    def compute_penalty(model: eqx.Module) -> jax.Array | float:
        return penalty_weight * monitor.penalty(model) if penalty_weight else 0

    rows = jnp.asarray(x), jnp.asarray(np.unique(y, return_inverse=True)[1])
    key = jax.random.key(1)
    jax.block_until_ready(train_model(model, rows, optimizer, schedule, compute_penalty, key))
    plot_path = log_path.with_suffix(".png")
    rj.plot_log(log_path, save=plot_path)
    log = rj.read_log(log_path)
    training_bounds = np.sum([log[name] for name in BOUND_TERMS], 0)
    for source, bounds in ("training", training_bounds), ("held-out", log["bound_holdout"]):
        best = bounds.argmin()
        print(
            f"{plot_path}: the minimum bound from the {source} rows is "
            f"{format_upper_bound(bounds[best])}, at step {log['step'][best]:,}, where the test "
            f"error is {log['holdout_error'][best]:.4f}"
        )


def main(output_directory: Path) -> None:
    key = jax.random.key(0)
    model = eqx.nn.Linear(4, 3, key=key)
    schedule = TrainingSchedule(500, 0.02, 32)
    train_and_plot(output_directory / "penguins.jsonl", model, split_penguins(0), schedule)

    splits = load_splits()
    binary_splits = tuple((x, np.isin(y, TOPS)) for x, y in splits)
    model = eqx.nn.MLP(784, 1, 128, 1, key=key)
    schedule = TrainingSchedule(3000, 1e-3)
    train_and_plot(output_directory / "tops.jsonl", model, binary_splits, schedule, 0.1)

    model = eqx.nn.MLP(784, 10, 256, 2, key=key)
    train_and_plot(output_directory / "ten-classes.jsonl", model, splits, schedule)


if __name__ == "__main__":
    main(Path(sys.argv[1] if sys.argv[1:] else "runs"))
