"""The least proved bound for a model, as a multiple of the value that the search attains.

    python -m experiments.model_bounds [--row-count 512] [--draw-count 16] [--restart-count N]

The rows are scikit-learn's digits, centered. Each array's radius is a fraction of its initial norm,
around the initial weights or around zero. The search gives a lower bound, so the true slack is at
most the printed ratio, up to the standard error.
"""

import argparse
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from sklearn.datasets import load_digits

import radjax as rj
from experiments.tables import print_header, print_row
from radjax._frameworks.dispatch import build_row_model, copy_weights
from radjax._graph.model_bounds import bound_model

type Model = tuple[eqx.Module, ...]

# The radius as a fraction of the initial norm, and whether the initial weights are the center.
SETTINGS = ((1e-3, True), (1e-2, True), (0.1, True), (1.0, False))


def apply_dense(model: Model, image: Array) -> Array:
    return model[0](image.ravel())


def apply_cnn(model: Model, image: Array) -> Array:
    first, second, head = model
    hidden = eqx.nn.AvgPool2d(2, 2)(jax.nn.relu(first(image[None])))
    return head(jax.nn.relu(second(hidden)).ravel())


def apply_residual_cnn(model: Model, image: Array) -> Array:
    stem, first, second, head = model
    hidden = jax.nn.relu(stem(image[None]))
    return head(jax.nn.relu(hidden + second(jax.nn.relu(first(hidden)))).mean((1, 2)))


def apply_transformer(model: Model, image: Array) -> Array:
    """Each line of the image is one token."""
    embedding, norm, attention, feedforward, head = model
    tokens = jax.vmap(embedding)(image)
    normalized = jax.vmap(norm)(tokens)
    tokens += attention(normalized, normalized, normalized)
    return head((tokens + jax.vmap(feedforward)(tokens)).mean(0))


def create_models() -> dict[str, tuple[Model, Callable[[Model, Array], Array]]]:
    keys = iter(jax.random.split(jax.random.key(0), 16))

    def create_convolution(input_count: int, padding: int) -> eqx.Module:
        return eqx.nn.Conv2d(input_count, 4, 3, padding=padding, use_bias=False, key=next(keys))

    def create_head(input_count: int) -> eqx.Module:
        return eqx.nn.Linear(input_count, "scalar", use_bias=False, key=next(keys))

    transformer = (
        eqx.nn.Linear(8, 8, key=next(keys)),
        eqx.nn.LayerNorm(8, use_bias=False),
        eqx.nn.MultiheadAttention(2, 8, key=next(keys)),
        eqx.nn.MLP(8, 8, 16, 1, jax.nn.gelu, key=next(keys)),
        create_head(8),
    )
    residual_layers = (create_convolution(count, 1) for count in (1, 4, 4))
    return {
        "Dense, tanh": ((eqx.nn.MLP(64, "scalar", 16, 2, jnp.tanh, key=next(keys)),), apply_dense),
        "Dense, ReLU": ((eqx.nn.MLP(64, "scalar", 16, 2, key=next(keys)),), apply_dense),
        "CNN": ((create_convolution(1, 1), create_convolution(4, 1), create_head(64)), apply_cnn),
        "Residual CNN": ((*residual_layers, create_head(4)), apply_residual_cnn),
        "Transformer": (transformer, apply_transformer),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--row-count", type=int, default=512)
    parser.add_argument("--draw-count", type=int, default=16)
    parser.add_argument("--restart-count", type=int, help="by default, the solver's choice")
    arguments = parser.parse_args()
    solver = rj.Ascent(restarts=arguments.restart_count)
    images = (load_digits().images[: arguments.row_count] / 16).astype(np.float32)
    images -= images.mean(0)
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (arguments.draw_count, len(images)))
    print_header("Model", "Center", "Radius", "Attained", "Bound", "Ratio", "Least bound")
    for name, (model, apply) in create_models().items():
        params, function = copy_weights(model), build_row_model(model, apply)
        norms = [float(np.linalg.norm(leaf)) for leaf in jax.tree.leaves(params)]
        for fraction, is_centered in SETTINGS:
            radii = [fraction * norm for norm in norms]
            constraint = rj.LayerBalls(radii, center=model if is_centered else None)
            bounds = bound_model(function, params, constraint, images, len(images))
            least_name = min(bounds.signed, key=lambda key: float(bounds.signed[key]))
            bound = float(bounds.signed[least_name])
            model_class = rj.Parametric(model, constraint, apply)
            suprema = rj.suprema(model_class, images, signs, convention="mohri", solver=solver)
            # The center's term has mean zero, and on a small ball it is most of the variance.
            gains = np.asarray(len(images) * suprema - signs @ bounds.intervals.center[:, 0])
            print_row(
                name,
                "initial" if is_centered else "zero",
                fraction,
                f"{gains.mean():.3g} ± {gains.std(ddof=1) / len(gains) ** 0.5:.1g}",
                f"{bound:.3g}",
                f"{bound / gains.mean():.3g}",
                least_name,
            )


if __name__ == "__main__":
    main()
