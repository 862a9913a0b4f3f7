"""Dependent rows give a valid bound or an error, and independent rows keep their bound.

The risk for noise labels is 0.5.
"""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats
from sklearn import datasets, linear_model, neighbors, svm, tree

import radjax as rj


def fit_tree(x, y, **options):
    return tree.DecisionTreeClassifier(random_state=0, **options).fit(x, y)


def draw_noise(rng, row_count, feature_count=5):
    return rng.normal(size=(row_count, feature_count)), rng.integers(2, size=row_count)


def draw_rule(rng, row_count, feature_count=3):
    x = rng.normal(size=(row_count, feature_count))
    return x, ((x[:, 0] > 0) ^ (rng.random(row_count) < 0.05)).astype(int)


def create_network(rng, feature_count=3):
    unit = np.eye(feature_count)[0] + 0.01 * rng.normal(size=feature_count)
    return [(np.column_stack([unit, -unit]), np.zeros(2)), (np.array([[1.0], [-1.0]]), np.zeros(1))]


# Each takes x and y, and needs independent rows.
CALLS = {
    "certify": lambda x, y, **options: rj.certify(fit_tree(x, y, max_depth=3), x, y, **options),
    "select": lambda x, y, **options: rj.select([fit_tree(x, y, max_depth=1)], x, y, **options),
    "monitor": rj.Monitor,
    "expected": lambda x, y, **options: rj.rademacher(
        rj.Stumps(), x, key=0, draws=16, **options
    ).expected(),
    "theorem": lambda x, y, **options: rj.bounds.classification(
        0.1, rj.rademacher(rj.Stumps(), x, key=0, draws=16, **options)
    ),
}
REPEATS = {
    "adjacent": lambda rng: np.repeat(np.arange(200), 20),
    "tiled": lambda rng: np.tile(np.arange(200), 20),
    "resampled": lambda rng: rng.integers(200, size=4000),
}
pytestmark = pytest.mark.filterwarnings("ignore::radjax.VacuousWarning")


@pytest.mark.parametrize("order", REPEATS)
@pytest.mark.parametrize("is_binary", [False, True])
def test_tree_on_copies_has_the_bound_of_the_distinct_rows(order, is_binary, rng):
    (x, y), rows = draw_noise(rng, 200, 30), REPEATS[order](rng)
    x = 1.0 * (x > 0) if is_binary else x
    model = fit_tree(x, y)
    certificate = rj.certify(model, x[rows], y[rows])
    assert (
        certificate.bound == pytest.approx(rj.certify(model, x, y).bound, rel=0.02)
        and certificate.bound > 0.5
    )
    assert sum(certificate.terms.values()) == pytest.approx(certificate.bound)
    assert rj.certify(model, x[rows], y[rows], groups="rows").bound < 0.25
    assert rj.certify(model, x[rows], y[rows], compress=True).bound > 0.5
    with pytest.raises(ValueError, match="duplicates.*groups="):
        CALLS["expected"](x[rows], None)


def test_equal_counts_reveal_copies_of_discrete_rows(rng):
    x, y = rng.integers(2, size=(200, 6)), rng.integers(2, size=200)
    assert rj.certify(fit_tree(x, y), np.tile(x, (20, 1)), np.tile(y, 20)).bound > 0.5


@pytest.mark.parametrize("order", REPEATS)
@pytest.mark.parametrize("call", CALLS)
def test_jittered_copies_are_rejected_until_they_are_grouped(call, order, rng):
    (x, y), rows = draw_noise(rng, 200), REPEATS[order](rng)
    x, y = x[rows] + 1e-3 * rng.normal(size=(4000, 5)), y[rows]
    with pytest.raises(ValueError, match="not independent.*groups="):
        CALLS[call](x, y)
    if call == "certify":
        assert rj.certify(fit_tree(x, y), x, y, groups=rows).bound > 0.5


def test_monitor_on_copies_has_the_bound_of_the_distinct_rows(rng):
    x, y = draw_noise(rng, 40, 60)
    weights = np.linalg.lstsq(x, 2.0 * y - 1)[0]
    expected, metrics = (
        rj.Monitor(x, y)(weights),
        rj.Monitor(np.repeat(x, 100, 0), np.repeat(y, 100))(weights),
    )
    assert metrics["bound"] > 0.5
    metrics["penalty"] *= 10  # it is that of all the rows
    assert jax.tree.map(float, metrics) == pytest.approx(
        jax.tree.map(float, expected), rel=1e-3, abs=1e-5
    )


