"""The machine's measured peak throughput, and the fraction of it that a case reaches."""

import functools
from collections.abc import Callable, Sequence

lazy import jax

from experiments.timing import time_call

# Matrix product operations by dtype, and bytes read under "memory". A throughput has the same keys.
type Work = dict[str, float]

ACCUMULATOR_DTYPES = {
    "float32": "float32",
    "bfloat16": "float32",
    "float16": "float32",
    "int8": "int32",
}


@functools.cache
def build_probes(on_gpu: bool) -> dict[str, tuple[int, Callable[[], jax.Array]]]:
    """Return large square products, and a sum over an array far larger than the cache.

    Each probe comes with its number of operations or bytes. Products use JAX's default precision.
    """
    matrix_size = 8192 if on_gpu else 2048
    key = jax.random.key(0)
    multiply = jax.jit(jax.numpy.matmul, static_argnames="preferred_element_type")
    probes = {}
    for dtype, accumulator_dtype in ACCUMULATOR_DTYPES.items():
        matrix = (20 * jax.random.normal(key, (matrix_size, matrix_size))).astype(dtype)
        run = functools.partial(multiply, matrix, matrix, preferred_element_type=accumulator_dtype)
        probes[dtype] = 2 * matrix_size**3, run
    table = jax.random.normal(key, (2**19 if on_gpu else 2**17, 1024))
    probes["memory"] = table.nbytes, functools.partial(jax.jit(lambda table: table.sum(1)), table)
    return probes


def measure_throughput(on_gpu: bool) -> Work:
    def time_probe(run: Callable[[], jax.Array]) -> float:
        return min(time_call(lambda: run().block_until_ready())[0] for _ in range(3))

    return {name: amount / time_probe(run) for name, (amount, run) in build_probes(on_gpu).items()}


def compute_peak_throughput(throughputs: Sequence[Work]) -> Work:
    return {name: max(throughput[name] for throughput in throughputs) for name in throughputs[0]}


def format_utilization(work: Work, throughput: Work, seconds: float) -> str:
    """Format the minimum time of the products or of the reads, whichever is longer, / `seconds`."""
    min_seconds = {name: amount / throughput[name] for name, amount in work.items()}
    memory_seconds = min_seconds.pop("memory")
    compute_seconds = sum(min_seconds.values())
    if memory_seconds > compute_seconds:
        return f"{memory_seconds / seconds:.0%} (memory)"
    return f"{compute_seconds / seconds:.0%}"


def format_throughput(throughput: Work) -> str:
    rates = ", ".join(f"{throughput[dtype] / 1e9:,.0f} in {dtype}" for dtype in ACCUMULATOR_DTYPES)
    return f"Peak GOP/s: {rates}. Memory bandwidth: {throughput['memory'] / 1e9:,.0f} GB/s."
