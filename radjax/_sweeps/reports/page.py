"""A self-contained HTML report with a sweep's figures, result table and provenance."""

import base64
import io
import json
import os
import re
from collections.abc import Iterable
from pathlib import Path

import jinja2
import matplotlib.style

from ..._io.selection import print_note
from ..display_names import describe_unused_names
from ..results import Sweep, read_sweep, select_by_status
from ..settings import Settings
from ..store import SweepStore, write_atomically
from ..table_fields import format_assignments
from .figures import iterate_figures, resolve_plots
from .fonts import use_fallback_fonts
from .layout import STYLE
from .overview import describe_failures, describe_sweep
from .tables import MAX_TABLE_ROWS, build_tables

DOTS_PER_INCH = 200
CSS_PIXELS_PER_INCH = 100  # a wide and a narrow figure fit side by side
_TABLE_INDEX_ENTRY = "../table.tex"


def report(folder: str | os.PathLike, *, columns: str | Iterable[str] | None = None) -> Path:
    """Write a sweep's HTML report, its figures as PDF and PNG, and its table as LaTeX.

    The report is `report.html` in the sweep's output directory, and needs no other file. The
    figures are in the subdirectory `figures`, and `table.tex` is the result of `Sweep.to_latex`.
    The sweep may be unfinished.

    Args:
        folder: the output directory of a sweep.
        columns: the result columns of `table.tex`, as for `Sweep.to_latex`.

    Returns:
        The path of the report.

    Raises:
        ValueError: if the directory has no readable `sweep.json`, or `columns` has an unknown
            name.

    Examples:
        >>> import tempfile
        >>> import radjax as rj
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     _ = rj.sweep({"data": "penguins", "class": "linear", "draws": 8}, directory)
        ...     rj.report(directory).name
        'report.html'
    """
    sweep = read_sweep(folder)
    store = SweepStore(folder)
    latex_table = sweep.to_latex(columns)
    plots, config_warnings = resolve_plots(sweep)
    config_warnings += describe_unused_names(sweep)
    for warning in config_warnings:
        print_note(warning)
    done_cells = select_by_status(sweep.cells, "done")
    figures, figure_files = _render_figures(sweep, plots)
    template = jinja2.Template(
        Path(__file__).with_name("page.html").read_text(encoding="utf-8"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = template.render(
        sweep=sweep,
        title=sweep.title or store.directory.resolve().name,
        warnings=config_warnings,
        overview=describe_sweep(sweep),
        failures=describe_failures(sweep),
        figures=figures,
        tables=build_tables(sweep, plots),
        max_row_count=MAX_TABLE_ROWS,
        done_cells=done_cells,
        pending_cells=select_by_status(sweep.cells, "pending"),
        format_assignments=format_assignments,
        provenance=_describe_provenance(done_cells) if done_cells else {},
        config=json.dumps(sweep.config, indent=2, ensure_ascii=False),
    )
    _write_files(store.directory, figure_files, latex_table.encode())
    write_atomically(store.report_path, page.encode(errors="xmlcharrefreplace"))
    return store.report_path


def _render_figures(
    sweep: Sweep, plots: list[list[str]]
) -> tuple[list[Settings], dict[str, bytes]]:
    """Return the template's data for each figure, and the PNG and PDF files by name."""
    files: dict[str, bytes] = {}
    entries = []
    with matplotlib.style.context(["default", STYLE]), use_fallback_fonts():
        for name, figure, caption in iterate_figures(sweep, plots):
            name = re.sub(r"[^a-z0-9_]+", "-", name.lower())[:80]
            if f"{name}.png" in files:
                name += f"-{len(entries)}"
            for file_format, metadata in (("png", None), ("pdf", {"CreationDate": None})):
                buffer = io.BytesIO()
                figure.savefig(buffer, format=file_format, dpi=DOTS_PER_INCH, metadata=metadata)
                figure.set_layout_engine("none")  # the second format reuses the layout
                files[f"{name}.{file_format}"] = buffer.getvalue()
            image = base64.b64encode(files[f"{name}.png"]).decode()
            width = round(CSS_PIXELS_PER_INCH * figure.get_figwidth())
            entries.append({"name": name, "image": image, "width": width, "caption": caption})
    return entries, files


def _write_files(directory: Path, figure_files: dict[str, bytes], latex_table: bytes) -> None:
    """An index lists the generated files, so that stale ones are deleted and the user's are not."""
    figure_directory = directory / "figures"
    figure_directory.mkdir(exist_ok=True)
    index_path = figure_directory / ".written"
    previous_names = index_path.read_text().split() if index_path.exists() else []
    for path in figure_directory.iterdir():
        if path.name in previous_names and path.name not in figure_files:
            path.unlink()
    for name, contents in figure_files.items():
        write_atomically(figure_directory / name, contents)
    table_path = directory / "table.tex"
    is_user_file = _TABLE_INDEX_ENTRY not in previous_names and table_path.is_file()
    if is_user_file and table_path.read_bytes() != latex_table:
        backup_path = table_path.replace(table_path.with_suffix(".tex.bak"))
        print_note(f"{table_path} may be your own file, so it has been renamed to {backup_path}")
    write_atomically(table_path, latex_table)
    write_atomically(index_path, " ".join([*figure_files, _TABLE_INDEX_ENTRY]).encode())


def _describe_provenance(done_cells: list[Settings]) -> dict[str, list[str]]:
    """Return the lines under each heading. The template omits repeated lines."""
    versions = []
    devices = []
    for cell in done_cells:
        versions.append(", ".join(map(" ".join, cell["versions"].items())))
        precision = ", in x64 mode" if cell["device"]["x64"] else ""
        devices.append("{count} × {kind}".format(**cell["device"]) + precision)
    finish_times = [cell["finished"] for cell in done_cells]
    data_hashes = list(dict.fromkeys(cell["data_sha256"] for cell in done_cells))
    if len(data_hashes) > 3:
        data_hashes = [f"{len(data_hashes):,} samples; each cell's record has its hash"]
    return {
        "Versions": versions,
        "Devices": devices,
        "Finished": [" to ".join(sorted({min(finish_times), max(finish_times)}))],
        "Total cell time": [f"{sum(cell['seconds'] for cell in done_cells):,.1f} s"],
        "SHA-256 of the data": data_hashes,
    }