@pytest.mark.parametrize("call", CALLS)
def test_random_walk_is_rejected(call, rng):
    x, y = rng.normal(size=(1000, 4)).cumsum(0), np.cumsum(rng.random(1000) < 0.02) % 2
    with pytest.raises(ValueError, match=r"adjacent rows.*groups=rj\.TimeBlocks"):
        CALLS[call](x, y)
    assert CALLS[call](x, y, groups=rj.TimeBlocks(size=1, gap=99)) is not None


@pytest.mark.parametrize("period", [1, 250])
def test_sorted_clock_column_does_not_hide_a_random_walk(period, rng):
    x = np.column_stack([np.arange(1000) // period, rng.normal(size=(1000, 3)).cumsum(0)])
    with pytest.raises(ValueError, match="adjacent rows"):
        CALLS["certify"](x, rng.integers(2, size=1000))


def test_persistent_labels_and_a_dependent_holdout_are_rejected(rng):
    x, y = draw_noise(rng, 2000)
    with pytest.raises(ValueError, match="share a label"):
        CALLS["certify"](x, np.cumsum(rng.random(2000) < 0.05) % 2)
    with pytest.raises(ValueError, match="holdout_groups=rj.TimeBlocks"):
        CALLS["certify"](x, y, holdout=(rng.normal(size=(500, 5)).cumsum(0), y[:500]))


DATES = pd.date_range("2020-01-01", periods=100)


@pytest.mark.parametrize(
    "index", [DATES, DATES.to_period("D"), pd.MultiIndex.from_arrays([[1] * 100, DATES])]
)
@pytest.mark.parametrize("call", CALLS)
def test_index_of_dates_is_dependence(call, index, rng):
    x, y = draw_noise(rng, 100)
    with pytest.raises(ValueError, match=r"Index.*groups=rj\.TimeBlocks"):
        CALLS[call](pd.DataFrame(x, index), y)
    assert CALLS[call](pd.DataFrame(x, index), y, groups="rows") is not None


@pytest.mark.parametrize("call", ["certify", "select", "monitor"])
def test_misaligned_pandas_rows_are_rejected(call, rng):
    x, y = draw_noise(rng, 300)
    x, y = pd.DataFrame(x), pd.Series(y)
    with pytest.raises(ValueError, match=r"different pandas indexes.*\.loc\[x\.index\]"):
        CALLS[call](x.sort_values(0), y.sort_values())
    with pytest.raises(ValueError, match="x_test and y_test have different"):
        CALLS[call](x[:200], y[:200], holdout=(x[200:], y[200:].sort_values()))
    rows = rng.permutation(300)[:200]
    assert CALLS[call](pd.DataFrame(x.to_numpy()[rows]), y[rows]) is not None


@pytest.mark.parametrize("call", CALLS)
def test_saved_index_is_rejected(call, rng):
    x, y = draw_noise(rng, 300, 2)
    with pytest.raises(ValueError, match="index_col=0"):
        CALLS[call](
            pd.DataFrame({"Unnamed: 0": np.arange(300), "a": x[:, 0], "b": x[:, 1]}), np.sort(y)
        )


def test_unnamed_row_numbers_are_rejected_only_if_they_reveal_the_labels(rng):
    x, y = draw_noise(rng, 1000, 2)
    x, rows = np.column_stack([x, np.arange(1000)]), rng.permutation(1000)[:700]
    with pytest.raises(ValueError, match="column 2 of x numbers the rows"):
        CALLS["certify"](x[rows], np.sort(y)[rows])
    assert CALLS["certify"](x[rows], y[rows]).bound > 0.5


@pytest.mark.parametrize("jitter", [0, 1e-3])
def test_oversampling_before_the_split_is_rejected(jitter, rng):
    x, y = rng.normal(size=(1000, 5)), (np.arange(1000) < 100).astype(int)
    rows = rng.permutation(np.append(np.arange(1000), rng.integers(100, size=800)))
    x, y = x[rows] + jitter * rng.normal(size=(1800, 5)), y[rows]
    with pytest.raises(ValueError, match="held-out rows are.*holdout_groups="):
        rj.certify(fit_tree(x[:1200], y[:1200]), x[:1200], y[:1200], holdout=(x[1200:], y[1200:]))


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array, pd.DataFrame])
def test_leaked_rows_are_excluded_from_the_holdout(convert, rng):
    x, y = draw_noise(rng, 360, 100)
    model = neighbors.KNeighborsClassifier(1).fit(x[:200], y[:200])

    def certify_holdout(first):
        return rj.certify(model, convert(x[:200]), y[:200], holdout=(convert(x[first:]), y[first:]))

    assert certify_holdout(160).bound == certify_holdout(200).bound > 0.5
    assert "40 held-out rows are also training rows" in " ".join(certify_holdout(160).assumptions)


