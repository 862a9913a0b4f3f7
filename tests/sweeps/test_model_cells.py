"""Cells with a model and a loss, generalization measures, or unlabeled rows."""

import csv
import math
from pathlib import Path

import jax
import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsClassifier

import radjax as rj
from radjax._sweeps import config, plan
from radjax._sweeps.reports.figures import iterate_figures, resolve_plots
from radjax._sweeps.training import fit_model
from tests.support.stored_sweeps import write_sweep

SOURCE = """
import os
import numpy as np
import radjax as rj

def fit_ridge(x, y):
    from sklearn.linear_model import Ridge
    return Ridge().fit(x, y)

def fit_neighbors(x, y):
    from sklearn.neighbors import KNeighborsClassifier
    return KNeighborsClassifier().fit(x, y)

def build_weights(x, y, sign=1):
    return {"model": sign * np.array([3.0, 4.0]), "initial_model": np.array([0.0, 4.0])}

def build_aliased_weights(x, y):
    return dict.fromkeys(("model", "initial_model"), np.ones(2))

def build_misspelled_weights(x, y):
    return {"model": np.ones(2), "initial": np.zeros(2)}

def compute_capped_loss(prediction, label, cap=1):
    return abs(prediction - label).clip(max=cap)

def build_loss():
    return rj.losses.Absolute((0, float(os.environ["MAX_LABEL"])))

def measure_error(cell):
    return {"error": np.mean(cell.result.model.predict(cell.x_test) != cell.y_test)}

def build_number():
    return 3
"""
X = np.random.default_rng(0).uniform(-1, 1, (400, 2)).round(4)
SCORES = X @ [3, 4]
PRICES = (500 + 40 * SCORES + np.random.default_rng(1).uniform(-50, 50, 400)).round(2)
PRICE_DATA = {"path": "prices.csv", "label": "label"}
KIND_DATA = {"path": "kinds.csv", "label": "label"}
ABSOLUTE = {"name": "absolute", "target_range": [0, 1000]}
REGRESSION = {"data": PRICE_DATA, "model": {"name": "tree", "leaves": 4}, "loss": ABSOLUTE}
CLASSIFICATION = {"data": KIND_DATA, "model": {"name": "tree", "leaves": 4}}


@pytest.fixture(autouse=True)
def project_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("parts.py").write_text(SOURCE)
    write_table("prices.csv", PRICES)
    write_table("kinds.csv", np.where(SCORES > 0, "yes", "no"))


def write_table(path, labels):
    lines = [f"{a},{b},{label}" for (a, b), label in zip(X, labels, strict=True)]
    Path(path).write_text("\n".join(["a,b,label", *lines]))


def run_sweep(settings):
    results = rj.sweep(settings, "out", cache=False)
    assert not results.failed
    return results


def load_split(settings):
    settings, config_directory = config.load_config(settings, ())
    context = plan.SweepContext(config_directory)
    return context.loader.load(plan.build_plan(settings, context).cells[0].request).split


def test_regression_cell_matches_certify_and_the_test_rows():
    settings = REGRESSION | {"model": "parts:fit_ridge", "grid": {"holdout": [False, True]}}
    x, y, x_test, y_test = load_split(settings)[:4]
    model = Ridge().fit(x, y)
    loss = rj.losses.Absolute((0, 1000))
    for row, holdout in zip(run_sweep(settings).rows, [None, (x_test, y_test)], strict=True):
        assert row["bound"] == rj.certify(model, x, y, loss=loss, holdout=holdout).bound
        assert row["training_loss"] == pytest.approx(abs(model.predict(x) - y).mean())
        assert row["test_loss"] == pytest.approx(abs(model.predict(x_test) - y_test).mean())
        assert row["constant_loss"] == pytest.approx(abs(y - np.median(y)).mean())
        assert not {"training_error", "test_error", "guessing_error"} & row.keys()


def test_standardise_leaves_real_labels_in_their_own_unit():
    split = load_split(REGRESSION | {"data": PRICE_DATA | {"standardise": True}})
    assert sorted([*split.y, *split.y_test]) == sorted(PRICES)
    np.testing.assert_allclose(split.x_test.mean(0), 0, atol=1e-6)


def test_regression_tree_predicts_the_quantile_of_each_leaf():
    split = load_split(REGRESSION)
    loss = rj.losses.Pinball((0, 1000), 0.9)
    tree = fit_model({"name": "tree", "depth": 2, "leaves": None}, split, 0, loss).model
    predictions = tree.predict(split.x)
    for value in np.unique(predictions):
        assert value == np.quantile(split.y[predictions == value], 0.9, method="inverted_cdf")


