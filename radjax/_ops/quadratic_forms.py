"""The quadratic forms s'Ks of a Gram matrix, in the lowest precision whose error passes a check.

A square root magnifies the rounding of a small s'Ks, which a nearly low-rank K gives. So each pass
is checked against its own result, and is repeated in the next precision if it fails: 16 bits, then
float32, then float64.
"""

import functools
import itertools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from .._core.array_api import get_namespace
from .._core.checks import is_tracing
from .._core.numerics import multiply_matrices, round_to_dtype
from .._core.pytree import index_leaves, stack_leaves
from .._core.types import AnyArray, DynamicInt, Numeric, PyTree
from .backend import get_backend
from .control_flow import fold_range, map_range, select_branch, wait_for_previous
from .float64 import run_in_float64
from .gram import GramMatrix, fold_block_pairs
from .multipliers import MultiplierBatch, MultiplierGroup, MultiplierTile, apply_to_draws, load_tile
from .program import copy_to_device, copy_to_host, jit, jit_unless_on_host
from .split_precision import SplitPrecisionArray
from .tiling import MIN_LOW_PRECISION_ROWS, sample_row_indices

MIN_ROUNDED_WIDTH = 128  # features, or draws in a group, from which a bfloat16 product is faster
MAX_CALL_COST = 2**33  # multiplications in a device call of several tiles, about 0.1 s on two cores
PROBE_ROWS = 512
ERROR_DEVIATIONS = 8  # standard deviations of a 16-bit pass's error that must fit in the tolerance
FLOAT32_ERROR = 1e-6  # of s'Ks, relative to sum s_i^2, where the kernel is accurate in float32
MIN_SQUARE_SUM = 1e-20  # below this sum s_i^2, float32 products may underflow
INDEFINITE_RTOL = 1e-3  # an s'Ks this far below zero, relative to its mean, is not a rounding error


class ProductDtypes(NamedTuple):
    """The input dtypes of the two products: rows by rows, and Gram tile by multipliers."""

    rows: Any
    entries: Any


FLOAT64_DTYPES = ProductDtypes(np.float64, np.float64)


class MultiplierMoments(NamedTuple):
    totals: AnyArray  # sum s_i, for each draw
    square_sums: AnyArray  # sum s_i^2


class BlockOperand(NamedTuple):
    embedded: PyTree  # with a first axis of tiles
    multipliers: MultiplierTile  # with a first axis of groups


class FormProblem(NamedTuple):
    """The inputs that are the same for all blocks of one pass."""

    kernel: Any
    dtypes: ProductDtypes
    offset: Any  # subtracted from each entry, or None
    ratios: Any  # multiples of a radial kernel's gamma, or None
    group_count: DynamicInt

    def compute_tile(self, left: PyTree, right: PyTree) -> Any:
        """Compute a tile of K - offset, or with `ratios`, of the negative distances."""
        if self.ratios is not None:
            return self.kernel.compute_negative_distances(left, right, self.dtypes.rows)
        tile = self.kernel.compute_tile(left, right, self.dtypes.rows)
        if self.offset is not None:
            tile = tile - self.offset
        return tile.astype(self.dtypes.entries, copy=False)

    def compute_forms(self, tile: AnyArray, left: MultiplierTile, right: MultiplierTile) -> Any:
        left_values = left.unpack(jnp.promote_types(tile.dtype, np.float32))
        right_values = right.unpack(tile.dtype)

        def contract_entries(entries: AnyArray) -> AnyArray:
            return (multiply_matrices(entries, right_values) * left_values).sum(0)

        if self.ratios is None:
            return contract_entries(tile)

        def contract_at_ratio(index: DynamicInt) -> AnyArray:
            return contract_entries(self.kernel.evaluate_at_ratio(tile, self.ratios[index]))

        return map_range(contract_at_ratio, len(self.ratios))


class CompensatedSum(NamedTuple):
    """Kahan's summation, whose error does not grow with the number of tiles."""

    total: AnyArray
    compensation: AnyArray

    def add(self, term: AnyArray) -> CompensatedSum:
        corrected = term - self.compensation
        total = self.total + corrected
        return CompensatedSum(total, (total - self.total) - corrected)


