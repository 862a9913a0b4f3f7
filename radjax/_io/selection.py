"""Lookup of columns, sheets and arrays by name, and the formatting of names in messages."""

import sys
from collections.abc import Sequence

from .._core.suggestions import describe_unknown_name

MAX_LISTED_NAMES = 12


def escape_control_characters(text: str) -> str:
    """Escape control characters, which must not reach the terminal."""
    return text if text.isprintable() else repr(text)[1:-1]


def print_note(text: str) -> None:
    print(f"note: {escape_control_characters(text)}", file=sys.stderr, flush=True)


def format_list(names: Sequence[object], max_count: int = MAX_LISTED_NAMES) -> str:
    listed = ", ".join(escape_control_characters(str(name)) for name in names[:max_count])
    return listed if len(names) <= max_count else f"{listed} and {len(names) - max_count:,} more"


def find_matches(requested: str, names: list[str]) -> list[int]:
    """The indices of the exact matches, or else of the case-insensitive ones."""
    exact = [i for i, name in enumerate(names) if name == requested]
    folded = requested.strip().casefold()
    return exact or [i for i, name in enumerate(names) if name.strip().casefold() == folded]


def find_index(requested: str, names: list[str], kind: str) -> int:
    requested = requested.strip()
    indices = find_matches(requested, names)
    if len(indices) > 1:
        raise ValueError(
            f"{len(indices)} {kind}s are named {requested!r}; give them different names"
        )
    if not indices:
        default_hint = f"the {kind}s are {format_list(names)}"
        raise ValueError(describe_unknown_name(kind, requested, names, default_hint))
    return indices[0]


def find_column_indices(requested: str, names: list[str]) -> list[int]:
    """The name `v` of a list column matches its entries `v[0]`, `v[1]`, ..."""
    if requested.strip() and not find_matches(requested, names):
        list_names = [name.rpartition("[")[0] if name.endswith("]") else "" for name in names]
        if indices := find_matches(requested.strip(), list_names):
            return indices
    return [find_index(requested, names, "column")]
