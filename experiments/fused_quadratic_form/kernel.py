"""A Pallas Mosaic GPU kernel for the RBF quadratic form s'Ks, on Hopper GPUs.

The structure is that of causal flash attention. A thread block owns a tile of rows and iterates
over the column tiles on and above the diagonal. One warpgroup copies column tiles into a ring
buffer in shared memory. Each other warpgroup computes 64 rows of a Gram tile in registers and
multiplies them by the column signs, so no Gram tile reaches memory.
"""

import dataclasses
import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu

WARPGROUP_ROWS = 64
MAX_FEATURE_COUNT = 256
MAX_DRAW_COUNT = 256  # the largest N of a wgmma instruction
MAX_SWIZZLE_BYTES = 128
# An H100 block has 227 KiB. The remainder is for barriers and for the reduction's scratch buffer.
SHARED_MEMORY_BYTES = 216 * 1024
# Registers per thread, by the number of compute warpgroups: (compute, copy). Their sum over the
# warpgroups must not exceed the block's allocation at launch, or `set_max_registers` deadlocks.
# With four compute warpgroups, the accumulators would spill.
REGISTER_LIMITS = {2: (232, 40), 3: (160, 32)}


@dataclasses.dataclass(frozen=True)
class BlockConfig:
    """The tiling of the Gram matrix.

    Attributes:
        warpgroup_count: compute warpgroups per thread block, each with 64 rows.
        block_columns: columns per step. It must divide `block_rows`.
        max_stage_count: slots in the ring buffer, if shared memory holds that many.
        max_split_count: a row tile's columns are split among at most this many thread blocks.
            Splits balance the load, and shorten the tensor cores' float32 accumulations.
        min_split_columns: a split has at least this many columns.
    """

    warpgroup_count: int = 2
    block_columns: int = 128
    max_stage_count: int = 4
    max_split_count: int = 16
    min_split_columns: int = 4096

    def __post_init__(self) -> None:
        if self.warpgroup_count not in REGISTER_LIMITS:
            raise ValueError(f"warpgroup_count must be 2 or 3, but got {self.warpgroup_count}")
        if self.block_columns not in (64, 128) or self.block_rows % self.block_columns:
            raise ValueError(
                f"block_columns must be 64 or 128 and divide block_rows={self.block_rows}, "
                f"but got block_columns={self.block_columns}"
            )
        if self.max_stage_count < 2 or min(self.max_split_count, self.min_split_columns) < 1:
            raise ValueError(f"expected at least 2 stages, 1 split and 1 column, but got {self}")

    @property
    def block_rows(self) -> int:
        return self.warpgroup_count * WARPGROUP_ROWS


class Operands(NamedTuple):
    """References to the padded inputs, in global memory."""

    features: jax.Ref
    log_scales: jax.Ref  # -|a|^2 / 2
    signs: jax.Ref
    offset: jax.Ref


class Scratch(NamedTuple):
    """Shared memory. The `column_*` buffers and their two barriers have one entry per stage."""

    row_features: jax.Ref
    column_features: jax.Ref
    column_log_scales: jax.Ref
    column_signs: jax.Ref
    rows_loaded: jax.Ref
    columns_loaded: jax.Ref
    columns_consumed: jax.Ref
    reduction_finished: jax.Ref


