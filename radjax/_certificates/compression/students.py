"""Small models that are fitted anew, for a model whose own structure gives no dictionary."""

from collections.abc import Iterator

import numpy as np
from scipy import special
lazy from scipy import optimize

from ..._models.dense_network import DenseNetwork
from ..._models.representation import reduce_binary_scores
from ..codes.layers import QuantizedNetwork, QuantizedRBF
from .dictionaries import ReadoutSearch, generate_network_descriptions, generate_rbf_descriptions
from .sparse_columns import MAX_SELECTED_COLUMNS

MAX_STUDENT_FEATURES = 64
HIDDEN_UNIT_COUNT = 24
MAX_ITERATIONS = 200
# The l1 penalty on a weight, in units of its standard error. It is smoothed within L1_SMOOTHING.
L1_STRENGTH, L1_SMOOTHING = 0.2, 0.01
IGNORED_COLUMN_BITS = 6  # an ignored column is scaled to below 2^-this of a grid step


def fit_sparse_network(
    x: np.ndarray, targets: np.ndarray, row_count: int, generator: np.random.Generator
) -> DenseNetwork:
    """Fit one ReLU layer to the (classes, rows) probabilities `targets`, with an l1 penalty.

    `row_count` is that of the full sample. The penalty decreases with it.
    """
    means, stds = x.mean(0), x.std(0)
    stds = np.where(stds > 0, stds, np.inf)
    inputs = np.vstack([((x - means) / stds).T, np.ones(len(x))]).astype(np.float32)
    # The last column of each matrix holds the biases.
    shapes = (HIDDEN_UNIT_COUNT, len(inputs)), (len(targets), HIDDEN_UNIT_COUNT + 1)
    strength = L1_STRENGTH / np.sqrt(row_count)

    def split_layers(weights: np.ndarray) -> list[np.ndarray]:
        parts = np.split(weights, [HIDDEN_UNIT_COUNT * len(inputs)])
        return list(map(np.reshape, parts, shapes, strict=True))

    def compute_loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        first, second = split_layers(weights.astype(np.float32))
        hidden = np.vstack([np.maximum(first @ inputs, 0), inputs[-1:]])
        log_probabilities = special.log_softmax(second @ hidden, 0)
        residuals = (np.exp(log_probabilities) - targets) / len(x)
        hidden_gradient = (second[:, :-1].T @ residuals) * (hidden[:-1] > 0)
        gradient = np.append(hidden_gradient @ inputs.T, residuals @ hidden.T)
        magnitudes = np.hypot(weights, L1_SMOOTHING)
        loss = -float(np.sum(targets * log_probabilities, dtype=np.float64)) / len(x)
        return loss + strength * magnitudes.sum(), gradient + strength * weights / magnitudes

    start = np.append(*(generator.normal(size=shape) / shape[1] ** 0.5 for shape in shapes))
    options = {"maxiter": MAX_ITERATIONS}
    result = optimize.minimize(
        compute_loss_and_gradient, start, jac=True, method="L-BFGS-B", options=options
    )
    first, second = split_layers(np.where(np.abs(result.x) > 2 * L1_SMOOTHING, result.x, 0))
    weights = first[:, :-1].T / stds[:, None]
    outputs = reduce_binary_scores(second.T)
    return DenseNetwork(
        (weights, outputs[:-1]), (first[:, -1] - means @ weights, outputs[-1]), ("relu",)
    )


def generate_student_descriptions(
    x: np.ndarray,
    targets: np.ndarray,
    row_count: int,
    search: ReadoutSearch,
    generator: np.random.Generator,
) -> Iterator[QuantizedNetwork]:
    """Yield quantized parts of the result of `fit_sparse_network`, unless `x` is too wide."""
    if x.shape[1] <= MAX_STUDENT_FEATURES:
        student = fit_sparse_network(x, targets, row_count, generator)
        yield from generate_network_descriptions(student, x, search, can_improve=lambda bits: True)


def generate_subset_rbf_descriptions(
    x: np.ndarray, columns: np.ndarray, search: ReadoutSearch, generator: np.random.Generator
) -> Iterator[QuantizedRBF]:
    """Yield RBF models in which the columns outside `columns` have a negligible scale."""
    if not 0 < len(columns) < x.shape[1] <= MAX_SELECTED_COLUMNS:
        return
    max_magnitude = np.abs(np.delete(x, columns, 1)).max()
    ignored_exponent = int(np.frexp(max_magnitude)[1]) + IGNORED_COLUMN_BITS
    for description in generate_rbf_descriptions(x[:, columns], search, generator):
        exponents = np.full(x.shape[1], ignored_exponent, np.int64)
        exponents[columns] = description.exponents
        centers = np.zeros((len(description.centers), x.shape[1]), np.int64)
        centers[:, columns] = description.centers
        yield description._replace(exponents=exponents, centers=centers)