def compute_form_roots(
    gram: GramMatrix,
    batch: MultiplierBatch,
    tolerance: float,
    low_precision_tolerance: Numeric | None,
) -> tuple[Any, Any]:
    """Return each draw's sqrt(s'Ks), NaN where s'Ks < 0, and whether a 16-bit pass computed it.

    The tolerances are relative to the mean root. `low_precision_tolerance=None` disables the 16-bit
    pass.
    """
    result = jax.ShapeDtypeStruct((batch.draw_count,), gram.dtype)

    def compute_in_float64() -> tuple[AnyArray, Any]:
        return run_in_float64(_compute_float64_roots, result, gram, batch), np.False_

    is_float32_accurate = gram.is_accurate_in_float32()
    if is_float32_accurate is None:
        return compute_in_float64()
    moments = compute_moments(gram, batch)

    def try_pass(
        is_expected_to_pass: AnyArray | np.bool_,
        dtypes: ProductDtypes,
        offset: AnyArray | np.float32,
        error: Numeric,
        tolerance: Numeric,
    ) -> tuple[AnyArray, AnyArray]:
        def compute_roots() -> AnyArray:
            forms = _sum_forms(gram, batch, dtypes, offset) + offset * moments.totals**2
            return get_namespace(forms).sqrt(forms.clip(0)).astype(gram.dtype)

        roots = select_branch(
            is_expected_to_pass, compute_roots, lambda: np.zeros(result.shape, result.dtype)
        )
        return roots, _is_within_tolerance(roots, moments, error, tolerance)

    def compute_in_float32() -> tuple[AnyArray, Any]:
        dtypes = ProductDtypes(gram.dtype, gram.dtype)
        roots, is_accurate = try_pass(
            is_float32_accurate, dtypes, np.float32(0), FLOAT32_ERROR, tolerance
        )
        return select_branch(is_accurate, lambda: (roots, np.False_), compute_in_float64)

    dtypes = _choose_low_precision_dtypes(batch, len(gram.origin))
    if dtypes is None or low_precision_tolerance is None or gram.row_count < MIN_LOW_PRECISION_ROWS:
        return compute_in_float32()
    probe_indices = sample_row_indices(gram.row_count, 2 * PROBE_ROWS).reshape(2, -1)
    left, right = map(gram.rows.take, probe_indices)
    offset, error = copy_to_host(
        _probe_rounding_error(gram.kernel, left, right, gram.origin, dtypes)
    )
    # If the multipliers sum to zero, s'Ks is near (1 - offset) n. A batch's minimum is lower.
    is_expected_to_pass = error < 2 * (0.7 * (1 - offset)) ** 0.5 * low_precision_tolerance
    roots, is_accurate = try_pass(
        is_float32_accurate & is_expected_to_pass, dtypes, offset, error, low_precision_tolerance
    )
    return select_branch(is_accurate, lambda: (roots, np.True_), compute_in_float32)


def compute_forms_at_gammas(
    gram: GramMatrix,
    batch: MultiplierBatch,
    moments: MultiplierMoments,
    ratios: AnyArray,
    tolerance: float,
) -> Any:
    """Compute the (gammas, draws) values of s'Ks for a radial kernel, at its gamma times `ratios`.

    Each ratio is at most 1, and all gammas reuse each tile's distances. Each form is within
    FLOAT32_ERROR * sum s_i^2, and the root of a draw's largest form is within `tolerance`.
    """
    result = jax.ShapeDtypeStruct((len(ratios), batch.draw_count), gram.dtype)

    def compute_in_float64() -> AnyArray:
        return run_in_float64(_sum_forms, result, gram, batch, FLOAT64_DTYPES, None, ratios)

    is_float32_accurate = gram.is_accurate_in_float32()
    if is_float32_accurate is None:
        return compute_in_float64()
    forms = select_branch(
        is_float32_accurate,
        lambda: _sum_forms(gram, batch, ProductDtypes(gram.dtype, gram.dtype), None, ratios),
        lambda: np.zeros(result.shape, result.dtype),
    )
    max_roots = forms.max(0).clip(0) ** 0.5
    is_accurate = _is_within_tolerance(max_roots, moments, FLOAT32_ERROR, tolerance)
    return select_branch(is_accurate, lambda: forms, compute_in_float64)


def compute_moments(gram: GramMatrix, batch: MultiplierBatch) -> MultiplierMoments:
    tiles = gram.rows.tiles
    on_host = gram.rows.on_host

    def sum_group(group: MultiplierGroup) -> MultiplierMoments:
        def add_tile(index: DynamicInt, moments: MultiplierMoments) -> MultiplierMoments:
            return _add_moments(moments, load_tile(group, index * tiles.size, tiles.size, on_host))

        zeros = np.zeros(group.width, gram.dtype)
        return fold_range(add_tile, tiles.count, MultiplierMoments(zeros, zeros))

    return batch.map_groups(sum_group)