@pytest.mark.slow
def test_regression_network_minimizes_its_loss_and_contains_the_label_scaling():
    split = load_split(REGRESSION)
    spec = {"steps": 400, "batch": 64, "learning_rate": 0.05, "weight_decay": 0, "penalty": 0}
    for quantile in (0.1, 0.9):
        trained = fit_model(
            spec | {"name": "linear"}, split, 0, rj.losses.Pinball((0, 1000), quantile)
        )
        predictions = jax.vmap(trained.model)(split.x)[:, 0]
        assert np.mean(split.y < predictions) == pytest.approx(quantile, abs=0.03)
        assert abs(jax.vmap(trained.initial_model)(split.x).mean() - 500) < split.y.std()


def test_cost_matrix_follows_the_sorted_labels():
    loss = {"name": "cost-matrix", "costs": [[0, 1], [5, 0]]}
    settings = CLASSIFICATION | {"loss": loss, "model": "parts:fit_neighbors", "holdout": True}
    x, y, x_test, y_test = load_split(settings)[:4]
    is_error = KNeighborsClassifier().fit(x, y).predict(x_test) != y_test
    (row,) = run_sweep(settings).rows
    assert row["test_loss"] == pytest.approx(np.mean(is_error * np.where(y_test == "yes", 5, 1)))
    assert row["test_loss"] > 0


@pytest.mark.slow
def test_loss_function_takes_its_range_from_the_config():
    loss = {"name": "parts:compute_capped_loss", "cap": 30, "value_range": [0, 30]}
    settings = REGRESSION | {"model": "parts:fit_ridge", "loss": loss, "holdout": True}
    x, y, x_test, y_test = load_split(settings)[:4]
    expected = abs(Ridge().fit(x, y).predict(x_test) - y_test).clip(max=30).mean()
    (row,) = run_sweep(settings).rows
    assert row["test_loss"] == pytest.approx(expected)
    assert expected < row["bound"] < 30


def test_model_cell_is_outdated_only_if_its_loss_changes(monkeypatch):
    settings = REGRESSION | {"loss": "parts:build_loss"}
    monkeypatch.setenv("MAX_LABEL", "1000")
    bound = run_sweep(settings).rows[0]["bound"]
    assert run_sweep(settings).ran == 0
    monkeypatch.setenv("MAX_LABEL", "2000")
    assert run_sweep(settings).rows[0]["bound"] > bound


@pytest.mark.slow
def test_measures_are_stored_with_infinity_and_absent_for_a_tree():
    models = [{"name": "parts:build_weights", "sign": sign} for sign in (1, -1)]
    settings = {"data": KIND_DATA, "measures": True, "grid": {"model": [*models, "tree"]}}
    run_sweep(settings | {"plots": ["spectral_norm_over_margin"]})
    results = rj.read_sweep("out")
    correct, negated, tree = results.rows
    x, y = load_split(settings)[:2]
    assert correct["margin_p10"] == pytest.approx(np.quantile(abs(x @ [3, 4]), 0.1), rel=0.05)
    assert correct["distance_from_init"] == pytest.approx(3)
    assert negated["spectral_norm_over_margin"] == math.inf
    assert tree["spectral_norm"] is None
    table = list(csv.DictReader(Path("out/results.csv").read_text().splitlines()))
    assert [row["spectral_norm_over_margin"] for row in table[1:]] == ["inf", ""]
    assert resolve_plots(results) == ([["spectral_norm_over_margin"]], [])


@pytest.mark.slow
def test_untrained_built_in_model_is_at_its_initial_weights():
    model = {"name": "linear", "steps": 20, "batch": 8}
    settings = REGRESSION | {"model": model, "measures": True}
    untrained, trained = run_sweep(settings | {"grid": {"model.learning_rate": [0, 0.1]}}).rows
    assert untrained["distance_from_init"] == 0 < trained["distance_from_init"]
    assert "margin_p10" not in trained


@pytest.mark.parametrize(
    ("function", "message"),
    [("build_aliased_weights", "copy.deepcopy"), ("build_misspelled_weights", "'initial'")],
)
def test_model_function_with_an_invalid_dict_fails_its_cell(function, message):
    (row,) = rj.sweep(CLASSIFICATION | {"model": f"parts:{function}"}, "out", cache=False).failed
    assert message in row["error"]


@pytest.mark.slow
def test_black_box_classifier_is_certified_without_test_labels():
    settings = CLASSIFICATION | {"model": "parts:fit_neighbors", "measure": "parts:measure_error"}
    cells = [settings | {option: True} for option in ("unlabeled", "compress")]
    (original,), (compressed,) = (run_sweep(cell).rows for cell in cells)
    assert "disagreement" in original["theorem"]
    assert "compressed" in compressed["description"]
    for row in (original, compressed):
        assert row["test_error"] == row["measure.error"] < row["bound"] < 0.5


