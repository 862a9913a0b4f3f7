"""The base class of model representations, and their evaluation in chunks of rows."""

import abc
import math
from collections.abc import Callable, Iterator
from typing import Any

import equinox as eqx
import jax
import numpy as np

from .._core.array_api import get_namespace
from .._core.module import Module
from .._core.tables import Table, count_row_entries, is_scipy_sparse
from .._core.threads import map_on_cores
from .._ops.backend import get_backend
from .._ops.program import allow_promotion

CHUNK_ENTRIES = 2**19  # of a float64 array that should stay in the CPU cache
MIN_CHUNK_SIZE = 256  # rows, to keep matrix products efficient
MAX_CHUNK_ENTRIES = 2**23  # unless one row has more; each thread holds a chunk
MAX_SERIAL_CHUNKS = 4  # for so few, starting threads takes longer than it saves
DEVICE_CHUNK_ENTRIES = 2**27
MIN_DEVICE_MULTIPLICATIONS = 10**10  # from here, a GPU saves more time than compilation takes


class UnsupportedModelError(TypeError, ValueError):
    """The model has no representation. The message names the unsupported part."""


class ModelMismatchError(UnsupportedModelError):
    """The model's structure is supported, but its representation fails on the training rows."""


def iterate_row_slices(row_count: int, chunk_size: int) -> Iterator[slice]:
    """Yield consecutive slices of `chunk_size` rows. The last may extend beyond `row_count`."""
    return (slice(start, start + chunk_size) for start in range(0, row_count, chunk_size))


def convert_to_float64(x: Table) -> Table:
    """Sparse rows stay sparse. The result may share memory with `x`."""
    return x.astype(np.float64, copy=False) if is_scipy_sparse(x) else np.asarray(x, np.float64)


def map_float64_chunks[Result](function: Callable[[Table], Result], x: Table) -> list[Result]:
    """Apply a NumPy function to the rows of `x` in float64, one chunk at a time."""
    slices = iterate_row_slices(len(x), compute_chunk_size(count_row_entries(x)))
    return map_on_cores(lambda rows: function(convert_to_float64(x[rows])), slices, x.size)


def map_row_chunks(function: Callable[[slice], Any], row_count: int, chunk_size: int) -> np.ndarray:
    """Write the results of `function` on consecutive slices of rows into one array.

    The result for a single chunk is returned as it is, so that one may be traced.
    """
    first = function(slice(0, chunk_size))
    if row_count <= chunk_size:
        return first
    results = np.empty((row_count, *first.shape[1:]), first.dtype)
    for rows in iterate_row_slices(row_count, chunk_size):
        results[rows] = function(rows) if rows.start else first
    return results


def map_row_chunks_on_cores(
    function: Callable[[slice], Any], row_count: int, chunk_size: int
) -> np.ndarray:
    """As `map_row_chunks`, in threads. `function` must use only NumPy and SciPy."""
    if row_count <= MAX_SERIAL_CHUNKS * chunk_size:
        return map_row_chunks(function, row_count, chunk_size)
    first = function(slice(0, 1))
    results = np.empty((row_count, *first.shape[1:]), first.dtype)

    def store_chunk(rows: slice) -> None:
        results[rows] = function(rows)

    map_on_cores(store_chunk, iterate_row_slices(row_count, chunk_size))
    return results


