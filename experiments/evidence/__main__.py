"""Count how often intervals and risk bounds miss an exactly known value, and print Markdown tables.

The exit status is 1 if a failure rate is significantly higher than delta allows.
"""

import argparse
import importlib
import sys

from experiments.tables import print_header, print_row

from .failure_rates import DELTA

# Each is a module whose `run_section(trial_count)` yields the rows of one table.
SECTIONS = (
    "intervals",
    "expected",
    "theorems",
    "contraction",
    "complexity_forms",
    "certificates",
    "training_losses",
    "options",
    "holdout_losses",
    "variance",
    "monitor",
    "graph",
    "monitor_holdout",
    "dependence",
    "detection",
    "critical_radius",
    "distillation",
    "trees",
)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m experiments.evidence", description=__doc__)
    section_help = f"any of {', '.join(SECTIONS)}; by default all"
    parser.add_argument(
        "sections", nargs="*", choices=SECTIONS, metavar="SECTION", help=section_help
    )
    parser.add_argument("--trials", type=int, default=2000, help="per case (default: %(default)s)")
    arguments = parser.parse_args(argv)
    if arguments.trials < 1:
        parser.error(f"--trials must be at least 1, but got {arguments.trials}")

    violations = []
    for name in arguments.sections or SECTIONS:
        print(f"## {name}, δ = {DELTA}\n")
        section = importlib.import_module(f".{name}", __package__)
        for index, result in enumerate(section.run_section(arguments.trials)):
            if index == 0:
                print_header(*result.COLUMNS)
            print_row(*result.format_cells())
            if result.exceeds_allowed_rate:
                violations.append(result.name)
        print()
    if violations:
        sys.exit(f"These failed more often than δ allows: {'; '.join(violations)}")


if __name__ == "__main__":
    main()