class BlockRange(NamedTuple):
    """A thread block's part of the Gram matrix. Its first `diagonal_steps` are on the diagonal."""

    first_row: jax.Array
    first_column: jax.Array
    step_count: jax.Array
    diagonal_steps: jax.Array


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def copy_tiles(operands: Operands, scratch: Scratch, block: BlockRange) -> None:
    """The copy warpgroup: fill each slot of the ring buffer once its readers have released it."""
    stage_count, block_columns = scratch.column_log_scales.shape
    for index in range(scratch.row_features.shape[0]):
        rows = pl.ds(block.first_row + index * WARPGROUP_ROWS, WARPGROUP_ROWS)
        destination, barrier = scratch.row_features.at[index], scratch.rows_loaded.at[index]
        plgpu.copy_gmem_to_smem(operands.features.at[rows], destination, barrier)

    @pl.loop(0, block.step_count)
    def copy_column_tile(step: jax.Array) -> None:
        slot = lax.rem(step, jnp.int32(stage_count))
        columns = pl.ds(block.first_column + step * block_columns, block_columns)
        pl.when(step >= stage_count)(lambda: plgpu.barrier_wait(scratch.columns_consumed.at[slot]))
        for source, ring_buffer in (
            (operands.features, scratch.column_features),
            (operands.log_scales, scratch.column_log_scales),
            (operands.signs, scratch.column_signs),
        ):
            barrier = scratch.columns_loaded.at[slot]
            plgpu.copy_gmem_to_smem(source.at[columns], ring_buffer.at[slot], barrier)


def multiply_add(addend: jax.Array, left: jax.Array | jax.Ref, right: jax.Ref) -> jax.Array:
    """Return addend + left @ right, once the wgmma has finished reading its operands."""
    multiply = pl.run_state(lambda accumulator: plgpu.wgmma(accumulator, left, right))
    return multiply(plgpu.ACC.init(addend))


def compute_partial_sums(
    operands: Operands,
    scratch: Scratch,
    block: BlockRange,
    warpgroup: jax.Array,
    output: jax.Ref,
) -> None:
    """A compute warpgroup: write its 64 rows' part of half the quadratic form to `output`."""
    stage_count, block_columns, draw_count = scratch.column_signs.shape
    tile_shape = WARPGROUP_ROWS, block_columns
    layout = plgpu.Layout.WGMMA
    rows = pl.ds(block.first_row + warpgroup * WARPGROUP_ROWS, WARPGROUP_ROWS)
    row_scales = plgpu.load(operands.log_scales.at[rows], layout=layout.reduce(1), optimized=False)
    offset = operands.offset[0]

    def accumulate_tile(step: jax.Array, products: jax.Array) -> jax.Array:
        slot = lax.rem(step, jnp.int32(stage_count))
        plgpu.barrier_wait(scratch.columns_loaded.at[slot])
        column_scales = plgpu.load(scratch.column_log_scales.at[slot], layout=layout.reduce(0))
        # Starting the accumulator from the norms saves one addition per entry.
        exponents = lax.broadcast_in_dim(row_scales, tile_shape, [0])
        exponents += lax.broadcast_in_dim(column_scales, tile_shape, [1])
        column_features = scratch.column_features.at[slot].transpose((1, 0))
        exponents = multiply_add(exponents, scratch.row_features.at[warpgroup], column_features)
        entries = jnp.exp2(exponents * (2 * math.log2(math.e))) - offset
        entries = entries.astype(jnp.float16)
        products = multiply_add(products, entries, scratch.column_signs.at[slot])

        @pl.when(step + stage_count < block.step_count)
        def release_slot() -> None:
            plgpu.commit_smem()  # orders the read of `column_scales` before the next copy
            plgpu.barrier_arrive(scratch.columns_consumed.at[slot])

        return products

    plgpu.barrier_wait(scratch.rows_loaded.at[warpgroup])
    products = plgpu.layout_cast(jnp.zeros((WARPGROUP_ROWS, draw_count), jnp.float32), layout)
    # A tile above the diagonal also represents its transpose, so it has twice the weight.
    products = 0.5 * lax.fori_loop(0, block.diagonal_steps, accumulate_tile, products)
    products = lax.fori_loop(block.diagonal_steps, block.step_count, accumulate_tile, products)
    row_signs = plgpu.load(operands.signs.at[rows], layout=layout, optimized=False)
    products *= row_signs.astype(jnp.float32)

    # Pallas gives all warpgroups the same scratch buffer for a sum across warps, so they must
    # reduce one at a time. The interpreter's race detector does not model that buffer.
    last_warpgroup = scratch.row_features.shape[0] - 1
    finished = scratch.reduction_finished
    pl.when(warpgroup > 0)(lambda: plgpu.barrier_wait(finished.at[warpgroup - 1]))
    output[...] = products.sum(0)
    pl.when(warpgroup < last_warpgroup)(lambda: plgpu.barrier_arrive(finished.at[warpgroup]))


