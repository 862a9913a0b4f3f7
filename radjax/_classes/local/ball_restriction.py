"""A localized l2 ball or kernel ball on a sample. Under a trace, its solver is a callback."""

import copy
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import numpy as np

from ..._core import checks
from ..._core.arrays import is_sparse
from ..._core.types import AnyArray
from ..._ops.host_calls import call_on_host, map_draws_on_host
from ..._ops.multipliers import BatchShape, MultiplierBatch, load_dense_draws
from ..._solvers.ascent import Ascent
from ..profile import BoundQuery, Profile
from ..restriction import ClassInfo, Restriction
from ..suprema import Suprema, SupremumOptions
from .ball_solver import BOUND_NAMES, BallSolver

GROUP_WIDTH = 512


class LocalBallRestriction(Restriction):
    solver: BallSolver
    radius: AnyArray

    info: ClassVar[ClassInfo] = ClassInfo(
        "exact", "the dual problem in the Gram matrix's eigenbasis"
    )

    def choose_batch_shape(self, solver: Ascent) -> BatchShape:
        shape = BatchShape(1, GROUP_WIDTH).divide_width(self.function_class.output_count)
        return shape.fit_to_memory(16 * self.multiplier_count)

    def compute_suprema(self, batch: MultiplierBatch, options: SupremumOptions) -> Suprema:
        dtype, output_count = self.solver.inputs.dtype, batch.output_count
        if checks.is_tracing():

            def solve_draws(solver: BallSolver, radius: float, draws: np.ndarray) -> np.ndarray:
                return solver.compute_suprema(draws.T, radius, options.tolerance)

            draws = load_dense_draws(batch.groups[0], self.row_count, dtype)
            return Suprema(self._call_traced(solve_draws, batch.draw_count, draws))

        def solve_columns(columns: np.ndarray) -> np.ndarray:
            values = self.solver.compute_suprema(columns, float(self.radius), options.tolerance)
            return values.repeat(output_count)[None]

        values = map_draws_on_host(solve_columns, batch.separate_outputs(), 1, dtype)
        return Suprema(values[0, ::output_count])

    def compute_profile(self, query: BoundQuery, children: tuple[Profile, ...]) -> Profile:
        if checks.is_tracing():
            *bounds, width = self._call_traced(BallSolver.compute_bounds, len(BOUND_NAMES) + 1)
        else:
            *bounds, width = self.solver.compute_bounds(float(self.radius))
        return Profile(dict(zip(BOUND_NAMES, bounds, strict=True)), bounds[0], width)

    def _call_traced(
        self, function: Callable[..., np.ndarray], size: int, *arguments: AnyArray
    ) -> AnyArray:
        """Call `function(solver, radius, *arguments)` on the host. Invalid input gives NaN."""
        leaves, structure = jax.tree.flatten((self.solver.inputs, self.radius, arguments))
        traced = {index: leaf for index, leaf in enumerate(leaves) if checks.is_traced(leaf)}
        # They are copies, so that the program does not read the caller's arrays later.
        constants = [
            None if index in traced else _copy_leaf(leaf) for index, leaf in enumerate(leaves)
        ]
        indices = list(traced)

        def call_function(*arrays: np.ndarray) -> np.ndarray:
            values = dict(enumerate(constants)) | dict(zip(indices, arrays, strict=True))
            inputs, radius, host_arguments = structure.unflatten(values.values())
            try:
                if all(np.isfinite(array).all() for array in arrays):
                    return function(BallSolver(inputs), float(radius), *host_arguments)
            except ValueError:
                pass
            return np.full(size, np.nan)

        arrays = _reject_derivatives(list(traced.values()))
        return call_on_host(call_function, (size,), self.solver.inputs.dtype, *arrays)


def _copy_leaf(leaf: object) -> object:
    if isinstance(leaf, np.ndarray | jax.Array):
        return np.array(leaf)
    return copy.deepcopy(leaf) if is_sparse(leaf) else leaf


@jax.custom_jvp
def _reject_derivatives(arrays: list[AnyArray]) -> list[AnyArray]:
    return arrays


@_reject_derivatives.defjvp
def _raise_derivative_error(primals: object, tangents: object) -> Any:
    raise TypeError(
        "rj.localize of an l2 ball or a kernel is computed on the host, and has no derivative; "
        "differentiate the bound of the whole class, or use finite differences"
    )
