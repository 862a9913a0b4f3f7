"""Encodings, compression, LIBSVM, ARFF, sparse matrices and versioned tables.

The files in tests/data/inputs are synthetic.
"""

import bz2
import gzip
import io
import json
import lzma
import subprocess
import sys
import tarfile
import zipfile
from compression import zstd
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import dump_svmlight_file
from typer.testing import CliRunner

import radjax as rj
from radjax._cli.app import app
from radjax._io import limits, text
from radjax._io.options import ReadOptions
from radjax._io.read import read_sample
from radjax._sweeps import config, plan

INPUTS = Path(__file__).parents[1] / "data" / "inputs"
LINEAR, FINITE = "--class linear", "--class finite --convention mohri"
# The arguments, the shape, and the mean over all sign vectors, which was computed without radjax.
EXPECTED_VALUES = {
    "pebbles-plain.csv": (LINEAR, (10, 4), 1.338903),
    "returns-yyyymm.csv": (FINITE, (12, 3), 0.812147),
    "returns-missing-code.csv": (
        f"{FINITE} --drop-missing --missing-values -99.99,-999",
        (8, 3),
        1.160801,
    ),
    "returns-two-tables.CSV": (f"{FINITE} --table 1", (12, 3), 0.812147),
    "crates.data": (LINEAR, (10, 2), 0.992511),
    "text-with-digits.csv": (LINEAR, (10, 4), 1.338903),
    "units-dashes.csv": (LINEAR, (10, 4), 1.338903),
    "empty-column.csv": (LINEAR, (10, 4), 1.338903),
    "pebbles-windows-1252.csv": (LINEAR, (10, 4), 1.338903),
    "pebbles.csv.gz": (LINEAR, (10, 4), 1.338903),
    "valves_scale": (LINEAR, (10, 5), 0.552949),
    "pebbles.arff": (LINEAR, (10, 4), 1.338903),
    "valves-csr.npz": (LINEAR, (10, 5), 0.552949),
}
EXPECTED_ERRORS = {
    "returns-missing-code.csv": [
        "line 2, column 'Value' has -99.99",
        "--missing-values=-99.99",
        "--real-values",
    ],
    "returns-two-tables.CSV": ["2 tables", "line 18", "--table"],
    "pebbles-double-tabs.txt": ["line 4", "repeated separator", "delete"],
    "pebbles.mat": ["MATLAB"],
    "pebbles.safetensors": ["a safetensors file"],
}
CSV, VALUES = b"a,b\n1.5,20\n-3,4\n", [[1.5, 20], [-3, 4]]
MATRIX = np.array([[0, 1.5, 0], [2.25, 0, 0], [0, 0, -3]])


def run_estimate(name, arguments):
    return CliRunner().invoke(
        app, ["estimate", str(INPUTS / name), *arguments.split(), "--draws", "all", "--json"]
    )


@pytest.fixture
def read(tmp_path):
    def read_content(content, name="table", **options):
        (path := tmp_path / name).write_bytes(
            content.encode() if isinstance(content, str) else content
        )
        return read_sample(path, ReadOptions(**options))

    return read_content


def build_zip(members):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def plan_cell(data):
    settings, directory = config.load_config({"data": data, "class": "linear"}, ())
    (cell,) = plan.build_plan(settings, context := plan.SweepContext(directory)).cells
    return cell, context.loader.load(cell.request).split


@pytest.mark.parametrize("name", EXPECTED_VALUES)
def test_input_file_gives_its_expected_value(name):
    arguments, shape, value = EXPECTED_VALUES[name]
    output = json.loads(run_estimate(name, arguments).stdout)
    assert ((output["n"], output["d"]), output["value"]) == (
        shape,
        pytest.approx(value, abs=3e-6),
    )


@pytest.mark.parametrize("name", EXPECTED_ERRORS)
def test_input_file_gives_an_error_that_names_the_cause(name):
    result = run_estimate(name, f"{LINEAR} --drop-missing")
    assert result.exit_code == 2
    assert [part for part in EXPECTED_ERRORS[name] if part not in result.stderr] == []


