"""A user's model on one sample: the dtypes of its rows, and the shape of its output."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core.arrays import Rows
from .._core.dict_rows import DictRows
from .._core.module import Module
from .._core.pytree import ARRAY_TYPES
from .._core.types import PyTree
from .._frameworks.row_model import RowModel, UnsupportedComputationError
from .._ops.random import MAX_OUTPUT_COUNT
from .._solvers.constraints import Params


class ModelOutputError(ValueError):
    """The model accepts the row, but its output is not a vector of scores."""


class ScoreModel(Module):
    """A model whose output is a scalar, or a vector if it has several entries."""

    model: RowModel

    def __call__(self, params: Params, row: Array | DictRows) -> Array:
        output = self.model(params, unwrap_rows(row))
        if not isinstance(output, (*ARRAY_TYPES, float)):
            raise ModelOutputError(
                "the model must return one array for each row, but returned a "
                f"{type(output).__name__}; select the scores with apply="
            )
        output = jnp.asarray(output)
        if sum(size > 1 for size in output.shape) > 1 or not 1 <= output.size <= MAX_OUTPUT_COUNT:
            raise ModelOutputError(
                "the model must map one row to one number, or to a vector of at most "
                f"{MAX_OUTPUT_COUNT:,} numbers, but its output has shape {output.shape}; flatten "
                "or pool it with apply="
            )
        if not jnp.issubdtype(output.dtype, jnp.floating):
            raise ModelOutputError(
                f"the model must return floating-point scores, but its output has the dtype "
                f"{output.dtype}, which has no gradient"
            )
        return output.squeeze()


class SampleModel(NamedTuple):
    model: ScoreModel
    row: PyTree  # the shapes and dtypes that `model` takes
    output_count: int


def unwrap_rows(rows: PyTree) -> PyTree:
    return rows.arrays if isinstance(rows, DictRows) else rows


def specialize_model(model: RowModel, params: Params, x: Rows) -> SampleModel:
    """Trace the model on one row.

    An array of integers gets the weights' dtype, unless the model takes only integers, like an
    embedding. In a dict, integers and Booleans first keep their types.
    """
    float_dtype = jnp.result_type(*jax.tree.leaves(params))

    def describe_row(array: Rows, keeps_integers: bool) -> jax.ShapeDtypeStruct:
        is_kept = keeps_integers and not jnp.issubdtype(array.dtype, jnp.floating)
        dtype = jax.dtypes.canonicalize_dtype(array.dtype) if is_kept else float_dtype
        return jax.ShapeDtypeStruct(array.shape[1:], dtype)

    float_row = jax.tree.map(lambda array: describe_row(array, False), x)
    integer_row = jax.tree.map(lambda array: describe_row(array, True), x)
    rows = [integer_row, float_row] if isinstance(x, DictRows) else [float_row, integer_row]
    errors = []
    for row in rows[: 1 + (float_row != integer_row)]:
        try:
            scores = ScoreModel(model.specialize(params, unwrap_rows(row)))
            output = eqx.filter_eval_shape(_call_model, scores, params, row)
        except ModelOutputError as error:
            raise ValueError(str(error)) from None
        except UnsupportedComputationError:
            raise
        except (TypeError, ValueError, LookupError) as error:
            errors.append(error)
        else:
            _check_integers_fit(x, row)
            return SampleModel(scores, row, output.size)
    shapes = jax.tree.map(lambda array: array.shape[1:], unwrap_rows(x))
    raise ValueError(
        f"the model fails on a row of x, which has shape {shapes}: {errors[0]}"
    ) from errors[0]


@eqx.filter_jit  # only so that the trace is cached between calls
def _call_model(model: ScoreModel, params: Params, row: PyTree) -> Array:
    return model(params, row)


def _check_integers_fit(x: Rows, row: PyTree) -> None:
    for array, struct in zip(jax.tree.leaves(x), jax.tree.leaves(row), strict=True):
        if np.issubdtype(struct.dtype, np.integer) and not np.can_cast(array.dtype, struct.dtype):
            limits = np.iinfo(struct.dtype)
            if array.min() < limits.min or array.max() > limits.max:
                raise ValueError(
                    f"x has integers from {array.min()} to {array.max()}, which overflow "
                    f'{struct.dtype}; call jax.config.update("jax_enable_x64", True)'
                )
