"""The same quadratic form in XLA, and random operands for both versions."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

TILE_ROWS = 8192


def generate_operands(
    row_count: int,
    feature_count: int,
    draw_count: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.float32]:
    """Return (features, squared_norms, signs, offset) for standard normal rows and gamma = 1/d."""
    generator = np.random.default_rng(0)
    rows = generator.standard_normal((row_count, feature_count), np.float32)
    features = ((rows - rows.mean(0)) / feature_count**0.5).astype(np.float16)
    squared_norms = np.square(features, dtype=np.float32).sum(1)
    signs = 2 * generator.integers(0, 2, (row_count, draw_count), np.int8) - 1
    return features, squared_norms, signs.astype(np.float16), np.exp(-2 * squared_norms.mean())


@functools.partial(jax.jit, static_argnames="tile_rows")
def compute_tiled_quadratic_form(
    features: jax.Array,
    squared_norms: jax.Array,
    signs: jax.Array,
    offset: jax.Array | float,
    *,
    tile_rows: int = TILE_ROWS,
) -> jax.Array:
    """Sum over the upper triangle of square Gram tiles, each of which passes through memory.

    Entries are rounded to the dtype of `signs`, and sums have the dtype of `squared_norms`.
    """
    tile_rows = min(tile_rows, len(features))
    multiply = functools.partial(jnp.matmul, preferred_element_type=squared_norms.dtype)

    def split_into_tiles(array: jax.Array) -> jax.Array:
        padding = [(0, -len(array) % tile_rows)] + [(0, 0)] * (array.ndim - 1)
        return jnp.pad(array, padding).reshape(-1, tile_rows, *array.shape[1:])

    features, squared_norms, signs = map(split_into_tiles, (features, squared_norms, signs))

    def compute_tile_sum(indices: tuple[jax.Array, jax.Array]) -> jax.Array:
        row, column = indices
        exponents = 2 * multiply(features[row], features[column].T)
        exponents -= squared_norms[row][:, None] + squared_norms[column][None, :]
        entries = (jnp.exp(exponents) - offset).astype(signs.dtype)
        products = multiply(entries, signs[column])
        weight = jnp.where(row == column, 1, 2)
        return weight * (signs[row].astype(products.dtype) * products).sum(0)

    return lax.map(compute_tile_sum, np.triu_indices(len(features))).sum(0)
