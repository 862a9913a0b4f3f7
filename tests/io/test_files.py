import datetime
import decimal
import io
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from radjax._io import layout, limits
from radjax._io.options import ReadOptions
from radjax._io.read import read_sample

VALUES = np.array([[1.5, 20], [-3.25, 4000], [5.0, 6]])
PLAIN_CSV = "a,b\n1.5,20\n-3.25,4000\n5.0,6\n"
EQUIVALENT_CONTENTS = {
    "clean": PLAIN_CSV,
    "windows": "\ufeff" + PLAIN_CSV.replace("\n", "\r\n"),
    "tabs": PLAIN_CSV.replace(",", "\t"),
    "semicolons": PLAIN_CSV.replace(",", ";"),
    "decimal commas": PLAIN_CSV.replace(",", ";").replace(".", ","),
    "spaces": PLAIN_CSV.replace(",", "   "),
    "padded": PLAIN_CSV.replace(",", " , "),
    "no header": PLAIN_CSV.removeprefix("a,b\n"),
    "title": "Field notes, spring; site 4\n\n" + PLAIN_CSV.replace(",", "\t"),
    "title from a spreadsheet": "Field notes,\n,\n" + PLAIN_CSV,
    "units below the header": PLAIN_CSV.replace("b\n", "b\nmm,g\n"),
    "empty rows": PLAIN_CSV.replace("\n", "\n\n,\n"),
    "trailing separators": PLAIN_CSV.replace("\n", ",\n"),
    "savetxt": "# " + PLAIN_CSV,
    "savetxt with spaces": "# " + PLAIN_CSV.replace(",", " "),
    "pandas index": pd.DataFrame(VALUES, columns=["a", "b"]).to_csv(),
    "pandas numbered columns": pd.DataFrame(VALUES).to_csv(),
    "pandas numbered columns only": pd.DataFrame(VALUES).to_csv(index=False),
    "pandas index, saved twice": ",Unnamed: 0,a,b\n0,0,1.5,20\n1,1,-3.25,4000\n2,2,5,6\n",
    "title and no header": "Survey\n\nx,1.5,20\ny,-3.25,4000\nz,5,6\n",
    "a comment below the header": PLAIN_CSV.replace("b\n", "b\n# run 4\n"),
    "write.table": '"a" "b"\n"1" 1.5 20\n"2" -3.25 4000\n"4" 5 6\n',
    "a field of two lines": 'a,b,note\n1.5,20,"wet,\nwindy"\n-3.25,4000,dry\n5,6,dry\n',
    "labels": (
        'name,a,day,b\n"Lee, A",1.5,2020-01-01,20\nN1A1,-3.25,2020-01-02,4e3\n,5,2020-01-03,6\n'
    ),
}


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "table.csv").write_text(text, encoding="utf-8", newline="")
        return read_sample(tmp_path / "table.csv", ReadOptions(**options))

    return read


@pytest.mark.parametrize("name", EQUIVALENT_CONTENTS)
def test_csv_dialects_give_the_same_values(name, read):
    np.testing.assert_array_equal(read(EQUIVALENT_CONTENTS[name]).values, VALUES)


def test_excluded_titles_and_columns_have_notes(read):
    sample = read("Survey\n" + EQUIVALENT_CONTENTS["labels"])
    assert sample.columns == ["a", "b"]
    for word, note in zip(["title", "'name'", "'day'"], sample.notes, strict=True):
        assert word in note


@pytest.mark.parametrize("title", ["Survey, spring, site A\n", "Survey, spring\n\n"])
def test_title_with_commas_is_not_the_header(title, read):
    assert read(title + PLAIN_CSV).columns == ["a", "b"]


def test_columns_option_ignores_case_and_sets_the_order(read):
    np.testing.assert_array_equal(read(PLAIN_CSV, columns=["B", " a"]).values, VALUES[:, ::-1])
    np.testing.assert_array_equal(
        read(PLAIN_CSV.replace("20", "?"), ignore=["b"]).values, VALUES[:, :1]
    )