def test_few_leaked_rows_of_a_rare_label_count_as_errors(rng):
    x, y = rng.normal(size=(2000, 5)), (np.arange(2000) < 10).astype(int)
    holdout_rows = np.append(np.arange(1000, 2000), np.tile(np.arange(10), 3))
    model = neighbors.KNeighborsClassifier(1).fit(x[:1000], y[:1000])
    certificate = rj.certify(model, x[:1000], y[:1000], holdout=(x[holdout_rows], y[holdout_rows]))
    assert certificate.bound > certificate.holdout_error + 30 / 1030


def test_augmented_training_rows_leave_the_holdout_bound(rng):
    (x, y), holdout = draw_rule(rng, 200), draw_rule(rng, 300)
    x, y = np.tile(x, (10, 1)) + 1e-3 * rng.normal(size=(2000, 3)), np.tile(y, 10)
    certificate = CALLS["certify"](x, y, holdout=holdout)
    assert (
        list(certificate.candidates) == ["holdout"] and "near duplicates" in certificate.explain()
    )


@pytest.mark.parametrize("jitter", [1e-12, 1e-8])
def test_tiny_jitter_does_not_hide_copies(jitter, rng):
    (x, y), rows = draw_noise(rng, 200), rng.integers(200, size=4000)
    with pytest.raises(ValueError, match="near duplicates"):
        CALLS["certify"](x[rows] + jitter * rng.normal(size=(4000, 5)), y[rows])


@pytest.mark.parametrize("call", CALLS)
def test_new_identifier_does_not_hide_copies(call, rng):
    (x, y), rows = draw_noise(rng, 200), rng.integers(200, size=4000)
    with pytest.raises(ValueError, match="near duplicates"):
        CALLS[call](np.column_stack([x[rows], np.arange(4000)]), y[rows])


@pytest.mark.parametrize(("levels", "feature_count"), [(2, 12), (8, 4), (20, 3)])
def test_discrete_features_hide_neither_oversampling_nor_a_leak(levels, feature_count, rng):
    x, y = rng.integers(levels, size=(1600, feature_count)), (np.arange(1600) < 100).astype(int)
    training_rows, holdout_rows = np.split(
        rng.permutation(np.append(np.arange(1000), rng.integers(100, size=800))), [1350]
    )
    with pytest.raises(ValueError, match="also training rows"):
        CALLS["certify"](
            x[training_rows], y[training_rows], holdout=(x[holdout_rows], y[holdout_rows])
        )
    y = rng.integers(2, size=1600)
    model = neighbors.KNeighborsClassifier(1).fit(x[:800], y[:800])
    assert rj.certify(model, x[:800], y[:800], holdout=(x[600:], y[600:]), delta=0.001).bound > 0.5


def test_time_blocks_need_rows_that_were_split_by_date(rng):
    x, y = draw_noise(rng, 100)
    x, rows, blocks = pd.DataFrame(x, DATES), rng.permutation(100), rj.TimeBlocks(5)
    with pytest.raises(ValueError, match="not in order"):
        CALLS["certify"](x.iloc[rows], y[rows], groups=blocks)
    with pytest.raises(ValueError, match="overlap the training rows' dates"):
        CALLS["certify"](x[::2], y[::2], holdout=(x[1::2], y[1::2]), groups=blocks)
    assert (
        CALLS["certify"](x[:60], y[:60], holdout=(x[60:], y[60:]), groups=blocks).holdout_rows == 8
    )


def test_single_drifting_feature_is_rejected(rng):
    x, y = draw_noise(rng, 1000)
    with pytest.raises(ValueError, match="in 1 of the 6 features"):
        CALLS["certify"](np.column_stack([x, rng.normal(size=1000).cumsum()]), y)
    with pytest.raises(ValueError, match="column 5 of x numbers the rows"):
        CALLS["certify"](np.column_stack([x, np.linspace(-1.7, 1.7, 1000)]), np.sort(y))


def test_copies_are_found_in_a_table_a_gram_matrix_and_sparse_rows(rng):
    rows, placeholder, table = (
        rng.integers(100, size=1000),
        np.arange(1000),
        rng.normal(size=(100, 50)),
    )
    for cls, x in [
        (rj.hull(rj.Finite(table[rows])), placeholder),
        (rj.Kernel(rj.Precomputed(table[rows] @ table[rows].T)), placeholder),
        (rj.Linear(), (rng.random((100, 3000)) < 0.003)[rows]),
    ]:
        with pytest.raises(ValueError, match="duplicates"):
            rj.rademacher(cls, x, key=0, draws=8).expected((-100, 100))


