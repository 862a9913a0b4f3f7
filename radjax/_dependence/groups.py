"""The `groups` argument: which rows form one independent unit."""

import dataclasses
import numbers
from typing import NamedTuple

import numpy as np

from .._core import checks
from .._core.arrays import detach_tensor
from .frames import check_alignment, check_time_order

INDEPENDENT_ROWS = "rows"
MAX_BLOCK_ROWS = 2**53


@dataclasses.dataclass(frozen=True)
class TimeBlocks:
    """Groups of consecutive rows of a stationary series, for the `groups` argument.

    An incomplete last block is excluded, as are the gaps. With `beta`, the `m` blocks are within
    `(m - 1) * beta` of independent ones in total variation (Yu, 1994, Lemma 4.1), and that amount
    is subtracted from `delta`. Without it, the blocks are assumed to be independent.

    Args:
        size: The number of rows in a block.
        gap: The number of excluded rows between two blocks.
        beta: An upper bound on the series' beta-mixing coefficient at a lag of `gap + 1` rows.

    Raises:
        ValueError: If `size` is not positive, `gap` is negative, or `beta` is not in `[0, 1)`.

    Examples:
        >>> import radjax as rj
        >>> rj.TimeBlocks(size=3, gap=2).find_rows(12).tolist()
        [0, 1, 2, 5, 6, 7]
    """

    size: int = 20
    gap: int = 0
    beta: float | None = None

    def __post_init__(self) -> None:
        checks.validate_count("size", self.size, MAX_BLOCK_ROWS)
        checks.validate_count("gap", self.gap, MAX_BLOCK_ROWS, minimum=0)
        if self.beta is not None and not 0 <= checks.validate_real("beta", self.beta) < 1:
            raise ValueError(f"beta must be at least 0 and less than 1, but is {self.beta}")

    def find_rows(self, row_count: int) -> np.ndarray:
        """Find the rows of a sample that are in a block.

        Args:
            row_count: The number of rows in the sample.

        Returns:
            The indices of those rows, in ascending order.
        """
        row_count = checks.validate_count("row_count", row_count, MAX_BLOCK_ROWS)
        return _split_into_blocks("groups", self, row_count, follows_rows=False).rows


class Grouping(NamedTuple):
    """A partition of some rows of a sample. Groups are numbered in order of their first rows."""

    rows: np.ndarray  # ascending indices into the sample
    group_indices: np.ndarray  # for each of `rows`
    sizes: np.ndarray
    assumption: str
    mixing_delta: float = 0.0  # the total variation distance from independent groups
    identifiers: np.ndarray | None = None  # the caller's, for each group

    @property
    def group_count(self) -> int:
        return len(self.sizes)

    @property
    def has_single_rows(self) -> bool:
        return len(self.rows) == self.group_count

    @property
    def row_weights(self) -> np.ndarray:
        """For each of `rows`, its weight in its group's mean."""
        return 1 / self.sizes[self.group_indices]

    def find_first_rows(self) -> np.ndarray:
        """For each group, the index of its first row in the sample."""
        return self.rows[np.unique(self.group_indices, return_index=True)[1]]


def resolve_groups(
    name: str, groups: object, x: object, row_count: int, *, follows_rows: bool = False
) -> Grouping | None:
    """The partition that `groups` describes, or None if it is None or "rows".

    Args:
        name: The parameter name of `groups`, for messages.
        follows_rows: Whether the sample continues another. Time blocks then start with a gap,
            which adds one more `beta` to `mixing_delta`.
    """
    if groups is None or (isinstance(groups, str) and groups == INDEPENDENT_ROWS):
        return None
    if isinstance(groups, TimeBlocks):
        check_time_order(name, x)
        return _split_into_blocks(name, groups, row_count, follows_rows)
    if isinstance(groups, str | bytes | numbers.Number | type):
        raise TypeError(
            f"{name} must be an array with one identifier for each row, rj.TimeBlocks(size=...) "
            f'or "rows", not {groups!r}'
        )
    check_alignment("x", x, name, groups)
    return _group_by_identifier(_convert_identifiers(name, groups, row_count))


def subtract_mixing(delta: float, mixing_delta: float) -> float:
    """The failure probability that remains after replacing the blocks by independent ones."""
    if mixing_delta >= delta:
        raise ValueError(
            "the dependence between blocks, beta times the number of gaps, is "
            f"{mixing_delta:.3g}, which leaves nothing of the available failure probability "
            f"{delta:g}; use a larger delta, a longer gap with its smaller beta, or fewer and "
            "larger blocks"
        )
    return delta - mixing_delta


def _split_into_blocks(
    name: str, blocks: TimeBlocks, row_count: int, follows_rows: bool
) -> Grouping:
    size, gap = int(blocks.size), int(blocks.gap)
    starts = np.arange(gap if follows_rows else 0, row_count - size + 1, size + gap)
    if not len(starts):
        raise ValueError(
            f"{name}={blocks} gives no complete block, since there are only {row_count:,} rows"
        )
    claim = "are assumed independent"
    if blocks.beta is not None:
        claim = f"have a mixing coefficient of at most {blocks.beta:g}"
    assumption = (
        f"The series is stationary, and the {len(starts):,} blocks of {size:,} consecutive rows, "
        f"{gap:,} rows apart, {claim}."
    )
    return Grouping(
        rows=(starts[:, None] + np.arange(size)).ravel(),
        group_indices=np.repeat(np.arange(len(starts)), size),
        sizes=np.full(len(starts), size),
        assumption=assumption,
        mixing_delta=(len(starts) - 1 + follows_rows) * float(blocks.beta or 0),
    )


def _convert_identifiers(name: str, groups: object, row_count: int) -> np.ndarray:
    if checks.is_traced(groups):
        raise TypeError(f"{name} is traced, but must be known outside jit, vmap and grad")
    identifiers = np.asarray(detach_tensor(groups))
    if identifiers.shape not in ((row_count,), (row_count, 1)):
        raise ValueError(
            f"{name} must hold one identifier for each of the {row_count:,} rows, but has shape "
            f"{identifiers.shape}"
        )
    identifiers = identifiers.ravel()
    if identifiers.dtype == object:
        # pandas' NA is equal to nothing, and has no truth value.
        is_missing = np.array(
            [value is None or str(value == value) != "True" for value in identifiers]
        )
    else:
        is_missing = identifiers != identifiers
    if is_missing.any():
        raise ValueError(f"{name} has a missing identifier at row {is_missing.argmax()}")
    return identifiers


def _group_by_identifier(identifiers: np.ndarray) -> Grouping:
    codes = identifiers
    if identifiers.dtype == object:
        numbering: dict[object, int] = {}
        codes = [numbering.setdefault(value, len(numbering)) for value in identifiers]
    _, first_rows, inverse = np.unique(codes, return_index=True, return_inverse=True)
    order = np.argsort(first_rows)
    group_indices = np.argsort(order)[inverse]
    return Grouping(
        rows=np.arange(len(identifiers)),
        group_indices=group_indices,
        sizes=np.bincount(group_indices),
        assumption=(
            f"The {len(order):,} groups are independent, and new groups come from the same "
            "distribution."
        ),
        identifiers=identifiers[first_rows[order]],
    )