def compute_chunk_size(width: int) -> int:
    """Return the number of rows in a chunk whose arrays have `width` entries per row."""
    return max(CHUNK_ENTRIES // width, min(MIN_CHUNK_SIZE, MAX_CHUNK_ENTRIES // width), 1)


class ModelRepresentation(Module):
    """A model as float64 NumPy arrays. Those of a `DenseNetwork` may also be traced.

    With two classes there is one score, which is positive for the second. With more, there is one
    score per class. A regressor, or a model that is read with `raw_outputs`, has its outputs as
    the scores, and the methods about classes do not apply to it.

    Attributes:
        one_vs_one: there is instead one score per pair of classes i < j, positive for i.
        break_ties: classes that win equally many pairs are ranked by the sums of their pairwise
            scores, as in scikit-learn's `SVC`. That changes no bound, since every theorem counts a
            row as an error unless its label wins all of its pairs.
    """

    one_vs_one: bool = eqx.field(static=True, default=False, kw_only=True)
    break_ties: bool = eqx.field(static=True, default=False, kw_only=True)

    @property
    @abc.abstractmethod
    def output_count(self) -> int: ...

    @abc.abstractmethod
    def compute_scores(self, x: Table) -> np.ndarray:
        """Return float64 scores of shape (n, output_count)."""

    @abc.abstractmethod
    def describe(self) -> str:
        """Return a noun phrase for reports, such as "a linear model"."""

    @property
    def class_count(self) -> int:
        if self.one_vs_one:
            return (1 + math.isqrt(1 + 8 * self.output_count)) // 2
        return max(self.output_count, 2)

    @property
    def is_linear(self) -> bool:
        return False

    @property
    def arrays(self) -> list[Table]:
        return jax.tree.leaves(self)

    def check_finite(self) -> None:
        entries = (array.data if is_scipy_sparse(array) else array for array in self.arrays)
        if not all(np.isfinite(values).all() for values in entries):
            raise ValueError("the weights of `model` include NaN or infinite values")

    def predict_class_indices(self, scores: np.ndarray) -> np.ndarray:
        """Return each row's class index. A tie goes to the lowest index."""
        if not self.one_vs_one:
            return select_classes(scores)
        first, second = np.eye(self.class_count)[np.array(np.triu_indices(self.class_count, 1))]

        def select_by_votes(rows: slice) -> np.ndarray:
            chunk = scores[rows]
            if not self.break_ties:
                return ((chunk > 0) @ first + (chunk <= 0) @ second).argmax(1)
            votes = (chunk >= 0) @ first + (chunk < 0) @ second
            has_most_votes = votes == votes.max(1, keepdims=True)
            return np.where(has_most_votes, chunk @ (first - second), -np.inf).argmax(1)

        return map_row_chunks(select_by_votes, len(scores), compute_chunk_size(self.output_count))

    def compute_pairwise_margins(
        self, scores: Any, y: Any, error_radius: np.ndarray | None = None
    ) -> Any:
        """Return the (n, class_count - 1) margins of class `y` over each other class.

        A row whose margins are all positive is classified as `y`. With `error_radius`, the result
        is a lower bound over all scores within that distance of `scores`.
        """
        xp = get_namespace(scores)
        y = y[:, None]
        lower = upper = scores
        if error_radius is not None:
            lower = scores - error_radius
            upper = scores + error_radius
        if self.output_count == 1:
            return xp.where(y, lower, -upper)
        columns = xp.arange(self.class_count - 1)
        if not self.one_vs_one:
            other_scores = xp.where(columns < y, upper[:, :-1], upper[:, 1:])
            return xp.take_along_axis(lower, y, 1) - other_scores
        other_classes = columns + (columns >= y)
        pair_table = np.zeros((self.class_count, self.class_count), int)
        pair_table[np.triu_indices(self.class_count, 1)] = np.arange(self.output_count)
        pairs = xp.asarray(pair_table + pair_table.T)[y, other_classes]
        return xp.where(
            y < other_classes,
            xp.take_along_axis(lower, pairs, 1),
            -xp.take_along_axis(upper, pairs, 1),
        )


def select_classes(scores: np.ndarray) -> np.ndarray:
    """Return the argmax along the last axis, or for a single score, 1 where it is positive."""
    return (scores[..., 0] > 0).astype(int) if scores.shape[-1] == 1 else scores.argmax(-1)


def reduce_binary_scores(scores: np.ndarray) -> np.ndarray:
    """Replace the scores of exactly two classes, along the last axis, by their difference."""
    return scores[..., 1:] - scores[..., :1] if scores.shape[-1] == 2 else scores


def evaluate_in_chunks[Representation: ModelRepresentation](
    function: Callable[[Representation, Any], Any],
    representation: Representation,
    x: Table,
    width: int,
) -> np.ndarray:
    """Return function(representation, x) in float64, using `width` temporary entries per row.

    `function` must accept NumPy and JAX arrays. On a CPU, NumPy's float64 products are at least as
    fast as XLA's, and need no compilation. Sparse rows are passed as such, on the host.
    """

    def evaluate_chunk(rows: slice) -> np.ndarray:
        return np.asarray(function(representation, convert_to_float64(x[rows])))

    width = max(width, count_row_entries(x))
    if (
        get_backend().platform != "gpu"
        or is_scipy_sparse(x)
        or len(x) * sum(array.size for array in representation.arrays) < MIN_DEVICE_MULTIPLICATIONS
    ):
        return map_row_chunks_on_cores(evaluate_chunk, len(x), compute_chunk_size(width))
    with jax.enable_x64(True), allow_promotion():
        representation = jax.device_put(representation)
        function = eqx.filter_jit(function)
        return map_row_chunks(evaluate_chunk, len(x), max(DEVICE_CHUNK_ENTRIES // width, 1))
