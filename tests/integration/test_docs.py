"""Every example in the manual runs, and every link resolves to a file and an anchor."""

import contextlib
import os
import re
import runpy
import shlex
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

import radjax as rj
from radjax._cli.app import app
from tests.support.fashion_files import write_training_files

ROOT = Path(__file__).parents[2]
README = ROOT / "README.md"
API_PAGE = ROOT / "docs/api.md"
MANUAL_PAGES = sorted(ROOT.glob("docs/**/*.md"))
RESULT_PAGES = sorted(ROOT.glob("experiments/results/*.md"))
ALL_PAGES = [README, ROOT / "CHANGELOG.md", *MANUAL_PAGES, *RESULT_PAGES]
# test_docstrings.py runs the examples of the API reference.
EXAMPLE_PAGES = [page for page in ALL_PAGES if page != API_PAGE]
CODE_FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
SHELL_TIMEOUT_SECONDS = 900


def get_page_id(page):
    return page.relative_to(ROOT).as_posix()


def list_code_blocks(page, language):
    return [code for tag, code in CODE_FENCE.findall(page.read_text()) if tag == language]


@pytest.fixture(autouse=True)
def use_temporary_clone(tmp_path, monkeypatch):
    for directory in ("configs", "radjax/data"):
        shutil.copytree(ROOT / directory, tmp_path / directory)
    monkeypatch.chdir(tmp_path)


# Each predicate must hold after every code block that assigns the variable of that name.
VARIABLE_CHECKS = {
    "estimate": lambda estimate: estimate.value > 0,
    "certificate": lambda certificate: not certificate.vacuous,
    "metrics": lambda metrics: metrics["bound"] < metrics["guessing_error"],
    "results": lambda results: [row["status"] for row in results.rows] == ["done"] * 3,
    "best": lambda row: [row["mean"], row.lower] == pytest.approx([0.055, 0.049], abs=5e-4),
    "test_return": lambda value: value == pytest.approx(0.052, abs=5e-4),
}
# The variables that each page must assign. Any other page needs its own `assert` statements.
EXPECTED_VARIABLES = {
    "README.md": {"estimate"},
    "quickstart.md": {"estimate", "certificate", "metrics"},
    "estimation.md": {"estimate"},
    "function-classes.md": {"estimate"},
    "certificates.md": {"certificate", "estimate"},
    "dependent-rows.md": {"certificate", "estimate"},
    "training.md": {"metrics"},
    "sweeps.md": {"results"},
    "strategy-returns.md": {"best", "test_return"},
}


def build_python_case(page):
    """The composite search on function-classes.md runs for longer than it compiles."""
    marks = [pytest.mark.xla_optimized] if page.name == "function-classes.md" else []
    return pytest.param(page, id=page.name, marks=marks)


@pytest.mark.further_cases_slow
@pytest.mark.filterwarnings("ignore::UserWarning:lightning", "ignore::FutureWarning:lightning")
@pytest.mark.parametrize(
    "page", [build_python_case(page) for page in EXAMPLE_PAGES if list_code_blocks(page, "python")]
)
def test_python_examples_give_valid_results(page):
    namespace = {"__name__": "example"}
    code_blocks = list_code_blocks(page, "python")
    for code in code_blocks:
        exec(code, namespace)
        for name, is_valid in VARIABLE_CHECKS.items():
            assert name not in namespace or is_valid(namespace[name]), f"{name} after:\n{code}"
    if page.name in EXPECTED_VARIABLES:
        assert EXPECTED_VARIABLES[page.name] <= namespace.keys()
    else:
        assert re.search(r"^assert ", "\n".join(code_blocks), re.MULTILINE)


SHELL_EXAMPLES = {
    f"{page.name}-{index}": code
    for page in EXAMPLE_PAGES
    for index, code in enumerate(list_code_blocks(page, "sh"))
} | {
    path.name: f"radjax estimate radjax/data/penguins.csv {path.read_text().strip()} --rtol 0.05"
    for path in sorted(ROOT.glob("configs/*/*.args"))
}
# These commands install the package and run this test suite, so they cannot run inside it.
SETUP_EXAMPLE = SHELL_EXAMPLES.pop("README.md-0")
CLI_EXAMPLE_NAMES = [
    name
    for name, code in SHELL_EXAMPLES.items()
    if all(line.startswith("radjax ") for line in code.splitlines())
]


def test_readme_setup_scripts_are_executable():
    scripts = re.findall(r"^scripts/\w+", SETUP_EXAMPLE, re.MULTILINE)
    assert scripts and all(os.access(ROOT / script, os.X_OK) for script in scripts)


