"""A certificate on sparse rows equals the one on the same rows made dense."""

import tracemalloc

import equinox as eqx
import jax
import numpy as np
import pytest
from scipy import sparse
from sklearn import (
    base,
    decomposition,
    ensemble,
    feature_selection,
    linear_model,
    neural_network,
    preprocessing,
    svm,
    tree,
)
from sklearn.pipeline import make_pipeline

import radjax as rj
from radjax._certificates.codes import arithmetic_coder
from radjax._core import tables
from radjax._dependence.tables import convert_to_comparable_table
from tests.support.documents import draw_documents

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

MODELS = {
    "logistic": linear_model.LogisticRegression(),
    "rbf": svm.SVC(),
    "tree": tree.DecisionTreeClassifier(max_depth=3, random_state=0),
    "scaled-forest": make_pipeline(
        preprocessing.MaxAbsScaler(copy=False),
        ensemble.ExtraTreesClassifier(5, max_depth=3, random_state=0),
    ),
    "selected": make_pipeline(
        preprocessing.StandardScaler(with_mean=False),
        feature_selection.SelectKBest(k=5),
        preprocessing.MaxAbsScaler(),
        svm.LinearSVC(),
    ),
    "svd": make_pipeline(
        decomposition.TruncatedSVD(8, random_state=0),
        preprocessing.StandardScaler(),
        linear_model.RidgeClassifier(),
    ),
    "linear-svc": svm.SVC(kernel="linear"),
    "polynomial": svm.SVC(kernel="poly", degree=2, coef0=1),
    "scaled-rbf": make_pipeline(preprocessing.StandardScaler(with_mean=False), svm.SVC()),
    "tanh": neural_network.MLPClassifier((4,), "tanh", max_iter=30, random_state=0),
    "boosting": ensemble.AdaBoostClassifier(n_estimators=5, random_state=0),
}
QUICK_MODELS = "logistic", "rbf", "scaled-forest"


def draw_rows(rng, class_count=2, row_count=700):
    """Signed rows, some of them empty, with one column that is mostly stored."""
    x = rng.normal(size=(row_count, 30)) * (rng.random((row_count, 30)) < 0.2)
    x[:, 0] = rng.normal(size=row_count)
    x[::100] = 0
    y = np.digitize(x[:, 0] + x[:, 1], [0.1] if class_count == 2 else [-0.5, 0.5])
    return sparse.csr_array(x), y


def assert_same_certificate(model, x, y, rtol=1e-7, **options):
    expected = rj.certify(model, x.toarray(), y, **options)
    actual = rj.certify(model, x, y, **options)
    assert actual.candidates == pytest.approx(expected.candidates, rel=rtol)
    assert actual.terms == pytest.approx(expected.terms, rel=rtol)
    return actual


def create_wide_model(rng, column_count, class_count):
    model = linear_model.LogisticRegression()
    model.coef_ = rng.normal(size=(class_count, column_count))
    model.intercept_ = np.zeros(class_count)
    model.classes_ = np.arange(class_count)
    return model


@pytest.mark.parametrize("class_count", [pytest.param(2, marks=pytest.mark.slow), 3])
@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=() if name in QUICK_MODELS else pytest.mark.slow) for name in MODELS],
)
def test_sklearn_certificate_equals_dense_certificate(name, class_count, rng):
    x, y = draw_rows(rng, class_count)
    assert_same_certificate(base.clone(MODELS[name]).fit(x.copy(), y), x, y)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["stump", "network"])
def test_sampled_complexity_equals_dense_value(name, rng):
    x, y = draw_rows(rng, row_count=400)
    x = sparse.hstack([x, sparse.csr_array((400, 3))])
    model = [np.outer(np.arange(33) < 2, [1, -1]), np.array([[1.0], [-1.0]])]
    if name == "stump":
        model = tree.DecisionTreeClassifier(max_depth=1).fit(x, y)
    assert_same_certificate(model, x, y, rtol=1e-4, draws=64)


@pytest.mark.parametrize("groups", [np.arange(700) % 260, rj.TimeBlocks(size=6, gap=1)])
def test_grouped_network_certificate_equals_dense_certificate(groups, rng):
    x, y = draw_rows(rng)
    weights = [np.outer(np.arange(30) < 2, [1, -1]), np.array([[1.0], [-1.0]])]
    assert "l1 path-norm margin" in assert_same_certificate(weights, x, y, groups=groups).candidates


def test_tied_scores_are_treated_as_on_dense_rows(rng):
    x, _ = draw_documents(rng, 800, 40, 4)
    weights = rng.integers(-1, 2, (40, 3))
    assert_same_certificate(weights, x.astype(np.uint8), (x @ weights).argmax(1))


def test_rbf_scores_keep_precision_with_an_offset_column(rng):
    x, y = draw_rows(rng)
    x = sparse.csr_array(x.toarray() + 1e6 * (np.arange(30) == 0))
    assert_same_certificate(svm.SVC(gamma=0.3).fit(x, y), x, y)


def test_sparse_coefficients_are_read(rng):
    x, y = draw_rows(rng)
    model = linear_model.SGDClassifier(penalty="l1", alpha=0.01, random_state=0).fit(x, y)
    expected = rj.certify(model, x.toarray(), y).bound
    assert rj.certify(model.sparsify(), x, y).bound == pytest.approx(expected)
    assert rj.certify([model.coef_.T, model.intercept_], x, y).bound == pytest.approx(expected)


