"""Excel workbooks."""

import re
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import python_calamine as calamine

from .fields import is_number
from .layout import Records, build_table
from .limits import check_workbook_size, translate_errors
from .options import ReadOptions
from .selection import format_list
from .table import SHEET_ROWS, FileTable, format_rows

_FORMAT_NAME = "an .xlsx workbook with no password"
_FORMULA = re.compile(rb"<(\w+:)?f[\s/>]")


def read_workbook(path: Path, options: ReadOptions) -> FileTable:
    with path.open("rb") as file:
        with translate_errors(_FORMAT_NAME):
            archive = zipfile.ZipFile(file)
        check_workbook_size(sum(member.file_size for member in archive.infolist()))
        with translate_errors(_FORMAT_NAME):
            # This verifies each part's declared size and checksum, which calamine may not reach.
            if damaged := archive.testzip():
                raise zipfile.BadZipFile(f"{damaged} fails its checksum")
            book = calamine.CalamineWorkbook.from_path(path)
        with book:
            sheet, skipped_sheets = _select_sheet(book, options)
        with translate_errors(_FORMAT_NAME):
            formula = _find_uncomputed_formula(archive, sheet.name)
    if formula:
        raise ValueError(
            f"cell {formula} of sheet {sheet.name!r} has a formula that was never computed; "
            "recalculate and save the workbook in a spreadsheet program"
        )
    with translate_errors(_FORMAT_NAME):
        values = sheet.to_python(preserve_errors=True)
    numbered_rows = dict(enumerate(values, 1 + (sheet.start or (0, 0))[0]))
    rows = {
        number: row if any(_format_value(value).strip() for value in row) else None
        for number, row in numbered_rows.items()
    }
    table = build_table(
        Records(rows, lambda row: list(map(_format_value, row))), options, SHEET_ROWS
    )
    converted = [
        number for number, row in numbered_rows.items() if any(map(_is_number_as_text, row))
    ]
    notes = []
    if converted:
        location = format_rows(SHEET_ROWS, converted)
        notes.append(f"numbers stored as text count as numbers, in {location}")
    if skipped_sheets:
        notes.append(f"sheets with no numbers left out: {format_list(skipped_sheets)}")
    return table.prepend_notes(notes)


def _is_number_as_text(value: object) -> bool:
    return isinstance(value, str) and is_number(value.strip())


def _select_sheet(
    book: calamine.CalamineWorkbook, options: ReadOptions
) -> tuple[calamine.CalamineSheet, list[str]]:
    """The sheet to read, and the names of those that are skipped for having no numbers."""

    def load_sheet(name: str) -> calamine.CalamineSheet:
        with translate_errors(_FORMAT_NAME):
            return book.get_sheet_by_name(name, load_merged_cells=False)

    def has_numbers(name: str) -> bool:
        sheet = load_sheet(name)
        with translate_errors(_FORMAT_NAME):
            return any(
                is_number(_format_value(value).strip())
                for row in sheet.to_python()
                for value in row
            )

    names = [
        sheet.name
        for sheet in book.sheets_metadata
        if sheet.typ == calamine.SheetTypeEnum.WorkSheet
    ]
    choices = names
    if options.sheet is None and len(names) > 1:
        choices = list(filter(has_numbers, names))
    skipped = [name for name in names if name not in choices]
    return load_sheet(options.select_name("sheet", choices)), skipped


def _format_value(value: object) -> str:
    """A float's shortest text reads back as the same float, and a date's is in ISO form."""
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return value.value if isinstance(value, calamine.CellError) else str(value)


def _find_uncomputed_formula(archive: zipfile.ZipFile, name: str) -> str | None:
    """The reference of the first formula with no stored result, which calamine reads as empty.

    openpyxl stores no result. XlsxWriter stores 0, and requests a recalculation on load.
    """
    book = ElementTree.fromstring(archive.read("xl/workbook.xml"))
    (sheet,) = (sheet for sheet in book.iterfind(".//{*}sheet") if sheet.get("name") == name)
    (link,) = (value for key, value in sheet.items() if key.endswith("}id"))
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    (target,) = (entry.attrib["Target"] for entry in links if entry.get("Id") == link)
    part = target[1:] if target.startswith("/") else f"xl/{target}"
    if not _FORMULA.search(archive.read(part)):
        return None
    is_stale = any(
        entry.get("fullCalcOnLoad") in ("1", "true") for entry in book.iterfind("{*}calcPr")
    )
    with archive.open(part) as file:
        for _, element in ElementTree.iterparse(file):
            if element.tag.endswith("}row"):
                for cell in element.iterfind("{*}c"):
                    result = cell.findtext("{*}v") or ""
                    is_uncomputed = (not result and cell.get("t") != "str") or (
                        is_stale and result == "0"
                    )
                    if is_uncomputed and cell.find("{*}f") is not None:
                        return cell.get("r", "?")
                element.clear()
    return None