@jit_unless_on_host
def _add_moments(moments: MultiplierMoments, tile: MultiplierTile) -> MultiplierMoments:
    dtype = moments.totals.dtype
    return MultiplierMoments(
        moments.totals + tile.compute_totals(dtype),
        moments.square_sums + tile.compute_square_sums(dtype),
    )


def _is_within_tolerance(
    roots: AnyArray, moments: MultiplierMoments, error: Numeric, tolerance: Numeric
) -> Any:
    """Whether errors of `error` * sum s_i^2 in s'Ks keep each root within `tolerance` * mean."""
    is_in_range = moments.square_sums > MIN_SQUARE_SUM
    max_errors = 2 * roots * tolerance * roots.mean()
    return (is_in_range & (error * moments.square_sums < max_errors)).all()


def _compute_float64_roots(gram: GramMatrix, batch: MultiplierBatch) -> AnyArray:
    if hasattr(gram.kernel, "compute_forms"):  # a sparse Gram matrix needs no tiles
        forms = gram.kernel.compute_forms(batch)
    else:
        forms = _sum_forms(gram, batch, FLOAT64_DTYPES, None)
    xp = get_namespace(forms)
    roots = xp.sqrt(forms.clip(0))
    if xp is np and (forms >= 0).all():
        return roots
    mean_diagonal = xp.square(gram.compute_feature_norms().astype(np.float64)).mean()
    min_forms = -INDEFINITE_RTOL * compute_moments(gram, batch).square_sums * mean_diagonal
    return xp.where(forms < min_forms, np.nan, roots)