@pytest.mark.parametrize(
    "name", ["svc", "centered", pytest.param("equinox", marks=pytest.mark.slow)]
)
def test_dense_only_model_is_called_on_tiles(name, rng, monkeypatch):
    monkeypatch.setattr(tables, "MAX_TILE_ENTRIES", 9000)
    x, y = draw_rows(rng)
    if name == "equinox":
        model = eqx.nn.MLP(30, 2, 4, 1, jax.nn.tanh, key=jax.random.key(0))
    else:
        steps = [preprocessing.StandardScaler(), MODELS["tree"]] if name == "centered" else []
        model = base.clone(make_pipeline(*steps or [svm.SVC()])).fit(x.toarray(), y)
    assert_same_certificate(
        model, x, y, holdout=draw_rows(rng), groups=np.arange(700) // 2, holdout_groups="rows"
    )


def test_robust_scaler_with_centering_is_rejected(rng):
    x, y = draw_rows(rng)
    model = make_pipeline(preprocessing.RobustScaler(), svm.LinearSVC()).fit(x.toarray(), y)
    with pytest.raises(TypeError, match="with_centering=False"):
        rj.certify(model, x, y)


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "lil", "dok", "bsr"])
@pytest.mark.parametrize("suffix", ["matrix", "array"])
def test_black_box_receives_the_type_of_x(layout, suffix, rng):
    container = getattr(sparse, f"{layout}_{suffix}")
    (x, y), (x_test, y_test) = draw_rows(rng, row_count=100), draw_rows(rng, row_count=100)

    def predict(rows):
        assert type(rows) is container
        return rows @ (np.arange(30) < 2) > 0.1

    certificate = rj.certify(predict, container(x), y, holdout=(container(x_test), y_test))
    assert certificate.holdout_error == 0


def test_duplicate_entries_are_summed_without_modifying_x(rng):
    x, y = draw_rows(rng, 3)
    model = base.clone(MODELS["tree"]).fit(x, y)
    indices, indptr = np.repeat(x.indices, 2).astype(np.int64), 2 * x.indptr.astype(np.int64)
    split = sparse.csr_array((np.repeat(x.data / 2, 2), indices, indptr), x.shape)
    assert rj.select([model], split, y).bound == rj.certify(model, x, y).bound
    assert split.nnz == 2 * x.nnz


@pytest.mark.slow
def test_peak_memory_is_proportional_to_entries_and_weights(rng):
    x, y = draw_documents(rng, 6000, 200_000, 40)
    model = create_wide_model(rng, 200_000, 3)
    tracemalloc.start()
    try:
        rj.certify(model, x[:4000], y[:4000], holdout=(x[4000:], y[4000:]))
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 10 * (model.coef_.nbytes + x.data.nbytes)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["logistic", "tree", "rbf"])
def test_compressed_certificate_equals_dense_certificate(name, rng):
    x, y = draw_rows(rng, 3, 300)
    model = base.clone(MODELS[name]).fit(x, y)
    compressed = assert_same_certificate(model, x, y, compress=True).model
    np.testing.assert_array_equal(compressed.predict(x), compressed.predict(x.toarray()))
    assert_same_certificate(compressed, x, y)


@pytest.mark.slow
def test_wide_compressed_model_decodes_and_counts_its_columns(rng):
    x, _ = draw_documents(rng, 1000, 10**5, 40)
    weights = 1e-3 * rng.normal(size=10**5)
    weights[np.argsort(-x.sum(0))[:2]] = 1, -2
    y = (x @ weights > 0.5).astype(int)
    certificate = rj.certify([weights, -0.5], x, y, compress=True)
    decoded = rj.decode(certificate.model.code, 10**5, 2)
    assert 1 - decoded.score(x, y) < certificate.bound < 0.15
    assert certificate.model.bits > np.log2(10**5 * (10**5 - 1) / 2)


@pytest.mark.parametrize("prior", [(2, 1), (4, 4), (1, 1)])
@pytest.mark.parametrize("true_indices", [[], [0, 1], [700, 701, 2999], range(5, 3000, 97)])
def test_flag_runs_give_the_codeword_of_single_flags(prior, true_indices, monkeypatch):
    flags = np.isin(np.arange(3000), true_indices)

    def encode_flags():
        encoder = arithmetic_coder.ArithmeticEncoder()
        encoder.code_flags(lambda: flags, 3000, prior)
        return encoder.build_codeword()

    expected = encode_flags()
    monkeypatch.setattr(arithmetic_coder, "MAX_UNSKIPPED_FLAGS", 0)
    assert encode_flags() == expected
    decoded = arithmetic_coder.ArithmeticDecoder(expected).code_flags(pytest.fail, 3000, prior)
    np.testing.assert_array_equal(decoded, flags)


def test_column_count_past_the_limit_allocates_no_weights(rng):
    columns = rng.integers(2**40, size=300)
    x = sparse.csr_array((np.ones(300), columns, np.arange(301)), (300, 2**40))
    y = rng.integers(2, size=300)
    with pytest.raises(TypeError, match="1,099,511,627,776 columns"):
        rj.certify(np.ones(2), x, y)
    assert convert_to_comparable_table(x).shape[1] < 2**25
