"""Validation, conversion and copying of users' arrays."""

import hashlib
import math
import mmap
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol, TypeGuard, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from . import checks
from .memory import check_fits
from .numerics import ceil_divide
from .tensors import convert_gpu_tensor
from .threads import map_on_cores
from .types import AnyArray

# Host arrays keep their own dtype until a class has used it: float32 would merge close values.
Rows = AnyArray

MAX_CHUNK_ENTRIES = 2**21
MAX_HASHED_BYTES = 2**24  # copied at a time


class SparseMatrix(Protocol):
    """A sparse matrix or array of SciPy."""

    def tocsr(self) -> Any: ...


def detach_tensor(values: Any) -> Any:
    """Convert a PyTorch tensor to one that NumPy accepts: detached, on the CPU, and not bfloat16.

    Any other value is returned unchanged.
    """
    if not hasattr(values, "detach"):
        return values
    values = values.detach().cpu()
    return values.float() if "bfloat16" in str(values.dtype) else values


def is_sparse(values: object) -> TypeGuard[Any]:
    """Whether `values` is a sparse matrix of SciPy, JAX or PyTorch. None of them is imported."""
    if hasattr(type(values), "to_sparse_coo"):
        return "sparse" in str(cast(Any, values).layout)
    return hasattr(type(values), "todense")


def is_sparse_frame(values: Any) -> bool:
    """Whether `values` is a pandas frame in which every column is sparse and omits zeros."""
    dtypes = getattr(values, "dtypes", ()) if hasattr(values, "columns") else ()
    fill_values = (str(getattr(dtype, "fill_value", None)) for dtype in dtypes)
    return len(dtypes) > 0 and all(value in ("0", "0.0", "False") for value in fill_values)


def remove_sharding(leaf: object) -> Any:
    """Convert an array on a mesh to NumPy, and replicate a tracer that has explicit sharding."""
    if not isinstance(leaf, Array):
        return leaf
    if not checks.is_traced(leaf):
        is_on_mesh = isinstance(leaf.sharding, jax.NamedSharding)
        return np.asarray(leaf) if is_on_mesh and not _is_key_array(leaf) else leaf
    sharding = jax.typeof(leaf).sharding
    return jax.reshard(leaf, sharding.update(spec=jax.P())) if any(sharding.spec) else leaf


def convert_to_array(name: str, values: Any) -> Rows:
    """Convert a NumPy, JAX, pandas or PyTorch array, or nested lists, to an array of real numbers.

    Values that are not traced must be finite. `name` is the parameter that error messages cite.
    """
    if np.ma.is_masked(values):
        raise ValueError(f"{name} has masked (missing) values; drop or fill them")
    if is_sparse(values):
        raise TypeError(f"{name} is a sparse matrix; pass {name}.{get_densifying_method(values)}()")
    values = detach_tensor(convert_gpu_tensor(values))
    if isinstance(values, Array) and not (checks.is_traced(values) or values.is_fully_addressable):
        if not values.is_fully_replicated:
            raise ValueError(
                f"{name} is sharded across processes; pass the whole array in every process"
            )
        values = values.addressable_data(0)
    if isinstance(values, Array):
        # On the host, large integers can be centered or compared before float32 merges them.
        has_wide_integers = values.dtype in (jnp.int32, jnp.uint32) and not checks.is_traced(values)
        array = np.asarray(values) if has_wide_integers else remove_sharding(values)
    else:
        try:
            array = np.asarray(values)
        except jax.errors.TracerArrayConversionError:
            array = jnp.asarray(values)
        except ValueError as error:
            is_pair = isinstance(values, tuple) and len(values) == 2
            hint = "; if it is a pair (x, y), pass only x" if is_pair else ""
            raise ValueError(
                f"{name} has an invalid shape: its rows differ in length{hint}"
            ) from error
    columns = getattr(values, "columns", None)
    if array.dtype == object and array.ndim:
        array = _convert_objects_to_float(name, np.asarray(array), columns)
    if not any(jnp.issubdtype(array.dtype, kind) for kind in (jnp.floating, jnp.integer, jnp.bool)):
        type_names = {"U": "text", "S": "text", "O": type(values).__name__}
        type_name = type_names.get(array.dtype.kind, array.dtype)
        raise TypeError(f"{name} must hold real numbers, not {type_name}")
    if array.ndim == 0:
        raise ValueError(f"{name} must be an array of rows, but is a scalar with shape ()")
    if array.size == 0:
        raise ValueError(f"{name} is empty: its shape is {array.shape}")
    if jnp.issubdtype(array.dtype, jnp.floating) and not checks.is_traced(array):
        check_magnitude(name, array, columns)
    return array


