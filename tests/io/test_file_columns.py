"""Dates, missing-value codes, groups and categories in columns, and files with several tables."""

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets

from radjax._io.options import ReadOptions
from radjax._io.read import read_sample

RETURNS = np.random.default_rng(0).normal(0, 3, (40, 2)).round(2)
DAYS, MONTHS = (
    pd.bdate_range("1999-12-06", periods=40),
    pd.date_range("1965-03", periods=40, freq="MS"),
)
EVENTS = pd.Timestamp("2021-03-04") + pd.to_timedelta(
    np.random.default_rng(1).integers(1, 10**5, 40).cumsum(), "s"
)


def count_days(dates, epoch):
    return (dates - pd.Timestamp(epoch)) / pd.Timedelta(days=1)


def count_seconds(dates):
    return (dates - pd.Timestamp(0)) // pd.Timedelta(seconds=1)


NUMERIC_DATES = {
    **{
        pattern: DAYS.strftime(pattern)
        for pattern in ("%Y%m%d", "%y%m%d", "%m%d%Y", "%d%m%Y", "%Y%j", "%Y%m%d.0")
    },
    **{pattern: MONTHS.strftime(pattern) for pattern in ("%Y%m", "%Y.%m")},
    "%Y%m%d%H%M%S": EVENTS.strftime("%Y%m%d%H%M%S"),
    "years": np.arange(1980, 2020),
    "descending years": np.arange(2020, 1980, -1),
    "panel of years by entity": np.tile(np.arange(2010, 2015), 8),
    "panel of years by year": np.repeat(np.arange(2010, 2015), 8),
    "quarters": pd.period_range("2001Q1", periods=40, freq="Q").strftime("%Y%q"),
    "fractional years": (2001 + np.arange(40) / 12).round(3),
    "daily Excel serials": count_days(DAYS, "1899-12-30"),
    "monthly Excel serials": count_days(MONTHS, "1899-12-30"),
    "Julian dates": DAYS.to_julian_date(),
    "Unix seconds": count_seconds(DAYS),
    "Unix seconds before 1970": count_seconds(MONTHS),
    "Unix milliseconds": count_seconds(DAYS) * 1000 + 5,
}


@pytest.fixture
def read(tmp_path):
    def read_content(content, header=True, index=False, **options):
        text = content if isinstance(content, str) else content.to_csv(header=header, index=index)
        (tmp_path / "table.csv").write_text(text, "utf-8")
        return read_sample(tmp_path / "table.csv", ReadOptions(**options))

    return read_content


def build_frame(**columns):
    return pd.DataFrame({name: list(column) for name, column in columns.items()}).assign(
        a=RETURNS[:, 0], b=RETURNS[:, 1]
    )


@pytest.mark.parametrize("spelling", NUMERIC_DATES)
@pytest.mark.parametrize("name", ["Date", "Päivä", "", None])
def test_numeric_dates_are_excluded(spelling, name, read):
    sample = read(build_frame(**{name or "": NUMERIC_DATES[spelling]}), header=name is not None)
    np.testing.assert_array_equal(sample.values, RETURNS)
    assert sample.time_column == (name or "0") and "is left out" in sample.notes[0]


def test_irregular_dates_are_excluded(read):
    seconds, serials = count_seconds(EVENTS), count_days(EVENTS, "1899-12-30")
    assert read(build_frame(created_at=seconds)).time_column == "created_at"
    assert read(build_frame(x=seconds), header=False).time_column == "0"
    assert read(build_frame(TradeDate=serials)).time_column == "TradeDate"
    with pytest.raises(ValueError, match="column 0 may hold dates.* --ignore 0.* --columns"):
        read(build_frame(x=serials), header=False)


@pytest.mark.parametrize("header", [True, False])
def test_date_components_are_excluded(header, read):
    for parts in (
        {"Year": MONTHS.year, "Month": MONTHS.month},
        {"yr": DAYS.year, "mo": DAYS.month, "dy": DAYS.day},
    ):
        sample = read(build_frame(**parts), header=header)
        np.testing.assert_array_equal(sample.values, RETURNS)
        assert sample.time_column == (next(iter(parts)) if header else "0")


