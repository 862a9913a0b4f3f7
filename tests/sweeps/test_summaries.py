"""Means over seeds, as a DataFrame and as a LaTeX table."""

import math
import re
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest

from radjax._sweeps.summaries.aggregation import build_summary, compute_mean_and_std
from radjax._sweeps.summaries.latex_text import escape_latex
from radjax._sweeps.summaries.numbers import round_column
from tests.support.stored_sweeps import build_certificate, build_estimate, write_sweep


def parse_table(text):
    return [line.removesuffix(r" \\").split(" & ") for line in text.splitlines() if "&" in line]


@pytest.fixture
def partly_failed_sweep(tmp_path):
    outcomes = {
        (8,): [build_certificate(0.2001, 0.1), build_certificate(0.4001, 0.2)],
        (8, 8): [build_certificate(math.inf, 0.3, **{"measure.gap": -1.0}), "out of memory"],
        (16,): ["out of memory", "out of memory"],
    }
    cells = [
        ({"model.widths": list(widths), "model.steps": 5, "seed": seed}, outcome)
        for widths, replicates in outcomes.items()
        for seed, outcome in enumerate(replicates)
    ]
    labels = {"model.widths": "Width", "TEST_ERROR": "Error (%)", "gap": "Gap"}
    return write_sweep(tmp_path, cells, "model", labels=labels)


@pytest.mark.parametrize("over", ["seed", ["seed", "b"], ("a", "b", "seed")])
def test_summarize_matches_pandas(tmp_path, over):
    rng = np.random.default_rng(0)
    cells = [
        ({"a": a, "b": b, "seed": seed}, build_estimate(rng.random()))
        for a, b, seed in np.ndindex(2, 2, 3)
    ]
    sweep = write_sweep(tmp_path, cells)
    summary = sweep.summarize(over=over)
    keys = [key for key in ("a", "b") if key not in np.atleast_1d(over)]
    groups = sweep.to_dataframe().assign(constant=0).groupby(["constant", *keys])
    assert list(summary.columns[: len(keys) + 1]) == [*keys, "value_mean"]
    assert summary["count"].tolist() == groups.size().tolist()
    for column in ("value", "lower", "upper", "n"):
        np.testing.assert_allclose(summary[f"{column}_mean"], groups[column].mean())
        np.testing.assert_allclose(summary[f"{column}_std"], groups[column].std())


def test_summarize_counts_only_finished_cells(partly_failed_sweep):
    summary = partly_failed_sweep.summarize()
    assert summary["model.widths"].tolist() == [[8], [8, 8], [16]]
    assert summary[["count", "failed_count"]].values.tolist() == [[2, 0], [1, 1], [0, 2]]
    np.testing.assert_allclose(summary["bound_mean"], [0.3001, math.inf, math.nan])
    assert summary["bound_std"].isna().tolist() == [False, True, True]
    assert "theorem_mean" not in summary


def test_summarize_propagates_nan_and_counts_missing_term_as_zero(tmp_path):
    extras = {"terms.rounding": 0.1, "candidates.margin": 0.3, "measure.norm": 1.0}
    cells = [
        ({"seed": 0}, build_certificate(0.3, **extras)),
        ({"seed": 1}, build_certificate(0.3, **{"measure.norm": math.nan})),
    ]
    (row,) = write_sweep(tmp_path, cells, "model").summarize().to_dict("records")
    assert row["terms.rounding_mean"] == 0.05
    assert pd.isna([row["candidates.margin_mean"], row["measure.norm_mean"]]).all()


def test_summarize_accepts_seed_that_is_not_swept(tmp_path):
    sweep = write_sweep(tmp_path, [({"a": 1}, build_estimate(0.5))])
    (row,) = sweep.summarize(over="seed").to_dict("records")
    assert (row["value_mean"], row["count"], math.isnan(row["value_std"])) == (0.5, 1, True)
    assert parse_table(sweep.to_latex("value")) == [["a", "value"], ["1", "$0.500$"]]


def test_mean_of_bounds_is_rounded_outward():
    for values in np.random.default_rng(0).random((50, 3)).tolist():
        lower, upper = (compute_mean_and_std(values, sign).mean for sign in (-1, 1))
        assert Fraction(lower) <= sum(map(Fraction, values)) / 3 <= Fraction(upper)
        assert upper <= math.nextafter(lower, 1)
    assert compute_mean_and_std([0.1] * 3, 1) == (0.1, 0)


