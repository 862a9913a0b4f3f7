"""Markdown tables, printed row by row so that a long run shows its progress."""

import numpy as np


def format_row(*cells: object) -> str:
    escaped_cells = (" ".join(str(cell).split()).replace("|", r"\|") for cell in cells)
    return f"| {' | '.join(escaped_cells)} |"


def format_header(*columns: str) -> str:
    return f"{format_row(*columns)}\n|{'---|' * len(columns)}"


def print_row(*cells: object) -> None:
    print(format_row(*cells), flush=True)


def print_header(*columns: str) -> None:
    print(format_header(*columns), flush=True)


def format_upper_bound(bound: float) -> str:
    """Round up to three decimals, so that the printed bound is still valid."""
    return f"{np.ceil(1000 * bound) / 1000:.3f}"