def _sum_forms(
    gram: GramMatrix,
    batch: MultiplierBatch,
    dtypes: ProductDtypes,
    offset: AnyArray | np.float32 | None,
    ratios: AnyArray | None = None,
) -> AnyArray:
    """Compute s'(K - offset)s for each draw. An offset near the entries reduces rounding error.

    With `ratios`, the result has a first axis of those multiples of gamma.
    """
    chunks = gram.rows
    chunk_rows = chunks.tiles.size
    block_tiles = gram.block_tiles
    group_count = len(batch.groups)
    # The stack of groups has the same size for every draw count, so that all share one program.
    group_capacity = group_count if is_tracing() else max(gram.batch_shape.group_count, group_count)
    problem = FormProblem(
        gram.kernel, ProductDtypes(*map(np.dtype, dtypes)), offset, ratios, np.int32(group_count)
    )
    if not chunks.on_host:
        problem = copy_to_device(problem)
    gamma_shape = () if ratios is None else (len(ratios),)
    entry_cost = len(gram.origin) + math.prod(gamma_shape) * batch.draw_count
    pair_cost = (chunk_rows // block_tiles) ** 2 * entry_cost
    pairs_per_call = max(MAX_CALL_COST // pair_cost, 1)

    def load_operand(index: DynamicInt) -> BlockOperand:
        first_row = index * chunk_rows
        tiles = [load_tile(group, first_row, chunk_rows, chunks.on_host) for group in batch.groups]
        padding = tiles[:1] * (group_capacity - group_count)
        multipliers = _stack_groups(tiles + padding)
        return BlockOperand(gram.embed_block(index, dtypes.rows), multipliers)

    def add_block(
        sums: CompensatedSum, left: BlockOperand, right: BlockOperand, weight: AnyArray
    ) -> CompensatedSum:
        is_triangular = block_tiles > 1 and weight == 1
        pair_count = math.comb(block_tiles + 1, 2) if is_triangular else block_tiles**2
        for first_pair in range(0, pair_count, pairs_per_call):
            call_pair_count = min(pairs_per_call, pair_count - first_pair)
            pair_range = np.array([first_pair, call_pair_count], np.int32)
            next_sums = _add_block_forms(sums, problem, left, right, weight, pair_range)
            sums = wait_for_previous(sums, next_sums)
        return sums

    sum_dtype = jnp.promote_types(dtypes.entries, np.float32)
    zeros = np.zeros((group_capacity, *gamma_shape, batch.groups[0].width), sum_dtype)
    sums = fold_block_pairs(
        load_operand, add_block, chunks.tiles.count, CompensatedSum(zeros, zeros)
    )
    return batch.concatenate(list(copy_to_host(sums.total)[:group_count]))


_stack_groups = jit_unless_on_host(stack_leaves)


@jit_unless_on_host
def _add_block_forms(
    sums: CompensatedSum,
    problem: FormProblem,
    left: BlockOperand,
    right: BlockOperand,
    weight: AnyArray,
    pair_range: AnyArray,
) -> CompensatedSum:
    """Add the forms of some tiles of one block. `pair_range` is their first index and count."""
    xp = get_namespace(left)
    group_capacity = len(sums.total)
    block_tiles = len(jax.tree.leaves(left.embedded)[0])
    # The upper triangle comes first, and is all that a diagonal block needs.
    all_pairs = itertools.product(range(block_tiles), repeat=2)
    pairs = xp.asarray(sorted(all_pairs, key=lambda pair: pair[0] > pair[1]), np.int32)

    def add_tile(index: DynamicInt, forms: Any) -> AnyArray:
        row, column = pairs[pair_range[0] + index] if block_tiles > 1 else (0, 0)
        tile = problem.compute_tile(
            index_leaves(left.embedded, row), index_leaves(right.embedded, column)
        )
        tile_weight = xp.where(row == column, weight, 2).astype(forms.dtype)
        compute_forms = functools.partial(problem.compute_forms, tile)
        size = len(tile)

        def compute_group_forms(group_index: int | DynamicInt) -> AnyArray:
            left_tile = index_leaves(left.multipliers, group_index).take_rows(row * size, size)
            right_tile = index_leaves(right.multipliers, group_index).take_rows(column * size, size)
            return tile_weight * apply_to_draws(compute_forms, left_tile, right_tile)

        def add_group(group_index: DynamicInt, forms: jax.Array) -> jax.Array:
            return forms.at[group_index].add(compute_group_forms(group_index))

        if group_capacity == 1 or xp is np:
            return forms + xp.stack(list(map(compute_group_forms, range(group_capacity))))
        return fold_range(add_group, problem.group_count, forms)

    pair_count = pair_range[1] if block_tiles > 1 else 1
    return sums.add(fold_range(add_tile, pair_count, xp.zeros_like(sums.total)))


def _choose_low_precision_dtypes(
    batch: MultiplierBatch, feature_count: int
) -> ProductDtypes | None:
    """Choose the dtypes of a 16-bit pass, or return None if it would be no faster.

    Only integral multipliers are exact in 16 bits. bfloat16 is too imprecise for both products, so
    it is used for the more expensive one.
    """
    backend = get_backend()
    if backend.has_float16_matmul:
        return ProductDtypes(jnp.float16, jnp.float16 if batch.is_integral else jnp.float32)
    if batch.groups[0].width < MIN_ROUNDED_WIDTH or not backend.has_fast_low_precision_matmul:
        return None
    if feature_count >= MIN_ROUNDED_WIDTH:
        return ProductDtypes(jnp.bfloat16, jnp.float32)
    return ProductDtypes(jnp.float32, jnp.bfloat16) if batch.is_integral else None


@jit
def _probe_rounding_error(
    kernel: Any,
    left: SplitPrecisionArray,
    right: SplitPrecisionArray,
    origin: AnyArray,
    dtypes: ProductDtypes,
) -> tuple[AnyArray, AnyArray]:
    """Estimate the mean entry of K, and the error of s'Ks in `dtypes`, relative to sum s_i^2.

    The matrix E of errors has a zero diagonal and is independent of the draws. So s'Es has mean 0
    and standard deviation sqrt(2) |E|_F, which a tile between random rows measures.
    """

    def compute_tile(dtype: DTypeLike) -> jax.Array:
        return kernel.compute_tile(
            kernel.embed(left, origin, dtype), kernel.embed(right, origin, dtype), dtype
        )

    exact = compute_tile(jnp.float32)
    rounded = compute_tile(dtypes.rows)
    # This offset leaves the diagonal, 1 - offset, unrounded.
    offset = 1 - round_to_dtype(1 - exact.mean(), dtypes.entries)
    errors = round_to_dtype(rounded - offset, dtypes.entries) + offset - exact
    return offset, FLOAT32_ERROR + ERROR_DEVIATIONS * jnp.sqrt(2 * jnp.square(errors).mean())