@pytest.mark.further_cases_slow
@pytest.mark.xla_optimized
@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] if name.startswith("paper-claims") else [])
        for name in CLI_EXAMPLE_NAMES
    ],
)
def test_cli_examples_succeed(name):
    for line in SHELL_EXAMPLES[name].splitlines():
        result = CliRunner().invoke(app, shlex.split(line, comments=True)[1:])
        assert result.exit_code == 0, result.output
        if line.startswith("radjax estimate"):
            assert "value" in result.stdout
        elif line.startswith("radjax report"):
            assert Path(result.stdout.strip()).is_file()


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in SHELL_EXAMPLES if name not in CLI_EXAMPLE_NAMES])
def test_shell_examples_succeed(name, tmp_path, monkeypatch):
    if "fashion" in SHELL_EXAMPLES[name]:
        try:
            images, labels = rj.datasets.fashion_mnist("t10k")
        except ValueError as error:
            pytest.skip(str(error))
        # The 10,000 test images replace the 60,000 training images. They also need several tiles
        # and take the 16-bit passes, and their Gram matrix is 36 times smaller.
        write_training_files(tmp_path, (255 * images).round(), labels)
        monkeypatch.setenv("FASHION_MNIST", str(tmp_path))
    with socket.create_server(("127.0.0.1", 0)) as server:
        free_port = server.getsockname()[1]
    script = SHELL_EXAMPLES[name].replace("8786", str(free_port))
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": str(ROOT),
    }
    shell = subprocess.Popen(["bash", "-ec", script], env=environment, start_new_session=True)
    try:
        assert shell.wait(SHELL_TIMEOUT_SECONDS) == 0
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)


def test_yaml_examples_expand_to_expected_cell_counts():
    blocks = list_code_blocks(ROOT / "docs/guide/sweeps.md", "yaml")
    full_config, grid_fragment, *component_fragments = blocks
    grid_config = "data: {name: signs, features: 2}\n" + grid_fragment
    shutil.copy(ROOT / "configs/random-labels/models.py", "models.py")
    data = "data: {name: normal, rows: 8, features: 784}\n"
    component_configs = [(data + fragment, 2) for fragment in component_fragments]
    for config, cell_count in (full_config, 9), (grid_config, 280), *component_configs:
        Path("config.yaml").write_text(config)
        assert len(rj.sweep("config.yaml", dry_run=True).cells) == cell_count


@pytest.mark.parametrize("page", EXAMPLE_PAGES, ids=get_page_id)
def test_code_blocks_are_all_tested(page):
    """A `text` block is not run, so it may contain only output or a command's synopsis."""
    tested_tags = {"python", "sh", "yaml"} if page.name == "sweeps.md" else {"python", "sh"}
    assert {tag for tag, _ in CODE_FENCE.findall(page.read_text())} <= tested_tags | {"text"}
    for text in list_code_blocks(page, "text"):
        assert not re.search(r"rj\.|^radjax \w+ [a-z]", text)


def list_anchors(page):
    """Return the anchors that GitHub generates for the headings of `page`."""
    headings = re.findall(r"^#+ (.*)", CODE_FENCE.sub("", page.read_text()), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def list_links(page):
    """Return the target path and the anchor of each relative link and image on `page`."""
    prose = re.sub("`.*?`", "", CODE_FENCE.sub("", page.read_text()))
    urls = re.findall(r"\]\((?!http)([^)]*)\)", prose) + re.findall(r'<img src="([^"]*)"', prose)
    return [
        ((page.parent / path).resolve() if path else page, anchor)
        for path, _, anchor in (url.partition("#") for url in urls)
    ]


@pytest.mark.parametrize("page", ALL_PAGES, ids=get_page_id)
def test_links_resolve_to_one_heading(page):
    broken_links = [
        (target, anchor)
        for target, anchor in list_links(page)
        if not target.exists() or (anchor and list_anchors(target).count(anchor) != 1)
    ]
    assert not broken_links


@pytest.mark.parametrize(
    ("index_page", "pages"),
    [(README, MANUAL_PAGES), (ROOT / "docs/benchmarks.md", RESULT_PAGES)],
    ids=["manual", "results"],
)
def test_index_page_links_to_every_page(index_page, pages):
    assert {page.resolve() for page in pages} <= {target for target, _ in list_links(index_page)}


@pytest.fixture(scope="module")
def api_generator():
    return runpy.run_path(str(ROOT / "scripts/build_api.py"))


def test_api_page_is_up_to_date(api_generator):
    is_up_to_date = API_PAGE.read_text() == api_generator["build_page"]()
    assert is_up_to_date, "docs/api.md is out of date: run scripts/build-api and commit the result"


def test_api_page_lists_every_public_name_without_private_paths():
    anchors = {anchor.removeprefix("class-") for anchor in list_anchors(API_PAGE)}
    names = [*rj.__all__, *(f"bounds{name}" for name in rj.bounds.__all__)]
    assert {f"radjax{name.lower()}" for name in names} <= anchors
    signatures = "".join(list_code_blocks(API_PAGE, "python"))
    assert not re.findall(r"radjax\.(?:\w+\.)*_\w+| at 0x", signatures)


def test_api_generator_formats_google_sections(api_generator):
    docstring = """Compute a bound.

    Args:
        count: The number
            of rows.
        **options: Further options.

    Returns:
        One value: the
        bound.

    Raises:
        ValueError: If `count` is negative.

    Examples:
        >>> 1 + 1
        2
    """
    assert list(api_generator["format_docstring"](docstring)) == [
        "Compute a bound.",
        "**Args:**",
        "- `count`: The number\n  of rows.\n- `**options`: Further options.",
        "**Returns:** One value: the\nbound.",
        "**Raises:**",
        "- `ValueError`: If `count` is negative.",
        "**Examples:**",
        "```pycon\n>>> 1 + 1\n2\n```",
    ]
