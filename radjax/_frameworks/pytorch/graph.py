"""A recorded sequence of ATen operators, and its evaluation in JAX."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..._ops.program import allow_promotion
from ..row_model import UnsupportedComputationError
from .operators.table import OPERATORS


@dataclasses.dataclass(frozen=True)
class AtenValue:
    """A tensor of a graph. The dtype "float" stands for the dtype of the weights."""

    index: int
    shape: tuple[int, ...]
    dtype: str


@dataclasses.dataclass(frozen=True)
class AtenCall:
    """`outputs = OPERATORS[operator](*args, **keywords)`, with each list written as a tuple."""

    operator: str
    args: tuple[Any, ...]
    keywords: tuple[tuple[str, Any], ...]
    outputs: tuple[AtenValue, ...]

    @property
    def inputs(self) -> list[AtenValue]:
        leaves = jax.tree.leaves((self.args, self.keywords))
        return [leaf for leaf in leaves if isinstance(leaf, AtenValue)]


@dataclasses.dataclass(frozen=True)
class AtenGraph:
    """A pure function of the weights, the constants and a batch of one row. It holds no array."""

    weights: tuple[AtenValue, ...]
    constants: tuple[AtenValue, ...]
    batch: tuple[AtenValue, ...]
    calls: tuple[AtenCall, ...]
    output: AtenValue

    def evaluate(
        self,
        weights: Sequence[Array],
        constants: Sequence[Array],
        batch: Sequence[Array],
        outputs: Sequence[AtenValue],
    ) -> list[Array]:
        """Compute `outputs`. Every floating-point tensor gets the widest dtype of the weights."""
        with allow_promotion():
            float_dtype = jnp.result_type(*weights)
            arrays: dict[AtenValue, Array] = {}

            def assign_values(values: Sequence[AtenValue], results: Sequence[Array]) -> None:
                for value, result in zip(values, results, strict=True):
                    if result.shape != value.shape:
                        raise ValueError(f"expected shape {value.shape}, but got {result.shape}")
                    dtype = float_dtype if value.dtype == "float" else value.dtype
                    arrays[value] = jnp.asarray(result, jax.dtypes.canonicalize_dtype(dtype))

            def resolve_argument(argument: object) -> object:
                if isinstance(argument, float) and np.isfinite(argument):
                    limit = float(jnp.finfo(float_dtype).max)  # masks use float64's minimum
                    return min(max(argument, -limit), limit)
                return arrays[argument] if isinstance(argument, AtenValue) else argument

            assign_values(self.weights + self.constants, [*weights, *constants])
            assign_values(self.batch, batch)
            calls, used = select_required_calls(self.calls, outputs)
            for call in calls:
                args, keywords = jax.tree.map(resolve_argument, (call.args, dict(call.keywords)))
                try:
                    results = jax.tree.leaves(OPERATORS[call.operator](*args, **keywords))
                    # An implementation may omit trailing outputs, such as the indices of a pool.
                    if used.intersection(call.outputs[len(results) :]):
                        raise NotImplementedError("only its first output is supported")
                    assign_values(call.outputs[: len(results)], results)
                except (TypeError, ValueError, NotImplementedError) as error:
                    raise UnsupportedComputationError(
                        f"the PyTorch operator aten.{call.operator} has no translation to JAX "
                        f"for the arguments that model gives it: {error}"
                    ) from error
            return [arrays[value] for value in outputs]


def select_required_calls(
    calls: Sequence[AtenCall], outputs: Sequence[AtenValue]
) -> tuple[tuple[AtenCall, ...], set[AtenValue]]:
    """Return the calls and the values that `outputs` depend on."""
    required = set(outputs)
    selected = []
    for call in reversed(calls):
        if required.intersection(call.outputs):
            required.update(call.inputs)
            selected.append(call)
    return tuple(reversed(selected)), required