def test_ambiguous_header_requires_the_header_option(read):
    text = "0,1\n2,3\n4,5\n"
    with pytest.raises(ValueError, match="--header or --no-header"):
        read(text)
    assert (len(read(text, header=True).values), len(read(text, header=False).values)) == (2, 3)


INVALID_CONTENTS = {
    "the file is empty": "\n\n",
    "no column of plain numbers": "a,b\n",
    "line 3, column 'b' has '4o00'": PLAIN_CSV.replace("4000", "4o00"),
    "line 2, column 'b' has 'twenty'": PLAIN_CSV.replace("20", "twenty"),
    "line 2, column 'a' has '1o.5'": "a\n1o.5\n2\n3\n",
    "line 3, column 'b' has a missing": PLAIN_CSV.replace("4000", ""),
    "line 2, column 'a' has a missing": PLAIN_CSV.replace("1.5,20", "NA,NA"),
    "line 4, column 'b' has a missing": PLAIN_CSV.replace("6", "nan"),
    "line 3 has 3 fields": PLAIN_CSV.replace("4000", "4,000"),
    "thousands separator": PLAIN_CSV.replace("4000", '"4,000"'),
    r"'\$1', which is not a plain number": "a,b\n$1,2\n$3,4\n",
    "sum of the others": "name,a\n" + "x,1.5\n" * 4 + "Total,6\n",
    "line 1 may be a header": "1.5,2o\n3,4\n5,6\n",
    "line 1 may be a header or a row": "country,2019,2020\nx,3,4\ny,5,6\n",
    "line 2, column 'a' has 'l5'": "name,a\nx,l5\ny,2\nz,3\n",
    "line 3 opens a quotation": 'a,note\n1,dry\n2,"wet\n3,dry\n4,dry\n',
    "line 2 has 2 fields": "a,b,c\n1,2\n3,4\n5,6\n",
    "line 2 has 3 fields": "a,b,c,d\n1,2,3\n3,4,5,6\n5,6,7,8\n",
    "line 2 has 1 fields": "a,b\n1.5;2\n3,4\n5,6\n",
    "line 6 has 1 fields": "a,b\n1,2\n3,4\n5,6\n\n7;8\n",
    "line 1 has 1 names": "length\n1,5\n2,25\n",
    "line 302, column 'a' has a number below text": "a,b\n" + "x,1\n" * 300 + "2,1\n",
}


@pytest.mark.parametrize("cause", INVALID_CONTENTS)
def test_invalid_csv_raises_an_error_with_the_cause(cause, read):
    with pytest.raises(ValueError, match=cause):
        read(INVALID_CONTENTS[cause])


def test_npy_rows_are_flattened(tmp_path):
    np.save(tmp_path / "images.npy", np.arange(24, dtype=np.uint8).reshape(2, 3, 4))
    np.testing.assert_array_equal(
        read_sample(tmp_path / "images.npy", ReadOptions(["5"])).values, [[5], [17]]
    )


def test_npy_is_never_unpickled(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([{}]), allow_pickle=True)
    with pytest.raises(ValueError, match="plain numbers"):
        read_sample(tmp_path / "objects.npy", ReadOptions())


PENGUINS = """species,island,bill_length_mm,bill_depth_mm,flipper_length_mm,body_mass_g,sex,year
Adelie,Torgersen,39.1,18.7,181,3750,male,2007
Adelie,Torgersen,NA,NA,NA,NA,NA,2007
Adelie,Dream,34.1,18.1,193,3475,NA,2008
Gentoo,Biscoe,46.1,13.2,211,4500,female,2009
"""
FRAME = pd.DataFrame(VALUES, columns=["a", "b"])
# Each writer, and how a message names the second row of data.
WRITERS = {
    "table.csv": (lambda frame, path: frame.to_csv(path), "line 3"),
    "table.xlsx": (lambda frame, path: frame.to_excel(path, startrow=4, startcol=2), "row 7"),
    "table.parquet": (
        lambda frame, path: frame.set_axis([9, 2, 4, 7]).to_parquet(path),
        "row 1 (from 0)",
    ),
    "table.npy": (lambda frame, path: np.save(path, convert_to_records(frame)), "row 1 (from 0)"),
    "table.npz": (
        lambda frame, path: np.savez_compressed(path, convert_to_records(frame)),
        "row 1 (from 0)",
    ),
}