def list_ordinary_samples():
    rng = np.random.default_rng(0)
    for name, (x, y) in {
        "penguins": rj.datasets.penguins(),
        "iris": datasets.load_iris(return_X_y=True),
    }.items():
        yield name, x, y
        for column in range(4):
            order = np.argsort(x[:, column], kind="stable")
            yield f"{name} by column {column}", x[order], y[order]
    yield (
        "sorted clusters",
        *datasets.make_blobs(600, 5, centers=6, cluster_std=0.2, shuffle=False, random_state=0),
    )
    x, y = datasets.make_blobs(6000, 5, centers=3, shuffle=False, random_state=0)
    for name, key in {
        "a coarse column": rng.integers(10, size=6000),
        "a fine one": rng.integers(500, size=6000),
    }.items():
        order = np.argsort(key, kind="stable")
        yield f"sorted by label, then by {name}", np.column_stack([x, key])[order], y[order]
    x, y = draw_rule(rng, 1000)
    rows = np.append(np.arange(1000), rng.integers(1000, size=8))
    yield "a few duplicates", x[rows], y[rows]
    discrete = {
        "binary": rng.integers(2, size=(3000, 4)),
        "twelve binary": rng.integers(2, size=(3000, 12)),
        "one-hot": np.hstack([np.eye(4)[rng.integers(4, size=3000)] for _ in range(3)]),
        "ratings": np.digitize(
            rng.normal(size=(3000, 1)) + rng.normal(size=(3000, 6)), [-2, -0.7, 0.7, 2]
        ),
        "rounded": rng.normal(size=(3000, 2)).round(1),
    }
    for name, x in discrete.items():
        yield name, x, (x[:, 0] > x[:, 0].mean()) ^ (rng.random(3000) < 0.05)
    age = rng.integers(18, 80, 3000)
    yield "age and its square", np.column_stack([age, age**2]), age > 50
    x = np.log1p(rng.poisson(5, (3000, 1)))
    yield "logarithms of counts", x, x[:, 0] > 1.8
    x = np.column_stack([rng.integers(2, size=(500, 8)), rng.lognormal(0, 2, 500)])
    yield "flags and a skewed amount", x, x[:, 0] > 0
    x = np.column_stack(
        [np.eye(40)[np.sort(rng.integers(40, size=1000))], rng.normal(size=(1000, 2))]
    )
    yield "sorted by a one-hot category", x, x[:, -1] > 0
    x = rng.integers(2, size=(3000, 6))
    yield "parity", x, x.sum(1) % 2
    x = discrete["binary"][np.lexsort(discrete["binary"].T)]
    yield "sorted by every column", x, x[:, 3]


@pytest.mark.further_cases_slow
@pytest.mark.parametrize(
    ("x", "y"), [pytest.param(x, y, id=name) for name, x, y in list_ordinary_samples()]
)
def test_ordinary_rows_keep_their_bounds(x, y, rng):
    for call in ("certify", "expected", "theorem"):
        results = [CALLS[call](x, y, groups=groups) for groups in (None, "rows")]
        default, declared = (np.max(getattr(result, "bound", result)) for result in results)
        assert declared <= default <= 1.03 * declared
    is_holdout = rng.random(len(x)) < 0.3
    holdout, training = (x[is_holdout], y[is_holdout]), (x[~is_holdout], y[~is_holdout])
    default, declared = (
        CALLS["certify"](*training, holdout=holdout, groups=groups).bound
        for groups in (None, "rows")
    )
    assert declared <= default <= 1.05 * declared


MODELS = {
    "tree": lambda x, y, rng: fit_tree(x, y, max_depth=1),
    "linear": lambda x, y, rng: linear_model.LogisticRegression().fit(x, y),
    "kernel": lambda x, y, rng: svm.SVC().fit(x[::10], y[::10]),
    "network": lambda x, y, rng: create_network(rng),
}


@pytest.mark.further_cases_slow
@pytest.mark.parametrize("name", MODELS)
def test_groups_of_near_copies_give_the_bounds_of_their_originals(name, rng):
    x, y = draw_rule(rng, 500)
    model, rows = MODELS[name](x, y, rng), np.append(np.arange(500), rng.integers(100, size=1500))
    jittered = x[rows] + 1e-6 * rng.normal(size=(2000, 3))
    expected, certificate = (
        rj.certify(model, x, y, draws=1),
        rj.certify(model, jittered, y[rows], groups=rows),
    )
    assert certificate.n == 500 and certificate.training_error == pytest.approx(
        expected.training_error
    )
    assert "500 training groups" in certificate.explain()
    for theorem, bound in certificate.candidates.items():
        assert (
            0.99 * expected.candidates[theorem] <= bound <= 1.25 * expected.candidates[theorem]
        ), theorem
    assert (
        rj.certify(model, x[rows], y[rows], groups=rows, draws=1).candidates == expected.candidates
    )
    assert 0.05 < rj.certify(model, jittered, y[rows], groups=rows, compress=True).bound < 0.3


