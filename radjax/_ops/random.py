"""Signs, Gaussians and balanced splits from a key. Draw i comes from fold_in(key, i) alone."""

import functools
import math
from typing import Any, Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._core import checks
from .._core.array_api import get_namespace
from .._core.memory import check_fits
from .._core.types import AnyArray, DynamicInt
from .control_flow import run_while
from .multipliers import MultiplierBatch, MultiplierGroup, MultiplierTile, StoredGroup
from .program import copy_to_device, isolate_settings, jit, jit_unless_on_host
from .threefry import KeyWords, fold_in, generate_words, hash_counters
from .tiling import MAX_HOST_ROWS, WORD_BITS, floor_power_of_two, round_up_to_bucket, view_on_host

Kind = Literal["rademacher", "gaussian", "discrepancy"]
Key = int | Array

KINDS = get_args(Kind)
MAX_DRAW_COUNT = 2**26
MAX_OUTPUT_COUNT = 2**16
MAX_COLUMN_COUNT = 2**31 - 1  # draws times outputs, which are indexed in int32
MAX_ENUMERATED_ROWS = 20
MAX_WORD = np.uint32(2**32 - 1)
MAX_SORT_KEYS = 2**22  # in one call that draws splits
MAX_HOST_NOISE_COUNT = 2**18
FIRST_SPLIT_ATTEMPT = 2  # counters 0 and 1 of a draw's key choose the row that an odd sample omits


def get_key_words(key: Key) -> np.ndarray | Array:
    """Return the two Threefry words of a seed or a JAX key, whatever JAX's settings are."""
    if checks.is_integer(key):
        if not -(2**31) <= int(key) < 2**64:
            raise ValueError(f"key must lie between -2**31 and 2**64, but is {key}")
        seed = int(key) if int(key) >= 0 else int(key) + 2**32
        return np.array(divmod(seed, 2**32), np.uint32)
    if isinstance(key, np.ndarray | Array):
        if key.shape == () and jnp.issubdtype(key.dtype, jnp.integer):
            if not checks.is_traced(key):
                return get_key_words(key.item())
            return jax.random.key_data(jax.random.key(key, impl="threefry2x32"))
        if key.shape == (2,) and key.dtype == jnp.uint32:
            return key if checks.is_traced(key) else np.asarray(key)
        if key.shape == () and jnp.issubdtype(key.dtype, jax.dtypes.prng_key):
            words = jax.random.key_data(key)
            if words.shape != (2,):
                words = jax.random.bits(key, (2,), jnp.uint32)
            return get_key_words(words)
    raise TypeError(f"key must be an int or one JAX random key, not {key!r}")


def validate_output_count(value: object) -> int:
    return checks.validate_count("output_count", value, MAX_OUTPUT_COUNT)


def wrap_key_words(words: np.ndarray | Array) -> Array:
    return jax.random.wrap_key_data(jnp.asarray(words), impl="threefry2x32")


def count_effective_rows(kind: str, row_count: int) -> int:
    """Return the n that normalizes a supremum. A balanced split of an odd sample omits one row."""
    if kind != "discrepancy":
        return row_count
    if row_count < 2:
        raise ValueError(
            "a discrepancy compares two halves of the sample, so it needs at least 2 rows, "
            f"but n is {row_count}"
        )
    return row_count - row_count % 2


def draw_batch(
    key: np.ndarray | Array,
    kind: str,
    row_count: int,
    first_draw: int,
    draw_count: int,
    group_width: int,
    output_count: int = 1,
) -> MultiplierBatch:
    """Create the batch of the `draw_count` draws that start at index `first_draw`.

    Output k of draw i is draw `i * output_count + k` for one output.
    """
    if output_count > 1:
        if (first_draw + draw_count + group_width) * output_count > MAX_COLUMN_COUNT:
            raise ValueError(
                f"{first_draw + draw_count:,} draws of {output_count:,} outputs exceed the limit "
                f"of {MAX_COLUMN_COUNT:,} for their product; use fewer draws"
            )
        counts = (output_count * count for count in (first_draw, draw_count, group_width))
        return draw_batch(key, kind, row_count, *counts)._replace(output_count=output_count)
    # Gaussians always come from XLA, since NumPy would round them differently.
    is_small = row_count <= MAX_HOST_ROWS and kind != "gaussian"
    key = key if is_small else copy_to_device(key)

    def create_group(start: int) -> MultiplierGroup:
        count = min(group_width, draw_count - start)
        group = RandomGroup(key, kind, row_count, first_draw + start, count, group_width)
        return StoredGroup(_draw_splits(group).T, group_width) if kind == "discrepancy" else group

    return MultiplierBatch(tuple(map(create_group, range(0, draw_count, group_width))), row_count)


