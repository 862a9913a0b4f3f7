"""Composite classes that are written in a config."""

import itertools

import jax.numpy as jnp
import numpy as np
import pytest
from typer.testing import CliRunner

import radjax as rj
from radjax._cli.app import app
from radjax._sweeps import composite_functions, composites, compute, plan
from radjax._sweeps.config import load_config
from radjax._sweeps.settings import COMPOSITE_NAMES

DATA = {"name": "normal", "rows": 6, "features": 2}
LINEAR = {"name": "linear", "radius": 2}
SUM = {"name": "sum", "operands": [LINEAR, {"name": "scale", "factor": 0.5, "operand": "stumps"}]}
STACK = {"name": "stack", "operands": ["linear", "stumps"]}
SIGNS = np.array(list(itertools.product([-1.0, 1.0], repeat=6)))


def build_cells(class_group, overrides=(), **settings):
    config, directory = load_config({"data": DATA, "class": class_group} | settings, overrides)
    context = plan.SweepContext(directory)
    return plan.build_plan(config, context).cells, context


def create_classes(class_group, overrides=(), **settings):
    cells, context = build_cells(class_group, overrides, **settings)
    return [
        compute.create_cell_class(cell.settings, context.loader.load(cell.request).split, context)
        for cell in cells
    ]


def compute_cell_id(class_group):
    return build_cells(class_group)[0][0].id


def test_composite_names_each_have_a_schema():
    assert set(COMPOSITE_NAMES) == set(composites.SCHEMAS)


@pytest.mark.parametrize(
    "group, create_expected",
    [
        (SUM, lambda: rj.Linear(2) + 0.5 * rj.Stumps()),
        (
            {"name": "Union", "operands": {"a": {"name": "kernel", "kernel.gamma": 3}, "b": SUM}},
            lambda: rj.union(rj.Kernel(rj.RBF(3)), rj.Linear(2) + 0.5 * rj.Stumps()),
        ),
        ({"name": "hull", "operand": "stumps"}, lambda: rj.hull(rj.Stumps())),
        ({"name": "shift", "operand": LINEAR, "h": 3}, lambda: rj.shift(rj.Linear(2), 3)),
        (
            {"name": "scale", "factor": 2, "operand": LINEAR | {"local_radius": 0.5}},
            lambda: 2 * rj.localize(rj.Linear(2), 0.5),
        ),
        ({"name": "sign", "operand": LINEAR}, lambda: rj.sign(rj.Linear(2))),
        (
            {"name": "compose", "function": "tanh", "operand": LINEAR},
            lambda: rj.compose(jnp.tanh, rj.Linear(2), 1),
        ),
        (
            {"name": "stack", "operands": {"1": "stumps", "0": LINEAR}},
            lambda: rj.stack(rj.Linear(2), rj.Stumps()),
        ),
    ],
)
def test_composite_config_builds_the_python_class(group, create_expected):
    assert repr(create_classes(group)) == repr([create_expected()])


def test_sweep_of_operand_settings_matches_enumeration(tmp_path):
    x = np.random.default_rng(0).normal(size=(6, 2))
    np.save(tmp_path / "x.npy", x)
    group = {"name": "sum", "operands": {"a": LINEAR, "b": {"name": "scale", "operand": "finite"}}}
    config = {
        "data": str(tmp_path / "x.npy"),
        "class": group,
        "draws": "all",
        "convention": "mohri",
    }
    grid = {"class.operands.a.radius": [1, 3], "class.operands.b.factor": [0.5, 2]}
    rows = rj.sweep(config | {"grid": grid}, tmp_path / "out").rows
    assert [tuple(map(row.get, grid)) for row in rows] == list(itertools.product(*grid.values()))
    for row in rows:
        radius, factor = map(row.get, grid)
        suprema = radius * np.linalg.norm(SIGNS @ x, axis=1) + factor * (SIGNS @ x).max(1)
        assert row["value"] == pytest.approx(suprema.mean() / 6, rel=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "group, compute_values",
    [
        ({"name": "power-loss", "q": 2}, lambda x, y: (x - y) ** 2),
        ({"name": "shift", "h": "-labels"}, lambda x, y: x - y),
        (
            {"name": "loss-class", "loss": {"name": "absolute", "target_range": [-9, 9]}},
            lambda x, y: abs(x - y),
        ),
    ],
)
def test_composite_uses_the_labels_of_the_subsample(group, compute_values, tmp_path):
    table = np.random.default_rng(0).normal(size=(20, 3))
    np.savez(tmp_path / "data.npz", x=table[:, :2], y=table[:, 2])
    data = {"path": str(tmp_path / "data.npz"), "label": "y", "rows": 6}
    nested = {"name": "hull", "operand": group | {"operand": "finite"}}
    (cell,), context = build_cells(nested, data=data, draws="all", convention="koltchinskii")
    x, y = context.loader.load(cell.request).split[:2]
    expected = abs(SIGNS @ compute_values(x, y[:, None])).max(1).mean() / 6
    assert compute.compute_record(cell, context)["result"]["value"] == pytest.approx(expected, 1e-5)


def test_swept_operands_inherit_settings_but_no_further_operand():
    ablations = {
        "class.operands.0": ["kernel", "stumps"],
        "class.operands.1": ["none"],
        "class.operands": [[{"name": "linear", "norm": 1}]],
        "class": ["union"],
    }
    scaled = 0.5 * rj.Stumps()
    expected = [
        rj.Linear(2) + scaled,
        rj.Kernel(rj.RBF(), 2) + scaled,
        rj.Stumps() + scaled,
        rj.Linear(2),
        rj.Linear(2, norm=1),
        rj.union(rj.Linear(2), scaled),
    ]
    assert repr(create_classes(SUM, ablate=ablations)) == repr(expected)


