"""Detection of rows that are copies of others with a little noise, from jitter or augmentation."""

from typing import NamedTuple

import numpy as np

from .._core.arrays import split_row_chunks
from .._core.threads import limit_thread_pools, map_on_cores
from .tables import (
    RowSample,
    choose_hash_dtype,
    choose_rows,
    convert_to_finite,
    count_distinct_values,
    hash_rows,
)

MIN_PROBE_COUNT = 256
MAX_DISTANCE_ENTRIES = 2**18
PROJECTED_DIMENSION = 16
# Squared distances are binned by octave below the typical one. Bin k holds those from 2^-k to
# 2^(1-k) of it.
FIRST_BIN = 3  # distances under 1/2
LAST_BIN = 42  # which also holds all smaller distances
MIN_CLUSTER_COUNT = 12
MIN_COPIED_FRACTION = 0.1
MAX_TAIL_RATIO = 200
MIN_JOINT_COLUMNS, MIN_JOINT_VALUES = 3, 32


class IsolationCriterion(NamedTuple):
    """A query is isolated at radius r if it has a neighbor within r, and no other within c r.

    For a density in one or more dimensions, at most 1/c of the queries with a neighbor within c r
    are isolated.
    """

    first_bin: int  # of the largest r
    gap_bin_count: int  # 2 log2(c)
    min_isolated_fraction: float
    min_cluster_count: int
    clusters_per_label: int  # since clusters that are not very tight may be classes


CRITERIA = (
    IsolationCriterion(16, 4, 0.75, MIN_CLUSTER_COUNT, 0),
    IsolationCriterion(7, 4, 0.75, 16, 2),
    IsolationCriterion(5, 2, 0.9, 48, 2),
)


@limit_thread_pools("blas")
def has_near_copies(
    reference: RowSample, label_count: int = 1, queries: RowSample | None = None
) -> bool:
    """Whether a tenth or more of `queries` lie in many tight clusters with rows of `reference`.

    By default the queries are the reference's own rows.
    """
    query_rows = (queries or reference).rows
    if min(len(reference.rows), len(query_rows)) < MIN_CLUSTER_COUNT:
        return False
    probe_count = int(MIN_PROBE_COUNT * max(1, 0.25 / reference.sampled_fraction))
    dtype = choose_hash_dtype(query_rows, reference.rows)
    point_rows = convert_to_finite(reference.rows)
    probe_rows = convert_to_finite(query_rows[choose_rows(len(query_rows), probe_count)])
    probe_hashes = hash_rows(probe_rows, dtype)
    min_copied_count = MIN_COPIED_FRACTION * reference.sampled_fraction * len(probe_rows)
    # Equal probes have the same neighbors, so they are one observation. Otherwise a frequent row
    # that is isolated by chance, such as the zero of a sparse column, would decide the test.
    distinct_rows = np.sort(np.unique_all(probe_hashes).indices)
    probe_rows, probe_hashes = probe_rows[distinct_rows], probe_hashes[distinct_rows]
    point_hashes = hash_rows(point_rows, dtype)
    points, probes = _normalize_distances(point_rows, probe_rows)
    chunks = split_row_chunks(np.arange(len(probes)), MAX_DISTANCE_ENTRIES, len(points))

    def find_chunk_bins(rows: np.ndarray) -> np.ndarray:
        return _find_occupied_bins(probes[rows], probe_hashes[rows], points, point_hashes)

    masks = np.concatenate(map_on_cores(find_chunk_bins, chunks, len(probes) * points.size))

    def has_many_changed_columns(indices: np.ndarray) -> bool:
        """Whether these probes differ from their nearest neighbors in many columns, as with jitter.

        Rows that share their discrete features and are close in one other feature do not.
        """
        distances = _compute_squared_distances(probes[indices], points)
        nearest = np.where(probe_hashes[indices, None] == point_hashes, np.inf, distances).argmin(1)
        column_count = np.count_nonzero(np.ptp(point_rows, 0))
        is_changed = probe_rows[indices].astype(dtype) != point_rows[nearest].astype(dtype)
        return bool(np.median(is_changed.sum(1)) >= min(max(2, column_count / 4), column_count))

    for criterion in CRITERIA:
        min_cluster_count = max(
            criterion.min_cluster_count, criterion.clusters_per_label * label_count
        )
        min_count = max(min_cluster_count, min_copied_count)
        for first_bin in range(criterion.first_bin, LAST_BIN + 1):
            from_gap = masks >> (first_bin - criterion.gap_bin_count)
            isolated = np.flatnonzero((from_gap > 0) & (from_gap % 2**criterion.gap_bin_count == 0))
            min_isolated_count = criterion.min_isolated_fraction * np.count_nonzero(from_gap)
            if len(isolated) < max(min_count, min_isolated_count):
                continue
            isolated = isolated[: 2 * MIN_PROBE_COUNT]
            distances = _compute_squared_distances(probes[isolated], probes[isolated])
            is_close = distances < 2.0 ** (2 - first_bin)
            representatives = isolated[~np.tril(is_close, -1).any(1)]
            if len(representatives) >= min_cluster_count and has_many_changed_columns(
                representatives[:MIN_PROBE_COUNT]
            ):
                return True
    return False


