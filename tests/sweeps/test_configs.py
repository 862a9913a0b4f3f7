"""Loading and validation of configs. No test here runs a cell."""

import os
import py_compile
import sys
import types
from pathlib import Path

import numpy as np
import pytest

import radjax as rj
from radjax._sweeps import config, plan

BASE = {"data": "penguins", "class": {"name": "linear", "radius": 1}}
YAML = """
data: penguins
class: {name: linear, norm: .inf}
rtol: 1e-3
grid:
  class.radius: [1e-3, 2]
"""
TOML = """
data = "penguins"
rtol = 1e-3
[class]
name = "linear"
norm = inf
[grid]
class.radius = [1e-3, 2.0]
"""


def plan_cells(source, overrides=()):
    settings, config_directory = config.load_config(source, overrides)
    return plan.build_plan(settings, plan.SweepContext(config_directory)).cells


def load_split(data, **subject):
    settings, config_directory = config.load_config(
        {"data": data} | (subject or {"class": "linear"}), ()
    )
    (cell,) = plan.build_plan(settings, context := plan.SweepContext(config_directory)).cells
    return context.loader.load(cell.request).split


def collect_config_errors(source, overrides=()):
    with pytest.raises(ValueError, match=r"the config has \d+ error") as exception_info:
        plan_cells(source, overrides)
    return dict(line.strip().split(": ", 1) for line in str(exception_info.value).splitlines()[1:])


def test_equivalent_configs_give_the_same_cell_ids(tmp_path):
    (tmp_path / "a.yaml").write_text(YAML)
    (tmp_path / "b.toml").write_text(TOML)
    (tmp_path / "c.YML").write_bytes(
        b"\xef\xbb\xbf" + YAML.replace("class", "Class").replace("\n", "\r\n").encode()
    )
    explicit_config = {
        "data.name": "Penguins",
        "class": {"Name": "LINEAR", "norm": "inf", "bias": 0},
        "rtol": "1e-3",
    }
    explicit_config |= {"seed": 0, "grid": {"class.radius": np.array([1e-3, 2])}}
    sources = [*sorted(tmp_path.iterdir()), explicit_config]
    first, *others = ([cell.id for cell in plan_cells(source)] for source in sources)
    assert len(set(first)) == 2
    assert others == [first] * 3
    assert plan_cells(sources[0])[0].settings["class"] == {
        "name": "linear",
        "radius": 1e-3,
        "norm": np.inf,
        "bias": 0,
        "output_count": 1,
    }


def test_validation_reports_every_error_by_key():
    errors = collect_config_errors(
        {
            "data": {"name": "penguins", "rows": 1000},
            "class": {
                "name": "kernel",
                "raduis": 2,
                "gamma": 1,
                "kernel": {"name": "matern", "nu": 7},
            },
            "drawz": 5,
            "estimator": "gaussian",
            "seed": True,
            "delta": 5,
            "convention": "mohry",
            "solver": {"step": 5},
            "compress": True,
            "grid": {"class.radius": [1, -1], "rtol": 0.1},
        }
    )
    expected = {
        "data.rows": "the data has 342",
        "class.raduis": "did you mean 'radius'",
        "class.gamma": "kernel.gamma",
        "class.kernel.nu": "0.5, 1.5 or 2.5",
        "drawz": "did you mean 'draws'",
        "estimator": "did you mean 'multipliers'",
        "seed": "a number, not true",
        "delta": "less than 1",
        "convention": "did you mean 'mohri'",
        "solver.step": "did you mean 'steps'",
        "compress": "only for cells with a model",
        "grid.class.radius": "must not be negative",
        "grid.rtol": "a list of values",
    }
    assert set(errors) == set(expected)
    assert all(expected[key] in errors[key] for key in errors), errors