def test_date_column_can_be_requested_or_ignored(read):
    frame = build_frame(Date=NUMERIC_DATES["%Y%m"])
    sample = read(frame, columns=["date", "a"])
    assert (sample.columns, sample.time_column) == (["Date", "a"], None)
    assert (
        read(frame, ignore=["date"]).time_column == read(frame, columns=["a"]).time_column == "Date"
    )


@pytest.mark.parametrize(
    "pattern", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d-%b-%y", "%B %d, %Y", "%b %Y", "%Y%m%d"]
)
def test_time_column_needs_ordered_dates(pattern, read, rng):
    dates = MONTHS.strftime(pattern)
    for ordered in (dates, dates[::-1], np.repeat(dates[:8], 5), np.tile(dates[:4], 10)):
        assert read(build_frame(when=ordered)).time_column == "when"
    sample = read(build_frame(born=rng.permutation(dates)))
    assert (sample.columns, sample.time_column) == (["a", "b"], None)


def test_time_column_is_found_in_a_panel_with_many_entities(read):
    frame = pd.DataFrame({"day": np.repeat(DAYS[:3].astype(str), 300), "a": 1.5})
    assert read(frame).time_column == read(frame, ignore=["day"]).time_column == "day"


def test_typed_time_columns_are_detected(tmp_path, rng):
    path = tmp_path / "a.parquet"
    for dates in (
        DAYS,
        DAYS.tz_localize("UTC"),
        DAYS.date,
        MONTHS.to_period("M"),
        DAYS.strftime("%Y%m%d").astype(int),
    ):
        build_frame(when=dates).set_index("when").to_parquet(path)
        assert read_sample(path, ReadOptions()).time_column == "when"
        build_frame(when=dates[rng.permutation(40)]).to_parquet(path)
        assert read_sample(path, ReadOptions()).time_column is None
    build_frame(when=DAYS).to_excel(tmp_path / "a.xlsx", index=False)
    np.save(tmp_path / "a.npy", build_frame(when=DAYS).to_records(index=False))
    assert [
        read_sample(tmp_path / name, ReadOptions()).time_column for name in ("a.xlsx", "a.npy")
    ] == ["when"] * 2


def test_ordinary_columns_are_not_dates(read, rng):
    columns = {
        "year": np.tile(np.repeat([2007, 2008, 2009], [5, 7, 8]), 2),
        "year_built": np.sort(rng.integers(1950, 2010, 40)),
        "salary": np.sort(rng.integers(30_000, 50_000, 40)),
        "price": np.sort(rng.integers(170, 210, 40)) * 1000,
        "time": np.sort(rng.exponential(100, 40)),
        "sales_to_date": rng.integers(100, 900, 40).cumsum() + 20_000,
        "order": np.arange(40_001, 40_041),
        "population": np.sort(rng.integers(10**9, 12 * 10**8, 40)),
    }
    for name, column in columns.items():
        sample = read(build_frame(**{name: column}))
        assert (sample.columns, sample.time_column) == ([name, "a", "b"], None)
        assert read(build_frame(**{name: column}), ignore=[name]).time_column is None
    for start in (0, 48_000, 101_101):
        assert (
            read(build_frame().set_axis(range(start, start + 40)), index=True).time_column is None
        )


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", "diabetes"])
def test_real_tables_give_no_false_positive(name, read):
    frame = getattr(datasets, f"load_{name}")(as_frame=True).data
    for table in (frame, frame.sort_values(frame.columns[-1])):
        sample = read(table)
        assert (sample.values.shape, sample.notes, sample.time_column) == (frame.shape, [], None)


