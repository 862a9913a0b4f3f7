"""The summary, tables, labels and error bars of a report."""

import math
import shutil
from pathlib import Path

import numpy as np
import pytest
from matplotlib.container import ErrorbarContainer
from typer.testing import CliRunner

import radjax as rj
from radjax._cli.app import app
from radjax._sweeps.display_names import describe_unused_names
from radjax._sweeps.reports import page
from radjax._sweeps.reports.figures import iterate_figures
from radjax._sweeps.reports.overview import describe_failures, describe_sweep
from radjax._sweeps.reports.tables import PAGE_WIDTH, build_tables
from radjax._sweeps.reports.views import iterate_views
from tests.support.stored_sweeps import MARKUP, build_certificate, write_sweep


@pytest.fixture
def without_figures(monkeypatch):
    monkeypatch.setattr(page, "iterate_figures", lambda sweep, plots: ())


def build_cells(widths=(3, 7, 12), get_bound=lambda seed: 0.3 + 0.1 * seed, **extras):
    return [
        (
            {"model.widths": width, "model.steps": 5, "seed": seed},
            build_certificate(get_bound(seed), 0.1 + 0.02 * seed, **extras),
        )
        for width in widths
        for seed in range(3)
    ]


def list_error_bars(ax):
    """Return the lower and upper limit of the first bar of each series."""
    containers = [item for item in ax.containers if isinstance(item, ErrorbarContainer)]
    return [container.lines[2][0].get_segments()[0][:, 1] for container in containers]


def test_model_figures_have_error_bars_labels_and_ticks_at_swept_values(tmp_path):
    labels = {"model.widths": "Width", "test_error": "_test", "training_error": "Train"}
    labels["error"] = "Risk"
    sweep = write_sweep(tmp_path, build_cells(), "model", labels=labels)
    terms, plot = iterate_figures(sweep, [["test_error"]])
    assert (terms.name, plot.name) == ("terms-by-model.widths", "plot-1-by-model.widths")
    np.testing.assert_allclose(list_error_bars(terms.figure.axes[0]), [[0.3, 0.5], [0.1, 0.14]])
    assert {"_test", "Train"} < {text.get_text().strip() for text in terms.figure.legends[0].texts}
    assert terms.figure.axes[0].get_ylabel() == "Risk"
    (ax,) = plot.figure.axes
    np.testing.assert_allclose(list_error_bars(ax), [[0.1, 0.14]])
    assert (ax.get_xlabel(), ax.get_ylabel(), ax.get_title("left")) == ("Width", "_test", "")
    assert ax.get_xticks().tolist() == [3, 7, 12]
    assert ax.get_ylim()[0] == 0 < 0.14 < ax.get_ylim()[1]


def test_views_skip_setting_with_one_finished_value(tmp_path):
    cells = [
        ({"a": a, "b": b}, build_certificate(0.3) if b else "failure") for a, b in np.ndindex(2, 2)
    ]
    (view,) = iterate_views(write_sweep(tmp_path, cells, "model"))
    assert (view.key, [curve.name for curve in view.curves]) == ("a", ["b = 1"])


def test_report_states_that_every_bound_is_one(tmp_path):
    sweep = write_sweep(tmp_path, build_cells(get_bound=lambda seed: 1.0), "model")
    assert dict(describe_sweep(sweep))["Bound"].startswith("Every bound is 1, which is vacuous.")
    ((name, figure, caption),) = iterate_figures(sweep, [])
    assert (name, list(figure.axes[0].patches)) == ("errors-by-model.widths", [])
    assert caption.startswith("Every bound is 1,")


def test_summary_gives_ranges_and_vacuous_count(tmp_path):
    cells = build_cells(get_bound=lambda seed: [0.20001, 0.3, math.inf][seed])
    lines = dict(describe_sweep(write_sweep(tmp_path, cells, "model")))
    assert lines["Swept"] == "model.widths: 3, 7, 12"
    assert lines["Test error"] == "0.1 to 0.14"
    assert lines["Bound"] == "0.2001 to ∞. 3 of 9 are vacuous."


