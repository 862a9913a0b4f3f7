"""The labelings of distinct rows by stumps and by trees of thresholds."""

import collections
import functools
import itertools
import math
from collections.abc import Iterator

import numpy as np

from ..._dependence.repeats import find_repeated_values
from ...bounds._patterns import bound_shattered_size, find_distinct_labelings
from .limits import MAX_SEARCH_ENTRIES, CountLimits

MAX_CHUNK_ENTRIES = 2**20
MAX_HASHED_CUTS = 2**24
MAX_TABLE_ENTRIES = 2**21  # of the stumps that a search for shattered sets tabulates
MAX_ENUMERATED_ROWS, MAX_ENUMERATION_STEPS = 64, 2**21
MAX_PARTITION_ENTRIES, CELL_OVERHEAD_ENTRIES = 2**26, 2**14


def count_stump_labelings(rows: np.ndarray) -> CountLimits:
    """Count the distinct partitions that cuts make, each of which gives two labelings.

    A partition is identified by the exclusive or of random 128-bit words over its part without
    the first row. Two distinct partitions collide with probability 2^-128, so all `MAX_HASHED_CUTS`
    are separated except with probability below 2^-80. Further cuts count as distinct in the upper
    limit, and as repeated in the lower.
    """
    words = np.random.default_rng(0).integers(0, 2**64, (len(rows), 2), np.uint64)
    total = np.bitwise_xor.reduce(words)
    hashes, cut_count = [np.zeros((1, 2), np.uint64)], 0
    chunk_width = max(MAX_CHUNK_ENTRIES // len(rows), 1)
    for start in range(0, rows.shape[1], chunk_width):
        columns = np.ascontiguousarray(rows[:, start : start + chunk_width].T)
        order = np.argsort(columns)
        ordered = np.take_along_axis(columns, order, 1)
        is_cut = ordered[:, :-1] < ordered[:, 1:]
        cut_count += int(is_cut.sum())
        if cut_count <= MAX_HASHED_CUTS:
            prefixes = np.bitwise_xor.accumulate(words[order[:, :-1]], axis=1)[is_cut]
            prefixes[(ordered[:, :-1] >= columns[:, :1])[is_cut]] ^= total
            hashes.append(prefixes)
    keys = np.concatenate(hashes)
    lower = _count_distinct_keys(keys)
    upper = lower + cut_count - (len(keys) - 1)
    return CountLimits(2 * lower, 2 * upper, "the distinct cuts of every sorted feature")


def _count_distinct_keys(keys: np.ndarray) -> int:
    """Count the distinct pairs of words. Only those that share a first word are sorted in full."""
    tied = keys[find_repeated_values(keys[:, 0])]
    tied = tied[np.lexsort(tied.T)]
    return len(keys) - int((tied[1:] == tied[:-1]).all(1).sum())


def bound_stump_dimension(rows: np.ndarray, max_entries: int = MAX_SEARCH_ENTRIES) -> CountLimits:
    """Search for shattered sets, among evenly spaced rows if the table of stumps is too large.

    On m rows, a feature gives at most two labelings with exactly m // 2 positive labels: its first
    rows and its last. So d features that shatter m rows have 2 d >= C(m, m // 2).
    """
    rows = rows[:, (rows != rows[0]).any(0)]
    if not (feature_count := rows.shape[1]):
        return CountLimits(1, 1, "the two constants")
    sizes = itertools.takewhile(
        lambda size: math.comb(size, size // 2) <= 2 * feature_count, range(1, len(rows) + 1)
    )
    upper = max(sizes)
    table_entries = min(MAX_TABLE_ENTRIES, max_entries // 16)
    subset = rows[:: math.ceil(len(rows) / max(math.isqrt(table_entries // feature_count), 2))]
    table = (subset[:, None] <= subset).reshape(len(subset), -1)
    labelings = find_distinct_labelings(np.hstack([table, ~table]))
    lower, table_upper = bound_shattered_size(labelings, upper, max_entries)
    upper = table_upper if len(subset) == len(rows) else upper
    return CountLimits(
        lower, upper, "a search for shattered sets; two balanced labelings per feature"
    )


def enumerate_tree_labelings(rows: np.ndarray, depth: int) -> np.ndarray | None:
    """Return the distinct Boolean columns, or None if that takes too many steps.

    A set of rows is a bit mask. A tree is a constant, or a cut with any tree on each side.
    """
    if len(rows) > MAX_ENUMERATED_ROWS or rows.size * len(rows) > MAX_ENUMERATION_STEPS:
        return None
    bits = np.uint64(1) << np.arange(len(rows), dtype=np.uint64)
    cuts = set((bits @ (rows[:, None] <= rows).reshape(len(rows), -1)).tolist())
    step_count = 0

    @functools.cache
    def list_labelings(mask: int, depth: int) -> set[int]:
        nonlocal step_count
        labelings = {0, mask}
        if depth:
            step_count += len(cuts)
            for left in {mask & cut for cut in cuts} - labelings:
                if step_count > MAX_ENUMERATION_STEPS or len(labelings) == 2 ** mask.bit_count():
                    break
                firsts, seconds = (list_labelings(side, depth - 1) for side in (left, mask ^ left))
                step_count += len(firsts) * len(seconds) + 16
                if step_count <= MAX_ENUMERATION_STEPS:
                    labelings.update(first | second for first in firsts for second in seconds)
        return labelings

    labelings = list_labelings(2 ** len(rows) - 1, min(depth, len(rows)))
    if step_count > MAX_ENUMERATION_STEPS:
        return None
    return (bits[:, None] & np.array(list(labelings), np.uint64)) > 0


def partition_rows(rows: np.ndarray, depth: int) -> Iterator[np.ndarray]:
    """Yield the cells of a tree of balanced cuts, on each of which one more stump fits in `depth`.

    Each cell's stump is chosen freely, so the trees' number of labelings is at least the product
    of the cells' numbers, and their VC dimension is at least the sum of the cells' dimensions.
    """
    pending, visited_entries = collections.deque([(rows, depth)]), 0
    while pending:
        cell, remaining_depth = pending.popleft()
        visited_entries += cell.size + CELL_OVERHEAD_ENTRIES
        if remaining_depth == 1 or len(cell) <= 2 or visited_entries > MAX_PARTITION_ENTRIES:
            yield cell
            continue
        medians = np.partition(cell, len(cell) // 2, axis=0)[len(cell) // 2]
        masks = np.hstack([cell < medians, cell <= medians])
        is_left = masks[:, np.abs(2 * masks.sum(0) - len(cell)).argmin()]
        pending += (cell[is_left], remaining_depth - 1), (cell[~is_left], remaining_depth - 1)