@pytest.mark.parametrize(
    "code",
    [-99, -99.9, -99.99, -999, -999.25, -9999, -32768, 999, 999.9, 9999, 1e20, -3.4028235e38],
)
def test_undeclared_code_is_an_error(code, read, tmp_path):
    frame = build_frame()
    frame.loc[7, "b"] = code
    with pytest.raises(
        ValueError, match="line 9, column 'b' has .*--missing-values=.*--real-values="
    ):
        read(frame, drop_missing=True)
    with pytest.raises(ValueError, match="line 9, column 'b' has a missing value"):
        read(frame, missing_values=[code])
    assert read(frame, missing_values=[code], drop_missing=True).dropped == [9]
    assert read(frame, real_values=[code]).values[7, 1] == code
    assert read(frame, ignore=["b"]).columns == ["a"]

    frame.astype({"b": np.float32}).to_parquet(path := tmp_path / "a.parquet")
    with pytest.raises(ValueError, match="--missing-values=") as error:
        read_sample(path, ReadOptions())
    suggested = float(str(error.value).rpartition("=")[2])
    assert read_sample(
        path, ReadOptions(missing_values=[suggested], drop_missing=True)
    ).dropped == [7]


def test_codes_are_detected_in_other_distributions(read, rng):
    columns = {
        -999: np.r_[rng.normal(0, 5000, 300).round(), [-999] * 10],
        -99: np.r_[rng.lognormal(10, 1, 300), -99],
        -99.99: np.r_[rng.uniform(-80, 300, 300), -99.99],
        99: np.r_[rng.integers(1, 6, 300), [99] * 3],
        -9999: np.full(5, -9999),
    }
    for code, column in columns.items():
        with pytest.raises(ValueError, match=f"has {code}, a common code"):
            read(pd.DataFrame({"a": column}))


def test_ordinary_values_are_not_codes(read, rng):
    columns = [
        [4.99, 9.99, 19.99, 99.99, 99.99, 999.99],
        [0, 0, 1, 3, 99],
        *(
            rng.normal(0, scale, (300, 20)).round(digits)
            for scale in (30, 100, 1000)
            for digits in (0, 1, 2)
        ),
        *(rng.lognormal(mean, 1.5, (300, 20)).round() for mean in (1, 3, 5)),
        rng.integers(-128, 128, (300, 20)),
    ]
    for column in columns:
        assert read(pd.DataFrame(column).add_prefix("x")).values.size == np.size(column)


def test_declaring_one_code_does_not_hide_another(read):
    text = "a,b,y\n1,-999,0\n-99.99,2,1\n3,4,-999\n5,6,1\n"
    with pytest.raises(ValueError, match="has -99.99"):
        read(text, label="y", missing_values=[-999], drop_missing=True)
    assert read(
        text, label="y", missing_values=[-999], real_values=[-99.99], drop_missing=True
    ).dropped == [2, 4]
    with pytest.raises(ValueError, match="-999 is in both"):
        read(text, missing_values=[-999], real_values=[-999])


GROUPS = {
    "text": ["p1", "p2", None, "p1"],
    "numbers": [7, 8.5, None, 7],
    "large integers": pd.array([2**60, 2**60 + 1, None, 2**60], "Int64"),
    "timestamps": pd.to_datetime(["2020-01-02", "2020-01-01", None, "2020-01-02"]),
    "bytes": [b"\xff", b"\xfe", None, b"\xff"],
}


@pytest.mark.parametrize("kind", GROUPS)
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_groups_accept_any_type(kind, suffix, tmp_path):
    frame, path = (
        pd.DataFrame({"Patient": GROUPS[kind], "a": [1.5, 2.5, 3.5, 4.5]}),
        tmp_path / f"a.{suffix}",
    )
    getattr(frame, f"to_{suffix}")(path, index=False)
    with pytest.raises(ValueError, match="column 'Patient' has no group; --drop-missing"):
        read_sample(path, ReadOptions(groups="patient"))
    sample = read_sample(path, ReadOptions(groups="patient", drop_missing=True))
    assert (sample.values.tolist(), sample.groups.shape) == ([[1.5], [2.5], [4.5]], (3,))
    assert sample.groups[0] == sample.groups[2] != sample.groups[1]


