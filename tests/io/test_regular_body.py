"""Arrow's parse of a large file's body is compared with the parse of every line."""

import gzip

import numpy as np
import pytest

from radjax._io import read, regular_body
from radjax._io.options import ReadOptions

VALUES = np.random.default_rng(0).normal(size=(1000, 2))
ROWS = [f"{a!r},{b:.3e},k{index % 3}" for index, (a, b) in enumerate(VALUES.tolist())]


def build_text(replacement=None, index=500):
    rows = ROWS if replacement is None else [*ROWS[:index], replacement, *ROWS[index + 1 :]]
    return "\n".join(["a,b,y", *rows, ""])


CLEAN = build_text()
REGULAR_CONTENTS = {
    "clean": CLEAN,
    "no final newline": CLEAN.rstrip(),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "padded": CLEAN.replace(",", " , "),
    "title and footer": f"Survey\n\n{CLEAN}\nSource: field notes\n",
    "quoted": build_text('"1.5","2","k,""1"""'),
    "accent": build_text("1,2,é"),
    "plus sign": build_text("+1.5,.5,k0"),
    "missing": build_text("NA,2,k0"),
    "empty field": build_text("1,,k0"),
    "nan": build_text("NaN,2,k0"),
    "missing label": build_text("1,2,"),
    "missing in the first rows": build_text("nan,2,k0", 3),
    "gzip": gzip.compress(CLEAN.encode()),
}
IRREGULAR_CONTENTS = {
    "spaces": CLEAN.replace(",", "  "),
    "empty line": build_text(""),
    "empty fields": build_text(",,"),
    "second table": build_text("\nc,d,y"),
    "second table before the body": build_text("\nc,d,y", 396),
    "multiline field": build_text('1,2,"k\n0"'),
    "unclosed quotation": build_text('1,2,"k'),
    "unclosed quotation at the end of the body": build_text('1,2,"k', 599),
    "quoted carriage return": build_text('1,2,"k\r0"'),
    "carriage return and multiline field": build_text('1,2,k0\r3,4,"k\n1"'),
    "byte-order mark at the start of the body": build_text("\ufeff1,2,k0", 399),
    "nan with a payload": build_text("-nan(ind),2,k0"),
    "space before a quotation": build_text('1,2, "k0"'),
    "carriage return": build_text("1,2,k0\r3,4,k1"),
    "short row": build_text("1,2"),
    "word": build_text("one,2,k0"),
    "underscore": build_text("1_0,2,k0"),
    "boolean": build_text("true,2,k0"),
    "infinity": build_text("inf,2,k0"),
    "missing code": build_text("-9999,2,k0"),
    "cp1252 in the body": build_text("1,2,é").encode("cp1252"),
    "cp1252 in the first rows": build_text("1,2,é", 3).encode("cp1252"),
    "utf-16": CLEAN.encode("utf-16"),
}


def read_or_describe_error(path):
    try:
        return read.read_sample(path, ReadOptions(label="y", drop_missing=True))._asdict()
    except ValueError as error:
        return str(error)


@pytest.mark.parametrize("name", REGULAR_CONTENTS | IRREGULAR_CONTENTS)
def test_regular_body_equals_the_parse_of_every_line(name, tmp_path, monkeypatch):
    content = (REGULAR_CONTENTS | IRREGULAR_CONTENTS)[name]
    path = tmp_path / "rows.csv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    expected = read_or_describe_error(path)

    line_counts = []
    decode_lines = read.decode_lines

    def record_line_count(content, options):
        line_counts.append(content.count(b"\n"))
        return decode_lines(content, options)

    monkeypatch.setattr(read, "decode_lines", record_line_count)
    monkeypatch.setattr(regular_body, "MIN_BODY_BYTES", 1)
    monkeypatch.setattr(regular_body, "BLOCK_BYTES", 1024)
    np.testing.assert_equal(read_or_describe_error(path), expected)
    if name in REGULAR_CONTENTS:
        assert len(expected["values"]) >= 999
        assert len(line_counts) == 1 and line_counts[0] <= 2 * regular_body.EDGE_LINE_COUNT


def test_regular_body_is_rounded_correctly(tmp_path, monkeypatch):
    monkeypatch.setattr(regular_body, "MIN_BODY_BYTES", 1)
    (path := tmp_path / "rows.csv").write_text(CLEAN)
    np.testing.assert_array_equal(read_or_describe_error(path)["values"][:, 0], VALUES[:, 0])
