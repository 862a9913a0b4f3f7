"""The data, classes and measures that the configs in this directory refer to.

The configs contain the names of the functions and of their parameters, and cell ids hash them.
"""

import math
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

import radjax as rj


def digits() -> tuple[np.ndarray, np.ndarray]:
    """1,797 handwritten digits of 8 x 8 pixels in [0, 1], by E. Alpaydin and C. Kaynak (UCI)."""
    from sklearn.datasets import load_digits

    x, y = load_digits(return_X_y=True)
    return np.float32(x) / 16, y


def pixel_comparisons(images: str, count: int, rows: int | None = None) -> np.ndarray:
    """Return `count` features: +1 where a random pixel is darker than another, and otherwise -1.

    All columns have the same norm.
    """
    x, _ = digits() if images == "digits" else rj.datasets.fashion_mnist()
    x = x[:rows]
    all_pairs = np.transpose(np.triu_indices(x.shape[1], 1))
    pairs = np.random.default_rng(0).permutation(all_pairs)[:count]
    return np.where(x[:, pairs[:, 0]] > x[:, pairs[:, 1]], np.int8(1), np.int8(-1))


def growth(cell: Any) -> dict[str, float]:
    """Return the complexity as a fraction of Massart's bound, which is at most 1."""
    n, d = cell.x.shape
    massart_bound = 2 * math.sqrt(2 * math.log(2 * d) / n)
    return {"ratio to 2 sqrt(2 ln(2d) / n)": cell.result.value / massart_bound}


def network(features: int, seed: int, widths: int, radius: list[float]) -> rj.FunctionClass:
    """Build a black-box network, so that the search is over all of its weights."""
    options = {"activation": jnp.tanh, "use_bias": False, "use_final_bias": False}
    model = eqx.nn.MLP(features, "scalar", widths, 1, key=jax.random.key(seed), **options)
    return rj.Parametric(model, rj.LayerBalls(radius, "l1"))


def share_of_trace_bound(cell: Any) -> dict[str, float]:
    """Return the complexity as a fraction of the trace bound, which is in [1 / sqrt(2), 1]."""
    return {"ratio to the trace bound": cell.result.value / cell.result.closed_form}


def tree_penalties(cell: Any) -> dict[str, float]:
    """Compare the leaf-weighted penalty with a uniform (depth + 1) R(stumps) / 2 per leaf."""
    tree = cell.subject
    is_leaf = tree.tree_.children_left < 0
    correct_row_leaves = tree.apply(cell.x)[tree.predict(cell.x) == cell.y]
    fractions = np.bincount(correct_row_leaves, minlength=len(is_leaf))[is_leaf] / len(cell.y)
    stumps = rj.rademacher(
        rj.Stumps(), cell.x, key=cell.settings["seed"], delta=cell.settings["delta"]
    )
    weighted = rj.bounds.leaf_weighted_tree(fractions, stumps, depth=tree.get_depth())
    return {
        "leaf-weighted penalty": weighted.terms["complexity"],
        "uniform penalty": is_leaf.sum() * (tree.get_depth() + 1) * stumps.upper / 2,
        "leaf-weighted bound": weighted,
    }


class Histograms(rj.FunctionClass):
    """All +-1 labelings of the bins of a grid on [0, 1]^d. The VC dimension is `bins ** d`."""

    bins: int = eqx.field(static=True)

    exact: ClassVar[bool] = True
    symmetric: ClassVar[bool] = True
    sign_valued: ClassVar[bool] = True

    def compute_bin_indices(self, x: jax.Array) -> jax.Array:
        coordinates = jnp.floor(jnp.asarray(x) * self.bins).astype(int)
        return jnp.ravel_multi_index(tuple(coordinates.T), (self.bins,) * x.shape[1], mode="clip")

    def sum_by_bin(self, x: jax.Array, weights: jax.Array) -> jax.Array:
        return jax.ops.segment_sum(weights, self.compute_bin_indices(x), self.bins ** x.shape[1])

    def signed_suprema(self, x: jax.Array, multipliers: jax.Array) -> jax.Array:
        return jnp.abs(self.sum_by_bin(x, multipliers.T)).sum(0)

    def profile(self, data: jax.Array, question: object, parts: object) -> rj.Profile:
        """The sum of a bin's k multipliers has an expected absolute value of at most sqrt(k)."""
        bound = jnp.sqrt(self.sum_by_bin(data, jnp.ones(len(data)))).sum()
        norm = math.sqrt(len(data))
        return rj.Profile({"Jensen's inequality in each bin": bound}, norm, norm)


def penguins_in_a_box() -> tuple[np.ndarray, np.ndarray]:
    """Return bill length, bill depth and flipper length, scaled to [0, 1] by fixed limits.

    The limits are round numbers for the genus, and are not fitted to the sample.
    """
    x, species = rj.datasets.penguins()
    return (x[:, :3] - [30, 12, 160]) / [30, 12, 80], species


def ink() -> tuple[np.ndarray, np.ndarray]:
    """Return the mean intensity of five horizontal bands of each Fashion-MNIST image."""
    x, y = rj.datasets.fashion_mnist()
    return np.stack([band.mean(1) for band in np.array_split(x, 5, axis=1)], 1), y


def selection_bounds(cell: Any) -> dict[str, float]:
    """Return the Rademacher bound and the VC bound of the empirical risk minimizer."""
    histograms = cell.subject
    n = len(cell.y)
    bin_labels = np.asarray(histograms.sum_by_bin(cell.x, 2.0 * cell.y - 1) > 0)
    training_error, test_error = (
        np.mean(bin_labels[histograms.compute_bin_indices(x)] != y)
        for x, y in ((cell.x, cell.y), (cell.x_test, cell.y_test))
    )
    vc_complexity = rj.bounds.vc_dimension(min(len(bin_labels), n), n)
    return {
        "Rademacher bound": rj.bounds.classification(training_error, cell.result),
        "VC bound": rj.bounds.classification(
            training_error, vc_complexity, n=n, convention="bartlett", delta=cell.result.delta
        ),
        "test error": test_error,
        "training error": training_error,
    }
