"""A sweep's page and figures, from synthetic stored results."""

import html.parser
import math

import numpy as np
import pytest
from typer.testing import CliRunner

import radjax as rj
from radjax._cli.app import app
from radjax._sweeps.reports.figures import iterate_figures
from tests.support.stored_sweeps import MARKUP, build_estimate, write_sweep


def list_figures(sweep):
    return list(iterate_figures(sweep, plots=[]))


class TagCollector(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags = []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))


def test_report_is_self_contained_and_escapes_text(tmp_path):
    cells = [
        ({"class": MARKUP}, build_estimate(1.0)),
        ({"class": "b"}, build_estimate(2.0, upper=math.inf)),
        ({"class": 1}, MARKUP),
    ]
    write_sweep(tmp_path, cells, plots=[["uper"]])
    assert CliRunner().invoke(app, ["report", str(tmp_path)]).exit_code == 0
    page = (tmp_path / "report.html").read_text()
    tags = TagCollector(page).tags
    assert not [
        tag for tag, attributes in tags if tag in ("script", "link") or "href" in attributes
    ]
    assert [attributes["src"][:14] for _, attributes in tags if "src" in attributes] == [
        "data:image/png"
    ]
    assert "<td>1.101</td>" in page
    assert "<td>∞</td>" in page
    assert "did you mean &#39;upper&#39;" in page
    assert (tmp_path / "figures" / "bracket-by-class.pdf").read_bytes().startswith(b"%PDF")

    (tmp_path / "figures" / "user.png").touch()
    write_sweep(tmp_path, [({}, build_estimate(1.0))])
    rj.report(tmp_path)
    assert sorted(path.name for path in (tmp_path / "figures").glob("*.png")) == [
        "bracket.png",
        "user.png",
    ]


def test_interval_figure_fits_rate_and_covers_all_seeds(tmp_path):
    cells = [
        ({"data.rows": n, "seed": seed}, build_estimate((1 + seed) * n**-0.4, n))
        for n in (10, 100, 400)
        for seed in (0, 1)
    ]
    (report_figure,) = list_figures(write_sweep(tmp_path, cells))
    (ax,) = report_figure.figure.axes
    assert (ax.get_xscale(), ax.get_yscale()) == ("log", "log")
    assert "slope -0.400" in report_figure.caption
    vertices = ax.collections[0].get_paths()[0].vertices
    assert sorted(set(vertices[vertices[:, 0] == 10, 1])) == pytest.approx(
        [0.9 * 10**-0.4, 2.20002 * 10**-0.4]
    )


def test_ablation_figure_keeps_other_settings_at_base(tmp_path):
    def build_certificate(training_error, **terms):
        terms = {"terms.training error": training_error} | {
            f"terms.{name}": value for name, value in terms.items()
        }
        return terms | {"bound": sum(terms.values()), "test_error": training_error + 0.01}

    cells = [
        ({"a": 1, "b": 1}, build_certificate(0.1, complexity=0.5)),
        ({"a": 2, "b": 1}, build_certificate(0.2, confidence=0.1), "a"),
        ({"a": 1, "b": 5}, build_certificate(0.3, complexity=math.inf), "b"),
    ]
    by_a, by_b = (
        report_figure.figure.axes[0]
        for report_figure in list_figures(write_sweep(tmp_path, cells, "model"))
    )
    for ax, heights, errors in ((by_a, [0.6, 0.3], [0.11, 0.21]), (by_b, [0.6, 0], [0.11, 0.31])):
        np.testing.assert_allclose(
            [bar.get_y() + bar.get_height() for bar in ax.containers[-1]], heights
        )
        np.testing.assert_allclose(ax.lines[-1].get_ydata(), errors)


def test_interval_figure_shows_zero_value_and_infinite_bound(tmp_path):
    cells = [
        ({"data.rows": 30}, build_estimate(0.0, 30)),
        ({"data.rows": None}, build_estimate(1.0, 300, upper=math.inf)),
    ]
    (report_figure,) = list_figures(write_sweep(tmp_path, cells))
    (ax,) = report_figure.figure.axes
    assert ax.get_yscale() == "linear"
    assert [300, ax.get_ylim()[1]] in ax.collections[0].get_paths()[0].vertices.tolist()


def test_ablated_seed_appears_in_no_other_figure(tmp_path):
    cells = [
        ({"a": 1, "seed": 0}, build_estimate(1.0)),
        ({"a": 2, "seed": 0}, build_estimate(2.0), "a"),
        ({"a": 1, "seed": 1}, build_estimate(5.0), "seed"),
    ]
    by_a, by_seed = (
        report_figure.figure.axes[0].lines[0]
        for report_figure in list_figures(write_sweep(tmp_path, cells))
    )
    assert list(by_a.get_ydata()) == [1, 2]
    assert list(by_seed.get_ydata()) == [1, 5]
    assert by_seed.get_linestyle() == "None"


def test_report_rejects_directory_without_sweep(tmp_path):
    result = CliRunner().invoke(app, ["report", str(tmp_path)])
    assert (result.exit_code, "not the output directory of a sweep" in result.stderr) == (2, True)