def _normalize_distances(points: np.ndarray, probes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Scale each column by its median nonzero difference, then scale the median distance to 1.

    The differences in a sparse column with jitter are mostly jitter, so it is scaled by their 98th
    percentile. Each returned row ends in a 1 and its squared norm.
    """
    generator = np.random.default_rng(0)
    first, second = points[generator.integers(len(points), size=(2, MIN_PROBE_COUNT))]
    differences = np.sort(np.abs(first - second), 0)
    ranks = len(differences) - 1 - np.count_nonzero(differences, 0) // np.array([[2], [50]])
    medians, percentiles = np.take_along_axis(differences, ranks, 0)
    scales = np.where(percentiles > MAX_TAIL_RATIO * medians, percentiles, medians)
    scales = np.where(scales > 0, scales, np.ptp(points, 0))
    projection = np.diag(np.divide(1, scales, out=np.zeros_like(scales), where=scales > 1e-100))
    if len(scales) > PROJECTED_DIMENSION:
        projection = projection @ generator.normal(size=(len(scales), PROJECTED_DIMENSION))
    distances = np.linalg.norm((first - second) @ projection, axis=1)
    projection /= np.median(distances[distances > 0]) if distances.any() else 1
    center = np.median(first, 0)

    def project_rows(rows: np.ndarray) -> np.ndarray:
        rows = ((rows - center) @ projection).clip(-1e3, 1e3)
        return np.column_stack([rows, np.ones(len(rows)), np.vecdot(rows, rows)])

    return project_rows(points), project_rows(probes)


def _compute_squared_distances(probes: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The rows end in the two columns of `_normalize_distances`, so this is one matrix product."""
    return np.column_stack([-2 * probes[:, :-2], probes[:, -1], probes[:, -2]]) @ points.T


def _find_occupied_bins(
    probes: np.ndarray, probe_hashes: np.ndarray, points: np.ndarray, point_hashes: np.ndarray
) -> np.ndarray:
    """For each probe, an integer whose bit k is set if bin k has a point that differs from it."""
    distances = _compute_squared_distances(probes, points)
    indices = np.flatnonzero(distances < 2.0 ** (1 - FIRST_BIN))
    rows, columns = np.divmod(indices, len(points))
    bins = 1 - np.frexp(distances.take(indices).clip(2.0**-LAST_BIN))[1]
    is_different = probe_hashes[rows] != point_hashes[columns]
    is_occupied = np.zeros((len(probes), LAST_BIN + 1), bool)
    is_occupied[rows[is_different], bins[is_different]] = True
    return is_occupied @ (1 << np.arange(LAST_BIN + 1))


def has_partial_copies(sample: RowSample) -> bool:
    """Whether most columns are continuous and unrelated, yet repeat together in distinct rows."""
    rows = convert_to_finite(sample.rows)
    value_counts = count_distinct_values(rows)
    is_joint = (value_counts >= MIN_JOINT_VALUES) & (value_counts <= 0.6 * len(rows))
    if is_joint.sum() < max(MIN_JOINT_COLUMNS, 2 / 3 * np.count_nonzero(value_counts > 1)):
        return False
    joint_count = count_distinct_values(hash_rows(rows[:, is_joint]))
    distinct_count = count_distinct_values(hash_rows(rows))
    if joint_count > 1.1 * np.median(value_counts[is_joint]) or distinct_count < 1.5 * joint_count:
        return False
    correlations = np.corrcoef(rows[:, is_joint].T)[np.triu_indices(is_joint.sum(), 1)]
    return bool(np.median(np.abs(correlations)) < 0.9)