def test_groups_stay_aligned(read, tmp_path):
    rows = "".join(f"{i // 3},{'' if i == 250 else i + 0.5},{i % 2}\n" for i in range(300))
    sample = read(f"g,a,y\n{rows}", groups="g", label="y", drop_missing=True)
    assert (
        sample.groups.tolist() == (sample.values[:, 0] // 3).tolist() and len(sample.labels) == 299
    )
    assert read("g,a\nAnn,1\nann ,2\nBo,3\n", groups="g").groups.tolist() == ["Ann", "Ann", "Bo"]
    np.savez(tmp_path / "a.npz", x=RETURNS[:2], y=[0, 1], site=["u", "v"])
    assert read_sample(
        tmp_path / "a.npz", ReadOptions(label="y", groups="site")
    ).groups.tolist() == ["u", "v"]
    np.save(tmp_path / "a.npy", RETURNS)
    assert (
        read_sample(tmp_path / "a.npy", ReadOptions(groups="1")).groups.tolist()
        == RETURNS[:, 1].tolist()
    )


@pytest.mark.parametrize(
    "values",
    ["1st 2nd 3rd", "<=50K >50K >50K", "10-19 20-29 60+", "Pier_7 Elm 5th", "2020Q1 2020Q2"],
)
def test_categories_with_digits_are_text(values, read):
    assert read("kind,a\n" + "".join(f"{value},1.5\n" for value in values.split())).columns == ["a"]


@pytest.mark.parametrize(
    "value", ["39 mm", "5%", "€5", "5,00 €", "USD 5.20", "1 200", "(5.2)", "1.5D+03", "5±1", "[1"]
)
def test_numbers_in_another_notation_are_an_error(value, read):
    with pytest.raises(ValueError, match="column 'b' has .* not a plain number"):
        read(f"a;b\n1;{value}\n2;{value}\n")


def test_columns_with_empty_first_rows_are_classified(read):
    header, empty = "a,late,remark,never\n", "1.5,,,NA\n" * 250
    sample = read(f"{header}{empty}2.5,7,wet,NA\n", drop_missing=True)
    assert (sample.columns, sample.values.tolist()) == (["a", "late"], [[2.5, 7]])


@pytest.mark.parametrize("units", ["-,-", "mm,-", "-,"])
def test_row_of_units_with_dashes_is_skipped(units, read):
    sample = read(f"a,b\n{units}\n1,2\n3,4\n")
    assert sample.values.tolist() == [[1, 2], [3, 4]] and "line 2" in sample.notes[0]


@pytest.mark.parametrize("row_count", [3, 500])
def test_tables_and_footer_are_separated(row_count, read):
    first = "a,b\n" + "1.5,2\n" * row_count
    text = f"{first}\nYearly\nc,d,e\n5,6,7\n8,9,10\n\nCopyright 2015, Example\n"
    with pytest.raises(
        ValueError, match=f"2 tables, and the second starts on line {row_count + 3}.*--table"
    ):
        read(text)
    assert (read(text, table=1).values.shape, read(text, table=2).values.shape) == (
        (row_count, 2),
        (2, 3),
    )
    with pytest.raises(ValueError, match="it has 1 table;"):
        read(first, table=2)
    assert read(f"{first}\nSource: survey\n").notes == [f"footer left out: line {row_count + 3}"]


def test_name_value_pairs_above_a_table_are_titles(read):
    assert read(
        "site,4\ndepth,12.5\nyear,2020\n\na,b,c\n1,2,3\n4,5,6\n7,8,9\n1,1,1\n"
    ).values.shape == (4, 3)


@pytest.mark.parametrize(
    ("last", "cause"), [("x,4035,10.375", "sum of the others"), ("Mean,1008.75,2.6", "summary")]
)
def test_summary_row_is_an_error(last, cause, read):
    with pytest.raises(ValueError, match=f"line 6, the last, .*{cause}"):
        read(f"site,a,b\nu,3,1.5\nv,4000,-2.25\nw,17,7.625\nz,15,3.5\n{last}\n")


def test_quoted_fields_are_parsed(read):
    sample = read('a, kind\n1, "x, y"\n2, "p\n\n""q"""\n3, 5"\n', label="kind")
    assert sample.labels.tolist() == ["x, y", 'p\n\n"q"', '5"']
    with pytest.raises(ValueError, match="line 2 opens a quotation that is never closed"):
        read('a,b,c,d\n1,2,"x,y\n3,4,x,y\n')
