"""Every experiment imports, and every attribute that one patches exists."""

import ast
import importlib
import subprocess
import sys
from pathlib import Path

import pytest

from experiments.tables import format_header, format_row, format_upper_bound

ROOT = Path(__file__).parents[2]
PATHS = sorted(path.relative_to(ROOT) for path in (ROOT / "experiments").rglob("*.py"))


@pytest.mark.parametrize("path", PATHS, ids=str)
def test_module_imports_and_its_patch_targets_exist(path):
    module = importlib.import_module(".".join(path.with_suffix("").parts).removesuffix(".__init__"))
    namespace = dict(vars(module))
    nodes = list(ast.walk(ast.parse((ROOT / path).read_text(encoding="utf-8"))))
    # Lazy imports, and imports inside functions, have not run yet.
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("radjax"):
            exec(ast.unparse(node).removeprefix("lazy "), namespace)
    for node in nodes:
        if isinstance(node, ast.Call) and ast.unparse(node.func).startswith("mock.patch"):
            assert ast.unparse(node.func) == "mock.patch.object"
            target, attribute = (
                eval(ast.unparse(argument), namespace) for argument in node.args[:2]
            )
            assert hasattr(target, attribute)


def test_benchmark_imports_no_framework():
    """A framework that every worker imported would distort cold times and peak memory."""
    program = """
import sys, experiments.benchmark.__main__
assert not {"jax", "torch", "sklearn", "equinox"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True)


def test_table_cells_are_escaped():
    assert format_row("a|b", "two\nlines", 3, "") == r"| a\|b | two lines | 3 |  |"
    assert format_header("a", "b") == "| a | b |\n|---|---|"


def test_upper_bound_is_rounded_up():
    assert format_upper_bound(0.1201) == "0.121"
