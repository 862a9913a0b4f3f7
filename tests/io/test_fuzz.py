"""Seeded fuzzing of the readers of tables and configs. A failure names its seed."""

import copy
import functools
import io
import json
import random
import zipfile

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from radjax._io import delimited, layout
from radjax._io.options import ReadOptions
from radjax._io.read import read_sample
from radjax._sweeps import config, plan, sources

NAMES = ["mass", "Depth", "v (mm)", "größe"]
TYPOS = ["1o", "l5", "O", "twenty", "1.2.3", "--4", "5 g", "#REF!", "inf", "1_0"]
MUTATION_TOKENS = [
    *"\0\t\n\r \"',;|.-:#[]{}&*!?=%<>eE09\u2212\u017f\ufeff",
    "NA",
    "inf",
    "1e999",
    "9" * 30,
    "<<",
    "true",
]
CONFIG = {
    "title": "Radii",
    "plots": [["value", "upper"]],
    "data": {
        "name": "penguins",
        "rows": 20,
        "columns": "body_mass_g,bill_depth_mm",
        "keep": ["Adelie"],
    },
    "class": {"name": "kernel", "radius": 1, "kernel": {"name": "rbf", "gamma": 0.5}},
    "solver": {"steps": 5},
    "draws": 10,
    "grid": {"class.radius": [1, 2], "seed": {"from": 0, "to": 1}},
    "ablate": {"class": ["linear", {"name": "mlp", "widths": [2]}]},
}
CONFIG_TEXTS = {
    ".yaml": "data: &d {name: signs, rows: 4, features: 2}\nclass:\n  name: linear\n  norm: .inf\n"
    "grid:\n  class.radius: [1e-3, 2]\n  data: [*d, {<<: *d, rows: 3}]\n  seed: {from: 0, to: 1}\n",
    ".toml": 'data = {name = "signs", rows = 4, features = 2}\n'
    '[model]\nname = "mlp"\nwidths = [2, 2]\n'
    "[grid]\nmodel.steps = {from = 1, to = 4, factor = 2}\n",
}
KEYS = [
    "name",
    "path",
    "class",
    "model",
    "kernel",
    "data",
    "grid",
    "from",
    "to",
    "step",
    "factor",
    "sheet",
    "",
    "a.b",
]
VALUES = [
    None,
    True,
    0,
    -1,
    0.5,
    10**400,
    float("nan"),
    float("inf"),
    1e308,
    "",
    "all",
    "linear",
    "a,b",
    "\0",
    [],
    {},
]


@pytest.fixture
def list_seeds(request):
    """A function from a count to that many fixed seeds, or to 50 times as many with --slow."""
    return lambda count: range(count * (50 if request.config.getoption("--slow") else 1))


def call_or_reject(seed, function, *arguments):
    """The result, or None if the call raises an error with a message."""
    try:
        return function(*arguments)
    except (ValueError, TypeError) as error:
        # Python's own TypeErrors would tell the user nothing.
        assert str(error).strip() and (isinstance(error, ValueError) or "config" in str(error)), (
            f"seed {seed}"
        )
        return None
    except BaseException as error:
        error.add_note(f"seed {seed}")
        raise


def remove_file(path):
    """Return `path`. On ext4, overwriting a file would wait for the disk."""
    path.unlink(missing_ok=True)
    return path


def draw_values(rng):
    shape, digits = (rng.randint(3, 9), rng.randint(1, 4)), rng.choice([0, 1, 3, 6])
    return (
        np.random.default_rng(rng.getrandbits(32))
        .normal(0, rng.choice([1, 50, 3000]), shape)
        .round(digits)
    )


def add_layout_noise(rng, rows):
    header = NAMES[: len(rows[0])]
    if rng.random() < 0.3:
        index = rng.randint(0, len(header))
        header.insert(index, "kind")
        rows = [
            [*row[:index], rng.choice(["wet", "N1A1", "dry land", "2020-01-02"]), *row[index:]]
            for row in rows
        ]
    if rng.random() < 0.3:
        header, rows = ["", *header], [[i, *row] for i, row in enumerate(rows)]
    rows = [header, *rows] if header[0] == "" or rng.random() < 0.8 else [*rows]
    for _ in range(rng.choice([0, 0, 2])):
        rows.insert(rng.randint(0, len(rows)), [""] * rng.choice([0, len(header)]))
    return [["Field notes"], [], *rows] if rng.random() < 0.3 else rows


def write_text(rng, rows, path):
    separator = rng.choice(",;\t|")
    pad = rng.choice(["", " "])
    end = rng.choice(["\n", "\r\n"])
    decimal_mark = rng.choice(".,") if separator != "," and len(rows[0]) > 1 else "."
    lines = [
        separator.join(f"{pad}{cell}{pad}".replace(".", decimal_mark) for cell in row)
        for row in add_layout_noise(rng, rows)
    ]
    remove_file(path).write_text(
        rng.choice(["", "\ufeff"]) + end.join(lines) + rng.choice(["", end]), "utf-8", newline=""
    )


