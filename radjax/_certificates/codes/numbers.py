"""Formats for integers and for dyadic intervals."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .arithmetic_coder import BetaPrior, SymbolCoder, Thunk, compute_flag_bits

MAX_BIT_LENGTH = 62
NONZERO_PRIOR: BetaPrior = (4, 4)
CONTINUATION_PRIOR: BetaPrior = (2, 4)
NEGATIVE_PRIOR: BetaPrior = (1, 2)
MIN_SHIFT = 4  # fewer low bits are not split off


def compute_bit_lengths(values: np.ndarray) -> np.ndarray:
    """`int.bit_length` of each entry, for magnitudes up to 2^53."""
    return np.frexp(values)[1].astype(np.int64)


def _code_mantissas(
    coder: SymbolCoder, values: Thunk[np.ndarray], bit_lengths: np.ndarray
) -> np.ndarray:
    """Code non-negative integers with known `bit_lengths` by the bits below their leading 1."""
    if len(bit_lengths) and not 0 <= bit_lengths.min() <= bit_lengths.max() <= MAX_BIT_LENGTH:
        raise ValueError(f"it has a number of more than {MAX_BIT_LENGTH} bits")
    leading = (1 << bit_lengths) >> 1
    return leading + coder.code_uniform(lambda: values() - leading, np.maximum(leading, 1))


def code_natural(coder: SymbolCoder, value: Thunk[int], shift: int = 0) -> int:
    """Code a non-negative integer with the exponential-Golomb code of order `shift`.

    That is the Elias gamma code of `(value >> shift) + 1`, followed by the low `shift` bits.
    With `shift=0`, 0 takes one bit, 1 and 2 take three, and so on.
    """

    def get_quotient() -> np.ndarray:
        return np.array([(value() >> shift) + 1])

    bit_length = 1
    while coder.code_choice(lambda length=bit_length: int(get_quotient()[0]) >= 1 << length):
        bit_length += 1
    quotient = _code_mantissas(coder, get_quotient, np.array([bit_length])).item() - 1
    divisor = np.array([1 << shift])
    return (quotient << shift) + coder.code_uniform(lambda: value() % divisor, divisor).item()


def code_signed(coder: SymbolCoder, value: Thunk[int]) -> int:
    """Code an integer by its index in the zigzag order 0, -1, 1, -2, 2, ..."""
    index = code_natural(coder, lambda: 2 * abs(int(value())) - (int(value()) < 0))
    return -(index + 1) // 2 if index % 2 else index // 2


def code_integers(coder: SymbolCoder, values: Thunk[np.ndarray], count: int) -> np.ndarray:
    """Code `count` integers by their bit lengths, then their mantissas, then their signs.

    The bit lengths are in unary: stage k has a flag for each entry of at least k bits, which says
    whether it has more. Each stage has its own adaptive model, so sparse and small entries take
    few bits. If the median magnitude is large, the low `shift` bits are coded uniformly instead.
    """
    if not coder.reserve_entries(count):
        return np.zeros(0, np.int64)
    values = functools.cache(values)
    magnitudes = functools.cache(lambda: np.abs(values()))

    @functools.cache
    def choose_shift() -> int:
        return int(np.partition(magnitudes(), count // 2)[count // 2]).bit_length() - 1

    shift = 0
    if coder.code_choice(lambda: choose_shift() >= MIN_SHIFT, (7, 1)):
        excess = code_natural(coder, lambda: choose_shift() - MIN_SHIFT)
        shift = min(MIN_SHIFT + excess, MAX_BIT_LENGTH)

    bit_lengths = np.zeros(count, np.int64)
    active = np.arange(count)
    prior = NONZERO_PRIOR

    def has_more_bits() -> np.ndarray:
        return magnitudes()[active] >> (shift + bit_lengths[active]) > 0

    while len(active):
        active = active[coder.code_flags(has_more_bits, len(active), prior)]
        bit_lengths[active] += 1
        prior = CONTINUATION_PRIOR
    result = _code_mantissas(coder, lambda: magnitudes() >> shift, bit_lengths) << shift
    result += coder.code_uniform(lambda: magnitudes() % (1 << shift), np.full(count, 1 << shift))
    is_negative = coder.code_uniform(lambda: values() < 0, 1 + (result > 0))
    return np.where(is_negative, -result, result)


def estimate_integer_bits(batch: np.ndarray, count: int | np.ndarray) -> np.ndarray:
    """Approximate the bits of `code_integers` for each row, zero-padded to `count` entries."""
    bit_lengths = compute_bit_lengths(batch)
    bits = bit_lengths.sum(1, dtype=np.float64)  # the mantissas and the signs
    for stage in range(bit_lengths.max(initial=0) + 1):
        longer_counts = (bit_lengths > stage).sum(1)
        prior = CONTINUATION_PRIOR if stage else NONZERO_PRIOR
        bits += compute_flag_bits(longer_counts, count, prior)
        count = longer_counts
    return bits


def code_median_centered(
    coder: SymbolCoder,
    values: Thunk[np.ndarray],
    count: int,
    code_median: Callable[[SymbolCoder, Thunk[int]], int] = code_signed,
) -> np.ndarray:
    """Code `count` similar integers as their median and their differences from it."""
    if not count:
        return np.zeros(0, np.int64)
    median = code_median(coder, lambda: int(np.sort(values())[count // 2]))
    if count == 1:
        return np.array([median])
    return median + code_integers(coder, lambda: values() - median, count)


class DyadicIntervals(NamedTuple):
    """The half-open intervals `[numerators, numerators + 1) * 2^exponents`."""

    numerators: np.ndarray
    exponents: np.ndarray

    def compute_points(self, fraction: float) -> np.ndarray:
        """Return the lower limits for `fraction=0`, midpoints for 0.5 and upper limits for 1."""
        return np.ldexp(self.numerators + fraction, self.exponents)

    @property
    def magnitudes(self) -> np.ndarray:
        """The numerators, with each negative interval reflected about zero."""
        return np.where(self.numerators < 0, ~self.numerators, self.numerators)

    @property
    def bit_lengths(self) -> np.ndarray:
        return compute_bit_lengths(self.magnitudes)


def code_intervals(
    coder: SymbolCoder, source: Thunk[DyadicIntervals], count: int
) -> DyadicIntervals:
    """Code `count` intervals as floating-point numbers that each have their own precision."""
    is_negative = coder.code_flags(lambda: source().numerators < 0, count, NEGATIVE_PRIOR)
    bit_lengths = code_median_centered(
        coder, lambda: source().bit_lengths, count, functools.partial(code_natural, shift=2)
    )
    float_exponents = code_median_centered(coder, lambda: bit_lengths + source().exponents, count)
    magnitudes = _code_mantissas(coder, lambda: source().magnitudes, bit_lengths)
    numerators = np.where(is_negative, ~magnitudes, magnitudes)
    return DyadicIntervals(numerators, float_exponents - bit_lengths)
