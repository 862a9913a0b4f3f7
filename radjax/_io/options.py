"""The options of the reader."""

from collections.abc import Sequence
from typing import NamedTuple

from .selection import find_column_indices, find_index, format_list


class ReadOptions(NamedTuple):
    """An option that is None is inferred from the file's contents, or is not used."""

    columns: Sequence[str] | None = None
    ignore: Sequence[str] = ()
    header: bool | None = None
    label: str | None = None
    groups: str | None = None  # the column of group identifiers; it is addressed like `label`
    sheet: str | None = None
    array: str | None = None
    table: int | None = None  # from 1
    encoding: str | None = None
    drop_missing: bool = False
    missing_values: Sequence[float] = ()
    real_values: Sequence[float] = ()
    config_section: str | None = None  # None on the command line

    @property
    def identifier_names(self) -> dict[str, str]:
        """The options `label` and `groups`, where they are set."""
        names = {"label": self.label, "groups": self.groups}
        return {option: name for option, name in names.items() if name is not None}

    def format_option(self, name: str, value: bool | None = None) -> str:
        """The option as it is written on the command line or in a config."""
        if self.config_section is None:
            prefix = "--no-" if value is False else "--"
            return prefix + name.replace("_", "-")
        key = f"{self.config_section}.{name}"
        return key if value is None else f"{key}: {str(value).lower()}"

    def format_ignore_hint(self) -> str:
        return f"leave the column out with {self.format_option('ignore')}"

    def select_columns(self, names: list[str]) -> list[int]:
        """The indices that `columns` and `ignore` select."""
        ignored = {i for name in self.ignore for i in find_column_indices(name, names)}
        indices = range(len(names))
        if self.columns is not None:
            indices = [i for name in self.columns for i in find_column_indices(name, names)]
        if len(set(indices)) < len(indices):
            raise ValueError(f"{self.format_option('columns')} names one column twice")
        return [i for i in indices if i not in ignored]

    def select_name(self, kind: str, names: list[str]) -> str:
        """The name of the "sheet" or "array" to read."""
        if not names:
            raise ValueError(f"it has no {kind} with data")
        if (requested := getattr(self, kind)) is not None:
            return names[find_index(requested, names, kind)]
        if len(names) > 1:
            option = self.format_option(kind)
            raise ValueError(
                f"it has {len(names)} {kind}s ({format_list(names)}); choose one with {option}"
            )
        return names[0]
