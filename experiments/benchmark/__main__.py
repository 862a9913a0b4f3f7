"""Time radjax and the baselines, and print Markdown tables.

A ratio is the fastest baseline's warm time over radjax's, with the data already on the device.
"""

import argparse
import os

from . import (
    calls,
    commands,
    compare,
    draw_counts,
    full_dataset,
    predictions,
    scaling,
    survey,
    sweeps,
)
from .cases import CASES
from .measure import get_device_info, run_in_subprocess

TABLES = {
    "draw-counts": draw_counts,
    "commands": commands,
    "full-dataset": full_dataset,
    "sweeps": sweeps,
    "scaling": scaling,
    "survey": survey,
    "calls": calls,
    "predictions": predictions,
}


def main() -> None:
    all_names = [*CASES, *TABLES]
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    case_help = f"any of {', '.join(all_names)}; by default all"
    parser.add_argument("cases", nargs="*", choices=all_names, metavar="CASE", help=case_help)
    parser.add_argument("--no-baselines", action="store_true", help="time radjax only")
    arguments = parser.parse_args()
    names = arguments.cases or all_names

    backend, device = run_in_subprocess(get_device_info)
    print(f"{device}, {os.cpu_count()} cores. A percentage after a value is of the best known.\n")
    if case_names := [name for name in names if name in CASES]:
        compare.print_table(case_names, not arguments.no_baselines, on_gpu=backend != "cpu")
    for name in names:
        if name in TABLES:
            print()
            TABLES[name].print_table()


if __name__ == "__main__":
    main()
