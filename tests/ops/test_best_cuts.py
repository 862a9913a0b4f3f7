import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest

from radjax._ops import backend, prefix_scan
from radjax._ops.program import jit
from radjax._ops.sorted_features import SortedFeatures


@pytest.mark.parametrize(
    ("dtype", "has_cheap_control_flow"), [(np.int8, True), (np.float32, False)]
)
def test_best_cuts_attain_the_maximum_over_all_thresholds(
    dtype, has_cheap_control_flow, monkeypatch
):
    settings = dataclasses.replace(
        backend.CPU, has_cheap_control_flow=has_cheap_control_flow, stump_parallel_runs=2
    )
    monkeypatch.setattr(prefix_scan, "get_backend", lambda: settings)
    generator = np.random.default_rng(0)
    x = np.column_stack([generator.integers(0, count, 300) for count in (1, 3, 40, 1000)])
    weights = generator.integers(-1, 2, (len(x), 40))
    weights[:, :3] = 0, 1, -1  # for which a constant is best
    features = SortedFeatures.from_array(x.astype(np.float32))
    padded = np.pad(weights, ((0, features.padded_row_count - len(x)), (0, 0))).astype(dtype)
    cuts = np.asarray(jit(prefix_scan.find_best_cuts)(features, jnp.asarray(padded)))

    order, is_cut = map(np.asarray, features)
    assert is_cut.ravel()[cuts].all()
    feature_indices, positions = np.divmod(cuts, features.padded_row_count)
    sums = np.take_along_axis(padded.astype(int), order[feature_indices].T, 0).cumsum(0)
    attained = abs(sums[-1] - 2 * sums[positions, np.arange(len(cuts))])
    stumps = np.where(x[:, None] <= x, 1, -1).reshape(len(x), -1)
    np.testing.assert_array_equal(attained, abs(stumps.T @ weights).max(0))