def convert_to_records(frame):
    texts = frame.select_dtypes(exclude="number")
    return frame.to_records(index=False, column_dtypes=dict.fromkeys(texts, "U20"))


def read_file(path, **options):
    return read_sample(path, ReadOptions(**options))


def get_error_message(path, **options):
    with pytest.raises(ValueError) as error_info:
        read_file(path, **options)
    return str(error_info.value)


@pytest.mark.parametrize("name", WRITERS)
def test_missing_values_are_handled_alike_in_every_format(name, tmp_path):
    write, location = WRITERS[name]
    frame = pd.read_csv(io.StringIO(PENGUINS))
    write(frame, path := tmp_path / name)
    expected = f"{location}, column 'bill_length_mm' has a missing value; --drop-missing drops"
    assert expected in get_error_message(path)
    assert "data.drop_missing: true drops" in get_error_message(path, config_section="data")
    sample = read_file(path, drop_missing=True, label="Species")
    np.testing.assert_array_equal(
        sample.values, frame.select_dtypes("number").dropna(), strict=True
    )
    assert sample.columns == list(frame.select_dtypes("number"))
    assert sample.labels.tolist() == ["Adelie", "Adelie", "Gentoo"]
    assert sample.notes[-1] == f"1 of 4 rows dropped for missing values: {location}"
    assert all(
        f"column {name!r} is left out" in "".join(sample.notes) for name in ("island", "sex")
    )
    assert read_file(path, drop_missing=True, label="sex").labels.tolist() == ["male", "female"]

    write(frame.assign(year=["2007", "2oo7", "2008", "2009"]), path)
    assert f"{location}, column 'year' has '2oo7'" in get_error_message(path, drop_missing=True)


@pytest.mark.parametrize("row", ["4,inf", "4,#REF!", "45", "NA,x", "4,1e999"])
def test_drop_missing_rejects_invalid_values(row, read):
    with pytest.raises(ValueError, match="line 5"):
        read(f"{PLAIN_CSV}{row}\n", drop_missing=True)


def test_excluded_rows_are_reported(read):
    sample = read("name,a,b\nx,,\ny,1,2\n\nz,3,4\nw,5,6\n\n", drop_missing=True)
    assert (sample.dropped, sample.notes[0]) == ([2], "empty rows left out: line 4")


def test_text_among_numeric_labels_has_a_note(read):
    assert "since 'l' on line 4 is no number" in read("a,y\n5,0\n6,1\n7,l\n", label="y").notes[0]


def test_long_and_wide_csv_is_read_completely(read, monkeypatch):
    monkeypatch.setattr(layout, "BLOCK_FIELD_COUNT", 1)
    rows = "".join(f"{'NA' if i == 250 else i},k{i % 2}\n" for i in range(300))
    sample = read(f"a,kind\n{rows}", label="kind", drop_missing=True)
    assert (sample.dropped, sample.values[-1], sample.labels[-1]) == ([252], 299, "k1")
    assert read((",".join(["0." + "1" * 98] * 1400) + "\n") * 2).values.shape == (2, 1400)


def write_workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_workbook_with_several_sheets_requires_the_sheet_option(tmp_path):
    rows = [
        ["Survey"],
        [],
        ["day", "a", "b"],
        *([datetime.date(2020, 1, 2), *row] for row in VALUES.tolist()),
    ]
    path = write_workbook(
        tmp_path / "a.xlsx", Data=rows, Flags=[["ok", "n"], [True, " 7"], [False, 0.1 + 0.7]]
    )
    assert "2 sheets (Data, Flags); choose one with --sheet" in get_error_message(path)
    np.testing.assert_array_equal(read_file(path, sheet="data").values, VALUES)
    flags = read_file(path, sheet="Flags")
    assert flags.values.tolist() == [[1, 7], [0, 0.1 + 0.7]]
    assert flags.notes == ["numbers stored as text count as numbers, in row 2"]
    assert "--array is only for .npz" in get_error_message(path, array="x")


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("#DIV/0!", "row 3, column 'b' has '#DIV/0!'"),
        (datetime.date(2020, 1, 2), "row 3, column 'b' has '2020-01-02'"),
        ("=A2+1", "cell B3 of sheet 'Data' has a formula that was never computed"),
    ],
)
def test_non_numeric_workbook_cell_is_rejected(cell, cause, tmp_path):
    path = write_workbook(tmp_path / "a.xlsx", Data=[["a", "b"], [1, 2], [3, cell], [5, 6]])
    assert cause in get_error_message(path, drop_missing=True)