@pytest.mark.parametrize(
    ("changes", "key", "message"),
    [
        ({"class": None}, "class", "either a class"),
        ({"class": "trees"}, "class.depth", "needs a value"),
        ({"class": "nowhere:make"}, "class.name", "cannot import nowhere"),
        ({"class": "math:sqr"}, "class.name", "did you mean 'sqrt'"),
        ({"data.block_size": 2, "data.block_gap": -1}, "data.block_gap", "equal to 0, not -1"),
        ({"data": "absent.csv"}, "data.path", "cannot read"),
        ({"data": "pengiuns"}, "data.name", "did you mean 'penguins'"),
        (
            {"data": {"name": "normal", "rows": 5}},
            "data.features",
            "is required for synthetic data",
        ),
        ({"data": {"name": "penguins", "keep": "Gento"}}, "data.keep", "did you mean 'Gentoo'"),
        ({"data": {"name": "normal", "rows": 2**30, "features": 99}}, "data.rows", "at most 2**32"),
        ({"grid": {"class.radius": [1, 1.0]}}, "grid.class.radius", "twice"),
        ({"grid": {"radius": [1]}}, "grid.radius", "'class.radius'"),
        ({"grid": {"seed": {"from": 0, "to": 1e12}}}, "grid.seed", "more than"),
        ({"grid": {"seed": {"from": 0, "to": 10**400}}}, "grid.seed", "finite numbers"),
        ({"data": "~no-such-user/a.csv"}, "data.path", "cannot read"),
        ({"grid": {"seed": [1]}, "ablate": {"seed": [2]}}, "ablate.seed", "in the grid too"),
        ({"grid": {"rtol": {"from": 0.1, "to": 0.9}}}, "grid.rtol", "a step or a factor"),
        ({"grid": {"seed": {"start": 0, "stop": 3}}}, "grid.seed.start", "did you mean 'from'"),
        ({"sweep": {"seed": [1]}}, "sweep", "did you mean 'grid'"),
        ({"seed": [1, 2]}, "seed", "under grid"),
        ({"grid": {"class.name": ["linear", "stumps"]}}, "class.radius", "sweep class as a whole"),
        (
            {"class": {"raduis": 2}, "grid": {"class": ["linear"]}},
            "class.raduis",
            "none of the values",
        ),
        (
            {"grid": {"class": [{"radius": 2}], "class.radius": [3]}},
            "grid.class.radius",
            "set it too",
        ),
        ({"class": "rbf"}, "class.name", "kernel: rbf"),
        ({"class": "user.py:make"}, "class.name", "omit the .py"),
        ({"class": None, "model": "sklearn.svm:SVC"}, "model", "must take x and y"),
        (
            {
                "class": None,
                "model": "linear",
                "data.label": "bill_length_mm",
                "data.ignore": "species",
            },
            "data.label",
            "needs classes",
        ),
        ({"solver": {"learning_rate": 0.1}}, "solver", "takes no learning_rate"),
        (
            {"class": None, "model": "linear", "data.standardise": True, "holdout": True},
            "holdout",
            "no longer held",
        ),
    ],
)
def test_validation_describes_single_error(changes, key, message):
    assert message in collect_config_errors(BASE | changes)[key]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "must hold settings"),
        ("seed: 1\nseed: 2", "line 2: found duplicate key"),
        ("class: {radius: 1}\nclass.radius: 2", "class.radius is given twice"),
        ("data:\n\tpath: x", "indent with spaces"),
        ("data: !!python/object/apply:os.getcwd []", "line 1"),
        ("a: &a [*a]", "nested at most"),
        (
            "a0: &a0 [1]\n"
            + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(12)),
            "may hold",
        ),
        ("grid: {a: {from: 1, to: 1000}, b: {from: 1, to: 1000}}", "at most 100,000"),
        (
            "a0: &a0 {}\n"
            + "".join(f"a{i + 1}: &a{i + 1} {{<<: [{f'*a{i}, ' * 9}]}}\n" for i in range(12)),
            "may hold",
        ),
        ("a." * 400 + "a: 1", "nested at most"),
        ("<<: {draws: 5}\nseed: 1\n'seed': 2", "line 3: found duplicate key 'seed'"),
        ("class: {<<: {radius: 1, radius: 2}, name: linear}", "duplicate key 'radius'"),
        ("grid: {class: [{<<: {name: linear}, norm: 1, norm: 2}]}", "duplicate key 'norm'"),
        ("<<: {}\n<<: {seed: 1}", "duplicate key '<<'"),
    ],
    ids=range(14),
)
def test_invalid_config_file_is_rejected(text, message, tmp_path):
    (tmp_path / "config.yaml").write_text(text)
    with pytest.raises(ValueError, match=message):
        plan_cells(tmp_path / "config.yaml")


def test_yaml_key_overrides_merged_key(tmp_path):
    text = (
        "data: penguins\ngrid: {class: [&base {name: linear, radius: 1}, {<<: *base, radius: 2}]}"
    )
    (tmp_path / "config.yaml").write_text(text)
    cells = plan_cells(tmp_path / "config.yaml")
    assert [cell.settings["class"]["radius"] for cell in cells] == [1, 2]


def test_gamma_array_is_not_treated_as_interval():
    gammas = np.array([0.1, 2.0])
    base = {"data": "penguins", "class": {"name": "kernel", "kernel": {"name": "rbf"}}}
    assert len(plan_cells(base | {"grid": {"class.kernel.gamma": gammas}})) == 2
    for settings in (
        {"class.kernel.gamma": gammas},
        {"grid": {"class.kernel.gamma": [gammas]}},
        {"grid": {"class.kernel.gamma": gammas[None]}},
        {"grid": {"class.kernel": [{"name": "rbf", "gamma": gammas}]}},
    ):
        with pytest.raises(ValueError, match="one gamma per feature"):
            plan_cells(base | settings)