def get_densifying_method(matrix: object) -> str:
    return next(name for name in ("toarray", "todense", "to_dense") if hasattr(matrix, name))


def convert_to_table(name: str, values: Any) -> Rows:
    """As `convert_to_array`, with a result of shape (n, d). A 1-D input becomes one column."""
    array = convert_to_array(name, values)
    if array.ndim > 2:
        raise ValueError(
            f"{name} must have shape (n, d), but has shape {array.shape}; "
            f"flatten each row with {name}.reshape(len({name}), -1)"
        )
    return array if array.ndim == 2 else array[:, None]


def get_float_dtype(array: Rows) -> np.dtype:
    """Return float64 for an array of 8-byte entries in JAX's x64 mode, and otherwise float32."""
    return jax.dtypes.canonicalize_dtype(np.float64 if array.dtype.itemsize > 4 else np.float32)


def check_sample_fits(array: Rows, bytes_per_entry: int = 4) -> None:
    remedy = "use fewer rows. Only Linear, Finite and Kernel read a sample in chunks"
    check_fits(bytes_per_entry * array.size, f"a sample of shape {array.shape}", remedy)


def convert_to_device_array(array: Rows) -> Array:
    check_sample_fits(array)
    if isinstance(array, np.ndarray) and not checks.is_tracing():
        return jax.device_put(np.asarray(array, get_float_dtype(array)))
    return jnp.asarray(array, get_float_dtype(array))


def loses_precision(array: Rows) -> bool:
    """Whether `convert_to_device_array` may round the entries of `array`."""
    return isinstance(array, np.ndarray) and not np.can_cast(array.dtype, get_float_dtype(array))


def convert_losslessly(array: Rows) -> Rows:
    """Convert `array` to floating point: on the device, or in NumPy float64 if that would round."""
    if loses_precision(array):
        return np.asarray(array, np.float64)
    return convert_to_device_array(array)


def copy_arrays[Tree](tree: Tree) -> Tree:
    """Copy each concrete array of `tree`, so that the caller may overwrite its buffers.

    A JAX array on a CPU is copied too, since `jax.device_put` and DLPack share memory with their
    argument.
    """

    def copy_leaf(leaf: Any) -> Any:
        if isinstance(leaf, np.ndarray):
            return np.array(leaf)
        if not may_share_host_memory(leaf):
            return leaf
        with jax.ensure_compile_time_eval():
            return jax.device_put(np.array(leaf), leaf.sharding if leaf.committed else None)

    return jax.tree.map(copy_leaf, tree)


def copy_array_like(value: object) -> object:
    """As `copy_arrays`, but a list, a tensor or a pandas object becomes a NumPy array."""
    is_array_like = isinstance(value, list) or hasattr(value, "__array__")
    if is_array_like and not (checks.is_traced(value) or isinstance(value, Array | np.generic)):
        return np.array(detach_tensor(value))
    return copy_arrays(value)


def may_share_host_memory(leaf: object) -> bool:
    """Whether a write to a buffer that the caller holds could change `leaf`."""
    if not isinstance(leaf, Array):
        return isinstance(leaf, np.ndarray)
    if checks.is_traced(leaf) or _is_key_array(leaf) or not leaf.is_fully_addressable:
        return False
    return _is_on_cpu(leaf)


def is_memory_mapped(array: object) -> bool:
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, mmap.mmap)