def test_code_options_work_on_the_command_line():
    assert (
        json.loads(
            run_estimate("returns-missing-code.csv", f"{FINITE} --real-values=-99.99").stdout
        )["n"]
        == 12
    )
    assert (
        "takes finite numbers"
        in run_estimate("pebbles-plain.csv", f"{LINEAR} --missing-values NA").stderr
    )


def test_file_options_work_in_a_config():
    data = {"path": INPUTS / "returns-missing-code.csv", "drop_missing": True}
    with pytest.raises(ValueError, match="data.missing_values: -99.99"):
        rj.sweep({"data": data, "class": "linear"}, dry_run=True)
    for codes in (-99.99, [-999, -99.99], "-999, -99.99"):
        assert plan_cell(data | {"missing_values": codes})[1].x.shape == (8, 3)
    assert plan_cell(data | {"real_values": -99.99})[1].x.shape == (12, 3)
    assert plan_cell({"path": INPUTS / "returns-two-tables.CSV", "table": 2, "encoding": "utf-8"})[
        1
    ].x.shape == (2, 3)
    options = {"table": 1, "encoding": "utf-8", "missing_values": -999, "real_values": -99}
    cell, _ = plan_cell({"name": "penguins"} | options)
    assert cell.id == plan_cell({"name": "penguins"})[0].id