def test_ablations_change_one_setting_at_each_grid_point():
    settings = {
        "grid": {"seed": {"from": 0, "to": 1}},
        "ablate": {"class.radius": [1, 3], "class.norm": [1]},
    }
    values = [tuple(cell.swept.values()) for cell in plan_cells(BASE | settings)]
    assert values == [(seed, *rest) for seed in (0, 1) for rest in ((1, 2), (3, 2), (1, 1))]


def test_overrides_fix_and_sweep_settings():
    settings = BASE | {
        "grid": {"class.radius": {"from": 0.1, "to": 10, "factor": 10}, "seed": [1, 2]}
    }
    assert [cell.swept["class.radius"] for cell in plan_cells(settings, ["seed=5"])] == [0.1, 1, 10]
    (cell,) = plan_cells(
        settings, ["grid.seed=7", "class={name: mlp}", "class.widths=4,4", "rtol=1e-3"]
    )
    assert cell.swept == {"seed": 7}
    assert (cell.settings["class"]["widths"], cell.settings["rtol"]) == ([4, 4], 1e-3)


def test_swept_group_inherits_supported_base_settings():
    settings = {
        "data": {"name": "penguins", "rows": 20, "standardize": True},
        "class": {"name": "linear", "radius": 2, "bias": 1},
        "ablate": {
            "class": ["stumps", {"name": "kernel", "kernel": {"gamma": 3}}],
            "class.radius": [7],
        },
    }
    base, stumps, kernel, larger_radius = plan_cells(settings)
    assert stumps.settings["class"] == {"name": "stumps"}
    assert kernel.settings["class"] == {
        "name": "kernel",
        "radius": 2,
        "kernel": {"name": "rbf", "gamma": 3},
    }
    assert [cell.swept["class.radius"] for cell in (base, stumps, kernel, larger_radius)] == [
        2,
        None,
        2,
        7,
    ]
    assert larger_radius.swept["class"] == {"name": "linear", "bias": 1}

    _, _, overridden = plan_cells(settings, ["class.radius=5", "grid.data=[penguins]"])
    assert overridden.settings["class"]["radius"] == 5
    assert (overridden.request.row_count, overridden.request.standardize) == (20, True)
    moved = plan_cells(settings, [f"data={rj.datasets.PENGUINS_CSV}", "data.label=species"])
    assert [cell.id for cell in moved] == [
        cell.id for cell in (base, stumps, kernel, larger_radius)
    ]


def test_override_applies_inside_swept_group():
    classes = [{"name": "linear", "radius": 2}, {"name": "kernel", "kernel.gamma": 3}, "stumps"]
    cells = plan_cells(
        {"data": "penguins", "grid": {"class": classes}}, ["class.radius=5", "class.kernel.gamma=4"]
    )
    assert [cell.settings["class"].get("radius") for cell in cells] == [5, 5, None]
    assert cells[1].settings["class"]["kernel"]["gamma"] == 4
    assert cells[0].swept == {"class": {"name": "linear"}}


def test_range_of_counts_is_rounded():
    cells = plan_cells(BASE | {"grid": {"data.rows": {"from": 10, "to": 40, "factor": 1.5}}})
    assert [cell.swept["data.rows"] for cell in cells] == [10, 15, 22, 34]


@pytest.mark.parametrize("is_local", [True, False])
def test_user_code_is_reloaded_after_edit(is_local, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path if is_local else tmp_path.parent)
    (tmp_path / f"parts_{is_local}").mkdir()
    (tmp_path / f"user_{is_local}.py").write_text(
        f"from parts_{is_local} import size\ndef make(fraction): return size.SIZE"
    )
    cell_ids = set()
    for size, fraction in ((1, 1), (2, 1), (2, 1.0)):
        (tmp_path / f"parts_{is_local}" / "size.py").write_text(f"SIZE = {size}")
        (cell,) = plan_cells(
            {"data": "penguins", "class": {"name": f"user_{is_local}:make", "fraction": fraction}}
        )
        assert sys.modules[f"user_{is_local}"].make(fraction) == size
        cell_ids.add(cell.id)
    assert len(cell_ids) == 3


