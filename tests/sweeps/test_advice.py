"""A cell's error states its remedy in terms of the config."""

import ast
import functools
import re
from pathlib import Path

import numpy as np
import pytest

import radjax as rj
from radjax._sweeps import advice

PYTHON_REMEDY = r"\b(holdout|unlabeled|\w*groups|compress)=|x_test|x_new|TimeBlocks\(size=\.\.\."


@functools.cache
def list_library_messages():
    """Return the library's string literals, with "groups" for each formatted value."""
    messages = []
    for path in Path(rj.__file__).parent.rglob("*.py"):
        if "_sweeps" not in path.parts:
            nodes = list(ast.walk(ast.parse(path.read_text())))
            docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
            for node in set(nodes) - docstrings:
                if isinstance(node, ast.JoinedStr):
                    parts = (
                        part.value if isinstance(part, ast.Constant) else "groups"
                        for part in node.values
                    )
                    messages.append("".join(parts))
                elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                    messages.append(node.value)
    return messages


@pytest.mark.slow
def test_each_rule_matches_a_library_message():
    text = "\n".join(list_library_messages())
    rules = advice.SETTING_RULES + advice.CLASS_RULES
    assert [pattern for pattern, _ in rules if not re.search(pattern, text, re.MULTILINE)] == []


def test_dependence_error_names_the_data_settings():
    with pytest.raises(ValueError, match="TimeBlocks") as caught:
        rj.certify(lambda x: x[:, 0] > 0, *create_random_walk(), compress=True)
    message = advice.translate_advice(str(caught.value), {})
    assert "data.block_size" in message and "data.groups: rows" in message
    assert not re.search(PYTHON_REMEDY, message)


def create_random_walk():
    x = np.random.default_rng(0).normal(size=(200, 2)).cumsum(0)
    return x, x[:, 0] > np.median(x[:, 0])


def test_cell_error_names_config_keys_and_its_traceback_is_unchanged(tmp_path):
    config = {"data": {"name": "normal", "rows": 99, "features": 2}, "class": "linear"}
    (cell,) = rj.sweep(config | {"draws": "all"}, tmp_path).cells
    assert cell["error"].startswith("draws: all ")
    assert cell["error"].endswith("set draws to a number, or to auto")
    assert 'draws="all"' in cell["traceback"]


def test_error_in_a_user_function_keeps_the_python_remedy(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "failing_measure.py").write_text(
        "import radjax as rj\n"
        "def measure(cell): rj.rademacher(cell.subject, cell.x, key=0, draws='all')\n"
    )
    (tmp_path / "config.yaml").write_text(
        "{data: {name: normal, rows: 99, features: 2}, class: linear, draws: 8, "
        "measure: 'failing_measure:measure'}"
    )
    (row,) = rj.sweep(tmp_path / "config.yaml", tmp_path / "out").rows
    assert row["error"].startswith('draws="all"')


def test_class_remedy_is_kept_for_a_class_that_is_written_in_python():
    message = "Bound its weights with constraint=rj.Ball(radius)"
    assert advice.translate_advice(message, {"class": {"name": "models:create"}}) == message
    assert "class.constraint" in advice.translate_advice(message, {"class": {"name": "parametric"}})
