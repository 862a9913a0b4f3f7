"""Sparse files that are too large for a dense matrix, from the reader to a sweep's cells."""

import json

import numpy as np
import pytest
from scipy import sparse
from typer.testing import CliRunner

import radjax as rj
from radjax._cli.app import app
from radjax._io import matrices
from radjax._io.options import ReadOptions
from radjax._io.read import read_sample

ARFF_HEADER = """@relation r
@attribute date numeric
@attribute a numeric
@attribute b {0,1}
@attribute c {2,3}
@attribute name string
@attribute d real
@attribute e real
@attribute class {no,yes}
@data
"""
ARFF_ROWS = "".join(f"{{0 {20200101 + i},{1 + 5 * (i % 2)} {i + 1}}}\n" for i in range(6))
LIBSVM_ROWS = "1 1:0.5 4:2\n-1 2:1\n1\n-1 3:-9 4:1\n"


@pytest.fixture
def keep_sparse(monkeypatch):
    def set_limits():
        monkeypatch.setattr(matrices, "MAX_DENSE_ENTRIES", 0)
        monkeypatch.setattr(matrices, "MAX_DENSE_RATIO", 0)

    return set_limits


def read_or_describe_error(path, options):
    try:
        return read_sample(path, options)
    except ValueError as error:
        return str(error)


@pytest.mark.parametrize(
    "options", [{}, {"drop_missing": True, "missing_values": [-9]}, {"ignore": ["1"]}]
)
@pytest.mark.parametrize(
    "text",
    [
        LIBSVM_ROWS,
        LIBSVM_ROWS + "1 2:nan\n",
        LIBSVM_ROWS + "1 2:1 3:inf\n",
        ARFF_HEADER + ARFF_ROWS + "{0 20200120,2 1,3 3,4 x,5 -9,7 yes}\n",
        ARFF_HEADER + ARFF_ROWS + "{0 20200120,5 ?}\n",
        ARFF_HEADER + ARFF_ROWS + "{0 20200120,1 -9999}\n",
        ARFF_HEADER.replace("{2,3}", "real") + ARFF_ROWS * 2 + "{0 ?,1 18,6 24}\n",
    ],
    ids=["plain", "nan", "infinite", "nominal", "missing", "code", "total"],
)
def test_sparse_reader_applies_the_dense_rules(text, options, keep_sparse, tmp_path):
    (path := tmp_path / "rows.txt").write_text(text)
    expected = read_or_describe_error(path, ReadOptions(**options))
    keep_sparse()
    actual = read_or_describe_error(path, ReadOptions(**options))
    if not isinstance(actual, str):
        actual = actual._replace(values=actual.values.toarray())
    np.testing.assert_equal(actual, expected)


@pytest.mark.slow
def test_estimate_command_keeps_a_large_file_sparse(tmp_path):
    rows = sparse.eye_array(10**6, 10**5, format="coo")
    sparse.save_npz(path := tmp_path / "a.npz", rows, compressed=False)
    arguments = ["estimate", str(path), "--draws", "2", "--json", "--no-cache", "--class"]
    result = CliRunner().invoke(app, [*arguments, "linear"])
    assert json.loads(result.stdout)["value"] == pytest.approx(2 * 10**2.5 / 10**6, 1e-5)
    result = CliRunner().invoke(app, [*arguments, "stumps"])
    assert result.exit_code == 2
    assert "needs dense rows" in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize("data", [{}, {"rows": 20, "features": 5}, {"standardise": True}])
def test_sparse_sweep_has_the_dense_cells(data, keep_sparse, tmp_path):
    sparse.save_npz(tmp_path / "a.npz", sparse.random_array((30, 8), density=0.3, rng=0))
    grid = {"class": [{"name": "linear"}, {"name": "stumps"}]}
    config = {"data": {"path": "a.npz", **data}, "draws": 8, "grid": grid}
    (path := tmp_path / "config.yaml").write_text(json.dumps(config))
    expected = rj.sweep(path, tmp_path / "dense", cache=False).rows
    keep_sparse()
    actual = rj.sweep(path, tmp_path / "sparse", cache=False).rows
    for actual_row, expected_row in zip(actual, expected, strict=True):
        assert actual_row["cell"] == expected_row["cell"]
        assert actual_row["value"] == pytest.approx(expected_row["value"], 1e-5)
