"""A CSV or xlsx file to rows of text, with its header found below any title."""

import csv
import io
import re
import unicodedata
import warnings
import zipfile
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from datetime import date
from itertools import islice
from pathlib import Path
from typing import Any

from monai_mvfusion.errors import InputError, suggest

MAX_TABLE_BYTES = 256 * 2**20
_TITLE_ROWS = 50
_END = "END"
_DELIMITERS = ",;\t|"

Line = tuple[int, list[str]]
"""A row's number as a spreadsheet shows it, and its cells."""


@dataclass(frozen=True)
class Table:
    path: Path
    columns: list[str]
    lines: list[Line]


def read_table(path: Path, known: Collection[str], *, sheet: str | None = None, encoding: str = "utf-8-sig") -> Table:
    """Read every cell as text, so that IDs keep their zeros. The header is the row with most `known` names."""
    try:
        _check_size(path, path.stat().st_size)
        if path.suffix.lower() in (".xls", ".ods", ".xlsb", ".numbers"):
            raise InputError(f"{path}: {path.suffix} files are not read. Save the table as .xlsx or CSV.")
        is_workbook = path.suffix.lower() in (".xlsx", ".xlsm") or zipfile.is_zipfile(path)
        lines = _read_workbook(path, known, sheet) if is_workbook else _read_csv(path, known, encoding)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    start = _find_header(lines, known)[1]
    if len(lines) <= start + 1:
        raise InputError(f"{path} has no rows below its header.")
    columns = lines[start][1]
    body = []
    for number, cells in lines[start + 1 :]:
        if any(cells[len(columns) :]):
            raise InputError(
                f"{path}, row {number} has more cells than the header in row {lines[start][0]} ({', '.join(columns)}). "
                "Name every column, and put quotes around a value that holds the separator."
            )
        if cells != columns:  # Tables pasted together repeat their header.
            body.append((number, (cells + [""] * len(columns))[: len(columns)]))
    return Table(path, columns, body)


def plain(name: str) -> str:
    """A name without its case, spaces and punctuation: "Patient ID" and "patient_id" are one name."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold())


def _check_size(path: Path, size: int) -> None:
    if size > MAX_TABLE_BYTES:
        raise InputError(f"{path} holds {size >> 20} MiB, and the limit for a table is {MAX_TABLE_BYTES >> 20} MiB.")


def _find_header(lines: Iterable[Line], known: Collection[str]) -> tuple[tuple[int, int], int]:
    """How much the likeliest row looks like a header (known names, then cells), and its place."""
    best, place = (0, 0), 0
    for index, (_, cells) in enumerate(islice(lines, _TITLE_ROWS)):
        names = len({plain(cell) for cell in cells}.intersection(known))
        score = (names, 0 if names > 1 else sum(map(bool, cells)))
        if score > best:
            best, place = score, index
    return best, place


def _filled(rows: Iterable[Iterable[str]]) -> Iterator[Line]:
    for number, row in enumerate(rows, start=1):
        # An apostrophe before a formula's first sign keeps a cell as text, in our own tables too.
        cells = [re.sub(r"^'(?=[=+@-])", "", cell.strip().strip("\ufeff\u200b\x1a")) for cell in row]
        if any(cells):
            yield number, cells


def _read_csv(path: Path, known: Collection[str], encoding: str) -> list[Line]:
    try:
        text = path.read_text(encoding=encoding)
    except LookupError as error:
        raise InputError(f"--encoding: {encoding!r} is not an encoding. Try cp1252 or utf-16.") from error
    except UnicodeError as error:
        raise InputError(
            f"{path} is not {encoding.removesuffix('-sig')} text. Save it as 'CSV UTF-8' or .xlsx, or name its "
            "encoding, as in --encoding cp1252 or --encoding utf-16."
        ) from error

    def parse(delimiter: str) -> Iterator[Line]:
        # The last line is a marker: a quote that is never closed takes it in, like every row before it.
        return _filled(csv.reader(io.StringIO(f"{text}\n{_END}"), delimiter=delimiter, skipinitialspace=True))

    try:
        delimiter = max(_DELIMITERS, key=lambda each: _find_header(parse(each), known)[0])
        *lines, (number, cells) = parse(delimiter)
    except csv.Error as error:
        raise InputError(f"{path} cannot be read as CSV: {error}. Look for a quote that is not closed.") from error
    if cells != [_END]:
        raise InputError(f"{path}, row {number} has a quote that is not closed, and takes in the rows below it.")
    return lines


def _read_workbook(path: Path, known: Collection[str], sheet: str | None) -> list[Line]:
    try:
        with warnings.catch_warnings(action="ignore"):  # openpyxl warns about styles.
            sheets = _read_sheets(path, sheet)
    except (InputError, OSError):
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise.
        raise InputError(f"{path} is not an xlsx workbook, or is damaged or has a password: {error}") from error
    scores = {title: _find_header(lines, known)[0] for title, lines in sheets.items()}
    if len(tables := [title for title, (names, _) in scores.items() if names > 1]) > 1:
        raise InputError(f"{path} has a table on several sheets: {', '.join(tables)}. Choose one with --sheet.")
    return sheets[max(scores, key=scores.__getitem__)] if sheets else []


def _read_sheets(path: Path, sheet: str | None) -> dict[str, list[Line]]:
    """The named sheet, or else the visible ones."""
    from openpyxl import load_workbook  # Slow to import, and most tables are CSV.

    with zipfile.ZipFile(path) as archive:
        _check_size(path, sum(member.file_size for member in archive.infolist()))
        has_merged_cells = any(b"mergeCell" in archive.read(name) for name in archive.namelist())
    with path.open("rb") as stream:
        # Only an editable workbook knows its merged cells, but to read its rows makes every cell up to the last
        # formatted one, which can be in row 1,048,576.
        merged = {page.title: page.merged_cells.ranges for page in load_workbook(stream)} if has_merged_cells else {}
        pages = load_workbook(stream, read_only=True, data_only=True).worksheets
        if sheet is not None and sheet not in (titles := [page.title for page in pages]):
            raise InputError(f"--sheet: {path} has no sheet {sheet!r}. {suggest(sheet, titles)}")
        wanted = (page for page in pages if page.title == sheet or (sheet is None and page.sheet_state == "visible"))
        return {page.title: _sheet_lines(page, merged.get(page.title, ())) for page in wanted}


def _sheet_lines(page: Any, merged_ranges: Iterable[Any]) -> list[Line]:
    page.reset_dimensions()  # Some programs state a size that leaves rows out.
    cells = (cell for row in page.iter_rows() for cell in row if cell.value is not None)
    texts = {(cell.row, cell.column): text for cell in cells if (text := _cell_text(cell))}
    for merged in merged_ranges:  # A patient's cell merged down over two rows belongs to both.
        shown, *_hidden = (texts.pop(place, "") for place in merged.cells)
        if shown:
            texts |= dict.fromkeys(merged.left, shown)
    used = sorted({column for _, column in texts})
    return [(row, [texts.get((row, column), "") for column in used]) for row in sorted({row for row, _ in texts})]


def _cell_text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, date):
        return value.isoformat()[:10]
    if type(value) in (int, float) and abs(value) < 1e15 and value == int(value):
        # A format such as 00000 shows the leading zeros that the number has lost.
        return str(int(value)).zfill(len(cell.number_format) if set(cell.number_format) == {"0"} else 0)
    if type(value) in (int, float) and abs(value) >= 1e15:
        return f"{value:.14E}"  # A spreadsheet keeps 15 digits; this form is refused as an ID.
    return str(value).strip()
