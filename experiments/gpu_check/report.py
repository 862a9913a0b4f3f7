"""The result rows and their Markdown tables."""

import dataclasses
import enum
from collections.abc import Mapping, Sequence

from experiments.benchmark.cases.base import Size
from experiments.tables import format_header, format_row

MAX_ERROR_LENGTH = 300


class Status(enum.StrEnum):
    PASSED = "ok"
    FAILED = "FAILED"
    ERROR = "ERROR"
    SKIPPED = "skipped"
    TIMED_OUT = "timed out"
    NOT_REACHED = "not reached"


@dataclasses.dataclass(frozen=True)
class Table:
    title: str
    caption: str
    columns: tuple[str, ...]


@dataclasses.dataclass
class Row:
    """A case fills in `cells` and `notes` as it runs, so an error keeps its earlier results."""

    name: str
    table: Table
    status: Status = Status.NOT_REACHED
    cells: dict[str, str] = dataclasses.field(default_factory=dict)
    notes: list[str] = dataclasses.field(default_factory=list)


def format_error(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"[:MAX_ERROR_LENGTH]


def format_size(size: Size) -> str:
    source = "Fashion-MNIST" if size.is_fashion_mnist else "synthetic"
    return f"{size.row_count:,} × {size.feature_count:,}, {size.draw_count:,} ({source})"


def format_result(row: Row) -> str:
    cells = [row.cells.get(column, "") for column in row.table.columns]
    return format_row(row.name, *cells, "; ".join([row.status, *row.notes]))


def format_report(environment: Mapping[str, str], rows: Sequence[Row]) -> str:
    lines = ["# Accelerator check", ""]
    lines += [f"- {name}: {value}" for name, value in environment.items()]
    for table in dict.fromkeys(row.table for row in rows):
        lines += ["", f"## {table.title}", "", table.caption, ""]
        lines.append(format_header("Case", *table.columns, "Status"))
        lines += [format_result(row) for row in rows if row.table == table]
    return "\n".join(lines) + "\n"