def run_thread_block(
    config: BlockConfig,
    split_columns: int,
    operands: Operands,
    output: jax.Ref,
    scratch: Scratch,
) -> None:
    split, row_tile, warpgroup = map(lax.axis_index, ("split", "row_tile", "warpgroup"))
    first_row = row_tile * config.block_rows
    first_column = jnp.maximum(first_row, split * split_columns)
    end_column = jnp.minimum(operands.features.shape[0], (split + 1) * split_columns)
    step_count = lax.div(end_column - first_column, jnp.int32(config.block_columns))
    steps_per_row_tile = config.block_rows // config.block_columns
    diagonal_steps = jnp.where(first_column == first_row, steps_per_row_tile, 0)
    block = BlockRange(first_row, first_column, step_count, diagonal_steps)
    compute_registers, copy_registers = REGISTER_LIMITS[config.warpgroup_count]

    @pl.when((step_count > 0) & (warpgroup < config.warpgroup_count))
    def run_compute_warpgroup() -> None:
        plgpu.set_max_registers(compute_registers, action="increase")
        partial_sums = output.at[split, row_tile, warpgroup]
        compute_partial_sums(operands, scratch, block, warpgroup, partial_sums)

    @pl.when((step_count > 0) & (warpgroup == config.warpgroup_count))
    def run_copy_warpgroup() -> None:
        plgpu.set_max_registers(copy_registers, action="decrease")
        copy_tiles(operands, scratch, block)