class RandomGroup(NamedTuple):
    """Signs or Gaussians that are generated tile by tile, and never stored in full."""

    key: AnyArray
    kind: str
    row_count: int
    first_draw: int
    draw_count: int
    width: int

    @property
    def is_integral(self) -> bool:
        return self.kind != "gaussian"

    def get_tile(self, first_row: DynamicInt, row_count: int) -> MultiplierTile:
        xp = get_namespace(first_row)
        valid_row_count = xp.minimum(self.row_count - first_row, row_count).astype(np.int32)
        position = xp.asarray([self.first_draw, first_row, valid_row_count], np.int32)
        values = _generate_tile(self.key, position, self.kind, row_count, self.width)
        return MultiplierTile(values, valid_row_count, np.int32(self.draw_count))

    def select_draws(self, start: int, width: int) -> RandomGroup:
        draw_count = min(self.draw_count - start, width)
        return self._replace(first_draw=self.first_draw + start, draw_count=draw_count, width=width)


def _derive_draw_keys(key: AnyArray, first_draw: DynamicInt, draw_count: int) -> KeyWords:
    draw_indices = first_draw + get_namespace(key).arange(draw_count, dtype=np.int32)
    return fold_in((key[:1], key[1:]), draw_indices)


@jit_unless_on_host
def _generate_tile(
    key: AnyArray, position: AnyArray, kind: str, row_count: int, width: int
) -> AnyArray:
    """Generate one tile. `position` is (first draw, first row, count of non-padding rows)."""
    xp = get_namespace(key)
    first_draw, first_row, valid_row_count = position
    rows_per_word = 1 if kind == "gaussian" else WORD_BITS
    offsets = xp.arange(row_count // rows_per_word, dtype=np.int32)[:, None]
    keys = _derive_draw_keys(key, first_draw, width)
    words = generate_words(keys, first_row // rows_per_word + offsets)
    remaining_rows = valid_row_count - rows_per_word * offsets
    if kind == "gaussian":
        return xp.where(remaining_rows > 0, _convert_words_to_normal(words), 0)
    bit_counts = remaining_rows.clip(0, WORD_BITS - 1).astype(np.uint32)
    partial_masks = (np.uint32(1) << bit_counts) - np.uint32(1)
    return words & xp.where(remaining_rows >= WORD_BITS, MAX_WORD, partial_masks)


def _convert_words_to_normal(words: Array) -> Array:
    """Reproduce `jax.random.normal` in float32, from the top 23 bits of each word."""
    minimum = np.nextafter(np.float32(-1), np.float32(0))
    uniform = (words >> 9).astype(jnp.float32) * np.float32(2**-22) + minimum
    return np.float32(2**0.5) * lax.erf_inv(uniform)


class SplitAttempt(NamedTuple):
    attempts: AnyArray  # for each draw, the counter that its sort keys were generated from
    splits: AnyArray
    is_tied: AnyArray


def _draw_splits(group: RandomGroup) -> AnyArray:
    """Draw (draw_count, n) int8 splits: the rows whose sort key is below the median get +1."""
    padded_row_count = round_up_to_bucket(group.row_count)
    call_width = floor_power_of_two(MAX_SORT_KEYS / padded_row_count, 1, group.width)
    if isinstance(group.key, np.ndarray):
        call_width = min(call_width, group.draw_count)
    row_count = np.int32(group.row_count)

    def draw_consecutive(start: int) -> AnyArray:
        first_draw = np.int32(group.first_draw + start)

        def attempt_splits(attempts: AnyArray) -> SplitAttempt:
            sort_keys = _generate_sort_keys(
                group.key, first_draw, attempts, row_count, padded_row_count
            )
            # On a CPU, NumPy sorts many times faster than XLA.
            words, omitted_rows = map(view_on_host, sort_keys)
            return SplitAttempt(attempts, *_split_at_median(words, omitted_rows, row_count))

        # A tie at the median has probability n / 2^32. Redrawing it keeps the split uniform.
        return run_while(
            lambda state: state.is_tied.any(),
            lambda state: attempt_splits(state.attempts + state.is_tied),
            attempt_splits(np.full(call_width, FIRST_SPLIT_ATTEMPT, np.int32)),
        ).splits

    splits = [draw_consecutive(start) for start in range(0, group.draw_count, call_width)]
    return get_namespace(splits).concatenate(splits)[: group.draw_count, : group.row_count]


@jit_unless_on_host
def _generate_sort_keys(
    key: AnyArray,
    first_draw: DynamicInt,
    attempts: AnyArray,
    row_count: DynamicInt,
    padded_row_count: int,
) -> tuple[AnyArray, AnyArray]:
    """Return (draws, padded_row_count) words, and each draw's omitted row (`row_count` if none)."""
    xp = get_namespace(key, attempts)
    keys = _derive_draw_keys(key, first_draw, len(attempts))
    rows = xp.arange(padded_row_count, dtype=np.int32)
    keys = keys[0][:, None], keys[1][:, None]
    counters = xp.stack([xp.zeros_like(attempts), xp.ones_like(attempts), attempts], 1)
    first, second = fold_in(keys, counters)
    # This is the arithmetic of `jax.random.randint`, which wraps in uint32.
    span = row_count.astype(np.uint32)
    residues = generate_words((first[:, :2], second[:, :2]), xp.zeros(1, np.int32)) % span
    multiplier = xp.square(np.uint32(2**16) % span) % span
    random_rows = ((residues[:, :1] * multiplier + residues[:, 1:]) % span).astype(np.int32)
    omitted_rows = xp.where(row_count % 2 == 1, random_rows, row_count)
    words = generate_words((first[:, 2:], second[:, 2:]), rows)
    return xp.where((rows < row_count) & (rows != omitted_rows), words, MAX_WORD), omitted_rows


@jit_unless_on_host
def _split_at_median(
    words: AnyArray, omitted_rows: AnyArray, row_count: DynamicInt
) -> tuple[AnyArray, AnyArray]:
    """Return the int8 splits, and whether each draw has a tie at its median."""
    xp = get_namespace(words, omitted_rows)
    ordered = xp.sort(words, axis=1)
    rows = xp.arange(words.shape[1])
    below_median = ordered[:, row_count // 2 - 1]
    median = ordered[:, row_count // 2]
    is_included = (rows < row_count) & (rows != omitted_rows)
    splits = 2 * (words < median[:, None]).astype(np.int8) - is_included.astype(np.int8)
    return splits, below_median == median


def enumerate_draws(kind: str, row_count: int, output_count: int = 1) -> np.ndarray:
    """Return all sign vectors, or all balanced splits, as a (draws, row_count) int8 array.

    With several outputs, return every combination of one for each, along a last axis.
    """
    if output_count > 1:
        if row_count * output_count > MAX_ENUMERATED_ROWS:
            raise ValueError(
                f'draws="all" is limited to {MAX_ENUMERATED_ROWS} multipliers, but there are '
                f"{row_count:,} rows with {output_count:,} outputs; pass a number of draws, or None"
            )
        draws = enumerate_draws(kind, row_count)
        indices = np.indices((len(draws),) * output_count, np.int32).reshape(output_count, -1)
        return draws[indices].transpose(1, 2, 0)
    if kind == "gaussian":
        raise ValueError(
            'draws="all" enumerates signs; Gaussian multipliers are continuous, so pass a number'
        )
    if row_count > MAX_ENUMERATED_ROWS:
        raise ValueError(
            'draws="all" enumerates 2^n sign vectors and is limited to '
            f"n <= {MAX_ENUMERATED_ROWS} rows, but n is {row_count}; "
            "pass a number of draws, or None"
        )
    bit_count = count_effective_rows(kind, row_count)
    indices = np.arange(2**bit_count, dtype="<u4")[:, None].view(np.uint8)
    bits = np.unpackbits(indices, axis=1, count=bit_count, bitorder="little")
    signs = 1 - 2 * bits.astype(np.int8)
    if kind == "rademacher":
        return signs
    splits = signs[signs.sum(1) == 0]
    if bit_count == row_count:
        return splits
    return np.concatenate([np.insert(splits, row, 0, axis=1) for row in range(row_count)])


def multipliers(
    key: Key, draws: int, n: int, kind: Kind = "rademacher", *, output_count: int = 1
) -> Array:
    """Generate the random multipliers that an estimate with the same `key` uses.

    Draw `i` depends only on `key` and `i`, so a smaller `draws` gives a prefix of the result.

    Args:
        key: An integer seed, or one JAX random key.
        draws: The number of draws.
        n: The number of rows in the sample.
        kind: `"rademacher"` for uniform signs, `"gaussian"` for standard normal values, or
            `"discrepancy"` for a uniformly random balanced split. For odd `n`, a split gives one
            random row 0 and the others `+-n / (n - 1)`, so that a convention's `1 / n` averages
            over the `n - 1` included rows.
        output_count: The number of outputs of the class, each with independent multipliers.

    Returns:
        A float32 array of shape `(draws, n)`, or `(draws, n, output_count)` for several outputs.

    Raises:
        ValueError: If the array would have more than `2**32` entries, or exceed the memory.

    Examples:
        >>> import radjax as rj
        >>> rj.multipliers(key=0, draws=3, n=6).shape
        (3, 6)
        >>> rj.multipliers(0, 3, 6, kind="discrepancy").sum(axis=1).tolist()
        [0.0, 0.0, 0.0]
    """
    checks.validate_choice("kind", kind, KINDS)
    draws = checks.validate_count("draws", draws, MAX_DRAW_COUNT)
    n = checks.validate_count("n", n, 2**31 - 1)
    if validate_output_count(output_count) > 1:
        columns = multipliers(key, draws * output_count, n, kind)
        return columns.reshape(draws, output_count, n).swapaxes(1, 2)
    description = f"draws x n = {draws:,} x {n:,} multipliers"
    remedy = "use an estimator, which generates them in batches"
    if draws * n > 2**32:
        raise ValueError(f"{description} exceed the limit of 2**32; {remedy}")
    check_fits(4 * draws * n, description, remedy)
    weight = np.float32(n / count_effective_rows(kind, n))
    with isolate_settings():
        words = get_key_words(key)
        if checks.is_tracing():
            words = copy_to_device(words)
        (group,) = draw_batch(words, kind, n, 0, draws, draws).groups
        tile = group.get_tile(np.int32(0), round_up_to_bucket(n))
        tile = tile._replace(values=view_on_host(tile.values))
        return copy_to_device(_convert_to_dense(tile, weight, n))


@jit_unless_on_host
def _convert_to_dense(tile: MultiplierTile, weight: np.float32, row_count: int) -> Any:
    return weight * tile.unpack(np.float32)[:row_count].T


def generate_noise(key: AnyArray, shape: tuple[int, ...]) -> Any:
    """Generate standard normal float32 noise for initial points; in NumPy if `shape` is small."""
    count = math.prod(shape)
    if checks.is_traced(key) or count > MAX_HOST_NOISE_COUNT:
        return _generate_device_noise(key, count).reshape(shape)
    return _generate_host_noise(tuple(key.tolist()), count).reshape(shape)


def _apply_box_muller(key: AnyArray, count: int) -> Any:
    xp = get_namespace(key)
    words = hash_counters((key[:1], key[1:]), xp.arange(count, dtype=np.uint32))
    radial, angular = (
        ((word >> 9).astype(np.float32) + np.float32(0.5)) * np.float32(2**-23) for word in words
    )
    return xp.sqrt(-2 * xp.log(radial)) * xp.cos(np.float32(2 * np.pi) * angular)


_generate_device_noise = jit(_apply_box_muller)


@functools.lru_cache(16)
def _generate_host_noise(key: tuple[int, int], count: int) -> np.ndarray:
    noise = _apply_box_muller(np.array(key, np.uint32), count)
    noise.flags.writeable = False
    return noise
