"""The structure of radjax's programs when they are compiled for an H100, as a Markdown table.

    PYTHONPATH=.venv/cuda-compiler JAX_PLATFORMS=cpu .venv/bin/python -m experiments.h100_programs

Each case is one batch of an estimate at its GPU size, traced as a whole: the random multipliers,
the pass or the search, and every fallback to a higher precision.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr, jaxpr_as_fun, jaxprs_in_params

import radjax as rj
from experiments.benchmark.cases import EXACT_CASES, NETWORK_CASES
from experiments.h100_compiler import compile_for_h100, get_h100_sharding, summarize_executable
from experiments.tables import print_header, print_row
from radjax._classes.restriction import evaluate_batch
from radjax._classes.suprema import SupremumOptions
from radjax._core import memory
from radjax._estimation.sampling import COARSE_TOLERANCE, TOLERANCE
from radjax._ops.random import draw_batch, get_key_words

H100_ALLOCATABLE_BYTES = 63 * 10**9  # JAX's default is three quarters of the memory
# "tanh-20" has the same program as "tanh-2".
CASES = {name: case for name, case in (EXACT_CASES | NETWORK_CASES).items() if name != "tanh-20"}


class Program(NamedTuple):
    function: Callable
    arguments: tuple

    def summarize(self) -> dict[str, Any]:
        with emulate_h100():
            return summarize_executable(compile_for_h100(self.function, *self.arguments))

    def extract_call(self, name: str) -> Program:
        """Return the first jitted function named `name` that this program calls."""
        with emulate_h100():
            jaxpr = next(iterate_calls(jax.make_jaxpr(self.function)(*self.arguments).jaxpr, name))
        return Program(jaxpr_as_fun(jaxpr), tuple(jaxpr.in_avals))


@contextlib.contextmanager
def emulate_h100() -> Iterator[None]:
    """Make radjax choose the tile sizes and precisions of an H100."""
    get_h100_sharding()
    with (
        mock.patch.object(jax, "default_backend", return_value="gpu"),
        mock.patch.object(memory, "get_accelerator_bytes", return_value=H100_ALLOCATABLE_BYTES),
    ):
        yield


def iterate_calls(jaxpr: Jaxpr, name: str) -> Iterator[Jaxpr]:
    for equation in jaxpr.eqns:
        if equation.params.get("name") == name:
            yield equation.params["jaxpr"]
        for inner in jaxprs_in_params(equation.params):
            yield from iterate_calls(inner, name)


def build_program(name: str) -> Program:
    size = CASES[name].get_size(on_gpu=True)
    function_class = CASES[name].build_class(size)
    rows = jax.ShapeDtypeStruct((size.row_count, size.feature_count), jnp.float32)
    if name in NETWORK_CASES:
        signs = jax.ShapeDtypeStruct((size.draw_count, size.row_count), jnp.float32)
        return Program(lambda x, signs: rj.suprema(function_class, x, signs), (rows, signs))

    # `rj.suprema` takes explicit multipliers at full precision, so it would omit the fast paths.
    options = SupremumOptions(
        True, rj.Ascent(), get_key_words(0), TOLERANCE, np.float32(COARSE_TOLERANCE)
    )

    def compute_batch(x: jax.Array, key: jax.Array) -> jax.Array:
        restriction = function_class.restrict_to_sample(x)
        width = restriction.choose_batch_shape(options.solver).group_width
        batch = draw_batch(key, "rademacher", size.row_count, 0, width, width)
        return evaluate_batch(restriction, batch, options).value

    return Program(compute_batch, (rows, jax.ShapeDtypeStruct((2,), jnp.uint32)))


def print_table() -> None:
    print_header(
        "Case", "Kernels", "Dynamic loops", "Conditionals", "Matrix products", "Temporary MB"
    )
    for name in CASES:
        summary = build_program(name).summarize()
        counts = [summary[key] for key in ("kernels", "dynamic_loops", "conditionals")]
        matmuls = [f"{count} {dtype}" for dtype, count in sorted(summary["matmuls"].items())]
        print_row(name, *counts, ", ".join(matmuls), f"{summary['temporary_megabytes']:,}")


if __name__ == "__main__":
    print_table()
