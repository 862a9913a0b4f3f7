"""The roots sqrt(s'Ks) where each draw may have its own kernel, and their gradients."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.typing import DTypeLike

from .._core.checks import is_tracing
from .._core.numerics import compute_safe_root, guard_divisor, multiply_matrices, stop_gradient
from .._core.pytree import index_leaves
from .._core.types import AnyArray, DynamicInt, PyTree
from .control_flow import map_range
from .float64 import run_in_float64
from .gram import GramMatrix, TileKernel
from .multipliers import MultiplierBatch, load_dense_draws
from .program import jit_unless_on_host
from .split_precision import SplitPrecisionArray
from .surrogate_gradients import Surrogate
from .tile_pairs import WeightedRows, get_pair_tile_rows, sum_symmetric_tiles


class KernelSample(NamedTuple):
    """The rows on which kernels are evaluated, all in memory."""

    rows: SplitPrecisionArray
    origin: AnyArray | None
    tile_rows: int

    @classmethod
    def from_traced_gram(cls, gram: GramMatrix) -> KernelSample:
        return cls(gram.rows.source, gram.origin, get_pair_tile_rows())

    def compute_forms(self, kernel: TileKernel, multipliers: AnyArray, dtype: DTypeLike) -> Any:
        """Compute s'Ks in `dtype`, for each of the (draws, n) `multipliers`."""

        def compute_tile_forms(left: WeightedRows, right: WeightedRows) -> AnyArray:
            first, second = (kernel.embed(side.rows, self.origin, dtype) for side in (left, right))
            tile = kernel.compute_tile(first, second, dtype)
            return (multiply_matrices(tile, right.weights) * left.weights).sum(0)

        operand = WeightedRows(self.rows, multipliers.T.astype(dtype))
        return sum_symmetric_tiles(compute_tile_forms, operand, self.tile_rows)


class DrawKernels(NamedTuple):
    """The kernel of draw i is `build_kernel(params[i])`. `build_kernel` is a pytree."""

    build_kernel: Callable[[PyTree], TileKernel]
    params: PyTree

    def get_kernel(self, index: DynamicInt) -> TileKernel:
        return self.build_kernel(index_leaves(self.params, index))


def compute_draw_roots(
    kernels: DrawKernels, sample: KernelSample, multipliers: AnyArray, dtype: DTypeLike
) -> Any:
    """Compute each draw's sqrt(s'Ks) in float64, and round it to `dtype`. It has a gradient."""
    result = jax.ShapeDtypeStruct((len(multipliers),), dtype)
    inputs = stop_gradient((kernels, sample, multipliers))
    roots = run_in_float64(_compute_float64_roots, result, *inputs)
    return attach_root_gradient(roots, kernels, sample, multipliers) if is_tracing() else roots


def load_traced_draws(batch: MultiplierBatch, dtype: DTypeLike) -> AnyArray:
    """Load the (draws, n) multipliers of a batch under a trace, where it has one full group."""
    (group,) = batch.groups
    return load_dense_draws(group, batch.row_count, dtype)


def attach_root_gradient(
    roots: AnyArray,
    kernels: TileKernel | DrawKernels,
    sample: KernelSample,
    multipliers: AnyArray,
) -> AnyArray:
    """Give `roots`, which hold sqrt(s'Ks), the gradient d(s'Ks) / (2 roots).

    Where a draw's kernel maximizes s'Ks, this is the maximum's gradient, by Danskin's theorem.
    """
    roots = stop_gradient(roots)
    kernel = kernels.get_kernel(np.int32(0)) if isinstance(kernels, DrawKernels) else kernels
    in_float64 = kernel.supports_float64
    dtype = np.dtype(np.float64 if in_float64 else roots.dtype)
    zeros = Surrogate(_compute_forms, in_float64).create_zeros(
        roots, kernels, sample, multipliers, dtype
    )
    return roots + zeros / (2 * guard_divisor(roots))


def _compute_forms(
    kernels: TileKernel | DrawKernels, sample: KernelSample, multipliers: AnyArray, dtype: np.dtype
) -> Any:
    if not isinstance(kernels, DrawKernels):
        return sample.compute_forms(kernels, multipliers, dtype)

    def compute_form(index: DynamicInt) -> AnyArray:
        return sample.compute_forms(kernels.get_kernel(index), multipliers[index][None], dtype)[0]

    return map_range(
        jax.checkpoint(compute_form, prevent_cse=False) if is_tracing() else compute_form,
        len(multipliers),
    )


@jit_unless_on_host
def _compute_float64_roots(
    kernels: DrawKernels, sample: KernelSample, multipliers: AnyArray
) -> AnyArray:
    return compute_safe_root(_compute_forms(kernels, sample, multipliers, np.dtype(np.float64)))