def test_unsupported_model_error_names_the_config_keys():
    settings = CLASSIFICATION | {"model": "parts:fit_neighbors"}
    (row,) = rj.sweep(settings, "out", cache=False).failed
    assert all(f"{key}: true" in row["error"] for key in ("holdout", "unlabeled", "compress"))
    assert "=" not in row["error"]


def test_cell_id_depends_on_a_flag_only_if_it_is_true():
    def get_id(**settings):
        return rj.sweep(CLASSIFICATION | settings, dry_run=True).cells[0]["id"]

    assert get_id() == get_id(measures=False, include_flatness=False, unlabeled=False, loss=None)
    variants = [{}, {"measures": True}, {"measures": True, "include_flatness": True}]
    variants += [{"unlabeled": True}, {"loss": "ramp"}]
    assert len({get_id(**variant) for variant in variants}) == len(variants)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"loss": None}, "data.label: .*needs classes.*write loss:"),
        ({"loss": "ramp"}, "data.label: .*needs classes"),
        ({"loss": "absolute"}, "1 error:\n  loss.target_range: "),
        ({"loss": ABSOLUTE | {"target_range": [0, 500]}}, "loss.target_range: .*outside"),
        ({"data": KIND_DATA}, "loss: .*needs numeric labels.*'no', 'yes'"),
        (
            {"data": "penguins", "loss": {"name": "cost-matrix", "costs": [[0, 1], [1, 0]]}},
            "loss.costs: is for 2 classes, but the data has 3",
        ),
        ({"loss": "parts:compute_capped_loss"}, "loss.value_range: "),
        ({"loss": {"name": "parts:compute_capped_loss", "value_range": 1}}, "loss: value_range"),
        ({"loss": "parts:build_number"}, "loss.name: .*must return a loss"),
        ({"loss": "parts:build_loss"}, "loss: parts:build_loss raised KeyError"),
        ({"measure": True}, "measure: .*'measures', with an s"),
        ({"measures": "parts:fit_ridge"}, "measures: .*'measure', with no s"),
        (
            {"model": None, "class": "linear", "measures": True},
            "measures: is only for cells with a model",
        ),
        ({"include_flatness": True}, "include_flatness: needs classes"),
        ({"unlabeled": True}, "unlabeled: .*error rate"),
        ({"compress": True}, "compress: .*error rate"),
        (
            {"loss": None, "unlabeled": True, "data": KIND_DATA | {"standardise": True}},
            "unlabeled: data.standardise is fitted on the test rows",
        ),
        (
            {"loss": None, "unlabeled": True, "data": KIND_DATA | {"test_rows": 0}},
            "unlabeled: requires test rows",
        ),
    ],
)
def test_invalid_model_config_is_rejected_before_training(changes, message):
    with pytest.raises(ValueError, match=message):
        rj.sweep(REGRESSION | changes, dry_run=True)


def test_real_labels_are_checked_for_missing_value_codes():
    write_table("prices.csv", [-999, *PRICES[1:]])
    settings = REGRESSION | {"loss": ABSOLUTE | {"target_range": [-1000, 1000]}}
    with pytest.raises(ValueError, match=r"data.label: .*data.missing_values: -999"):
        load_split(settings)
    data = PRICE_DATA | {"missing_values": -999, "drop_missing": True, "test_rows": 0}
    assert load_split(settings | {"data": data}).y.tolist() == PRICES[1:].tolist()


def test_real_labels_are_tested_for_dependence_before_shuffling():
    write_table("prices.csv", PRICES[::8].repeat(8) + X[:, 0])
    with pytest.raises(ValueError, match=r"not independent.*data.block_size"):
        load_split(REGRESSION)


@pytest.mark.slow
def test_figures_name_the_loss_and_share_no_axis_between_units():
    def build_result(description, scale):
        values = {"bound": 3, "terms.training loss": 1, "terms.confidence": 2}
        values |= {"test_loss": 1.5, "constant_loss": 4}
        return {name: scale * value for name, value in values.items()} | {
            "loss_description": description
        }

    cells = [
        ({"model.depth": depth, "loss": name}, build_result(name, scale))
        for depth in (1, 2)
        for name, scale in (("absolute", 1), ("squared", 1000))
    ]
    terms, bounds, *_ = iterate_figures(write_sweep("mixed", cells, "model"), [])
    absolute_axes, squared_axes = terms.figure.axes
    assert absolute_axes.get_ylim()[1] < 5 < 4000 < squared_axes.get_ylim()[1]
    assert absolute_axes.lines[-1].get_ydata().tolist() == [1.5, 1.5]
    assert "test losses. The losses differ" in bounds.caption
    terms, *_ = iterate_figures(write_sweep("single", cells[::2], "model"), [])
    assert terms.figure.axes[0].get_ylabel() == "loss: absolute"
    labels = {text.get_text() for text in terms.figure.legends[0].get_texts()}
    assert labels == {"training loss", "confidence", "test loss", "best constant's loss"}
