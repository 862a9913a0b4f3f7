"""NumPy and SciPy code that also runs under a trace, as a callback to the host."""

from collections.abc import Callable

import jax
import numpy as np
from jax import lax
from jax.typing import DTypeLike

from .._core.checks import is_tracing
from .._core.types import AnyArray
from .multipliers import MultiplierBatch, MultiplierGroup, MultiplierTile
from .program import jit_unless_on_host
from .tiling import round_up_to_bucket


def call_on_host(
    function: Callable[..., np.ndarray],
    shape: tuple[int, ...],
    dtype: DTypeLike,
    *arguments: AnyArray,
) -> AnyArray:
    """Call `function` on `arguments` as NumPy arrays. Cast its result, of `shape`, to `dtype`.

    Under a trace, the result has no derivative with respect to `arguments`.
    """

    def call_function(*arrays: AnyArray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.asarray(function(*map(np.asarray, arrays)), dtype)

    if not is_tracing():
        return call_function(*arguments)

    def compute_words(*arrays: AnyArray) -> np.ndarray:
        return np.ascontiguousarray(call_function(*arrays))[..., None].view(np.uint32)

    # As words, since a callback's float64 result is rounded unless x64 mode is on globally.
    word_count = np.dtype(dtype).itemsize // 4
    result = jax.ShapeDtypeStruct((*shape, word_count), np.uint32)
    words = jax.pure_callback(compute_words, result, *arguments, vmap_method="sequential")
    return lax.bitcast_convert_type(words, dtype).reshape(shape)


def map_draws_on_host(
    function: Callable[[np.ndarray], np.ndarray],
    batch: MultiplierBatch,
    result_count: int,
    dtype: DTypeLike,
) -> AnyArray:
    """Map the (n, draws) multipliers of each group to (result_count, draws) results."""

    def apply_to_group(group: MultiplierGroup) -> AnyArray:
        tile = group.get_tile(np.int32(0), round_up_to_bucket(batch.row_count))
        row_count, draw_count = batch.row_count, group.draw_count

        def apply_to_values(values: np.ndarray) -> np.ndarray:
            return function(values[:row_count, :draw_count])

        values = _unpack_signs(tile) if tile.is_packed else tile.values
        return call_on_host(apply_to_values, (result_count, draw_count), dtype, values)

    return batch.map_groups(apply_to_group)


@jit_unless_on_host
def _unpack_signs(tile: MultiplierTile) -> AnyArray:
    return tile.unpack(np.float32)
