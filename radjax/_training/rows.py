"""Labeled rows on the device, processed in chunks."""

import functools
from collections.abc import Callable, Hashable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from .._core.arrays import Rows
from .._core.module import Module
from .._core.numerics import ceil_divide
from .._core.types import PyTree
from .._models.readers.adapter import convert_wide_integers
from .._models.representation import MIN_CHUNK_SIZE
from .._ops.backend import get_backend
from .._ops.control_flow import map_range
from .._ops.patch_convolution import call_with_channels_last
from .._solvers.parameterizations.model import count_costs


class LabeledRows(Module):
    """Rows with their labels. A label's class index depends on the model, so it is not stored.

    Attributes:
        x: the rows in their own dtype, such as bytes for images.
        codes: each row's index into `labels`.
        labels: the distinct labels.
    """

    x: Array
    codes: Array
    labels: tuple[Hashable, ...] = eqx.field(static=True)

    @classmethod
    def from_arrays(cls, x: Rows, y: np.ndarray) -> LabeledRows:
        labels, codes = np.unique(y, return_inverse=True)
        # JAX copies asynchronously, and the caller may overwrite x as soon as this returns.
        rows = jax.block_until_ready(jnp.array(convert_wide_integers(x)))
        return cls(rows, jnp.array(codes, jnp.int32), tuple(labels.tolist()))

    def get_class_indices(self, class_indices: np.ndarray) -> Array:
        """Return each row's class index, from that of each of `labels`."""
        return jnp.asarray(class_indices, jnp.int32)[lax.optimization_barrier(self.codes)]

    def compute_outputs(
        self, predict: Callable[[PyTree, Array], Array], weights: PyTree, dtype: DTypeLike
    ) -> Array:
        """Return `predict(weights, row)` for each row, under a trace."""
        costs = count_costs(predict, weights, self.x)
        function = jax.vmap(predict, (None, 0))
        if costs.patch_entry_count and not get_backend().has_fast_convolution:
            function = functools.partial(call_with_channels_last, function)
        indices = np.zeros(len(self.labels))
        return self.map_chunks(
            lambda x, _: function(weights, x), indices, costs.activation_count, dtype
        )

    def map_chunks[Result](
        self,
        function: Callable[[Array, Array], Result],
        class_indices: np.ndarray,
        width: int,
        dtype: DTypeLike,
    ) -> Result:
        """Return function(rows, class indices), a pytree of per-row arrays, under a trace.

        Args:
            function: is called on one chunk at a time.
            class_indices: the class index of each of `labels`.
            width: the number of temporary entries that `function` needs per row.
            dtype: the dtype to which `function` casts the rows.
        """
        # If the rows are constants of a compiled function, XLA would spend seconds folding them.
        x, y = lax.optimization_barrier(self.x), self.get_class_indices(class_indices)
        row_count = len(x)
        budget = get_backend().forward_tile_entries
        chunk_count = ceil_divide(row_count, max(budget // max(width, x[0].size), MIN_CHUNK_SIZE))
        # Slicing copies the rows, which for a narrow model costs more than chunking saves.
        if chunk_count == 1 or (row_count * width <= budget and x.dtype == dtype):
            return function(x, y)
        size = ceil_divide(row_count, chunk_count)
        # `dynamic_slice` clamps its start index, so the last chunk overlaps the previous one.
        overlap = chunk_count * size - row_count

        def evaluate_chunk(index: Array) -> Result:
            return function(
                *(lax.dynamic_slice_in_dim(part, index * size, size) for part in (x, y))
            )

        return jax.tree.map(
            lambda chunks: jnp.concatenate([lax.collapse(chunks[:-1], 0, 2), chunks[-1, overlap:]]),
            map_range(evaluate_chunk, chunk_count),
        )