def test_user_code_reload_ignores_stale_bytecode_without_deleting_it(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "cached_user.py"
    path.write_text("def make(): return 1")
    os.utime(path, (0, 0))
    mode = py_compile.PycInvalidationMode.TIMESTAMP
    bytecode_path = Path(py_compile.compile(str(path), invalidation_mode=mode))
    path.write_text("def make(): return 2")
    os.utime(path, (0, 0))
    plan_cells({"data": "penguins", "class": "cached_user:make"})
    assert sys.modules["cached_user"].make() == 2
    assert bytecode_path.exists()


def test_notebook_code_is_rejected(monkeypatch):
    monkeypatch.setitem(sys.modules, "__main__", types.SimpleNamespace(make=lambda: rj.Stumps()))
    errors = collect_config_errors({"data": "penguins", "class": "__main__:make"})
    assert "put the function in a file" in errors["class.name"]


@pytest.mark.parametrize("source", [{"name": "penguins"}, {"name": "normal"}])
def test_smaller_sample_is_submatrix_of_larger_sample(source):
    small, large, other = (
        load_split(source | {"rows": rows, "features": features, "seed": seed})
        for rows, features, seed in ((20, 2, 1), (50, 3, 1), (20, 2, 2))
    )
    np.testing.assert_array_equal(small.x, large.x[:20, :2])
    assert not np.array_equal(small.x, other.x)


def test_test_rows_are_disjoint_and_deteruser_scaling(tmp_path):
    np.save(tmp_path / "x.npy", np.column_stack([np.arange(40.0) ** 2, np.arange(40) % 2]))
    data = {"path": tmp_path / "x.npy", "label": 1}
    raw, scaled = (
        load_split(data | {"standardise": flag}, model="linear") for flag in (False, True)
    )
    assert sorted([*raw.x[:, 0], *raw.x_test[:, 0]]) == list(np.arange(40) ** 2)
    np.testing.assert_array_equal(raw.y, np.sqrt(raw.x[:, 0]) % 2)
    np.testing.assert_allclose(scaled.x, (raw.x - raw.x_test.mean()) / raw.x_test.std(), rtol=1e-6)


def test_gram_matrix_is_subsampled_on_both_axes(tmp_path):
    features = np.arange(1.0, 10)
    np.save(tmp_path / "gram.npy", np.outer(features, features))
    gram = load_split(
        {"path": tmp_path / "gram.npy", "rows": 4},
        **{"class": {"name": "kernel", "kernel": "precomputed"}},
    ).x
    np.testing.assert_array_equal(gram, np.sqrt(np.outer(gram.diagonal(), gram.diagonal())))
    assert gram.shape == (4, 4)


def test_file_options_select_data(tmp_path):
    np.savez(
        path := tmp_path / "a.npz", x=[[1, 2, 3], [np.nan, 5, 6], [7, 8, 9]], y=[0, 1, 1], z=[0]
    )
    data = {"path": path, "label": "y"}
    assert "choose one with data.array" in collect_config_errors(BASE | {"data": data})["data.path"]
    split = load_split(data | {"array": "x", "columns": "2, 0", "drop_missing": True})
    assert (split.x.tolist(), split.y.tolist()) == ([[3, 1], [9, 7]], [0, 1])


def test_data_settings_affect_cell_id_only_through_the_sample():
    data = {"name": "penguins", "drop_missing": True, "encoding": "utf-8"}
    assert plan_cells(BASE | {"data": data})[0].id == plan_cells(BASE)[0].id


def test_label_column_is_filtered_and_validated(tmp_path):
    (path := tmp_path / "table.csv").write_text("Survey\n\na;Kind\n1,5; no\n2,5;yes\n3,5;maybe\n")
    split = load_split({"path": path, "label": "kind", "keep": ["YES", "no"], "positive": "yes"})
    assert (split.x.tolist(), split.y.tolist()) == ([[1.5], [2.5]], [0, 1])
    path.write_text("a,kind\n1,caf\u00e9\n2,cafe\u0301\n3,tea\n", "utf-8")
    split = load_split({"path": path, "label": "kind", "positive": "caf\u00e9"})
    assert split.y.tolist() == [1, 1, 0]
    similar_labels = dict.fromkeys(("Yes", "yes.", "\uff59es"), "differ only in")
    for last_label, message in (
        {"": "line 4, column 'kind' has no label"} | similar_labels
    ).items():
        path.write_text(f"a;kind\n1;no\n2;yes\n4;{last_label}\n", "utf-8")
        settings = {"data": {"path": path, "label": "kind"}, "model": "linear"}
        assert message in collect_config_errors(settings)["data.path"]


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parents[2].glob("configs/*/*.yaml")), ids=os.path.basename
)
def test_shipped_config_is_valid_except_for_missing_data(path, monkeypatch, tmp_path):
    monkeypatch.setenv("FASHION_MNIST", str(tmp_path))
    if "fashion" in path.stem or path.stem.endswith("-large"):
        (message,) = collect_config_errors(path).values()
        assert "install dataset-fashion-mnist" in message
    else:
        assert len(rj.sweep(path, dry_run=True).cells) > 5