def replace_in_archive(path, old, new):
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    assert any(old in part for part in parts.values())
    with zipfile.ZipFile(path, "w") as archive:
        for name, part in parts.items():
            archive.writestr(name, part.replace(old, new))
    return path


def test_formula_gives_its_stored_result_unless_uncomputed(tmp_path):
    path = write_workbook(tmp_path / "a.xlsx", Data=[["a", "b"], [1, "=A2+6"]])
    assert read_file(replace_in_archive(path, b"<v />", b"<v>7</v>")).values.tolist() == [[1, 7]]
    assert "never computed" in get_error_message(replace_in_archive(path, b"<v>7</v>", b"<v>0</v>"))
    assert read_file(replace_in_archive(path, b'fullCalcOnLoad="1"', b"")).values.tolist() == [
        [1, 0]
    ]


def test_parquet_types_are_converted_or_excluded(tmp_path):
    columns = {
        "price": [decimal.Decimal("0.30"), decimal.Decimal("-1.10"), decimal.Decimal(2)],
        "flag": [True, False, True],
        "level": pa.array(["1", "2", "1"]).dictionary_encode(),
        "v": [[1, 2], None, [5, 6]],
        "point": [{"x": 0.1}, {"x": 0.2}, {"x": 1 / 3}],
        "when": pa.array([1, 2, 3], pa.timestamp("s")),
        "image": [b"\xff"] * 3,
    }
    pq.write_table(pa.table(columns), path := tmp_path / "a.parquet")
    assert "row 1 (from 0), column 'v[0]' has a missing value" in get_error_message(path)
    sample = read_file(path, drop_missing=True)
    assert sample.values.tolist() == [[0.3, 1, 1, 1, 2, 0.1], [2, 1, 1, 5, 6, 1 / 3]]
    assert sample.columns == ["price", "flag", "level", "v[0]", "v[1]", "point.x"]
    assert all(
        words in "".join(sample.notes)
        for words in ("'when' is left", "'image' is left", "numbers: level")
    )
    assert read_file(path, columns=["V"], drop_missing=True).columns == ["v[0]", "v[1]"]
    assert "cannot be labels" in get_error_message(path, label="when")

    pq.write_table(
        pa.table({"a": np.float32([0.1, 2]), "v": [[1], [2, 3]], "id": [1, 2**53 + 1]}), path
    )
    assert (
        "column 'v' holds lists that are empty or differ in length, at row 1"
        in get_error_message(path)
    )
    assert "column 'id' holds integers beyond 2**53" in get_error_message(path, ignore=["v"])
    np.testing.assert_array_equal(
        read_file(path, columns=["a"]).values, np.float32([[0.1], [2]]), strict=True
    )


def test_parquet_directory_is_read_in_natural_order(tmp_path):
    (directory := tmp_path / "year=2020").mkdir()
    (tmp_path / "_SUCCESS").touch()
    for number, row in zip((1, 2, 10), range(3), strict=True):
        FRAME[row : row + 1].to_parquet(directory / f"part.{number}.parquet")
    np.testing.assert_array_equal(read_file(tmp_path).values, np.c_[VALUES, [2020] * 3])
    FRAME.assign(c=1).to_parquet(directory / "part.11.parquet")
    assert "has the column 'c'" in get_error_message(tmp_path)


