"""The default ascent's mean supremum, as a fraction of that of a much longer search.

    python -m experiments.ascent_quality

On each draw, the reference is the maximum of the default and of many restarts with another key.
"""

import numpy as np

import radjax as rj
from experiments.fashion_mnist import load_images
from experiments.tables import print_header, print_row

ROW_COUNT, FEATURE_COUNT, DRAW_COUNT = 400, 49, 16

CLASSES = {
    "`TwoLayer(2)`": rj.TwoLayer(2),
    "`TwoLayer(20, bias=2)`": rj.TwoLayer(20, bias=2),
    '`TwoLayer(2, "relu")`': rj.TwoLayer(2, "relu"),
    "`MLP((32, 32), bias=0.5)`": rj.MLP((32, 32), bias=0.5),
    '`MLP((8, 8), 3, "l1", "tanh")`': rj.MLP((8, 8), 3, "l1", "tanh"),
    '`MLP((8,), 3, activation="tanh")`': rj.MLP((8,), 3, activation="tanh"),
    '`MLP((8, 8), norm="spectral")`': rj.MLP((8, 8), norm="spectral"),
}


def create_samples() -> dict[str, np.ndarray]:
    """All samples have the same shape, so that each class compiles once."""
    generator = np.random.default_rng(2027)
    shape = ROW_COUNT, FEATURE_COUNT
    pooled_images = load_images()[-ROW_COUNT:].reshape(ROW_COUNT, 7, 4, 7, 4).mean((2, 4))
    heavy_tails = generator.standard_t(3, shape)
    return {
        "Small images": pooled_images.reshape(shape),
        "Heavy tails": heavy_tails @ generator.normal(size=(FEATURE_COUNT, FEATURE_COUNT)) / 20,
        "Sparse counts": generator.poisson(0.1, shape).astype(float),
        "Mixed units": generator.normal(1, 1, shape) * np.geomspace(1e-3, 3, FEATURE_COUNT),
    }


def compute_fraction(function_class: rj.FunctionClass, x: np.ndarray) -> float:
    signs = rj.multipliers(1, DRAW_COUNT, ROW_COUNT)
    default_suprema = np.asarray(rj.suprema(function_class, x, signs))
    solver = rj.Ascent(restarts=128 if isinstance(function_class, rj.TwoLayer) else 32)
    restart_suprema = rj.suprema(function_class, x, signs, key=1, solver=solver)
    return default_suprema.mean() / np.maximum(default_suprema, restart_suprema).mean()


if __name__ == "__main__":
    samples = create_samples()
    print_header("Class", *samples)
    for name, function_class in CLASSES.items():
        print_row(name, *(f"{compute_fraction(function_class, x):.1%}" for x in samples.values()))