@pytest.mark.parametrize("digits", [1, 3, 8])
@pytest.mark.parametrize(
    ("column", "sign"), [("upper", 1), ("bound", 1), ("candidates.x", 1), ("lower", -1)]
)
def test_printed_bounds_enclose_exact_means(column, sign, digits):
    rng = np.random.default_rng(0)
    for exponents in ([0, -1], [-7, -7], [-3, 4], [9, 300], [-300, 0]):
        values = rng.uniform(-1, 9, (2, 3)) * 10.0 ** np.array(exponents)[:, None]
        cells = [
            {"swept": {"a": index}, "status": "done", "result": {column: value}}
            for index, replicates in enumerate(values.tolist())
            for value in replicates
        ]
        entries = round_column(build_summary(cells), column, digits)
        for entry, replicates in zip(entries, values.tolist(), strict=True):
            mean = sum(map(Fraction, replicates)) / 3
            excess = sign * (Fraction(entry.mean) * Fraction(10) ** entry.exponent - mean)
            assert 0 <= excess <= abs(mean)


def test_to_latex_formats_labels_failures_and_counts(partly_failed_sweep):
    text = partly_failed_sweep.to_latex(columns=["test_error", "bound", "gap", "vacuous"])
    assert re.findall(r"\\\w+rule", text) == [r"\toprule", r"\midrule", r"\bottomrule"]
    assert text.startswith("\\begin{tabular}{lrrrlr}\n")
    assert parse_table(text) == [
        ["Width", r"Error (\%)", "bound", "Gap", "vacuous", "count"],
        ["{}[8]", r"$0.150 \pm 0.071$", r"$0.301 \pm 0.141$", "--", "no", "$2$"],
        ["{}[8, 8]", "$0.300$", r"$\infty$", "$-1.00$", "yes", "$1$"],
        ["{}[16]", "--", "--", "--", "--", "$0$"],
    ]


def test_to_latex_keeps_constant_setting_only_if_named(partly_failed_sweep):
    header, *rows = parse_table(partly_failed_sweep.to_latex(["model.steps", "bound"], over=()))
    assert (header, len(rows)) == (["model.steps", "Width", "seed", "bound"], 6)


@pytest.mark.parametrize(
    ("values", "expected"),
    [([0.12345, 3.16227766017], ["0.12345", "3.162"]), ([1.0000000001, 1], ["1.0000000001", "1"])],
)
def test_to_latex_shortens_settings_that_remain_distinct(tmp_path, values, expected):
    sweep = write_sweep(tmp_path, [({"a": value}, build_estimate(1.0)) for value in values])
    assert [row[0] for row in parse_table(sweep.to_latex())[1:]] == expected


def test_to_latex_uses_scientific_notation_for_extreme_values(tmp_path):
    cells = [({"seed": seed}, build_estimate(value)) for seed, value in enumerate([1e9, 3e9])]
    _, row = parse_table(write_sweep(tmp_path, cells).to_latex(["value", "n"]))
    assert row == [r"$(2.00 \pm 1.41) \times 10^{9}$", "$100$"]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"over": "sead"}, ValueError, "over: .*did you mean 'seed'"),
        ({"over": 3}, TypeError, "over must be a name or a list of names, not 3"),
        ({"columns": ["bound_mean"]}, ValueError, "columns: .*did you mean 'bound'"),
        ({"columns": ["seed"]}, ValueError, "averages over that setting"),
        ({"columns": []}, ValueError, "columns must not be empty"),
        ({"digits": 0}, ValueError, "digits"),
    ],
)
def test_to_latex_rejects_invalid_arguments(partly_failed_sweep, arguments, error, message):
    with pytest.raises(error, match=message):
        partly_failed_sweep.to_latex(**arguments)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a_b & 5% #1 {$x$}", r"a\_b \& 5\% \#1 \{\$x\$\}"),
        (r"\input^~", r"\textbackslash{}input\textasciicircum{}\textasciitilde{}"),
        ("<|>", r"\textless{}\textbar{}\textgreater{}"),
        ("*a---b\n\nc", "{}*a-{}-{}-b  c"),
        ("\x00", r"\textbackslash{}x00"),
        ("Gro\u0308ße", "Größe"),
        ("λ₂ ≤ Δ", r"\ensuremath{\lambda}\textsubscript{2} \ensuremath{\leq} \ensuremath{\Delta}"),
        ("宽度", r"{\ifdefined\Umathchar 宽度\else[U+5BBD U+5EA6]\fi}"),
    ],
)
def test_escape_latex_keeps_text_literal(text, expected):
    assert escape_latex(text) == expected


def test_to_latex_notes_characters_that_pdflatex_lacks(tmp_path, capsys):
    write_sweep(tmp_path, [({}, build_estimate(1.0))], labels={"value": "宽 λ"}).to_latex()
    assert "code points of 宽; " in capsys.readouterr().err
