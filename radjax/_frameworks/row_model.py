"""A model as a pure function of its weights and one row."""

import abc
import functools
from collections.abc import Mapping

import equinox as eqx
import jax
from jax import Array

from .._core.module import Module
from .._core.types import PyTree
from .detection import has_random_sampling

type Row = Array | Mapping[str, Array]


class UnsupportedComputationError(ValueError):
    """The model accepts the row, but is not a function that a class can hold.

    Rows of another dtype would not help, so this error takes precedence over a failure on them.
    """


class RowModel(Module):
    """All of a model but its weights. Its leaves are arrays, and its static part is hashable.

    After `specialize`, two models with one architecture have equal static parts, so they share
    compiled programs.
    """

    @abc.abstractmethod
    def __call__(self, params: PyTree, row: Row) -> PyTree:
        """Return the model's output for one row. Call `specialize` first."""

    def specialize(self, params: PyTree, row: PyTree) -> RowModel:
        """Prepare for rows like `row`, whose leaves are `jax.ShapeDtypeStruct`.

        Raises:
            TypeError, ValueError, IndexError: if the model fails on such a row.
        """
        return self

    def check_rows(self, params: PyTree, rows: PyTree) -> None:
        """Raise ValueError if this function differs from the user's model on concrete `rows`.

        `rows` may be the whole sample: outputs are compared on its first few rows only.
        """


def describe_row(rows: PyTree, *, is_batch: bool = False) -> PyTree:
    """Return the shapes and dtypes of a row, or of one row of a batch."""
    return jax.tree.map(
        lambda leaf: jax.ShapeDtypeStruct(
            leaf.shape[is_batch:], jax.dtypes.canonicalize_dtype(leaf.dtype)
        ),
        rows,
    )


def create_randomness_error(cause: str) -> UnsupportedComputationError:
    return UnsupportedComputationError(
        f"model draws random numbers in inference mode ({cause}), but a class needs a "
        "deterministic function; disable the random layer, or store its sample in the model"
    )


def create_dropout_error(name: str, layer: object) -> ValueError:
    return ValueError(
        f"the random layer {name or 'model'!r} ({type(layer).__name__}) is in training mode, so "
        "the output of model is random; call model.eval() first"
    )


def check_deterministic(
    model: RowModel, params: PyTree, row: PyTree, *, allows_fixed_keys: bool = False
) -> None:
    """Raise UnsupportedComputationError if a JAX model samples or needs a key.

    With `allows_fixed_keys` it may sample: a pure function of a fixed key is deterministic.
    """
    _trace_model.eval_shape(model, params, row, allows_fixed_keys)


@functools.partial(jax.jit, static_argnums=3)  # only so that the trace is cached between calls
def _trace_model(model: RowModel, params: PyTree, row: Row, allows_fixed_keys: bool) -> None:
    try:
        jaxpr = jax.make_jaxpr(lambda: eqx.filter(model(params, row), eqx.is_array))()
    except Exception as error:
        # Each library has its own exception for a missing key.
        message = str(error).partition("\n")[0]
        if any(part in message for part in ("'key'", "requires a key", "PRNG", "'rngs'")):
            raise create_randomness_error(f"it needs a key: {message}") from error
        raise
    if not allows_fixed_keys and has_random_sampling(jaxpr.jaxpr):
        raise create_randomness_error("it calls a sampler of jax.random")