def test_libsvm_and_arff_labels_in_a_config():
    for label in ({}, {"label": "label"}):
        split = plan_cell({"path": INPUTS / "valves_scale", "positive": 1} | label)[1]
        assert (split.x.shape, split.y.tolist()) == ((10, 5), [1, 1, 0, 1, 0, 1, 0, 0, 0, 1])
    assert plan_cell({"path": INPUTS / "pebbles.arff", "label": "kind"})[1].y[:2].tolist() == [
        "flat",
        "round",
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("word", ["é", "año", "µm", "€", "°C", "größe"])
def test_encodings_are_detected(word, encoding, read):
    sample = read(f"{word},kind\n1,{word}\n2,{word}\n".encode(encoding), label="kind")
    assert (sample.columns, sample.labels.tolist()) == ([word], [word] * 2)
    assert bool(sample.notes) == (encoding == "cp1252")


def test_utf8_with_many_symbols_is_not_taken_for_a_code_page(read):
    assert read("a;b\n" + "−1;−2\n" * 40).values.tolist() == [[-1, -2]] * 40


@pytest.mark.parametrize(
    ("encoding", "name"), [("cp1251", "длина"), ("shift-jis", "長さ、"), ("gbk", "长度")]
)
def test_other_encodings_give_the_values_and_have_an_option(encoding, name, read):
    content = f"{name},b\n1.5,20\n-3,4\n".encode(encoding)
    assert read(content).values.tolist() == VALUES and "--encoding" in read(content).notes[0]
    assert read(content, encoding=encoding).columns == [name, "b"]


def test_utf16_without_a_byte_order_mark_needs_the_option(read):
    with pytest.raises(ValueError, match="--encoding"):
        read(content := CSV.decode().encode("utf-16-le"))
    assert read(content, encoding="utf-16-le").values.tolist() == VALUES
    with pytest.raises(ValueError, match="not text in klingon"):
        read(CSV, encoding="klingon")


@pytest.mark.parametrize("module", [gzip, bz2, lzma, zstd], ids=lambda module: module.__name__)
def test_compressed_text_is_decompressed(module, read):
    assert read(module.compress(CSV)).values.tolist() == VALUES
    assert read(module.compress(CSV[:8]) + module.compress(CSV[8:])).values.tolist() == VALUES
    assert read(module.compress((INPUTS / "valves_scale").read_bytes())).values.shape == (10, 5)
    with pytest.raises(ValueError, match="damaged"):
        read(module.compress(CSV)[:-3])


def test_zip_archive_requires_one_data_file(read):
    sample = read(
        build_zip({"d/": "", "d/a.csv": CSV, "d/README.txt": "1", "__MACOSX/d/._a.csv": "1"}),
        "a.zip",
    )
    assert (sample.values.tolist(), sample.notes) == (
        VALUES,
        ["only d/a.csv is read from the archive"],
    )
    with pytest.raises(ValueError, match=r"2 data files \(a.csv, b.csv\)"):
        read(build_zip({"a.csv": CSV, "b.csv": CSV}))
    with pytest.raises(ValueError, match=".json files are not supported"):
        read(build_zip({"a.json": "[1, 2, 3]"}))


def test_compressed_binary_formats_are_named(read):
    np.save(file := io.BytesIO(), MATRIX)
    with pytest.raises(ValueError, match=".npy file that is compressed"):
        read(gzip.compress(file.getvalue()))
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w:gz") as archive:
        archive.add(INPUTS / "pebbles-plain.csv", "a.csv")
    with pytest.raises(ValueError, match="tar archive"):
        read(file.getvalue())


def test_decompression_bombs_are_rejected(read, monkeypatch):
    content = b"0,0\n" * 2**20
    monkeypatch.setattr(text, "CHUNK_BYTES", 2**16)
    monkeypatch.setattr(text, "MIN_BOMB_BYTES", 2**17)
    with pytest.raises(ValueError, match="decompression bomb"):
        read(zstd.compress(content))
    monkeypatch.setattr(limits, "get_memory_bytes", lambda: 2**24)
    for compressed in (gzip.compress(content), build_zip({"a.csv": content})):
        with pytest.raises(ValueError, match="decompressing and reading it would take"):
            read(compressed)


@pytest.mark.parametrize("zero_based", [True, False])
def test_libsvm_round_trip(zero_based, read):
    dump_svmlight_file(
        MATRIX,
        [3, -1, 2],
        file := io.BytesIO(),
        zero_based=zero_based,
        comment="x",
        query_id=[7, 7, 9],
    )
    sample = read(file.getvalue(), groups="qid")
    assert sample.values.tolist() == MATRIX.tolist()
    assert (sample.labels.tolist(), sample.groups.tolist()) == ([3, -1, 2], [7, 7, 9])
    assert sample.columns[0] == ("0" if zero_based else "1")


def test_libsvm_edge_cases_are_parsed(read):
    sample = read("1 2:5 # first\r\n\r\n0\r\n1\t1:nan\t2:3\r\n", drop_missing=True)
    assert (sample.values.tolist(), sample.dropped) == ([[0, 5], [0, 0]], [4])
    assert (
        read("1 0:1 1:4 2:0 3:0\n0 0:2 2:5\n1 0:3 3:6\n").values.tolist()
        == np.diag([4, 5, 6]).tolist()
    )
    assert read("1.5 09:30\n2.5 10:30\n").values.tolist() == [[1.5], [2.5]]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("1 2:1 1:5\n", "sorted and unique"),
        ("1 1:1\n1 1:2\n1 1:x\n", "LIBSVM"),
        ("1,2 1:1\n", "one numeric label"),
        ("1 999999999:1\n", "columns, but the limit"),
    ],
    ids=range(4),
)
def test_libsvm_errors_name_the_cause(content, cause, read):
    with pytest.raises(ValueError, match=cause):
        read(content)


ARFF_HEADER = """% comment
@RELATION\tfield notes
@ATTRIBUTE\t'leaf length'\tINTEGER [0, 9]
@attribute grade {2,3,5more}
@attribute flag{1,0}
@attribute 'due date' date "yyyy-MM-dd"
@attribute remark string
@attribute class {0,1}
@DATA
"""


