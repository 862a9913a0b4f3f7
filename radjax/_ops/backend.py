"""The capabilities and tile sizes of each platform."""

import dataclasses
import functools

import jax
import numpy as np


@dataclasses.dataclass(frozen=True)
class Backend:
    """The capabilities and tile sizes of one platform.

    A group is a set of draws that are the columns of one matrix product, and its width is their
    number.
    """

    platform: str
    shares_host_memory: bool  # NumPy reads a device array with no copy, and the reverse
    has_cheap_control_flow: bool  # a conditional or dynamic loop does not wait for the host
    has_float64: bool
    has_fast_low_precision_matmul: bool  # int8 and 16-bit products are faster than float32
    has_float16_matmul: bool
    has_fast_convolution: bool  # its gradient is faster than that of a product of patches

    # A partly filled group is computed at the smallest of these widths that holds its draws.
    narrow_group_widths: tuple[int, ...]

    table_group_width: int
    table_chunk_entries: int  # table entries in one device call
    table_tile_entries: int  # multipliers in one matrix product
    reduction_slice_count: int  # slices combined elementwise before a reduction, where that is slow

    kernel_group_width: int
    kernel_tile_rows: int
    # Values above 1 need loops of unknown length, and so cheap control flow.
    kernel_group_count: int  # groups that share each tile of the Gram matrix
    kernel_block_tiles: int  # tiles on one side of the block that a device call receives

    stump_parallel_runs: int  # runs of sorted rows that are scanned together, at 256 draws
    stump_unrolled_rows: int  # rows of a run in one loop iteration
    stump_call_entries: int  # rows times features times draws, in one device call
    tree_group_width: int

    cover_group_width: int
    cover_tile_units: int

    search_group_width: int
    search_step_cost: int  # multiplications in one forward pass of all active restarts
    search_tile_entries: int  # activations that one tile of rows keeps for the backward pass
    searches_in_bfloat16: bool  # the steps of a large problem round the operands of their products
    forward_tile_entries: int  # activations in one tile of a monitor's forward pass


CPU = Backend(
    platform="cpu",
    shares_host_memory=True,
    has_cheap_control_flow=True,
    has_float64=True,
    has_fast_low_precision_matmul=True,
    has_float16_matmul=False,
    has_fast_convolution=False,
    narrow_group_widths=(16, 128),
    table_group_width=512,
    table_chunk_entries=2**21,
    table_tile_entries=2**20,
    reduction_slice_count=8,
    kernel_group_width=128,
    kernel_tile_rows=1024,
    kernel_group_count=16,
    kernel_block_tiles=4,
    stump_parallel_runs=64,
    stump_unrolled_rows=1,
    stump_call_entries=2**29,
    tree_group_width=64,
    cover_group_width=256,
    cover_tile_units=1024,
    search_group_width=32,
    search_step_cost=2**22,
    search_tile_entries=2**23,
    searches_in_bfloat16=False,
    forward_tile_entries=2**20,
)
GPU = Backend(
    platform="gpu",
    shares_host_memory=False,
    has_cheap_control_flow=False,
    has_float64=True,
    has_fast_low_precision_matmul=True,
    has_float16_matmul=True,
    has_fast_convolution=True,
    narrow_group_widths=(),
    table_group_width=2048,
    table_chunk_entries=2**27,
    table_tile_entries=2**28,
    reduction_slice_count=1,
    kernel_group_width=256,
    kernel_tile_rows=16384,
    kernel_group_count=1,
    kernel_block_tiles=1,
    stump_parallel_runs=2**16,
    stump_unrolled_rows=16,
    stump_call_entries=2**35,
    tree_group_width=256,
    cover_group_width=2048,
    cover_tile_units=2**14,
    search_group_width=256,
    search_step_cost=2**34,
    search_tile_entries=2**28,
    searches_in_bfloat16=True,
    forward_tile_entries=2**28,
)
TPU = dataclasses.replace(
    GPU, platform="tpu", has_float64=False, has_float16_matmul=False, kernel_tile_rows=8192
)
CPU_WITHOUT_VNNI = dataclasses.replace(CPU, has_fast_low_precision_matmul=False)


def get_backend() -> Backend:
    """Return the backend of JAX's default device. An unknown platform is treated as a TPU."""
    device = jax.config.jax_default_device  # pyright: ignore[reportAttributeAccessIssue]
    platform = getattr(device, "platform", device) or jax.default_backend()
    if platform == "cpu":
        return CPU_WITHOUT_VNNI if is_x86_without_vnni() else CPU
    return GPU if platform in ("gpu", "cuda", "rocm") else TPU


@functools.cache
def is_x86_without_vnni() -> bool:
    """Whether the CPU lacks the int8 product instructions, which NumPy lists as AVX512_ICL."""
    extensions = np.show_config(mode="dicts").get("SIMD Extensions", {})
    return "AVX512_ICL" in extensions.get("not found", ())