def write_workbook(rng, rows, path):
    book, (top, left) = openpyxl.Workbook(), rng.choice([(1, 1), (5, 3)])
    for i, row in enumerate(add_layout_noise(rng, rows), top):
        for j, cell in enumerate(row, left):
            book.active.cell(i, j, str(cell) if rng.random() < 0.1 else cell)
    book.save(remove_file(path))


def build_typed_columns(rng, rows):
    """One text field makes its whole column text, as it does in pandas."""
    columns = {
        name: np.array(column) for name, column in zip(NAMES, zip(*rows, strict=True), strict=False)
    }
    return columns | {"kind": np.array(["wet"] * len(rows))} if rng.random() < 0.5 else columns


def write_parquet(rng, rows, path):
    columns = build_typed_columns(rng, rows)
    if columns["mass"].dtype.kind == "f" and rng.random() < 0.5:
        columns["mass"] = columns["mass"][:, None].tolist()
    pq.write_table(
        pa.table(columns),
        remove_file(path),
        rng.choice([2, 100]),
        compression=rng.choice(["none", "snappy", "zstd"]),
    )


def write_array(rng, rows, path):
    columns = build_typed_columns(rng, rows)
    array = np.rec.fromarrays(list(columns.values()), names=list(columns))
    if all(column.dtype.kind == "f" for column in columns.values()):
        array = rng.choice([array, np.array(rows), np.asfortranarray(rows), np.array(rows, ">f8")])
    save = np.save if path.suffix == ".npy" else rng.choice([np.savez, np.savez_compressed])
    save(remove_file(path), array)


# Each writer, and how many tables it writes.
FORMATS = {
    ".csv": (write_text, 60),
    ".xlsx": (write_workbook, 8),
    ".parquet": (write_parquet, 12),
    ".npy": (write_array, 12),
    ".npz": (write_array, 12),
}


@pytest.mark.parametrize("suffix", FORMATS)
def test_table_with_layout_noise_round_trips_or_is_rejected(suffix, list_seeds, tmp_path):
    write, count = FORMATS[suffix]
    path = tmp_path / f"table{suffix}"
    rejected_count = 0
    for seed in list_seeds(count):
        values = draw_values(rng := random.Random(seed))
        write(rng, values.tolist(), path)
        sample = call_or_reject(seed, read_sample, path, ReadOptions())
        rejected_count += sample is None
        assert sample is None or np.array_equal(sample.values, values), f"seed {seed}"
    assert rejected_count <= len(list_seeds(count)) / 4


@pytest.mark.parametrize("suffix", FORMATS)
def test_mistyped_field_is_rejected_even_with_drop_missing(suffix, list_seeds, tmp_path):
    write, count = FORMATS[suffix]
    path = tmp_path / f"table{suffix}"
    for seed in list_seeds(count):
        rows = draw_values(rng := random.Random(seed)).tolist()
        # A word at the top of a table's only column of numbers is its header.
        rng.choice(rows[len(rows[0]) == 1 :])[rng.randrange(len(rows[0]))] = rng.choice(TYPOS)
        write(rng, rows, path)
        assert call_or_reject(seed, read_sample, path, ReadOptions(drop_missing=True)) is None, (
            f"seed {seed}"
        )


def mutate_bytes(rng, contents):
    contents = bytearray(contents)
    for _ in range(rng.choice([1, 1, 2, 5])):
        index = rng.randrange(len(contents) + 1)
        token = rng.choice([rng.randbytes(1), rng.choice(MUTATION_TOKENS).encode()])
        length = rng.choice([len(token)] * 5 + [0, rng.randrange(20), len(contents)])
        contents[index : index + length] = token
    return bytes(contents)


def mutate_archive_member(rng, contents):
    """With valid checksums, so that the damage reaches the parsers."""
    with (
        zipfile.ZipFile(io.BytesIO(contents)) as source,
        zipfile.ZipFile(packed := io.BytesIO(), "w") as archive,
    ):
        target = rng.choice(
            [name for name in source.namelist() if not name.startswith(("docProps", "xl/theme"))]
        )
        for name in source.namelist():
            archive.writestr(
                name, mutate_bytes(rng, source.read(name)) if name == target else source.read(name)
            )
    return packed.getvalue()


