"""The contents of the wheel. `scripts/check-install` tests its installation."""

import subprocess
import sys
import zipfile
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder

import radjax as rj

ROOT = Path(__file__).parents[2]


def test_wheel_contains_package_and_license(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    files = [path for path in ROOT.glob("radjax/**/*.*") if path.suffix != ".pyc"]
    required = {
        "radjax/py.typed",
        "radjax/data/penguins.csv",
        f"radjax-{rj.__version__}.dist-info/licenses/LICENSE",
    }
    with zipfile.ZipFile(wheel) as archive:
        assert set(archive.namelist()) >= required | {
            path.relative_to(ROOT).as_posix() for path in files
        }


def test_changelog_starts_at_current_version():
    assert (ROOT / "CHANGELOG.md").read_text().split("## ")[1].split()[0] == rj.__version__


def test_estimate_imports_no_optional_library():
    """A field's annotation is evaluated with its class, which would trigger a lazy import."""
    code = (
        "import sys, radjax as rj\n"
        "rj.rademacher(rj.Linear() + rj.Stumps(), [1.0, 2.0, 3.0], key=0)\n"
        "print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"optax", "sklearn", "matplotlib", "pandas", "rich"} & set(modules)