def split_row_chunks(
    array: Rows, max_entries: int = MAX_CHUNK_ENTRIES, row_size: int | None = None
) -> Iterator[Any]:
    """Yield consecutive slices of `array` with at most `max_entries` entries, or else one row.

    `row_size` is the number of entries that each row counts as, if not its own size.
    """
    chunk_rows = max(max_entries // (row_size or math.prod(array.shape[1:]) or 1), 1)
    for start in range(0, len(array), chunk_rows):
        yield array[start : start + chunk_rows]


def hash_arrays(*arrays: ArrayLike) -> str:
    """Return the SHA-256 of the arrays' shapes, dtypes and entries, in any memory layout.

    `SparseRows` get the hash of their dense form, in time proportional to its size.
    """
    digest = hashlib.sha256()
    for argument in arrays:
        array = argument if is_sparse(argument) else np.atleast_1d(argument)
        digest.update(f"{array.shape} {array.dtype.str};".encode())
        for chunk in split_row_chunks(array, MAX_HASHED_BYTES // array.dtype.itemsize):
            digest.update((chunk.toarray() if is_sparse(chunk) else chunk).tobytes())
    return digest.hexdigest()


def subsample_rows(array: Rows, max_row_count: int) -> Any:
    """Return at most `max_row_count` evenly spaced rows of `array`."""
    return array[:: ceil_divide(len(array), max_row_count)]


def _is_key_array(array: Array) -> bool:
    return jnp.issubdtype(array.dtype, jax.dtypes.extended)


def _is_on_cpu(array: Array) -> bool:
    return all(device.platform == "cpu" for device in array.devices())


def _convert_objects_to_float(
    name: str, array: np.ndarray, columns: Sequence[object] | None
) -> np.ndarray:
    """Convert an array of dtype object, which a DataFrame with mixed column types produces."""
    for index, entry in np.ndenumerate(array):
        if isinstance(entry, str | bytes) or not hasattr(entry, "__float__"):
            is_text_column = columns is not None and index[0] == 0
            hint = "; drop that column, or make it the index" if is_text_column else ""
            raise ValueError(
                f"{name} must hold real numbers, but has {entry!r} "
                f"at {_format_index(index, columns)}{hint}"
            )
    return array.astype(np.float64)


def _format_index(index: Sequence[int | np.intp], columns: Sequence[object] | None) -> str:
    if len(index) == 1:
        return f"row {index[0]}"
    column = index[1] if columns is None else repr(columns[int(index[1])])
    return f"row {index[0]}, column {column}"


def _find_max_abs_value(array: Rows) -> np.floating:
    return np.maximum(float(array.max()), -float(array.min()))


def check_magnitude(
    name: str,
    array: Rows,
    columns: Sequence[object] | None,
    locate_entry: Callable[[int], tuple[int, int]] | None = None,
) -> None:
    """Reject values that are not finite or in range. `locate_entry` maps a flat index to 2-D."""
    # On a CPU, NumPy reads a JAX array with no copy and no compilation.
    is_on_host = isinstance(array, np.ndarray) or _is_on_cpu(array)
    with jax.ensure_compile_time_eval(), np.errstate(invalid="ignore"):
        if is_on_host:
            chunks = split_row_chunks(np.asarray(array), MAX_CHUNK_ENTRIES // 2)
            max_abs_value = np.max(map_on_cores(_find_max_abs_value, chunks, array.size))
        else:
            max_abs_value = _find_max_abs_value(array)
    if not np.isfinite(max_abs_value):
        values = np.asarray(array)
        index = np.unravel_index(np.argmin(np.isfinite(values)), values.shape)
        cause = "NaN (a missing value)" if np.isnan(values[index]) else "an infinite value"
        index = locate_entry(int(index[0])) if locate_entry else index
        raise ValueError(
            f"{name} has {cause} at {_format_index(index, columns)}; values must be finite"
        )
    if max_abs_value and not checks.MIN_MAGNITUDE <= max_abs_value <= checks.MAX_MAGNITUDE:
        raise ValueError(
            f"the largest magnitude in {name} is {max_abs_value:.3g}, outside the supported range "
            f"{checks.MIN_MAGNITUDE:g} to {checks.MAX_MAGNITUDE:g}; rescale {name}"
        )