@pytest.mark.parametrize(
    "rows",
    [
        "1.5,2,0,2020-01-01,'a, b',1\n% comment\n0,5more,1,2020-01-02,7,0\n?,3,1,2020-01-03,?,0\n",
        "{0 1.5,2 0,3 2020-01-01,4 'a, b',5 1}\n% comment\n"
        "{1 5more,3 2020-01-02,4 7}\n{0 ?,1 3,3 2020-01-03}\n",
    ],
    ids=["dense", "sparse"],
)
def test_arff_is_parsed_dense_and_sparse(rows, read):
    sample = read(ARFF_HEADER + rows, drop_missing=True)
    assert (sample.columns, sample.values.tolist()) == (["leaf length", "flag"], [[1.5, 0], [0, 1]])
    assert (sample.dropped, sample.time_column) == ([13], "due date")
    sample = read(ARFF_HEADER + rows, drop_missing=True, label="class", groups="grade")
    assert (sample.labels.tolist(), sample.groups.tolist()) == ([1, 0], ["2", "5more"])


@pytest.mark.parametrize(
    "row", ["1,2,0,?,?", "x,2,0,?,?,1", "1,4,0,?,?,1", "1,2,0,?,?,1,{5}", "{9 1}", "{0 1},{5}"]
)
def test_arff_errors_name_the_line(row, read):
    with pytest.raises(ValueError, match="line 11 .* does not match the 6 declared attributes"):
        read(f"{ARFF_HEADER}{{0 1}}\n{row}\n")


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr", "dia"])
def test_sparse_npz_is_read_in_every_layout(layout, tmp_path):
    sparse.save_npz(tmp_path / "a.npz", sparse.csr_array(MATRIX).asformat(layout))
    assert read_sample(tmp_path / "a.npz", ReadOptions()).values.tolist() == MATRIX.tolist()


def test_sparse_npz_is_checked_before_it_is_converted(tmp_path):
    sparse.save_npz(
        path := tmp_path / "a.npz", sparse.coo_array(([1.0], ([0], [0])), shape=(10**13, 10**6))
    )
    with pytest.raises(ValueError, match="limit is this machine's memory"):
        read_sample(path, ReadOptions())
    np.savez(path, format="csr", shape=[1, 2], data=[1.0], indices=[10**6], indptr=[0, 1])
    with pytest.raises(ValueError, match="damaged"):
        read_sample(path, ReadOptions())


@pytest.mark.parametrize(
    ("marker", "name"),
    [
        ("_delta_log/00000000000000000000.json", "Delta Lake"),
        ("metadata/00001-ab.metadata.json", "Iceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("snapshot/snapshot-1", "Paimon"),
        ("_spark_metadata/0", "Spark"),
        ("_committed_123", "Databricks"),
        ("delta_0000001_0000001_0000/bucket_00000", "Hive"),
    ],
)
def test_versioned_tables_are_rejected(marker, name, tmp_path):
    (partition := tmp_path / "lake/table/data/year=2020").mkdir(parents=True)
    pd.DataFrame({"a": [1.5, 2.5]}).to_parquet(partition / "part-0.parquet")
    assert read_sample(partition, ReadOptions()).values.shape == (2, 1)
    (path := tmp_path / "lake/table" / marker).parent.mkdir(exist_ok=True)
    path.touch()
    for directory in (partition, *partition.parents[:3]):
        with pytest.raises(ValueError, match=f"{name}.* deleted"):
            read_sample(directory, ReadOptions())


def test_reading_a_csv_imports_no_library_of_another_format():
    script = (
        "import pathlib, sys\n"
        "from radjax._io.read import ReadOptions, read_sample\n"
        "read_sample(pathlib.Path(sys.argv[1]), ReadOptions())\n"
        "print(*sys.modules)"
    )
    modules = subprocess.check_output(
        [sys.executable, "-c", script, INPUTS / "returns-yyyymm.csv"], text=True
    ).split()
    assert {"numpy", "sklearn", "scipy", "pyarrow", "pandas", "jax", "psutil"} & set(modules) == {
        "numpy"
    }