@pytest.mark.parametrize("suffix", FORMATS)
def test_damaged_table_gives_finite_numbers_or_a_message(suffix, list_seeds, tmp_path):
    write, count = FORMATS[suffix]
    path = tmp_path / f"table{suffix}"
    for seed in list_seeds(count):
        write(rng := random.Random(seed), draw_values(rng).tolist(), path)
        original = path.read_bytes()
        for mutate in [
            mutate_bytes,
            mutate_archive_member if suffix in (".xlsx", ".npz") else mutate_bytes,
        ] * 2:
            remove_file(path).write_bytes(mutate(rng, original))
            options = {
                "header": rng.choice([None, True, False]),
                "label": rng.choice([None, None, "kind", "mass"]),
            }
            if sample := call_or_reject(
                seed, read_sample, path, ReadOptions(**options, drop_missing=rng.random() < 0.5)
            ):
                assert sample.values.size and np.isfinite(sample.values).all(), f"seed {seed}"
                assert sample.values.shape[1] == len(sample.columns), f"seed {seed}"
                assert sample.labels is None or len(sample.labels) == len(sample.values), (
                    f"seed {seed}"
                )


def build_manifest(source):
    settings, config_directory = config.load_config(source, ())
    sweep_plan = plan.build_plan(settings, plan.SweepContext(config_directory))
    return json.dumps(sweep_plan.manifest)


@pytest.mark.parametrize("suffix", CONFIG_TEXTS)
def test_damaged_config_gives_a_plan_or_a_message(suffix, list_seeds, tmp_path):
    (path := tmp_path / f"config{suffix}").write_text(CONFIG_TEXTS[suffix])
    assert build_manifest(path)
    for seed in list_seeds(40):
        remove_file(path).write_bytes(
            mutate_bytes(random.Random(seed), CONFIG_TEXTS[suffix].encode())
        )
        call_or_reject(seed, build_manifest, path)


def test_config_value_of_any_type_at_any_key_gives_a_plan_or_a_message(list_seeds, monkeypatch):
    samples = {}

    def read_cached_sample(*arguments):
        """Most configs read the same file with the same options. Errors are not cached."""
        if (cache_key := repr(arguments)) not in samples:
            samples[cache_key] = read_sample(*arguments)
        return copy.deepcopy(samples[cache_key])

    monkeypatch.setattr(sources, "read_sample", read_cached_sample)
    assert build_manifest(CONFIG)
    for seed in list_seeds(40):
        rng, source = random.Random(seed), copy.deepcopy(CONFIG)
        group, key, value = source, rng.choice(list(source)), rng.choice(VALUES)
        while isinstance(group[key], dict | list) and rng.random() < 0.7:
            group = group[key]
            key = rng.choice(list(group) if isinstance(group, dict) else range(len(group)))
        key = rng.choice(KEYS) if isinstance(group, dict) and rng.random() < 0.2 else key
        group[key] = rng.choice([value, value, [value], {rng.choice(KEYS): value}])
        call_or_reject(seed, build_manifest, source)


def read_values_or_message(path, options):
    try:
        sample = read_sample(path, options)
    except ValueError as error:
        return str(error)
    return [part.tolist() if isinstance(part, np.ndarray) else part for part in sample]


def test_batches_and_single_records_are_parsed_alike(list_seeds, tmp_path, monkeypatch):
    path = tmp_path / "long.csv"
    parse_batch = delimited._parse_batch
    batches = []

    def record_batch(*arguments, **keywords):
        batches.append(parse_batch(*arguments, **keywords))
        return batches[-1]

    # Each file repeats a few records, so most calls of this pure function are duplicates.
    split_record = functools.lru_cache(1024)(delimited._split_record)
    monkeypatch.setattr(
        delimited, "_split_record", lambda record, separator: [*split_record(record, separator)]
    )
    monkeypatch.setattr(layout, "BLOCK_FIELD_COUNT", 1)
    for seed in list_seeds(40):
        values = draw_values(rng := random.Random(seed))
        write_text(rng, np.resize(values, (330, values.shape[1])).tolist(), path)
        lines = (
            path.read_bytes()
            .replace(b"wet", rng.choice([b"wet", b'"wet"', b'"w,e\nt"']))
            .splitlines(True)
        )
        tail = b"".join(lines[205:])
        remove_file(path).write_bytes(
            b"".join(lines[:205])
            + rng.choice([tail, mutate_bytes(rng, tail), mutate_bytes(rng, tail)])
        )
        label = rng.choice([None, None, "kind"])
        options = ReadOptions(label=label, drop_missing=rng.random() < 0.5)
        results = []
        for function in (record_batch, lambda *_, **__: None):
            monkeypatch.setattr(delimited, "_parse_batch", function)
            results.append(read_values_or_message(path, options))
        # Of several errors, either may be raised first.
        assert results[0] == results[1] or all(isinstance(result, str) for result in results), (
            f"seed {seed}"
        )
    assert sum(batch is None for batch in batches) < len(batches) / 2