def build_scratch_types(config: BlockConfig, feature_count: int, draw_count: int) -> Scratch:
    def build_operand_type(*shape: int) -> pl.MemoryRef:
        swizzle_bytes = min(MAX_SWIZZLE_BYTES, 2 * shape[-1])
        tiling = plgpu.TilingTransform((8, swizzle_bytes // 2))
        swizzle = plgpu.SwizzleTransform(swizzle_bytes)
        return plgpu.SMEM(shape, jnp.float16, transforms=(tiling, swizzle))

    available_bytes = SHARED_MEMORY_BYTES - 2 * config.block_rows * feature_count
    stage_bytes = config.block_columns * (2 * feature_count + 2 * draw_count + 4)
    stage_count = min(config.max_stage_count, available_bytes // stage_bytes)
    if stage_count < 2:
        raise ValueError(
            f"{config} exceeds shared memory with {feature_count} features and {draw_count} draws. "
            "Reduce block_columns or warpgroup_count."
        )
    return Scratch(
        row_features=build_operand_type(config.warpgroup_count, WARPGROUP_ROWS, feature_count),
        column_features=build_operand_type(stage_count, config.block_columns, feature_count),
        column_log_scales=plgpu.SMEM((stage_count, config.block_columns), jnp.float32),
        column_signs=build_operand_type(stage_count, config.block_columns, draw_count),
        rows_loaded=plgpu.Barrier(num_barriers=config.warpgroup_count),
        columns_loaded=plgpu.Barrier(num_arrivals=3, num_barriers=stage_count),
        columns_consumed=plgpu.Barrier(
            num_arrivals=config.warpgroup_count,
            num_barriers=stage_count,
        ),
        reduction_finished=plgpu.Barrier(num_barriers=config.warpgroup_count),
    )


def validate_operands(features: jax.Array, squared_norms: jax.Array, signs: jax.Array) -> None:
    for name, array, dtype, rank in (
        ("features", features, "float16", 2),
        ("squared_norms", squared_norms, "float32", 1),
        ("signs", signs, "float16", 2),
    ):
        if array.dtype != dtype or array.ndim != rank or array.size == 0:
            raise ValueError(
                f"{name} must be a non-empty {dtype} array of rank {rank}, "
                f"but got dtype {array.dtype} and shape {array.shape}"
            )
        if len(array) != len(features):
            raise ValueError(f"{name} has {len(array)} rows, but features has {len(features)}")
    if features.shape[1] > MAX_FEATURE_COUNT or signs.shape[1] > MAX_DRAW_COUNT:
        raise ValueError(
            f"the kernel supports at most {MAX_FEATURE_COUNT} features and {MAX_DRAW_COUNT} draws, "
            f"but got {features.shape[1]} features and {signs.shape[1]} draws"
        )


@functools.partial(jax.jit, static_argnames="config")
def compute_fused_quadratic_form(
    features: jax.Array,
    squared_norms: jax.Array,
    signs: jax.Array,
    offset: jax.Array | float,
    *,
    config: BlockConfig | None = None,
) -> jax.Array:
    """Compute sum_ij s_i s_j (exp(2 a_i.a_j - |a_i|^2 - |a_j|^2) - offset) for each draw.

    Each (entry - offset) is rounded to float16. Sums are accumulated in float32.

    Args:
        features: float16 (n, d) rows a_i, centered and multiplied by sqrt(gamma), with d <= 256.
        squared_norms: float32 (n,), of the float16 rows.
        signs: float16 (n, draws), zero on any padding rows, with draws <= 256.
        offset: a float32 scalar. The mean entry minimizes the rounding error.
        config: the tiling. The default depends on the number of draws.

    Returns:
        A float32 array of shape (draws,).
    """
    validate_operands(features, squared_norms, signs)
    (row_count, feature_count), draw_count = features.shape, signs.shape[1]
    # With more than 128 draws, the accumulator leaves no registers for 128 columns.
    config = config or BlockConfig(block_columns=128 if draw_count <= 128 else 64)
    padded_rows = round_up(row_count, config.block_rows)
    padded_features = round_up(feature_count, 32 if feature_count <= 32 else 64)
    padded_draws = round_up(draw_count, 64)
    split_columns = max(config.min_split_columns, pl.cdiv(padded_rows, config.max_split_count))
    split_columns = round_up(split_columns, config.block_rows)
    grid = pl.cdiv(padded_rows, split_columns), padded_rows // config.block_rows

    def pad_to_shape(array: jax.Array, *shape: int) -> jax.Array:
        return jnp.pad(array, [(0, new - old) for new, old in zip(shape, array.shape, strict=True)])

    def run_kernel(*references: jax.Ref) -> None:
        operands, output, scratch = references[:4], references[4], references[5:]
        run_thread_block(config, split_columns, Operands(*operands), output, Scratch(*scratch))

    partial_sums = plgpu.kernel(
        run_kernel,
        out_type=jax.ShapeDtypeStruct((*grid, config.warpgroup_count, padded_draws), jnp.float32),
        scratch_types=list(build_scratch_types(config, padded_features, padded_draws)),
        grid=grid,
        grid_names=("split", "row_tile"),
        num_threads=config.warpgroup_count + 1,
        thread_name="warpgroup",
        compiler_params=plgpu.CompilerParams(approx_math=True),
    )(
        pad_to_shape(features, padded_rows, padded_features),
        pad_to_shape(-0.5 * squared_norms, padded_rows),
        pad_to_shape(signs, padded_rows, padded_draws),
        jnp.asarray(offset, jnp.float32).reshape(1),
    )
    # The thread blocks below the diagonal leave their outputs uninitialized.
    split, row_tile = jnp.indices(grid, sparse=True)
    is_written = row_tile * config.block_rows < (split + 1) * split_columns
    return 2 * jnp.where(is_written[..., None, None], partial_sums, 0).sum((0, 1, 2))[:draw_count]