@pytest.mark.parametrize("axis, value", [("class", SUM), ("class.operands", SUM["operands"])])
def test_override_of_an_operand_applies_to_swept_groups(axis, value):
    (cls,) = create_classes("sum", ["class.operands.0.radius=7"], grid={axis: [value]})
    assert repr(cls) == repr(rj.Linear(7) + 0.5 * rj.Stumps())
    with pytest.raises(ValueError, match=f"the swept values of {axis} set it too"):
        build_cells("sum", grid={axis: [value], "class.operands.0.radius": [1]})


def test_cell_id_depends_on_operand_order_and_not_on_operand_names():
    def compute_stack_id(operands):
        return compute_cell_id({"name": "stack", "operands": operands})

    expected = compute_stack_id(["linear", "stumps"])
    assert compute_stack_id({"b": {"name": "linear", "radius": 1}, "a": "stumps"}) == expected
    assert compute_stack_id({"a": "stumps", "b": "linear"}) != expected


def test_user_functions_in_composites_are_hashed_and_keep_their_arguments(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    module_path = tmp_path / "composite_parts.py"
    module_path.write_text(
        "import radjax as rj\n"
        "def create(operands): return rj.Linear(operands[1])\n"
        "def scale(value, slope): return slope * value\n"
    )
    operand = {"name": "composite_parts:create", "operands": [1, 5]}
    group = {"name": "compose", "function": "composite_parts:scale", "operand": operand}
    cells, _ = build_cells(group, grid={"class.function.slope": [1, 2]})
    assert set(cells[0].code_digests) == {"composite_parts:create", "composite_parts:scale"}
    assert cells[0].id != cells[1].id
    assert cells[0].settings["class"]["lipschitz"] is None
    (cls,) = create_classes(group | {"function": "relu"})
    assert "Linear(radius=5" in repr(cls)


def test_precomputed_operand_subsamples_both_axes(tmp_path):
    np.save(tmp_path / "gram.npy", np.eye(10))
    group = {"name": "hull", "operand": {"name": "kernel", "kernel": "precomputed"}}
    (cell,), context = build_cells(group, data={"path": str(tmp_path / "gram.npy"), "rows": 4})
    assert context.loader.load(cell.request).split.x.shape == (4, 4)


@pytest.mark.parametrize(
    "name, evaluate",
    [
        ("and", all),
        ("or", any),
        ("xor", lambda bits: sum(bits) % 2),
        ("majority", lambda bits: sum(bits) > 3),
    ],
)
def test_boolean_function_matches_its_truth_table(name, evaluate):
    actual = composite_functions.BOOLEAN_FUNCTIONS[name](*SIGNS.T)
    assert actual.tolist() == [bool(evaluate(row > 0)) for row in SIGNS]


@pytest.mark.slow
@pytest.mark.parametrize("name", composite_functions.LIPSCHITZ_FUNCTIONS)
def test_lipschitz_constant_is_the_largest_slope(name):
    function, lipschitz = composite_functions.LIPSCHITZ_FUNCTIONS[name]
    points = np.linspace(-4, 4, 401, dtype=np.float32)
    values = (
        function(np.stack([points, 0 * points]), 0) if name in ("max", "min") else function(points)
    )
    assert abs(np.diff(values) / np.diff(points)).max() == pytest.approx(lipschitz, rel=1e-3)


@pytest.mark.parametrize(
    "group, message",
    [
        ({"name": "sum"}, "class.operands: is required"),
        ({"name": "sum", "operands": "linear"}, "class.operands: must be a list of classes"),
        ({"name": "hull", "operands": ["linear"]}, "did you mean 'operand'"),
        (SUM | {"operands.0.bias": -1}, "class.operands.0.bias: "),
        (SUM | {"operands.2.radius": 1}, "class.operands.2.name: .* the operands are 0, 1, 2"),
        ({"name": "scale", "operand": SUM, "factor": "inf"}, "class.factor: should be a finite"),
        ({"name": "sum", "operands": LINEAR}, "class.operands: .* not one class"),
        ({"name": "union", "operands": ["stumps"] * 1024}, "may contain 1,024 classes"),
        (SUM | {"operands.0.output_count": 2}, "class: classes with 2 and 1 outputs"),
        ({"name": "shift", "operand": "linear", "h": [1] * 6}, "class.h: must be a finite number"),
        ({"name": "compose", "operand": "linear", "function": "tan"}, "did you mean 'tanh'"),
        (
            {"name": "hull", "operand": {"name": "power-loss", "q": 2, "operand": STACK}},
            "class.operand: the power-loss class .* operand of compose or loss-class first",
        ),
    ],
)
def test_invalid_composite_is_a_config_error(group, message):
    with pytest.raises(ValueError, match=message):
        build_cells(group)


def test_estimate_command_takes_a_composite(tmp_path):
    np.save(tmp_path / "x.npy", np.eye(4))
    command = ["estimate", str(tmp_path / "x.npy"), "--no-cache", "--set", "operand=linear"]
    result = CliRunner().invoke(app, [*command, "--class", "scale", "--set", "factor=3"])
    assert "3 * Linear" in result.output
    result = CliRunner().invoke(app, [*command, "--class", "power-loss", "--set", "q=2"])
    assert "h: labels needs labels" in result.output