def test_npz_with_several_arrays_requires_the_array_option(tmp_path):
    np.savez(path := tmp_path / "a.npz", X=VALUES, y=["no", "yes", "no"])
    assert "2 arrays (X, y); choose one with --array" in get_error_message(path)
    np.testing.assert_array_equal(read_file(path, array="x").values, VALUES)
    sample = read_file(path, label="y")
    assert sample.values.tolist() == VALUES.tolist()
    assert sample.labels.tolist() == ["no", "yes", "no"]
    np.savez(
        path,
        x=VALUES,
        y=[0, 1],
        words=[line.split(",") for line in PLAIN_CSV.split()],
        objects=np.array([{}]),
    )
    assert "not one label for each" in get_error_message(path, array="x", label="y")
    assert read_file(path, array="words").columns == ["a", "b"]
    assert "Object arrays cannot be loaded" in get_error_message(path, array="objects")


def test_plain_array_is_not_copied(tmp_path):
    np.save(tmp_path / "a.npy", VALUES.astype(np.float16))
    values = read_file(tmp_path / "a.npy").values
    assert (values.dtype, values.flags.writeable) == (np.float16, False)


def test_declared_sizes_are_checked_first(tmp_path, monkeypatch):
    np.savez(tmp_path / "a.npz", VALUES)
    assert "does not fit" in get_error_message(
        replace_in_archive(tmp_path / "a.npz", b"(3, 2), }" + b" " * 12, b"(3000000000000, 2), }")
    )
    assert "limit" in get_error_message(
        replace_in_archive(
            write_workbook(tmp_path / "a.xlsx", Data=[[1], [2]]), b'"A2"', b'"XFD1048576"'
        )
    )
    pq.write_table(pa.table({"a": np.zeros(10_000)}), tmp_path / "a.parquet")
    np.savez_compressed(tmp_path / "a.npz", np.zeros(10_000))
    monkeypatch.setattr(limits, "MIN_CHECKED_BYTES", 0)
    monkeypatch.setattr(limits, "get_memory_bytes", lambda: 10_000)
    monkeypatch.setattr(limits, "MAX_WORKBOOK_BYTES", 1000)
    for suffix in ("parquet", "npz", "xlsx"):
        assert "the limit is" in get_error_message(tmp_path / f"a.{suffix}")


def test_sheet_without_numbers_is_skipped(tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        pd.DataFrame({"About": ["Measured in 2020"]}).to_excel(
            book, sheet_name="Read me", index=False
        )
        pd.DataFrame(VALUES, columns=["a", "b"]).to_excel(book, index=False)
    sample = read_sample(tmp_path / "book.xlsx", ReadOptions())
    assert sample.values.tolist() == VALUES.tolist()
    assert sample.notes == ["sheets with no numbers left out: Read me"]


@pytest.mark.parametrize(
    "day", ["01/02/2020", "1.2.20", "2020/1/2 10:00", "01-Jan-20", "1990-01", "1990-Q1", "09:30"]
)
def test_date_column_is_excluded_but_a_date_among_numbers_is_rejected(day, read):
    assert read(f"day,a\n{day},1\n{day},2\n").columns == ["a"]
    with pytest.raises(ValueError, match="not a plain number"):
        read(f"day,a\n{day},1\n3,2\n")


def test_row_number_column_is_excluded_or_reported(read, rng, tmp_path):
    frame = pd.DataFrame(rng.normal(size=(12, 2)), columns=["a", "b"])
    frame.reset_index().to_parquet(tmp_path / "a.parquet")
    assert read_sample(tmp_path / "a.parquet", ReadOptions()).columns == ["a", "b"]
    assert read(frame[::2].rename_axis("ID").to_csv()).columns == ["a", "b"]
    assert read(frame.rename_axis("ID").to_csv(), columns=["id"]).columns == ["ID"]
    assert "'t' counts the rows, but is used" in read(frame.rename_axis("t").to_csv()).notes[0]
    with pytest.raises(ValueError, match="column 0 may be an index.* --ignore 0"):
        read(frame.to_csv(header=False))
    np.testing.assert_array_equal(read(frame.to_csv(header=False), ignore=["0"]).values, frame)
