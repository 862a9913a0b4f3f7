"""Every result prints, renders in a notebook, and converts to a dict and a DataFrame."""

import json
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import radjax as rj

MARKUP = "<script>$x$ & y</script>"


class ClassWithMarkup(rj.FunctionClass):
    exact = True

    def signed_suprema(self, x, multipliers):
        return multipliers @ x[:, 0]

    def profile(self, x, question, parts):
        return rj.Profile(bounds={"the range": abs(x).sum()})

    def describe(self):
        return MARKUP


def parse_html_table(result):
    """Return the notebook's table by column. It parses only if all text was escaped."""
    page = ElementTree.fromstring(result._repr_html_())
    assert page.findtext(".//pre") == result.explain()
    names, *rows = ([cell.text for cell in row] for row in page.iter("tr"))
    return dict(zip(names, map(list, zip(*rows, strict=True)), strict=True))


def test_estimate_renders_and_converts():
    estimate = rj.rademacher(ClassWithMarkup(), [1.0, 0, 0], key=0, draws="all")
    assert "value=0.6667, stderr=0, lower=0.6666, upper=0.6667" in repr(estimate)
    table = parse_html_table(estimate)
    assert table["rademacher"] == [MARKUP]
    assert table["lower"] == ["0.6666"]
    assert table["convention"] == ["bartlett"]
    assert estimate.to_dataframe().to_dict("records") == [estimate.to_dict()]


def test_selection_renders_and_converts_like_its_certificates(penguins):
    y = np.where(rj.datasets.penguins()[1] == "Gentoo", MARKUP, "other")
    selection = rj.select([([0, 0, 1, 0], -206), ([0, 0, -1, 0], 206)], penguins, y)
    table = parse_html_table(selection)
    frame = selection.to_dataframe()
    assert table[None] == ["0", "* 1"] and frame["best"].tolist() == [False, True]
    assert all(
        0 <= float(text) - bound < 1e-3
        for text, bound in zip(table["bound"], frame["bound"], strict=True)
    )
    assert parse_html_table(selection.certificate)["bound"] == table["bound"][1:]
    concatenated = pd.concat(
        [certificate.to_dataframe() for certificate in selection.certificates], ignore_index=True
    )
    pd.testing.assert_frame_equal(concatenated, frame.drop(columns="best"))
    assert (
        json.loads(json.dumps(selection.to_dict()))["certificates"][1]["bound"] == selection.bound
    )


@pytest.mark.parametrize(("directory", "column"), [("estimates", "upper"), ("models", "bound")])
def test_sweep_renders_bounds_rounded_up(directory, column):
    sweep = rj.read_sweep(Path(__file__).parents[1] / "data" / "format-1" / "sweeps" / directory)
    upper_bounds = [row[column] for row in sweep.to_dict()["rows"]]
    assert sweep.to_dataframe()[column].tolist() == upper_bounds
    assert all(
        1 <= float(text) / value < 1.001
        for text, value in zip(parse_html_table(sweep)[column], upper_bounds, strict=True)
    )


def test_result_truncates_long_table_and_names_missing_pandas(monkeypatch):
    sweep = rj.sweep(
        {"data": "penguins", "class": "stumps", "grid": {"seed": list(range(25))}}, dry_run=True
    )
    assert (
        parse_html_table(sweep)["status"] == ["pending"] * 20
        and "5 more rows" in sweep._repr_html_()
    )
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(ImportError, match="pip install pandas"):
        sweep.to_dataframe()
