"""Linear, finite and kernel classes on sparse rows, against float64 formulas and dense samples."""

import math
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax.experimental import sparse as jax_sparse
from scipy import sparse
from scipy.spatial.distance import cdist

import radjax as rj
from radjax._core.sparse import convert_to_sparse_rows
from radjax._ops.sparse_tiles import compute_sparse_tile
from radjax._ops.table_factory import create_table
from radjax._ops.table_norms import compute_table_norms
from radjax._solvers.parameterizations import sparse_affine


def create_sample(row_count=40, column_count=30, density=0.15, offset=3.0):
    """Return a dense sample with an empty column, and a full column or else an empty row."""
    rng = np.random.default_rng(0)
    x = rng.normal(0.5, 1, (row_count, column_count))
    x *= rng.random(x.shape) < density
    x[:, 1] = x[2] = 0
    x[:, 3] = offset and rng.normal(offset, 1, row_count)
    return x


X = create_sample()
SIGNS = np.random.default_rng(1).choice([-1.0, 1.0], (6, len(X)))
SPARSE_FLOAT = pd.SparseDtype(float, 0.0)
GAMMAS = np.linspace(0, 0.2, X.shape[1])
CLASSES = {
    "l1": rj.Linear(2.0, 1, 0.5),
    "l2": rj.Linear(2.0, 2, 0.5),
    "l3": rj.Linear(norm=3),
    "linf": rj.Linear(norm="inf"),
    "finite": rj.Finite(),
    "rbf": rj.Kernel(rj.RBF(0.1)),
    "laplacian": rj.Kernel(rj.Laplacian(GAMMAS)),
    "matern": rj.Kernel(rj.Matern(GAMMAS, 0.5)),
    "polynomial": rj.Kernel(rj.Polynomial(3, GAMMAS)),
    "interval": rj.Kernel(rj.Matern((0.01, 1.0))),
    "list": rj.Kernel([rj.RBF(GAMMAS), rj.Polynomial(2, 0.1)]),
    "calculus": rj.hull(rj.union(rj.shift(rj.Finite(), X[:, 3]), -2 * rj.Finite() + rj.Linear())),
}


def assert_estimates_agree(actual, expected, limit_rtol=1e-4):
    assert (actual.draws, actual.n, actual.d) == (expected.draws, expected.n, expected.d)
    np.testing.assert_allclose(actual.value, expected.value, rtol=1e-4)
    for name in ("lower", "upper", "closed_form"):
        limit = getattr(expected, name)  # a discrepancy has no closed form
        assert getattr(actual, name) == (limit and pytest.approx(limit, limit_rtol))


@pytest.mark.parametrize("convention", ["bartlett", "mohri"])
@pytest.mark.parametrize("name", CLASSES)
def test_sparse_sample_gives_the_dense_estimate(name, convention):
    options = {"key": 0, "draws": 64, "convention": convention}
    actual = rj.rademacher(CLASSES[name], sparse.csr_array(X), **options)
    assert_estimates_agree(actual, rj.rademacher(CLASSES[name], X, **options))