def test_identical_failures_are_grouped(tmp_path):
    cells = [({"a": 1, "b": b}, "overflow") for b in range(3)]
    cells += [({"a": 2, "b": b}, f"error {b}") for b in range(6)]
    sweep = write_sweep(tmp_path, cells, "model", labels={"a": "A"})
    largest, single, *_, remainder = describe_failures(sweep)
    assert largest[:2] == ("3 cells failed, all with A = 1:", "overflow")
    assert single == ("1 cell failed, with A = 2, b = 0:", "error 0", [])
    assert remainder.cell_names == ["A = 2, b = 4: error 4", "A = 2, b = 5: error 5"]
    assert sweep.format_summary().startswith("failed: a=1, b=0: overflow (and 2 more cells)\n")


def test_tables_show_every_measure_within_page_width(tmp_path):
    measures = {f"spectral_norm_over_margin_{index}": 1.5 for index in range(30)}
    tables = build_tables(write_sweep(tmp_path, build_cells(**measures), "model"), [])
    (main_table,) = tables.main
    assert {column.header: column.texts[0] for column in main_table} == {
        "model.widths": "3",
        "training_error": "0.0600 ± 0.0100",
        "test_error": "0.120 ± 0.020",
        "bound": "0.400 ± 0.100",
        "vacuous": "1 of 3",
    }
    measure_tables = tables.sections["Measures"]
    assert [column.header for table in measure_tables for column in table[1:]] == list(measures)
    assert {table[0].header for table in measure_tables} == {"model.widths"}
    assert max(sum(column.width for column in table) for table in measure_tables) <= PAGE_WIDTH


def test_unknown_label_gets_suggestion(tmp_path):
    labels = {"tset_error": "a", "model": "b", "norm": "c", "count": "d", "bound_mean": "e"}
    sweep = write_sweep(tmp_path, build_cells(**{"measure.norm": 1.0}), "model", labels=labels)
    (warning,) = describe_unused_names(sweep)
    assert "'tset_error'; did you mean 'test_error'" in warning


@pytest.mark.slow
def test_report_keeps_labels_as_text(tmp_path, capsys):
    labels = dict.fromkeys(["model.widths", "test_error", "bound"], f"{MARKUP} \U00013000")
    write_sweep(tmp_path, build_cells(), "model", labels=labels)
    text = rj.report(tmp_path).read_text(encoding="utf-8")
    assert "<script" not in text
    assert text.index("<h2>Summary") < text.index("<table") < text.index("<img")
    assert capsys.readouterr().err.count("the figures show boxes") == 1


@pytest.mark.usefixtures("without_figures")
def test_report_writes_table_and_keeps_users_file(tmp_path):
    sweep = write_sweep(tmp_path, build_cells(), "model")
    table_path = tmp_path / "table.tex"
    table_path.write_text("the user's table")
    rj.report(tmp_path)
    assert table_path.read_text() == sweep.to_latex()
    arguments = ["report", str(tmp_path), "--columns"]
    assert CliRunner().invoke(app, [*arguments, "bound,theorem"]).exit_code == 0
    assert table_path.read_text() == sweep.to_latex(["bound", "theorem"])
    assert (tmp_path / "table.tex.bak").read_text() == "the user's table"
    result = CliRunner().invoke(app, [*arguments, "bond"])
    assert (result.exit_code, "did you mean 'bound'" in result.stderr) == (2, True)


@pytest.mark.usefixtures("without_figures")
@pytest.mark.parametrize(("kind", "column"), [("estimates", "upper"), ("models", "bound")])
def test_report_opens_directory_of_earlier_release(tmp_path, kind, column):
    directory = tmp_path / kind
    shutil.copytree(Path(__file__).parents[1] / "data/format-1/sweeps" / kind, directory)
    assert "2 cells: 2 done" in rj.report(directory).read_text(encoding="utf-8")
    assert rf"& {column} \\" in (directory / "table.tex").read_text()
