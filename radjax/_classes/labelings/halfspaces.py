"""The labelings of distinct rows by `w.x + b >= 0`, in exact integer arithmetic.

A row is the normal vector of a hyperplane through the origin of the space of weights, with a last
entry of 1 if there is a bias. Each region between the hyperplanes gives one labeling. With a bias
there are no others, since a slightly larger bias removes every tie and changes no label.
"""

import math
from collections.abc import Iterable

import numpy as np

from ...bounds._counting import sauer
from .limits import CountLimits

MAX_RECURSION_STEPS = 2**20  # entries of the restricted normal vectors
MAX_ELIMINATION_STEPS = 2**24  # entries, times the squared number of columns

type Vector = tuple[int, ...]


def build_normals(rows: np.ndarray, has_bias: bool) -> np.ndarray:
    """Return the normal vectors, without the rows and columns that add no labeling."""
    if has_bias:
        return np.column_stack([rows[:, (rows != rows[0]).any(0)], np.ones(len(rows))])
    return rows[rows.any(1)][:, rows.any(0)]


def bound_halfspace_dimension(normals: np.ndarray) -> CountLimits:
    """The VC dimension is the rank: exactly the linearly independent sets are shattered.

    If sum_i a_i v_i = 0 and some a_i < 0, no w labels the rows with a_i < 0 negative and those
    with a_i > 0 positive, since sum_i a_i w.v_i would be positive. A singular value above its
    rounding error proves a lower limit on the rank.
    """
    upper = min(normals.shape)
    lower = upper and int(np.linalg.matrix_rank(normals / np.abs(normals).max(0)))
    if lower < upper and normals.size * upper**2 <= MAX_ELIMINATION_STEPS:
        vectors, rank = _convert_to_integers(normals), 0
        while vectors:
            vectors, rank = _restrict_vectors(vectors[1:], vectors[0]), rank + 1
        lower = upper = rank
    method = "the rank of the rows" if lower == upper else "the numerical rank; the shape of x"
    return CountLimits(lower, upper, method)


def count_halfspace_labelings(normals: np.ndarray, has_bias: bool) -> CountLimits:
    """Count the regions of as many first rows as the step limit allows, and bound the total.

    Adding a hyperplane adds one labeling for each that has weights on both of its sides. The
    weights of a labeling are convex, so they then meet the hyperplane, on which the rank r is one
    less. So m rows have L(m, r) <= L(m - 1, r) + L(m - 1, r - 1) labelings. From L(m, 1) <= 2, that
    gives 2 sum_{i < r} C(m - 1, i) regions (Cover, 1965). Without a bias, ties allow L(m, 1) = 3,
    which adds C(m - 2, r - 1).

    From below, r independent hyperplanes have 2^r regions. With a bias, each further row is a new
    hyperplane, and adds at least 2^(r - 1).
    """
    row_count, column_count = normals.shape
    if not row_count:
        return CountLimits(1, 1, "every row is zero")
    min_rank, max_rank, _ = bound_halfspace_dimension(normals)
    lower = 2 ** (min_rank - 1) * (row_count - min_rank + 2 if has_bias else 2)
    upper = 2 * sauer(max_rank - 1, row_count - 1) if row_count > 1 else 2
    if not has_bias and row_count > 1:
        upper += math.comb(row_count - 2, max_rank - 1)
    method = "Cover's count for rows in general position"
    if lower == upper:
        return CountLimits(lower, upper, "the rank of the rows")
    prefix_count = _choose_prefix_count(row_count, column_count, max_rank)
    if prefix_count <= min_rank:
        return CountLimits(lower, upper, f"the rank of the rows; {method}")
    region_count = _count_regions(_convert_to_integers(normals[:prefix_count]))
    if has_bias and prefix_count == row_count:
        return CountLimits(region_count, region_count, "every region of the space of weights")
    method = f"every region for {prefix_count:,} rows; {method}"
    return CountLimits(max(lower, region_count), upper, method)


def _choose_prefix_count(row_count: int, column_count: int, rank: int) -> int:
    """The recursion restricts one vector for each set of up to `rank - 1` rows, or a few more."""
    depth = max(min(rank, column_count - 1), 1)
    low, high = 1, min(row_count, MAX_RECURSION_STEPS // column_count)
    if depth >= MAX_RECURSION_STEPS.bit_length():
        return low
    while low < high:
        middle = (low + high + 1) // 2
        is_allowed = column_count * sauer(depth, middle) <= MAX_RECURSION_STEPS
        low, high = (middle, high) if is_allowed else (low, middle - 1)
    return low


def _count_regions(vectors: list[Vector]) -> int:
    """Each hyperplane adds the regions that the earlier ones make on it."""
    if not vectors or len(vectors[0]) <= 2:
        return 2 * len(vectors) or 1
    restricted = (
        _restrict_vectors(vectors[:index], vectors[index]) for index in range(len(vectors))
    )
    return 1 + sum(map(_count_regions, restricted))


def _restrict_vectors(vectors: list[Vector], normal: Vector) -> list[Vector]:
    """Return the normal vectors within the hyperplane of `normal`, by eliminating one entry."""
    pivot = next(index for index, entry in enumerate(normal) if entry)
    others = [index for index in range(len(normal)) if index != pivot]
    return _list_hyperplanes(
        [vector[index] * normal[pivot] - normal[index] * vector[pivot] for index in others]
        for vector in vectors
    )


def _list_hyperplanes(vectors: Iterable[list[int]]) -> list[Vector]:
    """Return one primitive vector for each distinct hyperplane."""
    distinct: dict[Vector, None] = {}
    for vector in vectors:
        if divisor := math.gcd(*vector):
            divisor = divisor if next(filter(None, vector)) > 0 else -divisor
            distinct[tuple([entry // divisor for entry in vector])] = None
    return list(distinct)


def _convert_to_integers(normals: np.ndarray) -> list[Vector]:
    """Multiply each column by a power of two, which changes no labeling."""
    columns = []
    for column in normals.T.tolist():
        ratios = [value.as_integer_ratio() for value in column]
        scale = max(denominator for _, denominator in ratios)
        columns.append([numerator * (scale // denominator) for numerator, denominator in ratios])
    return _list_hyperplanes(map(list, zip(*columns, strict=True)))
