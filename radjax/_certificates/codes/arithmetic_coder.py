"""Exact arithmetic coding, with one definition of a format for encoding, decoding and bit counting.

A format is a function, named `code_*`, that passes each field to a `SymbolCoder` and continues
with the returned value. Fields are passed as thunks. The encoder and the bit counter evaluate the
thunk and return its value. The decoder never calls it, and returns the decoded value instead.

Each step partitions the current interval among its symbols. So the intervals of two messages are
disjoint, and no codeword is a prefix of another.
"""

import abc
import bisect
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import SupportsInt

import numpy as np
from scipy import special

type Thunk[T] = Callable[[], T]
type BetaPrior = tuple[int, int]  # twice the pseudocounts of True and of False

JEFFREYS_PRIOR: BetaPrior = (1, 1)
MAX_DECODED_ENTRIES = 2**22  # far more than any compressed model has
# Each step lengthens the coder's integers, so a longer array is coded by runs of False.
MAX_UNSKIPPED_FLAGS, MIN_MEAN_RUN_LENGTH = 4096, 16
RUN_BITS_TOLERANCE = 1e-6  # exceeds the rounding error of the bits of `MAX_DECODED_ENTRIES` flags


class SymbolCoder(abc.ABC):
    """The three probability models from which every format is built."""

    @abc.abstractmethod
    def code_choice(self, value: Thunk[SupportsInt], weights: Sequence[int] = (1, 1)) -> int:
        """Code an index into `weights`, with a probability proportional to its weight."""

    @abc.abstractmethod
    def code_uniform(self, values: Thunk[np.ndarray], limits: np.ndarray) -> np.ndarray:
        """Code integers, of which the i-th is uniform on `range(limits[i])`."""

    @abc.abstractmethod
    def code_flags(
        self, values: Thunk[np.ndarray], count: int, prior: BetaPrior = JEFFREYS_PRIOR
    ) -> np.ndarray:
        """Code `count` Booleans with an adaptive beta-Bernoulli model."""

    def reserve_entries(self, count: int) -> int:
        """Return `count`, the size of an array to be allocated. The decoder limits the total."""
        return count


def compute_flag_bits(
    true_count: int | np.ndarray, count: int | np.ndarray, prior: BetaPrior
) -> np.ndarray:
    """-log2 of the probability that `code_flags` assigns to a sequence with these counts."""
    alpha, beta = prior[0] / 2, prior[1] / 2
    log_posterior = special.betaln(true_count + alpha, count - true_count + beta)
    return (special.betaln(alpha, beta) - log_posterior) / math.log(2)


class BitCounter(SymbolCoder):
    """Sums -log2 of the symbols' probabilities, vectorized over each array."""

    bits = 0.0

    def code_choice(self, value: Thunk[SupportsInt], weights: Sequence[int] = (1, 1)) -> int:
        index = int(value())
        self.bits += math.log2(sum(weights) / weights[index])
        return index

    def code_uniform(self, values: Thunk[np.ndarray], limits: np.ndarray) -> np.ndarray:
        symbols = np.asarray(values(), np.int64)
        if ((symbols < 0) | (symbols >= limits)).any():
            raise ValueError(f"values must be in [0, limits), but are {symbols} for {limits}")
        self.bits += float(np.log2(limits).sum())
        return symbols

    def code_flags(
        self, values: Thunk[np.ndarray], count: int, prior: BetaPrior = JEFFREYS_PRIOR
    ) -> np.ndarray:
        flags = np.asarray(values(), bool)
        self.bits += float(compute_flag_bits(int(np.count_nonzero(flags)), count, prior))
        return flags


class _IntervalCoder(SymbolCoder):
    """The steps that the encoder and the decoder share. Python integers make them exact."""

    @abc.abstractmethod
    def _locate_symbol(self, start: Thunk[int], total: int) -> int:
        """Return a point of `range(total)` that is in the subinterval of the next symbol."""

    @abc.abstractmethod
    def _narrow_interval(self, start: int, weight: int, total: int) -> None:
        """Restrict the interval to the fraction from start / total to (start + weight) / total."""

    @abc.abstractmethod
    def _bound_false_run(self, flags: Thunk[np.ndarray], count: int, weights: Sequence[int]) -> int:
        """Return a lower bound on the number of leading False values of the `count` next flags."""

    def code_choice(self, value: Thunk[SupportsInt], weights: Sequence[int] = (1, 1)) -> int:
        *starts, total = itertools.accumulate(weights, initial=0)
        point = self._locate_symbol(lambda: starts[int(value())], total)
        index = bisect.bisect(starts, point) - 1
        self._narrow_interval(starts[index], weights[index], total)
        return index

    def code_uniform(self, values: Thunk[np.ndarray], limits: np.ndarray) -> np.ndarray:
        values = functools.cache(values)
        symbols = np.zeros(self.reserve_entries(len(limits)), np.int64)
        indices = np.flatnonzero(limits != 1)  # the only symbol of range(1) takes no bits
        for index, limit in zip(indices.tolist(), limits[indices].tolist(), strict=True):
            symbols[index] = symbol = self._locate_symbol(lambda i=index: int(values()[i]), limit)
            self._narrow_interval(symbol, 1, limit)
        return symbols

    def code_flags(
        self, values: Thunk[np.ndarray], count: int, prior: BetaPrior = JEFFREYS_PRIOR
    ) -> np.ndarray:
        values = functools.cache(values)
        flags = np.zeros(self.reserve_entries(count), bool)
        weights = [prior[1], prior[0]]
        can_skip = count > MAX_UNSKIPPED_FLAGS and prior[0] % 2 == 0
        index = 0
        while index < count:
            if can_skip and weights[False] > MIN_MEAN_RUN_LENGTH * weights[True]:
                remaining = count - index
                run_length = self._bound_false_run(lambda i=index: values()[i:], remaining, weights)
                self._narrow_interval(0, *_compute_run_probability(run_length, *weights))
                weights[False] += 2 * run_length
                index += run_length
            if index < count:
                flags[index] = flag = self.code_choice(lambda i=index: values()[i], weights)
                weights[flag] += 2
                index += 1
        return flags