@pytest.mark.further_cases_slow
@pytest.mark.parametrize("name", ["linear", "network"])
def test_monitor_with_groups_agrees_with_certify(name, rng):
    (x, y), holdout, groups = draw_rule(rng, 3000), draw_rule(rng, 50), rng.geometric(0.002, 3000)
    model = create_network(rng) if name == "network" else np.array([1.0, 0.1, 0.0])
    holdout_identifiers = -1 - (np.arange(50) > 9)
    metrics = rj.Monitor(
        x, y, groups=groups, holdout=holdout, holdout_groups=holdout_identifiers, estimate=True
    )(model)
    certificate = rj.certify(model, x, y, groups=groups)
    expected = min(
        bound for theorem, bound in certificate.candidates.items() if "margin" in theorem
    )
    assert expected <= metrics["bound"] <= 1.01 * expected
    assert metrics["training_error"] == pytest.approx(certificate.training_error, rel=1e-4)
    with_holdout = rj.certify(
        model, x, y, groups=groups, holdout=holdout, holdout_groups=holdout_identifiers
    )
    assert metrics["holdout_error"] == pytest.approx(with_holdout.holdout_error, rel=1e-4)
    assert metrics["complexity_from_below"] > 0


def test_grouped_holdout_has_the_kl_bound_on_its_mean_error(rng):
    (x, y), (x_test, y_test), groups = (
        draw_rule(rng, 50),
        draw_rule(rng, 600),
        rng.integers(100, 200, 600),
    )
    options = {"holdout": (x_test, y_test), "holdout_groups": groups}
    certificate = rj.certify(lambda rows: (rows[:, 0] > 0).astype(int), x, y, **options)
    errors = pd.Series((x_test[:, 0] > 0) != y_test).groupby(groups).mean()
    assert certificate.holdout_rows == len(errors) and certificate.holdout_error == pytest.approx(
        errors.mean()
    )
    divergence = stats.entropy(
        [errors.mean(), 1 - errors.mean()], [certificate.bound, 1 - certificate.bound]
    )
    assert len(errors) * divergence == pytest.approx(np.log(20))


def test_blocks_subtract_their_mixing_from_delta(rng):
    (x, y), holdout = draw_rule(rng, 1010), draw_rule(rng, 500)
    model, blocks = np.array([1.0, 0.0, 0.0]), rj.TimeBlocks(5, 5, 1e-4)
    certificate = rj.certify(model, x, y, groups=blocks)
    assert certificate.n == 101 and certificate.delta == 0.05
    assert certificate.bound == pytest.approx(
        rj.certify(model, x, y, groups=rj.TimeBlocks(5, 5), delta=0.04).bound
    )
    assert (
        "assumed independent" in rj.certify(model, x, y, groups=rj.TimeBlocks(5, 5)).assumptions[0]
    )
    expected = rj.certify(model, x, y, groups=rj.TimeBlocks(5, 5), holdout=holdout, delta=0.035)
    assert rj.certify(model, x, y, groups=blocks, holdout=holdout).bound == pytest.approx(
        expected.bound
    )
    with pytest.raises(ValueError, match="longer gap"):
        rj.Monitor(x, y, groups=rj.TimeBlocks(5, 5, 1e-3))


def test_holdout_groups_must_be_given_and_new(rng):
    (x, y), holdout, groups = draw_rule(rng, 100), draw_rule(rng, 40), np.arange(100) // 4
    with pytest.raises(ValueError, match="needs holdout_groups="):
        CALLS["certify"](x, y, groups=groups, holdout=holdout)
    with pytest.raises(ValueError, match=r"5 identifiers are in both.*20, 21"):
        CALLS["certify"](x, y, groups=groups, holdout=holdout, holdout_groups=20 + groups[:40])
    with pytest.raises(ValueError, match="holdout=, which is None"):
        CALLS["certify"](x, y, holdout_groups="rows")


def test_estimate_tests_the_rows_as_they_were(rng):
    x = rng.normal(size=(500, 3)).cumsum(0)
    estimate = rj.rademacher(rj.Stumps(), x, key=0, draws=16)
    x[:] = rng.normal(size=x.shape)
    with pytest.raises(ValueError, match="not independent"):
        estimate.expected()
