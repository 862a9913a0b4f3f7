"""Compare `rj.penalty` with unregularized training and with weight decay.

    python -m experiments.penalised_training [OUTPUT_DIRECTORY]

ReLU networks separate sneakers from ankle boots. Each regularizer runs at every strength of a grid,
from the same initial weights and batches. For each test error, the table gives the minimum final
bound among the runs that are at least as accurate.
"""

import sys
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from matplotlib import pyplot

import radjax as rj
from experiments.fashion_mnist import ANKLE_BOOT, SNEAKER, load_splits
from experiments.monitored_training import BOUND_TERMS
from experiments.tables import print_header, print_row
from radjax._sweeps.training import TrainingSchedule, train_model

SCHEDULE = TrainingSchedule(3000, 3e-3, 128)
WIDTH = 64
DEPTHS = 1, 2
SEED_COUNT = 3
STRENGTHS = {
    "plain": [0.0],
    "squared norm": np.geomspace(1e-3, 0.25, 9),
    "AdamW": np.geomspace(0.5, 128, 9),
    "rj.penalty": np.geomspace(2**-7, 2, 9),
}
TEST_ERRORS = 0.04, 0.05, 0.06, 0.07, 0.08
MAX_PLOTTED_ERROR = 0.2


@eqx.filter_jit
def train_network(
    method: str,
    strength: jax.Array,
    depth: int,
    key: jax.Array,
    monitor: rj.Monitor,
    rows: tuple[jax.Array, jax.Array],
) -> tuple[jax.Array, jax.Array]:
    """Return the final bound from the training rows, and the test error."""

    def compute_penalty(model: eqx.nn.MLP) -> jax.Array | float:
        if method == "squared norm":
            return strength * sum(jnp.square(layer.weight).sum() for layer in model.layers) / 2
        return strength * monitor.penalty(model) if method == "rj.penalty" else 0

    optimizer = SCHEDULE.build_optimizer(strength if method == "AdamW" else 0.0)
    model = eqx.nn.MLP(784, 1, WIDTH, depth, key=key)
    metrics = monitor(train_model(model, rows, optimizer, SCHEDULE, compute_penalty, key))
    return sum(metrics[name] for name in BOUND_TERMS), metrics["holdout_error"]


def format_min_bounds(bounds: np.ndarray, errors: np.ndarray) -> list[str]:
    cells = [f"{bounds.min():.3f} ({errors[bounds.argmin()]:.3f})"]
    for max_error in TEST_ERRORS:
        is_accurate = errors <= max_error
        cells.append(f"{bounds[is_accurate].min():.3f}" if is_accurate.any() else "")
    return cells


def main(output_directory: Path) -> None:
    (x, y), test = load_splits(SNEAKER, ANKLE_BOOT)
    monitor = rj.Monitor(x, y, holdout=test)
    rows = jnp.asarray(x), jnp.asarray(y == ANKLE_BOOT)
    keys = [jax.random.key(seed) for seed in range(SEED_COUNT)]
    figure, axes = pyplot.subplots(
        1, len(DEPTHS), figsize=(9, 3.6), sharey=True, layout="constrained"
    )
    error_columns = [f"≤ {error}" for error in TEST_ERRORS]
    print_header("Hidden layers", "Regularizer", "Minimum bound (its test error)", *error_columns)
    for depth, ax in zip(DEPTHS, axes, strict=True):
        for method, strengths in STRENGTHS.items():
            results = [
                [train_network(method, strength, depth, key, monitor, rows) for key in keys]
                for strength in jnp.asarray(strengths, jnp.float32)
            ]
            bounds, errors = np.median(results, axis=1).T
            bounds = np.ceil(1000 * bounds.astype(float)) / 1000
            details = np.column_stack([strengths, errors, bounds]).round(4).tolist()
            print(f"  {method}: {details}", file=sys.stderr)
            print_row(depth, method, *format_min_bounds(bounds, errors))
            is_plotted = errors < MAX_PLOTTED_ERROR
            ax.plot(errors[is_plotted], bounds[is_plotted], "o-", label=method)
        ax.set(xlabel="test error", title=f"784-{f'{WIDTH}-' * depth}1")
    axes[0].set(ylabel="bound")
    axes[0].legend(frameon=False)
    output_directory.mkdir(parents=True, exist_ok=True)
    figure.savefig(output_directory / "penalty.png", dpi=120)


if __name__ == "__main__":
    main(Path(sys.argv[1] if sys.argv[1:] else "runs"))