def _compute_run_probability(length: int, false_weight: int, true_weight: int) -> tuple[int, int]:
    """The numerator and denominator of the probability that the next `length` flags are False.

    It is the product of (f + 2 i) / (f + t + 2 i) over i < length, for the weights f and t. For an
    even t it telescopes to at most t / 2 factors. False is the first symbol, so the run selects the
    same interval as its flags do one at a time.
    """
    span = min(2 * length, true_weight)
    stop = false_weight + true_weight + 2 * length
    numerator = math.prod(range(false_weight, false_weight + span, 2))
    return numerator, math.prod(range(stop - span, stop, 2))


class ArithmeticEncoder(_IntervalCoder):
    """The symbols so far select the interval `[low, low + width) / denominator`."""

    low = 0
    width = denominator = 1

    def code_uniform(self, values: Thunk[np.ndarray], limits: np.ndarray) -> np.ndarray:
        symbols = BitCounter().code_uniform(values, limits) if len(limits) else limits  # validates
        return super().code_uniform(lambda: symbols, limits)

    def _locate_symbol(self, start: Thunk[int], total: int) -> int:
        point = start()
        if not 0 <= point < total:
            raise ValueError(f"the symbol {point} is not in range({total})")
        return point

    def _narrow_interval(self, start: int, weight: int, total: int) -> None:
        self.low = self.low * total + self.width * start
        self.width *= weight
        self.denominator *= total

    def _bound_false_run(self, flags: Thunk[np.ndarray], count: int, weights: Sequence[int]) -> int:
        return int(flags().argmax()) if flags().any() else count

    def build_codeword(self) -> str:
        """Return the shortest binary fraction whose every continuation lies in the interval."""
        bit_count = max(self.denominator.bit_length() - self.width.bit_length() - 1, 1)
        while True:
            # The interval's endpoints in units of 2^-bit_count, rounded inward.
            start = -((-self.low << bit_count) // self.denominator)
            stop = ((self.low + self.width) << bit_count) // self.denominator
            if start < stop:
                return format(start, f"0{bit_count}b")
            bit_count += 1


class ArithmeticDecoder(_IntervalCoder):
    """`numerator / denominator` is the codeword's relative position in the current interval."""

    def __init__(self, codeword: str) -> None:
        self.numerator = int(codeword, 2)
        self.denominator = 1 << len(codeword)
        self.remaining_bits = len(codeword) + 1e-6
        self.entry_count = 0

    def reserve_entries(self, count: int) -> int:
        self.entry_count += count
        if self.entry_count > MAX_DECODED_ENTRIES:
            raise ValueError(f"it describes more than {MAX_DECODED_ENTRIES:,} numbers")
        return count

    def _locate_symbol(self, start: Thunk[int], total: int) -> int:
        return self.numerator * total // self.denominator

    def _bound_false_run(self, flags: Thunk[np.ndarray], count: int, weights: Sequence[int]) -> int:
        """The run continues while its probability exceeds the codeword's relative position."""
        if not self.numerator:
            return count
        max_bits = math.log2(self.denominator) - math.log2(self.numerator) - RUN_BITS_TOLERANCE
        prior = weights[True], weights[False]
        lengths = range(1, count + 1)
        return bisect.bisect(lengths, max_bits, key=lambda size: compute_flag_bits(0, size, prior))

    def _narrow_interval(self, start: int, weight: int, total: int) -> None:
        self.numerator = self.numerator * total - start * self.denominator
        self.denominator *= weight
        self.remaining_bits -= math.log2(total) - math.log2(weight)
        if self.remaining_bits < 0:
            raise ValueError("it is truncated")
