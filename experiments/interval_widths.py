"""The widths of confidence intervals on real data, as upper / value at 256 draws.

    python -m experiments.interval_widths [networks] [few-features] [composites]

The value has a relative standard error of 1% to 5%, so each cell gives the median and the maximum
over five keys. By default, all tables are printed.
"""

import sys
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

import radjax as rj
from experiments.fashion_mnist import load_images
from experiments.tables import print_header, print_row

DRAW_COUNT, KEY_COUNT = 256, 5
PENGUINS, _ = rj.datasets.penguins()

type ClassFactory = Callable[[np.ndarray], rj.FunctionClass]  # takes the sample


def standardize(x: np.ndarray) -> np.ndarray:
    return (x - x.mean(0)) / x.std(0)


def apply_ramp(prediction: jax.Array, label: jax.Array) -> jax.Array:
    return jnp.clip(1 - prediction * label, 0, 1)


def create_labels(x: np.ndarray) -> np.ndarray:
    feature = x[:, x.shape[1] // 2]
    return np.where(feature > np.median(feature), 1.0, -1.0)


def load_full_samples() -> dict[str, np.ndarray]:
    images = load_images(2048)
    return {
        "Penguins": standardize(PENGUINS),
        "Penguins, raw": PENGUINS,
        "Fashion-MNIST, centered": images - images.mean(0),
        "Fashion-MNIST, raw": images,
    }


def load_low_dimensional_samples() -> dict[str, np.ndarray]:
    images = load_images(4096)
    images -= images.mean(0)
    components = images @ np.linalg.svd(images, full_matrices=False).Vh[:3].T
    return {
        **{f"Penguins, {d}": standardize(PENGUINS[:, :d]) for d in (1, 2, 3)},
        "Penguins, 3 raw": PENGUINS[:, :3],
        "Fashion-MNIST, 3 components": standardize(components),
    }


NETWORKS: dict[str, ClassFactory] = {
    "tanh, radius × root mean square = 0.5": lambda x: rj.TwoLayer(
        0.5 / np.sqrt(np.square(x).mean())
    ),
    '`TwoLayer(2, "relu")`': lambda x: rj.TwoLayer(2, "relu"),
    "`MLP((128, 128))`": lambda x: rj.MLP((128, 128)),
    "`TwoLayer(1000)`, saturated": lambda x: rj.TwoLayer(1000),
}
TWO_LAYER_NETWORKS: dict[str, ClassFactory] = {
    "`TwoLayer(0.5)`": lambda x: rj.TwoLayer(0.5),
    "`TwoLayer(2)`": lambda x: rj.TwoLayer(2),
    "`TwoLayer(20)`": lambda x: rj.TwoLayer(20),
    "`TwoLayer(2, bias=1)`": lambda x: rj.TwoLayer(2, bias=1),
    '`TwoLayer(2, "relu")`': lambda x: rj.TwoLayer(2, "relu"),
    '`TwoLayer(2, "relu", bias=1)`': lambda x: rj.TwoLayer(2, "relu", bias=1),
}
COMPOSITES: dict[str, ClassFactory] = {
    "`Kernel(RBF((0.001, 1)))`": lambda x: rj.Kernel(rj.RBF((0.001, 1))),
    "`Trees(2)`": lambda x: rj.Trees(2),
    "`Trees(4)`": lambda x: rj.Trees(4),
    "`sign(Linear(bias=1))`": lambda x: rj.sign(rj.Linear(bias=1)),
    "`boolean(jnp.minimum, Stumps(), Stumps())`": lambda x: rj.boolean(
        jnp.minimum, *[rj.Stumps()] * 2
    ),
    "`loss_class(ramp, Linear(), y, 1)`": lambda x: rj.loss_class(
        apply_ramp, rj.Linear(), create_labels(x), 1
    ),
    "`power_loss(Linear(), y, 2)`": lambda x: rj.power_loss(rj.Linear(), create_labels(x), 2),
}
TABLES = {
    "networks": (NETWORKS, load_full_samples),
    "few-features": (TWO_LAYER_NETWORKS, load_low_dimensional_samples),
    "composites": (COMPOSITES, lambda: {"Penguins": standardize(PENGUINS)}),
}


def measure_width(function_class: rj.FunctionClass, x: np.ndarray) -> str:
    ratios = []
    for key in range(KEY_COUNT):
        estimate = rj.rademacher(function_class, x, key=key, draws=DRAW_COUNT)
        ratios.append(estimate.upper / estimate.value)
    return f"{np.median(ratios):.2f} ({max(ratios):.2f})"


if __name__ == "__main__":
    for table_name in sys.argv[1:] or TABLES:
        factories, load_samples = TABLES[table_name]
        samples = load_samples()
        print()
        print_header("Class", *samples)
        for name, create_class in factories.items():
            print_row(name, *(measure_width(create_class(x), x) for x in samples.values()))
