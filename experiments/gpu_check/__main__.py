"""Check radjax's values on an accelerator, and time it against the baselines.

The report goes to stdout, and progress to stderr. The exit status is 1 if a case fails or raises,
2 if there is no accelerator, and 3 if the timeout expires before every case has run.
"""

import argparse
import fnmatch
import importlib.metadata
import os
import platform
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import jax

import radjax as rj
from experiments.benchmark.cases import CASES, EXACT_CASES, NETWORK_CASES
from experiments.benchmark.cases.base import Size

from .runner import EXIT_NO_ACCELERATOR, Task, run_tasks
from .timings import TIMING_TABLE, time_case
from .values import EXACT_CHECKS, EXACT_TABLE, SEARCH_TABLE, check_exact_class, check_search

DEFAULT_TIMEOUT_SECONDS = 460
WARM_SECONDS = 0.5
SMALL_EXACT_LIMITS = Size(501, 48, 32)
SMALL_SEARCH_LIMITS = Size(64, 16, 2)
# At the reduced size the other RBF checks repeat these, and a search has no best known mean.
SMALL_CHECKS = ("l1-narrow", "l2-wide", "rbf-narrow-8301", "stumps")


def is_fashion_mnist_available() -> bool:
    try:
        rj.datasets.fashion_mnist("train")
    except ValueError:
        return False
    return True


def build_tasks(is_small: bool, with_baselines: bool, has_fashion_mnist: bool) -> list[Task]:
    """The exact classes come first, because the searches take longest to compile."""

    def adapt_size(size: Size, limits: Size) -> Size:
        if is_small:
            return Size(*map(min, zip(size[:3], limits[:3], strict=True)))
        return size._replace(is_fashion_mnist=size.is_fashion_mnist and has_fashion_mnist)

    def build_timing_task(name: str, limits: Size) -> Task:
        size = adapt_size(CASES[name].get_size(on_gpu=True), limits)
        run = partial(time_case, name, size, with_baselines, 0 if is_small else WARM_SECONDS)
        return Task(name, TIMING_TABLE, run)

    tasks = []
    for name, check in EXACT_CHECKS.items():
        check = check._replace(size=adapt_size(check.size, SMALL_EXACT_LIMITS))
        if not is_small or name in SMALL_CHECKS:
            tasks.append(Task(f"check-{name}", EXACT_TABLE, partial(check_exact_class, check)))
    tasks += [build_timing_task(name, SMALL_EXACT_LIMITS) for name in EXACT_CASES]
    for name in () if is_small else NETWORK_CASES:
        run = partial(check_search, name, has_fashion_mnist)
        tasks.append(Task(f"check-{name}", SEARCH_TABLE, run))
    return tasks + [build_timing_task(name, SMALL_SEARCH_LIMITS) for name in NETWORK_CASES]


def select_tasks(tasks: Sequence[Task], patterns: Sequence[str]) -> list[Task]:
    names = [task.name for task in tasks]
    selected_names = set()
    for pattern in patterns or ["*"]:
        if not (matches := fnmatch.filter(names, pattern)):
            raise ValueError(f"no case matches {pattern!r}; the cases are {', '.join(names)}")
        selected_names.update(matches)
    return [task for task in tasks if task.name in selected_names]


def get_package_version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "not installed"


def describe_environment(
    device: jax.Device,
    is_small: bool,
    has_fashion_mnist: bool,
) -> dict[str, str]:
    packages = ("radjax", "jax", "jaxlib", "numpy", "torch")
    versions = [f"{package} {get_package_version(package)}" for package in packages]
    environment = {
        "Device": f"{device.device_kind} ({' '.join(device.client.platform_version.split())})",
        "Host": f"{platform.system()} {platform.machine()}, {os.process_cpu_count()} CPU cores",
        "Versions": ", ".join([f"Python {platform.python_version()}", *versions]),
    }
    if is_small:
        environment["Data"] = "reduced sizes (--small), on seeded synthetic rows"
    elif not has_fashion_mnist:
        environment["Data"] = "Fashion-MNIST is missing; seeded synthetic rows replace it"
    if jax.config.jax_compilation_cache_dir:
        environment["Compilation cache"] = "enabled, so cold times may exclude compilation"
    return environment


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="scripts/gpu-check", description=__doc__)
    parser.add_argument("cases", nargs="*", help="names or patterns, such as stumps or 'check-*'")
    parser.add_argument("--list", action="store_true", help="print the case names and exit")
    parser.add_argument("--small", action="store_true", help="run reduced sizes, on any backend")
    parser.add_argument("--no-baselines", action="store_true", help="time radjax only")
    parser.add_argument("--output", type=Path, metavar="FILE", help="rewritten after each case")
    parser.add_argument(
        "--timeout",
        type=float,
        default=DEFAULT_TIMEOUT_SECONDS,
        metavar="SECONDS",
        help="for all the cases together (default: %(default)s)",
    )
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch shares the device
    parser = build_parser()
    arguments = parser.parse_args(argv)
    if not arguments.timeout > 0:
        parser.error(f"--timeout must be positive, but got {arguments.timeout}")
    if arguments.output and (arguments.output.is_dir() or not arguments.output.parent.is_dir()):
        parser.error(f"--output must be a file in an existing directory: {arguments.output}")
    device = jax.local_devices()[0]
    if device.platform == "cpu" and not (arguments.small or arguments.list):
        message = "JAX found no accelerator. Pass --small to run reduced sizes on the CPU."
        print(message, file=sys.stderr)
        return EXIT_NO_ACCELERATOR

    has_fashion_mnist = not arguments.small and is_fashion_mnist_available()
    tasks = build_tasks(arguments.small, not arguments.no_baselines, has_fashion_mnist)
    try:
        tasks = select_tasks(tasks, arguments.cases)
    except ValueError as error:
        parser.error(str(error))
    if arguments.list:
        print("\n".join(task.name for task in tasks))
        return 0
    environment = describe_environment(device, arguments.small, has_fashion_mnist)
    with jax.default_device(device):  # the baselines use one device, so radjax must too
        return run_tasks(tasks, environment, arguments.timeout, arguments.output)


if __name__ == "__main__":
    sys.exit(main())