@pytest.mark.parametrize("name", ["l2", "finite", "rbf"])
@pytest.mark.parametrize(
    "options",
    [{"groups": np.arange(40) // 3}, {"groups": rj.TimeBlocks(3, 1), "draws": "all"}],
    ids=["groups", "blocks"],
)
def test_grouped_sparse_sample_gives_the_dense_estimate(name, options):
    actual = rj.rademacher(CLASSES[name], sparse.coo_matrix(X), key=0, **options)
    assert_estimates_agree(actual, rj.rademacher(CLASSES[name], X, key=0, **options))


@pytest.mark.parametrize("name", ["l1", "l2", "l3", "finite"])
def test_sparse_discrepancy_is_unaffected_by_an_offset(name):
    x = create_sample(offset=1e7)
    actual = rj.discrepancy(CLASSES[name], sparse.csr_array(x), key=0, draws=64)
    assert_estimates_agree(actual, rj.discrepancy(CLASSES[name], x, key=0, draws=64), 0.02)


@pytest.mark.parametrize("estimator", [rj.rademacher, rj.gaussian, rj.discrepancy])
def test_sparse_finite_subtracts_a_dominant_mean_column(estimator):
    values = X[:, :6] + 100 * (np.arange(40) % 3 == 0)[:, None]
    options = {"key": 0, "convention": "mohri", "rtol": 0.05}
    actual = estimator(rj.Finite(sparse.csc_array(values)), np.zeros(40), **options)
    assert_estimates_agree(actual, estimator(rj.Finite(values), np.zeros(40), **options), 0.1)


@pytest.mark.parametrize("scale", [1e-25, 1e20])
def test_sparse_suprema_match_float64_in_several_blocks(scale):
    x = create_sample(3000, 2500, 0.004, offset=1e4)
    x[::2, 5] = 1.1
    signs = np.random.default_rng(2).permuted(np.tile([1.0, -1.0], (3, 1500)), axis=1)
    sums, rows = signs @ x / len(x), sparse.csr_array(x * scale)
    for cls, expected in [
        (rj.Finite(), sums.max(1)),
        *((rj.Linear(norm=p), np.linalg.norm(sums, q, 1)) for p, q in [(2, 2), (1.5, 3)]),
        (rj.Linear(norm=1), abs(sums).max(1)),
        (rj.Linear(norm="inf"), abs(sums).sum(1)),
    ]:
        actual = np.asarray(rj.suprema(cls, rows, signs, convention="mohri"), float)
        np.testing.assert_allclose(actual / scale, expected, rtol=1e-5)


@pytest.mark.parametrize("centered", [False, True])
@pytest.mark.parametrize("q", [1, 2, 300, math.inf])
@pytest.mark.parametrize("density", [0.1, 0.45, 1])
def test_sparse_table_norms_bound_the_exact_ones(density, q, centered):
    x = create_sample(density=density)
    table = create_table(convert_to_sparse_rows("x", sparse.csr_array(x)))
    norms = compute_table_norms(table, q, centered=centered, with_operator_norm=True)
    x = x - centered * x.mean(0)
    row_norms = np.linalg.norm(x, q, 1)
    for actual, expected in [
        (norms.column_norms, np.linalg.norm(x, axis=0)),
        (norms.deviation_norms, np.linalg.norm(x - x.mean(1, keepdims=True), axis=0)),
        (norms.mixed_norm, np.linalg.norm(row_norms)),
        (norms.max_row_norm, row_norms.max()),
        (norms.operator_norm, np.linalg.norm(x, 2)),
    ]:
        assert np.all(expected * (1 - 1e-12) <= actual)
        np.testing.assert_allclose(actual, expected, rtol=0.02)


@pytest.mark.parametrize("metric", ["sqeuclidean", "cityblock"])
def test_sparse_tile_keeps_the_digits_of_close_rows(metric):
    x = create_sample(200, 300, 0.02)
    x[:2, 7] = 1e9
    left, right = np.arange(200), np.array([0, 1, 1, *range(50, 150)])
    actual = compute_sparse_tile(sparse.csr_array(x), metric, left, right)
    np.testing.assert_allclose(actual, cdist(x[left], x[right], metric), rtol=1e-9)


def create_unsorted_duplicates(x):
    rows = sparse.csr_array(np.hstack([x[:, ::-1] / 4, x * 0.75]))
    columns = np.r_[x.shape[1] - 1 : -1 : -1, : x.shape[1]][rows.indices]
    return sparse.csr_array((rows.data, columns, rows.indptr), x.shape)


@pytest.mark.parametrize(
    "convert",
    [
        *(getattr(sparse, f"{name}_array") for name in ("csc", "coo", "bsr", "lil", "dok")),
        sparse.csr_matrix,
        create_unsorted_duplicates,
        lambda x: pd.DataFrame(x).astype(SPARSE_FLOAT),
        lambda x: pd.DataFrame(x).astype(SPARSE_FLOAT).astype({1: "Sparse[bool]"}),
        lambda x: jax_sparse.BCOO.from_scipy_sparse(sparse.coo_array(x)),
    ],
)
def test_sparse_formats_give_the_same_suprema(convert):
    expected = 2 * np.linalg.norm(SIGNS @ X, axis=1) / len(X)
    np.testing.assert_allclose(rj.suprema(rj.Linear(), convert(X), SIGNS), expected, rtol=1e-5)


@pytest.mark.parametrize("name", ["l1", "finite", "rbf", "polynomial"])
@pytest.mark.parametrize("x", [X > 0, (40 * X).clip(-128, 127).astype(np.int8), 0 * X])
def test_sparse_integers_and_zeros_give_the_dense_estimate(name, x):
    actual = rj.rademacher(CLASSES[name], sparse.csr_array(x), key=0, draws=16)
    assert_estimates_agree(actual, rj.rademacher(CLASSES[name], x, key=0, draws=16))


def test_sparse_input_is_not_modified_or_shared():
    values = create_unsorted_duplicates(X)
    indices = values.indices.copy()
    rj.suprema(rj.Linear(), values, SIGNS)
    np.testing.assert_array_equal(values.indices, indices)
    values = sparse.csr_array(X)
    cls = rj.Finite(values)
    values.data[:] = 0
    np.testing.assert_allclose(rj.suprema(cls, X, SIGNS), rj.suprema(rj.Finite(), X, SIGNS), 1e-6)


@pytest.mark.parametrize("value", [np.nan, -np.inf, 1e35, 1j])
def test_invalid_sparse_entry_gets_the_dense_message(value):
    x = X.astype(type(value))
    x[3, 0] = value
    with pytest.raises((ValueError, TypeError)) as expected:
        rj.upper_bound(rj.Linear(), x)
    with pytest.raises(expected.type) as actual:
        rj.upper_bound(rj.Linear(), sparse.csc_array(x))
    assert str(actual.value) == str(expected.value)


def test_sparse_rows_can_be_stacked_but_not_densified():
    rows = convert_to_sparse_rows("x", sparse.csr_array(X))
    np.testing.assert_array_equal(sparse.hstack([rows, rows]).toarray(), np.hstack([X, X]))
    with pytest.raises(TypeError, match="must not be converted"):
        np.asarray(rows)


def test_sparse_index_out_of_range_is_rejected():
    with pytest.raises(ValueError, match="indices must lie between 0 and 2"):
        rj.upper_bound(rj.Linear(), sparse.csr_array(([1.0], [7], [0, 1]), (1, 3)))


@pytest.mark.parametrize("cls", [rj.Stumps(), rj.Linear() + rj.Stumps(), rj.Kernel(jnp.dot)])
def test_dense_only_class_names_the_sparse_classes(cls):
    with pytest.raises(TypeError, match=r"x.toarray\(\).*Linear, Finite"):
        rj.upper_bound(cls, sparse.csr_array(X))


@pytest.mark.parametrize("row_count", [40, 300])
def test_sparse_gram_matrix_is_checked_and_measured(row_count):
    features = sparse.csr_array(create_sample(row_count, 200, 0.02, offset=0))
    gram = features @ features.T
    actual = rj.rademacher(rj.Kernel(rj.Precomputed()), gram, key=0, draws=70)
    expected = rj.rademacher(rj.Kernel(rj.Precomputed()), gram.toarray(), key=0, draws=70)
    assert_estimates_agree(actual, expected)
    with pytest.raises(ValueError, match="not positive semidefinite"):
        rj.Precomputed(gram - 0.9 * sparse.diags_array(gram.diagonal()))
    with pytest.raises(ValueError, match="not symmetric"):
        rj.Precomputed(sparse.triu(gram))


@pytest.mark.parametrize("cls", [rj.Linear(), rj.Finite(), rj.Kernel(rj.Laplacian(0.1))])
def test_sparse_memory_is_independent_of_the_column_count(cls):
    rows = sparse.csr_array(X)
    wide = sparse.csr_array((rows.data, rows.indices * np.int64(2**35), rows.indptr), (40, 2**40))
    tracemalloc.start()
    actual = rj.suprema(cls, wide, SIGNS)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 2**26
    np.testing.assert_allclose(actual, rj.suprema(cls, X, SIGNS), rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("create_class", [rj.Linear, lambda gamma: rj.Kernel(rj.RBF(gamma))])
def test_sparse_sample_is_closed_over_under_jit(create_class):
    def compute_values(scale, signs):
        cls, rows = create_class(scale), sparse.csr_array(X)
        return rj.suprema(cls, rows, signs), rj.upper_bound(cls, rows)

    actual = jax.jit(compute_values)(0.5, SIGNS)
    np.testing.assert_allclose(actual[0], rj.suprema(create_class(0.5), X, SIGNS), rtol=1e-5)
    np.testing.assert_allclose(actual[1], rj.upper_bound(create_class(0.5), X), rtol=1e-5)


@pytest.mark.slow
def test_composite_of_sparse_linear_attains_the_supremum(monkeypatch):
    monkeypatch.setattr(sparse_affine, "MAX_CHUNK_ENTRIES", 5)
    # No row has two entries, so in a box each weight is optimized separately.
    cls = rj.compose(jnp.tanh, rj.Linear(norm="inf"), lipschitz=1.0)
    x = np.kron(np.eye(8), [[0.5, 0], [0.5, 0], [0.5, 0]])
    signs, rows = SIGNS[:, :24], sparse.csr_array(x)
    expected = np.tanh(0.5) * abs(signs.reshape(6, 8, 3).sum(2)).sum(1) / 24
    np.testing.assert_allclose(rj.suprema(cls, rows, signs, convention="mohri"), expected, 1e-3)
    np.testing.assert_allclose(rj.upper_bound(cls, rows), rj.upper_bound(cls, x), rtol=1e-5)
